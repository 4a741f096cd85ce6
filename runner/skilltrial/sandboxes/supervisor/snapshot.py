"""Finds what changed in the workspace, and in the other paths that the agent can write.

Files are compared by content and by change time (ctime), because any process can set a modification time.

A checkout of the user's repository is too large to hash in every trial. Its files are recognised by their
fixed modification time, and the runner supplies the digest of one only after a command has touched it.
"""

import contextlib
import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from . import files

_MAX_HASHED_FILE_BYTES = 1 << 20
_MAX_HASHED_TOTAL_BYTES = 64 << 20
_MAX_KEPT_BYTES = 16 << 20
_CLOCK_RESOLUTION_NS = 2 * 10**9  # Of the coarsest file systems.
_MAX_LISTED_PATHS = 20_000  # For each kind of change.
_MAX_LIST_BYTES = 4 << 20
_MAX_TIMES_BYTES = 16 << 20
_GENERATED_FOLDERS = {
    *(".git", "node_modules", ".venv", "venv", "site-packages", "__pycache__", "target", ".cache", ".tox")
}

# Takes [name, is executable, link target, is the content from the snapshot] and the content.
SendFile = Callable[[list[object], bytes], None]


class _RecordedFile(NamedTuple):
    """The state of a file or folder when the snapshot was taken."""

    mode: int
    size: int
    changed_ns: int
    digest: bytes | None = None
    from_checkout: bool = False  # The runner has this file's content.


class _CurrentFiles:
    """What one scan of a snapshot's paths finds. All names are relative to the snapshot's base."""

    def __init__(self) -> None:
        self.files: set[str] = set()
        self.folders: set[str] = set()
        self.nonempty_folders: set[str] = set()
        self.unlistable: list[str] = []
        self.written_sizes: dict[str, int] = {}  # The files that are new or differ from the snapshot.
        self.undecided: list[str] = []  # Those of them that a digest from the runner may show unchanged.
        self.touched: set[str] = set()  # What changed in any way since the sandbox started.
        self.modes: dict[str, int] = {}
        self.times: dict[str, int] = {}
        self.exact = True  # False if copying the files would lose something, such as a hard link.


