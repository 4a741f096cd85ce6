"""The bundle, which holds everything that a run observed and no verdicts.

The runner shortens long text before it goes into a bundle, and marks the cut in the text. Times are
ISO 8601 in UTC.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from enum import StrEnum

from attrs import Factory, field, frozen

from skilltrial_core.records.edits import PartEdit, PermissionCheck
from skilltrial_core.records.fields import Amount, Count, Ordinal
from skilltrial_core.records.history_entries import HistoryEntry
from skilltrial_core.records.labels import Label
from skilltrial_core.records.provenance import Provenance
from skilltrial_core.records.refusals import RefusedCase
from skilltrial_core.records.regressions import MAX_FALSE_ALARM_RATE, PLAN_OF_OLD_BUNDLES, ConfirmationPlan
from skilltrial_core.records.subjects import SubjectKind

NEW, PREVIOUS, NONE = "new", "previous", "none"  # the names of the arms of `skilltrial run`
MAX_PAIRS = 100_000  # cases times trials; a stored bundle with a larger plan is treated as damaged


def _require_unique(kind: str, keys: Iterable[Hashable]) -> None:
    """Raise ValueError if a key appears more than once. `kind` says in the message what the keys name."""
    for key, times in Counter(keys).items():
        if times > 1:
            raise ValueError(f"{kind} {key} appears {times} times")


@frozen
class Tokens:
    """Token counts by kind. They do not overlap: `input` excludes cache reads and cache writes."""

    input: Count = 0
    output: Count = 0
    cache_read: Count = 0
    cache_write: Count = 0

    @property
    def total(self) -> int:
        """Return the sum of the four counts."""
        return self.input + self.output + self.cache_read + self.cache_write

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
        )


@frozen
class Usage:
    """The number of model requests that the gateway counted, with their tokens and cost.

    `tokens` is null if there was no request or a reply gave no count. `cost_usd` is null in the same cases,
    and also if the model has no known price.
    """

    requests: Count = 0
    tokens: Tokens | None = None
    cost_usd: Amount | None = None


def total_usage(usages: Iterable[Usage]) -> Usage:
    """Add up requests, tokens and cost. Every sum of usage in skilltrial is made here.

    If the tokens or the cost of any part are unknown, so is that total, because a partial sum would look
    like a smaller bill. An empty `Usage()` means that no model was called, and is ignored.
    """
    empty = Usage()
    parts = [usage for usage in usages if usage != empty]
    if not parts:
        return empty
    tokens = [part.tokens for part in parts if part.tokens is not None]
    costs = [part.cost_usd for part in parts if part.cost_usd is not None]
    return Usage(
        requests=sum(part.requests for part in parts),
        tokens=sum(tokens, Tokens()) if len(tokens) == len(parts) else None,
        # Rounding removes floating-point noise, as in 0.1 + 0.2 = 0.30000000000000004.
        cost_usd=round(math.fsum(costs), 12) if len(costs) == len(parts) else None,
    )


class Ending(StrEnum):
    """How an agent's run ended."""

    FINISHED = "finished"
    OUT_OF_TIME = "out of time"
    OUT_OF_TURNS = "out of turns"
    OUT_OF_TOKENS = "out of tokens"  # the model's last reply was cut off
    OUT_OF_MEMORY = "out of memory"
    SKILL_FAILED = "skill failed"  # a command in the skill failed, or a hook blocked the task; see `error`
    ERROR = "error"


class StepKind(StrEnum):
    """The kind of an entry in a transcript."""

    USER = "user"
    ASSISTANT = "assistant"
    TOOL_CALL = "tool call"
    TOOL_RESULT = "tool result"
    LOG = "log"


@frozen
class Step:
    """One entry of a transcript. The text of a tool call is the tool's input, as JSON."""

    kind: StepKind
    text: str
    tool: str | None = None
    call: str | None = None  # the id that links a tool call to its result, if the agent gives ids
    ok: bool | None = None  # for a tool result: whether the tool succeeded, if that is known


class ChangeKind(StrEnum):
    """What the agent did to a file."""

    ADDED = "added"
    MODIFIED = "modified"
    DELETED = "deleted"


@frozen
class Change:
    """A file that the agent changed in the workspace.

    `diff` is a unified diff, or one line that describes a binary file or a link.
    """

    path: str
    kind: ChangeKind
    diff: str = ""


