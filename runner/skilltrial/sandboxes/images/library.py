"""Finds or makes the images that sandboxes start from.

Every image that skilltrial makes is tagged with a digest of its inputs, so a later run finds it again.
"""

import contextlib
import json
import posixpath
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import filelock
from attrs import evolve

from skilltrial import paths
from skilltrial.case import Checkout, Environment, HealthCheck
from skilltrial.errors import UserError
from skilltrial.reporter import Reporter
from skilltrial.sandboxes import supervisor
from skilltrial.sandboxes.images import build, certificates, layout
from skilltrial.sandboxes.images.engine import DockerEngine
from skilltrial.sandboxes.images.origins import ImageOrigin, ImageOrigins, make_tag
from skilltrial.sandboxes.images.volumes import Volumes, read_only_mount
from skilltrial.sandboxes.labels import CONTENT_LABEL, HOST_LABEL, LIFETIME_LABEL, PROCESS_LABEL, RUN_LABEL
from skilltrial.sandboxes.protocol import Image
from skilltrial.text import one_line
from skilltrial.tree import Tree, digest_of


def sandbox_tag(image: Image) -> str:
    """Return the Docker tag of the adapted image, which is the one that containers start from."""
    return make_tag("box", digest_of(image.id, image.build_id))


class ImageLibrary:
    """The images on one Docker engine. `default_image` is for environments that name none."""

    def __init__(self, engine: DockerEngine, default_image: str | None, reporter: Reporter) -> None:
        self.volumes = Volumes(engine, self._ensure_native_base)
        self.origins = ImageOrigins(engine, self, reporter)
        self._engine = engine
        self._default_image = default_image
        self._reporter = reporter
        self._images: dict[object, Image] = {}
        self._architectures: dict[str, str] = {}
        self._existing_tags: set[str] = set()
        self._lock = threading.Lock()

    def ensure_image(self, environment: Environment, without: Sequence[str] = ()) -> Image:
        """Find, pull or build the environment's image, and adapt it for trials.

        Any copy of a skill that `without` names is removed from the adapted image.
        """
        name = environment.image or self._default_image
        if name and environment.checkout and self.origins.resolve_base_alias(name) == self.base_name:
            name = (
                None  # `regrade` and `shell` name the base image, and they need the layers that `run` made.
            )
        may_contain_skills = name or environment.build  # The base image contains none.
        skills_to_remove = sorted(set(without)) if may_contain_skills else []
        build_digest = environment.build.digest if environment.build else None
        key = (name, build_digest, environment.workspace, environment.startup is not None, *skills_to_remove)
        with self._lock:
            if key not in self._images:
                with self._engine.as_user_error(f"The image {name or 'of this run'} could not be prepared"):
                    if environment.build:
                        origin = self.origins.from_dockerfile(
                            environment.build, environment.build_timeout, offline=environment.build_offline
                        )
                    else:
                        origin = self.origins.from_name(name)
                    self._images[key] = self._adapt(origin, environment, skills_to_remove)
            image = self._images[key]
            if environment.checkout is None:
                return image
            with self._engine.as_user_error("The repository could not be added to the image"):
                return self._with_checkout(
                    image, environment.checkout, may_have_files=bool(may_contain_skills)
                )

    def architecture(self, image: Image) -> str:
        """Return the image's architecture.

        The agent's program must match it, because it uses the image's C library. The kit has its own C
        library, so the kit always runs natively.
        """
        return self._architectures.get(image.id, self._engine.architecture)

    @cached_property
    def base_name(self) -> str:
        """The tag of the base image, whether or not it has been built."""
        return _base_tag(self._engine.image_architecture)

    def ensure_base(self) -> str:
        """Build the base image if it is missing, and return its tag."""
        return self._ensure_base_for(self._engine.image_architecture)

    def ensure_base_for_builds(self) -> str:
        """Return the tag of a base image that also trusts this machine's extra certificate authorities."""
        base = self.ensure_base()
        host_certificates = certificates.host_certificates()
        if not host_certificates:
            return base
        tag = make_tag("trusting", digest_of(base, host_certificates.digest))
        archive = [host_certificates.to_tar()]
        return self.ensure_tag(
            tag, lambda: self.add_layer(base, tag, archive=archive, argv=["update-ca-certificates"])
        )

    def ensure_kit(self) -> str:
        """Return the tag of an image that has the kit at `layout.KIT`. Build it if it is missing."""
        base = self._ensure_native_base()
        tag = make_tag("kit", digest_of(base, self._kit_sources.digest))
        archive = [self._kit_sources.under("tmp/kit").to_tar()]
        argv = ["python3", "/tmp/kit/make_kit.py", layout.KIT]
        return self.ensure_tag(tag, lambda: self.add_layer(base, tag, archive=archive, argv=argv))

    def kit_mount(self) -> dict[str, object]:
        """Return the read-only mount of the kit, and fill its volume if needed."""
        return read_only_mount(self.volumes.from_image(self.ensure_kit(), layout.KIT), layout.KIT)

    def ensure_tag(self, tag: str, make: Callable[[], None]) -> str:
        """Call `make` unless the engine has an image with this tag, and return the tag.

        If another run on this machine is making the same image, wait for it instead.
        """
        if tag not in self._existing_tags and not self._engine.inspect_image(tag):
            with _lock_across_processes(tag):
                if not self._engine.inspect_image(tag):
                    make()
        self._existing_tags.add(tag)
        return tag

    def add_layer(
        self,
        source: str,
        tag: str,
        *,
        archive: Iterable[bytes] | None = None,
        argv: Sequence[str] = (),
        mounts: Sequence[object] = (),
    ) -> None:
        """Make the image `tag` from `source`, by unpacking a tar stream at `/` and running `argv` as root."""
        api = self._engine.api
        config = {"Entrypoint": list(argv) or ["/bin/sh"], "Cmd": []}
        host_config = {
            "Mounts": list(mounts),
            "LogConfig": {"Type": "json-file"},
            "CapDrop": ["ALL"],
            "CapAdd": layout.ROOT_CAPABILITIES,
        }
        with self._engine.temporary_container(source, config, host_config) as container:
            if archive is not None:
                api.put_archive(container, "/", iter(archive))
            if argv:
                api.start(container)
                if api.wait(container, timeout=build.BUILD_TIMEOUT)["StatusCode"] != 0:
                    cause = one_line(api.logs(container, tail=1).decode(errors="replace"))
                    raise UserError(
                        f"The image {source} cannot run trials: {cause}. Use a Linux image that has a shell."
                    )
            self.commit(container, tag)

    def commit(self, container: str, tag: str) -> None:
        """Save a container's files as the image `tag`."""
        # Clear this run's labels, or every container that anyone starts from the image would have them.
        cleared_labels = dict.fromkeys((RUN_LABEL, HOST_LABEL, PROCESS_LABEL, LIFETIME_LABEL), "")
        settings = {"Labels": {CONTENT_LABEL: tag, **cleared_labels}, "Entrypoint": [], "Cmd": ["/bin/sh"]}
        # Some storage drivers compare every file, which takes minutes for a large image. A paused supervisor
        # would look dead in that time.
        with self._slow_api() as api:
            api.commit(container, *tag.split(":"), conf=settings, pause=False)

    def _slow_api(self) -> contextlib.closing[Any]:
        """Return a connection to the engine for calls that may take as long as a build."""
        return contextlib.closing(self._engine.connect(build.BUILD_TIMEOUT, self._engine.api.api_version))

    def _with_checkout(self, image: Image, checkout: Checkout, *, may_have_files: bool) -> Image:
        """Return the image with a layer that has the checkout in its workspace.

        A container then gets the files without copying them.
        """
        from skilltrial.sandboxes.images import checkouts

        # An image of the user's may hold a clone of the repository, with its history and its cases.
        stale = [".git", *checkout.left_out] if may_have_files else []
        result = evolve(image, id=digest_of(image.id, checkout.digest))
        self._architectures[result.id] = self._architectures[image.id]

        def make() -> None:
            self._reporter.say(
                f"Adding {len(checkout.paths):,} files of commit {checkout.commit[:12]} to the image, once."
            )
            checkouts.remove_unused(self._engine.api.remove_image)
            archive = checkouts.as_tar(checkout.folder())
            config = {"Entrypoint": ["/bin/sh", "-c", 'cd "$0" && rm -rf -- "$@"', image.workspace, *stale]}
            with self._engine.temporary_container(sandbox_tag(image), config | {"Cmd": []}, {}) as container:
                with self._slow_api() as api:
                    if stale:
                        api.start(container)
                        if api.wait(container)["StatusCode"] != 0:
                            raise UserError(f"The image {image.name} cannot run `rm`. Use one that has it.")
                    api.put_archive(container, image.workspace, archive)
                self.commit(container, sandbox_tag(result))

        checkouts.record_use(sandbox_tag(result))
        self.ensure_tag(sandbox_tag(result), make)
        checkout.folder()  # Diffs need it even if the image exists. A failure now costs no trial.
        return result

    @cached_property
    def _kit_sources(self) -> Tree:
        """The supervisor's source files, and the script that builds the kit from them."""
        files = {f"supervisor/{path.name}": path for path in Path(supervisor.__file__).parent.glob("*.py")}
        files["make_kit.py"] = paths.data_folder("images") / "make_kit.py"
        return Tree.of({name: path.read_text(encoding="utf-8") for name, path in files.items()})

    def _ensure_native_base(self) -> str:
        return self._ensure_base_for(self._engine.architecture)

    def _ensure_base_for(self, architecture: str) -> str:
        tag = _base_tag(architecture)
        return self.ensure_tag(tag, lambda: self.origins.build_base(tag, architecture))

    def _adapt(self, origin: ImageOrigin, environment: Environment, skills_to_remove: list[str]) -> Image:
        """Add a layer that makes an image fit for trials, by running `supervisor/adapt.py` in it."""
        details = self._engine.api.inspect_image(origin.name)
        config = details.get("Config") or {}
        workspace = _choose_workspace(environment, config)
        # The image's id includes these settings, so a change to them invalidates every stored trial.
        settings = {
            "uid": layout.UID,
            "home": layout.HOME,
            "workspace": workspace,
            "folders": [layout.SCRATCH, *layout.TASK_FOLDERS],
            "without": skills_to_remove,
        }
        script_digest = self._kit_sources.where(lambda entry: entry.path == "supervisor/adapt.py").digest
        image_id = digest_of(origin.recipe or details["Id"], settings, script_digest)
        image = Image(origin.name, image_id, workspace, details["Id"], origin.parents_digest)
        if environment.startup:
            image = _with_startup(image, config)
        self._architectures[image.id] = details["Architecture"]

        def make() -> None:
            argv = [*layout.supervisor_command("adapt"), json.dumps(settings)]
            source = self._without_volumes(details["Id"], config) if config.get("Volumes") else origin.name
            self.add_layer(source, sandbox_tag(image), argv=argv, mounts=[self.kit_mount()])

        self.ensure_tag(sandbox_tag(image), make)
        return image

    def _without_volumes(self, source: str, config: dict[str, Any]) -> str:
        """Return the tag of a copy of the image that has its files and variables, but declares no VOLUME.

        A new layer can neither change a folder that is declared as a volume, nor remove the declaration.
        """
        api = self._engine.api
        files_tag = make_tag("flat", digest_of(source))
        final_tag = f"{files_tag}-set"

        def export_and_import() -> None:
            with self._engine.temporary_container(source, {}, {}) as container:
                api.import_image(api.export(container), *files_tag.split(":"))
            with self._engine.temporary_container(files_tag, {"Env": config.get("Env")}, {}) as container:
                api.commit(container, *final_tag.split(":"), conf={"Labels": {CONTENT_LABEL: files_tag}})

        return self.ensure_tag(final_tag, export_and_import)


