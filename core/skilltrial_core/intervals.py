"""95% intervals that respect pairs and cases. They are closed forms, so a bundle always gives the same ones.

The unit is the pair, never the single trial. Where cases differ by more than their pairs explain, the
pairs count for less, so that many trials of one odd case do not pass for broad evidence.
"""

import math
from collections.abc import Sequence

from attrs import frozen

from skilltrial_core.distributions import TAIL, Z, beta_quantile, student_t
from skilltrial_core.verdicts import Tally

# A few pairs that agree exactly do not show that the next one would, so one that is 10% off is assumed.
_UNSEEN_TOKEN_SPREAD = 0.1


@frozen
class Interval:
    estimate: float
    low: float
    high: float


def rate(cases: Sequence[Sequence[bool]]) -> Interval | None:
    """The share of hits, 0 to 1: Clopper and Pearson's interval, on the effective number of pairs."""
    pairs = sum(map(len, cases))
    if not pairs:
        return None
    return _share(sum(map(sum, cases)) / pairs, pairs / _design_effect(cases))


def win_rate(tallies: Sequence[Tally]) -> Interval | None:
    """Wins among the pairs that were decided, ties included. There is one tally per case."""
    return rate([[True] * tally.wins + [False] * (tally.ties + tally.losses) for tally in tallies])


def success_delta(cases: Sequence[Sequence[tuple[bool, bool]]]) -> Interval | None:
    """The subject's success rate less the baseline's, in points. A pair is (subject, baseline)."""
    differences = [[ours - theirs for ours, theirs in case] for case in cases]
    pairs = sum(map(len, differences))
    if not pairs:
        return None
    effective = pairs / _design_effect(differences)
    gains, drops = (sum(case.count(sign) for case in differences) for sign in (1, -1))
    gain, drop = _share(gains / pairs, effective), _share(drops / pairs, effective)
    # A pair that is a gain cannot be a drop, so the two shares err in opposite directions.
    rest = (pairs - gains) * (pairs - drops)
    opposition = math.sqrt(gains * drops / rest) if rest else 1.0

    def reach(one: float, other: float) -> float:
        return 100 * math.sqrt(one**2 + other**2 + 2 * opposition * (one * other))

    estimate = 100 * (gains - drops) / pairs
    low = estimate - reach(gain.estimate - gain.low, drop.high - drop.estimate)
    high = estimate + reach(gain.high - gain.estimate, drop.estimate - drop.low)
    return Interval(estimate, max(low, -100.0), min(high, 100.0))


def token_change(cases: Sequence[Sequence[tuple[int, int]]]) -> float | None:
    """The subject's tokens against the baseline's, in percent of the sums. Negative saves."""
    ours, theirs = _sums(cases)
    return 100 * (ours - theirs) / theirs if ours and theirs else None


def token_delta(cases: Sequence[Sequence[tuple[int, int]]]) -> Interval | None:
    """`token_change` with Student's interval around the logarithm of the ratio. It takes two pairs."""
    estimate, pairs = token_change(cases), sum(map(len, cases))
    if estimate is None or pairs < 2:
        return None
    ours, theirs = _sums(cases)
    # How far each pair pulls the logarithm of the ratio.
    pulls = [[pairs * (one / ours - other / theirs) for one, other in case] for case in cases]
    squares = math.fsum(pull**2 for case in pulls for pull in case) + _UNSEEN_TOKEN_SPREAD**2
    variance = squares / (pairs - 1) / pairs * _design_effect(pulls)
    factor = math.exp(min(student_t(pairs - 1) * math.sqrt(variance), 50))
    return Interval(estimate, 100 * (ours / theirs / factor - 1), 100 * (ours / theirs * factor - 1))


def _sums(cases: Sequence[Sequence[tuple[int, int]]]) -> tuple[int, int]:
    return sum(pair[0] for case in cases for pair in case), sum(pair[1] for case in cases for pair in case)


def _share(share: float, pairs: float) -> Interval:
    hits, misses = share * pairs, (1 - share) * pairs
    low = beta_quantile(TAIL, hits, misses + 1) if hits else 0.0
    high = 1 - beta_quantile(TAIL, misses, hits + 1) if misses else 1.0
    return Interval(share, low, high)


def _design_effect(cases: Sequence[Sequence[float]]) -> float:
    """How many times the variance of the mean exceeds that of independent pairs; at least 1.

    The excess is estimated from a handful of cases, so it is weighed by Student's t for that handful.
    """
    cases = [case for case in cases if case]
    if len(cases) < 2:
        return 1.0
    pairs = sum(map(len, cases))
    mean = math.fsum(value for case in cases for value in case) / pairs
    by_pair = math.fsum((value - mean) ** 2 for case in cases for value in case) * pairs / (pairs - 1)
    if by_pair < 1e-18:
        return 1.0
    by_case = math.fsum((math.fsum(case) - mean * len(case)) ** 2 for case in cases)
    excess = max(by_case * len(cases) / (len(cases) - 1) / by_pair - 1, 0.0)
    return 1 + excess * (student_t(len(cases) - 1) / Z) ** 2
