"""The user's own agent: a shell command that reads the prompt on stdin and prints the answer."""

from typing import TYPE_CHECKING, Self

from attrs import frozen

from skilltrial import agents, limits
from skilltrial.agents import mcp_config, process
from skilltrial.agents.conversation import user_turns
from skilltrial.agents.protocol import Agent, AgentInput, AgentResult, AgentTraits
from skilltrial.agents.recording import TranscriptRecorder
from skilltrial.agents.skill_detection import SkillLoadDetector, SkillMarkers
from skilltrial.case import SubjectFiles, Task
from skilltrial.errors import UserError
from skilltrial.sandboxes.protocol import Command, Sandbox
from skilltrial.tree import Tree, digest_of
from skilltrial_core.records.bundle import Ending, StepKind

if TYPE_CHECKING:
    from skilltrial.gateway.session import GatewaySession

_MCP_CONFIG_FILE = ".skilltrial/mcp.json"


@frozen
class CommandAgent(Agent):
    """Runs `sh -c COMMAND` once for each turn of the user."""

    command: str

    name = "command"
    traits = AgentTraits(("messages",), local=True, mcp=True, needs_command=True, reports_tool_calls=False)

    @classmethod
    def create(cls, command: str | None, small: bool) -> Self:
        """Create the agent. Raises `UserError` if there is no command."""
        if not command or not command.strip():
            raise UserError("the agent named `command` needs a shell command to run; add --agent-command CMD")
        return cls(command)

    @property
    def identity(self) -> str:
        """Return a digest of the command."""
        return digest_of(self.name, self.command)

    def skill_detector(self, skill: SubjectFiles, task: Task) -> SkillLoadDetector:
        """Create a detector with the markers of all agents, because the command may wrap any of them."""
        all_markers = [agents.agent_class(name).skill_markers for name in agents.NAMES]
        heading = "|".join(markers.heading for markers in all_markers if markers.heading)
        placeholders = "|".join(markers.placeholders for markers in all_markers if markers.placeholders)
        return SkillLoadDetector(skill, task, SkillMarkers(heading, placeholders, fills_in=True))

    def run(self, sandbox: Sandbox, agent_input: AgentInput, session: "GatewaySession | None") -> AgentResult:
        """Run the command for each turn until one fails. The last run's stdout is the answer."""
        variables = _prepare_environment(sandbox, agent_input, session)
        skill_readable = False
        if skill := agent_input.skill:
            skill_readable = sandbox.read(f"{variables['SKILL_DIR']}/{skill.main_file}", 1) is not None
        elif agent_input.instructions:
            skill_readable = sandbox.read(variables["INSTRUCTION_FILE"], 1) is not None
        transcript = TranscriptRecorder()
        ending, answer, error = Ending.FINISHED, "", None
        for number, prompt in enumerate(user_turns(agent_input.task.turns, agent_input.user, transcript), 1):
            stdout = limits.TruncatingBuffer(limits.VERIFIER_ANSWER_BYTES)
            stderr = limits.TruncatingBuffer(limits.STEP_BYTES)
            result = sandbox.run(
                Command(
                    ["sh", "-c", self.command],
                    agent_input.seconds_left,
                    stdin=prompt.encode(errors="replace"),
                    variables={**variables, "TURN": str(number)},
                    stdout=stdout.write,
                    stderr=stderr.write,
                )
            )
            answer = stdout.text()
            transcript.add(StepKind.USER, prompt)
            transcript.log(stderr.text())
            transcript.add(StepKind.ASSISTANT, answer)
            if limit := process.exceeded_limit(result):
                ending = limit
                break
            if result.status != 0:
                ending, error = Ending.ERROR, process.describe_exit("the command", result, stderr.text())
                break
        return AgentResult(ending, answer, transcript.steps(), error, skill_readable)


def _prepare_environment(
    sandbox: Sandbox, agent_input: AgentInput, session: "GatewaySession | None"
) -> dict[str, str]:
    """Write the MCP configuration, open a port to the gateway, and return the command's variables."""
    variables = {**agent_input.variables, "TRIAL": str(agent_input.number)}
    if agent_input.skill:
        variables["SKILL_DIR"] = sandbox.skill_dir(agent_input.skill.name)
    if instructions := agent_input.instructions:
        variables["INSTRUCTION_FILE"] = f"{sandbox.workspace}/{instructions.main_file}"
    if companions := agent_input.task.companions:
        variables["COMPANION_SKILL_DIRS"] = ":".join(sandbox.skill_dir(skill.name) for skill in companions)
    if agent_input.servers:
        sandbox.put(Tree.of({_MCP_CONFIG_FILE: mcp_config.to_mcp_json(agent_input.servers)}), sandbox.home)
        variables["MCP_CONFIG"] = f"{sandbox.home}/{_MCP_CONFIG_FILE}"
    if session:
        variables["ANTHROPIC_BASE_URL"] = sandbox.listen(session.serve)
        variables["ANTHROPIC_API_KEY"] = process.PLACEHOLDER_KEY
        if agent_input.model:
            variables["ANTHROPIC_MODEL"] = agent_input.model
    return variables
