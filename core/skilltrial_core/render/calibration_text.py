"""Describes the result of `skilltrial calibrate`, which runs a skill against itself, for the terminal."""

from skilltrial_core.analysis.calibration import Calibration, JudgeBias
from skilltrial_core.analysis.finding_messages import describe_tally
from skilltrial_core.records.estimates import Interval
from skilltrial_core.render import formatting
from skilltrial_core.render.results_text import TextLine
from skilltrial_core.stats import chance
from skilltrial_core.text import plural


def answer(calibration: Calibration) -> TextLine:
    """Return how large a difference chance alone can produce with these cases."""
    if calibration.noise is None:
        return TextLine("The noise is unknown, because no pair of trials finished.", "open")
    pairs = plural(calibration.tally.decided, "pair")
    if calibration.noise.margin_floor == 0:
        return TextLine(f"Little or no noise was seen in {pairs} of one version against itself.", "neutral")
    return TextLine(
        f"By chance alone, wins and losses can differ by up to {calibration.noise.margin_floor} in {pairs}. "
        "A smaller difference between two versions may be only noise.",
        "neutral",
    )


def rows(calibration: Calibration) -> list[tuple[str, str]]:
    """Return the figures of a calibration, as rows of a label and a value."""
    tally, noise = calibration.tally, calibration.noise
    table = [("pairs", describe_tally(tally))]
    if not calibration.complete:
        table.append(("incomplete", calibration.stopped or "some pairs could not be run or graded"))
    if noise is None:
        return table
    margin = formatting.signed(tally.net_margin)
    if abs(tally.net_margin) > noise.margin_floor:
        margin += ", which chance rarely gives; run `calibrate` again"
    return [
        *table,
        ("wins minus losses", margin),
        ("pairs that tie", formatting.share_with_interval(noise.tie_rate)),
        (
            "red Regression badge",
            f"{chance.format_probability(noise.false_regression)}, when nothing has changed",
        ),
        ("noise in success", _describe_change(noise.success_delta_points, " points")),
        ("noise in tokens", _describe_change(noise.token_delta_percent, "%")),
        *_judge_rows(calibration.judging),
    ]


def next_step(calibration: Calibration) -> str | None:
    """Return how many trials a run needs in order to detect the effect that the user asked about."""
    needed = calibration.needed
    if needed is None:
        return None
    return (
        f"Use `--trials {needed.trials}` ({plural(needed.pairs, 'pair')} in all) for an 80% chance "
        f"to detect a change whose share of wins is {needed.effect * 100:g} points above its share of losses."
    )


def _describe_change(change: Interval | None, unit: str) -> str:
    return formatting.precise_change(change.estimate if change else None, change, unit)


def _judge_rows(bias: JudgeBias | None) -> list[tuple[str, str]]:
    """Return a label and a value for each measure of the judge's bias."""
    if bias is None:
        return [("judge", "decided no pair")]
    changes = f"in {formatting.share_with_interval(bias.disagreement)} of {plural(bias.pairs, 'judged pair')}"
    first = plural(bias.always_first, "pair")
    by_position = f"always the first in {first}, always the second in {bias.always_second:,}"
    return [
        ("order changes the vote", changes),
        ("judge chose by position", by_position),
        ("longer answer wins", _describe_length_bias(bias)),
    ]


def _describe_length_bias(bias: JudgeBias) -> str:
    """Say how often the longer answer won, and whether that shows a preference."""
    longer = bias.longer_wins
    if longer is None:
        return "unknown: the judge picked no winner between answers of different lengths"
    if longer.low > 0.5:
        conclusion = "the judge prefers the longer answer"
    elif longer.high < 0.5:
        conclusion = "the judge prefers the shorter answer"
    else:
        conclusion = "no preference was seen"
    return f"in {formatting.share_with_interval(longer)} of {plural(bias.unequal, 'pair')}; {conclusion}"
