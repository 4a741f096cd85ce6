"""Tests which faults the gateway retries, and which stop the run."""

import email.utils
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from attrs import evolve

from skilltrial.errors import UserError
from skilltrial.gateway import dialects
from skilltrial.gateway.server import reply_writer
from skilltrial.gateway.upstream import faults
from skilltrial_core.records.bundle import Tokens
from support.gateways import FAST_RETRIES, listening, message, post, rig, sdk_client, send, until
from support.model_server import (
    KEY,
    MODEL,
    TRANSIENT_FAULTS,
    Break,
    Call,
    Drop,
    ModelServer,
    Raw,
    Reply,
    Status,
    flaky,
)


def varying_replies():
    """Return a script whose reply differs on each attempt, as a real model's does."""
    numbers = itertools.count(1)
    return lambda request: Reply(f"attempt {(n := next(numbers))}", [Call("run", {"attempt": n})])


@pytest.mark.parametrize("api", dialects.BY_NAME)
@pytest.mark.parametrize("stream", [False, True])
def test_after_each_transient_fault_the_agent_gets_one_whole_reply_and_a_clean_count(api, stream):
    garbled = Raw([b"data: {nonsense\n\n"])
    for fault in (*TRANSIENT_FAULTS, garbled):
        with rig(ModelServer(varying_replies(), faults=[fault]), api=api) as r:
            answer = r.post(message(stream=stream))
        assert (answer.status, len(r.server.requests), r.session.failure) == (200, 2, None), fault
        assert (r.session.usage.requests, r.session.usage.tokens) == (1, r.server.served), fault
        if stream:
            kinds = [event["type"] for event in answer.events]
            assert kinds.count(kinds[0]) == kinds.count(kinds[-1]) == 1
            assert kinds[-1] in ("message_stop", "response.completed")
            assert b"_000001_" not in answer.body, "a tool call of the broken attempt got through"


def test_the_sdk_reads_a_stream_that_broke_twice_as_its_last_attempt():
    import anthropic

    with rig(ModelServer(varying_replies(), faults=[Break(-1), Break(4, "error")])) as r:
        agent = anthropic.Anthropic(api_key="none", base_url=r.url, max_retries=0)
        with agent.messages.stream(**message()) as stream:
            text, call = stream.get_final_message().content
    assert (text.text, call.input) == ("attempt 3", {"attempt": 3})


def test_two_hundred_trials_with_a_fifth_of_calls_failing_equal_the_clean_run():
    def respond(request):
        text = request.body["messages"][0]["content"]
        return Reply(f"re {text}", tokens=Tokens(len(text), int(text.split()[0]) + 2, 3, 4))

    def run(faults, numbers):
        def trial(number):
            with r.gateway.session(r.upstream, MODEL) as session, listening(session.serve) as url:
                streamed = post(url, message(f"{number} a", stream=True)).events
                whole = post(url, message(f"{number} b")).json
            return streamed[1:], whole["content"], session.usage, session.failure

        with rig(ModelServer(respond, faults=faults)) as r, ThreadPoolExecutor(8) as pool:
            return list(pool.map(trial, numbers)), len(r.server.requests)

    clean, clean_calls = run((), range(25))
    faulty, faulty_calls = run(flaky(0.2, seed=6), [*range(25)] * 8)
    assert faulty == clean * 8
    assert (clean_calls, faulty_calls > 470) == (50, True)


@pytest.mark.parametrize("fault", [Status(429), Status(503), Drop(), Break(2)])
def test_retries_are_bounded_and_then_the_session_has_failed(fault):
    with rig(ModelServer(faults=itertools.repeat(fault))) as r:
        answer = r.post(message(stream=True))
    assert len(r.server.requests) == FAST_RETRIES.attempts
    assert b"invalid_request_error" in answer.body
    assert "failed after all retries" in r.session.failure
    assert (r.session.usage.requests, r.gateway.stop_reason) == (0, None)


def test_an_upstream_that_never_answered_is_given_up_on_quickly_the_second_time():
    with rig(ModelServer(faults=itertools.repeat(Status(500)))) as r:
        r.post()
        r.post()
    assert len(r.server.requests) == FAST_RETRIES.attempts + FAST_RETRIES.attempts_if_down


