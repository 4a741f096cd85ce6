"""`init` from the command line, with a scripted author that writes case folders."""

import json
import re
import shlex
import signal
import time
from types import SimpleNamespace

import pytest

from support.agents import shell
from support.drafts import BODY, CASES, DESCRIPTION, SKILL, checked, draft
from support.in_process import cli_in_process
from support.model_server import KEY, ModelServer
from support.repos import REUSING, Repo, skill_md
from support.sources import load
from support.trials import keyed

# With the skill, it solves every sound case. Without it, it passes only the cases that want `fix/easy`.
AGENT = 'if [ -n "$SKILL_DIR$INSTRUCTION_FILE" ]; then echo fix/it fix/easy; else echo fix/easy; fi'
EASY = {"verify": 'grep -q fix/easy "$ANSWER"', "solve": "echo fix/easy"}
TRIGGERS = [
    {"query": "What do I call this branch?", "should_trigger": True},
    {"query": "Word my commit.", "should_trigger": False},
]


class ScriptedAuthor:
    """An author that copies prepared folders into its workspace, and records what each job was given."""

    def __init__(self, folder):
        self.files = Repo(folder, init=False)
        root = shlex.quote(str(folder))
        self.command = f"""
            job=$SOURCE; [ -z "$(ls)" ] || job=$SOURCE-again
            exec >> {root}/log-$job
            echo "=== $job"; cat; ls; find "$SKILL_DIR/" $EVALS $REPOSITORY -type f -exec cat {{}} +
            [ ! -d {root}/$job ] || cp -RP {root}/$job/. .
            [ ! -f {root}/$job.sh ] || . {root}/$job.sh"""

    def writes(self, job, *drafts, files=None):
        for each in drafts:
            self.files.write({f"{job}/{each.name}/{entry.path}": entry.data for entry in each.files.entries})
        self.files.write({f"{job}/{name}": text for name, text in (files or {}).items()})
        return self

    def then_runs(self, job, script):
        self.files.write({f"{job}.sh": script})
        return self

    def saw(self, job):
        log = self.files.root / f"log-{job}"
        return log.read_text() if log.exists() else ""

    def runs(self, job):
        return self.saw(job).count(f"=== {job}\n")

    def options(self, sandbox="worktree"):
        return ["--author-command", self.command, "--agent-command", AGENT, "--sandbox", sandbox]


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo").write(SKILL).commit()


@pytest.fixture
def author(tmp_path):
    return ScriptedAuthor(tmp_path / "author")


def report_of(done, status=0):
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)["skills"][0]


def names(entries):
    return sorted(entry["name"] for entry in entries)


