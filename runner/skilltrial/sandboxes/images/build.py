"""Builds an image from a Dockerfile, with buildx if it is installed and with the legacy builder if not."""

import contextlib
import io
import logging
import os
import queue
import re
import subprocess
import tempfile

from docker.utils.build import PatternMatcher

from skilltrial import paths
from skilltrial.errors import UserError
from skilltrial.reporter import Reporter
from skilltrial.sandboxes import threads
from skilltrial.sandboxes.images import bootstrap, processes
from skilltrial.sandboxes.images.build_progress import BuildProgress, track_build
from skilltrial.sandboxes.images.engine import DOCKER_ERRORS, DockerEngine, root_cause
from skilltrial.sandboxes.labels import CONTENT_LABEL
from skilltrial.text import one_line
from skilltrial.tree import Tree

BUILD_TIMEOUT = 1800.0  # seconds
_LATEST_OUTPUT_CHARACTERS = 4000
_COLOUR_CODES = re.compile(r"\x1b\[[0-9;]*m")
# Matches the legacy builder's errors about syntax that only BuildKit understands.
_NEEDS_BUILDKIT = re.compile(r"(?i)buildkit|unknown (?:flag|instruction)|<<")
_BUILDX_STEP_OUTPUT = re.compile(r"(?m)^#\d+ \d+\.\d+ (.*)")
# The line with which each builder starts a step. The groups are the step's number and its instruction.
_LEGACY_STEP = re.compile(r"Step (\d+/\d+) : (.*)")
_BUILDX_STEP = re.compile(r"(?m)^#\d+ \[(?:[^]\n]* )?(\d+/\d+)\] (.*)\n")

log = logging.getLogger(__name__)


class BuildFailed(Exception):
    """An image could not be built. The message is the cause, on one line."""


def build_image(
    engine: DockerEngine,
    context: Tree,
    tag: str,
    timeout: float,
    platform: str | None,
    reporter: Reporter,
    *,
    offline: bool = False,
) -> None:
    """Build the context's Dockerfile as `tag` and report its progress, or raise `BuildFailed`.

    Pull the parent images first, because the legacy builder is not given the user's registry logins.
    """
    archive = _apply_dockerignore(context).to_tar()
    has_buildx = _has_buildx()
    builder = _build_with_buildx if has_buildx else _build_with_legacy_builder
    log.debug("building image %s from %d bytes", tag, len(archive))
    try:
        with track_build(reporter) as progress:
            builder(engine, archive, tag, timeout, platform, progress, offline)
    except (subprocess.TimeoutExpired, queue.Empty):
        raise BuildFailed(f"the build took more than {timeout:g} seconds") from None
    except BuildFailed as failure:
        if not has_buildx and _NEEDS_BUILDKIT.search(str(failure)):
            raise BuildFailed(f"{failure} (BuildKit's syntax needs Docker's buildx plug-in)") from None
        raise


def base_dockerfile() -> str:
    """Return the Dockerfile of skilltrial's base image."""
    return (paths.data_folder("images") / "Dockerfile").read_text(encoding="utf-8")


def base_context() -> Tree:
    """Return the build context of the base image, which has only its Dockerfile."""
    return Tree.of({"Dockerfile": base_dockerfile()})


def base_parent() -> str:
    """Return the name of the image that the base image is built from."""
    return str(re.findall(r"^FROM (\S+)", base_dockerfile(), re.MULTILINE)[0])


def build_base_image(
    engine: DockerEngine, tag: str, architecture: str, platform: str | None, reporter: Reporter
) -> None:
    """Build the base image from its Dockerfile. If that fails, make it with mmdebstrap."""
    try:
        build_image(engine, base_context(), tag, BUILD_TIMEOUT, platform, reporter)
    except BuildFailed as failure:
        if not bootstrap.is_available():
            raise UserError(
                f"The base image could not be built: {failure}. Give Docker access to an image registry and "
                "a Debian mirror, or install mmdebstrap, which needs no registry."
            ) from None
        reporter.say(
            "Docker could not build the base image, so mmdebstrap is making it from Debian's packages."
        )
        bootstrap.make_base_image(engine, base_dockerfile(), tag, architecture)


def _apply_dockerignore(context: Tree) -> Tree:
    """Return the context without the files that its .dockerignore lists, which may include a solution.

    The engine does not do this. It is the job of the client.
    """
    dockerignore = context.get(".dockerignore")
    if not dockerignore:
        return context
    lines = map(str.strip, dockerignore.data.decode("utf-8-sig", errors="replace").splitlines())
    patterns = [line for line in lines if line and not line.startswith("#")]
    matcher = PatternMatcher([*patterns, "!Dockerfile"])

    def is_ignored(path: str) -> bool:
        """Let the last pattern that matches the file, or any folder above it, decide."""
        parts = path.split("/")
        path_and_parents = ["/".join(parts[:length]) for length in range(1, len(parts) + 1)]
        matching = [pattern for pattern in matcher.patterns if any(map(pattern.match, path_and_parents))]
        return bool(matching) and not matching[-1].exclusion

    return context.where(lambda entry: not is_ignored(entry.path))


