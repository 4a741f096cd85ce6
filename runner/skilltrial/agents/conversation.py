"""Run a conversation with an agent, turn by turn, and choose its final answer."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from attrs import define, evolve

from skilltrial import limits, transcripts
from skilltrial.agents import process
from skilltrial.agents.events import Event, EventStream
from skilltrial.agents.protocol import AgentInput, AgentResult, UserResponder
from skilltrial.agents.recording import TranscriptRecorder
from skilltrial.sandboxes.protocol import Command, Sandbox
from skilltrial.tree import Entry, Tree
from skilltrial_core.records.bundle import Ending, Step, StepKind

if TYPE_CHECKING:
    from skilltrial.gateway.session import GatewaySession

# A sign-off is a short last message with no content of its own, such as "Done." or "See above."
_MAX_SIGN_OFF_LENGTH = 160
_SIGN_OFF = re.compile(
    r"\W*(?:(?:all |I'm |I am |it's |task |that's )?(?P<word>done|finished|completed?)\W*$)"
    r"|(?:.*\W)?(?:(?:see|as (?:\w+ )?|(?:answer|analysis|review|summary|findings) (?:is |are )?) ?above)\b",
    re.I | re.S,
)
# An announcement is a short message that only says what the agent will do next.
_MAX_ANNOUNCEMENT_LENGTH = 300
_ANNOUNCEMENT = re.compile(r"\b(?:let me|let's|I'll|I will|I'm going to|I need to)\b|^now\b|:$", re.I)


@define
class TurnState:
    """The agent's reply to one turn of the user, so far. `ending` is None until the reply has ended."""

    answer: str = ""
    ending: Ending | None = None
    error: str | None = None
    continued_text: str = ""  # earlier replies that hit the output limit, which the current reply continues
    latest_text: str = ""  # the text of the current reply
    conversation_id: str = ""  # set by a CLI that chooses the id itself

    def fail(self, cause: str) -> None:
        """End the turn with an error."""
        self.ending, self.error = Ending.ERROR, process.short_error(cause)


# Updates the turn and the transcript from one event of a CLI's output.
EventHandler = Callable[[TurnState, TranscriptRecorder, Event], None]
# Sends one turn of the user to the agent. It gets the turn's number, counted from 1, and its text.
SendTurn = Callable[[int, str, TranscriptRecorder], TurnState]


def run_conversation(
    turns: Iterable[str], send_turn: SendTurn, user: UserResponder | None = None
) -> AgentResult:
    """Send the user's turns to the agent, and stop early if the agent does not finish one.

    The answer is the last reply that is not empty, or the reply to the turn that did not finish.
    """
    transcript, turn, last_reply = TranscriptRecorder(), TurnState(), ""
    for number, prompt in enumerate(user_turns(turns, user, transcript), 1):
        transcript.add(StepKind.USER, prompt)
        turn = send_turn(number, prompt, transcript)
        if turn.ending is not Ending.FINISHED:
            last_reply = turn.answer
            break
        if turn.answer.strip():
            last_reply = turn.answer
    steps = transcript.steps()
    answer = limits.truncate(final_answer(last_reply, steps), limits.VERIFIER_ANSWER_BYTES)
    return AgentResult(turn.ending or Ending.ERROR, answer, steps, turn.error)


def user_turns(
    case_turns: Iterable[str], user: UserResponder | None, transcript: TranscriptRecorder
) -> Iterator[str]:
    """Yield each turn of the case, followed by the simulated user's replies until it has no more to say.

    Take the next item only after the agent has ended its turn, because a reply depends on the transcript.
    """
    for turn in case_turns:
        yield turn
        while user and (reply := user.reply(transcript.steps())):
            yield reply


def run_turn(
    sandbox: Sandbox,
    command: Command,
    handle_event: EventHandler,
    transcript: TranscriptRecorder,
    display_name: str,
) -> TurnState:
    """Run a CLI for one turn, and pass each JSON event that it prints to `handle_event`.

    Only the events and the way the process exits decide the ending. The model's own words never do.
    """
    turn = TurnState()
    stream = EventStream(partial(handle_event, turn, transcript), transcript.log)
    stderr = limits.TruncatingBuffer(limits.STEP_BYTES)
    result = sandbox.run(evolve(command, stdout=stream.write, stderr=stderr.write))
    stream.end_line()
    transcript.log(stderr.text())
    if turn.ending in (Ending.ERROR, Ending.OUT_OF_TURNS, Ending.OUT_OF_TOKENS):
        return turn
    if limit := process.exceeded_limit(result):
        turn.ending = limit
    elif result.status != 0:
        turn.fail(process.describe_exit(display_name, result, stderr.text()))
    elif turn.ending is None:
        turn.fail(f"{display_name} ended without a result")
    return turn


class ModelCallLimit:
    """Enforces a case's `max_turns` for an agent that has no such setting, by counting its model calls."""

    def __init__(self, agent_input: AgentInput, session: "GatewaySession") -> None:
        self._input = agent_input
        self._session = session
        self._calls_before_turn = 0

    def start_turn(self) -> None:
        """Start counting again, because the limit applies to each turn of the user."""
        self._calls_before_turn = self._session.usage.requests

    @property
    def exceeded(self) -> bool:
        """Return whether the agent has made more model calls in this turn than the case allows."""
        limit = self._input.task.max_turns
        return limit is not None and self._session.usage.requests - self._calls_before_turn > limit

    def seconds_left(self) -> float:
        """Return the trial's remaining time, or 0 once the limit is exceeded, which stops the agent."""
        return 0 if self.exceeded else self._input.seconds_left()


def link_skills(sandbox: Sandbox, links: Mapping[str, str]) -> None:
    """Create symbolic links to mounted skills. `links` maps a path in the agent's home to a skill's name."""
    if links:
        entries = [Entry(path, link=sandbox.skill_dir(name)) for path, name in links.items()]
        sandbox.put(Tree(entries), sandbox.home)


def final_answer(last_message: str, steps: Sequence[Step]) -> str:
    """Return the agent's last message. If that is only a sign-off, put the earlier answer before it.

    A model often gives its answer, makes one more tool call, and then ends with "Done."
    """
    sign_off = _SIGN_OFF.match(last_message) if len(last_message) <= _MAX_SIGN_OFF_LENGTH else None
    if not sign_off:
        return last_message
    messages = [event for event in transcripts.events(steps) if isinstance(event, transcripts.Message)]
    last_turn = [message.text.strip() for message in messages if message.turn == messages[-1].turn]
    if len(last_turn) < 3:
        return last_message
    prompt, *earlier_replies, _ = last_turn
    if sign_off["word"] and re.search(rf"\b{sign_off['word']}\b", prompt, re.I):
        return last_message  # The prompt may ask for exactly this word.
    answers = [reply for reply in earlier_replies if not _is_announcement(reply)]
    if answers and len(answers[-1]) > len(last_message):
        return f"{answers[-1]}\n\n{last_message}"
    return last_message


def _is_announcement(message: str) -> bool:
    """Return whether a message is short and only says what the agent will do next."""
    return len(message) <= _MAX_ANNOUNCEMENT_LENGTH and bool(_ANNOUNCEMENT.search(message))
