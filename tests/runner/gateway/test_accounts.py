"""Tests how the gateway counts tokens, cost and waiting time, and how it enforces the budget."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from attrs import evolve

from skilltrial.errors import UserError
from skilltrial.gateway import Gateway, Upstream
from skilltrial.gateway.accounting import prices, spending, timing
from skilltrial_core.records.bundle import Tokens, Usage
from support.gateways import listening, message, post, rig, sdk_client, send, until
from support.model_server import MODEL, Break, ModelServer, Raw, Reply

ONE_DOLLAR = Tokens(input=100_000, output=180_000)


def events(*payloads):
    return Raw([f"data: {json.dumps(payload)}\n\n".encode() for payload in payloads])


def usage_of(reply, **options):
    with rig(ModelServer(lambda request: reply), **options) as r:
        assert r.post(message(stream=True)).status == 200
    return r.session.usage


def start(**usage):
    return {"type": "message_start", "message": {"usage": usage}}


def delta(**usage):
    return {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}


STOP = {"type": "message_stop"}


def test_later_counts_of_a_stream_replace_earlier_ones():
    reply = events(
        start(input_tokens=5, output_tokens=1, cache_read_input_tokens=70, cache_creation_input_tokens=9),
        delta(output_tokens=10),
        delta(input_tokens=0, output_tokens=25, cache_read_input_tokens=None),
        STOP,
    )
    assert usage_of(reply).tokens == Tokens(5, 25, 70, 9)


def test_the_servers_own_compaction_is_counted():
    steps = [{"type": kind, "input_tokens": 100, "output_tokens": 10} for kind in ("compaction", "message")]
    reply = events(start(), delta(input_tokens=100, output_tokens=10, iterations=steps), STOP)
    assert usage_of(reply).tokens == Tokens(200, 20)


def test_openais_input_is_counted_without_its_cached_part():
    details = {"cached_tokens": 700, "cache_write_tokens": 200}
    usage = {"input_tokens": 1000, "input_tokens_details": details, "output_tokens": 50}
    reply = events({"type": "response.completed", "response": {"usage": usage}})
    assert usage_of(reply, api="responses").tokens == Tokens(100, 50, 700, 200)


def test_unknown_tokens_and_costs_are_none():
    assert usage_of(events(start(), delta(), STOP), priced=True) == Usage(1, None, None)
    assert usage_of(Reply(tokens=ONE_DOLLAR), priced=False) == Usage(1, ONE_DOLLAR, None)
    assert prices.ModelPricing("a-model-of-my-own").cost(ONE_DOLLAR) is None
    assert Gateway().spent == Usage(0, None, None)


def test_each_kind_of_token_has_its_own_price():
    assert prices.ModelPricing(MODEL).cost(Tokens(1000, 1000, 1000, 1000)) == pytest.approx(
        0.001 * (1 + 5 + 0.1 + 1.25)
    )
    hour = {"ephemeral_1h_input_tokens": 1000}
    reply = events(
        start(input_tokens=0, cache_creation_input_tokens=1000, cache_creation=hour), delta(), STOP
    )
    assert usage_of(reply, priced=True).cost_usd == pytest.approx(0.002)


def test_requests_are_priced_one_by_one_since_long_prompts_cost_more():
    model, tokens, ledger = "claude-sonnet-4-5", Tokens(input=150_000), spending.Ledger()
    ledger.add(spending.Charge(prices.ModelPricing(model), tokens))
    ledger.add(spending.Charge(prices.ModelPricing(model), tokens))
    assert ledger.usage.cost_usd == pytest.approx(0.9)


def test_parallel_calls_are_each_counted_once_in_their_own_session():
    with rig() as r, r.gateway.session(r.upstream, MODEL) as idle, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: r.post(message(stream=n % 2 == 0)), range(24)))
    assert r.session.usage == r.gateway.spent == Usage(24, r.server.served)
    assert idle.usage == Usage()


def test_a_failed_attempt_counts_as_spent_but_not_in_the_trials_usage():
    with rig(ModelServer(lambda request: Reply(tokens=ONE_DOLLAR), faults=[Break(-1)]), priced=True) as r:
        r.post(message(stream=True))
    assert (r.session.usage.cost_usd, r.gateway.spent.cost_usd) == (1, 2)


def test_an_agent_that_disconnects_still_pays_for_the_whole_reply():
    resume = threading.Event()
    reply = Reply("Hello", pause=lambda kind: kind == "message_start" or resume.wait(30))
    with rig(ModelServer(lambda request: reply)) as r:
        send(r.url, message(stream=True)).close()
        resume.set()
        until(lambda: r.session.usage.requests)
    assert r.session.usage.tokens == reply.tokens


@pytest.mark.parametrize("how", ["close", "cancel"])
def test_a_call_in_flight_is_aborted_and_what_it_cost_is_counted(how):
    server = ModelServer(lambda request: reply)
    reply = Reply("Hello", pause=lambda kind: kind == "message_start" or server.closing.wait(60))
    with rig(server) as r, send(r.url, message(stream=True)) as response:
        response.readline()
        [upstream_side] = server.sockets
        r.session.close() if how == "close" else r.gateway.cancel()
        assert upstream_side.recv(1) == b""
        r.session.close()
        assert r.session.usage.tokens == r.gateway.spent.tokens == Tokens(11, 1, 400, 90)
        assert r.session.failure == (None if how == "close" else "the run was interrupted")
        assert len(r.seen) == 1


def test_a_closed_session_makes_no_call():
    with rig() as r:
        client = sdk_client(r.session)
    with pytest.raises(Exception, match="cancelled"):
        client.messages.create(**message())
    assert r.server.requests == []


def test_the_budget_holds_across_sessions_and_overshoots_by_the_calls_in_flight_at_most():
    def trial(number):
        with r.gateway.session(r.upstream, MODEL) as session, listening(session.serve) as url:
            statuses = [post(url, message()).status for _ in range(10)]
        return statuses[-1], session.failure

    server = ModelServer(lambda request: Reply(tokens=ONE_DOLLAR))
    with rig(server, budget=5) as r, ThreadPoolExecutor(3) as pool:
        endings = set(pool.map(trial, range(3)))
    assert 5 <= r.gateway.spent.cost_usd == len(server.requests) <= 7
    assert endings == {(400, r.gateway.stop_reason)}
    assert "budget of $5" in r.gateway.stop_reason
    assert not r.gateway.stopped_by_setup


def test_a_run_that_ends_on_its_last_dollar_was_not_stopped():
    with rig(ModelServer(lambda request: Reply(tokens=ONE_DOLLAR)), budget=0.5) as r:
        assert r.post().status == 200
    assert (r.gateway.stop_reason, r.session.failure) == (None, None)


def test_retries_and_replies_without_a_count_count_against_the_budget():
    broken = ModelServer(lambda request: Reply(tokens=ONE_DOLLAR), faults=itertools.repeat(Break(-1)))
    with rig(broken, budget=2) as r:
        r.post(message(stream=True))
    assert len(broken.requests) == 2
    with rig(ModelServer(lambda request: events(start(), delta(), STOP)), budget=0.01) as r:
        assert [r.post(message("word " * 10_000)).status for _ in range(2)] == [200, 400]


@pytest.mark.parametrize(("model", "priced"), [("a-model-of-my-own", True), (MODEL, False)])
def test_a_budget_on_an_unpriced_model_is_refused(model, priced):
    with pytest.raises(UserError, match="no price"):
        Gateway(1).session(Upstream("messages", "http://unused.invalid", None, priced=priced), model)


@pytest.mark.parametrize("credential", [None, "that of another server on this machine"])
def test_calls_beyond_the_concurrency_queue_and_that_counts_as_waited(credential):
    resume = threading.Event()
    server = ModelServer(lambda request: resume.wait(30) and "Done.")
    with rig(server, concurrency=1) as r, ThreadPoolExecutor() as pool:
        first = pool.submit(r.post)
        until(lambda: server.requests)
        waited = r.session.waited_seconds
        upstream = evolve(r.upstream, credential=credential) if credential else r.upstream
        with r.gateway.session(upstream, MODEL) as other, listening(other.serve) as url:
            queued = [pool.submit(post, url, message()) for _ in range(2)]
            until(lambda: other.waited_seconds > 0.2)
            assert (len(server.requests), r.session.waited_seconds) == (1, waited)
            resume.set()
            assert [call.result().status for call in (first, *queued)] == [200] * 3


def test_overlapping_waits_count_once(monkeypatch):
    waits, clock = timing.WaitTimer(), [10]
    monkeypatch.setattr(timing, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    with waits.since(0), waits.since(5):
        assert waits.seconds == 10
    clock[0] = 30
    with waits.since(28):
        assert waits.seconds == 12
    with waits.since(8):
        pass
    assert waits.seconds == 30


def test_a_local_server_starts_once_at_the_first_call_and_that_counts_as_waited():
    starts, resume = [], threading.Event()

    def start_server():
        starts.append(resume.wait(30))
        return r.server.url

    with rig(base_url=start_server) as r, ThreadPoolExecutor() as pool:
        calls = [pool.submit(r.post) for _ in range(3)]
        until(lambda: r.session.waited_seconds > 0.1)
        resume.set()
        assert ([call.result().status for call in calls], starts) == ([200] * 3, [True])


def test_cancel_wakes_a_call_that_waits_for_the_server_to_start():
    with rig(base_url=lambda: r.server.closing.wait(60) and "") as r, ThreadPoolExecutor() as pool:
        call = pool.submit(r.post)
        until(lambda: r.session.waited_seconds)
        r.gateway.cancel()
        assert call.result().status == 400
