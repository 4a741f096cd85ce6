"""Run `improve`: look at the current version, search for a better one, and save the result and the patch."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from attrs import evolve, frozen

from skilltrial.app.improvement import patches
from skilltrial.app.improvement.body import BodyTarget
from skilltrial.app.improvement.claims import ClaimLog, StoredClaim
from skilltrial.app.improvement.description import DescriptionTarget
from skilltrial.app.improvement.drafting import DraftWriter
from skilltrial.app.improvement.target import Target
from skilltrial.app.improvement.trials import TrialRounds
from skilltrial.app.request import CommandRequest
from skilltrial.app.running import open_run_context
from skilltrial.checks.edits import DraftChecker
from skilltrial.engine import redaction
from skilltrial.engine.author.runner import Author
from skilltrial.engine.author.selection import choose_author
from skilltrial.engine.context import RunContext
from skilltrial.engine.estimate import DryRun, SkillPlan
from skilltrial.masking.records import mask_record
from skilltrial.reports.folder import ReportFolder
from skilltrial.sources import subjects
from skilltrial.sources.subjects import Subject, versions
from skilltrial.tree import digest_of
from skilltrial_core.analysis.questions.improvement import records, search
from skilltrial_core.analysis.questions.improvement.first_look import first_look, first_trials
from skilltrial_core.analysis.questions.improvement.source import (
    CURRENT,
    Draft,
    PairsByCase,
    SearchSettings,
    TrialResult,
)
from skilltrial_core.analysis.questions.improvement.split import Split
from skilltrial_core.records import codec
from skilltrial_core.records.improvement import DraftResult, ImproveResult, ImproveTarget
from skilltrial_core.records.results import Spend, TokenCounts
from skilltrial_core.records.verdicts import Finding
from skilltrial_core.render import formatting, improvement_page, improvement_text

# The function that creates the `Target` for each value of --target.
TARGETS: dict[ImproveTarget, Callable[[CommandRequest, Subject, Sequence[Subject]], Target]] = {
    ImproveTarget.BODY: BodyTarget.create,
    ImproveTarget.DESCRIPTION: DescriptionTarget.create,
}

_JSON, _PAGE, _PATCH = ".improve.json", ".improve.html", ".improve.patch"
_COST_MARGIN = 1.2  # A draft's trials often cost a little more than those of the current version.
_SHORTFALL = (
    "A round with one draft, the final test and the regression gate may cost up to {cost}, and {left} of the "
    "budget was left."
)
_NOT_APPLIED = (
    "The patch was not applied, because {path} changed while the command ran. The gain was measured on the "
    "version from before that change. Run the command again, or read the patch and apply it yourself."
)


@frozen
class SavedImprovement:
    """The result of `improve`, and the path of its page."""

    document: ImproveResult
    page: Path
    apply_refused: bool = False  # --apply was given and a gain was confirmed, but the subject had changed


class _EngineSource:
    """The `ImproveSource` that runs real trials and a real author."""

    def __init__(self, context: RunContext, author: Author, target: Target, checker: DraftChecker) -> None:
        self.trials = TrialRounds(context, target)
        self.claims = ClaimLog(context.store, target.experiment.key, target.kind)
        self.claim: StoredClaim | None = None  # set once the final test has started
        self.shortfall: str | None = None  # describes the last round that the budget did not cover
        self._context = context
        self._author = author
        self._target = target
        self._checker = checker
        self._writer: DraftWriter | None = None
        self._reserved_runs = 0

    def start_drafting(self, split: Split, settings: SearchSettings) -> None:
        """Store the split, and prepare what the author may see. Call this before `write_drafts`."""
        self.claims.save_split(split)
        self._writer = DraftWriter(
            self._context, self._author, self._target, self._checker, self.trials, split
        )
        self._reserved_runs = search.reserved_runs(len(split.training), len(split.held_out), settings)

    @property
    def stopped(self) -> bool:
        return self.trials.stopped is not None

    @property
    def author_spend(self) -> Spend:
        """Return the jobs of the author that this command ran, and what they used."""
        jobs = sum(not result.reused for result in self._writer.results) if self._writer else 0
        usage = self._author.spent
        return Spend(runs=jobs, tokens=TokenCounts.of(usage), cost_usd=usage.cost_usd)

    def can_afford(self, agent_runs: int, drafts: int) -> bool:
        cost = _COST_MARGIN * self.trials.expected_cost(agent_runs) + drafts * self._cost_per_draft()
        left = self._context.gateway.remaining_budget()
        if cost > left:
            self.shortfall = _SHORTFALL.format(cost=formatting.usd(cost), left=formatting.usd(max(left, 0)))
        return cost <= left

    def look(self, trials: int) -> Mapping[str, Sequence[TrialResult]]:
        return self.trials.look(trials)

    def write_drafts(
        self, parent: int, numbers: Sequence[int], earlier: Sequence[DraftResult]
    ) -> list[Draft]:
        assert self._writer
        keep_usd = _COST_MARGIN * self.trials.expected_cost(self._reserved_runs)
        return self._writer.write(parent, numbers, earlier, keep_usd)

    def compare(
        self, drafts: Sequence[int], baseline: int, cases: Sequence[str], trials: int
    ) -> Mapping[int, PairsByCase]:
        return self.trials.compare(drafts, baseline, cases, trials)

    def run_alone(self, draft: int, cases: Sequence[str], trials: int) -> Mapping[str, Sequence[TrialResult]]:
        return self.trials.run_alone(draft, cases, trials)

    def draw_fresh(self, draft: int, cases: Sequence[str], pairs: int) -> PairsByCase:
        drawn = self.trials.draw_fresh(draft, cases, pairs)
        if self.claim is None:
            self.claim = self.claims.add_claim(cases, self.trials.fresh_run_ids, self._grading_digest(cases))
        return drawn

    def _grading_digest(self, names: Sequence[str]) -> str:
        """Return a digest of the checks, the rubrics and the judge that decide these cases."""
        gradings = [case.grading for case in self._target.experiment.cases if case.name in names]
        judge = self._context.judge_access if any(grading.rubric for grading in gradings) else None
        parts = [[grading.checks_digest, grading.rubric, grading.expected] for grading in gradings]
        return digest_of(parts, judge.identity if judge else None)

    def _cost_per_draft(self) -> float:
        """Return the mean cost of the author's jobs so far. Before the first, return the lowest estimate."""
        if self._writer and (results := self._writer.results):
            return sum(result.usage.cost_usd or 0 for result in results) / len(results)
        return (self._author.cost_range() or (0, 0))[0]


