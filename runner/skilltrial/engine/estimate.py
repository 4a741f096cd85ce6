"""Estimates how many trials a plan needs and what they cost, for --dry-run."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import product

from attrs import define, evolve, frozen

from skilltrial.case import Case
from skilltrial.engine.configured_agent import ConfiguredAgent
from skilltrial.engine.context import RunContext
from skilltrial.engine.execution import PreparedExperiment
from skilltrial.engine.judging.pairs import JudgeTask, PairJudge
from skilltrial.engine.plan import Experiment, TrialSpec, arm_names
from skilltrial.models.providers.access import ModelAccess
from skilltrial_core.records.bundle import Comparison, Invocation, Tokens, Trial
from skilltrial_core.records.results import UnrunSkill
from skilltrial_core.stats import loading as loading_test
from skilltrial_core.stats import sequential

CostRange = tuple[float, float]  # the lowest and the highest cost, in dollars

# The assumed tokens of a cheap and of an expensive item. For a trial, these are a short task and a long task
# with many tool calls, and they are used only if the store has no run of the skill.
_TRIAL_TOKENS = (
    Tokens(input=1_000, output=300),
    Tokens(input=5_000, output=8_000, cache_read=600_000, cache_write=50_000),
)
_JUDGE_CALL_TOKENS = Tokens(input=800, output=100), Tokens(input=12_000, output=700)
_USER_CALL_TOKENS = Tokens(input=500, output=30), Tokens(input=6_000, output=300)

_JUDGE_CALLS_PER_PAIR = 2  # one for each order of the two results


@frozen(kw_only=True)
class SkillPlan:
    """The estimate for one skill. Its costs are null if a model's price is unknown."""

    skill: str
    path: str
    arms: tuple[str, ...]
    cases: int
    trials_to_run: int
    trials_reused: int
    judge_calls: int  # an upper limit, because a pair in which one trial fails needs no judge
    confirmation_trials: int  # an upper limit; the cost range does not include these trials
    cost_usd_low: float | None
    cost_usd_high: float | None
    fewest_trials_to_run: int | None = None  # only with --quick, where `trials_to_run` is an upper limit
    user_calls: int = 0  # model calls of simulated users, if the agent asks a question in every turn
    loading_trials: int = 0  # how many of `trials_to_run` only test whether the agent loads the skill


@frozen(kw_only=True)
class DryRun:
    """What `--dry-run --json` prints."""

    format: int = 1
    agent: str | None = None
    model: str | None = None
    judge: str | None = None
    invocation: Invocation = Invocation.FORCED
    skills: tuple[SkillPlan, ...] = ()
    unrun: tuple[UnrunSkill, ...] = ()


@define
class _CountRange:
    """The fewest and the most trials or model calls that a run may need."""

    fewest: int = 0
    most: int = 0

    def add(self, fewest: int, most: int, *, required: bool) -> None:
        """Add some items. If they are not `required`, --quick may skip them, so they count only in `most`."""
        self.most += most
        if required:
            self.fewest += fewest


def estimate(context: RunContext, experiments: Sequence[PreparedExperiment]) -> DryRun:
    """Return the estimate for these experiments. It reads the store and calls no model."""
    if not experiments:
        return DryRun()
    setup = experiments[0].origin.setup
    return DryRun(
        agent=setup.agent,
        model=setup.model,
        judge=context.judge_access.model if context.judge_access else None,
        invocation=experiments[0].experiment.invocation,
        skills=tuple(_estimate_skill(context, prepared) for prepared in experiments),
    )


def cost_of_unwritten_trials(
    context: RunContext, agent: ConfiguredAgent, trials: int, most_judge_calls: int
) -> CostRange | None:
    """Return the cost of trials whose cases do not exist yet, or None if a model's price is unknown."""
    judge_calls = _CountRange(0, most_judge_calls if context.judge_access else 0)
    return _total_cost(
        [
            (_CountRange(trials, trials), _price(agent.access, _TRIAL_TOKENS)),
            (judge_calls, _price(context.judge_access, _JUDGE_CALL_TOKENS)),
        ]
    )


def _estimate_skill(context: RunContext, prepared: PreparedExperiment) -> SkillPlan:
    """Return the estimate for a skill's cases and its loading trials together."""
    cases = _estimate_experiment(context, prepared)
    if prepared.loading is None:
        return cases
    loading = _estimate_experiment(context, prepared.loading)
    most_fresh_trials = len(loading.arms) * loading.cases * loading_test.MAX_ROUNDS
    fewest = cases.fewest_trials_to_run

    def total_cost(first: float | None, second: float | None) -> float | None:
        return None if first is None or second is None else round(first + second, 4)

    return evolve(
        cases,
        trials_to_run=cases.trials_to_run + loading.trials_to_run,
        trials_reused=cases.trials_reused + loading.trials_reused,
        loading_trials=loading.trials_to_run,
        fewest_trials_to_run=None if fewest is None else fewest + loading.trials_to_run,
        confirmation_trials=cases.confirmation_trials
        + (most_fresh_trials if prepared.experiment.sampling.confirm else 0),
        cost_usd_low=total_cost(cases.cost_usd_low, loading.cost_usd_low),
        cost_usd_high=total_cost(cases.cost_usd_high, loading.cost_usd_high),
    )


