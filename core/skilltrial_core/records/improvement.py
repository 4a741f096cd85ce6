"""The document that `improve` stores and prints."""

from enum import StrEnum

from attrs import frozen

from skilltrial_core.records.answers import QuestionSummary
from skilltrial_core.records.bundle import Trial
from skilltrial_core.records.estimates import Decision, Interval
from skilltrial_core.records.fields import Count, Ordinal
from skilltrial_core.records.results import Spend
from skilltrial_core.records.subjects import SubjectKind
from skilltrial_core.records.verdicts import Finding, Outcome, Tally, Verdict


class ImproveTarget(StrEnum):
    """What `improve` edits, which also decides what it measures."""

    BODY = "body"  # the text and the scripts, measured on the cases
    DESCRIPTION = "description"  # the description alone, measured on trigger queries


class ImproveConclusion(StrEnum):
    """Why `improve` ended."""

    IMPROVED = "improved"
    NOTHING_FAILS = "nothing fails"
    TOO_FEW_CASES = "too few cases"
    TOO_FEW_FAILURES = "too few failures"  # the held-out cases could not show even a complete fix
    NO_DRAFT_AHEAD = "no draft ahead"  # no draft did better on the training cases, so none was tested
    NOT_CONFIRMED = "not confirmed"
    BROKE_ASSERTION = "broke a hard assertion"
    REGRESSION = "regression"
    HELD_OUT_SPOILED = "held-out cases spoiled"  # the final draft copies too many held-out cases
    NO_DRAFTS = "no drafts"  # every job of the author failed
    OVER_BUDGET = "over budget"  # the budget does not cover a round of drafts and the final test
    CUT_SHORT = "cut short"  # errors or a stopped run left the answer open


class DraftFate(StrEnum):
    """What became of one draft."""

    NOT_WRITTEN = "not written"  # the author's job failed
    REJECTED = "rejected"  # it failed a check before any trial, or broke a hard assertion
    UNTESTED = "untested"  # its trials could not be run
    DROPPED = "dropped"  # it fell behind before it had all its trials
    NO_GAIN = "no gain"  # it was not clearly ahead of the version that it edits
    RUNNER_UP = "runner-up"  # it was ahead, but another draft was chosen
    KEPT = "kept"  # it won its round, and a later draft builds on it
    FINAL = "final"  # it won its round, and no later draft beat it


@frozen(kw_only=True)
class ImproveQuery:
    """A query of the target `description`. The rest of the result calls it by its `name`.

    `other_skill` names another skill of the repository, if the query is one that should load that skill.
    """

    name: str
    text: str
    should_load: bool
    other_skill: str | None = None


@frozen(kw_only=True)
class CopiedLine:
    """A line that a draft adds, and that copies the prompt, the answer or a check of the `cases`."""

    file: str
    line: Ordinal
    text: str
    cases: tuple[str, ...]


@frozen(kw_only=True)
class DraftResult:
    """One draft of the author, and what became of it.

    `parent` is the number of the draft that it edits, or 0 for the current version. `diff` is that edit, and
    `reason` is the author's reason for it. `tally` counts its pairs against the parent on training cases.
    That count only chooses among drafts, and overstates the gain of the draft that was chosen.
    """

    number: Ordinal
    round: Ordinal
    parent: Count
    reason: str = ""
    diff: str = ""
    fate: DraftFate
    detail: str | None = None  # why it was rejected or not written
    tally: Tally | None = None
    copies: tuple[CopiedLine, ...] = ()


@frozen(kw_only=True)
class FailureCount:
    """How many graded `trials` one version had in a case, and how many of them `failed`.

    A trial has failed if the verifier failed, the agent reached a limit, the hard assertion broke, or the
    judge found a rubric item unmet. A trial of a query has failed if the skill loaded where it should not, or
    did not load where it should.
    """

    failed: Count
    trials: Count


