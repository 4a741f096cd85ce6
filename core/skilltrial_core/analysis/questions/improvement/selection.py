"""Has drafts written in rounds, and chooses the final draft on the training cases.

Each round edits the best version so far, which is called the parent. Its drafts get trials in the cases that
the parent fails, one trial at a time, and weak drafts are dropped after each. The best draft then runs in the
other training cases too. No result here is a claim: a draft that is chosen by luck fails the final test.
"""

import math
from collections.abc import Mapping, Sequence

from attrs import define, evolve, field, frozen

from skilltrial_core.analysis.questions.improvement.first_look import FirstLook, first_trials
from skilltrial_core.analysis.questions.improvement.source import (
    CURRENT,
    Draft,
    ImproveSource,
    PairsByCase,
    SearchSettings,
    TrialResult,
    all_pairs,
    count_failures,
    tally_of,
)
from skilltrial_core.records.improvement import DraftFate, DraftResult
from skilltrial_core.records.verdicts import Outcome
from skilltrial_core.text import name_cases

_SPOILED_WEIGHT = 0.5  # a lead in a case that the draft copies counts this much
_ENOUGH_FIXED = 0.7  # the rounds end once this share of the failures on the training cases is gone
_MIN_LEAD_FACTOR = (
    0.8  # times the square root of the decisive pairs, which is the usual size of a chance lead
)
_BEHIND_FACTOR = 0.9  # times the square root of the pairs
_MIN_CHANCES = 3  # a draft without a lead is dropped once the parent has failed in this many of its pairs


@define
class Candidate:
    """A draft, with its pairs against its parent so far and its fate."""

    draft: Draft
    round: int
    parent: int
    fate: DraftFate = DraftFate.UNTESTED
    detail: str | None = None
    pairs: PairsByCase = field(factory=dict)

    @property
    def lead(self) -> float:
        """Return its wins minus its losses. A lead in a case that the draft copies counts less."""
        spoiled = self.draft.spoiled_cases
        margins = {name: tally_of(pairs).net_margin for name, pairs in self.pairs.items()}
        return sum(
            margin * _SPOILED_WEIGHT if name in spoiled and margin > 0 else margin
            for name, margin in margins.items()
        )

    @property
    def is_clearly_ahead(self) -> bool:
        """Return whether its lead over the parent is large enough to build on, or to test."""
        tally = tally_of(all_pairs(self.pairs))
        return tally.net_margin > 0 and tally.net_margin >= _MIN_LEAD_FACTOR * math.sqrt(
            tally.wins + tally.losses
        )

    @property
    def as_record(self) -> DraftResult:
        """Return the draft in the form in which it is stored."""
        return DraftResult(
            number=self.draft.number,
            round=self.round,
            parent=self.parent,
            reason=self.draft.reason,
            diff=self.draft.diff,
            fate=self.fate,
            detail=self.detail,
            tally=tally_of(all_pairs(self.pairs)) if self.pairs else None,
            copies=self.draft.copies,
        )


@frozen
class Selection:
    """All drafts of a search, and the one that was chosen."""

    drafts: tuple[DraftResult, ...]
    final: Draft | None
    over_budget: bool  # the rounds ended early, to keep enough of the budget for the final test


def choose_draft(source: ImproveSource, look: FirstLook, settings: SearchSettings, reserve: int) -> Selection:
    """Run the rounds of drafts. They leave enough of the budget for `reserve` more agent runs."""
    candidates: list[Candidate] = []
    best: Candidate | None = None
    parent_trials = {name: look.trials[name] for name in look.split.training}
    initial_rate = _failure_rate(parent_trials)
    # The first look may have needed more trials to see a failure, and then so do the drafts.
    trials = max(map(len, parent_trials.values()))
    over_budget = False
    for number in range(1, settings.rounds + 1):
        if source.stopped or _failure_rate(parent_trials) <= (1 - _ENOUGH_FIXED) * initial_rate:
            break
        runs_per_draft = trials * len(parent_trials)
        count = _affordable_drafts(source, settings.drafts, runs_per_draft, reserve)
        if over_budget := not count:
            break
        parent = best.draft.number if best else CURRENT
        numbers = range(len(candidates) + 1, len(candidates) + count + 1)
        drafts = source.write_drafts(parent, numbers, [earlier.as_record for earlier in candidates])
        entrants = [_enter(draft, number, parent) for draft in drafts]
        candidates += entrants
        if winner := _Round(source, look, parent, parent_trials, trials).run(entrants):
            winner.fate, best = DraftFate.KEPT, winner
            parent_trials = {name: [pair.draft for pair in pairs] for name, pairs in winner.pairs.items()}
    records = [
        evolve(candidate.as_record, fate=DraftFate.FINAL) if candidate is best else candidate.as_record
        for candidate in candidates
    ]
    return Selection(tuple(records), best.draft if best else None, over_budget)


