"""Serves the model calls of one trial or one judgement, and reports their usage, timing and failures."""

import socket
import threading
import time
from collections.abc import Callable, Mapping

import h11

from skilltrial import limits
from skilltrial.gateway.accounting.spending import Ledger, SpendLimit
from skilltrial.gateway.accounting.timing import AttemptTiming, TimeSpan, WaitTimer
from skilltrial.gateway.calls import parameters
from skilltrial.gateway.calls.attempt import CompletedReply
from skilltrial.gateway.calls.model_call import ModelCall, UpstreamState
from skilltrial.gateway.calls.outcomes import OutcomeTracker
from skilltrial.gateway.calls.reply_check import ModelBehavior, ReplyChecker
from skilltrial.gateway.request import ModelRequest, RequestRefused
from skilltrial.gateway.server import admission
from skilltrial.gateway.server.client_connection import ClientConnection
from skilltrial.gateway.server.reply_writer import CollectedReply, Receiver, ReplyWriter, send_refusal
from skilltrial.gateway.upstream.faults import Fault, FaultKind, log_internal_error
from skilltrial_core.records.bundle import Usage

_MAX_CONNECTIONS = 64


class GatewaySession:
    """Forwards one caller's requests to one model. It is thread-safe.

    An agent's requests come in over sockets, through `serve`. The runner's own come in through `post`.
    """

    def __init__(
        self,
        spend_limit: SpendLimit,
        upstream_state: UpstreamState,
        model: str,
        *,
        observe: Callable[[str], None] | None,
        on_close: Callable[["GatewaySession"], None],
        caller_ledger: Ledger | None,
    ) -> None:
        self.upstream = upstream_state.upstream
        self.model = model
        self.behavior = upstream_state.behaviors.setdefault(model, ModelBehavior())
        self._spend_limit = spend_limit
        self._upstream_state = upstream_state
        self._observe = observe
        self._on_close = on_close
        self._caller_ledger = caller_ledger
        self._dialect = self.upstream.dialect
        self._reply_checker = ReplyChecker(self.upstream, self.behavior)
        self._ledger = Ledger()
        self._waits = WaitTimer()
        self._timings: list[AttemptTiming] = []

        self._lock = threading.Condition()  # Guards the fields below, and is notified when a call ends.
        self._outcomes = OutcomeTracker(self._dialect, self.behavior)
        self._request_bytes: dict[ClientConnection, int] = {}  # The size of each client's open request.
        self._calls: set[ModelCall] = set()
        self._refused_parameters: set[str] = set()
        self._first_prompt_tokens: list[int | None] = []  # It has one item once a prompt was accepted.
        self._closed = False

    def __enter__(self) -> "GatewaySession":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def usage(self) -> Usage:
        """Return the session's usage. Failed attempts are left out, so retries do not change it."""
        return self._ledger.usage

    @property
    def first_prompt_tokens(self) -> int | None:
        """Return the tokens of the first prompt that was accepted, cached or not, or None if unknown."""
        return next(iter(self._first_prompt_tokens), None)

    @property
    def waited_seconds(self) -> float:
        """Return the time spent in the queue, in back-off or on failed attempts, up to now."""
        return self._waits.seconds

    @property
    def wait_spans(self) -> list[TimeSpan]:
        """Return the time spans that `waited_seconds` adds up."""
        return self._waits.spans

    def server_delays(self, grace: float) -> list[TimeSpan]:
        """Return the spans in which the server wrote too slowly, or was silent for over `grace` seconds."""
        now = time.monotonic()
        return [timing.server_delay(grace, now) for timing in list(self._timings)]

    @property
    def silent_seconds(self) -> float:
        """Return the longest time that any call in flight has now gone without output from the model."""
        now = time.monotonic()
        in_flight = [timing for timing in list(self._timings) if timing.ended_at is None]
        return max((now - timing.last_output_at for timing in in_flight), default=0)

    @property
    def ended_at_output_limit(self) -> bool:
        """Return whether the last reply was cut off at the output limit that the agent set."""
        return self._outcomes.ended_at_output_limit

    @property
    def abandoned_call(self) -> str | None:
        """Return a message if the agent stopped waiting for a slow call. Read it after the agent exits."""
        with self._lock:
            return self._outcomes.abandoned_call(self._calls)

    @property
    def failure(self) -> str | None:
        """Return why a model call failed, or None if none failed or the agent recovered from it."""
        with self._lock:
            return self._outcomes.failure or self._stall_message() or self._outcomes.rejection

    def post(self, target: str, headers: Mapping[str, str], body: bytes) -> CollectedReply:
        """Answer a request from the runner itself, without a socket. Call it through `models.ModelClient`."""
        reply = CollectedReply()
        self._handle_request("POST", target, headers, body, reply, trusted=True)
        return reply

    def serve(self, connection: socket.socket) -> None:
        """Answer an agent's requests until it disconnects or the session ends, then close the socket."""
        with connection:
            client = ClientConnection(connection)
            with self._lock:
                if self._closed or len(self._request_bytes) >= _MAX_CONNECTIONS:
                    return
                self._request_bytes[client] = 0
            try:
                while head := client.read_request():
                    self._serve_request(client, head)
            except RequestRefused as refusal:
                send_refusal(client, self._dialect, refusal.status, str(refusal))
                self._reserve_memory(client, 0)
                client.drain()
            except OSError:
                pass  # The agent has disconnected.
            except Exception as error:
                self._record_internal_error(error)
            finally:
                with self._lock:
                    del self._request_bytes[client]

    def abort(self, reason: str | None) -> None:
        """Abort the calls in flight. If there are any, `reason` becomes the session's `failure`."""
        with self._lock:
            if self._calls:
                self._outcomes.record_fatal(reason or self._stall_message())
            for call in self._calls:
                call.abort()
        self._upstream_state.rate_limiter.wake()

    def close(self) -> None:
        """Abort the calls in flight, disconnect the agent, and wait until the calls' cost is counted."""
        with self._lock:
            self._closed = True
            self.abort(None)
            for client in self._request_bytes:
                client.disconnect()
            self._lock.wait_for(lambda: not self._calls, timeout=2)
        self._on_close(self)

    def _serve_request(self, client: ClientConnection, head: h11.Request) -> None:
        """Read the body of one request from an agent, and answer the request."""
        headers: dict[str, str] = {}
        for raw_name, raw_value in head.headers:
            name, value = raw_name.decode(), raw_value.decode("latin-1")
            headers[name] = f"{headers[name]},{value}" if name in headers else value
        self._reserve_memory(client, int(headers.get("content-length", 0)))
        body = bytearray()
        for chunk in client.read_body():
            body += chunk
            self._reserve_memory(client, max(len(body), self._request_bytes[client]))
        method, target = head.method.decode(), head.target.decode("latin-1")
        self._handle_request(method, target, headers, body, client, trusted=False)
        self._reserve_memory(client, 0)

    def _reserve_memory(self, client: ClientConnection, size: int) -> None:
        """Record the size of a client's open request, or raise `RequestRefused` if it is too large.

        The limit applies to all of an agent's open requests together, because they share the runner's memory.
        """
        with self._lock:
            other_requests = sum(self._request_bytes.values()) - self._request_bytes[client]
            if size and other_requests + size > limits.REQUEST_BYTES:
                raise RequestRefused(
                    413, f"the agent's open requests exceed the limit of {limits.REQUEST_BYTES:,} bytes"
                )
            self._request_bytes[client] = size

    def _handle_request(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes | bytearray,
        receiver: Receiver,
        *,
        trusted: bool,
    ) -> None:
        """Validate a request, call the model, and write the reply or an error to `receiver`."""
        writer = ReplyWriter(receiver, self._dialect)
        try:
            request = admission.admit(
                self._dialect, self.model, method, target, headers, body, trusted=trusted
            )
            self._run_call(self._new_call(request, writer, receiver))
        except RequestRefused as refusal:
            if admission.is_model_call(self._dialect, method, target):
                with self._lock:
                    self._outcomes.record_refusal(refusal)
            send_refusal(receiver, self._dialect, refusal.status, str(refusal))
        except Exception as error:
            writer.send_error(self._record_internal_error(error))

    def _new_call(self, request: ModelRequest, writer: ReplyWriter, receiver: Receiver) -> ModelCall:
        """Create the call for a request, without the parameters that the model is known to refuse."""
        refused = parameters.known_to_be_refused(request) | self._refused_parameters
        return ModelCall(
            spend_limit=self._spend_limit,
            upstream_state=self._upstream_state,
            request=parameters.without(request, refused),
            writer=writer,
            reply_checker=self._reply_checker,
            waits=self._waits,
            client_disconnected=receiver.has_disconnected,
            timings=self._timings,
            caller_ledger=self._caller_ledger,
        )

    def _run_call(self, call: ModelCall) -> None:
        """Run a call, record its outcome, and then send the reply or the error to the caller."""
        with self._lock:
            call.aborted = self._closed
            self._calls.add(call)
        try:
            outcome = call.run()
            self._record(call, outcome)
        finally:
            with self._lock:
                self._calls.remove(call)
                self._lock.notify_all()
        # The reply is sent last, so that an agent cannot exit before its last call is counted.
        if isinstance(outcome, CompletedReply):
            outcome.deliver()
        elif outcome and not self._spend_limit.stop_reason:
            call.writer.send_fault(outcome)
        else:
            call.writer.send_error(self._spend_limit.stop_reason or "the call was cancelled")

    def _record(self, call: ModelCall, outcome: CompletedReply | Fault | None) -> None:
        """Record a finished call's cost, its prompt and how it ended."""
        if call.charge:
            self._ledger.add(call.charge)
        if call.accepted and self._observe:
            self._observe(self._dialect.prompt_text(call.request.body))
        abandoned = call.was_abandoned()
        with self._lock:
            if call.accepted and not self._first_prompt_tokens:
                tokens = call.charge.tokens if call.charge else None
                self._first_prompt_tokens.append(tokens.total - tokens.output if tokens else None)
            stop_reason = self._spend_limit.stop_reason
            if abandoned and not stop_reason:
                self._outcomes.record_abandoned(call)
            if isinstance(outcome, CompletedReply):
                if call.request.billed:
                    self._refused_parameters = self._refused_parameters | call.refused_parameters
                    self._outcomes.record_reply(call.request, outcome.checked, abandoned=abandoned)
            elif outcome and outcome.kind is FaultKind.INTERNAL:
                self._outcomes.record_fatal(outcome.cause)
            elif stop_reason and not call.aborted:
                self._outcomes.record_fatal(stop_reason)
            elif outcome and call.request.billed:
                self._outcomes.record_fault(call.request, outcome)

    def _record_internal_error(self, error: Exception) -> str:
        """Log a bug in the gateway, fail the session, and return the message for the caller."""
        cause = log_internal_error(error, self.upstream.redact).cause
        with self._lock:
            self._outcomes.record_fatal(cause)
        return cause

    def _stall_message(self) -> str | None:
        """Return a message if a hosted API has been silent for too long. A local model may be that slow."""
        timeout = self._upstream_state.retry_policy.stall_timeout
        if self.upstream.concurrency is None and self.silent_seconds > timeout:
            return f"the API sent nothing for more than {timeout:g} seconds"
        return None