@frozen
class AgentCommit:
    """A git commit that the agent made in the workspace."""

    message: str
    paths: tuple[str, ...] = ()


@frozen
class Picture:
    """An image that shows a file or a part of it, such as one page."""

    media_type: str  # image/png or image/jpeg
    data: str  # in base64
    caption: str = ""


@frozen
class FileView:
    """The text and pictures that show a file which is not plain text, such as a PDF or a spreadsheet.

    `broken` says why the file could not be opened. `unseen` lists the parts of a valid file that skilltrial
    could not show.
    """

    path: str
    text: str = ""
    pictures: tuple[Picture, ...] = ()
    broken: str | None = None
    unseen: tuple[str, ...] = ()


class Invocation(StrEnum):
    """How the skill is invoked in a trial."""

    FORCED = "forced"  # it is invoked by name, before the task
    AUTO = "auto"  # it is only installed, and the agent decides whether to load it
    UNTIL_LOADED = "until loaded"  # like AUTO, but the trial stops once it has loaded, and is not graded
    BY_FILE_NAME = "by file name"  # it is an instruction file, which the agent reads because of its name

    @property
    def subject_kind(self) -> SubjectKind:
        """Return the kind of subject that is tested in this way."""
        return SubjectKind.INSTRUCTION_FILE if self is Invocation.BY_FILE_NAME else SubjectKind.SKILL


@frozen
class SkillEvidence:
    """Whether the skill reached the model (`reached`), and how that is known (`how`).

    `mounted` says whether the run was given the skill. If it is null, every arm except `none` was given it.
    `forced` is false if the skill was only installed, so that the agent was free not to load it. In such a
    run, `first_loaded` names the installed skill that the agent loaded first, which may be another skill.
    An instruction file is never invoked. There, `forced` says whether the agent sends it in every run.
    If the first model request held that file, `first_prompt_tokens` is the size of that request.
    """

    reached: bool
    how: str
    mounted: bool | None = None
    forced: bool = True
    first_loaded: str | None = None
    first_prompt_tokens: Count | None = None


@frozen
class UserActivity:
    """What the simulated user did in a run. The text of its replies is in the transcript."""

    replies: Count = 0
    cut_short: bool = False  # the agent was still asking questions when the user had no turns left
    usage: Usage = Usage()  # not included in the run's own usage


@frozen
class Run:
    """One run of the agent on a case. Its `id` is unique, and does not change when the run is reused."""

    id: str
    finished_at: str
    ending: Ending
    answer: str = ""
    error: str | None = None
    transcript: tuple[Step, ...] = ()
    changes: tuple[Change, ...] = ()
    usage: Usage = Usage()
    seconds: Amount | None = None
    evidence: SkillEvidence | None = None
    commits: tuple[AgentCommit, ...] = ()
    user: UserActivity | None = None
    # What hooks and tool limits blocked, and which hooks crashed, without ending the run.
    skill_problems: tuple[str, ...] = ()


@frozen
class CheckResult:
    """The result of a verifier or a hard assertion. `passed` is null if the check gave no result."""

    passed: bool | None
    output: str = ""


@frozen
class Grade:
    """The results of a trial's checks. One is null if the case has no such check, or the run had an error."""

    verifier: CheckResult | None = None
    hard_assertion: CheckResult | None = None


class SkipReason(StrEnum):
    """Why a planned trial was not run."""

    SETTLED = "settled"  # it could not have changed the result, so it does not count as an error
    STOPPED = "stopped"  # the whole run stopped early, so it counts as an error


@frozen
class Trial:
    """One trial of one arm. `number` starts at 1. It has either a `run`, or in `skip` the reason for none."""

    arm: str
    number: Ordinal
    run: Run | None = None
    grade: Grade = Grade()
    skip: SkipReason | None = None
    reused: bool = False  # the run came from the store
    earlier_grades: tuple[Grade, ...] = ()
    views: tuple[FileView, ...] = ()

    def validate(self) -> None:
        """Raise ValueError unless exactly one of `run` and `skip` is set."""
        if (self.run is None) == (self.skip is None):
            raise ValueError("a trial must have either a `run` or a `skip`, and not both")


class JudgeChoice(StrEnum):
    """Which result the judge preferred, by the order in which the two were shown."""

    FIRST = "first"
    SECOND = "second"
    TIE = "tie"


