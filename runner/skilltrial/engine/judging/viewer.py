"""Extracts text and pictures from the documents, images and web pages that an agent made.

These files are untrusted, so they are opened in a container without a network, and never in this process.
"""

import threading
import time
from collections.abc import Mapping, Sequence
from functools import cache

from attrs import frozen

from skilltrial import limits, paths, sandboxes
from skilltrial.case import Environment, Task
from skilltrial.engine.trial.lifecycle import SandboxRunner
from skilltrial.engine.trial.sandbox_setup import SandboxSetup
from skilltrial.errors import UserError
from skilltrial.reporter import Reporter
from skilltrial.sandboxes.protocol import Command, Image, Sandbox
from skilltrial.text import one_line
from skilltrial.tree import Tree, digest_of
from skilltrial_core.records import codec
from skilltrial_core.records.bundle import FileView

_TIMEOUT_SECONDS = 150  # for one file
_MAX_OUTPUT_BYTES = 8 * limits.MB
_MEMORY_MB = 2048
# With -P, Python never imports a module from the agent's files in place of the viewer's own.
_VIEW_SCRIPT = 'cd "$1" && exec /usr/bin/python3 -PB -m viewer "$2" "./$3"'


@frozen
class ViewRequest:
    """A file to open."""

    file_type: str  # a key of `file_kinds.VIEWERS`, such as "html"
    path: str
    tree: Tree  # holds the file at `path`, and the other files that it may load


@frozen
class ViewResult:
    """What the viewer program prints for one file."""

    view: FileView
    final: bool = False  # True if another attempt would give the same view, so that it may be cached


@cache
def image_files() -> Tree:
    """Return the build context of the viewer's image."""
    return Tree.of({"Dockerfile": (paths.data_folder("images") / "viewer/Dockerfile").read_bytes()})


@cache
def _program_files() -> Tree:
    """Return the source of the viewer program, which is copied into its container."""
    folder = paths.data_folder("images") / "viewer/viewer"
    return Tree.of({f"viewer/{path.name}": path.read_bytes() for path in folder.glob("*.py")})


@cache
def identity() -> str:
    """Return a digest of the viewer's image and program, for the keys of stored views and judgements."""
    return digest_of(image_files().digest, _program_files().digest)


def not_opened(cause: str, path: str = "") -> FileView:
    """Return an empty view that says why the file was not opened."""
    return FileView(path, unseen=(f"it was not opened, since {cause}",))


class DocumentViewer:
    """Opens files in a container. It builds its image on first use, and may be called from any thread."""

    def __init__(self, sandbox_runner: SandboxRunner, reporter: Reporter) -> None:
        self._sandbox_runner = sandbox_runner
        self._reporter = reporter
        self._image: Image | str | None = None  # None before first use; a string says why there is no image
        self._image_lock = threading.Lock()

    def open(self, requests: Sequence[ViewRequest], labels: Mapping[str, str]) -> list[ViewResult]:
        """Open the files in one new container, and return a result for each, even if the container fails."""

        def none_opened(cause: str) -> list[ViewResult]:
            return [ViewResult(not_opened(cause))] * len(requests)

        with self._image_lock:
            if self._image is None:
                self._image = self._build_image()
        if isinstance(self._image, str):
            return none_opened(self._image)
        return self._sandbox_runner.run(
            SandboxSetup(Task((), environment=environment()), self._image, labels),
            work=lambda sandbox: [_open_file(sandbox, request) for request in requests],
            on_error=lambda error: none_opened(one_line(str(error))),
        )

    def _build_image(self) -> Image | str:
        """Return the viewer's image. If there can be none, warn the user and return the reason."""
        provider = self._sandbox_runner.provider
        if not sandboxes.traits(provider.name).isolated:
            self._reporter.warn(
                "The judge cannot see the documents and web pages that the agent made. They are rendered "
                f"only in a container, and --sandbox {provider.name} has none. Use --sandbox docker."
            )
            return f"the {provider.name} sandbox has no container for that"
        self._reporter.say(
            "Opening the agent's documents. The first time, building the viewer takes minutes."
        )
        try:
            return provider.ensure_image(environment())
        except UserError as error:
            self._reporter.warn(
                "The agent's documents and web pages were not opened, because the viewer's image could not "
                f"be built: {error}"
            )
            return "the viewer's image could not be built"


def environment() -> Environment:
    """Return the environment of the sandbox in which documents are opened."""
    return Environment(build=image_files(), memory_mb=_MEMORY_MB)


def _open_file(sandbox: Sandbox, request: ViewRequest) -> ViewResult:
    """Run the viewer program on one file, and remove the file afterwards."""
    program_folder, files_folder = sandbox.make_empty_folder(), sandbox.make_empty_folder()
    sandbox.put(_program_files(), program_folder)
    sandbox.put(request.tree, files_folder)
    stdout, stderr = limits.TruncatingBuffer(_MAX_OUTPUT_BYTES), limits.TruncatingBuffer(limits.KB)
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    result = sandbox.run(
        Command(
            ["sh", "-c", _VIEW_SCRIPT, "sh", files_folder, request.file_type, request.path],
            lambda: deadline - time.monotonic(),
            variables={"PYTHONPATH": program_folder},
            stdout=stdout.write,
            stderr=stderr.write,
        )
    )
    sandbox.stop_agent()  # This kills whatever the file started, before the next file is copied in.
    sandbox.remove([files_folder])
    if result.timed_out:
        return ViewResult(not_opened(f"that took more than {_TIMEOUT_SECONDS} s"))
    if result.out_of_memory:
        return ViewResult(not_opened(f"that takes more than {_MEMORY_MB:,} MB of memory"), final=True)
    try:
        return codec.loads(stdout.value(), ViewResult)
    except codec.FormatError:
        return ViewResult(not_opened(f"the viewer failed: {one_line(stderr.text()[-200:])}"))
