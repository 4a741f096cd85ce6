"""Find a suite by its ID or path, read it in its format, validate it, and compute its digest."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from attrs import evolve, frozen

from skilltrial import paths
from skilltrial.case import Case, SubjectFiles
from skilltrial.errors import UserError
from skilltrial.sources.formats.table import CASE_FILES
from skilltrial.sources.parsing import names, text
from skilltrial.sources.parsing.models import UnsupportedError
from skilltrial.sources.repository import Repository
from skilltrial.sources.suites import common, skillrank, toml_suite
from skilltrial.sources.suites.common import LoadCompanion, SuiteContents
from skilltrial.tree import Tree, digest_of
from skilltrial_core.analysis.refusals import describe_refusals
from skilltrial_core.records.refusals import RefusedCase

# To add a format, write a module with a `FORMAT` and list it here. The first that fits a folder reads it.
FORMATS = (
    toml_suite.FORMAT,
    skillrank.FORMAT,
)

_NO_VERIFIER = "the task has no verifier, so success cannot be measured; add verifier/verify.sh"


@frozen
class LoadedSuite:
    """A suite that is ready to run."""

    id: str
    version: str | None
    digest: str  # The hash of its content. Results are ranked together only if it is equal.
    cases: tuple[Case, ...]  # The tasks that can be run, sorted by name.
    source: str  # The ID or path that `load` was given.
    notes: tuple[str, ...] = ()
    refused: tuple[RefusedCase, ...] = ()  # The tasks that are left out. With any, a result is only partial.


@frozen
class _SuiteLocation:
    """The file or folder of a suite, and the suite's ID if that file may hold several."""

    path: Path
    id: str | None = None


def load(name: str, repo_root: Path | None, load_companion: LoadCompanion | None = None) -> LoadedSuite:
    """Load a suite. `name` is an ID in the repository's `suites/`, an ID in the package, or a path.

    A refused task is left out and listed in `refused`. A mistake in any task raises `UserError`.
    """
    location = _locate(name, repo_root)
    contents = _read(location, load_companion)
    _check_unique_names(contents, location.path)
    cases, refused = [], list(contents.refused)
    for case in sorted(contents.cases, key=lambda case: case.name):
        if contents.uses_rubrics and case.grading.rubric:
            cases.append(case)
        elif case.grading.has_verifier:
            cases.append(_without_rubric(case))
        else:
            refused.append(RefusedCase(case.name, case.origin, _NO_VERIFIER))
    if not cases:
        if refused:
            reasons = " ".join(describe_refusals(refused)[:3])
            raise UserError(
                f"{location.path}: every task of the suite is refused, so nothing can run. {reasons}"
            )
        raise UserError(f"{location.path}: the suite has no tasks; add at least one")
    runnable = tuple(_map_trees(case, _with_executable_scripts) for case in cases)
    digest = _digest(cases, refused)
    return LoadedSuite(contents.id, contents.version, digest, runnable, name, contents.notes, tuple(refused))


def with_checkouts(suite: LoadedSuite, repo: Repository | None, skill: SubjectFiles) -> LoadedSuite:
    """Give each task that has the key `repository` its checkout, without any copy of the skill.

    The repository is the one that holds the task, or else `repo`.
    """
    if not any(case.task.environment.repository for case in suite.cases):
        return suite
    from skilltrial.sources.cases import checkout

    with suppress(UserError):
        holder = Repository.containing(Path(suite.cases[0].origin).parent)
        repo = repo if repo == holder else holder
    cases, refused = [], list(suite.refused)
    for case in suite.cases:
        try:
            if repo is None and case.task.environment.repository:
                raise UnsupportedError(case.origin, "the case has the key `repository`, but is not in one")
            cases.append(checkout.add_to_suite_case(repo, skill, case) if repo else case)
        except UnsupportedError as error:
            refused.append(RefusedCase(case.name, error.file, error.reason, error.key))
    digest = digest_of(suite.digest, [case.task.environment.digest for case in cases])
    return evolve(suite, cases=tuple(cases), refused=tuple(refused), digest=digest)


def _digest(cases: list[Case], refused: list[RefusedCase]) -> str:
    """Hash a suite's tasks. Executable bits are left out, because wheels, zip files and Windows lose them.

    The names of refused tasks are included, so that the suite differs from one that never had those tasks.
    """
    tasks = [[case.name, _map_trees(case, _without_executable_bits).digest] for case in cases]
    tasks += sorted([task.name, "refused"] for task in refused)
    return digest_of(*tasks)


