"""Computes the result of one case: its verdicts, its rubric counts per arm, and notes for the reader."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from attrs import frozen

from skilltrial_core import rules
from skilltrial_core.analysis import findings
from skilltrial_core.records.bundle import (
    EFFICACY,
    REGRESSION,
    Bundle,
    CaseRecord,
    Comparison,
    Rule,
    Solver,
    Trial,
)
from skilltrial_core.records.results import CaseComparison, CaseResult, RubricCounts, RubricItem
from skilltrial_core.rules import Outcome, Pair, Tally, TrialStatus, Verdict
from skilltrial_core.stats import intervals
from skilltrial_core.text import plural

_MAX_UNSEEN_LISTED = 3


@frozen
class AnalysedCase:
    """A case's record, its pairs in each comparison by name, and its result."""

    record: CaseRecord
    pairs: Mapping[str, tuple[Pair, ...]]
    result: CaseResult


def analyse_case(bundle: Bundle, case: CaseRecord) -> AnalysedCase:
    """Pair up a case's trials for every comparison of the bundle, and compute the case's result."""
    pairs, comparisons = {}, {}
    for comparison in bundle.comparisons:
        name = comparison.name
        pairs[name] = rules.case_pairs(case, comparison, bundle.trials)
        comparisons[name] = _compare(case, comparison, pairs[name], bundle.trials)
    all_pairs = [pair for comparison_pairs in pairs.values() for pair in comparison_pairs]
    assertion, assertions_by_arm = _hard_assertion_verdicts(bundle, case)

    same_result_by_solver = _same_result_by_solver(bundle, case)
    teaches_nothing = None
    if not findings.assertion_differs(all_pairs):
        teaches_nothing = _why_no_difference(list(comparisons.values()), set(same_result_by_solver.values()))
    notes = case.notes + _notes_on_unseen_work(all_pairs)
    if case.has_verifier and not teaches_nothing:
        notes += _notes_on_verifier(same_result_by_solver)

    result = CaseResult(
        name=case.name,
        hard_assertion={Verdict.PASS: True, Verdict.FAIL: False}.get(assertion),
        hard_assertion_verdict=assertion,
        efficacy=comparisons.get(EFFICACY.name),
        regression=comparisons.get(REGRESSION.name),
        comparisons=comparisons,
        hard_assertions=assertions_by_arm if case.has_hard_assertion else {},
        rubric=_count_rubric_items(bundle, case, all_pairs),
        teaches_nothing=teaches_nothing,
        grants=case.grants,
        commit=case.commit,
        notes=notes,
        provenance=case.provenance,
    )
    return AnalysedCase(case, pairs, result)


def _compare(case: CaseRecord, comparison: Comparison, pairs: Sequence[Pair], trials: int) -> CaseComparison:
    """Return a case's result in one comparison."""
    outcomes = tuple(pair.outcome for pair in pairs)
    tally = Tally.of(outcomes)
    return CaseComparison(
        verdict=rules.case_verdict(case, comparison, trials),
        wins=tally.wins,
        ties=tally.ties,
        losses=tally.losses,
        errors=tally.errors,
        skipped=tally.skipped,
        net_margin=tally.net_margin if tally.decided else None,
        outcomes=outcomes,
        win_rate=intervals.win_rate([tally]),
    )


def _hard_assertion_verdicts(bundle: Bundle, case: CaseRecord) -> tuple[Verdict, dict[str, Verdict]]:
    """Return the hard assertion's verdict for the case as a whole, and for each arm that must pass it.

    The verdict for the case is always that of a single arm, because a mix of several arms would be true of
    none. It is that of the subject of Efficacy, or else of the only such arm, or else n/a.
    """
    subjects = {item.name: item.subject for item in bundle.comparisons if item.rule is Rule.EFFICACY}
    if not subjects and REGRESSION in bundle.comparisons:  # as with --skip-none
        subjects = {REGRESSION.name: REGRESSION.subject}
    by_arm = {arm: rules.arm_assertion_verdict(case, arm, bundle.trials) for arm in subjects.values()}
    if EFFICACY.name in subjects:
        return by_arm[subjects[EFFICACY.name]], by_arm
    if len(by_arm) == 1:
        return next(iter(by_arm.values())), by_arm
    return Verdict.NOT_APPLICABLE, by_arm


