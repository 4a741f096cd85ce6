"""Run the rounds of trials of `compare`, `blame`, `ablate` and `improve`, and save the answer.

Each round is one experiment for the engine, and all rounds share one budget. The procedures in
`skilltrial_core.analysis.questions` decide which rounds are needed.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from attrs import evolve, frozen

from skilltrial.app.request import CommandRequest
from skilltrial.engine import redaction
from skilltrial.engine.context import RunContext
from skilltrial.engine.estimate import DryRun, estimate
from skilltrial.engine.execution import (
    PreparedExperiment,
    execute_one,
    prepare_experiment,
    prepare_loading_experiment,
    require_consent,
)
from skilltrial.engine.plan import ArmPlan, Experiment
from skilltrial.masking.records import mask_record
from skilltrial.reports.folder import ReportFolder
from skilltrial.tree import digest_of
from skilltrial_core.analysis.questions import round_results
from skilltrial_core.analysis.questions.rounds import CaseTallies
from skilltrial_core.records import codec
from skilltrial_core.records.answers import AblateResult, BlameResult, CompareResult, QuestionSummary
from skilltrial_core.records.bundle import Bundle, Comparison, Invocation, Rule
from skilltrial_core.records.verdicts import Tally
from skilltrial_core.render import answers

# How a command names a version of the skill. For example, `blame` uses the set of applied hunks.
Version = TypeVar("Version")


@frozen
class SavedAnswer:
    """The result of `compare`, `blame` or `ablate`, with the paths of its page and of its patch."""

    document: CompareResult | BlameResult | AblateResult
    page: Path
    patch: Path | None = None


class RoundRunner(Generic[Version]):
    """Runs a planned first round, and then rounds of fresh trials between any two versions of the skill.

    `arm_for` returns the arm of a version. With `assertions`, a trial loses its pair if it breaks the hard
    assertion and the other trial does not.
    """

    def __init__(
        self,
        context: RunContext,
        first_round: Experiment,
        arm_for: Callable[[Version], ArmPlan],
        *,
        assertions: bool = False,
    ) -> None:
        self._context = context
        self._arm_for = arm_for
        self._assertions = assertions
        has_queries = first_round.invocation is Invocation.UNTIL_LOADED
        prepare = prepare_loading_experiment if has_queries else prepare_experiment
        self._first_round = prepare(context, first_round)
        self._rounds_by_arms: Counter[str] = Counter()  # how many rounds each two arms have had
        self._log = round_results.RoundLog()

    def dry_run(self, subject: Version, baseline: Version, later_pairs: int) -> DryRun:
        """Estimate the cost of the first round, and of about `later_pairs` pairs of these two versions."""
        rounds = [self._first_round]
        if later_pairs:
            cases = self._first_round.experiment.selection.planned_cases
            pairs_per_case = math.ceil(later_pairs / len(cases))
            later = self._plan_round(subject, baseline, cases, pairs_per_case, replicate="a forecast")
            rounds.append(
                evolve(self._first_round, experiment=evolve(later, skill="later rounds, typically"))
            )
            self._context.reporter.say(
                "The later rounds depend on the results, so their cost is a guess. "
                "Pass --budget to limit the total."
            )
        return estimate(self._context, rounds)

    def run_first_round(self, reports: ReportFolder, command: str, *extra_suffixes: str) -> Bundle:
        """Check that the command's files can be saved, then run the first round and return its bundle.

        This round shares its stored trials with `run`.
        """
        key = self._first_round.experiment.key
        reports.require_writable(key, f".{command}.json", f".{command}.html", *extra_suffixes)
        reports.create()
        return self._log.add(execute_one(self._context, self._first_round))

    def draw_fresh(
        self, subject: Version, baseline: Version, cases: Sequence[str], pairs: int
    ) -> CaseTallies:
        """Run this many new pairs of the two versions in each case, and return their outcomes.

        If the run has stopped, for example at its budget, every pair counts as an error.
        """
        if self.stopped:
            return CaseTallies(dict.fromkeys(cases, Tally(errors=pairs)))
        experiment = self.plan_fresh(subject, baseline, cases, pairs)
        first, second = (arm.name for arm in experiment.arms)
        self._context.reporter.say(
            f"Round {self._log.rounds + 1}: {first} against {second}, in {', '.join(cases)}."
        )
        return self.tallies(self.run_round(experiment), experiment.comparisons[0])

    @property
    def stopped(self) -> str | None:
        """Return why the latest round stopped early, or None if it did not."""
        return self._log.stopped

    def plan_fresh(self, subject: Version, baseline: Version, cases: Sequence[str], pairs: int) -> Experiment:
        """Plan pairs of two versions that share no trial with any other round."""
        arms = self._arm_for(subject), self._arm_for(baseline)
        return self._plan_round(subject, baseline, cases, pairs, self._next_replicate(arms))

    def plan(
        self, arms: Sequence[ArmPlan], comparisons: Sequence[Comparison], names: Sequence[str], trials: int
    ) -> Experiment:
        """Plan a round of these arms in the cases with these names, which the first round must have."""
        first = self._first_round.experiment
        cases = tuple(case for case in first.cases if case.name in names)
        return evolve(
            first,
            arms=tuple(arms),
            comparisons=tuple(comparisons),
            cases=cases,
            selection=evolve(first.selection, planned_cases=tuple(case.name for case in cases)),
            trials=trials,
            edits=(),  # the first round names them
        )

    def run_round(self, experiment: Experiment) -> Bundle:
        """Run a round that `plan` or `plan_fresh` returned, and return its bundle."""
        require_consent(self._context, experiment)
        return self._log.add(execute_one(self._context, self._prepared(experiment)))

    def estimate(self, *experiments: Experiment) -> DryRun:
        """Estimate the cost of rounds that `plan` or `plan_fresh` returned."""
        return estimate(self._context, [self._prepared(experiment) for experiment in experiments])

    def _prepared(self, experiment: Experiment) -> PreparedExperiment:
        """Return a round with the first round's images."""
        origin = self._first_round.source.origin(experiment)
        return evolve(self._first_round, experiment=experiment, origin=origin)

    def tallies(self, bundle: Bundle, comparison: Comparison) -> CaseTallies:
        """Return the wins, ties, losses and errors of one comparison in a round's bundle, by case."""
        return round_results.case_tallies(bundle, comparison, assertions=self._assertions)

    def summary(self, *notices: str, on_loading: bool = True) -> QuestionSummary:
        """Return the summary of all rounds so far, with these notices added."""
        return self._log.inquiry(notices, on_loading=on_loading)

    def _next_replicate(self, arms: Sequence[ArmPlan]) -> str:
        """Return the replicate label for the next round of these arms.

        The label is part of each trial's key in the store. It differs in every round, so no trial is counted
        twice. It is the same when the command is run again, so an interrupted command resumes. It starts
        with the subject's own label, if that has one.
        """
        arms_digest = digest_of(
            [
                [arm.skill_digest, arm.companions is None, not (arm.extra_companions or arm.plugin)]
                for arm in arms
            ]
        )
        self._rounds_by_arms[arms_digest] += 1
        return f"{arms[0].replicate}{arms_digest} {self._rounds_by_arms[arms_digest]}"

    def _plan_round(
        self, subject: Version, baseline: Version, case_names: Sequence[str], pairs: int, replicate: str
    ) -> Experiment:
        """Plan fresh pairs of two versions on some of the first round's cases."""
        arms = [evolve(self._arm_for(version), replicate=replicate) for version in (subject, baseline)]
        comparison = Comparison(Rule.REGRESSION, arms[0].name, arms[1].name, "fresh")
        return self.plan(arms, [comparison], case_names, pairs)


def save_answer(
    request: CommandRequest, key: str, command: str, document: CompareResult | BlameResult | AblateResult
) -> SavedAnswer:
    """Mask the secrets in the answer, and save it as JSON and HTML beside the skill's report.

    The answer is not added to the skill's history.
    """
    reports = ReportFolder(request.reports_folder)
    document = mask_record(document, redaction.mask_for_agent_env(request.settings))
    reports.save(key, f".{command}.json", codec.dumps(document))
    return SavedAnswer(document, reports.save(key, f".{command}.html", answers.html(document)))