def _estimate_experiment(context: RunContext, prepared: PreparedExperiment) -> SkillPlan:
    """Count the trials and model calls whose results the store does not have, and price them."""
    experiment = prepared.experiment
    trials_to_run: defaultdict[ConfiguredAgent, _CountRange] = defaultdict(_CountRange)
    past_costs: defaultdict[ConfiguredAgent, list[float]] = defaultdict(list)
    judge_calls, user_calls, reused = _CountRange(), _CountRange(), 0

    for case, number in product(experiment.cases, range(1, experiment.trials + 1)):
        required_arms = experiment.required_arms(case, number)
        cached: dict[str, Trial] = {}
        for arm in experiment.arms:
            agent = context.agent_for(arm)
            spec = TrialSpec(experiment, case, prepared.images[case.name], arm, number)
            lookup = prepared.source.load_cached(spec)
            if lookup.trial:
                cached[arm.name] = lookup.trial
            if lookup.run and lookup.run.usage.cost_usd is not None:
                past_costs[agent].append(lookup.run.usage.cost_usd)
            if lookup.needs_agent:
                required = arm.name in required_arms
                trials_to_run[agent].add(fewest=1, most=1, required=required)
                user_calls.add(*_user_calls_per_trial(case, context.judge_access), required=required)
            else:
                reused += 1
        for comparison in experiment.comparisons:
            if _may_call_judge(context.pair_judge, experiment, case, comparison, cached):
                required = arm_names([comparison]) <= required_arms
                judge_calls.add(_JUDGE_CALLS_PER_PAIR, _JUDGE_CALLS_PER_PAIR, required=required)

    priced_counts = [
        (judge_calls, _price(context.judge_access, _JUDGE_CALL_TOKENS)),
        (user_calls, _price(context.judge_access, _USER_CALL_TOKENS)),
    ]
    for agent, count in trials_to_run.items():
        costs = past_costs[agent]
        price = (min(costs), max(costs)) if costs else _price(agent.access, _TRIAL_TOKENS)
        priced_counts.append((count, price))
    cost = _total_cost(priced_counts)
    confirming_arms = arm_names(experiment.comparisons_to_confirm)
    fewest_trials = sum(count.fewest for count in trials_to_run.values())
    return SkillPlan(
        skill=experiment.skill,
        path=experiment.path,
        arms=tuple(arm.name for arm in experiment.arms),
        cases=len(experiment.cases),
        trials_to_run=sum(count.most for count in trials_to_run.values()),
        trials_reused=reused,
        judge_calls=judge_calls.most,
        user_calls=user_calls.most,
        confirmation_trials=len(confirming_arms) * sequential.MAX_PAIRS * len(experiment.cases),
        cost_usd_low=cost[0] if cost else None,
        cost_usd_high=cost[1] if cost else None,
        fewest_trials_to_run=fewest_trials if experiment.sampling.quick else None,
    )


def _may_call_judge(
    judge: PairJudge | None,
    experiment: Experiment,
    case: Case,
    comparison: Comparison,
    cached: Mapping[str, Trial],
) -> bool:
    """Return whether a pair may need a new judgement. `cached` holds its cached trials, by arm name."""
    if judge is None or not case.grading.rubric:
        return False
    subject, baseline = cached.get(comparison.subject), cached.get(comparison.baseline)
    if subject is None or baseline is None:
        return True
    task = JudgeTask.for_pair(experiment, case, comparison, subject, baseline)
    return task is not None and judge.load_cached(task) is None


def _user_calls_per_trial(case: Case, user_model: ModelAccess | None) -> tuple[int, int]:
    """Return the simulated user's model calls if the agent asks nothing, and if it asks in every turn."""
    if case.user is None:
        return 0, 0
    if user_model and user_model.local:
        # A local model is called only to reply, and not to decide whether the agent has asked something.
        return 0, case.user.turns
    task_turns = len(case.task.turns)
    return task_turns, task_turns + 2 * case.user.turns


def _price(access: ModelAccess | None, tokens: tuple[Tokens, Tokens]) -> CostRange | None:
    """Return the cost of the two token counts on this model, or None if its price is unknown."""
    pricing = access.pricing if access else None
    if pricing is None:
        return None
    low, high = pricing.cost(tokens[0]), pricing.cost(tokens[1])
    return None if low is None or high is None else (low, high)


def _total_cost(priced_counts: Iterable[tuple[_CountRange, CostRange | None]]) -> CostRange | None:
    """Return the sum of each count times its price, or None if something that may be needed has no price."""
    low = high = 0.0
    for count, price in priced_counts:
        if price is not None:
            low += count.fewest * price[0]
            high += count.most * price[1]
        elif count.most:
            return None
    return round(low, 4), round(high, 4)
