"""The interface through which the procedure of `improve` gets trials and drafts.

A version is a number: 0 is the current version, and a draft has its own number, counted from 1 over all
rounds. A case is a name. It can stand for a task or for a trigger query.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from attrs import field, frozen

from skilltrial_core.records.bundle import Trial
from skilltrial_core.records.improvement import CopiedLine, DraftResult, FailureCount
from skilltrial_core.records.verdicts import FULL_TRIALS, Outcome, Tally

CURRENT = 0


@frozen(kw_only=True)
class SearchSettings:
    """The size of a search, and its protected cases.

    A draft must not do worse in a protected case, whatever it gains elsewhere. The first look need not run
    such a case. `protected` maps its name to the reason that is given when a draft is rejected for it.
    """

    rounds: int = 3  # the search ends sooner if few failures remain
    drafts: int = 3  # per round
    trials: int = FULL_TRIALS  # the planned pairs per case of the regression gate
    protected: Mapping[str, str] = field(factory=dict, hash=False)


@frozen
class TrialResult:
    """What the procedure needs to know about one trial."""

    failed: bool | None  # as `FailureCount` defines it; None if the trial could not be run or graded
    broke_assertion: bool = False
    tokens: int | None = None
    record: Trial | None = None  # only for the examples on the page


@frozen
class PairResult:
    """One trial of a draft, one trial of its baseline, and the outcome for the draft."""

    graded: Outcome  # by the verifier and the judge
    draft: TrialResult
    baseline: TrialResult
    assertion: Outcome | None = None  # by the hard assertion alone; None if the case has none
    judged: bool = False
    judge_reason: str = ""  # from the vote in which the draft's trial was shown first

    @property
    def outcome(self) -> Outcome:
        """Return the outcome that counts. A trial loses if only it broke the hard assertion."""
        if self.graded is not Outcome.ERROR and self.assertion in (Outcome.WIN, Outcome.LOSS):
            return self.assertion
        return self.graded


PairsByCase = Mapping[str, Sequence[PairResult]]


@frozen(kw_only=True)
class Draft:
    """What the author wrote for one draft number. With `rejected` or `error`, the draft gets no trial."""

    number: int
    reason: str = ""  # the author's reason for the edit
    diff: str = ""  # from its parent
    size: int = 0  # of the whole version, in bytes; of equal drafts, the smaller is chosen
    # The lines that copy from a case, including those that an earlier draft added to its parent.
    copies: tuple[CopiedLine, ...] = ()
    rejected: str | None = None  # a sentence that says which check the draft failed
    error: str | None = None  # a sentence that says why the author's job failed

    @property
    def spoiled_cases(self) -> set[str]:
        """Return the cases whose prompt, answer or check the draft copies."""
        return {case for line in self.copies for case in line.cases}


class ImproveSource(Protocol):
    """Runs trials and the author. The runner starts real agents, and the simulations draw random numbers.

    A method that runs trials returns the full number for every case. A trial that cannot be run is
    returned as an error.
    """

    @property
    def stopped(self) -> bool:
        """Return whether the run has stopped, for example at its budget."""

    def can_afford(self, agent_runs: int, drafts: int) -> bool:
        """Return whether the rest of the budget is expected to cover this many new agent runs and drafts."""

    def look(self, trials: int) -> Mapping[str, Sequence[TrialResult]]:
        """Return the trials 1 to `trials` of the current version in every case. Stored trials are reused."""

    def write_drafts(
        self, parent: int, numbers: Sequence[int], earlier: Sequence[DraftResult]
    ) -> Sequence[Draft]:
        """Ask the author for one edit of `parent` for each number, and check the drafts.

        `earlier` has the drafts of the earlier rounds. No held-out case has affected their results, so the
        author may see them.
        """

    def compare(
        self, drafts: Sequence[int], baseline: int, cases: Sequence[str], trials: int
    ) -> Mapping[int, PairsByCase]:
        """Return the pairs 1 to `trials` of each draft against the baseline, in cases that are not held out.

        Trial k of a version in a case is run once. Later calls reuse it, and so do the trials of `look`.
        """

    def run_alone(self, draft: int, cases: Sequence[str], trials: int) -> Mapping[str, Sequence[TrialResult]]:
        """Return the trials 1 to `trials` of a draft in these protected cases. `compare` reuses them."""

    def draw_fresh(self, draft: int, cases: Sequence[str], pairs: int) -> PairsByCase:
        """Run pairs of the final draft against the current version, with trials that no call has returned."""


def tally_of(pairs: Iterable[PairResult]) -> Tally:
    """Count the outcomes of pairs."""
    return Tally.of(pair.outcome for pair in pairs)


def all_pairs(by_case: PairsByCase) -> list[PairResult]:
    """Return the pairs of all cases in one list."""
    return [pair for pairs in by_case.values() for pair in pairs]


def count_failures(trials: Iterable[TrialResult]) -> FailureCount:
    """Count the graded trials, and those of them that failed."""
    graded = [trial.failed for trial in trials if trial.failed is not None]
    return FailureCount(failed=sum(graded), trials=len(graded))
