"""The Codex CLI as an agent. It runs headless and calls the Responses API.

A skill is forced by a link to its file at the start of the first prompt. A bare `$NAME` would silently load
nothing if another skill had the same name, if the name had a dot, or if it were that of a common variable.
"""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from attrs import evolve, frozen

from skilltrial.agents import conversation, loading_edits, mcp_config, process, skill_text
from skilltrial.agents.conversation import ModelCallLimit, TurnState
from skilltrial.agents.events import Event, as_dict, as_text, content_text, to_json
from skilltrial.agents.protocol import (
    Agent,
    AgentInput,
    AgentResult,
    AgentTraits,
    InstructionRules,
    SubfolderRule,
)
from skilltrial.agents.recording import TranscriptRecorder
from skilltrial.agents.skill_detection import SkillMarkers
from skilltrial.case import SubjectFiles
from skilltrial.mcp_servers import McpEndpoint, tool_name
from skilltrial.sandboxes.images import runtimes
from skilltrial.sandboxes.protocol import Command, Sandbox
from skilltrial.tree import digest_of
from skilltrial_core.records.bundle import Ending, StepKind

if TYPE_CHECKING:
    from skilltrial.gateway.session import GatewaySession

RUNTIME = "codex"
VERSION = runtimes.version(RUNTIME)

_REVISION = 2  # raise it when a change here could change a run
_KEY_VARIABLE = "SKILLTRIAL_GATEWAY_KEY"
_SETTINGS = (
    'model_provider="gateway"',
    'model_providers.gateway.name="gateway"',
    'model_providers.gateway.wire_api="responses"',
    f'model_providers.gateway.env_key="{_KEY_VARIABLE}"',
    # The gateway does the retries, and a call may wait long in its queue. The trial's timeout ends the wait.
    "model_providers.gateway.request_max_retries=0",
    "model_providers.gateway.stream_max_retries=0",
    "model_providers.gateway.stream_idle_timeout_ms=86400000",
    "features.unbounded_connection_retries=false",
    # These features call hosts that the sandbox cannot reach, or reach the web through the model's API.
    'web_search="disabled"',
    "analytics.enabled=false",
    "check_for_update_on_startup=false",
    "features.apps=false",
    "features.plugins=false",
    "features.image_generation=false",
    # Without this, the agent's commands may not get an --agent-env variable with KEY or TOKEN in its name.
    "shell_environment_policy.ignore_default_excludes=true",
    # A login shell would replace the image's PATH with the system's default.
    "allow_login_shell=false",
)
_POLICY_FILE = "agents/openai.yaml"  # in a skill; it can stop Codex from loading even a forced skill


@frozen
class CodexAgent(Agent):
    """Runs `codex exec` once for each turn of the user, and resumes the same conversation."""

    name = "codex"
    version = VERSION
    runtime = RUNTIME
    traits = AgentTraits(
        ("responses",),
        needs_model=True,
        chooses_skills=True,
        mcp=True,
        skill_parts=frozenset(
            {"name", "description", loading_edits.FRONT_MATTER, loading_edits.CODEX_POLICY}
        ),
        instructions=InstructionRules(
            (("AGENTS.override.md",), ("AGENTS.md",)),
            import_depth=0,
            max_bytes=32 * 1024,
            subfolders=SubfolderRule.STARTS_THERE,
            certain=True,
        ),
    )
    skill_markers = SkillMarkers(r"<skill>\s*<name>{name}</name>")

    @property
    def identity(self) -> str:
        """Return a digest of the CLI's version and settings."""
        return digest_of(self.name, VERSION, _REVISION, _SETTINGS)

    def install(self, skill: SubjectFiles, *, force: bool = True) -> SubjectFiles:
        """Reduce the skill's front matter, and remove its policy file if the skill is forced."""
        if force:
            skill = evolve(skill, tree=skill.tree.where(lambda entry: entry.path != _POLICY_FILE))
        return skill_text.with_minimal_front_matter(skill)

    def notes(self, skill: SubjectFiles) -> tuple[str, ...]:
        """Warn if the skill has a policy file, because it is removed."""
        note = f"In forced trials, Codex runs the skill without its {_POLICY_FILE}."
        return (note,) if skill.tree.get(_POLICY_FILE) else ()

    def run(self, sandbox: Sandbox, agent_input: AgentInput, session: "GatewaySession | None") -> AgentResult:
        """Run the task with the Codex CLI."""
        assert session and agent_input.model
        links = {f".agents/skills/{name}": name for name in agent_input.skill_names}
        conversation.link_skills(sandbox, links)
        argv = _arguments(sandbox, agent_input, gateway_url=sandbox.listen(session.serve))
        variables = {**agent_input.variables, _KEY_VARIABLE: process.PLACEHOLDER_KEY}
        call_limit = ModelCallLimit(agent_input, session)
        resume_arguments: list[str] = []

        def send_turn(number: int, prompt: str, transcript: TranscriptRecorder) -> TurnState:
            """Run `codex exec` for one turn. The first prompt starts with a link to any forced skill."""
            nonlocal resume_arguments
            if number == 1 and (skill := agent_input.forced_skill):
                prompt = f"[$skill]({sandbox.skill_dir(skill.name)}/{skill.main_file})\n\n{prompt}"
            call_limit.start_turn()
            stdin = prompt.encode(errors="replace")
            command = Command([*argv, *resume_arguments, "-"], call_limit.seconds_left, stdin, variables)
            turn = conversation.run_turn(sandbox, command, handle_event, transcript, "Codex")
            resume_arguments = ["resume", turn.conversation_id]
            if call_limit.exceeded:
                turn.ending, turn.error = Ending.OUT_OF_TURNS, None
            return turn

        return conversation.run_conversation(agent_input.task.turns, send_turn, agent_input.user)