class FileSnapshot:
    """The state of some paths at one moment. The names that it reports are relative to `base`.

    `started_ns` is when the sandbox started. Anything older came with the image, so every sandbox has it.
    `checkout_time` is the latest modification time of a checkout's files, in seconds, if there is a checkout.
    """

    def __init__(
        self,
        base: str,
        paths: Sequence[str],
        started_ns: int,
        skip: tuple[str, ...] = (),
        *,
        hash_files: bool,
        checkout_time: int | None = None,
    ) -> None:
        self._base = base.rstrip("/")
        self._paths = paths
        self._skip = skip
        self._started_ns = started_ns - _CLOCK_RESOLUTION_NS
        # A file that changed after this time could change again and keep its ctime, so it is always hashed.
        self._recent_ns = time.time_ns() - _CLOCK_RESOLUTION_NS
        self._recorded: dict[str, _RecordedFile] = {}
        self._checkout_times_ns = (
            {(checkout_time - age) * 10**9 for age in (0, 1)} if checkout_time else set()
        )
        # The content of the files that an image, a fixture or a set-up has added to a checkout or changed.
        self._kept: dict[str, bytes] = {}
        self._record_files(_MAX_HASHED_TOTAL_BYTES if hash_files else 0)

    def _record_files(self, bytes_to_hash: int) -> None:
        """Record every file and folder. A file that is not hashed counts as written once it is touched."""
        bytes_to_keep = _MAX_KEPT_BYTES if self._checkout_times_ns else 0
        for path, status in self._walk():
            if not status:
                continue
            name, size, digest = self._relative(path), status.st_size, None
            from_checkout = status.st_mtime_ns in self._checkout_times_ns and not stat.S_ISDIR(status.st_mode)
            if not from_checkout:
                is_dependency = bool(self._checkout_times_ns) and _is_generated(name.removeprefix(".git/"))
                is_small = size <= min(bytes_to_hash, _MAX_HASHED_FILE_BYTES) and not is_dependency
                if is_small or status.st_ctime_ns > self._recent_ns:
                    digest = file_digest(path, status)
                if digest:
                    bytes_to_hash -= size
                if digest and is_small and size < bytes_to_keep and stat.S_ISREG(status.st_mode):
                    self._kept[name] = b"".join(files.chunks(path, size))
                    bytes_to_keep -= size
            self._recorded[name] = _RecordedFile(
                status.st_mode, size, status.st_ctime_ns, digest, from_checkout
            )

    def has_folder(self, path: str) -> bool:
        """Return whether an absolute path was a folder below the base when the snapshot was taken."""
        recorded = self._recorded.get(self._relative(path)) if path.startswith(f"{self._base}/") else None
        return recorded is not None and stat.S_ISDIR(recorded.mode)

    def remove_added(self) -> None:
        """Remove every file and folder that was made since the snapshot."""
        existing = [path for path, status in self._walk() if status]
        for path in existing:
            if self._relative(path) not in self._recorded:
                files.remove(path)

    def changes(
        self, limit: int, send_file: SendFile, digests: dict[str, str] | None = None
    ) -> dict[str, object]:
        """Send the files that were written since the snapshot, up to `limit` bytes, and list all changes.

        Most keys of the result are fields of the runner's `FileChanges`. If its only key is `undecided`,
        nothing was sent, and the runner must call again with the checkout's `digests` of those files.
        """
        for name, digest in (digests or {}).items():
            self._recorded[name] = self._recorded[name]._replace(digest=bytes.fromhex(digest))
        current = self._scan()
        if current.undecided and digests is None:
            return {"undecided": _truncate_list(current.undecided, max_paths=len(current.undecided))}
        sent, unsent = self._send_written_files(current.written_sizes, limit, send_file)
        old_folders = {name for name, recorded in self._recorded.items() if stat.S_ISDIR(recorded.mode)}
        full_lists = {
            "modes": self._names_with_unusual_modes(current, sent, old_folders),
            "omitted": current.unlistable + unsent,
            "deleted": sorted(self._recorded.keys() - old_folders - current.files),
            "folders_made": sorted(current.folders - old_folders - current.nonempty_folders),
            "folders_removed": sorted(old_folders - current.folders - {"."}),
        }
        lists = {key: _truncate_list(names) for key, names in full_lists.items()}
        if dropped := sum(len(full_lists[key]) - len(lists[key]) for key in lists):
            lists["omitted"].append(f"[... {dropped:,} more paths ...]")

        reported_files = current.files & {*sent, *lists["omitted"]}
        touched = sorted(current.touched & current.times.keys())
        times_fit = sum(len(name.encode(errors="replace")) + 24 for name in touched) <= _MAX_TIMES_BYTES
        return {
            **lists,
            "added": sorted(filter(self._is_new_file, reported_files)),
            "modes": [(name, current.modes[name]) for name in lists["modes"]],
            "times": [(name, current.times[name]) for name in touched] if times_fit else [],
            "inexact": not (current.exact and times_fit),
            "from_checkout": self._send_originals([*sorted(sent), *lists["deleted"]], send_file),
        }

    def _send_originals(self, names: list[str], send_file: SendFile) -> dict[str, int]:
        """Send what these files held at the snapshot. Return the size of each that the runner has itself."""
        sizes = {}
        for name in filter(self._recorded.__contains__, names):
            recorded = self._recorded[name]
            if recorded.from_checkout:
                sizes[name] = recorded.size
            elif name in self._kept:
                send_file([name, bool(recorded.mode & 0o100), None, True], self._kept[name])
        return sizes

    def _walk(self) -> Iterator[tuple[str, os.stat_result | None]]:
        """Yield the snapshot's paths and everything below them, as `files.walk` does."""
        for path in self._paths:
            status = os.lstat(path) if os.path.lexists(path) else None
            if status and stat.S_ISDIR(status.st_mode):
                yield path, status
                yield from files.walk(path, self._skip)
            elif path == self._base:  # The workspace was removed, or replaced by a file.
                yield path, None
            elif status:
                yield path, status

    def _relative(self, path: str) -> str:
        return path[len(self._base) + 1 :] or "."

    def _scan(self) -> _CurrentFiles:
        """Look at every file and folder as it is now, and compare it with the snapshot."""
        current = _CurrentFiles()
        for path, status in self._walk():
            name = self._relative(path)
            current.nonempty_folders.add(name.rpartition("/")[0])
            if not status:
                current.unlistable.append(name)
                continue
            recorded = self._recorded.get(name)
            if (
                recorded
                and recorded.from_checkout
                and status.st_mtime_ns in self._checkout_times_ns
                and (status.st_mode, status.st_size, status.st_ctime_ns) == recorded[:3]
            ):
                current.files.add(name)
                continue
            current.times[name] = status.st_mtime_ns
            if status.st_ctime_ns > self._started_ns:
                # Restoring a file also changes its folder's time, so that must be restored too.
                current.touched |= {name, os.path.dirname(name) or "."}
                current.exact = current.exact and not _has_extended_attributes(path)
            if not stat.S_ISLNK(status.st_mode):
                current.modes[name] = stat.S_IMODE(status.st_mode)
            if stat.S_ISDIR(status.st_mode):
                current.folders.add(name)
                continue
            current.files.add(name)
            if not recorded or not self._is_unchanged(path, status, recorded):
                current.written_sizes[name] = status.st_size
                has_same_size = recorded and (status.st_mode, status.st_size) == recorded[:2]
                if recorded and has_same_size and recorded.from_checkout and recorded.digest is None:
                    current.undecided.append(name)
                can_be_recreated = status.st_uid == os.geteuid() and path not in self._paths
                if not can_be_recreated or status.st_nlink != 1:
                    current.exact = False
        return current

    def _is_unchanged(self, path: str, status: os.stat_result, recorded: _RecordedFile) -> bool:
        """Return whether a file still matches its record. Its content is hashed only if needed."""
        if (status.st_mode, status.st_size) != (recorded.mode, recorded.size):
            return False
        same_ctime = status.st_ctime_ns == recorded.changed_ns
        if recorded.digest is None:
            return same_ctime and not recorded.from_checkout  # `_scan` has seen that this one was touched.
        if same_ctime and recorded.changed_ns <= self._recent_ns:
            return True
        return file_digest(path, status) == recorded.digest

    def _is_new_file(self, name: str) -> bool:
        return name not in self._recorded or stat.S_ISDIR(self._recorded[name].mode)

    def _names_with_unusual_modes(
        self, current: _CurrentFiles, sent: set[str], old_folders: set[str]
    ) -> list[str]:
        """Return the files and folders whose permissions would differ after writing the files again."""
        names = [name for name in sent if current.modes.get(name, 0o644) not in (0o644, 0o755)]
        for name in current.folders:
            expected = stat.S_IMODE(self._recorded[name].mode) if name in old_folders else 0o755
            if current.modes[name] != expected:
                names.append(name)
        return sorted(names)

    def _send_written_files(
        self, sizes: dict[str, int], limit: int, send_file: SendFile
    ) -> tuple[set[str], list[str]]:
        """Send as many files as fit in `limit` bytes. Return the names that were sent, and the others.

        Source files go before installed packages and git history, and small files go before large ones.
        """
        names = sorted(sizes, key=lambda name: (_is_generated(name), sizes[name], name))
        sent = set()
        for name in _truncate_list(names):
            size = self._send_if_fits(name, limit, send_file)
            if size is not None:
                limit -= size
                sent.add(name)
        return sent, [name for name in names if name not in sent]

    def _send_if_fits(self, name: str, limit: int, send_file: SendFile) -> int | None:
        """Send one file or link, and return its size. Return None if it is too large or cannot be read."""
        path = f"{self._base}/{name}"
        top_folder = next(folder for folder in self._paths if files.within(path, folder))
        try:
            with files.temporary_access(path, top_folder):
                status = os.lstat(path)
                if status.st_size > limit:
                    return None
                link = os.readlink(path) if stat.S_ISLNK(status.st_mode) else None
                data = b"".join(files.chunks(path, limit)) if link is None else b""
        except OSError:  # It is a pipe, a socket, or another user's file.
            return None
        executable = link is None and bool(status.st_mode & 0o100)
        send_file([name, executable, link, False], data)
        return status.st_size


