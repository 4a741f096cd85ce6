"""Tests --quick and the pooled regression test, through the scheduler and through the command line."""

import json
import random
from collections import Counter

import pytest

from perf import verdicts
from skilltrial.engine.plan import RunPlan, select_shard
from skilltrial.errors import RunStopped
from skilltrial_core.analysis.analyse import analyse
from skilltrial_core.records import shards
from skilltrial_core.records.bundle import EFFICACY, REGRESSION
from skilltrial_core.records.verdicts import Outcome
from skilltrial_core.rules.gate import exit_status
from support.engine import FakeContext, ScriptedSource, experiment, schedule, through_json
from support.in_process import cli_in_process
from support.repos import REUSING
from support.trials import PARROT, case_files, hello_repo, skill_files

EDIT = {"arms": ("new", "previous"), "comparisons": (REGRESSION,), "confirm": True}
QUICK = {"arms": ("new", "none"), "comparisons": (EFFICACY,), "quick": True}


def giving(outcome_of, stored=True):
    """Return a trial source in which each pair has the outcome that `outcome_of(spec)` returns."""

    def passes(spec):
        return outcome_of(spec) is not (Outcome.LOSS if spec.arm.name == "new" else Outcome.WIN)

    return ScriptedSource(passes, stored=lambda spec: stored)


def run(tmp_path, source, plan, jobs=1):
    return through_json(schedule(FakeContext(jobs=jobs, store=tmp_path), source, plan))


def in_shards(tmp_path, source, plan, count):
    parts = [select_shard(RunPlan((plan,)), index + 1, count, "").experiments[0] for index in range(count)]
    return analyse(shards.merge_shards([run(tmp_path, source, part) for part in parts]))


def pairs_run(series):
    return sum(trial.arm == "new" and trial.run is not None for trial in series.trials) if series else 0


@pytest.mark.parametrize("seed", range(12))
def test_quick_draws_what_the_simulation_does_whatever_is_stored_or_runs_at_once(tmp_path, seed):
    rng = random.Random(seed)
    cases = {name: rng.choices(verdicts.OUTCOMES, (seed % 4 + 1, 1, 1), k=5) for name in "abcdef"}
    source = giving(lambda spec: cases[spec.case.name][spec.number - 1], stored=seed % 2)
    bundle = run(tmp_path, source, experiment(cases=cases, **QUICK), jobs=4)
    seen = analyse(bundle).findings["efficacy"], [pairs_run(case) for case in bundle.cases]
    assert seen == verdicts.quickly(list(cases.values()))


def a_little_worse(spec):
    return Outcome.LOSS if spec.number % 5 == 2 else Outcome.TIE


@pytest.mark.parametrize(("count", "status"), [(1, 1), (2, 1), (10, 3)])
def test_an_edit_that_makes_every_case_a_little_worse_does_not_pass(tmp_path, count, status):
    results = in_shards(tmp_path, giving(a_little_worse), experiment(cases="abcdefghij", **EDIT), count)
    assert (results.regression, exit_status([results], "regression")) == ("pass", status)
    assert ("confirmed a regression when all cases are counted together" in results.headline) == (status == 1)
    assert ("in one job" in (results.badges["regression"].advice or "")) == (status == 3)


def test_planned_losses_never_count_toward_the_pooled_test(tmp_path):
    source = giving(lambda spec: Outcome.TIE if spec.confirming else a_little_worse(spec))
    results = analyse(run(tmp_path, source, experiment(cases="abcdefghij", **EDIT)))
    assert (results.findings["regression"], results.confirmation) == ("worse", "not confirmed")
    assert exit_status([results], "regression") == 0


