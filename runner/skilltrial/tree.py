"""Hold the files of a folder in memory, as an immutable value.

Skills, fixtures and verifiers are passed around in this form, and never as paths on the host.
"""

import hashlib
import io
import json
import tarfile
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from attrs import evolve, field, frozen


def digest_of(*parts: object) -> str:
    """Return the SHA-256 hash of any values that can be written as JSON."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@frozen
class Entry:
    """One file or symbolic link of a tree."""

    path: str  # Relative to the tree, with forward slashes.
    data: bytes = field(default=b"", repr=False)
    executable: bool = False
    link: str | None = None  # The target of a link, or None for a regular file.


def _sorted_and_unique(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    """Sort entries by path. If several have the same path, keep the last one."""
    latest = {entry.path: entry for entry in entries}
    return tuple(latest[path] for path in sorted(latest))


@frozen
class Tree:
    """The files and links of a folder, sorted by path. An empty tree is false."""

    entries: tuple[Entry, ...] = field(default=(), converter=_sorted_and_unique)

    @classmethod
    def of(cls, files: Mapping[str, str | bytes]) -> "Tree":
        """Return a tree of regular files, given the content for each path."""
        return cls(
            Entry(path, data.encode() if isinstance(data, str) else data) for path, data in files.items()
        )

    @classmethod
    def from_tar(cls, archive: bytes) -> "Tree":
        """Return the files and links of a tar archive. Nothing is written to disk."""
        entries = []
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            for member in tar:
                if member.issym():
                    entries.append(Entry(member.name, link=member.linkname))
                elif member.isfile() and (content := tar.extractfile(member)):
                    entries.append(Entry(member.name, content.read(), bool(member.mode & 0o100)))
        return cls(entries)

    @cached_property
    def digest(self) -> str:
        """Return a hash of every path, content, executable bit and link target."""
        rows = (
            [entry.path, hashlib.sha256(entry.data).hexdigest(), entry.executable, entry.link]
            for entry in self.entries
        )
        return digest_of(*rows)

    @cached_property
    def by_path(self) -> Mapping[str, Entry]:
        """Map each path to its entry."""
        return {entry.path: entry for entry in self.entries}

    @property
    def size(self) -> int:
        """Return the total size of the files in bytes."""
        return sum(len(entry.data) for entry in self.entries)

    def __bool__(self) -> bool:
        return bool(self.entries)

    def __or__(self, other: "Tree") -> "Tree":
        """Merge two trees. Where both have a path, the entry of `other` is kept."""
        return Tree(self.entries + other.entries)

    def get(self, path: str) -> Entry | None:
        """Return the entry at a path, or None."""
        return self.by_path.get(path)

    def where(self, keep: Callable[[Entry], bool]) -> "Tree":
        """Return a tree of the entries for which `keep` is true."""
        return Tree(filter(keep, self.entries))

    def under(self, folder: str) -> "Tree":
        """Return a tree of the same files, moved into a folder."""
        return Tree(evolve(entry, path=f"{folder}/{entry.path}") for entry in self.entries)

    def to_tar(self) -> bytes:
        """Return the tree as an uncompressed tar archive."""
        buffer = io.BytesIO()
        self.write_tar(buffer)
        return buffer.getvalue()

    def write_tar(self, file: io.BufferedIOBase) -> None:
        """Write the tree to an open file, as an uncompressed tar archive."""
        with tarfile.open(fileobj=file, mode="w") as tar:
            for entry in self.entries:
                member = tarfile.TarInfo(entry.path)
                member.mode = 0o755 if entry.executable else 0o644
                if entry.link is None:
                    member.size = len(entry.data)
                else:
                    member.type, member.linkname = tarfile.SYMTYPE, entry.link
                tar.addfile(member, io.BytesIO(entry.data))