FAULTS = {
    "unparsable": (draft("unparsable", "Name one.", rest="## Rubrik\n- Short.\n"), "unknown section"),
    "vacuous": (checked("vacuous", "Name the cache branch.", verify="true"), "nothing was done"),
    "unsolvable": (checked("unsolvable", "Name the font branch.", solve="echo no"), "reference solution"),
    "gives-answer": (checked("gives-answer", "Should I call it fix/it?"), "fix/it"),
    "names-skill": (checked("names-skill", "Use the branch-name skill on my typo fix."), "names the skill"),
    "copies-skill": (checked("copies-skill", "Name it.", files={"fixture/a.md": BODY}), "skill"),
    "repeats-old": (checked("repeats-old", "Name my old branch."), "repeats the case mine"),
    "repeats-new": (checked("repeats-new", "Name a branch for slow search!"), "repeats the case mine-2"),
    "network": (checked("network", "Name the proxy branch.", head="network: [example.com]"), "network"),
    "linked": (checked("linked", "Name the link branch."), "symbolic link"),
    "Dockerfile": (checked("Dockerfile", "Name the image branch."), "Rename it"),
}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Run `init` once, with an author that plants each kind of faulty case among sound ones."""
    folder = tmp_path_factory.mktemp("planted")
    mine = {
        f"{CASES}/mine/{entry.path}": entry.data
        for entry in checked("mine", "Name my old branch.").files.entries
    }
    other = {"skills/commit/SKILL.md": "---\nname: commit\ndescription: Words a git commit.\n---\nHidden.\n"}
    repo = (
        Repo(folder / "repo")
        .write(SKILL | mine | other | {"skills/branch-name/ref.md": "Reference.\n"})
        .commit()
    )
    author = ScriptedAuthor(folder / "author")
    author.writes(
        "description",
        checked("login", "Name a branch for the login crash.", solve="cat name"),
        files={"triggers.json": "{", "setup.sh": "echo fix/it > name\n"},
    )
    author.writes("description-again", files={"triggers.json": json.dumps(TRIGGERS)})
    author.writes(
        "body",
        checked("mine", "Name a branch for slow search.", head="sections: [Format]"),
        checked("tiny", "Keep my branch's name as it is.", head="overdoing: true", **EASY),
        checked("easy", "Name any branch.", **EASY),
        checked("mended", "Name a branch for the typo.", verify="true"),
        *(case for case, _ in FAULTS.values()),
    )
    author.then_runs("body", "ln -s /etc/passwd linked/verifier/users; mkdir _scratch; touch _scratch/a")
    author.writes("body-again", checked("mended", "Name a branch for the typo."))
    report = report_of(cli_in_process(repo, "init", "branch-name", "--cases", 5, "--json", *author.options()))
    return SimpleNamespace(repo=repo, author=author, report=report)


def test_every_sound_case_is_kept_with_its_source(planted):
    kept = {case["name"]: (case["source"], case["kept_as"]) for case in planted.report["kept"]}
    assert kept == {
        "login": ("description", "hard"),
        "mine-2": ("body", "hard"),
        "mended": ("body", "hard"),
        "tiny": ("body", "guard"),
    }
    saved = {case.name: case.provenance for case in load(planted.repo, "branch-name")}
    assert saved.keys() == {"mine", *kept}
    assert (saved["login"].source, saved["login"].written_by) == ("description", "command")


def test_no_faulty_case_is_kept_and_each_has_its_reason(planted):
    reasons = {case["name"]: case["reason"] for case in planted.report["dropped"]}
    assert "passed every trial of its pilot" in reasons.pop("easy")
    assert reasons.keys() == FAULTS.keys()
    assert {name: reason for name, reason in reasons.items() if FAULTS[name][1] not in reason} == {}


def test_faulty_drafts_go_back_once_with_their_reasons(planted):
    again = planted.author.saw("body-again")
    assert (planted.author.runs("body"), planted.author.runs("body-again"), planted.report["repaired"]) == (
        1,
        1,
        1,
    )
    assert "- vacuous: The verifier passes when nothing was done" in again
    assert "\nvacuous\n" in again and "\ntiny\n" not in again


def test_only_the_author_of_the_body_sees_more_than_the_front_matter(planted):
    cut = planted.author.saw("description") + planted.author.saw("description-again")
    assert DESCRIPTION in cut
    assert [text for text in ("Tickets", "kind of change", "Reference.") if text in cut] == []
    assert "Name my old branch." in planted.author.saw("body") and "my old branch" not in cut
    assert BODY in planted.author.saw("body") and "Reference." in planted.author.saw("body")


def test_the_trigger_set_is_repaired_and_saved_and_the_author_knows_the_other_skills(planted):
    assert planted.report["triggers"] == 2
    assert json.loads((planted.repo.root / CASES / "triggers.json").read_text()) == TRIGGERS
    asked = planted.author.saw("description")
    assert "commit: Words a git commit." in asked and "Hidden." not in asked


def test_it_only_adds_files(planted):
    changes = planted.repo.git("status", "--porcelain").splitlines()
    assert changes == [
        f"?? {CASES}/{name}" for name in ("login/", "mended/", "mine-2/", "tiny/", "triggers.json")
    ]


def test_it_reports_the_untested_sections_and_the_next_run(planted):
    assert planted.report["unexercised_sections"] == ["Tickets"]
    assert planted.report["next_run"]["runs"] == 5 * 5 * 2


def test_run_then_finds_that_the_skill_helps(planted):
    options = ["--agent-command", AGENT, "--sandbox", "worktree", "--trials", 2, "--json"]
    results = report_of(
        cli_in_process(
            planted.repo, "run", "branch-name", *options, "--out", planted.author.files.root / "out"
        )
    )
    assert results["findings"]["efficacy"] == "better"


def test_a_second_run_adds_new_cases_and_queries(repo, author):
    author.writes("body", draft("one", "Name one."), files={"triggers.json": json.dumps(TRIGGERS[:1])})
    first = cli_in_process(repo, "init", "branch-name", *author.options(REUSING))
    assert "Kept 1 case in tests/skills/branch-name, and dropped 0 drafts." in first.stdout, first.stderr
    assert "skilltrial run branch-name" in first.stdout and "No judge could grade" in first.stdout
    assert "no capable judge for case `one`" in first.stderr
    repo.commit()
    author.writes("body", draft("two", "Name two."), files={"triggers.json": json.dumps(TRIGGERS)})
    second = report_of(cli_in_process(repo, "init", "branch-name", "--json", *author.options(REUSING)))
    assert (names(second["kept"]), names(second["dropped"]), second["triggers"]) == (["two"], ["one"], 1)
    assert repo.git("status", "--porcelain") == f"?? {CASES}/triggers-2.json\n?? {CASES}/two/\n"
    third = report_of(cli_in_process(repo, "init", "branch-name", "--json", *author.options(REUSING)))
    assert (third["kept"], names(third["dropped"])) == ([], ["one", "two"])


def test_a_skill_with_only_the_unedited_starter_or_an_unknown_evals_json_has_no_cases(repo, author):
    assert cli_in_process(repo, "init", "branch-name").returncode == 0
    evals = json.dumps({"suite": [{"ask": "Name the red branch.", "want": "fix/it"}]})
    repo.write({"skills/other/SKILL.md": skill_md("other", "Body."), "skills/other/evals/evals.json": evals})
    author.writes("converted", checked("red", "Name the red branch.")).writes("body", draft("a", "Name one."))
    done = cli_in_process(repo, "init", "--json", *author.options())
    kept = {skill["skill"]: names(skill["kept"]) for skill in json.loads(done.stdout)["skills"]}
    assert (done.returncode, kept) == (0, {"branch-name": ["a"], "other": ["a", "red"]})
    assert f"{CASES}/starter still has the placeholder prompt" in done.stderr


def test_it_goes_on_after_an_interrupt_without_repeating_finished_work(repo, author):
    repo.write({"skills/later/SKILL.md": skill_md("later", "Slow.")})
    author.writes("description", draft("one", "Name one.")).writes("body", draft("two", "Name two."))
    waiting = author.files.root / "waiting"
    author.then_runs("body", f'if grep -q Slow "$SKILL_DIR/SKILL.md"; then touch {waiting}; sleep 60; fi')
    arguments = ["init", "branch-name", "later", "--jobs", 1, "--json", *author.options(REUSING)]
    with repo.start(*arguments) as process:
        while not waiting.exists() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    assert process.returncode == 130 and "run the same command to resume" in errors
    assert (len(load(repo, "branch-name")), load(repo, "later")) == (2, [])
    author.then_runs("body", "true")
    resumed = report_of(cli_in_process(repo, *arguments))
    assert (resumed["skill"], names(resumed["kept"])) == ("later", ["one", "two"])
    assert (author.runs("description"), author.runs("body")) == (2, 3)


def test_an_author_that_fails_on_one_source_gives_status_3(repo, author):
    author.writes("body", draft("one", "Name one.")).then_runs("description", "echo broken >&2; exit 1")
    report = report_of(cli_in_process(repo, "init", "branch-name", "--json", *author.options()), status=3)
    assert names(report["kept"]) == ["one"]
    assert "failed on cases from the description" in report["incomplete"]


def test_drafts_are_not_paid_for_twice_if_the_agent_could_not_run_the_pilot(repo, author):
    author.writes("body", checked("one", "Name one."))
    arguments = ["init", "branch-name", "--json", *author.options(REUSING)]
    broken = report_of(cli_in_process(repo, *arguments, "--agent-command", "exit 9"), status=3)
    assert "no trial of the pilot could be run" in broken["incomplete"] and not (repo.root / "tests").exists()
    assert (names(report_of(cli_in_process(repo, *arguments))["kept"]), author.runs("body")) == (["one"], 1)


def test_nothing_is_drafted_for_an_instruction_file_that_the_agent_does_not_read(repo, author):
    options = [
        "--author-command",
        author.command,
        "--agent",
        "codex",
        "--model",
        "gpt-6-sol",
        "--sandbox",
        "worktree",
    ]
    repo.write({"CLAUDE.md": "Be brief.\n"})
    with ModelServer(key=KEY) as server:
        env = {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": server.url}
        done = cli_in_process(repo, "init", "CLAUDE.md", *options, env=env)
    assert (done.returncode, author.runs("body"), server.requests) == (2, 0, [])
    assert "does not read CLAUDE.md" in done.stderr


def test_unread_evals_are_converted_only_with_their_own_prompts(repo, author):
    evals = "ask,input,expected\n" + "".join(
        f"x,Name the {word} branch for me.,y\n" for word in ("red", "tan", "sky")
    )
    repo.write({"skills/branch-name/evals/cases.csv": evals})
    reworded = draft("tan", "Name the tan branch.")
    author.writes("converted", draft("red", "Name the red branch\nfor me."), reworded)
    author.writes("converted", checked("sky", "Name the sky branch for me.", verify="true"))
    report = report_of(cli_in_process(repo, "init", "branch-name", "--json", *author.options()))
    assert [(case["name"], case["source"]) for case in report["kept"]] == [("red", "converted")]
    reasons = {case["name"]: case["reason"] for case in report["dropped"]}
    assert "word for word" in reasons["tan"] and "nothing was done" in reasons["sky"]
    assert evals in author.saw("converted") and "red branch" not in author.saw("body")


def test_a_whole_repository_shows_the_estimate_and_needs_a_budget(repo, author):
    repo.write({f"skills/{name}/SKILL.md": skill_md(name, "Body.") for name in "abc"})
    author.writes("body", draft("one", "Name one."))
    planned = json.loads(cli_in_process(repo, "init", "--dry-run", "--json", *author.options()).stdout)[
        "skills"
    ]
    assert [(each["cases"], each["drafts"], each["pilot"]["runs"]) for each in planned] == [(12, 18, 72)] * 4
    refused = cli_in_process(repo, "init", *author.options())
    assert refused.returncode == 2
    assert refused.stderr.index("Estimate for 4 skills") < refused.stderr.index("Pass --budget")
    assert author.runs("body") == 0 and not (repo.root / "tests").exists()
    repo.write({"tests/skills/a": "a file in the way"})
    done = cli_in_process(repo, "init", "--budget", 1, "--json", *author.options())
    kept = {skill["skill"]: len(skill["kept"]) for skill in json.loads(done.stdout)["skills"]}
    assert (done.returncode, kept) == (3, {"a": 0, "b": 1, "branch-name": 1, "c": 1})


def test_an_instruction_file_gets_cases_on_the_repository_at_a_pinned_commit(tmp_path, author):
    repo = (
        Repo(tmp_path / "repo").write({"CLAUDE.md": "Always say fix/it.\n", "app.py": "shop = 1\n"}).commit()
    )
    on_code = {"verify": 'test -f app.py && grep -q fix/it "$ANSWER"', "head": "repository: true"}
    author.writes(
        "description",
        checked("shop", "Name a branch.", **on_code),
        files={"triggers.json": json.dumps(TRIGGERS)},
    )
    report = report_of(cli_in_process(repo, "init", "CLAUDE.md", "--json", *author.options()))
    assert ([case["path"] for case in report["kept"]], report["triggers"]) == (["tests/CLAUDE.md/shop"], 0)
    commit = repo.git("rev-parse", "HEAD").strip()
    assert f'repository: "{commit}"' in (repo.root / "tests/CLAUDE.md/shop/case.md").read_text()
    assert "shop = 1" in author.saw("description") and "Always say" not in author.saw("description")
    assert "Always say" in author.saw("body")


WRITE_A_CASE = """
[ "$SOURCE" = body ] || exit 0
mkdir -p first-commit/verifier && cd first-commit
printf '## Prompt\\nStart a branch for the typo.\\n' > case.md
echo 'git init -q' > setup.sh
echo '[ "$(git branch --show-current)" = fix/typo ]' > verifier/verify.sh
echo 'git checkout -q -b fix/typo' > verifier/solve.sh
cd ..
"""


@pytest.mark.docker
def test_with_only_a_key_the_real_claude_code_writes_a_case_and_tries_it_as_it_is_told(repo):
    def respond(request):
        recipe = re.search(r"(?s)case=\$PWD/NAME.*?solved: \$\?\"\)", text_of(request))
        if recipe and not request.tool_results:
            return shell("claude-code", WRITE_A_CASE + recipe[0].replace("NAME", "first-commit"))
        return "Done."

    def text_of(request):
        content = request.body["messages"][0]["content"]
        return content if isinstance(content, str) else "".join(block.get("text", "") for block in content)

    with ModelServer(respond, key=KEY) as server:
        report = report_of(repo.cli("init", "branch-name", "--cases", 1, "--json", env=keyed(server)))
    assert [(case["name"], case["pilot_failed"]) for case in report["kept"]] == [("first-commit", 4)]
    assert any(
        "untouched: 1\nsolved: 0" in result for each in server.requests for result in each.tool_results
    )
    pilot = [each for each in server.requests if "You write test cases" not in each.text]
    assert len(pilot) == 4 and not any(DESCRIPTION in each.text for each in pilot)
    assert {each.body["model"] for each in pilot} < {each.body["model"] for each in server.requests}
