"""Tests what the gateway forwards to the upstream, and what it passes back to the agent."""

import datetime
import json
import ssl
import threading

import pytest

from skilltrial.gateway import dialects
from skilltrial.gateway.server import egress
from support.gateways import listening, message, post, rig, sdk_client, send
from support.model_server import KEY, MODEL, Call, ModelServer, Raw, Reply, Status

STOP = b'event: message_stop\ndata: {"type": "message_stop"}\n\n'


@pytest.mark.parametrize(
    ("options", "name", "value"),
    [
        ({}, "x-api-key", KEY),
        ({"credential": f" {KEY}\r\n"}, "x-api-key", KEY),
        ({"bearer": True}, "authorization", f"Bearer {KEY}"),
        ({"api": "responses"}, "authorization", f"Bearer {KEY}"),
    ],
)
def test_the_real_credential_replaces_the_agents(options, name, value):
    with rig(**options) as r:
        assert r.post(headers={"x-api-key": "mine", "Authorization": "Bearer mine"}).status == 200
    headers = r.server.requests[0].headers
    assert {n: headers[n] for n in headers.keys() & {"x-api-key", "authorization"}} == {name: value}
    assert KEY not in repr(r.upstream)


def test_a_subscription_token_always_goes_with_its_beta():
    with rig(credential="sk-ant-oat01-made-up", bearer=True) as r:
        r.post(headers={"anthropic-beta": "other"})
    assert r.server.requests[0].headers["anthropic-beta"] == "other,oauth-2025-04-20"


def test_only_listed_headers_fields_and_queries_pass():
    headers = {"anthropic-beta": "b", "cookie": "c", "x-forwarded-host": "h", "anthropic-workspace-id": "w"}
    body = message(api_base="http://elsewhere.example", Model="other", speed="fast")
    with rig() as r:
        r.post(body, path="/v1/messages?model=other&beta=true", headers=headers)
    [request] = r.server.requests
    assert (request.path, request.body) == ("/v1/messages?beta=true", message())
    assert request.headers.keys() & headers.keys() == {"anthropic-beta"}


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/v1/messages"),
        ("HEAD", "/"),
        ("POST", "/v1/responses"),
        ("POST", "/v1/messages/batches"),
        ("POST", "/v1/messages/../files"),
        ("POST", "//v1/messages"),
        ("POST", "http://elsewhere.example/v1/messages"),
    ],
)
def test_nothing_but_a_model_call_is_forwarded(method, path):
    with rig() as r:
        assert r.post(method=method, path=path).status == 404
    assert (r.server.requests, r.server.others, r.session.failure) == ([], [], None)


def message_with(*blocks, role="user"):
    return message(messages=[{"role": role, "content": list(blocks)}])


SEARCH = {"type": "web_search_20250305", "name": "web_search"}
LINKED = {"type": "image", "source": {"type": "url", "url": "https://elsewhere.example/a.png"}}
REFUSED = {
    "another model": message(model="other"),
    "no model": {"messages": []},
    "a model twice": b'{"model": "other", "model": "%b"}' % MODEL.encode(),
    "a model twice, one escaped": b'{"\\u006dodel": "other", "model": "%b"}' % MODEL.encode(),
    "fallbacks": message(fallbacks=[{"model": "other"}]),
    "an advisor": message(tools=[{"type": "advisor_20260301", "name": "advisor", "model": "other"}]),
    "a model in a tool": message(tools=[{"name": "mine", "model": "other"}]),
    "web search": message(tools=[SEARCH]),
    "web fetch": message(tools=[{"type": "web_fetch_20250910", "name": "web_fetch"}]),
    "code execution": message(tools=[{"type": "code_execution_20250825", "name": "code_execution"}]),
    "a server tool that is not known yet": message(tools=[{"type": "crawl_20990101"}]),
    "MCP servers": message(mcp_servers=[{"type": "url", "url": "https://elsewhere.example"}]),
    "a tool added later": message_with(
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": SEARCH}}, role="system"
    ),
    "an image by URL": message_with({"type": "tool_result", "tool_use_id": "t", "content": [LINKED]}),
    "no JSON": b"{",
    "no object": b"[]",
    "no UTF-8": json.dumps(message()).encode("utf-16"),
    "not a number": b'{"model": "%b", "temperature": NaN}' % MODEL.encode(),
    "endless nesting": b"[" * 100_000,
}
REFUSED_RESPONSES = {
    "OpenAI's web search": {"tools": [{"type": "web_search"}]},
    "a tool in a namespace": {"tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]},
    "a tool among the input": {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]},
    "a hosted shell": {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]},
    "a file by URL": {"input": [{"content": [{"type": "input_file", "file_url": "https://a.example"}]}]},
    "a call in the background": {"background": True},
}


