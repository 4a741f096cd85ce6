"""Set up the engine for a command, and run a single experiment with it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, TypeVar

from attrs import frozen

from skilltrial.app.request import CommandRequest
from skilltrial.engine.context import AgentChoices, RunContext, choose_agents
from skilltrial.engine.estimate import DryRun, estimate
from skilltrial.engine.execution import execute_one, prepare_experiment
from skilltrial.engine.plan import ArmPlan, Experiment
from skilltrial.engine.store import Store
from skilltrial.reporter import Reporter
from skilltrial.reports.folder import ReportFolder
from skilltrial_core.analysis.notices import describe_local_models
from skilltrial_core.records.bundle import Bundle

T = TypeVar("T")


@frozen
class ExperimentOutcome:
    """The bundle of an experiment that was run."""

    bundle: Bundle
    agent_identity: str  # It identifies the first arm's agent, with its model and its sandbox.


@frozen
class SavedDocument(Generic[T]):
    """A command's result, and the JSON file that it was saved to."""

    document: T
    path: Path


def open_store(request: CommandRequest) -> Store:
    """Return the trial store that the request's settings name."""
    return Store(request.store_folder, request.settings.max_age)


@contextmanager
def open_run_context(
    request: CommandRequest, arms: Iterable[ArmPlan] = (), *, needs_judge: bool = False
) -> Iterator[RunContext]:
    """Start the sandbox provider, the gateway and the agents of these arms, until the block ends."""
    choices = choose_agents(arms, request.settings, needs_judge=needs_judge)
    with RunContext.open(request.settings, open_store(request), request.reporter, choices) as context:
        warn_of_local_models(choices, request.reporter)
        yield context


def warn_of_local_models(choices: AgentChoices, reporter: Reporter) -> None:
    """Warn if an agent or the judge uses a local model.

    The results have a notice with the same text, so that notice is not printed again.
    """
    agents = [choice.agent for choice in choices.values()]
    accesses = [*agents, *(choice.judge for choice in choices.values())]
    if local_models := list(dict.fromkeys(access.model for access in accesses if access and access.local)):
        first, *others = (access.model if access else None for access in agents)
        reporter.warn(describe_local_models(local_models, {first, *filter(None, others)}))


def run_experiment(
    request: CommandRequest, experiment: Experiment, before_trials: Callable[[str], None] | None = None
) -> ExperimentOutcome | DryRun:
    """Run one experiment without writing a report or history. With --dry-run, only estimate its cost.

    `before_trials` is called with the identity of the first arm's agent. It may raise to stop the run.
    """
    with open_run_context(request, experiment.arms, needs_judge=experiment.needs_judge) as context:
        identity = context.agent_for(experiment.arms[0]).identity
        if before_trials:
            before_trials(identity)
        prepared = prepare_experiment(context, experiment)
        if request.settings.dry_run:
            return estimate(context, [prepared])
        ReportFolder(request.reports_folder).create()
        return ExperimentOutcome(execute_one(context, prepared), identity)
