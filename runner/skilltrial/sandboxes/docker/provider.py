"""Starts and removes one Docker container per sandbox. A start takes three calls: create, attach, start."""

import contextlib
import functools
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any, Unpack

from attrs import evolve

from skilltrial import limits
from skilltrial.case import Environment, SubjectFiles
from skilltrial.errors import SandboxError, SandboxLost, SandboxUnavailable, UserError
from skilltrial.sandboxes import threads
from skilltrial.sandboxes.client.sandbox import (
    DEFAULT_LIMITS,
    OpenSandboxes,
    SandboxLimits,
    SupervisedSandbox,
)
from skilltrial.sandboxes.container import (
    OUT_OF_MEMORY,
    SUPERVISOR_COMMAND,
    container_labels,
    container_layout,
)
from skilltrial.sandboxes.docker.attach import DockerAttachment
from skilltrial.sandboxes.images import cleanup, layout, runtimes
from skilltrial.sandboxes.images.engine import DOCKER_ERRORS, ENGINE_GONE, DockerEngine
from skilltrial.sandboxes.images.library import ImageLibrary, sandbox_tag
from skilltrial.sandboxes.images.origins import make_tag
from skilltrial.sandboxes.images.volumes import read_only_mount
from skilltrial.sandboxes.labels import RUN_LABEL
from skilltrial.sandboxes.protocol import Image, ProviderOptions, Sandbox, SandboxSpec
from skilltrial.tree import digest_of
from skilltrial_core.text import plural

# More starts at once only slow each other down, and `close` has to wait for each of them.
_MAX_PARALLEL_STARTS = 8
_MAX_PENDING_REMOVALS = 16  # With this many, a new container waits before it starts.
_EXIT_SECONDS = 2  # How long a container has to end and remove itself, before it is removed by force.
_TYPICAL_MEMORY_BYTES = 512 * limits.MB

log = logging.getLogger(__name__)


