"""Only the agent's own working time counts against its timeout."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import docker
import pytest

from skilltrial.gateway.accounting.timing import AttemptTiming
from support.background import running
from support.gateways import until
from support.model_server import ModelServer, Reply
from support.trials import PARROT, calling, containers_of, hello_repo, keyed, trials_of

WORKTREE = ("--sandbox", "worktree")


def run(agent, timeout, *more):
    return "run", "hello", "--agent-command", agent, "--trials", 1, "--jobs", 2, "--timeout", timeout, *more


def endings(repo):
    return {trial["run"]["ending"] for trial in trials_of(repo.report("hello.bundle.json"))}


def stored(repo):
    return len(list(repo.root.glob(".git/skilltrial/store/runs/*/run.json")))


# Each has the agent's command, the seconds that the server takes to reply, and how the trials must end.
SLOW_SERVERS = {
    "silent": (calling(PARROT), 600, "error"),
    "left waiting": (f"{calling('true').replace('curl', 'curl -m 2')}; echo gave up", 600, "error"),
    "answered too late": (
        f"{calling('true').replace('curl', 'curl -m 1.5')}; sleep 1.5; echo gave up",
        2,
        "error",
    ),
    "slow": (calling(calling(calling(PARROT))), 2, "finished"),
    "slow, and then it hangs": (calling("sleep 600"), 2, "out of time"),
    "it loops": (f"while :; do {calling('true')}; done", 0.2, "out of time"),
}


def run_with_slow_server(folder, agent, delay):
    repo = hello_repo(folder)
    with ModelServer(lambda request: Reply(delay=delay)) as server:
        repo.cli(*run(agent, 4, *WORKTREE), env=keyed(server))
    return repo


@pytest.fixture(scope="module")
def slow_runs(tmp_path_factory):
    """Make all the runs at once, because they mostly wait. Return a future of each one's repository."""
    with ThreadPoolExecutor(len(SLOW_SERVERS)) as pool:
        return {
            name: pool.submit(run_with_slow_server, tmp_path_factory.mktemp("slow"), agent, delay)
            for name, (agent, delay, _) in SLOW_SERVERS.items()
        }


@pytest.mark.parametrize("name", SLOW_SERVERS)
def test_a_slow_server_never_makes_the_agent_fail(slow_runs, name):
    repo, (_, _, ending) = slow_runs[name].result(), SLOW_SERVERS[name]
    assert (endings(repo), stored(repo)) == ({ending}, 0 if ending == "error" else 2)


def test_a_stream_that_stops_halfway_is_an_error(tmp_path):
    repo, over = hello_repo(tmp_path), threading.Event()
    reply = Reply("good", pause=lambda kind: kind == "message_delta" and over.wait(120))
    with ModelServer(lambda request: reply) as server:
        agent = calling(PARROT).replace(":9,", ':9,\\"stream\\":true,')
        done = repo.cli(*run(agent, 2, *WORKTREE), env=keyed(server))
        over.set()
    assert (done.returncode, endings(repo), stored(repo)) == (3, {"error"}, 0)
    assert "sent nothing" in done.stderr


@pytest.mark.parametrize(
    ("pieces", "own"),
    [
        ([(second, 50) for second in range(1, 61)], 60),
        ([(second, 1) for second in range(1, 61)], 3),
        ([(1, 2000), (59, 50), (60, 50)], 2),
    ],
    ids=["a long reply", "a trickle", "a stall that ends"],
)
def test_a_call_counts_as_agent_time_while_the_model_writes_at_normal_speed(monkeypatch, pieces, own):
    timing = AttemptTiming(started_at=0)
    for second, tokens in pieces:
        monkeypatch.setattr(time, "monotonic", lambda second=second: second)
        timing.record_output(tokens)
    assert timing.server_delay(grace=5, now=60) == (own, 60)


# This agent works for two seconds after its model call, and makes no progress while it is paused.
STEPS = calling(f"for _ in 1 2 3 4 5 6 7 8 9 10; do sleep 0.2; done; {PARROT}")


def test_a_paused_runner_fails_no_trial(tmp_path):
    repo, args = hello_repo(tmp_path), run(calling(STEPS), 5, *WORKTREE)
    with ModelServer() as server, running(repo, *args, env=keyed(server)) as runner:
        until(lambda: server.requests)
        runner.send_signal(signal.SIGSTOP)
        time.sleep(6)
        runner.send_signal(signal.SIGCONT)
        runner.finish()
    assert endings(repo) == {"finished"}


@pytest.mark.docker
def test_a_paused_container_fails_no_trial(tmp_path):
    repo = hello_repo(tmp_path)
    with ModelServer() as server, repo.start(*run(STEPS, 5), env=keyed(server)) as runner:
        while not server.requests and runner.poll() is None:
            time.sleep(0.02)
        with closing(docker.from_env()) as client:
            paused = {one["Id"] for one in client.api.containers()} & set(containers_of(runner))
            for sandbox in paused:
                client.api.pause(sandbox)
            time.sleep(6)
            for sandbox in paused:
                client.api.unpause(sandbox)
        runner.communicate(timeout=120)
    assert (bool(paused), endings(repo)) == (True, {"finished"})
