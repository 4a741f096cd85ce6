"""Search every place in which a subject's case files may be, without loading the cases."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress

from attrs import Factory, define, frozen

from skilltrial.errors import UserError
from skilltrial.sources.cases import eval_files
from skilltrial.sources.files.conventions import TESTS
from skilltrial.sources.formats.detection.eval_files import is_result_file
from skilltrial.sources.formats.protocol import CaseFormat
from skilltrial.sources.formats.reader import CaseReader
from skilltrial.sources.formats.table import DATA_FOLDERS, EVAL_FOLDERS, FORMATS, OWN_FILE, OWN_FOLDER
from skilltrial.sources.parsing import text
from skilltrial.sources.parsing.names import fold_case
from skilltrial.sources.relpaths import ancestors, join, parent, relative, within
from skilltrial.sources.repository import Repository, cached_per_repository
from skilltrial.sources.subjects import Subject

_MAX_DEPTH = 4  # How many levels of subfolders are searched in a folder of evals.
_NOT_A_CASE_ADVICE = "add one, or start the folder's name with _ if it is not a case"


@frozen
class CaseFile:
    """A file that defines one or more cases. It has been found, but not yet loaded."""

    format: CaseFormat
    path: str
    in_shared_folder: bool = False  # Its folder also holds the evals of other subjects.

    @property
    def owns_its_folder(self) -> bool:
        """Return whether everything in the file's folder is part of its case."""
        return bool(self.format.is_a_folder or self.format.folder or self.format.about)

    @property
    def watched_path(self) -> str:
        """Return the file or folder in which any change counts as a change to these cases."""
        return self.path if self.in_shared_folder else parent(self.path)


@define
class CaseSearch:
    """The result of searching for a subject's case files."""

    files: list[CaseFile] = Factory(list)
    errors: list[str] = Factory(list)  # One for each thing that was meant to be a case but is not valid.
    warnings: list[str] = Factory(list)
    unread: dict[str, str] = Factory(dict)  # Maps each path that looks like evals to why it is not read.


def find_case_files(repo: Repository, reader: CaseReader, subject: Subject) -> CaseSearch:
    """Find a subject's case files: under `tests/`, in its own folder, in its plugin, and anywhere else."""
    layout, search = repo.layout, CaseSearch()
    mirrors = folders_in_tests(repo, subject)
    for mirror in mirrors:
        _search_mirror(repo, reader, mirror, mirrors, search)
    if not subject.kind.is_invoked:  # The other places hold the evals of skills.
        _add_eval_files_in_mirrors(repo, reader, subject, search)
        return search

    candidates = dict.fromkeys([*own_eval_folders(reader, subject), *layout.declared_evals(subject.path)])
    eval_folders = [folder for folder in candidates if folder not in layout.skill_files]
    for folder in eval_folders:
        search.files += _search_eval_folder(reader, folder, search.unread)
    if task := layout.task_around(subject.path):
        search.files += case_files_in(reader, task)
    if subject.path != ".":
        for case_format in FORMATS:
            if case_format.eval_files:
                search.files += [
                    CaseFile(case_format, file) for file in case_format.find(reader, subject.path)
                ]

    for folder in _plugin_eval_folders(repo, layout.plugin_around(subject.path)):
        _add_plugin_cases(repo, subject, folder, search)
    for case_format in FORMATS:
        search.files += [CaseFile(case_format, file) for file in case_format.find_shared(reader)]
    already_found = {case_file.path for case_file in search.files}
    in_eval_folders = [join(folder, name) for folder in eval_folders for name in reader.names(folder)]
    other_files = eval_files.index(repo).files_of(subject.path, in_eval_folders, already_found)
    _add_other_eval_files(reader, subject, other_files, search)
    return search


def find_all_evals(repo: Repository, reader: CaseReader, subject: Subject) -> CaseSearch:
    """Find a subject's case files, and add to `unread` the evals that are hidden but not read."""
    search = find_case_files(repo, reader, subject)
    if subject.kind.is_invoked:
        _record_hidden_evals(repo, reader, subject, search)
    return search


def folders_in_tests(repo: Repository, subject: Subject) -> list[str]:
    """Return a subject's mirror folders. A short mirror is left out if it belongs to another subject."""
    full, *short = subject.mirrors
    if subject.path == ".":
        short = [join(TESTS, subject.name), join(TESTS, "skills", subject.name)]
    owners = repo.layout.mirror_owners
    return [full, *(mirror for mirror in short if owners.get(mirror, subject.path) in subject.paths)]


def own_eval_folders(reader: CaseReader, subject: Subject) -> list[str]:
    """Return the folders with a standard name, such as `evals`, directly in the subject's folder."""
    return [path for name in EVAL_FOLDERS if (path := reader.child(subject.path, name))]


