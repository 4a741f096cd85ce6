"""`shell`, with piped input and on a real terminal."""

import contextlib
import inspect
import os
import select
import subprocess
import sys
import termios
import time
from types import SimpleNamespace

import pytest

from skilltrial.sandboxes import pty_bridge, terminal
from support.in_process import cli_in_process
from support.repos import environment
from support.trials import containers_of, hello_repo, skill_files

SANDBOXES = ["worktree", pytest.param("docker", marks=pytest.mark.docker)]


@pytest.fixture
def repo(tmp_path):
    case = "tests/skills/hello/greet"
    files = {f"{case}/fixture/given.txt": "given\n", f"{case}/setup.sh": "echo set-up > ready.txt"}
    return hello_repo(tmp_path, "first").write(files).commit().write(skill_files("second"))


@contextlib.contextmanager
def redirected(descriptor, target):
    """Make one of this process's file descriptors a copy of `target` until the block ends."""
    original = os.dup(descriptor)
    os.dup2(target, descriptor)
    try:
        yield
    finally:
        os.dup2(original, descriptor)
        os.close(original)


def shell_in_process(repo, *args):
    return cli_in_process(repo, "shell", "hello", *args, real_sandboxes=True)


@pytest.fixture
def piped(repo, capfd):
    """Return a function that pipes a script into `shell`, and returns its stdout, stderr and exit status."""

    def run(script, *args):
        reader, writer = os.pipe()
        os.write(writer, script.encode())
        os.close(writer)
        with redirected(0, reader):
            done = shell_in_process(repo, *args)
        os.close(reader)
        stdout, stderr = capfd.readouterr()  # The shell's output goes straight to the file descriptors.
        return done.stdout + stdout, done.stderr + stderr, done.returncode

    return run


@pytest.mark.parametrize(("arm", "skill"), [("previous", "first"), ("none", "no skill")])
def test_piped_commands_find_what_that_arms_agent_would(piped, arm, skill):
    script = 'cat *.txt; tail -1 "${SKILL_DIR:-.}/SKILL.md" || echo no skill; echo oops >&2; exit 7'
    stdout, stderr, status = piped(script, "greet", "--arm", arm, "--sandbox", "worktree")
    assert (stdout, status) == (f"given\nset-up\n{skill}\n", 7) and stderr.endswith("oops\n")


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_a_stored_trial_is_as_it_was_left_with_the_skill_that_it_had(repo, piped, sandbox):
    agent = 'rm given.txt; echo "made $TRIAL" > made.txt; echo good'
    repo.commit().cli("run", "--sandbox", sandbox, "--agent-command", agent, "--trials", "2")
    repo.write(skill_files("third"))
    script = 'cat *.txt; tail -1 "$SKILL_DIR/SKILL.md"'
    stdout, stderr, status = piped(script, "greet", "--trial", "2", "--sandbox", sandbox)
    assert (stdout, status) == ("made 2\nset-up\nsecond\n", 0), stderr
    assert ("Only part of this trial was stored" in stderr) == (sandbox == "worktree")


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_a_terminal_has_its_size_and_ctrl_c_and_is_left_as_it_was(repo, sandbox):
    master, slave = os.openpty()
    termios.tcsetwinsize(master, (31, 101))
    before, seen = termios.tcgetattr(slave), bytearray()

    def expect(keys, wanted):
        os.write(master, keys)
        deadline = time.monotonic() + 300
        while wanted not in seen:
            assert time.monotonic() < deadline and shell.poll() is None, bytes(seen)
            seen.extend(os.read(master, 4096) if select.select([master], [], [], 0.2)[0] else b"")

    argv = [sys.executable, "-m", "skilltrial", "shell", "hello", "greet", "--sandbox", sandbox]
    shell = subprocess.Popen(argv, cwd=repo.root, env=environment(), stdin=slave, stdout=slave, stderr=slave)
    try:
        expect(b"", b"The sandbox is removed")
        user = 1000 if sandbox == "docker" else os.getuid()
        expect(b'echo "$(id -u) $(stty size)"\n', f"{user} 31 101".encode())
        termios.tcsetwinsize(master, (40, 120))
        expect(b"until stty size | grep '40 '; do sleep 0.1; done\n", b"40 120")
        expect(b"sh -c 'echo $((6 * 7))x; exec sleep 999'\n", b"42x")
        expect(b"\x03", b"^C")
        expect(b"echo status $?\n", b"status 130")
        os.write(master, b"sleep 999 & exit 5\n")
        assert shell.wait(120) == 5
        assert termios.tcgetattr(slave) == before
        assert sandbox != "docker" or not containers_of(shell)
    finally:
        shell.kill()
        shell.wait()
        os.close(master)
        os.close(slave)


@pytest.mark.parametrize(
    ("line", "cause"), [("gret", "greet"), ("greet --arm old", "no such arm"), ("greet --trial 1", "no run")]
)
def test_what_is_not_there_is_said_in_one_line(piped, line, cause):
    stdout, stderr, status = piped("", *line.split())
    assert (status, stdout, stderr.count("\n")) == (2, "", 1) and cause in stderr


def test_a_sandbox_without_terminals_says_so(repo, monkeypatch):
    source = inspect.getsource(pty_bridge).replace("os.openpty()", "os.open('/no/ptmx', os.O_RDWR)")
    monkeypatch.setattr(terminal, "inspect", SimpleNamespace(getsource=lambda _: source))
    master, slave = os.openpty()
    with redirected(0, slave), redirected(1, slave):
        done = shell_in_process(repo, "greet", "--sandbox", "worktree")
    os.close(master)
    os.close(slave)
    assert done.returncode == 2 and "cannot offer a terminal" in done.stderr
