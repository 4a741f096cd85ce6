"""Lays out one skill's results as lines of text and a table, for the terminal and for JUnit."""

from collections.abc import Iterator, Sequence
from typing import Literal

from attrs import frozen

from skilltrial_core.analysis import case_sources
from skilltrial_core.records.bundle import REGRESSION
from skilltrial_core.records.regressions import Suspicion, SuspicionStatus
from skilltrial_core.records.results import CaseResult, Results
from skilltrial_core.records.subjects import SubjectKind
from skilltrial_core.records.verdicts import Verdict
from skilltrial_core.render import auto_invocation_text, evidence, formatting, summary
from skilltrial_core.render.evidence import MAX_LISTED
from skilltrial_core.render.summary import NextStep, Tone
from skilltrial_core.text import plural

_MAX_RUBRIC_ITEMS = 3  # of one lost case
_ASSERTION_LABELS = {Verdict.PASS: "held", Verdict.FAIL: "broke", Verdict.INCONCLUSIVE: "unknown"}


@frozen
class TextLine:
    """One paragraph of output. Its leading spaces are its indent, and a terminal may colour it by `style`."""

    text: str
    style: Tone | Literal["title", "heading", "command", "detail"] | None = None


def answer_lines(results: Results) -> list[TextLine]:
    """Return each question with its answer, its evidence and its badge."""
    if not results.badges:
        return [TextLine(results.headline or "No case was run.", "open")]
    lines = []
    for comparison in summary.summarize(results):
        lines += [
            TextLine(comparison.question, "heading"),
            TextLine(f"  {comparison.answer}", comparison.tone),
            TextLine(f"  {' '.join(comparison.evidence)}"),
            *(TextLine(f"  {sentence}") for sentence in comparison.sources),
            TextLine(f"  {' '.join((comparison.badge, *comparison.badge_notes))}"),
            TextLine(""),
        ]
    if auto := results.auto_invocation:
        lines += [
            TextLine(auto_invocation_text.QUESTION, "heading"),
            TextLine(f"  {auto.answer}", auto_invocation_text.tone(auto)),
            TextLine(""),
        ]
    if REGRESSION.name in results.badges or results.others:
        return lines[:-1]
    return [
        *lines,
        TextLine("Did the edit break it?", "heading"),
        TextLine(f"  {summary.NO_PREVIOUS_VERSION}"),
    ]


def suspicion_lines(results: Results) -> list[TextLine]:
    """Return the suspected regressions, each with its status and its evidence."""
    suspicions = evidence.listed_suspicions(results)
    kind = results.invocation.subject_kind
    lines = [line for suspicion in suspicions[:MAX_LISTED] for line in describe_suspicion(suspicion, kind)]
    return lines + [
        TextLine(text) for text in evidence.more_in_report(len(suspicions), "suspected regression")
    ]


def describe_suspicion(suspicion: Suspicion, kind: SubjectKind) -> list[TextLine]:
    """Return one suspected regression: its title and status, and below them the evidence."""
    title = f"{evidence.suspicion_title(suspicion, kind)}: {suspicion.status}"
    lines = [
        TextLine(title, "bad" if suspicion.status is SuspicionStatus.CONFIRMED else "heading"),
        TextLine(f"  {suspicion.text}"),
    ]
    if suspicion.output:
        lines.append(TextLine(f"  In trial {suspicion.trial} the assertion printed: {suspicion.output}"))
    return lines


def rubric_lines(results: Results) -> list[TextLine]:
    """Return the rubric items that fell, that no arm ever meets, and that rose."""
    shown, left_out = evidence.first_rubric_lines(results)
    texts = [
        f"{line.label} {line.counts} ({', '.join(line.cases)}{line.more_cases}): {line.text}"
        for line in shown
    ]
    return [TextLine(text) for text in texts + left_out]


def lost_case_lines(results: Results) -> list[TextLine]:
    """Return the lost cases, and the cases in which the judge could not see all of the work."""
    lost = evidence.lost_cases(results)
    lines = [line for case in lost[:MAX_LISTED] for line in _describe_lost_case(case)]
    lines += map(TextLine, evidence.more_in_report(len(lost), "lost case"))
    unseen = list(evidence.unseen_work(results).items())
    lines += [TextLine(f"Case `{case}`: {text}") for case, text in unseen[:MAX_LISTED]]
    lines += map(TextLine, evidence.more_in_report(len(unseen), "such case"))
    return lines


def _describe_lost_case(lost: evidence.LostCase) -> Iterator[TextLine]:
    """Yield the lines that show a lost case's prompt, its rubric items and why it lost."""
    yield TextLine(f"Case `{lost.case}` {lost.score} to `{lost.baseline}`.", "heading")
    if lost.prompt:
        yield TextLine(f"  Prompt: {lost.prompt}")
    for text, counts in lost.rubric_items[:_MAX_RUBRIC_ITEMS]:
        yield TextLine(f"  Rubric item {counts}: {text}")
    if left_out := len(lost.rubric_items[_MAX_RUBRIC_ITEMS:]):
        yield TextLine(f"  The report has {plural(left_out, 'more rubric item')}.")
    if lost.reason:
        yield TextLine(f"  {lost.reason}: {lost.quote}" if lost.quote else f"  {lost.reason}.")


def next_step_lines(steps: Sequence[NextStep]) -> list[TextLine]:
    """Return the next steps under a heading. Each command has a line of its own, so that it can be copied."""
    lines = []
    for step in steps:
        lines.append(TextLine(f"  {step.text}"))
        if step.command:
            lines.append(TextLine(f"    {step.command}", "command"))
    return [TextLine("What to do next", "heading"), *lines] if lines else []


def case_table(results: Results) -> list[list[str]]:
    """Return a header row, and then a row for each case with its verdict in each comparison."""
    names = [name for name, verdict in results.verdicts.items() if verdict is not Verdict.NOT_APPLICABLE]
    assertions = summary.assertion_columns(results)
    rows = [["case", *(f"{name} ({formatting.TALLY_HEADING})" for name in names), *assertions]]
    for index, case in enumerate(results.cases):
        verdicts = [_verdict_cell(results, case, name) for name in names]
        held = [_ASSERTION_LABELS.get(column[index], "-") for column in assertions.values()]
        rows.append([case.name, *verdicts, *held])
    sources = [case_sources.label(case.provenance) for case in results.cases]
    if any(sources):
        return [[*row, source or "-"] for row, source in zip(rows, ["source", *sources], strict=True)]
    return rows


def _verdict_cell(results: Results, case: CaseResult, name: str) -> str:
    """Return the table cell with one case's verdict and counts in the comparison `name`."""
    compared = case.comparisons[name]
    cell = f"{formatting.case_verdict(compared)} {formatting.short_tally(compared.tally)}"
    if compared.confirmation:
        return f"{cell} ({compared.confirmation.decision})"
    if note := summary.describe_constant_case(results, case, name):
        return f"{cell} ({note})"
    return cell
