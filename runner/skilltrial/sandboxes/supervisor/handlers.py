"""The calls that the runner can make to the supervisor."""

import contextlib
import os
import time
from functools import partial
from typing import Any, NamedTuple

from . import files, landlock, resources
from .grader_environment import DEFAULT_PATH, GraderEnvironment
from .loop import EventLoop
from .processes import Process, ProcessTree
from .relay import Relay
from .renames import FolderRenames
from .snapshot import FileSnapshot, find_writable_paths
from .wire import DATA, REPLY, Frame

CallResult = tuple[object, bytes]  # A JSON value, and the body of the reply.
_NO_RESULT: CallResult = (None, b"")
_VIRTUAL_FOLDERS = ("/proc", "/sys", "/dev")
_SHARED_MEMORY = "/dev/shm"


class _RunningCommand(NamedTuple):
    """What is needed to reply to a `run` call when its process ends."""

    channel: int
    oom_kills_at_start: int


class CallHandlers:
    """The state of one sandbox, and a method `on_NAME` for each call NAME.

    A call's arguments are in its frame's `head`. An `OSError` or a `ValueError` is sent to the runner.
    """

    def __init__(self, loop: EventLoop, settings: dict[str, Any]) -> None:
        self._loop = loop
        self._root: str = settings["root"]  # "/" in a container, and otherwise a folder on the host.
        self._in_container = self._root == "/"
        self._workspace = os.path.realpath(settings["workspace"])
        self._home = os.path.realpath(settings["home"])
        self._scratch = os.path.realpath(settings["scratch"])
        self._skills = os.path.realpath(settings["skills"])
        self._trusted_shells: dict[str, list[str]] = settings["trusted_shells"]
        self._variables = {"PATH": DEFAULT_PATH, **os.environ, **settings["variables"], "HOME": self._home}
        self._grader_environment = GraderEnvironment(self._variables, in_container=self._in_container)
        self._grader_folders: list[str] = [self._scratch, *settings["grader_folders"]]
        self._scratch_names: set[str] = set()  # The folders that the supervisor itself made in scratch.
        self._has_services = False

        self._disk = resources.DiskMonitor(
            self._root, _VIRTUAL_FOLDERS, settings["disk_bytes"], self._workspace
        )
        self._channels_over_disk_limit: set[int] = set()

        self._started_ns = time.time_ns()
        self._not_external = (*_VIRTUAL_FOLDERS, self._workspace, self._scratch, self._skills)
        self._first_snapshot: FileSnapshot | None = None  # The workspace before the case's set-up.
        self._latest_snapshot: FileSnapshot | None = None
        self._external_snapshot: FileSnapshot | None = None  # The writable paths outside the workspace.

        self._commands_by_pid: dict[int, _RunningCommand] = {}
        self.processes: dict[int, Process] = {}  # By channel.
        self.relay = Relay(loop)
        has_layers = self._in_container and settings["has_checkout"]
        self._renames = (
            FolderRenames(loop, self._workspace, self._was_folder_at_start) if has_layers else None
        )
        self.process_tree = ProcessTree(self._report_exit)

        for path in settings["required_paths"]:
            if not os.path.lexists(path):  # Docker mounts an empty volume in place of a missing one.
                raise FileNotFoundError(f"{path} is missing, because its volume was removed during the run")

    def enforce_disk_limit(self) -> None:
        """Kill every process if the sandbox has written more than its disk limit."""
        if self._disk.is_over_limit():
            self._channels_over_disk_limit.update(self.processes)
            self.process_tree.kill_all()

    # Files

    def on_put(self, call: Frame) -> CallResult:
        """Write files into a folder. The call's body holds the contents of all of them, in order."""
        folder = self._resolve(call.head["folder"])
        offset = 0
        for name, size, executable, link, append in call.head["entries"]:
            path = os.path.normpath(f"{folder}/{name}")
            if not files.within(path, folder):
                raise PermissionError(f"{name} is outside the folder that it was sent to")
            if name.endswith("/"):
                files.make_folder(path)
            else:
                data = call.body[offset : offset + size]
                files.write(path, data, executable=executable, link=link, append=append)
                offset += size
        files.make_folder(folder)
        return _NO_RESULT

    def on_remove(self, call: Frame) -> CallResult:
        """Remove files and folders."""
        for path in call.head["paths"]:
            files.remove(self._resolve(path))
        return _NO_RESULT

    def on_read(self, call: Frame) -> CallResult:
        """Return whether a file could be read, and its first bytes.

        A symbolic link is followed only if it leads into the workspace, the home folder or the skills.
        """
        with contextlib.suppress(OSError, ValueError):
            path = self._resolve(call.head["path"])
            target = os.path.realpath(path)
            allowed_folders = (self._workspace, self._home, self._skills)
            if target == path or any(files.within(target, folder) for folder in allowed_folders):
                return True, b"".join(files.chunks(target, call.head["limit"]))
        return False, b""

    def on_set_modes(self, call: Frame) -> CallResult:
        """Set the permissions of files and folders, without following links."""
        # In reverse order, a folder's contents are changed before the folder can become inaccessible.
        for name, mode in sorted(call.head["modes"], reverse=True):
            path = self._resolve(name)
            if os.path.realpath(path) == path:
                os.chmod(path, mode)
        return _NO_RESULT

    def on_set_times(self, call: Frame) -> CallResult:
        """Set the modification times of files and folders, without following links."""
        for name, modified_ns in call.head["times"]:
            path = self._resolve(name)
            parent = os.path.dirname(path)
            # Only the owner may set a time, so a shared folder such as /tmp keeps its own.
            with contextlib.suppress(PermissionError, FileNotFoundError, NotADirectoryError):
                if os.path.realpath(parent) == parent:
                    os.utime(path, ns=(modified_ns, modified_ns), follow_symlinks=False)
        return _NO_RESULT

    def on_write_watched_file(self, call: Frame) -> CallResult:
        """Write a file whose access time is zero, so that a later read can be detected. Return its path."""
        # Some storage drivers do not record access times, but shared memory does.
        folder = _SHARED_MEMORY if self._in_container else self._make_scratch_folder()
        path = f"{folder}/{os.urandom(6).hex()}"
        files.write(path, call.body)
        os.utime(path, ns=(0, time.time_ns()))
        return path, b""

    def on_was_read(self, call: Frame) -> CallResult:
        """Return whether a watched file has been read. Return True if that cannot be known."""
        try:
            path = self._resolve(call.head["path"])
            was_read = os.lstat(path).st_atime_ns != 0
            b"".join(files.chunks(path, 1))  # Read it now, to see whether reads are recorded at all.
            reads_are_recorded = os.lstat(path).st_atime_ns != 0
            return was_read or not reads_are_recorded, b""
        except OSError:
            return True, b""

    def on_make_empty_folder(self, call: Frame) -> CallResult:
        """Empty the given folder, or make a new one if none is given. Return its path."""
        if call.head["path"] is None:
            return self._make_scratch_folder(), b""
        path = self._resolve(f"{self._root.rstrip('/')}/{call.head['path'].lstrip('/')}")
        if files.within(self._workspace, path) or files.within(path, self._workspace):
            raise PermissionError(f"{path} overlaps the workspace")
        files.make_empty_folder(path)
        return path, b""

    def _resolve(self, path: str) -> str:
        """Return the absolute form of a path, and refuse one that is outside the sandbox."""
        absolute = os.path.normpath(os.path.join(self._workspace, path))
        if not files.within(absolute, self._root) or files.within(absolute, "/proc"):
            raise PermissionError(f"{path} is outside the sandbox")
        return absolute

    def _make_scratch_folder(self) -> str:
        """Make a new folder in scratch, after removing anything that a command has put there."""
        files.make_folder(self._scratch)
        # Test runners load settings and plug-ins from the folders above a test.
        for name in set(os.listdir(self._scratch)) - self._scratch_names:
            files.remove(f"{self._scratch}/{name}")
        name = os.urandom(6).hex()
        self._scratch_names.add(name)
        os.mkdir(f"{self._scratch}/{name}")
        return f"{self._scratch}/{name}"

    # Commands and ports

    def on_listen(self, call: Frame) -> CallResult:
        """Open a loopback port whose connections are relayed to the runner. Return its number."""
        return self.relay.listen(), b""

    def on_run(self, call: Frame) -> None:
        """Start a command, with the call's body as its stdin. `_report_exit` sends the reply."""
        argv, variables = call.head["argv"], self._variables
        if call.head["trusted"]:
            program = argv[0].removeprefix("/usr").removeprefix("/bin/")
            argv = self._trusted_shells.get(program, argv[:1]) + argv[1:]
            variables = self._grader_environment.variables(self._make_scratch_folder)
        if not os.access(self._workspace, os.X_OK) or os.path.realpath(self._workspace) != self._workspace:
            files.make_folder(self._workspace)  # The agent has locked, removed or replaced it.
        oom_kills = self._count_oom_kills()
        variables = {**variables, "PWD": self._workspace, **call.head["variables"]}
        prepare = partial(self._prepare_command, self._folders_to_hide(is_setup=call.head["setup"]))
        process = Process(self._loop, call.channel, argv, variables, self._workspace, call.body, prepare)
        self.processes[call.channel] = process
        self._commands_by_pid[process.pid] = _RunningCommand(call.channel, oom_kills)
        self.process_tree.groups.add(process.pid)

    def on_keep_services(self, call: Frame) -> CallResult:
        """Let the processes that run now outlive the agent. Return whether there are any."""
        self._has_services = self.process_tree.keep_as_services()
        self.relay.close()
        return self._has_services, b""

    def on_stop_agent(self, call: Frame) -> CallResult:
        """Kill every process except the services, and close the relayed ports."""
        self.process_tree.kill_agent()
        self.relay.close()
        return _NO_RESULT

    def _prepare_command(self, hidden: list[str] | None) -> None:
        """Prepare a command's process. Unless `hidden` is None, a new Landlock domain hides those folders."""
        if self._renames:
            self._renames.watch_this_process()
        if hidden is not None:
            landlock.restrict_self(hidden)

    def _was_folder_at_start(self, path: str) -> bool:
        return self._first_snapshot is not None and self._first_snapshot.has_folder(path)

    def _folders_to_hide(self, *, is_setup: bool) -> list[str] | None:
        """Return the folders that Landlock must hide from a new command, or None if it needs no Landlock.

        The agent may get a service to run its code, so the set-up and its services must not reach the
        graders' files. An empty list hides nothing, but still keeps the command out of a service's memory.
        """
        if not self._in_container or not (is_setup or self._has_services):
            return None
        # Hiding a folder forbids new files in the folders above it, which a root set-up needs to make.
        is_root = os.geteuid() == 0
        return self._grader_folders if is_setup and not is_root else []

    def _count_oom_kills(self) -> int:
        return resources.count_oom_kills() if self._in_container else 0

    def _report_exit(self, pid: int, status: int) -> None:
        """Reply to the `run` call that started this process, if there is one."""
        command = self._commands_by_pid.pop(pid, None)
        if command is None:
            return
        self.processes.pop(command.channel).finish()
        killed_for_disk = command.channel in self._channels_over_disk_limit
        result = {
            "status": status,
            "disk_full": killed_for_disk or self._disk.is_over_limit() or self._disk.is_full(),
            "out_of_memory": self._count_oom_kills() > command.oom_kills_at_start,
        }
        self._loop.send(Frame(REPLY, command.channel, {"value": result}))

    # Snapshots

    def on_take_snapshot(self, call: Frame) -> CallResult:
        """Record the state of the workspace."""
        workspace, checkout_time = self._workspace, call.head["checkout_time"]
        snapshot = FileSnapshot(
            workspace, [workspace], self._started_ns, hash_files=True, checkout_time=checkout_time
        )
        self._first_snapshot = self._first_snapshot or snapshot
        self._latest_snapshot = snapshot
        return _NO_RESULT

    def on_find_writable_paths(self, call: Frame) -> CallResult:
        """Return the paths outside the workspace that the agent's user can change."""
        return [*find_writable_paths(self._not_external), _SHARED_MEMORY], b""

    def on_take_external_snapshot(self, call: Frame) -> CallResult:
        """Record the state of the given paths outside the workspace."""
        self._external_snapshot = FileSnapshot(
            "/", call.head["paths"], self._started_ns, self._not_external, hash_files=False
        )
        return _NO_RESULT

    def on_remove_added(self, call: Frame) -> CallResult:
        """Remove what was made since the first snapshot, either in the workspace or outside it."""
        snapshot = self._external_snapshot if call.head["external"] else self._first_snapshot
        if snapshot:
            snapshot.remove_added()
        return _NO_RESULT

    def on_changes(self, call: Frame) -> CallResult:
        """Send each file that was written since the latest snapshot, and return the other changes."""
        snapshot = self._external_snapshot if call.head["external"] else self._latest_snapshot
        if snapshot is None:
            raise ValueError("no snapshot of the workspace was taken")

        def send_file(entry: list[object], data: bytes) -> None:
            self._loop.send(Frame(DATA, call.channel, entry, data))

        return snapshot.changes(call.head["limit"], send_file, call.head["digests"]), b""
