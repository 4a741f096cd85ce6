"""Renders one skill's report page. Trial k of every arm is in one row, so no trial is shown twice."""

from collections.abc import Iterator

from attrs import evolve, frozen

from skilltrial_core import rules
from skilltrial_core.analysis import case_sources, usage
from skilltrial_core.records.bundle import Bundle, CaseRecord
from skilltrial_core.records.results import CaseResult, Results
from skilltrial_core.render import auto_invocation_text, evidence, excerpts, prose, review_page, trial_rows
from skilltrial_core.render.pictures import Gallery, PictureRow
from skilltrial_core.render.templating import render_template
from skilltrial_core.render.trends import trends
from skilltrial_core.render.trial_rows import TrialRow
from skilltrial_core.rules import Outcome, Verdict

# The page's budget for text from trials. It is divided among the trials, and a trial's answer, documents,
# changes and transcript may each use that trial's share. A run of ordinary size is never cut.
_TOTAL_CHARS = 3_000_000
_SHARES_OF_AN_OPEN_ROW = 4
_MIN_CHARS_PER_TRIAL = 600
_RANK_OF_FOLDED_ARMS = 3  # added to the rank of pictures that are folded away, so that they get room later


@frozen
class CaseSection:
    """One case on the page: its planned trials, and the fresh ones that tested a regression."""

    anchor: str
    record: CaseRecord
    result: CaseResult
    rows: tuple[TrialRow, ...]
    confirmation: tuple[TrialRow, ...]

    @property
    def open(self) -> bool:
        """Return whether the case is shown unfolded."""
        return any(row.open for row in self.rows)


def report(bundle: Bundle, results: Results) -> str:
    """Return a skill's report as one self-contained HTML page."""
    case_results = {case.name: case for case in results.cases}
    sections = [
        _section(bundle, case, case_results[case.name], f"case-{index}")
        for index, case in enumerate(usage.cases_to_decide(bundle), 1)
    ]
    shares = sum(_count_shares(row) for section in sections for row in section.rows + section.confirmation)
    chars_per_trial = max(_MIN_CHARS_PER_TRIAL, _TOTAL_CHARS // max(shares, 1))
    return render_template(
        "report.html",
        bundle=bundle,
        results=results,
        sections=sections,
        folded_chars=chars_per_trial,
        open_chars=chars_per_trial * _SHARES_OF_AN_OPEN_ROW,
        trends=trends(results),
        breaks=_breaks(results),
        lost=evidence.lost_cases(results),
        unseen=evidence.unseen_work(results),
        anchors={section.result.name: section.anchor for section in sections},
        gallery=Gallery(row for section in sections for row in _picture_rows(section)),
        auto_invocation_text=auto_invocation_text,
        case_sources=case_sources,
        excerpts=excerpts,
        evidence=evidence,
        prose=prose,
        review_page=review_page,
        vote_outcome=rules.vote_outcome,
    )


def _count_shares(row: TrialRow) -> int:
    trials = sum(bool(side.trial and side.trial.run) for side in row.sides + row.aside)
    return trials * _SHARES_OF_AN_OPEN_ROW if row.open else trials


def _breaks(results: Results) -> list[tuple[str, str]]:
    """Return the time and cause of each change of set-up in the history, once for all comparisons."""
    runs = [run for ribbon in results.ribbons.values() for run in ribbon]
    return sorted({(run.started_at, run.change) for run in runs if run.change})


def _section(bundle: Bundle, case: CaseRecord, result: CaseResult, anchor: str) -> CaseSection:
    """Return one case's section of the report, and choose which of its pairs start unfolded."""
    rows = trial_rows.planned_rows(bundle, case)
    for compared in result.comparisons.values():
        # A case can fail, or stay open, without a single loss. Then unfold the first pair that shows why.
        cause = Outcome.ERROR if compared.verdict is Verdict.INCONCLUSIVE else Outcome.TIE
        if compared.verdict is not Verdict.PASS and not any(row.open for row in rows):
            index = compared.outcomes.index(cause) if cause in compared.outcomes else 0
            rows[index] = evolve(rows[index], open=True)
    fresh = (evolve(row, open=False) for row in trial_rows.confirmation_rows(bundle, case))
    return CaseSection(anchor, case, result, tuple(rows), tuple(fresh))


def _picture_rows(section: CaseSection) -> Iterator[PictureRow]:
    """Yield a case's pictures by rank. Every case gets its first row before any gets a second one."""
    for index, row in enumerate(sorted(section.rows + section.confirmation, key=lambda row: not row.open)):
        for sides, delay in ((row.sides, 0 if row.open else 1), (row.aside, _RANK_OF_FOLDED_ARMS)):
            yield PictureRow(
                index + delay, [view for side in sides if side.trial for view in side.trial.views]
            )
