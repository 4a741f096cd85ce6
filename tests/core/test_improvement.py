"""The procedure of `improve`: the first look, the split, the rounds, the final test and the gate."""

import random

import pytest
from attrs import evolve

from perf import improve as simulation
from perf.improve import run_improve
from skilltrial_core.analysis.questions import rounds
from skilltrial_core.analysis.questions.improvement import records
from skilltrial_core.analysis.questions.improvement.final_test import run_final_test
from skilltrial_core.analysis.questions.improvement.first_look import detectable_gain, first_look
from skilltrial_core.analysis.questions.improvement.search import reserved_runs
from skilltrial_core.analysis.questions.improvement.source import SearchSettings, count_failures
from skilltrial_core.analysis.questions.improvement.split import Split, split_cases
from skilltrial_core.records.bundle import EFFICACY, NEW, NONE, REGRESSION, CheckResult, Grade
from skilltrial_core.records.estimates import Decision
from skilltrial_core.records.improvement import CopiedLine, DraftFate, FailureCount
from skilltrial_core.records.improvement import ImproveConclusion as Conclusion
from skilltrial_core.records.verdicts import Finding, Outcome, Verdict
from support import bundles
from support.improvements import BROKEN, FAILING, FIXED, PASSING, ScriptedSource, result_of
from support.pages import with_rubric_lost

SPLIT = first_look(ScriptedSource(), SearchSettings()).split
TRAINING_FAILING = [case for case in SPLIT.training if case in FAILING]
TRAINING_PASSING = [case for case in SPLIT.training if case in PASSING]
HELD_OUT_FAILING = [case for case in SPLIT.held_out if case in FAILING]
HELD_OUT_PASSING = [case for case in SPLIT.held_out if case in PASSING]
MEMORISED = BROKEN | dict.fromkeys(SPLIT.training, "P")


def fates(outcome):
    return [draft.fate for draft in outcome.drafts]


def copying(*cases):
    return {"copies": (CopiedLine(file="SKILL.md", line=3, text="the answer", cases=cases),)}


def failures(*counts):
    return {f"case-{index}": FailureCount(failed=failed, trials=3) for index, failed in enumerate(counts)}


@pytest.mark.parametrize(
    ("current", "conclusion", "complete"),
    [
        (FIXED, Conclusion.NOTHING_FAILS, True),
        ({"a": "F", "b": "F", "c": "F"}, Conclusion.TOO_FEW_CASES, False),
        (FIXED | {"fail-a": "F"}, Conclusion.TOO_FEW_FAILURES, False),
        (BROKEN | {"pass-a": "E"}, Conclusion.CUT_SHORT, False),
    ],
)
def test_the_first_look_stops_before_the_author_is_paid(current, conclusion, complete):
    source = ScriptedSource(current=current)
    result = result_of(source)
    assert (result.conclusion, result.complete) == (conclusion, complete)
    assert not (source.written or source.fresh or result.held_out)


def test_the_first_look_runs_all_planned_trials_only_if_it_needs_them():
    for current, trials in ((BROKEN, 3), (FIXED, 5)):
        source = ScriptedSource(current=current)
        first_look(source, SearchSettings())
        assert source.runs.total() == trials * len(current)


def test_both_halves_get_failing_cases_in_any_order_of_the_cases():
    rng = random.Random(1)
    for _ in range(200):
        cases = failures(1, 3, *rng.choices([0, 0, 1, 2, 3], k=rng.randrange(2, 12)))
        split = split_cases(cases)
        assert sorted(split.training + split.held_out) == sorted(cases)
        assert len(split.held_out) - len(split.training) in (0, 1)
        failing = [
            sum(bool(cases[name].failed) for name in half) for half in (split.held_out, split.training)
        ]
        assert min(failing) >= 1
        assert failing[0] - failing[1] in (0, 1)
        assert split_cases(dict(reversed(cases.items()))) == split


def test_cases_keep_their_sides_when_the_results_change_and_cases_come_and_go():
    earlier = split_cases(failures(3, 3, 3, 3, 0, 0, 0, 0))
    later = failures(1, 1, 2, 1, 3, 1, 0, 2, 3, 0)
    del later["case-0"]
    split = split_cases(later, earlier)
    assert set(earlier.held_out) - {"case-0"} <= set(split.held_out)
    assert set(earlier.training) - {"case-0"} <= set(split.training)
    assert (len(split.training + split.held_out), split.moved) == (9, ())


