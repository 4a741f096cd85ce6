"""Find the files and subjects that a branch has changed, with few calls to git."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from skilltrial.errors import UserError
from skilltrial.sources.cases import locations
from skilltrial.sources.cases.loading import cached_search, count, reader_for
from skilltrial.sources.files.conventions import TESTS
from skilltrial.sources.files.views import IGNORED_NAMES, is_link, resolve
from skilltrial.sources.formats.table import EVAL_FOLDERS, OWN_FILE
from skilltrial.sources.git import plumbing
from skilltrial.sources.git.bases import Base
from skilltrial.sources.relpaths import ancestors, join, overlap, within
from skilltrial.sources.repository import Repository, cached_per_repository
from skilltrial.sources.subjects import Subject, git_state
from skilltrial.sources.subjects.discovery import is_main_file, select_companion


def changed_subjects(repo: Repository, subjects: Sequence[Subject], base: Base | None) -> set[str]:
    """Return the paths of the subjects that have changed since the merge base.

    Every subject counts as changed if there is no base, or if the base cannot be read.
    """
    if base is not None:
        with suppress(plumbing.GitError):  # Each subject's own run reports that the base cannot be read.
            return changed_since(repo, subjects, repo.merge_base(base) or base.commit)
    return {subject.path for subject in subjects}


def changed_since(repo: Repository, subjects: Sequence[Subject], commit: str) -> set[str]:
    """Return the paths of the subjects that differ from a commit.

    That covers a subject's own files, its project's files, its cases, its companions and its plugin.
    """
    paths = changed_paths(repo, commit)
    if not paths:
        return set()
    # These are slow to import, and are not needed if nothing has changed.
    from skilltrial.sources.cases import plugins
    from skilltrial.sources.project import search

    edited = {subject.path for subject in subjects if _files_changed(repo, subject, commit)}
    has_changes_outside_tests = any(not within(path, TESTS) for path in paths)
    if has_changes_outside_tests:
        deleted = frozenset(path for path in paths if not repo.layout.view.file_info(path))
        others = [
            subject
            for subject in subjects
            if subject.path not in edited and (subject.needs_cases or count(repo, subject))
        ]
        edited.update(other.path for other in others if search.depends_on(repo, other, paths, deleted))
    changed = set(edited)
    touched = _changed_paths_and_folders(repo, commit) | edited
    for subject in subjects:
        if subject.path in edited:
            continue
        if (
            _cases_or_companions_changed(repo, subject, subjects, commit, edited)
            or (has_changes_outside_tests and plugins.depends_on(repo, subject, subjects, touched))
            or _manifest_changed_hooks(repo, subject, commit)
        ):
            changed.add(subject.path)
    return changed


def _manifest_changed_hooks(repo: Repository, subject: Subject, commit: str) -> bool:
    """Return whether an edit to a plugin's manifest has changed the hooks that run with a subject."""
    manifest_folders = [join(folder, ".claude-plugin") for folder in ancestors(subject.path)]
    if _changed_paths_and_folders(repo, commit).isdisjoint(manifest_folders):
        return False
    from skilltrial.sources.cases import plugins

    try:
        return plugins.load_hooks(repo, subject) != plugins.load_hooks(repo.as_of(commit), subject)
    except UserError:  # One version of the manifest is invalid, and a run will say so.
        return True


def cases_changed(repo: Repository, subject: Subject, subjects: Sequence[Subject], commit: str) -> bool:
    """Return whether a subject's cases may differ from a commit's. They may if the subject has moved."""
    if not repo.layout_at(commit).view.file_info(subject.source_file):
        return True
    if not changed_paths(repo, commit):
        return False
    old_subject = subject.at_commit(repo, commit)
    if old_subject and old_subject.paths != subject.paths:  # Each of its paths may have cases.
        return True
    return _cases_or_companions_changed(repo, subject, subjects, commit, edited=set())


@cached_per_repository
def changed_paths(repo: Repository, commit: str) -> set[str]:
    """Return the files that differ from a commit, and changed submodules whose files are unavailable."""
    old_view, new_view = repo.layout_at(commit).view, repo.layout.view
    possibly_edited = new_view.possibly_edited()
    changed = {
        path for path, _ in old_view.unfetched_submodules.items() ^ new_view.uninitialized_submodules.items()
    }
    to_compare = {}  # Maps each file whose content must be compared to its old blob id.
    for path in old_view.entries.keys() | new_view.entries.keys():
        old_entry = old_view.entries.get(path)
        if old_entry == new_view.entries.get(path) and path not in possibly_edited:
            continue
        info = new_view.file_info(path)
        if info != old_view.file_info(path):
            changed.add(path)
        elif old_entry and info and info.link is None:
            to_compare[path] = old_entry.blob
    changed |= to_compare.keys() - new_view.unchanged_files(to_compare)
    return {path for path in changed if IGNORED_NAMES.isdisjoint(path.split("/"))}


