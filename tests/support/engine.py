"""Fakes for testing the pool and the schedulers without a sandbox or a model."""

import json
import threading
from itertools import count

from skilltrial.case import Case, Grading, Script, SubjectFiles, Task
from skilltrial.engine.execution import PreparedExperiment, execute_one
from skilltrial.engine.judging.views import TrialViews
from skilltrial.engine.plan import ArmPlan, CaseSelection, Experiment, GitInfo, Sampling
from skilltrial.engine.scheduling.budget import BudgetScheduler
from skilltrial.engine.store import Store
from skilltrial.engine.trial.source import CacheLookup, TrialOrigin
from skilltrial.reporter import SILENT
from skilltrial.sandboxes.protocol import Image
from skilltrial.settings import Settings
from skilltrial.tree import Tree
from skilltrial_core.records import codec
from skilltrial_core.records.bundle import (
    EFFICACY,
    REGRESSION,
    Arm,
    Bundle,
    CheckResult,
    Ending,
    Grade,
    Run,
    RunSetup,
    Trial,
    Usage,
)


class FakeContext:
    """A `RunContext` without a sandbox, a judge or a budget. It records calls of `prepare` and `cancel`."""

    reporter, spent, stopped, stopped_by_setup = SILENT, Usage(), None, False
    pair_judge = image_name = None

    def __init__(self, jobs=1, store=None, **settings):
        self.jobs, self.settings, self.store = jobs, Settings(**settings), Store(store, 1)
        self.budget, self.views = BudgetScheduler(), TrialViews(None, self.store, self.settings)
        self.prepared, self.cancelled = 0, threading.Event()

    def prepare(self):
        self.prepared += 1

    def cancel(self):
        self.cancelled.set()


class ScriptedSource:
    """A `TrialSource` whose results come from three functions of a `TrialSpec`.

    `passes` decides the verifier, `holds` decides the hard assertion, and `stored` says whether the trial is
    cached. `ran` lists the trials that were executed.
    """

    def __init__(self, passes, stored=lambda spec: False, holds=lambda spec: True):
        self.passes, self.stored, self.holds, self.ran, self.ids = passes, stored, holds, [], count()

    def load_cached(self, spec):
        if self.stored(spec):
            return CacheLookup(trial=self._trial(spec, reused=True), needs_agent=False)
        return CacheLookup()

    def execute(self, spec):
        self.ran.append(spec)
        return self._trial(spec, reused=False)

    def _trial(self, spec, reused):
        run = Run(f"{next(self.ids):032x}", "2026-01-01T00:00:00+00:00", Ending.FINISHED)
        assertion = CheckResult(self.holds(spec), "the output") if spec.case.grading.hard_assertion else None
        grade = Grade(CheckResult(self.passes(spec)), assertion)
        return Trial(spec.arm.name, spec.number, run, grade, reused=reused)


def experiment(
    arms=("new", "previous", "none"),
    comparisons=(EFFICACY, REGRESSION),
    cases="a",
    asserted="",
    trials=5,
    new_skill=False,
    **sampling,
):
    """Return an experiment with a case for each letter of `cases`. Those in `asserted` have an assertion."""

    def grading(name):
        return Grading(
            verifier=Script(Tree(), "verify.sh"), hard_assertion="true" if name in asserted else None
        )

    def skill(arm):
        return None if arm == "none" else SubjectFiles("s", Tree.of({"SKILL.md": arm}), "SKILL.md")

    return Experiment(
        skill="s",
        path="s",
        key="s",
        arms=tuple(ArmPlan(arm, skill(arm)) for arm in arms),
        comparisons=comparisons,
        cases=tuple(Case(name, name, Task((name,)), grading(name)) for name in cases),
        trials=trials,
        selection=CaseSelection(planned_cases=tuple(cases)),
        sampling=Sampling(**sampling),
        git=GitInfo(new_skill=new_skill),
    )


def schedule(context, source, plan):
    """Run an experiment with trials from `source`, and return its bundle."""
    return execute_one(context, _prepare(plan, source))


def through_json(bundle):
    """Return the bundle as it is read back from JSON. `codec.dumps` would indent it, which is slow."""
    return codec.loads(json.dumps(codec.to_data(bundle), allow_nan=False), Bundle)


def _prepare(plan, source):
    origin = TrialOrigin(RunSetup("scripted"), tuple(Arm(arm.name, arm.skill_digest) for arm in plan.arms))
    images = dict.fromkeys(plan.selection.planned_cases, Image(None, "image", "/workspace"))
    loading = _prepare(plan.loading.experiment, source) if plan.loading else None
    return PreparedExperiment(plan, source, origin, images, loading)
