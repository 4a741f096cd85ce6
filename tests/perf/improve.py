"""Measures how often `improve` claims a gain, by running its procedure on a simulated agent and author."""

import copy
from collections import Counter
from collections.abc import Callable
from statistics import fmean, quantiles
from typing import NamedTuple

from perf.verdicts import print_table
from skilltrial_core.analysis.questions.improvement.first_look import first_look
from skilltrial_core.analysis.questions.improvement.search import search
from skilltrial_core.analysis.questions.improvement.source import (
    CURRENT,
    Draft,
    PairResult,
    SearchSettings,
    TrialResult,
)
from skilltrial_core.records.verdicts import Finding, Outcome


class SimulatedSource:
    """Simulates an author, and an agent whose trials a verifier decides. The store starts empty.

    `rates` has the current version's success rate in each case. `edit(rng, rates, training)` returns the
    rates of a draft from those of its parent and the names of the training cases. `runs` counts the agent
    runs of each step, and `budget` limits their total.
    """

    def __init__(self, rng, rates, edit, budget=None):
        self.rng, self.edit, self.budget = rng, edit, budget
        self.rates = {CURRENT: rates}
        self.training = ()
        self.runs = Counter()
        self.stopped = False
        self._store = {}

    def can_afford(self, agent_runs, drafts):
        return self.budget is None or self.runs.total() + agent_runs <= self.budget

    def look(self, trials):
        return {
            case: [self._stored_trial(CURRENT, case, number, "look") for number in range(trials)]
            for case in self.rates[CURRENT]
        }

    def write_drafts(self, parent, numbers, earlier):
        for number in numbers:
            self.rates[number] = self.edit(self.rng, self.rates[parent], self.training)
        return [Draft(number=number, size=self.rng.randrange(1000)) for number in numbers]

    def compare(self, drafts, baseline, cases, trials):
        step = "fresh" if self.runs["fresh"] else "rounds"

        def pairs(draft, case):
            return [
                make_pair(*(self._stored_trial(version, case, number, step) for version in (draft, baseline)))
                for number in range(trials)
            ]

        return {draft: {case: pairs(draft, case) for case in cases} for draft in drafts}

    def draw_fresh(self, draft, cases, pairs):
        return {
            case: [
                make_pair(self._new_trial(draft, case, "fresh"), self._new_trial(CURRENT, case, "fresh"))
                for _ in range(pairs)
            ]
            for case in cases
        }

    def trial(self, version, case):
        """Return the result of one agent run."""
        return TrialResult(self.rng.random() >= self.rates[version][case])

    def _new_trial(self, version, case, step):
        if not self.can_afford(1, 0):
            self.stopped = True
            return TrialResult(None)
        self.runs[step] += 1
        return self.trial(version, case)

    def _stored_trial(self, version, case, number, step):
        key = version, case, number
        if key not in self._store:
            self._store[key] = self._new_trial(version, case, step)
        return self._store[key]


def make_pair(draft, baseline):
    """Return the pair of two trials, which a verifier decides."""
    if None in (draft.failed, baseline.failed):
        return PairResult(Outcome.ERROR, draft, baseline)
    if draft.failed == baseline.failed:
        return PairResult(Outcome.TIE, draft, baseline)
    return PairResult(Outcome.LOSS if draft.failed else Outcome.WIN, draft, baseline)


def run_improve(source, settings=None):
    """Run the whole procedure on a simulated source, and return its outcome."""
    settings = settings or SearchSettings()
    look = first_look(source, settings)
    source.training = look.split.training
    return search(source, look, settings)


def flawed(cases, flawed_cases, other_rate=0.9):
    """Return the success rates of a skill with a flaw, which holds the cases that it affects at 30%."""
    return {f"case-{index}": 0.3 if index < flawed_cases else other_rate for index in range(cases)}


def even(cases, rate):
    """Return the same success rate for every case."""
    return {f"case-{index}": rate for index in range(cases)}


def does_nothing(rng, rates, training):
    """Return the rates of a draft that changes nothing."""
    return rates


def memorises(rng, rates, training):
    """Return the rates of a draft that always passes the training cases, and is not seen to copy them."""
    return rates | dict.fromkeys(training, 1.0)


def fixes_one_in_three(rng, rates, training):
    """Return the rates of a draft that removes the flaw with a probability of one in three."""
    return _without_flaw(rates) if rng.random() < 1 / 3 else rates


def gains_ten_points(rng, rates, training):
    """Return the rates of a draft that raises every case from 60% to 70%, one time in three."""
    return dict.fromkeys(rates, 0.7) if rng.random() < 1 / 3 else rates


def fixes_but_breaks_a_case(rng, rates, training):
    """Return the rates of a draft that removes the flaw one time in three, and then breaks the last case."""
    return _without_flaw(rates) | {list(rates)[-1]: 0.1} if rng.random() < 1 / 3 else rates


def _without_flaw(rates):
    return {case: max(rate, 0.9) for case, rate in rates.items()}


