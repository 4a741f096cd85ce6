"""Tests that the gate guards loading: through the scheduler, and through the command line."""

import json

import pytest
from attrs import evolve

from skilltrial.app import request
from skilltrial.app.planning import planner
from skilltrial.engine.plan import (
    LoadingPlan,
    RunPlan,
    apply_run_options,
    select_shard,
    share_false_alarm_budget,
)
from skilltrial.errors import RunStopped
from skilltrial.reporter import SILENT
from skilltrial.settings import Settings
from skilltrial.sources import subjects
from skilltrial_core import render
from skilltrial_core.analysis.analyse import analyse
from skilltrial_core.records import shards
from skilltrial_core.records.bundle import REGRESSION, Ending, Grade, Invocation, SkillEvidence
from skilltrial_core.rules.gate import exit_status
from support.agents import shell
from support.engine import FakeContext, ScriptedSource, experiment, schedule, through_json
from support.model_server import KEY, MODEL, ModelServer, turns
from support.repos import Repo

WANTED, UNWANTED = "pqr", "xy"  # each letter is the name and the prompt of a query


class LoadingSource(ScriptedSource):
    """Every case passes. `loads` says whether a loading trial loads the skill, and None gives an error."""

    def __init__(self, loads, stored=False):
        super().__init__(lambda spec: True, lambda spec: stored)
        self.loads = loads

    def _trial(self, spec, reused):
        trial = super()._trial(spec, reused)
        if spec.invocation is not Invocation.UNTIL_LOADED:
            return trial
        loaded = self.loads(spec)
        if loaded is None:
            run = evolve(trial.run, ending=Ending.ERROR, error="the model was overloaded")
        else:
            run = evolve(trial.run, evidence=SkillEvidence(loaded, "seen", mounted=True, forced=False))
        return evolve(trial, run=run, grade=Grade())


def edit(cases="a", confirm=True):
    arms = ("new", "previous")
    queries = evolve(experiment(arms, (), WANTED + UNWANTED, trials=3), invocation=Invocation.UNTIL_LOADED)
    loading = LoadingPlan(experiment=queries, should_load=frozenset(WANTED), edited=("description",))
    return evolve(experiment(arms, (REGRESSION,), cases, confirm=confirm), loading=loading)


def wrong_on_new(names, when=lambda spec: True):
    """Return a model that makes the right choice, except for these queries on `new`."""

    def loads(spec):
        is_wrong = spec.arm.name == "new" and spec.case.name in names and when(spec)
        return (spec.case.name in WANTED) != is_wrong

    return loads


def run(tmp_path, source, plan):
    return through_json(schedule(FakeContext(store=tmp_path), source, plan))


def gate(bundle):
    results = analyse(bundle)
    return exit_status([results], "regression"), [(s.route, s.status, s.queries) for s in results.suspicions]


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    ("wrong", "verdict"),
    [
        ("", (0, [])),
        ("q", (1, [("loads less", "confirmed", ("q",))])),
        ("xy", (1, [("loads more", "confirmed", ("x", "y"))])),
        ("px", (1, [("loads less", "confirmed", ("p",)), ("loads more", "confirmed", ("x",))])),
    ],
)
def test_a_change_in_loading_is_confirmed_on_the_queries_that_have_it(tmp_path, wrong, verdict, stored):
    bundle = run(tmp_path, LoadingSource(wrong_on_new(wrong), stored), edit())
    assert gate(bundle) == verdict
    assert {query.name for query in bundle.loading_trials.queries if query.confirmation} == set(wrong)


@pytest.mark.parametrize(("name", "status"), [("badges", 3), ("helps", 3), ("none", 0)])
def test_the_other_gates_do_not_pass_broken_loading_but_dismiss_bad_luck(tmp_path, name, status):
    plan = evolve(experiment(), loading=edit().loading)
    plan = apply_run_options(plan, Settings(gate=name))
    unlucky = wrong_on_new("q", when=lambda spec: not spec.confirming)
    for loads, expected in ((wrong_on_new("q"), status), (unlucky, 0)):
        source = LoadingSource(loads)
        source.passes = lambda spec: spec.arm.name != "none"
        assert exit_status([analyse(run(tmp_path, source, plan))], name) == expected


