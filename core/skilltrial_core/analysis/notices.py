"""Collects the notices of a run: what a reader must know in order to weigh its verdicts."""

from collections.abc import Iterator, Sequence

from skilltrial_core.analysis import (
    auto_invocation,
    loading_regressions,
    refusals,
    skill_problems,
    tool_errors,
    unanswered,
)
from skilltrial_core.records.bundle import Bundle, is_isolated
from skilltrial_core.records.results import JudgeSummary, Notice
from skilltrial_core.records.verdicts import FULL_TRIALS
from skilltrial_core.text import join_names, plural

POSITION_BIAS = "position bias"


def make_notices(bundle: Bundle, judging: JudgeSummary) -> tuple[Notice, ...]:
    """Return all notices of a run, the most serious first."""
    return (
        *_about_missing_results(bundle),
        *skill_problems.make_notices(bundle),
        *_about_the_agent(bundle),
        *_about_the_models(bundle, judging),
        *_about_isolation(bundle),
        *_about_the_plan(bundle),
    )


def _about_missing_results(bundle: Bundle) -> Iterator[Notice]:
    """Yield notices about what was not run or not compared, and the run's other warnings."""
    if bundle.stopped:
        text = (
            f"The run stopped early: {bundle.stopped.rstrip('.')}. Trials that did not run count as errors."
        )
        if bundle.setup.isolated is not False:  # trials without a container are never reused
            text += " Run the same command again to resume."
        yield Notice("stopped", text)
    yield from (Notice("uncompared", text) for text in bundle.uncompared)
    if never_loaded := auto_invocation.never_loaded_notice(bundle):
        yield Notice("uncompared", never_loaded)
    if not_always_read := auto_invocation.subfolder_notice(bundle):
        yield not_always_read
    if bundle.loading_trials and loading_regressions.never_loaded(bundle.loading_trials):
        yield _about_no_loading(bundle.loading_trials.edited, bundle.accepted)
    yield from (Notice("refused", text) for text in refusals.refusal_notices(bundle))
    yield from (Notice("caution", text) for text in bundle.cautions)


def _about_no_loading(edited: Sequence[str], accepted: Sequence[str]) -> Notice:
    """Return the notice for a skill that never loaded. It blocks the gate unless all parts are accepted."""
    text = (
        "The agent loaded neither version of the skill for any query, so this run cannot tell whether the "
        "edit broke loading."
    )
    options = " ".join(f"--accept-unmeasured {part}" for part in edited)
    if set(edited) <= set(accepted):
        return Notice("caution", f"{text} This was accepted with `{options}`.")
    advice = f"Add queries that load the skill to its `evals/triggers.json`, or accept this with `{options}`."
    return Notice("uncompared", f"{text} {advice}")


def _about_the_agent(bundle: Bundle) -> Iterator[Notice]:
    """Yield notices about tools that the agent did not find, and questions that nobody answered."""
    if missing_tools := tool_errors.missing_tools_notice(bundle):
        yield Notice("lacks", missing_tools)
    if out_of_turns := unanswered.out_of_replies_notice(bundle):
        yield Notice("user", out_of_turns)
    if lost_pairs := unanswered.lost_pairs_notice(bundle):
        yield Notice("question", lost_pairs)


def _about_the_models(bundle: Bundle, judging: JudgeSummary) -> Iterator[Notice]:
    """Yield notices about local models, an unreliable judge, and arms that differ in agent or model."""
    setup = bundle.setup
    if setup.local_model:
        local_models = setup.local_models or (setup.model or setup.judge,)
        agent_models = {setup.model} | {arm.model for arm in bundle.arms if arm.model}
        yield Notice("local model", describe_local_models(local_models, agent_models))
    doubts = [judgement.doubt for case in bundle.cases for judgement in case.judgements if judgement.doubt]
    yield from (Notice("judge", text) for text in dict.fromkeys(doubts))
    if judging.by_position * 2 > judging.pairs:
        yield Notice(
            POSITION_BIAS,
            f"The judge chose by position, and not by content, in {judging.by_position:,} of "
            f"{plural(judging.pairs, 'pair')}. Those pairs count as ties. "
            "Choose a stronger judge with `--judge-model`.",
        )
    mixed = [
        f"`{comparison.name}`"
        for comparison in bundle.comparisons
        if bundle.solver(comparison.subject) != bundle.solver(comparison.baseline)
    ]
    if mixed:
        yield Notice(
            "mixed arms",
            f"In {join_names(mixed)} the two arms differ in agent or model, "
            f"so a difference between them may not come from the {bundle.invocation.subject_kind.noun}.",
        )


def describe_local_models(local_models: Sequence[str | None], agent_models: set[str | None]) -> str:
    """Say which models are local, and how that limits the result. A run gives this before its trials.

    `local_models` includes the judge's model, if that is local.
    """
    local_agent_models = [str(model) for model in local_models if model in agent_models]
    if not local_agent_models:
        return (
            f"The judge, {local_models[-1]}, is a small open model run locally, and may miss what a stronger "
            "one would see. Choose another judge with `--judge-model`."
        )
    names = join_names(local_agent_models)
    kind = "a small open model" if len(local_agent_models) == 1 else "small open models"
    if not agent_models <= set(local_models):
        return f"The results for {names}, {kind} run locally, say little about other models."
    return (
        f"This result is about {names}, {kind} run locally, and says little about other models. "
        "To use Claude instead, set ANTHROPIC_API_KEY and run again."
    )


def describe_no_isolation(sandbox: str) -> str:
    """Return the warning for a sandbox without isolation, which a run also gives before its first trial."""
    return (
        f"The {sandbox} sandbox uses no container, so it has no isolation. The agent can reach the network, "
        "and can read and change all of your files, including the cases. Use it only with skills that you "
        "trust. Its results count as self-reported, and no later run reuses them."
    )


def _about_isolation(bundle: Bundle) -> Iterator[Notice]:
    """Yield notices about a sandbox with no isolation, and about cases with extra permissions."""
    setup = bundle.setup
    if not is_isolated(setup.isolated, setup.sandbox):
        yield Notice(
            setup.sandbox,
            describe_no_isolation(setup.sandbox),
        )
    if cases := [case for case in bundle.cases if case.grants]:
        grants = ", ".join(sorted({grant for case in cases for grant in case.grants}))
        yield Notice("grants", f"In {plural(len(cases), 'case')} the agent had extra permissions: {grants}.")


def _about_the_plan(bundle: Bundle) -> Iterator[Notice]:
    """Yield notices about a run that covers less than a full run does."""
    if bundle.trials < FULL_TRIALS:
        yield Notice(
            "directional",
            f"A run with {plural(bundle.trials, 'trial')} per case gives only a rough result. "
            f"Use `--trials {FULL_TRIALS}` for a verdict.",
        )
    if bundle.quick:
        yield Notice(
            "quick",
            "With `--quick`, the run stops once the answers are certain, so a case may have few pairs.",
        )
    noun = bundle.invocation.subject_kind.noun
    if bundle.partial:
        yield Notice(
            "partial", f"Only some of the {noun}'s cases ran, so this run is not added to its history."
        )
    if bundle.shard:
        yield Notice(
            "shard",
            f"This is shard {bundle.shard.index} of {bundle.shard.count}, with {len(bundle.cases):,} of "
            f"{plural(len(bundle.planned_cases), 'case')}. Run `skilltrial merge` on all shards to get the "
            f"{noun}'s verdicts.",
        )
