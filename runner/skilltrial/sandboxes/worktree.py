"""Runs each sandbox on this machine, as this user, in a temporary git worktree. It has no isolation."""

import contextlib
import logging
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Unpack

from attrs import evolve

from skilltrial import limits
from skilltrial.case import Environment
from skilltrial.errors import SandboxError, UserError
from skilltrial.sandboxes import threads
from skilltrial.sandboxes.client.sandbox import (
    DEFAULT_LIMITS,
    OpenSandboxes,
    SandboxLayout,
    SandboxLimits,
    SupervisedSandbox,
)
from skilltrial.sandboxes.images import runtimes
from skilltrial.sandboxes.protocol import Command, Image, ProviderOptions, Sandbox, SandboxSpec
from skilltrial.sandboxes.supervisor import files
from skilltrial.text import one_line
from skilltrial.tree import digest_of
from skilltrial_core.analysis.notices import describe_no_isolation

_INHERITED_VARIABLES = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME")
_PYTHON_OPTIONS = ("-IS", "-Xutf8", "-Wignore")
_START_SUPERVISOR = "import sys; sys.path.append(sys.argv[1]); from supervisor.main import main; main()"
# Each sandbox gets a new, empty repository. The user's repository would show the agent the skill, the cases
# and later commits.
_MAKE_WORKTREE = """
git init --quiet --bare --template= "$1/repository" && cd "$1/repository" &&
empty=$(git mktree) &&
commit=$(git -c user.name=skilltrial -c user.email=skilltrial@localhost commit-tree -m Start "$empty") &&
git worktree add --quiet --no-checkout --detach "$1/workspace" "$commit" && chmod -R a-w "$1/skills"
"""
# A checkout has its own repository. The copy keeps the modification times, by which its files are recognised.
_COPY_CHECKOUT = 'cp -pPR "$2/." "$1/workspace" && chmod -R a-w "$1/skills"'

log = logging.getLogger(__name__)


