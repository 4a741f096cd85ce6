"""Reads the bundle of each round of `compare`, `blame` or `ablate`: its tallies, and what it spent."""

from collections.abc import Sequence

from attrs import define, evolve

from skilltrial_core import rules
from skilltrial_core.analysis import findings, usage
from skilltrial_core.analysis.analyse import analyse
from skilltrial_core.analysis.questions.rounds import CaseTallies
from skilltrial_core.records.answers import QuestionSummary
from skilltrial_core.records.bundle import Bundle, Comparison, Usage, total_usage
from skilltrial_core.records.results import Spend, TokenCounts
from skilltrial_core.records.verdicts import Finding, Outcome, Tally, Verdict
from skilltrial_core.rules import Pair
from skilltrial_core.stats.sign_test import SignTest
from skilltrial_core.text import join_names

# The kinds of notice that are about a plain run, and do not apply to the answer to a question.
_IGNORED_NOTICES = ("stopped", "directional", "partial", "mixed arms")


def case_tallies(bundle: Bundle, comparison: Comparison, *, assertions: bool = False) -> CaseTallies:
    """Count one comparison's pairs for each case.

    With `assertions`, a trial that breaks the hard assertion loses to one that passes it, whatever the
    verifier or the judge decided.
    """
    tallies, assertion_tallies = {}, {}
    all_pairs: list[Pair] = []
    for case in usage.cases_to_decide(bundle):
        pairs = rules.case_pairs(case, comparison, bundle.trials)
        if assertions:
            pairs = tuple(_override_by_assertion(pair) for pair in pairs)
        all_pairs += pairs
        tallies[case.name] = Tally.of(pair.outcome for pair in pairs)
        if case.has_hard_assertion:
            assertion_tallies[case.name] = Tally.of(_strict_assertion_outcome(pair) for pair in pairs)
    finding = findings.compute_finding(SignTest(comparison.rule), all_pairs).finding
    return CaseTallies(tallies, no_signal=finding is Finding.NO_SIGNAL, assertions=assertion_tallies)


def _override_by_assertion(pair: Pair) -> Pair:
    """Return the pair as a win or a loss if only one trial broke the hard assertion, and else unchanged."""
    verdicts = rules.trial_assertion_verdict(pair.subject), rules.trial_assertion_verdict(pair.baseline)
    if verdicts == (Verdict.PASS, Verdict.FAIL):
        return evolve(pair, outcome=Outcome.WIN)
    if verdicts == (Verdict.FAIL, Verdict.PASS):
        return evolve(pair, outcome=Outcome.LOSS)
    return pair


def _strict_assertion_outcome(pair: Pair) -> Outcome | None:
    """Return a pair's outcome by the hard assertion, or an error if either trial has no result for it.

    The gate only asks whether the subject lost. A question may suspect either version, so it needs both.
    """
    verdicts = rules.trial_assertion_verdict(pair.subject), rules.trial_assertion_verdict(pair.baseline)
    return Outcome.ERROR if Verdict.INCONCLUSIVE in verdicts else rules.assertion_outcome(pair)


@define
class RoundLog:
    """The totals of all rounds of a question. To save memory, it keeps only the first round's bundle."""

    rounds: int = 0
    stopped: str | None = None  # why the latest round stopped early, if it did
    _first_bundle: Bundle | None = None
    _new_runs: int = 0
    _new_judgements: int = 0
    _reused_runs: int = 0
    _usage: Usage = Usage()

    def add(self, bundle: Bundle) -> Bundle:
        """Add a round's bundle to the totals, and return the bundle."""
        self.rounds += 1
        self.stopped = bundle.stopped
        if self._first_bundle is None:
            self._first_bundle = bundle
        trials = [trial for case in bundle.cases for trial in case.trials]
        new_trials = [trial for trial in trials if not trial.reused]
        runs = [trial.run.usage for trial in new_trials if trial.run]
        judgements = [item.usage for case in bundle.cases for item in case.judgements if not item.reused]
        self._new_runs += len(runs)
        self._new_judgements += len(judgements)
        self._reused_runs += len(trials) - len(new_trials)
        users = usage.simulated_user_usages(new_trials)
        self._usage = total_usage([self._usage, *runs, *users, *judgements, bundle.lost])
        return bundle

    def inquiry(self, more_notices: Sequence[str], *, on_loading: bool = True) -> QuestionSummary:
        """Return the summary of all rounds, which an answer stores as `inquiry`. There must be a round.

        Without `on_loading`, it does not say how often the agent loaded an unforced skill.
        """
        first = self._first_bundle
        assert first
        notices = []
        if self.stopped:
            advice = "" if first.setup.isolated is False else " Run the same command again to resume."
            notices.append(f"The command stopped early: {self.stopped.rstrip('.')}.{advice}")
        results = analyse(first)
        notices += [notice.text for notice in results.notices if notice.kind not in _IGNORED_NOTICES]
        if results.auto_invocation and on_loading:
            notices.append(
                "With `--invoke auto`, a trial tests the skill's instructions only if the agent loads it. "
                f"These counts are from the first round. {results.auto_invocation.answer}"
            )
        if first.partial:
            notices.append(
                f"The answer covers only {join_names(first.planned_cases)}. No other case was run."
            )
        return QuestionSummary(
            started_at=first.started_at,
            setup=first.setup,
            cases=first.planned_cases,
            trials=first.trials,
            invocation=first.invocation,
            rounds=self.rounds,
            spent=Spend(
                self._new_runs, self._new_judgements, TokenCounts.of(self._usage), self._usage.cost_usd
            ),
            reused_runs=self._reused_runs,
            stopped=self.stopped,
            notices=(*notices, *more_notices),
        )
