"""Lets a command rename a folder of the workspace that came with the image.

Overlay file systems refuse that with EXDEV, which breaks `git mv FOLDER` in a checkout. Copying the checkout
for every trial would be too slow. So a seccomp filter (Linux 5.19 or later) pauses each rename of a command.
If its source is such a folder, the supervisor moves the files one by one and reports success. The kernel runs
every other rename as usual.
"""

import contextlib
import fcntl
import os
import select
import socket
import stat
import struct
from collections.abc import Callable
from ctypes import addressof, create_string_buffer
from functools import partial
from typing import NamedTuple

from . import files
from .loop import EventLoop
from .syscalls import forbid_new_privileges, syscall


class _Architecture(NamedTuple):
    """The numbers by which Linux knows one architecture and its system calls."""

    audit_id: int
    seccomp: int
    rename: int | None
    renameat: int
    renameat2: int


_ARCHITECTURES = {
    "x86_64": _Architecture(0xC000003E, 317, 82, 264, 316),
    "aarch64": _Architecture(0xC00000B7, 277, None, 38, 276),
}
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 1 << 3, 1 << 5
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06  # BPF instructions.
_CALL_OFFSET, _ARCHITECTURE_OFFSET = 0, 4  # In `struct seccomp_data`.
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NOTIFICATION = struct.Struct("=QI4xi12x5Q8x")  # Its id, the thread, the call, and five arguments.
_RESPONSE = struct.Struct("=Q12xI")  # The notification's id and flags. Between them is the result, 0.
_INT_MASK = 0xFFFFFFFF  # An `int` argument fills only half of its register.
_AT_FDCWD = -100 & _INT_MASK
_NO_REPLACE = 1
_MAX_PATH_BYTES = 4096


class FolderRenames:
    """Handles the renames of all commands. `is_from_image` says whether a folder may belong to the image."""

    def __init__(self, loop: EventLoop, workspace: str, is_from_image: Callable[[str], bool]) -> None:
        self._workspace = workspace
        self._loop = loop
        self._is_from_image = is_from_image
        self._architecture = _ARCHITECTURES.get(os.uname().machine)
        self._receiver, self._sender = socket.socketpair(type=socket.SOCK_DGRAM)
        self._receiver.setblocking(False)
        loop.watch(self._receiver.fileno(), self._accept_listener)

    def watch_this_process(self) -> None:
        """Send the renames of a forked child and its descendants to the supervisor, if Linux allows that."""
        if self._architecture is None:
            return
        try:
            listener = _install_filter(self._architecture)
        except OSError:
            return
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))
        self._sender.sendmsg([b"."], [rights])

    def _accept_listener(self) -> None:
        """Receive the descriptor on which a new command's renames arrive."""
        with contextlib.suppress(BlockingIOError):
            _, messages, _, _ = self._receiver.recvmsg(1, socket.CMSG_SPACE(4), socket.MSG_CMSG_CLOEXEC)
            for _, _, data in messages:
                (listener,) = struct.unpack("i", data)
                self._loop.watch(listener, partial(self._handle_rename, listener))

    def _handle_rename(self, listener: int) -> None:
        """Answer one paused rename, either by doing it or by leaving it to the kernel."""
        poll = select.poll()
        poll.register(listener, select.POLLIN)
        events = dict(poll.poll(0)).get(listener, 0)
        if not events & select.POLLIN:  # Receiving would block.
            if events & select.POLLHUP:  # The command and all its descendants have ended.
                self._loop.close(listener)
            return
        with contextlib.suppress(OSError):  # The caller may be killed at any moment.
            notification = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size))
            call_id, thread, call, *arguments = _NOTIFICATION.unpack(notification)
            is_done = False
            with contextlib.suppress(OSError, OverflowError):  # The kernel then gives its own error.
                is_done = self._move_if_from_image(thread, call, arguments)
            fcntl.ioctl(listener, _SEND, _RESPONSE.pack(call_id, 0 if is_done else _CONTINUE))

    def _move_if_from_image(self, thread: int, call: int, arguments: list[int]) -> bool:
        """Do the rename if it moves a folder of the image within the workspace. Return whether it did."""
        assert self._architecture
        flags = arguments[4] & _INT_MASK if call == self._architecture.renameat2 else 0
        if call == self._architecture.rename:
            arguments = [_AT_FDCWD, arguments[0], _AT_FDCWD, arguments[1]]
        source = _read_path(thread, *arguments[:2])
        if flags & ~_NO_REPLACE or not (self._is_from_image(source) and _is_folder(source)):
            return False
        target = _read_path(thread, *arguments[2:4])
        if not files.within(target, self._workspace) or files.within(target, source):
            return False
        if os.path.lexists(target) and (flags or not _is_folder(target) or os.listdir(target)):
            return False
        move_folder(source, target, self._is_from_image)
        return True