def test_a_case_changes_sides_only_when_a_half_has_no_failures():
    earlier = Split(training=("case-0", "case-1"), held_out=("case-2", "case-3"))
    split = split_cases(failures(0, 0, 3, 3), earlier)
    assert len(split.moved) == 1
    assert set(split.training) == {"case-0", "case-1", *split.moved}


@pytest.mark.parametrize(("cases", "failure_rate"), [(2, 0.7), (6, 0.4)])
def test_the_detectable_gain_is_confirmed_in_about_four_runs_of_five(cases, failure_rate):
    gain, rng = detectable_gain(cases, failure_rate) / 100, random.Random(1)
    source = simulation.SimulatedSource(rng, simulation.even(cases, 1 - failure_rate), None)
    source.rates[1] = simulation.even(cases, 1 - failure_rate + gain)
    decisions = [run_final_test(source, 1, list(source.rates[0]))[0].decision for _ in range(150)]
    assert 0.75 <= decisions.count(Decision.CONFIRMED) / 150 <= 0.93


def test_more_cases_show_a_smaller_gain_and_rare_failures_show_none():
    assert detectable_gain(20, 0.4) < detectable_gain(6, 0.4) < detectable_gain(3, 0.4)
    assert detectable_gain(3, 0.1) is None


def test_a_real_fix_is_confirmed_on_held_out_cases_alone():
    source = ScriptedSource({2: FIXED})
    outcome = run_improve(source)
    assert (outcome.finding, outcome.final, outcome.gate.verdict) == (Finding.BETTER, 2, Verdict.PASS)
    assert {case for _, case, _ in source.compared} == set(SPLIT.training)
    assert {(draft, case) for draft, cases, _ in source.fresh for case in cases} == {
        (2, case) for case in SPLIT.held_out
    }
    assert outcome.test.gain_points.low < outcome.test.gain_points.estimate == 50
    assert outcome.test.token_change_percent.estimate == 20
    assert len(source.written) == 1, "no failure remains, so no further round is paid for"


def test_weak_drafts_are_dropped_after_one_trial_of_the_failing_cases():
    source = ScriptedSource({2: FIXED})
    assert fates(run_improve(source)) == [DraftFate.DROPPED, DraftFate.FINAL, DraftFate.DROPPED]
    assert {call for call in source.compared if call[0] == 1} == {(1, case, 1) for case in TRAINING_FAILING}


def test_the_shortest_of_equal_drafts_wins_but_not_against_a_better_one():
    half = BROKEN | {TRAINING_FAILING[0]: "P"}
    drafts = {1: (FIXED, {"size": 30}), 2: (FIXED, {"size": 20}), 3: (half, {"size": 10})}
    assert fates(run_improve(ScriptedSource(drafts)))[:2] == [DraftFate.RUNNER_UP, DraftFate.FINAL]


def test_a_later_round_edits_the_winner_and_knows_what_was_tried():
    source = ScriptedSource({2: BROKEN | {TRAINING_FAILING[0]: "P"}, 4: FIXED})
    outcome = run_improve(source)
    parent, numbers, earlier = source.written[1]
    assert (parent, numbers, [draft.reason for draft in earlier]) == (
        2,
        [4, 5, 6],
        ["reason 1", "reason 2", "reason 3"],
    )
    assert (outcome.final, outcome.drafts[1].fate, outcome.finding) == (4, DraftFate.KEPT, Finding.BETTER)


def test_a_draft_that_trades_one_training_case_for_another_gives_way_to_the_next():
    trade = FIXED | dict.fromkeys(TRAINING_PASSING, "F")
    outcome = run_improve(ScriptedSource({1: (trade, {"size": 1}), 2: (FIXED, {"size": 2})}))
    assert fates(outcome)[:2] == [DraftFate.NO_GAIN, DraftFate.FINAL]


def test_drafts_that_do_nothing_never_use_the_held_out_cases():
    source = ScriptedSource()
    outcome = run_improve(source, SearchSettings(rounds=2, drafts=2))
    assert (outcome.conclusion, outcome.finding) == (Conclusion.NO_DRAFT_AHEAD, Finding.NO_DIFFERENCE)
    assert (len(outcome.drafts), source.fresh) == (4, [])


