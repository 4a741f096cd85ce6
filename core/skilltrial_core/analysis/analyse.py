"""Computes a skill's results from its bundle. `analyse` is the entry point."""

import hashlib
import json
from collections.abc import Mapping, Sequence

from attrs import evolve

from skilltrial_core import rules
from skilltrial_core.analysis import (
    case_sources,
    edit_results,
    finding_messages,
    findings,
    loading_regressions,
    regressions,
    rubric_changes,
    usage,
)
from skilltrial_core.analysis.agreement import measure_agreement
from skilltrial_core.analysis.auto_invocation import analyse_auto_invocation, never_loaded_in
from skilltrial_core.analysis.case_analysis import AnalysedCase, analyse_case
from skilltrial_core.analysis.explanations import explain_cases
from skilltrial_core.analysis.notices import make_notices
from skilltrial_core.records import history
from skilltrial_core.records.bundle import (
    EFFICACY,
    REGRESSION,
    STANDARD_COMPARISONS,
    Arm,
    Bundle,
    Comparison,
    Invocation,
    Rule,
    Trial,
)
from skilltrial_core.records.history_entries import BadgeEvidence
from skilltrial_core.records.provenance import is_guard
from skilltrial_core.records.regressions import LOADING_ROUTES, RegressionRoute, Suspicion, SuspicionStatus
from skilltrial_core.records.results import (
    ArmSummary,
    Badge,
    CaseResult,
    Chip,
    ConfirmationResult,
    JudgeSummary,
    Results,
)
from skilltrial_core.rules import FULL_TRIALS, Outcome, Pair, Tally, Verdict
from skilltrial_core.stats import chance, intervals, paired
from skilltrial_core.stats.sign_test import SignTest


def analyse(bundle: Bundle) -> Results:
    """Return all verdicts, findings and figures for one run of one skill."""
    cases = [analyse_case(bundle, case) for case in usage.cases_to_decide(bundle)]
    arms = usage.summarize_arms(bundle)
    badges: dict[str, Badge] = {}
    suspicions: list[Suspicion] = []
    if cases:  # a shard may have none
        for comparison in bundle.comparisons:
            badges[comparison.name], suspected = _analyse_comparison(bundle, comparison, cases, arms)
            suspicions += suspected
    edits = edit_results.judge_edits(bundle)
    judging = _summarize_judge([pair for case in cases for pairs in case.pairs.values() for pair in pairs])
    notices = (*edit_results.make_notices(edits), *make_notices(bundle, judging))
    if REGRESSION.name in badges:
        badges[REGRESSION.name] = edit_results.qualify_answer(badges[REGRESSION.name], edits, notices)
    if (
        EFFICACY.name in badges
        and bundle.invocation is Invocation.FORCED
        and loading_regressions.loads_less(suspicions)
    ):
        answer = finding_messages.only_when_invoked(badges[EFFICACY.name].finding_text or "")
        badges[EFFICACY.name] = evolve(badges[EFFICACY.name], finding_text=answer)
    verdicts = {name: badge.verdict for name, badge in badges.items()}
    setup = bundle.setup
    results = Results(
        skill=bundle.skill,
        path=bundle.path,
        key=bundle.key,
        efficacy=verdicts.get(EFFICACY.name, Verdict.NOT_APPLICABLE),
        regression=verdicts.get(REGRESSION.name, Verdict.NOT_APPLICABLE),
        findings=dict.fromkeys(STANDARD_COMPARISONS)
        | {name: badge.finding for name, badge in badges.items()},
        directional=bundle.trials < FULL_TRIALS,
        agent=setup.agent,
        agent_version=setup.agent_version,
        model=setup.model,
        judge=setup.judge,
        local_model=setup.local_model,
        sandbox=setup.sandbox,
        image=setup.image,
        commit=setup.commit,
        base=setup.base,
        base_ref=setup.base_ref,
        tool_version=setup.tool_version,
        started_at=bundle.started_at,
        trials=bundle.trials,
        invocation=bundle.invocation,
        auto_invocation=analyse_auto_invocation(bundle),
        cases_digest=_digest(sorted((case.record.name, case.record.digest) for case in cases)),
        partial=bundle.partial,
        quick=bundle.quick,
        shard=bundle.shard,
        stopped=bundle.stopped,
        notices=notices,
        edits=edits,
        notes=bundle.notes,
        refused=bundle.refused,
        badges=badges,
        arms=arms,
        spending=usage.break_down_spend(bundle),
        judging=judging,
        agreement=measure_agreement(bundle),
        cases=tuple(_with_confirmations(case.result, suspicions) for case in cases),
        accounts=explain_cases(cases),
        suspicions=tuple(suspicions),
        loading_test=loading_regressions.summarize(bundle.loading_trials) if bundle.loading_trials else None,
        rubric_changes=rubric_changes.find_changes([case.result for case in cases], bundle.comparisons),
    )
    runs = list(bundle.history)
    if not bundle.partial and not bundle.shard:  # only a run of all cases enters the history
        runs.append(history.make_entry(results))
    ribbons = {name: history.ribbon_points(runs, name) for name in results.verdicts}
    return evolve(results, headline=finding_messages.headline(results), ribbons=ribbons)


