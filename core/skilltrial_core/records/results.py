"""The results of one skill's run: every verdict and figure. What is unknown or absent is None, never 0."""

from enum import StrEnum

from attrs import field, frozen

from skilltrial_core.records.auto_invocation import AutoInvocationResult
from skilltrial_core.records.bundle import STANDARD_COMPARISONS, Invocation, Rule, Shard, Solver, Usage
from skilltrial_core.records.edits import EditResult
from skilltrial_core.records.estimates import BadgeChance, Decision, Interval
from skilltrial_core.records.fields import Amount, Count, Ordinal
from skilltrial_core.records.history_entries import BadgeEvidence, HistoryPoint
from skilltrial_core.records.labels import JudgeAgreement
from skilltrial_core.records.loading import LoadingTestResult
from skilltrial_core.records.provenance import CaseSource, Provenance
from skilltrial_core.records.refusals import RefusedCase
from skilltrial_core.records.regressions import Suspicion
from skilltrial_core.records.verdicts import Finding, Outcome, Tally, Verdict


@frozen
class TokenCounts:
    """Token counts by kind, which do not overlap, and their total."""

    input: Count
    output: Count
    cache_read: Count
    cache_write: Count
    total: Count

    @classmethod
    def of(cls, usage: Usage) -> "TokenCounts | None":
        """Return the tokens of a usage with their total, or None if they are unknown."""
        tokens = usage.tokens
        if tokens is None:
            return None
        return cls(tokens.input, tokens.output, tokens.cache_read, tokens.cache_write, tokens.total)


@frozen(kw_only=True)
class ArmSummary:
    """The totals of one arm. They exclude the judge, and the fresh trials that test a regression.

    `trials` includes errors and excludes skipped trials. `success_rate` is the share of trials that did not
    fail, among those without an error. The `trial_*` fields are means over the same trials. `agent` is null
    if the arm used the run's default agent, agent version and model.
    """

    trials: Count
    errors: Count
    success_rate: Amount | None
    cost_usd: Amount | None
    tokens: TokenCounts | None
    failures: Count = 0
    skipped: Count = 0
    reused: Count = 0
    trial_cost_usd: Amount | None = None
    trial_tokens: Amount | None = None
    trial_seconds: Amount | None = None
    agent: str | None = None
    agent_version: str | None = None
    model: str | None = None

    @property
    def solver(self) -> Solver | None:
        """Return the arm's own agent and model, or None if it used the run's default."""
        return Solver(self.agent, self.agent_version, self.model) if self.agent else None


@frozen
class ConfirmationResult:
    """The decision of a test on fresh trials, and the pairs that the test counted."""

    decision: Decision
    tally: Tally


@frozen(kw_only=True)
class CaseComparison:
    """The result of one case in one comparison.

    `outcomes` lists the pairs in order, with null for a skipped pair. `win_rate` is the share of wins among
    wins, ties and losses.
    """

    verdict: Verdict
    wins: Count
    ties: Count
    losses: Count
    errors: Count
    skipped: Count = 0
    net_margin: int | None = None
    outcomes: tuple[Outcome | None, ...] = ()
    win_rate: Interval | None = None
    confirmation: ConfirmationResult | None = None

    @property
    def tally(self) -> Tally:
        """Return the counts as a Tally."""
        return Tally(self.wins, self.ties, self.losses, self.errors, self.skipped)


@frozen
class RubricCounts:
    """How often one arm met one rubric item.

    `judged` counts the trials that the judge saw. `held` counts those that met the item in every vote, and
    `disputed` those on which the votes disagreed.
    """

    held: Count
    disputed: Count
    judged: Count


@frozen
class RubricItem:
    """One item of a case's rubric, with its counts for each arm."""

    text: str
    arms: dict[str, RubricCounts]


class RubricChangeKind(StrEnum):
    """How often the subject arm meets a rubric item, compared with the baseline arm."""

    FELL = "fell"
    NEVER_MET = "never met"
    ROSE = "rose"


@frozen
class RubricChange:
    """A rubric item that the subject arm meets clearly less or more often than the baseline, or no arm meets.

    `arms` has each arm's counts, summed over `cases`. `comparison` is null for an item that no arm meets.
    """

    text: str
    movement: RubricChangeKind
    cases: tuple[str, ...]
    arms: dict[str, RubricCounts]
    comparison: str | None = None