def test_a_draft_that_memorises_is_not_confirmed_and_no_second_draft_is_tested():
    source = ScriptedSource({1: (MEMORISED, {"size": 1}), 2: (FIXED, {"size": 2})})
    outcome = run_improve(source)
    assert (outcome.conclusion, outcome.finding) == (Conclusion.NOT_CONFIRMED, Finding.NO_DIFFERENCE)
    assert {draft for draft, _, _ in source.fresh} == {1}


@pytest.mark.parametrize("honest", [2, 5])
def test_a_draft_that_copies_loses_to_an_honest_one_in_any_round(honest):
    source = ScriptedSource({1: (MEMORISED, copying(*TRAINING_FAILING)), honest: (FIXED, {"size": 99})})
    outcome = run_improve(source)
    assert (outcome.final, outcome.finding) == (honest, Finding.BETTER)
    assert {parent for parent, _, _ in source.written} == {0}


def test_a_draft_that_copies_training_cases_can_still_be_confirmed():
    outcome = run_improve(ScriptedSource({1: (FIXED, copying(*SPLIT.training))}))
    assert (outcome.final, outcome.finding) == (1, Finding.BETTER)


def test_a_held_out_case_that_the_draft_copies_is_no_evidence():
    spoiled = HELD_OUT_FAILING[0]
    outcome = run_improve(ScriptedSource({1: (MEMORISED | {spoiled: "P"}, copying(spoiled))}))
    assert (outcome.conclusion, outcome.test.tally.wins) == (Conclusion.NOT_CONFIRMED, 0)
    outcome = run_improve(ScriptedSource({1: (FIXED, copying(*HELD_OUT_FAILING))}))
    assert (outcome.conclusion, outcome.test) == (Conclusion.HELD_OUT_SPOILED, None)


def test_rejected_and_unwritten_drafts_get_no_trial():
    source = ScriptedSource(
        {1: (FIXED, {"rejected": "It adds a hook."}), 2: (FIXED, {"error": "It crashed."})}
    )
    outcome = run_improve(source, SearchSettings(rounds=1, drafts=2))
    assert [(draft.fate, draft.detail) for draft in outcome.drafts] == [
        (DraftFate.REJECTED, "It adds a hook."),
        (DraftFate.NOT_WRITTEN, "It crashed."),
    ]
    assert (source.compared, outcome.finding) == ([], Finding.NO_DIFFERENCE)


@pytest.mark.parametrize(
    ("draft", "conclusion"),
    [
        ((FIXED, {"error": "It crashed."}), Conclusion.NO_DRAFTS),
        (dict.fromkeys(FIXED, "E"), Conclusion.CUT_SHORT),
        (FIXED | dict.fromkeys(SPLIT.held_out, "E"), Conclusion.CUT_SHORT),
        (FIXED | {TRAINING_PASSING[0]: "E"}, Conclusion.CUT_SHORT),
    ],
)
def test_errors_leave_the_answer_open(draft, conclusion):
    result = result_of(ScriptedSource({1: draft}), SearchSettings(rounds=1, drafts=1))
    assert (result.conclusion, result.finding, result.complete) == (conclusion, Finding.INCONCLUSIVE, False)


def test_a_draft_that_breaks_a_hard_assertion_is_rejected_in_either_half():
    outcome = run_improve(ScriptedSource({1: FIXED | {TRAINING_PASSING[0]: "B"}}))
    assert (outcome.drafts[0].fate, outcome.final) == (DraftFate.REJECTED, None)
    assert TRAINING_PASSING[0] in outcome.drafts[0].detail
    outcome = run_improve(ScriptedSource({1: FIXED | {HELD_OUT_FAILING[0]: "B"}}))
    assert (outcome.conclusion, outcome.broken_assertions) == (
        Conclusion.BROKE_ASSERTION,
        (HELD_OUT_FAILING[0],),
    )


def test_an_assertion_that_the_current_version_breaks_too_rejects_nothing():
    always_broken = {TRAINING_FAILING[0]: "B"}
    source = ScriptedSource({1: FIXED | always_broken}, current=BROKEN | always_broken)
    assert run_improve(source).finding is Finding.BETTER


def test_the_gate_stops_a_confirmed_draft_that_breaks_another_case():
    outcome = run_improve(ScriptedSource({1: FIXED | {TRAINING_PASSING[0]: "F"}}))
    assert outcome.test.decision is Decision.CONFIRMED
    assert (outcome.finding, outcome.gate.cases) == (Finding.WORSE, (TRAINING_PASSING[0],))


