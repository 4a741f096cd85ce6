"""Grades and judges the trials of an earlier run again, with the current checks and judge. No agent runs."""

from collections.abc import Mapping, Sequence

from attrs import evolve, field, frozen

from skilltrial.case import Case, SubjectFiles
from skilltrial.engine import consent, forced_pairs
from skilltrial.engine.context import RunContext
from skilltrial.engine.execution import execute_one, prepare_experiment
from skilltrial.engine.grading.grader import error_grade
from skilltrial.engine.plan import (
    ArmPlan,
    CaseSelection,
    Experiment,
    ExperimentMessages,
    GitInfo,
    Sampling,
    TrialSpec,
    plan_against_none,
)
from skilltrial.engine.store import Store, StoredRun, WorkspaceSnapshot, keys
from skilltrial.engine.store.cache import TrialCache, reused_trial
from skilltrial.engine.trial.lifecycle import TrialRunner
from skilltrial.engine.trial.source import CacheLookup, TrialOrigin
from skilltrial.errors import UserError
from skilltrial.models import providers
from skilltrial.reporter import Warn
from skilltrial.settings import Settings
from skilltrial_core import rules
from skilltrial_core.records.bundle import (
    Arm,
    Bundle,
    CaseRecord,
    Confirmation,
    Ending,
    Grade,
    LoadingTrials,
    Run,
    SkipReason,
    Trial,
)


def keep_regradable_cases(bundle: Bundle, cases: Sequence[Case], store: Store, settings: Settings) -> Bundle:
    """Return the bundle without the cases whose task has changed, or whose runs are no longer in the store.

    Raises `UserError` if no trial is left.
    """
    current = {case.name: case for case in cases}
    kept = tuple(
        record
        for record in bundle.cases
        if record.name in current
        and _has_same_task(record, consent.with_permissions(current[record.name], settings), store)
    )
    if not any(_gradable_runs(record) for record in kept):
        raise UserError(
            f"There is nothing to regrade: the store {store.root} holds no trial of the last run of "
            f"{bundle.path} whose task is unchanged. Run `skilltrial run {bundle.skill}` to make new trials."
            + _advice_on_moved_base(bundle, current)
        )
    return evolve(bundle, cases=kept)


def _advice_on_moved_base(bundle: Bundle, current: Mapping[str, Case]) -> str:
    """Return a sentence that names the commit of the stored trials, if their case now gets another one."""
    for record in bundle.cases:
        environment = current[record.name].task.environment if record.name in current else None
        checkout = environment.checkout if environment and environment.repository is True else None
        if checkout and record.commit not in (None, checkout.commit):
            return (
                f" The base has moved since that run, so to keep its trials, pass `--base {record.commit}`."
            )
    return ""


def _gradable_runs(record: CaseRecord) -> list[Run]:
    """Return the runs of a case that did not end in an error."""
    return [trial.run for trial in record.trials if trial.run and trial.run.ending is not Ending.ERROR]


def _has_same_task(record: CaseRecord, case: Case, store: Store) -> bool:
    """Return whether a record's runs are stored and were made for this case's task, or it has no runs."""
    runs = _gradable_runs(record)
    for run in runs:
        if stored := store.load_run(run.id):
            return stored.task == case.run_digest(case.task)
    return not runs


def plan_regrade(
    bundle: Bundle, cases: Sequence[Case], subject: SubjectFiles, store: Store, settings: Settings
) -> Experiment:
    """Return an experiment with the bundle's arms and options, and the current cases.

    A case without stored trials stays in the plan, so the verdict cannot ignore a case that might have
    failed. Each arm gets `subject` with its own stored files.
    """
    names_in_bundle = {record.name for record in bundle.cases}
    if bundle.shard:
        cases = [case for case in cases if case.name in names_in_bundle]
    elif bundle.partial:
        cases = [case for case in cases if case.name in bundle.planned_cases]
    notes = [
        f"The case {case.name} was not regraded, because no stored trial was made for its current task."
        for case in cases
        if case.name not in names_in_bundle
    ]
    arms = tuple(_load_arm(bundle, arm, subject, store) for arm in bundle.arms)
    files = next(arm.skill for arm in arms if arm.skill)
    experiment = plan_against_none(
        files, cases, settings, name=bundle.skill, path=bundle.path, key=bundle.key
    )
    return evolve(
        experiment,
        arms=arms,
        comparisons=bundle.comparisons,
        trials=bundle.trials,
        invocation=bundle.invocation,
        selection=CaseSelection(
            planned_cases=experiment.selection.planned_cases,
            # A simulated user also needs the judge model, but regrading never calls one.
            needs_judge=any(case.grading.rubric for case in cases),
            partial=bundle.partial or bundle.shard is not None,
            refused=bundle.refused,
        ),
        sampling=Sampling(
            confirm=bundle.confirm or settings.confirming,
            confirmation_plan=bundle.confirmation_plan,
            quick=bundle.quick,
            stop_early=bundle.stop_early,
            regrading=True,
            pooled_groups=bundle.pooled,
        ),
        edits=bundle.edits,
        accepted=tuple(sorted({*bundle.accepted, *settings.accept_unmeasured})),
        git=GitInfo(diff=bundle.diff, new_skill=bundle.new_skill),
        messages=ExperimentMessages(
            notes=tuple(dict.fromkeys([*bundle.notes, *notes])),
            warnings=bundle.cautions,
            uncompared=bundle.uncompared,
        ),
    )


