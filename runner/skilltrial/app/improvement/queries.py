"""Choose the queries of `improve --target description`, and plan their trials.

The skill's trigger set is split into training queries and held-out queries. Two more kinds of query only
check that a draft does no harm: the prompts of the skill's cases, which `run` tests after an edit of the
description, and the queries of the repository's other skills.
"""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence

from attrs import evolve, frozen

from skilltrial.agents import selection
from skilltrial.app.planning import loading
from skilltrial.app.planning.loading import PlannedQuery
from skilltrial.app.planning.triggers import TriggerPlanner
from skilltrial.authoring.cases import trigger_set
from skilltrial.engine import consent, preflight
from skilltrial.engine.plan import CaseSelection, Experiment
from skilltrial.errors import UserError
from skilltrial.sources import cases
from skilltrial.sources.cases import triggers as trigger_sets
from skilltrial.sources.cases.triggers import TriggerQuery
from skilltrial.sources.subjects import Subject
from skilltrial.text import one_line
from skilltrial_core.records.improvement import ImproveQuery
from skilltrial_core.text import capitalize, join_names, name_cases, name_queries, plural

_MAX_OTHER_QUERIES = 40  # of all other skills together, unless there are more skills than that
_MAX_SKILLS_NAMED = 5


@frozen
class QueryPlan:
    """The experiment that runs the queries. Only those of the trigger set are among its planned cases."""

    experiment: Experiment
    queries: Mapping[str, ImproveQuery]  # by the name of the query's case
    warnings: tuple[str, ...]  # Each names queries on which no draft is checked.


def plan_queries(planner: TriggerPlanner, own: Sequence[PlannedQuery]) -> QueryPlan:
    """Plan the skill's `own` trigger set, its cases' prompts and the other skills' queries.

    Raise `UserError` if these could not tell a good description from a bad one.
    """
    warnings = [f"A trigger query is left out: {query.refusal}" for query in own if query.refusal]
    by_skill = {other.name: _requests_of(planner, other) for other in others_by_similarity(planner)}
    owners = {one_line(text): name for name, texts in reversed(by_skill.items()) for text in texts}

    measured = [query for query in own if not query.refusal]
    prompts, refused_cases = _case_prompts(planner)
    if refused_cases:
        warnings.append(
            f"A draft is not checked on {name_cases(refused_cases)}, which this agent cannot run."
        )
    ambiguous = [query for query in measured if query.should_load and one_line(query.text) in owners]
    if ambiguous:
        named = capitalize(name_queries([query.text for query in ambiguous]))
        warnings.append(f"{named} should load both this skill and another, so no draft is tested there.")
    measured = [query for query in measured if query not in ambiguous]

    shared = {one_line(query.text) for query in (*ambiguous, *prompts)}
    known = shared | {one_line(query.text) for query in measured}
    chosen = _choose_in_turn(by_skill, known)
    warnings += _describe_unchecked(by_skill, checked=known | set(map(one_line, chosen)), shared=shared)
    others = [planner.plan_query(TriggerQuery(text, False), loading.MAX_TURNS) for text in chosen]
    _require_both_kinds(planner.skill, [*measured, *others], warnings)

    everything = [*measured, *prompts, *others]
    experiment = planner.plan([query.case for query in everything], planner.settings.trials)
    planned = CaseSelection(planned_cases=tuple(query.case.name for query in measured))
    records = {query.case.name: _as_record(query, owners) for query in everything}
    return QueryPlan(evolve(experiment, selection=planned), records, tuple(dict.fromkeys(warnings)))


def others_by_similarity(planner: TriggerPlanner) -> list[Subject]:
    """Return the skills that are installed beside this one. Those with a similar description come first."""
    similar = trigger_set.similar_skills(planner.skill, planner.other_skills)
    return [*similar, *(other for other in planner.other_skills if other not in similar)]


def _as_record(query: PlannedQuery, owners: Mapping[str, str]) -> ImproveQuery:
    other_skill = None if query.should_load else owners.get(one_line(query.text))
    return ImproveQuery(
        name=query.case.name, text=query.text, should_load=query.should_load, other_skill=other_skill
    )


def _requests_of(planner: TriggerPlanner, other: Subject) -> list[str]:
    """Return the requests that should load another skill: its trigger queries, and its cases' prompts."""
    try:
        queries = trigger_sets.load(planner.repo, other)
        other_cases = cases.read_or_raise(planner.repo, other, planner.all_subjects).cases
    except UserError as error:
        raise UserError(f"The queries of the skill {other.name} cannot be read: {error}") from None
    prompts = [case.task.prompt for case in loading.cases_as_queries(other_cases, queries)]
    return [*(query.query for query in queries if query.should_trigger), *prompts]


def _case_prompts(planner: TriggerPlanner) -> tuple[list[PlannedQuery], list[str]]:
    """Return the prompts of the skill's cases as queries, and the names of the cases that cannot be run."""
    loaded = cases.read_or_raise(planner.repo, planner.skill, planner.all_subjects)
    agent_name = selection.agent_name(planner.settings, os.environ)
    runnable, unsupported = preflight.split_by_agent_support(loaded.cases, [agent_name])
    permitted = [consent.with_permissions(case, planner.settings) for case in runnable]
    as_queries = loading.cases_as_queries(permitted, trigger_sets.load(planner.repo, planner.skill))
    refused = [case.name for case in (*loaded.refused, *unsupported)]
    return [PlannedQuery(case.task.prompt, True, case) for case in as_queries], refused


def _choose_in_turn(by_skill: Mapping[str, Sequence[str]], known: set[str]) -> list[str]:
    """Take one request of each skill in turn, up to the limit. The `known` requests are left out."""
    unknown = ([text for text in texts if one_line(text) not in known] for texts in by_skill.values())
    in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*unknown)))
    distinct = {one_line(text): text for text in in_turn}
    return list(distinct.values())[: max(_MAX_OTHER_QUERIES, len(by_skill))]


def _describe_unchecked(
    by_skill: Mapping[str, Sequence[str]], checked: set[str], shared: set[str]
) -> Iterator[str]:
    """Yield a warning for the other skills' requests on which a draft is not checked.

    The `shared` requests should load this skill too, so they are not counted.
    """
    if without_queries := [name for name, texts in by_skill.items() if not texts]:
        yield (
            "It cannot be checked whether a draft takes queries from "
            f"{join_names(without_queries, _MAX_SKILLS_NAMED)}. A skill needs a trigger set or cases for "
            "that."
        )
    requests = {one_line(text) for texts in by_skill.values() for text in texts} - shared
    if requests - checked:
        yield (
            f"A draft is checked on {len(requests & checked):,} of the other skills' "
            f"{plural(len(requests), 'query', 'queries')}, with some of each skill. To run all the queries "
            "of a skill, use `skilltrial triggers NAME --collection`."
        )


def _require_both_kinds(skill: Subject, queries: Sequence[PlannedQuery], warnings: Sequence[str]) -> None:
    """Raise `UserError` unless some query should load the skill, and some query should not."""
    for should_load, winner in ((True, "is never chosen"), (False, "is always chosen")):
        if not any(query.should_load is should_load for query in queries):
            value = "true" if should_load else "false"
            message = (
                f'{skill.path} has no usable trigger query with `"should_trigger": {value}`, '
                f"so a description that {winner} would look best. Add some to its trigger set."
            )
            raise UserError(" ".join([message, *warnings]))
