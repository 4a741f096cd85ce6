"""The one implementation of `Sandbox`, which sends each operation to a supervisor."""

import contextlib
import secrets
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from attrs import evolve, field, frozen

from skilltrial import limits
from skilltrial.case import CHECKOUT_TIME
from skilltrial.errors import RunStopped, SandboxError
from skilltrial.sandboxes.client import originals
from skilltrial.sandboxes.client.connection import ServeConnection, SupervisorConnection, Transport
from skilltrial.sandboxes.client.writable_paths import writable_paths
from skilltrial.sandboxes.protocol import Command, CommandResult, FileChanges, SandboxSpec
from skilltrial.sandboxes.supervisor import wire
from skilltrial.sandboxes.supervisor.wire import Frame
from skilltrial.tree import Entry, Tree

_BATCH_BYTES = 1 * limits.MB
_BATCH_FILES = 2000
_KILLED_STATUS = 137  # 128 + SIGKILL
# A restored file has a new inode and change time. Without these, `git diff-index` would call it modified.
_GIT_SETTINGS_AFTER_RESTORE = {"GIT_CONFIG_PARAMETERS": "'core.checkStat=minimal' 'core.trustctime=false'"}


@frozen
class SandboxLimits:
    """The resources that one sandbox may use, unless its case sets others."""

    cpus: float = 2
    memory_mb: int = 2048
    processes: int = 1024
    disk_mb: int = 10 * 1024
    silence_timeout: float = 30  # After this many seconds with no message, each side gives up on the other.


DEFAULT_LIMITS = SandboxLimits()


@frozen
class SandboxLayout:
    """The paths in a sandbox, as a command sees them."""

    root: str  # "/" in a container. Otherwise a folder on the host, which the supervisor removes as it exits.
    workspace: str
    home: str
    scratch: str  # The parent of the folders that `make_empty_folder` makes.
    skills: str
    runtime: str | None  # The agent's program.
    trusted_shells: Mapping[str, Sequence[str]] = field(factory=dict)  # The graders' `sh` and `bash`.
    required_paths: tuple[str, ...] = ()  # The sandbox fails to start if one of these is missing.
    grader_folders: tuple[str, ...] = ()  # Where graders' files may be put, in addition to `scratch`.


