"""Runs experiments, and delivers each one's bundle as soon as its trials are done."""

from collections.abc import Callable, Mapping, Sequence

from attrs import evolve, frozen

from skilltrial import interrupts
from skilltrial.engine import consent, forced_pairs, preflight, redaction
from skilltrial.engine.context import RunContext
from skilltrial.engine.images import ensure_case_image
from skilltrial.engine.plan import Experiment
from skilltrial.engine.scheduling.dispatcher import Dispatcher
from skilltrial.engine.scheduling.loading_scheduler import LoadingScheduler
from skilltrial.engine.scheduling.pool import INTERRUPTED, Pool, ProgressCounter
from skilltrial.engine.scheduling.scheduler import ExperimentScheduler
from skilltrial.engine.store import utc_timestamp
from skilltrial.engine.trial.source import TrialOrigin, TrialSource
from skilltrial.errors import UserError
from skilltrial.sandboxes.protocol import Image
from skilltrial_core.analysis import edit_results, refusals
from skilltrial_core.records.bundle import Bundle, CaseRecord, Invocation, LoadingTrials, Usage, total_usage

_OPEN_NETWORK_NOTE = (
    "--allow-open-network was given, so the agents could reach every host that the cluster can reach"
)


@frozen
class PreparedExperiment:
    """An experiment that is ready to run: its images exist, and its messages have been shown."""

    experiment: Experiment
    source: TrialSource
    origin: TrialOrigin
    images: Mapping[str, Image]  # by case name
    loading: "PreparedExperiment | None" = None  # the experiment of `experiment.loading`


def prepare_experiment(
    context: RunContext, experiment: Experiment, source: TrialSource | None = None
) -> PreparedExperiment:
    """Show an experiment's warnings and notes, and build its images. No model is called.

    `source` supplies the trials. By default they come from the store, or from running the agent.
    """
    if source is None:
        require_consent(context, experiment)
        experiment = experiment.with_messages(warnings=_check_instruction_files(context, experiment))
    source = source or context.trial_source
    origin = source.origin(experiment)
    messages = experiment.messages
    warnings = [*messages.warnings, *preflight.find_warnings(experiment.cases, experiment.skill_versions)]
    if experiment.invocation is Invocation.AUTO:
        warnings += preflight.auto_invocation_warnings(experiment.skill_versions[0])
    notes = [*messages.notes, *origin.notes]
    if context.settings.open_network:
        notes.append(_OPEN_NETWORK_NOTE)
    messages = evolve(messages, warnings=tuple(dict.fromkeys(warnings)), notes=tuple(dict.fromkeys(notes)))
    experiment = evolve(experiment, messages=messages)

    refused = refusals.describe_refusals(experiment.selection.refused)
    case_notes = [note for case in experiment.cases for note in case.notes]
    unmeasured = [
        edit_results.describe_unmeasured(edit, experiment.accepted, new_skill=bool(experiment.git.new_skill))
        for edit in experiment.edits
        if edit.reason
    ]
    for message in dict.fromkeys([*unmeasured, *refused, *warnings, *notes, *case_notes]):
        context.reporter.warn(f"{experiment.skill}: {message}")
    images = _ensure_images(context, experiment)
    loading = (
        prepare_loading_experiment(context, experiment.loading.experiment) if experiment.loading else None
    )
    return PreparedExperiment(experiment, source, origin, images, loading)


def prepare_loading_experiment(context: RunContext, experiment: Experiment) -> PreparedExperiment:
    """Build the images of an experiment whose cases are queries. The warnings about cases do not apply."""
    require_consent(context, experiment)
    source = context.trial_source
    images = _ensure_images(context, experiment)
    return PreparedExperiment(experiment, source, source.origin(experiment), images)


def require_consent(context: RunContext, experiment: Experiment) -> None:
    """Raise `UserError` if any arm would run a skill's commands or hooks without the user's consent."""
    for arm in experiment.arms:
        agent = context.agent_for(arm).agent
        for case in experiment.cases:
            consent.require_consent_to_skill_commands(arm.skill, arm.task(case), agent, context.settings)


def _check_instruction_files(context: RunContext, experiment: Experiment) -> list[str]:
    """Return the warnings about how each arm's agent reads the first instruction file of the experiment.

    Raises `UserError` if an agent does not read it at all.
    """
    arms = [arm for arm in experiment.arms if arm.skill and not arm.skill.kind.is_invoked]
    if not arms:
        return []
    from skilltrial.engine import instruction_checks

    instructions = arms[0].skill
    assert instructions
    warnings: list[str] = []
    for agent in dict.fromkeys(context.agent_for(arm).agent.name for arm in arms):
        instruction_checks.require_agent_reads(instructions, agent)
        warnings += instruction_checks.find_warnings(instructions, experiment.cases, agent)
    return warnings


def _ensure_images(context: RunContext, experiment: Experiment) -> dict[str, Image]:
    """Return each case's image by case name, and build those that do not exist yet."""
    images = {}
    for case in experiment.cases:
        try:
            images[case.name] = ensure_case_image(
                context.sandbox_provider, context.settings, case.task, experiment.skill_names
            )
        except UserError as error:
            raise UserError(f"{case.origin}: {error}") from None
    return images


