"""The ways to the simulated user's model. Each gives the text of its reply."""

from collections.abc import Callable

from skilltrial.agents import claude_code, claude_events, headless
from skilltrial.agents.transcript import Transcript
from skilltrial.errors import SandboxError
from skilltrial.gateway import Session
from skilltrial.judge import claude_cli, messages
from skilltrial.providers import structured_output
from skilltrial.sandboxes.protocol import Sandbox
from skilltrial.user import prompt
from skilltrial_core.records.bundle import Ending

Voice = Callable[[prompt.Asking], str]

_MAX_TOKENS = 4000  # with room for models that always think first
_SMALL_MAX_TOKENS = 80


class Silent(Exception):
    """The model could not be reached, so asking again would not help."""


def by_api(session: Session, asking: prompt.Asking) -> str:
    import anthropic

    system, message = asking.system, asking.message
    try:
        with session.client() as client:
            if asking.schema:
                return messages.text_of(
                    structured_output.ask(client, session.model, system, message, asking.schema, _MAX_TOKENS)
                )
            reply = client.messages.create(
                model=session.model,
                max_tokens=_SMALL_MAX_TOKENS,
                system=system,
                messages=[
                    {"role": "user", "content": message},
                    {"role": "assistant", "content": prompt.SMALL_OPENING},
                ],
                extra_body={"temperature": 0},
            )
            return messages.text_of(reply).removeprefix(prompt.SMALL_OPENING)
    except anthropic.APIError as failed:
        raise Silent(session.failure or failed.message) from None


def by_cli(sandbox: Sandbox, session: Session, asking: prompt.Asking) -> str:
    """For a subscription's token. It has a box of its own, since the agent could read its arguments."""
    try:
        with sandbox.open(claude_cli.empty_box(sandbox)) as box:
            variables = claude_code.variables(box, session, subscription=True)
            asked = claude_code.message(asking.message)
            command = claude_cli.one_question(box, session, variables, asking.system, asking.schema, asked)
            turn = headless.run_turn(box, command, claude_events.read, Transcript(), claude_code.WHO)
    except SandboxError as failed:
        raise Silent(str(failed)) from None
    if turn.ending is not Ending.FINISHED:
        raise Silent(session.failure or turn.error or f"{claude_code.WHO} ran {turn.ending}")
    return turn.answer
