"""Report the files and folders that look like evals but are not read, so that none is skipped silently."""

import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from skilltrial.errors import UserError
from skilltrial.sources.cases import eval_files, locations
from skilltrial.sources.cases.loading import count, reader_for
from skilltrial.sources.formats.detection import eval_files as detection
from skilltrial.sources.formats.reader import CaseReader
from skilltrial.sources.relpaths import ancestors, join, parent, relative
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import Subject, discover

_MAX_NAMES_PER_FOLDER = 5
_UNKNOWN_CASE_FORMAT = "it looks like a case, in a format that skilltrial does not read"
_NOTHING_READABLE = "nothing in it is in a format that skilltrial reads"
_NO_OWNER = "it names no skill of this repository; put it in a folder with the skill's name"
_DATA_SUFFIXES = (*detection.SUFFIXES, ".md", ".txt")


def for_subject(repo: Repository, subject: Subject, *, in_full: bool = False) -> list[str]:
    """Return a message for each group of a subject's unread evals. `in_full` names every file of a group."""
    return _format_messages(paths_of(repo, subject), in_full)


def paths_of(repo: Repository, subject: Subject) -> dict[str, str]:
    """Map each file or folder of a subject's unread evals to the reason why it is not read."""
    reader = reader_for(repo, subject, ())
    try:
        search = locations.find_all_evals(repo, reader, subject)
        case_folders = eval_files.index(repo).case_folders.get(subject.path, [])
        eval_folders = [
            folder
            for folder in locations.own_eval_folders(reader, subject)
            if folder not in repo.layout.skill_files
        ]
        known = _known_paths(reader, search) if case_folders or eval_folders else set()
        return search.unread | _unread_folders(reader, case_folders, eval_folders, known)
    except UserError:  # The error is reported when the subject's cases are loaded.
        return {}


def without_subject(repo: Repository, *, in_full: bool = False) -> list[str]:
    """Return a message for each group of evals that belongs to no subject."""
    index = eval_files.index(repo)
    known = {file.path for file in index.outside_skills}
    loaded_case_folders: set[str] = set()
    for subject in discover(repo):
        with suppress(UserError):
            subject_reader = reader_for(repo, subject, ())
            search = locations.find_all_evals(repo, subject_reader, subject)
            known |= _known_paths(subject_reader, search)
            loaded_case_folders |= {parent(file.path) for file in search.files if file.owns_its_folder}
    reasons = {
        file.path: _NO_OWNER if file.format else file.unread_reason
        for file in index.outside_skills
        if not file.owners and loaded_case_folders.isdisjoint(ancestors(file.path))
    }
    known |= {folder for owner, folders in index.case_folders.items() if owner for folder in folders}
    known |= repo.layout.skill_files.keys()
    reader = CaseReader(repo.disk, repo.layout.view)
    with suppress(UserError):
        eval_folders = list(_shared_eval_folders(repo, reader))
        reasons |= _unread_folders(reader, index.case_folders.get(None, []), eval_folders, known)
    return _format_messages(reasons, in_full)


def not_in_any_report(
    repo: Repository, subjects: Sequence[Subject], selected: Sequence[Subject]
) -> list[str]:
    """Return the messages that no report of a run will have: for subjects with no cases, and for no subject.

    `selected` are the subjects that the user named. If it is empty, the run covers the whole repository.
    """
    messages = []
    for subject in selected or subjects:
        if not count(repo, subject):
            messages += for_subject(repo, subject)
    if not selected:
        messages += without_subject(repo)
    return messages


def _known_paths(reader: CaseReader, search: locations.CaseSearch) -> set[str]:
    """Return the paths that a subject's evals use, or that another message already names."""
    paths = set(search.unread)
    paths.update(message.partition(":")[0] for message in (*search.errors, *search.warnings))
    for file in search.files:
        paths.add(parent(file.path) if file.owns_its_folder else file.path)
        with suppress(UserError):  # The error is reported when the file is loaded.
            paths.update(file.format.parts(reader, file.path), file.format.inputs(reader, file.path))
    # An eval may copy the folder that it is in as an input. The other cases there are still unread.
    for file in search.files:
        if not file.owns_its_folder:
            paths.difference_update(ancestors(file.path))
    return paths


def _shared_eval_folders(repo: Repository, reader: CaseReader) -> Iterator[str]:
    """Yield the eval folders of the repository and its plugins, and their subfolders named after a skill."""
    layout, skill_names = repo.layout, eval_files.index(repo).skills_by_name
    folders = {folder for path in layout.view.under(".") for folder in ancestors(path)}
    for folder in sorted(folders):
        if "eval" in folder.lower() and layout.is_evals(folder) and parent(folder) not in layout.skill_files:
            yield folder
            yield from (join(folder, name) for name in reader.names(folder) if name in skill_names)


def _unread_folders(
    reader: CaseReader, case_folders: Collection[str], eval_folders: Collection[str], known: Collection[str]
) -> dict[str, str]:
    """Map each of these folders to the reason why it is not read, unless it overlaps a `known` path."""
    reasons: dict[str, str] = {}
    known_paths = set(known)
    above_known = {folder for path in known_paths for folder in ancestors(path)}
    for folder in (*case_folders, *eval_folders):
        if folder in above_known or not known_paths.isdisjoint([folder, *ancestors(folder)]):
            continue
        if folder in case_folders:
            reasons[folder] = _NO_OWNER if locations.case_files_in(reader, folder) else _UNKNOWN_CASE_FORMAT
        elif reader.is_folder(folder) and _has_eval_data(reader, folder):
            reasons[folder] = _NOTHING_READABLE
        else:
            continue
        known_paths.add(folder)
        above_known.update(ancestors(folder))
    return reasons


def _has_eval_data(reader: CaseReader, folder: str) -> bool:
    """Return whether a folder of evals has anything besides results, code and a README."""
    for path in reader.disk.under(reader.real_path(folder)):
        name = posixpath.basename(path).lower()
        if name.endswith(_DATA_SUFFIXES) and not name.startswith(("readme", ".")):
            with suppress(UserError):
                data = reader.document(path) if name.endswith(detection.SUFFIXES) else None
                if detection.is_result_file(relative(path, folder), data):
                    continue
            return True
    return False


def _format_messages(reasons: Mapping[str, str], in_full: bool) -> list[str]:
    """Return one message for each group of paths that have the same folder and the same reason."""
    groups: dict[tuple[str, str], list[str]] = {}
    for path, reason in reasons.items():
        groups.setdefault((parent(path), reason), []).append(posixpath.basename(path))
    messages = []
    for (folder, reason), names in groups.items():
        shown = names if in_full else names[:_MAX_NAMES_PER_FOLDER]
        more = f" and {len(names) - len(shown)} more" if len(shown) < len(names) else ""
        messages.append(f"Evals that are not read: {join(folder, ', '.join(shown))}{more} ({reason}).")
    return messages
