"""One trial's or one judgement's calls to one model."""

import contextlib
import json
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from skilltrial import limits
from skilltrial.gateway import admission, outlet
from skilltrial.gateway.admission import Refused, Request
from skilltrial.gateway.attempt import Answer, Attempt
from skilltrial.gateway.faults import Fault, Kind
from skilltrial.gateway.ledger import Charge, Ledger, Waits
from skilltrial.gateway.outlet import Outlet, Receiver
from skilltrial.gateway.peer import Peer
from skilltrial.gateway.upstream import Upstream
from skilltrial_core.bundle import Tokens, Usage

if TYPE_CHECKING:
    import anthropic

    from skilltrial.gateway.gateway import Gateway, Route

_CONNECTIONS = 64
_CHARACTERS_A_TOKEN = 3  # on the low side, so that a guess errs toward stopping early
_STALL_SECONDS = 90


class Session:
    def __init__(
        self,
        gateway: "Gateway",
        route: "Route",
        upstream: Upstream,
        model: str,
        observe: Callable[[str], None] | None,
    ) -> None:
        self._gateway, self._route, self._observe = gateway, route, observe
        self.upstream, self.model = upstream, model
        self._ledger, self._waits = Ledger(), Waits()
        self._changed = threading.Condition()
        self._peers: set[Peer] = set()
        self._attempts: dict[Attempt, Request] = {}
        self._aborted = self._closed = self._answered = False
        self._cut_short: str | None = None  # by the run's stop; it stays
        self._lost: dict[int, str] = {}  # to the upstream's faults, until that very conversation is answered
        self._rejected: str | None = None  # through the agent's own doing, until any call is answered

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def usage(self) -> Usage:
        """Without the attempts that failed, so that it is the same as in a run with no fault."""
        return self._ledger.usage

    @property
    def waited(self) -> float:
        """Seconds spent queued, backing off or on attempts that failed, the current wait included."""
        return self._waits.seconds

    @property
    def failure(self) -> str | None:
        """Why a call failed for good, if the agent did not get past it."""
        with self._changed:
            return self._cut_short or next(iter(self._lost.values()), None) or self._stall() or self._rejected

    def _stall(self) -> str | None:
        """An agent that runs out of time while a stream is dead has not failed at its task."""
        heard = [attempt.heard_at for attempt, request in self._attempts.items() if request.streamed]
        if self.upstream.concurrency is None and heard and time.monotonic() - min(heard) > _STALL_SECONDS:
            return f"the API sent nothing for more than {_STALL_SECONDS} seconds"
        return None

    def client(self) -> "anthropic.Anthropic":
        """The SDK, for the runner's own calls. A call that fails for good raises `APIStatusError`."""
        from skilltrial.gateway.client import connect

        return connect(self.call)

    def serve(self, connection: socket.socket) -> None:
        """Answer an agent's requests until it hangs up or the session ends, then close the socket."""
        with connection:
            peer = Peer(connection)
            with self._changed:
                if self._closed or len(self._peers) >= _CONNECTIONS:
                    return
                self._peers.add(peer)
            try:
                while head := peer.request():
                    body = peer.body(head, limits.REQUEST_BYTES)
                    headers: dict[str, str] = {}
                    for raw_name, raw_value in head.headers:
                        name, value = raw_name.decode(), raw_value.decode("latin-1")
                        headers[name] = f"{headers[name]},{value}" if name in headers else value
                    self.call(head.method.decode(), head.target.decode("latin-1"), headers, body, peer, False)
            except Refused as refusal:
                outlet.refuse(peer, refusal.status, str(refusal))
            except OSError:
                pass
            finally:
                with self._changed:
                    self._peers.discard(peer)

    def abort(self) -> None:
        with self._changed:
            self._cut_short = self._cut_short or self._stall()
            self._aborted = True
            for attempt in self._attempts:
                attempt.exchange.abort()
        self._route.pace.wake()

    def close(self) -> None:
        """Abort its calls, and wait until what they cost is counted."""
        self.abort()
        with self._changed:
            self._closed = True
            for peer in self._peers:
                peer.hang_up()
            self._changed.wait_for(lambda: not self._attempts, timeout=2)
        self._gateway.forget(self)

    def call(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes, to: Receiver, trusted: bool
    ) -> None:
        api = self.upstream.api
        try:
            request = admission.admit(api, self.model, method, target, headers, body, trusted=trusted)
        except Refused as refusal:
            # Agents try things on the side, such as a web search. It matters only if nothing else worked.
            if admission.is_model_call(api, method, target) and not self._answered:
                self._rejected = f"the gateway refused a call: {refusal}"
            outlet.refuse(to, refusal.status, str(refusal))
            return
        hold = float("inf") if trusted else self._gateway.patience.hold
        self._relay(request, Outlet(to, api, hold), to.gone)

    def _relay(self, request: Request, out: Outlet, gone: Callable[[], bool]) -> None:
        gateway, pace, patience = self._gateway, self._route.pace, self._gateway.patience
        data = json.dumps(request.body, separators=(",", ":")).encode()
        began = waiting_since = not_before = time.monotonic()
        failures, successes, fault = 0, pace.successes, None
        while self._take_turn(waiting_since, not_before, gone):
            waiting_since = time.monotonic()
            try:
                outcome = self._attempt(request, data, out)
                if isinstance(outcome, Fault) and outcome.kind in (Kind.PASSING, Kind.THROTTLED):
                    # Being throttled while others get through is a queue, not an outage.
                    queueing = outcome.kind is Kind.THROTTLED and pace.successes > successes
                    failures, successes = max(1, failures + (not queueing)), pace.successes
                    self._slow_down(outcome, failures)
                elif isinstance(outcome, Fault) and outcome.kind is not Kind.REQUEST and request.billed:
                    gateway.stop(outcome.cause, by_setup=outcome.kind is Kind.SETUP or not pace.successes)
            finally:
                pace.leave()
            if isinstance(outcome, Answer):
                outcome.deliver()
                return
            fault = outcome
            if self._aborted or gateway.stopped:
                break
            if fault.kind not in (Kind.PASSING, Kind.THROTTLED):
                self._rejected = fault.cause if request.billed else self._rejected
                out.reject(fault)
                return
            allowed = patience.attempts_in_outage if pace.outage else patience.attempts
            if out.committed or failures >= allowed or time.monotonic() - began > patience.longest_wait:
                with self._waits.since(waiting_since):
                    pace.gave_up(successes if not out.committed and request.billed else -1)
                self._lose(request, fault.cause)
                out.fail(fault.cause, retryable=out.committed)
                return
            not_before = time.monotonic() + patience.delay(failures)
        if gateway.stopped:
            self._cut_short = self._cut_short or gateway.stopped
        elif fault and not self._aborted:
            self._lose(request, fault.cause)
        out.fail(gateway.stopped or "the call was given up")

    def _slow_down(self, fault: Fault, failures: int) -> None:
        if fault.retry_after > self._gateway.patience.longest_wait:
            minutes = round(fault.retry_after / 60)
            self._gateway.stop(
                f"{fault.cause}, and asks for a pause of {minutes} minutes; run again after it"
            )
        elif not self._aborted:
            self._route.pace.failed(fault.retry_after, failures)

    def _lose(self, request: Request, cause: str) -> None:
        if request.billed:
            with self._changed:
                self._lost[hash(request.conversation)] = f"a model call failed for good: {cause}"

    def _take_turn(self, waiting_since: float, not_before: float, gone: Callable[[], bool]) -> bool:
        wire, pace, asked_at = self._route.wire, self._route.pace, time.monotonic()

        def given_up() -> bool:
            # A client may close its sending side and still read, so that counts only during a real wait.
            left = time.monotonic() - asked_at > 5 and gone()
            return self._aborted or self._gateway.stopped is not None or left

        with self._waits.since(waiting_since):
            if not wire.ready and not given_up():
                wire.start(pace.wake)
                pace.wait_until(lambda: wire.ready or given_up())
            if wire.problem:
                self._gateway.stop(self.upstream.hide(wire.problem.cause), by_setup=True)
            if not wire.ready or not pace.enter(not_before, given_up):
                return False
            if self._gateway.may_spend():
                return True
            pace.leave()
            return False

    @contextlib.contextmanager
    def _in_flight(self, attempt: Attempt, request: Request) -> Iterator[None]:
        with self._changed:
            self._attempts[attempt] = request
            if self._aborted:
                attempt.exchange.abort()
        try:
            yield
        finally:
            with self._changed:
                del self._attempts[attempt]
                self._changed.notify_all()

    def _attempt(self, request: Request, data: bytes, out: Outlet) -> Answer | Fault:
        attempt = Attempt(self.upstream, self.model, out, proven=self.model in self._route.proven)
        silence = self._gateway.patience.silence * (1 if request.streamed else 2)
        with self._in_flight(attempt, request):
            self._route.wire.send(attempt.exchange, request, data, silence)
            outcome = attempt.read()
            if request.billed and (attempt.accepted or self._aborted):
                self._account(request, attempt, len(data), answered=isinstance(outcome, Answer))
        return outcome

    def _account(self, request: Request, attempt: Attempt, size: int, *, answered: bool) -> None:
        meter, tokens = attempt.meter, attempt.meter.tokens
        model = self.model if self.upstream.priced else None
        charge = Charge(model, tokens, meter.hour_cache_write) if answered or tokens else None
        guess = Tokens(0 if tokens else size // _CHARACTERS_A_TOKEN, meter.characters // _CHARACTERS_A_TOKEN)
        self._gateway.charge(charge, None if answered and tokens else Charge(model, guess))
        if charge and (answered or self._aborted):
            self._ledger.add(charge)
        if answered:
            self._route.proven.add(self.model)
            self._route.pace.succeeded()
            with self._changed:
                self._answered, self._rejected = True, None
                if self._lost:
                    self._lost.pop(hash(request.conversation), None)
        if self._observe and (answered or self._aborted):
            self._observe(request.prompt)
