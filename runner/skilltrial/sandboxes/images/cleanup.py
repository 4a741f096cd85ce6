"""Removes the containers, volumes and images that runs have left on a Docker engine."""

import contextlib
import re
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

import docker.errors
from attrs import frozen

from skilltrial.sandboxes.images.engine import DockerEngine
from skilltrial.sandboxes.images.volumes import TARGET_LABEL
from skilltrial.sandboxes.labels import CONTENT_LABEL, HOST_LABEL, RUN_LABEL, is_abandoned

_OWN_IMAGE_TAG = re.compile(r"skilltrial-(base|kit|box|case|flat|runtime|setup|trusting):")


@frozen
class CleanupResult:
    """The names of what was removed."""

    containers: tuple[str, ...] = ()
    volumes: tuple[str, ...] = ()
    images: tuple[str, ...] = ()
    busy: bool = False  # A live run is using the engine, so reusable volumes and images were kept.


def remove_abandoned(engine: DockerEngine) -> CleanupResult:
    """Remove the containers of dead runs, and the volumes that those runs did not finish filling."""
    containers = _list_containers(engine)
    abandoned = [
        container["Id"][:12]
        for container in containers
        if is_abandoned(container["Labels"], _age(engine, container["Created"]))
    ]
    removed_containers = _remove_each(engine.remove_container, abandoned)
    removed_volumes = _remove_each(engine.api.remove_volume, _unfinished_volumes(engine))
    return CleanupResult(removed_containers, removed_volumes, busy=len(containers) > len(abandoned))


def remove_unused(engine: DockerEngine | None = None, *, base: bool = False) -> CleanupResult:
    """Remove what dead runs left, and every volume and image that a run can make again.

    The base image is removed only if `base` is set. While a run is live, only what dead runs left is removed.
    """
    engine = engine or DockerEngine()
    with engine.as_user_error("Docker could not be cleaned up"):
        abandoned = remove_abandoned(engine)
        if abandoned.busy:
            return abandoned
        volume_names = sorted(volume["Name"] for volume in _list_volumes(engine))
        volumes = _remove_each(engine.api.remove_volume, volume_names)
        tags = [tag for tag in _list_image_tags(engine) if base or not tag.startswith("skilltrial-base:")]
        images = _remove_each(engine.api.remove_image, tags)
        return CleanupResult(abandoned.containers, abandoned.volumes + volumes, images)


def _unfinished_volumes(engine: DockerEngine) -> list[str]:
    """Return the volumes of dead runs that no pointer volume points to."""
    of_dead_runs = []
    for volume in _list_volumes(engine):
        created = datetime.fromisoformat(volume["CreatedAt"]).timestamp()
        if is_abandoned(volume["Labels"], _age(engine, created)):
            of_dead_runs.append(volume["Name"])
    if not of_dead_runs:
        return []
    # List them again, because a run may have finished its volume and exited since the first listing.
    finished = {volume["Labels"].get(TARGET_LABEL) for volume in _list_volumes(engine)}
    return [name for name in of_dead_runs if name not in finished]


def _age(engine: DockerEngine, created: float) -> float:
    """Return the seconds since a timestamp, by the engine's own clock."""
    return datetime.fromisoformat(engine.info["SystemTime"]).timestamp() - created


def _list_containers(engine: DockerEngine) -> list[dict[str, Any]]:
    """Return the containers that runs have started. Other containers from our images have empty labels."""
    containers = engine.api.containers(all=True, filters={"label": RUN_LABEL})
    return [container for container in containers if container["Labels"].get(HOST_LABEL)]


def _list_volumes(engine: DockerEngine) -> list[dict[str, Any]]:
    return list(engine.api.volumes(filters={"label": CONTENT_LABEL}).get("Volumes") or ())


def _list_image_tags(engine: DockerEngine) -> list[str]:
    """Return the tags of skilltrial's images, newest first, so that an image comes before its parent."""
    tags: list[str] = []
    for image in sorted(engine.api.images(), key=lambda image: -image["Created"]):
        tags += filter(_OWN_IMAGE_TAG.match, image.get("RepoTags") or ())
    return tags


def _remove_each(remove: Callable[[str], object], names: Iterable[str]) -> tuple[str, ...]:
    """Try to remove each name, and return those that were removed."""
    removed = []
    for name in names:
        with contextlib.suppress(docker.errors.APIError):  # It is in use, already gone, or stuck.
            remove(name)
            removed.append(name)
    return tuple(removed)
