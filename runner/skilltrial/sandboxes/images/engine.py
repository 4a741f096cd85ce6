"""The client for the Docker Engine. It turns the SDK's errors into messages that say what to do."""

import contextlib
import logging
import os
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import docker
import docker.errors
import requests
import urllib3

from skilltrial import extras
from skilltrial.errors import SandboxError, SandboxUnavailable, UserError
from skilltrial.sandboxes.images.runtimes import docker_architecture
from skilltrial.sandboxes.labels import LIFETIME_LABEL, RUN_LABEL, new_run_labels
from skilltrial.text import one_line

ENGINE_GONE = "the Docker Engine has stopped answering. Start it, and run the command again"
DOCKER_ERRORS = (
    docker.errors.DockerException,
    requests.RequestException,
    urllib3.exceptions.HTTPError,
    OSError,
)
_OLDEST_API = "1.41"  # Docker 20.10
_PLATFORM = re.compile(r"(?:linux/)?(amd64|x86_64|arm64|aarch64)(?:/v\d)?")

log = logging.getLogger(__name__)


def root_cause(error: BaseException) -> str:
    """Return the message of the innermost error, without the wrappers that the HTTP libraries add."""
    while not isinstance(error, docker.errors.APIError) and (inner := error.__cause__ or error.__context__):
        error = inner
    return one_line(str(getattr(error, "explanation", None) or getattr(error, "strerror", None) or error))


