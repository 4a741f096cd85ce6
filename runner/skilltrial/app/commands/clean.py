"""`clean`: remove stored trials, and the containers, volumes and images that runs left in Docker."""

import math
import shutil
from pathlib import Path

from attrs import frozen

from skilltrial.app.request import CommandRequest
from skilltrial.engine.store import Store, StoreEntry
from skilltrial.limits import MB
from skilltrial.reporter import Reporter
from skilltrial.sources.cases.checkout import folders


@frozen
class CleanReport:
    """What `clean` kept and removed. Both lists of trials start with the newest."""

    store: Path
    kept: list[StoreEntry]
    dropped: list[StoreEntry]
    docker: dict[str, int]  # how many containers, volumes and images were removed


def clean(
    request: CommandRequest, *, everything: bool, max_megabytes: float | None, docker: bool, preview: bool
) -> CleanReport:
    """Remove expired trials, and the oldest others until the store fits in `max_megabytes`.

    With `everything`, remove all trials and checkouts. With `docker`, clean up in Docker too. With `preview`,
    only report which trials would be removed.
    """
    store = Store(request.store_folder, request.settings.max_age)
    bytes_left = math.inf if max_megabytes is None else max_megabytes * MB
    kept, dropped = [], []
    for entry in sorted(store.entries(), key=lambda entry: entry.age):
        bytes_left -= entry.size
        if everything or bytes_left <= 0 or store.is_expired(entry.age):
            dropped.append(entry)
        else:
            kept.append(entry)
    removed_from_docker = {}
    if not preview:
        store.remove(dropped)
        if everything and request.optional_repo:
            shutil.rmtree(folders.cache_folder(request.optional_repo.root), ignore_errors=True)
        if docker:
            removed_from_docker = _clean_docker(request.reporter, base_image_too=everything)
    return CleanReport(store.root, kept, dropped, removed_from_docker)


def _clean_docker(reporter: Reporter, *, base_image_too: bool) -> dict[str, int]:
    """Remove what skilltrial no longer uses in Docker, and return how many of each kind were removed."""
    from skilltrial.sandboxes.images import cleanup

    removed = cleanup.remove_unused(base=base_image_too)
    if removed.busy:
        reporter.warn(
            "Another run is using Docker, so its volumes and images were kept. Clean again when it has ended."
        )
    return {
        "containers": len(removed.containers),
        "volumes": len(removed.volumes),
        "images": len(removed.images),
    }
