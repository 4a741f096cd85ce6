"""Fuzzes the gateway with HTTP requests and event streams that are split and corrupted, from fixed seeds."""

import contextlib
import json
import os
import random
import re
import socket
import threading

import pytest

from skilltrial import limits
from skilltrial.gateway import dialects, sse
from skilltrial.gateway.accounting.meter import ReplyMeter
from skilltrial.gateway.request import RequestRefused
from skilltrial.gateway.server import admission
from skilltrial.gateway.upstream import faults
from support.gateways import message, rig
from support.model_server import MODEL, ModelServer, Raw

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "200"))


def pieces(data, rng):
    cuts = sorted(rng.sample(range(1, len(data)), min(len(data) - 1, rng.choice([0, 3, 40]))))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


def send_raw(session, chunks):
    """Send the chunks and return the response. `serve` runs in this thread, so its errors fail the test."""
    agent_end, gateway_end = socket.socketpair()
    received = bytearray()

    def agent():
        with contextlib.suppress(OSError):
            for chunk in chunks:
                agent_end.sendall(chunk)
            agent_end.shutdown(socket.SHUT_WR)
        with agent_end, contextlib.suppress(OSError):
            while data := agent_end.recv(65536):
                received.extend(data)

    (thread := threading.Thread(target=agent)).start()
    session.serve(gateway_end)
    thread.join()
    return bytes(received)


def statuses(received):
    return [int(status) for status in re.findall(rb"HTTP/1\.1 (\d{3}) ", received)]


HEAD = b"POST /v1/messages HTTP/1.1\r\nHost: gateway\r\n"


def framed(body, rng):
    data = json.dumps(body, ensure_ascii=False).encode()
    if rng.random() < 0.5:
        return HEAD + b"Content-Length: %d\r\n\r\n%b" % (len(data), data)
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces(data, rng))
    return HEAD + b"Transfer-Encoding: chunked\r\n\r\n%b0\r\n\r\n" % chunks


def test_requests_on_one_connection_arrive_whole_however_they_are_cut():
    rng, sent = random.Random(1), []
    with rig() as r:
        for _ in range(ROUNDS // 5):
            bodies = [message(f"é\u2028\r\n{rng.random()}", stream=rng.random() < 0.5) for _ in range(3)]
            data = b"".join(framed(body, rng) for body in bodies)
            assert statuses(send_raw(r.session, pieces(data, rng))) == [200] * 3
            sent += bodies
    assert [request.body for request in r.server.requests] == sent


def garbled(data, rng):
    data = bytearray(data)
    odd = [b"\r\n", b"\n", b"\0", b"\xff", b" ", b":", b"-1", b"9" * 30, b'"', b"{", b"HEAD ", b"null", b""]
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data))
        data[at : at + rng.choice([0, 1, 5])] = rng.choice([*odd, rng.randbytes(1)])
    return bytes(data)


def test_a_garbled_request_never_raises_and_never_reaches_another_model():
    rng, seen = random.Random(2), set()
    with rig() as r:
        for _ in range(ROUNDS * 2):
            data = garbled(framed(message(), rng) + framed(message(), rng), rng)
            seen.update(statuses(send_raw(r.session, pieces(data, rng))))
    assert {200, 400} <= seen <= {200, 400, 404, 413, 501}
    assert {(request.path, request.body["model"]) for request in r.server.requests} == {
        ("/v1/messages", MODEL)
    }


