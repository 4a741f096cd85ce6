"""Summarizes the results of `compare`, `blame` and `ablate`, in one form for the terminal and the page.

Each summary has a question, its answer, tables of evidence, notes and a next step.
"""

from collections.abc import Callable, Iterable, Sequence

from attrs import frozen

from skilltrial_core.analysis.finding_messages import describe_tally
from skilltrial_core.records.answers import (
    AblateResult,
    BlameConclusion,
    BlameResult,
    CompareResult,
    CompareRow,
    HunkResult,
    KeptBecause,
    PartFinding,
    PartResult,
    Placement,
)
from skilltrial_core.records.results import ConfirmationResult
from skilltrial_core.records.verdicts import Finding, Tally
from skilltrial_core.render import formatting, placement_text, templating
from skilltrial_core.render.formatting import TALLY_HEADING, short_tally
from skilltrial_core.render.summary import Tone
from skilltrial_core.text import join_names, name_cases, plural, shorten

_MAX_CHANGE_CHARS = 48
# The CSS class of each finding in a table. Any other finding is grey.
_FINDING_CLASSES = {
    "better": "better",
    "needed": "better",
    "worse": "worse",
    "harmful": "worse",
    "guilty": "worse",
    "inconclusive": "inconclusive",
    "no-signal": "inconclusive",
}


@frozen
class AnswerTable:
    """A table of evidence. The first cell of a row is its name, and the second is its finding."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    @property
    def cells(self) -> list[list[str]]:
        """Return the header and the rows, without the columns that are empty in every row."""
        columns = [column for column in zip(self.header, *self.rows, strict=True) if any(column[1:])]
        return [[cell or "-" for cell in row] for row in zip(*columns, strict=True)]


@frozen
class AnswerDiff:
    """A hunk or a patch to show. A `guilty` hunk causes the regression."""

    title: str
    diff: str
    guilty: bool = False


@frozen(kw_only=True)
class AnswerSummary:
    """All that a reader is told. The page draws a bar for each named tally in `bars`."""

    question: str
    answer: str
    tone: Tone
    chart_title: str
    bars: Sequence[tuple[str, Tally]]
    tables: Sequence[AnswerTable]
    notes: Sequence[str]
    diffs: Sequence[AnswerDiff] = ()
    next_step: str | None = None


def summarize(result: CompareResult | BlameResult | AblateResult) -> AnswerSummary:
    """Return the summary of a result of `compare`, `blame` or `ablate`."""
    if isinstance(result, BlameResult):
        return _summarize_blame(result)
    if isinstance(result, AblateResult):
        return _summarize_ablation(result)
    if result.placement:
        return _summarize_placement(result.placement, result.comparisons[0])
    has_drafts = result.comparisons[0].draft is not None
    return _summarize_drafts(result) if has_drafts else _summarize_models(result)


def html(result: CompareResult | BlameResult | AblateResult) -> str:
    """Return a result of `compare`, `blame` or `ablate` as an HTML page."""
    has_one_solver = not isinstance(result, CompareResult) or _count_solvers(result) == 1
    return templating.render_template(
        "answer.html",
        result=result,
        page=summarize(result),
        finding_classes=_FINDING_CLASSES,
        has_one_solver=has_one_solver,
    )


def _describe_fresh_trials(test: ConfirmationResult | None) -> str:
    return f"{short_tally(test.tally)}, {test.decision}" if test else ""


# compare

_FIGURE_HEADINGS = (TALLY_HEADING, "trials that pass", "cost per trial", "tokens per trial")
_MODEL_ANSWERS = {
    Finding.BETTER: "The {noun} helps on {solvers}.",
    Finding.WORSE: "The {noun} makes results worse on {solvers}.",
    Finding.NO_DIFFERENCE: "No difference was seen on {solvers}.",
    Finding.NO_SIGNAL: "This run cannot tell whether the {noun} helps on {solvers}.",
    Finding.INCONCLUSIVE: "Because of errors, it is not yet known whether the {noun} helps on {solvers}.",
}


def _count_solvers(result: CompareResult) -> int:
    return len({(row.agent, row.model) for row in result.comparisons})


def _solver_name(result: CompareResult, agent: str, model: str | None) -> str:
    """Return a model's name, with its agent if the result compares several agents."""
    several_agents = len({row.agent for row in result.comparisons}) > 1
    if model and several_agents:
        return f"{model} ({agent})"
    return model or agent