def _install_filter(architecture: _Architecture) -> int:
    """Make this process wait for an answer before each rename. Return the descriptor that gets the calls."""
    calls = [call for call in (architecture.rename, architecture.renameat, architecture.renameat2) if call]
    # An instruction is its code, how many instructions to skip if true and if false, and a value.
    instructions = [
        (_LOAD, 0, 0, _ARCHITECTURE_OFFSET),
        (_JUMP_IF_EQUAL, 0, len(calls) + 1, architecture.audit_id),
        (_LOAD, 0, 0, _CALL_OFFSET),
        *((_JUMP_IF_EQUAL, len(calls) - index, 0, call) for index, call in enumerate(calls)),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _NOTIFY),
    ]
    code = create_string_buffer(b"".join(struct.pack("=HBBI", *each) for each in instructions))
    program = struct.pack("HP", len(instructions), addressof(code))
    forbid_new_privileges()
    return syscall(architecture.seccomp, _SET_MODE_FILTER, _NEW_LISTENER | _WAIT_KILLABLE, program)


def _read_path(thread: int, folder_argument: int, address: int) -> str:
    """Return the absolute path that a thread has passed to a call. Only its last part may be a link."""
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        name = os.fsdecode(os.pread(memory.fileno(), _MAX_PATH_BYTES, address).partition(b"\0")[0])
    folder_fd = folder_argument & _INT_MASK
    start = "cwd" if folder_fd == _AT_FDCWD else f"fd/{folder_fd}"
    folder, last_part = os.path.split(os.path.join(f"/proc/{thread}/{start}", name).rstrip("/"))
    return os.path.join(os.path.realpath(folder, strict=True), last_part)


def move_folder(source: str, target: str, is_from_image: Callable[[str], bool]) -> None:
    """Move a folder to a path that is free or is an empty folder. A failure leaves it as it was."""
    temporary = f"{os.path.dirname(target)}/.{os.urandom(6).hex()}"
    os.mkdir(temporary)
    try:
        _move_entries(source, temporary, is_from_image)
        os.rename(temporary, target)
    except OSError:
        _move_entries(temporary, source, lambda _: True)
        raise


def _move_entries(source: str, target: str, must_split: Callable[[str], bool]) -> None:
    """Move a folder's entries to `target`, and remove it. Do the same for each subfolder that `must_split`.

    A folder at a path of the image is never renamed as a whole, even if a command has made it again. With
    fuse-overlayfs, that would bring back the image's files.
    """
    status = os.lstat(source)
    os.makedirs(target, exist_ok=True)
    for name in os.listdir(source):
        entry = f"{source}/{name}"
        if _is_folder(entry) and must_split(entry):
            _move_entries(entry, f"{target}/{name}", must_split)
        elif os.path.islink(entry):  # With fuse-overlayfs, a renamed link would belong to root.
            os.symlink(os.readlink(entry), f"{target}/{name}")
            os.unlink(entry)
        else:
            os.rename(entry, f"{target}/{name}")
    os.rmdir(source)
    os.chmod(target, stat.S_IMODE(status.st_mode))
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _is_folder(path: str) -> bool:
    return stat.S_ISDIR(os.lstat(path).st_mode)
