"""Writes the sentences that answer a run's questions: does the skill help, and did the edit break it?

The sentences are stored in the results, so the terminal, the pages and the comment all say the same.
"""

from collections.abc import Mapping, Sequence

from attrs import frozen

from skilltrial_core.analysis import edit_results
from skilltrial_core.analysis.findings import FindingCause, FindingResult
from skilltrial_core.records.bundle import (
    EFFICACY,
    REGRESSION,
    STANDARD_COMPARISONS,
    Bundle,
    CaseRecord,
    Comparison,
    Invocation,
    Rule,
)
from skilltrial_core.records.estimates import BadgeChance, Interval
from skilltrial_core.records.regressions import LOADING_ROUTES, RegressionRoute, Suspicion, SuspicionStatus
from skilltrial_core.records.results import ArmSummary, Badge, Results
from skilltrial_core.records.subjects import SubjectKind
from skilltrial_core.records.verdicts import FULL_TRIALS, Finding, Tally, Verdict
from skilltrial_core.stats import chance
from skilltrial_core.text import capitalize, format_percent, join_names, name_cases, name_queries, plural

_MAX_OTHER_COMPARISONS = 5  # in the headline
_NOTICEABLE_MARGIN = 2  # from this net margin on, a reader would not call the counts "no difference"
_NOTICEABLE_TOKEN_CHANGE = 5  # in percent

POSITION_BIAS_REASON = "the judge chose by position, and not by content"
USE_A_STRONGER_JUDGE = "Choose a stronger judge with `--judge-model`, or give the cases a verifier."
BREAKS_LOADING = "The edit breaks loading"
NOT_TESTED_ON_FRESH_TRIALS = "No fresh trials were run to confirm this."
RUN_AGAIN = "Run the same command again. It repeats only the trials that have no result."

_REASONS = {
    FindingCause.ALL_FAILED: "every trial failed on both arms",
    FindingCause.POSITION_BIAS: POSITION_BIAS_REASON + ", in {pairs}",
    FindingCause.JUDGE_COULD_NOT_SEE: "the judge could not see all of the work in {pairs} that tied",
    FindingCause.JUDGE_UNRELIABLE: (
        "{pairs} needed a judge, and this judge failed on pairs with known answers"
    ),
    FindingCause.JUDGE_ERRORS: "the judge gave no usable answer for {pairs}",
    FindingCause.ERRORS: "it depends on {pairs} that ended in an error",
    FindingCause.SKIPPED_BY_QUICK: "it depends on {pairs} that `--quick` left out",
}
_ADVICE = {
    FindingCause.ALL_FAILED: (
        "Read a failed trial with `skilltrial show`, and test the verifier with `skilltrial check`. "
        "If the verifier is right, use easier cases or a stronger model."
    ),
    FindingCause.POSITION_BIAS: USE_A_STRONGER_JUDGE,
    FindingCause.JUDGE_COULD_NOT_SEE: (
        "Ask the agent for a smaller or simpler output that the judge can see, or add a verifier."
    ),
    FindingCause.JUDGE_UNRELIABLE: USE_A_STRONGER_JUDGE,
    FindingCause.JUDGE_ERRORS: (
        "Read the judge's errors in the report. Then run again, or choose another judge with `--judge-model`."
    ),
    FindingCause.ERRORS: RUN_AGAIN,
    FindingCause.SKIPPED_BY_QUICK: "Run again without `--quick`. The trials that finished are reused.",
}


@frozen
class _Phrases:
    """The words for one comparison. `pass_rates` has a slot for the subject's rate and the baseline's."""

    subject: str
    findings: Mapping[Finding, str]
    pass_rates: str
    on_both_arms: str
    without_effect: str


_REGRESSION_PHRASES = _Phrases(
    subject="the edit",
    findings={
        Finding.BETTER: "The edit is better than the previous version",
        Finding.WORSE: "The edit did worse than the previous version",
        Finding.NO_DIFFERENCE: "No regression was seen after the edit",
        Finding.NO_SIGNAL: "This run cannot tell whether the edit broke anything",
        Finding.INCONCLUSIVE: "It is not yet known whether the edit broke anything",
    },
    pass_rates="{} of trials pass now and {} passed before",
    on_both_arms="before and after the edit",
    without_effect="an edit that has no effect",
)


