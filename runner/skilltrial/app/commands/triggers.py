"""`triggers`: measure whether the agent loads a skill by itself when it should, and only then."""

from collections import Counter
from collections.abc import Mapping, Sequence

from attrs import evolve

from skilltrial.agents.selection import require_auto_invocation
from skilltrial.app.planning import loading, untested
from skilltrial.app.request import CommandRequest
from skilltrial.app.running import SavedDocument, open_store
from skilltrial.case import Case, Task
from skilltrial.engine.context import RunContext, choose_agents
from skilltrial.engine.execution import execute_all, prepare_loading_experiment
from skilltrial.engine.plan import ArmPlan
from skilltrial.errors import UserError
from skilltrial.paths import display_path
from skilltrial.reports.folder import ReportFolder
from skilltrial.sources import subjects
from skilltrial.sources.branch import base_status, changes
from skilltrial.sources.cases import plugins
from skilltrial.sources.cases import triggers as trigger_sets
from skilltrial.sources.cases.triggers import TriggerQuery
from skilltrial.sources.git.bases import Base
from skilltrial.sources.project import workspace
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import Subject, versions
from skilltrial_core.records import codec
from skilltrial_core.records.bundle import NEW, PREVIOUS, Bundle, Trial
from skilltrial_core.render import triggers_page
from skilltrial_core.rules.loading import did_load
from skilltrial_core.rules.pairing import trial_error
from skilltrial_core.rules.triggers import TriggerQueryResult, TriggerResults, grade_query, summarize_arm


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
    repo, settings = request.repo, request.settings
    all_skills = subjects.discover(repo)
    skill = request.select_skill(all_skills, name)
    if not skill.kind.is_invoked:
        raise UserError(
            f"{skill.path} has no triggers, because an agent reads it without choosing to. "
            f"To test it, run `skilltrial run {skill.path}`."
        )
    queries = trigger_sets.load(repo, skill)
    if not queries:
        raise UserError(
            f"{skill.path} has no trigger set. Write {skill.path}/evals/triggers.json in this form: "
            '[{"query": "...", "should_trigger": true}]'
        )
    base = repo.base(settings.base)
    previous = versions.previous(repo, skill, base)
    arms = [ArmPlan(NEW, skill.load_files(repo))]
    tasks = {NEW: _task_template(repo, skill, collection=collection)}
    if base and not (previous.is_new or previous.error):
        tasks[PREVIOUS] = _task_template_at_base(repo, skill, base, tasks[NEW], collection=collection)
        if previous.files or tasks[PREVIOUS].digest != tasks[NEW].digest:
            arms.append(ArmPlan(PREVIOUS, previous.files or arms[0].skill))
    choices = choose_agents(arms, settings, needs_judge=False)
    for choice in choices.values():
        require_auto_invocation(choice)

    untested.announce_base(base_status.check(repo, base), request.reporter)
    notes = [*skill.warnings, *previous.notes]
    if previous.error:
        notes.append(previous.error)
    for note in notes:
        request.reporter.warn(f"{skill.name}: {note}")
    reports = ReportFolder(request.reports_folder)
    reports.require_writable(skill.key, ".triggers.html", ".triggers.json")
    agent_name = next(iter(choices.values())).agent_name
    refusals = [loading.query_refusal(query, agent_name) for query in queries]
    for refusal in dict.fromkeys(filter(None, refusals)):
        request.reporter.warn(f"{skill.name}: a query is not run: {refusal}")
    cases = [loading.query_as_case(query, settings, max_turns) for query in queries]
    runnable = [
        workspace.add_to_case(repo, skill, all_skills, case)
        for case, refusal in zip(cases, refusals, strict=True)
        if not refusal
    ]
    if base and len(arms) > 1:
        arms[1] = loading.with_project_files_at(base, arms[1], repo, skill, all_skills, runnable)
    arms, runnable = _install_on_arms(arms, runnable, tasks)
    experiment = loading.loading_experiment(skill, arms, runnable, runs)

    bundles: list[Bundle] = []
    with RunContext.open(settings, open_store(request), request.reporter, choices) as context:
        prepared = prepare_loading_experiment(context, experiment)
        reports.create()
        stop_reason = execute_all(context, [prepared], lambda _, bundle: bundles.append(bundle))
    trials_by_case = {record.name: record.trials for bundle in bundles for record in bundle.cases}

    def grade(arm: ArmPlan, query: TriggerQuery, case: Case, refusal: str | None) -> TriggerQueryResult:
        """Grade one query on one arm. A trial that was not run counts as an error."""
        trials = [trial for trial in trials_by_case.get(case.name, ()) if trial.arm == arm.name and trial.run]
        outcomes = [trial_error(trial) or bool(did_load(trial)) for trial in trials]
        outcomes += [f"not run: {refusal or stop_reason}"] * (runs - len(trials))
        result = grade_query(query.query, query.should_trigger, outcomes, threshold)
        return evolve(result, taken_by=_count_first_loaded(trials, arm, skill.name))

    results_by_arm = {
        arm.name: summarize_arm([grade(arm, *row) for row in zip(queries, cases, refusals, strict=True)])
        for arm in arms
    }
    agent = context.agent_for(arms[0])
    document = TriggerResults(
        skill=skill.name,
        path=skill.path,
        agent=agent.agent.name,
        model=agent.model,
        base=base.commit if base and len(arms) > 1 else None,
        threshold=threshold,
        verdict=results_by_arm[NEW].verdict,
        arms=results_by_arm,
        cost_usd=context.spent.cost_usd,
        stopped=stop_reason,
        notes=tuple(notes),
        installed=1 + len(tasks[NEW].companions),
    )
    page = reports.save(skill.key, ".triggers.html", triggers_page.html(document))
    request.reporter.say(f"Report: {display_path(page)}")
    return SavedDocument(document, reports.save(skill.key, ".triggers.json", codec.dumps(document)))


