"""The description of what to run: arms, experiments and their trials.

Every command that runs an agent builds an `Experiment`, and the engine turns it into a bundle.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from attrs import Factory, evolve, field, frozen

from skilltrial.case import Case, Grading, Plugin, ProjectFiles, SubjectFiles, Task
from skilltrial.engine import consent
from skilltrial.errors import UserError
from skilltrial.sandboxes.protocol import Image
from skilltrial.settings import Settings
from skilltrial.sources.git.bases import Base
from skilltrial.tree import Tree, digest_of
from skilltrial_core.analysis import regressions
from skilltrial_core.analysis.leaderboard import UnrunSkill
from skilltrial_core.records.bundle import (
    EFFICACY,
    NEW,
    NONE,
    PREVIOUS,
    REGRESSION,
    Comparison,
    Invocation,
    Rule,
    Shard,
)
from skilltrial_core.records.edits import PartEdit
from skilltrial_core.records.refusals import RefusedCase
from skilltrial_core.records.regressions import LOADING_FALSE_ALARM_RATE, ConfirmationPlan
from skilltrial_core.stats.confirmation import FalseAlarmBudget


@frozen
class ArmPlan:
    """One arm of an experiment: a version of the skill, or no skill, and the agent that runs it.

    If `agent`, `model`, `companions` or `plugin` is None, the settings or the case decide it.
    """

    name: str
    skill: SubjectFiles | None
    # Arms with the same inputs and the same replicate label share stored trials, whatever their names are.
    replicate: str = ""
    agent: str | None = None
    model: str | None = None
    # This arm's versions of the companion skills. A case gets only those that it names.
    companions: tuple[SubjectFiles, ...] | None = None
    # By case name: companions that only this arm gets, because its version of the skill was used with them.
    extra_companions: Mapping[str, tuple[SubjectFiles, ...]] = field(factory=dict, hash=False)
    plugin: Plugin | None = None
    # By case name: this arm's version of the project's files, where that differs from the case's.
    project_files: Mapping[str, ProjectFiles] = field(factory=dict, hash=False)
    # An instruction file that the agent gets although it is not under test.
    instructions: SubjectFiles | None = None

    @property
    def skill_digest(self) -> str | None:
        """Return the digest of the skill's files, or None if the arm has no skill."""
        return self.skill.tree.digest if self.skill else None

    def task(self, case: Case) -> Task:
        """Return the case's task with this arm's plugin, project files and companion skills."""
        task = evolve(case.task, plugin=self.plugin) if self.plugin else case.task
        if case.name in self.project_files or task.project.subject_folders:
            task = task.with_project_files(self.project_files.get(case.name, task.project), self.skill)
        if self.companions is not None:
            by_name = {companion.name: companion for companion in self.companions}
            companions = tuple(by_name[skill.name] for skill in task.companions if skill.name in by_name)
            task = evolve(task, companions=companions)
        if extra := self.extra_companions.get(case.name):
            task = evolve(task, companions=(*task.companions, *extra))
        return task


@frozen(kw_only=True)
class CaseSelection:
    """Which of a skill's cases an experiment covers, counted over all shards."""

    planned_cases: tuple[str, ...]  # the names of the cases, including those that other shards run
    needs_judge: bool = False  # True if any planned case needs the judge model
    partial: bool = False  # True if the user chose only some cases, with --case
    refused: tuple[RefusedCase, ...] = ()  # cases that cannot be run as they are written
    shard: Shard | None = None


@frozen(kw_only=True)
class Sampling:
    """The options that make an experiment run fewer or more trials than planned."""

    confirm: bool = False  # test a suspected regression on additional, fresh trials
    confirmation_plan: ConfirmationPlan = ConfirmationPlan()
    quick: bool = False  # --quick: stop as soon as the findings over all cases are certain
    stop_early: bool = False  # --stop-early: stop each case as soon as its result is certain
    regrading: bool = False  # the trials come from an earlier run, so none is chosen or skipped now
    # When regrading: the groups of cases that the earlier run tested together, one group for each shard.
    pooled_groups: tuple[tuple[str, ...], ...] = ()


@frozen(kw_only=True)
class GitInfo:
    """Where an experiment's versions of the skill come from in git, and how they differ."""

    commit: str | None = None  # the commit that is checked out
    base: Base | None = None  # where the arm `previous` comes from
    diff: str | None = None  # from `previous` to `new`
    edited_project_files: tuple[str, ...] = ()  # by their paths in the workspace
    # True if the skill does not exist on the base. None if a regraded run did not record this.
    new_skill: bool | None = False
    former_key: str | None = None  # the skill's report key on the base, if the skill has moved since