def find_writable_paths(skip: tuple[str, ...]) -> list[str]:
    """Return the topmost files and folders of the container that this user can change."""
    user = os.geteuid()

    def is_writable(path: str, status: os.stat_result) -> bool:
        if status.st_uid == user:  # The owner can change the mode, unless the file system is read-only.
            return not os.statvfs(path).f_flag & os.ST_RDONLY
        return bool(status.st_mode & 0o022) and os.access(path, os.W_OK)

    if is_writable("/", os.lstat("/")):
        return ["/"]
    writable, to_search = [], ["/"]
    while to_search:
        with contextlib.suppress(OSError), os.scandir(to_search.pop()) as entries:
            for entry in entries:
                if entry.path in skip or entry.is_symlink():
                    continue
                if entry.is_dir() or entry.is_file():
                    if is_writable(entry.path, entry.stat()):
                        writable.append(entry.path)
                    elif entry.is_dir():
                        to_search.append(entry.path)
    return sorted(writable)


def file_digest(path: str, status: os.stat_result) -> bytes | None:
    """Return a hash of a file's content, or the target of a link. Return None if it cannot be read."""
    digest = hashlib.blake2b(digest_size=16)
    try:
        if stat.S_ISLNK(status.st_mode):
            return os.fsencode(os.readlink(path))
        for chunk in files.chunks(path, status.st_size):
            digest.update(chunk)
    except OSError:
        return None
    return digest.digest()


def _is_generated(name: str) -> bool:
    return not _GENERATED_FOLDERS.isdisjoint(name.split("/"))


def _truncate_list(names: list[str], max_paths: int = _MAX_LISTED_PATHS) -> list[str]:
    """Return as many of the first names as one list in a reply may hold."""
    bytes_left = _MAX_LIST_BYTES
    kept = []
    for name in names[:max_paths]:
        bytes_left -= len(name.encode(errors="replace"))
        if bytes_left < 0:
            break
        kept.append(name)
    return kept


def _has_extended_attributes(path: str) -> bool:
    """Return whether the file has extended attributes that a user can set. Only Linux can list them."""
    with contextlib.suppress(OSError, AttributeError):
        names = os.listxattr(path, follow_symlinks=False)
        return any(name.startswith(("user.", "system.")) for name in names)
    return False
