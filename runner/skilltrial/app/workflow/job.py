"""The second step of the workflow: run the skills of one matrix job, into a folder of its own."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from attrs import evolve, frozen

from skilltrial.app.commands import run as run_command
from skilltrial.app.request import CommandRequest
from skilltrial.app.run_results import RunResults
from skilltrial.app.workflow import checkout
from skilltrial.app.workflow.plan import JobSkill, WorkflowFolders, WorkflowPlan, job_settings
from skilltrial.engine.store import Store
from skilltrial.errors import ExitCode, RunStopped, SandboxError, UserError
from skilltrial.files import write_atomically
from skilltrial.reporter import Reporter
from skilltrial.reports import ownership
from skilltrial.reports.folder import BUNDLE, HISTORY, ReportFolder
from skilltrial.sources.git.bases import Base
from skilltrial.sources.repository import Repository
from skilltrial.text import one_line
from skilltrial_core.records import codec
from skilltrial_core.records.results import UnrunSkill
from skilltrial_core.text import plural

STAMP_FILE = "job.json"


@frozen(kw_only=True)
class JobStamp:
    """Records which plan a job's folder was made for.

    The last step ignores a folder that an earlier attempt of the workflow made for another plan.
    """

    format: int = 1
    plan: str  # the plan's digest
    retired: tuple[str, ...] = ()  # the keys whose history was moved to the new key of a renamed skill


def run(
    repo: Repository,
    folders: WorkflowFolders,
    plan: WorkflowPlan,
    number: int,
    reporter: Reporter,
    show: Callable[[RunResults], None],
) -> int:
    """Run the job with this number, pass its results to `show`, and return its exit status."""
    if not 1 <= number <= len(plan.jobs):
        raise UserError(f"{folders.plan} has no job {number}. It has {plural(len(plan.jobs), 'job')}.")
    if repo.head() != plan.commit:
        raise UserError(
            f"{folders.plan} is for commit {plan.commit[:12]}, which is not checked out. "
            "Check out that commit, or run `skilltrial ci plan` again."
        )
    job, out = plan.jobs[number - 1], ReportFolder(folders.job(number))
    _clear(out.folder)
    write_atomically(out.folder / STAMP_FILE, codec.dumps(JobStamp(plan=plan.digest)))
    # Copy every skill's history, because only `run` knows the earlier key of a renamed skill.
    copied_keys = ReportFolder(folders.history).history_keys()
    for key in copied_keys:
        shutil.copyfile(folders.history / f"{key}{HISTORY}", out.path(key, HISTORY))

    settings = job_settings(
        repo,
        plan.options,
        os.environ,
        gate=plan.gate,
        base=plan.base,
        out=out.folder,
        store=folders.store,
        shard=job.shard,
    )
    if run_budget := _run_budget(repo, plan):
        settings = evolve(settings, budget=run_budget * job.share)
        reporter.say(f"This job may spend ${settings.budget:g} of the run's ${run_budget:g}.")
    repo = evolve(repo, base_ref=plan.base)
    try:
        status = _run_skills(CommandRequest(settings, reporter, repo.root, repo), plan, job.members, show)
    finally:
        retired = tuple(key for key in copied_keys if not out.path(key, HISTORY).exists())
        write_atomically(out.folder / STAMP_FILE, codec.dumps(JobStamp(plan=plan.digest, retired=retired)))
        for key in set(copied_keys) - {skill.key for skill in job.members}:
            out.path(key, HISTORY).unlink(missing_ok=True)
    _remove_expired_trials(Store(folders.store, settings.max_age))
    return status


def _run_budget(repo: Repository, plan: WorkflowPlan) -> float | None:
    """Return the budget of all jobs together, or None if there is no limit.

    The environment may set a budget for this step and not for the planning step, or the reverse. The lower
    of the two applies.
    """
    budget_of_this_step = job_settings(repo, plan.options, os.environ).budget
    return min((budget for budget in (plan.budget, budget_of_this_step) if budget), default=None)


def _clear(folder: Path) -> None:
    """Delete the files that an earlier attempt of the job wrote. Refuse if the folder holds any other."""
    files = [path for path in folder.glob("*") if not path.name.startswith(".")]
    ownership.require_writable(files, option="--dir")
    for path in files:
        path.unlink()


def _run_skills(
    request: CommandRequest,
    plan: WorkflowPlan,
    skills: Sequence[JobSkill],
    show: Callable[[RunResults], None],
) -> ExitCode:
    """Run the skills in one batch, so that they share the budget and a broken one does not stop the others.

    If the whole batch fails, save the error for each skill, so that the last step can report it.
    """
    try:
        checkout.fetch_history(request.repo, plan.base, request.reporter)
        checkout.fetch_pinned_commits(request.repo, [skill.path for skill in skills])
        base = Base(plan.base_name or plan.base, plan.base, plan.base_is_target)
        paths = [str(request.repo.root / skill.path) for skill in skills]
        in_other_jobs = {skill for job in plan.jobs for skill in job.members} - set(skills)
        results = run_command.run(
            request, paths, base, keep_going=len(skills) > 1, skills_elsewhere=len(in_other_jobs)
        )
        assert isinstance(results, RunResults)  # A job is never a dry run.
        show(results)
        return ExitCode(results.exit_status)
    except (UserError, SandboxError, RunStopped, OSError) as error:
        reports = ReportFolder(request.reports_folder)
        for skill in skills:
            if not reports.path(skill.key, BUNDLE).exists():
                reports.write_unrun(UnrunSkill(skill.skill, skill.path, skill.key, str(error)))
        request.reporter.say(f"error: {one_line(str(error))}")
        return ExitCode.INCONCLUSIVE if isinstance(error, RunStopped) else ExitCode.USAGE


def _remove_expired_trials(store: Store) -> None:
    """Delete expired trials. The workflow caches the store after every run, so they would never go away."""
    if expired := [entry for entry in store.entries() if store.is_expired(entry.age)]:
        store.remove(expired)
