"""Starts commands, forwards their output to the runner, and kills them."""

import contextlib
import ctypes
import fcntl
import os
import signal
import sys
import termios
import time
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from .loop import EventLoop, read_available
from .services import KILL_FAILED, KILL_TIMEOUT, ServiceProcesses, read_process_table
from .wire import ABORT, CHUNK_BYTES, CREDIT, DATA, STDERR, WINDOW_BYTES, Frame

_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36
_IS_LINUX = sys.platform == "linux"  # A worktree sandbox also runs on macOS, which has no /proc or prctl.
_LIBC = ctypes.CDLL(None, use_errno=True)


def become_supervisor() -> None:
    """Keep other processes out of this one's memory and streams, and make it the parent of all orphans."""
    _prctl(_PR_SET_DUMPABLE, 0)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


class Process:
    """One running command. It writes the command's stdin, and sends its output on a channel.

    `prepare` is called in the forked child, before it becomes the command.
    """

    def __init__(
        self,
        loop: EventLoop,
        channel: int,
        argv: list[str],
        variables: dict[str, str],
        folder: str,
        stdin: bytes,
        prepare: Callable[[], None],
    ) -> None:
        self._loop = loop
        self._channel = channel
        child_stdin, self._stdin_fd = os.pipe()
        stdout_fd, child_stdout = os.pipe()
        stderr_fd, child_stderr = os.pipe()
        child_fds = [child_stdin, child_stdout, child_stderr]
        parent_fds = [self._stdin_fd, stdout_fd, stderr_fd]
        try:
            self.pid = os.fork()
        except OSError:
            for fd in child_fds + parent_fds:
                os.close(fd)
            raise
        if self.pid == 0:
            _exec_in_child(argv, variables, folder, child_fds, prepare)
        for fd in child_fds:
            os.close(fd)
        for fd in parent_fds:
            os.set_blocking(fd, False)
        self._unwritten: memoryview | None = memoryview(stdin)  # None once stdin is closed.
        self._frame_kinds = {stdout_fd: DATA, stderr_fd: STDERR}
        self._credit = WINDOW_BYTES
        self._finished = False
        loop.watch(self._stdin_fd, write=self._write_stdin)
        self._watch_output()

    def handle(self, frame: Frame) -> None:
        """Handle a frame from the runner, which either allows more output or kills the command."""
        if frame.kind == CREDIT:
            self._credit += frame.head
            self._watch_output()
        elif frame.kind == ABORT:
            self.kill()

    def kill(self) -> None:
        """Kill the process and its process group."""
        for send_signal in (os.kill, os.killpg):  # It may not have made its group yet.
            with contextlib.suppress(OSError):
                send_signal(self.pid, signal.SIGKILL)

    def finish(self) -> None:
        """Send the output that is still in the pipes after the process has exited.

        Whatever its children write from now on is read and discarded.
        """
        for fd, kind in self._frame_kinds.items():
            buffered = int.from_bytes(fcntl.ioctl(fd, termios.FIONREAD, bytes(4)), sys.byteorder)
            if buffered and (data := read_available(fd, buffered)):
                self._loop.send(Frame(kind, self._channel, body=data))
        self._finished = True
        self._close_stdin()
        self._watch_output()

    def _watch_output(self) -> None:
        """Read the output only while the runner can take more, or while it is being discarded."""
        may_read = self._finished or self._credit > 0
        for fd in self._frame_kinds:
            self._loop.watch(fd, partial(self._read_output, fd) if may_read else None)

    def _read_output(self, fd: int) -> None:
        """Send a process's available output to the runner, or close the stream if it has ended."""
        data = read_available(fd, CHUNK_BYTES)
        if data == b"":
            del self._frame_kinds[fd]
            self._loop.close(fd)
        elif data and not self._finished:
            self._credit -= len(data)
            self._loop.send(Frame(self._frame_kinds[fd], self._channel, body=data))
            self._watch_output()

    def _write_stdin(self) -> None:
        """Write the next chunk to a process's stdin, and close it when all input is written."""
        try:
            if self._unwritten:
                written = os.write(self._stdin_fd, self._unwritten[:CHUNK_BYTES])
                self._unwritten = self._unwritten[written:]
        except BlockingIOError:
            return
        except OSError:
            self._close_stdin()
        if not self._unwritten:
            self._close_stdin()

    def _close_stdin(self) -> None:
        if self._unwritten is not None:
            self._unwritten = None
            self._loop.close(self._stdin_fd)


