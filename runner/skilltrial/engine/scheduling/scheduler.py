"""Decides which trials and judgements an experiment needs next.

`CaseScheduler` makes the decisions that depend on one case: which pairs to judge, when --stop-early ends the
case, and how many fresh pairs test a suspected regression. `ExperimentScheduler` makes those that depend on
all cases: which pairs --quick runs, and the regression test that pools the cases.

Only the pool's thread calls these classes, so they need no locks.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

from attrs import define, field

from skilltrial.case import Case
from skilltrial.engine import consent
from skilltrial.engine.judging.pairs import JudgeTask
from skilltrial.engine.plan import ArmPlan, Experiment, TrialSpec, arm_names
from skilltrial.engine.scheduling.dispatcher import Dispatcher
from skilltrial.engine.scheduling.pool import PoolJob, ProgressCounter
from skilltrial.sandboxes.protocol import Image
from skilltrial_core import rules
from skilltrial_core.analysis import findings, regressions
from skilltrial_core.records.bundle import CaseRecord, Comparison, Confirmation, Judgement, SkipReason, Trial
from skilltrial_core.records.estimates import Decision
from skilltrial_core.records.verdicts import Finding, Tally
from skilltrial_core.stats import sign_test
from skilltrial_core.stats.confirmation import CaseSamples
from skilltrial_core.stats.sign_test import SignTest

TrialId = tuple[str, int]  # the arm's name and the trial's number
PairId = tuple[str, int]  # the comparison's name and the pair's number

# --quick stops running the pairs of a comparison once its finding is one of these.
_FINAL_FINDINGS = (Finding.BETTER, Finding.WORSE, Finding.NO_DIFFERENCE)


@define
class _TrialSeries:
    """Trials 1 to `length` of some arms, and their judgements.

    A case has one series for its planned trials, and may get a second one to confirm a regression.
    """

    arms: tuple[ArmPlan, ...]
    comparisons: tuple[Comparison, ...]
    confirming: bool = False
    length: int = 0
    requested: set[TrialId] = field(factory=set)
    trials: dict[TrialId, Trial] = field(factory=dict)
    judgements: dict[PairId, Judgement] = field(factory=dict)

    @property
    def numbers(self) -> range:
        """Return the numbers of the series' trials."""
        return range(1, self.length + 1)

    @property
    def unrequested_count(self) -> int:
        """Return how many of the series' trials have not been requested."""
        return len(self.arms) * self.length - len(self.requested)

    def ordered_trials(
        self, *, final: bool, unrequested: SkipReason = SkipReason.STOPPED
    ) -> tuple[Trial, ...]:
        """Return the trials by arm and number, whatever order they finished in.

        With `final`, each missing trial is included as skipped. `unrequested` is the reason that is recorded
        for a trial that was never requested.
        """
        trials = []
        for arm in self.arms:
            for number in self.numbers:
                if trial := self.trials.get((arm.name, number)):
                    trials.append(trial)
                elif final:
                    reason = SkipReason.STOPPED if (arm.name, number) in self.requested else unrequested
                    trials.append(Trial(arm.name, number, skip=reason))
        return tuple(trials)

    def ordered_judgements(self) -> tuple[Judgement, ...]:
        """Return the judgements by comparison and number, whatever order they finished in."""
        pairs = [(comparison.name, number) for comparison in self.comparisons for number in self.numbers]
        return tuple(self.judgements[pair] for pair in pairs if pair in self.judgements)


