"""Renders the page of `improve`: the answer, a chart by round, each draft, and trials before and after."""

import itertools

from attrs import frozen

from skilltrial_core.records.bundle import Ending, Trial
from skilltrial_core.records.improvement import DraftFate, ImproveResult, TrialExample
from skilltrial_core.records.verdicts import Tally
from skilltrial_core.render import excerpts, improvement_text, prose
from skilltrial_core.render.improvement_text import CaseWords, version_name
from skilltrial_core.render.pictures import Gallery, PictureRow
from skilltrial_core.render.templating import render_template
from skilltrial_core.render.trial_rows import ArmTrial
from skilltrial_core.rules import TrialStatus

_MAX_CHARS = 30_000  # of each diff, and of each part of a trial
# The CSS class of each result of a draft. Any other result is grey.
_FATE_CLASSES = {
    DraftFate.FINAL: "chosen",
    DraftFate.KEPT: "chosen",
    DraftFate.REJECTED: "worse",
    DraftFate.NOT_WRITTEN: "inconclusive",
    DraftFate.UNTESTED: "inconclusive",
}
_FATE_SENTENCES = {
    DraftFate.NOT_WRITTEN: "The author did not write this draft.",
    DraftFate.REJECTED: "This draft was rejected.",
    DraftFate.UNTESTED: "The trials of this draft could not be run.",
    DraftFate.DROPPED: "This draft was dropped early, because it showed no gain or another was far ahead.",
    DraftFate.NO_GAIN: "This draft was not clearly ahead of the version that it edits.",
    DraftFate.RUNNER_UP: "This draft was ahead, but another did better, or did about as well with less text.",
    DraftFate.KEPT: "This draft won its round, and the final draft builds on it.",
    DraftFate.FINAL: "This draft did best on the training set.",
}


@frozen
class ChartBar:
    """The bar of one draft's pairs. `status` is its result in its round, or in the final test."""

    draft: int
    status: str
    tally: Tally | None


@frozen
class ChartGroup:
    """The bars of one round, or of the final test. A bar of `scale` pairs has the full width."""

    title: str
    bars: tuple[ChartBar, ...]
    scale: int


def html(result: ImproveResult) -> str:
    """Return a result of `improve` as one self-contained HTML page."""
    examples = [(example, _sides(result, example)) for example in result.examples]
    rows = (
        PictureRow(0, [view for side in sides if side.trial for view in side.trial.views])
        for _, sides in examples
    )
    return render_template(
        "improve.html",
        result=result,
        page=improvement_text.summarize(result),
        words=CaseWords(result.target, result.queries),
        chart=_chart(result),
        examples=examples,
        finding_classes=_FATE_CLASSES | {"confirmed": "better", "cut short": "inconclusive"},
        fate_sentences=_FATE_SENTENCES,
        has_one_solver=True,
        version_name=version_name,
        max_chars=_MAX_CHARS,
        gallery=Gallery(rows),
        excerpts=excerpts,
        prose=prose,
    )


def _chart(result: ImproveResult) -> list[ChartGroup]:
    """Return a group of bars for each round, and one for the final test. All rounds have the same scale."""
    words = CaseWords(result.target)
    scale = max((draft.tally.attempted for draft in result.drafts if draft.tally), default=1)
    groups = [
        ChartGroup(
            f"Round {number}: against {version_name(parent)}, on training {words.many}",
            tuple(ChartBar(draft.number, draft.fate, draft.tally) for draft in drafts),
            scale,
        )
        for (number, parent), drafts in itertools.groupby(
            result.drafts, lambda each: (each.round, each.parent)
        )
    ]
    if test := result.test:
        title = f"Final test: against the current version, on fresh trials of held-out {words.many}"
        groups.append(
            ChartGroup(title, (ChartBar(test.draft, test.decision, test.tally),), test.tally.attempted)
        )
    return groups


def _sides(result: ImproveResult, example: TrialExample) -> list[ArmTrial]:
    """Return the trials of an example, to be shown next to each other."""
    sides = [_side("current version", example.before, failed=example.before_failed)]
    if example.after and result.test:
        sides.append(_side(version_name(result.test.draft), example.after, failed=example.after_failed))
    return sides


def _side(name: str, trial: Trial, *, failed: bool) -> ArmTrial:
    """Return one graded trial in the form in which the report shows a trial."""
    status, label = (TrialStatus.FAILED, "failed") if failed else (TrialStatus.OK, "passed")
    if failed and trial.run and trial.run.ending is not Ending.FINISHED:
        label = trial.run.ending.value
    return ArmTrial(name, trial, status, label, trial.run.error if trial.run else None, age=None)
