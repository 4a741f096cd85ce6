"""Runs an author's jobs on the engine: several at once, within the budget, and each only once."""

from collections.abc import Sequence
from functools import partial

from attrs import evolve, frozen

from skilltrial import sandboxes
from skilltrial.engine.author import costs, storage
from skilltrial.engine.author.execution import MAX_TURNS, JobExecutor, author_environment
from skilltrial.engine.author.jobs import AuthorEstimate, AuthorJob, AuthorResult, Job, TextJob
from skilltrial.engine.author.selection import AuthorChoice
from skilltrial.engine.author.storage import FinishedJob
from skilltrial.engine.configured_agent import ConfiguredAgent
from skilltrial.engine.context import RunContext
from skilltrial.engine.estimate import CostRange
from skilltrial.engine.scheduling.pool import INTERRUPTED, Pool, ProgressCounter
from skilltrial.errors import RunStopped
from skilltrial.models import providers
from skilltrial.reporter import Reporter, SilentReporter, TrialCounts
from skilltrial.sandboxes.protocol import Image
from skilltrial.text import one_line
from skilltrial.tree import Tree, digest_of
from skilltrial_core.records.bundle import Ending, Usage, total_usage
from skilltrial_core.text import plural

_REVISION = 1  # Raise it when a change to how jobs are run or screened could change a stored result.
_SECONDS_BETWEEN_LINES = 60
_LOCAL_NOTICE = (
    "Using {}, a small local model, as the author. Read what it writes with care. "
    "To use a hosted model instead, set its key and pass --author-model."
)
_BUDGET_IS_KEPT = "the rest of the budget is kept for the trials that must follow"


class Author:
    """The author of one command. It shares the context's sandboxes, gateway, budget and store.

    Call its methods from the command's main thread, and not while trials are running.
    """

    def __init__(self, context: RunContext, choice: AuthorChoice) -> None:
        """Check that the author's model can be used, and raise `UserError` if not. Nothing is started."""
        self.name = choice.name
        self.uses_tools = choice.uses_tools
        self.spent = Usage()  # of the jobs that ended in this command, without those that were reused
        self._context = context
        self._choice = choice
        settings = context.settings
        if access := choice.access:
            notices = providers.check_ready(
                {"author": access}, budget=settings.budget, dry_run=settings.dry_run
            )
            for notice in [_LOCAL_NOTICE.format(access.model)] if access.local else notices:
                context.reporter.warn(notice)
        # The variables of --agent-env are for the agent under test, so the author gets none of them.
        self._agent = ConfiguredAgent(choice.selection, evolve(settings, agent_command=choice.command), {})
        self._executor = JobExecutor(context, self._agent)

    def run(
        self, jobs: Sequence[Job], *, keep_usd: float = 0
    ) -> tuple[list[AuthorResult | None], str | None]:
        """Run the jobs that the store does not have, and return the results of all in order.

        A result is None if its job was stopped or never started, and the second value then says why. A job
        that failed has a result. The author stops when only `keep_usd` of the budget is left.

        Raises `KeyboardInterrupt` after Ctrl-C, when the finished jobs have been stored. Raises `UserError`
        for a mistake in the setup, such as an invalid key, that is found before anything is paid for.
        """
        keys = [self._key(job) for job in jobs]
        jobs_by_key = dict(zip(keys, jobs, strict=True))
        results = {key: result for key, job in jobs_by_key.items() if (result := self._load(key, job))}
        missing = {key: job for key, job in jobs_by_key.items() if key not in results}
        stopped = self._run_missing(missing, results, keep_usd) if missing else None
        if stopped == INTERRUPTED:
            raise KeyboardInterrupt
        return [results.get(key) for key in keys], stopped

    def estimate(self, jobs: Sequence[Job] = (), *, more_jobs: int = 0) -> AuthorEstimate:
        """Estimate these jobs, and `more_jobs` whose inputs are not known yet. It calls no model."""
        reused = sum(self._load(self._key(job), job) is not None for job in jobs)
        to_run = len(jobs) - reused + more_jobs
        cost = self.cost_range(to_run)
        low, high = cost or (None, None)
        return AuthorEstimate(jobs_to_run=to_run, jobs_reused=reused, cost_usd_low=low, cost_usd_high=high)

    def cost_range(self, count: int = 1) -> CostRange | None:
        """Return the lowest and highest likely cost of `count` jobs, or None if no price is known."""
        cost = costs.job_cost(self._choice.access, AuthorJob if self.uses_tools else TextJob)
        if cost is None:
            return None if count else (0, 0)
        return round(count * cost[0], 4), round(count * cost[1], 4)

    def _run_missing(
        self, jobs: dict[str, Job], results: dict[str, AuthorResult], keep_usd: float
    ) -> str | None:
        """Run jobs, and add each result to `results` under its key. Return the reason for any stop."""
        context = self._context
        context.store.create()
        resources = _AuthorResources(
            context, self._agent, self._jobs_at_once(len(jobs), keep_usd), self.uses_tools
        )

        progress = ProgressCounter(len(jobs), _ProgressLines(context.reporter))

        def add_result(key: str, finished: FinishedJob) -> None:
            results[key] = result = _result(jobs[key], finished, reused=False)
            progress.counts.done += 1
            self.spent = total_usage([self.spent, result.usage])
            _report_end(context.reporter, jobs[key], result, finished.run.seconds)

        with Pool(resources, progress, start_ahead=False) as pool:
            for key, job in jobs.items():
                pool.add(partial(self._run_job, key, job, keep_usd), partial(add_result, key))
            pool.run()
        return pool.stopped

    def _jobs_at_once(self, count: int, keep_usd: float) -> int:
        """Return how many jobs may run at once.

        If the budget may not cover them all, they run one by one, so that at most one is stopped halfway.
        """
        cost = self.cost_range(count)
        may_run_out = cost is not None and cost[1] > self._context.gateway.remaining_budget() - keep_usd
        return 1 if may_run_out or self._agent.local else self._context.jobs

    def _run_job(self, key: str, job: Job, keep_usd: float) -> FinishedJob:
        """Run one job on a worker thread, and store it unless it ended in an error."""

        def must_stop() -> bool:
            return keep_usd > 0 and self._context.gateway.remaining_budget() <= keep_usd

        if must_stop():
            raise RunStopped(_BUDGET_IS_KEPT)
        if isinstance(job, TextJob):
            finished = self._executor.ask(job)
        else:
            self._context.reporter.say(f"The author is working on {job.name}.")
            finished = self._executor.run_in_sandbox(job, self._image(job), must_stop)
            if finished.run.ending is Ending.OUT_OF_TIME and must_stop():
                raise RunStopped(_BUDGET_IS_KEPT)
        if finished.run.ending is not Ending.ERROR:
            storage.save(self._context.store, key, finished)
        return finished

    def _image(self, job: AuthorJob) -> Image:
        """Return the job's image. The first call for an image may build it."""
        return self._context.sandbox_provider.ensure_image(author_environment(job), without=job.hidden_skills)

    def _key(self, job: Job) -> str:
        """Return the job's key in the store, which is a digest of everything that could change its result."""
        assert isinstance(job, AuthorJob) == self.uses_tools, "this kind of job is for another kind of author"
        if isinstance(job, TextJob):
            assert self._agent.access
            return digest_of("author text", _REVISION, self._agent.access.identity, job.digest)
        image = self._image(job)
        limits = [self._executor.timeout(job), MAX_TURNS]
        return digest_of(
            "author", _REVISION, self._agent.identity, job.digest, [image.id, image.parents_digest], limits
        )

    def _load(self, key: str, job: Job) -> AuthorResult | None:
        """Return the stored result that may be used instead of running the job, or None."""
        settings = self._context.settings
        # Without a container, the command may run a script on this machine. An edit to that script would not
        # change the key.
        command_may_differ = self._choice.command and not sandboxes.traits(settings.sandbox).trials_reusable
        if settings.fresh or command_may_differ:
            return None
        finished = storage.load(self._context.store, key)
        return _result(job, finished, reused=True) if finished else None


