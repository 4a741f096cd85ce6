"""Selects and words the evidence of what went wrong, in the same way for every output.

There are four kinds: suspected regressions, rubric items that changed, lost cases, and ties in which the
judge could not see all of the work.
"""

from collections import defaultdict

from attrs import frozen

from skilltrial_core.records.bundle import PREVIOUS, Rule
from skilltrial_core.records.estimates import Decision
from skilltrial_core.records.regressions import LOADING_ROUTES, RegressionRoute, Suspicion, SuspicionStatus
from skilltrial_core.records.results import (
    Badge,
    CaseExplanation,
    CaseResult,
    DecidedBy,
    LossReason,
    Results,
    RubricChange,
    RubricChangeKind,
    RubricCounts,
)
from skilltrial_core.records.subjects import SubjectKind
from skilltrial_core.records.verdicts import Finding, Outcome
from skilltrial_core.rules import pass_rule
from skilltrial_core.text import plural

MAX_LISTED = 10  # items of one kind, in the terminal and in Markdown

_MAX_CASES_NAMED = 3
_ROUTE_LABELS = {
    RegressionRoute.LOST_PAIRS: "Lost pairs",
    RegressionRoute.HARD_ASSERTION: "Broken hard assertion",
    RegressionRoute.WORSE_THAN_NONE: "Worse than no {noun}",
    RegressionRoute.LOADS_LESS: "Loads less often where it should load",
    RegressionRoute.LOADS_MORE: "Loads more often where it should not load",
}


def more_in_report(total: int, noun: str) -> list[str]:
    """Return a sentence on the items after the first `MAX_LISTED`, or no sentence if there are none."""
    if total <= MAX_LISTED:
        return []
    return [f"The report has {plural(total - MAX_LISTED, f'more {noun}')}."]


def listed_suspicions(results: Results) -> list[Suspicion]:
    """Return the suspected regressions that are worth listing, the most serious first."""
    listed = [suspicion for suspicion in results.suspicions if not _badge_shows_it(suspicion)]
    return sorted(listed, key=lambda suspicion: list(SuspicionStatus).index(suspicion.status))


def _badge_shows_it(suspicion: Suspicion) -> bool:
    """Return whether the Regression badge says all there is: pairs were lost or missing, and not tested."""
    if suspicion.route is not RegressionRoute.LOST_PAIRS:
        return False
    if suspicion.status is SuspicionStatus.INCONCLUSIVE:
        return bool(suspicion.planned.errors or suspicion.planned.skipped)
    return suspicion.status is SuspicionStatus.NOT_TESTED


def route_label(suspicion: Suspicion, kind: SubjectKind) -> str:
    """Return the kind of a suspected regression, such as "Lost pairs"."""
    return _ROUTE_LABELS[suspicion.route].format(noun=kind.noun)


def suspicion_title(suspicion: Suspicion, kind: SubjectKind) -> str:
    """Return the kind of a suspected regression and where it is, as in "Lost pairs in the case greet"."""
    where = suspicion_scope(suspicion) if suspicion.case is None else f" in the case {suspicion.case}"
    return f"{route_label(suspicion, kind)}{where}"


def suspicion_scope(suspicion: Suspicion) -> str:
    """Return the words that follow the label of a suspected regression that is in no single case."""
    return "" if suspicion.route in LOADING_ROUTES else " over all cases"


@frozen
class RubricLine:
    """A rubric item that changed. `label` and `counts` read as "Rubric item fell" and "from 5 of 5 ..."."""

    kind: RubricChangeKind
    label: str
    counts: str
    cases: tuple[str, ...]
    more_cases: str
    text: str


def rubric_lines(results: Results) -> list[RubricLine]:
    """Return a line for every rubric item that fell, rose or is never met."""
    return [_rubric_line(results, change) for change in results.rubric_changes]


def first_rubric_lines(results: Results) -> tuple[list[RubricLine], list[str]]:
    """Return the first lines of each kind for a short output, and a sentence on those that are left out."""
    lines = rubric_lines(results)
    shown: list[RubricLine] = []
    for kind in RubricChangeKind:
        shown += [line for line in lines if line.kind is kind][:MAX_LISTED]
    if left_out := len(lines) - len(shown):
        return shown, [f"The report names {plural(left_out, 'more rubric item')}."]
    return shown, []


def _rubric_line(results: Results, change: RubricChange) -> RubricLine:
    """Describe how often one rubric item was met, and in which cases."""
    if change.comparison is None:
        judged = sum(counts.judged for counts in change.arms.values())
        counts = f"on any arm, in {plural(judged, 'judged trial')}"
    else:
        badge = results.badges[change.comparison]
        before, after = _times_met(change.arms[badge.baseline]), _times_met(change.arms[badge.subject])
        counts = f"from {before} on `{badge.baseline}` to {after} on `{badge.subject}`"
    unnamed = len(change.cases[_MAX_CASES_NAMED:])
    return RubricLine(
        kind=change.movement,
        label=f"Rubric item {change.movement}",
        counts=counts,
        cases=change.cases[:_MAX_CASES_NAMED],
        more_cases=f" and {plural(unnamed, 'more case')}" if unnamed else "",
        text=change.text,
    )


def _times_met(counts: RubricCounts) -> str:
    return f"{counts.held:,} of {counts.judged:,}"


