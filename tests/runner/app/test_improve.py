"""`improve`, as a user runs it, with a command or a scripted model as the author."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import skilltrial
from skilltrial_core.records.bundle import Tokens
from support.in_process import cli_in_process
from support.model_server import ModelServer, Reply, known_winner, verdict
from support.pages import Page
from support.repos import REUSING, Repo, environment
from support.trials import calling, case_files, keyed, reuse_worktree_trials, skill_files

GUIDE = Path(__file__).parents[3] / "docs" / "guides" / "improve-a-skill.md"
NAMES = ("alder", "birch", "cedar", "damson")
SMALL = ("--trials", 1, "--rounds", 1, "--drafts", 1)
# It repeats its prompt, and does well if its skill says "rule".
AGENT = 'cat; if grep -rqs rule "${SKILL_DIR:-$INSTRUCTION_FILE}"; then echo good; else echo bad; fi'
FIX = 'echo "Follow the rule." >> SKILL.md; echo "The skill lacked the rule."'
AGENTS_MD = "api/AGENTS.md"
FIX_AGENTS_MD = 'printf "Follow the rule.\\r\\n" >> api/AGENTS.md; echo x > unused.txt'


def vague_repo(root, names=NAMES, **case):
    repo = Repo(root).write(skill_files("Do your best."))
    for name in names:
        verifier = f'grep -q good "$ANSWER" || {{ echo "no good in {name}"; exit 1; }}'
        repo.write(case_files(name, **{"verifier": verifier} | case))
    return repo.commit()


def improve(repo, author, *more, agent=AGENT, status=0, env=None, subject="hello", cli=cli_in_process):
    options = ("--agent-command", agent, "--author-command", author, "--sandbox", REUSING, "--json")
    done = cli(repo, "improve", subject, *options, *more, env=env)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def fates(result):
    return [draft["fate"] for draft in result["drafts"]]


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    """One search with a draft of each kind. The author saves what it was given in the folder `seen`."""
    folder = tmp_path_factory.mktemp("improve")
    repo, seen = vague_repo(folder / "repo"), folder / "seen"
    repo.write({"skills/hello/evals/notes.txt": " ".join(NAMES)}).commit()
    author = f"""
        copy=$(mkdir -p {seen} && mktemp -d {seen}/$DRAFT.XXXX)
        cat > $copy/stdin; cp -r . $copy/workspace; cp -rL "$EVIDENCE/." $copy/evidence; chmod -R u+w $copy
        case $DRAFT in
        1) sed -i 's/^name:/allowed-tools: Bash\\n&/' SKILL.md; {FIX} ;;
        2) echo "See [the rule](references/missing.md)." >> SKILL.md ;;
        3) echo "Try harder." >> SKILL.md ;;
        4) echo "Follow the rule, as said at greater length than is needed." >> SKILL.md ;;
        5) sed -i 's/^description:.*/description: Another./' SKILL.md; mkdir scripts evals
           echo "# rule" > scripts/go.sh; chmod +x scripts/go.sh; touch evals/new.txt
           echo "Adds <b>it</b>." ;;
        6) exit 1 ;;
        esac"""
    options = author, "--trials", 1, "--drafts", 6
    return repo, seen, options, improve(repo, *options)


def test_the_shorter_of_the_two_good_drafts_is_better_on_held_out_cases(search):
    *_, result = search
    assert fates(result) == ["rejected", "rejected", "no gain", "runner-up", "final", "not written"]
    assert "`allowed-tools` now allows Bash" in result["drafts"][0]["detail"]
    assert "fails `check`" in result["drafts"][1]["detail"]
    assert (result["finding"], result["losses"], result["gate"]["verdict"]) == ("better", 0, "pass")
    assert result["test"]["cases"] == result["held_out"]
    assert sorted(result["held_out"] + result["training"]) == list(NAMES)
    # The first look, three drafts in two cases, and the final test.
    assert result["agent_runs"] == 4 + 3 * 2 + 2 * result["wins"]
    assert (result["earlier_claims"], result["inquiry"]["reused_runs"]) == (0, 0)


def test_the_author_reads_the_training_failures_and_nothing_of_a_held_out_case(search):
    _, seen, _, result = search
    files = [path for path in seen.rglob("*") if path.is_file() and ".git" not in path.parts]
    everything = "".join(f"{path.relative_to(seen)}\n{path.read_text()}" for path in files)
    for name in result["training"]:
        assert f"The verifier failed. no good in {name}" in everything
    assert [name for name in result["held_out"] if name in everything] == []


def test_the_page_shows_the_reason_as_text(search):
    repo, *_ = search
    assert "Adds <b>it</b>." in Page((repo.root / "tests/.reports/hello.improve.html").read_text()).shown


def test_only_apply_changes_the_working_tree_and_it_replays_the_same_claim(search):
    repo, _, options, result = search
    assert repo.git("status", "--porcelain") == ""
    repo.git("apply", "--cached", result["patch"])
    assert repo.git("diff", "--cached", "--summary") == " create mode 100755 skills/hello/scripts/go.sh\n"

    again = improve(repo, *options, "--apply", cli=Repo.cli)
    assert (again["applied"], again["agent_runs"], again["earlier_claims"]) == (True, 0, 0)
    assert (again["held_out"], again["author"]["runs"]) == (result["held_out"], 1)  # only the failed job
    assert repo.git("status", "--porcelain") == "A  skills/hello/scripts/go.sh\n"

    fixed = improve(repo, *options)
    assert fixed["agent_runs"] == len(NAMES)  # The trials for which the draft was chosen are not reused.
    assert (fixed["conclusion"], fixed["patch"], fixed["drafts"]) == ("nothing fails", None, [])
    assert not Path(result["patch"]).exists()


def test_a_copy_goes_back_once_and_is_then_named(tmp_path):
    repo, log = vague_repo(tmp_path / "repo"), tmp_path / "log"
    for number, name in enumerate(NAMES):
        repo.write({f"tests/skills/hello/{name}/case.md": f"## Prompt\nClose the ticket TREE-{number}0.\n"})
    copy = 'grep -rhoE "TREE-[0-9]+" "$EVIDENCE"/cases/*/case.md | head -n 1 >> SKILL.md'
    author = f"""tee -a {log} | grep -q "already written" || {{ {copy}; exit; }}
                 if [ $DRAFT = 1 ]; then sed -i 's/TREE.*/Close it./' SKILL.md; fi"""
    result = improve(repo, author, "--trials", 1, "--rounds", 1, "--drafts", 2, "--apply")
    copied = result["training"][0]
    ticket = f"TREE-{NAMES.index(copied)}0"
    assert log.read_text().count(f"SKILL.md:6 copies the prompt of {copied}: {ticket}") == 2
    assert [draft["copies"] for draft in result["drafts"]] == [
        [],
        [{"file": "SKILL.md", "line": 6, "text": ticket, "cases": [copied]}],
    ]
    assert (result["finding"], result["patch"], result["applied"]) == ("no-difference", None, False)


def test_too_few_cases_stop_it_before_the_author_starts(tmp_path, monkeypatch):
    reuse_worktree_trials(monkeypatch)
    repo = vague_repo(tmp_path / "repo", NAMES[:2])
    options = {"repo": repo.root, "agent_command": AGENT, "sandbox": "worktree", "trials": 1}
    options["author_command"] = f"touch {tmp_path}/started"
    look, later, author = skilltrial.improve("hello", dry_run=True, drafts=2, **options)
    assert (look.trials_to_run, later.trials_to_run > 0, "6 drafts" in author.skill) == (2, True, True)
    result = skilltrial.improve("hello", **options)
    assert (result.conclusion, result.complete, result.agent_runs) == ("too few cases", False, 2)
    assert not (tmp_path / "started").exists()
    with pytest.raises(ValueError, match="`rounds`"):
        skilltrial.improve("hello", rounds=0, **options)


def test_the_author_reads_unmet_rubric_items_and_the_reasons_of_the_judge(tmp_path):
    repo = vague_repo(tmp_path / "repo", verifier=None, rubric="Is polite.")

    def judge(request):
        winner = known_winner(request)
        return verdict(request, winner) if winner else verdict(request, "tie", held=([False], [False]))

    with ModelServer(judge) as server:
        author = f'cat "$EVIDENCE"/cases/*/trials/* > {tmp_path}/trials'
        result = improve(repo, author, *SMALL, env=keyed(server))
    assert result["drafts"][0]["detail"] == "It changes nothing."
    trials = (tmp_path / "trials").read_text()
    assert "Unmet rubric item: Is polite." in trials
    assert "as A with another: scripted" in trials


def test_the_budget_is_kept_for_the_final_test(tmp_path):
    repo = vague_repo(tmp_path)
    one_dollar = Reply("ok", tokens=Tokens(input=1_000_000))
    options = *SMALL, "--model", "small", "--price", "small=1,1", "--author-model", "small", "--budget", 10
    with ModelServer(lambda request: one_dollar) as server:
        result = improve(repo, FIX, *options, agent=calling(AGENT), env=keyed(server), status=3)
    assert (result["conclusion"], result["drafts"], len(server.requests)) == ("over budget", [], 4)
    assert re.search(r"up to \$\d+\.\d+, and \$6.00 of the budget", result["inquiry"]["notices"][-1])


@pytest.fixture(scope="module")
def first_search(tmp_path_factory):
    """Run a search with --apply on an instruction file that the user edits while the author works."""
    repo = Repo(tmp_path_factory.mktemp("instructions")).write({AGENTS_MD: "Do your best.\r\n"})
    for name in NAMES:
        files = case_files(name).items()
        repo.write({path.replace("skills/hello", AGENTS_MD): text for path, text in files})
    file = repo.root / AGENTS_MD
    author = f"echo Mine. > {file}; {FIX_AGENTS_MD}"
    return repo, improve(repo.commit(), author, *SMALL, "--apply", subject=file, status=3, cli=Repo.cli)


@pytest.fixture
def searched_repo(first_search, tmp_path):
    """Return a copy of that search's repository and store, without the user's edit."""
    repo = Repo(shutil.copytree(first_search[0].root, tmp_path / "repo"), init=False)
    repo.git("checkout", ".")
    return repo


def test_an_instruction_file_that_changed_meanwhile_is_left_alone(first_search):
    repo, result = first_search
    assert (result["finding"], result["applied"]) == ("better", False)
    assert (repo.root / AGENTS_MD).read_text() == "Mine.\n"
    assert "changed while the command ran" in result["inquiry"]["notices"][-1]


def test_a_second_test_on_fresh_trials_is_another_claim(first_search, searched_repo):
    (_, first), file = first_search, searched_repo.root / AGENTS_MD
    second = improve(searched_repo, FIX_AGENTS_MD, *SMALL, "--apply", "--fresh", subject=file)
    assert (second["kind"], second["earlier_claims"]) == ("instruction-file", 1)
    assert second["agent_runs"] == first["agent_runs"]
    assert searched_repo.git("status", "--porcelain") == " M api/AGENTS.md\n"
    assert file.read_bytes() == b"Do your best.\r\nFollow the rule.\r\n"


def test_grading_the_same_trials_with_another_verifier_is_another_claim(first_search, searched_repo):
    _, first = first_search
    verifier = f"tests/{AGENTS_MD}/{first['held_out'][0]}/verifier/verify.sh"
    repeated = improve(searched_repo, FIX_AGENTS_MD, *SMALL, subject=AGENTS_MD)
    assert (repeated["agent_runs"], repeated["earlier_claims"]) == (0, 0)
    searched_repo.write({verifier: 'grep -qi good "$ANSWER"'})
    second = improve(searched_repo, FIX_AGENTS_MD, *SMALL, subject=AGENTS_MD)
    assert (first["earlier_claims"], second["earlier_claims"]) == (0, 1)


def respond_to_the_guide(request):
    """Play an author that first copies a case, and an agent that follows the rule if it has it."""
    kind, ticket = re.findall(r"Ticket: (\w+) ([A-Z]+-\d+)", request.text)[-1]
    start = "Problem: It ignores the form.\nRule: Answer type/TICKET.\nTask:\nTicket:"
    if "three more examples" in request.text:
        return f"{start} bug NEW-1\nAnswer: bug/NEW-1"
    if "It got these tasks wrong" in request.text:
        assert f"The right answer is: {kind}/{ticket}" in request.text
        return f"{start} {kind} {ticket}\nAnswer: {kind}/{ticket}"
    kind, ticket = re.search(r"Ticket: (\w+) ([A-Z]+-\d+),", request.text).groups()
    return f"Branch: {kind}/{ticket}" if "type/TICKET" in request.text else "my-branch"


def test_the_example_of_the_guide_works_with_an_author_without_tools(tmp_path):
    script = "\n".join(re.findall(r"^```sh\n(.*?)^```", GUIDE.read_text(), re.DOTALL | re.MULTILINE))
    scripted = "--agent builtin --author-agent text --sandbox worktree --trials 1 --drafts 1"
    set_up, command, look = re.split(r"(?m)^skilltrial (.*)", script)
    command = command.replace("--model local --author-model SmolLM3-3B", scripted)
    assert scripted in command
    who = {f"GIT_{role}_{key}": "test" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
    subprocess.run(["sh", "-ec", set_up], cwd=tmp_path, env=environment(**who), check=True)
    repo = Repo(tmp_path / "vague-skill", init=False)
    with ModelServer(respond_to_the_guide) as server:
        done = cli_in_process(repo, *shlex.split(command), env=keyed(server))
    assert done.returncode == 0, done.stderr
    output = done.stdout + subprocess.check_output(["sh", "-ec", look], cwd=repo.root, text=True)
    said = ["Draft 1 is better", "6 held-out cases", "It ignores the form.", r"\+Answer: bug/NEW-1"]
    assert re.search(".*".join(said), " ".join(output.split())), output
