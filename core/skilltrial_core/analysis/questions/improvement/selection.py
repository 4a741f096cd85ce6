"""Asks the author for drafts in rounds, and chooses the final draft on the training cases.

Each round edits the best version so far, which is called the parent. A draft's lead is its wins minus its
losses against the parent. The drafts run in the cases that the parent fails, one trial at a time, and weak
drafts are dropped after each trial. The best draft then runs in the other training cases too.

These results only choose a draft. Whether it is really better is decided by the final test.
"""

import math
from collections.abc import Mapping, Sequence

from attrs import define, evolve, field, frozen

from skilltrial_core.analysis.questions.improvement import protection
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

_SPOILED_WEIGHT = 0.5  # the weight of a lead in a case that the draft copies
_ENOUGH_FIXED = 0.7  # the rounds end once this share of the failures on the training cases is gone
# The lead that chance alone gives grows with the square root of the number of pairs. The next two limits are
# therefore multiples of that square root.
_MIN_LEAD_FACTOR = 0.5  # the lead over the parent that a winner needs
_BEHIND_FACTOR = 0.9  # a draft that is this far behind the best one is dropped
_EQUAL_WITHIN = 1  # two drafts are equal if their leads differ by no more than this many pairs
_MIN_PARENT_FAILURES = (
    3  # a draft without a lead is dropped once the parent has failed in this many of its pairs
)


