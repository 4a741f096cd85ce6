"""Decides, from how a session's calls ended, whether a model call spoiled the trial.

A trial that failed because of the API must count as an error, not as a failure of the agent. A failed call
that the agent recovered from, or that did not affect its work, must not count at all.
"""

import time
from collections.abc import Iterable

from skilltrial.gateway.calls.model_call import ModelCall
from skilltrial.gateway.calls.reply_check import REASONING_USED_THE_LIMIT, CheckedReply, ModelBehavior
from skilltrial.gateway.dialects.protocol import Dialect
from skilltrial.gateway.request import ModelRequest, RequestRefused
from skilltrial.gateway.upstream.faults import Fault, FaultKind

_MAX_SIDE_CALL_TOKENS = 1024


class OutcomeTracker:
    """Tracks the outcomes of one session's calls. It is not thread-safe: use it under the session's lock.

    A *side call* is a short call without tools that an agent makes beside its work, for example to get a
    title for the conversation. Only an agent that uses tools in its other calls is assumed to make them.
    """

    def __init__(self, dialect: Dialect, behavior: ModelBehavior) -> None:
        self._dialect = dialect
        self._behavior = behavior
        self.ended_at_output_limit = False
        # Why a request was refused as invalid. Any later reply clears it, because the agent has recovered.
        self.rejection: str | None = None
        self._fatal: str | None = None
        # Calls that failed after all retries, by conversation. Only a reply to the same one clears an entry.
        self._failed_calls: dict[int, str] = {}
        # The failed calls that may be side calls. A side call is not part of the task, and asks for a title,
        # for example.
        self._possible_side_calls: set[int] = set()
        self._abandoned: str | None = None  # The message about a slow call that the agent gave up on.
        self._got_reply = False
        self._last_received_at = 0.0  # When the agent last received a reply.
        self._used_tools = False
        self._got_cut_off_text = False  # A reply was cut off, and seemed to contain no reasoning.

    @property
    def failure(self) -> str | None:
        """Return why a call failed in a way that is not the agent's fault, or None."""
        if self._fatal:
            return self._fatal
        for conversation, message in self._failed_calls.items():
            is_side_call = self._used_tools and conversation in self._possible_side_calls
            if not is_side_call:
                return message
        # A later reply may show that the model reasons without an opening tag, so the text was all reasoning.
        if self._got_cut_off_text and self._behavior.omits_opening_tag:
            return REASONING_USED_THE_LIMIT
        return None

    def abandoned_call(self, calls_in_flight: Iterable[ModelCall]) -> str | None:
        """Return a message if the agent stopped waiting for a slow call and got no reply after it."""
        for call in calls_in_flight:
            if call.is_slow and call.started_at > self._last_received_at:
                return f"the agent exited while a model call was unanswered after {call.seconds:.0f} seconds"
        return self._abandoned

    def record_reply(self, request: ModelRequest, reply: CheckedReply, *, abandoned: bool) -> None:
        """Record a successful call. `abandoned` means that the agent had disconnected before the reply."""
        self._got_reply = True
        self.rejection = None
        self._used_tools |= bool(request.body.get("tools"))
        is_side_call = self._used_tools and self._looks_like_side_call(request)
        if not is_side_call:
            self.ended_at_output_limit = reply.hit_limit
            self._got_cut_off_text |= reply.hit_limit and not reply.has_reasoning
        if not abandoned:
            self._last_received_at = time.monotonic()
            self._abandoned = None
        if self._failed_calls:
            self._failed_calls.pop(self._conversation_key(request), None)

    def record_fault(self, request: ModelRequest, fault: Fault) -> None:
        """Record a call that the upstream refused, or that still failed after all retries."""
        if not fault.retryable:
            self.rejection = fault.cause
            return
        conversation = self._conversation_key(request)
        self._failed_calls[conversation] = f"a model call failed after all retries: {fault.cause}"
        if fault.kind is FaultKind.INCOMPLETE and self._looks_like_side_call(request):
            self._possible_side_calls.add(conversation)

    def record_refusal(self, refusal: RequestRefused) -> None:
        """Record a call that the gateway itself refused.

        Agents try optional features, such as a web search, so a refusal counts only if no call has succeeded.
        """
        if not self._got_reply:
            self.rejection = f"the gateway refused a call: {refusal}"

    def record_abandoned(self, call: ModelCall) -> None:
        """Record that the agent disconnected from a slow call, unless it got another reply meanwhile."""
        if call.started_at > self._last_received_at:
            self._abandoned = f"the agent stopped waiting for a model call after {call.seconds:.0f} seconds"

    def record_fatal(self, message: str | None) -> None:
        """Record a failure that no later reply can clear. The first such message is kept."""
        self._fatal = self._fatal or message

    def _looks_like_side_call(self, request: ModelRequest) -> bool:
        """Return whether a request has no tools and a low output limit, like one that asks for a title."""
        limit = self._dialect.output_limit(request.body)
        return not request.body.get("tools") and limit is not None and limit <= _MAX_SIDE_CALL_TOKENS

    def _conversation_key(self, request: ModelRequest) -> int:
        """Return a key that is the same when an agent sends the same conversation again."""
        return hash(self._dialect.conversation_text(request.body))
