"""Load the project's files that the `previous` arm gets, and find the edits to them that no case measures."""

from collections.abc import Iterator, Mapping, Sequence

from attrs import evolve, field, frozen

from skilltrial.case import Case, ProjectFiles, Task
from skilltrial.errors import UserError
from skilltrial.sources.branch import changes
from skilltrial.sources.git.bases import Base
from skilltrial.sources.git.plumbing import GitError
from skilltrial.sources.project import search, workspace
from skilltrial.sources.project.search import Reason
from skilltrial.sources.project.workspace import LoadedFiles, list_paths
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import Subject, discover, versions
from skilltrial.tree import Tree

_CHECKOUT_ADVICE = (
    " A case with `repository` does not measure a deleted or untracked file, and at a pinned commit it "
    "measures only Markdown files."
)


@frozen
class BaseProjectFiles:
    """The project's files that a subject depends on, as the base has them."""

    by_case: Mapping[str, ProjectFiles] = field(factory=dict)  # Only the cases that get other files now.
    edited: tuple[str, ...] = ()  # The workspace paths of the files that were edited, added or deleted.
    unmeasured: tuple[str, ...] = ()  # A message for the edits that no case can measure.
    warnings: tuple[str, ...] = ()  # A message for the edits that only some cases measure.
    errors: tuple[str, ...] = ()  # Why the base's files cannot be used.


def at_base(
    repo: Repository,
    subject: Subject,
    subjects: Sequence[Subject],
    cases: Sequence[Case],
    previous_tasks: Mapping[str, Task],
    base: Base,
) -> BaseProjectFiles:
    """Load what the base's version of a subject and of its companions depend on.

    `previous_tasks` maps the name of each case to its task with the companions of the `previous` arm.
    """
    old_subject, changed_paths = (
        subject.at_commit(repo, base.commit),
        changes.changed_paths(repo, base.commit),
    )
    if old_subject is None or not changed_paths:
        return BaseProjectFiles()
    old_repo = repo.as_of(base.commit)
    by_case: dict[str, ProjectFiles] = {}
    edits = _Edits()
    checked_out: dict[tuple[LoadedFiles, LoadedFiles], LoadedFiles] = {}
    for case in cases:
        new = workspace.load(repo, subject, workspace.companions_of(case.task, subjects))
        previous_task = previous_tasks[case.name]
        old_subjects = discover(old_repo) if previous_task.companions else ()
        try:
            stored = workspace.load(
                old_repo, old_subject, workspace.companions_of(previous_task, old_subjects)
            )
            if (stored, new) not in checked_out:
                checked_out[stored, new] = _as_checked_out(repo, subject, base, stored, new)
        except GitError:
            raise
        except UserError as error:
            message = f"The previous version of {subject.name}, at {base.ref}, was not run: {error}."
            return BaseProjectFiles(errors=(message,))
        old = checked_out[stored, new]
        old_project = old.for_task(case.task)
        if old_project != case.task.project:
            by_case[case.name] = old_project
        edits.add_case(case, old, new, old_project, changed_paths)
    unmeasured, warnings = tuple(edits.unmeasured(subject)), tuple(edits.warnings())
    return BaseProjectFiles(by_case, tuple(sorted(edits.measured)), unmeasured, warnings)


def _as_checked_out(
    repo: Repository, subject: Subject, base: Base, old: LoadedFiles, new: LoadedFiles
) -> LoadedFiles:
    """Return the base's files as a checkout would write them, without those that today's evals grade with."""
    if not old.tree:
        return old
    old_sources = {path: file.source for path, file in old.found.files.items()}
    new_sources = {path: file.source for path, file in new.found.files.items()}
    is_grading_file = workspace.grading_file_test(repo, subject, old_sources.values())
    tree = old.tree.where(lambda entry: not is_grading_file(old_sources[entry.path]))
    return evolve(
        old, tree=versions.as_checked_out(repo, base.commit, tree, old_sources, new.tree, new_sources)
    )


class _Edits:
    """Collects the edited files, and which cases give them to the agent."""

    def __init__(self) -> None:
        self.measured: set[str] = set()
        self._replaced_in: dict[str, list[str]] = {}  # Maps a file to the cases that have their own.
        self._named: set[str] = set()  # The files that the skill or its code names one by one.
        self._left_out: dict[str, Reason] = {}
        self._has_checkout = False
        self._source_code: set[str] = set()  # The files of which a checkout keeps its own version.

    def add_case(
        self, case: Case, old: LoadedFiles, new: LoadedFiles, old_project: ProjectFiles, changed: set[str]
    ) -> None:
        """Record the edits to the files that one case needs. `changed` has all changed paths."""
        self._has_checkout |= bool(case.task.environment.repository)
        setup = case.task.setup.tree if case.task.setup else Tree()
        for path, file in (old.found.files | new.found.files).items():
            before, after = old.tree.get(path), new.tree.get(path)
            # A file is also on only one arm if only one version of the skill names it. That is not an edit.
            if before == after or not ((before and after) or file.source in changed or path in changed):
                continue
            if case.task.environment.repository and (new if after else old).is_source_code(path):
                self._source_code.add(path)
                continue
            if file.is_direct:
                self._named.add(path)
            is_given = old_project.files.get(path) or case.task.project.files.get(path)
            if is_given and not workspace.may_write(setup, path):
                self.measured.add(path)
            else:
                self._replaced_in.setdefault(path, []).append(case.name)
        for source, reason in (old.found.left_out | new.found.left_out).items():
            if source in changed and reason in search.UNMEASURED_REASONS:
                self._left_out[source] = reason

    def unmeasured(self, subject: Subject) -> Iterator[str]:
        """Yield a message for the edited files that no trial gets."""
        if paths := sorted(self._replaced_in.keys() & self._named - self.measured):
            yield (
                f"The edit to {list_paths(paths)} was not measured. {subject.name} depends on that path, but "
                "every case puts its own file there. Remove the file from a case's fixture, Dockerfile or "
                "setup.sh, or add a case that does not have it."
                + (_CHECKOUT_ADVICE if self._has_checkout else "")
            )
        for path, reason in sorted(self._left_out.items()):
            yield (
                f"The edit to {path} was not measured. {subject.name} names that file, but no arm gets it, "
                f"because {reason.value}. Review the edit by hand."
            )

    def warnings(self) -> Iterator[str]:
        """Yield a message for the other edited files that a case or its checkout replaces with its own."""
        if self._source_code:
            yield (
                f"The edit to {list_paths(sorted(self._source_code))} is not measured by the cases with "
                "`repository`, because every arm gets the project's code from the case's commit."
            )
        paths_by_cases: dict[str, list[str]] = {}
        for path, case_names in sorted(self._replaced_in.items()):
            if path in self.measured or path not in self._named:
                paths_by_cases.setdefault(list_paths(case_names), []).append(path)
        for listed_cases, paths in paths_by_cases.items():
            yield (
                f"The edit to {list_paths(paths)} is not measured by the cases that have their own files "
                f"there: {listed_cases}."
            )