@frozen(kw_only=True)
class ExperimentMessages:
    """What the user is told about an experiment, in the terminal and in the report."""

    notes: tuple[str, ...] = ()  # what was not read or run exactly as written
    warnings: tuple[str, ...] = ()  # what could make the results misleading
    uncompared: tuple[str, ...] = ()  # why an edit could not be compared with the base


@frozen(kw_only=True)
class LoadingPlan:
    """The trials that test whether an edit changed when the agent loads the skill."""

    experiment: "Experiment"  # its cases are the queries, and its arms are `new` and `previous`
    should_load: frozenset[str]  # the names of the queries that should load the skill
    edited: tuple[str, ...]  # the edited parts of the skill that decide loading
    false_alarms: float = LOADING_FALSE_ALARM_RATE


@frozen(kw_only=True)
class Experiment:
    """The arms and cases of one skill. Running it produces one bundle."""

    skill: str  # the skill's name
    path: str  # the skill's path in the repository
    key: str  # the name of its report files
    arms: tuple[ArmPlan, ...]
    comparisons: tuple[Comparison, ...]
    cases: tuple[Case, ...]  # in a sharded run, only the cases of this shard
    trials: int  # for each arm and case
    selection: CaseSelection
    invocation: Invocation = Invocation.FORCED  # the same on every arm
    sampling: Sampling = Sampling()
    loading: LoadingPlan | None = None  # set if the edit touches what decides loading
    git: GitInfo = GitInfo()
    messages: ExperimentMessages = ExperimentMessages()
    edits: tuple[PartEdit, ...] = ()  # the edits that have no effect in a trial
    accepted: tuple[str, ...] = ()  # the parts that --accept-unmeasured names
    withheld: SubjectFiles | None = None  # set if no arm has the skill; trials are still checked for it

    def arm(self, name: str) -> ArmPlan:
        """Return the arm with this name."""
        return next(arm for arm in self.arms if arm.name == name)

    def with_messages(
        self, *, notes: Iterable[str] = (), warnings: Iterable[str] = (), uncompared: Iterable[str] = ()
    ) -> Self:
        """Return a copy of the experiment with these messages added."""
        messages = ExperimentMessages(
            notes=(*self.messages.notes, *notes),
            warnings=(*self.messages.warnings, *warnings),
            uncompared=(*self.messages.uncompared, *uncompared),
        )
        return evolve(self, messages=messages)

    def edited_project_files(self, arm: ArmPlan) -> Tree:
        """Return an arm's version of the project's files that were edited since the base."""
        edited = set(self.git.edited_project_files)
        trees = (arm.task(case).project.files for case in self.cases)
        return Tree(entry for tree in trees for entry in tree.entries if entry.path in edited)

    @property
    def needs_judge(self) -> bool:
        """Return whether any planned case needs the judge model."""
        return self.selection.needs_judge

    @property
    def planned_trial_count(self) -> int:
        """Return the number of planned trials over all arms and cases, with the loading trials."""
        loading_trials = self.loading.experiment.planned_trial_count if self.loading else 0
        return len(self.cases) * len(self.arms) * self.trials + loading_trials

    @property
    def skill_versions(self) -> tuple[SubjectFiles, ...]:
        """Return the skill's files for each arm that has the skill, in the order of the arms.

        If no arm has it, return the version that is withheld.
        """
        return tuple(filter(None, [*(arm.skill for arm in self.arms), self.withheld]))

    @property
    def skill_names(self) -> list[str]:
        """Return the names under which the arms install the skill. An instruction file has none."""
        return sorted({skill.name for skill in self.skill_versions if skill.kind.is_invoked})

    @property
    def instruction_folder(self) -> str:
        """Return the folder to which the instruction file under test applies. For a skill, it is "."."""
        subject = self.skill_versions[0]
        if subject.kind.is_invoked:
            return "."
        from skilltrial.agents.instruction_loading import folder_of

        return folder_of(subject)

    @property
    def comparisons_to_confirm(self) -> tuple[Comparison, ...]:
        """Return the comparisons in which a suspected regression is tested on fresh trials."""
        if not self.sampling.confirm:
            return ()
        return regressions.gated_comparisons(self.comparisons, new_skill=self.git.new_skill)

    @property
    def false_alarm_budget(self) -> FalseAlarmBudget:
        """Return the allowed chance of a false regression, which all of the experiment's tests share."""
        false_alarms = self.sampling.confirmation_plan.false_alarms
        return FalseAlarmBudget(false_alarms, len(self.selection.planned_cases), self.trials)

    def gates_on_assertion(self, case: Case) -> bool:
        """Return whether the regression gate reads this case's hard assertion in every planned trial."""
        return bool(self.comparisons_to_confirm) and case.grading.hard_assertion is not None

    @property
    def pooled_groups(self) -> tuple[tuple[str, ...], ...]:
        """Return the groups of cases that are tested for a regression together, as case names."""
        if not (self.comparisons_to_confirm and self.cases):
            return ()
        return self.sampling.pooled_groups or (tuple(case.name for case in self.cases),)

    @property
    def chooses_pairs(self) -> bool:
        """Return whether the results so far decide which planned pairs are run, as with --quick."""
        return self.sampling.quick and not self.sampling.regrading

    def required_arms(self, case: Case, number: int) -> set[str]:
        """Return the names of the arms that must run trial `number` of a case, whatever the results are.

        --quick may skip any trial but the first, unless the case's own regression test reads it.
        """
        if number == 1 or not self.chooses_pairs:
            return {arm.name for arm in self.arms}
        return arm_names(
            comparison
            for comparison in self.comparisons_to_confirm
            if comparison.rule is Rule.REGRESSION or self.gates_on_assertion(case)
        )


