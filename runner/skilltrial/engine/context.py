"""Opens everything that a run needs, connects the parts of the engine, and closes it all afterwards."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property

from attrs import evolve

from skilltrial import agents, interrupts, judge, sandboxes
from skilltrial.agents.selection import ModelSelection, agent_name, select_models
from skilltrial.case import Environment
from skilltrial.engine.configured_agent import ConfiguredAgent
from skilltrial.engine.judging.pairs import PairJudge
from skilltrial.engine.judging.viewer import DocumentViewer
from skilltrial.engine.judging.views import TrialViews
from skilltrial.engine.plan import ArmPlan
from skilltrial.engine.scheduling.budget import BudgetScheduler
from skilltrial.engine.store import Store
from skilltrial.engine.store.cache import TrialCache
from skilltrial.engine.trial.agent_session import AgentSessionFactory
from skilltrial.engine.trial.lifecycle import AgentRunner, SandboxRunner, TrialRunner
from skilltrial.engine.trial.simulated_user import UserSessionFactory
from skilltrial.engine.trial.source import AgentTrialSource
from skilltrial.errors import UserError
from skilltrial.gateway import Gateway
from skilltrial.models import providers
from skilltrial.models.providers.access import ModelAccess
from skilltrial.reporter import Reporter
from skilltrial.settings import Settings
from skilltrial_core.records.bundle import Usage

# The local model answers one call at a time, so further trials would only wait in their containers.
_MAX_JOBS_ON_LOCAL_MODEL = 2

# The key is an arm's agent name and model name. Either is None if the arm leaves it to the settings.
AgentChoices = Mapping[tuple[str | None, str | None], ModelSelection]


def choose_agents(arms: Iterable[ArmPlan], settings: Settings, *, needs_judge: bool) -> AgentChoices:
    """Select the agent and the model for each distinct combination that the arms ask for.

    One judge serves all arms. It is selected with the first arm, whose model it uses by default.
    """
    choices = {}
    combinations = dict.fromkeys((arm.agent, arm.model) for arm in arms)
    for index, (agent, model) in enumerate(combinations):
        arm_settings = _settings_for(agent, model, settings)
        choices[agent, model] = select_models(
            arm_settings, os.environ, needs_judge=needs_judge and index == 0
        )
    return choices


class RunContext:
    """The sandbox provider, gateway, agents, judge and store of one command. Create it with `open`.

    Only the engine's entry points take the context. Each part below them is given just what it uses, here.
    """

    def __init__(
        self,
        settings: Settings,
        store: Store,
        reporter: Reporter,
        choices: AgentChoices,
        judge_access: ModelAccess | None,
        cleanup: ExitStack,
    ) -> None:
        self.settings = settings
        self.store = store
        self.reporter = reporter
        self.judge_access = judge_access
        agent_accesses = [choice.agent for choice in choices.values()]
        _check_models_are_ready(agent_accesses, judge_access, settings, reporter)

        self.sandbox_provider = sandboxes.create_provider(
            settings.sandbox,
            image=settings.image,
            reporter=reporter,
            allow_open_network=settings.allow_open_network,
        )
        cleanup.callback(interrupts.deferred()(self.sandbox_provider.close))

        credentials = providers.secrets_to_withhold(agent_accesses, judge_access)
        variables = _read_agent_env(settings.agent_env, credentials, reporter) if choices else {}
        self._agents = {
            (agent, model): ConfiguredAgent(choice, _settings_for(agent, model, settings), variables)
            for (agent, model), choice in choices.items()
        }
        default_jobs = self._default_jobs()
        self.jobs = settings.jobs or default_jobs

        self.local_servers = cleanup.enter_context(closing(providers.LocalServers(reporter)))
        self.gateway = cleanup.enter_context(closing(Gateway(settings.budget)))
        self.budget = BudgetScheduler(settings.budget, self.gateway.remaining_budget)

        upstream_for = self.local_servers.upstream
        users = UserSessionFactory(self.gateway, upstream_for, judge_access, self.sandbox_provider, settings)
        self.sandboxes = SandboxRunner(self.sandbox_provider, settings, threading.Semaphore(self.jobs))
        self.agent_runner = AgentRunner(AgentSessionFactory(self.gateway, upstream_for, users, settings))
        self.cache = TrialCache(store, settings, self.agent_for, user_model=judge_access)
        self.trial_runner = TrialRunner(self.sandboxes, self.agent_runner, self.cache, settings)
        self.views = TrialViews(DocumentViewer(self.sandboxes, reporter), store, settings)

    @classmethod
    @contextmanager
    def open(
        cls,
        settings: Settings,
        store: Store,
        reporter: Reporter,
        choices: AgentChoices | None = None,
        *,
        judge_access: ModelAccess | None = None,
    ) -> Iterator["RunContext"]:
        """Open a context for a `with` block. Without `choices` it has no agent, and can only grade trials."""
        choices = choices or {}
        judge_access = judge_access or next((choice.judge for choice in choices.values()), None)
        with ExitStack() as cleanup:
            yield cls(settings, store, reporter, choices, judge_access, cleanup)

    def agent_for(self, arm: ArmPlan) -> ConfiguredAgent:
        """Return the agent that runs this arm's trials."""
        return self._agents[arm.agent, arm.model]

    def reports_tool_calls(self, arm: ArmPlan) -> bool:
        """Return whether the agent of this arm lists its tool calls in the transcript."""
        return agents.traits(arm.agent or agent_name(self.settings, os.environ)).reports_tool_calls

    @cached_property
    def image_name(self) -> str | None:
        """Return the name of the image for cases that have none of their own. The first call may build it."""
        return self.sandbox_provider.ensure_image(Environment()).name

    @cached_property
    def trial_source(self) -> AgentTrialSource:
        """Return the source that loads each trial from the store, or else runs the agent."""
        return AgentTrialSource(
            runner=self.trial_runner,
            cache=self.cache,
            agent_for=self.agent_for,
            gateway=self.gateway,
            has_budget=self.settings.budget is not None,
            judge_access=self.judge_access,
            sandbox_name=self.sandbox_provider.name,
            image_name=self.image_name,
        )

    @cached_property
    def pair_judge(self) -> PairJudge | None:
        """Return the judge of pairs, or None if the run has no judge model."""
        access = self.judge_access
        if access is None:
            return None
        upstream = self.local_servers.upstream(access)
        return PairJudge(
            judge=judge.create(access, self.sandbox_provider, self.gateway, upstream),
            model_identity=access.identity,
            store=self.store,
            settings=self.settings,
            warn=self.reporter.warn,
            reports_tool_calls=self.reports_tool_calls,
        )

    @property
    def spent(self) -> Usage:
        """Return the usage of all model calls so far."""
        return self.gateway.spent

    @property
    def stopped(self) -> str | None:
        """Return why no more model calls can be made, or None if they can."""
        return self.gateway.stop_reason

    @property
    def stopped_by_setup(self) -> bool:
        """Return whether a mistake in the user's setup, such as an invalid key, stopped the model calls."""
        return self.gateway.stopped_by_setup

    def prepare(self) -> None:
        """Fetch the agents' binaries and start the local models. Call this before the first sandbox starts.

        A run whose trials are all cached never calls it.
        """
        runtimes = {configured.agent.runtime for configured in self._agents.values()} or {None}
        if self.pair_judge and self.pair_judge.judge.runtime:
            runtimes.add(self.pair_judge.judge.runtime)
        for runtime in runtimes:
            self.sandbox_provider.prepare(runtime)
        # Starting the models now means that no trial is wasted if one of them cannot start.
        agent_accesses = [configured.access for configured in self._agents.values()]
        for access in (*agent_accesses, self.judge_access):
            if access:
                self.local_servers.start(access)

    def cancel(self) -> None:
        """Abort all model calls and kill all sandboxes."""
        self.gateway.cancel()
        self.sandbox_provider.cancel()

    def _default_jobs(self) -> int:
        """Return how many trials run at once if --jobs is not given."""
        jobs = self.sandbox_provider.default_jobs()
        if any(configured.local for configured in self._agents.values()):
            return min(jobs, _MAX_JOBS_ON_LOCAL_MODEL)
        return jobs