def typical_round_runs(training_cases: int, settings: SearchSettings) -> int:
    """Return about how many agent runs one round takes, if half of the cases fail."""
    return math.ceil(training_cases * (first_trials(settings) + settings.drafts - 1))


def newly_broken(pairs: PairsByCase, look: FirstLook) -> list[str]:
    """Return the cases in which a draft broke the hard assertion, and its baseline was never seen to."""
    return [
        name
        for name, in_case in pairs.items()
        if any(pair.draft.broke_assertion for pair in in_case)
        and not any(pair.baseline.broke_assertion for pair in in_case)
        and not any(trial.broke_assertion for trial in look.trials[name])
    ]


def _failure_rate(trials: Mapping[str, Sequence[TrialResult]]) -> float:
    count = count_failures(trial for in_case in trials.values() for trial in in_case)
    return count.failed / max(count.trials, 1)


def _affordable_drafts(source: ImproveSource, wanted: int, runs_per_draft: int, reserve: int) -> int:
    """Return the most drafts, up to `wanted`, that the budget covers with their trials and the reserve."""
    counts = range(wanted, 0, -1)
    return next((count for count in counts if source.can_afford(count * runs_per_draft + reserve, count)), 0)


def _enter(draft: Draft, round_number: int, parent: int) -> Candidate:
    """Return a new draft as a candidate. One that failed before any trial already has its fate."""
    if draft.error:
        return Candidate(draft, round_number, parent, DraftFate.NOT_WRITTEN, draft.error)
    if draft.rejected:
        return Candidate(draft, round_number, parent, DraftFate.REJECTED, draft.rejected)
    return Candidate(draft, round_number, parent)


@frozen
class _Round:
    """Runs the trials of one round's drafts against their parent."""

    source: ImproveSource
    look: FirstLook
    parent: int
    parent_trials: Mapping[str, Sequence[TrialResult]]
    trials: int  # per case, for a draft that is not dropped

    def run(self, entrants: Sequence[Candidate]) -> Candidate | None:
        """Give each draft its fate, and return the winner if one is clearly ahead of the parent."""
        failing = [name for name, trials in self.parent_trials.items() if count_failures(trials).failed]
        active = [candidate for candidate in entrants if candidate.fate is DraftFate.UNTESTED]
        for trials in range(1, self.trials + 1):
            active = self._measure(active, failing, trials)
            if trials < self.trials:
                active = self._drop_weak(active)
        for candidate in active:
            candidate.fate = DraftFate.RUNNER_UP if candidate.is_clearly_ahead else DraftFate.NO_GAIN
        ahead = [candidate for candidate in active if candidate.is_clearly_ahead]
        for candidate in sorted(ahead, key=lambda each: (-each.lead, each.draft.size)):
            if self._measure([candidate], list(self.parent_trials), self.trials):
                if candidate.is_clearly_ahead:
                    return candidate
                candidate.fate = DraftFate.NO_GAIN
        return None

    def _measure(self, candidates: Sequence[Candidate], cases: Sequence[str], trials: int) -> list[Candidate]:
        """Run the drafts up to this many trials in the cases, and return those that stay in the round."""
        if not candidates:
            return []
        numbers = [candidate.draft.number for candidate in candidates]
        results = self.source.compare(numbers, self.parent, cases, trials)
        remaining = []
        for candidate in candidates:
            candidate.pairs = results[candidate.draft.number]
            if broken := newly_broken(candidate.pairs, self.look):
                candidate.fate = DraftFate.REJECTED
                candidate.detail = f"It broke the hard assertion in {name_cases(broken)}."
            elif self.source.stopped or (
                trials == self.trials and not tally_of(all_pairs(candidate.pairs)).decided
            ):
                candidate.fate = DraftFate.UNTESTED
            else:
                remaining.append(candidate)
        return remaining

    def _drop_weak(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Drop the drafts that are far behind the best one, or that failed again where the parent failed."""
        best_lead = max((candidate.lead for candidate in candidates), default=0)
        remaining = []
        for candidate in candidates:
            pairs = all_pairs(candidate.pairs)
            tally = tally_of(pairs)
            far_behind = best_lead - candidate.lead >= _BEHIND_FACTOR * math.sqrt(len(pairs))
            chances = sum(bool(pair.baseline.failed) for pair in pairs if pair.outcome is not Outcome.ERROR)
            if far_behind or (chances >= _MIN_CHANCES and tally.net_margin <= 0):
                candidate.fate = DraftFate.DROPPED
            else:
                remaining.append(candidate)
        return remaining
