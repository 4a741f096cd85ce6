"""Runs the current version before anything is drafted, and decides whether the cases can show a gain."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

from attrs import frozen

from skilltrial_core.analysis.questions import rounds
from skilltrial_core.analysis.questions.improvement.source import (
    ImproveSource,
    SearchSettings,
    TrialResult,
    count_failures,
)
from skilltrial_core.analysis.questions.improvement.split import Split, split_cases
from skilltrial_core.records.improvement import FailureCount, ImproveConclusion

MIN_CASES = 4  # two training cases and two held-out cases
_FIRST_TRIALS = 3  # per case; the rest of the planned trials run only if these show too few failures
_POWER = 0.8  # a gain is detectable if the final test confirms it with this probability
_MIN_POWER = 0.5  # a search starts only if the final test would confirm a complete fix with this probability


@frozen(kw_only=True)
class FirstLook:
    """What the trials of the current version showed. `conclusion` is set if the search must not start."""

    trials: Mapping[str, Sequence[TrialResult]]
    split: Split = Split()
    detectable_gain_points: int | None = None  # None if not even a complete fix is detectable
    conclusion: ImproveConclusion | None = None

    @property
    def failures(self) -> dict[str, FailureCount]:
        """Return the failures of each case."""
        return {name: count_failures(trials) for name, trials in self.trials.items()}


def first_trials(settings: SearchSettings) -> int:
    """Return the number of trials per case that the first look starts with."""
    return min(_FIRST_TRIALS, settings.trials)


def first_look(source: ImproveSource, settings: SearchSettings, earlier: Split | None = None) -> FirstLook:
    """Run the current version, and split the cases. `earlier` is the split of the last search, if any."""
    look = _assess(source, first_trials(settings), earlier)
    more_may_help = ImproveConclusion.NOTHING_FAILS, ImproveConclusion.TOO_FEW_FAILURES
    if look.conclusion in more_may_help and settings.trials > first_trials(settings):
        return _assess(source, settings.trials, earlier)
    return look


def _assess(source: ImproveSource, trials_per_case: int, earlier: Split | None) -> FirstLook:
    """Run this many trials of the current version, and decide whether a search can start."""
    trials = source.look(trials_per_case)
    failures = FirstLook(trials=trials).failures
    failing = [name for name, count in failures.items() if count.failed]
    if source.stopped or not all(count.trials for count in failures.values()):
        return FirstLook(trials=trials, conclusion=ImproveConclusion.CUT_SHORT)
    if not failing:
        has_errors = any(count.trials < trials_per_case for count in failures.values())
        conclusion = ImproveConclusion.CUT_SHORT if has_errors else ImproveConclusion.NOTHING_FAILS
        return FirstLook(trials=trials, conclusion=conclusion)
    if len(failures) < MIN_CASES:
        return FirstLook(trials=trials, conclusion=ImproveConclusion.TOO_FEW_CASES)
    split = split_cases(failures, earlier)
    held_out = count_failures(trial for name in split.held_out for trial in trials[name])
    cases, failure_rate = len(split.held_out), held_out.failed / max(held_out.trials, 1)
    if len(failing) < 2 or _power(cases, failure_rate, gain=failure_rate) < _MIN_POWER:
        return FirstLook(trials=trials, conclusion=ImproveConclusion.TOO_FEW_FAILURES)
    return FirstLook(trials=trials, split=split, detectable_gain_points=detectable_gain(cases, failure_rate))


def detectable_gain(cases: int, failure_rate: float) -> int | None:
    """Return the smallest gain in success rate that the final test confirms in four runs of five.

    The gain is in percentage points. Return None if even a complete fix is confirmed less often.
    """
    gains = range(1, round(100 * failure_rate) + 1)
    index = bisect_left(gains, True, key=lambda points: _power(cases, failure_rate, points / 100) >= _POWER)
    return gains[index] if index < len(gains) else None


def _power(cases: int, failure_rate: float, gain: float) -> float:
    """Return a lower bound on the probability that the final test confirms a gain in the success rate.

    It assumes that all cases fail equally often, because a gain is hardest to detect then.
    """
    remaining = max(failure_rate - gain, 0)
    return rounds.power_overall(cases, failure_rate * (1 - remaining), (1 - failure_rate) * remaining)
