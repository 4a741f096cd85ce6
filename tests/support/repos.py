"""Throw-away git repositories of skills, and the command line run in them."""

import functools
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

from support.fork_server import SITE_FOLDER, ForkServers, startup_variables

GIT = (
    *("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"),
    *("-c", "commit.gpgsign=false", "-c", "maintenance.auto=false"),
)

# A sandbox that only tests have: a worktree whose trials a later run reuses.
REUSING = "reusing-worktree"
ADDS_REUSING = {"PYTHONPATH": SITE_FOLDER}

# The clouds' libraries would read the machine's own credentials, and ask its metadata server.
NO_CLOUD = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "NO_GCE_CHECK": "true",
    "GOOGLE_APPLICATION_CREDENTIALS": os.devnull,
    "CLOUDSDK_CONFIG": os.devnull,
}

_FORK_SERVERS_LOCK = threading.Lock()  # Some tests run commands from several threads.


def is_foreign(variable):
    """Return whether a variable is a model's or skilltrial's setting, which no test may inherit."""
    prefixes = ("ANTHROPIC_", "CLAUDE", "OPENAI_", "CODEX_", "GEMINI_", "AZURE_OPENAI_", "SKILLTRIAL_")
    clouds = ("AWS_", "BOTO_", "GOOGLE_", "GCLOUD_", "GCE_", "CLOUDSDK_", "CLOUD_ML_", "VERTEX_")
    return variable.startswith(prefixes + clouds) and variable not in {"SKILLTRIAL_CACHE", "SKILLTRIAL_DEBUG"}


def skill_md(name, body):
    return f"---\nname: {name}\ndescription: A skill for tests.\n---\n{body}\n"


def environment(**extra):
    """Return this process's environment without the machine's own settings and the variables of CI."""
    kept = [
        name for name in os.environ if not (is_foreign(name) or name == "CI" or name.startswith("GITHUB_"))
    ]
    return {name: os.environ[name] for name in kept} | NO_CLOUD | extra


def _command_environment(args, env):
    return environment(**(ADDS_REUSING if REUSING in args else {}), **(env or {}))


@functools.cache
def _fork_servers():
    return ForkServers(environment())


class Repo:
    def __init__(self, root: Path, *, init=True):
        self.root = root
        root.mkdir(parents=True, exist_ok=True)
        if init:
            self.git("init", "-q", "-b", "main", "--template=")  # Without the sample hooks.

    def git(self, *args):
        return subprocess.run([*GIT, *args], cwd=self.root, check=True, capture_output=True, text=True).stdout

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return self

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "change")
        return self

    def start(self, *args, env=None):
        """Start skilltrial in a new Python interpreter, and return the process."""
        return subprocess.Popen(
            [sys.executable, "-m", "skilltrial", *map(str, args)],
            cwd=self.root,
            env=_command_environment(args, env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def fork(self, *args, env=None, descriptors):
        """Start skilltrial in a fork, and return the process. `ForkServers.fork` explains `descriptors`."""
        request = {
            "args": list(map(str, args)),
            "cwd": str(self.root),
            "env": _command_environment(args, env),
        }
        with _FORK_SERVERS_LOCK:
            servers = _fork_servers()
        return servers.fork(request, descriptors)

    def cli(self, *args, env=None, timeout=600):
        """Run skilltrial to its end. Use a fork server, unless `env` changes how Python starts."""
        variables = {name: os.fspath(value) for name, value in _command_environment(args, env).items()}
        with _FORK_SERVERS_LOCK:
            servers = _fork_servers()
        if startup_variables(variables) != servers.startup_variables:
            return self.cli_in_new_interpreter(*args, env=env, timeout=timeout)
        result = servers.run(list(map(str, args)), cwd=self.root, env=variables, timeout=timeout)
        return subprocess.CompletedProcess(args, *result)

    def cli_in_new_interpreter(self, *args, env=None, timeout=600):
        """Run skilltrial to its end, with no module imported beforehand."""
        with self.start(*args, env=env) as process:
            try:
                stdout, stderr = process.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                process.kill()
                raise
        return subprocess.CompletedProcess(args, process.returncode, stdout, stderr)

    def report(self, name, folder="tests/.reports"):
        """Read a JSON file from a reports folder."""
        return json.loads((self.root / folder / name).read_text())
