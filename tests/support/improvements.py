"""A scripted source of trials and drafts for the procedure of `improve`."""

import random

from attrs import evolve

from perf.improve import SimulatedSource, does_nothing, run_improve
from skilltrial_core.analysis.questions.improvement import records
from skilltrial_core.analysis.questions.improvement.source import Draft, TrialResult
from skilltrial_core.records.answers import QuestionSummary
from skilltrial_core.records.results import Spend
from support import bundles

FAILING = ("fail-a", "fail-b", "fail-c", "fail-d")
PASSING = ("pass-a", "pass-b", "pass-c", "pass-d")
# A version has a letter for each case: P passes, F fails, B passes but breaks the assertion, E is an error.
BROKEN = dict.fromkeys(FAILING, "F") | dict.fromkeys(PASSING, "P")
FIXED = dict.fromkeys(BROKEN, "P")


class ScriptedSource(SimulatedSource):
    """Gives every trial of a version in a case the same result, and records the calls.

    `drafts` maps a draft's number to its letters, or to its letters and the fields of its `Draft`. The
    letters may be a function of the training cases. Any other draft is the same as its parent.
    """

    def __init__(self, drafts=None, current=BROKEN, budget=None):
        super().__init__(random.Random(1), current, does_nothing, budget)
        self.drafts = drafts or {}
        self.written, self.compared, self.fresh = [], [], []

    def write_drafts(self, parent, numbers, earlier):
        self.written.append((parent, list(numbers), list(earlier)))
        return [self._write(parent, number) for number in numbers]

    def _write(self, parent, number):
        script = self.drafts.get(number, self.rates[parent])
        letters, fields = script if isinstance(script, tuple) else (script, {})
        self.rates[number] = letters(self.training) if callable(letters) else letters
        text = {"reason": f"reason {number}", "diff": f"@@ -1 +1 @@\n-old rule\n+rule {number}\n"}
        return Draft(number=number, **text | fields)

    def compare(self, drafts, baseline, cases, trials):
        self.compared += [(draft, case, trials) for draft in drafts for case in cases]
        return super().compare(drafts, baseline, cases, trials)

    def draw_fresh(self, draft, cases, pairs):
        self.fresh.append((draft, list(cases), pairs))
        return super().draw_fresh(draft, cases, pairs)

    def trial(self, version, case):
        letter = self.rates[version][case]
        if letter == "E":
            return TrialResult(None)
        record = bundles.trial("new", 1, letter.replace("B", "P"), answer=f"answer of version {version}")
        return TrialResult(letter != "P", letter == "B", 1200 if version else 1000, record)


def result_of(source, settings=None, **fields):
    """Run the procedure on a source, and return its document with these fields set."""
    outcome = run_improve(source, settings)
    inquiry = QuestionSummary(
        started_at=bundles.STARTED,
        setup=bundles.bundle().setup,
        cases=tuple(outcome.look.trials),
        trials=3,
        rounds=1,
        spent=Spend(source.runs.total()),
        reused_runs=0,
    )
    prompts = {name: f"prompt of {name}" for name in outcome.look.trials}
    result = records.improve_result(
        outcome, skill="greet", path="skills/greet", inquiry=inquiry, prompts=prompts
    )
    return evolve(result, **fields)