def test_every_output_starts_with_the_queries_that_broke(tmp_path):
    source = LoadingSource(wrong_on_new("q"))
    source.passes = lambda spec: spec.arm.name != "none"
    results = analyse(run(tmp_path, source, evolve(experiment(confirm=True), loading=edit().loading)))
    answer = (
        "The edit breaks loading: after the change to `description`, the agent loaded the skill less often "
        "for the query `q`."
    )
    assert results.headline.startswith(answer)
    comment = render.markdown([results])
    assert "**The edit breaks loading** · regression confirmed · ✓ 1 of 1 case passes when invoked" in comment
    assert "**The skill helps when it is invoked by name**" in comment
    assert f"**Did the edit break it?** {answer}" in comment
    assert "revise the edit to `description`" in comment
    assert "skilltrial blame" not in comment
    assert results.spending.loading.runs == 2 * (3 * 5 + 9)


def test_unlucky_planned_trials_and_better_loading_both_pass(tmp_path):
    unlucky = wrong_on_new("q", when=lambda spec: not spec.confirming)
    assert gate(run(tmp_path, LoadingSource(unlucky), edit())) == (
        0,
        [("loads less", "not confirmed", ("q",))],
    )
    only_new_loads = LoadingSource(lambda spec: spec.arm.name == "new" and spec.case.name in WANTED)
    assert gate(run(tmp_path, only_new_loads, edit())) == (0, [])


@pytest.mark.parametrize("confirming", [False, True])
def test_a_loading_trial_with_an_error_is_not_a_pass(tmp_path, confirming):
    unlucky = wrong_on_new("q", when=lambda spec: not spec.confirming)

    def loads(spec):
        fails = (spec.case.name, spec.arm.name, spec.number, spec.confirming) == ("q", "new", 2, confirming)
        return None if fails else unlucky(spec)

    bundle = run(tmp_path, LoadingSource(loads), edit())
    assert gate(bundle) == (3, [("loads less", "cut short", ("q",))])
    assert "the model was overloaded" in analyse(bundle).suspicions[0].text
    assert analyse(bundle).headline.startswith("It is not yet known whether the edit broke loading")


@pytest.mark.parametrize("confirming", [False, True])
def test_a_run_that_stops_during_the_loading_trials_is_not_a_pass(tmp_path, confirming):
    def loads(spec):
        if spec.confirming == confirming:
            raise RunStopped("the budget is spent")
        return wrong_on_new("q")(spec)

    status, suspicions = gate(run(tmp_path, LoadingSource(loads), edit()))
    assert (status, {status for _, status, _ in suspicions}) == (3, {"cut short"})


def test_a_skill_that_never_loads_is_not_measured(tmp_path):
    bundle = run(tmp_path, LoadingSource(lambda spec: False), edit())
    assert gate(bundle) == (3, [])
    assert "loaded neither version" in render.markdown([analyse(bundle)])
    assert analyse(bundle).headline.startswith("The edit was not fully measured")
    assert gate(evolve(bundle, accepted=("description",))) == (0, [])


def test_without_confirmation_no_fresh_trial_runs(tmp_path):
    source = LoadingSource(wrong_on_new("q"))
    assert gate(run(tmp_path, source, edit(confirm=False))) == (3, [("loads less", "not tested", ("q",))])
    assert not any(spec.confirming for spec in source.ran)


def test_one_shard_runs_all_loading_trials_and_the_merge_keeps_them(tmp_path):
    plan = RunPlan((experiment(), edit(cases="ab")))
    parts = [select_shard(plan, index, 3, "").experiments[1] for index in (1, 2, 3)]
    bundles = [run(tmp_path, LoadingSource(wrong_on_new("q")), part) for part in parts]
    assert [bundle.loading_trials is not None for bundle in bundles] == [False, True, False]
    assert gate(shards.merge_shards(bundles)) == (1, [("loads less", "confirmed", ("q",))])


@pytest.mark.parametrize(("elsewhere", "share"), [(0, 0.005), (2, 0.0025)])
def test_the_skills_of_a_run_share_the_false_alarm_rate_for_loading(elsewhere, share):
    plan = RunPlan((edit(), edit(), evolve(edit(), loading=None)))
    first, second, _ = share_false_alarm_budget(plan, elsewhere).experiments
    assert first.loading.false_alarms == second.loading.false_alarms == share


def skill_md(head="name: herons\ndescription: For birds.", body="Always count twice."):
    return {"skills/herons/SKILL.md": f"---\n{head}\n---\n{body}\n"}


def repository(tmp_path, queries=()):
    files = skill_md() | {
        "tests/skills/herons/pond/case.md": "## Prompt\nCount the herons.\n",
        "tests/skills/herons/pond/fixture/pond.csv": "heron,3\n",
        "tests/skills/herons/pond/verifier/verify.sh": "true\n",
    }
    if queries:
        listed = [{"query": query, "should_trigger": should} for query, should in queries]
        files["skills/herons/evals/triggers.json"] = json.dumps(listed)
    repo = Repo(tmp_path / "repo").write(files)
    repo.commit()
    return repo


