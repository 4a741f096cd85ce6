import json

import jsonschema
import pytest

from skilltrial_core import schemas
from skilltrial_core.records.verdicts import Verdict
from skilltrial_core.rules import triggers
from support.agents import model_of, shell
from support.in_process import cli_in_process
from support.model_server import KEY, Call, ModelServer, Reply, Status, turns
from support.repos import Repo

ABOUT = {"previous": "For all animals.", "new": 'For birds: herons --- and "cranes".'}
BIRDS, FISH = "How many herons are there?", "How many trout are there?"


def skill_md(arm, body="Costs $1. Count twice."):
    return f"---\nname: herons\ndescription: {json.dumps(ABOUT[arm])}\n---\n{body}\n"


def repository(tmp_path, *, edited=False, queries=((BIRDS, True), (FISH, False)), **skill):
    listed = json.dumps([{"query": query, "should_trigger": should} for query, should in queries])
    repo = Repo(tmp_path / "repo").write({"skills/herons/evals/triggers.json": listed} if queries else {})
    repo.write({"skills/herons/SKILL.md": skill_md("previous" if edited else "new", **skill)}).commit()
    return repo.write({"skills/herons/SKILL.md": skill_md("new", **skill)})


def chooser(agent):
    """A model that looks around first, and then loads the skill if its description covers the query."""
    load = shell(agent, "sed -n 1,200p /opt/skilltrial/skills/herons/SKILL.md")
    if agent == "claude-code":
        load = Reply(calls=[Call("Skill", {"skill": "herons", "args": "on the pond"})])

    def respond(request):
        wanted = ABOUT["previous"] in request.text or (ABOUT["new"] in request.text and BIRDS in request.text)
        return turns(shell(agent, "ls"), *[load] * wanted, "Done.")(request)

    return respond


def measure(repo, agent, respond, *options, cli=Repo.cli):
    with ModelServer(respond, key=KEY) as server:
        maker = "OPENAI" if agent == "codex" else "ANTHROPIC"
        variables = {f"{maker}_API_KEY": KEY, f"{maker}_BASE_URL": server.url}
        arguments = ("triggers", "herons", "--agent", agent, "--model", model_of(agent), *options)
        return cli(repo, *arguments, env=variables), server


def rates(arm):
    return arm["should_trigger"]["rate"], arm["should_not_trigger"]["rate"]


@pytest.mark.docker
@pytest.mark.parametrize("agent", ["claude-code", "codex", "builtin"])
def test_both_rates_are_given_for_both_versions_however_late_the_skill_is_loaded(agent, tmp_path):
    repo = repository(tmp_path, edited=True)
    done, server = measure(repo, agent, chooser(agent), "--runs", 1, "--json")
    assert done.returncode == 0, done.stderr
    measured = json.loads(done.stdout)
    jsonschema.validate(measured, schemas.schema(triggers.TriggerResults))
    assert measured == repo.report("herons.triggers.json")
    assert (rates(measured["arms"]["new"]), rates(measured["arms"]["previous"])) == ((1, 0), (1, 1))
    assert [arm["verdict"] for arm in measured["arms"].values()] == ["pass", "fail"]
    assert not any("Count twice." in request.text for request in server.requests if request.turn == 0)


@pytest.mark.docker
def test_choosing_a_skill_counts_even_if_it_cannot_load_in_an_empty_workspace(tmp_path):
    repo = repository(tmp_path, queries=[(BIRDS, True)], body="Last count: !`cat count.txt`")
    done, _ = measure(repo, "claude-code", chooser("claude-code"), "--runs", 1)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.docker
def test_a_skill_that_is_never_loaded_fails_in_three_runs_a_query(tmp_path):
    done, server = measure(repository(tmp_path), "builtin", turns("I would use the herons skill."))
    assert done.returncode == 1
    assert len(server.requests) == 6
    rows = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert {f"{BIRDS} yes fail, loaded in 0 of 3", f"{FISH} no pass, loaded in 0 of 3"} <= set(rows)
    assert "new 0% (0 of 3 runs) 0% (0 of 3 runs) 0" in rows
    assert "skilltrial improve skills/herons --target description" in " ".join(rows)


@pytest.mark.docker
def test_an_error_is_not_taken_for_leaving_the_skill_alone(tmp_path):
    def respond(request):
        return Status(400, "prompt is too long") if FISH in request.text else chooser("builtin")(request)

    done, _ = measure(repository(tmp_path), "builtin", respond, "--runs", 1, "--json")
    assert done.returncode == 3
    arm = json.loads(done.stdout)["arms"]["new"]
    assert (rates(arm), arm["should_not_trigger"]["errors"]) == ((1, None), 1)
    assert "prompt is too long" in done.stderr


@pytest.mark.parametrize(
    ("options", "queries", "message"),
    [
        (
            ["--agent-command", "cat"],
            [(BIRDS, True)],
            "the command agent does not choose which skills to load",
        ),
        ([], [(BIRDS, True)], "this local model cannot call tools"),
        ([], [], "has no trigger set"),
    ],
)
def test_what_cannot_be_measured_is_refused_in_one_line(options, queries, message, tmp_path):
    done = cli_in_process(repository(tmp_path, queries=queries), "triggers", "herons", *options)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr


@pytest.mark.parametrize(
    ("outcomes", "threshold", "verdict"),
    [
        ([True, True, False], 0.5, Verdict.PASS),
        ([True, False, False], 0.5, Verdict.FAIL),
        ([True, False], 0.5, Verdict.PASS),
        ([True, True, "outage"], 0.5, Verdict.PASS),
        ([False, False, "outage"], 0.5, Verdict.FAIL),
        ([True, False, "outage"], 0.5, Verdict.INCONCLUSIVE),
        ([True] * 7 + [False] * 18, 0.28, Verdict.PASS),
    ],
)
def test_a_query_is_decided_only_if_no_error_could_change_it(outcomes, threshold, verdict):
    mirrored = {Verdict.PASS: Verdict.FAIL, Verdict.FAIL: Verdict.PASS}.get(verdict, verdict)
    assert triggers.grade_query("q", True, outcomes, threshold).verdict is verdict
    assert triggers.grade_query("q", False, outcomes, threshold).verdict is mirrored


def test_a_query_gets_the_files_of_its_own_eval(tmp_path):
    def respond(request):
        if not request.turn:
            return shell("builtin", "cat pond.csv")
        if request.turn == 1 and "heron,3" in request.tool_results[0]:
            return shell("builtin", "cat ../skills/herons/SKILL.md")
        return "There are no birds."

    evals = [
        {"id": 1, "prompt": "Check pond.csv.", "should_trigger": True, "files": ["evals/files/pond.csv"]},
        {"id": 2, "prompt": "Check pond.csv.", "should_trigger": False},
    ]
    files = {"evals.json": json.dumps({"evals": evals}), "files/pond.csv": "heron,3\n"}
    repo = repository(tmp_path, queries=()).write({f"skills/herons/evals/{k}": v for k, v in files.items()})
    done, _ = measure(
        repo, "builtin", respond, "--runs", 1, "--sandbox", "worktree", "--json", cli=cli_in_process
    )
    assert done.returncode == 0, done.stderr
    assert rates(json.loads(done.stdout)["arms"]["new"]) == (1, 0)