def improve(
    request: CommandRequest, name: str, *, rounds: int, drafts: int, target_kind: ImproveTarget, apply: bool
) -> SavedImprovement | DryRun:
    """Search for a better version of a subject, and save the result. With `apply`, write a confirmed gain."""
    repo, reports = request.repo, ReportFolder(request.reports_folder)
    all_subjects = subjects.discover(repo)
    subject = request.select_skill(all_subjects, name)
    target = TARGETS[target_kind](request, subject, all_subjects)
    experiment = target.experiment
    current = experiment.skill_versions[0]
    checker = DraftChecker(repo, subject, current)
    author_choice = choose_author(request.settings, os.environ)
    settings = SearchSettings(
        rounds=rounds, drafts=drafts, trials=experiment.trials, protected=target.protected
    )

    with open_run_context(request, experiment.arms, needs_judge=experiment.needs_judge) as context:
        author = Author(context, author_choice)
        source = _EngineSource(context, author, target, checker)
        if request.settings.dry_run:
            return _estimate(request, source.trials, author, target, settings)
        reports.require_writable(experiment.key, _JSON, _PAGE, _PATCH)
        reports.create()
        outcome = _search(request, source, target, settings)

    document = _make_document(request, source, target, outcome)
    document = evolve(document, author_model=author.name, author=source.author_spend)
    if document.finding is not Finding.BETTER:
        reports.remove(experiment.key, _PATCH)  # The patch of an earlier search is no longer recommended.
        return _save(reports, experiment.key, document)

    assert outcome.final
    final = source.trials.versions[outcome.final]
    patch = reports.save(experiment.key, _PATCH, patches.make_patch(checker, current, final))
    applied = apply and patches.apply_draft(repo.root, subject, checker, current, final)
    document = evolve(document, patch=str(patch.absolute()), applied=applied)
    if apply and not applied:
        notices = (*document.inquiry.notices, _NOT_APPLIED.format(path=subject.path))
        document = evolve(document, inquiry=evolve(document.inquiry, notices=notices))
    return evolve(_save(reports, experiment.key, document), apply_refused=apply and not applied)


