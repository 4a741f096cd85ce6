"""Run the checks that only read files, and so need no container."""

import functools
from collections.abc import Iterator, Sequence

from attrs import Factory, define, frozen

from skilltrial.case import Case, Script, ScriptOutput
from skilltrial.checks import leaks, skill_files
from skilltrial.checks.finding import CheckFinding, Level, Problem, error, warning
from skilltrial.engine import preflight
from skilltrial.engine.grading.hard_assertion import has_unchecked_lines
from skilltrial.errors import UserError
from skilltrial.sources import cases
from skilltrial.sources.cases import locations, triggers, unread
from skilltrial.sources.files.conventions import TESTS, is_instruction_file
from skilltrial.sources.files.views import FolderView
from skilltrial.sources.formats.detection import skill_use
from skilltrial.sources.formats.table import OWN_FILE, OWN_FOLDER
from skilltrial.sources.parsing import text
from skilltrial.sources.relpaths import ancestors, join, parent, relative
from skilltrial.sources.repository import Repository
from skilltrial.sources.requirements.scan import Requirements, find_requirements
from skilltrial.sources.subjects import Subject
from skilltrial.tree import Tree
from skilltrial_core.records.bundle import Ending, Run

EMPTY_RUN = Run(id="check", finished_at="", ending=Ending.FINISHED)  # a run in which the agent did nothing


@define
class StaticCheckResult:
    """What the static checks found, with the cases that can be run and the number that were refused."""

    cases: list[tuple[Subject, Case]] = Factory(list)
    findings: list[CheckFinding] = Factory(list)
    refused: int = 0


def check_skills(
    repo: Repository, all_skills: Sequence[Subject], chosen: Sequence[Subject]
) -> StaticCheckResult:
    """Check the chosen skills and their cases.

    If none is chosen, check all skills, and also look for cases that belong to no skill.
    """
    result = StaticCheckResult()
    for skill in chosen or expected_to_run(repo, all_skills):
        loaded = cases.read(repo, skill, all_skills)
        problems = [
            *skill_files.problems(repo, skill),
            *map(error, loaded.errors),
            *map(warning, loaded.warnings),
            *map(warning, unread.for_subject(repo, skill, in_full=True)),
        ]
        try:
            triggers.load(repo, skill)
        except UserError as problem:
            problems.append(error(str(problem)))
        if chosen and not (loaded.cases or loaded.errors or loaded.refused):
            advice = f"Run `skilltrial init {skill.name}` to add one."
            problems.append(warning(f"{skill.path}: this {skill.kind.noun} has no cases. {advice}"))
        result.findings += [problem.found_in(skill.path) for problem in dict.fromkeys(problems)]

        result.refused += len(loaded.refused)
        # A refused case is an error only if no case is left, since a run could then measure nothing.
        level = Level.WARNING if loaded.cases else Level.ERROR
        result.findings += [
            CheckFinding(level, skill.path, case.name, f"{case.file}: refused: {case.reason}")
            for case in loaded.refused
        ]

        load_skill_files = functools.cache(functools.partial(_skill_files, repo, skill))
        for case in loaded.cases:
            result.cases.append((skill, case))
            problems = [
                *_setup_problems(case),
                *_prompt_and_rubric_problems(skill, case),
                *_grading_problems(case),
                *_ignored_fixture_files(repo, case),
                *leaks.answer_leaks(case),
                *leaks.skill_leaks(case, skill, load_skill_files),
            ]
            result.findings += [problem.found_in(skill.path, case.name) for problem in problems]
    if not chosen:
        messages = (*_cases_without_a_skill(repo, all_skills), *unread.without_subject(repo, in_full=True))
        result.findings += [warning(message).found_in(None) for message in messages]
    return result


def expected_to_run(repo: Repository, all_skills: Sequence[Subject]) -> list[Subject]:
    """Return every skill, and each instruction file that has cases."""
    return [skill for skill in all_skills if skill.needs_cases or cases.count(repo, skill)]


def faults_of_draft(skill: Subject, case: Case) -> Iterator[Problem]:
    """Yield the problems of a case's prompt and grading for which a drafted case is rejected."""
    yield from _prompt_and_rubric_problems(skill, case)
    yield from _grading_problems(case)
    yield from _unserved_port_problems(case)


def requirements_of(repo: Repository, skill: Subject) -> Requirements:
    """Return the programs and packages that the skill's files use."""
    return find_requirements(_skill_files(repo, skill), skill.main_file)


def _skill_files(repo: Repository, skill: Subject) -> Tree:
    """Return the skill's files, or an empty tree if they cannot be read."""
    try:
        return skill.load_files(repo).tree
    except UserError:  # `skill_files.problems` reports this error.
        return Tree()


