"""Runs one trial of a real agent in a container, through the gateway, against a scripted model."""

import importlib
import json

from attrs import frozen

from skilltrial import agents
from skilltrial.agents.protocol import AgentInput, AgentResult
from skilltrial.agents.skill_detection import SkillLoadDetector
from skilltrial.case import SubjectFiles, Task
from skilltrial.gateway import Gateway, Upstream
from skilltrial.tree import Tree
from skilltrial_core.records.bundle import Usage
from support.gateways import FAST_RETRIES
from support.model_server import KEY, MODEL, Call, ModelServer, Reply
from support.repos import skill_md
from support.sandboxes import open_sandbox, within

PROMPT = "Count the herons on the pond."
BODY = "Always count twice, and report the lower number."
CODEX_MODEL = "gpt-6-luna"  # like most of the CLI's models, it calls its tools from a script


def skill(body=BODY, name="herons", *, text=None, files=None):
    return SubjectFiles(
        name,
        Tree.of({"SKILL.md": skill_md(name, body) if text is None else text} | (files or {})),
        "SKILL.md",
    )


def model_of(agent):
    return CODEX_MODEL if agent == "codex" else MODEL


def shell(agent, command):
    """Return a model reply that runs a command with this agent's shell tool."""
    if agent == "codex":
        return Reply(
            calls=[Call("exec", f"text((await tools.exec_command({json.dumps({'cmd': command})})).output)")]
        )
    return Reply(calls=[Call("Bash" if agent == "claude-code" else "bash", {"command": command})])


@frozen
class Tried:
    attempt: AgentResult
    server: ModelServer
    skill_detector: SkillLoadDetector
    usage: Usage
    failure: str | None

    @property
    def requests(self):
        return self.server.requests

    @property
    def first(self):
        return self.requests[0].text

    @property
    def output(self):
        """Return the result of the last tool call."""
        return self.requests[-1].tool_results[-1]


def trial(
    name,
    mounted=None,
    respond=lambda request: "Done.",
    *,
    task=None,
    force=True,
    seconds=120,
    faults=(),
    patience=FAST_RETRIES,
    variables=None,
    watch=None,
    model=None,
    **options,
):
    if seconds < 10:  # The built-in agent imports the SDK on its first call, which takes seconds.
        importlib.import_module("skilltrial.models.sdk")
    agent, task, model = agents.create(name, **options), task or Task((PROMPT,)), model or model_of(name)
    installed = mounted and agent.install(mounted, force=force)
    mounts = [agent.install(one, force=False) for one in task.companions] + ([installed] if mounted else [])
    witness = agent.skill_detector(watch or mounted or skill(), task)
    with (
        ModelServer(respond, faults=faults, key=KEY) as server,
        Gateway(retry_policy=patience) as gateway,
        open_sandbox(environment=task.environment, skills=mounts, runtime=agent.runtime) as sandbox,
    ):
        sandbox.put(task.fixture, sandbox.workspace)
        upstream = Upstream("responses" if name == "codex" else "messages", server.url, KEY, priced=False)
        with gateway.session(upstream, model, observe=witness.observe_request) as session:
            assignment = AgentInput(task, installed, 3, model, within(seconds), variables or {}, force)
            attempt = agent.run(sandbox, assignment, session)
            sandbox.stop_agent()
    return Tried(attempt, server, witness, session.usage, session.failure)