class SupervisedSandbox:
    """A `Sandbox` that calls a supervisor over a transport. `protocol.Sandbox` has each method's details.

    Set `encrypt` if the platform also writes the container's output to a log.
    """

    def __init__(
        self,
        transport: Transport,
        spec: SandboxSpec,
        layout: SandboxLayout,
        sandbox_limits: SandboxLimits,
        *,
        encrypt: bool = False,
    ) -> None:
        key = secrets.token_bytes(32) if encrypt else b""
        self._connection = SupervisorConnection(transport, sandbox_limits.silence_timeout, key)
        self._spec = spec
        self._layout = layout
        self._limits = sandbox_limits
        self._setup_changes: FileChanges | None = None
        self._has_services = False
        self._has_snapshot = False
        self._has_external_snapshot = False
        self._was_restored = False

    def start(self) -> None:
        """Send the supervisor its settings, and wait until it is ready. This must be the first call."""
        layout = self._layout
        self._call(
            "set_up",
            root=layout.root,
            workspace=layout.workspace,
            home=layout.home,
            scratch=layout.scratch,
            skills=layout.skills,
            required_paths=layout.required_paths,
            grader_folders=layout.grader_folders,
            trusted_shells=dict(layout.trusted_shells),
            variables=dict(self._spec.environment.variables),
            has_checkout=self._spec.environment.checkout is not None,
            lifetime=self._spec.lifetime,
            silence_timeout=self._connection.silence_timeout,
            heartbeat_interval=self._connection.heartbeat_interval,
            key=self._connection.key.hex(),
            disk_bytes=self._limits.disk_mb * limits.MB,
        )

    def close(self) -> None:
        """Tell the supervisor to exit, and disconnect. With some transports it would not see a disconnect."""
        self._connection.send(Frame(wire.CALL, head={"call": "exit"}))
        self.abort(SandboxError("the sandbox was closed"))

    def abort(self, error: Exception) -> None:
        """Disconnect now, and make every running and later call raise the error."""
        self._connection.close(error)

    @property
    def workspace(self) -> str:
        """The folder that commands run in."""
        return self._layout.workspace

    @property
    def home(self) -> str:
        """The agent's home folder."""
        return self._layout.home

    def skill_dir(self, name: str) -> str:
        """Return the folder where the skill of this name is mounted."""
        return f"{self._layout.skills}/{self._spec.skill_paths.get(name, name)}"

    def runtime_path(self) -> str:
        """Return the path of the agent's program."""
        if self._layout.runtime is None:
            raise SandboxError("the agent's executable was not mounted in this sandbox")
        return self._layout.runtime

    # Files

    def put(self, tree: Tree, folder: str) -> None:
        """Write files into a folder. They are sent in batches, and a large file is sent in pieces."""
        entries: list[object] = []
        body = bytearray()
        for entry in tree.entries:
            for offset in range(0, max(len(entry.data), 1), _BATCH_BYTES):
                if len(body) >= _BATCH_BYTES or len(entries) >= _BATCH_FILES:
                    self._call("put", bytes(body), folder=folder, entries=entries)
                    entries, body = [], bytearray()
                piece = entry.data[offset : offset + _BATCH_BYTES]
                append = offset > 0
                entries.append([entry.path, len(piece), entry.executable, entry.link, append])
                body += piece
        self._call("put", bytes(body), folder=folder, entries=entries)

    def remove(self, paths: Sequence[str]) -> None:
        """Remove files and folders."""
        self._call("remove", paths=list(paths))

    def read(self, path: str, limit: int) -> bytes | None:
        """Return up to `limit` bytes of a regular file, or None if it cannot be read."""
        limit = min(limit, wire.MAX_FRAME_BYTES - limits.KB)
        *_, reply = self._call_for_frames("read", path=path, limit=limit)
        return reply.body if reply.head["value"] else None

    def write_watched_file(self, content: bytes) -> str:
        """Write a small file outside the workspace, and return its path for use with `was_read`."""
        return str(self._call("write_watched_file", content))

    def was_read(self, path: str) -> bool:
        """Return whether a watched file has been read."""
        return bool(self._call("was_read", path=path))

    def make_empty_folder(self, path: str | None = None) -> str:
        """Return an empty folder outside the workspace."""
        return str(self._call("make_empty_folder", path=path))

    # Commands and ports

    def listen(self, serve: ServeConnection) -> str:
        """Open a loopback port in the sandbox whose connections `serve` handles, and return its URL."""
        port = self._call("listen")
        self._connection.port_servers[port] = serve
        return f"http://127.0.0.1:{port}"

    def run(self, command: Command) -> CommandResult:
        """Run a command, pass its output to its sinks, and kill it if its time runs out."""
        git_settings = _GIT_SETTINGS_AFTER_RESTORE if self._was_restored else {}
        request = {
            "call": "run",
            "argv": list(command.argv),
            "variables": {**git_settings, **command.variables},
            "trusted": command.trusted,
            "setup": command.setup,
        }
        kill_sent = threading.Event()
        with self._connection.open_channel() as (channel, next_frame):

            def kill_if_out_of_time() -> None:
                if not kill_sent.is_set() and command.seconds_left() <= 0:
                    kill_sent.set()
                    self._connection.send(Frame(wire.ABORT, channel))

            self._connection.send(Frame(wire.CALL, channel, request, command.stdin))
            # A slow sink can block this thread, so another thread checks the time too.
            self._connection.periodic_tasks.add(kill_if_out_of_time)
            try:
                while True:
                    frame = next_frame(0.1)
                    if frame and frame.kind == wire.REPLY:
                        break
                    if frame:
                        self._pass_output(command, frame)
                    kill_if_out_of_time()
            except BaseException:
                self._connection.send(Frame(wire.ABORT, channel))
                raise
            finally:
                self._connection.periodic_tasks.discard(kill_if_out_of_time)
        _raise_if_failed("run", frame)
        result = frame.head["value"]
        # A command that exited by itself, while its output was still being read, did not time out.
        return CommandResult(timed_out=kill_sent.is_set() and result["status"] == _KILLED_STATUS, **result)

    def stop_agent(self) -> None:
        """Kill every process except the services, and close the ports."""
        self._call("stop_agent")

    def _pass_output(self, command: Command, frame: Frame) -> None:
        """Give one piece of output to its sink, and then allow the supervisor to send as much again."""
        sink = command.stdout if frame.kind == wire.DATA else command.stderr
        if sink:
            sink(frame.body)
        self._connection.send(Frame(wire.CREDIT, frame.channel, len(frame.body)))

    # Snapshots

    def take_snapshot(self) -> None:
        """Record the state of the workspace. The first time, also record the other writable paths."""
        if not self._has_snapshot and not self._can_write_anywhere:
            paths = writable_paths(self._spec.image, lambda: self._call("find_writable_paths"))
            if "/" not in paths:
                self._call("take_external_snapshot", paths=paths)
                self._has_external_snapshot = True
        self._has_snapshot = True
        self._call("take_snapshot", checkout_time=CHECKOUT_TIME if self._spec.environment.checkout else None)

    def end_setup(self) -> bool:
        """Keep the running processes as services, record the set-up's changes, and take a new snapshot."""
        self._has_services = bool(self._call("keep_services"))
        self._setup_changes = evolve(self.changes(), times=())  # The agent's changes will include the times.
        self.take_snapshot()
        return self._has_services

    def changes(self) -> FileChanges:
        """Return what changed in the workspace since the latest snapshot."""
        changes = self._fetch_changes(external=False)
        setup_is_inexact = self._setup_changes is not None and not _is_exact(self._setup_changes)
        inexact = changes.inexact or self._can_write_anywhere or self._has_services or setup_is_inexact
        return evolve(changes, inexact=inexact)

    def external_changes(self) -> FileChanges | None:
        """Return what changed outside the workspace, or None if that could not be restored exactly."""
        if not self._has_external_snapshot:
            return None
        changes = self._fetch_changes(external=True)
        return changes if _is_exact(changes) else None

    def restore(self, changes: FileChanges) -> None:
        """Apply another sandbox's changes to the workspace."""
        if changes.setup and self._setup_changes and changes.setup != self._setup_changes:
            # A set-up can give different files each time: a git commit's id depends on the time, for example.
            # So the other sandbox's set-up replaces this one's.
            self._call("remove_added", external=False)
            self._apply(changes.setup, self.workspace)
            self._setup_changes = changes.setup
            self.take_snapshot()
        self._apply(changes, self.workspace)
        self._was_restored = True

    def restore_external(self, changes: FileChanges) -> None:
        """Replace what the set-up left outside the workspace with another sandbox's external changes."""
        self._call("remove_added", external=True)
        self._apply(changes, "/")

    @property
    def _can_write_anywhere(self) -> bool:
        """Whether the agent is root or has no container, so that its changes cannot all be tracked."""
        return self._spec.environment.root or self._layout.root != "/"

    def _fetch_changes(self, *, external: bool) -> FileChanges:
        """Ask the supervisor for the changes in the workspace, or for those outside it."""
        checkout = self._spec.environment.checkout
        request = partial(self._call_for_frames, "changes", limit=limits.SNAPSHOT_BYTES, external=external)
        *files, reply = request(digests=None)
        if checkout and (undecided := reply.head["value"].get("undecided")):
            *files, reply = request(digests=originals.digests(checkout.folder(), undecided))
        result = reply.head["value"]
        written: list[Entry] = []
        before: list[Entry] = []
        for file in files:
            path, executable, link, is_original = file.head
            (before if is_original else written).append(Entry(path, file.body, executable, link))
        if checkout and result["from_checkout"]:
            before += originals.read(checkout.folder(), result["from_checkout"]).entries
        return FileChanges(
            written=Tree(written),
            added=tuple(result["added"]),
            deleted=tuple(result["deleted"]),
            omitted=tuple(result["omitted"]),
            inexact=result["inexact"],
            folders_made=tuple(result["folders_made"]),
            folders_removed=tuple(result["folders_removed"]),
            modes=tuple(map(tuple, result["modes"])),
            setup=None if external else self._setup_changes,
            times=tuple(map(tuple, result["times"])),
            originals=Tree(before),
        )

    def _apply(self, changes: FileChanges, folder: str) -> None:
        """Delete and write the changed files below a folder, and then set their times and permissions."""
        prefix = folder.rstrip("/")
        self.remove([f"{prefix}/{name}" for name in (*changes.deleted, *changes.folders_removed)])
        self.put(changes.written | Tree(Entry(f"{name}/") for name in changes.folders_made), folder)
        self._call("set_times", times=[(f"{prefix}/{name}", time) for name, time in changes.times])
        self._call("set_modes", modes=[(f"{prefix}/{name}", mode) for name, mode in changes.modes])

    # Calls to the supervisor

    def _call(self, name: str, body: bytes = b"", /, **arguments: object) -> Any:
        """Call the supervisor's handler `on_NAME`, and return the JSON value of its reply."""
        *_, reply = self._call_for_frames(name, body, **arguments)
        return reply.head["value"]

    def _call_for_frames(self, name: str, body: bytes = b"", /, **arguments: object) -> list[Frame]:
        """Call the supervisor's handler `on_NAME`, and return all its frames. The reply is the last."""
        frames: list[Frame] = []
        with self._connection.open_channel() as (channel, next_frame):
            self._connection.send(Frame(wire.CALL, channel, {"call": name, **arguments}, body))
            while not frames or frames[-1].kind != wire.REPLY:
                if frame := next_frame(None):
                    frames.append(frame)
        _raise_if_failed(name, frames[-1])
        return frames