def _load_arm(bundle: Bundle, arm: Arm, subject: SubjectFiles, store: Store) -> ArmPlan:
    """Return the plan for an arm of the bundle, with the stored version of its skill."""
    if not arm.skill_digest:
        return ArmPlan(arm.name, None)
    tree = store.skill(arm.skill_digest)
    if tree is None:
        raise UserError(
            f"The store {store.root} holds no trial of the arm {arm.name}. "
            f"Run `skilltrial run {bundle.skill}` to make new trials."
        )
    return ArmPlan(arm.name, evolve(subject, tree=tree) if tree else None)


def execute_regrade(context: RunContext, experiment: Experiment, bundle: Bundle) -> Bundle:
    """Grade and judge the trials of `bundle` again, and return the new bundle."""
    source = RegradeSource(
        bundle=bundle,
        runner=context.trial_runner,
        cache=context.cache,
        judge_model=context.judge_access.model if context.judge_access else None,
        requested_image=context.settings.image,
        warn=context.reporter.warn,
    )
    regraded = execute_one(context, prepare_experiment(context, experiment, source))
    regraded = forced_pairs.keep_after_regrade(bundle, regraded)
    # Loading trials have no checks and no judge, so they stay as they are.
    return evolve(
        regraded, loading_trials=_as_reused(bundle.loading_trials) if bundle.loading_trials else None
    )


def _as_reused(loading: LoadingTrials) -> LoadingTrials:
    """Return the loading trials marked as reused, so that their cost does not count as spent again."""

    def mark_trials(trials: Sequence[Trial]) -> tuple[Trial, ...]:
        return tuple(evolve(trial, reused=trial.run is not None) for trial in trials)

    def mark_query(query: CaseRecord) -> CaseRecord:
        fresh = Confirmation(mark_trials(query.confirmation.trials)) if query.confirmation else None
        return evolve(query, trials=mark_trials(query.trials), confirmation=fresh)

    return evolve(
        loading,
        should_load=tuple(map(mark_query, loading.should_load)),
        should_not_load=tuple(map(mark_query, loading.should_not_load)),
    )


def reopen_skipped_trials(bundle: Bundle) -> Bundle:
    """Mark skipped trials as missing, in each case whose result is no longer certain without them.

    --stop-early skipped these trials under the old grades, and they may matter under the new ones.
    """
    if bundle.quick:
        return bundle  # The findings of a --quick run already allow for skipped pairs.

    def reopen(record: CaseRecord) -> CaseRecord:
        if rules.is_settled(record, bundle.comparisons, bundle.trials):
            return record
        trials = [evolve(trial, skip=SkipReason.STOPPED) if trial.skip else trial for trial in record.trials]
        return evolve(record, trials=tuple(trials))

    return evolve(bundle, cases=tuple(map(reopen, bundle.cases)))


