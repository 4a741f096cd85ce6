"""Computes the result of `skilltrial eval`: a skill (`new`) against no skill (`none`) on a pinned suite."""

import hashlib
import json
from collections.abc import Sequence
from enum import StrEnum

from attrs import frozen

from skilltrial_core.analysis import refusals, usage
from skilltrial_core.analysis.analyse import analyse
from skilltrial_core.analysis.auto_invocation import analyse_auto_invocation
from skilltrial_core.records.auto_invocation import AutoInvocationResult
from skilltrial_core.records.bundle import EFFICACY, NEW, Bundle, CaseRecord, Invocation, Trial
from skilltrial_core.records.estimates import Interval
from skilltrial_core.records.fields import Count, Ordinal
from skilltrial_core.records.results import ArmSummary
from skilltrial_core.records.verdicts import Finding
from skilltrial_core.rules import FULL_TRIALS, TrialStatus, trial_status
from skilltrial_core.stats import intervals, paired

TOKENS_COUNTED = "the agent's input, output, cache reads and cache writes, in failed trials too"


class Tier(StrEnum):
    """How far an eval is trusted. The members are in order, the most trusted first."""

    OFFICIAL = "official"
    COMMUNITY = "community-reported"
    SELF = "self-reported"


@frozen
class SuiteIdentity:
    """The suite that an eval ran on. `digest` is the hash of its content, and identifies it."""

    id: str
    version: str | None
    digest: str


@frozen
class SkillOrigin:
    """Where the skill came from. `location` is a folder, or a git URL with the skill in `folder`."""

    location: str
    ref: str | None = None
    commit: str | None = None
    folder: str | None = None


@frozen
class EvalTrial:
    """Whether one trial succeeded, and how many tokens it used."""

    success: bool
    tokens: Count | None


@frozen
class EvalPair:
    """One trial with the skill (`new`), and one without it (`none`)."""

    new: EvalTrial
    none: EvalTrial


@frozen
class EvalTask:
    """One task of the suite, with the pairs in which both trials ran and were graded."""

    name: str
    pairs: tuple[EvalPair, ...]
    has_verifier: bool = True  # without one, `success` only says that the agent finished


@frozen(kw_only=True)
class JudgedResult:
    """The outcome of all pairs, as `run` decides them, for a suite in which some tasks have a rubric."""

    judge: str | None
    finding: Finding
    answer: str  # the finding as a sentence
    wins: Count
    ties: Count
    losses: Count
    errors: Count


@frozen
class Signature:
    """A signature over the rest of the document. `key` is the signer's fingerprint, as OpenSSH prints it."""

    algorithm: str
    key: str
    value: str


@frozen(kw_only=True)
class Evaluation:
    """The result of `skilltrial eval`.

    `id` is a hash of the suite and of the ids of the agent runs. `tier` is only what the document's author
    claims, and `skilltrial rank` assigns a tier of its own.
    """

    format: int = 1
    id: str
    skill: str
    skill_digest: str | None = None
    source: SkillOrigin
    suite: SuiteIdentity
    agent: str
    agent_version: str | None = None
    agent_command: str | None = None
    model: str | None
    local_model: bool = False
    sandbox: str
    isolated: bool | None = None
    image: str | None
    tool_version: str | None = None
    started_at: str
    command: str
    trials: Ordinal
    invocation: Invocation = Invocation.FORCED
    auto_invocation: AutoInvocationResult | None = None  # set only with `--invoke auto`
    directional: bool  # there were too few trials for a full verdict
    pairs: Count
    planned_pairs: Count
    complete: bool
    partial: bool = False  # only some of the suite's tasks were chosen, or some were refused
    stopped: str | None = None
    token_delta_percent: float | None
    token_delta_interval: Interval | None = None
    tokens_counted: str = TOKENS_COUNTED
    success_delta_points: float | None
    success_delta_interval: Interval | None = None
    judged: JudgedResult | None = None  # set only if a task has a rubric
    tier: Tier = Tier.SELF
    tier_reason: str = ""
    arms: dict[str, ArmSummary]
    tasks: tuple[EvalTask, ...]
    notes: tuple[str, ...] = ()
    signature: Signature | None = None

    @property
    def why_not_scored(self) -> str | None:
        """Return why this eval cannot be scored on its suite, or None if it can."""
        if self.judged:
            return "a judge decided some of its pairs, and the score counts only verifiers"
        if not self.complete or self.pairs < self.planned_pairs or self.success_delta_points is None:
            cause = f": {self.stopped}" if self.stopped else ""
            return f"only {self.pairs} of {self.planned_pairs} pairs ran and were graded{cause}"
        return "it ran only some of the suite's tasks" if self.partial else None