class OpenSandboxes:
    """Tracks a provider's open sandboxes, so that all of them can be ended at once."""

    def __init__(self) -> None:
        self.cancelled = threading.Event()
        self._sandboxes: set[SupervisedSandbox] = set()

    def raise_if_cancelled(self) -> None:
        """Raise `RunStopped` if `cancel` has been called."""
        if self.cancelled.is_set():
            raise RunStopped("the run was stopped")

    @contextlib.contextmanager
    def track(self, sandbox: SupervisedSandbox) -> Iterator[None]:
        """Start the sandbox, track it during the block, and then close it."""
        self._sandboxes.add(sandbox)
        try:
            self.raise_if_cancelled()
            sandbox.start()
            yield
        finally:
            self._sandboxes.discard(sandbox)
            sandbox.close()

    def cancel(self) -> None:
        """Abort every open sandbox, and refuse new ones."""
        self.cancelled.set()
        for sandbox in list(self._sandboxes):
            sandbox.abort(RunStopped("the run was stopped"))


def _is_exact(changes: FileChanges) -> bool:
    return not (changes.omitted or changes.inexact)


def _raise_if_failed(call_name: str, reply: Frame) -> None:
    if "error" in reply.head:
        raise SandboxError(f"the sandbox operation `{call_name}` failed: {reply.head['error']}")
