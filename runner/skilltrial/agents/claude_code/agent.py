"""The Claude Code CLI as an agent. It runs headless.

A skill runs as it is written, with its commands, hooks and tool limits.
The module `invocation` decides which messages force it.
"""

import json
import re
import shlex
import uuid
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from attrs import evolve, frozen

from skilltrial.agents import conversation, mcp_config, skill_text
from skilltrial.agents.claude_code import cli, hooks, invocation, skills
from skilltrial.agents.claude_code.questions import QuestionHook
from skilltrial.agents.claude_code.skill_monitor import SkillMonitor
from skilltrial.agents.conversation import ModelCallLimit, TurnState
from skilltrial.agents.events import Event, as_dict, as_text, content_text
from skilltrial.agents.protocol import (
    Agent,
    AgentInput,
    AgentResult,
    AgentTraits,
    DefaultWhen,
    InstructionRules,
)
from skilltrial.agents.recording import RawEventRecorder, TranscriptRecorder
from skilltrial.agents.skill_detection import SkillMarkers
from skilltrial.case import AgentOptions, Plugin, SubjectFiles
from skilltrial.gateway import model_names
from skilltrial.sandboxes.images import layout
from skilltrial.sandboxes.protocol import Command, Sandbox
from skilltrial.tree import Entry, Tree, digest_of
from skilltrial_core.records.bundle import Ending, Run, StepKind

if TYPE_CHECKING:
    from skilltrial.gateway.session import GatewaySession

_REVISION = 2  # raise it when a change here could change a run
_ACTIVE_PARTS_REVISION = (
    "1"  # raise this instead if only skills with commands, hooks and the like are affected
)

# WebSearch would reach the web through the model's API. The others wait for something to happen later.
_DISALLOWED_TOOLS = ("WebSearch", "Monitor", "ScheduleWakeup", "CronCreate", "CronDelete", "CronList")

# In an image without bash, every command of the model would fail and the CLI would carry on regardless.
# So in such an image, SHELL points to this script, which runs the bash that skilltrial mounts.
_FALLBACK_BASH = Entry(
    ".claude/spare/bash",
    f'#!/bin/sh\nexec {shlex.join(layout.kit_command("bash"))} "$@"\n'.encode(),
    executable=True,
)
_EXEC_WITH_FALLBACK_BASH = 'command -v bash >/dev/null 2>&1 || export SHELL="$0"; exec "$@"'

_SYSTEM_PROMPT_FILE = ".claude/case/system-prompt.txt"
_HISTORY_FILE = ".claude/case/history.jsonl"


@frozen
class ClaudeCodeAgent(Agent):
    """Runs `claude -p` once for each turn of the user, and resumes the same conversation."""

    name = "claude-code"
    version = cli.VERSION
    runtime = cli.RUNTIME
    traits = AgentTraits(
        ("messages",),
        needs_model=True,
        subscription=True,
        chooses_skills=True,
        default=DefaultWhen.WITH_A_KEY,
        mcp=True,
        options=True,
        permission_rules=True,
        skill_parts=skills.SUPPORTED_PARTS,
        instructions=InstructionRules(
            (("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md"), ("AGENTS.md", ".claude/AGENTS.md")),
            usual_name="CLAUDE.md",
            preference_applies_below=True,
            certain=True,
        ),
    )
    skill_markers = SkillMarkers(
        r"Base directory for this skill: \S*/{name}(?:-skill)?(?!\S)", r"\$\{CLAUDE_[A-Z_]+\}", fills_in=True
    )

    @property
    def identity(self) -> str:
        """Return a digest of the CLI's version and settings."""
        return digest_of(self.name, cli.VERSION, _REVISION, cli.FIXED_VARIABLES, _DISALLOWED_TOOLS)

    def skill_identity(self, installed: Sequence[SubjectFiles]) -> str | None:
        """Return a revision if one of the skills has commands, hooks, arguments or the like."""
        return _ACTIVE_PARTS_REVISION if any(map(skills.has_active_parts, installed)) else None

    def install(self, skill: SubjectFiles, *, force: bool = True) -> SubjectFiles:
        """Return the skill as it is written, but without its choice of model."""
        return skills.install(skill, force=force)

    def manifest(self, plugin: Plugin, skill_folders: Mapping[str, str]) -> Tree:
        """Return the `plugin.json` that lists the mounted skills, and the plugin's hooks."""
        return skills.plugin_manifest(plugin, skill_folders)

    def notes(self, skill: SubjectFiles) -> tuple[str, ...]:
        """Return a warning if the skill chooses a model."""
        return skills.warnings(skill)

    def requested_skill(self, skill: SubjectFiles, run: Run) -> bool:
        """Return whether the model called the `Skill` tool for this skill.

        The call counts even if loading then fails, as it does when a !`command` finds an empty workspace.
        """
        names_skill = re.compile(rf'"skill": "/?(?:[^":]+:)?{re.escape(skill.name)}"')
        return any(
            step.kind is StepKind.TOOL_CALL and step.tool == "Skill" and names_skill.search(step.text)
            for step in run.transcript
        )

    def run(self, sandbox: Sandbox, agent_input: AgentInput, session: "GatewaySession | None") -> AgentResult:
        """Run the task with the Claude Code CLI."""
        assert session and agent_input.model
        task = agent_input.task
        standalone = [name for name in agent_input.skill_names if not skills.is_in_plugin(task.plugin, name)]
        links = {_skill_link(name): name for name in standalone}
        conversation.link_skills(sandbox, links)
        sandbox.put(Tree([_FALLBACK_BASH]), sandbox.home)
        cli_variables = _cli_variables(sandbox, agent_input, session)
        chat = _Conversation(sandbox, agent_input, session, cli_variables)
        result = conversation.run_conversation(task.turns, chat.send_turn, agent_input.user)
        transcript = (*result.transcript, *chat.raw_events.steps())
        return evolve(result, transcript=transcript, skill_problems=tuple(chat.monitor.problems))


