"""Describes the first look and the result of `improve`. The terminal and the page share this text."""

import shlex
from collections.abc import Iterable, Sequence

from attrs import frozen

from skilltrial_core.analysis.finding_messages import describe_tally
from skilltrial_core.analysis.questions.improvement.first_look import MIN_CASES, FirstLook
from skilltrial_core.records.estimates import Decision
from skilltrial_core.records.improvement import (
    DraftResult,
    FailureCount,
    HeldOutTest,
    ImproveConclusion,
    ImproveQuery,
    ImproveResult,
    ImproveTarget,
)
from skilltrial_core.records.verdicts import Finding, Verdict
from skilltrial_core.render import formatting
from skilltrial_core.render.answers import AnswerSummary, AnswerTable
from skilltrial_core.render.summary import Tone
from skilltrial_core.text import capitalize, name_cases, name_queries, plural, shorten

_MAX_REASON_CHARS = 80
_MAX_LINE_CHARS = 120
_MAX_COPIES_LISTED = 10
_TONES: dict[Finding, Tone] = {Finding.BETTER: "good", Finding.WORSE: "bad", Finding.NO_DIFFERENCE: "neutral"}

# The answer and the next step for each conclusion.
_CONCLUSIONS = {
    ImproveConclusion.IMPROVED: ("Draft {draft} is better. {test}", None),
    ImproveConclusion.NOTHING_FAILS: (
        "There is nothing to improve: the {subject} passed all {trials} in {all_cases}.",
        "Add {cases} that the {subject} fails, for example with `skilltrial init`.",
    ),
    ImproveConclusion.TOO_FEW_CASES: (
        "There are too few {cases} to show a gain: the {subject} has {all_cases}, and `improve` needs "
        f"at least {MIN_CASES}, so that it can hold half of them out.",
        "Add {cases}, for example with `skilltrial init`. Aim for twelve or more.",
    ),
    ImproveConclusion.TOO_FEW_FAILURES: (
        "Too few {cases} fail to show a gain: the {subject} failed {failed} of {trials}, in {failing}. Both "
        "the training {cases} and the held-out {cases} need enough failures.",
        "Add {cases} like those that fail, for example with `skilltrial init`.",
    ),
    ImproveConclusion.NO_DRAFT_AHEAD: (
        "No gain was found: no draft did clearly better on the training {cases}.",
        "Read the failures that remain. To try other drafts, raise `--rounds` or choose another "
        "`--author-model`.",
    ),
    ImproveConclusion.NOT_CONFIRMED: (
        "No gain was found: draft {draft} did best on the training {cases}, but the final test did not "
        "confirm it. {test}",
        "Read the failures that remain. More {cases} can show a smaller gain. To try other drafts, raise "
        "`--rounds` or choose another `--author-model`.",
    ),
    ImproveConclusion.BROKE_ASSERTION: (
        "Draft {draft} is rejected: it broke the hard assertion in {broken}, which the current version never "
        "did. {test}",
        "Read the draft. You may be able to keep its gain with an edit that does not break the assertion.",
    ),
    ImproveConclusion.REGRESSION: (
        "Draft {draft} is rejected: fresh trials confirmed a regression in {gate_cases}. {test}",
        "Read the draft. You may be able to keep its gain with an edit that does not cause the regression.",
    ),
    ImproveConclusion.HELD_OUT_SPOILED: (
        "Draft {draft} cannot be tested: it copies from every held-out {case} that fails.",
        "Make the {cases} differ more from each other, or add new ones.",
    ),
    ImproveConclusion.NO_DRAFTS: (
        "It is not yet known whether an edit helps: the author wrote no draft.",
        "Fix the author's error, and run the same command again.",
    ),
    ImproveConclusion.OVER_BUDGET: (
        "It is not yet known whether an edit helps: the rest of the budget does not cover a round of drafts "
        "and the final test.",
        "Run the command again with a larger `--budget`. Use `--dry-run` for an estimate.",
    ),
    ImproveConclusion.CUT_SHORT: (
        "It is not yet known whether an edit helps: some trials have no result. {test}",
        "Run the same command again to finish.",
    ),
}


