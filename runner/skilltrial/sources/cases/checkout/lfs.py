"""Find the content of a commit's Git LFS files on this machine. Nothing is downloaded."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from skilltrial.errors import UserError
from skilltrial.sources.git import plumbing
from skilltrial.sources.git.views import CommitView
from skilltrial.sources.relpaths import ancestors, join

_POINTER_FIELDS = re.compile(rb"oid sha256:([0-9a-f]{64})\s+size (\d+)")


def find_files(view: CommitView, pointers: Sequence[str]) -> dict[str, Path]:
    """Map each pointer to a file that has its content. Raise `UserError` if there is none.

    A pointer is an ordinary file, such as test data, if no `.gitattributes` above it uses LFS.
    """
    candidates = {join(folder, ".gitattributes") for path in pointers for folder in ancestors(path)}
    existing = sorted(candidates & view.entries.keys())
    with_lfs = {
        path for path, data in zip(existing, view.read(existing), strict=True) if b"filter=lfs" in data
    }
    tracked = [
        path
        for path in pointers
        if any(join(folder, ".gitattributes") in with_lfs for folder in ancestors(path))
    ]
    repositories = {view.entries[path].repository for path in tracked}
    stores = {name: plumbing.common_folder(view.root / name) / "lfs" / "objects" for name in repositories}
    files = {}
    for path, pointer in zip(tracked, view.read(tracked), strict=True):
        file = _find_content(pointer, stores[view.entries[path].repository], view.root / path)
        if file is None:
            in_submodule = (
                "git submodule foreach --recursive " if view.entries[path].repository != "." else ""
            )
            raise UserError(
                f"{path} is in Git LFS, and this clone does not have its content; "
                f"run `{in_submodule}git lfs fetch --all`, or set `lfs: true` in the workflow"
            )
        files[path] = file
    return files


def _find_content(pointer: bytes, store: Path, in_work_tree: Path) -> Path | None:
    """Return the pointer's object in LFS's store, or else the working tree's file if it has that content."""
    fields = _POINTER_FIELDS.search(pointer)
    if fields is None:
        return None
    sha256, size = fields[1].decode(), int(fields[2])
    stored = store / sha256[:2] / sha256[2:4] / sha256
    if stored.is_file() and stored.stat().st_size == size:
        return stored
    if in_work_tree.is_file() and in_work_tree.stat().st_size == size:
        with in_work_tree.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == sha256:
                return in_work_tree
    return None
