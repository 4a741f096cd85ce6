"""Load a subject's cases from its case files, and collect the errors, warnings and refused cases."""

import posixpath
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from attrs import Factory, define, evolve

from skilltrial.case import Case, SubjectFiles
from skilltrial.errors import UserError
from skilltrial.sources.cases import eval_files, locations
from skilltrial.sources.formats.mcp import plugin_servers
from skilltrial.sources.formats.reader import CaseReader, NotACase
from skilltrial.sources.formats.table import OWN_FILE
from skilltrial.sources.formats.workspace import shared_environment
from skilltrial.sources.layout import PLUGIN_MANIFEST
from skilltrial.sources.parsing import names
from skilltrial.sources.parsing.models import UnsupportedError
from skilltrial.sources.relpaths import join, parent
from skilltrial.sources.repository import Repository, cached_per_repository
from skilltrial.sources.subjects import Subject
from skilltrial.sources.subjects.discovery import select_companion
from skilltrial_core.records.refusals import RefusedCase


@define
class LoadedCases:
    """The cases that can be run, and a message for everything that could not be loaded."""

    cases: list[Case] = Factory(list)
    errors: list[str] = Factory(list)  # Mistakes in case files. Any of them stops a run.
    warnings: list[str] = Factory(list)
    refused: list[RefusedCase] = Factory(list)  # Cases that need something which skilltrial does not support.


def default_folder(subject: Subject) -> str:
    """Return the folder in which new cases of a subject are created, relative to the repository's root."""
    return subject.mirrors[0]


def load(repo: Repository, subject: Subject, subjects: Sequence[Subject]) -> list[Case]:
    """Return the cases that can be run, or raise the first error."""
    return read_or_raise(repo, subject, subjects).cases


def read_or_raise(repo: Repository, subject: Subject, subjects: Sequence[Subject]) -> LoadedCases:
    """Load a subject's cases for a run. A mistake in a case raises `UserError`, but a refused case does not.

    The warnings are added to the notes of the first case, so that they appear in the report.
    """
    loaded = read(repo, subject, subjects)
    if loaded.errors:
        first, *others = loaded.errors
        raise UserError(f"{first} (`skilltrial check` shows {len(others)} more)" if others else first)
    if loaded.cases and loaded.warnings:
        loaded.cases[0] = evolve(loaded.cases[0], notes=(*loaded.cases[0].notes, *loaded.warnings))
    return loaded


def read(repo: Repository, subject: Subject, subjects: Sequence[Subject]) -> LoadedCases:
    """Load a subject's cases, and collect the errors in place of raising them.

    `subjects` are all the subjects of the repository, from which cases choose their companions.
    """
    reader = reader_for(repo, subject, subjects)
    try:
        search = locations.find_case_files(repo, reader, subject)
    except UserError as error:
        return LoadedCases(errors=[str(error)])
    if not search.files:
        return LoadedCases(errors=search.errors, warnings=[*search.warnings, *reader.warnings])
    return read_found(repo, subject, subjects, reader, search)


def read_found(
    repo: Repository,
    subject: Subject,
    subjects: Sequence[Subject],
    reader: CaseReader,
    search: locations.CaseSearch,
) -> LoadedCases:
    """Load the case files that a search found, and collect the errors in place of raising them."""
    # `list` only counts cases, and would start more slowly if these were imported at the top.
    from skilltrial.sources.cases import plugins
    from skilltrial.sources.formats.workspace import skill_copies
    from skilltrial.sources.project import workspace

    try:
        plugin, siblings = plugins.load_surroundings(repo, subject, subjects)
    except UserError as error:
        return LoadedCases(errors=[str(error)])
    servers = plugin_servers.servers_the_skill_may_use(
        reader, _plugin_folder(repo, subject), subject.document.body
    )

    def complete(case: Case) -> Case:
        """Add what the case gets from outside its own files."""
        case = shared_environment.apply_to_case(reader, case, locations.folders_in_tests(repo, subject))
        case = plugin_servers.record_missing_servers(case, servers)
        case = plugins.add_to_case(case, plugin, siblings)
        _check_install_names(case, subject)
        # The cases of an earlier commit are only compared with today's, and never run.
        if case.task.environment.repository and repo.snapshot is None:
            from skilltrial.sources.cases.checkout import add_to_case

            return add_to_case(repo, subject, case)
        return case

    loaded = LoadedCases(errors=search.errors, warnings=list(search.warnings))
    used_names: set[str] = set()
    original = plugins.original_of(repo, subject)
    for case_file in search.files:
        try:
            entries = case_file.format.read(reader, case_file.path)
            cases = [complete(entry) for entry in entries if isinstance(entry, Case)]
        except UnsupportedError as error:
            loaded.refused.append(_refuse_file(case_file.path, error))
        except NotACase as error:
            loaded.warnings.append(str(error))
        except UserError as error:
            loaded.errors.append(str(error))
        else:
            loaded.refused += [entry for entry in entries if isinstance(entry, RefusedCase)]
            for case in cases:
                case = skill_copies.remove_from_case(_with_unique_name(case, used_names), original)
                loaded.cases.append(workspace.add_to_case(repo, subject, subjects, case))
    loaded.warnings += reader.warnings
    return loaded


@cached_per_repository
def cached_search(repo: Repository, subject: Subject) -> tuple[CaseReader, locations.CaseSearch]:
    """Find a subject's case files once, for callers that only ask about them and do not load the cases.

    The reader remembers what it has parsed, but cannot load companions. Do not change the search result.
    """
    reader = reader_for(repo, subject, ())
    return reader, locations.find_case_files(repo, reader, subject)


