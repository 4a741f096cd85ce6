"""Renders results as Markdown, for a pull request comment or a step summary.

All text from skills, cases and agents goes into code spans. There it cannot mention a user, link to
anything or break a table.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from skilltrial_core.analysis import leaderboard
from skilltrial_core.analysis.finding_messages import describe_tally
from skilltrial_core.analysis.leaderboard import BadgeCell, LeaderboardRow
from skilltrial_core.records.bundle import STANDARD_COMPARISONS
from skilltrial_core.records.results import Results, UnrunSkill
from skilltrial_core.records.verdicts import Verdict
from skilltrial_core.render import auto_invocation_text, evidence, formatting, leaderboard_page, summary
from skilltrial_core.render.evidence import MAX_LISTED
from skilltrial_core.text import plural, shorten

COMMENT_BYTES = 60_000  # GitHub refuses a comment of more than 65,536 characters

_BYTES_FOR_CUT_NOTES = 300
_MAX_FAILING_CASES = 30
_MAX_RUBRIC_ITEMS = 3  # of one lost case
_PLAIN_WORD = re.compile(r"(?!\(?GH-)\(?[^\W_]+([-',][^\W_]+)*%?\)?[.,;:?]?", re.IGNORECASE)
# Either text between backticks or one word, each with the punctuation that follows it.
_SPAN_OR_WORD = re.compile(r"`([^`]+)`([.,;:?]?)|(\S+?)([.,;:]?)(?!\S)")
# No escape for these characters works in a code span, in a table and in every renderer.
_LOOK_ALIKES = str.maketrans("`|<>", "'¦\u2039\u203a")


def markdown(
    results: Sequence[Results], unrun: Sequence[UnrunSkill] = (), *, limit: int = COMMENT_BYTES
) -> str:
    """Return a table of all skills and then each skill's details, in at most `limit` bytes.

    The skills that need attention come first, so they are the last to be left out.
    """
    rows = leaderboard.build(results, unrun).rows
    if not rows:
        return "## skilltrial\n\nNo skill was run.\n"
    has_others = any(row.others for row in rows)
    columns = [leaderboard_page.name_heading(rows), "Does it help?", "Did the edit break it?"]
    if has_others:
        columns.append("Other comparisons")
    overview = f"{leaderboard_page.describe_skills(rows)}\n\n" if len(rows) > 1 else ""
    head = f"## skilltrial\n\n{overview}{_serious_notices(rows)}"
    head += f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|\n"

    room = limit - len(head.encode()) - _BYTES_FOR_CUT_NOTES
    table_rows = _take_within((_table_row(row, has_others) for row in rows), room * 2 // 3)
    table = "".join(table_rows)
    ordered = sorted(results, key=lambda skill: leaderboard.sort_key(leaderboard.make_row(skill)))
    sections = _take_within(map(_skill_section, ordered), room - len(table.encode()))
    details = "".join(sections)
    if left_out := len(rows) - len(table_rows):
        table += f"\nThe table leaves out {plural(left_out, 'more skill')}. See `index.html` for all.\n"
    if left_out := len(ordered) - len(sections):
        details += f"\nThe details of {plural(left_out, 'more skill')} are in the reports.\n"
    return head + table + details


def _take_within(blocks: Iterable[str], room: int) -> list[str]:
    """Return the first blocks that together fit in `room` bytes."""
    taken = []
    for block in blocks:
        room -= len(block.encode())
        if room < 0:
            break
        taken.append(block)
    return taken


def _code(text: str, limit: int = 200) -> str:
    """Return the text as a code span, in which nothing is a mention, a link, an image, HTML or emphasis."""
    content = shorten(formatting.visible(text), limit).translate(_LOOK_ALIKES)
    return f"`{content or ' '}`"


def _prose(text: str) -> str:
    """Return a message as safe Markdown. Every word that is not plain letters or digits becomes code."""
    words = []
    for span, after_span, word, after_word in _SPAN_OR_WORD.findall(shorten(formatting.visible(text), 1000)):
        if span:
            words.append(_code(span) + after_span)
        elif _PLAIN_WORD.fullmatch(word):
            words.append(word + after_word)
        else:
            words.append(_code(word) + after_word)
    return " ".join(words)


def _serious_notices(rows: Sequence[LeaderboardRow]) -> str:
    """Return a block quote of the serious warnings, each with the skills that it is about."""
    notices = leaderboard_page.serious_notices(rows)
    lines = []
    for text, skills in list(notices.items())[:MAX_LISTED]:
        about = _code(skills[0]) if len(skills) == 1 else leaderboard_page.count_subjects(len(skills), rows)
        lines.append(f"> - {about}: {_prose(text)}\n")
    if len(notices) > MAX_LISTED:
        lines.append(f"> - The reports have {plural(len(notices) - MAX_LISTED, 'more warning')}.\n")
    return "".join(lines) + "\n" if lines else ""


def _table_row(row: LeaderboardRow, has_others: bool) -> str:
    """Return one skill's row of the Markdown table."""
    name = _code(row.skill)
    if row.skill not in (row.path, row.path.rpartition("/")[2]):
        name += f" in {_code(row.path)}"
    if label := leaderboard_page.invocation_label(row):
        name += f" ({label})"
    if row.efficacy and row.regression:
        cells = [name, _answer_cell(row.efficacy, row), _answer_cell(row.regression, row)]
    else:
        cells = [name, f"**Not run:** {_prose(row.reason or '')}", ""]
    if has_others:
        cells.append(
            "; ".join(f"{_code(other)} {_answer_cell(cell, row)}" for other, cell in row.others.items())
        )
    return f"| {' | '.join(cells)} |\n"