def case_files_in(reader: CaseReader, folder: str) -> list[CaseFile]:
    """Return the case files directly in a folder. Only the first format that finds any is used."""
    for case_format in FORMATS:
        if files := case_format.find(reader, folder):
            return [CaseFile(case_format, file) for file in files]
    return []


def _subfolders(reader: CaseReader, folder: str) -> Iterator[str]:
    """Yield the folders and links to folders directly in a folder, except names that start with a dot."""
    for name in reader.names(folder):
        if not name.startswith("."):
            path = join(folder, name)
            info = reader.disk.file_info(path)
            if info is None or (info.link is not None and reader.is_folder(path)):
                yield path


def _search_eval_folder(
    reader: CaseReader, folder: str, unread: dict[str, str], depth: int = 0
) -> list[CaseFile]:
    """Return the case files in a folder of evals and its subfolders. Add incomplete cases to `unread`."""
    files = case_files_in(reader, folder)
    is_subfolder = depth > 0
    if is_subfolder and files:
        return files  # The folders inside a case are its data.
    if is_subfolder and (part := reader.child(folder, "prompt.md", "instruction.md", "graders")):
        unread[folder] = f"it has {posixpath.basename(part)}, but not the rest of a case"
    if depth < _MAX_DEPTH:
        for subfolder in _subfolders(reader, folder):
            if posixpath.basename(subfolder) not in DATA_FOLDERS:
                files += _search_eval_folder(reader, subfolder, unread, depth + 1)
    return files


def _may_exist(reader: CaseReader, mirror: str) -> bool:
    """Return whether the parent folder of a mirror has an entry with that name, in any letter case.

    Most mirrors do not exist, and listing that folder once is faster than looking for each of them.
    """
    folder, name = posixpath.split(mirror)
    if not folder:
        return True
    present = reader.cached_for_repository(
        ("names", folder), lambda: set(map(fold_case, reader.names(folder)))
    )
    return fold_case(name) in present


def _search_mirror(
    repo: Repository, reader: CaseReader, mirror: str, own_mirrors: Sequence[str], search: CaseSearch
) -> None:
    """Add the cases in one of a subject's folders under `tests/` to the search."""
    if not _may_exist(reader, mirror) or not reader.names(mirror):
        return
    if misplaced := reader.child(mirror, OWN_FILE):
        # If the folder above is a mirror too, this folder is simply a case of that other subject.
        if parent(mirror) not in repo.layout.mirror_owners:
            search.errors.append(f"{misplaced}: a case needs a folder of its own; move it to {mirror}/NAME/")
        return
    search.files += case_files_in(reader, mirror)
    listed_evals = [file.path for file in eval_files.index(repo).outside_skills if within(file.path, mirror)]
    for folder in _subfolders(reader, mirror):
        leads_to_a_mirror = folder in repo.layout.mirror_paths or any(
            within(own, folder) for own in own_mirrors
        )
        if leads_to_a_mirror and not reader.child(folder, OWN_FILE):
            continue
        if files := case_files_in(reader, folder):
            search.files += files
        elif not posixpath.basename(folder).startswith("_"):
            may_be_data = any(within(path, folder) or parent(path) == mirror for path in listed_evals)
            _report_folder_without_case(reader, folder, search, may_be_data=may_be_data)


def _report_folder_without_case(
    reader: CaseReader, folder: str, search: CaseSearch, *, may_be_data: bool
) -> None:
    """Add an error or a warning about a folder in a mirror that has no case file.

    Other tests may share the mirror, so it is an error only if the folder looks like a case. With
    `may_be_data`, the folder may hold the inputs of a list of evals, and gets no warning.
    """
    try:
        names = reader.names(folder)
    except UserError as error:
        search.errors.append(str(error))
        return
    text_files = [
        name for name in names if name.lower().endswith((".md", ".txt", ".markdown")) or "." not in name
    ]
    if misspelled := text.closest_match(OWN_FILE, text_files):
        search.errors.append(f"{join(folder, misspelled)}: this file is not read; did you mean {OWN_FILE}?")
    elif reader.child(folder, OWN_FOLDER.input_folder, *OWN_FOLDER.grader_folders):
        search.errors.append(f"{folder}: the folder has no {OWN_FILE}; {_NOT_A_CASE_ADVICE}")
    elif names and parent(folder) != TESTS and not may_be_data:
        search.warnings.append(
            f"{folder}: the folder has no {OWN_FILE}, so it is not run; {_NOT_A_CASE_ADVICE}"
        )