class CaseScheduler:
    """Requests the trials and judgements of one case, and collects their results.

    `on_idle` is called whenever the last of the case's queued and running jobs has ended.
    """

    def __init__(
        self,
        experiment: Experiment,
        case: Case,
        image: Image,
        default_image_name: str | None,
        dispatcher: Dispatcher,
        progress: ProgressCounter,
        on_idle: Callable[[], None],
    ) -> None:
        self.case = case
        self._experiment = experiment
        self._image = image
        self._default_image_name = default_image_name
        self._dispatcher = dispatcher
        self._progress = progress
        self._on_idle = on_idle
        self._planned = _TrialSeries(experiment.arms, experiment.comparisons, length=experiment.trials)
        self._confirmation: _TrialSeries | None = None
        self._plan_closed = False
        self._planned_jobs: dict[TrialId, PoolJob] = {}  # the jobs that --stop-early may withdraw
        self._pending_jobs = 0

    @property
    def idle(self) -> bool:
        """Return whether none of this case's jobs is queued or running."""
        return self._pending_jobs == 0

    def request_planned(self, arms: Collection[str], number: int) -> None:
        """Request planned trial `number` for each of the named arms."""
        self._request_trials(self._planned, arms, number)

    def close_plan(self) -> None:
        """Record that no more planned trials will be requested. Only then may a regression be tested."""
        self._plan_closed = True
        self._progress.counts.total -= self._planned.unrequested_count
        self._advance()

    def request_fresh_pairs(self, comparisons: Sequence[Comparison], total_pairs: int) -> None:
        """Request confirmation trials until each of these comparisons has `total_pairs` fresh pairs."""
        if not total_pairs:
            return
        if self._confirmation is None:
            self._confirmation = _TrialSeries(arms=(), comparisons=(), confirming=True)
        series = self._confirmation
        series.comparisons = tuple(dict.fromkeys([*series.comparisons, *comparisons]))
        names = arm_names(series.comparisons)
        series.arms = tuple(arm for arm in self._experiment.arms if arm.name in names)
        series.length = max(series.length, total_pairs)
        self._progress.counts.total += series.unrequested_count
        for number in series.numbers:
            self._request_trials(series, names, number)

    def samples(self, comparison: Comparison) -> CaseSamples:
        """Return the case's planned and fresh pairs so far, in the form that the regression tests read."""
        routes = self._experiment.sampling.confirmation_plan.routes
        return regressions.route_samples(self.record(), comparison, self._experiment.trials, routes)

    def record(self, *, final: bool = True, stopped: bool = False) -> CaseRecord:
        """Return the case's results so far. With `final`, each missing trial is included as skipped.

        A trial that was never requested counts as not needed, unless the run `stopped` before that was known.
        """
        unrequested = SkipReason.STOPPED if stopped and not self._plan_closed else SkipReason.SETTLED
        confirmation = None
        if self._confirmation:
            confirmation = Confirmation(
                self._confirmation.ordered_trials(final=final), self._confirmation.ordered_judgements()
            )
        case = self.case
        return CaseRecord(
            name=case.name,
            digest=case.digest,
            prompt=case.task.prompt,
            rubric=case.grading.rubric,
            has_verifier=case.grading.has_verifier,
            has_hard_assertion=case.grading.hard_assertion is not None,
            trials=self._planned.ordered_trials(final=final, unrequested=unrequested),
            judgements=self._planned.ordered_judgements(),
            confirmation=confirmation,
            image=None if self._image.name == self._default_image_name else self._image.name,
            grants=consent.describe_grants(case.task.environment),
            commit=checkout.commit if (checkout := case.task.environment.checkout) else None,
            notes=case.notes,
            provenance=case.provenance,
        )

    def _request_trials(self, series: _TrialSeries, arms: Collection[str], number: int) -> None:
        """Request trial `number` of a series for each of the named arms that has not requested it yet."""
        # The order of the arms rotates, so that no arm always pays for filling the model's prompt cache.
        first = number % len(series.arms)
        for arm in series.arms[first:] + series.arms[:first]:
            if arm.name not in arms or (arm.name, number) in series.requested:
                continue
            series.requested.add((arm.name, number))
            spec = TrialSpec(self._experiment, self.case, self._image, arm, number, series.confirming)
            result = self._dispatcher.request_trial(spec, partial(self._on_trial_done, series))
            if isinstance(result, Trial):
                self._add_trial(series, result)
                continue
            self._pending_jobs += 1
            if not series.confirming:
                self._planned_jobs[arm.name, number] = result

    def _on_trial_done(self, series: _TrialSeries, trial: Trial) -> None:
        """Record a trial that the pool has finished."""
        self._add_trial(series, trial)
        self._on_job_done()

    def _add_trial(self, series: _TrialSeries, trial: Trial) -> None:
        """Save a finished trial, and request a judgement for each pair that it completes."""
        series.trials[trial.arm, trial.number] = trial
        self._progress.counts.done += 1
        if trial.reused:
            self._progress.counts.reused += 1
        if cause := rules.trial_error(trial):
            self._progress.error(f"{self.case.name}, {trial.arm}, trial {trial.number}", cause)
        for comparison in series.comparisons:
            if trial.arm in (comparison.subject, comparison.baseline):
                self._request_judgement(series, comparison, trial.number)

    def _request_judgement(self, series: _TrialSeries, comparison: Comparison, number: int) -> None:
        """Request the judgement of a pair, if both its trials are done and only the judge can decide it."""
        subject = series.trials.get((comparison.subject, number))
        baseline = series.trials.get((comparison.baseline, number))
        if subject is None or baseline is None or self._dispatcher.judge is None:
            return
        task = JudgeTask.for_pair(self._experiment, self.case, comparison, subject, baseline)
        if task is None:
            return
        result = self._dispatcher.request_judgement(task, partial(self._on_judgement_done, series))
        if isinstance(result, Judgement):
            series.judgements[comparison.name, number] = result
        else:
            self._pending_jobs += 1

    def _on_judgement_done(self, series: _TrialSeries, judgement: Judgement) -> None:
        """Record a judgement that the pool has finished, and report its error if it has one."""
        series.judgements[judgement.comparison, judgement.number] = judgement
        if not judgement.unasked:
            self._progress.counts.judged += 1
        # A judge that failed its test pairs has been reported once already, and is not reported per pair.
        if judgement.error and not judgement.doubt:
            self._progress.error(f"{self.case.name}, judging pair {judgement.number}", judgement.error)
        self._on_job_done()

    def _on_job_done(self) -> None:
        """Request any further trials, and call `on_idle` if the case has no work left."""
        self._pending_jobs -= 1
        self._advance()
        if self.idle:
            self._on_idle()

    def _advance(self) -> None:
        """Stop the case early if its result is certain, and request fresh pairs if it may have regressed."""
        sampling = self._experiment.sampling
        if (
            sampling.stop_early
            and not sampling.regrading
            and not self._experiment.gates_on_assertion(self.case)
        ):
            self._withdraw_if_settled()
        # Cached pairs are added at once and leave the case idle, so the tests may need more than one step.
        while self._plan_closed and self.idle and (needed := self._fresh_pairs_needed()):
            pairs_so_far = self._confirmation.length if self._confirmation else 0
            self.request_fresh_pairs(list(needed), pairs_so_far + min(needed.values()))

    def _withdraw_if_settled(self) -> None:
        """Withdraw the planned trials that have not started, if they could not change the case's result."""
        if not self._planned_jobs:
            return
        experiment = self._experiment
        if not rules.is_settled(self.record(final=False), experiment.comparisons, experiment.trials):
            return
        for (arm, number), job in self._planned_jobs.items():
            if self._dispatcher.withdraw(job):
                self._planned.trials[arm, number] = Trial(arm, number, skip=SkipReason.SETTLED)
                self._pending_jobs -= 1
                self._progress.counts.total -= 1
        self._planned_jobs.clear()

    def _fresh_pairs_needed(self) -> dict[Comparison, int]:
        """Return, for each comparison with an undecided test, the fewest pairs that could decide one."""
        needed = {}
        for comparison in self._experiment.comparisons_to_confirm:
            tests = self._experiment.false_alarm_budget.case_tests(self.samples(comparison))
            counts = [count for test in tests.values() if (count := test.min_pairs_to_decide)]
            if counts:
                needed[comparison] = min(counts)
        return needed