@frozen(kw_only=True)
class RegradeSource:
    """A `TrialSource` that takes its runs from an earlier bundle, and grades them with the current checks."""

    bundle: Bundle
    runner: TrialRunner
    cache: TrialCache
    judge_model: str | None
    requested_image: str | None  # the value of --image
    warn: Warn
    _warned_cases: set[str] = field(factory=set, init=False)

    def origin(self, experiment: Experiment) -> TrialOrigin:
        """Return the earlier run's setup and arms, with the current judge."""
        bundle = self.bundle
        models = dict.fromkeys([bundle.setup.model, *(arm.model for arm in bundle.arms), self.judge_model])
        local = tuple(model for model in models if model and providers.is_local(model))
        setup = evolve(bundle.setup, judge=self.judge_model, local_model=bool(local), local_models=local)
        return TrialOrigin(setup, bundle.arms)

    def load_cached(self, spec: TrialSpec) -> CacheLookup:
        """Look up the earlier trial. The result has no trial if its checks must run again."""
        return CacheLookup(trial=self._finished_trial(spec), needs_agent=False)

    def execute(self, spec: TrialSpec) -> Trial:
        """Restore the earlier trial's workspace in a new sandbox, and run the current checks on it.

        If the workspace cannot be restored exactly, the checks are recorded as errors.
        """
        trial = self._earlier_trial(spec)
        assert trial and trial.run  # Otherwise `load_cached` would have returned a trial.
        stored = self.cache.store.load_run(trial.run.id)
        if stored and (workspace := self._restorable_workspace(spec, stored)):
            return self.runner.grade_again(spec, None, trial.run, workspace)
        cause = f"these checks need a new run, because {self._why_not_restorable(spec, stored)}"
        if spec.case.name not in self._warned_cases:
            self._warned_cases.add(spec.case.name)
            self.warn(f"{spec.case.name}: {cause}. Use `skilltrial run`.")
        grade = error_grade(spec.case, cause)
        earlier_grades = tuple(
            earlier for earlier in (*trial.earlier_grades, trial.grade) if earlier != grade
        )
        return evolve(trial, grade=grade, reused=True, earlier_grades=earlier_grades)

    def _finished_trial(self, spec: TrialSpec) -> Trial | None:
        """Return the earlier trial if it needs no check to be run, and otherwise None."""
        trial = self._earlier_trial(spec)
        if trial is None:
            return Trial(spec.arm.name, spec.number, skip=SkipReason.STOPPED)
        if trial.run is None:
            return trial
        if trial.run.ending is Ending.ERROR:
            return evolve(trial, reused=True)
        stored = self.cache.store.load_run(trial.run.id)
        if stored is None:
            return None if spec.has_checks else reused_trial(spec, trial.run, Grade(), ())
        return self.cache.graded_trial(spec, stored) or self._with_original_grade(spec, stored, trial)

    def _with_original_grade(self, spec: TrialSpec, stored: StoredRun, trial: Trial) -> Trial | None:
        """Return the trial with its first grade, if its checks are unchanged and cannot be run again."""
        grade = self.cache.store.first_grade(stored.run, keys.all_grade_keys(spec))
        case_is_unchanged = any(record.digest == spec.case.digest for record in self.bundle.cases)
        if grade is None and case_is_unchanged and not self.bundle.setup.isolated:
            # Without a container, an earlier release put host files into a grade's key. That key cannot be
            # computed now, so the grade is taken from the bundle.
            grade = trial.grade
        if grade is None or self._restorable_workspace(spec, stored):
            return None
        earlier_grades = tuple(earlier for earlier in trial.earlier_grades if earlier != grade)
        return reused_trial(spec, stored.run, grade, earlier_grades)

    def _restorable_workspace(self, spec: TrialSpec, stored: StoredRun) -> WorkspaceSnapshot | None:
        """Return the run's workspace if a new sandbox can be given exactly that, and otherwise None."""
        if _had_other_project_files(spec, stored):
            return None
        if self._uses_other_image(spec):
            stored = evolve(stored, build=spec.image.build_id)
        return self.cache.restorable_workspace(spec, stored)

    def _uses_other_image(self, spec: TrialSpec) -> bool:
        """Return whether the user asked with --image to grade this case in another image than it ran in.

        The workspace is then restored although the image's build differs, and the report says so.
        """
        return self.requested_image != self.bundle.setup.image and spec.image.name == self.requested_image

    def _why_not_restorable(self, spec: TrialSpec, stored: StoredRun | None) -> str:
        """Return the reason why a run's workspace cannot be restored, as a clause for a message."""
        if stored is None:
            return "the trial is no longer in the store"
        if stored.skill != spec.arm.skill_digest:
            return "the skill holds a secret, which was not stored"
        if _had_other_project_files(spec, stored):
            return "this arm had its own version of the project's files"
        if stored.external is None:
            return "the agent's files were not stored in full, as when they are too large or hold a secret"
        if stored.build != spec.image.build_id and not self._uses_other_image(spec):
            return "the image has been rebuilt since the trial ran"
        return "a file of the trial is missing from the store or damaged"

    def _earlier_trial(self, spec: TrialSpec) -> Trial | None:
        """Return the bundle's trial with this case, arm and number, or None if it has none."""
        record = next((record for record in self.bundle.cases if record.name == spec.case.name), None)
        series = record.confirmation if record and spec.confirming else record
        for trial in series.trials if series else ():
            if (trial.arm, trial.number) == (spec.arm.name, spec.number):
                return trial
        return None


def _had_other_project_files(spec: TrialSpec, stored: StoredRun) -> bool:
    """Return whether a run's workspace may have had other versions of the project's files than it gets now.

    Only the agent's changes are stored, and they are valid only on the files that the agent started with.
    """
    task = spec.task
    has_project_files = bool(task.environment.checkout or task.project.files)
    return has_project_files and stored.task != spec.case.run_digest(task)