@frozen
class CaseWords:
    """Chooses between the words "case" and "query" in messages, depending on `--target`."""

    target: ImproveTarget
    queries: Sequence[ImproveQuery] = ()

    @property
    def one(self) -> str:
        """Return the noun in the singular."""
        return "query" if self.target is ImproveTarget.DESCRIPTION else "case"

    @property
    def many(self) -> str:
        """Return the noun in the plural."""
        return "queries" if self.target is ImproveTarget.DESCRIPTION else "cases"

    @property
    def command(self) -> str:
        """Return the command that runs these cases or queries, and shows their trials' errors."""
        return "skilltrial triggers" if self.target is ImproveTarget.DESCRIPTION else "skilltrial run"

    def count(self, number: int, adjective: str = "") -> str:
        """Return a number with the noun, as in "6 held-out cases"."""
        return plural(number, f"{adjective} {self.one}".strip(), f"{adjective} {self.many}".strip())

    def name(self, names: Sequence[str]) -> str:
        """Return some names for a sentence, as in "cases `a` and `b`"."""
        if self.target is ImproveTarget.DESCRIPTION:
            return name_queries([self.label(name) for name in names])
        return name_cases(names)

    def label(self, name: str) -> str:
        """Return the text of the query with this name. For a case, return the name itself."""
        return next((query.text for query in self.queries if query.name == name), name)

    def list_all(self, names: Iterable[str]) -> str:
        """Return all these names with commas between them. A query is given as its start, in quotes."""
        if self.target is ImproveTarget.DESCRIPTION:
            names = (f'"{shorten(self.label(name), _MAX_LINE_CHARS)}"' for name in names)
        return ", ".join(names)

    def expectation(self, name: str) -> str:
        """Return "should load" or "should not load" for a query, and an empty text for a case."""
        query = next((query for query in self.queries if query.name == name), None)
        return "" if query is None else "should load" if query.should_load else "should not load"


def look_text(look: FirstLook, *, earlier_claims: int, target: ImproveTarget = ImproveTarget.BODY) -> str:
    """Say what fails, which cases are held out, and how large a gain they can show.

    It is printed before the author starts, and only if the search will go ahead.
    """
    words, failures = CaseWords(target), look.failures.values()
    failed, trials = sum(count.failed for count in failures), sum(count.trials for count in failures)
    failing = sum(bool(count.failed) for count in failures)
    return " ".join(
        [
            f"The current version failed {failed:,} of {plural(trials, 'trial')}, in {failing:,} of "
            f"{words.count(len(failures))}.",
            f"The author gets {words.count(len(look.split.training), 'training')}, and never sees the "
            f"{words.count(len(look.split.held_out), 'held-out')}.",
            _describe_detectable_gain(look.detectable_gain_points, words),
            _describe_earlier_claims(earlier_claims, words),
        ]
    )


def summarize(result: ImproveResult) -> AnswerSummary:
    """Return the summary of a result of `improve`. The gain that it gives is that of the final test."""
    words = CaseWords(result.target, result.queries)
    answer, next_step = _CONCLUSIONS[result.conclusion]
    values = _values(result, words)
    next_step = next_step.format_map(values) if next_step else None
    if result.applied:
        next_step = "The patch was applied to your working tree. Review it with `git diff`, and commit it."
    elif result.patch:
        next_step = f"Read the patch. To apply it, run `{git_apply(result.patch)}` at the repository's root."
    tables = [_draft_table(result), _case_table(result, words)]
    return AnswerSummary(
        question=f"Can an edit make the {values['subject']} better?",
        answer=answer.format_map(values).strip(),
        tone=_TONES.get(result.finding, "neutral" if result.complete else "open"),
        chart_title="Pairs by round",
        bars=(),
        tables=[table for table in tables if table.rows],
        notes=_notes(result, words),
        next_step=next_step,
    )


def git_apply(patch: str) -> str:
    """Return the command that applies the patch with this path."""
    return f"git apply {shlex.quote(patch)}"


