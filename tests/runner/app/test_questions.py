"""`compare`, `blame` and `ablate`, as a user runs them."""

import json
import subprocess

import pytest

from skilltrial_core.records.bundle import Tokens
from support.in_process import cli_in_process
from support.model_server import Call, ModelServer, Reply, judging, turns
from support.pages import Page
from support.repos import REUSING, Repo, skill_md
from support.trials import PARROT, calling, case_files, hello_repo, keyed, skill_files

# It does well if its skill says "rule" anywhere, and "poison" nowhere.
READER = 'case $(cat "${SKILL_DIR:-.}"/*) in *poison*) echo bad;; *rule*) echo good;; *) echo bad;; esac'


def ask(repo, command, agent, *more, status=0, env=None, cli=cli_in_process):
    """Return a command's answer, and check that it left the working tree and the history alone."""
    before = repo.git("status", "--porcelain"), repo.git("diff")
    args = (command, "hello", "--agent-command", agent, "--sandbox", REUSING, "--json", *more)
    done = cli(repo, *args, env=env)
    assert done.returncode == status, done.stderr
    assert (repo.git("status", "--porcelain"), repo.git("diff")) == before
    assert not list(repo.root.glob("tests/.reports/*.history.jsonl"))
    return json.loads(done.stdout)


def page(repo, command):
    return Page((repo.root / f"tests/.reports/hello.{command}.html").read_text())


def test_a_draft_wins_on_fresh_trials_and_a_second_run_pays_nothing(tmp_path):
    repo = hello_repo(tmp_path / "repo", "good")
    repo.git("tag", "old")
    repo.write(skill_files("bad")).commit()
    (tmp_path / "<b>").mkdir()
    (tmp_path / "<b>/SKILL.md").write_text(skill_md("hello", "poor"))
    drafts = ("--draft", "old", "--draft", "../<b>", "--trials", 3)
    plan = ask(repo, "compare", PARROT, *drafts, "--dry-run")
    assert plan["skills"][0]["trials_to_run"] == 9
    answer = ask(repo, "compare", PARROT, *drafts)
    rows = [(row["draft"], row["finding"], row["wins"]) for row in answer["comparisons"]]
    assert rows == [("old", "better", 3), ("../<b>", "no-signal", 0)]
    assert (answer["winner"], answer["inquiry"]["reused_runs"]) == ("old", 0)
    assert answer["comparisons"][0]["confirmation"]["tally"]["wins"] > 5
    assert "../<b>" in page(repo, "compare").shown
    assert ask(repo, "compare", PARROT, *drafts, cli=Repo.cli)["inquiry"]["spent"]["runs"] == 0
    missing = cli_in_process(repo, "compare", "hello", "--draft", "nowhere")
    assert (missing.returncode, "--draft nowhere" in missing.stderr) == (2, True)


def test_each_model_gets_its_lift_and_meets_the_other_without_the_skill(tmp_path):
    agent = calling(f'if [ "$ANTHROPIC_MODEL" = large ]; then echo good; else {PARROT}; fi')
    repo, models = hello_repo(tmp_path), ("--model", "small", "--model", "large")
    with ModelServer() as server:
        answer = ask(repo, "compare", agent, *models, env=keyed(server))
        plain = cli_in_process(
            repo,
            "run",
            "--agent-command",
            agent,
            "--sandbox",
            "worktree",
            *models,
            "--dry-run",
            env=keyed(server),
        )
    found = [
        (one["model"], one["baseline_model"], one["finding"])
        for one in answer["comparisons"] + answer["across"]
    ]
    assert found == [
        ("small", "small", "better"),
        ("large", "large", "no-difference"),
        ("small", "large", "no-difference"),
        ("large", "small", "better"),
    ]
    assert "skilltrial compare SKILL --model small --model large" in plain.stderr
    assert "model large" in plain.stdout


def edited(tmp_path):
    repo = hello_repo(tmp_path, "rule\none\ntwo\nthree")
    return repo.write(
        skill_files("kind\nrule\none\npoison\ntwo\nthree\nmore") | {"skills/hello/notes.md": "new"}
    )


def test_blame_finds_the_hunk_and_sees_the_case_mended(tmp_path):
    answer = ask(repo := edited(tmp_path), "blame", READER)
    assert [(hunk["file"], "+poison" in hunk["diff"], hunk["guilty"]) for hunk in answer["hunks"]] == [
        ("SKILL.md", False, False),
        ("SKILL.md", True, True),
        ("SKILL.md", False, False),
        ("notes.md", False, False),
    ]
    assert (answer["conclusion"], answer["mended"]["ties"]) == ("found", 5)
    assert "+poison" in page(repo, "blame").shown


def test_blame_follows_the_judge_where_there_is_no_verifier(tmp_path):
    repo = edited(tmp_path)
    (repo.root / "tests/skills/hello/greet/verifier/verify.sh").unlink()
    repo.write(case_files(verifier=None, rubric="Is good."))
    with ModelServer(judging(lambda result: "good" in result)) as server:
        answer = ask(repo, "blame", READER, "--trials", 1, env=keyed(server))
    assert [hunk["guilty"] for hunk in answer["hunks"]] == [False, True, False, False]
    assert (answer["conclusion"], answer["inquiry"]["spent"]["judgements"] > 5) == ("found", True)


def test_one_budget_serves_all_rounds_and_nothing_is_blamed_on_too_little(tmp_path):
    with ModelServer(lambda request: Reply(tokens=Tokens(input=100_000))) as server:  # $0.10 a trial
        answer = ask(
            edited(tmp_path), "blame", calling(READER), "--budget", 1.85, status=3, env=keyed(server)
        )
    assert (answer["conclusion"], any(hunk["guilty"] for hunk in answer["hunks"])) == ("cannot tell", False)
    assert len(server.requests) == 18
    assert answer["inquiry"]["spent"]["cost_usd"] == pytest.approx(1.8)


