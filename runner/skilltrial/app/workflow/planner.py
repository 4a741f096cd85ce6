"""The first step of the workflow: decide which skills a change needs benchmarked, and plan their jobs."""

import shlex
from collections.abc import Mapping, Sequence

from skilltrial import sandboxes
from skilltrial.agents import selection
from skilltrial.app.planning import untested
from skilltrial.app.workflow import checkout
from skilltrial.app.workflow.event import WorkflowEvent
from skilltrial.app.workflow.plan import (
    JobSkill,
    ReviewedCommit,
    WorkflowPlan,
    group_for_budget,
    job_settings,
    split_into_jobs,
    with_budget_shares,
)
from skilltrial.errors import UserError
from skilltrial.reporter import Reporter
from skilltrial.settings import Settings
from skilltrial.sources import cases, subjects
from skilltrial.sources.branch import base_status, changes
from skilltrial.sources.git.bases import Base
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import Subject, versions

_NEEDS_A_SECRET = "It needs a secret, and a run for a fork or for Dependabot gets none."
_BASE_IS_GONE = (
    "Nothing was compared with a previous version, because the commit before this push no longer exists. "
    "This happens after a forced push. Run `skilltrial run --base REF` with a commit that you trust."
)


def make_plan(
    repo: Repository,
    event: WorkflowEvent,
    environ: Mapping[str, str],
    reporter: Reporter,
    *,
    gate: str,
    run_options: str,
    base_ref: str | None,
    everything: bool,
    cases_per_job: int,
    without_secrets: str = "fail",
    reviewed: ReviewedCommit | None = None,
) -> WorkflowPlan:
    """Fetch the base of the change, choose the skills to run, and divide them among jobs.

    Only changed skills are run, unless `everything` is set or there is no change to look at. The other
    keywords are the options of `skilltrial ci plan`.
    """
    head = repo.head()
    if head is None:
        raise UserError(f"{repo.root} has no commit. Check out the repository before this step.")
    if reviewed:  # Check this before reading skilltrial.toml, which must come from the reviewed commit.
        checkout.require_merge_of(repo, reviewed.pull, reviewed.commit)
        event = WorkflowEvent(name="pull_request", pull=reviewed.pull, pull_head=reviewed.commit)
    arguments = _split_options(run_options)
    settings = job_settings(repo, arguments, environ)
    if reviewed and not sandboxes.traits(settings.sandbox).isolated:
        raise UserError(
            f"--sandbox {settings.sandbox} would let the scripts of pull request {reviewed.pull} read "
            "the secrets. Use a sandbox with containers."
        )

    base_commit, stale_warning = checkout.find_base(repo, event, base_ref)
    base = _describe_base(base_commit or head, stale_warning, event, base_ref)
    checkout.fetch_history(repo, base.commit, reporter)
    status = base_status.check(repo, base)
    untested.announce_base(status, reporter)
    uncompared = []
    if base_commit is None and event.before and not checkout.is_null_commit(event.before):
        uncompared.append(_BASE_IS_GONE)
    if stale_warning:
        uncompared.append(stale_warning)

    all_skills = subjects.discover(repo)
    changed = changes.changed_subjects(repo, all_skills, base)
    only_changed = base_commit is not None and not everything and (event.is_a_change or bool(base_ref))
    unrun = untested.rows_for_repository(
        repo, all_skills, changed, status, reporter, only_changed=only_changed
    )
    to_run, skipped, without_cases = [], [], []
    for skill in all_skills:
        if only_changed and skill.path not in changed:
            continue
        case_count = cases.count(repo, skill)
        if not case_count:
            if skill.needs_cases and skill.path in changed and all(skill.key != row.key for row in unrun):
                without_cases.append(skill.key)
            continue
        model_error = _missing_model_error(repo, skill, all_skills, settings, environ)
        if model_error is None:
            former_key = _former_key(repo, skill, base)
            to_run.append(JobSkill(skill.name, skill.path, skill.key, case_count, former_key))
        elif not event.withholds_secrets:
            raise model_error
        elif skill.path in changed or base_commit is None:
            skipped.append(skill.key)
            unrun.append(untested.unrun_skill(skill, _NEEDS_A_SECRET))
        else:
            reporter.say(f"{skill.key} has not changed, and is left out. {_NEEDS_A_SECRET}")
    if not to_run and len(unrun) == len(skipped):  # No job and no other row would report a bad base.
        unrun += untested.unreliable_base_rows(status)

    if settings.budget is None:
        jobs = split_into_jobs(to_run, cases_per_job)
    else:
        jobs = group_for_budget(to_run, cases_per_job, settings.budget)
    return WorkflowPlan(
        commit=head,
        base=base.commit,
        gate=gate,
        options=arguments,
        jobs=with_budget_shares(jobs),
        skipped=tuple(skipped),
        without_cases=tuple(without_cases),
        base_name=base.ref,
        base_is_target=base.is_target,
        behind=status.behind,
        uncompared=tuple(uncompared),
        unrun=tuple(unrun),
        without_secrets=without_secrets,
        reviewed=reviewed,
        budget=settings.budget,
    )


def _split_options(run_options: str) -> tuple[str, ...]:
    """Split the value of --options into arguments, as a shell would."""
    try:
        return tuple(shlex.split(run_options))
    except ValueError as error:
        raise UserError(f"--options: {str(error).lower()}. Quote the options as for a shell.") from None


def _describe_base(
    commit: str, stale_warning: str | None, event: WorkflowEvent, base_ref: str | None
) -> Base:
    """Return the base, with a name to show and with whether the change will be merged into it."""
    target_branch = event.target if event.before is None else None
    name = base_ref or target_branch or commit[:12]
    # Any other ref that the user names is only a version to compare with.
    is_target = base_ref is None or base_ref.removeprefix("origin/") in (event.target, "main", "master")
    return Base(name, commit, is_target, stale_warning)


def _missing_model_error(
    repo: Repository,
    skill: Subject,
    all_skills: Sequence[Subject],
    settings: Settings,
    environ: Mapping[str, str],
) -> UserError | None:
    """Return the error that a run of this skill would raise for a missing model or key, or None.

    The skill's cases are loaded only if the judge is unavailable, to see whether any of them needs it.
    """
    try:
        selection.select_models(settings, environ, needs_judge=False)
    except UserError as agent_error:
        return agent_error
    try:
        selection.select_models(settings, environ, needs_judge=True)
    except UserError as judge_error:
        if any(case.needs_judge for case in cases.read(repo, skill, all_skills).cases):
            return judge_error
    return None


def _former_key(repo: Repository, skill: Subject, base: Base) -> str | None:
    """Return the skill's report key on the base, if it was different there."""
    try:
        return versions.previous(repo, skill, base).former_key
    except UserError:
        return None  # The skill's own job will report this error.