def test_the_gate_also_covers_a_held_out_case_that_the_test_left_out():
    case = HELD_OUT_PASSING[0]
    outcome = run_improve(ScriptedSource({1: (FIXED | {case: "F"}, copying(case))}))
    assert (outcome.conclusion, outcome.gate.cases) == (Conclusion.REGRESSION, (case,))


def test_the_rounds_leave_enough_of_the_budget_for_the_longest_final_test():
    needed = 24 + reserved_runs(4, 4, SearchSettings())  # the first look takes 24 runs, and a draft up to 12
    source = ScriptedSource({1: FIXED}, budget=needed + 11)
    assert (run_improve(source).conclusion, source.written) == (Conclusion.OVER_BUDGET, [])

    source = ScriptedSource({1: BROKEN | {TRAINING_FAILING[0]: "P"}}, budget=needed + 12)
    outcome = run_improve(source)
    assert (len(outcome.drafts), outcome.over_budget, source.stopped) == (1, True, False)
    assert outcome.test.decision is Decision.NOT_CONFIRMED


def test_a_run_that_stops_at_any_point_claims_nothing():
    class Unaware(ScriptedSource):
        def can_afford(self, agent_runs, drafts):
            return bool(drafts) or super().can_afford(agent_runs, drafts)

    whole = Unaware({1: FIXED})
    assert run_improve(whole).finding is Finding.BETTER
    for budget in range(whole.runs.total()):
        assert run_improve(Unaware({1: FIXED}, budget=budget)).conclusion is Conclusion.CUT_SHORT


@pytest.mark.parametrize("cases", [1, 2, 3, 4, 6, 20])
def test_the_longest_final_test_is_known_in_advance(cases):
    class SmallLead:
        drawn = 0

        def draw_fresh(self, subject, baseline, names, pairs):
            first = not self.drawn
            self.drawn += pairs * len(names)
            tallies = dict.fromkeys(names, rounds.Tally(ties=pairs))
            return rounds.CaseTallies(tallies | {names[0]: rounds.Tally(first, pairs - first)})

    source = SmallLead()
    rounds.confirm_better_overall(source, 1, 0, list(map(str, range(cases))), rounds.ALPHA)
    assert source.drawn == rounds.max_pairs_overall(cases)


def test_simulated_searches_find_a_real_gain_and_seldom_a_false_one():
    flaw = simulation.simulate(random.Random(1), simulation.FLAW, 100)
    assert flaw.better >= 0.85
    assert flaw.mean_runs <= 200
    assert simulation.simulate(random.Random(1), simulation.NO_GAIN[3], 100).better <= 0.05


def test_a_bundle_gives_each_trial_as_failed_passed_or_unknown():
    bundle = bundles.bundle(bundles.verified_case(new="PFTE-", none="FFPPP"))
    assert [trial.failed for trial in records.trial_results(bundle, NEW)["case"]] == [
        False,
        True,
        True,
        None,
        None,
    ]
    pairs = records.pair_results(bundle, EFFICACY)["case"]
    assert [pair.outcome for pair in pairs] == ["win", "tie", "loss", "error", "error"]
    assert (pairs[0].draft.tokens, pairs[0].baseline.tokens, pairs[0].assertion) == (1200, 400, None)


def test_an_unmet_rubric_item_is_a_failure_only_for_the_trial_that_missed_it():
    bundle = bundles.bundle(with_rubric_lost(bundles.judged_case(efficacy="LLE")))
    assert [trial.failed for trial in records.trial_results(bundle, NEW)["case"]] == [True, True, None]
    assert count_failures(records.trial_results(bundle, NONE)["case"]) == FailureCount(failed=0, trials=2)
    pair = records.pair_results(bundle, EFFICACY)["case"][0]
    assert (pair.judged, pair.judge_reason) == (True, "B names the exit code, and A does not.")


def test_a_pair_is_lost_by_breaking_the_assertion_whatever_the_judge_says():
    case = bundles.judged_case(efficacy="WW", regression="WW", assertion="NY")
    held = Grade(hard_assertion=CheckResult(True))
    case = evolve(
        case, trials=tuple(one if one.arm == NEW else evolve(one, grade=held) for one in case.trials)
    )
    first, second = records.pair_results(bundles.bundle(case), REGRESSION)["case"]
    assert (first.graded, first.outcome, first.draft.broke_assertion) == (Outcome.WIN, Outcome.LOSS, True)
    assert (second.outcome, second.draft.failed) == (Outcome.WIN, False)
