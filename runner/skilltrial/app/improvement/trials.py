"""Run the trials that the search of `improve` asks for. Each request is one plan for the engine."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from attrs import evolve

from skilltrial.app.improvement.evidence import JudgeNote, Observation
from skilltrial.app.improvement.target import Target
from skilltrial.app.questions.rounds import RoundRunner
from skilltrial.case import SubjectFiles
from skilltrial.engine.context import RunContext
from skilltrial.engine.estimate import DryRun
from skilltrial.engine.plan import ArmPlan, Experiment
from skilltrial.engine.scheduling.budget import run_usage
from skilltrial_core.analysis.questions.improvement import records
from skilltrial_core.analysis.questions.improvement.source import CURRENT, PairsByCase, TrialResult
from skilltrial_core.records.answers import QuestionSummary
from skilltrial_core.records.bundle import NEW, Bundle, CaseRecord, Comparison, Rule, Trial
from skilltrial_core.render.improvement_text import CaseWords, version_name


class TrialRounds:
    """Runs the versions of a search in its cases, and remembers what their trials showed and cost."""

    def __init__(self, context: RunContext, target: Target) -> None:
        """Show the experiment's warnings and build its images. No trial is run."""
        self.versions: dict[int, SubjectFiles] = {CURRENT: target.experiment.skill_versions[0]}
        self.fresh_run_ids: set[str] = set()  # of the trials that `draw_fresh` has returned
        self._context = context
        # One step of the search runs several plans. The cache makes sure that its message is printed only
        # once.
        self._announce = cache(context.reporter.say)
        self._target = target
        self._words = CaseWords(target.kind)
        self._rounds: RoundRunner[int] = RoundRunner(context, target.experiment, self._arm)
        # By version and case, and then by the trial's number.
        self._observations: defaultdict[tuple[int, str], dict[int, Observation]] = defaultdict(dict)
        self._run_costs: dict[str, float] = {}  # by run id
        self._judgement_costs: dict[tuple[object, ...], float] = {}  # by the pair's two runs
        self._new_run_ids: set[str] = set()

    @property
    def stopped(self) -> str | None:
        """Return why no more trials can be run, or None if they can."""
        return self._rounds.stopped or self._context.stopped

    def look(self, trials: int) -> dict[str, Sequence[TrialResult]]:
        """Return the first trials of the current version in every case."""
        results: dict[str, Sequence[TrialResult]] = {}
        for experiment in self._plan_look(trials):
            # After a stop, the engine still returns the stored trials, and marks the others as not run.
            bundle = self._run(experiment)
            results |= self._observe(bundle, CURRENT)
        return results

    def compare(
        self, drafts: Sequence[int], baseline: int, cases: Sequence[str], trials: int
    ) -> dict[int, PairsByCase]:
        """Return the first pairs of each draft against the baseline. Trials that exist are reused."""
        if self.stopped:
            return {draft: records.error_pairs(cases, trials) for draft in drafts}
        arms = [self._arm(version) for version in (*drafts, baseline)]
        comparisons = [Comparison(Rule.REGRESSION, arm.name, arms[-1].name, arm.name) for arm in arms[:-1]]
        names = ", ".join(map(version_name, drafts))
        self._announce(f"Comparing {names} with {version_name(baseline)} on training {self._words.many}.")
        bundle = self._run(self._rounds.plan(arms, comparisons, cases, trials))
        for draft in drafts:
            self._observe(bundle, draft)
        return {
            draft: self._target.pair_results(bundle, comparison)
            for draft, comparison in zip(drafts, comparisons, strict=True)
        }

    def run_alone(self, draft: int, cases: Sequence[str], trials: int) -> Mapping[str, Sequence[TrialResult]]:
        """Return the first trials of a draft in these protected cases. Trials that exist are reused."""
        if self.stopped:
            return {name: [TrialResult(None)] * trials for name in cases}
        self._announce(f"Checking draft {draft} on the protected {self._words.many}.")
        arm = self._arm(draft)
        return self._target.trial_results(self._run(self._rounds.plan([arm], [], cases, trials)), arm.name)

    def draw_fresh(self, draft: int, cases: Sequence[str], pairs: int) -> PairsByCase:
        """Run new pairs of a draft against the current version. The author never sees these trials."""
        if self.stopped:
            return records.error_pairs(cases, pairs)
        self._announce(f"Testing draft {draft} against the current version on fresh trials.")
        experiment = self._rounds.plan_fresh(draft, CURRENT, cases, pairs)
        bundle = self._run(experiment)
        self.fresh_run_ids |= {trial.run.id for case in bundle.cases for trial in case.trials if trial.run}
        return self._target.pair_results(bundle, experiment.comparisons[0])

    def observations(self, version: int) -> dict[str, list[Observation]]:
        """Return a version's graded trials so far, by case and in the order of their numbers."""
        return {
            case: [by_number[number] for number in sorted(by_number)]
            for (observed, case), by_number in self._observations.items()
            if observed == version
        }

    def expected_cost(self, agent_runs: int) -> float:
        """Return what this many more trials are likely to cost in dollars, including the judge."""
        per_run = sum(self._run_costs.values()) / max(len(self._run_costs), 1)
        per_judgement = sum(self._judgement_costs.values()) / max(len(self._judgement_costs), 1)
        cases = self._target.experiment.cases
        judged_share = sum(bool(case.grading.rubric) for case in cases) / len(cases)
        return agent_runs * (per_run + per_judgement * judged_share / 2)

    def estimate(self, first_trials: int, later_runs: int) -> DryRun:
        """Estimate the cost of the first look, and of about `later_runs` trials after it."""
        names = self._target.experiment.selection.planned_cases
        later = self._rounds.plan_fresh(CURRENT, CURRENT, names, math.ceil(later_runs / (2 * len(names))))
        draft = evolve(later.arms[0], name="draft")
        later = evolve(
            later,
            skill="later rounds, typically",
            arms=(draft, later.arms[1]),
            comparisons=(Comparison(Rule.REGRESSION, draft.name, NEW),),
        )
        return self._rounds.estimate(*self._plan_look(first_trials), later)

    def summary(self, *notices: str) -> QuestionSummary:
        """Return the summary of all rounds. A trial that several rounds used is counted once."""
        summary = self._rounds.summary(*notices)
        experiment = self._target.experiment
        return evolve(
            summary,
            cases=experiment.selection.planned_cases,
            trials=experiment.trials,
            reused_runs=len(self._run_costs.keys() - self._new_run_ids),
        )

    def _arm(self, version: int) -> ArmPlan:
        """Return the arm of a version. Only `improve` reuses the trials of a draft.

        A draft is chosen because its trials went well, so they would bias a later `run` or `compare` of it.
        """
        new = self._target.experiment.arm(NEW)
        if version == CURRENT:
            return new
        return evolve(new, name=f"draft {version}", skill=self.versions[version], replicate="improve")

    def _plan_look(self, trials: int) -> list[Experiment]:
        return [self._rounds.plan(*plan, trials) for plan in self._target.look_plans()]

    def _run(self, experiment: Experiment) -> Bundle:
        """Run one round, and record what its trials and judgements cost, whether or not they were reused."""
        bundle = self._rounds.run_round(experiment)
        comparisons = {comparison.name: comparison for comparison in bundle.comparisons}
        for case in bundle.cases:
            runs = {(trial.arm, trial.number): trial.run for trial in case.trials if trial.run}
            self._run_costs |= {run.id: run_usage(run).cost_usd or 0 for run in runs.values()}
            self._new_run_ids |= {trial.run.id for trial in case.trials if trial.run and not trial.reused}
            for judgement in case.judgements:
                comparison = comparisons[judgement.comparison]
                pair = (runs[arm, judgement.number].id for arm in (comparison.subject, comparison.baseline))
                self._judgement_costs[tuple(pair)] = judgement.usage.cost_usd or 0
        return bundle

    def _observe(self, bundle: Bundle, version: int) -> Mapping[str, Sequence[TrialResult]]:
        """Remember the graded trials of one version in a bundle, and return the results of all its trials."""
        results = self._target.trial_results(bundle, self._arm(version).name)
        for case in bundle.cases:
            for result in results[case.name]:
                if result.record and result.failed is not None:
                    notes = tuple(_judge_notes(bundle, case, result.record))
                    observation = Observation(result.record, result.failed, notes)
                    self._observations[version, case.name][result.record.number] = observation
        return results


def _judge_notes(bundle: Bundle, case: CaseRecord, trial: Trial) -> Iterator[JudgeNote]:
    """Yield the judge's votes on the pairs in which this trial is the subject."""
    own = {comparison.name for comparison in bundle.comparisons if comparison.subject == trial.arm}
    for judgement in case.judgements:
        if judgement.number == trial.number and judgement.comparison in own:
            for vote in judgement.votes:
                met = vote.first_held if vote.subject_first else vote.second_held
                unmet = tuple(item for item, is_met in zip(case.rubric, met, strict=False) if not is_met)
                yield JudgeNote("A" if vote.subject_first else "B", vote.reason, unmet)
