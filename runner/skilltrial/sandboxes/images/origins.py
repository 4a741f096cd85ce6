"""Gets an environment's original image: the base image, an image from a registry, or a case's own build."""

import contextlib
import re
from collections.abc import Callable
from typing import Protocol

from attrs import frozen

from skilltrial.errors import UserError
from skilltrial.reporter import Reporter
from skilltrial.sandboxes.images import build, dockerfile
from skilltrial.sandboxes.images.engine import DockerEngine
from skilltrial.sandboxes.images.logins import RegistryLogins
from skilltrial.tree import Tree, digest_of

_BASE_NAME = re.compile(r"skilltrial-base(?::latest|:(?P<version>[0-9a-f]{20}))?")


def make_tag(kind: str, digest: str) -> str:
    """Return the Docker tag for an image of this kind that was made from inputs with this digest."""
    return f"skilltrial-{kind}:{digest[:20]}"


class BaseImages(Protocol):
    """The part of `ImageLibrary` that this module uses."""

    @property
    def base_name(self) -> str:
        """The tag of the base image, whether or not it has been built."""

    def ensure_base(self) -> str:
        """Build the base image if it is missing, and return its tag."""

    def ensure_base_for_builds(self) -> str:
        """Return the tag of a base image that also trusts this machine's extra certificate authorities."""

    def ensure_tag(self, tag: str, make: Callable[[], None]) -> str:
        """Call `make` unless the engine has an image with this tag, and return the tag."""


@frozen
class ImageOrigin:
    """An image on the engine, before it is adapted for trials."""

    name: str
    # Identifies an image that skilltrial builds. Docker's own id cannot, since it differs for each build.
    recipe: str | None = None
    parents_digest: str | None = None  # Of the images that its Dockerfile uses, except the base image.


class ImageOrigins:
    """Pulls and builds original images."""

    def __init__(self, engine: DockerEngine, library: BaseImages, reporter: Reporter) -> None:
        self.logins = RegistryLogins(reporter)
        self._engine = engine
        self._library = library
        self._reporter = reporter

    def from_name(self, name: str | None) -> ImageOrigin:
        """Pull the named image if it is missing. With no name, return the base image."""
        if not name or self.resolve_base_alias(name) == self._library.base_name:
            base = self._library.ensure_base()
            return ImageOrigin(base, recipe=base)
        self._pull_if_missing(name, self._engine.platform)
        return ImageOrigin(name)

    def from_dockerfile(self, context: Tree, timeout: float | None, *, offline: bool = False) -> ImageOrigin:
        """Build a case's Dockerfile, unless it was already built from the same files and parent images."""
        entry = context.get("Dockerfile")
        original = entry.data.decode(errors="replace") if entry else ""
        source = dockerfile.rename_parents(original, self.resolve_base_alias)
        if source != original:
            context |= Tree.of({"Dockerfile": source})
        recipe = make_tag("case", digest_of(context.digest, self._engine.image_architecture))
        parent_ids, pull_errors = self._pull_parents(source)
        parents_digest = digest_of(parent_ids) if parent_ids else None
        tag = make_tag("case", digest_of(recipe, parents_digest)) if parents_digest else recipe

        def make() -> None:
            files = context | Tree.of({"Dockerfile": dockerfile.rename_parents(source, self._name_for_build)})
            self._reporter.say(f"Building {tag} from a case's Dockerfile.")
            try:
                build.build_image(
                    self._engine,
                    files,
                    tag,
                    timeout or build.BUILD_TIMEOUT,
                    self._engine.platform,
                    self._reporter,
                    offline=offline,
                )
            except build.BuildFailed as failure:
                if pull_errors:
                    raise UserError(f"The case's Dockerfile did not build. {pull_errors[0]}") from None
                if offline:
                    raise UserError(
                        f"The case's Dockerfile did not build: {failure}. Fix it. "
                        "A drafted Dockerfile is built without the network, unless --allow-network is given."
                    ) from None
                raise UserError(
                    f"The case's Dockerfile did not build: {failure}. Fix it, and run the command again."
                ) from None

        return ImageOrigin(self._library.ensure_tag(tag, make), recipe, parents_digest)

    def build_base(self, tag: str, architecture: str) -> None:
        """Build the base image for an architecture."""
        self._reporter.say("Building the base image. This happens once, and takes about a minute.")
        platform = f"linux/{architecture}" if self._engine.platform else None
        with contextlib.suppress(UserError):  # The build reports this too, and mmdebstrap needs no registry.
            self._pull_if_missing(build.base_parent(), platform)
        build.build_base_image(self._engine, tag, architecture, platform, self._reporter)

    def resolve_base_alias(self, name: str) -> str:
        """Return the current base image's tag if the name stands for it, and otherwise the name itself.

        `skilltrial-base` stands for it. So does the tag of another version that this engine does not have.
        """
        match = _BASE_NAME.fullmatch(name)
        if not match or (match["version"] and self._engine.inspect_image(name)):
            return name
        return self._library.base_name

    def _name_for_build(self, parent: str) -> str:
        return self._library.ensure_base_for_builds() if parent == self._library.base_name else parent

    def _pull_parents(self, source: str) -> tuple[list[str], list[UserError]]:
        """Pull a Dockerfile's parent images, except the base image. Return their ids, and any errors.

        A failed pull is not fatal yet, because its stage may be unused or the image may already be built.
        """
        ids, errors = [], []
        for parent in dockerfile.find_parents(source):
            if parent.name != self._library.base_name:
                try:
                    ids.append(self._pull_if_missing(parent.name, parent.platform or self._engine.platform))
                except UserError as error:
                    errors.append(error)
        return ids, errors

    def _pull_if_missing(self, name: str, platform: str | None) -> str:
        """Pull an image unless the engine has it for this platform, as `docker run` does. Return its id."""
        engine = self._engine
        advice = "Check its name, or run `docker login` if it is private."
        with engine.as_user_error(f"The image {name} could not be pulled", advice):
            details = engine.inspect_image(name)
            if not details or (platform and details["Architecture"] not in platform.split("/")):
                self._reporter.say(f"Pulling {name} for {platform}." if platform else f"Pulling {name}.")
                self._pull(name, platform)
                details = engine.api.inspect_image(name)
        return str(details["Id"])

    def _pull(self, name: str, platform: str | None) -> None:
        """Pull an image, and report the progress of its layers as one download."""
        login = self.logins.for_image(name)
        events = self._engine.api.pull(name, stream=True, decode=True, auth_config=login, platform=platform)
        done_by_layer: dict[str, int] = {}
        total_by_layer: dict[str, int] = {}
        try:
            for event in events:
                if "error" in event:
                    raise OSError(event["error"])
                progress = event.get("progressDetail") or {}
                if event.get("status") == "Downloading" and progress.get("total"):
                    done_by_layer[event["id"]] = progress.get("current", 0)
                    total_by_layer[event["id"]] = progress["total"]
                    self._reporter.download_progress(
                        name, sum(done_by_layer.values()), sum(total_by_layer.values())
                    )
        finally:
            self._reporter.download_ended(name)
