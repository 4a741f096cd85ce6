"""Runs work on threads, and hands each result back to the thread that called `Pool.run`.

That one thread runs all callbacks and decides what starts next, so the schedulers need no locks.
"""

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import islice
from typing import Any, Protocol, Self, TypeVar

from attrs import define, field, frozen

from skilltrial.engine.scheduling.budget import BudgetScheduler, Reservation, WorkItem
from skilltrial.errors import RunStopped, SandboxError, UserError
from skilltrial.gateway.accounting.spending import track_spend
from skilltrial.reporter import Reporter, TrialCounts
from skilltrial.text import one_line
from skilltrial_core.records.bundle import Usage

T = TypeVar("T")

INTERRUPTED = "interrupted"  # the value of `Pool.stopped` after Ctrl-C

_MAX_STARTED_AHEAD = 16  # sandboxes that start while all job slots are still taken
_PROGRESS_INTERVAL_SECONDS = 0.5
_CANCEL_GRACE_SECONDS = 2.0  # how long cancelled work may take to return a result that it already has
_MAX_ERRORS_SHOWN = 5
_MAX_ERROR_CHARACTERS = 300
# These errors stop the run with a message. Any other exception is a bug in skilltrial.
_EXPECTED_ERRORS = (RunStopped, SandboxError, UserError, OSError)

log = logging.getLogger(__name__)


class ProgressCounter:
    """Counts the trials of a run, and shows the counts through the reporter."""

    def __init__(self, total: int, reporter: Reporter) -> None:
        self.counts = TrialCounts(total, Usage())
        self._reporter = reporter
        self._started_at = time.monotonic()
        self._causes_shown: set[str] = set()

    def error(self, where: str, cause: str) -> None:
        """Count an error. The first few causes are shown at once, while stopping would still save money."""
        self.counts.errors += 1
        cause = one_line(cause)[:_MAX_ERROR_CHARACTERS]
        if cause not in self._causes_shown and len(self._causes_shown) < _MAX_ERRORS_SHOWN:
            self._causes_shown.add(cause)
            self._reporter.warn(f"ERROR in {where}: {cause}")

    def show(self, spent: Usage, *, final: bool = False) -> None:
        """Show the current counts, with the usage and the time so far."""
        self.counts.spent = spent
        self.counts.seconds = time.monotonic() - self._started_at
        self._reporter.progress(self.counts, final=final)


class PoolResources(Protocol):
    """The sandboxes and models that the pool's work uses. `RunContext` implements this."""

    @property
    def jobs(self) -> int:
        """Return how many trials may run at once."""

    @property
    def reporter(self) -> Reporter:
        """Return where progress is shown."""

    @property
    def spent(self) -> Usage:
        """Return the usage of all model calls so far."""

    @property
    def stopped(self) -> str | None:
        """Return why no more model calls can be made, or None if they can."""

    @property
    def stopped_by_setup(self) -> bool:
        """Return whether a mistake in the user's setup, such as an invalid key, stopped the model calls."""

    def prepare(self) -> None:
        """Get ready for work. The pool calls this once, before its first job starts."""

    def cancel(self) -> None:
        """Make all running work end quickly."""


@frozen(eq=False)
class PoolJob:
    """A function to run on a worker thread, and the callback that receives its result."""

    work: Callable[[], Any]
    on_done: Callable[[Any], None]
    reservation: Reservation | None = None  # None for work that costs nothing


@define
class _JobQueue:
    """The jobs of one kind that are waiting, and how many of that kind are running."""

    max_running: int
    waiting: dict[PoolJob, None] = field(factory=dict)  # used as an ordered set
    running: int = 0


@frozen
class _EndedJob:
    """The result of a job, or the exception that it raised."""

    job_queue: _JobQueue
    job: PoolJob
    result: Any = None
    error: BaseException | None = None


