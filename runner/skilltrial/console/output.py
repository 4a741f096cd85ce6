"""Prints the results of `run`, `regrade`, `merge`, `render` and `review`, and the plan of a dry run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from skilltrial.console import terminal
from skilltrial.errors import ExitCode
from skilltrial.paths import display_path
from skilltrial_core.analysis.leaderboard import BadgeCell, Leaderboard, LeaderboardRow
from skilltrial_core.records import codec
from skilltrial_core.records.auto_invocation import AutoInvocationResult
from skilltrial_core.records.bundle import Invocation
from skilltrial_core.records.results import BatchResults, Results
from skilltrial_core.records.verdicts import Verdict
from skilltrial_core.render import (
    auto_invocation_text,
    formatting,
    leaderboard_page,
    results_text,
    review_page,
    summary,
)
from skilltrial_core.render.results_text import TextLine

if TYPE_CHECKING:
    from skilltrial.app.commands.review import ReviewOutcome
    from skilltrial.app.run_results import RunResults
    from skilltrial.engine.estimate import DryRun, SkillPlan


def show_runs(runs: "RunResults", *, as_json: bool) -> None:
    """Print the warnings, the results of each skill, and where the reports are."""
    warn_of_notices(list(runs))
    if as_json:
        terminal.show_json(codec.to_data(BatchResults(skills=tuple(runs), unrun=runs.unrun)))
    else:
        for results in runs:
            show_results(results)
        for skill in runs.unrun:
            terminal.show_section([TextLine(f"{skill.key}: could not be run: {skill.reason}", "open")])
    for page in runs.pages:
        terminal.show_path("Report", display_path(page), as_json=as_json)
    if runs.interrupted:
        terminal.say("Interrupted. The finished trials are stored, so the same command resumes the run.")


def warn_of_notices(skills: Sequence[Results]) -> None:
    """Print each notice once. One that applies to only some of the skills starts with their names."""
    names_by_text: dict[str, list[str]] = {}
    for results in skills:
        for notice in summary.notices_to_show(results):
            names_by_text.setdefault(notice.text, []).append(results.key or results.skill)
    for text, names in names_by_text.items():
        terminal.warn(text, about=None if len(names) >= len(skills) else ", ".join(names))


def show_results(results: Results) -> None:
    """Print one skill's answers, then the evidence, then the next steps."""
    terminal.show_section([TextLine(results.key or results.skill, "title")])
    terminal.show_section(results_text.answer_lines(results))
    if results.auto_invocation:
        show_auto_invocation(results.auto_invocation)
    if results.cases:
        terminal.show_table(results_text.case_table(results))
        terminal.show_section([TextLine(summary.describe_pass_rules(results), "detail")])
    terminal.show_section(results_text.suspicion_lines(results))
    terminal.show_section(results_text.rubric_lines(results))
    terminal.show_section(results_text.lost_case_lines(results))
    terminal.show_section(map(TextLine, review_page.agreement_lines(results)))
    terminal.show_section(results_text.next_step_lines(summary.next_steps(results)))
    if base := formatting.describe_base(results):
        terminal.show_paragraph(f"Base: {base}", "detail")
    terminal.show_section([TextLine(formatting.describe_spending(results), "detail")])


def show_auto_invocation(auto: AutoInvocationResult) -> None:
    """Print the tables of a run with --invoke auto."""
    for table in auto_invocation_text.tables(auto):
        terminal.show_paragraph(table.title, "heading")
        terminal.show_table(table.rows)
        if table.note:
            terminal.show_paragraph(table.note, "detail")
        terminal.show()


