"""Today's checks and judge on the trials of an earlier run. No agent runs."""

from collections.abc import Sequence
from functools import partial

from attrs import evolve, frozen

from skilltrial.case import Case, SkillFiles
from skilltrial.engine import plan
from skilltrial.engine.lab import Lab
from skilltrial.engine.plan import ArmPlan, Experiment
from skilltrial.engine.store import Store
from skilltrial.engine.trial import Slot, already_graded, in_a_box, replay
from skilltrial.errors import UserError
from skilltrial.settings import Settings
from skilltrial_core.bundle import Bundle, CaseRecord, Check, Ending, Grade, Run, Skip, Trial

_NOT_KEPT = "the workspace of this trial could not be kept whole, so only a new run can be graded"


def experiment_of(
    bundle: Bundle, cases: Sequence[Case], mounted_as: str, store: Store, settings: Settings
) -> Experiment:
    """The bundle's arms, on those of its cases whose task is still the same."""
    current = {case.name: plan.as_granted(case, settings) for case in cases}
    kept = [current[record.name] for record in bundle.cases if _same_task(record, current, store)]
    if not kept:
        raise UserError(
            f"{store.root} holds no trial of the last run of {bundle.path} whose task is unchanged; "
            f"`skilltrial run {bundle.skill}` makes new ones"
        )
    arms = []
    for arm in bundle.arms:
        tree = store.skill(arm.skill_digest) if arm.skill_digest else None
        if arm.skill_digest and tree is None:
            raise UserError(f"{store.root} holds no trial of the arm {arm.name}; run {bundle.skill} again")
        arms.append(ArmPlan(arm.name, SkillFiles(mounted_as, tree) if tree else None))
    left_out = sorted(current.keys() - {case.name for case in kept})
    notes = [f"not regraded, since no stored trial fits its task: {name}" for name in left_out]
    files = next(arm.skill for arm in arms if arm.skill)
    experiment = plan.against_none(files, kept, settings, name=bundle.skill, path=bundle.path, key=bundle.key)
    return evolve(
        experiment,
        arms=tuple(arms),
        comparisons=bundle.comparisons,
        trials=bundle.trials,
        confirm=bundle.confirm or settings.confirming,
        partial=bool(left_out),
        diff=bundle.diff,
        notes=tuple(dict.fromkeys([*bundle.notes, *notes])),
    )


def _same_task(record: CaseRecord, current: dict[str, Case], store: Store) -> bool:
    stored = next(filter(None, (store.by_id(trial.run.id) for trial in record.trials if trial.run)), None)
    return stored is not None and record.name in current and stored.task == current[record.name].task.digest


@frozen
class EarlierTrials:
    lab: Lab
    bundle: Bundle

    def recall(self, slot: Slot) -> Trial | None:
        trial = self._earlier(slot)
        if trial is None or trial.run is None:
            # What was settled under the old grading may matter under the new.
            return Trial(slot.arm.name, slot.number, skip=Skip.STOPPED)
        if trial.run.ending is Ending.ERROR:
            return evolve(trial, reused=True)
        return already_graded(self.lab, slot, trial.run)

    def obtain(self, slot: Slot) -> Trial:
        trial = self._earlier(slot)
        assert trial and trial.run  # else `recall` would have answered
        stored = self.lab.store.by_id(trial.run.id)
        if stored and (workspace := self.lab.store.workspace(stored)):
            return in_a_box(slot, partial(replay, self.lab, slot, trial.run, workspace))
        return _ungraded(slot, trial.run, (*trial.earlier_grades, trial.grade))

    def _earlier(self, slot: Slot) -> Trial | None:
        record = next(record for record in self.bundle.cases if record.name == slot.case.name)
        series = record.confirmation if slot.confirming else record
        place = slot.arm.name, slot.number
        return next((t for t in series.trials if (t.arm, t.number) == place), None) if series else None


def _ungraded(slot: Slot, run: Run, earlier: tuple[Grade, ...]) -> Trial:
    grading, unknown = slot.case.grading, Check(None, _NOT_KEPT)
    grade = Grade(unknown if grading.has_verifier else None, unknown if grading.hard_assertion else None)
    return Trial(slot.arm.name, slot.number, run, grade, reused=True, earlier_grades=earlier)
