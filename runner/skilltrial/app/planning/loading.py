"""Plan trials in which the skill is only installed, to see for which queries the agent loads it.

`triggers` and `improve` run such trials for the trigger set. `run` adds them when an edit touches what
decides loading. All name and set up a query in the same way, so that they can share stored trials.
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

from attrs import evolve

from skilltrial import agents
from skilltrial.agents import loading_edits, selection, skill_text
from skilltrial.agents.protocol import AgentTraits
from skilltrial.case import Case, Grading, Plugin
from skilltrial.engine import consent
from skilltrial.engine.plan import ArmPlan, CaseSelection, Experiment, LoadingPlan, as_loading_case
from skilltrial.errors import UserError
from skilltrial.settings import Settings
from skilltrial.sources.branch import base_project_files
from skilltrial.sources.cases import plugins
from skilltrial.sources.cases import triggers as trigger_sets
from skilltrial.sources.cases.triggers import TriggerQuery
from skilltrial.sources.git.bases import Base
from skilltrial.sources.parsing import names
from skilltrial.sources.project import workspace
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import Subject
from skilltrial_core.records.bundle import NEW, PREVIOUS, REGRESSION, Invocation
from skilltrial_core.stats import loading as loading_test

MAX_TURNS = 20  # the gate counts the skill as not loaded after this many model calls


class PlannedQuery(NamedTuple):
    """A trigger query, and the case that runs it."""

    text: str
    should_load: bool
    case: Case
    refusal: str | None = None  # why the agent cannot run the query as it is written


def add_loading_plan(
    experiment: Experiment,
    repo: Repository,
    skill: Subject,
    all_skills: Sequence[Subject],
    settings: Settings,
) -> Experiment:
    """Return the experiment with loading trials, if its edit could change when this agent loads the skill.

    The queries are the trigger set and the prompts of the cases. With --case, they are only those prompts.
    """
    if REGRESSION not in experiment.comparisons or not skill.kind.is_invoked:
        return experiment
    agent_name = selection.agent_name(settings, os.environ)
    new, previous = experiment.arm(NEW), experiment.arm(PREVIOUS)
    edited = _edited_parts_for_agent(previous, new, agents.traits(agent_name))
    if not edited or not selection.can_choose_skills(settings, os.environ):
        return experiment

    trigger_set = trigger_sets.load(repo, skill)
    plugin, _ = plugins.load_surroundings(repo, skill, all_skills)
    should_load = cases_as_queries(experiment.cases, trigger_set)
    should_not_load: list[Case] = []
    warnings = []
    for query in trigger_set:
        is_chosen = not settings.case or any(_is_in([query], case) for case in experiment.cases)
        if not is_chosen:
            continue
        planned = plan_query(repo, skill, all_skills, query, settings, MAX_TURNS)
        if planned.refusal:
            warnings.append(f"A trigger query was left out of the test of loading: {planned.refusal}")
            continue
        case = evolve(planned.case, task=evolve(planned.case.task, plugin=plugin))
        (should_load if query.should_trigger else should_not_load).append(case)

    queries = [*should_load, *should_not_load]
    assert experiment.git.base
    previous = with_project_files_at(experiment.git.base, previous, repo, skill, all_skills, queries)
    arms = new, under_its_own_name(previous, plugin, queries)
    trials = loading_test.planned_trials(experiment.trials, len(queries))
    plan = LoadingPlan(
        experiment=loading_experiment(skill, arms, queries, trials),
        should_load=frozenset(case.name for case in should_load),
        edited=edited,
    )
    return evolve(experiment.with_messages(warnings=warnings), loading=plan)


def _edited_parts_for_agent(previous: ArmPlan, new: ArmPlan, traits: AgentTraits) -> tuple[str, ...]:
    """Return the edited parts that decide loading, without those that have no effect on this agent."""
    assert previous.skill and new.skill
    is_always_hidden = all(map(loading_edits.is_hidden_from_codex, (previous.skill, new.skill)))
    if is_always_hidden and loading_edits.CODEX_POLICY in traits.skill_parts:
        return ()
    edited = loading_edits.edited_parts(previous.skill, new.skill)
    return tuple(part for part in edited if part in traits.skill_parts)


def _is_in(trigger_set: Sequence[TriggerQuery], case: Case) -> bool:
    """Return whether the trigger set already says if this case's prompt should load the skill.

    A query with the same prompt does if it has the same files. So does a query without an eval of its own
    that should not load the skill, which is how a user says that a case needs the skill invoked by name.
    """
    return any(
        query.task.fixture == case.task.case_fixture or (query.case is None and not query.should_trigger)
        for query in trigger_set
        if query.query.strip() == case.task.turns[0].strip()
    )


def cases_as_queries(cases: Sequence[Case], trigger_set: Sequence[TriggerQuery]) -> list[Case]:
    """Return the cases that the trigger set does not cover, as queries that should load the skill.

    Such a query is the case's first turn, in the case's own workspace.
    """
    return [
        as_loading_case(evolve(case, task=evolve(case.task, turns=case.task.turns[:1])), MAX_TURNS)
        for case in cases
        if not _is_in(trigger_set, case)
    ]


def plan_query(
    repo: Repository,
    skill: Subject,
    all_skills: Sequence[Subject],
    query: TriggerQuery,
    settings: Settings,
    max_turns: int,
) -> PlannedQuery:
    """Return a query with the case that runs it, whose workspace has the project's files for the skill."""
    case = _query_as_case(query, settings, max_turns)
    refusal = _query_refusal(query, selection.agent_name(settings, os.environ))
    if not refusal:
        case = workspace.add_to_case(repo, skill, all_skills, case)
    return PlannedQuery(query.query, query.should_trigger, case, refusal)


