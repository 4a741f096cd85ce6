"""The tests on fresh pairs that `compare`, `blame`, `ablate` and `improve` share, and the source of pairs.

In this package, `alpha` is the highest probability of a false alarm that a test is allowed. The package
`stats` explains the statistical terms.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Generic, Protocol, TypeVar

from attrs import field, frozen

from skilltrial_core.records.estimates import Decision
from skilltrial_core.records.results import ConfirmationResult
from skilltrial_core.records.verdicts import Tally
from skilltrial_core.stats.distributions import beta_cdf, binomial_pmf
from skilltrial_core.stats.sign_test import sign_test_p_value

V = TypeVar("V", contravariant=True)  # what a procedure uses to identify a version of the skill

ALPHA = 0.05
MAX_PAIRS = 40  # the most pairs that one test draws in one case
_PAIRS_PER_ROUND = 5  # over all the cases that are still in a test
_MIN_PAIRS_TO_JUDGE_MARGIN = 10  # after this many pairs in a case, a test gives up if the lead is too small
_GIVE_UP_RATIO = 0.03  # a test also gives up when the likelihood ratio falls below this
_ASSUMED_WIN_SHARES = (0.7, 0.85, 0.97)  # the shares of decisive pairs that a better version might win
_PROMISING_P_VALUE = 0.15
_MAX_LOG_RATIO = 100  # keeps a likelihood ratio from overflowing


@frozen
class CaseTallies:
    """The pairs of two versions of a skill, counted for each case. A win is a win for the first version."""

    cases: Mapping[str, Tally]
    no_signal: bool = False  # nothing could have told the two versions apart
    # The same pairs, counted by the hard assertion alone, for the cases that have one.
    assertions: Mapping[str, Tally] = field(factory=dict)

    @property
    def total(self) -> Tally:
        """Return the tally of all cases together."""
        return sum(self.cases.values(), Tally())

    @property
    def swapped(self) -> "CaseTallies":
        """Return the same pairs counted for the second version, so that wins and losses change places."""
        return CaseTallies(
            {name: tally.swapped for name, tally in self.cases.items()},
            self.no_signal,
            {name: tally.swapped for name, tally in self.assertions.items()},
        )

    @property
    def cases_ahead(self) -> list[str]:
        """Return the cases with more wins than losses, the largest lead first."""
        ahead = [name for name, tally in self.cases.items() if tally.net_margin > 0]
        return sorted(ahead, key=lambda name: -self.cases[name].net_margin)

    @property
    def breaks_more(self) -> list[str]:
        """Return the cases in which the first version broke the hard assertion more often than the second."""
        return [name for name, tally in self.assertions.items() if tally.net_margin < 0]

    @property
    def may_break_more(self) -> list[str]:
        """Return the cases that would be in `breaks_more` if their errors were losses."""
        return [name for name, tally in self.assertions.items() if tally.net_margin < tally.errors]


def add_by_case(first: Mapping[str, Tally], second: Mapping[str, Tally]) -> dict[str, Tally]:
    """Return the sum of two sets of tallies, case by case."""
    return {name: first.get(name, Tally()) + second.get(name, Tally()) for name in {**first, **second}}


class PairSource(Protocol[V]):
    """Runs trials for a procedure. The runner starts real agents, and the simulations draw random numbers."""

    def draw_fresh(self, subject: V, baseline: V, cases: Sequence[str], pairs: int) -> CaseTallies:
        """Run this many pairs in each case, using only trials that no earlier call has returned.

        A pair that cannot be run counts as an error.
        """


@frozen
class AssertionPairSource(Generic[V]):
    """Wraps a PairSource so that only the hard assertion decides the pairs."""

    source: PairSource[V]

    def draw_fresh(self, subject: V, baseline: V, cases: Sequence[str], pairs: int) -> CaseTallies:
        """Run fresh pairs and count them by the hard assertion. In a case without one, all are errors."""
        by_assertion = self.source.draw_fresh(subject, baseline, cases, pairs).assertions
        return CaseTallies({name: by_assertion.get(name, Tally(errors=pairs)) for name in cases})


@frozen
class SuperiorityResult:
    """The result of a test of whether one version beats another."""

    decision: Decision
    tallies: CaseTallies
    cleared: bool = False  # every case spoke against it, which is stronger than "not confirmed"

    @property
    def confirmed(self) -> bool:
        """Return whether the test showed that the version is better."""
        return self.decision is Decision.CONFIRMED

    @property
    def as_record(self) -> ConfirmationResult:
        """Return the result in the form in which it is stored."""
        return ConfirmationResult(self.decision, self.tallies.total)


def confirm_better(
    source: PairSource[V], subject: V, baseline: V, cases: Sequence[str], alpha: float
) -> SuperiorityResult:
    """Draw fresh pairs until it is clear whether the subject beats the baseline in at least one case.

    If it does so in no case, the test wrongly confirms it with a probability of at most `alpha`. The evidence
    is the mean of two likelihood ratios: that of all cases together, and the mean of those of the single
    cases. A case leaves the test when the subject clearly does not lead in it, or after MAX_PAIRS pairs.
    """
    tallies = dict.fromkeys(cases, Tally())
    active = list(cases)
    while active:
        drawn = source.draw_fresh(subject, baseline, active, math.ceil(_PAIRS_PER_ROUND / len(active)))
        tallies = add_by_case(tallies, drawn.cases)
        so_far = CaseTallies(tallies)
        ratio_by_case = fmean(map(_likelihood_ratio, tallies.values()))
        if fmean([_likelihood_ratio(so_far.total), ratio_by_case]) >= 1 / alpha:
            return SuperiorityResult(Decision.CONFIRMED, so_far)
        if not drawn.total.decided:
            return SuperiorityResult(Decision.CUT_SHORT, so_far)
        active = [
            name for name in active if not _has_no_lead(tallies[name]) and tallies[name].attempted < MAX_PAIRS
        ]
    if any(map(_depends_on_errors, tallies.values())):
        return SuperiorityResult(Decision.CUT_SHORT, CaseTallies(tallies))
    cleared = all(map(_has_no_lead, tallies.values()))
    return SuperiorityResult(Decision.NOT_CONFIRMED, CaseTallies(tallies), cleared)


def confirm_better_overall(
    source: PairSource[V], subject: V, baseline: V, cases: Sequence[str], alpha: float
) -> SuperiorityResult:
    """Draw fresh pairs until it is clear whether the subject beats the baseline over all cases together.

    Every case stays in the test until the end. If a losing case could leave, a subject that gains in one case
    and loses as much in another would look better.
    """
    so_far = CaseTallies({})
    while True:
        drawn = source.draw_fresh(subject, baseline, cases, math.ceil(_PAIRS_PER_ROUND / len(cases)))
        so_far = CaseTallies(
            add_by_case(so_far.cases, drawn.cases),
            assertions=add_by_case(so_far.assertions, drawn.assertions),
        )
        total = so_far.total
        ratio = _likelihood_ratio(total)
        if ratio >= 1 / alpha:
            return SuperiorityResult(Decision.CONFIRMED, so_far)
        if not drawn.total.decided:
            return SuperiorityResult(Decision.CUT_SHORT, so_far)
        pairs_per_case = so_far.cases[cases[0]].attempted
        reached_limit = total.attempted >= max_pairs_overall(len(cases))
        not_ahead = pairs_per_case >= _MIN_PAIRS_TO_JUDGE_MARGIN and total.net_margin <= 0
        if reached_limit or not_ahead or ratio < _GIVE_UP_RATIO:
            decision = Decision.CUT_SHORT if _depends_on_errors(total) else Decision.NOT_CONFIRMED
            return SuperiorityResult(decision, so_far)


def max_pairs_overall(cases: int) -> int:
    """Return the most pairs that `confirm_better_overall` draws in this many cases together."""
    pairs_per_round = cases * math.ceil(_PAIRS_PER_ROUND / cases)
    return math.ceil(max(MAX_PAIRS, cases * (MAX_PAIRS // 3)) / pairs_per_round) * pairs_per_round


@functools.lru_cache(maxsize=4096)
def power_overall(cases: int, win_rate: float, loss_rate: float) -> float:
    """Return about how often `confirm_better_overall` confirms a subject with these rates, at ALPHA.

    It is the probability that the evidence is enough at the test's last pair. The test also stops at an
    earlier pair if it can, so the true figure is usually a little higher.
    """
    if win_rate <= 0:
        return 0.0
    pairs, win_share = max_pairs_overall(cases), win_rate / (win_rate + loss_rate)
    power, wins_needed = 0.0, 0
    for decisive in range(1, pairs + 1):
        while _likelihood_ratio(Tally(wins_needed, 0, max(decisive - wins_needed, 0))) < 1 / ALPHA:
            wins_needed += 1
        if wins_needed <= decisive:
            enough_wins = beta_cdf(win_share, wins_needed, decisive - wins_needed + 1)
            power += binomial_pmf(decisive, pairs, win_rate + loss_rate) * enough_wins
    return power


def _likelihood_ratio(tally: Tally) -> float:
    """Return how many times more likely these pairs are if the subject is better than if it is the same.

    It is not known how much better the subject might be, so this is the mean over several assumed shares of
    wins. An error counts as a loss, so that errors never help to confirm anything.
    """
    wins, losses = tally.wins, tally.losses + tally.errors
    log_ratios = (
        wins * math.log(2 * share) + losses * math.log(2 - 2 * share) for share in _ASSUMED_WIN_SHARES
    )
    return fmean(math.exp(min(log_ratio, _MAX_LOG_RATIO)) for log_ratio in log_ratios)


def _depends_on_errors(tally: Tally) -> bool:
    """Return whether there are errors, and the pairs would favour the subject if those had been wins."""
    errors_as_wins = Tally(tally.wins + tally.errors, tally.ties, tally.losses)
    return tally.errors > 0 and _likelihood_ratio(errors_as_wins) > 1


def _has_no_lead(tally: Tally) -> bool:
    """Return whether the subject is far behind, or leads by less than one pair in ten after enough pairs."""
    if _likelihood_ratio(tally) < _GIVE_UP_RATIO:
        return True
    return tally.attempted >= _MIN_PAIRS_TO_JUDGE_MARGIN and tally.net_margin < tally.attempted // 10


def margin_worth_testing(pairs: int) -> int:
    """Return the lead (wins minus losses) in a case with this many pairs that is worth testing on fresh ones.

    It grows with the square root of the number of pairs, as a lead from chance does. For 5 pairs it is 2.
    """
    return round(0.7 * math.sqrt(pairs))


def promising_cases(tallies: CaseTallies) -> list[str]:
    """Return the cases in which the subject's lead is worth testing on fresh pairs, the largest lead first.

    If no single case has such a lead but the total has, return all cases in which the subject is ahead.
    """
    ahead = tallies.cases_ahead
    clearly_ahead = [
        name
        for name in ahead
        if tallies.cases[name].net_margin >= margin_worth_testing(tallies.cases[name].attempted)
    ]
    if clearly_ahead:
        return clearly_ahead
    total = tallies.total
    return ahead if sign_test_p_value(total.wins, total.losses) < _PROMISING_P_VALUE else []


def errors_could_hide_lead(tallies: CaseTallies) -> bool:
    """Return whether some case has errors, and would have a lead worth testing if those had been wins."""
    return any(
        tally.errors and tally.net_margin + tally.errors >= margin_worth_testing(tally.attempted)
        for tally in tallies.cases.values()
    )


@frozen
class NotWorseResult:
    """The result of checking on fresh pairs that one version is not worse than another."""

    passed: bool | None  # None if the check could not decide
    tallies: CaseTallies
    lost: Sequence[str] = ()  # the cases in which it was confirmed to lose pairs
    broken: Sequence[str] = ()  # the cases in which it was confirmed to break the hard assertion more often


def check_assertions(
    source: PairSource[V], subject: V, baseline: V, cases: Sequence[str], alpha: float
) -> NotWorseResult:
    """Check on fresh pairs that the subject breaks these cases' hard assertions no more than the baseline."""
    if not cases:
        return NotWorseResult(passed=True, tallies=CaseTallies({}))
    baseline_is_better = confirm_better(AssertionPairSource(source), baseline, subject, cases, alpha)
    tallies = CaseTallies({}, assertions=baseline_is_better.tallies.swapped.cases)
    if baseline_is_better.confirmed:
        return NotWorseResult(passed=False, tallies=tallies, broken=baseline_is_better.tallies.cases_ahead)
    return NotWorseResult(True if baseline_is_better.cleared else None, tallies)