class WorktreeProvider:
    """The `SandboxProvider` for `--sandbox worktree`."""

    name = "worktree"

    def __init__(
        self, *, sandbox_limits: SandboxLimits = DEFAULT_LIMITS, **options: Unpack[ProviderOptions]
    ) -> None:
        if options.get("image"):
            raise UserError("--image needs a container. Remove --image, or use --sandbox docker.")
        self._reporter = options["reporter"]
        self._limits = sandbox_limits
        self._sandboxes = OpenSandboxes()
        self._errors = threads.BackgroundErrors()
        self._runtime_paths: dict[str, str] = {}
        self._removal_threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._warned = False

    def default_jobs(self) -> int:
        """Return two trials for each CPU, up to 16."""
        return min(2 * (os.cpu_count() or 1), 16)

    def ensure_image(self, environment: Environment, *, without: Sequence[str] = ()) -> Image:
        """Return a placeholder image for this machine. Refuse an environment that needs a container."""
        if environment.image or environment.build:
            raise UserError("A case has its own image, which needs a container. Use --sandbox docker.")
        if environment.root:
            raise UserError("A case runs as root, which needs a container. Use --sandbox docker.")
        if environment.checkout:
            environment.checkout.folder()
        return Image(None, digest_of("worktree", runtimes.host_platform()), "workspace")

    def ensure_set_up(self, spec: SandboxSpec, key: str, set_up: Callable[[Sandbox], bool]) -> Image:
        """Return the image as it is. Each workspace has another path, which installed tools record."""
        return spec.image

    def prepare(self, runtime: str | None) -> None:
        """Warn once that there is no isolation, and download the agent's program for this machine."""
        with self._lock:
            if not self._warned:
                self._warned = True
                self._reporter.warn(describe_no_isolation("worktree"))
            if runtime and runtime not in self._runtime_paths:
                self._runtime_paths[runtime] = str(runtimes.install_on_host(runtime, self._reporter))

    @contextlib.contextmanager
    def open(self, spec: SandboxSpec) -> Iterator[Sandbox]:
        """Make a temporary folder with a worktree and the skills, and start a supervisor for it."""
        self._sandboxes.raise_if_cancelled()
        self.prepare(spec.runtime)
        with contextlib.ExitStack() as stack:
            try:
                root = Path(tempfile.mkdtemp(prefix="skilltrial-")).resolve()
                removal = contextlib.ExitStack()
                removal.callback(_remove_folder, root)
                stack.callback(self._close_in_background, removal)
                for name in ("workspace", "home", "scratch", "skills", "tmp"):
                    (root / name).mkdir()
                supervisor = _LocalSupervisor(temporary_folder=root / "tmp")
                removal.callback(supervisor.stop, self._limits.silence_timeout)
            except OSError as error:
                raise SandboxError(f"the worktree could not be made: {error}") from None
            layout = SandboxLayout(
                root=str(root),
                workspace=f"{root}/workspace",
                home=f"{root}/home",
                scratch=f"{root}/scratch",
                skills=f"{root}/skills",
                runtime=self._runtime_paths.get(spec.runtime or ""),
            )
            checkout = spec.environment.checkout
            # The copy of the files and of git's objects does not count against the agent's disk limit.
            disk_mb = self._limits.disk_mb + (3 * checkout.size // limits.MB if checkout else 0)
            sandbox = SupervisedSandbox(supervisor, spec, layout, evolve(self._limits, disk_mb=disk_mb))
            stack.enter_context(self._sandboxes.track(sandbox))
            for skill in spec.skills:
                sandbox.put(skill.tree, sandbox.skill_dir(skill.name))
            _make_worktree(sandbox, root, checkout.folder() if checkout else None)
            log.debug("made worktree %s for %s", root, dict(spec.labels))
            yield sandbox

    def cancel(self) -> None:
        """End every sandbox now, and refuse to open new ones."""
        self._sandboxes.cancel()

    def close(self) -> None:
        """End every sandbox, and wait until their folders have been removed."""
        self.cancel()
        for thread in list(self._removal_threads):
            thread.join()
        self._errors.raise_if_any()

    def _close_in_background(self, removal: contextlib.ExitStack) -> None:
        """Start a thread that runs a sandbox's clean-up steps."""
        thread = threads.start("rm", removal.close, self._errors.add)
        with self._lock:
            running = [other for other in self._removal_threads if other.is_alive()]
            self._removal_threads = [*running, thread]


class _LocalSupervisor:
    """A supervisor that runs as a child process. It is the `Transport` to that supervisor."""

    def __init__(self, temporary_folder: Path) -> None:
        variables = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
        variables["TMPDIR"] = str(temporary_folder)
        self._socket, child_socket = socket.socketpair()
        with child_socket:
            self._process = _start_supervisor(child_socket.fileno(), variables)

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def receive(self) -> bytes:
        return self._socket.recv(1 << 18)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def diagnose(self, symptom: str) -> Exception:
        return SandboxError(f"the worktree failed: {symptom}")

    def stop(self, timeout: float) -> None:
        """Close the connection and wait for the process to exit. Kill it after `timeout` seconds."""
        self.close()
        try:
            self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._socket.close()


def _start_supervisor(stream: int, variables: dict[str, str]) -> subprocess.Popen[bytes]:
    """Start a supervisor in its own session, with the file descriptor `stream` as its stdin and stdout."""
    return subprocess.Popen(
        [sys.executable, *_PYTHON_OPTIONS, "-c", _START_SUPERVISOR, str(Path(__file__).parent)],
        stdin=stream,
        stdout=stream,
        stderr=subprocess.DEVNULL,
        env=variables,
        cwd="/",
        start_new_session=True,
    )


def _make_worktree(sandbox: Sandbox, root: Path, checkout: Path | None) -> None:
    """Turn the workspace into a git worktree or a copy of a checkout, and make the skills read-only."""
    stderr = bytearray()
    argv = ["sh", "-c", _COPY_CHECKOUT if checkout else _MAKE_WORKTREE, "sh", str(root), str(checkout or "")]
    # There is always one second left, so the command has no time limit.
    command = Command(argv, seconds_left=lambda: 1, stderr=stderr.extend)
    if sandbox.run(command).status != 0:
        raise SandboxError(f"the worktree could not be made: {one_line(stderr.decode(errors='replace'))}")


def _remove_folder(root: Path) -> None:
    """Remove a sandbox's folder. Its supervisor has already done that, unless it was killed."""
    with contextlib.suppress(OSError):
        files.remove(str(root))
    log.debug("removed worktree %s", root)