@frozen
class Vote:
    """The judge's answer for a pair that was shown in one order.

    `first_held` and `second_held` say for each rubric item whether that result met it. They may be empty.
    """

    subject_first: bool
    choice: JudgeChoice
    reason: str = ""
    first_held: tuple[bool, ...] = ()
    second_held: tuple[bool, ...] = ()


@frozen
class Judgement:
    """The judge's votes on one pair, one for each order, or the error that prevented them.

    `comparison` is the name of the comparison, and `number` is the number of the two trials.
    """

    comparison: str
    number: Ordinal
    votes: tuple[Vote, ...] = ()
    error: str | None = None
    usage: Usage = Usage()
    reused: bool = False  # the votes came from the store
    earlier_votes: tuple[tuple[Vote, ...], ...] = ()
    unseen: tuple[str, ...] = ()  # work that may matter to the rubric, and was cut or could not be shown
    doubt: str | None = None  # a warning that this judge got test pairs with known answers wrong

    @property
    def unasked(self) -> bool:
        """Return whether the pair was never sent to the judge, because the judge had proved unreliable."""
        return bool(self.doubt) and not self.votes


@frozen
class Confirmation:
    """The fresh trials that test a suspected regression. They are numbered from 1, and change no badge."""

    trials: tuple[Trial, ...] = ()
    judgements: tuple[Judgement, ...] = ()


@frozen
class ForcedPairs:
    """The forced trials of `new` and `none` that the store had for a case, in a run with `--invoke auto`.

    They change no badge and cost nothing. Their answers, transcripts and changes are left out.
    """

    trials: tuple[Trial, ...] = ()
    judgements: tuple[Judgement, ...] = ()


@frozen
class CaseRecord:
    """One case with all its trials and judgements. `digest` is a hash of its task and its grading."""

    name: str
    digest: str
    prompt: str
    rubric: tuple[str, ...] = ()
    has_verifier: bool = False
    has_hard_assertion: bool = False
    trials: tuple[Trial, ...] = ()
    judgements: tuple[Judgement, ...] = ()
    confirmation: Confirmation | None = None
    image: str | None = None  # set only if it differs from the run's image
    grants: tuple[str, ...] = ()  # the permissions that the agent got beyond the default, such as "root"
    commit: str | None = None  # set if the workspace was a checkout of the repository
    notes: tuple[str, ...] = ()
    labels: tuple[Label, ...] = ()  # from `skilltrial review`; no verdict depends on them
    former_rulings: tuple[Label, ...] = ()  # the judge's choices before the last regrade
    forced: ForcedPairs | None = None
    provenance: Provenance | None = None

    def validate(self) -> None:
        """Raise ValueError if a trial, a judgement or a run appears twice."""
        confirmation = self.confirmation or Confirmation()
        for trials, judgements in (
            (self.trials, self.judgements),
            (confirmation.trials, confirmation.judgements),
        ):
            _require_unique("trial", (f"{trial.number} of {trial.arm!r}" for trial in trials))
            _require_unique("judgement", (f"{item.number} of {item.comparison!r}" for item in judgements))
        # A run that appears in two trials would be counted twice, or be paired with itself.
        all_trials = self.trials + confirmation.trials
        _require_unique("run", (repr(trial.run.id) for trial in all_trials if trial.run))


@frozen(kw_only=True)
class LoadingTrials:
    """The unforced trials of `new` and `previous` that test whether an edit changed when the skill loads.

    `edited` names the parts of the skill that made the test necessary. Each query is recorded like a case,
    with `trials` planned trials per arm. `false_alarms` is this test's share of the false-alarm rate.
    """

    edited: tuple[str, ...]
    trials: Ordinal
    false_alarms: Amount
    should_load: tuple[CaseRecord, ...] = ()
    should_not_load: tuple[CaseRecord, ...] = ()

    @property
    def queries(self) -> tuple[CaseRecord, ...]:
        """Return all queries, first those that should load the skill."""
        return self.should_load + self.should_not_load

    def validate(self) -> None:
        """Raise ValueError if a figure is out of range, a query is repeated or a trial was not planned."""
        if not 0 < self.false_alarms <= MAX_FALSE_ALARM_RATE:
            raise ValueError(f"`false_alarms` must be above 0 and at most {MAX_FALSE_ALARM_RATE}")
        if self.trials * len(self.queries) > MAX_PAIRS:
            raise ValueError(f"the bundle plans more than {MAX_PAIRS:,} loading trials per arm")
        _require_unique("query", (repr(query.name) for query in self.queries))
        for query in self.queries:
            _validate_case(query, [NEW, PREVIOUS], [], self.trials)


