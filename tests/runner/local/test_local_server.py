import http.client
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from attrs import evolve
from filelock import FileLock

from skilltrial.errors import RunStopped, UserError
from skilltrial.models.local import pins, runtimes
from skilltrial.models.local.server import LlamaServer
from skilltrial.models.providers import local
from support.reporters import RecordingReporter

STAND_IN = """\
import http.server, json, os, sys
with open({record!r}, "a") as file:
    print(json.dumps(dict(pid=os.getpid(), argv=sys.argv, env=dict(os.environ))), file=file)
options = dict(zip(sys.argv[1::2], sys.argv[2::2]))
statuses = [503, 200]
{behaviour}
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(statuses.pop(0) if statuses[1:] else statuses[0])
        self.end_headers()
server = http.server.HTTPServer((options["--host"], int(options["--port"])), Handler)
print("srv  main: server is listening on http://%s:%d" % server.server_address, flush=True)
server.serve_forever()
"""
# Another program takes the port that the server was told to use, before the server binds it.
PORT_TAKEN = """\
import threading, time
class Other(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_error(400)
other = http.server.HTTPServer((options["--host"], int(options["--port"])), Other)
threading.Thread(target=other.serve_forever, daemon=True).start()
time.sleep(0.5)
"""


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def status_of(url):
    with closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=30)) as connection:
        connection.request("POST", "/v1/messages", "{}")
        return connection.getresponse().status


def alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def default_server(say):
    return local.LocalProvider().access(None, {}).local_model.make_server(RecordingReporter(say))


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Provide a cache that holds the weights, and a stand-in for llama-server on the PATH."""
    cache, record, program = tmp_path / "cache" / "local", tmp_path / "record", tmp_path / "llama-server"
    cache.mkdir(parents=True)
    pins.DEFAULT.weights(cache).touch()
    record.touch()
    monkeypatch.setenv("SKILLTRIAL_CACHE", str(cache.parent))
    monkeypatch.setenv("PATH", str(tmp_path))

    def behave(behaviour):
        source = STAND_IN.format(record=str(record), behaviour=behaviour)
        program.write_text(f"#!{sys.executable} -S\n{source}")
        program.chmod(0o755)

    def starts():
        return [json.loads(line) for line in record.read_text().split("\n")[:-1]]

    behave("")
    messages = []
    model = LlamaServer(RecordingReporter(messages.append), pins.DEFAULT, runtimes.choose(cache))
    yield SimpleNamespace(
        model=model, messages=messages, behave=behave, starts=starts, cache=cache, program=program
    )
    model.close()


def test_many_callers_share_one_server_on_loopback_until_it_is_closed(machine):
    assert machine.starts() == []
    with ThreadPoolExecutor(4) as pool:
        [url] = set(pool.map(lambda _: machine.model.start(), range(4)))
    [start] = machine.starts()
    options = dict(zip(start["argv"][1::2], start["argv"][2::2], strict=True))
    assert status_of(url) == 200
    assert options["--host"] == "127.0.0.1"
    assert alive(start["pid"])
    machine.model.close()
    assert not alive(start["pid"])
    with pytest.raises(RunStopped):
        machine.model.start()


def test_another_program_cannot_take_the_servers_port_while_it_starts(machine):
    machine.behave(PORT_TAKEN)
    assert status_of(machine.model.start()) == 200


def test_the_server_gets_no_key_or_setting_of_the_host(machine, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "HF_TOKEN", "LLAMA_ARG_TOOLS"):
        monkeypatch.setenv(name, "made-up")
    machine.model.start()
    assert "made-up" not in machine.starts()[0]["env"].values()


def test_the_cached_server_is_used_when_there_is_no_other(machine, monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    pins.server_link(machine.cache).symlink_to(machine.program.rename(machine.cache / "program"))
    with closing(default_server(machine.messages.append)) as server:
        server.start()
    assert machine.messages == [f"Starting {local.MODEL}"]


def test_the_server_ends_when_the_runner_is_killed(machine):
    code = "from skilltrial.models.providers.local import LocalProvider\n"
    code += "from skilltrial.reporter import SILENT\n"
    code += "m = LocalProvider().access(None, {}).local_model.make_server(SILENT)\n"
    code += "print(m.start(), flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as runner:
        assert runner.stdout.readline().startswith(b"http://")
        runner.kill()
    eventually(lambda: not alive(machine.starts()[0]["pid"]))


@pytest.mark.parametrize(
    ("behaviour", "cause"),
    [
        ("print('error: bad magic\\ncleaning up'); sys.exit(1)", "did not start: bad magic; delete"),
        ("os.kill(os.getpid(), 9)", "ran out of memory"),
        ("statuses = [404]", "does not support the Messages API"),
    ],
)
def test_a_failure_to_start_is_one_line_and_is_not_tried_again(machine, behaviour, cause):
    machine.behave(behaviour)
    for _ in range(2):
        with pytest.raises(UserError, match=cause) as error:
            machine.model.start()
        assert "\n" not in str(error.value)
    [start] = machine.starts()
    assert not alive(start["pid"])


def test_a_server_that_dies_later_is_reported(machine):
    machine.model.start()
    os.kill(machine.starts()[0]["pid"], 9)
    eventually(lambda: "server stopped" in machine.messages[-1])
    with pytest.raises(UserError, match="server stopped"):
        machine.model.start()


def test_closing_interrupts_a_start(machine):
    machine.behave("statuses = [503]")
    with ThreadPoolExecutor(1) as pool:
        start = pool.submit(machine.model.start)
        eventually(machine.starts)
        machine.model.close()
        assert isinstance(start.exception(), RunStopped)


def test_the_installers_progress_is_reported_as_a_download_and_not_as_messages(machine, monkeypatch):
    pins.DEFAULT.weights(machine.cache).unlink()
    reporter = RecordingReporter(machine.messages.append)
    with closing(LlamaServer(reporter, pins.DEFAULT, runtimes.choose(machine.cache))) as server:
        installer = [sys.executable, "-c", "print('progress: 5'); print('Converting'); exit(1)"]
        spawn = server._spawn
        monkeypatch.setattr(server, "_spawn", lambda _command, variables: spawn(installer, variables))
        with pytest.raises(UserError):
            server.start()
    assert reporter.downloads == [(pins.DEFAULT.name, 5, pins.DEFAULT.size)]
    assert (set(reporter.ended_downloads), machine.messages) == ({pins.DEFAULT.name}, ["Converting"])


def test_a_second_run_waits_for_the_first_to_fill_the_cache(machine):
    pins.DEFAULT.weights(machine.cache).unlink()
    with ThreadPoolExecutor(1) as pool:
        with FileLock(machine.cache / "lock"):
            start = pool.submit(machine.model.start)
            eventually(lambda: machine.messages)
            pins.DEFAULT.weights(machine.cache).touch()
        assert start.result().startswith("http://")
    assert [line.split()[0] for line in machine.messages] == ["Waiting", "Starting"]


def test_a_cache_that_cannot_be_written_is_named(machine, monkeypatch):
    monkeypatch.setenv("SKILLTRIAL_CACHE", str(machine.program))
    with pytest.raises(UserError, match=r"could not be set up: .*llama-server.*set SKILLTRIAL_CACHE"):
        machine.model.start()


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    local.require_libraries("set ANTHROPIC_API_KEY")
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(UserError, match=r"no module gguf.* install .*gguf"):
        local.require_libraries("set ANTHROPIC_API_KEY")


def test_other_weights_or_sampling_are_another_model(monkeypatch, tmp_path):
    runtime = runtimes.conda_forge(tmp_path)
    identities = {
        local.identity(model, runtime) for model in (*pins.MODELS, evolve(pins.DEFAULT, revision="0" * 40))
    }
    monkeypatch.setattr(pins, "SAMPLING", {"temp": "0"})
    assert len(identities | {local.identity(pins.DEFAULT, runtime)}) == len(pins.MODELS) + 2


def test_trials_of_one_runtime_are_not_paired_with_anothers(machine, monkeypatch):
    identities = {local.identity(pins.DEFAULT, runtimes.choose(machine.cache))}
    machine.program.unlink()
    for library_runs in (True, False):
        monkeypatch.setattr(runtimes, "_xllamacpp_can_run", lambda runs=library_runs: runs)
        identities.add(local.identity(pins.DEFAULT, runtimes.choose(machine.cache)))
    assert len(identities) == 3


def test_the_runtime_is_chosen_once_for_the_agent_the_judge_and_the_server(machine, monkeypatch):
    choices, choose = [], runtimes.choose
    monkeypatch.setattr(runtimes, "choose", lambda folder: choices.append(folder) or choose(folder))
    local.LocalProvider().access("local", {})
    with closing(default_server(len)) as server:
        server.start()
    assert choices == [machine.cache]


def test_the_portable_runtime_runs_the_program_that_was_installed_after_it_was_chosen(machine):
    runtime = runtimes.conda_forge(machine.cache)
    pins.server_link(machine.cache).symlink_to(machine.program)
    assert runtime.command(pins.DEFAULT, Path("weights"))[0] == str(machine.program.resolve())


def test_the_identity_in_stored_keys_keeps_its_value(machine):
    settings = "context=8192 temp=0.6 top-p=0.9 top-k=40 min-p=0.05 repeat-penalty=1.1"
    expected = f"HuggingFaceTB/SmolLM2-360M-Instruct@a10cc1512eabd3dde888204e902eca88bddb4951 Q8_0 {settings}"
    assert local.identity(pins.DEFAULT, runtimes.conda_forge(machine.cache)) == expected
    assert (
        local.identity(pins.DEFAULT, runtimes.choose(machine.cache)) == f"{expected} runtime=the user's own"
    )


def test_a_larger_model_is_served_with_its_own_weights_context_and_template(machine):
    access = local.LocalProvider().access("smollm3-3b", {})
    weights = pins.find_model(access.model).weights(machine.cache)
    weights.touch()
    with closing(access.local_model.make_server(RecordingReporter())) as server:
        server.start()
    argv = machine.starts()[0]["argv"]
    options = dict(zip(argv[1::2], argv[2::2], strict=True))
    assert (options["--model"], options["--ctx-size"], access.text_only) == (str(weights), "16384", False)
    assert "<tool_call>" in Path(options["--chat-template-file"]).read_text()
    assert (
        access.local_model == local.LocalProvider().access("SmolLM3-3B", {}).local_model
    )  # the judge's is the agent's