class _RunningExperiment:
    """Schedules an experiment's cases and its loading trials, and calls `on_finish` when both are done."""

    def __init__(
        self,
        prepared: PreparedExperiment,
        default_image_name: str | None,
        dispatcher: Dispatcher,
        progress: ProgressCounter,
        on_finish: Callable[[], None],
    ) -> None:
        experiment = prepared.experiment
        shared = default_image_name, dispatcher, progress, self._on_scheduler_done
        self.cases = ExperimentScheduler(experiment, prepared.images, *shared)
        self.loading = None
        if experiment.loading and prepared.loading:
            self.loading = LoadingScheduler(
                experiment.loading, prepared.loading.images, *shared, confirm=experiment.sampling.confirm
            )
        self._unfinished = 2 if self.loading else 1
        self._on_finish = on_finish

    def start(self) -> None:
        """Request the first trials."""
        self.cases.start()
        if self.loading:
            self.loading.start()

    def _on_scheduler_done(self) -> None:
        self._unfinished -= 1
        if not self._unfinished:
            self._on_finish()


def execute_all(
    context: RunContext,
    experiments: Sequence[PreparedExperiment],
    deliver: Callable[[Experiment, Bundle], None],
) -> str | None:
    """Run the experiments on one pool, and call `deliver` with each one's bundle when it ends.

    Returns the reason why the run stopped before all trials were done, or None if it finished.
    """
    context.store.create()
    planned_trials = sum(prepared.experiment.planned_trial_count for prepared in experiments)
    progress = ProgressCounter(planned_trials, context.reporter)
    # --stop-early withdraws queued trials, which is not possible once their sandboxes have started.
    pool = Pool(context, progress, start_ahead=not context.settings.stop_early, budget=context.budget)
    started_at = utc_timestamp()
    # To limit memory use, an experiment starts only when the pool has room, and is dropped when it ends.
    active: dict[int, _RunningExperiment] = {}

    def start(index: int) -> None:
        prepared = experiments[index]
        dispatcher = Dispatcher(pool, context.budget, prepared.source, context.views, context.pair_judge)
        active[index] = _RunningExperiment(
            prepared,
            context.image_name,
            dispatcher,
            progress,
            on_finish=lambda: finish(index, stopped=None),
        )
        active[index].start()

    @interrupts.deferred()
    def finish(index: int, stopped: str | None) -> None:
        prepared, running = experiments[index], active.pop(index)
        records = running.cases.records(stopped=stopped is not None)
        loading = running.loading.loading_trials(stopped=stopped is not None) if running.loading else None
        queries = loading.queries if loading else ()
        if stopped == INTERRUPTED and not _has_new_run(records + queries):
            return  # There is nothing new to show, so the last report stays as it is.
        lost = context.budget.pop_lost_usage(prepared.experiment, records)
        if prepared.loading:
            lost = total_usage([lost, context.budget.pop_lost_usage(prepared.loading.experiment, queries)])
        records = forced_pairs.add_from_store(
            records, prepared.experiment, prepared.images, prepared.source, context.pair_judge
        )
        bundle = _make_bundle(prepared, records, loading, started_at, stopped, lost)
        if prepared.experiment.edits:
            from skilltrial.engine.permission_checks import check_permissions

            checks = check_permissions(prepared.experiment, records, prepared.images, context.store)
            bundle = evolve(bundle, permission_checks=checks)
        deliver(prepared.experiment, redaction.mask_bundle(bundle, context.settings, prepared.experiment))

    def finish_active() -> None:
        for index in list(active):
            finish(index, pool.stopped)

    # Each step of this lazy iterator starts one more experiment.
    remaining = map(start, range(len(experiments)))
    with pool:
        pool.run(remaining)
        finish_active()
        if pool.stopped != INTERRUPTED:
            # An experiment that the run never reached still gets a report, with its cached trials.
            for _ in remaining:
                finish_active()
    return pool.stopped


def execute_one(context: RunContext, prepared: PreparedExperiment) -> Bundle:
    """Run one experiment and return its bundle.

    Raises `KeyboardInterrupt` if the user interrupts it. The trials that had finished are in the store.
    """
    bundles: list[Bundle] = []
    stopped = execute_all(context, [prepared], lambda _, bundle: bundles.append(bundle))
    if stopped == INTERRUPTED:
        raise KeyboardInterrupt
    return bundles[0]


def _has_new_run(records: Sequence[CaseRecord]) -> bool:
    """Return whether any planned trial was run now, and not loaded from the store."""
    return any(trial.run and not trial.reused for record in records for trial in record.trials)


def _make_bundle(
    prepared: PreparedExperiment,
    records: tuple[CaseRecord, ...],
    loading: LoadingTrials | None,
    started_at: str,
    stopped: str | None,
    lost: Usage,
) -> Bundle:
    """Return the bundle that holds an experiment's plan and its results."""
    experiment = prepared.experiment
    selection, sampling, messages = experiment.selection, experiment.sampling, experiment.messages
    return Bundle(
        skill=experiment.skill,
        path=experiment.path,
        key=experiment.key,
        started_at=started_at,
        setup=prepared.origin.setup,
        trials=experiment.trials,
        invocation=experiment.invocation,
        arms=prepared.origin.arms,
        comparisons=experiment.comparisons,
        cases=records,
        loading_trials=loading,
        stopped=stopped,
        lost=lost,
        planned_cases=selection.planned_cases,
        partial=selection.partial,
        refused=selection.refused,
        shard=selection.shard,
        confirm=sampling.confirm,
        confirmation_plan=sampling.confirmation_plan,
        pooled=experiment.pooled_groups,
        quick=sampling.quick,
        stop_early=sampling.stop_early,
        new_skill=experiment.git.new_skill,
        diff=experiment.git.diff,
        notes=messages.notes,
        uncompared=messages.uncompared,
        edits=experiment.edits,
        accepted=experiment.accepted,
        cautions=messages.warnings,
    )