class DockerProvider:
    """The `SandboxProvider` for `--sandbox docker`."""

    name = "docker"

    def __init__(
        self,
        *,
        sandbox_limits: SandboxLimits = DEFAULT_LIMITS,
        engine: DockerEngine | None = None,
        **options: Unpack[ProviderOptions],
    ) -> None:
        self.engine = engine or DockerEngine()
        self.library = ImageLibrary(self.engine, options.get("image"), options["reporter"])
        self._reporter = options["reporter"]
        self._limits = sandbox_limits
        self._sandboxes = OpenSandboxes()
        self._errors = threads.BackgroundErrors()
        self._start_slots = threading.Semaphore(_MAX_PARALLEL_STARTS)
        self._state_changed = threading.Condition()  # Guards the next four attributes.
        self._starts_in_progress = 0
        self._containers: set[str] = set()
        self._being_removed: set[str] = set()
        self._exiting: set[str] = set()  # The containers that are expected to end by themselves.
        self._started_any = False
        self._removed_abandoned = False
        self._engine_is_gone = False

    def default_jobs(self) -> int:
        """Return two trials per CPU, since an agent mostly waits for its model, if the memory allows that."""
        info = self.engine.info
        allowed_by_memory = info["MemTotal"] // _TYPICAL_MEMORY_BYTES - 1
        return int(max(1, min(2 * info["NCPU"], allowed_by_memory, 16)))

    def ensure_image(self, environment: Environment, *, without: Sequence[str] = ()) -> Image:
        """Find, pull or build the environment's image, without the skills that `without` names."""
        return self.library.ensure_image(environment, without)

    def ensure_set_up(self, spec: SandboxSpec, key: str, set_up: Callable[[Sandbox], bool]) -> Image:
        """Run `set_up` in a container and commit that, unless the engine has the result already."""
        from skilltrial.sandboxes.images import checkouts

        source = sandbox_tag(spec.image)
        tag = make_tag("setup", digest_of(source, key))

        def make() -> None:
            self._reporter.say("Running a case's setup.sh once, for all its trials.")
            with self._open(spec) as (sandbox, container):
                if set_up(sandbox):
                    self.library.commit(container, tag)
                    return
            self._reporter.warn(
                "A case's setup.sh leaves a process running, so it runs in every trial. "
                "Move what it installs into a Dockerfile."
            )
            self.engine.api.tag(source, *tag.split(":"))  # This tells later runs not to try again.

        with self.engine.as_user_error("The result of setup.sh could not be kept"):
            checkouts.record_use(tag)
            self.library.ensure_tag(tag, make)
            build_id = self.engine.api.inspect_image(tag)["Id"]
            if build_id == self.engine.api.inspect_image(source)["Id"]:
                return spec.image
            # Each run of a script may leave other files, so stored changes are valid only on this result.
            image = evolve(spec.image, build_id=build_id, is_set_up=True)
            self.engine.api.tag(tag, *sandbox_tag(image).split(":"))
            checkouts.record_use(sandbox_tag(image))
        return image

    def prepare(self, runtime: str | None) -> None:
        """Remove what dead runs left, and fill the volumes that hold the supervisor and the agent."""
        with self.engine.as_user_error("Docker could not be prepared"):
            if not self._removed_abandoned:
                self._removed_abandoned = True
                if count := len(cleanup.remove_abandoned(self.engine).containers):
                    self._reporter.say(
                        f"Removed {plural(count, 'container')} of an earlier run that was killed."
                    )
            self._shared_mounts(runtime, self.engine.architecture)

    @contextlib.contextmanager
    def open(self, spec: SandboxSpec) -> Iterator[Sandbox]:
        """Start a container, and connect to its supervisor. Remove the container after the block."""
        with self._open(spec) as (sandbox, _):
            yield sandbox

    @contextlib.contextmanager
    def _open(self, spec: SandboxSpec) -> Iterator[tuple[Sandbox, str]]:
        """Do the work of `open`, and also yield the container's id."""
        with contextlib.ExitStack() as stack:
            try:
                with self._start_slot(), self.engine.as_sandbox_error("the container did not start"):
                    container, attachment = self._start_container(spec, stack)
                sandbox = SupervisedSandbox(attachment, spec, container_layout(spec), self._limits)
                stack.enter_context(self._sandboxes.track(sandbox))
            except (SandboxError, UserError) as error:
                self._sandboxes.raise_if_cancelled()
                if isinstance(error, SandboxUnavailable):
                    self._engine_is_gone = True
                self.library.volumes.clear_cache()  # The cause may be a volume that someone has removed.
                raise error if isinstance(error, SandboxError) else SandboxError(str(error)) from None
            yield sandbox, container
            with self._state_changed:
                self._exiting.add(container)  # Closing the sandbox tells its supervisor to exit.

    def cancel(self) -> None:
        """End every sandbox now, start to remove the containers, and refuse to open new ones."""
        self._sandboxes.cancel()
        with self._state_changed:
            for container in self._containers:
                self._remove_in_background(container)
            self._state_changed.notify_all()

    def close(self) -> None:
        """End every sandbox, and wait until the containers are removed or the engine stops answering."""
        self.cancel()
        deadline = time.monotonic() + self._limits.silence_timeout

        def can_continue() -> bool:
            return not self._engine_is_gone and time.monotonic() < deadline

        with self._state_changed:
            while (self._starts_in_progress or self._containers) and can_continue():
                self._state_changed.wait(0.5)
        if self._started_any and can_continue():
            self._started_any = False
            self._remove_untracked_containers()
        self._errors.raise_if_any()

    @contextlib.contextmanager
    def _start_slot(self) -> Iterator[None]:
        """Wait until another container may start, and count it as starting during the block."""
        with self._start_slots:
            self._sandboxes.raise_if_cancelled()
            if self._engine_is_gone and not self.engine.is_reachable():  # A ping fails sooner than a create.
                raise SandboxUnavailable(ENGINE_GONE)
            with self._state_changed:
                self._state_changed.wait_for(
                    lambda: (
                        len(self._being_removed) < _MAX_PENDING_REMOVALS or self._sandboxes.cancelled.is_set()
                    )
                )
                self._sandboxes.raise_if_cancelled()
                self._engine_is_gone = False
                self._started_any = True
                self._starts_in_progress += 1
            try:
                yield
            finally:
                with self._state_changed:
                    self._starts_in_progress -= 1
                    self._state_changed.notify_all()

    def _start_container(
        self, spec: SandboxSpec, stack: contextlib.ExitStack
    ) -> tuple[str, DockerAttachment]:
        """Create a container, attach to it and start it. Closing the `stack` removes it."""
        mounts = self._shared_mounts(spec.runtime, self.library.architecture(spec.image))
        mounts += map(self._skill_mount, spec.skills)
        container = self._create_container(spec, mounts)
        stack.callback(self._remove_in_background, container)
        attachment = DockerAttachment(
            self.engine.api, container, functools.partial(self._diagnose, container)
        )
        stack.callback(attachment.close)
        self._sandboxes.raise_if_cancelled()
        self.engine.api.start(container)
        log.debug("started container %.12s for %s", container, dict(spec.labels))
        return container, attachment

    def _shared_mounts(self, runtime: str | None, architecture: str) -> list[object]:
        """Return the mounts of the supervisor and the agent's program, and fill their volumes if needed."""
        if runtime is None:
            return [self.library.kit_mount()]
        platform = f"linux-{architecture}"
        volume = self.library.volumes.from_archive(
            runtimes.digest(runtime, platform),
            lambda: runtimes.as_tar(runtime, runtimes.ensure_wheel(runtime, platform, self._reporter)),
        )
        return [self.library.kit_mount(), read_only_mount(volume, layout.RUNTIME)]

    def _skill_mount(self, skill: SubjectFiles) -> object:
        volume = self.library.volumes.from_archive(skill.tree.digest, lambda: [skill.tree.to_tar()])
        return read_only_mount(volume, f"{layout.SKILLS}/{skill.name}")

    def _create_container(self, spec: SandboxSpec, mounts: list[object]) -> str:
        """Create a container with the sandbox's resource limits and few privileges, and return its id."""
        environment, info = spec.environment, self.engine.info
        memory = (environment.memory_mb or self._limits.memory_mb) * limits.MB
        config = {
            "Entrypoint": SUPERVISOR_COMMAND,
            "Cmd": [],
            "User": "0:0" if environment.root else f"{layout.UID}:{layout.UID}",
            "Hostname": "sandbox",
            "OpenStdin": True,
            "StdinOnce": True,  # Stdin closes when the runner disconnects, which ends the supervisor.
            "AttachStdin": True,
            "AttachStdout": True,
            "AttachStderr": True,
        }
        host_config: dict[str, Any] = {
            "Mounts": mounts,
            "AutoRemove": True,
            "Init": False,
            "LogConfig": {"Type": "none"},
            "CapDrop": ["ALL"],
            "CapAdd": layout.ROOT_CAPABILITIES if environment.root else [],
            "SecurityOpt": ["no-new-privileges"],
            "ExtraHosts": ["sandbox:127.0.0.1"],
            "Memory": memory,
            "MemorySwap": memory,
            "PidsLimit": self._limits.processes,
            "Ulimits": [{"Name": "core", "Soft": 0, "Hard": 0}],
        }
        if info.get("CpuCfsQuota", True):  # A rootless engine that cannot limit CPUs refuses this setting.
            host_config["NanoCpus"] = int(min(environment.cpus or self._limits.cpus, info["NCPU"]) * 1e9)
        container = self.engine.create_container(
            sandbox_tag(spec.image), config, host_config, spec.lifetime, container_labels(spec)
        )
        with self._state_changed:
            self._containers.add(container)
        return container

    def _remove_in_background(self, container: str) -> None:
        """Start a thread that removes a container, unless one is already removing it."""
        with self._state_changed:
            if container in self._containers and container not in self._being_removed:
                self._being_removed.add(container)
                threads.start("rm", lambda: self._remove(container), self._errors.add)

    def _remove(self, container: str) -> None:
        """Remove a container, and wake the threads that wait for that."""
        try:
            # Killing a container that is about to end anyway costs the engine more than waiting for it.
            if not (container in self._exiting and self.engine.wait_until_removed(container, _EXIT_SECONDS)):
                self.engine.remove_container(container)
            log.debug("removed container %.12s", container)
        except DOCKER_ERRORS as error:  # The container ends by itself, or the next run removes it.
            log.debug("container %.12s was not removed: %s", container, error)
        except Exception as error:  # Record it now, because the next step wakes `close`.
            self._errors.add(error)
        finally:
            with self._state_changed:
                self._containers.discard(container)
                self._being_removed.discard(container)
                self._exiting.discard(container)
                self._state_changed.notify_all()

    def _remove_untracked_containers(self) -> None:
        """Remove this run's containers whose ids we never learned, because the reply to a create was lost."""
        label = f"{RUN_LABEL}={self.engine.labels[RUN_LABEL]}"
        with contextlib.suppress(*DOCKER_ERRORS):
            for container in self.engine.api.containers(all=True, filters={"label": label}):
                self.engine.remove_container(container["Id"])

    def _diagnose(self, container: str, symptom: str) -> Exception:
        """Return the error for a broken connection to a container, using the engine's record of events."""
        error = self.engine.sandbox_error(f"the container failed: {symptom}")
        if isinstance(error, SandboxUnavailable):
            self._engine_is_gone = True
            return error
        with contextlib.suppress(*DOCKER_ERRORS):
            engine_time = datetime.fromisoformat(self.engine.api.info()["SystemTime"]).timestamp()
            events = self.engine.api.events(1, f"{engine_time:.6f}", {"container": container}, decode=True)
            actions = {event.get("Action") for event in events}
            if "kill" in actions:
                return SandboxLost("the container was stopped from outside skilltrial")
            if "oom" in actions:
                return SandboxError(OUT_OF_MEMORY)
        return error
