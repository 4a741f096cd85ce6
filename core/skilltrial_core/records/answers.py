"""The documents that `compare`, `blame` and `ablate` store and print."""

from enum import StrEnum

from attrs import frozen

from skilltrial_core.records.bundle import Invocation, RunSetup
from skilltrial_core.records.estimates import Interval
from skilltrial_core.records.fields import Count
from skilltrial_core.records.loading import LoadCount
from skilltrial_core.records.results import ArmSummary, ConfirmationResult, Spend
from skilltrial_core.records.verdicts import Finding, Tally


@frozen(kw_only=True)
class QuestionSummary:
    """What `compare`, `blame` or `ablate` ran and spent, over all its rounds of trials."""

    started_at: str
    setup: RunSetup
    cases: tuple[str, ...]
    trials: Count  # per arm and case, in the first round
    invocation: Invocation = Invocation.FORCED
    rounds: Count
    spent: Spend
    reused_runs: Count
    stopped: str | None = None
    notices: tuple[str, ...] = ()


@frozen(kw_only=True)
class CompareRow:
    """One comparison of `compare`: a draft against `new`, or `new` against `none` if `draft` is null.

    The counts are from the first round. A draft is `better` only if fresh trials confirm it, and
    `confirmation` has that test. `success_delta_points` is the difference in success rate, with an interval
    for more trials of the same cases. The baseline has another agent or model only in the rows of `across`.
    """

    draft: str | None
    model: str | None
    agent: str
    finding: Finding
    wins: Count
    ties: Count
    losses: Count
    errors: Count
    baseline_model: str | None
    baseline_agent: str
    subject: ArmSummary
    baseline: ArmSummary
    success_delta_points: Interval | None = None
    hard_assertion: bool | None = None  # false if it broke in any trial of the subject arm
    lost_cases: tuple[str, ...] = ()  # the cases in which the subject was far behind, possibly by chance
    broken_assertions: tuple[
        str, ...
    ] = ()  # the cases in which the draft was confirmed to break it more often
    confirmation: ConfirmationResult | None = None
    winner: bool = False
    reason: str | None = None

    @property
    def tally(self) -> Tally:
        """Return the counts as a Tally."""
        return Tally(self.wins, self.ties, self.losses, self.errors)


@frozen(kw_only=True)
class Placement:
    """How a skill's text did as a skill and in the instruction `file`, each against an arm without the text.

    The token counts are estimates from the sizes of the skill's description and of its body.
    """

    file: str
    as_skill: CompareRow
    in_file: CompareRow
    skill_loaded: LoadCount  # how often the agent loaded the skill by itself, in the first round
    description_tokens: Count
    body_tokens: Count


@frozen(kw_only=True)
class CompareResult:
    """The result of `skilltrial compare`.

    `winner` names the draft that won with every model and agent. `across` compares the skill on one model
    or agent with no skill on another. With `--move-to`, the one draft is the instruction file that holds the
    skill's text, and `placement` is set.
    """

    format: int = 1
    skill: str
    path: str
    winner: str | None
    comparisons: tuple[CompareRow, ...]
    across: tuple[CompareRow, ...] = ()
    placement: Placement | None = None
    inquiry: QuestionSummary

    @property
    def complete(self) -> bool:
        """Return whether the command ran to the end and no finding is inconclusive."""
        findings = {row.finding for row in self.comparisons}
        return not self.inquiry.stopped and Finding.INCONCLUSIVE not in findings


class BlameConclusion(StrEnum):
    """The overall answer of `skilltrial blame`."""

    FOUND = "found"
    PARTLY = "partly found"  # some hunks are guilty, but reverting them was not shown to fix the regression
    NO_REGRESSION = "no regression"
    NOT_REPRODUCED = "not reproduced"
    CANNOT_TELL = "cannot tell"


@frozen(kw_only=True)
class HunkResult:
    """One hunk of the edit, and whether it causes the regression (`guilty`).

    `test` compares a version without the hunk against the same version with it. `only_with` lists the other
    hunks, numbered from 1, that must also be present for this one to do harm. If `assertion_of` names a
    case, only that case's hard assertion decided the pairs of the test.
    """

    file: str
    line: Count | None  # in the working tree; null if the file changed as a whole
    diff: str
    guilty: bool
    only_with: tuple[Count, ...] = ()
    test: ConfirmationResult | None = None
    assertion_of: str | None = None


