"""The plan of a CI run, and how its skills are divided among matrix jobs. `planner.py` makes the plan."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from attrs import evolve, frozen

from skilltrial.app import configuration
from skilltrial.app.options import RUN_OPTIONS
from skilltrial.errors import UserError
from skilltrial.settings import Settings
from skilltrial.sources.repository import Repository
from skilltrial.tree import digest_of
from skilltrial_core.records import codec
from skilltrial_core.records.results import UnrunSkill

MAX_JOBS = 256  # GitHub's limit for a matrix
# Jobs cannot pass unspent money to each other, and each may exceed its share by the calls in progress. So a
# budget is divided only among as many jobs as can get this many dollars each.
_MIN_DOLLARS_PER_JOB = 5
_OPTIONS_SET_BY_THE_WORKFLOW = ("base", "changed", "dry-run", "gate", "out", "shard", "store")


@frozen
class WorkflowFolders:
    """The paths below --dir.

    The workflow caches `history` and `store`, passes `jobs` from one job to the next, and uploads `reports`.
    """

    root: Path

    @property
    def plan(self) -> Path:
        """Return the file that holds the plan."""
        return self.root / "jobs" / "plan.json"

    @property
    def history(self) -> Path:
        """Return the folder that keeps the skills' histories between workflow runs."""
        return self.root / "history"

    @property
    def store(self) -> Path:
        """Return the folder of the trial store."""
        return self.root / "store"

    @property
    def reports(self) -> Path:
        """Return the folder of the merged reports."""
        return self.root / "reports"

    def job(self, number: int) -> Path:
        """Return the reports folder of one job. Jobs count from 1."""
        return self.root / "jobs" / str(number)


@frozen
class JobSkill:
    """A skill that a job runs."""

    skill: str  # its name
    path: str
    key: str  # the name of its report files
    cases: int
    former_key: str | None = None  # its key on the base, if it has been moved since


@frozen
class MatrixJob:
    """One job of the matrix. It runs one or more skills, or one shard of a large skill."""

    members: tuple[JobSkill, ...]
    shard: str | None = None  # such as "2/4"
    share: float = 1.0  # its fraction of the run's budget
    group: str | None = None  # It names the cached store, if that is shared by a fixed group of skills.


@frozen
class ReviewedCommit:
    """A pull request that a maintainer runs with secrets, and its commit that the maintainer reviewed."""

    pull: int
    commit: str


@frozen(kw_only=True)
class WorkflowPlan:
    """What `skilltrial ci plan` decided. The later steps of the workflow read it."""

    format: int = 1
    commit: str
    base: str  # the commit that `previous` comes from
    gate: str
    options: tuple[str, ...] = ()  # more arguments for `run`
    jobs: tuple[MatrixJob, ...] = ()
    skipped: tuple[str, ...] = ()  # the keys of those skills in `unrun` that only miss a secret
    without_cases: tuple[str, ...] = ()  # the keys of changed skills that have no cases
    base_name: str | None = None  # the branch or ref that `base` was taken from
    base_is_target: bool = False  # True if the change will be merged into the base
    behind: int = 0  # how many commits of the base are missing from `commit`
    uncompared: tuple[str, ...] = ()  # reasons why no skill can be compared with the base
    unrun: tuple[UnrunSkill, ...] = ()  # skills that need testing, and that no job can test
    without_secrets: str = "fail"  # what the check does about the skipped skills: fail, queue or pass
    reviewed: ReviewedCommit | None = None
    budget: float | None = None  # in dollars, for all jobs together

    @property
    def digest(self) -> str:
        """Return a hash of the whole plan, which identifies it."""
        return digest_of(codec.to_data(self))