def show_leaderboard(board: Leaderboard) -> None:
    """Print a row for each skill with its two short answers."""

    def describe(cell: BadgeCell | None, row: LeaderboardRow) -> str:
        if cell is None or cell.verdict is Verdict.NOT_APPLICABLE:
            return "not compared"
        badge = leaderboard_page.badge_label(cell, row)
        return f"{summary.short_answer(cell.finding_text)} ({badge})" if cell.finding_text else badge

    def name(row: LeaderboardRow) -> str:
        label = leaderboard_page.invocation_label(row)
        return f"{row.skill} ({label})" if label else row.skill

    rows = [[name(row), describe(row.efficacy, row), describe(row.regression, row)] for row in board.rows]
    terminal.show_section([TextLine(leaderboard_page.describe_skills(board.rows), "heading")])
    heading = leaderboard_page.name_heading(board.rows).lower()
    terminal.show_table([[heading, "does it help?", "did the edit break it?"], *rows])


def show_review(review: "ReviewOutcome", *, as_json: bool) -> None:
    """Print how well the judge agrees with the user's labels, and where the labels and reports are."""
    for page, results in review.reports.items():
        for line in review_page.agreement_lines(results) or ["No pair of this run is labelled."]:
            if as_json:
                terminal.say(line)
            else:
                terminal.show_paragraph(line)
        terminal.show_path("Report", display_path(page), as_json=as_json)
    if review.labels.exists():
        terminal.show_path("Labels", display_path(review.labels), as_json=as_json)
    if as_json:
        terminal.show_json(codec.to_data(BatchResults(skills=tuple(review.reports.values()))))


def show_dry_run(plan: "DryRun", *, as_json: bool) -> int:
    """Print what a run would do and cost, and return the exit status."""
    for skill in plan.unrun:
        terminal.warn(f"{skill.skill} cannot be run: {skill.reason}")
    if as_json:
        terminal.show_json(codec.to_data(plan))
    elif plan.skills:
        _show_plan(plan)
    return ExitCode.INCONCLUSIVE if plan.unrun else ExitCode.PASSED


def _show_plan(plan: "DryRun") -> None:
    """Print the trials, judge calls and cost that a dry run has planned."""
    skills = plan.skills
    rows = [["name", "arms", "cases", "trials to run", "reused", "judge calls", "cost"]]
    rows += [[skill.skill, str(len(skill.arms)), *_plan_totals([skill])] for skill in skills]
    if len(skills) > 1:
        rows.append(["all", "", *_plan_totals(skills)])
    terminal.show(f"Plan for agent {plan.agent}, model {plan.model or 'none'}, judge {plan.judge or 'none'}:")
    terminal.show_table(rows)
    if plan.invocation is Invocation.AUTO:
        terminal.show("With --invoke auto, the agent decides whether to load the skill. No trial is forced.")
    if calls := sum(skill.user_calls for skill in skills):
        terminal.show(f"The cost includes up to {calls:,} calls in which the judge's model plays the user.")
    if loading := sum(skill.loading_trials for skill in skills):
        terminal.show(f"Of the trials to run, {loading:,} only test whether the agent still loads the skill.")
    if fewest := [skill.fewest_trials_to_run for skill in skills if skill.fewest_trials_to_run is not None]:
        terminal.show(f"These counts are a maximum: --quick may stop after as few as {sum(fewest):,} trials.")
    if extra := sum(skill.confirmation_trials for skill in skills):
        terminal.show(f"Testing suspected regressions would need at most {extra:,} more trials.")
    terminal.show("Nothing was run.")


def _plan_totals(skills: Sequence["SkillPlan"]) -> list[str]:
    """Return the cells for the cases, trials, reused trials, judge calls and cost of these skills."""
    counts = [
        sum(skill.cases for skill in skills),
        sum(skill.trials_to_run for skill in skills),
        sum(skill.trials_reused for skill in skills),
        sum(skill.judge_calls for skill in skills),
    ]
    if any(skill.cost_usd_low is None for skill in skills):
        return [*map(str, counts), "unknown"]
    low = sum(skill.cost_usd_low or 0 for skill in skills)
    high = sum(skill.cost_usd_high or 0 for skill in skills)
    return [*map(str, counts), f"${low:,.2f} to ${high:,.2f}"]
