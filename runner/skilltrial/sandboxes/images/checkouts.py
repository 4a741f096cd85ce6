"""Streams a checkout of the user's repository as a tar archive, for a layer of an image."""

import os
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path

from skilltrial import limits
from skilltrial.sandboxes.images import layout
from skilltrial.sandboxes.supervisor import files


def as_tar(folder: Path) -> Iterator[bytes]:
    """Yield a folder's contents as a tar archive whose files belong to the agent, a megabyte at a time."""
    buffer = bytearray()
    for piece in _pieces(str(folder)):
        buffer += piece
        if len(buffer) >= limits.MB:
            yield bytes(buffer)
            buffer.clear()
    yield bytes(buffer) + bytes(2 * tarfile.BLOCKSIZE)


def _pieces(folder: str) -> Iterator[bytes]:
    """Yield the header, content and padding of each member."""
    for path, status in files.walk(folder):
        if status is None:
            raise OSError(f"{path} cannot be listed")
        member = tarfile.TarInfo(path[len(folder) + 1 :])
        member.uid = member.gid = layout.UID
        member.mtime = int(status.st_mtime)
        member.mode = 0o755 if status.st_mode & 0o100 else 0o644
        if stat.S_ISDIR(status.st_mode):
            member.type = tarfile.DIRTYPE
        elif stat.S_ISLNK(status.st_mode):
            member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)  # noqa: PTH115
        else:
            member.size = status.st_size
        yield member.tobuf(tarfile.GNU_FORMAT)
        if member.size:
            yield from files.chunks(path, member.size)
            yield bytes(-member.size % tarfile.BLOCKSIZE)
