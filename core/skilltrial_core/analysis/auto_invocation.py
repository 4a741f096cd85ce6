"""Analyses a run with `--invoke auto`: how often the skill loaded, and how its lift compares with forcing."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from attrs import evolve

from skilltrial_core import rules
from skilltrial_core.analysis import findings, regressions, usage
from skilltrial_core.records.auto_invocation import (
    ArmLoading,
    AutoInvocationResult,
    InvocationLift,
    LiftComparison,
    TrialGroup,
)
from skilltrial_core.records.bundle import EFFICACY, NEW, PREVIOUS, Bundle, CaseRecord, Invocation, Trial
from skilltrial_core.records.loading import LoadCount
from skilltrial_core.records.results import Notice
from skilltrial_core.records.verdicts import Finding, Tally
from skilltrial_core.rules import Pair, TrialStatus
from skilltrial_core.stats import intervals, paired
from skilltrial_core.stats.sign_test import SignTest
from skilltrial_core.text import plural

_USUALLY = 0.8  # a skill that loads in at least this share of the trials needs no advice on loading


def analyse_auto_invocation(bundle: Bundle) -> AutoInvocationResult | None:
    """Return the figures on loading, or None unless the agent decided whether to load the skill."""
    cases = usage.cases_to_decide(bundle)
    if bundle.invocation is not Invocation.AUTO or not cases:
        return None
    summaries = usage.summarize_arms(bundle)
    arms = {
        arm.name: _arm_loading(bundle, arm.name, rate_success=summaries[arm.name].success_rate is not None)
        for arm in bundle.arms
        if arm.skill_digest
    }
    if not arms:
        return None
    lifts = _compare_lifts(bundle, cases)
    advice = None
    if NEW in arms and EFFICACY in bundle.comparisons:
        advice = _advice(arms[NEW].total, lifts.forced.finding if lifts else None, bundle.path)
    return AutoInvocationResult(arms=arms, lifts=lifts, answer=_answer(arms), advice=advice)


def describe_count(count: LoadCount) -> str:
    """Return a count in words, as in "2 of 15 trials"."""
    return f"{count.loaded:,} of {plural(count.trials, 'trial')}"


def usually_loads(count: LoadCount) -> bool:
    """Return whether the agent loaded the skill so often that its description needs no work."""
    return count.trials > 0 and count.loaded / count.trials >= _USUALLY


def never_loaded_notice(bundle: Bundle) -> str | None:
    """Return a warning if the gate checks a version of the skill whose text no trial has seen.

    Such trials say nothing about the skill's instructions, so they must not pass the gate. A shard gets no
    warning, because the skill may have loaded in another shard.
    """
    if bundle.invocation is not Invocation.AUTO or bundle.shard or not _is_gated(bundle):
        return None
    count = _count_loads(trial for case in bundle.cases for trial in _graded_trials(case, NEW))
    if count.loaded or not count.trials:
        return None
    return (
        "The agent never loaded the new version of the skill, so its instructions were not tested. "
        "To test them, run again with `--invoke forced`."
    )


def subfolder_notice(bundle: Bundle) -> Notice | None:
    """Return a notice if the agent did not read an instruction file in every trial of the arm `new`.

    That happens with a file in a subfolder. If no trial has seen an edit's text, the gate must not pass.
    """
    if bundle.invocation is not Invocation.BY_FILE_NAME:
        return None
    count = _count_loads(trial for case in bundle.cases for trial in _graded_trials(case, NEW))
    if count.loaded == count.trials:
        return None
    advice = "It reads the file only after it has opened a file in the same folder, so give it work there."
    if count.loaded or bundle.shard:
        return Notice("caution", f"The agent read {bundle.path} in {describe_count(count)}. {advice}")
    text = f"The agent never read {bundle.path}, so its instructions were not tested. {advice}"
    return Notice("uncompared" if _is_gated(bundle) else "caution", text)


def _is_gated(bundle: Bundle) -> bool:
    """Return whether the regression gate checks the arm `new`."""
    gated = regressions.gated_comparisons(bundle.comparisons, new_skill=bundle.new_skill)
    return any(comparison.subject == NEW for comparison in gated)


def never_loaded_in(case: CaseRecord, arm: str) -> bool:
    """Return whether an arm was free to load the skill in a case, and did so in none of its trials."""
    evidence = [trial.run.evidence for trial in _graded_trials(case, arm) if trial.run]
    return bool(evidence) and all(each and not each.forced and not each.reached for each in evidence)


def _graded_trials(case: CaseRecord, arm: str) -> list[Trial]:
    """Return the trials of one arm in a case that passed or failed."""
    return [
        trial
        for trial in case.trials
        if trial.arm == arm
        and rules.trial_status(trial, has_verifier=case.has_verifier) in (TrialStatus.OK, TrialStatus.FAILED)
    ]


def _loaded(trial: Trial) -> bool:
    """Return whether the agent loaded the skill in a trial."""
    return bool(trial.run and trial.run.evidence and trial.run.evidence.reached)


def _count_loads(trials: Iterable[Trial]) -> LoadCount:
    """Count these trials, and those among them in which the skill was loaded."""
    loads = [_loaded(trial) for trial in trials]
    return LoadCount(sum(loads), len(loads))


def _arm_loading(bundle: Bundle, arm: str, *, rate_success: bool) -> ArmLoading:
    """Split one arm's trials by whether the skill was loaded. Without `rate_success`, give no such rates."""
    cases = usage.cases_to_decide(bundle)
    trials_by_case = {case.name: _graded_trials(case, arm) for case in cases}
    trials = [trial for case_trials in trials_by_case.values() for trial in case_trials]

    def group(*, loaded: bool) -> TrialGroup:
        passed = [rules.trial_status(trial) is TrialStatus.OK for trial in trials if _loaded(trial) == loaded]
        against_none = None
        if arm == EFFICACY.subject and EFFICACY in bundle.comparisons:
            against_none = Tally.of(
                pair.outcome
                for case in cases
                for pair in rules.case_pairs(case, EFFICACY, bundle.trials)
                if pair.is_decided and pair.subject and _loaded(pair.subject) == loaded
            )
        success_rate = fmean(passed) if rate_success and passed else None
        return TrialGroup(trials=len(passed), success_rate=success_rate, against_none=against_none)

    return ArmLoading(
        total=_count_loads(trials),
        cases={name: _count_loads(case_trials) for name, case_trials in trials_by_case.items()},
        when_loaded=group(loaded=True),
        when_not_loaded=group(loaded=False),
    )


