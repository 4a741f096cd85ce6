"""Decides which parts of a skill are needed, and which can be cut together, for `skilltrial ablate`.

A part is a section or a file of the skill, and is identified by its index.
"""

from collections.abc import Collection, Sequence
from enum import Enum

from attrs import frozen

from skilltrial_core import rules
from skilltrial_core.analysis import findings, usage
from skilltrial_core.analysis.findings import FindingCause
from skilltrial_core.analysis.questions import rounds
from skilltrial_core.analysis.questions.rounds import (
    CaseTallies,
    NotWorseResult,
    PairSource,
    SuperiorityResult,
)
from skilltrial_core.records.answers import PartFinding
from skilltrial_core.records.bundle import Bundle, Comparison
from skilltrial_core.records.estimates import Decision
from skilltrial_core.records.verdicts import Tally
from skilltrial_core.stats.distributions import clopper_pearson
from skilltrial_core.stats.sign_test import SignTest

CutParts = frozenset[int]  # a version of the skill, given as the parts that are cut from it
WHOLE_SKILL: CutParts = frozenset()

_MIN_PAIRS_FOR_A_CUT = 10  # per case, to check that a shorter skill is not worse


class Control(Enum):
    """A version with none of the parts. Only cases in which the whole skill beats it can measure a part."""

    NO_SKILL = "none"
    FRONT_MATTER = "the version with every part cut"


@frozen
class PartAssessment:
    """What cutting one part showed."""

    finding: PartFinding
    test: SuperiorityResult | None = None  # its wins are the whole skill's
    cases: Sequence[str] = ()  # the cases in which the part was found needed or harmful


def assess_parts(source: PairSource[CutParts], first_round: Sequence[CaseTallies]) -> list[PartAssessment]:
    """Test on fresh pairs each part that seems to help or to harm, and return an assessment of every part.

    `first_round` has, for each part, the pairs of the whole skill against the skill without that part. All
    tests together have a false-alarm rate of at most 5%.
    """
    seems_to_help = [rounds.promising_cases(tallies) for tallies in first_round]
    seems_to_harm = [rounds.promising_cases(tallies.swapped) for tallies in first_round]
    test_count = sum(1 for cases in seems_to_help + seems_to_harm if cases)
    alpha = rounds.ALPHA / max(1, test_count)

    def assess(part: int) -> PartAssessment:
        tallies, without_part = first_round[part], frozenset([part])
        tests = []
        if seems_to_help[part]:
            helps = rounds.confirm_better(source, WHOLE_SKILL, without_part, seems_to_help[part], alpha)
            tests.append(helps)
            if helps.confirmed:
                return PartAssessment(PartFinding.NEEDED, helps, helps.tallies.cases_ahead)
        if seems_to_harm[part]:
            harms = rounds.confirm_better(source, without_part, WHOLE_SKILL, seems_to_harm[part], alpha)
            for_whole_skill = SuperiorityResult(harms.decision, harms.tallies.swapped)
            tests.append(for_whole_skill)
            if harms.confirmed:
                return PartAssessment(PartFinding.HARMFUL, for_whole_skill, harms.tallies.cases_ahead)
        first_test = tests[0] if tests else None
        cut_short = any(test.decision is Decision.CUT_SHORT for test in tests)
        if cut_short or rounds.errors_could_hide_lead(tallies) or not tallies.total.decided:
            return PartAssessment(PartFinding.INCONCLUSIVE, first_test)
        finding = PartFinding.NO_SIGNAL if tallies.no_signal else PartFinding.NO_DIFFERENCE
        return PartAssessment(finding, first_test)

    return [assess(part) for part in range(len(first_round))]


def sensitive_cases(
    source: PairSource[CutParts | Control], assessments: Sequence[PartAssessment], cases: Sequence[str]
) -> Sequence[str]:
    """Return the cases that were shown to depend on the skill's parts.

    If some part is needed, these are the cases that need it. Otherwise, they are the cases in which fresh
    pairs show that the whole skill beats both no skill and its front matter alone.
    """
    needed = [assessment for assessment in assessments if assessment.finding is PartFinding.NEEDED]
    if needing_cases := [case for assessment in needed for case in assessment.cases]:
        return list(dict.fromkeys(needing_cases))
    if not any(assessment.finding is PartFinding.NO_DIFFERENCE for assessment in assessments):
        return []  # no cut depends on the answer, so no trials are spent on it
    controls: list[CutParts | Control] = list(Control)
    for control in controls:
        test = rounds.confirm_better(source, WHOLE_SKILL, control, cases, rounds.ALPHA)
        if not test.confirmed:
            return []
        cases = test.tallies.cases_ahead
    return cases


def judge_could_not_tell(bundle: Bundle, comparison: Comparison) -> bool:
    """Return whether there is a case in which the judge could not see the work, or was unreliable."""
    for case in usage.cases_to_decide(bundle):
        pairs = rules.case_pairs(case, comparison, bundle.trials)
        cause = findings.compute_finding(SignTest(comparison.rule), pairs).cause
        if cause in (FindingCause.JUDGE_COULD_NOT_SEE, FindingCause.JUDGE_UNRELIABLE):
            return True
    return False


def find_safe_cuts(
    source: PairSource[CutParts],
    assessments: Sequence[PartAssessment],
    sizes: Sequence[int],
    cases: Sequence[str],
    trials: int,
    kept: Collection[int] = (),
) -> tuple[CutParts, NotWorseResult | None]:
    """Return the parts that can be cut together without making the skill worse, and the check that shows it.

    Two parts may each be unneeded only because the other is there, so the cuts are checked together. If a
    group of cuts fails the check, each half of it is tried in turn. The parts in `kept` are never cut.
    """
    candidates = [
        part
        for part, assessment in enumerate(assessments)
        if assessment.finding.allows_a_cut and part not in kept
    ]
    # Harmful parts come first, and then the largest.
    candidates.sort(key=lambda part: (assessments[part].finding is not PartFinding.HARMFUL, -sizes[part]))
    pairs = max(2 * trials, _MIN_PAIRS_FOR_A_CUT)
    safe_cuts, last_passed = WHOLE_SKILL, None
    cases_lost_before: list[str] = []
    stack = [candidates] if candidates else []
    while stack:
        group = stack.pop()
        shorter = safe_cuts.union(group)
        check = rounds.check_not_worse(
            source, shorter, WHOLE_SKILL, cases, pairs, always_test=cases_lost_before
        )
        cases_lost_before += check.lost
        if check.passed:
            safe_cuts, last_passed = shorter, check
        elif len(group) > 1 and check.tallies.total.decided:
            middle = len(group) // 2
            stack += [group[middle:], group[:middle]]  # the first half is tried first
    return safe_cuts, last_passed


def max_hidden_net_margin(tally: Tally) -> float | None:
    """Return a 95% upper bound on the subject's true share of wins minus its true share of losses.

    It is the upper end of the interval for the wins minus the lower end of that for the losses. Errors count
    as wins, which can only raise the bound. Return None if no pair was decided.
    """
    if not tally.decided:
        return None
    wins = tally.wins + tally.errors
    _, most_wins = clopper_pearson(wins, tally.attempted - wins)
    fewest_losses, _ = clopper_pearson(tally.losses, tally.attempted - tally.losses)
    return round(max(0.0, most_wins - fewest_losses), 4)
