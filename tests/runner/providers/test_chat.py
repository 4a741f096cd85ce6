"""Tests `openai:NAME` on a server that has only Chat Completions."""

import json

import pytest

from skilltrial.models import ModelClient, object_schema
from skilltrial_core.records.bundle import Tokens
from support.gateways import sdk_client
from support.model_access import model_session
from support.model_clouds import CHAT_KEY, Chat, completion, tool_call
from support.model_server import Status
from support.trials import hello_repo

MODEL = "openai:qwen3:8b"
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
AS_URL = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
TOOL = {"name": "look", "description": "Look.", "input_schema": {"type": "object"}}
AT_LIMIT = {"prompt_tokens": 100, "completion_tokens": 64}


def exchange(reply="Done.", **fields):
    with Chat(lambda request: reply) as server, model_session(MODEL, server.env) as harness:
        return harness.ask(**fields), server.requests, harness


def test_a_conversation_with_tools_and_pictures_arrives_in_the_form_of_chat_completions():
    result = {
        "type": "tool_result",
        "tool_use_id": "c1",
        "content": [{"type": "text", "text": "a pond"}, PICTURE],
    }
    _, [sent], _ = exchange(
        system=[{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        tools=[TOOL],
        tool_choice={"type": "any"},
        stop_sequences=["END"],
        thinking={"type": "adaptive"},
        messages=[
            {"role": "user", "content": [{"type": "text", "text": "What is this?"}, PICTURE]},
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c1", "name": "look", "input": {"at": "é"}}],
            },
            {"role": "user", "content": [result]},
        ],
    )
    assert sent.body == {
        "model": "qwen3:8b",
        "max_tokens": 64,
        "stop": ["END"],
        "tool_choice": "required",
        "tools": [
            {
                "type": "function",
                "function": {"name": "look", "description": "Look.", "parameters": {"type": "object"}},
            }
        ],
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "What is this?"}, AS_URL]},
            {"role": "assistant", "content": None, "tool_calls": [tool_call("look", '{"at": "é"}', id="c1")]},
            {"role": "tool", "tool_call_id": "c1", "content": "a pond"},
            {"role": "user", "content": [AS_URL]},
        ],
    }
    assert not [name for name in sent.headers if "anthropic" in name or name == "x-api-key"]


def test_the_sdk_reads_a_tool_call_whole_or_streamed_and_its_reasoning_goes_back():
    call = tool_call("look", '{"at": "pond"}', extra_content={"signature": "s"})
    reply = completion("\n\nLooking.", tool_calls=[call], reasoning_content="why")
    body = {"model": MODEL, "max_tokens": 64, "messages": [{"role": "user", "content": "Hi"}]}
    with (
        Chat(lambda request: reply) as server,
        model_session(MODEL, server.env) as harness,
        sdk_client(harness.session) as client,
    ):
        whole = client.messages.create(**body)
        body["messages"].append({"role": "assistant", "content": whole.to_dict()["content"]})
        with client.messages.stream(**body) as stream:
            streamed = stream.get_final_message()
    for message in (whole, streamed):
        _, text, used = message.content
        assert (text.text, used.input, message.stop_reason) == ("Looking.", {"at": "pond"}, "tool_use")
    back = server.requests[1].body["messages"][1]
    assert (back["reasoning_content"], back["tool_calls"]) == ("why", [call])
    assert harness.session.usage.tokens == Tokens(input=80, output=14, cache_read=120)


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [({"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 40}, Tokens(10, 30)), ({}, None)],
)
def test_reasoning_in_the_total_is_counted_and_a_missing_count_is_not_zero(usage, tokens):
    assert exchange(completion(usage=usage))[2].session.usage.tokens == tokens


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (completion(finish="length"), "cut the reply off after 7 tokens"),
        (completion(finish="content_filter"), "'refusal'"),
        (completion(None, refusal="No."), "'refusal'"),
        (completion(finish="abort"), "'abort'"),
        (completion(finish="insufficient_system_resource"), "'insufficient_system_resource'"),
        (completion(finish=None), "missing"),
        (completion("", "length", AT_LIMIT, reasoning="Hm. " * 60), "for reasoning"),
        (completion("Two", "length", AT_LIMIT, reasoning_content="Hm. " * 60), "for reasoning"),
        (completion("<think>Hm, is it good", "length", AT_LIMIT), "for reasoning"),
    ],
)
def test_a_reply_that_did_not_finish_is_tried_again_and_then_fails(reply, cause):
    answer, requests, harness = exchange(reply)
    assert (answer.status, len(requests)) == (400, 3)
    assert cause in harness.session.failure