@frozen
class _AuthorResources:
    """The `PoolResources` of an author. It starts only the author's model, and no model under test."""

    context: RunContext
    agent: ConfiguredAgent
    jobs: int
    needs_sandbox: bool

    @property
    def reporter(self) -> Reporter:
        return self.context.reporter

    @property
    def spent(self) -> Usage:
        return self.context.spent

    @property
    def stopped(self) -> str | None:
        return self.context.stopped

    @property
    def stopped_by_setup(self) -> bool:
        return self.context.stopped_by_setup

    def prepare(self) -> None:
        """Fetch the author's program, and start its model if that is a local one."""
        if self.needs_sandbox:
            self.context.sandbox_provider.prepare(self.agent.agent.runtime)
        if self.agent.access:
            self.context.local_servers.start(self.agent.access)

    def cancel(self) -> None:
        self.context.cancel()


class _ProgressLines(SilentReporter):
    """Turns a pool's progress into a message each minute, because one job can take half an hour."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._last_line_at = 0.0

    def progress(self, counts: TrialCounts, *, final: bool) -> None:  # type: ignore[override]
        """Say how far the jobs have come, unless that was said a short time ago."""
        if final or counts.seconds < self._last_line_at + _SECONDS_BETWEEN_LINES:
            return
        self._last_line_at = counts.seconds
        spent = f" The command has spent ${counts.spent.cost_usd:.2f}." if counts.spent.cost_usd else ""
        self._reporter.say(
            f"The author has finished {counts.done} of {plural(counts.total, 'job')} "
            f"after {counts.seconds / 60:.0f} min.{spent}"
        )


def _result(job: Job, finished: FinishedJob, *, reused: bool) -> AuthorResult:
    """Return the result of a job, with the accepted changes applied to its workspace."""
    workspace = job.workspace if isinstance(job, AuthorJob) else Tree()
    return AuthorResult(
        ending=finished.run.ending,
        reply=finished.reply,
        files=finished.changes.apply(workspace),
        rejected=finished.changes.rejected,
        error=finished.run.error,
        usage=finished.run.usage,
        reused=reused,
    )


def _report_end(reporter: Reporter, job: Job, result: AuthorResult, seconds: float | None) -> None:
    """Tell the user how a job ended."""
    is_cut_as_expected = isinstance(job, TextJob) and job.may_be_cut and result.ending is Ending.OUT_OF_TOKENS
    if result.problem and not is_cut_as_expected:
        reporter.warn(f"{job.name}: {one_line(result.problem)}")
        return
    cost = f", for ${result.usage.cost_usd:.2f}" if result.usage.cost_usd else ""
    reporter.say(f"The author finished {job.name} in {seconds or 0:.0f} s{cost}.")