def _efficacy_phrases(kind: SubjectKind) -> _Phrases:
    """Return the wording for the comparison of a subject with the arm that does not have it."""
    subject = f"the {kind.noun}"
    return _Phrases(
        subject=subject,
        findings={
            Finding.BETTER: f"{capitalize(subject)} helps",
            Finding.WORSE: f"{capitalize(subject)} makes results worse",
            Finding.NO_DIFFERENCE: f"No difference was seen with {subject}",
            Finding.NO_SIGNAL: f"This run cannot tell whether {subject} helps",
            Finding.INCONCLUSIVE: f"It is not yet known whether {subject} helps",
        },
        pass_rates="{} of trials pass with it and {} without",
        on_both_arms=f"with or without {subject}",
        without_effect=f"{kind.with_article} that has no effect",
    )


def _phrases(comparison: Comparison, kind: SubjectKind) -> _Phrases:
    """Return the wording for a comparison: the standard one, or one that names its two arms."""
    if comparison.name == EFFICACY.name:
        return _efficacy_phrases(kind)
    if comparison.name == REGRESSION.name:
        return _REGRESSION_PHRASES
    subject, baseline = f"`{comparison.subject}`", f"`{comparison.baseline}`"
    return _Phrases(
        subject=subject,
        findings={
            Finding.BETTER: f"{subject} is better than {baseline}",
            Finding.WORSE: f"{subject} is worse than {baseline}",
            Finding.NO_DIFFERENCE: f"No difference was seen between {subject} and {baseline}",
            Finding.NO_SIGNAL: f"This run cannot tell whether {subject} differs from {baseline}",
            Finding.INCONCLUSIVE: f"It is not yet known whether {subject} differs from {baseline}",
        },
        pass_rates="{} of trials pass on the first and {} on the second",
        on_both_arms="on both arms",
        without_effect="two identical arms",
    )


def describe_tally(tally: Tally) -> str:
    """Return the counts of pairs in the order that all output uses: wins, ties, losses, errors."""
    counts = [plural(tally.wins, "win"), plural(tally.ties, "tie"), plural(tally.losses, "loss", "losses")]
    if tally.errors:
        counts.append(plural(tally.errors, "error"))
    if tally.skipped:
        counts.append(f"{tally.skipped:,} skipped")
    return ", ".join(counts)


def pass_rates(
    comparison: Comparison, cases: Sequence[CaseRecord], arms: Mapping[str, ArmSummary]
) -> tuple[float, float] | None:
    """Return the share of trials that pass on the subject arm and on the baseline arm.

    Return None if the judge decides some case, because the pass rates then do not explain the finding.
    """
    subject, baseline = arms[comparison.subject].success_rate, arms[comparison.baseline].success_rate
    only_verifiers = all(case.has_verifier and not case.rubric for case in cases)
    if subject is None or baseline is None or not only_verifiers:
        return None
    return subject, baseline


def answer(
    bundle: Bundle,
    comparison: Comparison,
    found: FindingResult,
    tally: Tally,
    suspicions: Sequence[Suspicion],
    rates: tuple[float, float] | None,
    token_change: Interval | None,
) -> str:
    """Return the answer to one comparison's question. The words before the first ":" or "." can stand alone.

    A regression in one case may not show in the counts of all cases. So a confirmed or suspected regression
    takes the place of "no difference". `token_change` is in percent, on the cases that ran.
    """
    about_loading = [suspicion for suspicion in suspicions if suspicion.route in LOADING_ROUTES]
    about_cases = [suspicion for suspicion in suspicions if suspicion.route not in LOADING_ROUTES]
    kind = bundle.invocation.subject_kind
    on_cases = _answer_on_cases(comparison, kind, found, tally, about_cases, rates, token_change)
    on_loading = _answer_on_loading(
        about_loading, bundle.loading_trials.edited if bundle.loading_trials else ()
    )
    if on_loading is None:
        return on_cases
    cases_did_worse = found.finding is Finding.WORSE or _with_status(about_cases, SuspicionStatus.CONFIRMED)
    if cases_did_worse and not _with_status(about_loading, SuspicionStatus.CONFIRMED):
        return f"{on_cases} {on_loading}"
    where = "When the skill is invoked by name" if bundle.invocation is Invocation.FORCED else "In the cases"
    return f"{on_loading} {where}, {on_cases[:1].lower()}{on_cases[1:]}"


