"""Load the project's files that a skill depends on, and decide which of them each case's workspace gets."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from attrs import evolve, frozen

from skilltrial.case import Case, Checkout, ProjectFiles, Task
from skilltrial.sources import answer_keys
from skilltrial.sources.files import trees
from skilltrial.sources.formats.detection import eval_files
from skilltrial.sources.formats.workspace import skill_copies
from skilltrial.sources.project import search
from skilltrial.sources.project.search import FoundFiles, Reason
from skilltrial.sources.relpaths import ancestors, within
from skilltrial.sources.repository import Repository, cached_per_repository
from skilltrial.sources.subjects import Subject, skills_among
from skilltrial.tree import Entry, Tree

_MAX_LISTED = 20  # The number of paths that one message lists.
# Part of a line of shell that may write a file, if the file's path follows.
_WRITES = r"(?:>\s*[\"']?(?:\S*/)?|\b(?:cp|mv|rm|ln|tee|install|sed -i|COPY|ADD)\b.*[\s\"'/])"


@frozen(eq=False)
class LoadedFiles:
    """The result of a search, with the content of the files."""

    found: FoundFiles
    tree: Tree  # By their paths in the workspace.
    untracked: Collection[str] = ()  # Those of these paths whose files git does not track.

    def for_task(self, task: Task) -> ProjectFiles:
        """Return the files that a task's workspace gets. Where the case has its own, those are kept.

        A folder that the case has too is the case's own, and gets only the files that are named one by one.
        """
        own_files = _own_files(task, self.found.files)
        own_folders = {folder for path in own_files for folder in ancestors(path)}

        def is_given(path: str) -> bool:
            is_taken = path in own_folders or not own_files.isdisjoint((path, *ancestors(path)))
            return not is_taken and self.found.files[path].folder not in own_folders

        files = self.tree.where(lambda entry: is_given(entry.path))
        if task.environment.checkout:
            files = self._to_lay_over(task.environment.checkout, task, files)
        return ProjectFiles(files, tuple(sorted(self.found.subject_folders)))

    def _to_lay_over(self, checkout: Checkout, task: Task, files: Tree) -> Tree:
        """Return the tracked documents and scripts that differ from the checkout's, to measure their edits.

        A pinned commit gets only documents, because a later script could hold the answer to its task.
        """
        is_pinned = task.environment.repository is not True
        in_checkout = checkout.read(files.by_path)
        setup = task.setup.tree if task.setup else Tree()

        def is_laid_over(entry: Entry) -> bool:
            if entry.path in self.untracked or self.is_source_code(entry.path):
                return False
            if is_pinned and not _is_markdown(entry.path):
                return False
            return entry != in_checkout.get(entry.path) and not may_write(setup, entry.path)

        return files.where(is_laid_over)

    def is_source_code(self, path: str) -> bool:
        """Return whether a file is neither Markdown nor used by a script. A checkout keeps its own version.

        A branch may change such a file together with others, so its version alone could break the project.
        """
        return path in self.found.files and not (_is_markdown(path) or self.found.files[path].is_tool)


def _is_markdown(path: str) -> bool:
    return path.lower().endswith((".md", ".mdx", ".markdown"))


def _own_files(task: Task, wanted: Collection[str]) -> set[str]:
    """Return the paths of the case's fixture, and those of `wanted` that its Dockerfile may provide."""
    own = {entry.path.rstrip("/") for entry in task.case_fixture.entries}
    if build := task.environment.build:
        dockerfile = build.where(lambda entry: entry.path == "Dockerfile")
        tails = {
            entry.path[slash.end() :] for entry in build.entries for slash in re.finditer("^|/", entry.path)
        }
        own.update(path for path in wanted if path in tails or may_write(dockerfile, path))
    return own


def may_write(scripts: Tree, path: str) -> bool:
    """Return whether a line of these scripts seems to write, replace or remove the file at this path."""
    texts = [entry.data.decode(errors="replace") for entry in scripts.entries if path.encode() in entry.data]
    return any(re.search(rf"{_WRITES}{re.escape(path)}(?![\w./-])", text) for text in texts)


def companions_of(task: Task, subjects: Sequence[Subject]) -> tuple[Subject, ...]:
    """Return the repository's skills that have the names of a task's companions."""
    names = {companion.name for companion in task.companions}
    return tuple(skill for skill in skills_among(subjects) if skill.install_name in names) if names else ()


