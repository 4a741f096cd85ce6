"""Runs a gateway in front of a scripted model, and sends it requests over loopback as an agent does."""

import contextlib
import http.client
import json
import socket
import threading
import time
from urllib.parse import urlsplit

from attrs import frozen

from skilltrial.gateway import Gateway, RetryPolicy, Upstream
from skilltrial.gateway.session import GatewaySession
from support.model_server import KEY, MODEL, ModelServer

_HEADERS = {"connection": "close", "anthropic-version": "2023-06-01"}
FAST_RETRIES = RetryPolicy(first_delay=0.001, max_delay=0.004, quota_wait=0)


@contextlib.contextmanager
def listening(serve):
    """Listen on a loopback port and yield its URL. Each connection goes to `serve`, in its own thread."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def accept():
            with contextlib.suppress(OSError):
                while True:
                    threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            with contextlib.suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)


def sdk_client(session):
    """Return the runner's SDK client for a session. Only a test that calls this imports the large SDK."""
    from skilltrial.models import sdk

    return sdk.connect(session)


def until(condition):
    """Wait until the condition is true, and fail the test after 30 seconds."""
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "the condition did not become true within 30 seconds"
        time.sleep(0.005)


def message(text="Hello", **fields):
    """Return the body of a Messages request with one user turn."""
    return {"model": MODEL, "max_tokens": 64, "messages": [{"role": "user", "content": text}]} | fields


@frozen
class HttpResponse:
    """A response that was read to its end."""

    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        """The parsed body."""
        return json.loads(self.body)

    @property
    def events(self):
        """The parsed events of a streamed body."""
        return [json.loads(line[5:]) for line in self.body.split(b"\n") if line.startswith(b"data:")]


def send(url, body, path="/v1/messages", headers=None, method="POST"):
    """Send a request, with no retries, and return the response before its body is read."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    connection.request(method, path, data, _HEADERS | (headers or {}))
    return connection.getresponse()


def post(url, body, path="/v1/messages", headers=None, method="POST"):
    """Send a request, and return the whole response."""
    with send(url, body, path, headers, method) as response:
        return HttpResponse(response.status, dict(response.headers), response.read())


@frozen
class Rig:
    """A running scripted model, a gateway in front of it, and one session that listens at `url`."""

    server: ModelServer
    gateway: Gateway
    upstream: Upstream
    session: GatewaySession
    url: str
    seen: list  # The prompts that the session passed to `observe`.

    def post(self, body=None, **options):
        """Send a model call to the session. The default body is `message()`."""
        path = "/v1/responses" if self.upstream.api == "responses" else "/v1/messages"
        return post(self.url, message() if body is None else body, **({"path": path} | options))


@contextlib.contextmanager
def rig(
    server=None, *, api="messages", model=MODEL, budget=None, retry_policy=FAST_RETRIES, prefix="", **upstream
):
    """Start a `Rig`. `prefix` is appended to the base URL, and other keywords go to `Upstream`."""
    with server or ModelServer() as running, Gateway(budget, retry_policy=retry_policy) as gateway:
        defaults = {"base_url": running.url + prefix, "credential": KEY, "priced": budget is not None}
        target, seen = Upstream(api, **(defaults | upstream)), []
        with gateway.session(target, model, observe=seen.append) as session, listening(session.serve) as url:
            yield Rig(running, gateway, target, session, url, seen)
