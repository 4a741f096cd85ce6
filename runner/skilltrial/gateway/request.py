"""Defines a model request as the gateway validated it, and as it is sent to the upstream."""

from collections.abc import Mapping

from attrs import field, frozen

from skilltrial.gateway.lenient_json import Json

GATEWAY_ERROR_PREFIX = "skilltrial gateway: "  # It marks an error message that is not the server's.


class RequestRefused(Exception):
    """The gateway does not forward a request. `status` is the HTTP status that the client gets."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@frozen
class ModelRequest:
    """A validated request, reduced to the headers and fields that may be forwarded."""

    model: str
    path: str
    query: str
    headers: Mapping[str, str]
    body: Json
    data: bytes  # `body`, serialized again so that the upstream's parser cannot read it differently.
    billed: bool  # False for a request that only counts tokens.

    @property
    def streamed(self) -> bool:
        """Return whether the caller asked for the reply as a stream of events."""
        return self.billed and self.body.get("stream") is True


@frozen
class OutgoingRequest:
    """The HTTP POST that one attempt sends, including the credential."""

    url: str
    headers: Mapping[str, str] = field(repr=False)
    data: bytes = field(repr=False)