def _figures(row: CompareRow) -> list[str]:
    """Return the cells under `_FIGURE_HEADINGS`. Each has the subject's figure, and then the baseline's."""

    def both(format_value: Callable[[float], str], *values: float | None) -> str:
        if all(value is None for value in values):
            return ""
        return " vs ".join("-" if value is None else format_value(value) for value in values)

    return [
        short_tally(row.tally),
        both(formatting.percent, row.subject.success_rate, row.baseline.success_rate),
        both(formatting.usd, row.subject.trial_cost_usd, row.baseline.trial_cost_usd),
        both(formatting.count, row.subject.trial_tokens, row.baseline.trial_tokens),
    ]


def _notes_on_rows(named_rows: Iterable[tuple[str, CompareRow]]) -> list[str]:
    """Return the notes below a comparison table, each starting with its row's name."""
    notes = []
    for name, row in named_rows:
        if row.reason:
            notes.append(f"{name}: {row.reason}")
        if row.hard_assertion is False and not row.broken_assertions:
            notes.append(f"{name}: A hard assertion broke.")
        if row.lost_cases and row.finding is Finding.BETTER:
            notes.append(f"{name}: It is better overall, but did worse in {name_cases(row.lost_cases)}.")
    return notes


def _summarize_drafts(result: CompareResult) -> AnswerSummary:
    """Summarize a `compare` run of drafts against the working tree."""

    def row_name(row: CompareRow) -> str:
        if _count_solvers(result) > 1:
            return f"{row.draft} on {_solver_name(result, row.agent, row.model)}"
        return str(row.draft)

    named_rows = [(row_name(row), row) for row in result.comparisons]
    winners = {name: row for name, row in named_rows if row.winner}
    tone: Tone
    next_step = None
    if winners:
        answer, tone = f"Fresh trials confirmed that {join_names(winners)} beat the working tree.", "good"
        if any(row.hard_assertion is False for row in winners.values()):
            answer += " A hard assertion broke, as it does on the working tree."
        next_step = "Put the winning draft in your working tree, and check it with `skilltrial run`."
    elif not result.complete:
        answer, tone = "It is not yet known which draft is best: some results are missing.", "open"
        next_step = "Run the same command again to finish."
    elif all(row.finding is Finding.NO_SIGNAL for row in result.comparisons):
        answer, tone = "This run cannot tell which draft is best.", "open"
    else:
        answer, tone = "No draft was shown to beat the working tree.", "neutral"

    notes = _notes_on_rows(named_rows)
    if any(row.finding is Finding.BETTER and not row.winner for row in result.comparisons):
        notes.append(
            "Of the drafts that beat the working tree, the winner has the largest lead. "
            "Drafts are not tested against each other."
        )
    bars = []
    for name, row in named_rows:
        bars.append((name, row.tally))
        if row.confirmation:
            bars.append((f"{name}, fresh trials", row.confirmation.tally))
    table = AnswerTable(
        "Each draft against the working tree",
        ("draft", "finding", *_FIGURE_HEADINGS, "fresh trials"),
        [
            [name, row.finding, *_figures(row), _describe_fresh_trials(row.confirmation)]
            for name, row in named_rows
        ],
    )
    return AnswerSummary(
        question="Which draft is best?",
        answer=answer,
        tone=tone,
        chart_title="Pairs against the working tree",
        bars=bars,
        tables=[table],
        notes=notes,
        next_step=next_step,
    )


def _summarize_placement(placement: Placement, moved: CompareRow) -> AnswerSummary:
    """Summarize a `compare --move-to` run. `moved` compares the instruction file with the skill."""
    file = placement.file
    answer, tone, next_step = placement_text.answer(placement, moved)
    bars = [
        ("the skill against no text", placement.as_skill.tally),
        (f"{file} against no text", placement.in_file.tally),
        (f"{file} against the skill", moved.tally),
    ]
    if moved.confirmation:
        bars.append((f"{file} against the skill, fresh trials", moved.confirmation.tally))
    against_skill = [
        f"in {file}",
        moved.finding,
        short_tally(moved.tally),
        _describe_fresh_trials(moved.confirmation),
    ]
    return AnswerSummary(
        question=f"Should this be a skill, or go in {file}?",
        answer=answer,
        tone=tone,
        chart_title="Pairs",
        bars=bars,
        tables=[
            AnswerTable(
                "Each place against no text", placement_text.HEADINGS, placement_text.rows(placement)
            ),
            AnswerTable(
                f"{file} against the skill",
                ("the text is", "finding", TALLY_HEADING, "fresh trials"),
                [against_skill],
            ),
        ],
        notes=[*_notes_on_rows([(f"In {file}", moved)]), placement_text.cost_note(placement)],
        next_step=next_step,
    )