class DockerEngine:
    """One run's connection to the engine that the `docker` command would use. It connects on first use."""

    def __init__(self, environment: Mapping[str, str] | None = None, timeout: float = 60) -> None:
        self.labels = new_run_labels()
        self.environment = dict(os.environ if environment is None else environment)
        self.timeout = timeout

    def connect(self, timeout: float, version: str) -> Any:
        """Return a new low-level SDK client for DOCKER_HOST, or else for the current Docker context."""
        # The SDK makes a pool of connections for every new URL, so a large pool would slow down each call.
        options = {"environment": self.environment, "max_pool_size": 16, "use_ssh_client": True}
        api = docker.from_env(version=version, timeout=timeout, **options).api  # type: ignore[arg-type]
        api.trust_env = False  # Otherwise REQUESTS_CA_BUNDLE would replace the engine's own certificate.
        return api

    @cached_property
    def api(self) -> Any:
        """The shared low-level SDK client, for the engine's own API version."""
        try:
            with contextlib.closing(self.connect(min(self.timeout, 15), _OLDEST_API)) as probe:
                return self.connect(self.timeout, probe.version(api_version=False)["ApiVersion"])
        except (*DOCKER_ERRORS, ValueError, KeyError) as error:
            raise UserError(_connection_error_message(root_cause(error))) from None

    @cached_property
    def info(self) -> dict[str, Any]:
        """What `docker info` reports."""
        with self.as_user_error("Docker does not answer"):
            info = dict(self.api.info())
        if info.get("OSType") != "linux":
            raise UserError("Docker is set to run Windows containers. Switch it to Linux containers.")
        return info

    @property
    def architecture(self) -> str:
        """The architecture of the engine's machine, such as "amd64"."""
        return docker_architecture(str(self.info["Architecture"]))

    @property
    def platform(self) -> str | None:
        """The platform that DOCKER_DEFAULT_PLATFORM sets for pulls and builds, or None if it is not set."""
        value = self.environment.get("DOCKER_DEFAULT_PLATFORM", "").strip().lower()
        if not value:
            return None
        match = _PLATFORM.fullmatch(value)
        if not match:
            raise UserError(
                f"DOCKER_DEFAULT_PLATFORM is {value}, which is not supported. "
                "Set it to linux/amd64 or linux/arm64."
            )
        return f"linux/{docker_architecture(match[1])}"

    @property
    def image_architecture(self) -> str:
        """The architecture of the images that agents work in. The engine may have to emulate it."""
        return self.platform.removeprefix("linux/") if self.platform else self.architecture

    def is_reachable(self) -> bool:
        """Return whether the engine answers a ping on a new connection."""
        try:
            with contextlib.closing(self.connect(min(self.timeout, 5), self.api.api_version)) as api:
                return bool(api.ping())
        except DOCKER_ERRORS:
            return False

    def sandbox_error(self, message: str) -> SandboxError:
        """Return an error with this message, or `SandboxUnavailable` if the whole engine is gone."""
        if self.is_reachable():
            return SandboxError(message)
        return SandboxUnavailable(ENGINE_GONE)

    @contextlib.contextmanager
    def as_sandbox_error(self, what_failed: str) -> Iterator[None]:
        """Turn a Docker error in the block into a `SandboxError`. Use it during a trial."""
        try:
            yield
        except DOCKER_ERRORS as error:
            raise self.sandbox_error(f"{what_failed}: {root_cause(error)}") from None

    @contextlib.contextmanager
    def as_user_error(
        self, what_failed: str, advice: str = "Run `skilltrial doctor` to check Docker."
    ) -> Iterator[None]:
        """Turn a Docker error in the block into a `UserError`. Use it before the trials start."""
        try:
            yield
        except DOCKER_ERRORS as error:
            raise UserError(f"{what_failed}: {root_cause(error).rstrip('.')}. {advice}") from None

    def inspect_image(self, name: str) -> dict[str, Any] | None:
        """Return the details of a local image, or None if the engine does not have it."""
        try:
            return dict(self.api.inspect_image(name))
        except docker.errors.NotFound:
            return None

    def create_container(
        self,
        image: str,
        config: Mapping[str, Any],
        host_config: Mapping[str, Any],
        lifetime: float,
        labels: Mapping[str, str] | None = None,
    ) -> str:
        """Create a container that has no network and carries this run's labels, and return its id.

        It does not get the image's user, entrypoint, folder or health check, or the user's proxy settings.
        """
        request = {
            "Image": image,
            "Labels": {**(labels or {}), **self.labels, LIFETIME_LABEL: f"{lifetime:.0f}"},
            "User": "0:0",
            "Entrypoint": ["/bin/sh"],
            "WorkingDir": "/",
            "Healthcheck": {"Test": ["NONE"]},
            "HostConfig": {"NetworkMode": "none", **host_config},
            **config,
        }
        name = f"skilltrial-{self.labels[RUN_LABEL]}-{secrets.token_hex(4)}"
        return str(self.api.create_container_from_config(request, name)["Id"])

    @contextlib.contextmanager
    def temporary_container(
        self, image: str, config: Mapping[str, Any], host_config: Mapping[str, Any]
    ) -> Iterator[str]:
        """Create a container for making an image or filling a volume, yield its id, and then remove it."""
        container = self.create_container(image, config, host_config, lifetime=3600)
        log.debug("made container %.12s from %s, for an image or a volume", container, image)
        try:
            yield container
        finally:
            with contextlib.suppress(*DOCKER_ERRORS):
                self.remove_container(container)

    def wait_until_removed(self, container: str, timeout: float) -> bool:
        """Wait for a container that removes itself. Return whether the engine reported that it is gone."""
        try:
            return not self.api.wait(container, timeout=timeout, condition="removed").get("Error")
        except DOCKER_ERRORS:
            return False

    def remove_container(self, container: str) -> None:
        """Remove a container, and wait until it is gone, even if someone else is already removing it."""
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                self.api.remove_container(container, v=True, force=True)
                return
            except docker.errors.APIError as error:
                if error.status_code == 404:
                    return
                is_being_removed = error.status_code == 409
                if not is_being_removed or time.monotonic() > deadline:
                    raise
            time.sleep(0.1)


def _connection_error_message(cause: str) -> str:
    """Explain why Docker could not be reached, and what to do about it."""
    if "permission denied" in cause.lower():
        return "Your user may not use Docker. Add it to the `docker` group, and log in again."
    if "paramiko" in cause:
        command = extras.command_to_install(["docker[ssh]"])
        return f"A Docker engine at an ssh:// address needs one more package. Install it with `{command}`."
    return (
        f"Docker does not answer ({cause}). Install and start Docker Engine or Docker Desktop "
        "(https://docs.docker.com/get-docker/), or use --sandbox worktree, which has no isolation."
    )
