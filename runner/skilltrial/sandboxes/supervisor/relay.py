"""Ports on the box's loopback, whose connections are carried to the runner."""

import contextlib
import socket

from .loop import Loop, receive
from .wire import ABORT, CHUNK, CONNECTIONS, CREDIT, DATA, END, OPEN, WINDOW, Frame


class Connection:
    def __init__(self, loop: Loop, channel: int, peer: socket.socket) -> None:
        self._loop, self._channel, self._peer = loop, channel, peer
        self._credit = WINDOW
        self._unsent = bytearray()
        self._peer_ended = self._runner_ended = self.closed = False
        peer.setblocking(False)
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._watch()

    def handle(self, frame: Frame) -> None:
        if frame.kind == CREDIT:
            self._credit += frame.head
        self._unsent += frame.body
        self._runner_ended |= frame.kind == END
        self._write()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._loop.watch(self._peer.fileno())
            self._peer.close()
            self._loop.send(Frame(ABORT, self._channel))

    def _watch(self) -> None:
        if self._peer_ended and self._runner_ended and not self._unsent:
            return self.close()
        read = self._read if self._credit > 0 and not self._peer_ended else None
        return self._loop.watch(self._peer.fileno(), read, self._write if self._unsent else None)

    def _read(self) -> None:
        if (data := receive(self._peer.fileno(), CHUNK)) is not None:
            self._credit -= len(data)
            self._peer_ended = not data
            self._loop.send(Frame(DATA if data else END, self._channel, body=data))
            self._watch()

    def _write(self) -> None:
        if self.closed:
            return
        try:
            if self._unsent:
                sent = self._peer.send(self._unsent)
                del self._unsent[:sent]
                self._loop.send(Frame(CREDIT, self._channel, sent))
            if self._runner_ended and not self._unsent:
                with contextlib.suppress(OSError):
                    self._peer.shutdown(socket.SHUT_WR)
        except BlockingIOError:
            pass
        except OSError:
            self.close()
            return
        self._watch()


class Relay:
    def __init__(self, loop: Loop) -> None:
        self.connections: dict[int, Connection] = {}
        self._loop = loop
        self._listeners: list[socket.socket] = []
        self._channel = 1

    def listen(self) -> int:
        listener = socket.create_server(("127.0.0.1", 0), backlog=4 * CONNECTIONS)
        listener.setblocking(False)
        self._listeners.append(listener)
        return int(listener.getsockname()[1])

    def tend(self) -> None:
        """Forget what has closed, and accept only while there is room."""
        self.connections = {n: one for n, one in self.connections.items() if not one.closed}
        for listener in self._listeners:
            self._loop.watch(listener.fileno(), self._accept if len(self.connections) < CONNECTIONS else None)

    def close(self) -> None:
        for connection in self.connections.values():
            connection.close()
        while self._listeners:
            self._loop.close(self._listeners.pop().detach())

    def _accept(self) -> None:
        for listener in self._listeners:
            with contextlib.suppress(OSError):
                peer, _ = listener.accept()
                self._channel += 2
                self.connections[self._channel] = Connection(self._loop, self._channel, peer)
                self._loop.send(Frame(OPEN, self._channel, listener.getsockname()[1]))