def _summarize_models(result: CompareResult) -> AnswerSummary:
    """Summarize a `compare` run of one skill on several agents or models."""
    noun = result.inquiry.invocation.subject_kind.noun
    named_rows = [(_solver_name(result, row.agent, row.model), row) for row in result.comparisons]
    across = []
    for row in result.across:
        with_skill = _solver_name(result, row.agent, row.model)
        without = _solver_name(result, row.baseline_agent, row.baseline_model)
        across.append((f"{with_skill} with it, {without} without", row))

    sentences = []
    for finding, sentence in _MODEL_ANSWERS.items():
        if names := [name for name, row in named_rows if row.finding is finding]:
            sentences.append(sentence.format(noun=noun, solvers=join_names(names)))
    findings = {row.finding for row in result.comparisons}
    tone: Tone = "neutral"
    if not result.complete:
        tone = "open"
    elif findings == {Finding.BETTER}:
        tone = "good"
    elif Finding.WORSE in findings:
        tone = "bad"

    tables = [_model_table(f"With the {noun} against without it", "run on", named_rows)]
    if across:
        tables.append(
            _model_table(f"One model with the {noun} against another model without it", "run on", across)
        )
    notes = _notes_on_rows(named_rows)
    if any(row.success_delta_points for row in result.comparisons):
        notes.append(
            "The finding is about the cases that ran. The interval is the gain to expect on other cases like "
            "them, so it can include zero when the finding is `better`."
        )
    next_step = None
    if any(row.finding is Finding.NO_DIFFERENCE for _, row in named_rows + across):
        next_step = "`no-difference` means that none was seen. Raise `--trials` to detect a smaller one."
    return AnswerSummary(
        question=f"Where does the {noun} help?",
        answer=" ".join(sentences),
        tone=tone,
        chart_title=f"Pairs of the {noun} against no {noun}",
        bars=[(name, row.tally) for name, row in named_rows + across],
        tables=tables,
        notes=notes,
        next_step=next_step,
    )


def _model_table(title: str, first_heading: str, named_rows: Sequence[tuple[str, CompareRow]]) -> AnswerTable:
    """Return a table with the finding, the figures and the gain for each agent and model."""
    rows = []
    for name, row in named_rows:
        gain = row.success_delta_points
        gain_cell = f"{gain.estimate:+z.0f} ({gain.low:+z.0f} to {gain.high:+z.0f})" if gain else ""
        rows.append([name, row.finding, *_figures(row), gain_cell])
    return AnswerTable(
        title, (first_heading, "finding", *_FIGURE_HEADINGS, "points gained (95% interval)"), rows
    )


# blame

_BLAME_ANSWERS: dict[BlameConclusion, tuple[str, Tone, str | None]] = {
    BlameConclusion.FOUND: (
        "The regression in {cases} comes from {hunks}. Reverting {them} fixed the regression.",
        "bad",
        "Revert or rewrite {hunks}, and check the result with `skilltrial run`.",
    ),
    BlameConclusion.PARTLY: (
        "Part of the regression in {cases} comes from {hunks}. Reverting {them} may not fix all of it.",
        "bad",
        "Revert or rewrite {hunks}, and run `skilltrial blame` again.",
    ),
    BlameConclusion.NO_REGRESSION: (
        "There is nothing to blame: no case lost pairs or broke a hard assertion.",
        "neutral",
        None,
    ),
    BlameConclusion.NOT_REPRODUCED: (
        "No hunk is blamed: the losses in {cases} did not happen again on fresh trials.",
        "neutral",
        None,
    ),
    BlameConclusion.CANNOT_TELL: (
        "This run cannot tell which hunk is to blame: fresh trials confirmed none.",
        "open",
        None,
    ),
}


def _location(hunk: HunkResult) -> str:
    return f"{hunk.file}:{hunk.line}" if hunk.line else hunk.file