def only_when_invoked(efficacy_answer: str) -> str:
    """Return the answer of forced trials for a skill whose loading broke, which they do not test."""
    helps = _efficacy_phrases(SubjectKind.SKILL).findings[Finding.BETTER]
    return efficacy_answer.replace(f"{helps}:", f"{helps} when it is invoked by name:", 1)


def _answer_on_loading(suspicions: Sequence[Suspicion], edited: Sequence[str]) -> str | None:
    """Return what the edit did to loading, or None if no regression in loading is confirmed or still open."""
    if confirmed := _with_status(suspicions, SuspicionStatus.CONFIRMED):
        return f"{BREAKS_LOADING}: {_describe_loading(confirmed, edited)}. Fresh trials confirmed this."
    if _with_status(suspicions, SuspicionStatus.CUT_SHORT):
        return "It is not yet known whether the edit broke loading: some loading trials have no result."
    if untested := _with_status(suspicions, SuspicionStatus.NOT_TESTED):
        return (
            f"The edit may break loading: {_describe_loading(untested, edited)}. {NOT_TESTED_ON_FRESH_TRIALS}"
        )
    return None


def _describe_loading(suspicions: Sequence[Suspicion], edited: Sequence[str]) -> str:
    """Return a clause that names the edited parts, and the queries that load the skill less or more often."""
    changes = [
        f"less often for {name_queries(suspicion.queries)}"
        if suspicion.route is RegressionRoute.LOADS_LESS
        else f"more often for {name_queries(suspicion.queries)}, where it should not load"
        for suspicion in suspicions
    ]
    parts = join_names(f"`{part}`" for part in edited)
    return f"after the change to {parts}, the agent loaded the skill {', and '.join(changes)}"


def _answer_on_cases(
    comparison: Comparison,
    kind: SubjectKind,
    found: FindingResult,
    tally: Tally,
    suspicions: Sequence[Suspicion],
    rates: tuple[float, float] | None,
    token_change: Interval | None,
) -> str:
    """Return the part of `answer` that comes from the trials of the cases."""
    phrases = _phrases(comparison, kind)
    overall = _describe_finding(phrases, found, tally, rates, token_change)
    if confirmed := _with_status(suspicions, SuspicionStatus.CONFIRMED):
        worse_overall = overall if found.finding is Finding.WORSE else None
        return _describe_confirmed(comparison, kind, confirmed, worse_overall)

    looks_fine = found.finding in (Finding.BETTER, Finding.NO_DIFFERENCE)
    cut_short = _with_status(suspicions, SuspicionStatus.CUT_SHORT)
    if undecided := cut_short + _with_status(suspicions, SuspicionStatus.NOT_TESTED):
        sentences = [] if found.finding is Finding.NO_DIFFERENCE else [overall]
        if found.finding is not Finding.WORSE:
            sentences.append(f"{capitalize(phrases.subject)} may make results worse{_in_cases(undecided)}.")
        if cut_short:
            sentences.append("The test on fresh trials ended before it could decide.")
        else:
            sentences.append(NOT_TESTED_ON_FRESH_TRIALS)
        return " ".join(sentences)
    unknown = _with_status(suspicions, SuspicionStatus.INCONCLUSIVE)
    if unknown and looks_fine and comparison.rule is Rule.REGRESSION:
        return f"{overall} This run cannot rule out a regression{_in_cases(unknown)}."
    if dismissed := _with_status(suspicions, SuspicionStatus.NOT_CONFIRMED):
        return f"{overall} Fresh trials did not confirm a regression{_in_cases(dismissed)}."
    return overall


def _with_status(suspicions: Sequence[Suspicion], status: SuspicionStatus) -> list[Suspicion]:
    return [suspicion for suspicion in suspicions if suspicion.status is status]


def _in_cases(suspicions: Sequence[Suspicion]) -> str:
    """Return words such as " in case `a`", or nothing if the suspicions are about all cases together."""
    names = list(dict.fromkeys(suspicion.case for suspicion in suspicions if suspicion.case is not None))
    return f" in {name_cases(names)}" if names else ""