def test_quick_prefers_cases_whose_pairs_are_not_ties_and_marks_the_badge(tmp_path):
    source = giving(lambda spec: Outcome.WIN if spec.case.name in "ab" else Outcome.TIE, stored=False)
    results = analyse(run(tmp_path, source, experiment(cases="abcdefgh", **QUICK)))
    drawn = Counter(spec.case.name for spec in source.ran if spec.arm.name == "new")
    assert (set(drawn), drawn.total() <= 16) == (set("abcdefgh"), True)
    assert (results.findings["efficacy"], results.badges["efficacy"].unfinished) == ("better", True)
    assert results.arms["new"].errors == 0
    assert [exit_status([results], gate) for gate in ("helps", "none", "badges")] == [0, 0, 3]


def test_quick_skips_no_trial_of_a_comparison_that_the_gate_reads(tmp_path):
    source = ScriptedSource(lambda spec: spec.arm.name == "new")
    results = analyse(run(tmp_path, source, experiment(cases="abcdefgh", quick=True, confirm=True)))
    assert Counter(spec.arm.name for spec in source.ran) == {"new": 40, "previous": 40, "none": 8}
    assert (results.regression, exit_status([results], "regression")) == ("pass", 0)


def test_quick_shards_that_disagree_leave_the_finding_open(tmp_path):
    plan = experiment(cases="abcd", **QUICK)
    agreed = in_shards(tmp_path, giving(lambda spec: Outcome.WIN), plan, 2)
    split = in_shards(
        tmp_path, giving(lambda s: Outcome.WIN if s.case.name in "ac" else Outcome.LOSS), plan, 2
    )
    assert (agreed.findings["efficacy"], exit_status([agreed], "helps")) == ("better", 0)
    assert split.findings["efficacy"] == "no-difference"  # the remaining pairs could not change it
    plan = experiment(cases="abcdefgh", **QUICK)
    split = in_shards(
        tmp_path, giving(lambda s: Outcome.WIN if s.case.name in "aceg" else Outcome.LOSS), plan, 2
    )
    assert (split.findings["efficacy"], exit_status([split], "helps")) == ("inconclusive", 3)


def test_a_quick_run_that_is_stopped_is_not_reported_as_certain(tmp_path):
    def passes(spec):
        if spec.number > 1:
            raise RunStopped("the budget is spent")
        return spec.arm.name == "new"

    results = analyse(run(tmp_path, ScriptedSource(passes), experiment(cases="ab", **QUICK)))
    assert (results.findings["efficacy"], results.arms["new"].errors) == ("inconclusive", 8)


def three_cases(root):
    return hello_repo(root).write(case_files("second") | case_files("third")).commit()


def cli(repo, *args, status=0):
    agent = ("--agent-command", PARROT) if args[0] == "run" else ()
    done = cli_in_process(
        repo, *args, *agent, "--sandbox", "worktree" if args[0] == "regrade" else REUSING, "--json"
    )
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)["skills"][0] if done.stdout else done.stderr


def test_quick_on_the_command_line_with_a_rerun_and_a_regrade(tmp_path):
    repo, quick = three_cases(tmp_path), ("run", "hello", "--quick", "--gate", "helps")
    plan = cli(repo, *quick, "--dry-run")
    assert (plan["fewest_trials_to_run"], plan["trials_to_run"]) == (6, 30)
    first, again = cli(repo, *quick), cli(repo, *quick)
    assert [one["spending"]["fresh"]["runs"] for one in (first, again)] == [14, 0]
    assert first["findings"] == again["findings"] == {"efficacy": "better", "regression": None}
    assert cli(repo, "regrade", "hello", "--gate", "helps")["badges"]["efficacy"]["unfinished"]


def test_a_merge_gate_need_not_pay_for_none(tmp_path):
    repo = hello_repo(tmp_path).write(skill_files("good too"))
    results = cli(repo, "run", "hello", "--skip-none", "--gate", "regression", "--trials", 1)
    assert (list(results["arms"]), results["efficacy"], results["regression"]) == (
        ["new", "previous"],
        "n/a",
        "pass",
    )
    assert "--gate helps needs" in cli(repo, "run", "--skip-none", "--gate", "helps", status=2)