class _Conversation:
    """The state of one trial's conversation with the CLI."""

    def __init__(
        self,
        sandbox: Sandbox,
        agent_input: AgentInput,
        session: "GatewaySession",
        cli_variables: Mapping[str, str],
    ) -> None:
        self.raw_events = RawEventRecorder()  # graders read these, in a case that has `options`
        self.monitor = SkillMonitor(agent_input)
        self._sandbox = sandbox
        self._input = agent_input
        self._cli_variables = cli_variables
        self._question_hook = QuestionHook(sandbox, agent_input.user)
        self._argv = _arguments(sandbox, agent_input, self._question_hook)
        if self.monitor.has_hooks:
            self._argv.append("--include-hook-events")
        self._id = uuid.uuid4()
        self._call_limit = ModelCallLimit(agent_input, session)
        self._results_left = 0  # in this turn; the CLI ends its handling of each message with a result
        self._forked = False  # this turn runs a skill in a subagent

    def send_turn(self, number: int, prompt: str, transcript: TranscriptRecorder) -> TurnState:
        """Run the CLI for one turn. The first turn also invokes any forced skill."""
        task, skill = self._input.task, self._input.forced_skill
        if number == 1 and skill:
            turn_input = invocation.forced_turn(skill, task, prompt)
        else:
            turn_input = invocation.plain_turn(prompt)
        argv = [*self._argv, f"--settings={json.dumps(self._settings(number))}"]
        if number == 1:
            argv += [f"--session-id={self._id}", *_history_arguments(self._sandbox, task.options)]
        else:
            argv.append(f"--resume={self._id}")
        self._results_left, self._forked = len(turn_input.messages), turn_input.forked
        self._call_limit.start_turn()
        variables = {**self._input.variables, **self._cli_variables}
        command = Command(argv, self._seconds_left, b"".join(turn_input.messages), variables)
        turn = conversation.run_turn(self._sandbox, command, self._handle_event, transcript, cli.DISPLAY_NAME)
        if self.monitor.failure:
            turn.ending, turn.error = Ending.SKILL_FAILED, self.monitor.failure
        elif self._forked and self._call_limit.exceeded:
            turn.ending, turn.error = Ending.OUT_OF_TURNS, None
        return turn

    def _seconds_left(self) -> float:
        """Return the turn's remaining time. --max-turns does not limit a forked skill, so this does."""
        return self._call_limit.seconds_left() if self._forked else self._input.seconds_left()

    def _settings(self, turn_number: int) -> Event:
        """Return the CLI's settings for one turn, with the hooks of the skills that earlier turns loaded."""
        # The variables are passed as settings too, so that they override a fixture's own .claude folder.
        settings = {"env": self._cli_variables, "skipWebFetchPreflight": True, **self._question_hook.settings}
        forced = self._input.forced_skill if turn_number > 1 else None
        loaded = {skill.name: skill for skill in (forced, *self.monitor.loaded) if skill}
        for name, skill in loaded.items():
            if invocation.is_forked(skill):
                continue
            root = f"{self._sandbox.home}/{_skill_link(name)}"
            if self._input.plugin_root and skills.is_in_plugin(self._input.task.plugin, name):
                root = self._input.plugin_root
            skill_hooks = json.loads(skill_text.to_json(skill_text.read(skill).meta.get("hooks")))
            settings = hooks.add_to_settings(settings, hooks.without_models(skill_hooks), root)
        return settings

    def _handle_event(self, turn: TurnState, transcript: TranscriptRecorder, event: Event) -> None:
        """Handle one event of the CLI, and keep a copy if the case's graders read raw events."""
        self.monitor.observe(event)
        is_result = event.get("type") == "result"
        self._results_left -= is_result
        if is_result and self._results_left > 0:
            # The events so far belong to a message that asked for no reply, so graders must not see them.
            self.raw_events = RawEventRecorder()
        elif self._input.task.options and not as_text(event.get("subtype")).startswith("hook_"):
            self.raw_events.add(event)
        if as_dict(event.get("local_command_outcome")).get("kind") == "failed":
            # The CLI reports a skill that could not start as if that were a message of the model.
            cause = content_text(as_dict(event.get("message")).get("content"))
            transcript.log(cause)
            turn.fail(f"{cli.DISPLAY_NAME} could not run the skill: {cause}")
            return
        if is_result and self._forked and self._results_left == 0:
            # The CLI does not count the subagent's turns, but this result is the end of its work.
            event = {**event, "num_turns": 1}
        self._question_hook.handle_event(turn, transcript, event)


