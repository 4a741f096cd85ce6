"""Arranges a case's trials in rows. Row k has trial k of every arm, and explains each of their pairs."""

from collections.abc import Mapping, Sequence

from attrs import frozen

from skilltrial_core import rules
from skilltrial_core.analysis import regressions, usage
from skilltrial_core.records.bundle import STANDARD_COMPARISONS, Bundle, CaseRecord, Ending, Judgement, Trial
from skilltrial_core.rules import Outcome, Pair, TrialStatus, Verdict


@frozen
class ArmTrial:
    """One arm's trial in a row. `label` is its status in words, and `age` is in seconds if it was reused."""

    arm: str
    trial: Trial | None
    status: TrialStatus
    label: str
    error: str | None
    age: float | None


@frozen
class PairExplanation:
    """The outcome of one pair for its subject arm, and a sentence on what decided it."""

    label: str
    subject: str
    baseline: str
    outcome: str
    cause: str
    judgement: Judgement | None


@frozen
class TrialRow:
    """The trials of one number. `flags` name what went wrong, and an `open` row is shown unfolded.

    The trials in `sides` are shown next to each other. If a pair was lost, the arms that had no part in the
    loss are in `aside`, and the page folds them away.
    """

    number: int
    pairs: tuple[PairExplanation, ...]
    sides: tuple[ArmTrial, ...]
    aside: tuple[ArmTrial, ...]
    flags: tuple[str, ...]
    open: bool


def planned_rows(bundle: Bundle, case: CaseRecord) -> list[TrialRow]:
    """Return the rows of a case's planned trials."""
    pairs = {
        comparison.name: rules.case_pairs(case, comparison, bundle.trials)
        for comparison in bundle.comparisons
    }
    return _rows(bundle, case, case.trials, pairs, bundle.trials)


def confirmation_rows(bundle: Bundle, case: CaseRecord) -> list[TrialRow]:
    """Return the rows of the fresh trials that tested a suspected regression in a case."""
    gated = regressions.gated_comparisons(bundle.comparisons, new_skill=bundle.new_skill)
    fresh = {comparison.name: regressions.fresh_pairs(case, comparison) for comparison in gated}
    trials = case.confirmation.trials if case.confirmation else ()
    return _rows(bundle, case, trials, fresh, max(map(len, fresh.values()), default=0))


def _rows(
    bundle: Bundle, case: CaseRecord, trials: Sequence[Trial], pairs: Mapping[str, Sequence[Pair]], count: int
) -> list[TrialRow]:
    """Return a row of the report for each trial number from 1 to `count`.

    A row shows the pairs with that number, their arms, and any other arm that has a trial with that number.
    """
    recorded = {(trial.arm, trial.number): trial for trial in trials}
    only_standard = all(comparison.name in STANDARD_COMPARISONS for comparison in bundle.comparisons)
    rows = []
    for number in range(1, count + 1):
        comparisons = [
            comparison for comparison in bundle.comparisons if number <= len(pairs.get(comparison.name, ()))
        ]
        explanations, lost = [], set()
        for comparison in comparisons:
            pair = pairs[comparison.name][number - 1]
            label = f"vs {comparison.baseline}" if only_standard else comparison.name
            cause = _cause(case, pair, comparison.subject, comparison.baseline)
            explanations.append(
                PairExplanation(
                    label,
                    comparison.subject,
                    comparison.baseline,
                    pair.outcome or "skipped",
                    cause,
                    pair.judgement,
                )
            )
            if pair.outcome is Outcome.LOSS:
                lost |= {comparison.subject, comparison.baseline}
        subjects = {comparison.subject for comparison in comparisons}
        paired = subjects | {comparison.baseline for comparison in comparisons}
        sides = [
            _arm_trial(bundle, case, arm.name, recorded.get((arm.name, number)))
            for arm in bundle.arms
            if arm.name in paired or (arm.name, number) in recorded
        ]
        flagged = {
            side.arm: flag
            for side in sides
            if side.arm in subjects and (flag := _flag(side, named=len(subjects) > 1))
        }
        in_front = lost | set(flagged) if lost else {side.arm for side in sides}
        front = tuple(side for side in sides if side.arm in in_front)
        aside = tuple(side for side in sides if side.arm not in in_front)
        rows.append(
            TrialRow(
                number, tuple(explanations), front, aside, tuple(flagged.values()), bool(lost or flagged)
            )
        )
    return rows


def _flag(subject: ArmTrial, *, named: bool) -> str | None:
    """Return what went wrong in a subject arm's trial. `named` adds the arm, where there are several."""
    if rules.trial_assertion_verdict(subject.trial) is Verdict.FAIL:
        return "hard assertion broke" + (f" in {subject.arm}" if named else "")
    return f"{subject.arm} failed" if subject.status is TrialStatus.FAILED else None


def _arm_trial(bundle: Bundle, case: CaseRecord, arm: str, trial: Trial | None) -> ArmTrial:
    """Return one arm's trial with the status, label, error and age that the report shows."""
    status = rules.trial_status(trial, has_verifier=case.has_verifier)
    run = trial.run if trial else None
    label = {TrialStatus.OK: "passed" if case.has_verifier else "finished"}.get(status, status.value)
    if status is TrialStatus.FAILED and run and run.ending is not Ending.FINISHED:
        label = run.ending.value
    error = rules.trial_error(trial, has_verifier=case.has_verifier) or (run.error if run else None)
    if run and not error:
        error = "\n".join(run.skill_problems) or None
    age = usage.age_seconds(bundle, run) if run and trial and trial.reused else None
    return ArmTrial(arm, trial, status, label, error, age)


def _cause(case: CaseRecord, pair: Pair, subject: str, baseline: str) -> str:
    """Return a sentence on what decided a pair."""
    if pair.outcome is None:
        return "This pair was skipped, because the result was already certain."
    if pair.needs_judge:
        if pair.outcome is Outcome.ERROR:
            error = pair.judgement.error if pair.judgement else None
            return (
                f"The judge gave no answer: {error}" if error else "The judge did not answer in both orders."
            )
        if pair.judgement and len(set(map(rules.vote_outcome, pair.judgement.votes))) > 1:
            return "The judge changed its answer when the two trials were swapped."
        winner = {Outcome.WIN: subject, Outcome.LOSS: baseline}.get(pair.outcome, "neither")
        return f"The judge preferred {winner} in both orders."
    if pair.outcome is Outcome.ERROR:
        return "A trial could not be run or graded."
    if pair.outcome is Outcome.TIE:
        failed = rules.trial_status(pair.subject, has_verifier=case.has_verifier) is TrialStatus.FAILED
        return f"{'Both trials' if failed else 'Neither trial'} failed, and the case has no rubric."
    return f"Only {baseline if pair.outcome is Outcome.WIN else subject} failed."