def _base_tag(architecture: str) -> str:
    return make_tag("base", digest_of(build.base_context().digest, architecture))


def _choose_workspace(environment: Environment, config: dict[str, Any]) -> str:
    """Return the case's workspace, or else the image's WORKDIR, or else the default. It is never `/`."""
    folder = environment.workspace or config.get("WorkingDir") or ""
    workspace = posixpath.normpath(f"/{folder.lstrip('/')}")
    return layout.WORKSPACE if workspace == "/" else workspace


def _with_startup(image: Image, config: dict[str, Any]) -> Image:
    """Return the image with the ENTRYPOINT and HEALTHCHECK that it declares. Either one changes its id."""
    entrypoint = tuple(config.get("Entrypoint") or ())
    check = config.get("Healthcheck") or {}
    check_kind, *check_command = check.get("Test") or ["NONE"]
    if not entrypoint and not check_command:
        return image
    health_check = None
    if check_command:
        # Docker counts in nanoseconds, and 0 stands for its default.
        interval = check.get("Interval", 0) / 1e9 or 30.0
        timeout = check.get("Timeout", 0) / 1e9 or 30.0
        total_wait = check.get("StartPeriod", 0) / 1e9 + (check.get("Retries") or 3) * interval
        shell = (config.get("Shell") or ["/bin/sh", "-c"]) if check_kind == "CMD-SHELL" else []
        health_check = HealthCheck((*shell, *check_command), timeout, total_wait)
    return evolve(
        image,
        id=digest_of(image.id, entrypoint, check_command),
        entrypoint=entrypoint,
        entrypoint_folder=config.get("WorkingDir") or "/",
        health_check=health_check,
    )


@contextlib.contextmanager
def _lock_across_processes(tag: str) -> Iterator[None]:
    """Hold a file lock for the tag. It only avoids duplicate work, so a failure to lock is ignored."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            folder = paths.cache_folder() / "locks"
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(folder / tag.replace(":", "-")))
        yield
