"""Summarizes one skill's results in the order that every output follows.

Each question gets one answer. The evidence comes next, then the badge as a count of the cases that pass,
and last the next steps. The terminal, Markdown, JUnit and the pages only lay these sentences out.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from attrs import frozen

from skilltrial_core.analysis import case_sources, edit_results, finding_messages, notices
from skilltrial_core.analysis.leaderboard import BadgeCell
from skilltrial_core.records.bundle import EFFICACY, REGRESSION, STANDARD_COMPARISONS, Rule
from skilltrial_core.records.estimates import Decision
from skilltrial_core.records.provenance import is_guard
from skilltrial_core.records.regressions import LOADING_ROUTES, SuspicionStatus
from skilltrial_core.records.results import Badge, CaseResult, Notice, Results
from skilltrial_core.records.verdicts import Finding, Verdict
from skilltrial_core.render import evidence, formatting
from skilltrial_core.rules import pass_rule
from skilltrial_core.text import capitalize, join_names, name_cases, plural

Tone = Literal["good", "bad", "open", "neutral"]

TONE_SYMBOLS: dict[Tone, str] = {"good": "▲", "bad": "▼", "open": "?", "neutral": "="}
FINDING_TONES: dict[Finding, Tone] = {
    Finding.BETTER: "good",
    Finding.WORSE: "bad",
    Finding.NO_DIFFERENCE: "neutral",
    Finding.NO_SIGNAL: "open",
    Finding.INCONCLUSIVE: "open",
}
CONFIRMATION_LABELS = {
    Decision.CONFIRMED: "regression confirmed",
    Decision.NOT_CONFIRMED: "regression not confirmed",
    Decision.CUT_SHORT: "confirmation cut short",
    Decision.CONTINUE: "confirmation cut short",
}
NO_PREVIOUS_VERSION = "No previous version was compared."

_QUESTIONS = {EFFICACY.name: "Does the {noun} help?", REGRESSION.name: "Did the edit break it?"}
_GUARD_TIED = "served as a guard against harm, so no gain was expected"
_BADGE_STATES = {Verdict.PASS: "green", Verdict.FAIL: "red", Verdict.INCONCLUSIVE: "inconclusive"}
_STEPS_FOR_SUSPICIONS = {
    SuspicionStatus.CUT_SHORT: "To finish the test on fresh trials, run the same command again.",
    SuspicionStatus.NOT_TESTED: "To test a suspected regression on fresh trials, run again with `--confirm`.",
}
# The advice that each kind of notice ends with, in its own words.
_ADVICE_IN_NOTICES = {
    "stopped": finding_messages.RUN_AGAIN,
    "judge": finding_messages.USE_A_STRONGER_JUDGE,
    notices.POSITION_BIAS: finding_messages.USE_A_STRONGER_JUDGE,
}
# The words up to the first ":" or "." that ends a word and is not between backticks.
_FIRST_CLAUSE = re.compile(r"(?:`[^`]*`|[^:.]|[:.](?=\S))*")


@frozen(kw_only=True)
class ComparisonSummary:
    """What a reader is told about one comparison, in reading order."""

    name: str
    question: str
    answer: str
    tone: Tone
    evidence: tuple[str, ...]
    sources: tuple[str, ...]  # the result for each source of cases, and how the cases were chosen
    badge: str
    badge_notes: tuple[str, ...]


@frozen
class NextStep:
    """Something that the reader can do next. If there is a `command`, the text introduces it."""

    text: str
    command: str | None = None


def summarize(results: Results) -> list[ComparisonSummary]:
    """Return a summary of each comparison that ran. A harmful edit comes first."""
    summaries: list[ComparisonSummary] = []
    noun = results.invocation.subject_kind.noun
    for name in finding_messages.comparison_order(results):
        badge = results.badges[name]
        sources = list(case_sources.describe_sources(badge, noun))
        if name == EFFICACY.name or not (summaries or EFFICACY.name in results.badges):
            sources += case_sources.describe_selection(results.cases, noun)
        summaries.append(
            ComparisonSummary(
                name=name,
                question=_question(results, name),
                answer=badge.finding_text
                or "These results were stored without a conclusion. Run the skill again.",
                tone=answer_tone(badge),
                evidence=tuple(_evidence(results, badge)),
                sources=tuple(sources),
                badge=_describe_badge(results, name),
                badge_notes=tuple(_explain_badge(results, name)),
            )
        )
    return summaries


def short_answer(answer: str) -> str:
    """Return the first clause of an answer, such as "The skill helps"."""
    match = _FIRST_CLAUSE.match(answer)
    return match[0] if match else answer


def answer_tone(badge: Badge | BadgeCell) -> Tone:
    """Return whether an answer is good news, bad news, an open question, or neutral."""
    if badge.confirmation is Decision.CONFIRMED:
        return "bad"
    if edit_results.is_qualified(badge.finding_text):
        return "open"
    unconfirmed_loss = badge.finding is Finding.WORSE and badge.confirmation is Decision.NOT_CONFIRMED
    if badge.finding is None or badge.confirmation is Decision.CUT_SHORT or unconfirmed_loss:
        return "open"
    has_untested_loss = finding_messages.NOT_TESTED_ON_FRESH_TRIALS in (badge.finding_text or "")
    if has_untested_loss and badge.finding is Finding.NO_DIFFERENCE:
        return "open"
    return FINDING_TONES[badge.finding]


def breaks_loading(badge: Badge | BadgeCell) -> bool:
    """Return whether the answer reports a confirmed regression in loading."""
    return (badge.finding_text or "").startswith(finding_messages.BREAKS_LOADING)


def _question(results: Results, name: str) -> str:
    """Return the question that the comparison `name` answers."""
    if name == EFFICACY.name and results.auto_invocation:
        return "Does the skill help when the agent decides whether to load it?"
    if name in _QUESTIONS:
        return _QUESTIONS[name].format(noun=results.invocation.subject_kind.noun)
    badge = results.badges[name]
    relation = "better than" if results.rule(name) is Rule.EFFICACY else "as good as"
    return f"{name}: is `{badge.subject}` {relation} `{badge.baseline}`?"


def _evidence(results: Results, badge: Badge) -> Iterator[str]:
    """Yield the sentences that give the counts behind an answer."""
    counts = finding_messages.describe_tally(badge.tally)
    yield f"Against `{badge.baseline}`, `{badge.subject}` had {counts}."
    if badge.these_cases:
        yield f"Of the pairs with a winner, it won {formatting.share_with_interval(badge.these_cases)}."
    # A confirmed regression in loading is listed with its own counts.
    if results.loading_test and badge is results.badges.get(REGRESSION.name) and not breaks_loading(badge):
        yield results.loading_test.text
    if any(arm.solver for arm in results.arms.values()):
        yield f"The trials ran on {finding_messages.describe_solvers(results, badge)}."


def describe_passing(passed: int, cases: int) -> str:
    """Return what a badge counts, as in "2 of 3 cases pass"."""
    return f"{passed:,} of {plural(cases, 'case')} {'passes' if 1 in (passed, cases) else 'pass'}"


def count_passing(results: Results, name: str) -> str:
    """Return how many cases pass one comparison, as in "2 of 3 cases pass"."""
    passed = sum(case.comparisons[name].verdict is Verdict.PASS for case in results.cases)
    return describe_passing(passed, len(results.cases))


def _describe_badge(results: Results, name: str) -> str:
    """Say how many cases pass in the comparison `name`, and what its badge therefore is."""
    badge = results.badges[name]
    title = f"the {formatting.comparison_title(name)} badge" if name in STANDARD_COMPARISONS else "the badge"
    passing = count_passing(results, name)
    if badge.unfinished:
        return f"{passing} so far. {capitalize(title)} is unfinished, because `--quick` stopped early."
    directional = " (directional: too few trials)" if results.directional else ""
    link = "and" if badge.verdict is Verdict.INCONCLUSIVE else "so"
    return f"{passing}, {link} {title} is {_BADGE_STATES.get(badge.verdict, badge.verdict)}{directional}."


def _explain_badge(results: Results, name: str) -> Iterator[str]:
    """Yield which cases do not pass and why, or why a green badge does not match the answer."""
    badge = results.badges[name]
    cases_by_problem: defaultdict[str, list[str]] = defaultdict(list)
    for case in results.cases:
        if problem := _main_problem(results, case, name):
            cases_by_problem[problem].append(case.name)
    for problem, cases in cases_by_problem.items():
        yield f"{capitalize(name_cases(cases))} {problem}."
    if _fails_only_for_guards(results, name, cases_by_problem.get(_GUARD_TIED, [])):
        yield "Every other case passes. The badge needs wins in every case, so a guard keeps it red."
    if badge.limits_text:
        yield badge.limits_text
    if badge.verdict is not Verdict.PASS:
        return
    if badge.finding is Finding.NO_SIGNAL:
        yield "Do not rely on the badge in this run, because no case could have shown a difference."
    elif breaks_loading(badge):
        yield "The badge does not measure loading."
    elif edit_results.is_qualified(badge.finding_text):
        yield "The badge covers only what the trials measured."
    elif edit_results.reports_harm(badge):
        yield "The badge only checks that no single case lost many of its planned pairs."
    elif results.rule(name) is Rule.EFFICACY and badge.finding not in (Finding.BETTER, None):
        noun = results.invocation.subject_kind.noun
        yield f"The badge can pass on less evidence than it takes to show that the {noun} helps."


def _fails_only_for_guards(results: Results, name: str, guards: list[str]) -> bool:
    """Return whether these guards are the only cases that do not pass, and some other case does."""
    others = [case.comparisons[name].verdict for case in results.cases if case.name not in guards]
    return bool(guards) and set(others) == {Verdict.PASS}


def _main_problem(results: Results, case: CaseResult, name: str) -> str | None:
    """Return the end of a sentence on why a case does not pass, unless the badge's own texts say why."""
    compared, badge = case.comparisons[name], results.badges[name]
    if compared.verdict is Verdict.INCONCLUSIVE:
        return None if badge.unfinished else "could not be decided, because some trials have no result"
    if compared.verdict is not Verdict.FAIL:
        return None
    if _assertion_verdict(results, case, name) is Verdict.FAIL:
        return "broke the hard assertion"
    if compared.losses > pass_rule(results.rule(name), results.trials or compared.tally.decided).max_losses:
        return "lost too many pairs"
    if is_guard(case.provenance) and case.name not in badge.floor:
        return _GUARD_TIED
    if case.name in badge.floor + badge.ceiling:
        return None
    loading = results.auto_invocation.arms.get(badge.subject) if results.auto_invocation else None
    if loading and not loading.cases[case.name].loaded:
        return "could not gain from the skill, because the agent never loaded it there"
    return "won too few pairs" if compared.wins else "showed no gain"