def check_not_worse(
    source: PairSource[V],
    subject: V,
    baseline: V,
    cases: Sequence[str],
    pairs: int,
    always_test: Sequence[str] = (),
) -> NotWorseResult:
    """Check on fresh pairs that the subject is not worse than the baseline, starting with `pairs` per case.

    A case gets a further test if the subject seems to lose pairs or to break the hard assertion there, or if
    it is in `always_test`. The check passes only if every such test clears the subject.
    """
    tallies = source.draw_fresh(subject, baseline, cases, pairs)
    assertions = check_assertions(source, subject, baseline, tallies.may_break_more, ALPHA)
    if assertions.broken:
        return NotWorseResult(passed=False, tallies=tallies, broken=assertions.broken)
    suspected = list(dict.fromkeys([*promising_cases(tallies.swapped), *always_test]))
    if suspected:
        baseline_is_better = confirm_better(source, baseline, subject, suspected, ALPHA)
        if baseline_is_better.confirmed:
            return NotWorseResult(passed=False, tallies=tallies, lost=baseline_is_better.tallies.cases_ahead)
        if not baseline_is_better.cleared:
            return NotWorseResult(passed=None, tallies=tallies)
    if tallies.no_signal or errors_could_hide_lead(tallies.swapped):
        return NotWorseResult(passed=None, tallies=tallies)
    return NotWorseResult(assertions.passed, tallies)
