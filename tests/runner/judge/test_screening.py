import pytest

from skilltrial.engine.store import Store
from skilltrial.judge import known_pairs
from support.in_process import cli_in_process
from support.model_server import ModelServer, judging, known_winner, verdict
from support.repos import Repo
from support.trials import PARROT, hello_repo, keyed, tally


def run(repo, server, command=PARROT, *options, cli=cli_in_process):
    arguments = ["--sandbox", "worktree", "--trials", 2, "--agent-command", command, *options]
    done = cli(repo, "run", "hello", *arguments, env=keyed(server))
    return done, repo.report("hello.results.json")


def test_a_sound_judge_is_tried_once_and_that_is_paid_for(tmp_path):
    repo, fair = hello_repo(tmp_path, verifier=None, rubric="Is good."), judging(lambda text: "good" in text)
    with ModelServer(
        lambda r: verdict(r, known_winner(r)) if known_winner(r) else fair(r), screens=False
    ) as server:
        done, results = run(repo, server)
        assert results["spending"]["judge"]["tokens"]["total"] == server.served.total
        run(
            repo, server, PARROT, "--fresh", cli=Repo.cli
        )  # Another process must find the score in the store.
    assert [bool(known_winner(request)) for request in server.requests] == [True] * 8 + [False] * 8
    assert tally(results) == (2, 0, 0, 0) and "known answers" not in done.stdout + done.stderr


def test_a_judges_score_expires_like_a_run(tmp_path):
    Store(tmp_path, 30).add_judge_score("0" * 64, score := known_pairs.score_votes([]))
    assert [Store(tmp_path, days).judge_score("0" * 64) for days in (30, 0)] == [score, None]


@pytest.mark.parametrize(
    ("verifier", "counted", "status"),
    [(None, (0, 0, 0, 2), 3), ("false", (0, 2, 0, 0), 0)],
    ids=["ok", "failed"],
)
def test_a_judge_that_chooses_by_position_gets_no_real_pair(tmp_path, verifier, counted, status):
    repo = hello_repo(tmp_path, verifier=verifier, rubric="Is good.")
    with ModelServer(lambda request: verdict(request, "A"), screens=False) as server:
        done, results = run(repo, server, PARROT, "--gate", "none")
    assert len(server.requests) == 8 and all(map(known_winner, server.requests))
    assert (tally(results), results["findings"]["efficacy"], done.returncode) == (
        counted,
        "no-signal",
        status,
    )
    assert results["spending"]["judge"]["judgements"] == 0
    assert any("got 0 of 4 pairs" in notice["text"] for notice in results["notices"])
    assert (done.stdout + done.stderr).count("got 0 of 4 pairs") == 1


def test_the_ties_of_a_judge_that_always_ties_are_no_signal(tmp_path):
    repo = hello_repo(tmp_path, verifier=None, rubric="Is good.")
    with ModelServer(lambda request: verdict(request, "tie"), screens=False) as server:
        done, results = run(repo, server, PARROT, "--gate", "helps")
    assert (results["findings"]["efficacy"], done.returncode) == ("no-signal", 3)
    assert "failed on pairs with known answers" in results["headline"]