def _notes_on_unseen_work(pairs: Sequence[Pair]) -> tuple[str, ...]:
    """Return a note if the judge called a tie without seeing all of the work, and else nothing."""
    ties = [pair.judgement for pair in pairs if pair.judgement and findings.tied_on_unseen_work(pair)]
    if not ties:
        return ()
    unseen = list(dict.fromkeys(item.rstrip(".") for tie in ties for item in tie.unseen))
    listed = "; ".join(unseen[:_MAX_UNSEEN_LISTED])
    if len(unseen) > _MAX_UNSEEN_LISTED:
        listed += f"; and {len(unseen) - _MAX_UNSEEN_LISTED:,} more"
    return (f"In {plural(len(ties), 'tie')}, the judge could not see all of the work: {listed}.",)


def _notes_on_verifier(same_result_by_solver: Mapping[Solver, str | None]) -> tuple[str, ...]:
    """Return a note for each agent and model for which the verifier gave all arms the same result."""
    notes = []
    for solver, same_result in same_result_by_solver.items():
        if same_result:
            which_arms = f"the arms of {solver}" if len(same_result_by_solver) > 1 else "the arms"
            notes.append(f"The verifier does not tell {which_arms} apart: {same_result}.")
    return tuple(notes)


def _same_result_by_solver(bundle: Bundle, case: CaseRecord) -> dict[Solver, str | None]:
    """Return `_describe_same_result` for the trials of each agent and model."""
    solver_of_arm = {arm.name: bundle.solver(arm.name) for arm in bundle.arms}
    results = {}
    for solver in dict.fromkeys(solver_of_arm.values()):
        trials = [trial for trial in case.trials if solver_of_arm.get(trial.arm) == solver]
        results[solver] = _describe_same_result(case, trials)
    return results


def _describe_same_result(case: CaseRecord, trials: Sequence[Trial]) -> str | None:
    """Return a phrase if at least two arms have graded trials and all of those fail, or all of them pass."""
    arms, statuses = set(), set()
    for trial in trials:
        status = rules.trial_status(trial, has_verifier=case.has_verifier)
        if status in (TrialStatus.OK, TrialStatus.FAILED):
            arms.add(trial.arm)
            statuses.add(status)
    if len(arms) < 2:
        return None
    if statuses == {TrialStatus.FAILED}:
        return "every arm always fails"
    if statuses == {TrialStatus.OK} and case.has_verifier:
        return "every arm always passes"
    return None


def _why_no_difference(comparisons: Sequence[CaseComparison], same_results: set[str | None]) -> str | None:
    """Return why a case shows no difference between any arms, or None if it shows one or has too few ties.

    `same_results` has the phrase from `_describe_same_result` for each agent and model.
    """
    if not comparisons or any(item.wins or item.losses or item.ties < 2 for item in comparisons):
        return None
    if len(same_results) == 1 and None not in same_results:
        return next(iter(same_results))
    return "every pair ties"


def _count_rubric_items(bundle: Bundle, case: CaseRecord, pairs: Sequence[Pair]) -> tuple[RubricItem, ...]:
    """Count for each rubric item and each arm the trials that met the item.

    The judge sees a trial twice in each comparison. The trial met an item only if every vote says so.
    """
    # For each arm and trial number, the rubric flags from every vote on that trial.
    flags_by_arm: dict[str, dict[int, list[tuple[bool, ...]]]] = defaultdict(lambda: defaultdict(list))
    for pair in pairs:
        if not (pair.judgement and pair.subject and pair.baseline) or pair.outcome is Outcome.ERROR:
            continue
        for vote in pair.judgement.votes:
            shown = (pair.subject, pair.baseline) if vote.subject_first else (pair.baseline, pair.subject)
            for trial, flags in zip(shown, (vote.first_held, vote.second_held), strict=True):
                if len(flags) == len(case.rubric):
                    flags_by_arm[trial.arm][trial.number].append(flags)

    def count(arm: str, index: int) -> RubricCounts:
        answers = [{flags[index] for flags in trial_flags} for trial_flags in flags_by_arm[arm].values()]
        return RubricCounts(
            held=answers.count({True}), disputed=answers.count({True, False}), judged=len(answers)
        )

    judged_arms = [arm.name for arm in bundle.arms if arm.name in flags_by_arm]
    return tuple(
        RubricItem(text, {arm: count(arm, index) for arm in judged_arms})
        for index, text in enumerate(case.rubric)
    )
