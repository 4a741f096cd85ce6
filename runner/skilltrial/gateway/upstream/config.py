"""Describes an upstream: the server that model calls go to, and the credentials that go with them."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, AnyStr

from attrs import evolve, field, frozen

from skilltrial.gateway.accounting.prices import ModelPricing, Price
from skilltrial.gateway.request import ModelRequest, OutgoingRequest
from skilltrial.gateway.upstream.adapter import IncomingReply, ProtocolAdapter

if TYPE_CHECKING:
    from skilltrial.gateway.dialects.protocol import Dialect

# A shorter credential is usually a placeholder such as "none", and redacting it would corrupt replies.
_MIN_SECRET_LENGTH = 8
_REDACTED = "[key hidden]"
_SECRET_HEADER_NAME = re.compile(r"auth|key|token|secret|cookie|password")
_LIST_HEADERS = ("anthropic-beta",)  # The user's value is appended to these, and replaces any other.


def _strip_credential(credential: str | None) -> str | None:
    """Return the credential without surrounding whitespace, or None if it is empty."""
    return (credential or "").strip() or None


@frozen
class Upstream:
    """The address, credentials and settings of one model server."""

    api: str  # A key of `dialects.BY_NAME`.
    base_url: str | Callable[[], str]  # A callable starts a local server and returns its URL.
    credential: str | None = field(repr=False, converter=_strip_credential)
    bearer: bool = False  # The credential is sent as a bearer token.
    priced: bool = True  # False for a local model.
    concurrency: int | None = None  # The most calls at once. It is set only for a local server.
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # The user's, named in lower case.
    other_secrets: tuple[str, ...] = field(default=(), repr=False)
    adapter: ProtocolAdapter | None = None
    price: Price | None = None  # From `--price`.
    may_truncate: bool = True  # False for a server that is known to refuse a prompt that is too long.

    @property
    def dialect(self) -> Dialect:
        """Return the dialect in which callers talk to this upstream."""
        from skilltrial.gateway import dialects  # A run that calls no model does not need them.

        return dialects.BY_NAME[self.api]

    def build_request(self, request: ModelRequest, base_url: str) -> OutgoingRequest:
        """Return the HTTP request for one attempt, with the credential and the user's headers."""
        outgoing = self.dialect.build_request(request, base_url, self.credential, bearer=self.bearer)
        headers = dict(outgoing.headers)
        for name, value in self.headers:
            if name in _LIST_HEADERS and name in headers:
                headers[name] += f",{value}"
            else:
                headers[name] = value
        outgoing = evolve(outgoing, headers=headers)
        return self.adapter.adapt_request(request, outgoing, base_url) if self.adapter else outgoing

    def adapt_reply(
        self, request: ModelRequest, sent: OutgoingRequest, reply: IncomingReply
    ) -> IncomingReply:
        """Return the server's reply in the dialect's format."""
        return self.adapter.adapt_reply(request, sent, reply) if self.adapter else reply

    def pricing(self, model: str) -> ModelPricing | None:
        """Return the model's pricing at this server, or None for a local model."""
        if not self.priced:
            return None
        url = self.base_url if isinstance(self.base_url, str) else None
        return ModelPricing(model, url, self.price)

    def has_price(self, model: str) -> bool:
        """Return whether the cost of calls to this model can be calculated."""
        pricing = self.pricing(model)
        return pricing is not None and pricing.known

    @property
    def secrets(self) -> set[str]:
        """Return every credential that is sent to this server, or used to sign requests for it."""
        secrets = {self.credential, *self.other_secrets}
        for name, value in self.headers:
            if _SECRET_HEADER_NAME.search(name):
                secrets.add(value.removeprefix("Bearer "))
        if self.adapter:
            secrets |= self.adapter.secrets
        return {secret for secret in secrets if secret}

    def redact(self, text: AnyStr) -> AnyStr:
        """Replace each credential in the text with a marker, also where JSON has escaped its slashes."""
        for secret in self.secrets:
            if len(secret) < _MIN_SECRET_LENGTH:
                continue
            for spelling in {secret, secret.replace("/", "\\/")}:
                if isinstance(text, str):
                    text = text.replace(spelling, _REDACTED)
                else:
                    text = text.replace(spelling.encode(errors="replace"), _REDACTED.encode())
        return text

    def redact_short_secrets(self, error_body: bytes) -> bytes:
        """Redact the credentials that are too short for `redact`, where one appears as a whole word.

        This is safe only for error responses, which are never graded. Plain words and numbers are left alone.
        """
        for secret in self.secrets:
            is_word_or_number = secret.isalpha() or not re.search(r"[a-zA-Z]", secret)
            if len(secret) < _MIN_SECRET_LENGTH and not is_word_or_number:
                whole_word = rb"(?<![\w-])" + re.escape(secret.encode(errors="replace")) + rb"(?![\w-])"
                error_body = re.sub(whole_word, _REDACTED.encode(), error_body)
        return error_body
