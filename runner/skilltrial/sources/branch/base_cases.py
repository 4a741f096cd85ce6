"""Find the cases that a branch has edited or removed, so that an edit cannot pass by deleting its tests."""

from collections.abc import Iterator, Sequence

from attrs import evolve, field, frozen

from skilltrial.case import Case, Plugin
from skilltrial.sources import cases
from skilltrial.sources.branch import changes
from skilltrial.sources.cases import locations
from skilltrial.sources.cases.loading import reader_for
from skilltrial.sources.relpaths import parent, within
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import Subject, discovery


@frozen
class CaseChanges:
    """What has happened to the cases that a subject had at an earlier commit."""

    kept: dict[str, Case]  # Maps the current name of each case that still exists to its old version.
    edited: tuple[str, ...] = ()  # The current names of the kept cases that have changed.
    lost: tuple[str, ...] = ()  # The old names of the cases that the subject no longer has.
    left_behind_in: str | None = None  # The folder in which lost cases still are, if the subject has moved.
    # Maps a lost case to the instruction file that still has it, which used to be a name of the subject.
    stayed_with: dict[str, str] = field(factory=dict)


def compare_cases(repo: Repository, subject: Subject, current: Sequence[Case], commit: str) -> CaseChanges:
    """Match a subject's current cases with those that it had at a commit."""
    old_subject, old_repo = subject.at_commit(repo, commit), repo.as_of(commit)
    changed_paths = changes.changed_paths(repo, commit)
    if old_subject is None or not changed_paths or not cases.count(old_repo, old_subject):
        return CaseChanges({})
    old_cases = cases.read(old_repo, old_subject, discovery.discover(old_repo)).cases
    kept, lost = _match_cases(old_cases, current)
    edited = [
        case.name
        for case in current
        if case.name in kept
        and _content_digest(case) != _content_digest(kept[case.name])
        # A checkout may change line ends, so git must see a change too.
        and any(within(path, parent(case.origin)) for path in changed_paths)
    ]
    has_moved = not set(old_subject.paths) <= set(subject.paths)
    left_behind_in = _folder_with_remaining_cases(repo, old_subject, commit) if lost and has_moved else None
    lost_cases = [case for case in old_cases if case.name in lost]
    stayed_with = _cases_of_separated_names(repo, old_subject, subject, lost_cases)
    return CaseChanges(kept, tuple(edited), tuple(lost), left_behind_in, stayed_with)


def orphaned_cases(repo: Repository, commit: str) -> Iterator[tuple[Subject, str]]:
    """Yield each subject that was removed since a commit while its cases stayed, with the cases' folder."""
    if not changes.changed_paths(repo, commit):
        return
    for subject in discovery.removed_since(repo, commit):
        if folder := _folder_with_remaining_cases(repo, subject, commit):
            yield subject, folder


def _match_cases(old_cases: Sequence[Case], new_cases: Sequence[Case]) -> tuple[dict[str, Case], list[str]]:
    """Pair old and new cases. Return the paired old cases by their new names, and the other old names.

    Cases are paired by their whole content, then by their prompt, and then by their name. The name comes
    last because some formats only number their cases.
    """
    unmatched_old = {case.name: case for case in old_cases}
    unmatched_new = {case.name: case for case in new_cases}
    matched = {}
    for key in (_content_digest, lambda case: case.task.turns, lambda case: case.name):
        for old in list(unmatched_old.values()):
            names = [name for name, new in unmatched_new.items() if key(new) == key(old)]
            if names:
                new_name = old.name if old.name in names else names[0]
                matched[new_name] = unmatched_old.pop(old.name)
                del unmatched_new[new_name]
    return matched, list(unmatched_old)


def _cases_of_separated_names(
    repo: Repository, old_subject: Subject, subject: Subject, old_cases: Sequence[Case]
) -> dict[str, str]:
    """Map each old case that now belongs only to a former name of an instruction file to that name."""
    exists = repo.layout.view.file_info
    return {
        case.name: name
        for name in old_subject.paths
        if name not in subject.paths and name in repo.layout.instruction_files
        for case in old_cases
        if within(case.origin, repo.layout.mirror_of_file(name)) and exists(case.origin)
    }


def _folder_with_remaining_cases(repo: Repository, old_subject: Subject, commit: str) -> str | None:
    """Return the folder in which the working tree still has cases of a subject that is no longer there."""
    old_repo = repo.as_of(commit)
    case_files = locations.find_case_files(old_repo, reader_for(old_repo, old_subject, ()), old_subject).files
    remaining = [file.path for file in case_files if repo.layout.view.file_info(file.path)]
    for folder in (*old_subject.mirrors, old_subject.path):
        if folder not in repo.layout.mirror_owners and any(within(path, folder) for path in remaining):
            return folder
    return None


def _content_digest(case: Case) -> str:
    """Return a digest of the case itself, without its companions, plugin, project files and checkout."""
    task = evolve(case.task, fixture=case.task.case_fixture, companions=(), plugin=Plugin())
    task = evolve(task, environment=evolve(task.environment, checkout=None))
    return evolve(case, task=task).digest
