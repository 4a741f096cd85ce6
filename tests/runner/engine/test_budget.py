"""A budget pays for whole pairs, and the report shows everything that was spent."""

import pytest

from skilltrial_core.records.bundle import Tokens
from support.in_process import cli_in_process
from support.model_server import ModelServer, Reply, judging
from support.repos import REUSING, Repo
from support.trials import PARROT, calling, case_files, hello_repo, keyed, skill_files, tally

DIME = Tokens(input=100_000)
AGENT = calling(calling(calling(calling(PARROT))))  # $0.40 a trial


@pytest.fixture
def server():
    with ModelServer(judging(lambda text: text.count("good"), lambda request: Reply(tokens=DIME))) as running:
        yield running


def spend(repo, server, budget, cli=cli_in_process):
    """Run with a budget. Return the number of agent calls ($0.10 each), the wins and standard error."""
    before = len(server.requests)
    args = ("--agent-command", AGENT, "--sandbox", REUSING, "--trials", 4, "--jobs", 8, "--budget", budget)
    done = cli(repo, "run", "hello", *args, env=keyed(server))
    assert done.returncode in (0, 3), done.stderr
    dimes = sum(not request.judged for request in server.requests[before:])
    return dimes, tally(repo.report("hello.results.json"))[0], done.stderr


def test_a_budget_pays_for_whole_judged_pairs_and_the_next_run_continues(tmp_path, server):
    repo = hello_repo(tmp_path, verifier=None, rubric="Is good.")
    dimes, wins, output = spend(repo, server, 1.3)
    assert (dimes, wins) == (8, 1)
    assert "the next pair needs about $0.8" in output
    assert spend(repo, server, 0.6)[:2] == (0, 1)
    assert spend(repo, server, 2)[:2] == (16, 3)
    assert spend(repo, server, 1)[:2] == (8, 4)
    bundle = repo.report("hello.bundle.json")
    assert (bundle["stopped"], bundle["lost"]["requests"]) == (None, 0)


def test_a_budget_below_one_trial_is_shown_as_lost_and_is_not_lost_twice(tmp_path, server):
    repo = hello_repo(tmp_path)
    assert spend(repo, server, 0.15, Repo.cli)[:2] == (2, 0)
    lost = repo.report("hello.bundle.json")["lost"]
    assert (lost["requests"], lost["tokens"]["input"], lost["cost_usd"]) == (2, 200_000, pytest.approx(0.2))
    dimes, _, output = spend(repo, server, 0.15)
    assert (dimes, "one trial has already cost $0.2 without finishing" in output) == (0, True)


def test_a_budget_is_for_all_skills_and_all_shards_together(tmp_path, server):
    repo = hello_repo(tmp_path).write(skill_files("good", "other") | case_files(skill="other"))
    args = ("--agent-command", calling(PARROT), "--sandbox", "worktree", "--budget", 0.5, "--fresh")
    for parts in ([()], [("--shard", "1/2"), ("--shard", "2/2")]):
        before = len(server.requests)
        for part in parts:
            assert cli_in_process(repo, "run", *args, *part, env=keyed(server)).returncode == 3
        assert 4 <= len(server.requests) - before <= 5


def test_half_a_pair_is_kept_and_finished_by_the_next_run(tmp_path, server):
    repo = hello_repo(tmp_path)
    assert [spend(repo, server, 0.5)[:2] for _ in range(2)] == [(4, 0), (4, 1)]
