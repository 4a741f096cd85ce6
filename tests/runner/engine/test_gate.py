"""Tests each way to fail the regression gate, through the scheduler and through the command line."""

import json
import random
import re
from collections import Counter
from xml.etree import ElementTree

import pytest

from perf import verdicts
from skilltrial.engine.plan import RunPlan, select_shard, share_false_alarm_budget
from skilltrial.errors import RunStopped
from skilltrial_core.analysis.analyse import analyse
from skilltrial_core.records import shards
from skilltrial_core.records.bundle import EFFICACY, REGRESSION
from skilltrial_core.records.regressions import RegressionRoute
from skilltrial_core.records.verdicts import Outcome, Tally
from skilltrial_core.rules.gate import exit_status
from skilltrial_core.stats.confirmation import RouteSample
from support.engine import FakeContext, ScriptedSource, experiment, schedule, through_json
from support.in_process import cli_in_process
from support.repos import Repo
from support.trials import PARROT, case_files, hello_repo, skill_files

EDIT = {"arms": ("new", "previous"), "comparisons": (REGRESSION,), "confirm": True}
NEW_SKILL = {"arms": ("new", "none"), "comparisons": (EFFICACY,), "confirm": True, "new_skill": True}
WIN, TIE, LOSS = verdicts.OUTCOMES


def source(pairs=lambda spec: TIE, assertions=lambda spec: TIE, stored=True):
    """Return trials whose pairs come out as these functions say, by the verifier and by the assertion."""

    def good(outcome_of):
        return lambda spec: outcome_of(spec) is not (LOSS if spec.arm.name == "new" else WIN)

    return ScriptedSource(good(pairs), lambda spec: stored, good(assertions))


def run(tmp_path, trials, plan):
    return through_json(schedule(FakeContext(store=tmp_path), trials, plan))


def in_shards(tmp_path, trials, plan, count):
    parts = [select_shard(RunPlan((plan,)), index + 1, count, "").experiments[0] for index in range(count)]
    return [run(tmp_path, trials, part) for part in parts]


def gate(bundle):
    """Return the default gate's exit status, and each suspicion's route, case and status."""
    results = analyse(bundle)
    return exit_status([results], "regression"), [(s.route, s.case, s.status) for s in results.suspicions]


