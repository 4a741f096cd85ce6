"""`--invoke auto`, from the command line to the report."""

import json

import pytest

import skilltrial
from support.in_process import cli_in_process
from support.model_server import KEY, Call, ModelServer, Reply, known_winner, turns, verdict
from support.repos import Repo
from support.trials import hello_repo, keyed

BODY = "Always count twice, and report the lower number."


def heron_repo(root):
    files = {"skills/heron-count/SKILL.md": f"---\nname: heron-count\ndescription: For birds.\n---\n{BODY}\n"}
    for name in ("pond", "river"):
        case = f"## Prompt\nHow many birds are on the {name}?\n\n## Rubric\n- Gives the right number.\n"
        files[f"tests/skills/heron-count/{name}/case.md"] = case
    return Repo(root).write(files).commit()


def respond(request):
    """Answer rightly only with the skill's body, and load the skill only for the pond."""
    if winner := known_winner(request):
        return verdict(request, winner)
    if request.judged:
        first, second = ("Four birds." in result for result in request.judged)
        return verdict(request, "tie" if first == second else "A" if first else "B")
    if BODY in request.text:
        return "Four birds."
    if "For birds." in request.text and "on the pond" in request.text:
        load = Call("Skill", {"skill": "heron-count"})
        return turns(Reply("I will use the heron-count skill.", [load]))(request)
    return "Nine birds."


@pytest.mark.docker
def test_claude_code_decides_and_the_stored_forced_trials_are_compared_for_free(tmp_path):
    repo = heron_repo(tmp_path / "repo")
    with ModelServer(respond, key=KEY) as server:
        forced = repo.cli("run", "--trials", 1, env=keyed(server))
        assert forced.returncode == 0, forced.stderr
        before = len(server.requests)
        repo.write({"skilltrial.toml": 'invoke = "auto"\n'})
        done = repo.cli("run", "--trials", 1, "--json", env=keyed(server))
        assert done.returncode == 0, done.stderr
        requests = server.requests[before:]
        assert repo.cli("regrade", env=keyed(server)).returncode == 0

    (results,) = json.loads(done.stdout)["skills"]
    auto = results["auto_invocation"]
    assert (results["invocation"], results["arms"]["new"]["errors"]) == ("auto", 0)
    assert {name: count["loaded"] for name, count in auto["arms"]["new"]["cases"].items()} == {
        "pond": 1,
        "river": 0,
    }
    assert [auto["lifts"][mode]["tally"]["wins"] for mode in ("forced", "auto")] == [2, 1]
    assert repo.report("heron-count.results.json")["auto_invocation"] == auto

    # Four trials ran, and the one that loaded the skill took a second turn. No forced trial ran.
    assert len([request for request in requests if not request.judged]) == 5
    shown_to_judge = [result for request in requests if request.judged for result in request.judged]
    assert shown_to_judge
    # Apart from the answers, the judge sees the same of every trial.
    assert len({result.replace("Four", "Nine") for result in shown_to_judge}) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--agent-command", "cat"], "the command agent does not choose which skills to load"),
        (["run", "--dry-run"], "this local model cannot call tools"),
        (["compare", "hello", "--agent-command", "cat"], "--invoke auto cannot be used"),
    ],
)
def test_an_agent_that_cannot_decide_is_refused_before_anything_runs(arguments, message, tmp_path):
    repo = hello_repo(tmp_path / "repo")
    done = cli_in_process(repo, *arguments, "--invoke", "auto")
    assert done.returncode == 2
    assert message in done.stderr
    assert not (repo.root / "tests/.reports").exists()


def test_the_python_api_takes_the_option(tmp_path):
    with pytest.raises(ValueError, match="--invoke auto cannot be used"):
        skilltrial.run(repo=hello_repo(tmp_path / "repo").root, invoke="auto", agent_command="cat")
