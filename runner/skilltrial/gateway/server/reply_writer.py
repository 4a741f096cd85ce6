"""Writes a call's reply, or its error, to the caller.

An agent acts on each block as soon as it has read it, and that cannot be undone. So only a stream's opening
events are sent at once. The rest is buffered until the reply is complete, which lets the gateway retry a
broken stream without the agent noticing.
"""

import json
import time
from collections.abc import Mapping
from typing import Protocol

from skilltrial.gateway import sse
from skilltrial.gateway.dialects.protocol import Dialect
from skilltrial.gateway.lenient_json import Json
from skilltrial.gateway.request import GATEWAY_ERROR_PREFIX
from skilltrial.gateway.upstream.faults import Fault

_JSON_HEADERS = {"content-type": "application/json"}
_ERROR_HEADERS = _JSON_HEADERS | {"x-should-retry": "false"}  # The gateway has already done the retrying.
_KEEP_ALIVE_SECONDS = 10


class Receiver(Protocol):
    """Where a response is written. `ClientConnection` and `CollectedReply` implement it."""

    def reply(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        """Send a whole response."""

    def begin(self, headers: Mapping[str, str]) -> None:
        """Start a streamed response with status 200."""

    def write(self, data: bytes) -> None:
        """Send a piece of a streamed response."""

    def end(self) -> None:
        """End a streamed response."""

    def has_disconnected(self) -> bool:
        """Return whether the caller has closed its connection."""


class CollectedReply:
    """A `Receiver` that keeps the response in memory, for the runner's own calls."""

    def __init__(self) -> None:
        self.status = 200
        self.headers: Mapping[str, str] = {}
        self.body = bytearray()

    def reply(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        """Keep a whole response."""
        self.status, self.headers, self.body = status, headers, bytearray(body)

    def begin(self, headers: Mapping[str, str]) -> None:
        """Keep the headers of a streamed response."""
        self.headers = headers

    def write(self, data: bytes) -> None:
        """Append a piece of a streamed response to the body."""
        self.body += data

    def end(self) -> None:
        """Do nothing, because there is no connection to end."""

    def has_disconnected(self) -> bool:
        """Return False, because the runner always waits for its reply."""
        return False


def send_refusal(receiver: Receiver, dialect: Dialect, status: int, reason: str) -> None:
    """Send an error response from the gateway itself, in a form that clients do not retry."""
    body = dialect.error_body(status, GATEWAY_ERROR_PREFIX + reason)
    receiver.reply(status, _ERROR_HEADERS, json.dumps(body).encode())


class ReplyWriter:
    """Writes the one response to a call, however many attempts the call takes."""

    def __init__(self, receiver: Receiver, dialect: Dialect) -> None:
        self._receiver = receiver
        self._dialect = dialect
        self._buffer = bytearray()
        self._sent_openings: set[object] = set()  # The types of the opening events that were sent.
        self._headers: Mapping[str, str] = {}
        self._stream_started = False
        self._last_write_at = 0.0

    def start_attempt(self, headers: Mapping[str, str]) -> None:
        """Discard the events that were buffered from the previous attempt."""
        self._buffer.clear()
        self._headers = headers

    def add_event(self, event_type: object, event: bytes) -> None:
        """Send an opening event, unless an earlier attempt already sent it. Buffer any other event."""
        if event_type is None and not self._sent_openings:
            self._write(event)  # Some servers send comments as keep-alives before the reply starts.
        elif event_type not in self._dialect.opening_events:
            self._buffer += event
            self.keep_alive()
        elif event_type not in self._sent_openings:
            self._sent_openings.add(event_type)
            self._write(event)

    def keep_alive(self) -> None:
        """Send a keep-alive event if one is due, so that the agent does not time out on a long reply."""
        if self._stream_started and time.monotonic() - self._last_write_at > _KEEP_ALIVE_SECONDS:
            self._write(self._dialect.keep_alive_event)

    def finish_stream(self, last_events: bytes) -> None:
        """Send the buffered events and then `last_events`, and end the stream."""
        self._write(bytes(self._buffer) + last_events)
        self._receiver.end()

    def finish_edited_stream(self, events: list[Json]) -> None:
        """End the stream with these events in place of the buffered ones."""
        self._buffer.clear()
        unsent = []
        for event in events:
            event_type = self._dialect.event_type(event)
            if event_type and event_type not in self._sent_openings:
                unsent.append(sse.encode_event(event))
        self.finish_stream(b"".join(unsent))

    def send_json(self, headers: Mapping[str, str], body: bytes) -> None:
        """Send a reply that is not streamed."""
        if self._stream_started:
            self.send_error("the API streamed one attempt of this call, but did not stream the retry")
        else:
            self._receiver.reply(200, {**_JSON_HEADERS, **headers}, body)

    def send_fault(self, fault: Fault) -> None:
        """Send the error of a failed call, as the upstream worded it if possible.

        Agents act on the exact words. For example, they shorten a prompt that the API says is too long.
        """
        if fault.body and not self._stream_started:
            self._receiver.reply(fault.status, _ERROR_HEADERS, fault.body)
        elif fault.event:
            self._write(fault.event)
            self._receiver.end()
        else:
            self.send_error(fault.cause)

    def send_error(self, reason: str) -> None:
        """Send an error from the gateway itself, as a response or as the last event of a started stream."""
        if self._stream_started:
            self._write(self._dialect.error_event(GATEWAY_ERROR_PREFIX + reason))
            self._receiver.end()
        else:
            send_refusal(self._receiver, self._dialect, 400, reason)

    def _write(self, data: bytes) -> None:
        """Send bytes of the stream. The first write also sends the response's headers."""
        if not self._stream_started:
            self._stream_started = True
            self._receiver.begin({"content-type": "text/event-stream", **self._headers})
        self._last_write_at = time.monotonic()
        self._receiver.write(data)
