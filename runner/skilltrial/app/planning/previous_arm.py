"""Add the `previous` arm to an experiment, or say why the skill cannot be compared with the base.

A message in `uncompared` means that a change could not be measured, so the regression gate does not pass. A
warning does not affect the gate.
"""

from collections.abc import Sequence

from attrs import evolve

from skilltrial.agents import skill_parts
from skilltrial.app.planning import untested
from skilltrial.case import SubjectFiles
from skilltrial.engine.plan import ArmPlan, Experiment
from skilltrial.sources import cases
from skilltrial.sources.branch import base_cases, base_companions, base_project_files, changes
from skilltrial.sources.branch.base_cases import CaseChanges
from skilltrial.sources.branch.base_companions import BaseCompanions
from skilltrial.sources.branch.base_project_files import BaseProjectFiles
from skilltrial.sources.branch.base_status import BaseStatus
from skilltrial.sources.git.bases import Base
from skilltrial.sources.git.plumbing import GitError
from skilltrial.sources.project.workspace import list_paths
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import Subject, versions
from skilltrial.tree import Tree
from skilltrial_core.records.bundle import EFFICACY, NEW, NONE, PREVIOUS, REGRESSION
from skilltrial_core.text import plural


def add_previous_arm(
    experiment: Experiment,
    repo: Repository,
    skill: Subject,
    all_skills: Sequence[Subject],
    status: BaseStatus,
) -> Experiment:
    """Return the experiment with a `previous` arm, if the skill or what it uses differs from the base.

    The experiment also gets a message about anything that could not be compared.
    """
    if status.base is None:
        if status.no_base_reason:
            return experiment.with_messages(uncompared=[status.no_base_reason])
        return _as_new_skill(experiment)
    experiment = experiment.with_messages(warnings=status.warnings)
    if status.problem:
        experiment = experiment.with_messages(uncompared=[status.problem])
    try:
        return _compare_with_base(experiment, repo, skill, all_skills, status, status.base)
    except GitError as error:
        return experiment.with_messages(uncompared=[versions.unreadable_base_message(status.base, error)])


def _as_new_skill(experiment: Experiment) -> Experiment:
    return evolve(experiment, git=evolve(experiment.git, new_skill=True))


def _compare_with_base(
    experiment: Experiment,
    repo: Repository,
    skill: Subject,
    all_skills: Sequence[Subject],
    status: BaseStatus,
    base: Base,
) -> Experiment:
    """Do the work of `add_previous_arm` when there is a base. Raise `GitError` if it cannot be read."""
    previous = versions.previous(repo, skill, base)
    experiment = experiment.with_messages(notes=previous.notes)
    experiment = evolve(experiment, git=evolve(experiment.git, former_key=previous.former_key))
    if previous.is_new and status.unrelated:
        message = (
            f"{skill.name} is not in {base.ref}, which shares no history with this branch. "
            "Pass --base with the branch to compare with."
        )
        return experiment.with_messages(uncompared=[message])
    if previous.is_new:
        return _as_new_skill(experiment)

    # Find out whether the skill, or its companions, plugin or project files, differ from the base.
    merge_base = Base(base.ref, status.merge_base or base.commit)
    case_changes = _case_changes(experiment, repo, skill, all_skills, merge_base.commit)
    companions = base_companions.at_base(repo, skill, all_skills, experiment.cases, base, case_changes.kept)
    read_errors = [previous.error, *companions.errors] if previous.error else [*companions.errors]
    project = _project_files_at(experiment, repo, skill, all_skills, companions, base)
    read_errors += project.errors
    differs = bool(previous.files or companions.changed or project.edited or read_errors)
    branch_project = project  # The edits to the project's files that this branch made itself.

    # If the base has commits that this branch does not, the difference may come from those commits.
    if differs and base.is_target and status.no_merge_base_reason:
        experiment = experiment.with_messages(uncompared=[status.no_merge_base_reason])
    if (differs or project.unmeasured or project.warnings) and base.is_target and status.behind:
        behind = f"This branch is {plural(status.behind, 'commit')} behind {base.ref}"
        original = versions.previous(repo, skill, merge_base)
        original_companions = base_companions.at_base(
            repo, skill, all_skills, experiment.cases, merge_base, case_changes.kept
        )
        branch_project = _project_files_at(
            experiment, repo, skill, all_skills, original_companions, merge_base
        )
        branch_edited_skill = original.is_new or original.files or original.error or branch_project.edited
        branch_edited_companions = original_companions.changed or original_companions.errors
        base_edited_too = (original.files, original_companions) != (previous.files, companions)
        base_edited_too |= branch_project.by_case != project.by_case
        if not branch_edited_skill and not branch_edited_companions:
            differs, read_errors = False, []
            message = (
                f"{behind}, where {skill.name} or what it uses has changed. This branch did not edit it, so "
                "there is no regression to test. To run the latest version, merge or rebase."
            )
            experiment = experiment.with_messages(warnings=[message])
        elif base_edited_too:
            message = (
                f"{behind}, where {skill.name} or what it uses has changed too. `previous` has those edits "
                "and `new` does not, so the comparison is not fair. Merge or rebase, and run again."
            )
            experiment = experiment.with_messages(uncompared=[message])

    experiment = experiment.with_messages(
        uncompared=branch_project.unmeasured, warnings=branch_project.warnings
    )
    if case_changes.lost:
        message = untested.describe_lost_cases(skill, case_changes, skill_edited=differs)
        if differs or case_changes.left_behind_in:
            experiment = experiment.with_messages(uncompared=[message])
        else:
            experiment = experiment.with_messages(warnings=[message])
    if read_errors or not differs:
        return experiment.with_messages(uncompared=read_errors)
    if case_changes.edited:
        message = (
            f"{untested.name_cases(case_changes.edited)} changed along with {skill.name}. Both versions ran "
            "with the new prompts and checks, so make sure that the cases have not become easier."
        )
        experiment = experiment.with_messages(warnings=[message])
    if project.edited:
        message = f"The edit changes {list_paths(project.edited)}, which the {skill.kind.noun} depends on."
        experiment = experiment.with_messages(warnings=[message])
    if previous.files and skill.kind.is_invoked:
        experiment = _with_misspelt_placeholders(experiment, previous.files)
        experiment = _with_undeclared_placeholders(experiment, previous.files)
    arm = ArmPlan(
        PREVIOUS,
        previous.files or experiment.skill_versions[0],
        companions=companions.companions if companions.changed else None,
        extra_companions=companions.dropped,
        plugin=companions.plugin,
        project_files=project.by_case,
    )
    experiment = evolve(experiment, git=evolve(experiment.git, edited_project_files=project.edited))
    return _with_arm(experiment, arm, base)


