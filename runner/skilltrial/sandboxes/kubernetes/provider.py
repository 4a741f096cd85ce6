"""Prepares a namespace for a run, opens the run's pods, and removes everything when the run ends."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Unpack

from skilltrial.case import Environment
from skilltrial.errors import SandboxError, SandboxUnavailable, UserError
from skilltrial.sandboxes.client.sandbox import DEFAULT_LIMITS, OpenSandboxes, SandboxLimits
from skilltrial.sandboxes.docker.provider import DockerProvider
from skilltrial.sandboxes.images.engine import DockerEngine
from skilltrial.sandboxes.kubernetes import manifests, network
from skilltrial.sandboxes.kubernetes.cluster import Cluster
from skilltrial.sandboxes.kubernetes.image_upload import ImageUploader
from skilltrial.sandboxes.kubernetes.pods import PodLauncher
from skilltrial.sandboxes.labels import RUN_LABEL, is_abandoned
from skilltrial.sandboxes.protocol import Image, ProviderOptions, Sandbox, SandboxSpec

_DEFAULT_JOBS = 16
_CLOSE_TIMEOUT = 2.5  # seconds


class KubernetesProvider:
    """The `SandboxProvider` for `--sandbox kubernetes`. It builds images on the local Docker engine."""

    name = "kubernetes"

    def __init__(
        self, *, sandbox_limits: SandboxLimits = DEFAULT_LIMITS, **options: Unpack[ProviderOptions]
    ) -> None:
        engine = DockerEngine()
        self.labels = {**engine.labels, "app.kubernetes.io/name": "skilltrial"}
        self._reporter = options["reporter"]
        self._allow_open_network = options.get("allow_open_network", False)
        self._cluster = Cluster()
        self._sandboxes = OpenSandboxes()
        self._builder = DockerProvider(sandbox_limits=sandbox_limits, engine=engine, **options)
        self._library = self._builder.library
        self._uploader = ImageUploader(engine, self._library, self._reporter)
        self._pods = PodLauncher(
            self._cluster, self._uploader, self._sandboxes, sandbox_limits, self._reporter
        )
        self._images: dict[Image, None] = {}  # A set that keeps its order.
        self._prepare_lock = threading.Lock()
        self._has_policy = False
        self._network_checked = False

    def default_jobs(self) -> int:
        """Return a fixed number. A pod that the cluster has no room for waits its turn."""
        return _DEFAULT_JOBS

    def ensure_image(self, environment: Environment, *, without: Sequence[str] = ()) -> Image:
        """Find, pull or build the environment's image locally, and remember it for `prepare`."""
        image = self._library.ensure_image(environment, without)
        self._images[image] = None
        return image

    def ensure_set_up(self, spec: SandboxSpec, key: str, set_up: Callable[[Sandbox], bool]) -> Image:
        """Run `set_up` on the local engine, where images are built, and remember the result for `prepare`."""
        image = self._builder.ensure_set_up(spec, key, set_up)
        self._images.pop(spec.image, None)
        self._images[image] = None
        return image

    def prepare(self, runtime: str | None) -> None:
        """Remove what dead runs left, create the deny-all policy, upload the images, and test the policy."""
        with self._prepare_lock:
            self._sandboxes.raise_if_cancelled()
            try:
                if not self._has_policy:
                    self._remove_abandoned()
                    self._create_policy()
                images = list(self._images) or [self.ensure_image(Environment())]
                for image in images:
                    self._uploader.prepare_images(image, runtime)
                if not self._network_checked:
                    self._check_network(images[0], runtime)
                    self._network_checked = True
            except SandboxUnavailable as error:
                raise UserError(f"The cluster cannot be used: {error}.") from None
            except SandboxError as error:
                raise UserError(
                    f"A trial cannot run in {self._cluster.description}: {error}. "
                    "The Kubernetes page of the manual lists what the namespace needs."
                ) from None

    @contextlib.contextmanager
    def open(self, spec: SandboxSpec) -> Iterator[Sandbox]:
        """Start a pod, and connect to its supervisor. Delete the pod after the block."""
        with contextlib.ExitStack() as stack:
            try:
                if not self._network_checked:  # No pod may start before its network policy is in place.
                    self.prepare(spec.runtime)
                sandbox, _ = stack.enter_context(self._pods.open(spec, self.labels))
            except (SandboxError, UserError) as error:
                self._sandboxes.raise_if_cancelled()
                raise error if isinstance(error, SandboxError) else SandboxError(str(error)) from None
            yield sandbox

    def cancel(self) -> None:
        """End every sandbox now, and refuse to open new ones."""
        self._cluster.shutting_down = True
        self._pods.cancel()
        self._builder.cancel()

    def close(self) -> None:
        """End every sandbox, and delete this run's pods and network policies."""
        self.cancel()
        self._builder.close()
        if not self._has_policy:
            return
        self._has_policy = False
        deadline = time.monotonic() + _CLOSE_TIMEOUT
        while self._pods.being_created and time.monotonic() < deadline:
            time.sleep(0.02)
        try:
            self._remove_run(self.labels[RUN_LABEL], deadline)
        except SandboxError as error:
            self._reporter.say(
                f"This run's pods could not be deleted, but they will stop by themselves. Cause: {error}."
            )
        self._pods.errors.raise_if_any()

    def _create_policy(self) -> None:
        """Create the network policy that denies all traffic to and from this run's pods."""
        self._has_policy = True  # Set it first, so that `close` cleans up even if the reply is lost.
        run = self.labels[RUN_LABEL]
        manifest = manifests.policy_manifest(f"skilltrial-{run}", self.labels, {RUN_LABEL: run})
        self._cluster.create("network_policy", manifest)

    def _check_network(self, image: Image, runtime: str | None) -> None:
        """Refuse a namespace whose pods may reach the network. With --allow-open-network, only warn."""
        self._reporter.say(f"Checking that pods in {self._cluster.description} cannot reach the network.")
        if leak := network.find_leak(self._cluster, self._pods, self.labels, image, runtime):
            problem = f"Agents in {self._cluster.description} may be able to reach the network: {leak}."
            if not self._allow_open_network:
                raise UserError(f"{problem} Use another cluster or namespace, or pass --allow-open-network.")
            self._reporter.warn(problem)

    def _remove_abandoned(self) -> None:
        """Delete the pods and network policies of dead runs."""
        # Every run has a policy, because that is the first thing it creates and the last that it deletes.
        for policy, age in self._cluster.find_with_ages("network_policy", RUN_LABEL):
            name, labels = policy["metadata"]["name"], policy["metadata"]["labels"]
            if is_abandoned(labels, age):
                self._remove_run(labels[RUN_LABEL], deadline=time.monotonic())
                self._reporter.say(
                    f"Removed the network policy {name} and the pods of an earlier run that was killed."
                )
        # For a run on another machine, only each pod's own lifetime shows that it is abandoned.
        for pod, age in self._cluster.find_with_ages("pod", RUN_LABEL):
            if pod["status"]["phase"] != "Pending" and is_abandoned(pod["metadata"]["labels"], age):
                self._cluster.delete("pod", pod["metadata"]["name"])

    def _remove_run(self, run: str, deadline: float) -> None:
        """Delete a run's pods, and then its network policies.

        Pods that are still listed at the deadline are deleted by force. That is safe, because they have lost
        their connection and so have already exited.
        """
        selector = f"{RUN_LABEL}={run}"
        self._cluster.delete_all("pod", selector)
        while self._cluster.find("pod", selector):
            if time.monotonic() > deadline:
                self._cluster.delete_all("pod", selector, force=True)
                break
            time.sleep(0.2)
        self._cluster.delete_all("network_policy", selector)