@cached_per_repository
def _changed_paths_and_folders(repo: Repository, commit: str) -> set[str]:
    """Return the changed paths, and every folder that contains one of them."""
    paths = changed_paths(repo, commit)
    return paths | {folder for path in paths for folder in ancestors(path)}


def _files_changed(repo: Repository, subject: Subject, commit: str) -> bool:
    """Return whether the files that an agent gets with the subject differ from a commit's."""
    old_layout, view = repo.layout_at(commit), repo.layout.view
    if not old_layout.view.file_info(subject.source_file):
        return True
    if not subject.may_differ(repo, commit, _changed_paths_and_folders(repo, commit)):
        return False
    paths = changed_paths(repo, commit)
    unreadable_submodules = paths & {*old_layout.view.unfetched_submodules, *view.uninitialized_submodules}
    if unreadable_submodules and overlap(
        unreadable_submodules, git_state.with_link_targets(repo, subject.own_paths)
    ):
        return True
    try:
        new, old = subject.list_files(repo.layout), subject.list_files(old_layout)
    except UserError:
        return any(within(path, own) for path in paths for own in subject.own_paths)
    return (new.files, new.links) != (old.files, old.links) or not paths.isdisjoint(new.files.values())


def _cases_or_companions_changed(
    repo: Repository, subject: Subject, subjects: Sequence[Subject], commit: str, edited: set[str]
) -> bool:
    """Return whether a subject's cases differ from a commit's, or name a companion that is in `edited`."""
    paths, touched = changed_paths(repo, commit), _changed_paths_and_folders(repo, commit)
    view = repo.layout.view
    mirrors = locations.folders_in_tests(repo, subject)
    if overlap(paths.intersection(view.uninitialized_submodules), mirrors):
        return True
    for mirror in touched.intersection(mirrors):
        if any(within(path, mirror) and _belongs_to_a_case(repo, path, mirror) for path in paths):
            return True

    eval_folders = {join(subject.path, name) for name in EVAL_FOLDERS}
    if subject.path in touched:  # Add its folders of evals as they are spelled on disk, such as `Evals`.
        eval_folders.update(locations.own_eval_folders(reader_for(repo, subject, ()), subject))
    if task := repo.layout.task_around(subject.path):
        eval_folders.add(task)
    if not touched.isdisjoint(eval_folders):
        return True

    # A case that was deleted from the plugin's shared evals can no longer be attributed to one subject.
    plugin = repo.layout.plugin_around(subject.path) or "."
    shared_folders = [join(plugin, name) for name in EVAL_FOLDERS] if subject.kind.is_invoked else []
    for folder in touched.intersection(shared_folders):
        if any(within(path, folder) and not view.file_info(path) for path in paths):
            return True

    was_subject_removed = _was_a_subject_removed(repo, commit)
    try:
        reader, search = cached_search(repo, subject)
        for case_file in search.files:
            if not touched.isdisjoint(_path_and_link_targets(repo, case_file.watched_path)):
                return True
            if not touched.isdisjoint(case_file.format.inputs(reader, case_file.path)):
                return True
            if edited or was_subject_removed:
                for query in case_file.format.companions(reader, case_file.path):
                    if select_companion(subjects, subject, query, case_file.path).path in edited:
                        return True
    except UserError:
        # The case files have not changed, so the cause may be a companion that was removed.
        return was_subject_removed
    return False


@cached_per_repository
def _was_a_subject_removed(repo: Repository, commit: str) -> bool:
    """Return whether any subject, and so a possible companion, was deleted or moved since a commit."""
    view = repo.layout.view
    return any(is_main_file(path) and not view.file_info(path) for path in changed_paths(repo, commit))


def _belongs_to_a_case(repo: Repository, path: str, mirror: str) -> bool:
    """Return whether a path in a subject's mirror folder may be part of one of that subject's cases.

    It is not if it is in the mirror of a nested subject. The mirror of a subject at the root is `tests/`,
    which also holds the project's other tests, so only a `case.md` counts there.
    """
    between = [folder for folder in ancestors(path) if within(folder, mirror) and folder != mirror]
    if any(folder in repo.layout.mirror_owners for folder in between):
        return False
    return mirror != TESTS or path.lower().endswith(f"/{OWN_FILE}")


def _path_and_link_targets(repo: Repository, path: str) -> Iterator[str]:
    """Yield the real path of a file or folder, and the target of each link in it."""
    view = repo.layout.view
    path = resolve(view, path) or path
    yield path
    for inner in view.under(path):
        if is_link(view, inner) and (target := resolve(view, inner)):
            yield target
