"""Sends requests to an upstream over connections that are reused, and that can be aborted at any moment."""

import contextlib
import os
import queue
import socket
import ssl
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from attrs import frozen

from skilltrial.errors import RunStopped, UserError
from skilltrial.gateway.request import ModelRequest, RequestRefused
from skilltrial.gateway.upstream.adapter import IncomingReply, Resend
from skilltrial.gateway.upstream.config import Upstream
from skilltrial.gateway.upstream.faults import Fault, FaultKind, log_internal_error

_CONNECT_TIMEOUT_SECONDS = 15
_MAX_REPLY_BYTES = 64 * 1024 * 1024
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


@frozen
class ResponseHead:
    """The status and headers of a response."""

    status: int
    headers: Mapping[str, str]


@frozen
class EndOfBody:
    """Marks that a response's body is complete."""


# A response arrives as its head, then chunks of its body, then `EndOfBody`. A `Fault` can end it anywhere.
ResponsePart = ResponseHead | bytes | EndOfBody | Fault


class _AbortableConnection:
    """One HTTP connection. httpx cannot interrupt a read, so this keeps a handle on the socket under it."""

    def __init__(self, tls: ssl.SSLContext | bool, *, use_proxy: bool) -> None:
        import httpx2

        try:
            self.client = httpx2.Client(verify=tls, trust_env=use_proxy, follow_redirects=False)
        except ValueError:  # Its message is not shown, because it quotes the proxy's URL with any password.
            variables = " or ".join(name for name in os.environ if name.upper() in _PROXY_VARIABLES)
            raise UserError(
                f"{variables} is not an http://, https://, socks5:// or socks5h:// URL; correct it"
            ) from None
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None
        self.aborted = False

    def capture_socket(self, step: str, details: dict[str, Any]) -> None:
        """Keep a handle on each socket that httpx connects. This is httpx's `trace` callback."""
        if not step.endswith("connect_tcp.complete"):
            return
        # The socket is duplicated, because starting TLS detaches the original from its file descriptor.
        handle = details["return_value"].get_extra_info("socket").dup()
        handle.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        with self._lock:
            previous, self._socket = self._socket, handle
        if previous:
            previous.close()
        if self.aborted:
            self.abort()

    def abort(self) -> None:
        """Shut the socket down, which interrupts a read in another thread."""
        with self._lock, contextlib.suppress(OSError):
            self.aborted = True
            if self._socket:
                self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Close the client and the duplicated socket."""
        self.client.close()
        with self._lock:
            if self._socket:
                self._socket.close()


class Exchange:
    """One HTTP request and its response.

    A background thread does all the blocking I/O and puts the response on `parts`. The thread that reads
    `parts` can therefore always be interrupted by `abort`.
    """

    def __init__(self) -> None:
        self.parts: queue.SimpleQueue[ResponsePart] = queue.SimpleQueue()
        self.aborted = False
        self._lock = threading.Lock()
        self._connection: _AbortableConnection | None = None

    def set_connection(self, connection: _AbortableConnection | None) -> None:
        """Set the connection that `abort` shuts down."""
        with self._lock:
            self._connection = connection

    def abort(self) -> None:
        """Shut down the connection if it is still in use, and wake the reader with a fault."""
        with self._lock:
            self.aborted = True
            if self._connection:
                self._connection.abort()
        self.parts.put(Fault(FaultKind.TRANSIENT, "the call was aborted"))


class ConnectionPool:
    """The connections to one upstream. It is thread-safe. Call `start_setup` before `send`."""

    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._lock = threading.Lock()
        self._idle: list[_AbortableConnection] = []
        self._closed = False
        self._base_url = ""
        self._tls: ssl.SSLContext | bool = True
        self._setup_thread: threading.Thread | None = None
        self.setup_done = False
        self.setup_error: str | None = None  # A failed set-up is not tried again.

    def start_setup(self, on_done: Callable[[], None]) -> None:
        """Set the pool up in the background, and call `on_done` afterwards. Later calls do nothing.

        For a local model this starts the server, which can take minutes.
        """
        with self._lock:
            if self._setup_thread is None:
                self._setup_thread = threading.Thread(target=self._set_up, args=(on_done,), daemon=True)
                self._setup_thread.start()

    def send(self, exchange: Exchange, request: ModelRequest, read_timeout: float) -> None:
        """Send a request in the background. Its response arrives on `exchange.parts`."""
        arguments = (exchange, request, read_timeout)
        threading.Thread(target=self._run_exchange, args=arguments, daemon=True).start()

    def close(self) -> None:
        """Close the idle connections. One that is in use is closed when its exchange ends."""
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().close()

    def _set_up(self, on_done: Callable[[], None]) -> None:
        """Find and validate the base URL, validate the key, and create the first connection."""
        import httpx2

        base_url = self._upstream.base_url
        credential = self._upstream.credential or ""
        try:
            self._base_url = (base_url() if callable(base_url) else base_url).strip().rstrip("/")
            url = httpx2.URL(self._base_url)
            if url.scheme not in ("http", "https") or not url.host:
                raise UserError("the base URL is not an http:// or https:// URL; correct it")
            if not (credential.isascii() and credential.isprintable()):
                raise UserError("the API key contains a line break or an invalid character; copy it again")
            if url.scheme == "https":
                self._tls = httpx2.create_ssl_context()
            else:  # Loading the trusted certificates takes 30 ms. This context trusts none.
                self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._idle.append(self._new_connection())
        except (UserError, RunStopped) as error:
            self.setup_error = str(error)
        except Exception as error:
            log_internal_error(error, self._upstream.redact)
            self.setup_error = f"the connection to the model could not be set up: {error}"
        self.setup_done = True
        on_done()

    def _new_connection(self) -> _AbortableConnection:
        """Create a connection, which uses the environment's proxy unless the server is on loopback."""
        # A proxy would resolve a loopback address to its own machine, not to this one.
        is_loopback = urlsplit(self._base_url).hostname in _LOOPBACK_HOSTS
        return _AbortableConnection(self._tls, use_proxy=not is_loopback)

    def _run_exchange(self, exchange: Exchange, request: ModelRequest, read_timeout: float) -> None:
        """Run an exchange on a pooled connection, and always end it with `EndOfBody` or a fault."""
        with self._lock:
            connection = self._idle.pop() if self._idle else None
        fault = None
        try:
            connection = connection or self._new_connection()
            exchange.set_connection(connection)
            if not exchange.aborted:
                self._post(exchange, connection, request, read_timeout)
        except Exception as error:
            fault = self._fault_for(error)
        exchange.set_connection(None)
        if connection:
            with self._lock:
                if fault or connection.aborted or self._closed:
                    connection.close()
                else:
                    self._idle.append(connection)
        exchange.parts.put(fault or EndOfBody())

    def _post(
        self, exchange: Exchange, connection: _AbortableConnection, request: ModelRequest, read_timeout: float
    ) -> None:
        """Send the request, and put the response's head and body chunks on the exchange."""
        import httpx2

        timeout = httpx2.Timeout(read_timeout, connect=_CONNECT_TIMEOUT_SECONDS).as_dict()
        outgoing = self._upstream.build_request(request, self._base_url)
        http_request = httpx2.Request(
            "POST",
            outgoing.url,
            headers=outgoing.headers,
            content=outgoing.data,
            extensions={"trace": connection.capture_socket, "timeout": timeout},
        )
        with contextlib.closing(connection.client.send(http_request, stream=True)) as response:
            chunks = _limit_size(response.iter_bytes())
            reply = IncomingReply(response.status_code, dict(response.headers), chunks)
            reply = self._upstream.adapt_reply(request, outgoing, reply)
            exchange.parts.put(ResponseHead(reply.status, reply.headers))
            for chunk in reply.chunks:
                exchange.parts.put(chunk)

    def _fault_for(self, error: Exception) -> Fault:
        """Classify an exception that was raised while a request was sent or its response was read."""
        import httpx2

        if isinstance(error, UserError):
            return Fault(FaultKind.SETUP, str(error))
        if isinstance(error, Resend):
            return Fault(FaultKind.RESEND, f"the API refused a call ({error!s:.300})")
        if isinstance(error, RequestRefused):
            return Fault(FaultKind.BAD_REQUEST, str(error), status=error.status)
        if not isinstance(error, httpx2.HTTPError | httpx2.InvalidURL | OSError | ValueError):
            return log_internal_error(error, self._upstream.redact)
        host = urlsplit(self._base_url).hostname
        detail = str(error) or type(error).__name__
        if "CERTIFICATE_VERIFY_FAILED" in detail:
            return Fault(
                FaultKind.SETUP,
                f"the certificate of {host} is not trusted ({detail}); "
                "set SSL_CERT_FILE to a file that holds its certificate authority",
            )
        return Fault(FaultKind.TRANSIENT, f"the connection to {host} failed ({detail:.300})")


def _limit_size(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the chunks, and raise `ValueError` if together they exceed the size limit for a reply."""
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > _MAX_REPLY_BYTES:
            raise ValueError(f"the reply is longer than {_MAX_REPLY_BYTES:,} bytes")
        yield chunk