def split_into_jobs(
    skills: Sequence[JobSkill], cases_per_job: int, max_jobs: int = MAX_JOBS
) -> tuple[MatrixJob, ...]:
    """Return a job for each skill, or for each shard of a skill with more than `cases_per_job` cases.

    To stay within `max_jobs`, the shards are made larger. If that is not enough, skills share jobs.
    """
    if len(skills) > max_jobs:
        return tuple(MatrixJob(tuple(skills[first::max_jobs])) for first in range(max_jobs))
    while sum(math.ceil(skill.cases / cases_per_job) for skill in skills) > max_jobs:
        cases_per_job *= 2
    jobs = []
    for skill in skills:
        shards = math.ceil(skill.cases / cases_per_job)
        for number in range(1, shards + 1):
            jobs.append(MatrixJob((skill,), f"{number}/{shards}" if shards > 1 else None))
    return tuple(jobs)


def group_for_budget(skills: Sequence[JobSkill], cases_per_job: int, budget: float) -> tuple[MatrixJob, ...]:
    """Divide the skills among few enough jobs that each job gets a useful share of the budget.

    A skill's group depends only on its key and the budget, so every run finds its trials in the same store.
    A large skill still gets jobs of its own, if the budget allows more than one job.
    """
    group_count = max(1, min(int(budget // _MIN_DOLLARS_PER_JOB), MAX_JOBS // 2))
    large = []
    groups: defaultdict[int, list[JobSkill]] = defaultdict(list)
    for skill in skills:
        if group_count > 1 and skill.cases > cases_per_job:
            large.append(skill)
        else:
            groups[int(digest_of(skill.key), 16) % group_count + 1].append(skill)
    shared = (MatrixJob(tuple(groups[number]), group=f"{number}/{group_count}") for number in sorted(groups))
    return (*shared, *split_into_jobs(large, cases_per_job, max_jobs=group_count))


def with_budget_shares(jobs: Sequence[MatrixJob]) -> tuple[MatrixJob, ...]:
    """Give each job a share of the budget in proportion to the cases that it runs."""
    total = sum(map(_case_count, jobs))
    return tuple(evolve(job, share=_case_count(job) / total) for job in jobs)


def _case_count(job: MatrixJob) -> int:
    """Return how many cases a job runs. Shard I of N runs case I, and every Nth case after it."""
    number, shards = map(int, (job.shard or "1/1").split("/"))
    all_cases = sum(skill.cases for skill in job.members)
    return len(range(number - 1, all_cases, shards))


def job_matrix(plan: WorkflowPlan) -> dict[str, list[dict[str, object]]]:
    """Return the `strategy.matrix` of the GitHub workflow, with each job's number, name and cache keys.

    A job looks up its skills in the plan by its number, so no path or name has to pass through a shell.
    """
    rows: list[dict[str, object]] = []
    for number, job in enumerate(plan.jobs, 1):
        first, *others = job.members
        name = first.key
        if job.shard:
            name += f" {job.shard}"
        elif others:
            name += f" and {len(others)} more"
        store = digest_of(None, job.group) if job.group else digest_of(first.key, job.shard)
        former_store = digest_of(first.former_key or first.key, job.shard)
        rows.append({"job": number, "name": name, "store": store[:16], "former_store": former_store[:16]})
    return {"include": rows}


def job_settings(
    repo: Repository, arguments: Sequence[str], environ: Mapping[str, str], **from_workflow: object
) -> Settings:
    """Return a job's settings, from the user's arguments for `run` and the options that the workflow sets.

    The planning step calls this too, so that a mistake in the arguments fails that step and not every job.
    """
    allowed = [name for name in RUN_OPTIONS if name not in _OPTIONS_SET_BY_THE_WORKFLOW]
    try:
        given = configuration.parse_arguments(arguments, allowed)
    except UserError as error:
        reserved = ", ".join(f"--{name}" for name in _OPTIONS_SET_BY_THE_WORKFLOW)
        raise UserError(f"--options: {error} You can give any option of `run` except {reserved}.") from None
    return configuration.resolve_settings(
        given | configuration.parse_keywords(from_workflow), environ, repo.root
    )