def _setup_problems(case: Case) -> Iterator[Problem]:
    """Yield the problems that a run would warn about, or refuse, before its first trial."""
    origin = case.origin
    for note in case.notes:
        yield warning(f"{origin}: {note}")
    for missing in case.not_provided:
        yield warning(
            f"{origin}: {missing} is not provided, so the agent works without it. "
            "Add a mock if the case needs it."
        )
    for path in preflight.lfs_pointers(case):
        yield error(f"{origin}: {path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    if preflight.is_starter(case):
        yield warning(
            f"{origin}: this is still the starter case that `init` wrote, so it says little about the skill. "
            "Replace its prompt with a real request."
        )
    yield from _unserved_port_problems(case)


def _unserved_port_problems(case: Case) -> Iterator[Problem]:
    """Warn if the case's check connects to a port on which nothing can be listening."""
    if port := preflight.unserved_port(case):
        yield warning(f"{case.origin}: its check calls port {port}, and {preflight.NO_SERVER_ADVICE}")


def _prompt_and_rubric_problems(skill: Subject, case: Case) -> Iterator[Problem]:
    """Report an empty prompt, and a prompt or rubric item that suits only the arm with the skill."""
    origin, prompt = case.origin, case.task.turns[0]
    if not prompt:
        yield error(f"{origin}: this case has an empty prompt. Write the request that the agent gets.")
    if skill_use.without_skill_command(prompt, skill.aliases) != prompt:
        yield warning(
            f"{origin}: the prompt starts with the skill's slash command, which does not exist on the arm "
            "without the skill. Remove the command."
        )
    for item in case.grading.rubric:
        if skill_use.only_asks_about_skill_use(item, skill.aliases):
            yield warning(
                f"{origin}: the rubric item {text.excerpt(item)} tells the judge which result had the "
                f"{skill.kind.noun}. Remove it."
            )


def _grading_problems(case: Case) -> Iterator[Problem]:
    """Report graders that pass when nothing was done, and assertion lines whose failure is ignored."""
    grading = case.grading
    # Beside a rubric or a verifier, graders may only guard against harm, and then rightly pass on no work.
    if grading.graders and not grading.verifier and not grading.rubric:
        workspace = _UntouchedWorkspace(case.task.fixture)
        if all(grader.check(EMPTY_RUN, workspace).passed for grader in grading.graders):
            yield error(
                f"{case.origin}: its graders all pass when nothing was done. "
                "Add a grader that passes only if the task was done."
            )
    if has_unchecked_lines(grading.hard_assertion or ""):
        yield warning(
            f"{case.origin}: a line like `! a` or `a && b` can fail without failing the hard assertion. "
            "Add `|| exit 1` to it, or use `if` where it is only a condition."
        )


def _ignored_fixture_files(repo: Repository, case: Case) -> Iterator[Problem]:
    """Yield a warning if git tracks a case but ignores some files of its fixture."""
    is_listed_by_git = repo.layout.view.file_info
    if not (case.origin.lower().endswith(OWN_FILE) and is_listed_by_git(case.origin)):
        return
    folder = parent(case.origin)
    names = [name for name in FolderView(repo.root).names(folder) if name.lower() == OWN_FOLDER.input_folder]
    if not names:
        return
    fixture = join(folder, names[0])
    if is_listed_by_git(fixture):  # The fixture is a link, so its files are listed under another path.
        return
    paths = (entry.path for entry in case.task.fixture.entries)
    if ignored := [path for path in paths if not is_listed_by_git(join(fixture, path))]:
        more = f" and {len(ignored) - 1} more" if len(ignored) > 1 else ""
        yield warning(
            f"{fixture}: git ignores {ignored[0]}{more}, so other checkouts get a different fixture. "
            "Add the files with `git add -f`."
        )


@frozen
class _UntouchedWorkspace:
    """A workspace for graders that holds only the fixture. It has no container, so it runs no script."""

    fixture: Tree

    def __call__(self, path: str) -> bytes | None:
        """Return a file's content, or None if there is no such file."""
        entry = self.fixture.get(path)
        return entry.data if entry else None

    def paths(self) -> dict[str, str]:
        """Return every path, with its kind: "file", "link" or "folder"."""
        files = {entry.path: "file" if entry.link is None else "link" for entry in self.fixture.entries}
        folders = {folder: "folder" for path in files for folder in ancestors(path) if folder != "."}
        return folders | files

    def run(self, script: Script, data: Tree) -> ScriptOutput:
        """Report that the script could not be run."""
        return ScriptOutput(problem="no container was started")


def _cases_without_a_skill(repo: Repository, all_skills: Sequence[Subject]) -> Iterator[str]:
    """Yield a message for each folder of cases that matches no skill, as after a skill was renamed."""
    view = repo.layout.view
    expected = {folder for skill in all_skills for folder in locations.folders_in_tests(repo, skill)}
    case_files = [path for path in view.under(TESTS) if path.lower().endswith(f"/{OWN_FILE}")]
    case_folders = {parent(path) for path in case_files if view.file_info(path)}
    orphans = set()
    for folder in case_folders:
        has_a_skill = folder in expected or parent(folder) in expected
        is_inside_another_case = not case_folders.isdisjoint(ancestors(folder))
        if not has_a_skill and not is_inside_another_case:
            orphans.add(parent(folder))
    for folder in sorted(orphans):
        if is_instruction_file(folder):
            file = relative(folder, TESTS)
            yield f"{folder}: these cases never run, because there is no {file}. Move or remove them."
        elif not any(part.startswith(("_", ".")) for part in folder.split("/")):
            similar = text.closest_match(folder, expected)
            advice = (
                f"Did you mean {similar}?" if similar else "Move them to tests/, under their skill's path."
            )
            yield f"{folder}: these cases belong to no skill, so they never run. {advice}"