def version_name(number: int) -> str:
    """Return the name of a version for a sentence."""
    return f"draft {number}" if number else "the current version"


def _values(result: ImproveResult, words: CaseWords) -> dict[str, str]:
    """Return the values for the placeholders in `_CONCLUSIONS`."""
    final = result.final_draft
    return {
        "subject": "description" if result.target is ImproveTarget.DESCRIPTION else result.kind.noun,
        "case": words.one,
        "cases": words.many,
        "all_cases": words.count(len(result.cases)),
        "trials": plural(sum(case.before.trials for case in result.cases), "trial"),
        "failed": formatting.count(sum(case.before.failed for case in result.cases)),
        "failing": words.name([case.name for case in result.cases if case.before.failed]),
        "draft": str(final.number) if final else "",
        "test": _describe_test(result.test, words, result.description_token_change) if result.test else "",
        "broken": words.name(result.broken_assertions),
        "gate_cases": words.name(result.gate.cases) if result.gate else "",
    }


def _describe_test(test: HeldOutTest, words: CaseWords, description_tokens: int | None) -> str:
    """Give the pairs of the final test, the gain with its interval, and the change in tokens."""
    cases = words.count(len(test.cases), "held-out")
    sentences = [f"On fresh trials of {cases}, the draft had {describe_tally(test.tally)}."]
    if test.gain_points and test.decision is not Decision.CUT_SHORT:
        gain = formatting.change_with_interval(test.gain_points, " points")
        if test.judged:
            sentences.append(f"The share of pairs won minus the share lost is {gain}.")
        else:
            sentences.append(f"The success rate changed by {gain}.")
        if description_tokens is not None:
            sentences.append(_describe_description_tokens(description_tokens))
        elif tokens := test.token_change_percent:
            sentences.append(
                f"Tokens per trial changed by {formatting.precise_change(tokens.estimate, tokens, '%')}."
            )
        else:
            sentences.append("The change in tokens is not known.")
    return " ".join(sentences)


def _describe_description_tokens(change: int) -> str:
    if not change:
        return "The description has about as many tokens as before."
    difference = f"{plural(abs(change), 'token')} {'longer' if change > 0 else 'shorter'}"
    return f"The description, which is sent with every request, is about {difference}."


def _describe_detectable_gain(points: int | None, words: CaseWords) -> str:
    if points is None:
        return f"The held-out {words.many} fail so seldom that even a complete fix may not be confirmed."
    return f"The held-out {words.many} can show a gain of about {points} points or more in the success rate."


def _describe_earlier_claims(claims: int, words: CaseWords) -> str:
    if not claims:
        return f"These held-out {words.many} have not been used for a claim before."
    return (
        f"These held-out {words.many} were used for {plural(claims, 'earlier claim')}. Each claim has its "
        f"own chance of up to 5% of a false `better`, so add new {words.many} from time to time."
    )


def _draft_table(result: ImproveResult) -> AnswerTable:
    """Return the table of what was tried."""
    rows = [
        [
            f"draft {draft.number}",
            draft.fate,
            str(draft.round),
            version_name(draft.parent).removeprefix("the "),
            shorten(draft.reason, _MAX_REASON_CHARS),
        ]
        for draft in result.drafts
    ]
    return AnswerTable("What was tried", ("draft", "result", "round", "edits", "the author's reason"), rows)


def _case_table(result: ImproveResult, words: CaseWords) -> AnswerTable:
    """Return the held-out cases before and after a gain, or else the failures that remain."""
    if result.finding is Finding.BETTER:
        title, cases = f"The held-out {words.many}", [case for case in result.cases if case.after]
    else:
        title = "Failures that remain"
        cases = [case for case in result.cases if case.before.failed or (case.after and case.after.failed)]
    half = dict.fromkeys(result.training, "training") | dict.fromkeys(result.held_out, "held out")
    after_heading = f"fails with draft {result.test.draft}" if result.test else ""
    rows = [
        [
            shorten(words.label(case.name), _MAX_REASON_CHARS),
            ", ".join(filter(None, [half.get(case.name, "not split"), words.expectation(case.name)])),
            _failures(case.before),
            _failures(case.after),
        ]
        for case in cases
    ]
    return AnswerTable(title, (words.one, "set", "fails with the current version", after_heading), rows)