def _describe_confirmed(
    comparison: Comparison, kind: SubjectKind, confirmed: Sequence[Suspicion], overall: str | None
) -> str:
    """Return the answer for a confirmed regression. `overall` is the finding's sentence, if it is "worse"."""
    subject = capitalize(_phrases(comparison, kind).subject)
    assertions = [suspicion for suspicion in confirmed if suspicion.route is RegressionRoute.HARD_ASSERTION]
    losses = [suspicion for suspicion in confirmed if suspicion not in assertions]
    sentences = [overall] if overall else []
    if assertions:
        sentences.append(f"{subject} breaks a hard assertion{_in_cases(assertions)}.")
    if losses and not overall:
        sentences.append(f"{subject} makes results worse{_in_cases(losses)}.")
    if comparison.rule is Rule.EFFICACY:
        sentences.append(f"Fresh trials confirmed that the new {kind.noun} does harm.")
    elif any(suspicion.case is None for suspicion in confirmed):
        sentences.append("Fresh trials confirmed a regression when all cases are counted together.")
    else:
        sentences.append(f"Fresh trials confirmed a regression{_in_cases(losses) if overall else ''}.")
    return " ".join(sentences)


def _describe_finding(
    phrases: _Phrases,
    found: FindingResult,
    tally: Tally,
    rates: tuple[float, float] | None,
    token_change: Interval | None,
) -> str:
    """Return the finding over all cases, with the main figure behind it or the reason why there is none."""
    conclusion = phrases.findings[found.finding]
    if found.cause:
        return f"{conclusion}: {_reason_clause(found.cause, found.count)}."

    no_difference = found.finding is Finding.NO_DIFFERENCE
    tokens = _describe_token_change(token_change)
    saves_tokens = token_change is not None and token_change.estimate < 0
    if tokens and saves_tokens and no_difference and tally.losses <= tally.wins:
        return f"{capitalize(phrases.subject)} is cheaper: it gives similar results with {tokens}."

    figure = _main_figure(phrases, tally, rates)
    if no_difference and abs(tally.net_margin) >= _NOTICEABLE_MARGIN:
        conclusion = conclusion.replace("No ", "No clear ", 1)
        figure += ", which could be chance"
    sentence = f"{conclusion}: {figure}."
    return f"{sentence} {capitalize(phrases.subject)} uses {tokens}." if tokens else sentence


def _main_figure(phrases: _Phrases, tally: Tally, rates: tuple[float, float] | None) -> str:
    """Return the pass rates if they agree with the pairs, and otherwise the shares of pairs won and lost.

    They can disagree when errors or skipped trials leave the two arms with different trials.
    """
    if rates and _sign(rates[0] - rates[1]) == _sign(tally.net_margin):
        return phrases.pass_rates.format(*map(format_percent, rates))
    if not tally.wins and not tally.losses:
        return "every pair of trials is a tie"
    won, lost = format_percent(tally.wins / tally.decided), format_percent(tally.losses / tally.decided)
    return f"it does better in {won} of the pairs of trials and worse in {lost}"


def _sign(number: float) -> int:
    return (number > 0) - (number < 0)


def _describe_token_change(change: Interval | None) -> str | None:
    """Return words such as "30% fewer tokens", or None if the change is small or could be chance."""
    if change is None or change.low <= 0 <= change.high or abs(change.estimate) < _NOTICEABLE_TOKEN_CHANGE:
        return None
    return f"{abs(change.estimate):,.0f}% {'fewer' if change.estimate < 0 else 'more'} tokens"


def _reason_clause(cause: FindingCause, pairs: int) -> str:
    return _REASONS[cause].format(pairs=plural(pairs, "pair"))


def reason(found: FindingResult) -> str | None:
    """Return a sentence on why a finding is no-signal or inconclusive. Other findings have none."""
    if found.cause is None:
        return None
    return f"{capitalize(_reason_clause(found.cause, found.count))}."