def _analyse_comparison(
    bundle: Bundle, comparison: Comparison, cases: Sequence[AnalysedCase], arms: Mapping[str, ArmSummary]
) -> tuple[Badge, tuple[Suspicion, ...]]:
    """Return one comparison's badge, and the regressions that are suspected in it."""
    name, rule = comparison.name, comparison.rule
    records = [case.record for case in cases]
    pairs_by_case = {case.record.name: case.pairs[name] for case in cases}
    pairs = [pair for case in cases for pair in case.pairs[name]]
    tally_by_case = {case.record.name: case.result.comparisons[name].tally for case in cases}
    tallies = list(tally_by_case.values())
    total = sum(tallies, Tally())
    verdict = rules.worst_verdict(case.result.comparisons[name].verdict for case in cases)

    planned_pairs = bundle.trials * len(bundle.planned_cases)
    may_stop_early = bundle.quick or bundle.stop_early or total.skipped > 0
    test = SignTest(rule, max_pairs=planned_pairs if may_stop_early else None)
    skipped_by_quick = planned_pairs - total.attempted if bundle.quick else 0
    finding = findings.compute_finding(test, pairs, to_come=skipped_by_quick)
    # An interval could suggest a difference, so a no-signal or inconclusive finding gets none.
    win_share = None if finding.cause else test.win_share(total.wins, total.losses)
    floor, ceiling = findings.floor_and_ceiling(records, pairs_by_case)
    # A case in which the agent never loaded the skill may well be one that the skill can pass.
    unloaded = {record.name for record in records if never_loaded_in(record, comparison.subject)}
    floor = tuple(case for case in floor if case not in unloaded)
    guards = {record.name for record in records if is_guard(record.provenance)}
    too_easy = [case for case in ceiling if case not in guards]
    sources = case_sources.split_by_source(records, pairs_by_case, test, quick=bundle.quick)
    suspicions = regressions.find_suspicions(bundle, records, comparison, finding.finding)
    if comparison == REGRESSION:
        suspicions += loading_regressions.find_suspicions(bundle)

    compared_arms = comparison.subject, comparison.baseline
    success_delta = None
    if any(arms[arm].success_rate is not None for arm in compared_arms):
        success_delta = intervals.success_delta(paired.success_pairs(records, comparison))
    token_pairs = paired.token_pairs(records, comparison)
    token_delta_on_these_cases = intervals.token_delta(intervals.as_one_case(token_pairs))
    other_passing_arms = [arm for arm in arms if arms[arm].success_rate and arm not in compared_arms]
    pass_rates = finding_messages.pass_rates(comparison, records, arms)
    by_chance = chance.badge_chance(rule, tallies, bundle.trials)
    kind = bundle.invocation.subject_kind
    badge = Badge(
        verdict=verdict,
        subject=comparison.subject,
        baseline=comparison.baseline,
        rule=rule,
        tally=total,
        chip=_make_chip(rule, tally_by_case, bundle.trials) if verdict is Verdict.PASS else None,
        confirmation=regressions.most_serious_decision(suspicions),
        chance=by_chance,
        chance_text=finding_messages.describe_chance(comparison, kind, verdict, by_chance)
        if by_chance
        else None,
        win_rate=intervals.win_rate(tallies),
        success_delta_points=success_delta,
        token_delta_percent=intervals.drop_if_too_wide(intervals.token_delta(token_pairs)),
        cost_ratio=usage.cost_ratio(pairs),
        token_ratio=usage.token_ratio(pairs),
        evidence=_make_evidence(bundle, comparison, cases, total),
        finding=finding.finding,
        finding_text=finding_messages.answer(
            bundle, comparison, finding, total, suspicions, pass_rates, token_delta_on_these_cases
        ),
        reason=finding_messages.reason(finding),
        advice=finding_messages.advice(
            finding,
            total,
            untested=_shards_left_losses_untested(bundle, suspicions),
            passing=other_passing_arms,
        ),
        these_cases=win_share,
        cases_like_these=intervals.widen_to_similar_cases(tallies, win_share),
        floor=floor,
        ceiling=ceiling,
        limits_text=finding_messages.describe_uninformative_cases(comparison, kind, floor, too_easy),
        unfinished=bundle.quick and verdict is Verdict.INCONCLUSIVE and total.skipped > 0,
        pooled=_lost_pairs_test(suspicions, name, case=None),
        sources=sources if rule is Rule.EFFICACY else (),
    )
    return badge, suspicions


