"""What an upstream's refusal means: try again, stop the run, or leave it to the agent."""

import email.utils
import math
import re
import time
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

from attrs import frozen

from skilltrial.gateway.meter import part
from skilltrial.terminal import one_line

_CREDIT_CODES = {
    "billing_error",
    "enforced_spend_limit_reached",
    "insufficient_quota",
    "billing_hard_limit_reached",
    "billing_not_active",
    "usage_limit_reached",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "project_spend_limit_exceeded",
}
# Matched from the start, since a message may go on to quote what the agent sent.
_CREDIT_WORDS = re.compile(r"your credit balance is too low|you have reached your [\w ]*usage limits", re.I)
_MODEL_WORDS = re.compile(r"model:|invalid model|the (requested )?model \S+ does not exist", re.I)
# An error inside a stream has no status of its own.
_STATUSES = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "request_too_large": 413,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "model_not_found": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}


class Kind(Enum):
    PASSING = auto()
    THROTTLED = auto()
    REQUEST = auto()  # something is wrong with this call alone
    SETUP = auto()
    CREDIT = auto()


@frozen
class Fault:
    kind: Kind
    cause: str
    retry_after: float = 0
    status: int = 400
    body: bytes = b""  # what the upstream said, for the agent
    event: bytes = b""  # the same, if it said it in a stream

    @property
    def passing(self) -> bool:
        return self.kind in (Kind.PASSING, Kind.THROTTLED)


def retry_after(headers: Mapping[str, str]) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(name, "")
        try:
            seconds = float(value) * unit
        except ValueError:
            date = email.utils.parsedate_tz(value)
            if date is None or not 1970 <= date[0] <= 9999:
                continue
            seconds = email.utils.mktime_tz(date) - time.time()
        if math.isfinite(seconds):
            return max(0, seconds)
    return 0


def classify(
    status: int | None,
    headers: Mapping[str, str],
    said: dict[str, Any],
    body: bytes,
    model: str,
    proven: bool,
) -> Fault:
    """`proven`: the model has answered before, so a 403 or a 404 is more likely about this one call."""
    error = part(said, "error") or said
    names = [error.get("code"), part(error, "details").get("error_code"), error.get("type")]
    codes = [name for name in names if isinstance(name, str)]
    message = one_line(str(error.get("message") or body.decode(errors="replace")))[:300]
    status = status or next((_STATUSES[code] for code in codes if code in _STATUSES), 500)
    answer = f"{status}: {message}" if message else str(status)

    if status == 402 or _CREDIT_CODES.intersection(codes) or _CREDIT_WORDS.match(message):
        return Fault(Kind.CREDIT, f"the account's credit is spent ({answer}); add credit, then run again")
    if status == 401 or (status == 403 and not proven):
        return Fault(Kind.SETUP, f"the API refused the key ({answer}); check the key and what it may use")
    if status in (408, 409, 429) or status >= 500:
        kind = Kind.THROTTLED if status in (429, 529) else Kind.PASSING
        return Fault(kind, f"the API answered {answer}", retry_after(headers))
    if "model_not_found" in codes or (not proven and (status == 404 or _MODEL_WORDS.match(message))):
        return Fault(Kind.SETUP, f"the API has no model {model} ({answer}); check its name and the base URL")
    if status < 400:
        return Fault(
            Kind.SETUP, f"the base URL answers {status}, and no redirect is followed; give the API's own"
        )
    return Fault(Kind.REQUEST, f"the API refused a call ({answer})", status=status, body=body)