class ExperimentScheduler:
    """Runs all cases of one experiment, and calls `on_finish` when no more trials are needed.

    It decides only while none of the experiment's jobs is pending. Which trials are run therefore depends
    neither on --jobs nor on what the store holds. `images` has each case's image, by case name.
    """

    def __init__(
        self,
        experiment: Experiment,
        images: Mapping[str, Image],
        default_image_name: str | None,
        dispatcher: Dispatcher,
        progress: ProgressCounter,
        on_finish: Callable[[], None],
    ) -> None:
        self._experiment = experiment
        self._on_finish = on_finish
        self._choosing_pairs = experiment.chooses_pairs
        self._cases = [
            CaseScheduler(
                experiment, case, images[case.name], default_image_name, dispatcher, progress, self._advance
            )
            for case in experiment.cases
        ]

    def start(self) -> None:
        """Request the trials that are always needed: trial 1 of every case, then trial 2, and so on."""
        for number in range(1, self._experiment.trials + 1):
            for scheduler in self._cases:
                scheduler.request_planned(self._experiment.required_arms(scheduler.case, number), number)
        if not self._choosing_pairs:
            self._close_plan()
        self._advance()

    def records(self, *, stopped: bool) -> tuple[CaseRecord, ...]:
        """Return the results of all cases. `stopped` is True if the run ended before the experiment did."""
        return tuple(scheduler.record(stopped=stopped) for scheduler in self._cases)

    def _advance(self) -> None:
        """If no job is pending, request the next planned or fresh pairs, or else finish the experiment."""
        experiment = self._experiment
        while all(scheduler.idle for scheduler in self._cases):
            if self._choosing_pairs:
                requested = [self._request_quick_pairs(comparison) for comparison in experiment.comparisons]
                if not any(requested):
                    self._choosing_pairs = False
                    self._close_plan()
            elif not self._request_fresh_pairs():
                self._on_finish()
                return

    def _request_fresh_pairs(self) -> bool:
        """Request fresh pairs for a test over several cases. Return False if no such test needs any."""
        return any(map(self._request_pooled_pairs, self._experiment.comparisons_to_confirm))

    def _close_plan(self) -> None:
        """Tell every case that no more of its planned trials will be requested."""
        for scheduler in self._cases:
            scheduler.close_plan()

    def _request_quick_pairs(self, comparison: Comparison) -> bool:
        """Request the next planned pairs for --quick. Return False if no more are needed or left."""
        trials = self._experiment.trials
        pairs_by_case = [
            rules.case_pairs(scheduler.record(), comparison, trials) for scheduler in self._cases
        ]
        tallies = [Tally.of(pair.outcome for pair in pairs) for pairs in pairs_by_case]
        total = sum(tallies, Tally())
        planned_pairs = trials * len(self._experiment.selection.planned_cases)
        test = SignTest(comparison.rule, planned_pairs)

        all_pairs = [pair for pairs in pairs_by_case for pair in pairs]
        remaining_pairs = planned_pairs - total.decided - total.errors
        if findings.compute_finding(test, all_pairs, to_come=remaining_pairs).finding in _FINAL_FINDINGS:
            return False

        numbers_not_run = [[pair.number for pair in pairs if pair.outcome is None] for pairs in pairs_by_case]
        case_indexes = sign_test.choose_next_cases(test, tallies)
        for index in case_indexes:
            self._cases[index].request_planned(arm_names([comparison]), numbers_not_run[index].pop(0))
        return bool(case_indexes)

    def _request_pooled_pairs(self, comparison: Comparison) -> bool:
        """Request fresh pairs for the first undecided pooled test. Return False if all are decided."""
        by_name = {scheduler.case.name: scheduler for scheduler in self._cases}
        for case_names in self._experiment.pooled_groups:
            group = [by_name[name] for name in case_names if name in by_name]
            samples = [scheduler.samples(comparison) for scheduler in group]
            for test in self._experiment.false_alarm_budget.pooled_tests(samples).values():
                if test.decision is Decision.CONTINUE:
                    for scheduler, total_pairs in zip(group, test.fresh_pairs_wanted, strict=True):
                        scheduler.request_fresh_pairs((comparison,), total_pairs)
                    return True
        return False
