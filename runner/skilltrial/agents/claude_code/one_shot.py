"""Ask a model for one structured reply through the Claude Code CLI, with no tools.

The judge and the simulated user call their model this way when the credential is a Claude subscription's
token, because only Claude Code may use such a token.
"""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from attrs import frozen

from skilltrial.agents.claude_code import cli, stream
from skilltrial.agents.conversation import TurnState, run_turn
from skilltrial.agents.events import Event
from skilltrial.agents.recording import TranscriptRecorder
from skilltrial.case import Environment
from skilltrial.sandboxes.protocol import Command, Sandbox, SandboxProvider, SandboxSpec

if TYPE_CHECKING:
    from skilltrial.gateway.session import GatewaySession

OPTIONS = (
    "--tools=",
    "--safe-mode",  # ignore any CLAUDE.md, skill, hook or plugin in the image
    "--disable-slash-commands",
    "--no-session-persistence",
    "--max-turns=3",
)

_REPLY_TIMEOUT = 300  # seconds, not counting the gateway's queueing and back-off
_SANDBOX_LIFETIME = 2 * 3600


@frozen
class OneShotReply:
    """How one call of the CLI ended."""

    turn: TurnState
    result_event: Event  # the CLI's final `result` event, or an empty one if it sent none

    @property
    def failure(self) -> str:
        """Say why the call did not finish."""
        return self.turn.error or f"{cli.DISPLAY_NAME} ran {self.turn.ending}"


def empty_sandbox_spec(provider: SandboxProvider) -> SandboxSpec:
    """Describe a sandbox that holds the CLI and no skill or fixture."""
    image = provider.ensure_image(Environment())
    return SandboxSpec(image, Environment(), (), cli.RUNTIME, _SANDBOX_LIFETIME)


class OneShotCli:
    """Runs the CLI in a sandbox, with a new conversation for each question."""

    def __init__(self, sandbox: Sandbox, session: GatewaySession) -> None:
        self._sandbox = sandbox
        self._session = session
        self._variables = cli.connect_to_gateway(sandbox, session, subscription=True)

    def ask(self, system: str, content: str | Sequence[Event], schema: object) -> OneShotReply:
        """Send one message, and ask for a reply that fits the JSON Schema."""
        argv = [
            self._sandbox.runtime_path(),
            *cli.HEADLESS_OPTIONS,
            *OPTIONS,
            f"--model={self._session.model}",
            f"--system-prompt={system}",
            f"--json-schema={json.dumps(schema)}",
        ]
        deadline = self._now() + _REPLY_TIMEOUT
        command = Command(argv, lambda: deadline - self._now(), cli.user_message(content), self._variables)
        result_event: Event = {}

        def handle_event(turn: TurnState, transcript: TranscriptRecorder, event: Event) -> None:
            """Handle one event of the CLI, and keep it if it is the final result."""
            stream.handle_event(turn, transcript, event)
            if event.get("type") == "result":
                result_event.update(event)

        turn = run_turn(self._sandbox, command, handle_event, TranscriptRecorder(), cli.DISPLAY_NAME)
        return OneShotReply(turn, result_event)

    def _now(self) -> float:
        """Return the time on a clock that pauses while the gateway queues or backs off."""
        return time.monotonic() - self._session.waited_seconds
