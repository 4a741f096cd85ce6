"""Holds what all model calls of a run share: the budget, the connections and the rate limits."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from skilltrial.errors import UserError
from skilltrial.gateway.accounting.spending import SpendLimit, current_ledger
from skilltrial.gateway.upstream.config import Upstream
from skilltrial.gateway.upstream.retries import RateLimiter, RetryPolicy
from skilltrial_core.records.bundle import Usage

if TYPE_CHECKING:
    from skilltrial.gateway.calls.model_call import UpstreamState
    from skilltrial.gateway.session import GatewaySession


class Gateway:
    """Opens the sessions of one run and enforces one budget across them. It is thread-safe."""

    def __init__(self, budget_usd: float | None = None, *, retry_policy: RetryPolicy | None = None) -> None:
        self._retry_policy = retry_policy or RetryPolicy()
        self._spend_limit = SpendLimit(budget_usd, on_stop=self._wake_waiting_calls)
        self._lock = threading.Lock()
        self._upstreams: dict[Upstream, UpstreamState] = {}
        self._sessions: set[GatewaySession] = set()

    def __enter__(self) -> Gateway:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def session(
        self, upstream: Upstream, model: str, *, observe: Callable[[str], None] | None = None
    ) -> GatewaySession:
        """Open a session that may call only this model.

        `observe` is called with the text of each prompt that the upstream accepted.
        """
        # These are slow to import, and a run that finds all its trials in the store opens no session.
        from skilltrial.gateway.calls.model_call import UpstreamState
        from skilltrial.gateway.session import GatewaySession
        from skilltrial.gateway.upstream.connections import ConnectionPool

        if self._spend_limit.budget is not None and not upstream.has_price(model):
            raise UserError(
                f"--budget cannot be enforced, because no price is known for the model {model}; "
                "run without --budget"
            )
        with self._lock:
            if upstream not in self._upstreams:
                self._upstreams[upstream] = UpstreamState(
                    upstream, ConnectionPool(upstream), self._rate_limiter_for(upstream), self._retry_policy
                )
            session = GatewaySession(
                self._spend_limit,
                self._upstreams[upstream],
                model,
                observe=observe,
                on_close=self._remove_session,
                caller_ledger=current_ledger(),
            )
            self._sessions.add(session)
        return session

    @property
    def spent(self) -> Usage:
        """Return the usage that the upstreams reported for all calls, including failed attempts."""
        return self._spend_limit.spent.usage

    def remaining_budget(self) -> float:
        """Return the dollars left in the budget, or infinity if there is no budget."""
        return self._spend_limit.remaining

    @property
    def stop_reason(self) -> str | None:
        """Return why the gateway makes no more calls, or None while it still makes them."""
        return self._spend_limit.stop_reason

    @property
    def stopped_by_setup(self) -> bool:
        """Return whether the gateway stopped because of the user's configuration, such as a bad key."""
        return self._spend_limit.stopped_by_setup

    def cancel(self) -> None:
        """Refuse new calls, and abort the calls that are in flight."""
        self._spend_limit.stop("the run was interrupted")
        with self._lock:
            sessions = list(self._sessions)
        for session in sessions:
            session.abort(self.stop_reason)

    def close(self) -> None:
        """Close every open session and every connection."""
        with self._lock:
            sessions = list(self._sessions)
            states = list(self._upstreams.values())
        for session in sessions:
            session.close()
        for state in states:
            state.connections.close()

    def _rate_limiter_for(self, upstream: Upstream) -> RateLimiter:
        """Return the rate limiter for an upstream that the run has not used yet.

        All servers on this machine share one limiter, because they would compete for the same cores.
        """
        if upstream.concurrency:
            for other, state in self._upstreams.items():
                if other.concurrency:
                    return state.rate_limiter
        return RateLimiter(upstream.concurrency, self._retry_policy)

    def _remove_session(self, session: GatewaySession) -> None:
        """Forget a session that was closed."""
        with self._lock:
            self._sessions.discard(session)

    def _wake_waiting_calls(self) -> None:
        """Wake every queued call, so that it notices that the run has stopped."""
        with self._lock:
            states = list(self._upstreams.values())
        for state in states:
            state.rate_limiter.wake()
