"""How the Claude Code CLI is started: its version, its environment variables and its input format."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from skilltrial.agents import process
from skilltrial.agents.events import Event
from skilltrial.gateway import model_names
from skilltrial.sandboxes.images import runtimes
from skilltrial.sandboxes.protocol import Sandbox

if TYPE_CHECKING:
    from skilltrial.gateway.session import GatewaySession

RUNTIME = "claude-code"
VERSION = runtimes.version(RUNTIME)
DISPLAY_NAME = "Claude Code"
HEADLESS_OPTIONS = ("-p", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json")

_ONE_DAY_MS = str(24 * 3600 * 1000)
FIXED_VARIABLES = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    # The gateway does the retries, and a call may wait long in its queue. The trial's timeout ends the wait.
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",
    "API_FORCE_IDLE_TIMEOUT": "0",
    "API_TIMEOUT_MS": _ONE_DAY_MS,
    "CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS": _ONE_DAY_MS,
    "CLAUDE_STREAM_IDLE_TIMEOUT_MS": _ONE_DAY_MS,
    "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
    "CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP": "1",
    "CLAUDE_CODE_SUBAGENT_MODEL_FORCE": "1",
    # Without this, the CLI would wait for a server that it started in the background, and time out.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    # Without this, the CLI refuses to skip permission prompts when it runs as root.
    "IS_SANDBOX": "1",
}
_MODEL_VARIABLES = (
    "ANTHROPIC_MODEL",
    "ANTHROPIC_SMALL_FAST_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
    *(f"ANTHROPIC_DEFAULT_{family}_MODEL" for family in ("HAIKU", "SONNET", "OPUS", "FABLE")),
)


def connect_to_gateway(sandbox: Sandbox, session: "GatewaySession", *, subscription: bool) -> dict[str, str]:
    """Open a port to the gateway in the sandbox, and return the CLI's environment variables.

    The variables send every model call of the CLI to that port, and to the session's model.
    """
    variables = FIXED_VARIABLES | dict.fromkeys(_MODEL_VARIABLES, model_names.without_prefix(session.model))
    if model_names.provider_prefix(session.model):
        # The gateway passes the calls on to a cloud or an OpenAI API, and those do not know most betas.
        variables["CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS"] = "1"
    # If a fixture or an image set these, the calls would bypass the gateway.
    variables |= dict.fromkeys(("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX"), "")
    variables["CLAUDE_CONFIG_DIR"] = f"{sandbox.home}/.claude"
    variables["ANTHROPIC_BASE_URL"] = sandbox.listen(session.serve)
    # A credential that the image sets would take precedence over the placeholder.
    variables |= dict.fromkeys(("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"), "")
    # The CLI's requests depend on the kind of credential, so the placeholder must be of the real one's kind.
    variables["CLAUDE_CODE_OAUTH_TOKEN" if subscription else "ANTHROPIC_API_KEY"] = process.PLACEHOLDER_KEY
    return variables


def user_message(content: str | Sequence[Event], *, reply: bool = True) -> bytes:
    """Return the input line for a user message, given as text or as content blocks.

    The CLI delivers it as written: a leading slash is not a command, and `@file` is not an attachment.
    With `reply=False`, the message is added to the conversation and the model is not called.
    """
    return _input_line(content, {"client_composed": True}, reply)


def slash_command(name: str, arguments: str, *, reply: bool = True) -> bytes:
    """Return the input line that runs `/name arguments`. With `reply=False`, the model is not called."""
    return _input_line(f"/{name} {arguments}".rstrip(), {}, reply)


def _input_line(content: str | Sequence[Event], flags: Mapping[str, bool], reply: bool) -> bytes:
    """Return a user message with these flags as one line of the CLI's `stream-json` input."""
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    line = {"type": "user", "message": {"role": "user", "content": blocks}, **flags}
    if not reply:
        line["shouldQuery"] = False
    return json.dumps(line).encode() + b"\n"
