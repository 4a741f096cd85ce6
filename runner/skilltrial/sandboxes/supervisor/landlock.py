"""Uses Landlock (Linux 5.19 or later) to separate the agent from the services that a set-up starts.

They run as the same user. But a process under Landlock cannot trace a process outside its own Landlock
domain, or open its memory. So the agent cannot inject code into a service, and a service cannot inject code
into a grader.
"""

import contextlib
import os
import stat
import struct
from collections.abc import Iterator, Sequence

from . import files
from .syscalls import forbid_new_privileges, syscall

# The system call numbers, which are the same on amd64 and arm64.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_QUERY_VERSION = 1
_RULE_PATH_BENEATH = 1
# Access rights.
_READ_AND_WRITE, _MAKE_AND_REMOVE, _MOVE, _TRUNCATE = 0b110, 0b1_1111_1111_0000, 1 << 13, 1 << 14


def restrict_self(hidden: Sequence[str]) -> None:
    """Put this process in a new Landlock domain, where it cannot reach new files in the `hidden` folders.

    Do nothing if the kernel has no Landlock, or only its first version, which forbids moving files.
    """
    version = _version()
    if version < 2:
        return
    file_rights = _READ_AND_WRITE | (_TRUNCATE if version > 2 else 0)
    folder_rights = file_rights | _MAKE_AND_REMOVE | _MOVE
    ruleset = syscall(_CREATE_RULESET, struct.pack("=Q", folder_rights), 8, 0)
    allowed = list(_paths_outside(hidden))
    for folder in filter(os.path.isdir, hidden):
        allowed += [f"{folder}/{name}" for name in os.listdir(folder)]
    for path in allowed:
        with contextlib.suppress(OSError):
            fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            rights = folder_rights if stat.S_ISDIR(os.fstat(fd).st_mode) else file_rights
            syscall(_ADD_RULE, ruleset, _RULE_PATH_BENEATH, struct.pack("=Qi", rights, fd), 0)
    forbid_new_privileges()
    syscall(_RESTRICT_SELF, ruleset, 0)


def _version() -> int:
    """Return the kernel's Landlock version, or 0 if it has none."""
    try:
        return syscall(_CREATE_RULESET, 0, 0, _QUERY_VERSION)
    except OSError:
        return 0


def _paths_outside(hidden: Sequence[str], path: str = "/") -> Iterator[str]:
    """Yield paths that together cover everything except the `hidden` folders. Landlock has no deny rule."""
    if not any(files.within(folder, path) for folder in hidden):
        yield path
    elif path not in hidden:
        for name in os.listdir(path):
            yield from _paths_outside(hidden, os.path.join(path, name))
