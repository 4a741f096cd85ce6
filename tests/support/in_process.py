"""Runs the command line in the test's own process, with folders as its sandboxes.

That is cheaper than `Repo.cli`. Each command should keep one test that uses `Repo.cli`. A test of signals,
of time limits or of what a second process finds in the store also needs its own process or a real sandbox.
"""

import contextlib
import gc
import io
import os
import subprocess
from unittest import mock

import pytest

from skilltrial import cli, sandboxes
from skilltrial.app.options import OPTIONS
from support.repos import REUSING, environment

_FOLDER_PROVIDER = "support.folder_sandboxes:FolderProvider"


def use_folder_sandboxes(monkeypatch):
    """Make the sandboxes `worktree` and `REUSING` open a `FolderSandbox` in this process."""
    traits = sandboxes.traits("worktree")
    reusable = traits._replace(trials_reusable=True)
    monkeypatch.setitem(sandboxes._PROVIDERS, "worktree", (_FOLDER_PROVIDER, traits))
    monkeypatch.setitem(sandboxes._PROVIDERS, REUSING, (_FOLDER_PROVIDER, reusable))
    monkeypatch.setattr(OPTIONS["sandbox"]["type"], "choices", tuple(sandboxes._PROVIDERS))


def cli_in_process(repo, *args, env=None, encoding="utf-8", real_sandboxes=False):
    """Run skilltrial in this repository, and return its status and output as `Repo.cli` does.

    `encoding` is that of the command's standard output and standard error. With `real_sandboxes`, `worktree`
    stays the product's own sandbox.
    """
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), encoding, write_through=True) for _ in range(2))
    gc_threshold = gc.get_threshold()
    with (
        pytest.MonkeyPatch.context() as patch,
        mock.patch.dict(os.environ, environment(**env or {}), clear=True),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        pytest.raises(SystemExit) as stop,
    ):
        if not real_sandboxes:
            use_folder_sandboxes(patch)
        patch.chdir(repo.root)
        patch.setattr("sys.argv", ["skilltrial", *map(str, args)])
        patch.setattr("skilltrial.console.terminal._warnings_printed", set())
        patch.setattr("skilltrial.console.terminal._printed_after_a_name", set())
        patch.setattr("skilltrial.interrupts.install_handlers", lambda: None)
        cli.main()
    gc.set_threshold(*gc_threshold)  # The command changes it.
    outputs = [stream.buffer.getvalue().decode(encoding) for stream in (stdout, stderr)]
    return subprocess.CompletedProcess(args, stop.value.code, *outputs)
