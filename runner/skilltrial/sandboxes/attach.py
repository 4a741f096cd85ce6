"""A container's stdin and stdout, over one attach request."""

import contextlib
import os
import select
import socket
import ssl
import struct
import threading
from collections.abc import Callable
from typing import Any

from skilltrial import limits
from skilltrial.terminal import one_line

_HEADER = struct.Struct("!BxxxI")  # how the engine tells stdout from stderr
_STDOUT = 1
_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Attachment:
    def __init__(self, api: Any, container: str, explain: Callable[[str], Exception]) -> None:
        self._stream = api.attach_socket(container, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
        self._socket = getattr(self._stream, "_sock", self._stream)  # the SDK gives a file for some schemes
        self._explain = explain
        self._buffer = bytearray()
        self._stderr = limits.Capture(limits.KB)
        self._closed = False
        self._turn = threading.Lock()  # TLS cannot read and write at once
        if type(self._socket) in (socket.socket, ssl.SSLSocket):
            self._socket.setblocking(False)
        else:  # the pipes of an ssh process
            self._socket = _Pipes(self._socket.proc)

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._when_ready(select.POLLOUT, self._socket.send, rest[: 256 * limits.KB]) :]

    def receive(self) -> bytes:
        while True:
            output = bytearray()
            while len(self._buffer) >= _HEADER.size:
                stream, size = _HEADER.unpack_from(self._buffer)
                if len(self._buffer) < (end := _HEADER.size + size):
                    break
                (output.extend if stream == _STDOUT else self._stderr.write)(
                    bytes(self._buffer[_HEADER.size : end])
                )
                del self._buffer[:end]
            if output:
                return bytes(output)
            if not (data := self._when_ready(select.POLLIN, self._socket.recv, 256 * limits.KB)):
                return b""
            self._buffer += data

    def close(self) -> None:
        with self._turn, contextlib.suppress(OSError):
            if not self._closed:
                self._closed = True
                with contextlib.closing(self._socket), contextlib.closing(self._stream._response):
                    self._socket.shutdown(socket.SHUT_RDWR)

    def explain(self, symptom: str) -> Exception:
        last_words = one_line(self._stderr.text().strip().rpartition("\n")[2])
        return self._explain(f"{symptom}: {last_words}" if last_words else symptom)

    def _when_ready(self, event: int, operation: Callable[[Any], Any], argument: object) -> Any:
        while True:
            with self._turn, contextlib.suppress(*_NOT_YET):
                if self._closed:
                    raise ConnectionAbortedError("closed")
                return operation(argument)
            poll = select.poll()
            with contextlib.suppress(ValueError):  # closed meanwhile
                poll.register(
                    self._socket.fileno(event) if isinstance(self._socket, _Pipes) else self._socket, event
                )
                poll.poll(1000)


class _Pipes:
    """The SDK reaches an ssh:// engine through the stdin and stdout of an ssh process."""

    def __init__(self, process: Any) -> None:
        self._process = process
        for pipe in (process.stdin, process.stdout):
            os.set_blocking(pipe.fileno(), False)

    def fileno(self, event: int) -> int:
        return int((self._process.stdout if event == select.POLLIN else self._process.stdin).fileno())

    def send(self, data: bytes) -> int:
        return os.write(self._process.stdin.fileno(), data)

    def recv(self, size: int) -> bytes:
        return os.read(self._process.stdout.fileno(), size)

    def shutdown(self, how: int) -> None:
        self._process.terminate()

    def close(self) -> None:
        self._process.wait()
        self._process.stdin.close()
