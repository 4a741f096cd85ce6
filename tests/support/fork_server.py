"""Runs `python -m skilltrial` in a fork of a process that has already imported the modules it needs.

Imports take most of the time of a short command. Each command still has a process of its own, with its own
environment, working folder, streams and exit status. A server imports what earlier commands imported, so a
single test pays for nothing that it does not use.

`ForkServers` is the client. The server is this module, run as a program.
"""

import atexit
import gc
import importlib
import itertools
import os
import runpy
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from support import forks, supervisor_server

# Python runs this folder's `sitecustomize.py` at start-up if the folder is on PYTHONPATH. So does a fork.
SITE_FOLDER = str(Path(__file__).parent / "site")

_PROGRAM = """
import sys; sys.path.append(sys.argv[1])
from support.fork_server import main
sys.path.pop(); main(int(sys.argv[2]))
"""

# These packages read environment variables or start threads when they are imported. A server never imports
# them, and learns nothing from a command that did, because that command's other modules may import them.
_NEVER_PRELOADED = {"botocore", "google", "huggingface_hub", "kubernetes", "numpy", "rattler", "xllamacpp"}


def startup_variables(env):
    """Return the variables that Python or a preloaded module reads only once, when it starts."""
    prefixes = ("PYTHON", "LANG", "LC_", "TZ", "TMPDIR", "ANTHROPIC_LOG", "OPENAI_LOG")
    variables = {name: value for name, value in env.items() if name.startswith(prefixes)}
    if variables.get("PYTHONPATH") == SITE_FOLDER:
        del variables["PYTHONPATH"]
    return variables


class ForkServers:
    """Two servers that take turns to run commands. Each starts with the variables `env` on its first turn.

    Forks of one server share its hash seed. With two, a rerun still shows a result that depends on the order
    of a set.
    """

    def __init__(self, env):
        self.startup_variables = startup_variables(env)
        self._env = env
        self._turns = itertools.cycle(range(2))
        self._connections = {}
        self._new_modules = ([], [])  # For each server, the modules that it should import on its next turn.
        self._lock = threading.Lock()

    def run(self, args, *, cwd, env, timeout):
        """Run skilltrial with these arguments. Return its exit status, standard output and standard error."""
        stdout, stderr = os.pipe(), os.pipe()
        with tempfile.TemporaryFile("w+") as imported:
            request = {"args": args, "cwd": str(cwd), "env": env}
            process = self.fork(request, [stdout[1], stderr[1], imported.fileno()])
            os.close(stdout[1])
            os.close(stderr[1])
            outputs = [_Output(stdout[0]), _Output(stderr[0])]
            try:
                status = process.wait(timeout)
            except BaseException:
                process.kill()
                process.wait()
                raise
            for output in outputs:
                output.join(timeout)
                if output.is_alive():  # The command left a process that still has the stream open.
                    raise subprocess.TimeoutExpired(args, timeout)
            imported.seek(0)
            names = imported.read().split()
        with self._lock:
            for modules in self._new_modules:
                modules.extend(names)
        return status, *(output.text() for output in outputs)

    def fork(self, request, descriptors):
        """Send a request to the server whose turn it is, and return the new process.

        `descriptors` are its standard output, its standard error, and a file for the modules that it imports.
        """
        with self._lock:
            turn = next(self._turns)
            if turn not in self._connections:
                self._connections[turn] = self._start_server()
            modules = self._new_modules[turn]
            process = forks.Fork(self._connections[turn], request | {"modules": modules}, descriptors)
            modules.clear()
            return process

    def _start_server(self):
        argv = [sys.executable, "-P", "-c", _PROGRAM, Path(__file__).parent.parent]
        # Python sets up its streams for the kind of file that it starts with, so stdout is a pipe.
        return forks.start_server(argv, env=self._env, stdout=subprocess.PIPE)


class _Output(threading.Thread):
    """Reads a pipe to its end in the background."""

    def __init__(self, descriptor):
        super().__init__(daemon=True)
        self._descriptor, self._data = descriptor, b""
        self.start()

    def run(self):
        with os.fdopen(self._descriptor, "rb") as pipe:
            self._data = pipe.read()

    def text(self):
        """Return what was read, with the newlines that `subprocess` gives in text mode."""
        return self._data.decode().replace("\r\n", "\n").replace("\r", "\n")


def main(descriptor):
    """Serve the requests that arrive on this descriptor, and run each command in a fork."""
    gc.disable()  # Imports make little garbage, so looking for it only costs time.
    from skilltrial.sandboxes import worktree

    supervisor_server.connect()
    worktree._start_supervisor = supervisor_server.start_supervisor
    request, (stdout, stderr, imported) = forks.serve(descriptor, _preload)
    gc.enable()
    preloaded = set(sys.modules)
    os.set_inheritable(imported, False)
    _prepare_command(request, stdout, stderr)
    try:
        runpy.run_module("skilltrial", run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        _report_imports(imported, preloaded)
        _exit(stop.code)


def _preload(request):
    """Import the request's modules, and prepare what each command would otherwise prepare on first use."""
    names = [name for name in request["modules"] if name not in sys.modules]
    for name in names:
        importlib.import_module(name)
    if any(name.startswith("skilltrial") for name in names):
        _make_json_converters()
    if "jinja2" in names:
        _load_templates()


def _make_json_converters():
    """Make cattrs generate the functions that read each stored document that is imported."""
    import attrs

    from skilltrial_core.records import codec

    modules = [module for name, module in sys.modules.items() if name.startswith("skilltrial")]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    documents = [cls for cls in classes if attrs.has(cls) and _is_document(attrs.fields_dict(cls))]
    for document in documents:
        codec._converter.get_structure_hook(document)


def _is_document(fields):
    return "format" in fields and isinstance(fields["format"].default, int)


def _load_templates():
    """Load every HTML template into Jinja's cache in memory."""
    from skilltrial.reports import folder
    from skilltrial_core.render import templating

    folder._enable_template_cache()
    environment = templating._environment()
    for name in environment.list_templates():
        environment.get_template(name)
    environment.bytecode_cache = None


def _prepare_command(request, stdout, stderr):
    """Give this process the streams, folder, environment and arguments of the request."""
    for descriptor, stream in ((stdout, sys.stdout), (stderr, sys.stderr)):
        os.dup2(descriptor, stream.fileno())
        os.close(descriptor)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    if os.environ.get("PYTHONPATH") == SITE_FOLDER:
        runpy.run_path(f"{SITE_FOLDER}/sitecustomize.py")
    sys.path.insert(0, str(Path.cwd()))
    sys.argv[1:] = request["args"]


def _report_imports(descriptor, preloaded):
    """Write the names of the modules that this command imported, if a server may preload them."""
    modules = sys.modules.copy()
    if _NEVER_PRELOADED.isdisjoint(modules):
        specs = {name: getattr(modules[name], "__spec__", None) for name in modules if name not in preloaded}
        names = [name for name, spec in specs.items() if spec and spec.name == name]
        os.write(descriptor, " ".join(names).encode())


def _exit(status):
    """Exit as Python does, but without unloading the modules, which takes longer than many commands."""
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
