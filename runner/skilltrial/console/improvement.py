"""Prints the result of `skilltrial improve`."""

from pathlib import Path

from attrs import evolve

from skilltrial.console import terminal
from skilltrial.console.answers import show_summary
from skilltrial.errors import ExitCode
from skilltrial.paths import display_path
from skilltrial_core.records import codec
from skilltrial_core.records.improvement import ImproveResult
from skilltrial_core.render import formatting, improvement_text
from skilltrial_core.render.summary import NextStep

_HOW_TO_APPLY = "Read the patch. To apply it, run this at the repository's root:"


def show_improvement(result: ImproveResult, page: Path, *, as_json: bool) -> int:
    """Print the answer, what was tried and the next step, and return the exit status.

    The JSON leaves out the example trials, which hold whole transcripts. The saved document has them.
    """
    for notice in result.inquiry.notices:
        terminal.warn(notice)
    summary = improvement_text.summarize(result)
    if as_json:
        terminal.show_json(codec.to_data(evolve(result, examples=())))
        terminal.say(" ".join(filter(None, [summary.answer, summary.next_step])))
    else:
        apply_patch = None
        if result.patch and not result.applied:
            apply_patch = NextStep(_HOW_TO_APPLY, improvement_text.git_apply(result.patch))
        show_summary(result.skill, summary, apply_patch)
        spent = f"Spent on trials: {formatting.describe_spend(result.inquiry.spent)}."
        if result.drafts:
            spent += f" Spent on the author: {formatting.describe_spend(result.author)}."
        terminal.show(spent, "detail")
    terminal.show_path("Report", display_path(page), as_json=as_json)
    return ExitCode.PASSED if result.complete else ExitCode.INCONCLUSIVE