@pytest.fixture
def plan_loading(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)

    def plan(repo, **options):
        asked = request.make_request(options, SILENT, repo.root)
        found = subjects.discover(asked.repo)
        return planner.plan_run(asked.repo, found, found, asked.settings).experiments[0].loading

    return plan


def queries_of(loading):
    return [(case.task.prompt, case.name in loading.should_load) for case in loading.experiment.cases]


def test_only_an_edit_that_this_agent_could_notice_adds_loading_trials(tmp_path, plan_loading):
    repo = repository(tmp_path)
    assert plan_loading(repo.write(skill_md(body="Count once."))) is None
    repo.write(skill_md("name: herons\ndescription: For birds.\nwhen_to_use: At a pond."))
    assert plan_loading(repo).edited == ("when_to_use",)
    assert plan_loading(repo, agent="builtin") is None
    assert plan_loading(repo.write(skill_md("description: A helper.")), agent_command="cat") is None


def test_the_queries_are_the_cases_with_their_files_and_the_trigger_set(tmp_path, plan_loading):
    repo = repository(tmp_path, [("Any egrets?", True), ("Any trout?", False)])
    loading = plan_loading(repo.write(skill_md("description: A helper.")), skip_none=True)
    assert queries_of(loading) == [("Count the herons.", True), ("Any egrets?", True), ("Any trout?", False)]
    assert loading.experiment.cases[0].task.fixture.get("pond.csv")
    assert queries_of(plan_loading(repo, case=("pond",))) == [("Count the herons.", True)]


def test_the_trigger_set_can_say_that_a_case_should_not_load_the_skill(tmp_path, plan_loading):
    repo = repository(tmp_path, [("Count the herons.", False)]).write(skill_md("description: A helper."))
    assert queries_of(plan_loading(repo)) == [("Count the herons.", False)]


def test_each_version_of_a_renamed_skill_is_installed_under_its_own_name(tmp_path, plan_loading):
    loading = plan_loading(repository(tmp_path).write(skill_md("name: helper\ndescription: For birds.")))
    assert [skill.name for skill in loading.experiment.skill_versions] == ["helper", "herons"]


def test_each_version_of_a_projects_skill_gets_its_own_project_files_for_every_query(tmp_path, plan_loading):
    def version(word):
        text = f"---\nname: a\ndescription: {word}\n---\nUse this style: !`cat docs/style.md`\n"
        return {".claude/skills/a/SKILL.md": text, "docs/style.md": word}

    evals = {
        ".claude/skills/a/evals/triggers.json": '[{"query": "Write.", "should_trigger": true}]',
        "tests/.claude/skills/a/one/case.md": "## Prompt\nGo.\n",
        "tests/.claude/skills/a/one/verifier/verify.sh": "true",
    }
    repo = Repo(tmp_path / "repo").write(version("old") | evals).commit().write(version("new"))
    queries = plan_loading(repo).experiment
    assert len(queries.cases) == 2
    for case in queries.cases:
        assert [arm.task(case).fixture.get("docs/style.md").data for arm in queries.arms] == [b"new", b"old"]


@pytest.mark.docker
def test_a_broken_description_fails_the_run_and_its_trials_are_reused(tmp_path):
    load = shell("builtin", "cat /opt/skilltrial/skills/herons/SKILL.md")

    def respond(sent):
        return turns(load, "Counted.")(sent) if "For birds." in sent.text else "Counted."

    repo = repository(tmp_path, [("Any egrets?", True)]).write(skill_md("description: A helper."))
    with ModelServer(respond, key=KEY) as server:
        variables = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": server.url}

        def call(*arguments):
            done = repo.cli(*arguments, "--agent", "builtin", "--model", MODEL, "--json", env=variables)
            return done.returncode, json.loads(done.stdout)

        options = "run", "herons", "--skip-none", "--trials", 1
        (planned,) = call(*options, "--dry-run")[1]["skills"]
        assert (planned["trials_to_run"], planned["loading_trials"]) == (6, 4)
        status, document = call(*options)
        assert status == 1
        assert document["skills"][0]["suspicions"][0]["queries"] == ["Count the herons.", "Any egrets?"]

        requests = len(server.requests)
        assert call(*options)[0] == call("triggers", "herons", "--runs", 1)[0] == 1
        regraded = repo.cli("regrade", "herons", "--json", env=variables)
        assert regraded.returncode == 1
        assert json.loads(regraded.stdout)["skills"][0]["spending"]["fresh"]["runs"] == 0
        assert len(server.requests) == requests
        call("triggers", "herons", "--runs", 1, "--fresh")
        assert len(server.requests) > requests
