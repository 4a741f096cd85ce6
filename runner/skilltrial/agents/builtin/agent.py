"""The builtin agent's loop. It calls the Messages API from the runner, and runs its tools in the sandbox."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any, Self

from attrs import define, field, frozen

from skilltrial.agents import conversation
from skilltrial.agents.builtin import prompts, tools
from skilltrial.agents.conversation import TurnState
from skilltrial.agents.events import Event, as_dict, as_text
from skilltrial.agents.protocol import Agent, AgentInput, AgentResult, AgentTraits, DefaultWhen
from skilltrial.agents.recording import TranscriptRecorder
from skilltrial.agents.skill_detection import SkillMarkers
from skilltrial.case import SubjectFiles
from skilltrial.models import ModelClient, ModelError, ModelReply
from skilltrial.sandboxes.protocol import Sandbox
from skilltrial.tree import digest_of
from skilltrial_core.records.bundle import Ending, StepKind

if TYPE_CHECKING:
    from skilltrial.gateway.session import GatewaySession

MAX_TURNS = 50  # model calls for one turn of the user, unless the case sets another limit
MAX_TOKENS = 8192
SMALL_MAX_TOKENS = 400  # the small model writes only about 23 tokens a second
MAX_CONTINUATIONS = 3  # how many times in a row the model may continue a reply that was cut off

_REVISION = 3  # raise it when a change here, in the prompts or in the tools could change a run
_POLL_SECONDS = 0.25
_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}


@frozen
class BuiltinAgent(Agent):
    """Calls the model and runs its tool calls until it gives an answer.

    With `small`, the model gets no tools and sees the fixture's files in its prompt instead.
    """

    small: bool = False

    name = "builtin"
    traits = AgentTraits(
        ("messages",),
        needs_model=True,
        local=True,
        chooses_skills=True,
        default=DefaultWhen.OTHERWISE,
        skill_parts=frozenset({"name", "description", "disable-model-invocation"}),
        instructions=prompts.INSTRUCTION_RULES,
    )
    skill_markers = SkillMarkers(r"Follow these instructions \({name}\):", r"\$\{CLAUDE_SKILL_DIR\}")

    @classmethod
    def create(cls, command: str | None, small: bool) -> Self:
        """Create the agent, for a model with or without tools."""
        return cls(small)

    @property
    def identity(self) -> str:
        """Return a digest of the prompts, the tools and the limits."""
        settings: list[object]
        if self.small:
            settings = [prompts.SMALL_ROLE, prompts.SHOWN_BYTES, prompts.SHOWN_FILES, SMALL_MAX_TOKENS]
        else:
            settings = [prompts.ROLE, prompts.SKILL_LIST_INTRO, prompts.CONTINUE, tools.DEFINITIONS]
            settings += [MAX_TOKENS, MAX_TURNS]
        return digest_of(self.name, _REVISION, prompts.SKILL_HEADING, settings)

    def notes(self, skill: SubjectFiles) -> tuple[str, ...]:
        """Warn if the skill has other files that a model without tools cannot open."""
        if self.small and len(skill.tree.entries) > 1:
            return (f"The local model has no tools, so it sees only the skill's {skill.main_file}.",)
        return ()

    def run(self, sandbox: Sandbox, agent_input: AgentInput, session: "GatewaySession | None") -> AgentResult:
        """Run the task with the tool loop."""
        assert session and agent_input.model
        loop = _ToolLoop(ModelClient(session), sandbox, agent_input, self.small)
        return conversation.run_conversation(agent_input.task.turns, loop.send_turn, agent_input.user)


@define
class _ToolLoop:
    """Holds the messages of one trial, and alternates between model calls and tool calls."""

    client: ModelClient
    sandbox: Sandbox
    agent_input: AgentInput
    small: bool
    messages: list[Event] = field(factory=list)

    def send_turn(self, number: int, prompt: str, transcript: TranscriptRecorder) -> TurnState:
        """Add one turn of the user, and run the loop until the model has answered it."""
        if self.small and number == 1:
            task = self.agent_input.task
            checkout = task.environment.checkout
            files = checkout.named_in(prompt) | task.fixture if checkout else task.fixture
            prompt = prompts.with_files(prompt, files)
        self.messages.append({"role": "user", "content": [_text_block(prompt)]})
        turn = TurnState()
        try:
            turn.ending = self._run_until_answer(turn, transcript)
        except ModelError as error:
            turn.fail(f"the model call failed: {error}")
        return turn

    def _run_until_answer(self, turn: TurnState, transcript: TranscriptRecorder) -> Ending:
        """Call the model and its tools until it replies without a tool call, or until a limit is reached."""
        cut_off_parts: list[str] = []  # replies that hit the output limit, which the next reply continues
        for _ in range(self.agent_input.task.max_turns or MAX_TURNS):
            reply = _call_until_deadline(self.agent_input.seconds_left, self._call_model)
            if reply is None:
                return Ending.OUT_OF_TIME
            # A reply that was cut off may end in half a tool call, so only its text is kept.
            blocks = [block for block in reply.blocks if block.get("type") == "text" or not reply.hit_limit]
            transcript.add_model_reply(blocks)
            text = "\n".join(block["text"] for block in blocks if block.get("type") == "text")
            turn.answer = "".join([*cut_off_parts, text]) or turn.answer
            calls = [] if self.small or reply.hit_limit else reply.tool_calls
            if not text and not calls:
                blocks.append(_text_block("(no answer)"))  # the API refuses an empty message
            self.messages.append({"role": "assistant", "content": blocks})
            if reply.hit_limit:
                if self.small or len(cut_off_parts) == MAX_CONTINUATIONS:
                    return Ending.OUT_OF_TOKENS
                cut_off_parts.append(text)
                self.messages.append({"role": "user", "content": [_text_block(prompts.CONTINUE)]})
                continue
            cut_off_parts.clear()
            if not calls:
                return Ending.FINISHED
            results = []
            for call in calls:
                results.append(self._run_tool(call, transcript))
                if self.agent_input.seconds_left() <= 0:
                    return Ending.OUT_OF_TIME
            self.messages.append({"role": "user", "content": results})
        return Ending.OUT_OF_TURNS

    def _run_tool(self, call: Event, transcript: TranscriptRecorder) -> Event:
        """Run one tool call, record its result, and return the result as a content block."""
        name = as_text(call.get("name"))
        output = tools.run_tool(self.sandbox, self.agent_input, name, as_dict(call.get("input")))
        transcript.add(StepKind.TOOL_RESULT, output.text, call=as_text(call.get("id")), ok=not output.failed)
        return {
            "type": "tool_result",
            "tool_use_id": call.get("id"),
            "content": output.text,
            "is_error": output.failed,
        }

    def _call_model(self) -> ModelReply:
        """Send the conversation to the model, and return its reply."""
        # No temperature is set, so the server's default sampling makes the trials differ.
        return self.client.send(self._request())

    def _request(self) -> dict[str, Any]:
        """Return the body of the next model request."""
        if self.small:
            system = prompts.small_system_prompt(self.agent_input)
            return {"max_tokens": SMALL_MAX_TOKENS, "system": system, "messages": self.messages}
        # Cache the system prompt, which all trials share, and the conversation, which the next call extends.
        *earlier, last = self.messages
        *blocks, last_block = last["content"]
        return {
            "max_tokens": MAX_TOKENS,
            "tools": tools.DEFINITIONS,
            "system": [_text_block(prompts.system_prompt(self.sandbox, self.agent_input)) | _CACHE_MARK],
            "messages": [*earlier, last | {"content": [*blocks, last_block | _CACHE_MARK]}],
        }


def _text_block(content: str) -> Event:
    """Return a text content block of the Messages API."""
    return {"type": "text", "text": content}


def _call_until_deadline(
    seconds_left: Callable[[], float], call: Callable[[], ModelReply]
) -> ModelReply | None:
    """Run `call` on another thread and return its reply, or None if the trial's time runs out first.

    A socket timeout cannot do this, because the deadline moves while the gateway queues or backs off.
    """
    future: Future[ModelReply] = Future()

    def work() -> None:
        """Make the call, and store its reply or its exception in the future."""
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    if seconds_left() > 0:
        threading.Thread(target=work, daemon=True).start()
    while (left := seconds_left()) > 0:
        if wait([future], min(left, _POLL_SECONDS)).done:
            return future.result()
    return None