def _locate(name: str, repo_root: Path | None) -> _SuiteLocation:
    """Find a suite by its ID, by its path, or by `FILE#ID`."""
    known: dict[str, _SuiteLocation] = {}
    if "/" not in name:
        known.update(_suites_in(paths.data_folder("suites")))
        if repo_root:
            known.update(_suites_in(repo_root / "suites"))
    if name in known:
        return known[name]
    if name and Path(name).exists():
        return _SuiteLocation(Path(name))
    file, _, suite_id = name.rpartition("#")
    if file and Path(file).exists():
        return _SuiteLocation(Path(file), suite_id)
    if not known:
        raise UserError(f"{name}: there is no such file or folder; give a suite's ID or its path")
    advice = text.suggest(name, known, f"give a path, or one of {', '.join(sorted(known))}")
    raise UserError(f"no suite is called {text.excerpt(name)}; {advice}")


def _suites_in(folder: Path) -> Iterator[tuple[str, _SuiteLocation]]:
    """Yield the ID and location of each suite in a `suites/` folder."""
    for suite_format in FORMATS:
        if suite_format.suffix:
            for file in sorted(folder.glob(f"*{suite_format.suffix}")):
                for suite_id in suite_format.list_ids(file):
                    yield suite_id, _SuiteLocation(file, suite_id)
    for subfolder in sorted(folder.glob("[!._]*")):
        if subfolder.is_dir():
            yield subfolder.name, _SuiteLocation(subfolder)


def _read(location: _SuiteLocation, load_companion: LoadCompanion | None) -> SuiteContents:
    """Read a suite in one of the formats, a single task, or a plain folder of tasks."""
    folder = location.path
    if location.path.is_file():
        file, folder = location.path, location.path.parent
        for suite_format in FORMATS:
            if file.suffix.lower() == suite_format.suffix:
                return suite_format.read(file, location.id)
        suite_files = [name for suite_format in FORMATS for name in suite_format.files]
        if file.name.lower() not in (*CASE_FILES, *suite_files):
            titles = ", or ".join(suite_format.title for suite_format in FORMATS)
            raise UserError(f"{file}: this file is not a suite; give {titles}")
    children = {child.name.lower(): child for child in folder.iterdir()}
    for suite_format in FORMATS:
        for name in suite_format.files:
            if name in children:
                return suite_format.read(children[name], location.id)
    tasks = common.load_task_folder(folder, load_companion)
    if tasks is None or not (tasks.cases or tasks.refused):
        for suite_format in FORMATS:
            if suite_format.folders and children.keys() >= set(suite_format.folders):
                raise UserError(
                    f"{folder}: the suite has no {suite_format.files[0]}; add one that pins its fixture"
                )
        tasks = common.load_task_subfolders(children.get("tasks", folder), load_companion)
    cases = tuple(map(common.with_shared_environment, tasks.cases))
    return SuiteContents(
        folder.resolve().name, None, cases, tuple(tasks.warnings), tuple(tasks.refused), uses_rubrics=True
    )


def _check_unique_names(contents: SuiteContents, path: Path) -> None:
    """Raise `UserError` if two tasks have the same name, in any letter case."""
    seen = set()
    for case in contents.cases:
        if names.fold_case(case.name) in seen:
            raise UserError(f"{path}: two tasks are called {case.name}; rename one")
        seen.add(names.fold_case(case.name))


def _without_rubric(case: Case) -> Case:
    """Remove a task's rubric, if it has one, and add a note that says so."""
    if not case.grading.rubric:
        return case
    note = f"the rubric of {case.name} is not used: in this kind of suite the verifier alone decides"
    return evolve(case, grading=evolve(case.grading, rubric=(), expected=None), notes=(*case.notes, note))


def _map_trees(case: Case, convert: Callable[[Tree], Tree]) -> Case:
    """Return the case with `convert` applied to its fixture, build context, verifier and solution."""
    environment = case.task.environment
    if environment.build:
        environment = evolve(environment, build=convert(environment.build))
    task = evolve(case.task, fixture=convert(case.task.fixture), environment=environment)
    return common.map_grading_trees(evolve(case, task=task), convert)


def _without_executable_bits(tree: Tree) -> Tree:
    return Tree(evolve(entry, executable=False) for entry in tree.entries)


def _with_executable_scripts(tree: Tree) -> Tree:
    """Make every file that starts with `#!` executable."""
    return Tree(
        evolve(entry, executable=True) if entry.data.startswith(b"#!") else entry for entry in tree.entries
    )
