"""Prints what `init` wrote, and its estimate."""

import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from skilltrial.authoring.report import (
    SESSION,
    CostEstimate,
    InitEstimate,
    InitReport,
    SavedCase,
    SkillReport,
)
from skilltrial.console import terminal
from skilltrial.errors import ExitCode
from skilltrial.sources.formats.table import OWN_FILE
from skilltrial_core.records import codec
from skilltrial_core.records.provenance import CaseSource, KeptAs
from skilltrial_core.render import formatting
from skilltrial_core.render.results_text import TextLine
from skilltrial_core.text import join_names, name_cases, plural


def show_report(report: InitReport, root: Path, *, as_json: bool) -> int:
    """Print what was written, and return the exit status. `root` is the repository's folder."""
    if as_json:
        terminal.show_json(codec.to_data(report))
    elif report.model is None:
        _show_written_files(report, root)
    else:
        for skill in report.skills:
            _show_drafted(skill, root)
        if report.cost_usd is not None:
            terminal.show_paragraph(f"Spent: {formatting.usd(report.cost_usd)}.", "detail")
    incomplete: dict[str, list[str]] = {}
    for skill in report.skills:
        if skill.incomplete:
            incomplete.setdefault(skill.incomplete, []).append(skill.skill)
    for reason, skills in incomplete.items():
        terminal.warn(reason, about=join_names(skills, 5))
    if report.interrupted:
        return ExitCode.INTERRUPTED
    return ExitCode.INCONCLUSIVE if incomplete else ExitCode.PASSED


def _show_written_files(report: InitReport, root: Path) -> None:
    """Print the paths of the files that were written without an author, and what to do next."""
    for skill in report.skills:
        for case in skill.kept:
            terminal.show(os.path.relpath(root / case.path / OWN_FILE))
        if skill.dockerfile:
            terminal.show(os.path.relpath(root / skill.dockerfile))
            terminal.say(
                "The Dockerfile installs what the skill uses. It is built as root, so read it first."
            )
        for line in skill.left_out:
            terminal.say(f"  {line}")
    if report.skills:
        terminal.say(_advice_without_author(report))


def _advice_without_author(report: InitReport) -> str:
    """Return what to do after `init` has written a starter case, a session's case or a Dockerfile."""
    check = f"`skilltrial check {_argument(report.skills[0])}`" if report.skill else "`skilltrial check`"
    if any(case.source == SESSION for skill in report.skills for case in skill.kept):
        return "Describe what went wrong in the case's rubric. Check it for secrets before you commit it."
    if report.cases:
        return (
            f"Replace the prompt with a real request, then run {check}. To have cases written for you, "
            "set ANTHROPIC_API_KEY, or pass --author-model SmolLM3-3B to use a local model."
        )
    if any(skill.dockerfile for skill in report.skills):
        return f"Run {check} to build it."
    return (
        "No Dockerfile was written. Either the cases already have one, "
        "or the skill uses no package that skilltrial knows."
    )


def _show_drafted(skill: SkillReport, root: Path) -> None:
    """Print one skill's kept and dropped cases, what they leave untested, and the next step."""
    if not (skill.kept or skill.dropped or skill.triggers):
        return
    terminal.show_section([TextLine(skill.skill, "title")])
    where = f" in {os.path.relpath((root / skill.kept[0].path).parent)}" if skill.kept else ""
    counts = (
        f"Kept {plural(len(skill.kept), 'case')}{where}, and dropped {plural(len(skill.dropped), 'draft')}."
    )
    repaired = f" The author corrected {plural(skill.repaired, 'faulty draft')}." if skill.repaired else ""
    terminal.show_section([TextLine(counts + repaired, "heading")])
    if skill.kept:
        terminal.show_table(
            [["kept", "source", "graded by", f"without the {skill.kind.noun}"], *map(_row, skill.kept)]
        )
        terminal.show()
    terminal.show_section(
        TextLine(f"Dropped {each.name} ({each.source}): {each.reason}") for each in skill.dropped
    )
    terminal.show_section(map(TextLine, _notes(skill, root)))
    if skill.kept:
        terminal.show_section(_next_step(skill))


def _row(case: SavedCase) -> list[str]:
    """Return the cells of one kept case."""
    passed = case.pilot_passed or 0
    trials = passed + (case.pilot_failed or 0)
    pilot = f"passed {passed} of {trials}" if trials else "not measured"
    if case.kept_as is KeptAs.GUARD:
        pilot += ", kept as a guard"
    source = f"{case.source}, overdoing" if case.overdoing else case.source
    return [case.name, source, " and ".join(case.graded_by), pilot]


