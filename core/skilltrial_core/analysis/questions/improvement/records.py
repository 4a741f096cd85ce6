"""Converts bundles into the inputs of the search, and its outcome into the stored document."""

from collections.abc import Mapping, Sequence

from skilltrial_core import rules
from skilltrial_core.analysis import usage
from skilltrial_core.analysis.questions.improvement.search import SearchOutcome
from skilltrial_core.analysis.questions.improvement.source import (
    PairResult,
    TrialResult,
    count_failures,
    tally_of,
)
from skilltrial_core.records.answers import QuestionSummary
from skilltrial_core.records.bundle import Bundle, CaseRecord, Comparison, Judgement, Trial
from skilltrial_core.records.improvement import CaseChange, ImproveConclusion, ImproveResult, TrialExample
from skilltrial_core.records.verdicts import Outcome, Tally, Verdict
from skilltrial_core.rules import TrialStatus
from skilltrial_core.stats import paired

_MAX_EXAMPLES = 12  # cases whose trials are stored for the page


def trial_results(bundle: Bundle, arm: str) -> dict[str, list[TrialResult]]:
    """Return one arm's planned trials in each case.

    Only the judge reports a missed rubric item, so cases with a rubric need a comparison with this arm.
    """
    return {
        case.name: [_trial_result(bundle, case, trial) for trial in planned_trials(bundle, case, arm)]
        for case in usage.cases_to_decide(bundle)
    }


def planned_trials(bundle: Bundle, case: CaseRecord, arm: str) -> list[Trial | None]:
    """Return one arm's planned trials in a case, in order. A trial without a record is None."""
    by_number = {trial.number: trial for trial in case.trials if trial.arm == arm}
    return [by_number.get(number) for number in range(1, bundle.trials + 1)]


def pair_results(bundle: Bundle, comparison: Comparison) -> dict[str, list[PairResult]]:
    """Return one comparison's planned pairs in each case. Its subject arm is the draft."""
    return {
        case.name: [
            PairResult(
                pair.outcome or Outcome.ERROR,
                _trial_result(bundle, case, pair.subject),
                _trial_result(bundle, case, pair.baseline),
                (rules.assertion_outcome(pair) or Outcome.ERROR) if case.has_hard_assertion else None,
                judged=pair.needs_judge,
                judge_reason=_judge_reason(pair.judgement),
            )
            for pair in rules.case_pairs(case, comparison, bundle.trials)
        ]
        for case in usage.cases_to_decide(bundle)
    }


def error_pairs(cases: Sequence[str], pairs: int) -> dict[str, list[PairResult]]:
    """Return this many errors for each case. They stand for pairs that were not run because of a stop."""
    return {name: [PairResult(Outcome.ERROR, TrialResult(None), TrialResult(None))] * pairs for name in cases}


def _judge_reason(judgement: Judgement | None) -> str:
    votes = judgement.votes if judgement else ()
    return next((vote.reason for vote in votes if vote.subject_first), "")


def _trial_result(bundle: Bundle, case: CaseRecord, trial: Trial | None) -> TrialResult:
    """Return what the procedure needs to know about a trial. None stands for a trial without a record."""
    status = rules.trial_status(trial, has_verifier=case.has_verifier)
    broke_assertion = rules.trial_assertion_verdict(trial) is Verdict.FAIL
    if trial is None or status not in (TrialStatus.OK, TrialStatus.FAILED):
        return TrialResult(None, broke_assertion)
    failed: bool | None = status is TrialStatus.FAILED or broke_assertion
    if case.rubric and not failed:
        failed = _missed_rubric_item(bundle, case, trial)
    return TrialResult(failed, broke_assertion, paired.total_tokens(trial), trial)