def _skill_link(name: str) -> str:
    """Return the path in the agent's home at which the CLI finds a skill that is in no plugin."""
    return f".claude/skills/{skills.installed_name(name)}"


def _cli_variables(sandbox: Sandbox, agent_input: AgentInput, session: "GatewaySession") -> dict[str, str]:
    """Open a port to the gateway, and return the environment variables that configure the CLI."""
    variables = cli.connect_to_gateway(sandbox, session, subscription=agent_input.subscription)
    if agent_input.servers:
        milliseconds = str(mcp_config.STARTUP_TIMEOUT * 1000)
        variables |= {"MCP_TIMEOUT": milliseconds, "MCP_CONNECT_TIMEOUT_MS": milliseconds}
    if agent_input.force:
        # The arm without the skill must not load a bundled skill of the same name. One bundled skill is a
        # plugin and stays. That is useful, because with no skills at all the system prompt would differ.
        variables["CLAUDE_CODE_DISABLE_BUNDLED_SKILLS"] = "1"
    return variables


def _arguments(sandbox: Sandbox, agent_input: AgentInput, question_hook: QuestionHook) -> list[str]:
    """Return the part of the command line that is the same in every turn."""
    assert agent_input.model
    task = agent_input.task
    disallowed_tools = list(_DISALLOWED_TOOLS)
    if not task.environment.hosts:
        disallowed_tools.append("WebFetch")
    disallowed_tools += question_hook.disallowed_tools
    argv = [
        *("sh", "-c", _EXEC_WITH_FALLBACK_BASH, f"{sandbox.home}/{_FALLBACK_BASH.path}"),
        sandbox.runtime_path(),
        *cli.HEADLESS_OPTIONS,
        "--dangerously-skip-permissions",
        f"--model={model_names.without_prefix(agent_input.model)}",
        f"--disallowed-tools={','.join(disallowed_tools)}",
        *question_hook.arguments,
    ]
    if agent_input.plugin_root:
        argv.append(f"--plugin-dir={agent_input.plugin_root}")
    if task.max_turns:
        argv.append(f"--max-turns={task.max_turns}")
    if agent_input.servers:
        # With `alwaysLoad`, the first model call waits for each server and is offered its tools.
        argv.append(f"--mcp-config={mcp_config.to_mcp_json(agent_input.servers, alwaysLoad=True)}")
    if task.options:
        argv += _option_arguments(sandbox, task.options)
    return argv


def _option_arguments(sandbox: Sandbox, options: AgentOptions) -> list[str]:
    """Return the arguments that set the case's tools and add its system prompt."""
    arguments = [f"--tools={','.join(options.tools)}"]
    if options.system_prompt:
        sandbox.put(Tree.of({_SYSTEM_PROMPT_FILE: options.system_prompt}), sandbox.home)
        arguments.append(f"--append-system-prompt-file={sandbox.home}/{_SYSTEM_PROMPT_FILE}")
    return arguments


def _history_arguments(sandbox: Sandbox, options: AgentOptions | None) -> list[str]:
    """Return the arguments that continue the case's recorded session under a new id."""
    if not (options and options.history):
        return []
    sandbox.put(Tree.of({_HISTORY_FILE: options.history}), sandbox.home)
    return [f"--resume={sandbox.home}/{_HISTORY_FILE}", "--fork-session"]