def _query_as_case(query: TriggerQuery, settings: Settings, max_turns: int) -> Case:
    """Return a trigger query as a case, with the permissions that the user has given.

    Its name comes from its content, so that adding or moving other queries keeps its stored trials valid.
    """
    name = f"query-{names.short_hash(query.query + query.task.digest)}"
    if query.case:
        query = evolve(query, case=consent.with_permissions(query.case, settings))
    origin = query.case.origin if query.case else "the trigger set"
    return as_loading_case(Case(name, origin, query.task, Grading()), max_turns)


def _query_refusal(query: TriggerQuery, agent_name: str) -> str | None:
    """Return why this agent cannot run the query as it is written, or None if it can."""
    if query.refusal:
        return query.refusal
    options = query.task.options
    if options and (options.system_prompt or options.history) and not agents.traits(agent_name).options:
        return f"its eval has a system prompt or a history, which the {agent_name} agent does not support"
    return None


def with_project_files_at(
    base: Base,
    previous: ArmPlan,
    repo: Repository,
    skill: Subject,
    all_skills: Sequence[Subject],
    queries: Sequence[Case],
) -> ArmPlan:
    """Return the `previous` arm with the base's version of the project's files, for each of the queries."""
    tasks = {query.name: previous.task(query) for query in queries}
    project = base_project_files.at_base(repo, skill, all_skills, queries, tasks, base)
    if project.errors:
        raise UserError(project.errors[0])
    return evolve(previous, project_files=project.by_case)


def under_its_own_name(previous: ArmPlan, plugin: Plugin, queries: Sequence[Case]) -> ArmPlan:
    """Return the `previous` arm with its skill installed under the name in its own front matter.

    Forced trials install both versions under the current name. Here the name helps the agent to choose, so
    a change of name must show. `plugin` is the plugin that the arm gets unless it has its own.
    """
    files = previous.skill
    assert files
    declared_name = skill_text.read(files).meta.get("name")
    name = names.install_name(str(declared_name)) if declared_name else files.name
    other_names = {companion.name for query in queries for companion in previous.task(query).companions}
    if name == files.name or name in other_names:
        return previous
    plugin = previous.plugin or plugin
    if plugin.subject_folder:
        _current_name, folder = plugin.subject_folder
        previous = evolve(previous, plugin=evolve(plugin, subject_folder=(name, folder)))
    return evolve(previous, skill=evolve(files, name=name))


def loading_experiment(
    skill: Subject, arms: Sequence[ArmPlan], queries: Sequence[Case], trials: int
) -> Experiment:
    """Return an experiment that runs each query on each arm, and stops a trial once the skill has loaded."""
    return Experiment(
        skill=skill.name,
        path=skill.path,
        key=skill.key,
        arms=tuple(arms),
        comparisons=(),
        cases=tuple(queries),
        trials=trials,
        selection=CaseSelection(planned_cases=tuple(query.name for query in queries)),
        invocation=Invocation.UNTIL_LOADED,
    )