@frozen
class TrialSpec:
    """One trial that is to be run: its experiment, case, arm and number."""

    experiment: Experiment
    case: Case
    image: Image
    arm: ArmPlan
    number: int  # counts from 1
    confirming: bool = False  # True for an additional trial that tests a suspected regression
    invocation: Invocation = Factory(lambda self: self.experiment.invocation, takes_self=True)

    @property
    def task(self) -> Task:
        """Return what the agent is given in this trial."""
        return self.arm.task(self.case)

    @property
    def has_checks(self) -> bool:
        """Return whether a verifier or a hard assertion is run on this trial."""
        if self.invocation is Invocation.UNTIL_LOADED:
            return False
        grading = self.case.grading
        return grading.has_verifier or grading.hard_assertion is not None


@frozen
class RunPlan:
    """All the experiments of one `run`, and the skills that cannot be run."""

    experiments: tuple[Experiment, ...]
    unrun: tuple[UnrunSkill, ...] = ()

    @property
    def arms(self) -> list[ArmPlan]:
        """Return the arms of all experiments."""
        return [arm for experiment in self.experiments for arm in experiment.arms]

    @property
    def needs_judge(self) -> bool:
        """Return whether any experiment needs the judge model."""
        return any(experiment.needs_judge for experiment in self.experiments)


def arm_names(comparisons: Iterable[Comparison]) -> set[str]:
    """Return the names of all arms that take part in these comparisons."""
    return {name for comparison in comparisons for name in (comparison.subject, comparison.baseline)}


def as_loading_case(case: Case, max_turns: int) -> Case:
    """Return the case for trials that stop once the skill has loaded.

    It has this turn limit, and nothing that needs a grader or the judge's model.
    """
    return evolve(case, task=evolve(case.task, max_turns=max_turns), grading=Grading(), user=None)


def plan_against_none(
    files: SubjectFiles, all_cases: Sequence[Case], settings: Settings, *, name: str, path: str, key: str
) -> Experiment:
    """Return an experiment that compares the arms `new` and `none`. Every other experiment starts from it."""
    chosen = _choose_cases(all_cases, settings.case, path)
    cases = tuple(consent.with_permissions(case, settings) for case in chosen)
    return Experiment(
        skill=name,
        path=path,
        key=key,
        arms=(ArmPlan(NEW, files), ArmPlan(NONE, None)),
        comparisons=(EFFICACY,),
        cases=cases,
        trials=settings.trials,
        invocation=Invocation(settings.invoke) if files.kind.is_invoked else Invocation.BY_FILE_NAME,
        selection=CaseSelection(
            planned_cases=tuple(case.name for case in cases),
            needs_judge=any(case.needs_judge for case in cases),
            partial=bool(settings.case),
        ),
    )


def plan_against_itself(experiment: Experiment) -> Experiment:
    """Return an experiment that compares `new` with an identical arm, which has separate trials."""
    new = experiment.arm(NEW)
    twin = ArmPlan(PREVIOUS, new.skill, replicate="twin")
    return evolve(experiment, arms=(new, twin), comparisons=(REGRESSION,))