def _answer_cell(cell: BadgeCell, row: LeaderboardRow) -> str:
    """Return the short answer, and after it the badge as a count of the cases that pass."""
    if cell.verdict is Verdict.NOT_APPLICABLE:
        return "not compared"
    parts = []
    if cell.finding_text:
        symbol = summary.TONE_SYMBOLS[summary.answer_tone(cell)]
        parts.append(f"{symbol} **{_prose(summary.short_answer(cell.finding_text))}**")
    if cell.confirmation:
        parts.append(summary.CONFIRMATION_LABELS[cell.confirmation])
    badge = f"{formatting.verdict_symbol(cell.verdict)} {leaderboard_page.badge_label(cell, row)}"
    if row.directional:
        badge += " (directional: too few trials)"
    if cell.chip:
        badge += f" ({'fragile' if cell.chip.fragile else 'closest to failing'}: {_code(cell.chip.text)})"
    return " · ".join([*parts, badge])


def _skill_section(results: Results) -> str:
    """Return the Markdown section with one skill's answers, evidence and next steps."""
    notices = [
        f"> - {_prose(notice.text)}"
        for notice in summary.notices_to_show(results)
        if notice.kind not in leaderboard_page.SERIOUS_NOTICES
    ]
    blocks = [
        [f"### {_code(results.path)}"],
        *_answers(results),
        *_auto_invocation(results),
        notices[:MAX_LISTED],
        [*_suspicions(results), *_rubric_changes(results), *_failing_cases(results)],
        _lost_cases(evidence.lost_cases(results)),
        _next_steps(results),
        [" ".join(_setup(results))],
    ]
    return "".join("\n" + "\n".join(lines) + "\n" for lines in blocks if lines)


def _answers(results: Results) -> Iterator[list[str]]:
    """Yield a block for each question: the answer, and under it the evidence and the badge."""
    if not results.badges:
        yield [_prose(results.headline or "No case was run.")]
    for comparison in summary.summarize(results):
        yield [
            f"**{_prose(comparison.question)}** {_prose(comparison.answer)}",
            f"- {' '.join(map(_prose, comparison.evidence))}",
            *(f"- {_prose(sentence)}" for sentence in comparison.sources),
            f"- {' '.join(map(_prose, (comparison.badge, *comparison.badge_notes)))}",
        ]


def _auto_invocation(results: Results) -> Iterator[list[str]]:
    """Yield the blocks of a run with `--invoke auto`: how often the skill loaded, and the tables."""
    auto = results.auto_invocation
    if auto is None:
        return
    yield [f"**{auto_invocation_text.QUESTION}** {_prose(auto.answer)}"]
    for table in auto_invocation_text.tables(auto):
        # Only the first column can hold a name. The others hold figures and skilltrial's own words.
        header, *rows = (f"| {' | '.join([_prose(first), *cells])} |" for first, *cells in table.rows)
        yield [header, f"{'|---' * len(table.rows[0])}|", *rows]
        if table.note:
            yield [_prose(table.note)]


