"""Renders one whole trial as plain text, for `skilltrial show`.

Text from the case, the agent and the judge is indented, so that it cannot be mistaken for a heading.
"""

from collections.abc import Iterator, Sequence

from skilltrial_core import rules
from skilltrial_core.records.bundle import CaseRecord, CheckResult, Run, StepKind, Trial, Vote
from skilltrial_core.records.subjects import SubjectKind
from skilltrial_core.render import formatting
from skilltrial_core.render.trial_rows import ArmTrial, PairExplanation
from skilltrial_core.rules import Outcome
from skilltrial_core.text import plural


def trial_text(case: CaseRecord, side: ArmTrial, pairs: Sequence[PairExplanation], kind: SubjectKind) -> str:
    """Return a trial's prompt, work and grades, and how each of its pairs was decided."""
    blocks = [_block("Prompt", case.prompt)]
    if side.error:
        blocks.append(_block("Error", side.error))
    if side.trial and side.trial.run:
        evidence = side.trial.run.evidence
        if evidence and not evidence.forced:
            state = "loaded" if evidence.reached else "not loaded"
            blocks.append(_block(f"{kind.noun.capitalize()}: {state}", evidence.how))
        blocks += [work(side.trial), *_grades(side.trial)]
    blocks += [_pair(case, side.arm, pair) for pair in pairs]
    return "\n\n".join(blocks)


def work(trial: Trial) -> str:
    """Return what the agent did and made, without its arm or its grades."""
    return "\n\n".join(_work(trial, trial.run)) if trial.run else ""


def _block(title: str, *texts: str) -> str:
    """Return a title on one line, with the texts indented below it."""
    lines = [line for text in texts for line in formatting.visible(text).rstrip().split("\n") if text]
    return "\n".join([" ".join(title.split()), *(f"  {line}".rstrip() for line in lines)])


def _work(trial: Trial, run: Run) -> Iterator[str]:
    """Yield blocks of text for the agent's conversation, answer, commits, files and documents."""
    steps = list(run.transcript)
    if steps and steps[-1].kind is StepKind.ASSISTANT and steps[-1].text.strip() == run.answer.strip():
        steps.pop()
    if steps:
        named = (_block(f"[{formatting.step_label(step)}]", step.text) for step in steps)
        yield _block("Conversation", *named)
    yield _block("Answer", run.answer or "(none)")
    if run.commits:
        commits = [
            _block(f"[commit of {', '.join(commit.paths) or 'no file'}]", commit.message)
            for commit in run.commits
        ]
        yield _block("Commits", *commits)
    if run.changes:
        yield _block(
            "Files changed",
            *(_block(f"[{change.kind}: {change.path}]", change.diff) for change in run.changes),
        )
    for view in trial.views:
        pictures = f" ({plural(len(view.pictures), 'picture')})" if view.pictures else ""
        yield _block(
            f"Document {view.path}{pictures}",
            f"It does not open: {view.broken}" if view.broken else "",
            *(f"Not shown: {what}" for what in view.unseen),
            view.text,
        )


def _grades(trial: Trial) -> Iterator[str]:
    """Yield a block of text for the verifier's result and one for the hard assertion's."""

    def describe(name: str, check: CheckResult, passed: str, failed: str) -> str:
        outcome = {True: passed, False: failed, None: "no result"}[check.passed]
        return _block(f"{name}: {outcome}", check.output)

    if check := trial.grade.verifier:
        yield describe("Verifier", check, "passed", "failed")
    if check := trial.grade.hard_assertion:
        yield describe("Hard assertion", check, "held", "broke")


def _pair(case: CaseRecord, arm: str, pair: PairExplanation) -> str:
    """Return a block of text with a pair's outcome, its cause and the judge's votes."""
    parts = [pair.cause]
    if pair.judgement:
        parts += [f"The judge could not see all of the work: {what}" for what in pair.judgement.unseen]
        parts += [_vote(case, arm, pair, vote) for vote in pair.judgement.votes]
    return _block(f"Pair of {pair.subject} against {pair.baseline}: {pair.outcome}", *parts)


def _vote(case: CaseRecord, arm: str, pair: PairExplanation, vote: Vote) -> str:
    """Return one of the judge's two votes on a pair, with its marks for this arm's rubric items."""
    first, second = (pair.subject, pair.baseline) if vote.subject_first else (pair.baseline, pair.subject)
    chosen = {Outcome.WIN: pair.subject, Outcome.LOSS: pair.baseline}.get(rules.vote_outcome(vote), "neither")
    flags = vote.first_held if arm == first else vote.second_held
    items = zip(case.rubric, flags, strict=True) if len(flags) == len(case.rubric) else ()
    marks = (f"{'met' if flag else 'missed'} by {arm}: {item}" for item, flag in items)
    return _block(f"With {first} as A and {second} as B, the judge chose {chosen}.", vote.reason, *marks)