def _missed_rubric_item(bundle: Bundle, case: CaseRecord, trial: Trial) -> bool | None:
    """Return whether all votes on a trial agree that it missed some rubric item, or None if the judge failed.

    A trial that the judge was not asked about has missed none.
    """
    comparisons = {comparison.name: comparison for comparison in bundle.comparisons}
    held_by_vote, judge_failed = [], False
    for judgement in case.judgements:
        comparison = comparisons[judgement.comparison]
        if judgement.number == trial.number and trial.arm in (comparison.subject, comparison.baseline):
            judge_failed |= not judgement.votes
            for vote in judgement.votes:
                shown_first = vote.subject_first == (trial.arm == comparison.subject)
                held_by_vote.append(vote.first_held if shown_first else vote.second_held)
    if judge_failed and not held_by_vote:
        return None
    return any(not any(item) for item in zip(*filter(None, held_by_vote), strict=False))


def improve_result(
    outcome: SearchOutcome, *, skill: str, path: str, inquiry: QuestionSummary, prompts: Mapping[str, str]
) -> ImproveResult:
    """Return the document for a search. `prompts` has each case's prompt, for the examples.

    The caller adds what the procedure does not know, such as the patch and what the author used.
    """
    split = outcome.look.split
    tally = outcome.test.tally if outcome.test else Tally()
    return ImproveResult(
        skill=skill,
        path=path,
        finding=outcome.finding,
        conclusion=outcome.conclusion,
        held_out=split.held_out,
        training=split.training,
        moved=split.moved,
        wins=tally.wins,
        ties=tally.ties,
        losses=tally.losses,
        errors=tally.errors,
        agent_runs=inquiry.spent.runs,
        detectable_gain_points=outcome.look.detectable_gain_points,
        cases=tuple(_case_change(outcome, name) for name in sorted(outcome.look.trials)),
        drafts=outcome.drafts,
        test=outcome.test,
        gate=outcome.gate,
        broken_assertions=outcome.broken_assertions,
        examples=_examples(outcome, prompts),
        rounds_left_out=outcome.over_budget,
        inquiry=inquiry,
    )


def _case_change(outcome: SearchOutcome, name: str) -> CaseChange:
    """Return a case's failures in the final test, or else in the first look."""
    pairs = [pair for pair in outcome.test_pairs.get(name, ()) if pair.outcome is not Outcome.ERROR]
    if not pairs:
        return CaseChange(name=name, before=count_failures(outcome.look.trials[name]))
    return CaseChange(
        name=name,
        before=count_failures(pair.baseline for pair in pairs),
        after=count_failures(pair.draft for pair in pairs),
    )


def _examples(outcome: SearchOutcome, prompts: Mapping[str, str]) -> tuple[TrialExample, ...]:
    """Return the example trials for the page: one pair for each case of the final test.

    If no gain was confirmed, each other case that failed adds one failed trial.
    """
    examples = [_typical_pair(name, prompts[name], pairs) for name, pairs in outcome.test_pairs.items()]
    if outcome.conclusion is not ImproveConclusion.IMPROVED:
        for name, trials in sorted(outcome.look.trials.items()):
            failed = next((trial.record for trial in trials if trial.failed), None)
            if failed and name not in outcome.test_pairs:
                examples.append(TrialExample(case=name, prompt=prompts[name], before=failed))
    ties_last = sorted(filter(None, examples), key=lambda example: example.outcome is Outcome.TIE)
    return tuple(ties_last[:_MAX_EXAMPLES])


def _typical_pair(case: str, prompt: str, pairs: Sequence[PairResult]) -> TrialExample | None:
    """Return a case's first win if the draft is ahead in it, its first loss if behind, and else a tie."""
    margin = tally_of(pairs).net_margin
    typical = Outcome.TIE if margin == 0 else Outcome.WIN if margin > 0 else Outcome.LOSS
    for pair in sorted(pairs, key=lambda pair: pair.outcome is not typical):
        if pair.outcome is not Outcome.ERROR and pair.baseline.record and pair.draft.record:
            return TrialExample(
                case=case,
                prompt=prompt,
                before=pair.baseline.record,
                before_failed=bool(pair.baseline.failed),
                after=pair.draft.record,
                after_failed=bool(pair.draft.failed),
                outcome=pair.outcome,
                judge_reason=pair.judge_reason,
            )
    return None
