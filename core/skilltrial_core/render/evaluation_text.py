"""Describes the result of `skilltrial eval` for the terminal."""

from skilltrial_core.analysis.evaluation import Evaluation
from skilltrial_core.records.bundle import NEW, NONE
from skilltrial_core.records.results import ArmSummary
from skilltrial_core.records.verdicts import FULL_TRIALS
from skilltrial_core.render import formatting
from skilltrial_core.render.results_text import TextLine
from skilltrial_core.render.summary import FINDING_TONES
from skilltrial_core.text import plural


def answer(evaluation: Evaluation) -> TextLine:
    """Return whether the skill helps on the suite. It claims a change only if the interval excludes zero."""
    noun = evaluation.invocation.subject_kind.noun
    if evaluation.judged:
        return TextLine(evaluation.judged.answer, FINDING_TONES[evaluation.judged.finding])
    with_skill, without = evaluation.arms.get(NEW), evaluation.arms.get(NONE)
    if not (with_skill and without) or evaluation.success_delta_points is None:
        return TextLine(
            f"This eval cannot tell whether the {noun} helps: no pair of trials finished.", "open"
        )
    if not evaluation.complete:
        finished = f"{evaluation.pairs:,} of {plural(evaluation.planned_pairs, 'pair')}"
        return TextLine(f"It is not yet known whether the {noun} helps: only {finished} finished.", "open")
    rates = (
        f"{formatting.percent(with_skill.success_rate)} of trials pass with it "
        f"and {formatting.percent(without.success_rate)} without"
    )
    interval = evaluation.success_delta_interval
    if interval and interval.low > 0:
        return TextLine(f"The {noun} helps on this suite: {rates}.", "good")
    if interval and interval.high < 0:
        return TextLine(f"The {noun} makes results worse on this suite: {rates}.", "bad")
    if evaluation.success_delta_points:
        return TextLine(f"This eval is too small to show a clear effect of the {noun}: {rates}.", "neutral")
    return TextLine(f"No difference was seen with the {noun}: {rates}.", "neutral")


def rows(evaluation: Evaluation) -> list[tuple[str, str]]:
    """Return the figures and the set-up of an eval, as rows of a label and a value."""
    suite = evaluation.suite
    success = formatting.precise_change(
        evaluation.success_delta_points, evaluation.success_delta_interval, " points"
    )
    tokens = formatting.precise_change(evaluation.token_delta_percent, evaluation.token_delta_interval, "%")
    table = [
        (f"with the {evaluation.invocation.subject_kind.noun}", _describe_arm(evaluation.arms.get(NEW))),
        ("without it", _describe_arm(evaluation.arms.get(NONE))),
        ("change in success", success),
        ("change in tokens", tokens),
        ("tokens counted", evaluation.tokens_counted),
        ("skill", f"{evaluation.skill} ({evaluation.source.location})"),
        ("suite", " ".join(filter(None, (suite.id, suite.version, f"({suite.digest})")))),
        ("agent", " ".join(filter(None, (evaluation.agent, evaluation.agent_version)))),
        ("model", evaluation.model or "none"),
        ("image", evaluation.image or "none"),
    ]
    if judged := evaluation.judged:
        counts = f"{judged.wins} won, {judged.ties} tied and {judged.losses} lost"
        errors = f"; {judged.errors} had no result" if judged.errors else ""
        table[:0] = [("pairs", counts + errors), ("judge", judged.judge or "none")]
    if evaluation.auto_invocation:
        table.insert(0, ("--invoke auto", evaluation.auto_invocation.answer))
    if evaluation.directional:
        table.append(
            ("directional", f"it has {evaluation.trials} of the {FULL_TRIALS} trials per case that it needs")
        )
    if evaluation.why_not_scored:
        table.append(("not scored", evaluation.why_not_scored))
    table += [("note", note) for note in evaluation.notes]
    return [
        *table,
        ("trust tier", f"{evaluation.tier}: {evaluation.tier_reason}"),
        ("repeat with", evaluation.command),
    ]


def _describe_arm(arm: ArmSummary | None) -> str:
    """Describe an arm's pass rate, errors, tokens and cost in one line."""
    if arm is None or arm.trials == arm.errors:
        return "no trial ran"
    trials = plural(arm.trials - arm.errors, "trial")
    parts = [
        trials if arm.success_rate is None else f"{formatting.percent(arm.success_rate)} of {trials} pass"
    ]
    if arm.errors:
        parts.append(f"{arm.errors} more ended in an error")
    if arm.tokens:
        parts.append(plural(arm.tokens.total, "token"))
    if arm.cost_usd is not None:
        parts.append(formatting.usd(arm.cost_usd))
    return ", ".join(parts)