def test_a_failed_call_is_cleared_only_by_a_reply_to_the_same_conversation():
    with rig(ModelServer(faults=[Status(500)] * FAST_RETRIES.attempts)) as r:
        r.post(message("a subagent's task"))
        r.post(message("going on without it"))
        assert r.session.failure
        r.post(message("a subagent's task", stream=True))
        assert r.session.failure is None


def test_a_request_that_the_api_refuses_is_left_to_the_agent():
    with rig(ModelServer(faults=[Status(400, "prompt is too long")])) as r:
        answer = r.post()
        assert (answer.status, answer.json["error"]["message"]) == (400, "prompt is too long")
        assert "prompt is too long" in r.session.failure
        r.post(message("shorter"))
    assert (r.session.failure, len(r.server.requests)) == (None, 2)


def test_being_throttled_while_others_get_through_uses_up_no_attempts():
    def respond(request):
        if "patient" in request.text and len(r.server.answered) < 2 * FAST_RETRIES.attempts:
            r.post(message("another"))
            return Status(429)
        return "Done."

    with rig(ModelServer(respond)) as r:
        assert r.post(message("patient")).status == 200


def test_retry_after_pauses_every_session_and_counts_as_waited():
    with (
        rig(ModelServer(faults=[Status(429, headers={"retry-after": "600"})])) as r,
        ThreadPoolExecutor() as pool,
    ):
        first = pool.submit(r.post)
        until(lambda: r.server.requests)
        before = r.session.waited_seconds
        until(lambda: r.session.waited_seconds > before + 0.1)
        with r.gateway.session(r.upstream, MODEL) as other:
            second = pool.submit(sdk_client(other).messages.create, **message())
            until(lambda: other.waited_seconds > 0.3)
            assert len(r.server.requests) == 1
            r.gateway.cancel()
            assert (first.result().status, second.exception().status_code) == (400, 400)
    assert r.session.failure == other.failure == "the run was interrupted"


def test_retry_after_is_read_in_all_its_forms():
    date = email.utils.formatdate(time.time() + 1000, usegmt=True)
    assert 900 < faults.retry_after({"retry-after": date}) <= 1000
    assert faults.retry_after({"retry-after": "2.5"}) == 2.5
    assert faults.retry_after({"retry-after-ms": "250", "retry-after": "1"}) == 0.25
    assert {faults.retry_after({"retry-after": odd}) for odd in ("", "-1", "nan", "inf", "soon")} == {0}


def test_a_pause_of_hours_stops_the_run():
    with rig(ModelServer(faults=[Status(429, headers={"retry-after": "7200"})])) as r:
        r.post()
    assert "120 minutes" in r.gateway.stop_reason
    assert not r.gateway.stopped_by_setup


def test_the_time_of_a_failed_attempt_counts_as_waited():
    with rig(
        ModelServer(lambda request: Reply(delay=0.3 * (len(r.server.requests) == 1)), faults=[Break()])
    ) as r:
        r.post()
    assert r.session.waited_seconds >= 0.3


def test_a_silent_stream_is_retried():
    def respond(request):
        return Reply("late", delay=30) if len(r.server.requests) == 1 else "Done."

    with rig(ModelServer(respond), retry_policy=evolve(FAST_RETRIES, read_timeout=0.3)) as r:
        assert r.post(message(stream=True)).events[-1]["type"] == "message_stop"
    assert len(r.server.requests) > 1


def test_a_trial_that_ends_while_the_api_is_silent_reports_a_gateway_failure():
    server = ModelServer(lambda request: Reply(delay=30))
    with (
        rig(server, retry_policy=evolve(FAST_RETRIES, stall_timeout=0.05)) as r,
        ThreadPoolExecutor() as pool,
    ):
        pool.submit(r.post)
        until(lambda: r.session.failure)
        r.session.close()
    assert "sent nothing" in r.session.failure


