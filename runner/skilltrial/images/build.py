"""Building an image: from a Dockerfile, or the base image with no registry at all."""

import collections
import contextlib
import io
import queue
import re
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable

from skilltrial import paths
from skilltrial.errors import UserError
from skilltrial.images.engine import CONTENT, FAILURES, Engine, cause_of
from skilltrial.terminal import one_line
from skilltrial.tree import Tree

BUILD_TIMEOUT = 1800.0
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


class BuildFailed(Exception):
    pass


def from_context(engine: Engine, context: Tree, tag: str, timeout: float) -> None:
    """Raises `BuildFailed`. A step that prints nothing is cut off in time too."""
    outcome: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    deadline = time.monotonic() + timeout
    late = f"it took more than {timeout:g} seconds"

    def follow() -> str | None:
        last: collections.deque[str] = collections.deque(maxlen=3)
        # On a connection of its own: closing that is what makes the engine give the build up.
        with contextlib.closing(engine.connect(timeout, engine.api.api_version)) as api:
            options = {"custom_context": True, "forcerm": True, "decode": True, "labels": {CONTENT: tag}}
            for event in api.build(fileobj=io.BytesIO(context.to_tar()), tag=tag, timeout=timeout, **options):
                if time.monotonic() > deadline:
                    return late
                if "error" in event:
                    return one_line(f"{event['error']} (after: {' | '.join(last)})")
                lines = _COLOURS.sub("", event.get("stream", "")).splitlines()
                last.extend(
                    line[:200]
                    for line in lines
                    if line.strip() and not line.startswith((" --->", "Removing"))
                )
        return None

    def report() -> None:
        try:
            outcome.put(follow())
        except FAILURES as error:
            outcome.put(late if time.monotonic() > deadline else cause_of(error))

    threading.Thread(target=report, name="skilltrial-build", daemon=True).start()
    try:
        problem = outcome.get(timeout=timeout)
    except queue.Empty:
        problem = late
    if problem:
        raise BuildFailed(problem)


def base_recipe() -> Tree:
    return Tree.of({"Dockerfile": (paths.data("images") / "Dockerfile").read_text(encoding="utf-8")})


def base(engine: Engine, tag: str, say: Callable[[str], None]) -> None:
    say("Building the base image (once, about a minute)")
    try:
        from_context(engine, base_recipe(), tag, BUILD_TIMEOUT)
    except BuildFailed as failure:
        if not shutil.which("mmdebstrap"):
            raise UserError(
                f"the base image could not be built: {failure}; let Docker reach a registry and Debian's "
                "packages, or install mmdebstrap, which needs no registry"
            ) from None
        say("Docker could not build it from a registry, so mmdebstrap makes it from Debian's packages")
        _bootstrap(engine, tag)


def _bootstrap(engine: Engine, tag: str) -> None:
    recipe = base_recipe().entries[0].data.decode()
    [release] = re.findall(r"^FROM debian:(\w+)", recipe, re.MULTILINE)
    [packages] = re.findall(r'^ARG PACKAGES="(.*)"', recipe, re.MULTILINE)
    settings = [*re.findall(r"^(?:ENV|CMD) .*", recipe, re.MULTILINE), f"LABEL {CONTENT}={tag}"]
    options = ["--variant=apt", f"--architectures={engine.architecture}", f"--include={packages}"]
    with tempfile.TemporaryDirectory(prefix="skilltrial-") as folder:
        command = ["mmdebstrap", *options, release, f"{folder}/base.tar"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode:
            cause = one_line(" ".join(line for line in done.stderr.splitlines() if line.startswith("E:")))
            raise UserError(f"mmdebstrap could not make the base image: {cause}; let Docker reach a registry")
        repository, _, version = tag.partition(":")
        answer = engine.api.import_image(f"{folder}/base.tar", repository, version, changes=settings)
    if not engine.inspect_image(tag):
        raise UserError(
            f"Docker could not import the base image: {one_line(answer)}; check its free disk space"
        )
