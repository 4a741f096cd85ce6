"""The gateway, a proxy that every model call goes through.

It adds the API key, counts tokens and cost, retries failed calls and enforces the budget. `Gateway` holds the
state of a whole run, and `GatewaySession` serves one trial or one judgement.

A request is read and validated in `server/`, run and retried in `calls/`, sent through `upstream/` and
counted in `accounting/`. `dialects/` describes each API's wire format.
"""

import logging

from skilltrial.gateway.gateway import Gateway
from skilltrial.gateway.upstream.config import Upstream
from skilltrial.gateway.upstream.retries import RetryPolicy

__all__ = ["Gateway", "RetryPolicy", "Upstream"]

# Without any handler, `logging` would print the gateway's errors to stderr.
logging.getLogger(__name__).addHandler(logging.NullHandler())
