"""The interface of an agent: what it is given, what it returns, and what it declares about itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol, Self

from attrs import field, frozen

from skilltrial.agents.skill_detection import SkillLoadDetector, SkillMarkers
from skilltrial.case import Plugin, SubjectFiles, Task
from skilltrial.mcp_servers import McpEndpoint
from skilltrial.sandboxes.protocol import Sandbox
from skilltrial.tree import Tree, digest_of
from skilltrial_core.records.bundle import Ending, Run, Step

if TYPE_CHECKING:
    from skilltrial.gateway.session import GatewaySession


class UserResponder(Protocol):
    """The simulated user as an agent sees it. It can be asked, but its brief cannot be read."""

    def reply(self, steps: Sequence[Step]) -> str | None:
        """Reply to an agent that has ended its turn. Return None to end the conversation."""

    def answer(self, steps: Sequence[Step], questions: Sequence[str]) -> list[str] | None:
        """Answer each question that the agent asks during its turn. Return None if the user has left."""


@frozen
class AgentInput:
    """Everything that an agent gets for one trial.

    The skill or the instruction file, the companions and the fixture are already in the sandbox.
    """

    task: Task
    skill: SubjectFiles | None  # as `Agent.install` returned it; None on the arm without the skill
    number: int  # of the trial, counted from 1
    model: str | None
    seconds_left: Callable[[], float]
    variables: Mapping[str, str] = field(factory=dict)  # environment variables for the agent's processes
    force: bool = True  # if False, the agent decides whether to load the skill
    subscription: bool = False  # the session's credential is a Claude subscription's token
    plugin_root: str | None = None  # where the task's plugin is mounted
    servers: tuple[McpEndpoint, ...] = field(default=(), kw_only=True)  # the task's MCP servers
    user: UserResponder | None = None
    instructions: SubjectFiles | None = None  # the instruction file that was put into the workspace
    # The folder to which the instruction file under test applies. It is the same on the arm without the file.
    instruction_folder: str = "."

    @property
    def skill_names(self) -> list[str]:
        """Return the names of all mounted skills: the companions, and then the skill under test."""
        return [skill.name for skill in (*self.task.companions, self.skill) if skill]

    @property
    def forced_skill(self) -> SubjectFiles | None:
        """Return the skill that must be loaded before the task, if there is one."""
        return self.skill if self.force else None


@frozen
class AgentResult:
    """How an agent's run ended, and what the agent said and did."""

    ending: Ending
    answer: str = ""  # at most limits.VERIFIER_ANSWER_BYTES
    transcript: tuple[Step, ...] = ()  # at most limits.WHOLE_TRANSCRIPT_BYTES
    error: str | None = None
    # Whether the agent could read its subject. Only an agent whose model calls may be invisible sets this.
    skill_readable: bool | None = None
    skill_problems: tuple[str, ...] = ()  # as in `Run.skill_problems`
    first_prompt_tokens: int | None = None  # The engine sets this from the gateway's count.


class DefaultWhen(Enum):
    """The situation in which an agent is used when the user gave neither --agent nor --agent-command."""

    NEVER = auto()
    WITH_A_KEY = auto()  # there is a credential for a Claude model
    OTHERWISE = auto()


class SubfolderRule(Enum):
    """When an agent reads an instruction file that is in a subfolder of the workspace."""

    ALWAYS = auto()
    ON_DEMAND = auto()  # after it has opened a file in that folder
    STARTS_THERE = auto()  # only if it is started in that folder, so its trials start there


class InstructionRules(NamedTuple):
    """Which instruction files an agent reads. The defaults describe an agent that may read any of them."""

    # Groups of paths in a folder. The agent reads the files of the first group of which the folder has any.
    names: tuple[tuple[str, ...], ...] = (
        ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md", ".claude/AGENTS.md", "GEMINI.md"),
    )
    usual_name: str = "AGENTS.md"
    preference_applies_below: bool = False  # a file of an earlier group also decides for all subfolders
    import_depth: int = 4  # how many `@path` imports it follows in a row
    max_bytes: int | None = None  # it reads only so much of a file
    subfolders: SubfolderRule = SubfolderRule.ON_DEMAND
    certain: bool = False  # False if the user chooses the program, so that its real rules are unknown


@frozen
class AgentTraits:
    """What an agent needs and supports. Other modules go by these traits, and never by the agent's name."""

    dialects: tuple[str, ...] = ()  # the model APIs that it can call, by their names in the gateway
    needs_model: bool = False  # if False, it also runs when there is no model that it can use
    subscription: bool = False  # it may use a Claude subscription's token instead of an API key
    local: bool = False  # it can work with a small local model that has no tools
    chooses_skills: bool = False  # it can decide by itself to load a skill that is not forced
    default: DefaultWhen = DefaultWhen.NEVER
    mcp: bool = False  # it connects to the MCP servers in `AgentInput.servers`
    options: bool = False  # it applies `Task.options`
    needs_command: bool = False  # it is started by the user's --agent-command
    reports_tool_calls: bool = True  # its transcript lists the tool calls that it made
    permission_rules: bool = False  # its tool calls can be compared with a skill's `allowed-tools`
    # The parts of a skill that take effect in its trials, by their names in `skill_parts.used_parts`.
    skill_parts: frozenset[str] = frozenset()
    instructions: InstructionRules = InstructionRules()


class Agent(ABC):
    """Runs a task in a sandbox. It holds no state of a trial, so that many threads can share one instance."""

    name: ClassVar[str]  # the value of --agent
    version: ClassVar[str | None] = None
    runtime: ClassVar[str | None] = None  # the program that it needs, by its name in images/runtimes.toml
    traits: ClassVar[AgentTraits] = AgentTraits()
    skill_markers: ClassVar[SkillMarkers] = SkillMarkers()

    @classmethod
    def create(cls, command: str | None, small: bool) -> Self:
        """Create the agent. `command` is the --agent-command, and `small` means a model without tools."""
        return cls()

    @property
    def identity(self) -> str:
        """Return a digest of every setting that could change a run. It is a part of the store's keys."""
        return digest_of(self.name, self.version)

    def skill_identity(self, installed: Sequence[SubjectFiles]) -> str | None:
        """Return an addition to `identity` for runs with these skills, or None if they need none.

        It lets the agent change how it runs some skills, while the stored runs of all others stay valid.
        """
        return None

    def install(self, skill: SubjectFiles, *, force: bool = True) -> SubjectFiles:
        """Return the files to mount, adapted so that this agent loads the skill and keeps the run's model."""
        return skill

    def manifest(self, plugin: Plugin, skill_folders: Mapping[str, str]) -> Tree:
        """Return the files that make this agent treat the mounted skills as one plugin.

        `skill_folders` maps each skill's name to its folder in the plugin.
        """
        return Tree()

    def notes(self, skill: SubjectFiles) -> tuple[str, ...]:
        """Return a warning for each part of the skill that this agent ignores when the skill is forced."""
        return ()

    def skill_detector(self, skill: SubjectFiles, task: Task) -> SkillLoadDetector:
        """Create a detector that looks for this skill in the model requests of one trial."""
        return SkillLoadDetector(skill, task, self.skill_markers)

    def requested_skill(self, skill: SubjectFiles, run: Run) -> bool:
        """Return whether the run's transcript shows an attempt to load the skill, successful or not."""
        return False

    @abstractmethod
    def run(self, sandbox: Sandbox, agent_input: AgentInput, session: "GatewaySession | None") -> AgentResult:
        """Run the task in the sandbox. `session` is None only if the agent needs no model and has none."""
