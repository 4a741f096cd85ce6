"""Prints the results of the commands that answer one question, such as `blame`, `eval` and `triggers`.

Each function prints the question, its answer, the evidence and the next step, and returns the exit status.
"""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from skilltrial.console import output, terminal
from skilltrial.engine.estimate import DryRun
from skilltrial.engine.scheduling.pool import INTERRUPTED
from skilltrial.errors import ExitCode
from skilltrial.paths import display_path
from skilltrial_core.analysis.calibration import Calibration
from skilltrial_core.analysis.evaluation import Evaluation
from skilltrial_core.records import codec
from skilltrial_core.records.verdicts import Verdict
from skilltrial_core.render import (
    answers,
    calibration_text,
    evaluation_text,
    formatting,
    results_text,
    triggers_page,
)
from skilltrial_core.render.results_text import TextLine
from skilltrial_core.render.summary import NextStep
from skilltrial_core.rules.triggers import TriggerResults

if TYPE_CHECKING:
    from skilltrial.app.questions.rounds import SavedAnswer

_HOW_TO_CUT = "Read the patch. To make its cuts, run this at the repository's root:"


def _show_answer(skill: str, question: str, answer: TextLine) -> None:
    terminal.show_section([TextLine(skill, "title")])
    terminal.show_section([TextLine(question, "heading"), TextLine(f"  {answer.text}", answer.style)])


def _show_next_step(text: str | None, command: str | None = None) -> None:
    if text:
        terminal.show_section(results_text.next_step_lines([NextStep(text, command)]))


def show_summary(skill: str, summary: answers.AnswerSummary, next_step: NextStep | None = None) -> None:
    """Print a question, its answer and the evidence. `next_step` replaces the summary's own."""
    _show_answer(skill, summary.question, TextLine(summary.answer, summary.tone))
    for table in summary.tables:
        terminal.show_paragraph(table.title, "heading")
        terminal.show_table(table.cells)
        terminal.show()
    for diff in summary.diffs:
        if diff.guilty:
            terminal.show_paragraph(diff.title, "heading")
            terminal.show(f"{diff.diff.rstrip()}\n")
    terminal.show_section(map(TextLine, summary.notes))
    if next_step:
        _show_next_step(next_step.text, next_step.command)
    else:
        _show_next_step(summary.next_step)


def show_investigation(outcome: "SavedAnswer | DryRun", *, as_json: bool) -> int:
    """Print the result of `compare`, `blame` or `ablate`."""
    if isinstance(outcome, DryRun):
        return output.show_dry_run(outcome, as_json=as_json)
    result = outcome.document
    for notice in result.inquiry.notices:
        terminal.warn(notice)
    apply_patch = f"git apply {shlex.quote(str(outcome.patch))}" if outcome.patch else None
    if as_json:
        terminal.show_json(codec.to_data(result))
        if apply_patch:
            terminal.say(f"{_HOW_TO_CUT} {apply_patch}")
    else:
        cut = NextStep(_HOW_TO_CUT, apply_patch) if apply_patch else None
        show_summary(result.skill, answers.summarize(result), cut)
        terminal.show(f"Spent: {formatting.describe_spend(result.inquiry.spent)}.", "detail")
    terminal.show_path("Report", display_path(outcome.page), as_json=as_json)
    return ExitCode.PASSED if result.complete else ExitCode.INCONCLUSIVE


def show_evaluation(evaluation: Evaluation, path: Path, *, as_json: bool) -> int:
    """Print the result of `eval`."""
    if as_json:
        terminal.show_json(codec.to_data(evaluation))
    else:
        _show_answer(
            evaluation.skill,
            f"Does the {evaluation.invocation.subject_kind.noun} help?",
            evaluation_text.answer(evaluation),
        )
        terminal.show_table(evaluation_text.rows(evaluation), has_header=False)
        terminal.show()
        if auto := evaluation.auto_invocation:
            output.show_auto_invocation(auto)
            _show_next_step(auto.advice)
    terminal.show_path("Saved", display_path(path), as_json=as_json)
    return ExitCode.PASSED if evaluation.complete else ExitCode.INCONCLUSIVE


def show_calibration(calibration: Calibration, path: Path, *, as_json: bool) -> int:
    """Print the result of `calibrate`."""
    if as_json:
        terminal.show_json(codec.to_data(calibration))
    else:
        _show_answer(
            calibration.skill, "How much of a result is noise?", calibration_text.answer(calibration)
        )
        terminal.show_table(calibration_text.rows(calibration), has_header=False)
        terminal.show()
        _show_next_step(calibration_text.next_step(calibration))
    terminal.show_path("Saved", display_path(path), as_json=as_json)
    return ExitCode.PASSED if calibration.complete else ExitCode.INCONCLUSIVE


def show_triggers(results: TriggerResults, path: Path, *, as_json: bool) -> int:
    """Print the result of `triggers`."""
    for arm in results.arms.values():
        for query in arm.queries:
            for cause in query.causes:
                terminal.warn(cause)
    if as_json:
        terminal.show_json(codec.to_data(results))
    else:
        _show_answer(results.skill, triggers_page.QUESTION, triggers_page.answer(results))
        for make_table in (
            triggers_page.rate_table,
            triggers_page.query_table,
            triggers_page.collision_table,
        ):
            if rows := make_table(results):
                terminal.show_table(rows)
                terminal.show()
        _show_next_step(triggers_page.next_step(results))
        terminal.show(f"The agent was {results.agent} on {results.model}.", "detail")
    terminal.show_path("Saved", display_path(path), as_json=as_json)

    if results.stopped == INTERRUPTED:
        return ExitCode.INTERRUPTED
    if results.verdict is Verdict.FAIL:
        return ExitCode.FAILED
    passed = results.verdict is Verdict.PASS and not results.stopped
    return ExitCode.PASSED if passed else ExitCode.INCONCLUSIVE
