"""Measures the time that counts against an agent's timeout.

Delays that are not the agent's fault do not count: the gateway's queueing and retries, an unusually slow
model server, the simulated user's replies, and pauses of the machine or the container.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

from skilltrial.errors import RunStopped, SandboxError
from skilltrial.gateway.accounting.timing import TimeSpan, WaitTimer, seconds_covered

if TYPE_CHECKING:
    from skilltrial.gateway.session import GatewaySession

# All of these are in seconds.
_PING_INTERVAL = 0.5
_PAUSE_THRESHOLD = 1.5  # a longer gap between two pings means that the machine or the sandbox was paused
_NORMAL_SERVER_DELAY = 5  # a wait for the model up to this length is normal, and counts as the agent's time
_MAX_SILENCE = 90  # a call that has sent nothing for this long is not waited for beyond the timeout
_MAX_TOTAL_SERVER_DELAY = 60  # the trial is given up after more delay than this and than twice the timeout


class AgentClock:
    """The timeout clock of one agent run. Run the agent inside `with clock:`.

    `ping` makes a round trip to the sandbox, over the connection that model calls use. A background thread
    calls it regularly to detect pauses. `user_waits` records when the agent waits for the simulated user.
    """

    def __init__(
        self,
        timeout: float,
        session: GatewaySession | None,
        ping: Callable[[], object],
        user_waits: WaitTimer | None = None,
    ) -> None:
        # Set when the block ends: the duration of the run, without queueing, retries, pauses and the user's
        # replies. Unlike the timeout, it includes the delays of a slow model server.
        self.working_seconds = 0.0
        # Set if the model server was so slow that the run was stopped before the agent's own time was up.
        self.give_up_reason: str | None = None
        self._timeout = timeout
        self._session = session
        self._ping = ping
        self._user_waits = user_waits or WaitTimer()
        self._started_at = self._last_ping_at = time.monotonic()
        self._pauses: list[TimeSpan] = []
        self._finished = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._detect_pauses, name="clock", daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._finished.set()
        elapsed = time.monotonic() - self._started_at
        self.working_seconds = max(0.0, elapsed - seconds_covered(self._waits()))

    def _detect_pauses(self) -> None:
        """Ping the sandbox until the run ends, and record each long gap between two pings as a pause."""
        while not self._finished.wait(_PING_INTERVAL):
            try:
                self._ping()
            except (SandboxError, RunStopped):
                pass  # The agent's own thread gets the same error and reports it.
            finally:
                now = time.monotonic()
                if now - self._last_ping_at > _PAUSE_THRESHOLD:
                    self._pauses.append((self._last_ping_at + _PING_INTERVAL, now))
                self._last_ping_at = now

    def _waits(self) -> list[TimeSpan]:
        """Return the spans of pauses, of the user's replies, and of the gateway's queueing and retries."""
        gateway_waits = self._session.wait_spans if self._session else ()
        return [*self._pauses, *self._user_waits.spans, *gateway_waits]

    def seconds_left(self) -> float:
        """Return how much of the agent's timeout is left, or 0 if the run has been given up."""
        last_ping_at, now, session = self._last_ping_at, time.monotonic(), self._session
        normal_delay = min(_NORMAL_SERVER_DELAY, self._timeout / 4)
        server_delays = session.server_delays(normal_delay) if session else []
        # The time since the last ping does not count yet, because it may turn out to be a pause.
        waits = [*self._waits(), (last_ping_at, now)]
        excluded = seconds_covered([*waits, *server_delays])
        left = self._timeout - (now - self._started_at - excluded)

        if session and left > 0 and not self.give_up_reason:
            # Silence during a pause is not the server's fault, so it counts only from the last pause's end.
            resumed_at = self._pauses[-1][1] if self._pauses else self._started_at
            silence = min(session.silent_seconds, last_ping_at - resumed_at)
            total_delay = excluded - seconds_covered(waits)
            if silence >= max(left, min(_MAX_SILENCE, self._timeout)):
                self.give_up_reason = f"the API sent nothing for {silence:.0f} seconds"
            elif total_delay > max(_MAX_TOTAL_SERVER_DELAY, 2 * self._timeout):
                self.give_up_reason = (
                    f"the API was so slow that it delayed the agent by {total_delay:.0f} seconds"
                )
        return 0 if self.give_up_reason else left