def _with_misspelt_placeholders(experiment: Experiment, previous: SubjectFiles) -> Experiment:
    """Return the experiment with a message for each placeholder for arguments that the edit has misspelt.

    Claude Code leaves such a word as it is, and appends the arguments to the skill if it replaced none. The
    model may cope with that, so trials that pass do not show that the skill still works as intended.
    """
    new = experiment.skill_versions[0]
    was_lost = len(skill_parts.argument_placeholders(new)) < len(skill_parts.argument_placeholders(previous))
    known = skill_parts.misspelt_placeholders(previous)
    messages = [
        f"The edit adds `{word}`, which looks like a misspelling of `{right}`. Claude Code does not replace "
        f"it with the user's arguments. Write `{right}` instead."
        for word, right in skill_parts.misspelt_placeholders(new).items()
        if word not in known
    ]
    if was_lost:
        return experiment.with_messages(uncompared=messages)
    return experiment.with_messages(warnings=messages)


def _with_undeclared_placeholders(experiment: Experiment, previous: SubjectFiles) -> Experiment:
    """Return the experiment with a message for each placeholder whose name the edit no longer declares."""
    messages = [
        f"The skill still uses `{word}`, but the edit removes that name from `arguments`. Claude Code no "
        "longer replaces it with the user's argument. Declare the name again, or change the placeholder."
        for word in skill_parts.undeclared_placeholders(previous, experiment.skill_versions[0])
    ]
    return experiment.with_messages(uncompared=messages)


def _project_files_at(
    experiment: Experiment,
    repo: Repository,
    skill: Subject,
    all_skills: Sequence[Subject],
    companions: BaseCompanions,
    base: Base,
) -> BaseProjectFiles:
    """Return the base's version of the project's files that the skill and these companions depend on."""
    arm = ArmPlan(PREVIOUS, None, companions=companions.companions, extra_companions=companions.dropped)
    tasks = {case.name: arm.task(case) for case in experiment.cases}
    return base_project_files.at_base(repo, skill, all_skills, experiment.cases, tasks, base)


def _case_changes(
    experiment: Experiment, repo: Repository, skill: Subject, all_skills: Sequence[Subject], commit: str
) -> CaseChanges:
    """Return how the skill's cases have changed since the commit, including cases that --case left out."""
    if not changes.cases_changed(repo, skill, all_skills, commit):
        return CaseChanges({})
    all_cases = cases.load(repo, skill, all_skills) if experiment.selection.partial else experiment.cases
    return base_cases.compare_cases(repo, skill, all_cases, commit)


def _with_arm(experiment: Experiment, previous: ArmPlan, base: Base) -> Experiment:
    """Return the experiment with the `previous` arm, the regression comparison and the diff added."""
    new = experiment.arm(NEW)
    diff = versions.diff(_files_to_diff(previous, experiment), _files_to_diff(new, experiment))
    return evolve(
        experiment,
        arms=(new, previous, experiment.arm(NONE)),
        comparisons=(EFFICACY, REGRESSION),
        git=evolve(experiment.git, base=base, diff=diff),
    )


def _files_to_diff(arm: ArmPlan, experiment: Experiment) -> Tree:
    """Return an arm's skill, plugin, project files and companions, under the paths that the diff shows."""
    assert arm.skill
    all_cases = experiment.cases
    companions = {companion.name: companion for case in all_cases for companion in arm.task(case).companions}
    plugin = arm.task(all_cases[0]).plugin
    trees = [arm.skill.tree, (plugin.files | plugin.hooks).under("(plugin)")]
    trees.append(experiment.edited_project_files(arm).under("(project)"))
    trees += [companion.tree.under(f"../{name}") for name, companion in companions.items()]
    return Tree(entry for tree in trees for entry in tree.entries)