def evaluate(
    bundle: Bundle,
    *,
    suite: SuiteIdentity,
    source: SkillOrigin,
    command: str,
    agent_command: str | None = None,
) -> Evaluation:
    """Compute the eval document from a bundle.

    `command` is the command line that repeats the eval. `agent_command` is the value of `--agent-command`,
    which is recorded so that evals of different command agents are not ranked together.
    """
    setup, solver = bundle.setup, bundle.solver(NEW)
    tasks = tuple(_make_task(case) for case in bundle.cases)
    pairs = sum(len(task.pairs) for task in tasks)
    planned_pairs = bundle.trials * len(bundle.planned_cases)
    success_delta = intervals.success_delta(task_successes(tasks))
    run_ids = sorted(trial.run.id for case in bundle.cases for trial in case.trials if trial.run)
    tokens = task_tokens(tasks)
    pairs_with_tokens = sum(len(task) for task in tokens)
    notes = (*bundle.notes, *refusals.describe_refusals(bundle.refused))
    if 0 < pairs_with_tokens < pairs:
        notes += (f"Tokens are known for only {pairs_with_tokens} of the {pairs} pairs.",)
    judged = _judged_result(bundle) if any(case.rubric for case in bundle.cases) else None
    return Evaluation(
        id=hashlib.sha256(json.dumps([suite.digest, run_ids]).encode()).hexdigest(),
        skill=bundle.skill,
        skill_digest=next((arm.skill_digest for arm in bundle.arms if arm.name == NEW), None),
        source=source,
        suite=suite,
        agent=solver.agent,
        agent_version=solver.agent_version,
        agent_command=agent_command,
        model=solver.model,
        local_model=setup.local_model,
        sandbox=setup.sandbox,
        isolated=setup.isolated,
        image=setup.image,
        tool_version=setup.tool_version,
        started_at=bundle.started_at,
        command=command,
        trials=bundle.trials,
        invocation=bundle.invocation,
        auto_invocation=analyse_auto_invocation(bundle),
        directional=bundle.trials < FULL_TRIALS,
        pairs=pairs,
        planned_pairs=planned_pairs,
        complete=pairs > 0 and pairs == planned_pairs and not (judged and judged.errors),
        partial=bundle.partial or bool(bundle.refused),
        stopped=bundle.stopped,
        token_delta_percent=intervals.token_change(tokens),
        token_delta_interval=intervals.drop_if_too_wide(intervals.token_delta(tokens)),
        success_delta_points=success_delta.estimate if success_delta else None,
        success_delta_interval=success_delta,
        judged=judged,
        tier_reason="it has not been checked against a baseline",
        arms=usage.summarize_arms(bundle),
        tasks=tasks,
        notes=notes,
    )


def task_successes(tasks: Sequence[EvalTask]) -> list[list[tuple[bool, bool]]]:
    """Return whether the two trials of each pair succeeded, for each task that has a verifier."""
    verified = [task for task in tasks if task.has_verifier]
    return [[(pair.new.success, pair.none.success) for pair in task.pairs] for task in verified]


def task_tokens(tasks: Sequence[EvalTask]) -> list[list[tuple[int, int]]]:
    """Return for each task and each pair the tokens with and without the skill, if both are known."""
    return [
        [
            (pair.new.tokens, pair.none.tokens)
            for pair in task.pairs
            if pair.new.tokens is not None and pair.none.tokens is not None
        ]
        for task in tasks
    ]


def _make_task(case: CaseRecord) -> EvalTask:
    pairs = paired.complete_pairs(case, EFFICACY)
    eval_pairs = tuple(EvalPair(_make_trial(new), _make_trial(none)) for new, none in pairs)
    return EvalTask(case.name, eval_pairs, has_verifier=case.has_verifier or not case.rubric)


def _judged_result(bundle: Bundle) -> JudgedResult:
    """Return the finding of the skill against no skill, with the judge's choices."""
    results = analyse(bundle)
    badge = results.badges[EFFICACY.name]
    return JudgedResult(
        judge=bundle.setup.judge,
        finding=results.findings[EFFICACY.name] or Finding.INCONCLUSIVE,
        answer=badge.finding_text or "",
        wins=badge.tally.wins,
        ties=badge.tally.ties,
        losses=badge.tally.losses,
        errors=badge.tally.errors,
    )


def _make_trial(trial: Trial) -> EvalTrial:
    return EvalTrial(success=trial_status(trial) is TrialStatus.OK, tokens=paired.total_tokens(trial))