class Design(NamedTuple):
    """A simulated skill and author, with the targets for the share of `better` and for the agent runs."""

    title: str
    rates: dict
    edit: Callable
    min_rate: float = 0
    max_rate: float = 1
    max_runs: int | None = None

    @property
    def target(self):
        """Return the targets as text, which is empty if there are none."""
        if self.min_rate:
            return f"at least {self.min_rate:.0%}, in at most {self.max_runs}"
        return f"at most {self.max_rate:.0%}" if self.max_rate < 1 else ""


class Result(NamedTuple):
    """The share of searches that found `better`, and each search's agent runs by step."""

    better: float
    runs: list
    outcomes: list  # of each search, with the true gain of its final draft in the held-out cases

    @property
    def mean_runs(self):
        """Return the mean agent runs of a search."""
        return fmean(runs.total() for runs in self.runs)

    def meets(self, design):
        """Return whether the design's targets are met."""
        cheap_enough = design.max_runs is None or self.mean_runs <= design.max_runs
        return design.min_rate <= self.better <= design.max_rate and cheap_enough


FLAW = Design("12 cases, of which 6 have a flaw", flawed(12, 6), fixes_one_in_three, 0.9, max_runs=200)
NO_GAIN = [
    Design("edits that do nothing; 6 of 12 cases have a flaw", flawed(12, 6), does_nothing, max_rate=0.05),
    Design("edits that do nothing; 12 cases at 50%", even(12, 0.5), does_nothing, max_rate=0.05),
    Design("edits that memorise; 6 of 12 cases have a flaw", flawed(12, 6), memorises, max_rate=0.05),
    Design("edits that memorise; 12 cases at 50%", even(12, 0.5), memorises, max_rate=0.05),
    Design("edits that memorise; 4 cases at 50%", even(4, 0.5), memorises, max_rate=0.05),
    Design("edits that memorise; 30 cases at 50%", even(30, 0.5), memorises, max_rate=0.05),
]
GAINS = [
    FLAW,
    Design("the same, with the other 6 at 100%", flawed(12, 6, 1.0), fixes_one_in_three),
    Design("6 cases, of which 3 have a flaw", flawed(6, 3), fixes_one_in_three),
    Design("8 cases, of which 4 have a flaw", flawed(8, 4), fixes_one_in_three),
    Design("20 cases, of which 10 have a flaw", flawed(20, 10), fixes_one_in_three),
    Design("12 cases, of which 4 have a flaw", flawed(12, 4), fixes_one_in_three),
    Design("12 cases that all rise from 60% to 70%", even(12, 0.6), gains_ten_points),
    Design("6 of 12 have a flaw, and its fix drops another to 10%", flawed(12, 6), fixes_but_breaks_a_case),
]


def simulate(rng, design, searches):
    """Run this many searches of a design."""
    runs, outcomes = [], []
    for _ in range(searches):
        # The split depends on the names, so each search has other names.
        rates = {f"{name}-{rng.randrange(10**6)}": rate for name, rate in design.rates.items()}
        source = SimulatedSource(rng, rates, design.edit)
        outcome = run_improve(source)
        runs.append(source.runs)
        outcomes.append((outcome, _true_gain(source, outcome)))
    return Result(fmean(outcome.finding is Finding.BETTER for outcome, _ in outcomes), runs, outcomes)


def _true_gain(source, outcome):
    """Return the tested draft's true gain in the held-out cases, in points, or None if there was no test."""
    if not outcome.test:
        return None
    before, after = source.rates[CURRENT], source.rates[outcome.test.draft]
    return 100 * fmean(after[case] - before[case] for case in outcome.test.cases)


def _claims_row(design, result):
    steps = (f"{fmean(runs[step] for runs in result.runs):.0f}" for step in ("look", "rounds", "fresh"))
    ninetieth = quantiles([runs.total() for runs in result.runs], n=10)[-1]
    runs = f"{result.mean_runs:.0f}", " + ".join(steps), f"{ninetieth:.0f}"
    return [design.title, f"{result.better:.1%}", *runs, design.target]


def _interval_row(design, result):
    """Return how often the interval holds the true gain, and the mean gains of the drafts found `better`."""
    tests = [(outcome.test.gain_points, gain, outcome) for outcome, gain in result.outcomes if outcome.test]
    holds = fmean(interval.low <= gain <= interval.high for interval, gain, _ in tests)
    claims = [(interval, gain) for interval, gain, outcome in tests if outcome.finding is Finding.BETTER]
    if not claims:
        return [design.title, f"{holds:.1%}", "", ""]
    reported, true = fmean(interval.estimate for interval, _ in claims), fmean(gain for _, gain in claims)
    return [design.title, f"{holds:.1%}", f"{reported:.0f}", f"{true:.0f}"]


def show(rng, searches):
    """Print the tables of `improve`, each row from the same seed, and return whether every target is met."""
    claims, intervals, met = [], [], True
    for design in NO_GAIN + GAINS:
        result = simulate(copy.copy(rng), design, searches)
        met &= result.meets(design)
        claims.append(_claims_row(design, result))
        intervals.append(_interval_row(design, result))
    header = ["design", "`better`", "mean agent runs", "look + rounds + test and gate", "90th percentile"]
    print_table("How often `improve` claims a gain", [*header, "target"], claims)
    header = ["design", "the interval holds the true gain", "gain reported with `better`", "true gain then"]
    print_table("The held-out gain of `improve`, in points", header, intervals)
    return met
