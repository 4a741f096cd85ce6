"""Makes the runner's own model calls through a gateway session, in the Messages API for every provider."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from attrs import evolve, frozen

from skilltrial.gateway.lenient_json import Json, as_objects, get_object
from skilltrial.gateway.request import GATEWAY_ERROR_PREFIX

if TYPE_CHECKING:
    import anthropic

    from skilltrial.gateway.session import GatewaySession

_INVALID_REQUEST_STATUSES = (400, 422)


class ModelError(Exception):
    """The call failed. The gateway has already retried it, so asking again would not help."""

    def __init__(self, cause: str, status: int = 502, server_message: str | None = None) -> None:
        super().__init__(cause)
        self.status = status
        self.server_message = server_message  # It is set only if the server itself refused the request.


class BadReply(Exception):
    """The model answered, but not in a form that can be used. Asking again may help."""


@frozen
class ModelReply:
    """A reply that is complete, or that reached the request's `max_tokens`. Any other is a `ModelError`."""

    blocks: list[Json]  # Blank text blocks are removed, because the API refuses them in a later request.
    stop_reason: str
    usage: Json

    @property
    def text(self) -> str:
        """Return the answer, without the reasoning."""
        return "".join(block["text"] for block in self.blocks if block.get("type") == "text")

    @property
    def tool_calls(self) -> list[Json]:
        """Return the `tool_use` blocks."""
        return [block for block in self.blocks if block.get("type") == "tool_use"]

    @property
    def hit_limit(self) -> bool:
        """Return whether the reply was cut off at the request's `max_tokens`."""
        return self.stop_reason == "max_tokens"


def object_schema(properties: Mapping[str, object]) -> Json:
    """Return the JSON Schema of an object with all of these fields and no others."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


class ModelClient:
    """Calls the session's model. Every method raises `ModelError` if the call fails."""

    def __init__(self, session: GatewaySession) -> None:
        self._session = session

    @cached_property
    def _sdk(self) -> anthropic.Anthropic:
        """Return the SDK client for the session. It is created on first use, because its import is slow."""
        from skilltrial.models import sdk

        return sdk.connect(self._session)

    def send(self, request: Json, *, stream: bool = False) -> ModelReply:
        """Send the body of a Messages request, and return the reply.

        Use `stream` for a long reply, so that the gateway can tell a slow model from a stalled one.
        """
        import anthropic

        # The SDK's required arguments are placeholders, which the body replaces or removes.
        body = {"model": self._session.model, "max_tokens": anthropic.omit, **request}
        arguments: dict[str, Any] = {"model": "", "max_tokens": 1, "messages": [], "extra_body": body}
        try:
            if stream:
                with self._sdk.messages.stream(**arguments) as events:
                    return _parse_reply(events.get_final_message().to_dict(warnings=False))
            response = self._sdk.messages.with_raw_response.create(timeout=None, **arguments)
            return _parse_reply(response.http_response.json())
        except anthropic.APIStatusError as error:
            message = str(get_object(error.body, "error").get("message") or error.message)
            if message.startswith(GATEWAY_ERROR_PREFIX):
                raise ModelError(message, error.status_code) from None
            raise ModelError(self._session.failure or message, error.status_code, message) from None
        except anthropic.APIError as error:
            raise ModelError(self._session.failure or error.message) from None

    def ask_for_json(
        self, system: str, content: str | Sequence[object], schema: Json, max_tokens: int
    ) -> str:
        """Return the text of a reply that should fit the schema. Raises `BadReply` if it was cut off.

        Many servers refuse structured output, each with a different error. So any refused request is sent
        again without the schema, which means that `system` must describe the schema too.
        """
        request = {
            "max_tokens": max_tokens,
            "system": system,
            "messages": [{"role": "user", "content": content}],
        }
        behavior = self._session.behavior
        reply = None if behavior.refuses_structured_output else self._send_with_schema(request, schema)
        if reply is None:
            reply = self.send(request)
            behavior.refuses_structured_output = True
        if reply.hit_limit:
            raise BadReply(f"it was cut off at the limit of {max_tokens:,} tokens")
        return reply.text

    def _send_with_schema(self, request: Json, schema: Json) -> ModelReply | None:
        """Send the request with structured output. Return None if the server refuses the request."""
        try:
            return self.send(
                request | {"output_config": {"format": {"type": "json_schema", "schema": schema}}}
            )
        except ModelError as error:
            if error.server_message is None or error.status not in _INVALID_REQUEST_STATUSES:
                raise
            return None

    def complete(
        self, system: str, message: str, opening: str, max_tokens: int, temperature: float
    ) -> ModelReply:
        """Prefill the model's reply with `opening`, and return the rest of the reply.

        This is for the local models, whose server enforces no schema. Newer hosted models refuse a prefill.
        """
        turns = [{"role": "user", "content": message}, {"role": "assistant", "content": opening}]
        reply = self.send(
            {"max_tokens": max_tokens, "system": system, "messages": turns, "temperature": temperature}
        )
        return evolve(reply, blocks=[{"type": "text", "text": reply.text.removeprefix(opening)}])

    def check_tool_use(self) -> None:
        """Make one short call that offers a tool, in the dialect that the session's agent would use."""
        dialect = self._session.upstream.dialect
        body = dialect.probe_body(self._session.model)
        self._session.post(dialect.paths[0], {}, json.dumps(body).encode())
        if self._session.failure or not self._session.usage.requests:
            raise ModelError(self._session.failure or "the test call was refused")


def _parse_reply(message: Json) -> ModelReply:
    """Parse a reply, and validate its shape, which the SDK does not do."""
    if not isinstance(message.get("content"), list):
        raise ModelError("the reply is not in the format of the Messages API")
    blocks = [block for block in as_objects(message["content"]) if not _is_blank_text(block)]
    return ModelReply(blocks, str(message.get("stop_reason")), get_object(message, "usage"))


def _is_blank_text(block: Json) -> bool:
    """Return whether a content block is a text block with no text or only whitespace."""
    text = block.get("text")
    return block.get("type") == "text" and not (isinstance(text, str) and text.strip())