def _notes(skill: SkillReport, root: Path) -> Iterator[str]:
    """Yield sentences about the other files that were written, and about what the cases cannot show."""
    kind = skill.kind.noun
    if skill.triggers_file:
        queries = plural(skill.triggers, "trigger query", "trigger queries")
        yield f"Wrote {queries} to {os.path.relpath(root / skill.triggers_file)}."
    if skill.dockerfile:
        yield f"Wrote {os.path.relpath(root / skill.dockerfile)}, which installs what the {kind} uses."
    if not skill.kept:
        return
    if sections := skill.unexercised_sections:
        noun = "section" if len(sections) == 1 else "sections"
        yield f"No case exercises the {noun} {join_names(f'`{name}`' for name in sections)}."
    sources = {case.source for case in skill.kept}
    if CaseSource.BODY in sources and CaseSource.DESCRIPTION not in sources:
        yield (
            f"No case from the description was kept, so these cases can show only that the {kind} does "
            "what it says."
        )
    if any(case.kept_as is KeptAs.HARD for case in skill.kept):
        yield f"The cases were chosen to be hard without the {kind}, so everyday tasks may gain less."
    elif any(case.kept_as is KeptAs.GUARD for case in skill.kept):
        yield f"No kept case failed without the {kind}, so this agent may not need the {kind}."
    drafted = [case for case in skill.kept if case.source != CaseSource.CONVERTED]
    if unmeasured := [
        case.name for case in drafted if case.kept_as is None and case.graded_by == ("rubric",)
    ]:
        yield f"No judge could grade the pilot of {name_cases(unmeasured)}."


def _next_step(skill: SkillReport) -> list[TextLine]:
    """Return the lines that give the command to run next, and what it will cost."""
    sentence = "A model wrote these cases, so read them. Then run the benchmark with the same agent and model"
    if estimate := skill.next_run:
        cost = "" if estimate.cost_usd_low is None else f" and cost {_cost([estimate])}"
        sentence += f". It will take {plural(estimate.runs, 'trial')}{cost}"
    return [TextLine(f"{sentence}:"), TextLine(f"  skilltrial run {_argument(skill)}", "command")]


def _argument(skill: SkillReport) -> str:
    """Return the argument that names a skill in a command."""
    return shlex.quote("./" if skill.path == "." else skill.skill)


def show_estimate(estimate: InitEstimate, *, as_json: bool) -> int:
    """Print the plan of a dry run, and return the exit status."""
    problems = [skill for skill in estimate.skills if skill.problem]
    for skill in problems:
        terminal.warn(f"No case can be written for {skill.skill}: {skill.problem}")
    if as_json:
        terminal.show_json(codec.to_data(estimate))
    else:
        if estimate.author:
            terminal.show(f"Plan for the author {estimate.author}:")
            terminal.show_table(_estimate_rows(estimate))
            terminal.show("These counts are upper limits. Work that is already stored is not paid for again.")
        for skill in estimate.skills:
            if skill.evals_to_convert:
                terminal.show(f"The author would also convert {join_names(skill.evals_to_convert, 5)}.")
            if not estimate.author:
                terminal.show(f"{skill.skill} would get the starter case, which is free.")
        terminal.show("Nothing was written.")
    return ExitCode.INCONCLUSIVE if problems else ExitCode.PASSED


def say_estimate(estimate: InitEstimate) -> None:
    """Print to stderr the estimate for drafting the cases of a whole repository."""
    skills = estimate.skills
    authors, pilots = [skill.author for skill in skills], [skill.pilot for skill in skills]
    terminal.say(f"These skills have no cases: {join_names((skill.skill for skill in skills), 10)}.")
    terminal.say(
        f"Estimate for {plural(len(skills), 'skill')}: up to {plural(_runs(authors), 'run')} of the author "
        f"and {plural(_runs(pilots), 'pilot trial')}. Cost: {_cost([*authors, *pilots])}."
    )


def _estimate_rows(estimate: InitEstimate) -> list[list[str]]:
    """Return a row for each skill, and one for all of them if there are several."""
    groups = [(skill.skill, [skill]) for skill in estimate.skills]
    if len(groups) > 1:
        groups.append(("all", list(estimate.skills)))
    rows = [["name", "cases", "drafts", "author runs", "author's cost", "pilot trials", "pilot's cost"]]
    for name, skills in groups:
        row = [name, str(sum(skill.cases for skill in skills)), str(sum(skill.drafts for skill in skills))]
        for part in ([skill.author for skill in skills], [skill.pilot for skill in skills]):
            row += [str(_runs(part)), _cost(part)]
        rows.append(row)
    return rows


def _runs(estimates: Sequence[CostEstimate]) -> int:
    """Return the total number of runs."""
    return sum(each.runs for each in estimates)


def _cost(estimates: Sequence[CostEstimate]) -> str:
    """Return the total cost as a range of dollars, or "unknown"."""
    if any(each.cost_usd_low is None for each in estimates):
        return "unknown"
    low = sum(each.cost_usd_low or 0 for each in estimates)
    high = sum(each.cost_usd_high or 0 for each in estimates)
    return f"${low:,.2f} to ${high:,.2f}"
