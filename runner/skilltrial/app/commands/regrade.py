"""`regrade`: grade the trials of each skill's last run again, with the current checks and judge."""

import os
from collections.abc import Sequence

from attrs import evolve, frozen

from skilltrial import sandboxes
from skilltrial.app import indexing
from skilltrial.app.request import CommandRequest
from skilltrial.app.run_results import RunResults
from skilltrial.app.running import open_store
from skilltrial.engine.context import RunContext
from skilltrial.engine.plan import Experiment
from skilltrial.engine.regrade import (
    execute_regrade,
    keep_regradable_cases,
    plan_regrade,
    reopen_skipped_trials,
)
from skilltrial.engine.store import Store
from skilltrial.errors import UserError
from skilltrial.models import providers
from skilltrial.models.providers import user_prices
from skilltrial.models.providers.access import ModelAccess
from skilltrial.reports.folder import BUNDLE, ReportFolder, load_document
from skilltrial.review import labels
from skilltrial.settings import Settings
from skilltrial.sources import cases, subjects
from skilltrial.sources.subjects import Subject
from skilltrial_core.analysis import agreement
from skilltrial_core.records.bundle import Bundle


@frozen
class _PlannedRegrade:
    """What is needed to regrade one skill."""

    skill: Subject
    last_run: Bundle
    experiment: Experiment
    judge: ModelAccess | None


def regrade(request: CommandRequest, names: Sequence[str]) -> RunResults:
    """Regrade the named skills, or all that have a report, and replace their reports. No agent is run."""
    repo, settings, reporter = request.repo, request.settings, request.reporter
    store, reports = open_store(request), ReportFolder(request.reports_folder)
    all_skills = subjects.discover(repo)
    skills = request.select_skills(all_skills, names) or [
        skill for skill in all_skills if reports.path(skill.key, BUNDLE).exists() and cases.count(repo, skill)
    ]
    if not skills:
        raise UserError(f"{reports.folder} holds no run to regrade. Run `skilltrial run` first.")
    # Plan every skill before regrading the first, so that an error costs nothing.
    plans = [_plan(request, store, reports, skill, all_skills) for skill in skills]
    with_index = reports.has_index()
    reports.require_run_writable((skill.key for skill in skills), index=with_index)
    reports.create()

    results = []
    for plan in plans:
        skill_settings = evolve(settings, image=settings.image or plan.last_run.setup.image)
        with RunContext.open(skill_settings, store, reporter, judge_access=plan.judge) as context:
            bundle = execute_regrade(context, plan.experiment, plan.last_run)
        bundle = agreement.with_former_judgements(plan.last_run, bundle)
        bundle = labels.attach_to_bundle(repo, plan.skill, bundle, reporter)
        # These trials are in the history already.
        results.append(reports.publish(reopen_skipped_trials(bundle), add_to_history=False))
        if settings.budget is not None:  # The next skill gets what is left.
            settings = evolve(settings, budget=max(0.0, settings.budget - (context.spent.cost_usd or 0.0)))
    if with_index:
        indexing.refresh_leaderboard(reports, repo, all_skills, reporter.warn)
    return RunResults(results, settings.gate, pages=[reports.path(skill.key, ".html") for skill in skills])


def _plan(
    request: CommandRequest,
    store: Store,
    reports: ReportFolder,
    skill: Subject,
    all_skills: Sequence[Subject],
) -> _PlannedRegrade:
    """Load the skill's last run and its current cases, and plan the regrading."""
    repo, settings = request.repo, request.settings
    path = reports.path(skill.key, BUNDLE)
    if not path.exists():
        raise UserError(f"{path}: there is no run to regrade. Run `skilltrial run {skill.name}` first.")
    bundle = load_document(path, Bundle)
    files = skill.load_files(repo)
    if bundle.path != skill.path and any(other.path == bundle.path for other in all_skills):
        raise UserError(
            f"{path}: this is a run of {bundle.path}, which is another skill. "
            f"Run `skilltrial run {skill.path}` first."
        )
    current_cases = cases.load(repo, skill, all_skills)
    bundle = evolve(bundle, path=skill.path, key=skill.key)  # The skill may have been moved since.
    bundle = keep_regradable_cases(bundle, current_cases, store, settings)
    experiment = plan_regrade(bundle, current_cases, files, store, settings)
    if settings.image and settings.image != bundle.setup.image:
        note = (
            f"The trials were regraded in the image {settings.image}, "
            f"but the agent ran in {bundle.setup.image}."
        )
        experiment = experiment.with_messages(notes=[note])
    _require_consent_to_no_container(bundle, settings)
    judge = _choose_judge(bundle, settings) if experiment.needs_judge else None
    return _PlannedRegrade(skill, bundle, experiment, judge)


def _require_consent_to_no_container(bundle: Bundle, settings: Settings) -> None:
    """Raise `UserError` if the run had no containers, unless the user names the same sandbox again."""
    sandbox = bundle.setup.sandbox
    if sandbox in sandboxes.NAMES and not sandboxes.traits(sandbox).isolated and settings.sandbox != sandbox:
        raise UserError(
            f"{bundle.path} was run without containers. "
            f"To regrade it in the same way, pass --sandbox {sandbox}."
        )


def _choose_judge(bundle: Bundle, settings: Settings) -> ModelAccess | None:
    """Return the model of --judge-model, or else the judge of the last run."""
    judge = providers.judge_access(settings.judge_model or bundle.setup.judge, os.environ)
    return user_prices.with_user_price(settings.price, judge, settings.judge_model)