def _shards_left_losses_untested(bundle: Bundle, suspicions: Sequence[Suspicion]) -> bool:
    """Return whether the test over all cases is incomplete only because the run was split into shards."""
    if len(bundle.pooled) < 2 or bundle.stopped:
        return False
    return any(
        suspicion.case is None
        and suspicion.route not in LOADING_ROUTES
        and suspicion.status is SuspicionStatus.CUT_SHORT
        and not (suspicion.fresh and suspicion.fresh.errors)
        for suspicion in suspicions
    )


def _with_confirmations(case: CaseResult, suspicions: Sequence[Suspicion]) -> CaseResult:
    """Return the case with the result of its own test of lost pairs, in each comparison that had one."""
    comparisons = {
        name: evolve(comparison, confirmation=_lost_pairs_test(suspicions, name, case.name))
        for name, comparison in case.comparisons.items()
    }
    return evolve(
        case,
        efficacy=comparisons.get(EFFICACY.name),
        regression=comparisons.get(REGRESSION.name),
        comparisons=comparisons,
    )


def _lost_pairs_test(
    suspicions: Sequence[Suspicion], comparison: str, case: str | None
) -> ConfirmationResult | None:
    """Return the result of the test of lost pairs in one case, or over all cases if `case` is None."""
    wanted = RegressionRoute.LOST_PAIRS, comparison, case
    for suspicion in suspicions:
        decision = regressions.most_serious_decision([suspicion])
        if decision and (suspicion.route, suspicion.comparison, suspicion.case) == wanted:
            return ConfirmationResult(decision, suspicion.fresh or Tally())
    return None


def _make_chip(rule: Rule, tallies: Mapping[str, Tally], trials: int) -> Chip | None:
    """Return the note beside a passing badge, called a chip. It names the case that came closest to failing.

    That is the case with the fewest wins minus losses, and among equal ones the case with the fewest wins. A
    Regression badge has a chip only if one more loss would fail a case.
    """
    if trials < FULL_TRIALS:
        return None
    if rule is Rule.REGRESSION:
        tallies = {name: tally for name, tally in tallies.items() if rules.is_fragile(rule, tally, trials)}
    if not tallies:
        return None
    name = min(tallies, key=lambda name: (tallies[name].net_margin, tallies[name].wins, name))
    tally = tallies[name]
    detail = f"{tally.wins} of {trials} wins" if rule is Rule.EFFICACY else "one loss from regressing"
    return Chip(name, tally.wins, tally.losses, rules.is_fragile(rule, tally, trials), f"{name}: {detail}")


def _make_evidence(
    bundle: Bundle, comparison: Comparison, cases: Sequence[AnalysedCase], total: Tally
) -> BadgeEvidence:
    """Return what identifies the trials behind a badge. Stored histories depend on the hashed values."""
    name = comparison.name
    case_fingerprints, reused_a_pair = [], False
    for case in cases:
        decided = [pair for pair in case.pairs[name] if pair.is_decided]
        outcomes = [(_run_id(pair.subject), _run_id(pair.baseline), pair.outcome) for pair in decided]
        case_fingerprints.append((case.record.name, case.result.comparisons[name].verdict, outcomes))
        reused_a_pair = reused_a_pair or any(_is_reused(pair) for pair in decided)
    # Two runs without any decided pair share no trial. Hashing the start time keeps them distinct.
    fingerprint = _digest(sorted(case_fingerprints) if total.decided else bundle.started_at)
    earlier = {entry.evidence[name].fingerprint for entry in bundle.history if name in entry.evidence}
    versions = {arm.name: _skill_version(arm) for arm in bundle.arms}
    return BadgeEvidence(
        fingerprint=fingerprint,
        versions=_digest([versions.get(comparison.subject), versions.get(comparison.baseline)]),
        net_margin=total.net_margin if total.decided else None,
        replay=fingerprint in earlier,
        resumes=reused_a_pair and fingerprint not in earlier,
    )


def _skill_version(arm: Arm) -> object:
    """Return a JSON value that identifies an arm's skill, and its companion skills if it has its own."""
    return [arm.skill_digest, sorted(arm.companions.items())] if arm.companions else arm.skill_digest


def _run_id(trial: Trial | None) -> str | None:
    return trial.run.id if trial and trial.run else None


def _is_reused(pair: Pair) -> bool:
    """Return whether both trials of a pair came from the store."""
    return all(trial and trial.reused for trial in (pair.subject, pair.baseline))


def _digest(value: object) -> str:
    """Return a short hash of a JSON value."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _summarize_judge(pairs: Sequence[Pair]) -> JudgeSummary:
    judged = [pair for pair in pairs if pair.judgement and pair.outcome is not Outcome.ERROR]
    return JudgeSummary(pairs=len(judged), by_position=sum(map(findings.tied_by_position, judged)))