class Rule(StrEnum):
    """Which pass rule a comparison uses. `PassRule` has the numbers."""

    EFFICACY = "efficacy"
    REGRESSION = "regression"


@frozen
class Comparison:
    """Two arms to compare. A win means that `subject` beat `baseline`. The default name is the rule's."""

    rule: Rule
    subject: str
    baseline: str
    name: str = field(default=Factory(lambda self: self.rule.value, takes_self=True))


EFFICACY = Comparison(Rule.EFFICACY, NEW, NONE)
REGRESSION = Comparison(Rule.REGRESSION, NEW, PREVIOUS)
STANDARD_COMPARISONS = (EFFICACY.name, REGRESSION.name)  # these have their own top-level keys in the results


@frozen
class Arm:
    """One configuration that the cases are run on.

    `skill_digest` is null if the arm has no skill. If `agent` is null, the arm uses the agent in the
    bundle's `setup`, and also its model unless `model` is set. `companions` has the digests of companion
    skills that differ from the ones that the cases name.
    """

    name: str
    skill_digest: str | None = None
    agent: str | None = None
    agent_version: str | None = None
    model: str | None = None
    companions: dict[str, str] = field(factory=dict, hash=False)


@frozen
class Solver:
    """The agent and model that did an arm's tasks. Trials of different solvers are never added together."""

    agent: str
    agent_version: str | None
    model: str | None

    def __str__(self) -> str:
        agent = " ".join(filter(None, (self.agent, self.agent_version)))
        return f"{agent} on {self.model}" if self.model else agent


@frozen
class RunSetup:
    """The agent, models, sandbox and commits that a run used.

    `base` is the commit that the `previous` arm came from, if the run had that arm.
    """

    agent: str
    sandbox: str = "docker"
    agent_version: str | None = None
    model: str | None = None
    judge: str | None = None
    image: str | None = None
    local_model: bool = False  # at least one model ran on this machine
    commit: str | None = None
    base: str | None = None
    base_ref: str | None = None
    tool_version: str | None = None
    isolated: bool | None = None  # read it with `is_isolated`, because old bundles do not have it
    local_models: tuple[str, ...] = ()  # the models that ran on this machine; empty in old bundles

    @property
    def solver(self) -> Solver:
        """Return the run's default agent and model."""
        return Solver(self.agent, self.agent_version, self.model)


def is_isolated(isolated: bool | None, sandbox: str) -> bool:
    """Return whether the sandbox kept the agent away from the host, given a document's two fields.

    Documents from the first release have no `isolated` field. There, only Docker and Kubernetes did.
    """
    if isolated is None:
        return sandbox in ("docker", "kubernetes")
    return isolated


@frozen
class Shard:
    """One of the `count` parts of a run that was split. `index` starts at 1, and all parts share a `plan`."""

    index: Ordinal
    count: Ordinal
    plan: str

    def validate(self) -> None:
        """Raise ValueError if the index is larger than the count."""
        if self.index > self.count:
            raise ValueError(f"the shard's index is {self.index}, but there are only {self.count} shards")