@cached_per_repository
def load(repo: Repository, subject: Subject, companions: tuple[Subject, ...]) -> LoadedFiles:
    """Load the project's files that a subject and its companions depend on."""
    found = search.find(repo, subject, companions)
    if not found.files:
        return LoadedFiles(found, Tree())
    listing = trees.FileList({path: file.source for path, file in found.files.items()})
    tree = trees.load(repo.layout.view, listing, subject.path)

    original = skill_copies.OriginalSkill(subject.document, subject.aliases, subject.main_file, Tree)
    copies = [*skill_copies.find_copies(tree, original), *skill_copies.find_quotations(tree, original)]
    is_grading_file = grading_file_test(repo, subject, listing.files.values())
    for entry in tree.entries:
        source = listing.files[entry.path]
        is_eval = eval_files.path_suggests_evals(source) and eval_files.content_suggests_evals(
            entry.data, source
        )
        if is_eval or is_grading_file(source):
            found.left_out[source] = Reason.EVALS
        elif any(within(entry.path, copy) for copy in copies):
            found.left_out[source] = Reason.COPY
        else:
            continue
        del found.files[entry.path]
    entries = repo.layout.view.entries
    untracked = {path for path, source in listing.files.items() if entries[source].mode is None}
    return LoadedFiles(found, tree.where(lambda entry: entry.path in found.files), untracked)


def grading_file_test(repo: Repository, subject: Subject, sources: Collection[str]) -> Callable[[str], bool]:
    """Return a test for those of these files that are evals, or that the subject's evals grade with."""
    layout = repo.layout
    is_hidden = layout.hidden_from(subject.path)
    evals = layout.eval_files_of(subject.path)
    graded_with = answer_keys.find_outside_skill(set(sources), evals, layout.read_if_small)
    return lambda source: source in graded_with or is_hidden(source)


def add_to_case(repo: Repository, subject: Subject, subjects: Sequence[Subject], case: Case) -> Case:
    """Put the project's files in a case's workspace, and note which files are given and which are not."""
    loaded = load(repo, subject, companions_of(case.task, subjects))
    project = loaded.for_task(case.task)
    notes = [*_describe(loaded, project, subject.kind.noun)]
    if case.task.environment.repository:  # The checkout has the other files that the subject names.
        laid_over = list_paths(list(project.files.by_path))
        notes = (
            [f"These files are laid over the checkout, as the working tree has them: {laid_over}."]
            if laid_over
            else []
        )
    elif not search.is_project_skill(repo, subject):
        paths = search.named_by_other_skill(repo, subject)
        if missing := [path for path in paths if not case.task.fixture.get(path)]:
            notes.append(
                "The skill names these files of the repository, and no trial gets them: "
                f"{list_paths(missing)}. Only a project's skill, such as one in .claude/skills, gets the "
                "repository's files. If the skill needs them, move them into its folder."
            )
    return evolve(case, task=case.task.with_project_files(project), notes=(*case.notes, *notes))


def _describe(loaded: LoadedFiles, project: ProjectFiles, noun: str) -> Iterator[str]:
    """Yield the notes that say which of the files that a subject names are in a case's workspace."""
    files = loaded.found.files
    given = {path: file.folder for path, file in files.items() if project.files.get(path)}
    replaced = {path: file.folder for path, file in files.items() if path not in given}
    if given:
        yield f"Every arm gets these files of the project, which the {noun} depends on: {_summarize(given)}."
    if replaced:
        yield f"The case has its own files in place of these files of the project: {_summarize(replaced)}."
    for folder in project.subject_folders:
        yield f"The skill names its own files in {folder}/, so the arms with the skill also get them there."
    for reason in Reason:
        paths = sorted(path for path, why in loaded.found.left_out.items() if why is reason)
        if paths and reason is Reason.LARGE_FOLDER:
            yield (
                f"From each of these folders, only Markdown files can be given, because {reason.value}: "
                f"{list_paths(paths)}. Edits to the other files there are not measured. "
                f"If the {noun} needs one of them, name that file in the {noun}."
            )
        elif paths:
            yield f"No arm gets the following, because {reason.value}: {list_paths(paths)}."


def _summarize(folder_by_path: Mapping[str, str | None]) -> str:
    """List the files that are named one by one, and then each folder with its number of other files."""
    named = sorted(path for path, folder in folder_by_path.items() if folder is None)
    folders = [folder for folder in folder_by_path.values() if folder is not None]
    counts = [f"{folders.count(folder)} more in {folder}/" for folder in sorted(set(folders))]
    return list_paths(named + counts if named else [count.replace("more in", "in", 1) for count in counts])


def list_paths(paths: Sequence[str]) -> str:
    """Join paths for a message. A long list is cut short."""
    listed = ", ".join(paths[:_MAX_LISTED])
    return listed if len(paths) <= _MAX_LISTED else f"{listed} and {len(paths) - _MAX_LISTED:,} others"