@pytest.mark.parametrize("finish", ["stop", "STOP", "eos_token"])
def test_each_servers_finish_reason_for_a_complete_reply_is_accepted(finish):
    assert exchange(completion(finish=finish))[0].json["stop_reason"] == "end_turn"


@pytest.mark.parametrize("finish", ["length", "tool_calls"])
def test_a_tool_call_that_the_callers_limit_cut_off_says_so(finish):
    reply = completion(None, finish, AT_LIMIT, tool_calls=[tool_call("look", '{"at')])
    assert exchange(reply)[0].json["stop_reason"] == "max_tokens"


def test_structured_output_is_asked_for_and_done_without_where_it_is_refused():
    def respond(request):
        refusal = Status(400, body={"error": "'response_format.type' must be 'text'"})
        return refusal if "response_format" in request.body else "{}"

    schema = object_schema({"winner": {"type": "string"}})
    with Chat(respond) as server, model_session(MODEL, server.env) as harness:
        assert ModelClient(harness.session).ask_for_json("Judge.", "A or B?", schema, 99) == "{}"
    assert server.requests[0].body["response_format"]["json_schema"]["schema"] == schema
    assert harness.session.failure is None


def test_a_server_that_refuses_max_tokens_gets_its_new_name_from_then_on():
    refusal = Status(
        400, body={"error": {"message": "x", "code": "unsupported_parameter", "param": "max_tokens"}}
    )
    with (
        Chat(lambda r: refusal if "max_tokens" in r.body else "Done.") as server,
        model_session(MODEL, server.env) as harness,
    ):
        assert [harness.ask().status, harness.ask().status] == [200, 200]
    assert [request.body.get("max_completion_tokens") for request in server.requests] == [None, 64, 64]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Status(429, body={"error": {"message": "Quota.", "code": "insufficient_quota"}}), "credit is spent"),
        (Status(404, body={"error": 'model "qwen3:8b" not found'}), "has no model"),
        ({"error": {"message": "Insufficient credits", "code": 402}}, "credit is spent"),
        (Status(401, body={"error": {"message": f"Bad key {CHAT_KEY}"}}), "Bad key [key hidden]"),
    ],
)
def test_a_refusal_of_the_account_stops_the_run_at_its_first_call(reply, cause):
    _, requests, harness = exchange(reply)
    assert len(requests) == 1
    assert cause in harness.gateway.stop_reason


@pytest.mark.parametrize("reply", [{"choices": []}, completion(finish="error") | {"error": {"code": 502}}])
def test_a_200_that_holds_no_answer_is_tried_again_and_then_fails(reply):
    answer, requests, harness = exchange(reply)
    assert (answer.status, len(requests) > 1) == (400, True)
    assert "failed after all retries" in harness.session.failure


def test_an_unsupported_block_is_refused_and_never_dropped():
    answer, requests, _ = exchange(messages=[{"role": "user", "content": [{"type": "search_result"}]}])
    assert (answer.status, requests) == (400, [])
    assert "search_result" in answer.json["error"]["message"]


@pytest.mark.docker
def test_a_whole_run_needs_no_anthropic_key_and_keeps_a_budget_at_a_given_price(tmp_path):
    def respond(request):
        if shape := request.body.get("response_format"):
            fields = shape["json_schema"]["schema"]["properties"]
            held = {
                name: dict.fromkeys(field["properties"], True)
                for name, field in fields.items()
                if "properties" in field
            }
            return json.dumps({"reason": "Alike.", "winner": "tie"} | held)
        if request.body["messages"][-1]["role"] == "tool":
            return "Written."
        return completion(None, tool_calls=[tool_call("write", '{"path": "out", "content": "good"}')])

    repo = hello_repo(tmp_path, verifier="grep -q good out", rubric="Is kind.")
    options = ["run", "hello", "--model", MODEL, "--trials", "1", "--budget", "1", "--json", "--gate", "none"]
    with Chat(respond) as server:
        refused = repo.cli(*options, env=server.env)
        done = repo.cli(*options, "--price", "qwen3:8b=10,100,1,0", env=server.env)
    assert (refused.returncode, f"--price '{MODEL}=INPUT,OUTPUT'" in refused.stderr) == (2, True)
    assert done.returncode == 0, done.stderr
    [results] = json.loads(done.stdout)["skills"]
    assert (results["agent"], results["model"], results["judge"]) == ("builtin", MODEL, MODEL)
    assert (results["arms"]["new"]["success_rate"], results["cases"][0]["efficacy"]["ties"]) == (1, 1)
    assert results["arms"]["new"]["cost_usd"] == pytest.approx(2 * (40 * 10 + 7 * 100 + 60) / 1e6)