def apply_run_options(experiment: Experiment, settings: Settings) -> Experiment:
    """Return the experiment with --skip-none, --confirm, --quick and --stop-early applied."""
    if settings.skip_none and REGRESSION in experiment.comparisons:
        warning = "With --skip-none, Efficacy was not measured."
        if settings.gate == "badges":
            warning += (
                " A broken hard assertion fails only the Efficacy badge, so --gate badges will not catch one "
                "in this run. To catch it, remove --skip-none or use the default gate."
            )
        experiment = evolve(
            experiment.with_messages(warnings=[warning]),
            arms=tuple(arm for arm in experiment.arms if arm.name != NONE),
            comparisons=tuple(each for each in experiment.comparisons if each.baseline != NONE),
        )
    # No gate passes a suspected regression in loading, so each needs the fresh trials that can dismiss it.
    gates_on_loading = experiment.loading is not None and settings.gate != "none"
    sampling = evolve(
        experiment.sampling,
        confirm=settings.confirming or gates_on_loading,
        quick=settings.quick,
        stop_early=settings.stop_early and not settings.quick,
    )
    return evolve(experiment, sampling=sampling)


def share_false_alarm_budget(plan: RunPlan, skills_elsewhere: int = 0) -> RunPlan:
    """Divide the allowed chance of a false regression equally among the edited and new skills.

    The skills share one exit status, so their chances add up. `skills_elsewhere` counts the skills that other
    CI jobs run for the same exit status. The chance that is kept for the tests of loading is divided in the
    same way, among the skills that have such a test.
    """
    gated = [experiment for experiment in plan.experiments if experiment.comparisons_to_confirm]
    skill_count = len(gated) + skills_elsewhere

    loading_count = sum(experiment.loading is not None for experiment in gated) + skills_elsewhere

    def with_share(experiment: Experiment) -> Experiment:
        if not experiment.comparisons_to_confirm:
            return experiment
        if loading := experiment.loading:
            loading = evolve(loading, false_alarms=loading.false_alarms / loading_count)
            experiment = evolve(experiment, loading=loading)
        whole = experiment.sampling.confirmation_plan
        share = evolve(whole, false_alarms=whole.false_alarms / skill_count)
        return evolve(experiment, sampling=evolve(experiment.sampling, confirmation_plan=share))

    return evolve(plan, experiments=tuple(map(with_share, plan.experiments)))


def select_shard(plan: RunPlan, index: int, count: int, setup: object) -> RunPlan:
    """Return the part of the plan that shard `index` of `count` runs. Shards count from 1.

    Cases are assigned round-robin. Every shard keeps every skill, even with no cases, so that `merge` can
    tell when a shard is missing. `setup` identifies the agents, models and image, which must be the same in
    all shards. A skill's loading trials are tested together, so they all run in the shard of its first case.
    """
    plan_digest = digest_of(setup, *map(_shared_by_all_shards, plan.experiments))
    shard = Shard(index, count, plan_digest)
    experiments = []
    cases_before = 0
    for experiment in plan.experiments:
        numbered = enumerate(experiment.cases, start=cases_before)
        cases = tuple(case for position, case in numbered if position % count == index - 1)
        selection = evolve(experiment.selection, shard=shard)
        loading = experiment.loading if cases_before % count == index - 1 else None
        experiments.append(evolve(experiment, cases=cases, selection=selection, loading=loading))
        cases_before += len(experiment.cases)
    return RunPlan(tuple(experiments), plan.unrun)


def _shared_by_all_shards(experiment: Experiment) -> list[object]:
    """Return the properties of an experiment that must be equal for its shards to be merged."""
    properties: list[object] = [
        experiment.path,
        experiment.trials,
        experiment.sampling.confirm,
        [arm.skill_digest for arm in experiment.arms],
        [case.digest for case in experiment.cases],
    ]
    if experiment.sampling.quick:
        properties.append("quick")
    if experiment.invocation is not Invocation.FORCED:
        properties.append(experiment.invocation.value)
    if loading := experiment.loading:
        properties.append([_shared_by_all_shards(loading.experiment), sorted(loading.should_load)])
    return properties


def _choose_cases(all_cases: Sequence[Case], names: Sequence[str], path: str) -> tuple[Case, ...]:
    """Return the cases that --case names, or all cases if it names none."""
    known = [case.name for case in all_cases]
    if unknown := [name for name in names if name not in known]:
        raise UserError(f"--case {unknown[0]}: {path} has no such case; its cases are {', '.join(known)}.")
    return tuple(case for case in all_cases if not names or case.name in names)