@frozen(kw_only=True)
class CaseResult:
    """The result of one case in all comparisons.

    `comparisons` has every comparison by name, including `efficacy` and `regression`. `hard_assertion` is
    null if the case has none or if errors leave it unknown, and `hard_assertion_verdict` tells these apart.
    `hard_assertions` has a verdict for each arm that must pass the assertion. If there are several such
    arms, `hard_assertion` is about the subject arm of `efficacy`. `teaches_nothing` is set if the case
    showed no difference between any arms, and says why.
    """

    name: str
    hard_assertion: bool | None
    efficacy: CaseComparison | None
    regression: CaseComparison | None
    hard_assertion_verdict: Verdict = Verdict.NOT_APPLICABLE
    rubric: tuple[RubricItem, ...] = ()
    teaches_nothing: str | None = None
    grants: tuple[str, ...] = ()
    commit: str | None = None  # set if the workspace was a checkout of the repository
    notes: tuple[str, ...] = ()
    hard_assertions: dict[str, Verdict] = field(factory=dict)
    provenance: Provenance | None = None
    comparisons: dict[str, CaseComparison] = field()

    @comparisons.default
    def _standard_comparisons(self) -> dict[str, CaseComparison]:
        """Fill in `comparisons` for old results, which have only `efficacy` and `regression`."""
        standard = {"efficacy": self.efficacy, "regression": self.regression}
        return {name: comparison for name, comparison in standard.items() if comparison}


class DecidedBy(StrEnum):
    """What decided that the subject arm lost a pair."""

    JUDGE = "judge"  # the text is from the vote in which the judge saw the subject first
    VERIFIER = "verifier"
    ENDING = "ending"  # the agent ran out of time, turns, tokens or memory
    SKILL = "skill"  # a command in the skill failed, or a hook blocked the task


@frozen
class LossReason:
    """Why the subject arm lost one pair. `witness` says what decided the pair, and `text` quotes it."""

    trial: Ordinal
    witness: DecidedBy
    text: str


@frozen(kw_only=True)
class CaseExplanation:
    """A short excerpt of one case's evidence, so that a summary can explain a result without the bundle.

    It exists if the case lost a pair in this comparison, or had `blind_ties`. Those are ties in which the
    judge could not see all of the work, and `unseen` lists what it missed. `prompt` is the first line of the
    case's prompt.
    """

    case: str
    comparison: str
    prompt: str
    reason: LossReason | None = None
    blind_ties: Count = 0
    unseen: tuple[str, ...] = ()


@frozen
class Chip:
    """A note on a passing badge that names the case which came closest to failing.

    `fragile` is true if one worse pair could have failed that case.
    """

    case: str
    wins: Count
    losses: Count
    fragile: bool
    text: str


@frozen(kw_only=True)
class SourceResult:
    """The result of one comparison over the cases of one source. `source` is null if they record none."""

    source: CaseSource | None
    cases: tuple[str, ...]
    tally: Tally
    finding: Finding


@frozen(kw_only=True)
class Badge:
    """The result of one comparison over all cases. Ratios and deltas use only pairs in which both trials ran.

    `these_cases` is the subject arm's share of the pairs that had a winner, with an interval for more trials
    of the same cases. It excludes 50% exactly if the finding is better or worse. `cases_like_these` is the
    same share, with a wider interval for other cases of the same kind. An interval is null if there is too
    little data. `floor` lists the cases in which both arms always failed, and `ceiling` those in which both
    always succeeded. In both, every pair tied. `confirmation` is the most serious decision of all tests on
    fresh trials, and `pooled` is the test of lost pairs over all cases together.
    """

    verdict: Verdict
    subject: str
    baseline: str
    rule: Rule | None = None
    tally: Tally
    chip: Chip | None = None
    confirmation: Decision | None = None
    chance: BadgeChance | None = None
    chance_text: str | None = None
    win_rate: Interval | None = None
    success_delta_points: Interval | None = None
    token_delta_percent: Interval | None = None
    cost_ratio: Amount | None = None
    token_ratio: Amount | None = None
    evidence: BadgeEvidence | None = None
    finding: Finding | None = None
    finding_text: str | None = None
    reason: str | None = None  # why the finding is no-signal or inconclusive
    advice: str | None = None
    these_cases: Interval | None = None
    cases_like_these: Interval | None = None
    floor: tuple[str, ...] = ()
    ceiling: tuple[str, ...] = ()
    limits_text: str | None = None  # sentences that name the cases in `floor` and `ceiling`
    unfinished: bool = False  # `--quick` stopped before the verdict was decided
    pooled: ConfirmationResult | None = None
    sources: tuple[SourceResult, ...] = ()  # only under the efficacy rule, and if some case records a source


@frozen
class Spend:
    """A number of agent runs and judged pairs, with the tokens and the money that they used."""

    runs: Count = 0
    judgements: Count = 0
    tokens: TokenCounts | None = None
    cost_usd: Amount | None = None