def count(repo: Repository, subject: Subject) -> int:
    """Count a subject's cases. Broken and refused cases count too, so that a run reports them."""
    reader = reader_for(repo, subject, ())
    try:
        search = locations.find_case_files(repo, reader, subject)
    except UserError:
        return 1  # Count the error as a broken case.
    return _count_found(reader, search, with_refusals=False)[0]


def count_with_refusals(repo: Repository, subject: Subject) -> tuple[int, list[RefusedCase]]:
    """Return the number of a subject's cases, and those that are refused. No fixture is read."""
    try:
        reader, search = cached_search(repo, subject)
    except UserError:
        return 1, []
    return _count_found(reader, search, with_refusals=True)


def _count_found(
    reader: CaseReader, search: locations.CaseSearch, *, with_refusals: bool
) -> tuple[int, list[RefusedCase]]:
    """Count the cases that a search found. Without `with_refusals`, only whole files are seen as refused."""
    total = len(search.errors)
    refused: list[RefusedCase] = []
    for case_file in search.files:
        try:
            if with_refusals:
                refused += case_file.format.refused(reader, case_file.path)
            total += case_file.format.count(reader, case_file.path)
        except UserError as error:
            total += 1
            if isinstance(error, UnsupportedError):
                refused.append(_refuse_file(case_file.path, error))
    return total, refused


def repository_refs(repo: Repository, subject: Subject) -> set[str]:
    """Return the refs that a subject's cases name under `repository`. A broken case is passed over."""
    refs: set[str] = set()
    with suppress(UserError):
        reader, search = cached_search(repo, subject)
        for case_file in search.files:
            with suppress(UserError):
                refs.update(case_file.format.refs(reader, case_file.path))
    return refs


def read_folder(
    folder: Path, load_companion: Callable[[str, str], SubjectFiles] | None = None
) -> LoadedCases | None:
    """Load the cases that one folder defines, without a repository or a subject.

    Return None if the folder has no case file. A mistake in a case raises `UserError`.
    """
    reader, path = CaseReader.for_folder(folder)
    if load_companion:
        reader = evolve(reader, load_companion=load_companion)
    loaded = LoadedCases()
    used_names: set[str] = set()
    try:
        case_files = locations.case_files_in(reader, path)
        for case_file in case_files:
            try:
                entries = case_file.format.read(reader, case_file.path)
            except UnsupportedError as error:
                entries = [_refuse_file(case_file.path, error)]
            except NotACase as error:
                reason = str(error).removeprefix(f"{case_file.path}: ")
                entries = [_refuse_file(case_file.path, UnsupportedError(case_file.path, reason))]
            for entry in entries:
                if isinstance(entry, Case):
                    loaded.cases.append(_with_unique_name(entry, used_names))
                else:
                    loaded.refused.append(entry)
    except UserError as error:
        raise UserError(f"{reader.disk.root}/{error}") from None
    return loaded if case_files else None


def from_folder(folder: Path) -> list[Case]:
    """Return the cases that one folder defines. Raise `UserError` if it has none, or if any is refused."""
    loaded = read_folder(folder)
    if loaded is None:
        raise UserError(f"{folder}: the folder has no {OWN_FILE}; add one")
    if loaded.refused:
        refused = loaded.refused[0]
        raise UserError(f"{folder.resolve().parent / refused.file}: {refused.reason}")
    return loaded.cases


def reader_for(repo: Repository, subject: Subject, subjects: Sequence[Subject]) -> CaseReader:
    """Return the reader through which formats read a subject's case files and load its companions."""
    loaded: dict[Subject, SubjectFiles] = {}

    def load_companion(query: str, origin: str) -> SubjectFiles:
        companion = select_companion(subjects, subject, query, origin)
        if companion not in loaded:
            loaded[companion] = companion.load_files(repo)
        return loaded[companion]

    index = eval_files.index(repo)
    return CaseReader(
        repo.disk,
        repo.layout.view,
        subject,
        load_companion,
        lambda: index.skills_by_name,
        index.shared_results,
    )


def _plugin_folder(repo: Repository, subject: Subject) -> str:
    """Return the subject's own folder if that is a plugin, or else the plugin around it, or else the root."""
    if repo.layout.view.file_info(join(subject.path, PLUGIN_MANIFEST)):
        return subject.path
    return repo.layout.plugin_around(subject.path) or "."


def _refuse_file(path: str, error: UnsupportedError) -> RefusedCase:
    """Record a whole file as one refused case, named after its folder."""
    return RefusedCase(posixpath.basename(parent(path)), error.file, error.reason, error.key)


def _check_install_names(case: Case, subject: Subject) -> None:
    """Raise `UserError` if two of a case's skills would be installed under the same name."""
    installed = [subject.install_name, *(companion.name for companion in case.task.companions)]
    for name in installed:
        if installed.count(name) > 1:
            raise UserError(f"{case.origin}: two skills would be installed as {name}; remove or rename one")


def _with_unique_name(case: Case, used_names: set[str]) -> Case:
    """Give a case a safe name, with a number added if the name is taken. Add the name to `used_names`."""
    name = stem = names.safe_filename(case.name, "case")
    number = 1
    while names.fold_case(name) in used_names:
        number += 1
        name = f"{stem}-{number}"
    used_names.add(names.fold_case(name))
    return evolve(case, name=name)
