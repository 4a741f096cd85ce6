"""The anthropic SDK, wired to a session with no socket between them."""

from collections.abc import Callable, Mapping

import anthropic
import httpx2

from skilltrial.gateway.outlet import Receiver

Call = Callable[[str, str, Mapping[str, str], bytes, Receiver, bool], None]


class _Collected:
    def __init__(self) -> None:
        self.status = 200
        self.headers: Mapping[str, str] = {}
        self.body = bytearray()

    def reply(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        self.status, self.headers, self.body = status, headers, bytearray(body)

    def begin(self, headers: Mapping[str, str]) -> None:
        self.headers = headers

    def write(self, data: bytes) -> None:
        self.body += data

    def end(self) -> None:
        pass

    def gone(self) -> bool:
        return False


class _Transport(httpx2.BaseTransport):
    def __init__(self, call: Call) -> None:
        self._call = call

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        reply = _Collected()
        self._call(
            request.method, request.url.raw_path.decode(), request.headers, request.read(), reply, True
        )
        return httpx2.Response(reply.status, headers=reply.headers, content=bytes(reply.body))


class _Client(anthropic.Anthropic):
    @property
    def default_headers(self) -> dict[str, str | anthropic.Omit]:
        """In place of the SDK's, which take in ANTHROPIC_CUSTOM_HEADERS."""
        return {"X-Api-Key": "unused", "User-Agent": self.user_agent, "Content-Type": "application/json"}


def connect(call: Call) -> anthropic.Anthropic:
    return _Client(
        api_key="unused",
        base_url="http://gateway.invalid",
        http_client=httpx2.Client(transport=_Transport(call), trust_env=False),
        max_retries=0,
        timeout=None,
        open_telemetry=False,
    )
