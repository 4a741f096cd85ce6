"""A folder as a value. Skills, fixtures and verifiers travel in this form, never as host paths."""

import hashlib
import io
import json
import tarfile
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from attrs import field, frozen


def digest_of(*parts: object) -> str:
    """The content hash of anything that JSON can say."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@frozen
class Entry:
    """A file, or with `link` a symbolic link. The path is relative, with forward slashes."""

    path: str
    data: bytes = field(default=b"", repr=False)
    executable: bool = False
    link: str | None = None


def _by_path(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    """Sorted; of two entries with one path, the later stays."""
    latest = {entry.path: entry for entry in entries}
    return tuple(latest[path] for path in sorted(latest))


@frozen
class Tree:
    entries: tuple[Entry, ...] = field(default=(), converter=_by_path)

    @classmethod
    def of(cls, files: Mapping[str, str | bytes]) -> "Tree":
        return cls(
            Entry(path, data.encode() if isinstance(data, str) else data) for path, data in files.items()
        )

    @classmethod
    def from_tar(cls, archive: bytes) -> "Tree":
        """The files and links of an archive. Nothing is written to the host."""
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
        return digest_of(
            *([e.path, hashlib.sha256(e.data).hexdigest(), e.executable, e.link] for e in self.entries)
        )

    @property
    def size(self) -> int:
        return sum(len(entry.data) for entry in self.entries)

    def __bool__(self) -> bool:
        return bool(self.entries)

    def __or__(self, other: "Tree") -> "Tree":
        return Tree(self.entries + other.entries)

    def get(self, path: str) -> Entry | None:
        return next((entry for entry in self.entries if entry.path == path), None)

    def where(self, keep: Callable[[Entry], bool]) -> "Tree":
        return Tree(filter(keep, self.entries))

    def under(self, folder: str) -> "Tree":
        """The same files, moved into a folder."""
        return Tree(Entry(f"{folder}/{e.path}", e.data, e.executable, e.link) for e in self.entries)

    def to_tar(self) -> bytes:
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as tar:
            for entry in self.entries:
                member = tarfile.TarInfo(entry.path)
                member.mode = 0o755 if entry.executable else 0o644
                if entry.link is None:
                    member.size = len(entry.data)
                else:
                    member.type, member.linkname = tarfile.SYMTYPE, entry.link
                tar.addfile(member, io.BytesIO(entry.data))
        return buffer.getvalue()
