"""Tests the final draft against the current version, on fresh trials of the held-out cases."""

from collections.abc import Sequence

from attrs import define, field

from skilltrial_core.analysis.questions import rounds
from skilltrial_core.analysis.questions.improvement.source import (
    CURRENT,
    ImproveSource,
    PairResult,
    PairsByCase,
    all_pairs,
    tally_of,
)
from skilltrial_core.analysis.questions.rounds import CaseTallies
from skilltrial_core.records.estimates import Interval
from skilltrial_core.records.improvement import HeldOutTest
from skilltrial_core.records.verdicts import Outcome
from skilltrial_core.stats import intervals


@define
class _RecordingSource:
    """Runs fresh pairs for a sequential test, and records them so that the result can describe them."""

    source: ImproveSource
    pairs: dict[str, list[PairResult]] = field(factory=dict)

    def draw_fresh(self, subject: int, baseline: int, cases: Sequence[str], pairs: int) -> CaseTallies:
        """Run fresh pairs of a draft against the current version, and return their tallies."""
        drawn = self.source.draw_fresh(subject, cases, pairs)
        for name in cases:
            self.pairs.setdefault(name, []).extend(drawn[name])
        return CaseTallies({name: tally_of(drawn[name]) for name in cases})


def run_final_test(
    source: ImproveSource, draft: int, cases: Sequence[str]
) -> tuple[HeldOutTest, PairsByCase]:
    """Draw fresh pairs until it is clear whether the draft is better, and return the result and the pairs.

    The draft was chosen without these trials, and it is the only one that is tested. So a draft that is no
    better in these cases is confirmed with a probability of at most 5%, however many drafts there were.
    """
    recorder = _RecordingSource(source)
    result = rounds.confirm_better_overall(recorder, draft, CURRENT, cases, rounds.ALPHA)
    pairs = all_pairs(recorder.pairs)
    test = HeldOutTest(
        draft=draft,
        decision=result.decision,
        cases=tuple(cases),
        tally=result.tallies.total,
        judged=any(pair.judged for pair in pairs),
        gain_points=_gain(pairs),
        token_change_percent=_token_change(recorder.pairs),
    )
    return test, recorder.pairs


def _gain(pairs: Sequence[PairResult]) -> Interval | None:
    """Return the percentage of pairs won minus the percentage lost, with its confidence interval."""
    outcomes = [pair.outcome for pair in pairs if pair.outcome is not Outcome.ERROR]
    return intervals.success_delta([[(each is Outcome.WIN, each is Outcome.LOSS) for each in outcomes]])


def _token_change(by_case: PairsByCase) -> Interval | None:
    """Return the change in tokens in percent, from the decided pairs in which both counts are known."""
    return intervals.token_delta(
        [
            [
                (pair.draft.tokens, pair.baseline.tokens)
                for pair in pairs
                if pair.outcome is not Outcome.ERROR
                and pair.draft.tokens is not None
                and pair.baseline.tokens is not None
            ]
            for pairs in by_case.values()
        ]
    )
