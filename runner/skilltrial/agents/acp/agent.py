"""An ACP agent, which the user's --agent-command starts in the sandbox.

The protocol has no concept of a skill, and `/NAME` means something different in each agent. So a skill is
forced by putting its body before the task in the first message.
"""

import importlib
from contextlib import closing
from typing import TYPE_CHECKING, Self

from attrs import frozen

from skilltrial.agents import conversation, process, skill_text
from skilltrial.agents.acp.chat_proxy import ChatCompletionsProxy
from skilltrial.agents.builtin.prompts import skill_list
from skilltrial.agents.conversation import ModelCallLimit, TurnState
from skilltrial.agents.protocol import Agent, AgentInput, AgentResult, AgentTraits
from skilltrial.agents.recording import TranscriptRecorder
from skilltrial.agents.skill_detection import SkillMarkers
from skilltrial.case import SubjectFiles
from skilltrial.errors import UserError
from skilltrial.gateway import model_names
from skilltrial.sandboxes.protocol import Sandbox
from skilltrial.tree import digest_of
from skilltrial_core.records.bundle import Ending

if TYPE_CHECKING:
    from skilltrial.gateway.session import GatewaySession

_REVISION = 2  # raise it when a change here could change a run
_FORCED_SKILL = """Follow this skill for the task below. It is loaded already, and its files are in {folder}.

<skill name="{name}">
{body}
</skill>

"""
_NOT_A_COMMAND = "My message:\n"  # goes before a prompt that the agent would read as a slash command
# These fields of the front matter are removed, although they change how the skill runs in other agents.
_IGNORED_FIELDS = ("model", "effort", "context", "agent", "allowed-tools", "disallowed-tools", "hooks")
_NO_MODEL_CALL = (
    "the agent called no model through the gateway; "
    "configure the agent to call $ANTHROPIC_BASE_URL or $OPENAI_BASE_URL"
)


@frozen
class AcpAgent(Agent):
    """Starts the command once for each trial, and sends it the user's turns over ACP."""

    command: str

    name = "acp"
    traits = AgentTraits(("messages",), needs_model=True, mcp=True, needs_command=True)
    # This matches our own tag, and those of the agents' skill tools: <skill-context> and <skill_content>.
    skill_markers = SkillMarkers(r'<skill[-_a-z]* name="{name}"')

    @classmethod
    def create(cls, command: str | None, small: bool) -> Self:
        """Create the agent. Raises `UserError` if there is no command."""
        if not command or not command.strip():
            raise UserError("--agent acp needs the command that starts it; add --agent-command CMD")
        # The ACP SDK takes a second to import. Do that now, so that it does not count as a trial's time.
        importlib.import_module("skilltrial.agents.acp.client")
        return cls(command)

    @property
    def identity(self) -> str:
        """Return a digest of the command and of the text that forces a skill."""
        return digest_of(self.name, self.command, _REVISION, _FORCED_SKILL)

    def install(self, skill: SubjectFiles, *, force: bool = True) -> SubjectFiles:
        """Return the skill with only a name and a description in its front matter."""
        return skill_text.with_minimal_front_matter(skill)

    def notes(self, skill: SubjectFiles) -> tuple[str, ...]:
        """Warn about the removed front matter fields that would have changed the run."""
        fields = ", ".join(f"`{key}`" for key in skill_text.read(skill).fields(_IGNORED_FIELDS))
        if not fields:
            return ()
        return (f"An ACP agent gets the skill without these front matter fields: {fields}.",)

    def run(self, sandbox: Sandbox, agent_input: AgentInput, session: "GatewaySession | None") -> AgentResult:
        """Start the agent, run the task with it, and stop it."""
        from skilltrial.agents.acp.client import AcpConversation

        assert session
        links = {f".agents/skills/{name}": name for name in agent_input.skill_names}
        conversation.link_skills(sandbox, links)
        variables = {**agent_input.variables, **_connect_to_gateway(sandbox, session)}
        call_limit = ModelCallLimit(agent_input, session)
        agent = AcpConversation(
            sandbox, self.command, variables, call_limit.seconds_left, agent_input.servers
        )

        def send_turn(number: int, prompt: str, transcript: TranscriptRecorder) -> TurnState:
            """Send one prompt to the agent. The first prompt also carries the skills."""
            if prompt.lstrip().startswith("/"):
                prompt = _NOT_A_COMMAND + prompt
            if number == 1:
                prompt = _with_skills(prompt, sandbox, agent_input)
            call_limit.start_turn()
            turn = agent.send_turn(prompt, transcript)
            if call_limit.exceeded:
                turn.ending, turn.error = Ending.OUT_OF_TURNS, None
            elif turn.ending is Ending.FINISHED and not session.usage.requests:
                # An agent without a credential sends "please sign in" as if it were a normal answer.
                turn.fail(f"{_NO_MODEL_CALL}. It said: {turn.answer or 'nothing'}")
            return turn

        with closing(agent):
            return conversation.run_conversation(agent_input.task.turns, send_turn, agent_input.user)


def _with_skills(prompt: str, sandbox: Sandbox, agent_input: AgentInput) -> str:
    """Put the list of companion skills and the forced skill's body before the first prompt."""
    if skill := agent_input.forced_skill:
        body = skill_text.read(skill).body.strip()
        prompt = (
            _FORCED_SKILL.format(folder=sandbox.skill_dir(skill.name), name=skill.name, body=body) + prompt
        )
    # Not every agent looks in the skills folder, so the companions are listed on every arm.
    if companions := skill_list(sandbox, agent_input.task.companions):
        prompt = f"{companions}\n\n{prompt}"
    return prompt


def _connect_to_gateway(sandbox: Sandbox, session: "GatewaySession") -> dict[str, str]:
    """Open a port for the Anthropic API and one for the OpenAI API, and return their SDKs' variables."""
    urls = {
        "ANTHROPIC": sandbox.listen(session.serve),
        "OPENAI": f"{sandbox.listen(ChatCompletionsProxy(session).serve)}/v1",
    }
    variables = {}
    for prefix, url in urls.items():
        variables[f"{prefix}_BASE_URL"] = url
        variables[f"{prefix}_API_KEY"] = process.PLACEHOLDER_KEY
        variables[f"{prefix}_MODEL"] = model_names.api_name(session.model)
    return variables
