"""Look into the archives of a commit, which may hold a copy of what is under test."""

import contextlib
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator

from skilltrial import limits

_ZIP_START = b"PK\x03\x04"
_COMPRESSED_STARTS = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")
_BUNDLE_HEADER = re.compile(rb"# v[23] git bundle\n((?:.+\n)+)\n")
_BUNDLE_COMMIT = re.compile(rb"(?m)^-?([0-9a-f]{40,64})\b")
_MAX_UNPACKED_BYTES = 500 * limits.MB  # The rest of a larger archive is not searched.
# What the libraries raise for a damaged or encrypted archive, or for a file that only starts like one.
_UNREADABLE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
    *(OSError, EOFError, RuntimeError, ValueError),
)


def markdown_files(data: bytes) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each Markdown file in a zip or tar archive. Other data has none."""
    with contextlib.suppress(*_UNREADABLE):
        if data.startswith(_ZIP_START):
            yield from _in_zip(data)
        elif data.startswith(_COMPRESSED_STARTS) or data[257:262] == b"ustar":
            yield from _in_tar(data)


def _in_zip(data: bytes) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for name in filter(_is_markdown, archive.namelist()):
            with archive.open(name) as file:
                yield name, file.read(limits.DOCUMENT_BYTES)


def _in_tar(data: bytes) -> Iterator[tuple[str, bytes]]:
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:*") as archive:
        for member in archive:
            if member.offset + member.size > _MAX_UNPACKED_BYTES:
                return
            if member.isfile() and _is_markdown(member.name) and (file := archive.extractfile(member)):
                yield member.name, file.read(limits.DOCUMENT_BYTES)


def _is_markdown(name: str) -> bool:
    return name.lower().endswith(".md")


def bundled_commits(data: bytes) -> list[str]:
    """Return the commits that a git bundle names in its header. Other data names none."""
    header = _BUNDLE_HEADER.match(data)
    return [commit.decode() for commit in _BUNDLE_COMMIT.findall(header[1])] if header else []
