"""Plan the experiment of one skill, and the run of several."""

import os
from collections.abc import Sequence

from attrs import evolve

from skilltrial.agents import selection
from skilltrial.app.planning import loading, part_edits, previous_arm, untested
from skilltrial.case import Case, SubjectFiles
from skilltrial.engine import plan, preflight
from skilltrial.engine.plan import Experiment, GitInfo, RunPlan
from skilltrial.errors import UserError
from skilltrial.reporter import SILENT, Reporter
from skilltrial.settings import Settings
from skilltrial.sources import cases
from skilltrial.sources.branch import base_companions, base_status, changes
from skilltrial.sources.branch.base_status import BaseStatus
from skilltrial.sources.cases import locations, unread
from skilltrial.sources.git.bases import Base
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import Subject, git_state, versions
from skilltrial_core.analysis import refusals
from skilltrial_core.records.refusals import RefusedCase
from skilltrial_core.records.results import UnrunSkill


class NoRunnableCases(UserError):
    """A skill has cases, but they cannot be run as written. `run` reports it as not run, and exits 3."""


def plan_against_none(
    repo: Repository,
    skill: Subject,
    all_skills: Sequence[Subject],
    settings: Settings,
    agent_names: Sequence[str] | None = None,
) -> Experiment:
    """Load a skill's cases, and plan an experiment with the arms `new` and `none`.

    A case is refused if one of the agents in `agent_names` cannot run it. By default, that is the agent that
    the settings choose.
    """
    loaded = cases.read_or_raise(repo, skill, all_skills)
    if not loaded.cases and not loaded.refused:
        raise UserError(f"{skill.path} has no cases. Run `skilltrial init {skill.name}` to add one.")
    files = skill.load_files(repo)
    runnable, refused = split_cases(
        skill.path, loaded.cases, loaded.refused, settings, agent_names, files=files
    )
    experiment = plan.plan_against_none(
        files, runnable, settings, name=skill.name, path=skill.path, key=skill.key
    )
    _refuse_lfs_pointers(experiment)
    experiment = experiment.with_messages(notes=skill.warnings, warnings=unread.for_subject(repo, skill))
    case_selection = evolve(experiment.selection, refused=tuple(refused))
    return evolve(experiment, selection=case_selection, git=GitInfo(commit=repo.head()))


def split_cases(
    owner: str,
    loaded: Sequence[Case],
    already_refused: Sequence[RefusedCase],
    settings: Settings,
    agent_names: Sequence[str] | None = None,
    *,
    files: SubjectFiles | None = None,
) -> tuple[list[Case], list[RefusedCase]]:
    """Return the cases that the agents can run, and the refusals that a report must name.

    Raise if every case is refused, or one that --case names. `owner` is the skill or suite, for the message.
    `files` are those of the subject.
    """
    if agent_names is None:
        agent_names = [selection.agent_name(settings, os.environ)]
    runnable, unsupported = preflight.split_by_agent_support(loaded, agent_names)
    refused = [*already_refused, *unsupported]
    if files and files.workspace_files:
        runnable, unread_in = _split_by_reading(files, runnable, agent_names)
        refused += unread_in
    if settings.case:  # With --case, only the refusal of a named case matters, and it is an error.
        not_runnable = set(settings.case) - {case.name for case in runnable}
        refused = [case for case in refused if case.name in not_runnable]
        if refused:
            raise UserError(refusals.describe_refusals(refused)[0])
    if refused and not runnable:
        raise NoRunnableCases(_all_refused_message(owner, refused))
    return runnable, refused


def _split_by_reading(
    files: SubjectFiles, all_cases: Sequence[Case], agent_names: Sequence[str]
) -> tuple[list[Case], list[RefusedCase]]:
    """Return the cases in which every agent reads an instruction file, and a refusal for each other case.

    Raise `UserError` if an agent reads none of the file's names.
    """
    from skilltrial.engine import instruction_checks

    refused: dict[str, RefusedCase] = {}
    for agent in agent_names:
        instruction_checks.require_agent_reads(files, agent)
        for case in all_cases:
            if refusal := instruction_checks.case_refusal(files, case, agent):
                refused.setdefault(case.name, refusal)
    return [case for case in all_cases if case.name not in refused], list(refused.values())


