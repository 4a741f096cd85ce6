"""What all sessions of a run share: the budget, the pace of each upstream, and the reason to stop."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from skilltrial.errors import UserError
from skilltrial.gateway.allowance import Allowance
from skilltrial.gateway.call import Route
from skilltrial.gateway.ledger import Ledger
from skilltrial.gateway.pace import Pace, Patience
from skilltrial.gateway.session import Session
from skilltrial.gateway.upstream import Upstream
from skilltrial.gateway.wire import Wire
from skilltrial_core.records.bundle import Usage

_TAB: ContextVar[Ledger | None] = ContextVar("tab", default=None)


@contextmanager
def on_tab(tab: Ledger) -> Iterator[None]:
    """All that is paid in the sessions that this thread opens meanwhile is also put on the tab."""
    token = _TAB.set(tab)
    try:
        yield
    finally:
        _TAB.reset(token)


def on_the_tab() -> float:
    """The dollars on this thread's tab."""
    return tab.dollars if (tab := _TAB.get()) else 0


class Gateway:
    def __init__(self, budget_usd: float | None = None, *, patience: Patience | None = None) -> None:
        self._patience = patience or Patience()
        self._allowance = Allowance(budget_usd, self._wake)
        self._lock = threading.Lock()
        self._routes: dict[Upstream, Route] = {}
        self._sessions: set[Session] = set()

    def __enter__(self) -> "Gateway":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def session(
        self, upstream: Upstream, model: str, *, observe: Callable[[str], None] | None = None
    ) -> Session:
        budgeted = self._allowance.budget is not None
        if budgeted and not ((tariff := upstream.tariff(model)) and tariff.known):
            raise UserError(f"--budget: no price is known for the model {model}; run it without a budget")
        with self._lock:
            if upstream not in self._routes:
                self._routes[upstream] = Route(upstream, Wire(upstream), self._pace(upstream), self._patience)
            session = Session(
                self._allowance, self._routes[upstream], model, observe, self._forget, _TAB.get()
            )
            self._sessions.add(session)
        return session

    def _pace(self, upstream: Upstream) -> Pace:
        """Servers on this machine take turns: side by side, each would starve the other of its cores."""
        sharing = (route.pace for other, route in self._routes.items() if other.concurrency)
        return (upstream.concurrency and next(sharing, None)) or Pace(upstream.concurrency, self._patience)

    def _forget(self, session: Session) -> None:
        with self._lock:
            self._sessions.discard(session)

    @property
    def spent(self) -> Usage:
        """All that the upstreams reported, failed attempts included."""
        return self._allowance.spent.usage

    def room(self) -> float:
        """Dollars that are left of the budget."""
        return self._allowance.room

    @property
    def stopped(self) -> str | None:
        """Why no more calls are made."""
        return self._allowance.stopped

    @property
    def stopped_by_setup(self) -> bool:
        return self._allowance.stopped_by_setup

    def _wake(self) -> None:
        with self._lock:
            routes = list(self._routes.values())
        for route in routes:
            route.pace.wake()

    def cancel(self) -> None:
        """Stop, and abort the calls in flight too."""
        self._allowance.stop("the run was interrupted")
        with self._lock:
            sessions = list(self._sessions)
        for session in sessions:
            session.abort(self.stopped)

    def close(self) -> None:
        with self._lock:
            sessions, routes = list(self._sessions), list(self._routes.values())
        for session in sessions:
            session.close()
        for route in routes:
            route.wire.close()
