"""What a grader's command runs with: nothing that the agent could have written."""

import contextlib
import os
import resource
from collections.abc import Callable

from . import files

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# Each names a file that some program runs or obeys as it starts.
_HOOKS = {
    *("BASH_ENV", "ENV", "ZDOTDIR", "PYTHONSTARTUP", "PYTHONUSERBASE", "GIT_CONFIG_GLOBAL", "CURL_HOME"),
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME", "NPM_CONFIG_USERCONFIG"),
}
_LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]


def _exposed(folder: str) -> bool:
    """Whether this user could put a program there, or put another folder in its place."""
    for path in {folder, os.path.realpath(folder)}:
        while path != "/":
            with contextlib.suppress(OSError):
                if os.stat(path).st_uid == os.geteuid() or os.access(path, os.W_OK):
                    return True
            path = os.path.dirname(path)
    return False


def _programs(folder: str) -> dict[str, tuple[int, ...]]:
    found: dict[str, tuple[int, ...]] = {}
    with contextlib.suppress(OSError):
        for entry in os.scandir(folder):
            with contextlib.suppress(OSError):
                if (target := entry.stat()).st_mode & 0o111 and entry.is_file():
                    link = entry.stat(follow_symlinks=False)
                    found[entry.name] = (link.st_ctime_ns, target.st_ctime_ns, target.st_size)
    return found


def _forward(programs: dict[str, str], folder: str) -> str:
    """Scripts and not links, because a virtual environment's Python must see the path that it has."""
    for name, home in programs.items():
        quoted = f"{home}/{name}".replace("'", "'\\''")
        script = os.fsencode(f"#!/bin/sh\nexec '{quoted}' \"$@\"\n")
        files.write(f"{folder}/{name}", script, executable=True, link=None, append=False)
    return folder


def _python_hooks(folder: str) -> str:
    with open(f"{os.path.dirname(__file__)}/sitecustomize.py", "rb") as source:
        for name, text in {"sitecustomize.py": source.read(), "usercustomize.py": b""}.items():
            files.write(f"{folder}/{name}", text, executable=False, link=None, append=False)
    return folder


class Trust:
    """Made before the agent starts, so that it knows the image as it was."""

    def __init__(self, variables: dict[str, str], *, contained: bool) -> None:
        self._variables = {name: value for name, value in variables.items() if name not in _HOOKS}
        self._folders = [os.path.normpath(f) for f in variables["PATH"].split(":") if f.startswith("/")]
        self._before = {f: _programs(f) for f in self._folders if contained and _exposed(f)}
        self._limits = list(map(resource.getrlimit, _LIMITS))

    def variables(self, fresh: Callable[[], str]) -> dict[str, str]:
        if list(map(resource.getrlimit, _LIMITS)) != self._limits:
            raise PermissionError("the agent changed the resource limits that its grader would run under")
        path, python_path = self._path(fresh), [_python_hooks(fresh()), self._variables.get("PYTHONPATH")]
        paths = {"PATH": ":".join(path), "PYTHONPATH": ":".join(filter(None, python_path))}
        return {**self._variables, **paths, "HOME": fresh(), "TMPDIR": fresh()}

    def _path(self, fresh: Callable[[], str]) -> list[str]:
        now = {folder: _programs(folder) for folder in self._before}
        intact = {
            folder: {name: folder for name, mark in before.items() if now[folder].get(name) == mark}
            for folder, before in self._before.items()
        }
        if os.geteuid():
            kept = [folder for folder in self._folders if intact.get(folder, True)]
            return [_forward(intact[folder], fresh()) if folder in intact else folder for folder in kept]
        # Root could write anywhere, and its verifiers install their tools there. So the folders stay, and the
        # image's own programs go before any that have come to hide them.
        original = {name: home for folder in reversed(intact) for name, home in intact[folder].items()}
        current = {name: folder for folder in reversed(now) for name in now[folder]}
        hidden = {name: home for name, home in original.items() if current[name] != home}
        return [_forward(hidden, fresh()), *self._folders] if hidden else self._folders
