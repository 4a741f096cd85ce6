"""Define what a suite format provides, and load what the formats share: task folders and git fixtures."""

import posixpath
from collections.abc import Callable
from pathlib import Path

from attrs import evolve, frozen

from skilltrial.case import Case, Script, SubjectFiles
from skilltrial.errors import UserError
from skilltrial.sources import cases
from skilltrial.sources.cases import LoadedCases
from skilltrial.sources.files import trees
from skilltrial.sources.formats.reader import CaseReader
from skilltrial.sources.formats.table import CASE_FILES, OWN_FILE
from skilltrial.sources.formats.workspace import shared_environment
from skilltrial.sources.git import remotes
from skilltrial.sources.parsing import text
from skilltrial.tree import Tree
from skilltrial_core.records.refusals import RefusedCase

# Loads a skill that a case names under `skills`. It takes that name and the case's file.
LoadCompanion = Callable[[str, str], SubjectFiles]


@frozen
class SuiteContents:
    """A suite as its format reads it, before it is validated."""

    id: str
    version: str | None
    cases: tuple[Case, ...]
    notes: tuple[str, ...] = ()
    refused: tuple[RefusedCase, ...] = ()  # The tasks that need something which skilltrial does not support.
    uses_rubrics: bool = False  # If False, the verifiers alone decide.


@frozen(kw_only=True)
class SuiteFormat:
    """How to recognise and read one format of suite. All file and folder names are in lower case."""

    title: str  # What messages call the format.
    files: tuple[str, ...]  # A file with one of these names makes its folder a suite.
    read: Callable[[Path, str | None], SuiteContents]  # It takes the file, and the ID of the wanted suite.
    suffix: str | None = None  # Set if a file of any name with this suffix may hold suites.
    list_ids: Callable[[Path], list[str]] = lambda file: []  # It lists the suites in such a file.
    # A folder with all these subfolders was meant to be such a suite, so a missing file is an error.
    folders: tuple[str, ...] = ()


def load_task_folder(folder: Path, load_companion: LoadCompanion | None = None) -> LoadedCases | None:
    """Load the tasks that one folder defines, in any case format. Return None if it has no case file."""
    loaded = cases.read_folder(folder, load_companion)
    if loaded is not None:
        # The paths in messages start with the folder's own name. Put the rest of its path in front.
        loaded.cases = [evolve(case, origin=str(folder.parent / case.origin)) for case in loaded.cases]
        loaded.refused = [evolve(task, file=str(folder.parent / task.file)) for task in loaded.refused]
    return loaded


def load_task_subfolders(folder: Path, load_companion: LoadCompanion | None = None) -> LoadedCases:
    """Load the tasks in each subfolder of a folder. A subfolder with no task gets a warning."""
    result = LoadedCases()
    for subfolder in sorted(folder.glob("[!._]*")):
        if not subfolder.is_dir():
            continue
        reject_link(subfolder)
        if loaded := load_task_folder(subfolder, load_companion):
            result.cases += loaded.cases
            result.refused += loaded.refused
        else:
            case_files = f"{', '.join(CASE_FILES[:-1])} or {CASE_FILES[-1]}"
            result.warnings.append(f"{subfolder} is left out: it has no {case_files}")
    return result


def with_shared_environment(case: Case) -> Case:
    """Give a `case.md` the Dockerfile and set-up script that are beside its folder, as `run` does."""
    file = Path(case.origin)
    if file.name.lower() != OWN_FILE:
        return case
    reader, _ = CaseReader.for_folder(file.parent)
    try:
        completed = shared_environment.apply_to_case(reader, evolve(case, origin=file.name), ["."])
    except UserError as error:
        raise UserError(f"{reader.disk.root}/{error}") from None
    return evolve(completed, origin=case.origin)


def reject_link(folder: Path) -> None:
    """Raise `UserError` if a folder of a suite is a link."""
    if folder.is_symlink():
        raise UserError(f"{folder}: this is a link; replace it with a copy of the folder")


def load_git_fixture(file: Path, url: str, commit: object, folder: str = ".") -> tuple[Tree, list[str]]:
    """Fetch a folder of a commit, without any history. Return its files, and a note on each that is missing.

    `file` is the suite's file. Errors name it, and a `url` that is a path is relative to its folder.
    """
    if not isinstance(commit, str) or not remotes.FULL_COMMIT.fullmatch(commit.strip()):
        problem = (
            f"is {text.excerpt(commit)}, which could point to different files later"
            if commit
            else "is missing"
        )
        raise UserError(
            f"{file}: the fixture's commit {problem}; give the full id that `git rev-parse` prints"
        )
    folder = posixpath.normpath(folder.strip("/"))
    try:
        view, full_id = remotes.fetch(remotes.parse_url(url, file.parent), commit.strip())
        tree = trees.load(view, trees.list_files(view, folder), "the fixture")
    except UserError as error:
        raise UserError(f"{file}: {error}") from None
    if not tree:
        raise UserError(
            f"{file}: the fixture has no files in {text.excerpt(folder)}; check the commit and the folder"
        )
    return tree, remotes.missing_content(view, full_id, folder, tree)


def map_grading_trees(case: Case, convert: Callable[[Tree], Tree]) -> Case:
    """Return the case with `convert` applied to the files of its verifier and of its reference solution."""

    def convert_script(script: Script | None) -> Script | None:
        return evolve(script, tree=convert(script.tree)) if script else None

    verifier, solution = convert_script(case.grading.verifier), convert_script(case.grading.solution)
    return evolve(case, grading=evolve(case.grading, verifier=verifier, solution=solution))