@frozen
class SpendBreakdown:
    """Where the tokens and the money of a run went.

    `fresh` is all that this run paid for, and `reused` is all that it took from the store. Together they are
    the total. The other fields are parts of that total which the arms' own figures exclude: the `judge`,
    the `confirmation` of regressions, the simulated `user`, the trials that test `loading`, and work that
    was `lost` before it finished.
    """

    judge: Spend = Spend()
    confirmation: Spend = Spend()
    fresh: Spend = Spend()
    reused: Spend = Spend()
    oldest_reused_seconds: Amount | None = None  # the age of the oldest reused run
    lost: Spend = Spend()
    user: Spend = Spend()
    loading: Spend = Spend()


@frozen
class JudgeSummary:
    """How many `pairs` the judge decided, and in how many it chose the same position in both orders."""

    pairs: Count = 0
    by_position: Count = 0


@frozen
class Notice:
    """A warning that a reader needs in order to know how far to trust the verdicts."""

    kind: str
    text: str


@frozen(kw_only=True)
class Results:
    """One skill's verdicts, and the figures behind them."""

    format: int = 1
    skill: str
    path: str
    key: str | None = None
    efficacy: Verdict
    regression: Verdict
    findings: dict[str, Finding | None] = field(factory=lambda: dict.fromkeys(STANDARD_COMPARISONS))
    headline: str | None = None
    directional: bool = False  # there were too few trials for a full verdict, so the badges are only a hint
    agent: str
    agent_version: str | None = None
    model: str | None
    judge: str | None
    local_model: bool = False
    sandbox: str | None = None
    image: str | None
    commit: str | None = None
    base: str | None
    base_ref: str | None = None
    tool_version: str | None = None
    started_at: str | None = None
    trials: Ordinal | None = None
    invocation: Invocation = Invocation.FORCED
    auto_invocation: AutoInvocationResult | None = None  # set only with `--invoke auto`
    cases_digest: str | None = None
    partial: bool = False
    quick: bool = False
    shard: Shard | None = None
    stopped: str | None = None
    notices: tuple[Notice, ...] = ()
    edits: tuple[EditResult, ...] = ()  # the edits that have no effect in a trial, and what is known of them
    notes: tuple[str, ...] = ()
    badges: dict[str, Badge] = field(factory=dict)
    arms: dict[str, ArmSummary]
    spending: SpendBreakdown = SpendBreakdown()
    judging: JudgeSummary = JudgeSummary()
    agreement: JudgeAgreement | None = None
    cases: tuple[CaseResult, ...]
    refused: tuple[RefusedCase, ...] = ()
    accounts: tuple[CaseExplanation, ...] = ()
    suspicions: tuple[Suspicion, ...] = ()
    loading_test: LoadingTestResult | None = None  # set if the edit touches what decides loading
    rubric_changes: tuple[RubricChange, ...] = ()
    ribbons: dict[str, tuple[HistoryPoint, ...]] = field(factory=dict)  # the recent runs of each comparison

    @property
    def verdicts(self) -> dict[str, Verdict]:
        """Return each comparison's verdict by name. Efficacy and Regression come first, even if n/a."""
        other_verdicts = {name: badge.verdict for name, badge in self.others.items()}
        return {"efficacy": self.efficacy, "regression": self.regression} | other_verdicts

    @property
    def others(self) -> dict[str, Badge]:
        """Return the badges of the comparisons other than Efficacy and Regression, by name."""
        return {name: badge for name, badge in self.badges.items() if name not in STANDARD_COMPARISONS}

    def rule(self, name: str) -> Rule:
        """Return the pass rule of a comparison. If no badge states it, it follows from the name."""
        badge = self.badges.get(name)
        if badge and badge.rule:
            return badge.rule
        return Rule.REGRESSION if name == Rule.REGRESSION else Rule.EFFICACY

    def solver(self, arm: str) -> Solver:
        """Return the agent and model that the arm with this name used."""
        summary = self.arms.get(arm)
        if summary and summary.solver:
            return summary.solver
        return Solver(self.agent, self.agent_version, self.model)

    def solvers_if_not_default(self, badge: Badge) -> tuple[Solver, ...]:
        """Return the agent and model of a badge's two arms, or nothing if both used the run's default."""
        arms = badge.subject, badge.baseline
        if any(arm in self.arms and self.arms[arm].solver for arm in arms):
            return tuple(self.solver(arm) for arm in arms)
        return ()

    @property
    def confirmation(self) -> Decision | None:
        """Return what the fresh trials decided about Regression, or None if nothing was tested."""
        badge = self.badges.get("regression")
        return badge.confirmation if badge else None


@frozen
class UnrunSkill:
    """A skill in a batch that could not be run, with the reason."""

    skill: str
    path: str
    key: str
    reason: str
    format: int = 1


@frozen(kw_only=True)
class BatchResults:
    """The results of all skills of one command, as `skilltrial run --json` prints them."""

    format: int = 1
    skills: tuple[Results, ...]
    unrun: tuple[UnrunSkill, ...] = ()