@frozen(kw_only=True)
class CaseChange:
    """The failures of one case with the current version (`before`) and with the final draft (`after`)."""

    name: str
    before: FailureCount
    after: FailureCount | None = None


@frozen(kw_only=True)
class HeldOutTest:
    """The sequential test of the final draft against the current version, on fresh held-out trials.

    `gain_points` is the share of pairs won minus the share lost, in percentage points. Unless the judge
    decided some pairs (`judged`), that is the change in the success rate. Its interval is for more trials of
    these cases. `token_change_percent` is the change in the tokens of a trial.
    """

    draft: Ordinal
    decision: Decision
    cases: tuple[str, ...]
    tally: Tally
    judged: bool = False
    gain_points: Interval | None = None
    token_change_percent: Interval | None = None


@frozen(kw_only=True)
class GateResult:
    """The regression gate for the final draft, on all cases.

    `cases` lists the cases in which a regression was confirmed, or could not be ruled out.
    """

    verdict: Verdict
    cases: tuple[str, ...] = ()


@frozen(kw_only=True)
class TrialExample:
    """A trial of the current version (`before`), and the final draft's trial from the same pair (`after`).

    If no draft was tested, it is only a trial of the current version that failed.
    """

    case: str
    prompt: str
    before: Trial
    before_failed: bool = True
    after: Trial | None = None
    after_failed: bool = False
    outcome: Outcome | None = None  # for the final draft
    judge_reason: str = ""  # from the vote in which the draft's trial was shown first


@frozen(kw_only=True)
class ImproveResult:
    """The result of `skilltrial improve`.

    `wins`, `ties`, `losses` and `errors` count the pairs of the final `test`, and are 0 if there was none.
    `agent_runs` counts the trials that this command ran, and `author` is what the author used.
    `detectable_gain_points` is the smallest gain that the held-out cases would confirm in four runs of five.
    `earlier_claims` is the number of earlier final tests that used these held-out cases. `moved` lists the
    cases that changed sides since the last split. With the target `description`, a case is a trigger query.
    `queries` then also has those that are neither training nor held out, and `description_token_change`
    estimates the tokens that the final draft adds to every request.
    """

    format: int = 1
    skill: str
    path: str
    kind: SubjectKind = SubjectKind.SKILL
    target: ImproveTarget = ImproveTarget.BODY
    finding: Finding
    conclusion: ImproveConclusion
    patch: str | None = None  # the path of the patch, which exists only for the finding `better`
    applied: bool = False
    held_out: tuple[str, ...] = ()
    training: tuple[str, ...] = ()
    moved: tuple[str, ...] = ()
    wins: Count = 0
    ties: Count = 0
    losses: Count = 0
    errors: Count = 0
    agent_runs: Count = 0
    earlier_claims: Count = 0
    detectable_gain_points: Count | None = None
    cases: tuple[CaseChange, ...] = ()
    drafts: tuple[DraftResult, ...] = ()
    rounds_left_out: bool = False  # to keep enough of the budget for the final test
    diff: str | None = None  # the whole edit from the current version to the final draft
    test: HeldOutTest | None = None
    gate: GateResult | None = None
    broken_assertions: tuple[str, ...] = ()  # the cases in which only the final draft broke the assertion
    examples: tuple[TrialExample, ...] = ()
    queries: tuple[ImproveQuery, ...] = ()
    description_token_change: int | None = None
    author_model: str | None = None
    author: Spend = Spend()
    inquiry: QuestionSummary

    @property
    def final_draft(self) -> DraftResult | None:
        """Return the draft that did best on the training cases, or None if no draft was ahead."""
        return next((draft for draft in self.drafts if draft.fate is DraftFate.FINAL), None)

    @property
    def complete(self) -> bool:
        """Return whether the command reached an answer. That nothing fails is an answer too."""
        answers = Finding.BETTER, Finding.WORSE, Finding.NO_DIFFERENCE
        return self.finding in answers or self.conclusion is ImproveConclusion.NOTHING_FAILS