def _settings_for(agent: str | None, model: str | None, settings: Settings) -> Settings:
    """Return the settings with an arm's own agent and model in place of the run's."""
    needs_command = agent is None or agents.traits(agent).needs_command
    command = settings.agent_command if needs_command else None
    return evolve(
        settings, agent=agent or settings.agent, model=model or settings.model, agent_command=command
    )


def _check_models_are_ready(
    agent_accesses: Sequence[ModelAccess | None],
    judge_access: ModelAccess | None,
    settings: Settings,
    reporter: Reporter,
) -> None:
    """Raise `UserError` if a model cannot be used, and print each notice about the models once."""
    notices = []
    for agent_access in agent_accesses or [None]:
        roles = {"agent": agent_access, "judge": judge_access}
        used = {role: access for role, access in roles.items() if access}
        notices += providers.check_ready(used, budget=settings.budget, dry_run=settings.dry_run)
    for notice in dict.fromkeys(notices):
        reporter.warn(notice)


def _read_agent_env(names: Sequence[str], credentials: set[str], reporter: Reporter) -> Mapping[str, str]:
    """Return the environment variables that --agent-env names. A model's credential is refused."""
    for name in names:
        if name in providers.CREDENTIAL_VARIABLES or os.environ.get(name, "").strip() in credentials:
            raise UserError(
                f"--agent-env {name}: this is a model's key, and the key stays outside the sandbox. "
                "Remove the option: skilltrial adds the key to each of the agent's model calls."
            )
        if name not in os.environ:
            raise UserError(f"--agent-env {name}: no such variable is set. Export it, or remove the option.")
    if names:
        reporter.say(f"Passing {', '.join(names)} to the agent.")
    return {name: os.environ[name] for name in names}
