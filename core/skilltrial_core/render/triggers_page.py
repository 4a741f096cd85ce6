"""Renders the result of `skilltrial triggers`: whether the agent loads a skill when it should."""

import shlex

from skilltrial_core.records.bundle import NEW
from skilltrial_core.records.verdicts import Verdict
from skilltrial_core.render import formatting
from skilltrial_core.render.results_text import TextLine
from skilltrial_core.render.templating import render_template
from skilltrial_core.rules.triggers import TriggerQueryResult, TriggerRate, TriggerResults
from skilltrial_core.text import plural, shorten

QUESTION = "Does the agent load the skill when it should?"

_MAX_QUERY_CHARS = 70  # in the terminal


def html(results: TriggerResults) -> str:
    """Return the result as an HTML page."""
    return render_template(
        "triggers.html",
        results=results,
        question=QUESTION,
        answer=answer(results),
        next_step=next_step(results),
        rates=rate_table(results),
        queries=_queries_across_arms(results),
        collisions=collision_table(results),
        describe_loads=_describe_loads,
    )


def answer(results: TriggerResults) -> TextLine:
    """Return whether the working tree's version is loaded for the right queries, and for no others."""
    queries = results.arms[NEW].queries
    if results.verdict is Verdict.PASS:
        count = f"{len(queries):,} of {plural(len(queries), 'query', 'queries')}"
        return TextLine(f"The agent loads the skill when it should, and only then: {count} pass.", "good")
    if results.verdict is not Verdict.FAIL:
        undecided = plural(
            sum(query.verdict is Verdict.INCONCLUSIVE for query in queries), "query", "queries"
        )
        return TextLine(f"It is not yet known: {undecided} could not be decided because of errors.", "open")
    mistakes = []
    if missed := _count_wrong(results, should_trigger=True):
        total = plural(results.arms[NEW].should_trigger.queries, "query", "queries")
        mistakes.append(f"does not load the skill for {missed:,} of the {total} where it should")
    if unwanted := _count_wrong(results, should_trigger=False):
        total = plural(results.arms[NEW].should_not_trigger.queries, "query", "queries")
        mistakes.append(f"loads the skill for {unwanted:,} of the {total} where it should not")
    return TextLine(f"The agent {', and '.join(mistakes)}.", "bad")


def _count_wrong(results: TriggerResults, *, should_trigger: bool) -> int:
    queries = results.arms[NEW].queries
    return sum(query.verdict is Verdict.FAIL and query.should_trigger == should_trigger for query in queries)


def next_step(results: TriggerResults) -> str | None:
    """Return what to do about a failed or undecided result."""
    if results.verdict is Verdict.FAIL:
        return (
            "The agent chooses a skill by its `description`. Edit that and run again, or search for a better "
            f"one with `skilltrial improve {shlex.quote(results.path)} --target description`."
        )
    if results.verdict is Verdict.INCONCLUSIVE:
        return "Fix the cause of the errors, and run again."
    return None


def query_table(results: TriggerResults) -> list[list[str]]:
    """Return a header row, and then a row for each query with its result on each arm."""
    rows = [["query", "should load", *results.arms]]
    for by_arm in _queries_across_arms(results):
        cells = [_query_cell(query, name_skills=results.installed > 1) for query in by_arm]
        should_load = "yes" if by_arm[0].should_trigger else "no"
        rows.append([shorten(by_arm[0].query, _MAX_QUERY_CHARS), should_load, *cells])
    return rows


def _queries_across_arms(results: TriggerResults) -> list[tuple[TriggerQueryResult, ...]]:
    return list(zip(*(arm.queries for arm in results.arms.values()), strict=True))


def _query_cell(query: TriggerQueryResult, *, name_skills: bool) -> str:
    """Return the table cell that says how often one query loaded the skill."""
    cell = f"{query.verdict}, loaded in {query.triggered} of {query.runs}"
    if name_skills:
        return f"{cell}; first: {_describe_loads(query)}"
    return f"{cell}, {plural(query.errors, 'error')}" if query.errors else cell


def _describe_loads(query: TriggerQueryResult) -> str:
    """Return in how many runs each skill was loaded first, as in "pdf (2), no skill (1)"."""
    no_skill = query.runs - query.errors - sum(query.taken_by.values())
    counts = [*query.taken_by.items(), ("no skill", no_skill), ("error", query.errors)]
    return ", ".join(f"{name} ({count})" for name, count in counts if count)


def rate_table(results: TriggerResults) -> list[list[str]]:
    """Return a header row, and then a row for each arm with how often the skill was loaded."""
    rows = [["arm", "loaded when it should", "loaded when it should not", "errors"]]
    for name, arm in results.arms.items():
        errors = arm.should_trigger.errors + arm.should_not_trigger.errors
        rows.append([name, _rate_cell(arm.should_trigger), _rate_cell(arm.should_not_trigger), str(errors)])
    return rows


def _rate_cell(rate: TriggerRate) -> str:
    if rate.rate is None:
        return "n/a"
    return f"{formatting.percent(rate.rate)} ({rate.triggered} of {plural(rate.runs - rate.errors, 'run')})"


def collision_table(results: TriggerResults) -> list[list[str]]:
    """Return a table of the other skills that were loaded first for this skill's queries, or no rows."""
    wanted_by_arm = [
        [query for query in arm.queries if query.should_trigger] for arm in results.arms.values()
    ]
    loaded = {name for queries in wanted_by_arm for query in queries for name in query.taken_by}

    def describe_share(name: str, queries: list[TriggerQueryResult]) -> str:
        taken = sum(query.taken_by.get(name, 0) for query in queries)
        return f"{taken} of {plural(sum(query.runs - query.errors for query in queries), 'run')}"

    rows = [
        [name, *(describe_share(name, queries) for queries in wanted_by_arm)]
        for name in sorted(loaded - {results.skill})
    ]
    return [["loaded instead of this skill", *results.arms], *rows] if rows else []
