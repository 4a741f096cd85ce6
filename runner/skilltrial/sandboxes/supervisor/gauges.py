"""Whether the box ran out of memory or disk."""

import contextlib
import os
import time

from . import files

_NEARLY_FULL = 1 << 20
_MEMORY_EVENTS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")  # v2, v1


def memory_kills(sources: tuple[str, ...] = _MEMORY_EVENTS) -> int:
    for source in sources:
        with contextlib.suppress(OSError), open(source, "rb") as lines:
            for line in lines:
                if line.startswith(b"oom_kill "):
                    return int(line.split()[1])
    return 0


class Disk:
    """Few storage drivers can cap a container, so the box watches what it writes.

    Free space is cheap to read but shared with other boxes: it only says when counting is worth while.
    """

    def __init__(self, top: str, skip: tuple[str, ...], limit: int, probe: str) -> None:
        self._top, self._skip, self._limit = top, skip, limit
        self._probe = os.open(probe, os.O_RDONLY)
        self._since = time.time_ns() - 10**8
        self._room = limit
        self._last_free = self._free()

    def _free(self) -> int:
        found = os.fstatvfs(self._probe)
        return found.f_bavail * found.f_frsize

    def past_limit(self) -> bool:
        free = self._free()
        self._room -= max(0, self._last_free - free)
        self._last_free = free
        if self._room >= 0:
            return False
        used = sum(
            found.st_blocks * 512
            for _, found in files.walk(self._top, self._skip)
            if found and found.st_ctime_ns >= self._since
        )
        self._room = max(self._limit - used, self._limit // 16)
        return used > self._limit

    def full(self) -> bool:
        found = os.fstatvfs(self._probe)
        return (found.f_blocks > 0 and self._free() < _NEARLY_FULL) or (
            found.f_files > 0 and not found.f_favail
        )
