"""Validates requests as the real APIs do, so that the scripted servers refuse what those would refuse.

The accepted fields are taken from the providers' SDKs, so they follow the APIs when the SDKs are updated.
"""

import ast
import importlib.util
import re
from functools import cache
from pathlib import Path

FIRST_VERSION, SECOND_VERSION = "2023-06-01", "2026-10-21"
SAMPLING = {"temperature", "top_p", "top_k"}


def is_older_claude(model):
    """Return whether it is Claude 4.6 or earlier."""
    return bool(re.search(r"claude-(3|[a-z]+-4(-[1-6])?(?![.-]?[7-9](?!\d)))", model))


def is_newer_claude(model):
    """Return whether it is a Claude later than 4.6."""
    return "claude-" in model and not is_older_claude(model)


def is_reasoning_model(model):
    """Return whether it is one of OpenAI's models that reason unless told not to."""
    return model.startswith(("gpt-5", "gpt-6"))


@cache
def _messages_fields():
    """Return the fields of a Messages request. It parses the SDK's source, as an import takes seconds."""
    package = Path(importlib.util.find_spec("anthropic").origin).parent
    module = ast.parse((package / "types/beta/message_create_params.py").read_bytes())
    classes = {node.name: node.body for node in module.body if isinstance(node, ast.ClassDef)}
    statements = classes["MessageCreateParamsBase"] + classes["MessageCreateParamsStreaming"]
    return {node.target.id for node in statements if isinstance(node, ast.AnnAssign)} | SAMPLING


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def messages(body, version):
    """Return the error message with which the Messages API refuses this request, or None."""
    model, turns = body.get("model", ""), body.get("messages")
    if version not in (FIRST_VERSION, SECOND_VERSION):
        return f"anthropic-version: {version!r} is not a valid version"
    sampling = body.keys() & SAMPLING
    refused = sampling if version == SECOND_VERSION or is_newer_claude(model) else set()
    if extra := (body.keys() - _messages_fields()) | refused:
        return f"{min(extra)}: Extra inputs are not permitted"
    if {"temperature", "top_p"} <= sampling and "claude-" in model:
        return "`temperature` and `top_p` cannot both be specified for this model."
    if "effort" in (body.get("output_config") or {}) and "haiku-4" in model:
        return "This model does not support the effort parameter."
    if not turns or "max_tokens" not in body:
        return "messages and max_tokens: Field required"
    if turns[-1]["role"] == "assistant" and is_newer_claude(model):
        return "This model does not support assistant message prefill."
    blocks = [block for turn in turns for block in _blocks(turn["content"])]
    if any(block["type"] == "text" and not block["text"].strip() for block in blocks):
        return "messages: text content blocks must be non-empty"
    marked = [*blocks, *_blocks(body.get("system")), *body.get("tools", ())]
    if sum("cache_control" in block for block in marked) > 4:
        return "A maximum of 4 blocks with cache_control may be provided."
    calls = {block["id"] for block in blocks if block["type"] == "tool_use"}
    results = {block["tool_use_id"] for block in blocks if block["type"] == "tool_result"}
    return None if calls == results else "each `tool_use` block needs its `tool_result` block"


@cache
def _openai_type(api):
    from openai.types.chat import completion_create_params as chat
    from openai.types.responses import response_create_params as responses
    from pydantic import TypeAdapter

    params = {
        "chat": chat.CompletionCreateParamsNonStreaming,
        "responses": responses.ResponseCreateParamsNonStreaming,
    }
    return TypeAdapter(params[api])


def _as_json(value):
    """Return the value as JSON data. Pydantic checks an iterable only as it is read."""
    if isinstance(value, dict):
        return {name: _as_json(inner) for name, inner in value.items()}
    return value if isinstance(value, str) or not hasattr(value, "__iter__") else [*map(_as_json, value)]


def _schema_error(api, body):
    """Return a message if the SDK's types reject the request, or have no place for a part of it."""
    try:
        return None if _as_json(_openai_type(api).validate_python(body)) == body else "Unknown parameter."
    except ValueError as error:
        return f"Invalid request: {error}"


def _unsupported(name):
    message = f"Unsupported parameter: '{name}' is not supported with this model."
    return {"message": message, "code": "unsupported_parameter", "param": name}


def chat(body):
    """Return the error object with which Chat Completions refuses this request, or None."""
    # Other providers' models add these to a reply, and want them back.
    turns = [
        {
            name: value
            for name, value in turn.items()
            if name not in ("reasoning_content", "reasoning_details")
        }
        for turn in body["messages"]
    ]
    for turn in (turn for turn in turns if "tool_calls" in turn):
        turn["tool_calls"] = [
            {name: value for name, value in call.items() if name != "extra_content"}
            for call in turn["tool_calls"]
        ]
    if message := _schema_error("chat", body | {"messages": turns}):
        return {"message": message}
    if not is_reasoning_model(body["model"]):
        return None
    if refused := body.keys() & {"max_tokens", "stop", *SAMPLING}:
        return _unsupported(min(refused))
    if body.get("tools") and body.get("reasoning_effort") != "none":
        message = "Function tools with reasoning_effort are not supported in /v1/chat/completions. "
        message += "Use /v1/responses or set reasoning_effort to 'none'."
        return {"message": message, "param": "reasoning_effort", "code": None}
    return None


def responses(body):
    """Return the error object with which the Responses API refuses this request, or None."""
    if message := _schema_error("responses", body):
        return {"message": message}
    if is_reasoning_model(body["model"]) and (refused := body.keys() & SAMPLING):
        return _unsupported(min(refused))
    if body.get("max_output_tokens", 16) < 16:
        return {"message": "Invalid 'max_output_tokens': integer below minimum value."}
    items = body["input"] if isinstance(body["input"], list) else []
    thoughts = [item for item in items if item.get("type") == "reasoning"]
    if body.get("store") is False and not all(item.get("encrypted_content") for item in thoughts):
        return {"message": "Item not found. Items are not persisted when `store` is set to false."}
    calls, outputs = (
        {item["call_id"] for item in items if item.get("type") == kind}
        for kind in ("function_call", "function_call_output")
    )
    return None if calls == outputs else {"message": "No tool output found for function call."}