def _search(
    request: CommandRequest, source: _EngineSource, target: Target, settings: SearchSettings
) -> search.SearchOutcome:
    """Run the first look and describe it to the user. Then search, if the cases can show a gain."""
    look = first_look(source, settings, source.claims.split())
    if look.conclusion is None:
        claims = source.claims.count_claims(look.split.held_out)
        request.reporter.say(improvement_text.look_text(look, earlier_claims=claims, target=target.kind))
        source.start_drafting(look.split, settings)
    return search.search(source, look, settings)


def _make_document(
    request: CommandRequest, source: _EngineSource, target: Target, outcome: search.SearchOutcome
) -> ImproveResult:
    """Return the result of a search, with its secrets masked. The caller adds the patch and the author."""
    experiment, trials = target.experiment, source.trials
    notices = target.notices(outcome.look.trials)
    if outcome.over_budget and source.shortfall:
        notices.append(source.shortfall)
    document = records.improve_result(
        outcome,
        skill=experiment.skill,
        path=experiment.path,
        inquiry=trials.summary(*notices),
        prompts={case.name: case.task.prompt for case in experiment.cases},
    )
    current = trials.versions[CURRENT]
    document = evolve(
        document,
        kind=current.kind,
        target=target.kind,
        diff=versions.diff(current.tree, trials.versions[outcome.final].tree) if outcome.final else None,
        earlier_claims=source.claims.count_claims(document.held_out, except_for=source.claim),
    )
    document = target.complete_result(document, trials.versions[outcome.final] if outcome.final else None)
    return mask_record(document, redaction.mask_for_cases(request.settings, experiment, *experiment.cases))


def _save(reports: ReportFolder, key: str, document: ImproveResult) -> SavedImprovement:
    """Save the result as JSON and as a page. It is not added to the subject's history."""
    reports.save(key, _JSON, codec.dumps(document))
    return SavedImprovement(document, reports.save(key, _PAGE, improvement_page.html(document)))


def _estimate(
    request: CommandRequest, trials: TrialRounds, author: Author, target: Target, settings: SearchSettings
) -> DryRun:
    """Estimate the first look, the trials of a typical search, and the author's jobs."""
    experiment = target.experiment
    later_runs = search.typical_runs(len(experiment.selection.planned_cases), settings)
    plan = trials.estimate(first_trials(settings), later_runs)
    jobs = settings.rounds * settings.drafts
    low, high = author.cost_range(jobs) or (None, None)
    author_row = SkillPlan(
        skill=f"the author ({author.name}), up to {jobs} drafts",
        path=experiment.path,
        arms=(),
        cases=0,
        trials_to_run=0,
        trials_reused=0,
        judge_calls=0,
        confirmation_trials=0,
        cost_usd_low=low,
        cost_usd_high=high,
    )
    request.reporter.say(
        "The later rounds depend on the results, so their cost is a guess. Pass --budget to limit the total."
    )
    return evolve(plan, skills=(*plan.skills, author_row))
