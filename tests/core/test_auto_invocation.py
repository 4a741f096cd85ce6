"""What the core makes of a run in which the agent decided whether to load the skill."""

import pytest
from attrs import evolve

from skilltrial_core import render
from skilltrial_core.analysis import leaderboard
from skilltrial_core.analysis.analyse import analyse
from skilltrial_core.ranking import boards
from skilltrial_core.ranking.tiers import Submission
from skilltrial_core.records import codec, history
from skilltrial_core.records.bundle import NEW, NONE, Bundle, ForcedPairs, Invocation, Shard, SkillEvidence
from skilltrial_core.records.loading import LoadCount
from skilltrial_core.records.shards import MergeError, merge_shards
from skilltrial_core.records.verdicts import Finding, Tally
from skilltrial_core.render import ranking_page, summary
from skilltrial_core.rules import gate
from support.bundles import bundle, judged_case, verified_case
from support.evals import evaluation
from support.pages import Page, report

WORK_ON_THE_DESCRIPTION = (
    "Helps when invoked, but the agent loaded it in 2 of 15 trials. Work on the description. "
    "`skilltrial improve skills/axi-review --target description` searches for a better one."
)


def unforced(case, loads, forced=None):
    """Return the case with unforced trials. `loads` has a Y for each trial number that loaded the skill."""

    def with_evidence(trial):
        if trial.arm == NONE:
            return trial
        evidence = SkillEvidence(loads[trial.number - 1] == "Y", "seen", mounted=True, forced=False)
        return evolve(trial, run=evolve(trial.run, evidence=evidence))

    stored = ForcedPairs(forced.trials, forced.judgements) if forced else None
    return evolve(case, trials=tuple(map(with_evidence, case.trials)), forced=stored)


def auto(*cases, **fields):
    return bundle(*cases, invocation=Invocation.AUTO, **fields)


def seldom_loaded(forced="PPPPP", stored_for="abc"):
    """Return a run of three cases in which the skill loads in 2 of 15 trials, and only those pass."""
    rows = {"a": ("PPFFF", "YYNNN"), "b": ("FFFFF", "NNNNN"), "c": ("FFFFF", "NNNNN")}
    return auto(
        *(
            unforced(
                verified_case(name, new=new), loads, verified_case(new=forced) if name in stored_for else None
            )
            for name, (new, loads) in rows.items()
        )
    )


def test_success_is_split_by_loading_and_both_lifts_are_given():
    results = analyse(codec.loads(codec.dumps(seldom_loaded()), Bundle))
    new, lifts = results.auto_invocation.arms[NEW], results.auto_invocation.lifts
    assert (results.arms[NEW].errors, new.total, new.cases["b"]) == (0, LoadCount(2, 15), LoadCount(0, 5))
    assert (new.when_loaded.success_rate, new.when_not_loaded.success_rate) == (1, 0)
    assert (new.when_loaded.against_none, new.when_not_loaded.against_none) == (Tally(2), Tally(ties=13))
    assert (lifts.forced.finding, lifts.auto.finding) == (Finding.BETTER, Finding.NO_DIFFERENCE)
    assert lifts.forced.success_delta_points.estimate == 100
    assert lifts.auto.success_delta_points.estimate == pytest.approx(100 * 2 / 15)
    assert [step.text for step in summary.next_steps(results)] == [WORK_ON_THE_DESCRIPTION]


def test_stored_forced_trials_change_no_verdict_and_no_cost():
    with_stored, without = analyse(seldom_loaded()), analyse(seldom_loaded(stored_for=""))
    assert (with_stored.verdicts, with_stored.findings) == (without.verdicts, without.findings)
    assert (with_stored.spending, with_stored.arms) == (without.spending, without.arms)
    assert without.auto_invocation.lifts is None
    assert "run again with `--invoke forced`" in without.auto_invocation.advice


def test_both_lifts_cover_only_the_cases_that_have_forced_trials():
    run = seldom_loaded(stored_for="b")
    lifts = analyse(run).auto_invocation.lifts
    assert (lifts.cases, lifts.forced.tally, lifts.auto.tally) == (("b",), Tally(5), Tally(ties=5))
    assert "They exist only for case b" in report(run).shown


def test_the_description_is_not_blamed_if_the_forced_skill_does_not_help_or_the_skill_loads():
    assert "not shown to help" in analyse(seldom_loaded(forced="FFFFF")).auto_invocation.advice
    usually = auto(unforced(verified_case(new="PPPPF"), "YYYYN", verified_case()))
    assert analyse(usually).auto_invocation.advice is None


def test_an_error_counts_neither_as_loaded_nor_as_not_loaded():
    results = analyse(auto(unforced(verified_case(new="PEUFF"), "YYYNN")))
    assert results.auto_invocation.arms[NEW].total == LoadCount(1, 3)


def test_judged_cases_show_pairs_and_no_success_rate():
    results = analyse(auto(unforced(judged_case(efficacy="WWTTL"), "YYNNN", judged_case(efficacy="WWWWW"))))
    new, forced = results.auto_invocation.arms[NEW], results.auto_invocation.lifts.forced
    assert (new.when_loaded.success_rate, forced.success_delta_points) == (None, None)
    assert (new.when_not_loaded.against_none, forced.tally) == (Tally(0, 2, 1), Tally(5))


def test_the_report_and_the_comment_show_the_figures_and_the_next_step():
    run = seldom_loaded()
    for text in (report(run).shown, render.markdown([analyse(run)])):
        assert "The agent loaded the skill in 2 of 15 trials" in text
        assert WORK_ON_THE_DESCRIPTION.replace("`", "") in text.replace("`", "")
        assert "+100 points" in text
        assert "+13 points" in text
        assert "because the agent never loaded it there" in text


@pytest.mark.parametrize(("loads", "status"), [("NNNNN", gate.INCONCLUSIVE), ("YYYYY", gate.PASSED)])
def test_an_edit_that_no_trial_loaded_does_not_pass_the_gate(loads, status):
    case = unforced(verified_case(new="PPPPP", previous="PPPPP", none="PPPPP"), loads)
    assert gate.exit_status([analyse(auto(case, confirm=True))], "regression") == status


def test_the_history_separates_automatic_runs_from_forced_ones():
    earlier = history.make_entry(analyse(bundle(verified_case())))
    later = auto(unforced(verified_case(), "YYYYY"), history=history.parse(history.format_line(earlier)))
    changes = [point.change for point in analyse(later).ribbons["efficacy"]]
    assert changes == [None, "another way of invoking the skill"]


def test_the_leaderboard_marks_automatic_runs_and_says_that_they_do_not_compare():
    board = leaderboard.build([analyse(seldom_loaded()), analyse(bundle(verified_case(), skill="other"))])
    shown = Page(render.leaderboard(board)).shown
    assert shown.count("not forced, and loaded in 2 of 15 trials") == 1
    assert "cannot be compared with those of the forced skills" in shown


def test_automatic_evals_are_ranked_on_a_board_of_their_own():
    evals = [evaluation(), evolve(evaluation(), invocation=Invocation.AUTO)]
    ranking = boards.rank([Submission(each) for each in evals], [])
    assert ["--invoke auto" in title for title, _ in ranking_page.tables(ranking)] == [False, True]


def test_a_forced_and_an_automatic_shard_are_not_merged():
    first = bundle(verified_case("a"), planned_cases=("a", "b"), shard=Shard(1, 2, "plan"))
    second = auto(verified_case("b"), planned_cases=("a", "b"), shard=Shard(2, 2, "plan"))
    with pytest.raises(MergeError, match="invocation"):
        merge_shards([first, second])
