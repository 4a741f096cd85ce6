"""Loopback servers that imitate Chat Completions, OpenAI, Bedrock and Vertex, and refuse what they refuse."""

import base64
import contextlib
import functools
import hashlib
import hmac
import json
import re
import struct
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from support import model_formats as formats
from support import model_rules as rules
from support.model_server import Reply, Request, Status


class LoopbackServer:
    """The base class of the servers. A subclass's `answer` returns a status, a content type and a body."""

    def __init__(self, respond=lambda request: "Done."):
        self.respond, self.requests, self.refused = respond, [], []
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def log_message(self, *arguments):
                pass

            def do_POST(self):
                data = self.rfile.read(int(self.headers["content-length"]))
                headers = {name.lower(): value for name, value in self.headers.items()}
                request = Request(self.path, headers, json.loads(data) if data[:1] == b"{" else {}, 0)
                status, kind, body = outer.answer(request, data)
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                self.send_header("content-type", kind)
                self.send_header("content-length", str(len(body)))
                self.end_headers()
                with contextlib.suppress(OSError):
                    self.wfile.write(body)

        self.http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.http.server_port}"

    def __enter__(self):
        threading.Thread(target=self.http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.http.shutdown()
        self.http.server_close()

    def refuse(self, request, error):
        """Record the request as refused, and return a 400 with this error."""
        self.refused.append(request)
        return 400, JSON, {"error": error}

    def claude(self, request, stream):
        """Answer a Messages request. For a streamed call, `stream` encodes the events as the cloud does."""
        body = {name: value for name, value in request.body.items() if not name.startswith("anthropic_")}
        second = request.body["anthropic_version"] == rules.SECOND_VERSION
        if message := rules.messages(body, rules.SECOND_VERSION if second else rules.FIRST_VERSION):
            return self.refuse(request, {"message": message})
        self.requests.append(request)
        reply = self.respond(request)
        if isinstance(reply, Status):
            return reply.code, JSON, reply.body
        if isinstance(reply, tuple):
            return reply
        reply = Reply(reply) if isinstance(reply, str) else reply
        whole, events, request.tokens = formats.message(request, reply, len(self.requests))
        return (200, *stream(events)) if stream else (200, JSON, whole)


JSON = "application/json"
CHAT_KEY = "sk-made-up-for-chat-0123456789"


def completion(content="Done.", finish="stop", usage=None, **message):
    """Return the body of a Chat Completions reply."""
    choice = {
        "index": 0,
        "finish_reason": finish,
        "message": {"role": "assistant", "content": content, **message},
    }
    counts = {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 60}}
    return {"id": "chatcmpl-1", "choices": [choice], "usage": counts if usage is None else usage}


def tool_call(name, arguments, **more):
    """Return a tool call in the format of Chat Completions."""
    return {
        "id": f"call_{name}",
        "type": "function",
        "function": {"name": name, "arguments": arguments},
    } | more


class Chat(LoopbackServer):
    """A server with Chat Completions alone. `respond` gives a completion, its text, or a Status."""

    paths = ("/v1/chat/completions",)

    @property
    def env(self):
        return {"OPENAI_BASE_URL": f"{self.url}/v1", "OPENAI_API_KEY": CHAT_KEY}

    def answer(self, request, data):
        if request.path not in self.paths:
            return 404, JSON, {"error": "no such path"}
        if request.headers.get("authorization") != f"Bearer {CHAT_KEY}":
            return 401, JSON, {"error": {"message": "Incorrect API key", "code": "invalid_api_key"}}
        if error := (rules.responses if request.responses else rules.chat)(request.body):
            return self.refuse(request, error)
        self.requests.append(request)
        reply = self.respond(request)
        if isinstance(reply, Status):
            return reply.code, JSON, reply.body
        if request.responses and not isinstance(reply, dict):
            reply = Reply(reply) if isinstance(reply, str) else reply
            reply, _, request.tokens = formats.response(request, reply, len(self.requests))
        return 200, JSON, completion(reply) if isinstance(reply, str) else reply


class OpenAI(Chat):
    """A server with both of OpenAI's APIs. For Responses, `respond` may give a Reply too."""

    paths = (*Chat.paths, "/v1/responses")


AWS_ID, AWS_SECRET, AWS_SESSION = "AKIAMADEUP0000000000", "made/up/secret/0123456789", "made-up-session-token"
FRAMES = "application/vnd.amazon.eventstream"


def frame(payload, exception=None):
    """Encode an event, or the named exception, as one frame of AWS's binary event stream."""
    names = {":message-type": "event", ":event-type": "chunk"}
    if exception:
        names = {":message-type": "exception", ":exception-type": exception}
    head = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in names.items()
    )
    body = json.dumps(
        payload if exception else {"bytes": base64.b64encode(json.dumps(payload).encode()).decode()}
    )
    prelude = struct.pack(">II", 16 + len(head) + len(body), len(head))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + body.encode()
    return message + struct.pack(">I", zlib.crc32(message))


