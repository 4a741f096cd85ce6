"""Streams a checkout as a tar archive for a layer of an image, and removes the unused images of checkouts."""

import contextlib
import os
import stat
import tarfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import docker.errors

from skilltrial import limits, paths
from skilltrial.sandboxes.images import layout
from skilltrial.sandboxes.supervisor import files

_UNUSED_SECONDS = 7 * 86400


def record_use(*tags: str) -> None:
    """Record that a run uses these images of a checkout now. Docker itself keeps no time of last use."""
    with contextlib.suppress(OSError):
        _uses_folder().mkdir(parents=True, exist_ok=True)
        for tag in tags:
            (_uses_folder() / tag.replace(":", "@")).touch()


def remove_unused(remove_image: Callable[[str], object]) -> None:
    """Remove the images of checkouts that no run has used for a week. Each commit of the base adds one."""
    for record in _uses_folder().glob("skilltrial-*@*"):
        # An image that is in use stays, and is tried again the next time.
        with contextlib.suppress(OSError, docker.errors.APIError):
            if time.time() - record.stat().st_mtime > _UNUSED_SECONDS:
                with contextlib.suppress(docker.errors.NotFound):
                    remove_image(record.name.replace("@", ":"))
                record.unlink()


def _uses_folder() -> Path:
    return paths.cache_folder() / "checkout-images"


def as_tar(folder: Path) -> Iterator[bytes]:
    """Yield a folder as a tar archive, a megabyte at a time. The agent's Unix user owns the files in it."""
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
