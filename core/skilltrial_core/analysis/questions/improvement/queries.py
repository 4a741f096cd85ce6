"""Converts bundles into the inputs of the search for `--target description`, whose cases are queries."""

from collections.abc import Mapping

from skilltrial_core.analysis import usage
from skilltrial_core.analysis.questions.improvement.records import planned_trials
from skilltrial_core.analysis.questions.improvement.source import PairResult, TrialResult
from skilltrial_core.records.bundle import Bundle, Comparison, Trial
from skilltrial_core.records.improvement import ImproveQuery
from skilltrial_core.records.verdicts import Outcome
from skilltrial_core.rules.loading import did_load


def trial_results(
    bundle: Bundle, arm: str, queries: Mapping[str, ImproveQuery]
) -> dict[str, list[TrialResult]]:
    """Return whether the agent made the wrong choice in each planned trial of an arm, by query."""
    return {
        case.name: [_trial_result(trial, queries[case.name]) for trial in planned_trials(bundle, case, arm)]
        for case in usage.cases_to_decide(bundle)
    }


def pair_results(
    bundle: Bundle, comparison: Comparison, queries: Mapping[str, ImproveQuery]
) -> dict[str, list[PairResult]]:
    """Return one comparison's planned pairs, by query. Its subject arm is the draft."""
    drafts = trial_results(bundle, comparison.subject, queries)
    baselines = trial_results(bundle, comparison.baseline, queries)
    return {
        name: [
            make_pair(*trials, queries[name]) for trials in zip(drafts[name], baselines[name], strict=True)
        ]
        for name in drafts
    }


def make_pair(draft: TrialResult, baseline: TrialResult, query: ImproveQuery) -> PairResult:
    """Return the pair of two trials. A version wins if the agent made the right choice only with it.

    If the query belongs to another skill, the outcome is also recorded as that of a hard assertion. One lost
    pair is then enough for the gate to run fresh trials.
    """
    if draft.failed is None or baseline.failed is None:
        outcome = Outcome.ERROR
    elif draft.failed == baseline.failed:
        outcome = Outcome.TIE
    else:
        outcome = Outcome.LOSS if draft.failed else Outcome.WIN
    return PairResult(outcome, draft, baseline, assertion=outcome if query.other_skill else None)


def _trial_result(trial: Trial | None, query: ImproveQuery) -> TrialResult:
    """Return a trial's result. It has no token count, because the trial stops once the skill has loaded."""
    loaded = did_load(trial)
    return TrialResult(None) if loaded is None else TrialResult(loaded != query.should_load, record=trial)