class ProcessTree:
    """All descendants of the supervisor. `on_exit` gets the pid and exit status of each child that ends."""

    def __init__(self, on_exit: Callable[[int, int], None]) -> None:
        self.groups: set[int] = set()  # The process groups of the commands that were started.
        self._on_exit = on_exit
        self._services: ServiceProcesses | None = None
        self._service_groups: set[int] = set()  # Used instead of `_services` where there is no /proc.

    def keep_as_services(self) -> bool:
        """Let the processes that run now survive `kill_agent`. Return whether there are any."""
        self.reap()
        if _IS_LINUX:
            self._services = ServiceProcesses()
        else:
            self._service_groups, self.groups = self.groups, set()
        return bool(self._services or self._service_groups)

    def kill_agent(self) -> None:
        """Kill every process except the services, and wait until they are gone."""
        if self._services:
            self._services.kill_all_others()
            self.reap()
        else:
            self._kill_and_wait()

    def kill_all(self) -> None:
        """Kill every process, and wait until they are gone."""
        self.groups |= self._service_groups
        self._kill_and_wait()

    def reap(self) -> bool:
        """Collect the children that have exited. Return whether any child is still running."""
        try:
            while True:
                pid, wait_status = os.waitpid(-1, os.WNOHANG)
                if pid == 0:
                    return True
                code = os.waitstatus_to_exitcode(wait_status)
                self._on_exit(pid, code if code >= 0 else 128 - code)
        except ChildProcessError:
            return False
        finally:
            # Forget empty groups, because an unrelated process may get the same number.
            self.groups = {group for group in self.groups if _signal_group(group, 0)}

    def _kill_and_wait(self) -> None:
        """Kill processes until none is left. Raise `TimeoutError` if that takes too long."""
        deadline = time.monotonic() + KILL_TIMEOUT
        while self.reap() or (self.groups and not _IS_LINUX):
            if time.monotonic() > deadline:
                raise TimeoutError(KILL_FAILED)
            if os.getpid() == 1:  # In a container, pid -1 reaches only the container's own processes.
                with contextlib.suppress(OSError):
                    os.kill(-1, signal.SIGKILL)
            else:
                for group in self.groups:
                    _signal_group(group, signal.SIGKILL)
                # Only children are safe to kill by pid, because a child's pid is not reused until it is
                # reaped. Their orphans become our children, and are killed in the next pass.
                for child in _child_pids():
                    with contextlib.suppress(OSError):
                        os.kill(child, signal.SIGKILL)
            time.sleep(0.002)


def _exec_in_child(
    argv: list[str], variables: dict[str, str], folder: str, streams: list[int], prepare: Callable[[], None]
) -> NoReturn:
    """Replace a forked child with the command. If that fails, exit with 126 or 127, as a shell does."""
    try:
        os.setsid()
        for number, fd in enumerate(streams):
            os.dup2(fd, number)
        signal.set_wakeup_fd(-1)
        prepare()
        os.closerange(3, 4096)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        _prctl(_PR_SET_DUMPABLE, 1)  # This is safe now that the child no longer holds the runner's stream.
        with contextlib.suppress(OSError):  # When memory runs out, kill the command and not the supervisor.
            os.write(os.open("/proc/self/oom_score_adj", os.O_WRONLY), b"1000")
        os.chdir(folder)
        os.execvpe(argv[0], argv, variables)
    except BaseException as error:
        cause = error.strerror if isinstance(error, OSError) else error
        os.write(2, f"cannot run {argv[0]}: {cause}\n".encode(errors="replace"))
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)
    finally:
        os._exit(126)


def _prctl(option: int, value: int) -> None:
    if _IS_LINUX and _LIBC.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), "prctl failed")


def _signal_group(group: int, number: int) -> bool:
    """Send a signal to a process group. Return whether any process received it."""
    try:
        os.killpg(group, number)
    except OSError:
        return False
    return True


def _child_pids() -> list[int]:
    if not _IS_LINUX:
        return []
    return [pid for pid, process in read_process_table().items() if process.parent == os.getpid()]
