"""Reads a checkout's files on this machine, to tell the supervisor and the judge what they held at first.

A sandbox neither hashes nor copies the checkout's files. Only those that a command has touched are read here.
"""

import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from skilltrial import limits
from skilltrial.sandboxes.supervisor import files, snapshot
from skilltrial.tree import Entry, Tree


def digests(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Return the digest that a snapshot would have recorded for each of these files."""
    found = {}
    for name in names:
        status = _status(folder, name)
        if status and (digest := snapshot.file_digest(f"{folder}/{name}", status)):
            found[name] = digest.hex()
    return found


def read(folder: Path, sizes: Mapping[str, int]) -> Tree:
    """Return the files with these names and sizes, in order, until they reach the limit for one trial."""
    entries, bytes_left = [], limits.SNAPSHOT_BYTES
    for name, size in sizes.items():
        path, status = f"{folder}/{name}", _status(folder, name)
        if status is None or status.st_size != size:  # A set-up has moved another file there.
            continue
        if stat.S_ISLNK(status.st_mode):
            entries.append(Entry(name, link=os.readlink(path)))  # noqa: PTH115
        elif stat.S_ISREG(status.st_mode) and size <= bytes_left:
            bytes_left -= size
            data = b"".join(files.chunks(path, size))
            entries.append(Entry(name, data, bool(status.st_mode & 0o100)))
    return Tree(entries)


def _status(folder: Path, name: str) -> os.stat_result | None:
    """Return a file's status, or None if it is missing or a link leads to it. Names come from a sandbox."""
    path = folder / name
    try:
        is_inside = path.parent.resolve().is_relative_to(folder.resolve())
        return path.lstat() if is_inside else None
    except (OSError, RuntimeError):
        return None