def advice(found: FindingResult, tally: Tally, *, untested: bool, passing: Sequence[str]) -> str | None:
    """Return what the user can do to get a clearer finding, or None if the finding is clear.

    `untested` means that the losses are spread over shards, so that no shard had enough to test them.
    `passing` names the arms outside this comparison on which some trial passed.
    """
    if found.cause is FindingCause.ALL_FAILED and passing:
        return (
            f"Some trials of `{passing[0]}` passed, so the cases are not impossible. "
            "Read a failed trial with `skilltrial show`."
        )
    if found.cause:
        return _ADVICE[found.cause]
    if untested:
        return "The losses are spread over the shards. Run all cases in one job to test them together."
    if found.finding is Finding.NO_DIFFERENCE and 0 < tally.wins + tally.losses <= FULL_TRIALS:
        return "Too few pairs had a winner to show a difference. Add cases, or raise `--trials`."
    return None


def describe_uninformative_cases(
    comparison: Comparison, kind: SubjectKind, always_failing: Sequence[str], always_passing: Sequence[str]
) -> str | None:
    """Return advice on the cases that always fail or always pass on both arms.

    A case that passes before and after an edit is what a regression test hopes for, so it is not named.
    """
    on_both_arms = _phrases(comparison, kind).on_both_arms
    wants_a_gain = comparison.rule is Rule.EFFICACY
    sentences = []
    if always_failing:
        effect = "showed no gain" if wants_a_gain else "cannot show a regression"
        sentences.append(
            f"{capitalize(name_cases(always_failing))} {effect}: every trial fails, {on_both_arms}. "
            "Read a failed trial to see why."
        )
    if always_passing and wants_a_gain:
        them = "it" if len(always_passing) == 1 else "them"
        sentences.append(
            f"{capitalize(name_cases(always_passing))} showed no gain: every trial passes, {on_both_arms}. "
            f"Make {them} harder."
        )
    return " ".join(sentences) or None


def describe_chance(comparison: Comparison, kind: SubjectKind, verdict: Verdict, odds: BadgeChance) -> str:
    """Return a sentence on how often two identical arms would get this badge by chance."""
    if verdict is Verdict.FAIL:
        # Over many cases the probability rounds to 1 as a float, although a pass is still possible.
        outcome, probability = "fail", min(odds.fails, 0.9999) if odds.passes else odds.fails
    else:
        outcome, probability = "pass", odds.passes
    if probability > 0:
        how_often = f"{outcome} {chance.format_probability(probability)}"
    else:
        how_often = f"never {outcome}"
    subject = _phrases(comparison, kind).without_effect
    return f"If {odds.tie_rate:.0%} of pairs tie, as in this run, {subject} would {how_often}."


def comparison_order(results: Results) -> list[str]:
    """Return the names of the comparisons that ran, in the order in which to answer them.

    Efficacy comes first, unless the edit did worse or was not fully measured.
    """
    standard = [name for name in STANDARD_COMPARISONS if name in results.badges]
    edit = results.badges.get(REGRESSION.name)
    if edit and (edit_results.reports_harm(edit) or edit_results.is_qualified(edit.finding_text)):
        standard.reverse()
    return [*standard, *results.others]


def describe_solvers(results: Results, *badges: Badge) -> str:
    """Return the agents and models that ran the arms of these comparisons."""
    arms = [arm for badge in badges for arm in (badge.subject, badge.baseline)]
    return " and ".join(dict.fromkeys(str(results.solver(arm)) for arm in arms))


def headline(results: Results) -> str:
    """Return one paragraph with the finding of each of a run's comparisons."""
    if not results.badges:
        return "No arms were compared." if results.cases else "No case was run."
    standard = [results.badges[name] for name in comparison_order(results) if name not in results.others]
    sentences = [badge.finding_text or "" for badge in standard]
    if standard and any(arm.solver for arm in results.arms.values()):
        first = sentences[0]
        sentences[0] = f"With {describe_solvers(results, *standard)}, {first[:1].lower()}{first[1:]}"
    if results.auto_invocation:
        sentences.append(results.auto_invocation.answer)
    if REGRESSION.name not in results.badges and not results.others:
        sentences.append("No previous version was compared.")
    others = sorted(results.others.items(), key=lambda item: item[1].finding is not Finding.WORSE)
    sentences += [f"{name}: {badge.finding_text}" for name, badge in others[:_MAX_OTHER_COMPARISONS]]
    if left_out := len(others[_MAX_OTHER_COMPARISONS:]):
        sentences.append(f"The report has {plural(left_out, 'more comparison')}.")
    return " ".join(sentences)