@frozen(kw_only=True)
class BlameResult:
    """The result of `skilltrial blame`.

    `cases` lists the cases that got worse. On those cases, `edit` counts the pairs of the whole edit against
    the previous version, and `mended` counts the same with the guilty hunks reverted.
    """

    format: int = 1
    skill: str
    path: str
    conclusion: BlameConclusion
    cases: tuple[str, ...]
    hunks: tuple[HunkResult, ...]
    edit: Tally
    mended: Tally | None = None
    inquiry: QuestionSummary

    @property
    def complete(self) -> bool:
        """Return whether the command reached a full answer."""
        return self.conclusion not in (BlameConclusion.CANNOT_TELL, BlameConclusion.PARTLY)


class PartFinding(StrEnum):
    """What removing one part of a skill showed about that part."""

    NEEDED = "needed"
    HARMFUL = "harmful"
    NO_DIFFERENCE = "no-difference"
    NO_SIGNAL = "no-signal"
    INCONCLUSIVE = "inconclusive"

    @property
    def allows_a_cut(self) -> bool:
        """Return whether a part with this finding may be removed from the skill."""
        return self in (PartFinding.HARMFUL, PartFinding.NO_DIFFERENCE)


class KeptBecause(StrEnum):
    """Why the patch keeps a part, although the part is harmful or made no difference."""

    NOT_OWN = "not the skill's own file"
    CASES_INSENSITIVE = "no case depends on the skill"
    JUDGE_BLIND = "the judge could not see"
    NOT_OPENED = "not seen to be opened"
    DID_NOT_HOLD = "the cut did not hold"  # the shorter skill was not shown to do as well as the whole one


@frozen(kw_only=True)
class PartResult:
    """What `ablate` found about one part of the skill, which is a section or a file.

    `tally` and `test` compare the whole skill against the skill without the part. `tokens` is the part's
    length, at four bytes per token, and `trial_tokens` is how many more tokens a trial used with it. Of
    `opened_of` trials of the whole skill, `opened` had a tool call that named the file. `could_hide` is an
    upper bound on the net share of pairs that cutting the part may still lose. `could_hide_in_a_case` is
    the same bound for a single case. `request_tokens` is set for a part of an instruction file. It is what
    the part and the files that it imports add to every request. That is the model's own count if
    `request_tokens_counted` is true, and otherwise an estimate.
    """

    name: str
    is_file: bool
    finding: PartFinding
    tally: Tally
    test: ConfirmationResult | None = None
    cases: tuple[str, ...] = ()
    tokens: Count | None
    trial_tokens: float | None = None
    request_tokens: Count | None = None
    request_tokens_counted: bool = False
    opened: Count | None = None
    opened_of: Count | None = None
    could_hide: float | None = None
    could_hide_in_a_case: float | None = None
    cut: bool = False
    kept_because: KeptBecause | None = None


@frozen(kw_only=True)
class AblateResult:
    """The result of `skilltrial ablate`.

    `patch` removes every part that is marked `cut`. `shorter` counts fresh pairs of the patched skill against
    the whole skill. `could_hide` is an upper bound on the net share of pairs that the patch may still lose.
    """

    format: int = 1
    skill: str
    path: str
    parts: tuple[PartResult, ...]
    patch: str | None = None
    shorter: Tally | None = None
    could_hide: float | None = None
    inquiry: QuestionSummary

    @property
    def complete(self) -> bool:
        """Return whether the command ran to the end, left no part inconclusive, and measured some part."""
        if self.inquiry.stopped or any(part.finding is PartFinding.INCONCLUSIVE for part in self.parts):
            return False
        unmeasured = (KeptBecause.CASES_INSENSITIVE, KeptBecause.JUDGE_BLIND)
        return any(
            part.finding is not PartFinding.NO_SIGNAL and part.kept_because not in unmeasured
            for part in self.parts
        )
