"""Find changes that a run would otherwise leave untested without saying so.

Examples are a skill whose cases were removed, cases whose skill was removed, and a submodule that is not
checked out. Each becomes an `UnrunSkill`, which is a row of the report and keeps the run from passing.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from skilltrial.reporter import Reporter
from skilltrial.sources import cases
from skilltrial.sources.branch import base_cases, changes
from skilltrial.sources.branch.base_cases import CaseChanges
from skilltrial.sources.branch.base_status import BaseStatus
from skilltrial.sources.cases import locations
from skilltrial.sources.files.conventions import mirror_folders
from skilltrial.sources.git.bases import Base
from skilltrial.sources.git.plumbing import GitError
from skilltrial.sources.parsing import names
from skilltrial.sources.relpaths import within
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import Subject, git_state
from skilltrial_core.text import join_names

if TYPE_CHECKING:
    from skilltrial_core.records.results import UnrunSkill

_MAX_CASES_NAMED = 5


def unrun_skill(skill: Subject, reason: str) -> UnrunSkill:
    """Return the row for a skill that cannot be run."""
    return _row(skill.name, skill.path, skill.key, reason)


def announce_base(status: BaseStatus, reporter: Reporter) -> None:
    """Tell the user which base is used, and warn about its problems.

    This is for commands that write no report, since a report would show those warnings.
    """
    reporter.say(status.summary)
    for warning in (status.problem, status.no_merge_base_reason, *status.warnings):
        if warning:
            reporter.warn(warning)


def unreliable_base_rows(status: BaseStatus) -> list[UnrunSkill]:
    """Return a row if the base has a problem, for a run that found no change and so cannot be trusted."""
    return [_row("the base", ".", _unique_key("(base)"), status.problem)] if status.problem else []


def no_cases_warning(key: str) -> str:
    """Return the warning for a changed skill that has no cases."""
    return (
        f"{key} has changed and has no cases, so the change is not tested. Run `skilltrial init` to add one."
    )


def name_cases(case_names: Sequence[str]) -> str:
    """Return the start of a sentence about these cases, such as "The cases a and b"."""
    noun = "case" if len(case_names) == 1 else "cases"
    return f"The {noun} {join_names(case_names, _MAX_CASES_NAMED)}"


def describe_lost_cases(skill: Subject, case_changes: CaseChanges, *, skill_edited: bool) -> str:
    """Return a message about the cases that the skill had at the merge base and no longer has."""
    stayed_with = case_changes.stayed_with
    sentences = [_describe_separation(skill, stayed_with)] if stayed_with else []
    if others := [name for name in case_changes.lost if name not in stayed_with]:
        sentences.append(
            _describe_removal(skill, others, case_changes.left_behind_in, skill_edited=skill_edited)
        )
    return " ".join(sentences)


def _describe_separation(file: Subject, stayed_with: Mapping[str, str]) -> str:
    """Return a message about the cases that an instruction file lost when its names became separate files."""
    others = join_names(sorted(set(stayed_with.values())))
    them = "it" if len(stayed_with) == 1 else "them"
    return (
        f"{file.path} shared its text and its cases with {others}, and is now a separate file. "
        f"{name_cases(list(stayed_with))} stayed with {others}, so the change to {file.path} was not tested "
        f"on {them}. Copy {them} to {cases.default_folder(file)}, or restore the link or import between "
        "the files."
    )


def _describe_removal(
    skill: Subject, case_names: Sequence[str], left_behind_in: str | None, *, skill_edited: bool
) -> str:
    """Return a message about cases that were removed, or were left behind when the skill moved."""
    lost = name_cases(case_names)
    were, them = ("was", "it") if len(case_names) == 1 else ("were", "them")
    if left_behind_in:
        return (
            f"{lost} stayed in {left_behind_in} when the {skill.kind.noun} moved to "
            f"{skill.path}, and did not run. Move {them} to {cases.default_folder(skill)}."
        )
    if skill_edited:
        return (
            f"{lost} {were} removed in the change that edits {skill.name}, so the edit was not tested on "
            f"{them}. Restore {them}, or remove {them} in a separate change."
        )
    return f"{lost} {were} removed from {skill.name} on this branch, so later edits are not tested on {them}."


def rows_for_skills(
    repo: Repository, skills: Iterable[Subject], status: BaseStatus, reporter: Reporter
) -> list[UnrunSkill]:
    """Return a row for each of these skills that has no cases but should have some."""
    rows = []
    for skill in skills:
        if not cases.count(repo, skill) and (reason := _why_cases_are_missing(repo, skill, status, reporter)):
            rows.append(unrun_skill(skill, reason))
    return rows


def _why_cases_are_missing(
    repo: Repository, skill: Subject, status: BaseStatus, reporter: Reporter
) -> str | None:
    """Say why a skill without cases should have some, or return None if it need not.

    Removing the cases is allowed if the skill itself was not edited. That gives only a warning.
    """
    from skilltrial.sources.subjects import versions  # It is slow to import, and `list` seldom needs it.

    folders = locations.folders_in_tests(repo, skill)
    for submodule in repo.layout.view.uninitialized_submodules:
        if any(within(folder, submodule) or within(submodule, folder) for folder in folders):
            return git_state.uninitialized_message(submodule)
    if status.base is None or status.merge_base is None:
        return None
    try:
        case_changes = base_cases.compare_cases(repo, skill, (), status.merge_base)
        if not case_changes.lost:
            return None
        original = versions.previous(repo, skill, Base(status.base.ref, status.merge_base))
    except GitError as error:
        return versions.unreadable_base_message(status.base, error)
    skill_edited = bool(original.files or original.error)
    message = describe_lost_cases(skill, case_changes, skill_edited=skill_edited)
    if skill_edited or case_changes.left_behind_in:
        return message
    reporter.warn(message)
    return None


def rows_for_repository(
    repo: Repository,
    all_skills: Sequence[Subject],
    changed_paths: Collection[str],
    status: BaseStatus,
    reporter: Reporter,
    *,
    only_changed: bool,
) -> list[UnrunSkill]:
    """Return a row for everything in the repository that a run of all skills would leave untested.

    With `only_changed`, a submodule that this branch did not change is ignored.
    """
    changed_skills = (skill for skill in all_skills if skill.path in changed_paths)
    rows = rows_for_skills(repo, changed_skills, status, reporter)
    try:
        rows += _rows_for_submodules(repo, status, reporter, only_changed=only_changed)
        rows += _rows_for_removed_skills(repo, all_skills, status)
    except GitError as error:
        reporter.warn(f"Git failed while looking for skills that were removed: {error.cause}")
    return rows


def _rows_for_removed_skills(
    repo: Repository, all_skills: Sequence[Subject], status: BaseStatus
) -> Iterator[UnrunSkill]:
    """Yield a row for each skill that was removed or moved while its cases stayed."""
    if not status.merge_base:
        return
    for skill, folder in base_cases.orphaned_cases(repo, status.merge_base):
        reason = (
            f"{skill.path} is gone and its cases stayed in {folder}. "
            f"If the {skill.kind.noun} was moved, move its cases too. Otherwise remove them."
        )
        key_is_taken = any(skill.key == other.key for other in all_skills)
        yield _row(skill.name, skill.path, _unique_key(skill.path) if key_is_taken else skill.key, reason)


def _rows_for_submodules(
    repo: Repository, status: BaseStatus, reporter: Reporter, *, only_changed: bool
) -> Iterator[UnrunSkill]:
    """Yield a row for each submodule that is not checked out, if tests/ has cases for skills in it.

    Without such cases the submodule may still hold skills, so a change to it gives a warning.
    """
    view = repo.layout.view
    changed: Collection[str] = view.uninitialized_submodules
    if status.merge_base and view.uninitialized_submodules:
        changed = changes.changed_paths(repo, status.merge_base)
    for path in sorted(view.uninitialized_submodules):
        is_inside_a_skill = any(within(path, skill_path) for skill_path in repo.layout.skills)
        if is_inside_a_skill or (only_changed and path not in changed):
            continue
        if any(any(view.under(folder)) for folder in mirror_folders(path)):
            yield _row(path, path, _unique_key(path), git_state.uninitialized_message(path))
        elif path in changed:
            reporter.warn(
                f"{git_state.uninitialized_message(path).rstrip('.')}. Any skills in it are left out."
            )


def _row(name: str, path: str, key: str, reason: str) -> UnrunSkill:
    """Return a row. Its module is slow to import, and `list` usually has no rows, so it is imported here."""
    from skilltrial_core.records.results import UnrunSkill

    return UnrunSkill(name, path, key, reason)


def _unique_key(path: str) -> str:
    """Return a report key for this path that no skill has."""
    return f"{names.safe_filename(path.rpartition('/')[2], 'skill')}-{names.short_hash(path)}"
