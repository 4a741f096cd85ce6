"""A cheap replacement for the worktree sandbox, for tests of what a command does with its trials.

It is a temporary folder in which commands run as child processes. It has no supervisor and no git worktree,
so it enforces no time limit and kills nothing. A test of those needs the real sandbox.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

from skilltrial.sandboxes.protocol import CommandResult, FileChanges
from skilltrial.sandboxes.worktree import WorktreeProvider
from skilltrial.tree import Entry, Tree


class FolderProvider(WorktreeProvider):
    """Opens a `FolderSandbox` for each trial, except that a checkout still gets a real worktree."""

    @contextlib.contextmanager
    def open(self, spec):
        if spec.environment.checkout:
            with super().open(spec) as sandbox:
                yield sandbox
            return
        self.prepare(spec.runtime)
        with tempfile.TemporaryDirectory() as root, contextlib.ExitStack() as ports:
            yield FolderSandbox(os.path.realpath(root), spec, ports)


class FolderSandbox:
    """The methods of `Sandbox` that a trial, a check of a case and an author's job use."""

    def __init__(self, root, spec, ports):
        self._root, self._spec, self._ports = root, spec, ports
        self._snapshot, self._setup = Tree(), None
        self.workspace, self.home = self.make_empty_folder("workspace"), root
        for skill in spec.skills:
            self.put(skill.tree, self.skill_dir(skill.name))

    def skill_dir(self, name):
        return f"{self._root}/skills/{self._spec.skill_paths.get(name, name)}"

    def make_empty_folder(self, path=None):
        if path is None:
            return tempfile.mkdtemp(dir=self._root)
        folder = Path(f"{self._root}/{path}")
        folder.mkdir(parents=True)
        return str(folder)

    def put(self, tree, folder):
        for entry in tree.entries:
            path = Path(self.workspace, folder, entry.path)
            if entry.path.endswith("/"):
                path.mkdir(parents=True, exist_ok=True)
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            if entry.link:
                path.symlink_to(entry.link)
            else:
                path.write_bytes(entry.data)
                path.chmod(0o755 if entry.executable else 0o644)

    def remove(self, paths):
        for path in (Path(self.workspace, name) for name in paths):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    def read(self, path, limit):
        file = Path(self.workspace, path)
        return file.read_bytes()[:limit] if file.is_file() else None

    def run(self, command):
        variables = {"PATH": os.environ["PATH"], "HOME": self.home, **dict(self._spec.environment.variables)}
        done = subprocess.run(
            command.argv,
            cwd=self.workspace,
            env=variables | dict(command.variables),
            input=command.stdin,
            capture_output=True,
        )
        for sink, output in ((command.stdout, done.stdout), (command.stderr, done.stderr)):
            if sink and output:
                sink(output)
        return CommandResult(done.returncode)

    def listen(self, serve):
        port = self._ports.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._ports.callback(port.shutdown, socket.SHUT_RDWR)

        def accept():
            with contextlib.suppress(OSError):  # The port is shut down with the sandbox.
                while True:
                    threading.Thread(target=serve, args=[port.accept()[0]], daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        return f"http://127.0.0.1:{port.getsockname()[1]}"

    def stop_agent(self):
        """Do nothing, because `run` has already waited for each command."""

    def take_snapshot(self):
        self._snapshot = self._workspace_files()

    def end_setup(self):
        self._setup = self.changes()
        self.take_snapshot()
        return False

    def changes(self):
        before, now = self._snapshot.by_path, self._workspace_files()
        return FileChanges(
            written=now.where(lambda entry: entry != before.get(entry.path)),
            added=tuple(path for path in now.by_path if path not in before),
            deleted=tuple(path for path in before if path not in now.by_path),
            inexact=True,  # As in a worktree, the agent can write anywhere.
            setup=self._setup,
        )

    def _workspace_files(self):
        entries = []
        for path in Path(self.workspace).rglob("*"):
            name = path.relative_to(self.workspace).as_posix()
            if path.is_symlink():
                entries.append(Entry(name, link=str(path.readlink())))
            elif path.is_file():
                entries.append(Entry(name, path.read_bytes(), executable=os.access(path, os.X_OK)))
        return Tree(entries)
