"""A command that a test runs through the fork server behaves like one in a new interpreter."""

import socket
import subprocess

import pytest

from support.repos import REUSING, Repo
from support.trials import hello_repo, trials_of


def outcome(done):
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize("args", [["--help"], ["list", "--json"], ["run", "missing"], ["--no-such-option"]])
def test_the_status_and_output_are_those_of_a_new_interpreter(tmp_path, args):
    repo = hello_repo(tmp_path)
    expected = outcome(repo.cli_in_new_interpreter(*args))
    assert [outcome(repo.cli(*args)) for _ in range(3)] == [expected] * 3


def test_a_command_keeps_nothing_of_an_earlier_ones_folder_or_environment(tmp_path):
    first, second = hello_repo(tmp_path / "first"), Repo(tmp_path / "second")
    expected = outcome(second.cli_in_new_interpreter("run", "hello"))
    for _ in range(2):
        assert "no-such-agent" in first.cli("run", "hello", env={"SKILLTRIAL_AGENT": "no-such-agent"}).stderr
    assert [outcome(second.cli("run", "hello")) for _ in range(2)] == [expected] * 2


def test_a_command_that_takes_too_long_is_killed(tmp_path):
    repo = hello_repo(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as silent_engine:
        env = {"DOCKER_HOST": f"tcp://127.0.0.1:{silent_engine.getsockname()[1]}"}
        with pytest.raises(subprocess.TimeoutExpired):
            repo.cli("run", "--agent-command", "true", env=env, timeout=0.5)
    assert repo.cli("--version").returncode == 0


def test_the_sandbox_that_only_tests_have_is_not_offered_to_a_later_command(tmp_path):
    repo = hello_repo(tmp_path)
    for _ in range(3):
        done = repo.cli("run", "--agent-command", "true", "--sandbox", REUSING, "--dry-run")
        assert done.returncode == 0, done.stderr
    wrong = ("run", "--sandbox", "no-such-sandbox")
    assert [outcome(repo.cli(*wrong)) for _ in range(2)] == [outcome(repo.cli_in_new_interpreter(*wrong))] * 2


def test_an_agent_has_the_same_variables_and_open_files_under_a_forked_supervisor(tmp_path):
    repo = hello_repo(tmp_path)
    agent = "env | cut -d= -f1 | sort; ls /dev/fd; umask; echo $PATH"
    answers = []
    for cli in (repo.cli_in_new_interpreter, repo.cli):
        cli("run", "--agent-command", agent, "--sandbox", "worktree", "--trials", 1)
        answers.append([trial["run"]["answer"] for trial in trials_of(repo.report("hello.bundle.json"))])
    assert "SKILL_DIR" in "".join(answers[0])
    assert answers[0] == answers[1]