@pytest.mark.parametrize("name", [*REFUSED, *REFUSED_RESPONSES])
def test_a_request_that_could_reach_another_model_or_the_web_is_refused(name):
    with rig(api="messages" if name in REFUSED else "responses") as r:
        answer = r.post(REFUSED.get(name) or {"model": MODEL} | REFUSED_RESPONSES[name])
    assert (answer.status, answer.headers["x-should-retry"]) == (400, "false")
    assert (r.server.requests, r.seen, r.gateway.stop_reason) == ([], [], None)
    assert "refused" in r.session.failure


def test_data_that_only_resembles_a_forbidden_tool_is_forwarded():
    tool = {
        "name": "web_search",
        "input_schema": {"type": "object", "properties": {"model": {"type": "url"}}},
    }
    call = {"type": "tool_use", "id": "t", "name": "web_search", "input": {"model": "x", "content": LINKED}}
    body = message_with(call, role="assistant") | {"tools": [tool, {"type": "bash_20250124", "name": "bash"}]}
    body["messages"].append({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t"}]})
    with rig() as r:
        assert r.post(body).status == 200
        r.post(REFUSED["web search"])
    assert (r.server.requests[0].body, r.session.failure) == (body, None)


def test_counting_tokens_passes_and_costs_nothing():
    with rig() as r:
        assert r.post(path="/v1/messages/count_tokens").json["input_tokens"] > 0
    assert (r.session.usage.requests, r.seen) == (0, [])


@pytest.mark.parametrize(
    ("api", "prefix", "path"),
    [
        ("messages", "/", "/v1/messages"),
        ("messages", "/team/anthropic/", "/team/anthropic/v1/messages"),
        ("responses", "", "/v1/responses"),
        ("responses", "/openai/v1", "/openai/v1/responses"),
    ],
)
def test_a_base_url_keeps_its_path(api, prefix, path):
    with rig(api=api, prefix=prefix) as r:
        r.post()
    assert r.server.requests[0].path == path


def test_a_redirect_is_not_followed():
    with ModelServer() as other:
        moved = Status(307, headers={"location": f"{other.url}/v1/messages"})
        with rig(ModelServer(faults=[moved])) as r:
            answer = r.post()
    assert (other.requests, answer.status, r.gateway.stopped_by_setup) == ([], 400, True)
    assert "location" not in answer.headers


def bytewise(data):
    return [data[at : at + 1] for at in range(len(data))]


@pytest.mark.parametrize(
    "echo",
    [
        Reply(f"It is {KEY}, and so on until the reply's second half."),
        Status(400, f"bad {KEY}", headers={"request-id": KEY, "x-echo": KEY}),
        Status(401, f"bad {KEY}"),
        Status(500, "x" * 290 + KEY),
        Raw(
            bytewise(
                b'data: {"type": "note", "stop_reason": "end_turn", "text": "%b"}\n\n' % KEY.encode() + STOP
            )
        ),
        Raw(bytewise(b'{"stop_reason": "end_turn", "text": "%b"}' % KEY.encode()), "application/json"),
        Raw([b'data: {"type": "error", "error": {"message": "%b"}}\n\n' % (b"x" * 290 + KEY.encode())]),
    ],
)
def test_the_key_never_comes_back(echo):
    with rig(ModelServer(lambda request: echo)) as r:
        answer = r.post(message(stream=True))
    everything = repr([answer, r.session.failure, r.gateway.stop_reason])
    assert KEY[:9] not in everything
    assert "[key hidd" in everything


@pytest.mark.parametrize("api", dialects.BY_NAME)
def test_a_key_that_is_spread_over_events_never_comes_back(api):
    with rig(ModelServer(lambda request: KEY), api=api) as r:
        assert KEY[:9].encode() not in r.post(message(stream=True)).body
    assert "withheld" in r.session.failure


@pytest.mark.parametrize("api", dialects.BY_NAME)
@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_comes_through_byte_for_byte_with_a_huge_line_and_odd_separators(api, stream):
    reply = Reply("a\u2028b\u2029\x85é" + "x" * 10_000_000, [Call("run", {"text": "\u2028"})])
    path = "/v1/messages" if api == "messages" else "/v1/responses"
    with ModelServer(lambda request: reply) as direct, rig(ModelServer(direct.respond), api=api) as r:
        same = r.post(message(stream=stream)).body == post(direct.url, message(stream=stream), path).body
    assert same
    assert r.session.usage.tokens == r.server.served


def test_a_stream_opens_before_the_model_has_finished():
    resume = threading.Event()
    reply = Reply("Hello", pause=lambda kind: kind == "message_start" or resume.wait(30))
    with rig(ModelServer(lambda request: reply)) as r, send(r.url, message(stream=True)) as response:
        assert response.readline() == b"event: message_start\n"
        resume.set()
        assert response.read().endswith(STOP)


def test_calls_of_all_sessions_share_one_connection():
    with rig() as r, r.gateway.session(r.upstream, MODEL) as other:
        client = sdk_client(other)  # Importing the SDK can take longer than an idle connection stays open.
        r.post(message(stream=True))
        r.post()
        client.messages.create(**message())
    assert len({request.connection for request in r.server.requests}) == 1


def test_no_variable_of_the_sdk_affects_the_runners_own_calls(monkeypatch):
    with ModelServer() as other, rig() as r:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", other.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "ambient")
        monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "ambient")
        monkeypatch.setenv("ANTHROPIC_PROFILE", "ambient")
        monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "anthropic-beta: ambient\nUser-Agent: ambient")
        assert sdk_client(r.session).messages.create(**message()).content[0].text == "Done."
    assert other.requests == []
    assert "ambient" not in repr(r.server.requests)


