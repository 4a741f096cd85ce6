import hashlib
import random
import threading
import tracemalloc

import pytest

from skilltrial.case import Environment
from skilltrial.errors import SandboxError
from skilltrial.limits import MB
from skilltrial.sandboxes.protocol import Command, Finished
from support.sandbox_kinds import eventually
from support.sandboxes import open_box, run, sh, within


def test_a_command_gets_its_input_and_variables_and_gives_its_output_and_status(sandbox):
    with open_box(sandbox, environment=Environment(variables=(("A", "case"), ("B", "case")))) as box:
        script = 'cat; echo "$A $B $HOME $(pwd -P)"; echo oops >&2; exit 3'
        ran = sh(box, script, stdin=b"--in\n", variables={"B": "caf\u00e9"})
        assert ran.finished == Finished(3)
        assert (ran.out, ran.err) == (f"--in\ncase caf\u00e9 {box.home} {box.workspace}\n", "oops\n")
        assert sh(box, "kill -TERM $$").finished == Finished(143)
        assert sh(box, "yes | head -1").err == ""  # SIGPIPE is as a shell would leave it
        missing = run(box, "no-such-program")
        assert missing.status == 127
        assert "no-such-program" in missing.err


def test_no_variable_of_the_host_gets_in(own_sandbox, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "CLAUDE_CONFIG_DIR", "GITHUB_TOKEN", "https_proxy_note"):
        monkeypatch.setenv(name, "made-up-secret")
    with open_box(own_sandbox()) as box:
        for trusted in (False, True):
            seen = run(box, "env", trusted=trusted).out
            assert "PATH=" in seen
            assert "made-up-secret" not in seen
        assert sh(box, 'ls -A "$HOME"').out == ""


def test_any_bytes_pass_both_ways_and_unread_input_harms_nothing(box):
    data, echoed = random.Random(3).randbytes(5 * MB), hashlib.sha256()
    assert box.run(Command(["cat"], within(60), stdin=data, stdout=echoed.update)) == Finished(0)
    assert echoed.digest() == hashlib.sha256(data).digest()
    assert run(box, "true", stdin=data).status == 0


def test_a_hung_command_is_ended_and_what_it_printed_is_kept(box):
    out = bytearray()
    argv = ["sh", "-c", "trap '' TERM; echo begun; sleep 600"]
    assert box.run(Command(argv, lambda: 0 if out else 1, stdout=out.extend)) == Finished(137, timed_out=True)
    assert out == b"begun\n"
    assert sh(box, "kill -STOP $$", seconds=0.2).finished.timed_out


def test_a_command_ends_though_its_child_holds_the_output_open(box):
    ran = sh(box, "(while :; do echo noise >&2; echo >> beats; sleep 0.05; done) & echo answer")
    assert (ran.finished, ran.out) == (Finished(0), "answer\n")
    eventually(lambda: len(box.read("beats", 100) or b"") > 3)  # and the child is not hurt by that


def test_a_flood_of_output_to_a_stalled_reader_takes_no_memory_and_is_still_ended(box):
    stalled, size = threading.Event(), []

    def sink(chunk):
        size.append(len(chunk))
        if not stalled.is_set():
            pid = box.read("pid", 20).decode()
            stalled.set()
            eventually(lambda: sh(box, f"kill -0 {pid}").status)

    command = Command(
        ["sh", "-c", "echo $$ > pid; exec yes"], lambda: 0 if stalled.is_set() else 1, stdout=sink
    )
    assert box.run(command).timed_out
    assert sum(size) < MB


def test_long_output_is_streamed_and_not_held(box):
    size = [0]

    def count(chunk):
        size[0] += len(chunk)

    tracemalloc.start()
    try:
        box.run(Command(["head", "-c", str(64 * MB), "/dev/zero"], within(120), stdout=count))
        assert tracemalloc.get_traced_memory()[1] < 8 * MB
    finally:
        tracemalloc.stop()
    assert size == [64 * MB]


def test_stopping_the_agent_kills_even_what_hid_from_it(box):
    writer = """
import os, time
while not os.fork():  # a new process, in a new session, every time round
    os.setsid()
    open("log", "a").write("x")
    time.sleep(0.01)
"""
    assert run(box, "python3", "-c", writer).status == 0
    eventually(lambda: len(box.read("log", 100) or b"") > 3)
    box.stop_agent()
    assert sh(box, "rm log; sleep 0.3; test ! -e log").status == 0


def test_a_process_out_of_memory_is_named_and_the_box_lives_on(contained, sandbox):
    with open_box(sandbox, environment=Environment(memory_mb=64)) as box:
        assert run(box, "python3", "-c", "b'x' * 2**28").finished == Finished(137, out_of_memory=True)
        assert sh(box, "true").finished == Finished(0)


def test_a_command_that_fills_its_disk_is_ended_and_named(own_sandbox):
    with open_box(own_sandbox(disk_mb=8)) as box:
        assert sh(box, "head -c 1000000 /dev/urandom > small").finished == Finished(0)
        script = "while :; do head -c 4000000 /dev/urandom >> big; sleep 0.1; done"
        assert sh(box, script).finished == Finished(137, disk_full=True)


def test_a_box_at_its_process_limit_can_still_be_stopped_and_graded(own_sandbox, contained):
    if contained.name == "kubernetes":
        pytest.skip("a pod's process limit is the kubelet's to set")
    with open_box(own_sandbox(processes=32)) as box:
        ran = sh(box, "for n in $(seq 64); do sleep 600 & done")
        assert "fork" in ran.err
        box.stop_agent()
        assert sh(box, "echo graded | cat", trusted=True).out == "graded\n"


def test_a_box_ends_at_its_lifetime(sandbox):
    with open_box(sandbox, lifetime=0.5) as box, pytest.raises(SandboxError, match="lifetime"):
        run(box, "sleep", "600")
