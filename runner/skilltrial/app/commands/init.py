"""`init`: write cases for skills and instruction files."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from attrs import evolve

from skilltrial.app.commands.run import run
from skilltrial.app.request import CommandRequest
from skilltrial.authoring import start
from skilltrial.authoring.report import CostEstimate, InitEstimate, InitReport, SkillEstimate
from skilltrial.engine.author.selection import has_author
from skilltrial.engine.estimate import DryRun
from skilltrial.errors import SandboxError, UserError
from skilltrial.reporter import SILENT
from skilltrial.sources import cases, subjects
from skilltrial.sources.subjects import Subject
from skilltrial_core.text import join_names

DEFAULT_CASES = 12


def init(
    request: CommandRequest,
    names: Sequence[str],
    *,
    wanted: int | None = None,
    on_repository: bool | None = None,
    show_estimate: Callable[[InitEstimate], None] = lambda estimate: None,
) -> InitReport | InitEstimate:
    """Have the author write cases for the named subjects, or for every skill that has none.

    With no author, or if no case is `wanted`, each gets the starter case. `show_estimate` is called before
    anything is spent on a whole repository.
    """
    repo, settings = request.repo, request.settings
    all_subjects = subjects.discover(repo)
    is_drafting = wanted != 0 and has_author(settings, os.environ)
    chosen = request.select_skills(all_subjects, names)
    chosen = chosen or _without_cases(request, all_subjects, starter_counts=not is_drafting)
    if chosen and is_drafting:
        from skilltrial.app.drafting.batch import DraftingOptions, draft_all

        options = DraftingOptions(
            cases=wanted or DEFAULT_CASES,
            whole_repository=not names,
            on_repository=on_repository,
            show_estimate=show_estimate,
        )
        outcome = draft_all(request, chosen, all_subjects, options)
        if isinstance(outcome, InitEstimate) or outcome.interrupted or not outcome.cases:
            return outcome
        request = evolve(request, optional_repo=evolve(repo))  # This copy lists the files again.
        _warn_of_ignored_files(request, outcome.cases)
        return _with_next_run(request, outcome)
    if chosen and wanted:
        raise UserError(
            "--cases needs an author. Set ANTHROPIC_API_KEY, or pass --author-model SmolLM3-3B to use a "
            "local model, or leave out --cases to get a starter case."
        )
    if settings.dry_run:
        return InitEstimate(
            skills=tuple(SkillEstimate(skill=each.name, path=each.path, cases=1) for each in chosen)
        )
    return InitReport.of([start.write_starter(repo, subject) for subject in chosen])


def init_from_session(request: CommandRequest, name: str, session: Path) -> InitReport:
    """Write one case from a session file."""
    subject = request.select_skill(subjects.discover(request.repo), name)
    return InitReport.of([start.write_session(request.repo, subject, session)])


def init_dockerfiles(request: CommandRequest, names: Sequence[str]) -> InitReport:
    """Write only the Dockerfiles of the named subjects."""
    chosen = request.select_skills(subjects.discover(request.repo), names)
    return InitReport.of([start.write_dockerfile(request.repo, subject) for subject in chosen])


def _without_cases(
    request: CommandRequest, all_subjects: Sequence[Subject], *, starter_counts: bool
) -> list[Subject]:
    """Return the skills that have no case, or only refused ones. An unedited starter case may not count."""
    skills = [subject for subject in all_subjects if subject.needs_cases]
    if not skills:
        raise UserError(
            f"{request.repo.root} has no skill. To write cases for an instruction file, name it, as in "
            "`skilltrial init CLAUDE.md`."
        )
    chosen = []
    for skill in skills:
        total, refused = cases.count_with_refusals(request.repo, skill)
        starters = 0 if starter_counts else len(start.unedited_starters(request.repo, skill))
        if total <= len(refused) + starters:
            chosen.append(skill)
    if not chosen:
        request.reporter.say("Every skill has cases already. To add more, name a skill.")
    return chosen


def _warn_of_ignored_files(request: CommandRequest, folders: Sequence[str]) -> None:
    """Warn of each file in these folders that git ignores, because a case would lack it in another clone."""
    repo = request.repo
    paths = (path for folder in folders for path in repo.disk.under(folder))
    if ignored := [path for path in paths if not repo.layout.view.file_info(path)]:
        request.reporter.warn(f"Git ignores {join_names(ignored, 3)}. Add each with `git add --force`.")


def _with_next_run(request: CommandRequest, report: InitReport) -> InitReport:
    """Return the report with the estimate of `run` for each skill that got cases."""
    settings = evolve(request.settings, dry_run=True, budget=None, fresh=False)
    dry_request = evolve(request, settings=settings, reporter=SILENT, folder=request.repo.root)
    try:
        plan = run(dry_request, [f"./{skill.path}" for skill in report.skills if skill.kept], keep_going=True)
    except (UserError, SandboxError) as error:
        request.reporter.warn(f"`skilltrial run` cannot start yet: {error}")
        return report
    assert isinstance(plan, DryRun)
    for unrun in plan.unrun:
        request.reporter.warn(f"`skilltrial run` cannot run {unrun.skill} yet: {unrun.reason}")
    costs = {
        each.path: CostEstimate(
            runs=each.trials_to_run, cost_usd_low=each.cost_usd_low, cost_usd_high=each.cost_usd_high
        )
        for each in plan.skills
    }
    skills = tuple(evolve(skill, next_run=costs.get(skill.path)) for skill in report.skills)
    return evolve(report, skills=skills)
