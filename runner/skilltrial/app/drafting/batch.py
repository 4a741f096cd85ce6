"""Estimate and run the drafting of several subjects, with one author and one budget."""

import os
from collections.abc import Callable, Sequence

from attrs import evolve, frozen

from skilltrial import interrupts
from skilltrial.agents.selection import select_models
from skilltrial.app.drafting.progress import InitProgress
from skilltrial.app.drafting.subject import PILOT_ARM, SubjectDrafting
from skilltrial.app.request import CommandRequest
from skilltrial.app.running import open_run_context
from skilltrial.authoring.cases.assignment import SOURCES
from skilltrial.authoring.report import CostEstimate, InitEstimate, InitReport, SkillEstimate, SkillReport
from skilltrial.engine.author.runner import Author
from skilltrial.engine.author.selection import AuthorChoice, choose_author
from skilltrial.engine.context import RunContext
from skilltrial.engine.estimate import CostRange, cost_of_unwritten_trials
from skilltrial.errors import RunStopped, SandboxError, UserError
from skilltrial.settings import Settings
from skilltrial.sources import cases
from skilltrial.sources.subjects import Subject
from skilltrial_core.analysis.case_choice import PILOT_TRIALS
from skilltrial_core.text import join_names

_MAX_SKILLS_WITHOUT_BUDGET = 3  # when the user names none
_RESUME = "No case was saved yet. The finished work is stored, so run the same command to resume."


@frozen(kw_only=True)
class DraftingOptions:
    """The options of `init` that decide what the author drafts."""

    cases: int
    whole_repository: bool  # The user named no skill.
    # Whether the author may write cases that run on the user's repository. With None, it depends on the
    # subject.
    on_repository: bool | None
    show_estimate: Callable[[InitEstimate], None]


def draft_all(
    request: CommandRequest,
    chosen: Sequence[Subject],
    all_subjects: Sequence[Subject],
    options: DraftingOptions,
) -> InitReport | InitEstimate:
    """Write cases for the chosen subjects, one after another. With --dry-run, only estimate the cost."""
    settings = request.settings
    choice = choose_author(settings, os.environ)
    with open_run_context(request, [PILOT_ARM], needs_judge=_has_judge(settings)) as context:
        batch = _Batch(request, context, Author(context, choice), chosen, all_subjects, options)
        if settings.dry_run:
            return batch.estimate()
        if options.whole_repository:
            options.show_estimate(batch.estimate())
            _require_budget(context, choice, len(chosen))
        return batch.run()