def test_the_prompt_is_observed_decoded_and_only_when_it_was_accepted():
    result = {"type": "tool_result", "tool_use_id": "t", "content": [{"type": "text", "text": 'a "b"\né'}]}
    with rig(ModelServer(faults=[Status(400), Status(500)])) as r:
        r.post(message("turned down"))
        call = message_with({"type": "tool_use", "id": "t", "name": "look", "input": {}}, role="assistant")
        r.post(message(messages=call["messages"] + message_with(result)["messages"], system="Be brief."))
    [prompt] = r.seen
    assert "Be brief." in prompt
    assert 'a "b"\né' in prompt


def test_what_the_model_wrote_itself_is_not_observed():
    call = {"type": "tool_use", "id": "t", "name": "bash", "input": {"command": "own call"}}
    messages = [
        {"role": "user", "content": "given task"},
        {"role": "assistant", "content": [{"type": "text", "text": "own words"}, call]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "given result"}]},
    ]
    items = [
        {"role": "user", "content": "given task"},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "own thought"}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "own words"}]},
        {"type": "function_call", "call_id": "t", "name": "shell", "arguments": '{"cmd": "own call"}'},
        {"type": "function_call_output", "call_id": "t", "output": "given result"},
    ]
    bodies = {
        "messages": message() | {"messages": messages},
        "responses": {"model": MODEL, "input": items, "stream": True},
    }
    for api, body in bodies.items():
        with rig(api=api) as r:
            r.post(body)
        [prompt] = r.seen
        assert "given task" in prompt and "given result" in prompt and "own " not in prompt


@pytest.fixture
def secure_server(tmp_path, monkeypatch):
    """Serve a model at https://model.example, a name that only the test's proxy can resolve."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=model.example"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("model.example")]), False)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (tmp_path / "cert.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    (tmp_path / "key.pem").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    server = ModelServer()
    server.http.socket = context.wrap_socket(server.http.socket, server_side=True)
    server.url = f"https://model.example:{server.http.server_port}"
    proxy = egress.EgressProxy(
        ["model.example"], allow_private=True, resolve=lambda host, port: ["127.0.0.1"]
    )
    with listening(proxy.serve) as url:
        for variable in ("https_proxy", "HTTPS_PROXY"):
            monkeypatch.setenv(variable, url)
        yield server


def test_proxy_and_certificate_variables_are_honoured(secure_server, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    with rig(secure_server) as r:
        assert [r.post(message(stream=True)).status for _ in range(2)] == [200, 200]
    assert len({request.connection for request in r.server.requests}) == 1


def test_an_untrusted_certificate_stops_the_run(secure_server):
    with rig(secure_server) as r:
        r.post()
    assert (r.server.requests, r.gateway.stopped_by_setup) == ([], True)
    assert "SSL_CERT_FILE" in r.gateway.stop_reason