def _first_changed_line(hunk: HunkResult) -> str:
    """Return the hunk's first added line, or its first removed line if it adds nothing."""
    lines = hunk.diff.splitlines()
    if not hunk.line:
        lines = lines[2:]  # the diff of a whole file starts with its two header lines
    for sign in "+-":
        for line in lines:
            if line.startswith(sign) and line[1:].strip():
                return shorten(line, _MAX_CHANGE_CHARS)
    return ""


def _summarize_blame(result: BlameResult) -> AnswerSummary:
    """Summarize a `blame` run: which hunks of the edit caused the regression."""
    rows, notes, diffs, guilty = [], [], [], []
    bars = [("the edit against the previous version", result.edit)]
    for number, hunk in enumerate(result.hunks, 1):
        finding = "guilty" if hunk.guilty else "not blamed"
        rows.append(
            [
                f"{number}  {_location(hunk)}",
                finding,
                _describe_fresh_trials(hunk.test),
                _first_changed_line(hunk),
            ]
        )
        diffs.append(AnswerDiff(f"Hunk {number}, {_location(hunk)}", hunk.diff, hunk.guilty))
        if hunk.guilty:
            guilty.append(f"hunk {number} ({_location(hunk)})")
        if hunk.test:
            bars.append((f"the edit without hunk {number} against the whole edit", hunk.test.tally))
        notes += [
            f"Hunks {number} and {other} do harm only when both are present, so revert either one."
            for other in hunk.only_with
            if number < other
        ]
        if hunk.assertion_of:
            notes.append(
                f"Hunk {number} {'breaks' if hunk.guilty else 'was tested on'} the hard assertion of "
                f"{name_cases([hunk.assertion_of])}. Only that assertion decided the pairs of its test."
            )
    if result.mended:
        bars.append(("the edit without the guilty hunks against the previous version", result.mended))
        notes.append(
            f"Without the guilty hunks, the edit had {describe_tally(result.mended)} "
            "against the previous version."
        )

    answer, tone, next_step = _BLAME_ANSWERS[result.conclusion]
    names = {
        "cases": name_cases(result.cases),
        "hunks": join_names(guilty),
        "them": "it" if len(guilty) == 1 else "them",
    }
    header = ("hunk", "finding", f"when reverted ({TALLY_HEADING})", "first changed line")
    return AnswerSummary(
        question="Which part of the edit broke it?",
        answer=answer.format(**names),
        tone=tone,
        chart_title="Pairs in the cases that lost" if result.cases else "Pairs",
        bars=bars,
        tables=[AnswerTable("The hunks of the edit", header, rows)],
        notes=notes,
        diffs=sorted(diffs, key=lambda diff: not diff.guilty),
        next_step=next_step.format(**names) if next_step else None,
    )


# ablate

_WHY_KEPT = {
    KeptBecause.NOT_OWN: "Kept, because the patch changes only the {noun}'s own regular files: {parts}.",
    KeptBecause.CASES_INSENSITIVE: (
        "Kept, because no case was shown to do worse without the {noun}'s text: {parts}. "
        "Add a case that fails without the {noun}."
    ),
    KeptBecause.JUDGE_BLIND: "Kept, because the judge could not see or judge the work in some case: {parts}.",
    KeptBecause.NOT_OPENED: (
        "Kept, because no trial of a case that depends on the {noun} was seen to open the file: {parts}."
    ),
    KeptBecause.DID_NOT_HOLD: (
        "Kept, because the {noun} may do worse if these are removed along with the other parts: {parts}."
    ),
}


def _why_kept(part: PartResult) -> KeptBecause | None:
    """Return why a part stays in the skill although it was not shown to be needed."""
    if part.cut or not part.finding.allows_a_cut:
        return None
    return part.kept_because or KeptBecause.DID_NOT_HOLD


