"""The interfaces of a sandbox and of its provider, and the values that they take and return.

Files move in and out as `Tree` values, never as paths on the host. That lets the same code drive a local
engine, a remote engine and a cluster.

A method raises `SandboxError` if the sandbox itself fails, and `RunStopped` after the provider is cancelled.
A command that fails raises nothing: its exit status is in its `CommandResult`.
"""

import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NotRequired, Protocol, TypedDict, Unpack

from attrs import field, frozen

from skilltrial.case import Environment, HealthCheck, SubjectFiles
from skilltrial.reporter import Reporter
from skilltrial.tree import Tree

OutputSink = Callable[[bytes], None]  # Called with each piece of a command's output.


@frozen
class Image:
    """A container image that is ready for sandboxes to start from."""

    name: str | None  # The name that reports show. A worktree has none.
    id: str  # A digest of the image's recipe or content. It is part of each trial's key.
    workspace: str
    build_id: str | None = None  # Docker's id of the image. Two builds of one recipe have different ones.
    parents_digest: str | None = None  # Of the images that its Dockerfile uses, except the base image.
    # These come from the image's own configuration, and are set only if the environment has a `startup`.
    entrypoint: tuple[str, ...] = ()
    entrypoint_folder: str = "/"
    health_check: HealthCheck | None = None
    is_set_up: bool = False  # It holds the case's fixture and what the case's set-up script left.


@frozen
class SandboxSpec:
    """Everything that a provider needs to start one sandbox."""

    image: Image
    environment: Environment
    skills: tuple[SubjectFiles, ...] = ()  # Mounted read-only.
    runtime: str | None = None  # The agent's program to mount, by its name in images/runtimes.toml.
    lifetime: float = 3600  # After this many seconds the sandbox ends itself, even if the runner is dead.
    # Labels for people who list the containers: `skill`, `case`, `arm` and `trial`. A value can be any text.
    labels: Mapping[str, str] = field(factory=dict, hash=False)
    # For each skill that is inside another mount, its path relative to the folder of all skills.
    skill_paths: Mapping[str, str] = field(factory=dict, hash=False)


@frozen
class Command:
    """A command to run in the workspace.

    Its environment has the image's variables, HOME and `variables`. It has none of the host's.
    """

    argv: Sequence[str]
    # The command is killed when this reaches zero. It is a function because the deadline can move: time
    # spent waiting in the gateway does not count.
    seconds_left: Callable[[], float]
    stdin: bytes = b""
    variables: Mapping[str, str] = field(factory=dict)
    stdout: OutputSink | None = None
    stderr: OutputSink | None = None
    # Set for a grader. Its shell, PATH and HOME then contain nothing that the agent could have written.
    trusted: bool = False
    # Set for a case's set-up. What it starts may outlive the agent, so it cannot reach the graders' files.
    setup: bool = False


@frozen
class CommandResult:
    """How a command's process ended. Processes that it started may still be running."""

    status: int  # The exit status, or 128 + N if signal N killed it.
    timed_out: bool = False
    out_of_memory: bool = False  # While it ran, the kernel killed some process for using too much memory.
    disk_full: bool = False


@frozen
class FileChanges:
    """How the workspace differs from its latest snapshot.

    `Sandbox.restore` applies the changes to another sandbox. The result is an exact copy unless `omitted` or
    `inexact` is set. Paths are relative. Bytes of a name that are not UTF-8 become surrogate escapes.
    """

    written: Tree = Tree()  # The files that are new or changed.
    added: tuple[str, ...] = ()  # The paths in `written` and `omitted` that are new.
    deleted: tuple[str, ...] = ()
    omitted: tuple[str, ...] = ()  # Written too, but over the size limit, or a pipe or a socket.
    # Restoring may give a different state, because the agent could change a running service or any file on
    # the system, or because it made something that a copy loses, such as a hard link.
    inexact: bool = False
    folders_made: tuple[str, ...] = ()  # The new folders that are empty, which `written` cannot show.
    folders_removed: tuple[str, ...] = ()
    modes: tuple[tuple[str, int], ...] = ()  # The permissions that differ from what `Sandbox.put` gives.
    setup: "FileChanges | None" = None  # What the case's set-up changed in the fixture, before the agent ran.
    times: tuple[tuple[str, int], ...] = ()  # Modification times in ns, for paths newer than the image.
    # In a checkout: what the changed and deleted files held at the snapshot, which no fixture can tell.
    originals: Tree = field(default=Tree(), eq=False)

    def initial_files(self, fixture: Tree) -> Tree:
        """Return the files as the agent found them: the fixture, with the set-up's changes applied.

        Of a checkout, only the files that have changed since are included.
        """
        if self.setup:
            removed = {*self.setup.deleted, *self.setup.omitted}
            fixture = fixture.where(lambda entry: entry.path not in removed) | self.setup.written
        return fixture | self.originals if self.originals else fixture