class Bedrock(LoopbackServer):
    """Imitates Bedrock. It verifies Signature Version 4 itself, without AWS's library."""

    TOKEN = "made-up-bedrock-api-key"

    @property
    def env(self):
        return {
            "ANTHROPIC_BEDROCK_BASE_URL": self.url,
            "AWS_REGION": "eu-west-3",
            "AWS_ACCESS_KEY_ID": AWS_ID,
            "AWS_SECRET_ACCESS_KEY": AWS_SECRET,
            "AWS_SESSION_TOKEN": AWS_SESSION,
            "AWS_BEARER_TOKEN_BEDROCK": "",
        }

    def signed(self, request, data):
        """Return whether the request has a valid signature or the bearer token."""
        given = request.headers.get("authorization", "")
        form = rf"AWS4-HMAC-SHA256 Credential={AWS_ID}/(\d+/eu-west-3/bedrock/aws4_request), "
        form += r"SignedHeaders=(\S+), Signature=(\w+)"
        if not (found := re.fullmatch(form, given)):
            return given == f"Bearer {self.TOKEN}"
        scope, names, signature = found.groups()
        lines = "".join(f"{name}:{' '.join(request.headers[name].split())}\n" for name in names.split(";"))
        canonical = "\n".join(
            ["POST", quote(request.path), "", lines, names, hashlib.sha256(data).hexdigest()]
        )
        digest = hashlib.sha256(canonical.encode()).hexdigest()
        key = f"AWS4{AWS_SECRET}".encode()
        for piece in (
            *scope.split("/"),
            f"AWS4-HMAC-SHA256\n{request.headers['x-amz-date']}\n{scope}\n{digest}",
        ):
            key = hmac.digest(key, piece.encode(), "sha256")
        return key.hex() == signature and request.headers.get("x-amz-security-token") == AWS_SESSION

    def answer(self, request, data):
        if not self.signed(request, data):
            return (
                403,
                JSON,
                {"message": f"The signature does not match: {request.headers.get('x-amz-security-token')}"},
            )
        found = re.fullmatch(
            r"/model/([^/]+)/(invoke|invoke-with-response-stream|count-tokens)", request.path
        )
        if not found:
            return 404, JSON, {"message": "no such operation"}
        if found[2] == "count-tokens":
            return 200, JSON, {"inputTokens": 12}
        body = request.body
        versions = ["bedrock-2023-05-31"]
        if rules.is_newer_claude(found[1]):
            versions.append(rules.SECOND_VERSION)
        if body.get("anthropic_version") not in versions:
            return 400, JSON, {"message": "Invalid API version"}
        if body.keys() & {"model", "stream", "context_management"}:
            return 400, JSON, {"message": "Extra inputs are not permitted"}
        if not all(
            beta.startswith(("interleaved-", "context-1m")) for beta in body.get("anthropic_beta", ())
        ):
            return 400, JSON, {"message": "invalid beta flag"}
        body["model"] = unquote(found[1])

        def stream(events):
            return FRAMES, b"".join(map(frame, events))

        return self.claude(request, None if found[2] == "invoke" else stream)


@functools.cache
def _account_key():
    return rsa.generate_private_key(65537, 2048)


class Vertex(LoopbackServer):
    """Imitates Vertex AI and its token server, which accepts only an assertion that the account signed.

    Its organization policy forbids structured output, as Google's default policy does.
    """

    TOKEN = "ya29.made-up-access-token"

    @property
    def account(self):
        pem = _account_key().private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        who = {"type": "service_account", "client_email": "trials@example.invalid", "project_id": "herons"}
        return json.dumps(who | {"private_key": pem.decode(), "token_uri": f"{self.url}/token"})

    @property
    def env(self):
        return {
            "ANTHROPIC_VERTEX_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_VERTEX_PROJECT_ID": "herons",
            "CLOUD_ML_REGION": "europe-west1",
            "GOOGLE_CREDENTIALS": self.account,
        }

    def answer(self, request, data):
        if request.path == "/token":
            signed, _, signature = parse_qs(data.decode())["assertion"][0].rpartition(".")
            proof = base64.urlsafe_b64decode(signature + "==")
            _account_key().public_key().verify(proof, signed.encode(), padding.PKCS1v15(), hashes.SHA256())
            return 200, JSON, {"access_token": self.TOKEN, "expires_in": 3600}
        if request.headers.get("authorization") != f"Bearer {self.TOKEN}":
            return 401, JSON, [{"error": {"code": 401, "message": "Request had invalid credentials."}}]
        place = "/v1/projects/herons/locations/(?:global|us|eu|europe-west1)/publishers/anthropic/models"
        found = re.fullmatch(rf"{place}/([^/]+):(rawPredict|streamRawPredict)", request.path)
        if (
            not found
            or "model" in request.body
            or request.body.get("anthropic_version") not in ("vertex-2023-10-16", rules.SECOND_VERSION)
            or ("europe-west1" in request.path and rules.is_newer_claude(found[1]))
        ):
            return 404, JSON, [{"error": {"code": 404, "message": "Publisher Model was not found."}}]
        request.body["model"] = unquote(found[1])
        if "format" in request.body.get("output_config", {}):
            message = (
                "Organization Policy constraint constraints/vertexai.allowedPartnerModelFeatures violated."
            )
            return self.refuse(request, {"code": 400, "message": message, "status": "FAILED_PRECONDITION"})

        def stream(events):
            lines = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
            return "text/event-stream", "".join(lines).encode()

        return self.claude(request, None if found[2] == "rawPredict" else stream)
