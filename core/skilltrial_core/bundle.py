"""The bundle: all that a run observed, and none of its verdicts.

Long text is capped by the runner, with the cut marked in the text. Times are ISO 8601 in UTC.
"""

from enum import StrEnum

from attrs import frozen

from skilltrial_core.history import HistoryEntry

NEW, PREVIOUS, NONE = "new", "previous", "none"


@frozen
class Tokens:
    """Four disjoint counts: `input` leaves out what was read from the cache or written to it."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @property
    def total(self) -> int:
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
    """What the gateway saw. Tokens are unknown without a model call, and cost without a price."""

    requests: int = 0
    tokens: Tokens | None = None
    cost_usd: float | None = None


class Ending(StrEnum):
    FINISHED = "finished"
    OUT_OF_TIME = "out of time"
    OUT_OF_TURNS = "out of turns"
    OUT_OF_MEMORY = "out of memory"
    ERROR = "error"


class StepKind(StrEnum):
    USER = "user"
    ASSISTANT = "assistant"
    TOOL_CALL = "tool call"
    TOOL_RESULT = "tool result"
    LOG = "log"


@frozen
class Step:
    """One entry of a transcript. A tool call's text is its input, as JSON."""

    kind: StepKind
    text: str
    tool: str | None = None


class ChangeKind(StrEnum):
    ADDED = "added"
    MODIFIED = "modified"
    DELETED = "deleted"


@frozen
class Change:
    """One file of the workspace: a unified diff, or a line that describes a binary file or a link."""

    path: str
    kind: ChangeKind
    diff: str = ""


@frozen
class SkillEvidence:
    """Whether the skill reached the model, and how that is known."""

    reached: bool
    how: str


@frozen
class Run:
    """One agent run. Its `id` is unique to the execution, and stays with it when it is reused."""

    id: str
    finished_at: str
    ending: Ending
    answer: str = ""
    error: str | None = None
    transcript: tuple[Step, ...] = ()
    changes: tuple[Change, ...] = ()
    usage: Usage = Usage()
    seconds: float | None = None
    evidence: SkillEvidence | None = None


@frozen
class Check:
    """A verifier's or a hard assertion's outcome. `passed` is None if it could not be graded."""

    passed: bool | None
    output: str = ""


@frozen
class Grade:
    """A check is absent if the case has none, or if the run ended in an error."""

    verifier: Check | None = None
    hard_assertion: Check | None = None


class Skip(StrEnum):
    """Why a planned trial has no run."""

    SETTLED = "settled"  # it could not have changed a verdict or a chip, and is no ERROR
    STOPPED = "stopped"  # the run was cut short, so its outcome is as unknown as an ERROR's


@frozen
class Trial:
    """Trial `number`, counted from 1, of one arm. It has either a run or the reason for none."""

    arm: str
    number: int
    run: Run | None = None
    grade: Grade = Grade()
    skip: Skip | None = None
    reused: bool = False
    earlier_grades: tuple[Grade, ...] = ()


class Choice(StrEnum):
    FIRST = "first"
    SECOND = "second"
    TIE = "tie"


@frozen
class Vote:
    """The judge's answer in one order. `*_held` has a flag per rubric item, or is empty."""

    subject_first: bool
    choice: Choice
    reason: str = ""
    first_held: tuple[bool, ...] = ()
    second_held: tuple[bool, ...] = ()


@frozen
class Judgement:
    """One pair, judged in both orders, or the reason why it could not be."""

    comparison: str
    number: int
    votes: tuple[Vote, ...] = ()
    error: str | None = None
    usage: Usage = Usage()
    reused: bool = False
    earlier_votes: tuple[tuple[Vote, ...], ...] = ()


@frozen
class Confirmation:
    """Fresh pairs that test a regressed case. They count from 1 again, and never change a badge."""

    trials: tuple[Trial, ...] = ()
    judgements: tuple[Judgement, ...] = ()


@frozen
class CaseRecord:
    """One case and all of its trials. `digest` covers its task and its grading."""

    name: str
    digest: str
    prompt: str
    rubric: tuple[str, ...] = ()
    has_verifier: bool = False
    has_hard_assertion: bool = False
    trials: tuple[Trial, ...] = ()
    judgements: tuple[Judgement, ...] = ()
    confirmation: Confirmation | None = None
    image: str | None = None  # only where it is not the run's
    grants: tuple[str, ...] = ()  # what the agent got beyond the default, such as "root"
    notes: tuple[str, ...] = ()


class Rule(StrEnum):
    EFFICACY = "efficacy"
    REGRESSION = "regression"


@frozen
class Comparison:
    """Pairs of `subject` against `baseline`, seen from the subject. It is named for its rule."""

    rule: Rule
    subject: str
    baseline: str


EFFICACY = Comparison(Rule.EFFICACY, NEW, NONE)
REGRESSION = Comparison(Rule.REGRESSION, NEW, PREVIOUS)


@frozen
class Arm:
    name: str
    skill_digest: str | None = None


@frozen
class Setup:
    """What was run. `base` is the commit that `previous` came from, if that arm was drawn."""

    agent: str
    sandbox: str = "docker"
    agent_version: str | None = None
    model: str | None = None
    judge: str | None = None
    image: str | None = None
    local_model: bool = False
    commit: str | None = None
    base: str | None = None
    base_ref: str | None = None
    tool_version: str | None = None


@frozen
class Shard:
    """Part `index`, counted from 1, of `count`. Shards of one batch have the same `plan`."""

    index: int
    count: int
    plan: str


@frozen(kw_only=True)
class Bundle:
    format: int = 1
    skill: str
    path: str
    key: str  # the stem of this skill's files in the reports folder
    started_at: str
    setup: Setup
    trials: int  # planned, per arm and case
    arms: tuple[Arm, ...]
    comparisons: tuple[Comparison, ...]
    planned_cases: tuple[str, ...]  # in order; a shard holds only some of them
    cases: tuple[CaseRecord, ...]
    partial: bool = False  # only some of the skill's cases were chosen, so it stays out of history
    confirm: bool = False  # regressed cases were to be confirmed
    stopped: str | None = None  # why the run was cut short
    diff: str | None = None  # the skill, from `previous` to `new`
    notes: tuple[str, ...] = ()
    shard: Shard | None = None
    history: tuple[HistoryEntry, ...] = ()  # the recent runs before this one, oldest first