def _install_on_arms(
    arms: Sequence[ArmPlan], cases: Sequence[Case], installed: Mapping[str, Task]
) -> tuple[list[ArmPlan], list[Case]]:
    """Return arms that hold everything which is installed beside the skill, and cases that hold none of it.

    `installed` has a task with the plugin and the other skills for each arm's name. Such a skill replaces a
    query's own companion of the same name.
    """
    bare_cases = [evolve(case, task=evolve(case.task, companions=())) for case in cases]
    complete_arms = []
    for arm in arms:
        task, companions_by_case = installed[arm.name], {}
        for case in cases:
            by_name = {skill.name: skill for skill in (*case.task.companions, *task.companions)}
            companions_by_case[case.name] = tuple(by_name.values())
        complete = evolve(arm, plugin=task.plugin, extra_companions=companions_by_case)
        if arm.name == PREVIOUS:
            complete = loading.under_its_own_name(complete, task.plugin, bare_cases)
        complete_arms.append(complete)
    return complete_arms, bare_cases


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


def _task_template(repo: Repository, skill: Subject, *, collection: bool) -> Task:
    """Return a task with no prompt that holds what is installed beside the skill.

    That is the skill's plugin and, with `collection`, the other skills. Of several skills with the same name,
    only the first is installed.
    """
    all_skills = subjects.discover(repo)
    plugin, _ = plugins.load_surroundings(repo, skill, all_skills)
    others: dict[str, Subject] = {}
    if collection:
        for other in subjects.skills_among(all_skills):
            if other.install_name != skill.install_name:
                others.setdefault(other.install_name, other)
    companions = tuple(others[name].load_files(repo) for name in sorted(others))
    return Task((), companions=companions, plugin=plugin)


def _task_template_at_base(
    repo: Repository, skill: Subject, base: Base, current: Task, *, collection: bool
) -> Task:
    """Return what `_task_template` gives at the base commit. `current` is its result for the working tree."""
    skill_at_base = skill.at_commit(repo, base.commit)
    assert skill_at_base  # The caller checked that the skill is not new.
    task = _task_template(repo.as_of(base.commit), skill_at_base, collection=collection)

    # Take an unchanged skill from the working tree, whose line endings may differ from those in git.
    all_skills = subjects.discover(repo)
    changed_paths = changes.changed_since(repo, all_skills, base.commit)
    changed_names = {other.install_name for other in all_skills if other.path in changed_paths}
    unchanged = {files.name: files for files in current.companions if files.name not in changed_names}
    companions = tuple(unchanged.get(files.name, files) for files in task.companions)

    plugin = task.plugin
    if plugin.subject_folder:
        # Use the current name for now. `loading.under_its_own_name` later restores a name that has changed.
        _old_name, folder = plugin.subject_folder
        plugin = evolve(plugin, subject_folder=(skill.install_name, folder))
    return evolve(task, companions=companions, plugin=plugin)