def _assertion_verdict(results: Results, case: CaseResult, name: str) -> Verdict:
    """Return the hard assertion's verdict as a comparison counts it. Only the efficacy rule does."""
    if results.rule(name) is not Rule.EFFICACY:
        return Verdict.NOT_APPLICABLE
    badge = results.badges.get(name)
    return case.hard_assertions.get(badge.subject if badge else "", case.hard_assertion_verdict)


def why_case_does_not_pass(results: Results, case: CaseResult, name: str) -> str | None:
    """Return the parts of the pass rule that a case does not meet in one comparison."""
    if results.trials is None:
        return None
    compared, rule = case.comparisons[name], pass_rule(results.rule(name), results.trials)
    assertion = _assertion_verdict(results, case, name)
    missing = compared.errors + compared.skipped
    reasons = []
    if compared.verdict is Verdict.FAIL:
        if compared.wins + missing < rule.min_wins:
            reasons.append(f"it has {plural(compared.wins, 'win')} and needs {rule.min_wins}")
        if compared.losses > rule.max_losses:
            losses = plural(compared.losses, "loss", "losses")
            reasons.append(f"it has {losses} and may have at most {rule.max_losses}")
        if assertion is Verdict.FAIL:
            reasons.append("the hard assertion broke")
    elif compared.verdict is Verdict.INCONCLUSIVE:
        if rule.verdict(compared.tally) is Verdict.INCONCLUSIVE:
            reasons.append(f"it depends on {plural(missing, 'pair')} with no result")
        if assertion is Verdict.INCONCLUSIVE:
            reasons.append("the hard assertion was not checked in every trial")
    return "; ".join(reasons) or None