def _has_buildx() -> bool:
    """Return whether the buildx plug-in is installed, and DOCKER_BUILDKIT does not turn it off."""
    if os.environ.get("DOCKER_BUILDKIT", "").strip().lower() in ("0", "false"):
        return False
    try:
        return (
            subprocess.run(["docker", "buildx", "version"], capture_output=True, timeout=60).returncode == 0
        )
    except (OSError, subprocess.TimeoutExpired):
        return False


def _build_with_legacy_builder(
    engine: DockerEngine,
    archive: bytes,
    tag: str,
    timeout: float,
    platform: str | None,
    progress: BuildProgress,
    offline: bool = False,
) -> None:
    """Build through the engine's API. Raise `queue.Empty` if that takes more than `timeout` seconds."""
    api = engine.connect(timeout + 1, engine.api.api_version)
    responses = []
    api.hooks["response"].append(lambda response, **_: responses.append(response))
    api._set_auth_headers = lambda headers: None  # It would ask every credential helper for all its logins.
    outcome: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def run_build() -> None:
        error_message = None
        last_output: list[str] = []
        try:
            events = api.build(
                fileobj=io.BytesIO(archive),
                custom_context=True,
                tag=tag,
                labels={CONTENT_LABEL: tag},
                platform=platform,
                network_mode="none" if offline else None,
                timeout=timeout + 1,
                forcerm=True,
                decode=True,
            )
            for event in events:
                output = event.get("stream", "")
                if output.strip():
                    log.debug("%s: %s", tag, one_line(output))
                if step := _LEGACY_STEP.match(output):
                    progress.start_step(*step.groups())
                elif lines := _last_lines(output):
                    progress.last_line = lines[-1]
                last_output = [*last_output, *_last_lines(output)][-3:]
                if "error" in event:
                    error_message = _with_last_output(event["error"], last_output)
        except DOCKER_ERRORS as error:
            error_message = root_cause(error)
        outcome.put(BuildFailed(one_line(error_message)) if error_message else None)

    threads.start("build", run_build, outcome.put)
    try:
        if failure := outcome.get(timeout=timeout):
            raise failure
    finally:
        for response in responses:  # The engine stops a build when its connection closes.
            with contextlib.suppress(OSError, ValueError, RuntimeError):
                response.raw.shutdown()
        api.close()


def _build_with_buildx(
    engine: DockerEngine,
    archive: bytes,
    tag: str,
    timeout: float,
    platform: str | None,
    progress: BuildProgress,
    offline: bool = False,
) -> None:
    """Build with `docker build`. It uses the engine's own builder, the only one that sees local images."""
    command = ["docker", "build", "--progress=plain", f"--label={CONTENT_LABEL}={tag}", f"--tag={tag}"]
    if platform:
        command.append(f"--platform={platform}")
    if offline:
        command.append("--network=none")
    variables = {**engine.environment, "DOCKER_BUILDKIT": "1", "BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
    variables.pop("BUILDX_BUILDER", None)
    reported: set[str] = set()  # buildx repeats a step's first line when it returns to that step

    def report_progress(output: str) -> None:
        for step in _BUILDX_STEP.finditer(output):
            if step[0] not in reported:
                reported.add(step[0])
                progress.start_step(*step.groups())
        latest_output = output[-_LATEST_OUTPUT_CHARACTERS:].rpartition("\n\n")[2]  # A blank line ends a step.
        if lines := _last_lines("\n".join(_BUILDX_STEP_OUTPUT.findall(latest_output))):
            progress.last_line = lines[-1]

    with tempfile.TemporaryFile() as context:
        context.write(archive)
        context.seek(0)
        with subprocess.Popen(
            [*command, "-"], stdin=context, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=variables
        ) as process:
            try:
                output = processes.wait_for(process, report_progress, timeout)
            finally:
                process.terminate()  # Docker passes SIGTERM on to the plug-in, but could not pass on SIGKILL.
    if process.returncode != 0:
        log.debug("%s: %s", tag, output)
        errors = [line for line in output.splitlines() if line.startswith(("ERROR", "error"))]
        cause = one_line(" | ".join(errors[-3:] or _last_lines(output)))
        step_output = "\n".join(_BUILDX_STEP_OUTPUT.findall(output))
        raise BuildFailed(_with_last_output(cause, _last_lines(step_output)))


def _last_lines(output: str) -> list[str]:
    """Return the last three lines of a build's output, without the builder's own progress lines."""
    lines = _COLOUR_CODES.sub("", output).splitlines()
    return [line[:200] for line in lines if line.strip() and not line.startswith((" --->", "Removing"))][-3:]


def _with_last_output(error: str, last_output: list[str]) -> str:
    return f"{error} (last output: {' | '.join(last_output)})" if last_output else error