@define
class CompetingDraft:
    """A draft in a round, with its pairs against its parent so far and what has become of it."""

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
        needed_lead = _MIN_LEAD_FACTOR * math.sqrt(tally.wins + tally.losses)
        return tally.net_margin > 0 and tally.net_margin >= needed_lead

    @property
    def leads_in_unspoiled_cases(self) -> bool:
        """Return whether it is ahead of the parent in the cases that it does not copy."""
        spoiled = self.draft.spoiled_cases
        return (
            sum(tally_of(pairs).net_margin for name, pairs in self.pairs.items() if name not in spoiled) > 0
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
class DraftSelection:
    """All drafts of a search, and the one that was chosen."""

    drafts: tuple[DraftResult, ...]
    final: Draft | None
    over_budget: bool  # the rounds ended early, to keep enough of the budget for the final test


def choose_draft(
    source: ImproveSource, look: FirstLook, settings: SearchSettings, reserve: int
) -> DraftSelection:
    """Run the rounds of drafts. They leave enough of the budget for `reserve` more agent runs."""
    candidates: list[CompetingDraft] = []
    best: CompetingDraft | None = None
    # A winner that leads only in cases that it copies is not edited further. Those cases would pass, so the
    # author would no longer see their failures. It is the final draft only if no other draft has a larger
    # lead.
    copying_winner: CompetingDraft | None = None
    current = _Round(
        source, look, settings, CURRENT, {name: look.trials[name] for name in look.split.training}
    )
    target_failure_rate = (1 - _ENOUGH_FIXED) * current.failure_rate
    over_budget = False
    for number in range(1, settings.rounds + 1):
        if source.stopped or current.failure_rate <= target_failure_rate:
            break
        count = current.affordable_drafts(settings.drafts, reserve)
        if over_budget := not count:
            break
        numbers = range(len(candidates) + 1, len(candidates) + count + 1)
        drafts = source.write_drafts(current.parent, numbers, [earlier.as_record for earlier in candidates])
        new_candidates = [_as_candidate(draft, number, current.parent) for draft in drafts]
        candidates += new_candidates
        winner = current.run(new_candidates)
        if winner is None or (copying_winner and copying_winner.lead > winner.lead):
            continue
        if winner.leads_in_unspoiled_cases:
            winner.fate, best, copying_winner = DraftFate.KEPT, winner, None
            current = current.after(winner)
        elif best is None:
            copying_winner = winner
    if final := best or copying_winner:
        final.fate = DraftFate.FINAL
    return DraftSelection(
        tuple(each.as_record for each in candidates), final.draft if final else None, over_budget
    )


def typical_round_runs(training_cases: int, settings: SearchSettings) -> int:
    """Return about how many agent runs one round takes, if half of the cases fail."""
    return math.ceil(training_cases * (first_trials(settings) + settings.drafts - 1))


def newly_broken(pairs: PairsByCase, look: FirstLook) -> list[str]:
    """Return the cases in which a draft broke the hard assertion and no trial of its baseline did."""
    return [
        name
        for name, in_case in pairs.items()
        if any(pair.draft.broke_assertion for pair in in_case)
        and not any(pair.baseline.broke_assertion for pair in in_case)
        and not any(trial.broke_assertion for trial in look.trials[name])
    ]


def _best_first(candidates: Sequence[CompetingDraft]) -> list[CompetingDraft]:
    """Sort drafts by their lead. Among those that are about equal to the best, the shortest is first."""
    equal_lead = max((candidate.lead for candidate in candidates), default=0) - _EQUAL_WITHIN
    return sorted(candidates, key=lambda candidate: (-min(candidate.lead, equal_lead), candidate.draft.size))


def _as_candidate(draft: Draft, round_number: int, parent: int) -> CompetingDraft:
    """Return a new draft as a candidate. One that was not written or was rejected is marked as such."""
    if draft.error:
        return CompetingDraft(draft, round_number, parent, DraftFate.NOT_WRITTEN, draft.error)
    if draft.rejected:
        return CompetingDraft(draft, round_number, parent, DraftFate.REJECTED, draft.rejected)
    return CompetingDraft(draft, round_number, parent)


@frozen
class _Round:
    """Runs the trials of one round's drafts against their parent."""

    source: ImproveSource
    look: FirstLook
    settings: SearchSettings
    parent: int
    parent_trials: Mapping[str, Sequence[TrialResult]]

    @property
    def trials(self) -> int:
        """Return how many trials a draft gets in each case unless it is dropped, as in the first look."""
        return max(map(len, self.parent_trials.values()))

    @property
    def failure_rate(self) -> float:
        """Return the share of the parent's trials that failed."""
        count = count_failures(trial for trials in self.parent_trials.values() for trial in trials)
        return count.failed / max(count.trials, 1)

    def affordable_drafts(self, wanted: int, reserve: int) -> int:
        """Return how many of the `wanted` drafts the budget covers, if `reserve` agent runs must follow."""
        runs_per_draft = self.trials * len(self.parent_trials)
        for count in range(wanted, 0, -1):
            if self.source.can_afford(count * runs_per_draft + reserve, count):
                return count
        return 0

    def after(self, winner: CompetingDraft) -> "_Round":
        """Return the round in which the winner of this one is the parent."""
        trials = {name: [pair.draft for pair in pairs] for name, pairs in winner.pairs.items()}
        return evolve(self, parent=winner.draft.number, parent_trials=trials)

    def run(self, new_candidates: Sequence[CompetingDraft]) -> CompetingDraft | None:
        """Run the round and record each draft's result. Return the winner, if one is clearly ahead."""
        failing = [name for name, trials in self.parent_trials.items() if count_failures(trials).failed]
        active = [candidate for candidate in new_candidates if candidate.fate is DraftFate.UNTESTED]
        for trials in range(1, self.trials + 1):
            active = self._measure(active, failing, trials)
            if trials < self.trials:
                active = self._drop_weak(active)
        for candidate in active:
            candidate.fate = DraftFate.RUNNER_UP if candidate.is_clearly_ahead else DraftFate.NO_GAIN
        ahead = [candidate for candidate in active if candidate.is_clearly_ahead]
        for candidate in _best_first(ahead):
            if self._measure([candidate], list(self.parent_trials), self.trials):
                if not candidate.is_clearly_ahead:
                    candidate.fate = DraftFate.NO_GAIN
                elif reason := self._protected_loss(candidate):
                    candidate.fate, candidate.detail = DraftFate.REJECTED, reason
                else:
                    return candidate
        return None

    def _protected_loss(self, candidate: CompetingDraft) -> str:
        """Return why a draft is rejected for its losses in protected cases, or "" if it has none."""
        lost = protection.find_losses(self.source, candidate.draft.number, self.look, self.settings)
        return " ".join(dict.fromkeys(self.settings.protected[name] for name in lost))

    def _measure(
        self, candidates: Sequence[CompetingDraft], cases: Sequence[str], trials: int
    ) -> list[CompetingDraft]:
        """Run the drafts up to this many trials in the cases, and return those that stay in the round."""
        if not candidates:
            return []
        numbers = [candidate.draft.number for candidate in candidates]
        results = self.source.compare(numbers, self.parent, cases, trials)
        remaining = []
        for candidate in candidates:
            candidate.pairs = results[candidate.draft.number]
            has_only_errors = not tally_of(all_pairs(candidate.pairs)).decided
            if broken := newly_broken(candidate.pairs, self.look):
                candidate.fate = DraftFate.REJECTED
                candidate.detail = f"It broke the hard assertion in {name_cases(broken)}."
            elif self.source.stopped or (trials == self.trials and has_only_errors):
                candidate.fate = DraftFate.UNTESTED
            else:
                remaining.append(candidate)
        return remaining

    def _drop_weak(self, candidates: Sequence[CompetingDraft]) -> list[CompetingDraft]:
        """Drop the drafts that are far behind the best one, or that failed again where the parent failed."""
        best_lead = max((candidate.lead for candidate in candidates), default=0)
        remaining = []
        for candidate in candidates:
            pairs = all_pairs(candidate.pairs)
            tally = tally_of(pairs)
            far_behind = best_lead - candidate.lead >= _BEHIND_FACTOR * math.sqrt(len(pairs))
            parent_failures = sum(
                bool(pair.baseline.failed) for pair in pairs if pair.outcome is not Outcome.ERROR
            )
            if far_behind or (parent_failures >= _MIN_PARENT_FAILURES and tally.net_margin <= 0):
                candidate.fate = DraftFate.DROPPED
            else:
                remaining.append(candidate)
        return remaining
