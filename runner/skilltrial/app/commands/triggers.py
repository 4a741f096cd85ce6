"""`triggers`: measure whether the agent loads a skill by itself when it should, and only then."""

from collections import Counter
from collections.abc import Sequence

from attrs import evolve, frozen

from skilltrial.agents.selection import require_auto_invocation
from skilltrial.app.planning import untested
from skilltrial.app.planning.loading import PlannedQuery
from skilltrial.app.planning.triggers import TriggerPlanner
from skilltrial.app.request import CommandRequest
from skilltrial.app.running import SavedDocument, open_store, warn_of_local_models
from skilltrial.engine.context import RunContext, choose_agents
from skilltrial.engine.execution import execute_all, prepare_loading_experiment
from skilltrial.engine.plan import ArmPlan, Experiment
from skilltrial.paths import display_path
from skilltrial.reports.folder import ReportFolder
from skilltrial.sources import subjects
from skilltrial.sources.branch import base_status
from skilltrial.sources.git.bases import Base
from skilltrial.sources.subjects import versions
from skilltrial_core.records import codec
from skilltrial_core.records.bundle import NEW, Bundle, Trial
from skilltrial_core.render import triggers_page
from skilltrial_core.rules.loading import did_load
from skilltrial_core.rules.pairing import trial_error
from skilltrial_core.rules.triggers import ArmTriggerResults, TriggerResults, grade_query, summarize_arm


@frozen
class _Plan:
    """What `triggers` runs. `queries` also has those that cannot be run, which the experiment lacks."""

    experiment: Experiment
    queries: Sequence[PlannedQuery]
    base: Base | None
    notes: tuple[str, ...]
    installed: int  # the number of skills that the agent can choose from


def triggers(
    request: CommandRequest,
    name: str,
    *,
    runs: int,
    threshold: float,
    max_turns: int,
    collection: bool = False,
) -> SavedDocument[TriggerResults]:
    """Send each query of the skill's trigger set `runs` times, and save how often the skill was loaded.

    A query counts as triggering if the skill loads in at least the share `threshold` of its runs. With
    `collection`, all the other skills of the repository are installed too. The previous version is also
    measured, if the skill or what is installed with it has changed. Stored trials are reused.
    """
    plan = _plan(request, name, runs=runs, max_turns=max_turns, collection=collection)
    experiment = plan.experiment
    choices = choose_agents(experiment.arms, request.settings, needs_judge=False)
    for choice in choices.values():
        require_auto_invocation(choice)
    _announce(request, plan)
    reports = ReportFolder(request.reports_folder)
    reports.require_writable(experiment.key, ".triggers.html", ".triggers.json")

    bundles: list[Bundle] = []
    with RunContext.open(request.settings, open_store(request), request.reporter, choices) as context:
        warn_of_local_models(choices, request.reporter)
        prepared = prepare_loading_experiment(context, experiment)
        reports.create()
        stopped = execute_all(context, [prepared], lambda _, bundle: bundles.append(bundle))

    document = _make_document(context, plan, bundles, threshold, stopped)
    page = reports.save(experiment.key, ".triggers.html", triggers_page.html(document))
    request.reporter.say(f"Report: {display_path(page)}")
    return SavedDocument(document, reports.save(experiment.key, ".triggers.json", codec.dumps(document)))


def _plan(request: CommandRequest, name: str, *, runs: int, max_turns: int, collection: bool) -> _Plan:
    """Plan the trigger set on the arm `new`, and on `previous` if something has changed since the base."""
    repo = request.repo
    all_subjects = subjects.discover(repo)
    skill = request.select_skill(all_subjects, name)
    planner = TriggerPlanner(repo, skill, all_subjects, request.settings, collection)
    queries = planner.load_queries(max_turns)
    cases = [query.case for query in queries if not query.refusal]
    experiment = planner.plan(cases, runs)

    base = repo.base(request.settings.base)
    previous = versions.previous(repo, skill, base)
    is_comparable = not (previous.is_new or previous.error)
    if base and is_comparable and (arm := planner.previous_arm(cases, base, previous.files)):
        experiment = evolve(experiment, arms=(*experiment.arms, arm))
    notes = tuple(filter(None, [*skill.warnings, *previous.notes, previous.error]))
    return _Plan(experiment, queries, base, notes, installed=1 + len(planner.other_skills))


def _announce(request: CommandRequest, plan: _Plan) -> None:
    """Tell the user about the base, the skill's warnings, and the queries that are not run."""
    untested.announce_base(base_status.check(request.repo, plan.base), request.reporter)
    refusals = [f"a query is not run: {query.refusal}" for query in plan.queries if query.refusal]
    for message in (*plan.notes, *dict.fromkeys(refusals)):
        request.reporter.warn(f"{plan.experiment.skill}: {message}")


def _make_document(
    context: RunContext, plan: _Plan, bundles: Sequence[Bundle], threshold: float, stopped: str | None
) -> TriggerResults:
    """Return the result of all arms."""
    experiment = plan.experiment
    arms = {arm.name: _grade_arm(plan, arm, bundles, threshold, stopped) for arm in experiment.arms}
    agent = context.agent_for(experiment.arm(NEW))
    return TriggerResults(
        skill=experiment.skill,
        path=experiment.path,
        agent=agent.agent.name,
        model=agent.model,
        base=plan.base.commit if plan.base and len(arms) > 1 else None,
        threshold=threshold,
        verdict=arms[NEW].verdict,
        arms=arms,
        cost_usd=context.spent.cost_usd,
        stopped=stopped,
        notes=plan.notes,
        installed=plan.installed,
    )


def _grade_arm(
    plan: _Plan, arm: ArmPlan, bundles: Sequence[Bundle], threshold: float, stopped: str | None
) -> ArmTriggerResults:
    """Grade every query on one arm. A trial that was not run counts as an error."""
    trials_by_case = {record.name: record.trials for bundle in bundles for record in bundle.cases}
    results = []
    for query in plan.queries:
        recorded = trials_by_case.get(query.case.name, ())
        trials = [trial for trial in recorded if trial.arm == arm.name and trial.run]
        outcomes = [trial_error(trial) or bool(did_load(trial)) for trial in trials]
        outcomes += [f"not run: {query.refusal or stopped}"] * (plan.experiment.trials - len(trials))
        result = grade_query(query.text, query.should_load, outcomes, threshold)
        results.append(evolve(result, taken_by=_count_first_loaded(trials, arm, plan.experiment.skill)))
    return summarize_arm(results)


def _count_first_loaded(trials: Sequence[Trial], arm: ArmPlan, skill_name: str) -> dict[str, int]:
    """Count for each skill the trials in which it was the first to load, the most frequent first."""
    counts: Counter[str] = Counter()
    for trial in trials:
        evidence = trial.run.evidence if trial.run and not trial_error(trial) else None
        if evidence and evidence.first_loaded:
            # The skill under test may be installed under another name than the report uses.
            is_own_skill = arm.skill is not None and evidence.first_loaded == arm.skill.name
            counts[skill_name if is_own_skill else evidence.first_loaded] += 1
    return dict(counts.most_common())