class _Batch:
    """Drafts the cases of all the subjects of one `init` command, or estimates what that costs."""

    def __init__(
        self,
        request: CommandRequest,
        context: RunContext,
        author: Author,
        chosen: Sequence[Subject],
        all_subjects: Sequence[Subject],
        options: DraftingOptions,
    ) -> None:
        self._request = request
        self._context = context
        self._author = author
        self._all_subjects = all_subjects
        self._options = options
        self._keep_going = options.whole_repository or len(chosen) > 1
        self._progress = InitProgress(request.store_folder, request.repo.root, chosen)
        done = [each for each in chosen if self._progress.is_done(each) and cases.count(request.repo, each)]
        if done and len(done) < len(chosen):
            finished = join_names((each.name for each in done), 5)
            request.reporter.say(f"Resuming an earlier command, which already finished {finished}.")
            chosen = [each for each in chosen if each not in done]
        self._subjects = chosen
        self._reports: list[SkillReport] = []  # one for each subject that has been handled so far

    def estimate(self) -> InitEstimate:
        """Estimate the work for each subject, as if the store had none of it. Nothing is built or called."""
        return InitEstimate(author=self._author.name, skills=tuple(map(self._estimate, self._subjects)))

    def run(self) -> InitReport:
        """Draft and save each subject's cases in turn, until all are done or the work is stopped."""
        stopped, interrupted = None, False
        try:
            for subject in self._subjects:
                self._run(subject)
            self._progress.finish_command()
        except KeyboardInterrupt:
            stopped, interrupted = "it was interrupted", True
        except (RunStopped, UserError, SandboxError) as error:
            has_results = self._reports or self._context.spent.requests
            if not (has_results or isinstance(error, RunStopped)):
                raise
            stopped = str(error).rstrip(".")
        reason = f"The work was stopped: {stopped}. {_RESUME}"
        unfinished = self._subjects[len(self._reports) :]
        self._reports += [
            SkillReport(skill=each.name, path=each.path, kind=each.kind, incomplete=reason)
            for each in unfinished
        ]
        report, cost = InitReport.of(self._reports), self._context.spent.cost_usd
        return evolve(report, model=self._author.name, cost_usd=cost, interrupted=interrupted)

    def _drafting(self, subject: Subject) -> SubjectDrafting:
        wanted = self._options.cases
        return SubjectDrafting(
            self._request, self._context, self._author, subject, self._all_subjects, wanted
        )

    def _run(self, subject: Subject) -> None:
        """Draft one subject's cases. In a batch, one that cannot be prepared does not stop the others."""
        try:
            drafting = self._drafting(subject)
            drafting.prepare(self._progress.attempt(subject), on_repository=self._options.on_repository)
        except UserError as error:
            if not self._keep_going:
                raise
            self._reports.append(
                SkillReport(skill=subject.name, path=subject.path, kind=subject.kind, incomplete=str(error))
            )
            return
        author = "your command" if self._request.settings.author_command else self._author.name
        self._request.reporter.say(f"Drafting cases for {subject.name}. The author is {author}.")
        ready = drafting.run()
        with interrupts.deferred():
            self._reports.append(drafting.save(ready))
            self._progress.finish_subject(subject)

    def _estimate(self, subject: Subject) -> SkillEstimate:
        """Estimate the author's jobs and the pilot for one subject."""
        try:
            drafting = self._drafting(subject)
        except UserError as error:
            if not self._keep_going:
                raise
            return SkillEstimate(skill=subject.name, path=subject.path, cases=0, problem=str(error))
        assignment, context = drafting.assignment, self._context
        fewest, most = drafting.new_drafter().job_counts()
        low, high = self._author.cost_range(fewest), self._author.cost_range(most)
        drafts = len(SOURCES) * assignment.drafts_per_source
        trials = drafts * PILOT_TRIALS
        return SkillEstimate(
            skill=subject.name,
            path=subject.path,
            cases=assignment.wanted,
            drafts=drafts,
            evals_to_convert=assignment.evals.paths if assignment.wants_conversion else (),
            author=_cost(most, (low[0], high[1]) if low and high else None),
            pilot=_cost(
                trials, cost_of_unwritten_trials(context, context.agent_for(PILOT_ARM), trials, trials)
            ),
        )


def _cost(runs: int, cost: CostRange | None) -> CostEstimate:
    """Return the estimate for this number of runs. `cost` is None if no price is known."""
    low, high = cost or (None, None)
    return CostEstimate(runs=runs, cost_usd_low=low, cost_usd_high=high)


def _has_judge(settings: Settings) -> bool:
    """Return whether the pilot has a judge. The smallest local models cannot judge, and do not count."""
    if settings.judge_model:
        return True
    try:
        judge = select_models(settings, os.environ, needs_judge=True).judge
    except UserError:
        return False
    return judge is not None and not judge.text_only


def _require_budget(context: RunContext, author: AuthorChoice, skills: int) -> None:
    """Raise `UserError` if many skills would be drafted with no budget, unless only local models are used."""
    accesses = [author.access, context.agent_for(PILOT_ARM).access, context.judge_access]
    is_free = {access.local for access in accesses if access} == {True}
    if skills > _MAX_SKILLS_WITHOUT_BUDGET and context.settings.budget is None and not is_free:
        raise UserError(
            f"{skills} skills have no cases, and drafting for more than {_MAX_SKILLS_WITHOUT_BUDGET} needs a "
            "limit. Pass --budget USD, or name the skills."
        )