def describe_constant_case(results: Results, case: CaseResult, name: str) -> str | None:
    """Return a note if a case's trials always fail on both arms, or always pass where a gain is needed."""
    badge = results.badges.get(name)
    if badge and case.name in badge.floor:
        return "both arms always fail"
    if badge and case.name in badge.ceiling and results.rule(name) is Rule.EFFICACY:
        return "both arms always pass"
    return None


def assertion_columns(results: Results) -> dict[str, list[Verdict]]:
    """Return the hard assertion's verdict for each case, by column heading. Each checked arm has a column."""
    arms = dict.fromkeys(arm for case in results.cases for arm in case.hard_assertions)
    if len(arms) > 1:
        return {
            f"hard assertion of {arm}": [
                case.hard_assertions.get(arm, Verdict.NOT_APPLICABLE) for case in results.cases
            ]
            for arm in arms
        }
    verdicts = [case.hard_assertion_verdict for case in results.cases]
    return {"hard assertion": verdicts} if set(verdicts) - {Verdict.NOT_APPLICABLE} else {}


def describe_pass_rules(results: Results) -> str:
    """Return a sentence or two on what a case needs in order to pass."""
    if results.trials is None:
        return ""
    rules = {results.rule(name) for name in results.badges}
    pairs = plural(results.trials, "pair")
    sentences = []
    for rule in Rule:
        if rule in rules:
            needed = pass_rule(rule, results.trials)
            wins = f"at least {plural(needed.min_wins, 'win')} and " if needed.min_wins else ""
            losses = (
                f"at most {plural(needed.max_losses, 'loss', 'losses')}" if needed.max_losses else "no loss"
            )
            sentences.append(f"A case passes {rule.capitalize()} with {wins}{losses} in {pairs}.")
    return " ".join(sentences)