@cached_per_repository
def _plugin_eval_folders(repo: Repository, plugin: str | None) -> list[str]:
    """Return the folders in which a plugin keeps the evals of all its skills."""
    if plugin is None or plugin in repo.layout.skill_files:
        return []
    reader = CaseReader(repo.disk, repo.layout.view)
    standard = [folder for name in EVAL_FOLDERS if (folder := reader.child(plugin, name))]
    folders = dict.fromkeys([*standard, *repo.layout.declared_evals(plugin)])
    return [folder for folder in folders if reader.is_folder(folder)]


def _add_plugin_cases(repo: Repository, subject: Subject, folder: str, search: CaseSearch) -> None:
    """Add the subject's cases from a folder of evals that all the skills of a plugin share.

    A case belongs to the skills that it names. If it names none, it belongs to the skills that the other
    cases name. If no case names a skill, every case belongs to every skill.
    """
    named_skills = _skills_named_by_cases(repo, folder)
    named_by_any = {skill for skills in named_skills.values() for skill in skills}
    plugin_skills = repo.layout.skills_of(repo.layout.plugin_around(folder) or ".")
    for case_file, skills in named_skills.items():
        if subject.path in (skills or named_by_any or [subject.path]):
            search.files.append(case_file)
            if not skills and len(named_by_any) != 1 and len(plugin_skills) > 1:
                search.warnings.append(
                    f"{case_file.path}: the case names no skill of its plugin, "
                    "so it runs for several skills; tag it with a skill's name"
                )


@cached_per_repository
def _skills_named_by_cases(repo: Repository, folder: str) -> dict[CaseFile, list[str]]:
    """Map each case in a plugin's shared folder of evals to the folders of the skills that it names."""
    layout, reader = repo.layout, CaseReader(repo.disk, repo.layout.view)
    aliases = {
        skill: {layout.skills[skill].name, posixpath.basename(skill)}
        for skill in layout.skills_of(layout.plugin_around(folder) or ".")
    }
    named_skills: dict[CaseFile, list[str]] = {}
    for case_file in _search_eval_folder(reader, folder, unread={}):
        if case_file.format.about:
            named_skills[case_file] = []
            with suppress(UserError):  # The error is reported when the case is loaded.
                is_about = case_file.format.about(reader, case_file.path, folder)
                named_skills[case_file] = [skill for skill in aliases if is_about(aliases[skill])]
    return named_skills


def _add_eval_files_in_mirrors(
    repo: Repository, reader: CaseReader, subject: Subject, search: CaseSearch
) -> None:
    """Add the lists of evals in the mirrors of a subject that has no folder of its own."""
    if any(map(reader.names, subject.mirrors)):
        files = eval_files.index(repo).outside_skills
        own_files = [file for file in files if not set(file.owners).isdisjoint(subject.paths)]
        _add_other_eval_files(reader, subject, own_files, search)


def _add_other_eval_files(
    reader: CaseReader, subject: Subject, files: Sequence[eval_files.EvalFile], search: CaseSearch
) -> None:
    """Add the subject's eval files from outside the standard places, unless they are part of a known case."""
    already_found = {case_file.path for case_file in search.files}
    case_folders = {parent(case_file.path) for case_file in search.files if case_file.owns_its_folder}
    case_folders = {folder for folder in case_folders if not within(subject.path, folder)}
    for file in files:
        if file.path in already_found or any(within(file.path, folder) for folder in case_folders):
            continue
        if file.format:
            search.files.append(CaseFile(file.format, file.path, file.in_shared_folder))
            if file.in_shared_folder:
                reader.shared_files.add(file.path)
        elif file.error:
            search.errors.append(file.error)
        else:
            search.unread[file.path] = file.unread_reason


def _record_hidden_evals(repo: Repository, reader: CaseReader, subject: Subject, search: CaseSearch) -> None:
    """Record as unread whatever is hidden from the agent as evals, unless it is read or holds results."""
    detected = repo.layout.detected_evals(subject.path)
    if not detected:
        return
    # An error message starts with its path, so it can be matched like one.
    known = [*search.unread, *(case_file.path for case_file in search.files), *search.errors]
    for case_file in search.files:
        with suppress(UserError):  # The error is reported when the file is loaded.
            known += case_file.format.parts(reader, case_file.path)
    for path, hidden_path in sorted(detected.items()):
        nearest_skill = next(
            folder
            for folder in ancestors(path)
            if folder == subject.path or folder in repo.layout.skill_files
        )
        is_known = any(known_path.startswith(hidden_path) for known_path in known)
        if nearest_skill != subject.path or hidden_path == TESTS or is_known:
            continue
        with suppress(UserError):
            data = reader.document(path) if reader.disk.file_info(path) else None
            if is_result_file(relative(path, subject.path), data):
                continue
        search.unread[hidden_path] = "it holds what looks like evals, so no agent gets it"
