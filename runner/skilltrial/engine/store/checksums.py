"""Saves and loads the store's files with checksums, so that a damaged file is never used."""

import hashlib
import json
import tarfile
from functools import partial
from pathlib import Path
from typing import TypeVar

from skilltrial.engine.store.json_pieces import json_pieces
from skilltrial.files import open_atomically
from skilltrial.tree import Tree, digest_of
from skilltrial_core.records import codec

T = TypeVar("T")

_CHECKSUM_KEY = "checksum"


def save(path: Path, record: object) -> None:
    """Write a record as JSON, with its checksum in an additional key."""
    data = codec.to_data(record)
    # This equals `_checksum`, which is faster but makes two copies of a long transcript.
    checksum = hashlib.sha256()
    for piece in json_pieces([path.parent.name, path.name, data], partial(json.dumps, sort_keys=True)):
        checksum.update(piece)
    with open_atomically(path) as file:
        file.writelines(json_pieces(data | {_CHECKSUM_KEY: checksum.hexdigest()}, codec.dumps))


def load(path: Path, record_type: type[T]) -> T | None:
    """Return the record in a file, or None if the file is missing or damaged.

    A file without a checksum is accepted, because release 0.1.0 wrote none.
    """
    try:
        data = json.loads(path.read_bytes())
        if isinstance(data, dict) and _CHECKSUM_KEY in data:
            expected = data.pop(_CHECKSUM_KEY)
            if _checksum(path, data) != expected:
                return None
        return codec.from_data(data, record_type)
    except (OSError, ValueError, RecursionError):
        return None


def _checksum(path: Path, data: object) -> str:
    """Return a digest of the data and the file's name, so that a record copied over another is detected."""
    return digest_of(path.parent.name, path.name, data)


def save_tree(path: Path, tree: Tree) -> str:
    """Write files as a tar archive, and return the archive's SHA-256."""
    with open_atomically(path) as file:
        tree.write_tar(file)
        file.seek(0)
        return hashlib.file_digest(file, "sha256").hexdigest()


def load_tree(path: Path, checksum: str | None = None) -> Tree | None:
    """Return the files in a tar archive, or None if the archive is missing or damaged.

    Without a checksum, the files are packed again and must give the same bytes. That detects truncation.
    """
    try:
        archive = path.read_bytes()
        if checksum and hashlib.sha256(archive).hexdigest() != checksum:
            return None
        tree = Tree.from_tar(archive)
    except (OSError, tarfile.TarError):
        return None
    return tree if checksum or tree.to_tar() == archive else None
