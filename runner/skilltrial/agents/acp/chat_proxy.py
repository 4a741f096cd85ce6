"""Serve the Chat Completions API to an agent, and pass each call on to the gateway in the Messages API."""

import json
import socket
import threading
from typing import TYPE_CHECKING

from skilltrial import limits
from skilltrial.agents.acp import completions
from skilltrial.agents.events import Event, as_text
from skilltrial.gateway import model_names
from skilltrial.gateway.request import RequestRefused
from skilltrial.gateway.server import admission
from skilltrial.gateway.server.client_connection import ClientConnection
from skilltrial.models import ModelClient, ModelError, ModelReply

if TYPE_CHECKING:
    from skilltrial.gateway.session import GatewaySession

_PATH = b"/v1/chat/completions"
_MAX_CONCURRENT_REQUESTS = 8  # each request is held in the runner's memory
_JSON_HEADERS = {"content-type": "application/json"}


class ChatCompletionsProxy:
    """An HTTP server for `POST /v1/chat/completions` that uses one trial's gateway session."""

    def __init__(self, session: "GatewaySession") -> None:
        self._client = ModelClient(session)
        # The Messages API requires `max_tokens`, but a model behind an OpenAI API does not.
        self._needs_max_tokens = model_names.provider_prefix(session.model) != "openai"
        self._slots = threading.Semaphore(_MAX_CONCURRENT_REQUESTS)
        self._thinking_blocks: dict[str, list[Event]] = {}  # by the id of each reply's first tool call

    def serve(self, connection: socket.socket) -> None:
        """Answer the requests on one connection, until it is closed or a request is refused."""
        client = ClientConnection(connection)
        try:
            while head := client.read_request():
                if (head.method, head.target.partition(b"?")[0]) != (b"POST", _PATH):
                    raise RequestRefused(404, f"only POST {_PATH.decode()} reaches the model")
                with self._slots:
                    self._answer(client, _read_json_body(client))
        except RequestRefused as refusal:
            error = {"error": {"message": str(refusal), "type": "gateway_error"}}
            # The gateway has already retried, so the agent's SDK must not.
            headers = _JSON_HEADERS | {"x-should-retry": "false", "connection": "close"}
            client.reply(refusal.status, headers, json.dumps(error).encode())
            client.drain()

    def _answer(self, client: ClientConnection, chat_request: Event) -> None:
        """Translate one request, call the model, and send the translated reply."""
        request = completions.to_messages_request(
            chat_request, self._thinking_blocks, needs_max_tokens=self._needs_max_tokens
        )
        reply = self._call_model(request)
        if calls := reply.tool_calls:
            thinking = [block for block in reply.blocks if as_text(block.get("type")).endswith("thinking")]
            self._thinking_blocks[calls[0]["id"]] = thinking
        completion = completions.to_chat_completion(reply, as_text(chat_request.get("model")))
        if chat_request.get("stream"):
            lines = [*map(json.dumps, completions.to_stream_chunks(completion)), "[DONE]"]
            events = "".join(f"data: {line}\n\n" for line in lines)
            client.reply(200, {"content-type": "text/event-stream"}, events.encode())
        else:
            client.reply(200, _JSON_HEADERS, json.dumps(completion).encode())

    def _call_model(self, body: Event) -> ModelReply:
        """Send a Messages API request through the gateway. Raises `RequestRefused` if the call fails."""
        try:
            # Stream the reply, because a long one that is not streamed would look like a stalled server.
            return self._client.send(body, stream=True)
        except ModelError as error:
            status = error.status if error.status >= 400 else 502
            raise RequestRefused(status, error.server_message or str(error)) from None
        except (ValueError, RecursionError) as error:
            raise RequestRefused(400, f"the request holds a value that is not valid JSON: {error}") from None


def _read_json_body(client: ClientConnection) -> Event:
    """Read and parse a request's JSON body. Raises `RequestRefused` if it is invalid or too large."""
    data = bytearray()
    for chunk in client.read_body():
        data += chunk
        if len(data) > limits.REQUEST_BYTES:
            raise RequestRefused(413, f"the request is over the limit of {limits.REQUEST_BYTES:,} bytes")
    return admission.parse_body(data)
