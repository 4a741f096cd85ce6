"""Starts processes as forks of a server, so that none of them has to start Python and import modules.

multiprocessing's fork server does not fit, because its children skip `atexit` functions and its list of
modules is fixed when it starts. This module imports little, because a fork of a small process is faster.
"""

import contextlib
import gc
import json
import os
import select
import signal
import socket
import subprocess
import tempfile

_MAX_DESCRIPTORS = 8
_servers = []  # `Popen` warns if its object is dropped while the process runs.


def start_server(argv, **options):
    """Start a program that calls `serve`, and return the connection to it.

    The program's last argument is the descriptor of its end. It exits after this process and its forks.
    """
    connection, server_end = socket.socketpair()
    with server_end:
        descriptor = server_end.fileno()
        process = subprocess.Popen(
            [*argv, str(descriptor)], pass_fds=[descriptor], stdin=subprocess.DEVNULL, **options
        )
    _servers.append(process)
    return connection


class Fork:
    """A process that a server started for this request. Its methods are those of `subprocess.Popen`."""

    def __init__(self, connection, request, descriptors):
        self.returncode = None
        self._replies, server_end = socket.socketpair()
        # The request is in a file, so that it arrives whole even if the sender is killed.
        with server_end, tempfile.TemporaryFile(buffering=0) as file:
            file.write(json.dumps(request).encode())
            file.seek(0)
            socket.send_fds(connection, [b"."], [server_end.fileno(), file.fileno(), *descriptors])
        self.pid = self._read_number()

    def wait(self, timeout=None):
        """Wait until the process has ended, and return its exit status."""
        if self.returncode is None:
            self._replies.settimeout(timeout)
            try:
                self.returncode = self._read_number()
            except TimeoutError:
                raise subprocess.TimeoutExpired(f"process {self.pid}", timeout) from None
            self._replies.close()
        return self.returncode

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)

    def _read_number(self):
        if not (data := self._replies.recv(8)):
            raise EOFError("the fork server has ended")
        return int(data)


def serve(descriptor, before_fork=lambda request: None):
    """Fork for each request. Return only in a fork, with the request and its file descriptors."""
    clients = {}  # The socket on which each running fork's exit status is awaited, by process id.
    with socket.socket(fileno=descriptor) as connection, _child_exits() as exits:
        while True:
            if exits in select.select([connection, exits], [], [])[0]:
                exits.recv(4096)
                _report_exits(clients)
                continue
            if not (received := socket.recv_fds(connection, 1, _MAX_DESCRIPTORS)[1]):
                os._exit(0)
            client, request_file, *descriptors = received
            with os.fdopen(request_file, "rb") as file:
                request = json.load(file)
            before_fork(request)
            gc.freeze()  # Otherwise the garbage collector of each fork would touch, and so copy, every page.
            if not (pid := os.fork()):
                _close_all([client, *clients.values()])
                return request, descriptors
            clients[pid] = client
            _send_number(client, pid)
            _close_all(descriptors)


@contextlib.contextmanager
def _child_exits():
    """Yield a socket that becomes readable whenever a child process ends."""
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        yield reader
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.set_wakeup_fd(-1)


def _report_exits(clients):
    """Send the exit status of each fork that has ended to its client."""
    for pid in list(clients):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            _send_number(clients[pid], os.waitstatus_to_exitcode(status))
            os.close(clients.pop(pid))


def _close_all(descriptors):
    for descriptor in descriptors:
        os.close(descriptor)


def _send_number(client, number):
    with contextlib.suppress(OSError):  # The client may have been killed.
        os.write(client, b"%8d" % number)