@pytest.mark.parametrize(
    ("chunks", "status"),
    [
        ([HEAD, b"X: ", b"a" * 200_000], 431),
        ([HEAD, b"Content-Length: 99999999999\r\n\r\n"], 413),
        ([HEAD, b"Transfer-Encoding: chunked\r\n\r\n", *[b"10000\r\n%b\r\n" % bytes(65536)] * 80], 413),
        ([HEAD, b"Content-Length: 3000000\r\n\r\n", b"[]," * 1_000_000], 413),
        ([HEAD, b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"], 400),
        ([HEAD, b"Content-Length: 2\r\nContent-Length: 3\r\n\r\n{}"], 400),
    ],
)
def test_an_oversized_or_ambiguous_request_is_refused(chunks, status, monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_BYTES", 4 * limits.MB)
    with rig() as r:
        assert statuses(send_raw(r.session, chunks)) == [status]
    assert r.server.requests == []


def test_open_requests_share_the_size_limit():
    head = HEAD + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % (limits.REQUEST_BYTES - 10)
    agent_end, gateway_end = socket.socketpair()
    with rig() as r, agent_end:
        threading.Thread(target=r.session.serve, args=(gateway_end,)).start()
        agent_end.sendall(head)
        assert statuses(agent_end.recv(100)) == [100]
        assert statuses(send_raw(r.session, [head])) == [413]


def stream(rng):
    end = rng.choice([b"\n", b"\r\n", b"\r"])
    payloads = [{"type": "note", "text": "a\u2028\r\n\n\x85é" * rng.randrange(4)} for _ in range(4)]
    payloads.append({"type": "message_delta", "delta": {"stop_reason": "end_turn"}})
    payloads.append({"type": "message_stop", "usage": {"input_tokens": 3, "output_tokens": 4}})
    data = rng.choice([b"", b"\xef\xbb\xbf"])
    for payload in payloads:
        lines = json.dumps(payload, ensure_ascii=False, indent=rng.choice([None, 1])).encode().split(b"\n")
        data += b"".join(rng.choice([b"data:", b"data: "]) + line + end for line in lines)
        data += rng.choice([b"", b": a comment" + end, b"event: x" + end]) + end
    return data, payloads


def test_events_are_the_same_however_a_stream_is_cut_and_whatever_its_line_ends():
    rng = random.Random(3)
    for _ in range(ROUNDS * 5):
        data, payloads = stream(rng)
        splitter = sse.EventSplitter()
        events = [event for piece in pieces(data, rng) for event in splitter.feed(piece)]
        assert b"".join(events) + splitter.buffer == data
        assert [payload for payload in map(sse.parse_event, events) if payload] == payloads


def test_a_stream_reaches_the_agent_unchanged_however_it_is_cut():
    rng = random.Random(4)
    with rig(ModelServer(lambda request: Raw(pieces(data, rng)))) as r:
        for _ in range(ROUNDS // 5):
            data, _ = stream(rng)
            assert r.post(message(stream=True)).body == data
    assert r.session.usage.tokens.total == 7 * len(r.server.requests)


NAMES = "type message response usage error code details delta input_tokens output_tokens iterations"
NAMES += " input_tokens_details cached_tokens messages input tools content source tool definition environment"


SCALARS = [None, True, -1, 7, 1.5, 10**30, "", "error", "compaction", "url", "\ud800", [], {}]


def random_json(rng, inner):
    """Return a random JSON value. If it is an object or a list, its items are drawn from `inner`."""
    if rng.random() < 0.6:
        return {name: rng.choice(inner) for name in rng.sample(NAMES.split(), 5)}
    return [rng.choice(inner)] if rng.random() < 0.3 else rng.choice(SCALARS)


def test_json_of_any_shape_is_read_without_an_exception():
    rng, inner = random.Random(5), SCALARS
    for _depth in range(3):
        inner = [random_json(rng, inner) for _ in range(ROUNDS * 15)]
    for _ in range(ROUNDS * 3):
        payload, api = (
            {name: random_json(rng, inner) for name in rng.sample(NAMES.split(), 8)},
            rng.choice([*dialects.BY_NAME]),
        )
        dialect = dialects.BY_NAME[api]
        meter = ReplyMeter(dialect)
        meter.add_event(payload)
        assert meter.tokens is None or 0 <= meter.tokens.total < 10**13
        assert faults.classify(rng.choice([None, 400, 500]), {}, payload, b"", MODEL, True).cause
        with contextlib.suppress(RequestRefused):
            data = json.dumps(payload | {"model": MODEL}).encode()
            request = admission.admit(dialect, MODEL, "POST", dialect.paths[0], {}, data, trusted=False)
            assert json.loads(request.data)["model"] == MODEL
            assert isinstance(dialect.prompt_text(request.body), str)
