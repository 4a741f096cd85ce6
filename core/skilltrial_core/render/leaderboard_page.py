"""Renders the leaderboard as a page, and words the parts of it that the Markdown comment shares."""

from collections import Counter
from collections.abc import Sequence
from itertools import product

from skilltrial_core.analysis.auto_invocation import describe_count
from skilltrial_core.analysis.leaderboard import BadgeCell, Leaderboard, LeaderboardRow, count_by_standing
from skilltrial_core.records.bundle import Invocation
from skilltrial_core.records.estimates import Decision
from skilltrial_core.records.subjects import SubjectKind
from skilltrial_core.records.verdicts import Finding, Verdict
from skilltrial_core.render import summary
from skilltrial_core.render.templating import render_template
from skilltrial_core.text import plural

# The kinds of notice that could make a table of skills mislead, and so stand above it.
SERIOUS_NOTICES = (
    "stopped",
    "unmeasured",
    "permissions",
    "uncompared",
    "refused",
    "caution",
    "skill failure",
)

_STANDING_LABELS = {
    "regressed": "regression in some case",
    "efficacy failed": "no gain in some case",
    "inconclusive": "inconclusive",
    "fragile": "only just passes",
    "clean": "every case passes",
}
_NOTICE_LABELS = {
    "stopped": "stopped early",
    "uncompared": "edit not compared",
    "unmeasured": "edit not measured",
    "permissions": "new permission prompts",
    "refused": "cases refused",
    "caution": "has a warning",
    "skill failure": "failed by a command or hook",
    "skill problem": "ran into a hook or tool limit",
    "lacks": "missing tools",
    "user": "simulated user ran out of turns",
    "question": "unanswered questions",
    "judge": "unreliable judge",
    "grants": "extra permissions",
    "partial": "only some cases",
    "shard": "one shard",
}


def leaderboard(board: Leaderboard) -> str:
    """Return the leaderboard as an HTML page."""
    ran = [row for row in board.rows if row.reason is None]
    # A notice that every skill has is shown once, above the table.
    shared = [notice for notice in ran[0].notices if all(notice in row.notices for row in ran)] if ran else []
    shared_texts = {notice.text for notice in shared}
    return render_template(
        "leaderboard.html",
        rows=board.rows,
        overview=describe_skills(board.rows),
        setups=list(dict.fromkeys((row.agent, row.model) for row in ran)),
        shared=shared,
        warnings=[item for item in serious_notices(ran).items() if item[0] not in shared_texts],
        latest=max((row.started_at for row in ran if row.started_at), default=None),
        name_heading=name_heading(board.rows),
        count_subjects=count_subjects,
        badge_label=badge_label,
        invocation_label=invocation_label,
        standing_labels=_STANDING_LABELS,
        notice_labels=_NOTICE_LABELS,
    )


def serious_notices(rows: Sequence[LeaderboardRow]) -> dict[str, list[str]]:
    """Return the text of each serious notice, with the skills that have it. The most serious come first."""
    skills: dict[str, list[str]] = {}
    for kind, row in product(SERIOUS_NOTICES, rows):
        for text in dict.fromkeys(notice.text for notice in row.notices if notice.kind == kind):
            skills.setdefault(text, []).append(row.skill)
    return skills


def count_subjects(count: int, rows: Sequence[LeaderboardRow], *, adjective: str = "") -> str:
    """Return a count with the noun for what the rows list, as in "3 skills and instruction files"."""
    kinds = {row.invocation.subject_kind for row in rows}
    nouns = [kind.noun for kind in SubjectKind if kind in kinds] or [SubjectKind.SKILL.noun]
    return plural(
        count, adjective + " or ".join(nouns), adjective + " and ".join(f"{noun}s" for noun in nouns)
    )


def name_heading(rows: Sequence[LeaderboardRow]) -> str:
    """Return the heading of the column that names the rows."""
    return "Skill" if all(row.invocation.subject_kind is SubjectKind.SKILL for row in rows) else "Name"


def describe_skills(rows: Sequence[LeaderboardRow]) -> str:
    """Return a few sentences on how many skills help, how many edits broke one, and what is unknown."""
    efficacy = Counter(row.efficacy.finding for row in rows if row.efficacy and row.efficacy.finding)
    edits = [row.regression for row in rows if row.regression and row.regression.finding]
    sentences = []
    if efficacy:
        helping = efficacy[Finding.BETTER]
        sentences.append(
            f"{helping:,} of {count_subjects(efficacy.total(), rows)} {_was(helping)} shown to help."
        )
    if harmful := efficacy[Finding.WORSE]:
        sentences.append(f"{count_subjects(harmful, rows)} made results worse.")
    if edits:
        confirmed = sum(cell.confirmation is Decision.CONFIRMED for cell in edits)
        edited = count_subjects(len(edits), rows, adjective="edited ")
        sentences.append(f"A regression was confirmed in {confirmed:,} of {edited}.")
        untested = sum(map(_is_suspected, edits))
        if untested:
            sentences.append(f"A regression is suspected in {count_subjects(untested, rows)}.")
    if unclear := sum(map(_has_open_question, rows)):
        sentences.append(f"For {count_subjects(unclear, rows)} the run could not answer a question.")
    if not_run := count_by_standing(rows)["not run"]:
        sentences.append(f"{count_subjects(not_run, rows)} could not be run.")
    if auto := sum(row.invocation is Invocation.AUTO for row in rows):
        sentences.append(f"{count_subjects(auto, rows)} {_was(auto)} installed but not forced.")
        if auto < len(rows) - not_run:
            sentences.append("Such results cannot be compared with those of the forced skills.")
    return " ".join(sentences) or f"This lists {count_subjects(len(rows), rows)}."


def invocation_label(row: LeaderboardRow) -> str | None:
    """Return the words that mark a skill which ran with `--invoke auto`, or None if it was forced."""
    if row.invocation is not Invocation.AUTO:
        return None
    return f"not forced, and loaded in {describe_count(row.loading)}" if row.loading else "not forced"


def _was(count: int) -> str:
    return "was" if count == 1 else "were"


def _is_suspected(edit: BadgeCell) -> bool:
    """Return whether an edit looks worse, and fresh trials have not decided it."""
    looks_worse = edit.finding is Finding.WORSE or edit.verdict is Verdict.FAIL
    return edit.confirmation is Decision.CUT_SHORT or (looks_worse and edit.confirmation is None)


def _has_open_question(row: LeaderboardRow) -> bool:
    cells = [cell for cell in (row.efficacy, row.regression, *row.others.values()) if cell]
    return any(cell.finding in (Finding.NO_SIGNAL, Finding.INCONCLUSIVE) for cell in cells)


def badge_label(cell: BadgeCell, row: LeaderboardRow) -> str:
    """Return a badge as the count of its passing cases, as in "2 of 3 cases pass"."""
    if cell.cases_passed is None or row.cases is None:
        return cell.verdict.value
    passing = summary.describe_passing(cell.cases_passed, row.cases)
    if cell.unfinished:
        return f"{passing} so far, unfinished"
    if summary.breaks_loading(cell) and row.invocation is Invocation.FORCED:
        passing += " when invoked by name"
    return f"{passing}, inconclusive" if cell.verdict is Verdict.INCONCLUSIVE else passing