def notices_to_show(results: Results) -> list[Notice]:
    """Return the notices, without the one on position bias if an answer already gives that as its reason."""
    answers = " ".join(badge.finding_text or "" for badge in results.badges.values())
    in_an_answer = finding_messages.POSITION_BIAS_REASON in answers
    return [
        notice for notice in results.notices if not (in_an_answer and notice.kind == notices.POSITION_BIAS)
    ]


def next_steps(results: Results) -> list[NextStep]:
    """Return what the reader can do next. Advice that a notice already gives is left out."""
    in_a_notice = {_ADVICE_IN_NOTICES.get(notice.kind) for notice in notices_to_show(results)}
    statuses = {suspicion.status for suspicion in results.suspicions}
    advice = [text for status, text in _STEPS_FOR_SUSPICIONS.items() if status in statuses]
    loading_advice = results.auto_invocation.advice if results.auto_invocation else None
    if loading_advice:
        advice.append(loading_advice)
    for badge in results.badges.values():
        # If the skill seldom loads, that explains why the arms look alike, and other advice would mislead.
        arms_look_alike = badge.finding in (Finding.NO_DIFFERENCE, Finding.NO_SIGNAL)
        if badge.advice and not (loading_advice and arms_look_alike):
            advice.append(badge.advice)
    steps = [NextStep(text) for text in dict.fromkeys(advice) if text not in in_a_notice]

    skill = results.skill if results.key in (None, results.skill) else results.path
    if example := _example_trial(results):
        text, case, trial = example
        steps.append(NextStep(text, shlex.join(["skilltrial", "show", skill, case, "--trial", str(trial)])))
    confirmed_routes = {
        suspicion.route for suspicion in results.suspicions if suspicion.status is SuspicionStatus.CONFIRMED
    }
    if results.loading_test and confirmed_routes.intersection(LOADING_ROUTES):
        parts = join_names(f"`{part}`" for part in results.loading_test.edited)
        text = (
            f"To fix loading, revise the edit to {parts}. "
            "If the change is intended, set `should_trigger` for those queries in the trigger set."
        )
        steps.append(NextStep(text))
    only_loading_failed = bool(confirmed_routes) and confirmed_routes.issubset(LOADING_ROUTES)
    if results.confirmation is Decision.CONFIRMED and not only_loading_failed:
        text = "To find the part of the edit that causes it, run this with the same options:"
        steps.append(NextStep(text, shlex.join(["skilltrial", "blame", skill])))
    return steps


def _example_trial(results: Results) -> tuple[str, str, int] | None:
    """Return an introduction, a case and a trial number for the trial that best shows what went wrong."""
    for suspicion in evidence.listed_suspicions(results):
        if suspicion.case and suspicion.trial and suspicion.comparison in STANDARD_COMPARISONS:
            return "To see a trial that broke the hard assertion, run:", suspicion.case, suspicion.trial
    lost = evidence.lost_cases(results)
    if lost and lost[0].comparison in STANDARD_COMPARISONS:
        return "To see a trial that lost, run:", lost[0].case, lost[0].trial or 1
    return None