def test_spent_credit_inside_a_failed_response_stops_the_run():
    with rig(ModelServer(faults=[Raw([FAILED])]), api="responses") as r:
        r.post(message(stream=True))
    assert "credit is spent" in r.gateway.stop_reason
    assert len(r.server.requests) == 1


def test_pings_keep_a_long_reply_alive(monkeypatch):
    monkeypatch.setattr(reply_writer, "_KEEP_ALIVE_SECONDS", 0)
    resume = threading.Event()
    reply = Reply("Hello", pause=lambda kind: kind != "message_stop" or resume.wait(30))
    with rig(ModelServer(lambda request: reply)) as r, send(r.url, message(stream=True)) as response:
        assert [response.readline() for _ in range(4)][-1] == b"event: ping\n"
        resume.set()


def error(status, **fields):
    return Status(status, body={"error": fields})


LOW_CREDIT = "Your credit balance is too low to access the Anthropic API."
USAGE_CAP = "You have reached your specified workspace API usage limits."
FAILED = b'data: {"type": "response.failed", "response": {"error": {"code": "insufficient_quota"}}}\n\n'


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (error(401, type="authentication_error", message="invalid x-api-key"), "refused the key"),
        (error(401, type="invalid_request_error", code="invalid_api_key"), "refused the key"),
        (error(403, type="permission_error"), "refused the key"),
        (error(404, type="not_found_error", message=f"model: {MODEL}"), f"no model {MODEL}"),
        (error(400, type="invalid_request_error", code="model_not_found"), f"no model {MODEL}"),
        (error(400, type="invalid_request_error", message=LOW_CREDIT), "credit is spent"),
        (error(400, type="invalid_request_error", message=USAGE_CAP), "credit is spent"),
        (error(402, type="billing_error"), "credit is spent"),
        (error(429, details={"error_code": "enforced_spend_limit_reached"}), "credit is spent"),
        (error(429, type="insufficient_quota", code="credit_balance_exhausted"), "credit is spent"),
        (Raw([b"<html>Sign in</html>"], "text/html"), "web page"),
    ],
)
def test_a_bad_key_an_unknown_model_or_spent_credit_stops_the_run_at_once(fault, cause):
    with rig(ModelServer(faults=[fault])) as r:
        r.post(message(stream=True))
        with r.gateway.session(r.upstream, MODEL) as other, listening(other.serve) as url:
            refusal = post(url, message())
    assert cause in r.gateway.stop_reason
    assert r.gateway.stop_reason == r.session.failure == other.failure
    assert (len(r.server.requests), r.gateway.stopped_by_setup) == (1, True)
    assert (refusal.status, refusal.headers["x-should-retry"]) == (400, "false")


def test_credit_that_runs_out_midway_is_not_a_set_up_error():
    with rig(ModelServer(faults=[None, Status(400, LOW_CREDIT)])) as r:
        r.post()
        r.post()
    assert (bool(r.gateway.stop_reason), r.gateway.stopped_by_setup) == (True, False)


@pytest.mark.parametrize(
    "fault",
    [
        Status(404, "File not found: file_1"),
        Status(403, "This beta is not enabled"),
        Status(400, f"tools.0.name: '{LOW_CREDIT}' is no valid name"),
        Status(400, "model: Extra inputs are not permitted"),
    ],
)
def test_an_agent_cannot_stop_the_run_by_provoking_an_error(fault):
    with rig(ModelServer(faults=[None, fault])) as r:
        assert [r.post().status for _ in range(3)] == [200, fault.code, 200]


def refuse_to_start():
    raise UserError("no room for the model")


@pytest.mark.parametrize(
    ("upstream", "cause"),
    [
        ({"base_url": "api.example"}, "base URL"),
        ({"base_url": refuse_to_start}, "no room for the model"),
        ({"credential": f"{KEY}\n{KEY}"}, "line break"),
        ({"credential": f"\u201c{KEY}\u201d"}, "invalid character"),
    ],
)
def test_a_set_up_that_cannot_work_stops_the_run_with_its_cause(upstream, cause):
    with rig(**upstream) as r:
        assert r.post().status == 400
    assert cause in r.gateway.stop_reason
    assert (r.gateway.stopped_by_setup, r.server.requests) == (True, [])
