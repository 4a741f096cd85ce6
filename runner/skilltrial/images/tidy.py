"""Removing what runs have left on an engine."""

import contextlib
import re
from datetime import datetime
from typing import Any

import docker.errors
from attrs import frozen

from skilltrial.images.engine import CONTENT, HOST, RUN, Engine, is_abandoned
from skilltrial.images.volumes import TARGET

_OURS = re.compile(r"skilltrial-(base|kit|box|case|flat|runtime):")


@frozen
class Trimmed:
    containers: int = 0
    volumes: int = 0
    images: int = 0
    busy: bool = False  # a live run is using the engine, so its volumes and images were left alone


def _age(engine: Engine, created: float) -> float:
    """By the engine's own clock."""
    return datetime.fromisoformat(engine.info["SystemTime"]).timestamp() - created


def _containers(engine: Engine) -> list[dict[str, Any]]:
    return [
        found
        for found in engine.api.containers(all=True, filters={"label": RUN})
        if found["Labels"].get(HOST)
    ]


def _volumes(engine: Engine) -> list[dict[str, Any]]:
    return list(engine.api.volumes(filters={"label": CONTENT}).get("Volumes") or ())


def _remove_volumes(engine: Engine, names: list[str]) -> int:
    removed = 0
    for name in names:
        with contextlib.suppress(docker.errors.APIError):  # it is in use, or gone
            engine.api.remove_volume(name)
            removed += 1
    return removed


def sweep(engine: Engine) -> Trimmed:
    """Remove the containers and the half-filled volumes of dead runs."""
    containers = _containers(engine)
    dead = [found for found in containers if is_abandoned(found["Labels"], _age(engine, found["Created"]))]
    for found in dead:
        with contextlib.suppress(docker.errors.APIError):  # a stuck one must not stop every later run
            engine.remove(found["Id"])
    orphans = [
        found["Name"]
        for found in _volumes(engine)
        if is_abandoned(found["Labels"], _age(engine, datetime.fromisoformat(found["CreatedAt"]).timestamp()))
    ]
    # Listed again: a run may have announced its volume, and ended, since the first list was made.
    announced = {found["Labels"].get(TARGET) for found in _volumes(engine)} if orphans else set()
    unfinished = [name for name in orphans if name not in announced]
    return Trimmed(len(dead), _remove_volumes(engine, unfinished), busy=len(containers) > len(dead))


def trim(engine: Engine | None = None, *, base: bool = False) -> Trimmed:
    """Sweep, and remove every volume and image that a run can make again. The base image goes only if asked."""
    engine = engine or Engine()
    with engine.setting_up("Docker could not be tidied"):
        swept = sweep(engine)
        if swept.busy:
            return swept
        volumes = _remove_volumes(engine, sorted(found["Name"] for found in _volumes(engine)))
        newest_first = sorted(engine.api.images(), key=lambda found: -found["Created"])
        tags = [tag for found in newest_first for tag in found.get("RepoTags") or () if _OURS.match(tag)]
        images = 0
        for tag in tags:
            if base or not tag.startswith("skilltrial-base:"):
                with contextlib.suppress(docker.errors.APIError):
                    engine.api.remove_image(tag)
                    images += 1
        return Trimmed(swept.containers, swept.volumes + volumes, images)
