"""Detects that the sandbox has run out of memory or disk space."""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator

from . import files

_MIN_FREE_BYTES = 1 << 20
# The first file is for cgroup v2, and the second for v1.
_MEMORY_EVENT_FILES = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")
_SECONDS_BETWEEN_SCANS = 10.0
_SCAN_SECONDS_PER_CHECK = 0.005  # With four checks a second, a scan uses 2% of one CPU.


def count_oom_kills(event_files: tuple[str, ...] = _MEMORY_EVENT_FILES) -> int:
    """Return how many of the container's processes the kernel has killed for using too much memory."""
    for path in event_files:
        with contextlib.suppress(OSError), open(path, "rb") as lines:
            for line in lines:
                if line.startswith(b"oom_kill "):
                    return int(line.split()[1])
    return 0


class DiskMonitor:
    """Measures how much the sandbox has written, because few storage drivers can limit a container's disk.

    Adding up file sizes is slow, and the supervisor does nothing else meanwhile. So they are counted only
    when free space has fallen enough that the limit could have been reached.

    Free space does not fall if another process frees as much as the sandbox writes. For that case, a
    background scan also adds up the sizes, a few milliseconds at a time. It can see a moved file twice, so
    a total above the limit only starts a count.
    """

    def __init__(self, root: str, skip: tuple[str, ...], limit: int, workspace: str) -> None:
        self._root = root
        self._skip = skip
        self._limit = limit
        self._workspace_fd = os.open(workspace, os.O_RDONLY)
        self._started_ns = time.time_ns() - 10**8  # File times come from a coarser clock, which lags.
        self._bytes_until_recount = limit
        self._last_free = self._free_bytes()
        self._schedule_scan()

    def is_over_limit(self) -> bool:
        """Return whether the files that were written since the start take more space than the limit."""
        free = self._free_bytes()
        self._bytes_until_recount -= max(0, self._last_free - free)
        self._last_free = free
        if self._bytes_until_recount >= 0 and not self._continue_scan():
            return False
        used = sum(self._written_sizes(status for _, status in files.walk(self._root, self._skip)))
        self._bytes_until_recount = max(self._limit - used, self._limit // 16)
        self._schedule_scan()
        return used > self._limit

    def is_full(self) -> bool:
        """Return whether the workspace's file system has run out of space or of inodes."""
        status = os.fstatvfs(self._workspace_fd)
        out_of_space = status.f_blocks > 0 and self._free_bytes() < _MIN_FREE_BYTES
        out_of_inodes = status.f_files > 0 and not status.f_favail
        return out_of_space or out_of_inodes

    def _free_bytes(self) -> int:
        status = os.fstatvfs(self._workspace_fd)
        return status.f_bavail * status.f_frsize

    def _schedule_scan(self) -> None:
        """Drop the current scan, and prepare a new one that starts after a pause."""
        self._scan = self._written_sizes(_scan_files(self._root, self._skip))
        self._scanned_bytes = 0
        self._scan_starts_at = time.monotonic() + _SECONDS_BETWEEN_SCANS

    def _continue_scan(self) -> bool:
        """Scan for a few milliseconds if a scan is due. Return whether its total has passed the limit."""
        now = time.monotonic()
        if now < self._scan_starts_at:
            return False
        for size in self._scan:
            self._scanned_bytes += size
            if self._scanned_bytes > self._limit:
                return True
            if time.monotonic() > now + _SCAN_SECONDS_PER_CHECK:
                return False
        self._schedule_scan()
        return False

    def _written_sizes(self, statuses: Iterable[os.stat_result | None]) -> Iterator[int]:
        """Yield each file's size on disk, or 0 if it is unchanged or was counted under another name."""
        linked_files: set[tuple[int, int]] = set()
        for status in statuses:
            if not status or status.st_ctime_ns < self._started_ns:
                yield 0
                continue
            identity = (status.st_dev, status.st_ino)
            yield 0 if identity in linked_files else status.st_blocks * 512
            if status.st_nlink > 1:
                linked_files.add(identity)


def _scan_files(root: str, skip: tuple[str, ...]) -> Iterator[os.stat_result | None]:
    """Yield the status of everything below a folder. Commands may run while this generator is paused.

    `files.walk` must not be paused, because it unlocks a locked folder until it has left that folder.
    """
    folders = [root]
    while folders:
        folder = folders.pop()
        yield None  # This lets the caller pause between empty folders too.
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.path not in skip:
                        with contextlib.suppress(FileNotFoundError):
                            yield entry.stat(follow_symlinks=False)
                            if entry.is_dir(follow_symlinks=False):
                                folders.append(entry.path)
        except OSError:  # The folder is locked or gone.
            yield from [status for _, status in files.walk(folder, skip)]
