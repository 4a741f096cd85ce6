"""Measures how often `improve --target description` claims a gain, with a simulated agent and author.

A rate is the share of trials in which the agent makes the right choice for a query.
"""

import copy
from statistics import fmean

from perf.improve import Design, Result, SimulatedSource, does_nothing, memorises, run_improve
from perf.verdicts import print_table
from skilltrial_core.analysis.questions.improvement import queries
from skilltrial_core.analysis.questions.improvement.source import CURRENT, SearchSettings
from skilltrial_core.records.improvement import ImproveQuery
from skilltrial_core.records.verdicts import Finding

# A query's name starts with its kind.
WANTED, UNWANTED, OTHER = "wanted", "unwanted", "other"


class QuerySource(SimulatedSource):
    """Simulates the trials of queries. Those of another skill are not in the first look."""

    @property
    def settings(self):
        """Return the default settings, with every query protected that should not load the skill."""
        protected = {name: f"It loses {name}." for name in self.rates[CURRENT] if not name.startswith(WANTED)}
        return SearchSettings(protected=protected)

    def look(self, trials):
        own = [name for name in self.rates[CURRENT] if not name.startswith(OTHER)]
        return self._trials(CURRENT, own, trials, "look")

    def run_alone(self, draft, cases, trials):
        return self._trials(draft, cases, trials, "fresh" if self.runs["fresh"] else "rounds")

    def compare(self, drafts, baseline, cases, trials):
        by_draft = super().compare(drafts, baseline, cases, trials)
        return {draft: _as_query_pairs(pairs) for draft, pairs in by_draft.items()}

    def draw_fresh(self, draft, cases, pairs):
        return _as_query_pairs(super().draw_fresh(draft, cases, pairs))

    def _trials(self, version, cases, trials, step):
        return {
            case: [self._stored_trial(version, case, number, step) for number in range(trials)]
            for case in cases
        }


def _as_query_pairs(by_case):
    """Decide the pairs again, as the product decides those of a query."""
    return {
        name: [queries.make_pair(pair.draft, pair.baseline, _query(name)) for pair in pairs]
        for name, pairs in by_case.items()
    }


def _query(name):
    other_skill = OTHER if name.startswith(OTHER) else None
    return ImproveQuery(name=name, text=name, should_load=name.startswith(WANTED), other_skill=other_skill)


def trigger_set(wanted=0.3, unwanted=0.95, other=0.98):
    """Return the rates of ten queries of each kind."""
    rates = {WANTED: wanted, UNWANTED: unwanted, OTHER: other}
    return {f"{kind}-{index}": rate for kind, rate in rates.items() for index in range(10)}


def _with_rate(rates, kind, rate, count=None):
    return rates | dict.fromkeys([name for name in rates if name.startswith(kind)][:count], rate)


def fixes(rng, rates, training):
    """Return the rates of a draft that loads for 90% of the wanted trials, one time in three."""
    return _with_rate(rates, WANTED, 0.9) if rng.random() < 1 / 3 else rates


def fixes_but_takes(kind, count, share):
    """Return an edit whose fix also takes `count` queries of a kind, in this share of the trials."""

    def edit(rng, rates, training):
        fixed = fixes(rng, rates, training)
        return rates if fixed is rates else _with_rate(fixed, kind, 1 - share, count)

    return edit


DOES_NOTHING = Design("edits that do nothing", trigger_set(), does_nothing, max_rate=0.05)
FIXES = Design("one draft in three is a fix", trigger_set(), fixes)
TAKES_ONE = Design(
    "the fix takes one query of another skill in 90% of trials",
    trigger_set(),
    fixes_but_takes(OTHER, 1, 0.9),
    max_rate=0.05,
)
DESIGNS = [
    DOES_NOTHING,
    Design("edits that do nothing; all at 50%", trigger_set(0.5, 0.5, 0.5), does_nothing, max_rate=0.05),
    Design("edits that memorise", trigger_set(), memorises, max_rate=0.05),
    FIXES,
    TAKES_ONE,
    Design("the fix takes one query in 50% of trials", trigger_set(), fixes_but_takes(OTHER, 1, 0.5)),
    Design("the fix takes five queries in 50% of trials", trigger_set(), fixes_but_takes(OTHER, 5, 0.5)),
    Design("the fix takes all ten queries in 20% of trials", trigger_set(), fixes_but_takes(OTHER, 10, 0.2)),
    Design(
        "the fix loads for one query that should not load it, in 90% of trials",
        trigger_set(),
        fixes_but_takes(UNWANTED, 1, 0.9),
    ),
]


def simulate(rng, design, searches):
    """Run this many searches of a design."""
    runs, outcomes = [], []
    for _ in range(searches):
        # The split depends on the names, so each search has other names.
        rates = {f"{name}-{rng.randrange(10**6)}": rate for name, rate in design.rates.items()}
        source = QuerySource(rng, rates, design.edit)
        outcomes.append(run_improve(source, source.settings))
        runs.append(source.runs)
    return Result(fmean(outcome.finding is Finding.BETTER for outcome in outcomes), runs, outcomes)


def show(rng, searches):
    """Print the table, each row from the same seed, and return whether every target is met."""
    rows, met = [], True
    for design in DESIGNS:
        result = simulate(copy.copy(rng), design, searches)
        met &= result.meets(design)
        rows.append([design.title, f"{result.better:.1%}", f"{result.mean_runs:.0f}", design.target])
    header = ["design", "`better`", "mean agent runs", "target"]
    print_table("How often `improve --target description` claims a gain", header, rows)
    return met