def _all_refused_message(owner: str, refused: Sequence[RefusedCase]) -> str:
    """Say that every case of a skill or suite is refused, and give the first reason."""
    first_reason, *other_reasons = refusals.describe_refusals(refused)
    if len(refused) == 1:
        message = f"The only case of {owner} is refused, so nothing was measured. {first_reason}"
    else:
        message = f"All {len(refused)} cases of {owner} are refused, so nothing was measured. {first_reason}"
    if other_reasons:
        message += " Run `skilltrial check` to see the other reasons."
    return message


def _refuse_lfs_pointers(experiment: Experiment) -> None:
    """Raise if the trials would get a Git LFS pointer in place of a file of the skill or of a case."""
    files = experiment.skill_versions[0]
    entries = (entry for entry in files.tree.entries if versions.is_lfs_pointer(entry.data))
    pointers = [f"{entry.path} of the {files.kind.noun}" for entry in entries]
    for case in experiment.cases:
        pointers += [f"{path} of {case.name}" for path in preflight.lfs_pointers(case)]
    if pointers:
        raise NoRunnableCases(
            f"{pointers[0]} is a Git LFS pointer and not the file itself, so nothing was measured. "
            "Run `git lfs pull`, or set `lfs: true` in the workflow."
        )


def plan_with_previous(
    repo: Repository,
    skill: Subject,
    all_skills: Sequence[Subject],
    settings: Settings,
    status: BaseStatus,
    agent_names: Sequence[str] | None = None,
) -> Experiment | UnrunSkill:
    """Plan `new` and `none`, and add `previous` if the skill or what it uses differs from the base.

    Return an `UnrunSkill` if the state of the checkout, such as a merge conflict, prevents a run.
    """
    mirrors = locations.folders_in_tests(repo, skill)
    own_paths = git_state.with_link_targets(repo, [*skill.own_paths, *mirrors])
    if reason := git_state.find_blocker(repo, own_paths):
        return untested.unrun_skill(skill, reason)
    experiment = plan_against_none(repo, skill, all_skills, settings, agent_names)
    companions = base_companions.used_by_cases(repo, skill, all_skills, experiment.cases)
    used_paths = git_state.with_link_targets(
        repo, [*(companion.path for companion in companions), *(case.origin for case in experiment.cases)]
    )
    if reason := git_state.find_blocker(repo, used_paths):
        return untested.unrun_skill(skill, reason)
    experiment = experiment.with_messages(warnings=git_state.submodule_warnings(repo, own_paths | used_paths))
    return previous_arm.add_previous_arm(experiment, repo, skill, all_skills, status)


def require_plan_with_previous(
    repo: Repository,
    skill: Subject,
    all_skills: Sequence[Subject],
    settings: Settings,
    agent_names: Sequence[str] | None = None,
) -> Experiment:
    """Plan one skill as `plan_with_previous` does, but raise `UserError` if it cannot be run."""
    status = base_status.check(repo, repo.base(settings.base))
    planned = plan_with_previous(repo, skill, all_skills, settings, status, agent_names)
    if isinstance(planned, UnrunSkill):
        raise UserError(planned.reason)
    return planned


def why_no_previous_arm(experiment: Experiment) -> str:
    """Return a message that says why `plan_with_previous` added no `previous` arm."""
    if experiment.messages.uncompared:
        return " ".join(experiment.messages.uncompared)
    state = "new" if experiment.git.new_skill else "unchanged"
    noun = experiment.skill_versions[0].kind.noun
    return f"The {noun} is {state}. To compare it with another version, pass --base."