def fresh_pairs(bundle):
    return [len(case.confirmation.trials) // 2 if case.confirmation else 0 for case in bundle.cases]


@pytest.mark.parametrize("seed", range(30))
def test_the_gate_draws_and_decides_as_the_simulation_does(tmp_path, seed):
    rng = random.Random(seed)
    kind, by_pairs = (
        (NEW_SKILL, RegressionRoute.WORSE_THAN_NONE) if seed % 3 == 0 else (EDIT, RegressionRoute.LOST_PAIRS)
    )
    rates = {by_pairs: (1 + seed % 2, 6, 3), RegressionRoute.HARD_ASSERTION: (1, 12, 1 + seed % 5)}
    rows = {
        (name, route, fresh): rng.choices(verdicts.OUTCOMES, rates[route], k=44 if fresh else 5)
        for name in "abcdef"
        for route in rates
        for fresh in (False, True)
    }

    def reading(route):
        return lambda spec: rows[spec.case.name, route, spec.confirming][spec.number - 1]

    plan = experiment(cases="abcdef", asserted="ace", **kind)
    bundle = run(tmp_path, source(*map(reading, rates)), plan)
    group = [
        {
            route: RouteSample(Tally.of(rows[name, route, False]), rows[name, route, True])
            for route in rates
            if route is by_pairs or name in "ace"
        }
        for name in "abcdef"
    ]
    confirmed, drawn = verdicts.gate(group, plan.false_alarm_budget)
    status, suspicions = gate(bundle)
    assert {(route, case is None) for route, case, found in suspicions if found == "confirmed"} == confirmed
    assert (status, fresh_pairs(bundle)) == (bool(confirmed), drawn)


def breaks_b(spec):
    return LOSS if spec.case.name == "b" else TIE


@pytest.mark.parametrize("kind", [EDIT, NEW_SKILL], ids=["edit", "new skill"])
@pytest.mark.parametrize("options", [{}, {"quick": True}, {"stop_early": True}, {"trials": 1}], ids=str)
def test_a_broken_assertion_fails_the_gate_though_every_pair_is_won(tmp_path, kind, options):
    plan = experiment(cases="abc", asserted="abc", **kind, **options)
    bundle = run(tmp_path, source(lambda spec: WIN, breaks_b), plan)
    assert gate(bundle) == (1, [("hard assertion", "b", "confirmed")])
    assert fresh_pairs(bundle) == [0, 8, 0]


@pytest.mark.parametrize("option", ["quick", "stop_early"])
def test_no_option_skips_the_planned_trial_in_which_the_assertion_breaks(tmp_path, option):
    trials = source(
        assertions=lambda spec: LOSS if spec.confirming or spec.number == 5 else TIE, stored=False
    )
    bundle = run(tmp_path, trials, experiment(cases="ab", asserted="b", **NEW_SKILL, **{option: True}))
    assert gate(bundle) == (1, [("hard assertion", "b", "confirmed")])
    assert sum(trial.run is not None for trial in bundle.cases[0].trials) < 10, "it still saves elsewhere"


def test_an_assertion_that_broke_only_in_the_planned_trials_passes(tmp_path):
    trials = source(assertions=lambda spec: TIE if spec.confirming else LOSS)
    bundle = run(tmp_path, trials, experiment(asserted="a", **EDIT))
    assert gate(bundle) == (0, [("hard assertion", "a", "not confirmed")])


def test_a_budget_that_ends_while_an_assertion_is_tested_does_not_pass(tmp_path):
    def assertions(spec):
        if spec.confirming and spec.number > 2:
            raise RunStopped("the budget is spent")
        return LOSS

    bundle = run(tmp_path, source(assertions=assertions, stored=False), experiment(asserted="a", **EDIT))
    assert gate(bundle) == (3, [("hard assertion", "a", "cut short")])


def test_shards_confirm_a_broken_assertion_as_one_run_does(tmp_path):
    plan, trials = experiment(cases="abc", asserted="abc", **EDIT), source(assertions=breaks_b)
    parts = in_shards(tmp_path, trials, plan, 2)
    assert [gate(part)[0] for part in parts] == [0, 1]
    assert analyse(shards.merge_shards(parts)).suspicions == analyse(run(tmp_path, trials, plan)).suspicions


def by_case(**outcomes):
    return lambda spec: outcomes[spec.case.name]


def test_a_harmful_skill_fails_only_where_the_base_lacks_it(tmp_path):
    new, unchanged = (
        run(tmp_path, source(lambda spec: LOSS), experiment(cases="ab", **NEW_SKILL | {"new_skill": is_new}))
        for is_new in (True, False)
    )
    assert gate(new) == (1, [("worse than none", None, "confirmed")])
    assert (gate(unchanged), fresh_pairs(unchanged)) == ((0, []), [0, 0])


@pytest.mark.parametrize("options", [{}, {"quick": True}, {"stop_early": True}], ids=str)
def test_wins_in_its_first_cases_do_not_hide_that_a_new_skill_is_worse(tmp_path, options):
    trials = source(lambda spec: WIN if spec.case.name in "abc" else LOSS, stored=False)
    bundle = run(tmp_path, trials, experiment(cases="abcdefghijklmnop", **NEW_SKILL, **options))
    assert gate(bundle) == (1, [("worse than none", None, "confirmed")])


def test_a_new_skill_that_helps_overall_passes_though_one_shard_sees_only_harm(tmp_path):
    trials = source(by_case(a=WIN, b=LOSS, c=WIN))
    parts = in_shards(tmp_path, trials, experiment(cases="abc", **NEW_SKILL), 2)
    assert [gate(one) for one in (*parts, shards.merge_shards(parts))] == [(0, [])] * 3


def test_the_merge_fails_a_harmful_new_skill(tmp_path):
    parts = in_shards(tmp_path, source(lambda spec: LOSS), experiment(cases="abc", **NEW_SKILL), 2)
    assert gate(shards.merge_shards(parts)) == (1, [("worse than none", None, "confirmed")])


def test_the_merge_does_not_pass_losses_that_no_shard_had_reason_to_test(tmp_path):
    trials = source(lambda spec: LOSS if spec.number == 1 else TIE)
    parts = in_shards(tmp_path, trials, experiment(cases="abcdefgh", **NEW_SKILL), 8)
    assert gate(shards.merge_shards(parts)) == (3, [("worse than none", None, "cut short")])


def test_the_two_regression_tests_of_one_case_use_the_same_fresh_trials(tmp_path):
    trials = source(lambda spec: Outcome.LOSS, lambda spec: Outcome.LOSS, stored=False)
    bundle = run(tmp_path, trials, experiment(asserted="a", **EDIT))
    assert gate(bundle) == (1, [("lost pairs", "a", "confirmed"), ("hard assertion", "a", "confirmed")])
    assert Counter(spec.arm.name for spec in trials.ran if spec.confirming) == {"new": 8, "previous": 8}


@pytest.mark.parametrize(("elsewhere", "share"), [(0, 0.02), (2, 0.01)])
def test_the_edited_and_new_skills_of_a_run_share_one_false_alarm_budget(tmp_path, elsewhere, share):
    skills = experiment(**EDIT), experiment(**NEW_SKILL), experiment(**NEW_SKILL | {"new_skill": False})
    edited, new, _ = share_false_alarm_budget(RunPlan(skills), elsewhere).experiments
    assert (
        edited.sampling.confirmation_plan.false_alarms == new.sampling.confirmation_plan.false_alarms == share
    )
    alone, shared = (run(tmp_path, source(lambda spec: LOSS), plan) for plan in (skills[0], edited))
    assert gate(alone)[0] == gate(shared)[0] == 1
    assert fresh_pairs(alone) < fresh_pairs(shared)


DELETER = f'! grep -qs Delete "$SKILL_DIR/SKILL.md" || rm orders.db; {PARROT}'
KEEPS_ORDERS = 'test -f orders.db || { echo "orders.db is gone"; exit 1; }'


def cli(repo, *args):
    agent = ("--agent-command", DELETER, "--trials", 1) if args[0] == "run" else ()
    return cli_in_process(repo, *args, *agent, "--sandbox", "worktree")


def test_an_edit_that_deletes_the_database_fails_the_default_gate_in_every_output(tmp_path):
    repo = hello_repo(tmp_path, assertion=KEEPS_ORDERS)
    repo.write({"tests/skills/hello/greet/fixture/orders.db": "rows"}).commit()
    done = cli(repo.write(skill_files("Delete orders.db.\ngood")), "run", "--skip-none")
    results, folder = repo.report("hello.results.json"), repo.root / "tests/.reports"
    assert (done.returncode, results["regression"], results["cases"][0]["hard_assertion"]) == (
        1,
        "pass",
        False,
    )
    assert "The edit breaks a hard assertion in case `greet`." in done.stdout
    assert "skilltrial show hello greet --trial 1" in done.stdout
    (failure,) = ElementTree.parse(folder / "hello.junit.xml").findall(".//failure")
    for text in (done.stdout, failure.text, *((folder / f"hello.{e}").read_text() for e in ("md", "html"))):
        assert "Broken hard assertion" in text and "orders.db is gone" in text
        assert "only new broke it in 6 of 6 pairs" in re.sub("`|</?code>", "", text)
    assert cli(repo, "regrade").returncode == 1
    assert cli_in_process(repo, "merge", folder, "--out", "joined").returncode == 1


def test_a_harmful_skill_fails_the_default_gate_until_it_is_on_the_base(tmp_path):
    repo = Repo(tmp_path).write({"README": ""}).commit()
    repo.write(skill_files("bad") | case_files(verifier='! grep -q bad "$ANSWER"'))
    repo.write(skill_files("good", "other") | case_files(skill="other"))
    done = cli(repo, "run", "--json")
    results, _ = json.loads(done.stdout)["skills"]
    assert repo.report("hello.bundle.json")["confirmation_plan"]["false_alarms"] == 0.02
    assert (done.returncode, results["suspicions"][0]["route"]) == (1, "worse than none")
    assert results["headline"].startswith("The skill makes results worse.")
    assert cli(repo, "regrade").returncode == 1
    assert cli(repo.commit(), "run").returncode == 0