class Pool:
    """Runs sandbox jobs and judge jobs on threads, each kind with its own limit. Use it in a `with` block.

    If a job raises an unexpected exception after the run has stopped, it is raised at the end of the block.
    That gives the caller time to save the results that it has.

    With `start_ahead`, more sandbox jobs start than there are job slots, so that their containers are ready
    when a slot becomes free. Such a job can no longer be withdrawn.
    """

    def __init__(
        self,
        resources: PoolResources,
        progress: ProgressCounter,
        *,
        start_ahead: bool = True,
        budget: BudgetScheduler | None = None,
    ) -> None:
        self.stopped: str | None = None  # why the pool stopped before all work was done
        self._resources = resources
        self._progress = progress
        self._budget = budget or BudgetScheduler()
        started_ahead = min(resources.jobs, _MAX_STARTED_AHEAD) if start_ahead else 0
        self._sandbox_jobs = _JobQueue(resources.jobs + started_ahead)
        self._judge_jobs = _JobQueue(resources.jobs)
        self._ended: queue.SimpleQueue[_EndedJob] = queue.SimpleQueue()
        self._prepared = False
        self._user_error: str | None = None  # set if a `UserError` was what stopped the run
        self._late_bugs: list[BaseException] = []  # unexpected exceptions that came after the stop
        self._closed = False
        self._close_lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, raised: BaseException | None, _traceback: object) -> None:
        with self._close_lock:
            self._closed = True
        while not self._ended.empty():
            error = self._ended.get().error
            if error and not isinstance(error, _EXPECTED_ERRORS):
                self._late_bugs.append(error)
        # Only one exception can be raised, so the others are logged.
        to_raise = self._late_bugs.pop(0) if self._late_bugs and raised is None else None
        for error in self._late_bugs:
            _log_bug(error)
        if to_raise:
            raise to_raise

    @property
    def is_stopping(self) -> bool:
        """Return whether the gateway has stopped, as when the budget is spent. No further job then starts."""
        return bool(self._resources.stopped)

    def add(
        self,
        work: Callable[[], T],
        on_done: Callable[[T], None],
        *,
        judging: bool = False,
        item: WorkItem | None = None,
    ) -> PoolJob:
        """Queue a job. A job with an `item` costs money, and starts only when the budget allows it."""
        job = PoolJob(work, on_done, self._budget.enqueue(item) if item else None)
        job_queue = self._judge_jobs if judging else self._sandbox_jobs
        job_queue.waiting[job] = None
        return job

    def withdraw(self, job: PoolJob) -> bool:
        """Remove a sandbox job from the queue. Return False if it has already started."""
        if job not in self._sandbox_jobs.waiting:
            return False
        del self._sandbox_jobs.waiting[job]
        if job.reservation:
            self._budget.withdraw(job.reservation)
        return True

    def run(self, feed: Iterable[object] = ()) -> None:
        """Run jobs until none is left or the run is stopped. After a stop, `stopped` holds the reason.

        Whenever no sandbox job is waiting, the next item of `feed` is taken, which may add more jobs. Raises
        `UserError` if a mistake in the user's setup stopped the run before anything was paid for.
        """
        resources = self._resources
        try:
            self._run_until_idle(iter(feed))
        except KeyboardInterrupt:
            self.stopped = INTERRUPTED
            self._cancel_and_collect()
        except BaseException:
            resources.cancel()
            raise
        finally:
            self._progress.show(resources.spent, final=True)
        spent = resources.spent
        has_paid = spent.tokens.total > 0 if spent.tokens else spent.requests > 0
        is_setup_mistake = resources.stopped_by_setup or self._user_error
        if is_setup_mistake and not has_paid and self.stopped != INTERRUPTED:
            raise UserError(self._user_error or resources.stopped)

    def _run_until_idle(self, feed: Iterator[object]) -> None:
        """Start jobs and handle their results, until nothing is running and nothing more can start."""
        while True:
            if not self.stopped:
                self._take_from_feed(feed)
                self._start_jobs(self._judge_jobs)
                self._start_jobs(self._sandbox_jobs)
            if not self._has_running_jobs():
                if not self.stopped and (self._judge_jobs.waiting or self._sandbox_jobs.waiting):
                    self.stopped = self._budget.explain_shortfall()
                return
            self._handle_next_result(timeout=_PROGRESS_INTERVAL_SECONDS)
            self._progress.show(self._resources.spent)

    def _take_from_feed(self, feed: Iterator[object]) -> None:
        """Advance the feed until a sandbox job is waiting, or the feed ends."""
        if not self._sandbox_jobs.waiting:
            for _ in feed:
                if self._sandbox_jobs.waiting:
                    break

    def _has_running_jobs(self) -> bool:
        return self._sandbox_jobs.running + self._judge_jobs.running > 0

    def _start_jobs(self, job_queue: _JobQueue) -> None:
        """Start as many waiting jobs as the queue's limit and the budget allow."""
        while job_queue.waiting and job_queue.running < job_queue.max_running:
            if self._resources.stopped:
                self.stopped = self._resources.stopped
                return
            position = self._budget.choose_next(job.reservation for job in job_queue.waiting)
            if position is None:
                return
            if not self._prepared:
                self._resources.prepare()
                self._prepared = True
            job = next(islice(job_queue.waiting, position, None))
            del job_queue.waiting[job]
            if job.reservation:
                self._budget.start(job.reservation)
            job_queue.running += 1
            # The thread is a daemon, so that a call that cannot be cancelled does not keep the process alive.
            threading.Thread(target=self._run_job, args=(job_queue, job), daemon=True).start()

    def _run_job(self, job_queue: _JobQueue, job: PoolJob) -> None:
        """Run a job on a worker thread, and pass its result or exception to the pool's thread."""
        try:
            with track_spend(job.reservation.ledger) if job.reservation else nullcontext():
                self._ended.put(_EndedJob(job_queue, job, result=job.work()))
        except BaseException as error:
            with self._close_lock:
                if not self._closed:
                    self._ended.put(_EndedJob(job_queue, job, error=error))
                elif not isinstance(error, _EXPECTED_ERRORS):
                    _log_bug(error)

    def _handle_next_result(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for a job to end, and run its callback or handle its exception."""
        try:
            ended = self._ended.get(timeout=timeout)
        except queue.Empty:
            return
        ended.job_queue.running -= 1
        if ended.job.reservation:
            self._budget.finish(ended.job.reservation, ended.result)
        if ended.error is None:
            ended.job.on_done(ended.result)
        else:
            self._handle_error(ended.error)

    def _handle_error(self, error: BaseException) -> None:
        """Stop the run because a job raised an exception. A bug is raised again."""
        if isinstance(error, RunStopped):
            # The running jobs are not cancelled, because their model calls may already be paid for.
            self.stopped = self.stopped or str(error)
        elif isinstance(error, _EXPECTED_ERRORS):
            log.debug("work ended with %r", error)
            if isinstance(error, UserError) and not self.stopped:
                self._user_error = str(error)
            self.stopped = self.stopped or _describe_error(error)
            self._resources.cancel()
        elif self.stopped:
            self._late_bugs.append(error)
        else:
            raise error

    def _cancel_and_collect(self) -> None:
        """Cancel the running jobs, and wait briefly for the results that they already have."""
        self._resources.cancel()
        deadline = time.monotonic() + _CANCEL_GRACE_SECONDS
        while self._has_running_jobs() and (seconds_left := deadline - time.monotonic()) > 0:
            self._handle_next_result(timeout=seconds_left)


def run_all(
    resources: PoolResources, functions: Iterable[Callable[[], T]]
) -> tuple[list[T | None], str | None]:
    """Run independent functions on a pool, each of which may use a sandbox.

    Returns their results in order, with None for each that did not finish. The second value is the reason why
    the pool stopped early, or None if all finished.
    """
    functions = list(functions)
    results: list[T | None] = [None] * len(functions)
    progress = ProgressCounter(len(functions), resources.reporter)

    def save_result(index: int, result: T) -> None:
        results[index] = result
        progress.counts.done += 1

    with Pool(resources, progress) as pool:
        for index, function in enumerate(functions):
            pool.add(function, partial(save_result, index))
        pool.run()
    return results, pool.stopped


def _log_bug(error: BaseException) -> None:
    """Log an unexpected error that cannot be raised, because the run is already stopping."""
    log.error("skilltrial hit another internal error while it was stopping: %r", error, exc_info=error)


def _describe_error(error: Exception) -> str:
    """Return an error's message. For an `OSError`, that is the file and the cause, without the number."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'this machine'}: {error.strerror}"
    return str(error)
