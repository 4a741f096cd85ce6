"""Work with paths that are relative to the root of a view. They use forward slashes, and the root is ".".

These functions run on every file of a repository, so they use plain strings. `pathlib` is too slow for that.
"""

from collections.abc import Collection, Iterator


def join(folder: str, *names: str) -> str:
    """Join the parts of a path, leaving out any part that is "."."""
    parts = (folder, *names)
    return "/".join([part for part in parts if part != "."] if "." in parts else parts) or "."


def parent(path: str) -> str:
    """Return the folder that contains a path."""
    folder, slash, _ = path.rpartition("/")
    return folder.rstrip("/") or slash or "."


def ancestors(path: str) -> Iterator[str]:
    """Yield every folder that contains a path, from the nearest to the root."""
    while path != ".":
        path = parent(path)
        yield path


def within(path: str, folder: str) -> bool:
    """Return whether a path is the folder itself or is anywhere below it."""
    return folder in (".", path) or path.startswith(f"{folder}/")


def relative(path: str, folder: str) -> str:
    """Return a path relative to a folder that contains it."""
    if folder == ".":
        return path
    return path[len(folder) + 1 :] or "."


def overlap(paths: Collection[str], others: Collection[str]) -> bool:
    """Return whether any of `paths` equals, contains or is inside any of `others`."""
    return any(within(path, other) or within(other, path) for path in paths for other in others)