def _suspicions(results: Results) -> Iterator[str]:
    """Yield a list item for each suspected regression."""
    suspicions = evidence.listed_suspicions(results)
    for suspicion in suspicions[:MAX_LISTED]:
        where = (
            evidence.suspicion_scope(suspicion) if suspicion.case is None else f" in {_code(suspicion.case)}"
        )
        label = evidence.route_label(suspicion, results.invocation.subject_kind)
        line = f"- **{label}**{where}: **{suspicion.status}**."
        line += f" {_prose(suspicion.text)}"
        if suspicion.output:
            line += f" In trial {suspicion.trial} it printed {_code(suspicion.output, 400)}."
        yield line
    yield from (f"- {text}" for text in evidence.more_in_report(len(suspicions), "suspected regression"))


def _rubric_changes(results: Results) -> Iterator[str]:
    """Yield a list item for each rubric item that the results point out."""
    shown, left_out = evidence.first_rubric_lines(results)
    for line in shown:
        cases = ", ".join(map(_code, line.cases)) + line.more_cases
        yield f"- **{line.label}** {_prose(line.counts)} ({cases}): {_code(line.text)}"
    yield from (f"- {text}" for text in left_out)


def _failing_cases(results: Results) -> list[str]:
    """Return a line for each case that does not pass, unless another part of the comment says why."""
    lines = [f"- {_code(case)}: {_prose(text)}" for case, text in evidence.unseen_work(results).items()]
    for case in results.cases:
        for name, compared in case.comparisons.items():
            if formatting.case_verdict(compared) in ("pass", "unfinished"):
                continue
            if compared.confirmation:  # it is listed as a suspected regression
                continue
            if summary.describe_constant_case(results, case, name) and case.hard_assertion is not False:
                continue
            title = formatting.comparison_title(name) if name in STANDARD_COMPARISONS else _code(name)
            state = "fails" if compared.verdict is Verdict.FAIL else "is inconclusive for"
            line = f"- {formatting.verdict_symbol(compared.verdict)} {_code(case.name)} {state} {title}"
            line += f" ({describe_tally(compared.tally)})"
            if why := summary.why_case_does_not_pass(results, case, name):
                line += f": {why}"
            lines.append(f"{line}.")
    if left_out := len(lines[_MAX_FAILING_CASES:]):
        return [*lines[:_MAX_FAILING_CASES], f"- The report has {left_out:,} more."]
    return lines


def _lost_cases(lost_cases: Sequence[evidence.LostCase]) -> list[str]:
    """Return the lines of a table that says why each lost case was lost."""
    if not lost_cases:
        return []
    lines = ["| Lost case | Rubric items met less often | Why it lost |", "|---|---|---|"]
    for lost in lost_cases[:MAX_LISTED]:
        case = f"{_code(lost.case)} {lost.score} to {_code(lost.baseline)}"
        if lost.prompt:
            case += f": {_code(lost.prompt)}"
        items = [
            f"{_code(text)} **{_prose(counts)}**" for text, counts in lost.rubric_items[:_MAX_RUBRIC_ITEMS]
        ]
        if left_out := len(lost.rubric_items[_MAX_RUBRIC_ITEMS:]):
            items.append(f"and {left_out:,} more")
        why = _prose(lost.reason)
        if lost.quote:
            why += f": {_code(lost.quote, 400)}"
        lines.append(f"| {case} | {'; '.join(items) or formatting.UNKNOWN} | {why} |")
    if more := evidence.more_in_report(len(lost_cases), "lost case"):
        lines += ["", *more]
    return lines


def _next_steps(results: Results) -> list[str]:
    """Return the lines of the "What to do next" list, or none if there is no step."""
    lines = [
        f"- {_prose(step.text)} {_code(step.command, 400)}" if step.command else f"- {_prose(step.text)}"
        for step in summary.next_steps(results)
    ]
    return ["**What to do next**", *lines] if lines else []


def _setup(results: Results) -> Iterator[str]:
    """Yield sentences that name the run's agent, models, base and cost."""
    model = f" on {_code(results.model)}" if results.model else ""
    yield f"The agent was {_code(results.agent)}{model}."
    for name, arm in results.arms.items():
        if arm.solver:
            yield f"The arm {_code(name)} ran {_code(str(arm.solver))}."
    if base := formatting.describe_base(results):
        yield f"The base was {_code(base)}."
    yield _prose(formatting.describe_spending(results))