def plan_run(
    repo: Repository,
    all_skills: Sequence[Subject],
    chosen: Sequence[Subject],
    settings: Settings,
    reporter: Reporter = SILENT,
    base: Base | None = None,
    *,
    keep_going: bool = False,
) -> RunPlan:
    """Plan a run of the chosen skills. If none is chosen, plan every skill that has cases.

    An error in a chosen skill is raised. With `keep_going`, or if none is chosen, the skill is listed as not
    run instead, and the others are still planned.
    """
    status = base_status.check(repo, base or repo.base(settings.base))
    skills, unrun = _skills_to_run(repo, all_skills, chosen, settings, status, reporter)
    # With --case and several skills, each skill runs those of the named cases that it has.
    splits_cases = bool(settings.case and skills) and len(chosen) != 1
    unmatched_cases = set(settings.case) if splits_cases else set()
    experiments = []
    for skill in skills:
        try:
            skill_settings = settings
            if splits_cases:
                names = {case.name for case in cases.load(repo, skill, all_skills)}
                skill_settings = evolve(settings, case=tuple(name for name in settings.case if name in names))
                unmatched_cases -= names
                if not skill_settings.case:
                    continue
            planned = plan_with_previous(repo, skill, all_skills, skill_settings, status)
            if isinstance(planned, UnrunSkill):
                unrun.append(planned)
            else:
                planned = part_edits.add_part_edits(planned, settings, tests_loading=True)
                planned = loading.add_loading_plan(planned, repo, skill, all_skills, skill_settings)
                experiments.append(plan.apply_run_options(planned, settings))
        except UserError as error:
            if chosen and not keep_going and not isinstance(error, NoRunnableCases):
                raise
            unrun.append(untested.unrun_skill(skill, str(error)))
    if unmatched_cases and not unrun:
        raise UserError(
            f"--case {min(unmatched_cases)}: none of the skills to be run has a case with that name. "
            "Check its spelling."
        )
    base_rows = [] if experiments or unrun else untested.unreliable_base_rows(status)
    if base_rows or (experiments and not settings.dry_run):  # The results will name the base's problem.
        reporter.say(status.summary)
        if base_rows and status.no_merge_base_reason:  # Otherwise only an experiment's report gives it.
            reporter.warn(status.no_merge_base_reason)
        for warning in status.warnings:
            reporter.warn(warning)
    else:
        untested.announce_base(status, reporter)
    unrun += base_rows
    return RunPlan(tuple(experiments), tuple(unrun))


def _skills_to_run(
    repo: Repository,
    all_skills: Sequence[Subject],
    chosen: Sequence[Subject],
    settings: Settings,
    status: BaseStatus,
    reporter: Reporter,
) -> tuple[list[Subject], list[UnrunSkill]]:
    """Return the skills to plan, and those already known to be untestable. This applies --changed."""
    changed: set[str] = set()
    if settings.changed or not chosen:
        changed = changes.changed_subjects(repo, all_skills, status.base)
    if chosen:
        unrun = untested.rows_for_skills(repo, chosen, status, reporter)
        unrun_paths = {skill.path for skill in unrun}
        skills = [skill for skill in chosen if skill.path not in unrun_paths]
    else:
        skills = [skill for skill in all_skills if cases.count(repo, skill)]
        unrun = untested.rows_for_repository(
            repo, all_skills, changed, status, reporter, only_changed=settings.changed
        )
    if settings.changed:
        not_yet_reported = changed - {skill.path for skill in unrun}
        for skill in chosen or [skill for skill in all_skills if skill.needs_cases]:
            if skill.path in not_yet_reported and not cases.count(repo, skill):
                reporter.warn(untested.no_cases_warning(skill.key))
    if not skills and not unrun:
        raise UserError(f"No skill in {repo.root} has cases. Run `skilltrial init SKILL` to add one.")
    if settings.changed:
        skills = [skill for skill in skills if skill.path in changed]
    return skills, unrun
