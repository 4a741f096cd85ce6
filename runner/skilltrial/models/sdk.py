"""Connects the anthropic SDK directly to a gateway session, with no socket between them.

`ModelClient` imports this module only when it makes a call, because importing the SDK takes a second.
"""

import anthropic
import httpx2

from skilltrial.gateway.dialects.messages import API_VERSION
from skilltrial.gateway.session import GatewaySession


def connect(session: GatewaySession) -> anthropic.Anthropic:
    """Return an SDK client whose requests go to the session, whatever the environment variables say."""

    def handle(request: httpx2.Request) -> httpx2.Response:
        """Pass one HTTP request of the SDK to the session, and return the session's response."""
        reply = session.post(request.url.raw_path.decode(), request.headers, request.read())
        return httpx2.Response(reply.status, headers=reply.headers, content=bytes(reply.body))

    client = anthropic.Anthropic(
        api_key="unused",
        base_url="http://gateway.invalid",
        http_client=httpx2.Client(transport=httpx2.MockTransport(handle), trust_env=False),
        max_retries=0,
        timeout=None,
        open_telemetry=False,
    )
    # This sets a private attribute, because the SDK has no option to ignore ANTHROPIC_CUSTOM_HEADERS.
    client._custom_headers = {"anthropic-version": API_VERSION}
    return client