def _failures(count: FailureCount | None) -> str:
    return f"{count.failed} of {count.trials}" if count else ""


def _notes(result: ImproveResult, words: CaseWords) -> list[str]:
    """Return the notes below the tables."""
    notes = [f"Draft {draft.number}: {draft.detail}" for draft in result.drafts if draft.detail]
    if final := result.final_draft:
        notes += _notes_on_copies(final, result.held_out, words)
    if result.gate and result.gate.verdict is Verdict.PASS:
        notes.append(_describe_passed_gate(result, words))
    if result.gate and result.gate.verdict is Verdict.FAIL:
        notes += [
            f"The draft takes {words.name([query.name])} from the skill `{query.other_skill}`."
            for query in result.queries
            if query.other_skill and query.name in result.gate.cases
        ]
    if result.gate and result.gate.verdict is Verdict.INCONCLUSIVE:
        notes.append(
            f"The regression gate could not rule out a regression in {words.name(result.gate.cases)}."
        )
    if ungraded := [case.name for case in result.cases if not case.before.trials]:
        notes.append(f"No trial of {words.name(ungraded)} has a result. Use `{words.command}` to see why.")
    if result.rounds_left_out and result.conclusion is not ImproveConclusion.OVER_BUDGET:
        notes.append("The rounds ended early, to keep enough of the budget for the final test.")
    if result.moved:
        moved = capitalize(words.name(result.moved))
        notes.append(
            f"{moved} moved between the training set and the held-out set since the last search, so that "
            "both have failures."
        )
    gain = result.test.gain_points if result.test else None
    if result.finding is Finding.BETTER:
        notes.append(
            "The final test stops as soon as it is sure, so it tends to overstate the gain. The true gain "
            "may be near the lower end of the interval."
        )
    if gain and gain.low > 0 and result.conclusion is ImproveConclusion.NOT_CONFIRMED:
        notes.append(
            "The interval is above zero, but that is not enough for `better`. The final test needs more "
            "evidence, because it checks the result again and again as trials finish."
        )
    if result.conclusion in (ImproveConclusion.NO_DRAFT_AHEAD, ImproveConclusion.NOT_CONFIRMED):
        notes.append(_describe_detectable_gain(result.detectable_gain_points, words))
    if result.test and result.earlier_claims:
        notes.append(_describe_earlier_claims(result.earlier_claims, words))
    elif result.test:  # A command that repeats a stored test makes no new claim.
        notes.append(f"This final test is the only claim that has used these held-out {words.many}.")
    return notes


def _describe_passed_gate(result: ImproveResult, words: CaseWords) -> str:
    passed = f"The draft passed the regression gate on all {words.count(len(result.queries or result.cases))}"
    if of_others := sum(bool(query.other_skill) for query in result.queries):
        return f"{passed}, including {of_others:,} of other skills."
    return f"{passed}."


def _notes_on_copies(final: DraftResult, held_out: Sequence[str], words: CaseWords) -> list[str]:
    """Name the lines that the final draft copies, and the cases that they spoil."""
    if not final.copies:
        return []
    spoiled = sorted({case for line in final.copies for case in line.cases})
    notes = [
        f"Draft {final.number} copies from {words.name(spoiled)}. A {words.one} that is copied no longer "
        "tests anything, so replace it if you apply the draft."
    ]
    notes += [
        f"{line.file}:{line.line} spoils {words.name(line.cases)}: {shorten(line.text, _MAX_LINE_CHARS)}"
        for line in final.copies[:_MAX_COPIES_LISTED]
    ]
    if unlisted := len(final.copies[_MAX_COPIES_LISTED:]):
        notes.append(f"The draft's section of the report names {plural(unlisted, 'more copied line')}.")
    if left_out := [case for case in spoiled if case in held_out]:
        notes.append(f"The final test leaves out {words.name(left_out)}.")
    return notes