def _compare_lifts(bundle: Bundle, cases: Sequence[CaseRecord]) -> LiftComparison | None:
    """Return the forced and the automatic lift on the cases with stored forced trials, if there are any."""
    if EFFICACY not in bundle.comparisons:
        return None
    auto_cases, forced_cases = [], []
    auto_pairs: list[Pair] = []
    forced_pairs: list[Pair] = []
    for case in cases:
        if not (case.forced and case.forced.trials):
            continue
        forced = evolve(case, trials=case.forced.trials, judgements=case.forced.judgements)
        numbers = sorted({trial.number for trial in forced.trials})
        auto_cases.append(case)
        forced_cases.append(forced)
        auto_pairs += rules.case_pairs(case, EFFICACY, bundle.trials)
        forced_pairs += rules.make_pairs(forced, EFFICACY, numbers, has_rubric=bool(case.rubric))
    if not forced_cases:
        return None
    planned_pairs = bundle.trials * len(bundle.planned_cases)
    # The run that stored fewer pairs may have stopped because of its results, which needs a stricter test.
    forced_may_have_stopped = len(forced_pairs) < bundle.trials * len(forced_cases)
    auto_may_have_stopped = bundle.quick or bundle.stop_early
    return LiftComparison(
        cases=tuple(case.name for case in auto_cases),
        forced=_lift(forced_cases, forced_pairs, planned_pairs if forced_may_have_stopped else None),
        auto=_lift(auto_cases, auto_pairs, planned_pairs if auto_may_have_stopped else None),
    )


def _lift(cases: Sequence[CaseRecord], pairs: Sequence[Pair], max_pairs: int | None) -> InvocationLift:
    """Return the lift that these cases' trials and pairs show. `max_pairs` is passed to the sign test."""
    has_verifier = any(case.has_verifier for case in cases)
    successes_by_case = paired.success_pairs(cases, EFFICACY) if has_verifier else []
    successes = [pair for case_successes in successes_by_case for pair in case_successes]
    return InvocationLift(
        finding=findings.compute_finding(SignTest(EFFICACY.rule, max_pairs=max_pairs), pairs).finding,
        tally=Tally.of(pair.outcome for pair in pairs),
        success_with_skill=fmean(with_skill for with_skill, _ in successes) if successes else None,
        success_without_skill=fmean(without_skill for _, without_skill in successes) if successes else None,
        success_delta_points=intervals.success_delta(successes_by_case),
    )


def _answer(arms: Mapping[str, ArmLoading]) -> str:
    """Return the sentences that say how often the agent loaded the skill on each arm."""
    if not any(arm.total.trials for arm in arms.values()):
        return "It is not known whether the agent loads the skill: no trial with the skill has a result."
    if NEW not in arms or not arms.keys() <= {NEW, PREVIOUS}:
        counts = ", ".join(f"{describe_count(arm.total)} of `{name}`" for name, arm in arms.items())
        return f"The agent loaded the skill in {counts}."
    answer = f"The agent loaded the skill in {describe_count(arms[NEW].total)}."
    if PREVIOUS in arms:
        answer += f" It loaded the previous version in {describe_count(arms[PREVIOUS].total)}."
    return answer


def _advice(count: LoadCount, forced: Finding | None, path: str) -> str | None:
    """Return what to do about a skill that often does not load. `forced` is the forced trials' finding."""
    if not count.trials or usually_loads(count):
        return None
    loaded_it = f"the agent loaded it in {describe_count(count)}"
    how = f"`skilltrial improve {shlex.quote(path)} --target description` searches for a better one."
    if forced is Finding.BETTER:
        return f"Helps when invoked, but {loaded_it}. Work on the description. {how}"
    if forced is not None:
        return (
            f"The skill was not shown to help even when it was invoked, and {loaded_it}. "
            "Find out why with `--invoke forced` before you work on the description."
        )
    return (
        "To see whether the skill helps once it is loaded, run again with `--invoke forced`. "
        f"If it does, work on the description. {how}"
    )