def test_ablate_keeps_what_is_needed_and_its_patch_applies(tmp_path):
    files = skill_files("## Padding\nBe kind.\n\n## Convention\nThe rule.") | {"skills/hello/a b.md": "idle"}
    repo = Repo(tmp_path).write(files | case_files()).commit()
    answer = ask(repo, "ablate", READER, "--trials", 3)
    assert [(part["name"], part["finding"], part["cut"]) for part in answer["parts"]] == [
        ("Padding", "no-difference", True),
        ("Convention", "needed", False),
        ("a b.md", "no-difference", False),
    ]
    assert answer["parts"][2]["kept_because"] == "not seen to be opened"
    assert answer["parts"][0]["could_hide"] > 0.5
    assert "Convention is needed." in page(repo, "ablate").shown
    subprocess.run(["git", "apply", "tests/.reports/hello.ablate.patch"], cwd=repo.root, check=True)
    assert repo.git("status", "--porcelain") == " M skills/hello/SKILL.md\n"
    assert (repo.root / "skills/hello/SKILL.md").read_text().endswith("---\n## Convention\nThe rule.\n")


def test_ablate_offers_no_cut_where_the_cases_pass_without_the_skill(tmp_path):
    repo = hello_repo(tmp_path, "## notes.md\nNever push to main.").write({"skills/hello/notes.md": "x"})
    answer = ask(repo, "ablate", "echo good", "--trials", 1, status=3)
    assert [(part["name"], part["tally"]["ties"], part["kept_because"]) for part in answer["parts"]] == [
        ("notes.md (line 5)", 1, "no case depends on the skill"),
        ("notes.md", 1, "no case depends on the skill"),
    ]
    assert (answer["patch"], list(repo.root.glob("tests/.reports/*.patch"))) == (None, [])
    assert "Add a case that fails without the skill." in page(repo, "ablate").shown


def test_ablate_cuts_a_harmful_file_only_if_it_is_the_skills_own(tmp_path):
    repo = hello_repo(tmp_path).write({"skills/hello/own.md": "one", "shared.md": "two"})
    (repo.root / "skills/hello/linked.md").symlink_to("../../shared.md")
    repo.write(case_files(verifier='! grep -q one "$ANSWER" || ! grep -q two "$ANSWER"'))
    parts = ("--part", "own.md", "--part", "linked.md", "--trials", 1)
    answer = ask(repo, "ablate", 'cat "$SKILL_DIR"/*', *parts)
    assert [(part["finding"], part["cut"], part["kept_because"]) for part in answer["parts"]] == [
        ("harmful", False, "not the skill's own file"),
        ("harmful", True, None),
    ]
    assert "own.md" in answer["patch"] and "shared.md" not in answer["patch"]


def test_ablate_cuts_a_file_that_made_no_difference_only_if_a_trial_opened_it(tmp_path):
    files = {f"skills/hello/{name}.md": "idle" for name in ("opened", "README")}
    repo = hello_repo(tmp_path, "The harbour rule.").write(files)
    calls = Reply(
        calls=[Call("bash", {"command": line}) for line in ("cat hello/opened.md", "touch README.md")]
    )

    def script(request):
        return calls if request.turn == 0 else "good" if "harbour" in request.text else "bad"

    with ModelServer(script) as server:
        args = ("--agent", "builtin", "--sandbox", "worktree", "--trials", 1, "--json")
        answer = json.loads(cli_in_process(repo, "ablate", "hello", *args, env=keyed(server)).stdout)
    assert [(part["name"], part["opened"], part["cut"]) for part in answer["parts"]] == [
        ("(opening)", None, False),
        ("README.md", 0, False),
        ("opened.md", 1, True),
    ]


def test_a_confirmed_regression_gives_the_command_whose_first_round_it_has_paid_for(tmp_path):
    repo, args = edited(tmp_path), ("hello", "--agent-command", READER, "--sandbox", REUSING)
    assert "skilltrial blame hello" in cli_in_process(repo, "run", *args, "--confirm", "--skip-none").stdout
    first = json.loads(repo.cli("blame", *args, "--dry-run", "--json").stdout)["skills"][0]
    assert (first["trials_to_run"], first["trials_reused"]) == (0, 10)


def test_two_agents_are_compared_and_the_files_that_one_opens_are_counted(tmp_path):
    repo = hello_repo(tmp_path).write({"skills/hello/used.md": "a", "skills/hello/unused.md": "b"}).commit()
    reads = Reply(calls=[Call("bash", {"command": "cat hello/used.md"})])
    with ModelServer(turns(reads, "good")) as server:
        agents = ("--agent", "builtin", "--agent", "command", "--trials", 1)
        rows = ask(repo, "compare", PARROT, *agents, env=keyed(server))["comparisons"]
        args = ("--agent", "builtin", "--sandbox", "worktree", "--trials", 1, "--budget", 0.003, "--json")
        done = cli_in_process(
            repo, "ablate", "hello", "--part", "used.md", "--part", "unused.md", *args, env=keyed(server)
        )
    assert [(row["agent"], row["wins"], row["ties"]) for row in rows] == [
        ("builtin", 0, 1),
        ("command", 1, 0),
    ]
    parts = json.loads(done.stdout)["parts"]
    assert [(one["name"], one["opened"], one["opened_of"]) for one in parts] == [
        ("unused.md", 0, 1),
        ("used.md", 1, 1),
    ]
