"""A container's stdin and stdout, over the API server's attach WebSocket."""

import contextlib
import select
import socket
import ssl
import threading
from collections.abc import Callable
from typing import Any, cast

import websocket

from skilltrial import limits
from skilltrial.terminal import one_line

_STDIN, _STDOUT = b"\0", b"\1"  # a message's first byte
_CHUNK = 256 * limits.KB
_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Attachment:
    """A `link.Transport`."""

    def __init__(self, stream: websocket.WebSocket, explain: Callable[[str], Exception]) -> None:
        assert stream.sock
        self._socket = _SharedSocket(stream.sock)
        self._stream = stream
        stream.sock = cast(socket.socket, self._socket)
        self._explain = explain
        self._stderr = limits.Capture(limits.KB)

    def send(self, data: bytes) -> None:
        try:
            for at in range(0, len(data), _CHUNK):
                self._stream.send_binary(_STDIN + data[at : at + _CHUNK])
        except websocket.WebSocketException as error:
            raise ConnectionError(str(error)) from None

    def receive(self) -> bytes:
        with contextlib.suppress(websocket.WebSocketException):
            while (message := self._stream.recv_data())[0] != websocket.ABNF.OPCODE_CLOSE:
                channel, data = message[1][:1], message[1][1:]
                if channel == _STDOUT and data:
                    return bytes(data)
                if channel == b"\2":
                    self._stderr.write(data)
        return b""

    def close(self) -> None:
        self._socket.close()

    def explain(self, symptom: str) -> Exception:
        last_words = one_line(self._stderr.text().strip().rpartition("\n")[2])
        return self._explain(f"{symptom}: {last_words}" if last_words else symptom)


class _SharedSocket:
    """A blocking socket on which one thread may read while another writes, as TLS alone does not allow."""

    def __init__(self, inner: socket.socket) -> None:
        inner.setblocking(False)
        self._inner = inner
        self._turn = threading.Lock()

    def gettimeout(self) -> None:
        return None

    def recv(self, size: int) -> Any:
        return self._when_ready(select.POLLIN, lambda: self._inner.recv(size))

    def send(self, data: bytes) -> Any:
        return self._when_ready(select.POLLOUT, lambda: self._inner.send(data))

    def close(self) -> None:
        with self._turn, contextlib.suppress(OSError), self._inner:
            self._inner.shutdown(socket.SHUT_RDWR)

    def _when_ready(self, event: int, operation: Callable[[], object]) -> object:
        while True:
            poll = select.poll()
            with self._turn:
                if self._inner.fileno() < 0:
                    raise ConnectionAbortedError("closed")
                with contextlib.suppress(*_NOT_YET):
                    return operation()
                poll.register(self._inner, event)
            poll.poll(1000)
