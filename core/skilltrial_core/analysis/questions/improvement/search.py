"""Searches for a better version after the first look: the rounds of drafts, the final test and the gate."""

from attrs import evolve, field, frozen

from skilltrial_core.analysis.questions import rounds
from skilltrial_core.analysis.questions.improvement import gate, protection, selection
from skilltrial_core.analysis.questions.improvement.final_test import run_final_test
from skilltrial_core.analysis.questions.improvement.first_look import FirstLook, first_trials
from skilltrial_core.analysis.questions.improvement.source import (
    Draft,
    ImproveSource,
    PairsByCase,
    SearchSettings,
)
from skilltrial_core.records.estimates import Decision
from skilltrial_core.records.improvement import (
    DraftFate,
    DraftResult,
    GateResult,
    HeldOutTest,
    ImproveConclusion,
)
from skilltrial_core.records.verdicts import Finding, Verdict

_FINDINGS = {
    ImproveConclusion.IMPROVED: Finding.BETTER,
    ImproveConclusion.NOTHING_FAILS: Finding.NO_SIGNAL,
    ImproveConclusion.TOO_FEW_CASES: Finding.NO_SIGNAL,
    ImproveConclusion.TOO_FEW_FAILURES: Finding.NO_SIGNAL,
    ImproveConclusion.HELD_OUT_SPOILED: Finding.NO_SIGNAL,
    ImproveConclusion.NO_DRAFT_AHEAD: Finding.NO_DIFFERENCE,
    ImproveConclusion.NOT_CONFIRMED: Finding.NO_DIFFERENCE,
    ImproveConclusion.BROKE_ASSERTION: Finding.NO_DIFFERENCE,
    ImproveConclusion.REGRESSION: Finding.WORSE,
    ImproveConclusion.NO_DRAFTS: Finding.INCONCLUSIVE,
    ImproveConclusion.OVER_BUDGET: Finding.INCONCLUSIVE,
    ImproveConclusion.CUT_SHORT: Finding.INCONCLUSIVE,
}


@frozen(kw_only=True)
class SearchOutcome:
    """The result of a search: its drafts, its tests and its conclusion."""

    look: FirstLook
    conclusion: ImproveConclusion
    drafts: tuple[DraftResult, ...] = ()
    final: int | None = None  # the number of the final draft
    over_budget: bool = False  # rounds were left out, to keep enough of the budget for the final test
    test: HeldOutTest | None = None
    test_pairs: PairsByCase = field(factory=dict)
    gate: GateResult | None = None
    broken_assertions: tuple[str, ...] = ()

    @property
    def finding(self) -> Finding:
        """Return the finding for the final draft against the current version."""
        return _FINDINGS[self.conclusion]


def search(source: ImproveSource, look: FirstLook, settings: SearchSettings) -> SearchOutcome:
    """Choose a draft and test it. If the first look has a conclusion, return that and run nothing."""
    if look.conclusion:
        return SearchOutcome(look=look, conclusion=look.conclusion)
    reserve = reserved_runs(len(look.split.training), len(look.split.held_out), settings)
    chosen = selection.choose_draft(source, look, settings, reserve)
    outcome = SearchOutcome(
        look=look,
        conclusion=ImproveConclusion.CUT_SHORT,
        drafts=chosen.drafts,
        final=chosen.final.number if chosen.final else None,
        over_budget=chosen.over_budget,
    )
    if source.stopped:
        return outcome
    if chosen.final is None:
        return evolve(outcome, conclusion=_why_no_final_draft(chosen))
    return _test_draft(source, outcome, chosen.final, settings)


def reserved_runs(training_cases: int, held_out_cases: int, settings: SearchSettings) -> int:
    """Return how many agent runs to keep budget for while the rounds of drafts run.

    They cover the longest possible final test, and the planned pairs of the regression gate.
    """
    held_out_pairs = max(rounds.max_pairs_overall(held_out_cases), settings.trials * held_out_cases)
    training_pairs = training_cases * (settings.trials - first_trials(settings))
    return 2 * (held_out_pairs + training_pairs) + protection.typical_runs(settings, rounds=1)


def typical_runs(cases: int, settings: SearchSettings) -> int:
    """Return about how many agent runs follow the first look, if all rounds run and a gain is confirmed."""
    training_cases = cases // 2
    gate_runs = 2 * (cases * settings.trials - training_cases * first_trials(settings))
    round_runs = settings.rounds * selection.typical_round_runs(training_cases, settings)
    return round_runs + gate_runs + protection.typical_runs(settings, settings.rounds)


def _why_no_final_draft(chosen: selection.DraftSelection) -> ImproveConclusion:
    """Return the conclusion of a search in which no draft won a round."""
    fates = {draft.fate for draft in chosen.drafts}
    if chosen.over_budget:
        return ImproveConclusion.OVER_BUDGET
    if fates <= {DraftFate.NOT_WRITTEN}:
        return ImproveConclusion.NO_DRAFTS
    return ImproveConclusion.CUT_SHORT if DraftFate.UNTESTED in fates else ImproveConclusion.NO_DRAFT_AHEAD


def _test_draft(
    source: ImproveSource, outcome: SearchOutcome, draft: Draft, settings: SearchSettings
) -> SearchOutcome:
    """Run the final test on the held-out cases that the draft does not copy, and then the gate."""
    look = outcome.look
    cases = [name for name in look.split.held_out if name not in draft.spoiled_cases]
    if not any(look.failures[name].failed for name in cases):
        return evolve(outcome, conclusion=ImproveConclusion.HELD_OUT_SPOILED)
    test, pairs = run_final_test(source, draft.number, cases)
    outcome = evolve(outcome, test=test, test_pairs=pairs)
    if test.decision is Decision.CUT_SHORT:
        return evolve(outcome, conclusion=ImproveConclusion.CUT_SHORT)
    if test.decision is not Decision.CONFIRMED:
        return evolve(outcome, conclusion=ImproveConclusion.NOT_CONFIRMED)
    return _check_all_cases(source, outcome, draft.number, settings)


def _check_all_cases(
    source: ImproveSource, outcome: SearchOutcome, draft: int, settings: SearchSettings
) -> SearchOutcome:
    """Check a confirmed draft with the regression gate, and check that it breaks no hard assertion."""
    look = outcome.look
    held_out = {name: outcome.test_pairs.get(name, ()) for name in look.split.held_out}
    others = [*look.split.training, *protection.cases_for_gate(source, draft, look, settings)]
    result, pairs = gate.run_gate(source, draft, others, held_out, settings)
    broken = selection.newly_broken(pairs, look)
    if result.verdict is Verdict.FAIL:
        conclusion = ImproveConclusion.REGRESSION
    elif broken:
        conclusion = ImproveConclusion.BROKE_ASSERTION
    elif result.verdict is Verdict.PASS and not source.stopped:
        conclusion = ImproveConclusion.IMPROVED
    else:
        conclusion = ImproveConclusion.CUT_SHORT
    return evolve(outcome, conclusion=conclusion, gate=result, broken_assertions=tuple(broken))