class Sandbox(Protocol):
    """One running container or worktree. All paths are as a command inside it sees them."""

    @property
    def workspace(self) -> str:
        """The folder that commands run in."""

    @property
    def home(self) -> str:
        """The agent's home folder."""

    def skill_dir(self, name: str) -> str:
        """Return the folder where the skill of this name is mounted."""

    def runtime_path(self) -> str:
        """Return the path of the agent's program that `SandboxSpec.runtime` named."""

    def put(self, tree: Tree, folder: str) -> None:
        """Write files into a folder, without following links. A path that ends in a slash makes a folder."""

    def remove(self, paths: Sequence[str]) -> None:
        """Remove files and folders. A path that does not exist is skipped."""

    def read(self, path: str, limit: int) -> bytes | None:
        """Return up to `limit` bytes of a regular file, or None if it cannot be read."""

    def listen(self, serve: Callable[[socket.socket], None]) -> str:
        """Open a port on the sandbox's loopback interface, and return its `http://` URL.

        The runner calls `serve` for each connection to the port, on a new thread.
        """

    def run(self, command: Command) -> CommandResult:
        """Run a command, and wait until its process ends."""

    def take_snapshot(self) -> None:
        """Record the state of the workspace, for `changes` to compare with."""

    def end_setup(self) -> bool:
        """Record the changes since the snapshot as the set-up's, and take a new snapshot.

        The processes that are running now become services, which `stop_agent` does not kill. Return whether
        there are any.
        """

    def stop_agent(self) -> None:
        """Kill every process except the services, wait until they are gone, and close the ports."""

    def changes(self) -> FileChanges:
        """Return what changed in the workspace since the latest snapshot."""

    def restore(self, changes: FileChanges) -> None:
        """Apply another sandbox's changes to this workspace, which must have been set up in the same way."""

    def external_changes(self) -> FileChanges | None:
        """Return what changed outside the workspace since the first snapshot, with paths relative to `/`.

        It covers every path that the agent's user can write. Return None if it could not be restored exactly.
        """

    def restore_external(self, changes: FileChanges) -> None:
        """Replace what the set-up left outside the workspace with another sandbox's `external_changes`."""

    def write_watched_file(self, content: bytes) -> str:
        """Write a small file outside the workspace, and return its path for use with `was_read`."""

    def was_read(self, path: str) -> bool:
        """Return whether a watched file has been read. Return True if the sandbox cannot tell."""

    def make_empty_folder(self, path: str | None = None) -> str:
        """Return an empty folder outside the workspace: `path` with its contents removed, or a new one."""


class SandboxProvider(Protocol):
    """Prepares images and starts sandboxes for one run. It is thread-safe."""

    @property
    def name(self) -> str:
        """The value of `--sandbox` that selects this provider."""

    def default_jobs(self) -> int:
        """Return how many trials the platform can run at once."""

    def ensure_image(self, environment: Environment, *, without: Sequence[str] = ()) -> Image:
        """Find, pull or build the environment's image. Raise `UserError` if that fails.

        Any copy of a skill that `without` names is removed from the image. If the environment has a checkout,
        each sandbox starts with it in the workspace.
        """

    def ensure_set_up(self, spec: SandboxSpec, key: str, set_up: Callable[[Sandbox], bool]) -> Image:
        """Return an image that holds what `set_up` leaves in a sandbox. It is called once for each `key`.

        Return `spec.image` if `set_up` returns False, or if this provider cannot keep a sandbox's files.
        """

    def prepare(self, runtime: str | None) -> None:
        """Download what sandboxes need, and remove what dead runs left. Raise `UserError` if that fails."""

    def open(self, spec: SandboxSpec) -> AbstractContextManager[Sandbox]:
        """Start a sandbox. Leaving the block starts its removal, but does not wait for that."""

    def cancel(self) -> None:
        """End every sandbox now, and refuse to open new ones."""

    def close(self) -> None:
        """End every sandbox, and wait until all of them have been removed."""


class ProviderOptions(TypedDict):
    """The options that every provider is created with. Each provider reads those that apply to it."""

    reporter: Reporter
    image: NotRequired[str | None]
    allow_open_network: NotRequired[bool]


class ProviderFactory(Protocol):
    """The signature of a provider's constructor."""

    def __call__(self, **options: Unpack[ProviderOptions]) -> SandboxProvider: ...
