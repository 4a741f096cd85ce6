"""The procedure of `improve` on trigger queries, where some queries are protected."""

import random

import pytest

from perf import improve_description as simulation
from perf.improve import run_improve
from perf.improve_description import QuerySource, trigger_set
from skilltrial_core.analysis.questions.improvement import queries
from skilltrial_core.analysis.questions.improvement.source import TrialResult
from skilltrial_core.records.improvement import DraftFate, ImproveConclusion, ImproveQuery, ImproveTarget
from skilltrial_core.records.verdicts import Outcome
from skilltrial_core.render import improvement_text
from support import bundles
from support.improvements import result_of

NEVER_LOADS = trigger_set(wanted=0, unwanted=1, other=1)
FIXED = dict.fromkeys(NEVER_LOADS, 1)


class RecordingSource(QuerySource):
    """Gives every draft the rates that `edit(training)` returns, and records each agent run."""

    def __init__(self, edit, current=NEVER_LOADS, script=lambda version, case, number: None):
        super().__init__(random.Random(1), current, lambda rng, rates, training: edit(training))
        self.script, self.ran = script, []

    def trial(self, version, case):
        self.ran.append((version, case))
        return self.script(version, case, self.ran.count((version, case))) or super().trial(version, case)


def search(source):
    return run_improve(source, source.settings)


def test_the_current_version_does_not_run_the_other_skills_queries_that_the_draft_leaves_alone():
    source = RecordingSource(lambda training: FIXED)
    outcome = search(source)
    assert outcome.conclusion is ImproveConclusion.IMPROVED
    assert [run for run in source.ran if run[1] == "other-3"] == [(outcome.final, "other-3")] * 5
    assert not any(name.startswith("other") for name in outcome.look.trials)


def test_a_draft_that_takes_one_query_is_rejected_in_its_round_however_much_it_gains():
    outcome = search(RecordingSource(lambda training: FIXED | {"other-3": 0}))
    assert outcome.conclusion is ImproveConclusion.NO_DRAFT_AHEAD
    assert {(draft.fate, draft.detail) for draft in outcome.drafts} == {
        (DraftFate.REJECTED, "It loses other-3.")
    }


def test_a_query_that_the_current_version_takes_too_does_not_count_against_a_draft():
    source = RecordingSource(lambda training: FIXED | {"other-3": 0}, NEVER_LOADS | {"other-3": 0})
    assert search(source).conclusion is ImproveConclusion.IMPROVED


def test_a_held_out_query_rejects_no_draft_in_a_round_but_fails_the_gate():
    def edit(training):
        held_out = next(name for name in FIXED if name.startswith("unwanted") and name not in training)
        return FIXED | {held_out: 0}

    outcome = search(RecordingSource(edit))
    assert DraftFate.REJECTED not in {draft.fate for draft in outcome.drafts}
    assert outcome.conclusion is ImproveConclusion.REGRESSION


@pytest.mark.parametrize(
    ("later_trial", "conclusion"),
    [(TrialResult(True), ImproveConclusion.REGRESSION), (TrialResult(None), ImproveConclusion.CUT_SHORT)],
)
def test_the_gate_tests_another_skills_query_after_one_trial_that_did_not_pass(later_trial, conclusion):
    def script(version, case, number):
        return later_trial if version and case == "other-3" and number >= 5 else None

    outcome = search(RecordingSource(lambda training: FIXED, script=script))
    assert (outcome.conclusion, outcome.gate.cases) == (conclusion, ("other-3",))


def test_a_trial_without_a_result_is_not_taken_for_leaving_the_skill_alone():
    query = ImproveQuery(name="q", text="A poem.", should_load=False)
    bundle = bundles.bundle(planned_cases=("q",), trials=1)
    [trial] = queries.trial_results(bundle, "new", {"q": query})["q"]
    assert queries.make_pair(trial, TrialResult(True), query).outcome is Outcome.ERROR


def test_simulated_searches_find_a_real_gain_and_seldom_a_false_or_a_harmful_one():
    def better(design):
        return simulation.simulate(random.Random(1), design, 60).better

    assert better(simulation.FIXES) >= 0.9
    assert better(simulation.DOES_NOTHING) <= 0.05
    assert better(simulation.TAKES_ONE) <= 0.05


def test_a_failed_gate_names_the_query_that_the_draft_takes_and_its_skill():
    taken = ImproveQuery(name="other-3", text="How many trout?", should_load=False, other_skill="trout")
    source = RecordingSource(
        lambda training: FIXED,
        script=lambda version, case, number: (
            TrialResult(True) if version and case == taken.name and number > 4 else None
        ),
    )
    result = result_of(source, source.settings, target=ImproveTarget.DESCRIPTION, queries=(taken,))
    summary = improvement_text.summarize(result)
    assert "confirmed a regression in the query `How many trout?`" in summary.answer
    assert "The draft takes the query `How many trout?` from the skill `trout`." in summary.notes
