"""Call the model that plays the simulated user, through the API or through the Claude Code CLI."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from skilltrial.agents.claude_code import one_shot
from skilltrial.errors import SandboxError
from skilltrial.models import BadReply, ModelClient, ModelError
from skilltrial.sandboxes.protocol import SandboxProvider
from skilltrial.user.prompt import SMALL_OPENING, UserModelRequest
from skilltrial_core.records.bundle import Ending

if TYPE_CHECKING:
    from skilltrial.gateway.session import GatewaySession

# Sends a request to the model, and returns the text of its reply.
AskModel = Callable[[UserModelRequest], str]

_MAX_TOKENS = 4000  # leaves room for models that always think before they answer
_SMALL_MAX_TOKENS = 80


class UserModelError(Exception):
    """The simulated user's model gave no usable reply, and another retry would not help."""


def ask_via_api(session: GatewaySession, request: UserModelRequest) -> str:
    """Return the model's reply. A reply that was cut off is returned as "", which no parser accepts."""
    client = ModelClient(session)
    try:
        if request.schema:
            return client.ask_for_json(request.system, request.message, request.schema, _MAX_TOKENS)
        reply = client.complete(
            request.system, request.message, SMALL_OPENING, _SMALL_MAX_TOKENS, temperature=0
        )
    except BadReply:
        return ""
    except ModelError as error:
        raise UserModelError(str(error)) from None
    # Only the quoted first line is read, so it does not matter if a later part was cut off.
    first_line_ended = "\n" in reply.text.strip() or reply.text.count('"') % 2 == 1
    return reply.text if first_line_ended or not reply.hit_limit else ""


def ask_via_cli(sandbox_provider: SandboxProvider, session: GatewaySession, request: UserModelRequest) -> str:
    """Return the model's reply through the Claude Code CLI, as a subscription's token requires.

    The CLI runs in its own sandbox, because the agent could otherwise read the brief from its arguments.
    """
    try:
        with sandbox_provider.open(one_shot.empty_sandbox_spec(sandbox_provider)) as sandbox:
            reply = one_shot.OneShotCli(sandbox, session).ask(request.system, request.message, request.schema)
    except SandboxError as error:
        raise UserModelError(str(error)) from None
    if reply.turn.ending is not Ending.FINISHED:
        raise UserModelError(session.failure or reply.failure)
    return reply.turn.answer
