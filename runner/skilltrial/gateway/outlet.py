"""A call's reply on its way to the agent.

Words that an agent has read cannot be taken back, and it acts on each finished block. So a stream's opening
event passes at once, and its content when the reply is whole: a break before then is retried unseen.
"""

import json
import time
from collections.abc import Mapping
from typing import Protocol

from skilltrial.gateway import sse
from skilltrial.gateway.faults import Fault
from skilltrial.gateway.meter import OPENINGS
from skilltrial.gateway.upstream import Api

_JSON = {"content-type": "application/json"}
_FINAL = {"x-should-retry": "false"}  # the gateway has done the retrying
_PING_SECONDS = 10


class Receiver(Protocol):
    def reply(self, status: int, headers: Mapping[str, str], body: bytes) -> None: ...

    def begin(self, headers: Mapping[str, str]) -> None: ...

    def write(self, data: bytes) -> None: ...

    def end(self) -> None: ...

    def gone(self) -> bool: ...


def refuse(receiver: Receiver, status: int, why: str) -> None:
    """In a form that the clients of both APIs read."""
    error = {"type": "not_found_error" if status == 404 else "invalid_request_error"}
    body = {"type": "error", "error": error | {"message": f"skilltrial gateway: {why}"}}
    receiver.reply(status, _JSON | _FINAL, json.dumps(body).encode())


class Outlet:
    def __init__(self, receiver: Receiver, api: Api, hold: float) -> None:
        self._receiver, self._api, self._hold = receiver, api, hold
        self._held = bytearray()
        self._opened: set[object] = set()
        self._headers: Mapping[str, str] = {}
        self._release_at = self._last_write = 0.0
        self._begun = False
        self.committed = False  # the agent has content of this attempt, so no other can take its place

    def attempt(self, headers: Mapping[str, str]) -> None:
        self._held.clear()
        self._headers = headers
        self._release_at = time.monotonic() + self._hold

    def _write(self, data: bytes) -> None:
        if not self._begun:
            self._receiver.begin({"content-type": "text/event-stream", **self._headers})
        self._begun, self._last_write = True, time.monotonic()
        self._receiver.write(data)

    def event(self, kind: object, event: bytes) -> None:
        if kind in OPENINGS and not self._held and not self.committed:
            if kind not in self._opened:
                self._opened.add(kind)
                self._write(event)
        elif kind == "ping" and self._begun and not self._held:
            self._write(event)
        else:
            self._held += event
            self.tick()

    def tick(self) -> None:
        """Keep the agent from taking a long reply for a dead one."""
        now = time.monotonic()
        if self._held and now >= self._release_at:
            self.committed = True
            self._write(bytes(self._held))
            self._held.clear()
        elif self._begun and now - self._last_write > _PING_SECONDS:
            self._write(sse.event({"type": "ping"}) if self._api is Api.MESSAGES else b": ping\n\n")

    def finish(self, tail: bytes) -> None:
        self._write(bytes(self._held) + tail)
        self._receiver.end()

    def whole(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        if self._begun:
            self.fail(body.decode(errors="replace")[:1000])
        else:
            self._receiver.reply(status, {**_JSON, **headers}, body)

    def reject(self, fault: Fault) -> None:
        """In the upstream's own words where possible, since agents act on them: a prompt too long, say."""
        if fault.body and not self._begun:
            self._receiver.reply(fault.status, _JSON | _FINAL, fault.body)
        else:
            self.fail(fault.cause)

    def fail(self, why: str, *, retryable: bool = False) -> None:
        if not self._begun:
            refuse(self._receiver, 400, why)
            return
        message = f"skilltrial gateway: {why}"
        if self._api is Api.MESSAGES:
            error = {"type": "overloaded_error" if retryable else "invalid_request_error", "message": message}
            self._write(sse.event({"type": "error", "error": error}))
        else:
            error = {"code": "server_error" if retryable else "invalid_prompt", "message": message}
            self._write(
                sse.event({"type": "response.failed", "response": {"status": "failed", "error": error}})
            )
        self._receiver.end()