@frozen(kw_only=True)
class LostCase:
    """A case that lost too many pairs, and why.

    `rubric_items` has each item that is met less often, with its counts, the worst first. `reason` says what
    decided the pair of `trial`, and `quote` has the judge's or the verifier's own words.
    """

    case: str
    comparison: str
    baseline: str
    score: str
    prompt: str
    rubric_items: tuple[tuple[str, str], ...]
    trial: int | None
    reason: str
    quote: str


def lost_cases(results: Results) -> list[LostCase]:
    """Return the lost cases, regressions first and then the worst first.

    A case that lost in several comparisons of the same subject arm is listed once.
    """
    lost = [
        (case, name)
        for case in results.cases
        for name in case.comparisons
        if name in results.badges and _is_lost(results, case, name)
    ]

    def severity(item: tuple[CaseResult, str]) -> tuple[bool, int]:
        case, name = item
        return results.rule(name) is not Rule.REGRESSION, case.comparisons[name].tally.net_margin

    explanations = {(account.case, account.comparison): account for account in results.accounts}
    listed: dict[tuple[str, str], LostCase] = {}
    for case, name in sorted(lost, key=severity):
        badge = results.badges[name]
        if (case.name, badge.subject) not in listed:
            listed[case.name, badge.subject] = _lost_case(
                case, name, badge, explanations.get((case.name, name))
            )
    return list(listed.values())


def _is_lost(results: Results, case: CaseResult, name: str) -> bool:
    """Return whether a case lost more pairs than its rule allows, or adds to a loss over all cases."""
    badge, compared = results.badges[name], case.comparisons[name]
    confirmed_together = badge.pooled is not None and badge.pooled.decision is Decision.CONFIRMED
    if (badge.finding is Finding.WORSE or confirmed_together) and compared.losses > compared.wins:
        return True
    rule = pass_rule(results.rule(name), results.trials or compared.tally.decided)
    return compared.losses > rule.max_losses


def _lost_case(case: CaseResult, name: str, badge: Badge, explanation: CaseExplanation | None) -> LostCase:
    """Describe one lost case. Results that the first release stored have no `explanation`."""
    compared = case.comparisons[name]
    trial, reason, quote = None, "", ""
    if explanation and explanation.reason:
        trial = explanation.reason.trial
        reason, quote = _describe_loss(explanation.reason, badge)
    elif Outcome.LOSS in compared.outcomes:
        trial = compared.outcomes.index(Outcome.LOSS) + 1
    return LostCase(
        case=case.name,
        comparison=name,
        baseline=badge.baseline,
        score=f"lost {compared.losses:,} of {plural(compared.tally.decided, 'pair')}",
        prompt=explanation.prompt if explanation else "",
        rubric_items=_rubric_items_lost(case, badge),
        trial=trial,
        reason=reason,
        quote=quote,
    )


def _rubric_items_lost(case: CaseResult, badge: Badge) -> tuple[tuple[str, str], ...]:
    """Return the text and counts of each rubric item that the subject meets less often, the worst first."""
    drops = []
    for item in case.rubric:
        subject, baseline = item.arms.get(badge.subject), item.arms.get(badge.baseline)
        if not (subject and baseline and subject.judged and baseline.judged):
            continue
        drop = _share_met(baseline) - _share_met(subject)
        if drop > 0 and subject.held / subject.judged < baseline.held / baseline.judged:
            before = "was" if badge.baseline == PREVIOUS else f"`{badge.baseline}` had"
            drops.append((drop, item.text, f"met in {_times_met(subject)}, {before} {_times_met(baseline)}"))
    drops.sort(key=lambda entry: -entry[0])
    return tuple((text, counts) for _, text, counts in drops)


def _share_met(counts: RubricCounts) -> float:
    """Return the share of trials that met an item. A trial on which the judge's votes differ counts half.

    The judge sees `new` twice as often as the other arms, so its votes differ more often there.
    """
    return (counts.held + counts.disputed / 2) / counts.judged


def _describe_loss(loss: LossReason, badge: Badge) -> tuple[str, str]:
    """Return what decided a lost pair, and the words of the judge or verifier that decided it."""
    if loss.witness is DecidedBy.ENDING:
        return f"In trial {loss.trial} the agent ran {loss.text}", ""
    if loss.witness is DecidedBy.SKILL:
        return f"The skill failed in trial {loss.trial}", loss.text
    if loss.witness is DecidedBy.VERIFIER:
        return f"The verifier failed trial {loss.trial}", loss.text
    if not loss.text:
        return f"The judge preferred `{badge.baseline}` in trial {loss.trial}, and gave no reason", ""
    return (
        f"In trial {loss.trial}, with `{badge.subject}` as A and `{badge.baseline}` as B, the judge said",
        loss.text,
    )


def unseen_work(results: Results) -> dict[str, str]:
    """Return, by case, a sentence on the ties in which the judge could not see all of the work."""
    by_case: defaultdict[str, list[CaseExplanation]] = defaultdict(list)
    for explanation in results.accounts:
        if explanation.blind_ties:
            by_case[explanation.case].append(explanation)
    return {case: _describe_unseen(explanations) for case, explanations in by_case.items()}


def _describe_unseen(explanations: list[CaseExplanation]) -> str:
    ties = plural(sum(explanation.blind_ties for explanation in explanations), "tied pair")
    unseen = dict.fromkeys(part.rstrip(".") for explanation in explanations for part in explanation.unseen)
    return f"In {ties} the judge could not see all of the work: {'; '.join(unseen)}."
