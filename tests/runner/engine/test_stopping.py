"""Tests runs that are interrupted, killed, given a bad API key, or started at the same time."""

import json
import signal
import socket
import subprocess
import sys
import time

import pytest

from perf import chaos
from support.background import running
from support.in_process import cli_in_process
from support.model_server import KEY, ModelServer, Reply, Status, judging
from support.repos import REUSING
from support.trials import PARROT, calling, containers_of, hello_repo, keyed, skill_files, tally


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.docker
@pytest.mark.parametrize(
    ("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_a_signal_leaves_no_container_and_what_finished_is_not_paid_twice(tmp_path, sent, status):
    repo, hang = hello_repo(tmp_path), True
    with ModelServer(lambda request: Reply(delay=600 if hang and "trial 2" in request.text else 0)) as server:
        args = ("run", "hello", "--agent-command", calling(PARROT), "--trials", 2, "--jobs", 4)
        with repo.start(*args, env=keyed(server)) as process:
            eventually(lambda: len(list(repo.root.glob(".git/skilltrial/store/runs/*/grade.*"))) == 2)
            eventually(lambda: len(server.requests) == 4)
            assert containers_of(process)
            process.send_signal(sent)
            _, stderr = process.communicate(timeout=60)
        assert (process.returncode, "Traceback" in stderr) == (status, False)
        if sent is signal.SIGKILL:
            eventually(lambda: not containers_of(process))
        assert not containers_of(process)

        hang = False
        assert repo.cli(*args, env=keyed(server)).returncode == 0
    assert len(server.requests) == 6
    assert len((repo.root / "tests/.reports/hello.history.jsonl").read_text().splitlines()) == 1


@pytest.mark.docker
@pytest.mark.parametrize(
    ("refusing", "cause"),
    [({"key": "another"}, "key"), ({"models": ["another"]}, "model")],
    ids=["key", "model"],
)
def test_a_bad_key_or_model_stops_the_run_at_once(tmp_path, refusing, cause):
    repo = hello_repo(tmp_path)
    with ModelServer(**refusing) as server:
        done = repo.cli("run", "hello", "--agent-command", calling(PARROT), "--jobs", 1, env=keyed(server))
    assert (done.returncode, len(server.requests)) == (2, 1)
    assert cause in done.stderr.splitlines()[-1]
    assert KEY not in done.stderr
    assert not (repo.root / "tests/.reports/hello.results.json").exists()


def test_a_bad_key_that_only_the_judge_uses_loses_no_trial(tmp_path):
    repo = hello_repo(tmp_path, verifier=None, rubric="Is long.")
    args = ("run", "hello", "--agent-command", PARROT, "--trials", 1, "--sandbox", REUSING, "--json")
    with ModelServer(judging(len), key=KEY) as server:
        assert cli_in_process(repo, *args, env=keyed(server, "wrong")).returncode == 2
        (results,) = json.loads(cli_in_process(repo, *args, env=keyed(server)).stdout)["skills"]
    assert [arm["reused"] for arm in results["arms"].values()] == [1, 1]


def test_a_key_that_is_rejected_after_money_was_spent_stops_the_run_early(tmp_path):
    repo = hello_repo(tmp_path)
    with ModelServer(lambda request: Reply() if "trial 1" in request.text else Status(401)) as server:
        args = ("--agent-command", calling(PARROT), "--jobs", 1, "--sandbox", "worktree", "--trials", 3)
        done = cli_in_process(repo, "run", "hello", *args, env=keyed(server))
    assert (done.returncode, repo.report("hello.results.json")["efficacy"]) == (3, "inconclusive")


def test_an_interrupt_before_any_new_result_leaves_the_last_report(tmp_path):
    repo, hang = hello_repo(tmp_path), False
    args = ("run", "hello", "--agent-command", calling(PARROT), "--trials", 1, "--sandbox", "worktree")
    with ModelServer(lambda request: Reply(delay=600 * hang)) as server:
        cli_in_process(repo, *args, env=keyed(server))
        before, hang = repo.report("hello.results.json"), True
        with running(repo.write(skill_files("edited")), *args, env=keyed(server)) as process:
            eventually(lambda: len(server.requests) > 2)  # the first run made two calls
            process.send_signal(signal.SIGINT)
            process.send_signal(signal.SIGTERM)
            done = process.finish()
    assert (done.returncode, repo.report("hello.results.json")) == (130, before)


def test_sigterm_before_the_first_trial_is_an_interrupt_too(tmp_path):
    repo = hello_repo(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as silent_engine:
        silent_engine.settimeout(120)
        env = {"DOCKER_HOST": f"tcp://127.0.0.1:{silent_engine.getsockname()[1]}"}
        with running(repo, "run", "--agent-command", "true", env=env) as process, silent_engine.accept()[0]:
            process.send_signal(signal.SIGTERM)
            done = process.finish()
    after_the_base = done.stderr.partition("\n")[2]
    assert (done.returncode, after_the_base.split()) == (130, ["error:", "interrupted"])


def test_an_interrupt_waits_for_a_step_that_must_not_be_left_half_done():
    program = """
import signal
from skilltrial import interrupts
interrupts.install_handlers()
with interrupts.deferred():
    signal.raise_signal(signal.SIGTERM)
    print("whole")
print("went on")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert (done.stdout, "KeyboardInterrupt" in done.stderr) == ("whole\n", True)


def test_a_sandbox_that_fails_after_the_agent_ran_keeps_its_tokens_in_the_count(tmp_path):
    repo = hello_repo(
        tmp_path, verifier="ps -ww -o args= -p $PPID | grep -q supervisor.main && kill -9 $PPID"
    )
    with ModelServer() as server:
        args = ("--agent-command", calling(PARROT), "--trials", 1, "--sandbox", "worktree")
        done = repo.cli("run", "hello", *args, env=keyed(server))
    results = repo.report("hello.results.json")
    assert (done.returncode, tally(results)) == (3, (0, 0, 0, 1))
    assert sum(arm["tokens"]["total"] for arm in results["arms"].values()) == server.served.total


@pytest.mark.docker
def test_an_outage_is_an_error_even_if_the_agent_exits_0(tmp_path):
    repo = hello_repo(tmp_path)
    with ModelServer(lambda request: Status(529, headers={"retry-after": "100000"})) as server:
        agent = f"{calling('true')}; {PARROT}"
        done = repo.cli("run", "hello", "--agent-command", agent, "--trials", 1, env=keyed(server))
    assert (done.returncode, tally(repo.report("hello.results.json"))) == (3, (0, 0, 0, 1))


@pytest.mark.docker
def test_waiting_out_a_throttle_does_not_count_against_the_timeout(tmp_path):
    repo = hello_repo(tmp_path)
    with ModelServer(faults=[Status(429, headers={"retry-after": "6"})]) as server:
        args = ("--agent-command", calling(PARROT), "--trials", 1, "--timeout", 4)
        repo.cli("run", "hello", *args, env=keyed(server))
    assert [case["run"]["ending"] for case in repo.report("hello.bundle.json")["cases"][0]["trials"]] == [
        "finished"
    ] * 2


@pytest.mark.docker
def test_two_runs_at_once_harm_neither_each_other_nor_the_history(tmp_path):
    repo = hello_repo(tmp_path)
    processes = [
        repo.start("run", "hello", "--agent-command", PARROT, "--trials", 2, "--json") for _ in range(2)
    ]
    for process in processes:
        stdout, stderr = process.communicate(timeout=300)
        assert process.returncode == 0, stderr
        assert tally(json.loads(stdout)["skills"][0]) == (2, 0, 0, 0)
    lines = (repo.root / "tests/.reports/hello.history.jsonl").read_text().splitlines()
    assert [json.loads(line)["efficacy"] for line in lines] == ["pass", "pass"]


@pytest.mark.docker
def test_failing_calls_and_a_killed_runner_change_no_count(tmp_path):
    clean, rough = chaos.compare(tmp_path, cases=2, trials=4, kills=1)
    assert rough.failed_calls
    assert (rough.counts, rough.paid_twice, rough.containers_left) == (clean.counts, 0, 0)