@frozen(kw_only=True)
class Bundle:
    """Everything that was observed in one run of one skill. All verdicts and reports are computed from it."""

    format: int = 1
    skill: str
    path: str
    key: str  # the start of the names of this skill's files in the reports folder
    started_at: str
    setup: RunSetup
    trials: Ordinal  # the planned trials per arm and case
    invocation: Invocation = Invocation.FORCED  # how the skill was invoked in the planned trials
    arms: tuple[Arm, ...]
    comparisons: tuple[Comparison, ...]
    planned_cases: tuple[
        str, ...
    ]  # the names of all cases in order; a shard has only some of them in `cases`
    cases: tuple[CaseRecord, ...]
    partial: bool = (
        False  # only some of the skill's cases were chosen, so the run is not added to the history
    )
    new_skill: bool | None = None  # the skill does not exist at the base commit; null if that is unknown
    confirm: bool = False  # the run was asked to test suspected regressions on fresh trials
    confirmation_plan: ConfirmationPlan = PLAN_OF_OLD_BUNDLES
    pooled: tuple[tuple[str, ...], ...] = ()  # for each shard, the cases to test for a regression together
    # Set if the edit touches what decides loading. Only one shard of a skill has these trials.
    loading_trials: LoadingTrials | None = None
    quick: bool = False  # the run was allowed to skip pairs once the findings were certain
    stop_early: bool = False  # the run was allowed to skip a case's trials once its verdicts were certain
    stopped: str | None = None  # why the run stopped before it was complete
    diff: str | None = None  # the skill's changes from `previous` to `new`
    notes: tuple[str, ...] = ()
    uncompared: tuple[str, ...] = ()  # why the edit, or a part of it, could not be compared with the base
    edits: tuple[PartEdit, ...] = ()  # the edits that have no effect in a trial
    accepted: tuple[str, ...] = ()  # the parts whose edits the user accepts unmeasured
    permission_checks: tuple[PermissionCheck, ...] = ()  # for the edits that remove a permission rule
    cautions: tuple[str, ...] = ()  # other warnings to show before the verdicts
    refused: tuple[RefusedCase, ...] = ()
    lost: Usage = Usage()  # what was spent on trials and judgements that never finished
    former_judge: str | None = None  # the judge's model before the last regrade
    shard: Shard | None = None
    history: tuple[HistoryEntry, ...] = ()  # the recent runs before this one, oldest first

    def solver(self, arm: str) -> Solver:
        """Return the agent and model of the arm with this name, with defaults taken from the setup."""
        setup = self.setup
        record = next((candidate for candidate in self.arms if candidate.name == arm), Arm(arm))
        if record.agent is None:
            return Solver(setup.agent, setup.agent_version, record.model or setup.model)
        default_version = setup.agent_version if record.agent == setup.agent else None
        return Solver(record.agent, record.agent_version or default_version, record.model)

    def validate(self) -> None:
        """Raise ValueError if a name is repeated, or if a record refers to something that is not planned."""
        arms = [arm.name for arm in self.arms]
        comparisons = [comparison.name for comparison in self.comparisons]
        _require_unique("arm", map(repr, arms))
        _require_unique("comparison", comparisons)
        _require_unique("planned case", map(repr, self.planned_cases))
        _require_unique("case", (repr(case.name) for case in self.cases))
        _require_unique("pooled case", (repr(name) for group in self.pooled for name in group))
        if self.trials * len(self.planned_cases) > MAX_PAIRS:
            raise ValueError(f"the bundle plans more than {MAX_PAIRS:,} trials per arm")
        for comparison in self.comparisons:
            _validate_comparison(comparison, arms)
        if self.loading_trials and REGRESSION not in self.comparisons:
            raise ValueError("the bundle has `loading_trials`, but no regression comparison")
        planned_cases = set(self.planned_cases)
        for case in self.cases:
            if case.name not in planned_cases:
                raise ValueError(f"case {case.name!r} is not in `planned_cases`")
            _validate_case(case, arms, comparisons, self.trials)


def _validate_comparison(comparison: Comparison, arms: list[str]) -> None:
    """Raise ValueError unless the comparison has two different known arms, and a name that fits its rule."""
    name = comparison.name
    if name in STANDARD_COMPARISONS and name != comparison.rule:
        raise ValueError(f"comparison {name} must have the rule {name}, but it has {comparison.rule}")
    if comparison.subject == comparison.baseline:
        raise ValueError(f"comparison {name} compares the arm {comparison.subject!r} with itself")
    for arm in (comparison.subject, comparison.baseline):
        if arm not in arms:
            raise ValueError(f"comparison {name} names the arm {arm!r}, which is not in `arms`")


def _validate_case(case: CaseRecord, arms: list[str], comparisons: list[str], planned_trials: int) -> None:
    """Raise ValueError if the case has a trial or a judgement that the bundle did not plan."""
    confirmation = case.confirmation or Confirmation()
    for trial in case.trials + confirmation.trials:
        if trial.arm not in arms:
            raise ValueError(f"case {case.name!r} has a trial of {trial.arm!r}, which is not in `arms`")
    for judgement in case.judgements + confirmation.judgements:
        if judgement.comparison not in comparisons:
            raise ValueError(
                f"case {case.name!r} has a judgement of {judgement.comparison!r}, "
                "which is not in `comparisons`"
            )
    last = max((record.number for record in case.trials + case.judgements), default=0)
    if last > planned_trials:
        raise ValueError(f"case {case.name!r} has a trial {last}, but {planned_trials} were planned")
