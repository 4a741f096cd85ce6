"""Makes the Linux system calls that Python has no function for."""

import ctypes
import os

_PR_SET_NO_NEW_PRIVS = 38


def syscall(number: int, *arguments: int | bytes) -> int:
    """Make a system call and return its result. Raise `OSError` if it fails."""
    values = (ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)
    result = int(ctypes.CDLL(None, use_errno=True).syscall(ctypes.c_long(number), *values))
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"system call {number} failed: {os.strerror(code)}")
    return result


def forbid_new_privileges() -> None:
    """Keep this process from gaining privileges, which Landlock and seccomp require."""
    ctypes.CDLL(None).prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