def _arguments(sandbox: Sandbox, agent_input: AgentInput, gateway_url: str) -> list[str]:
    """Return the part of the command line that is the same in every turn."""
    settings = [*_SETTINGS, f'model_providers.gateway.base_url="{gateway_url}/v1"']
    if agent_input.force:
        # The arm without the skill must not load a bundled skill of the same name.
        settings.append("skills.bundled.enabled=false")
    variable_names = [*dict(agent_input.task.environment.variables), *agent_input.variables]
    settings += [_mcp_setting(server, variable_names) for server in agent_input.servers]
    folder = agent_input.instruction_folder
    return [
        sandbox.runtime_path(),
        "exec",
        *([] if folder == "." else [f"--cd={sandbox.workspace}/{folder}"]),
        "--json",
        "--skip-git-repo-check",
        "--dangerously-bypass-approvals-and-sandbox",  # Codex already runs in the trial's sandbox
        f"--model={agent_input.model}",
        *(f"--config={setting}" for setting in settings),
    ]


def _mcp_setting(server: McpEndpoint, variable_names: Sequence[str]) -> str:
    """Return the setting for one MCP server. Codex passes it only the environment variables named here."""
    fields = ["required=true", f"startup_timeout_sec={mcp_config.STARTUP_TIMEOUT}"]
    if server.url:
        fields.append(f"url={_to_toml(server.url)}")
    else:
        env = ",".join(f"{name}={_to_toml(value)}" for name, value in server.env)
        fields += [f"command={_to_toml(server.command)}", f"args={_to_toml(server.args)}"]
        fields += [f"env={{{env}}}", f"env_vars={_to_toml(variable_names)}"]
    return f"mcp_servers.{server.name}={{{','.join(fields)}}}"


def _to_toml(value: str | Sequence[str]) -> str:
    """Format a string or a list of strings as TOML. It is the same as JSON, but DEL must be escaped."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def handle_event(turn: TurnState, transcript: TranscriptRecorder, event: Event) -> None:
    """Update the turn and the transcript from one event of `codex exec --json`."""
    item = as_dict(event.get("item"))
    match event.get("type"):
        case "thread.started":
            turn.conversation_id = as_text(event.get("thread_id"))
        case "item.started" if item.get("type") == "command_execution":
            # Record the call when it starts, because a command that hangs never completes.
            call_input = to_json({"command": item.get("command")})
            transcript.add(StepKind.TOOL_CALL, call_input, "shell", call=as_text(item.get("id")))
        case "item.started" if item.get("type") == "mcp_tool_call":
            tool = tool_name(as_text(item.get("server")), as_text(item.get("tool")))
            call_input = to_json(as_dict(item.get("arguments")))
            transcript.add(StepKind.TOOL_CALL, call_input, tool, call=as_text(item.get("id")))
        case "item.completed":
            _handle_completed_item(turn, transcript, item)
        case "turn.completed" if turn.ending is None:
            turn.ending = Ending.FINISHED
        case "turn.failed":
            message = as_text(as_dict(event.get("error")).get("message"))
            turn.fail(f"Codex failed: {message or 'it gave no cause'}")
        case "error":
            # This does not end the turn, because Codex reports a call that it retries in the same way.
            transcript.log(as_text(event.get("message")))


def _handle_completed_item(turn: TurnState, transcript: TranscriptRecorder, item: Event) -> None:
    """Record a finished message or tool call. An item of an unknown type is recorded as a tool call."""
    call = as_text(item.get("id"))
    match as_text(item.get("type")):
        case "agent_message":
            if as_text(item.get("text")).strip():
                turn.answer = item["text"]
                transcript.add(StepKind.ASSISTANT, turn.answer)
        case "command_execution":
            output = as_text(item.get("aggregated_output"))
            transcript.add(StepKind.TOOL_RESULT, output, call=call, ok=item.get("exit_code") == 0)
        case "mcp_tool_call":
            output = content_text(as_dict(item.get("result")).get("content"))
            output = output or as_text(as_dict(item.get("error")).get("message"))
            transcript.add(StepKind.TOOL_RESULT, output, call=call, ok=item.get("status") == "completed")
        case "error":
            transcript.log(as_text(item.get("message")))
        case "reasoning" | "":
            pass
        case kind:
            details = {key: value for key, value in item.items() if key not in ("id", "type")}
            transcript.add(StepKind.TOOL_CALL, to_json(details), kind, call=call)
            transcript.add(StepKind.TOOL_RESULT, "", call=call, ok=item.get("status") != "failed")