def _part_row(part: PartResult) -> dict[str, str]:
    """Return the cells of one part in the `ablate` table, by their headings."""
    possible_loss = ""
    if part.could_hide is not None:
        possible_loss = (
            f"{formatting.percent(part.could_hide)} ({formatting.percent(part.could_hide_in_a_case)})"
        )
    size = {"size in tokens": "" if part.tokens is None else formatting.count(part.tokens)}
    opened = {"opened in": "" if part.opened is None else f"{part.opened} of {part.opened_of}"}
    if part.request_tokens is not None:
        size, opened = {"tokens in every request": formatting.count(part.request_tokens)}, {}
    return {
        "part": part.name,
        "finding": part.finding,
        TALLY_HEADING: short_tally(part.tally),
        "fresh trials": _describe_fresh_trials(part.test),
        **size,
        "extra tokens per trial": "" if part.trial_tokens is None else f"{part.trial_tokens:+z,.0f}",
        **opened,
        "possible loss": possible_loss,
        "patch": "cut" if part.cut else "kept",
    }


def _ablation_answer(parts: Sequence[PartResult]) -> str:
    """Say which parts are needed or harmful, and how much the patch removes."""
    sentences = []
    for finding in (PartFinding.NEEDED, PartFinding.HARMFUL):
        if names := [f"`{part.name}`" for part in parts if part.finding is finding]:
            sentences.append(f"{join_names(names)} {'is' if len(names) == 1 else 'are'} {finding}.")
    if not sentences:
        sentences.append("No part was shown to be needed.")
    if cut := [part for part in parts if part.cut]:
        tokens = plural(sum(part.request_tokens or part.tokens or 0 for part in cut), "token")
        if any(part.request_tokens is not None for part in cut):
            tokens += " in every request"
        sentences.append(f"The patch cuts {len(cut)} of {plural(len(parts), 'part')}, about {tokens}.")
    else:
        sentences.append("No part can be cut safely.")
    return " ".join(sentences)


def _describe_request_tokens(parts: Sequence[PartResult]) -> str:
    """Say whether the tokens that the parts add to every request were counted or estimated."""
    estimated = [f"`{part.name}`" for part in parts if not part.request_tokens_counted]
    start = "The tokens in every request include the files that a part imports."
    if len(estimated) == len(parts):
        return f"{start} They are estimated at four bytes each."
    counted = f"{start} They were measured on the first request of each trial"
    return (
        f"{counted}, except for {join_names(estimated)}, where they are estimated."
        if estimated
        else f"{counted}."
    )


def _ablation_notes(result: AblateResult) -> list[str]:
    """Return the notes below the `ablate` table, such as why a part was kept."""
    noun = result.inquiry.invocation.subject_kind.noun
    parts = result.parts
    notes = [f"`{part.name}` is {part.finding} in {name_cases(part.cases)}." for part in parts if part.cases]
    for reason, note in _WHY_KEPT.items():
        if kept := [part.name for part in parts if _why_kept(part) is reason]:
            notes.append(note.format(noun=noun, parts=join_names(kept)))
    if any(part.finding is PartFinding.NO_SIGNAL for part in parts):
        notes.append("`no-signal` means that the trials could not have shown whether the part matters.")
    if any(part.request_tokens is not None for part in parts):
        notes.append(_describe_request_tokens(parts))
    if any(part.could_hide is not None for part in parts):
        notes.append(
            f"The possible loss is the share of pairs that the {noun} may still lose without the part. The "
            "first figure is for all cases, and the figure in brackets is for any single case."
        )
    if result.shorter:
        notes.append(
            f"On fresh trials against the whole {noun}, the shorter {noun} had "
            f"{describe_tally(result.shorter)}. It may still lose up to "
            f"{formatting.percent(result.could_hide)} of pairs. "
            "It may also be worse at tasks that the cases do not test."
        )
    return notes


def _summarize_ablation(result: AblateResult) -> AnswerSummary:
    """Summarize an `ablate` run: which parts the skill needs."""
    noun = result.inquiry.invocation.subject_kind.noun
    bars = [(part.name, part.tally) for part in result.parts]
    if result.shorter:
        bars.append((f"the shorter {noun} against the whole {noun}", result.shorter))
    cells = [_part_row(part) for part in result.parts]
    headings, rows = tuple(cells[0]) if cells else (), [list(row.values()) for row in cells]
    return AnswerSummary(
        question=f"Which parts does the {noun} need?",
        answer=_ablation_answer(result.parts),
        tone="neutral" if result.complete else "open",
        chart_title=f"Pairs of the whole {noun} against the {noun} without one part",
        bars=bars,
        tables=[AnswerTable(f"The whole {noun} against the {noun} without each part", headings, rows)],
        notes=_ablation_notes(result),
        diffs=[AnswerDiff("The patch", result.patch)] if result.patch else [],
    )
