"""Applies the regression gate of `skilltrial run` to the final draft, on all cases.

The gate has two stages. It first looks at `--trials` pairs of each case, which are called the planned pairs.
These only choose the cases in which a regression is suspected, so pairs that the search already has can be
reused. Each suspected regression is then tested on fresh pairs, with the same tests and the same false-alarm
rate as in `run`.
"""

from collections.abc import Mapping, Sequence

from skilltrial_core.analysis.questions.improvement.first_look import first_trials
from skilltrial_core.analysis.questions.improvement.source import (
    CURRENT,
    ImproveSource,
    PairResult,
    PairsByCase,
    SearchSettings,
)
from skilltrial_core.records.estimates import Decision
from skilltrial_core.records.improvement import GateResult
from skilltrial_core.records.regressions import ConfirmationPlan, RegressionRoute
from skilltrial_core.records.verdicts import Outcome, PassRule, Tally, Verdict
from skilltrial_core.stats.confirmation import CaseSamples, FalseAlarmBudget, RouteSample


def run_gate(
    source: ImproveSource,
    draft: int,
    training: Sequence[str],
    held_out: PairsByCase,
    settings: SearchSettings,
) -> tuple[GateResult, PairsByCase]:
    """Test each regression that the planned pairs suggest. Return the verdict, and all pairs that it saw.

    `held_out` has every held-out case, with its pairs from the final test. `training` has all other cases.
    """
    trials = settings.trials
    known = _planned_pairs(source, draft, training, held_out, settings)
    budget = FalseAlarmBudget(ConfirmationPlan().false_alarms, len(known), trials)
    fresh: dict[str, list[PairResult]] = {name: [] for name in known}
    while True:
        samples = {name: _samples(known[name][:trials], fresh[name]) for name in known}
        result = _verdict(budget, samples)
        wanted = _pairs_wanted(budget, samples)
        if result.verdict is Verdict.FAIL or source.stopped or not any(wanted.values()):
            return result, {name: known[name] + fresh[name] for name in known}
        for count in sorted(set(wanted.values()) - {0}):
            cases = [name for name in wanted if wanted[name] == count]
            for name, pairs in source.draw_fresh(draft, cases, count).items():
                fresh[name] += pairs


def _planned_pairs(
    source: ImproveSource,
    draft: int,
    training: Sequence[str],
    held_out: PairsByCase,
    settings: SearchSettings,
) -> dict[str, list[PairResult]]:
    """Return the planned pairs of every case.

    A case gets fewer than `--trials` pairs if the rest could not change whether a regression is suspected.
    """
    trials = settings.trials
    known = {**held_out, **source.compare([draft], CURRENT, training, first_trials(settings))[draft]}
    pairs = {name: list(known[name]) for name in sorted(known)}
    for number in range(1, trials + 1):
        wanted = [
            name for name in pairs if len(pairs[name]) < number and _needs_more_pairs(pairs[name], trials)
        ]
        if cases := [name for name in wanted if name in held_out]:
            for name, drawn in source.draw_fresh(draft, cases, 1).items():
                pairs[name] += drawn
        if cases := [name for name in wanted if name not in held_out]:
            for name, drawn in source.compare([draft], CURRENT, cases, number)[draft].items():
                pairs[name] = list(drawn)
    return pairs


def _needs_more_pairs(pairs: Sequence[PairResult], trials: int) -> bool:
    """Return whether the rest of a case's planned pairs could change whether a regression is suspected.

    One failure of a hard assertion is enough to suspect one, so a case with a hard assertion needs all its
    pairs.
    """
    if not pairs or any(pair.assertion for pair in pairs):
        return True
    so_far = _sample([pair.graded for pair in pairs], ()).planned + Tally(skipped=trials - len(pairs))
    return PassRule.regression(trials).verdict(so_far) is Verdict.INCONCLUSIVE


def _samples(planned: Sequence[PairResult], fresh: Sequence[PairResult]) -> CaseSamples:
    """Return one case's outcomes for each kind of regression: lost pairs, and a broken hard assertion."""
    samples = {
        RegressionRoute.LOST_PAIRS: _sample(
            [pair.graded for pair in planned], [pair.graded for pair in fresh]
        )
    }
    if any(pair.assertion for pair in planned):
        samples[RegressionRoute.HARD_ASSERTION] = _sample(
            [pair.assertion or Outcome.ERROR for pair in planned],
            [pair.assertion or Outcome.ERROR for pair in fresh],
        )
    return samples


def _sample(planned: Sequence[Outcome], fresh: Sequence[Outcome]) -> RouteSample:
    """Return the sample for one kind of regression.

    A planned pair with an error counts as a loss, because it may have been one.
    """
    return RouteSample(Tally.of(Outcome.LOSS if each is Outcome.ERROR else each for each in planned), fresh)


def _pairs_wanted(budget: FalseAlarmBudget, samples: Mapping[str, CaseSamples]) -> dict[str, int]:
    """Return for each case how many more fresh pairs it needs before one of its tests could decide."""
    wanted = {
        name: max((test.min_pairs_to_decide for test in budget.case_tests(case).values()), default=0)
        for name, case in samples.items()
    }
    for route, progress in budget.pooled_tests(list(samples.values())).items():
        for (name, case), total in zip(samples.items(), progress.fresh_pairs_wanted, strict=True):
            if route in case:
                wanted[name] = max(wanted[name], total - len(case[route].fresh))
    return wanted


def _verdict(budget: FalseAlarmBudget, samples: Mapping[str, CaseSamples]) -> GateResult:
    """Return the gate's verdict from the pairs so far. It passes only if every test found no regression."""
    decisions = [
        (name, test.result.decision)
        for name, case in samples.items()
        for test in budget.case_tests(case).values()
    ]
    for route, progress in budget.pooled_tests(list(samples.values())).items():
        tested = [name for name, case in samples.items() if route in case]
        behind = [name for name in tested if Tally.of(samples[name][route].fresh).net_margin < 0]
        decisions += [(name, progress.decision) for name in behind or tested]
    if confirmed := [name for name, decision in decisions if decision is Decision.CONFIRMED]:
        return GateResult(verdict=Verdict.FAIL, cases=tuple(dict.fromkeys(confirmed)))
    if undecided := [name for name, decision in decisions if decision is not Decision.NOT_CONFIRMED]:
        return GateResult(verdict=Verdict.INCONCLUSIVE, cases=tuple(dict.fromkeys(undecided)))
    return GateResult(verdict=Verdict.PASS)
