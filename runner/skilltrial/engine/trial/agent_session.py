"""Provides what an agent needs while it runs, and turns its result into the record of a run."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from attrs import evolve, frozen

from skilltrial import limits
from skilltrial.agents.protocol import Agent, AgentInput, AgentResult
from skilltrial.agents.recording import shorten_for_bundle
from skilltrial.agents.skill_detection import SkillLoadDetector
from skilltrial.engine import consent
from skilltrial.engine.store import utc_timestamp
from skilltrial.engine.trial.clock import AgentClock
from skilltrial.engine.trial.mcp_servers import McpServers
from skilltrial.engine.trial.sandbox_setup import PLUGIN_FOLDER, PLUGIN_ROOT_VARIABLE, SandboxSetup
from skilltrial.engine.trial.simulated_user import UserSession, UserSessionFactory
from skilltrial.errors import RunStopped, SandboxError
from skilltrial.gateway import Gateway, Upstream
from skilltrial.models.providers.access import ModelAccess
from skilltrial.sandboxes.protocol import Sandbox
from skilltrial.settings import Settings
from skilltrial_core.records.bundle import Ending, Run, SkillEvidence, Usage

if TYPE_CHECKING:
    from skilltrial.gateway.session import GatewaySession


@frozen
class AgentSession:
    """Everything that one run of an agent uses: its input, clock, model, MCP servers and simulated user."""

    agent: Agent
    agent_input: AgentInput
    clock: AgentClock
    gateway: Gateway
    gateway_session: GatewaySession | None  # None if the agent has no model
    mcp_servers: McpServers
    user_session: UserSession | None

    def find_outage(self, result: AgentResult) -> str | None:
        """Return the failure of a model that kept the agent from finishing normally, or None.

        Call this while the session is still open.
        """
        if self.user_session and self.user_session.user.failure:
            return self.user_session.user.failure
        session = self.gateway_session
        if session is None:
            return None
        if session.failure:
            return session.failure
        if result.ending is Ending.OUT_OF_TIME:
            return self.clock.give_up_reason
        if result.ending is Ending.FINISHED:
            return session.abandoned_call
        return None

    def finish(self, result: AgentResult, outage: str | None) -> tuple[Run, AgentResult]:
        """Return the record of the run, and the result with its ending corrected by what the gateway saw.

        Call this after the session has closed, when its usage is final. Raises `RunStopped` if there was an
        outage and the whole run is being stopped.
        """
        session = self.gateway_session
        if session:
            result = evolve(result, first_prompt_tokens=session.first_prompt_tokens)
        if outage:
            if self.gateway.stop_reason:
                raise RunStopped(self.gateway.stop_reason)
            # However the agent dealt with the outage, the trial is neither a success nor a failure.
            result = evolve(result, ending=Ending.ERROR, error=outage)
        elif result.ending is Ending.FINISHED and session and session.ended_at_output_limit:
            # The agent's own token limit cut its last reply short, and the agent did not notice.
            result = evolve(result, ending=Ending.OUT_OF_TOKENS)
        run = Run(
            id=_new_run_id(),
            finished_at=utc_timestamp(),
            ending=result.ending,
            answer=limits.truncate(result.answer, limits.ANSWER_BYTES),
            error=result.error and limits.truncate(result.error, limits.STEP_BYTES),
            transcript=shorten_for_bundle(result.transcript),
            usage=session.usage if session else Usage(),
            seconds=round(self.clock.working_seconds, 3),
            user=self.user_session.activity if self.user_session else None,
            skill_problems=result.skill_problems,
        )
        return run, result


@frozen
class AgentSessionFactory:
    """Opens an `AgentSession` for each run of an agent."""

    gateway: Gateway
    upstream_for: Callable[[ModelAccess], Upstream]
    users: UserSessionFactory
    settings: Settings

    @contextmanager
    def open(
        self,
        sandbox: Sandbox,
        setup: SandboxSetup,
        number: int,
        *,
        observe: Callable[[str], None] | None,
        until: Callable[[], bool],
    ) -> Iterator[AgentSession]:
        """Open a session for a `with` block. `AgentRunner.run` explains the arguments.

        Raises `RunStopped` if no more model calls can be made, and `SandboxError` if an MCP server fails.
        """
        task, configured = setup.task, setup.agent
        assert configured  # A setup without an agent is only used for grading.
        if self.gateway.stop_reason:
            raise RunStopped(self.gateway.stop_reason)
        access = configured.access
        with ExitStack() as cleanup:
            gateway_session = None
            if access:
                gateway_session = cleanup.enter_context(
                    self.gateway.session(self.upstream_for(access), access.model, observe=observe)
                )
            user_session = cleanup.enter_context(self.users.open(setup)) if setup.user else None
            user = user_session.user if user_session else None

            proxy_variables = consent.open_network(
                sandbox, task.environment, allow_network=self.settings.allow_network
            )
            variables = {**configured.variables, **proxy_variables}
            # The arm without the skill must have no SKILL_DIR, even if --agent-env passes one.
            variables.pop("SKILL_DIR", None)
            variables.pop("INSTRUCTION_FILE", None)
            variables |= setup.folder_variables(sandbox)
            mcp_servers = McpServers(sandbox, configured.agent, task.servers, variables)
            plugin_root = sandbox.skill_dir(PLUGIN_FOLDER) if task.plugin.name else None
            if plugin_root:
                variables[PLUGIN_ROOT_VARIABLE] = plugin_root

            clock = AgentClock(
                timeout=self.settings.seconds_for(task.timeout),
                session=gateway_session,
                ping=lambda: sandbox.read("/", 1),
                user_waits=user.response_time if user else None,
            )

            def seconds_left() -> float:
                must_stop = until() or (user is not None and user.failure)
                return 0 if must_stop else clock.seconds_left()

            agent_input = AgentInput(
                task,
                setup.installed_skill,
                number,
                configured.model,
                seconds_left,
                variables,
                setup.force,
                subscription=bool(access and access.subscription),
                plugin_root=plugin_root,
                servers=mcp_servers.endpoints,
                user=user,
                instructions=setup.instructions,
                instruction_folder=setup.instruction_folder,
            )
            yield AgentSession(
                configured.agent, agent_input, clock, self.gateway, gateway_session, mcp_servers, user_session
            )


def with_skill_evidence(run: Run, result: AgentResult, detector: SkillLoadDetector, *, mounted: bool) -> Run:
    """Return the run with the evidence of whether the skill reached the agent.

    The run becomes an error if a mounted skill never loaded, or if the skill reached an arm without it.
    """
    if run.ending is Ending.ERROR:
        return run
    if not mounted and run.usage.requests:
        evidence = detector.leak_evidence()
    elif not mounted:
        evidence = SkillEvidence(reached=False, how="no skill was mounted")
    elif result.skill_readable is not None:
        how = "SKILL_DIR was readable" if result.skill_readable else "SKILL_DIR was not readable"
        evidence = SkillEvidence(result.skill_readable, how)
    else:
        evidence = detector.evidence()
    if mounted and not evidence.reached and run.ending is Ending.SKILL_FAILED:
        return run  # The skill kept itself from loading, which is a failure and not an error.
    run = evolve(run, evidence=evolve(evidence, mounted=mounted))
    if evidence.reached == mounted:
        return run
    problem = "the skill never loaded" if mounted else "the skill reached an arm that must run without it"
    return evolve(run, ending=Ending.ERROR, error=f"{problem}: {evidence.how}")


def error_run(error: SandboxError) -> Run:
    """Return the record of a run whose sandbox failed."""
    return Run(id=_new_run_id(), finished_at=utc_timestamp(), ending=Ending.ERROR, error=str(error))


def _new_run_id() -> str:
    return secrets.token_hex(16)
