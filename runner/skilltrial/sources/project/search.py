"""List the files of a project that a skill names, the files that those name, and so on. Nothing is loaded.

A project's documents and source files name much of the project only to describe it. So the search follows
less as it gets further from the skill: `Role` says how much.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from attrs import Factory, define

from skilltrial import limits
from skilltrial.masking import is_secret_file
from skilltrial.sources.files.views import IGNORED_NAMES, resolve
from skilltrial.sources.formats.detection import eval_files
from skilltrial.sources.parsing import frontmatter, names, text
from skilltrial.sources.project.index import index_of
from skilltrial.sources.project.mentions import SCRIPT_SUFFIXES
from skilltrial.sources.relpaths import ancestors, join, parent, relative, within
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import Subject

MAX_FOLDER_FILES = 200
MAX_FOLDER_BYTES = 5 * limits.MB
MAX_FILE_BYTES = 10 * limits.MB
MAX_TOTAL_FILES = 2000
MAX_TOTAL_BYTES = 50 * limits.MB

_AGENT_SETTINGS = re.compile(
    r"(?:^|/)(?:\.mcp\.json|\.?opencode\.jsonc?|\.[\w-]+-plugin/.*"
    r"|\.(?:claude|codex|cursor|gemini)/(?:settings(?:\.local)?\.json|config\.toml|hooks\.json|mcp\.json))$"
)
_SCRIPT_PATH = re.compile(r"(?:^|/)(?:scripts?|bin|hooks|tools)/|\.(?:sh|bash|zsh|ps1)$")
_DOCUMENT_SUFFIXES = (".md", ".mdx", ".markdown", ".txt", ".rst", ".adoc")
_SUBAGENTS_FOLDER = ".claude/agents"


class Reason(Enum):
    """Why no arm gets a file that a skill names. The value completes "... is not given, because"."""

    SECRET = "it is named like a secret"
    EVALS = "it is in tests/, or is an eval, a grader, an answer key or a report"
    SETTINGS = "it would start hooks or servers on every arm"
    COPY = "it holds the text that is under test"
    TOO_LARGE = "it is over the size limit for a project's files"
    LARGE_FOLDER = f"it has more than {MAX_FOLDER_FILES} files or {MAX_FOLDER_BYTES // limits.MB} MB"
    AMBIGUOUS = "a file nearer to the skill has the same path"
    NOT_CHECKED_OUT = "it is a submodule that is not checked out"


# An edit to a file that is left out for these reasons could break the skill, and no trial would show it.
UNMEASURED_REASONS = (Reason.TOO_LARGE, Reason.AMBIGUOUS, Reason.NOT_CHECKED_OUT)


class Role(Enum):
    """What a file is to the skill. This decides which of its mentions are followed."""

    INSTRUCTIONS = auto()  # A file of the skill, or a script that it runs. It may name files and folders.
    CODE = auto()  # A module or a configuration file that those name. It may name files.
    DOCUMENT = auto()  # It may name files, but the source code that it names is not searched in turn.
    IN_FOLDER = auto()  # A document that came with its folder. It may name only other documents.
    # An instruction file. It describes the whole project, so only the documents and scripts it names count.
    OVERVIEW = auto()


class ProjectFile(NamedTuple):
    """One file that a skill depends on."""

    source: str  # The path in the repository of the regular file that has the content.
    folder: str | None = None  # The folder that the file came with, if the file itself is not named.
    is_direct: bool = False  # Whether the skill or its code names the file, and not only some document.
    is_tool: bool = False  # Whether it is a script, or a file that a script uses.


@define
class FoundFiles:
    """The result of a search."""

    files: dict[str, ProjectFile] = Factory(dict)  # By their paths in the workspace.
    left_out: dict[str, Reason] = Factory(dict)  # By the paths of files and folders in the repository.
    subject_folders: set[str] = Factory(set)  # The workspace paths by which the skill names its own folder.
    links: set[str] = Factory(set)  # The paths, other than their sources, by which the files were reached.


class _Document(NamedTuple):
    """A file to search for mentions."""

    source: str
    path: str | None  # Its path in the workspace, or None for a file that is installed with a skill.
    project: str  # The folder of the project whose skill led to it.
    role: Role
    is_tool: bool = False


def is_project_skill(repo: Repository, subject: Subject) -> bool:
    """Return whether the agents that work in this repository load the subject from it."""
    if not subject.kind.is_invoked:
        return True
    return index_of(repo, frozenset()).project_of(subject.source_file) is not None


def find(
    repo: Repository,
    subject: Subject,
    companions: Sequence[Subject] = (),
    deleted: frozenset[str] = frozenset(),
) -> FoundFiles:
    """Return the project's files that a subject and its companions depend on.

    The files in `deleted` are treated as if they still existed.
    """
    return _Search(repo, subject, deleted).run([subject, *companions])


def depends_on(repo: Repository, subject: Subject, changed: set[str], deleted: frozenset[str]) -> bool:
    """Return whether a subject depends on any of the `changed` files, of which some are `deleted`."""
    found = find(repo, subject, deleted=deleted)
    unmeasured = (path for path, reason in found.left_out.items() if reason in UNMEASURED_REASONS)
    return not changed.isdisjoint(
        [*(file.source for file in found.files.values()), *found.links, *unmeasured]
    )


def named_by_other_skill(repo: Repository, subject: Subject) -> list[str]:
    """Return the repository's files that the main file of a skill which is not a project's names by a path.

    Such a skill is installed in other projects, so these files are not given with it.
    """
    index = index_of(repo, frozenset())
    main_file = resolve(index.view, subject.source_file)
    if main_file is None or not index.is_file(main_file):
        return []
    paths = {posixpath.normpath(mention) for mention in index.mentions([main_file])[main_file]}
    return [
        path
        for path in sorted(paths)
        if "/" in path
        and index.is_file(path)
        and not within(path, subject.path)
        and not index.is_file(join(subject.path, path))
    ]


class _Search:
    """One search. It goes breadth first, so the files that a skill names itself are the last to be cut."""

    def __init__(self, repo: Repository, subject: Subject, deleted: frozenset[str]) -> None:
        self._layout = repo.layout
        self._index = index_of(repo, deleted)
        self._subject = subject
        self._own_files: set[str] = set()  # The files of an instruction file that is the subject.
        self._found = FoundFiles()
        self._pending: list[_Document] = []
        self._queued: set[str] = set()
        self._added_as: set[tuple[str, Role | None, bool]] = set()
        self._hidden_tests: dict[str, Callable[[str], bool]] = {}
        self._total_bytes = 0

    def run(self, skills: Sequence[Subject]) -> FoundFiles:
        """Find the project's files that these skills refer to, directly or through other files."""
        for skill in skills:
            if not skill.kind.is_invoked:
                self._queue_instruction_file(skill)
            elif project := self._index.project_of(skill.source_file):
                self._queue_skill(skill, project)
        while self._pending:
            documents, self._pending = self._pending, []
            mentions = self._index.mentions([document.source for document in documents])
            for document in documents:
                for mention in mentions[document.source]:
                    self._follow(mention, document)
        return self._found

    def _queue_skill(self, skill: Subject, project: str) -> None:
        """Queue a skill's files, and add the subagent that its front matter names."""
        for source in self._index.files_in(skill.path):
            self._pending.append(_Document(source, None, project, Role.INSTRUCTIONS, self._is_script(source)))
        if isinstance(agent := skill.document.meta.get("agent"), str):
            for start in dict.fromkeys([project, "."]):
                for path, source in self._index.matches(join(start, _SUBAGENTS_FOLDER)):
                    if path.endswith(".md") and self._subagent_name(path, source) == agent:
                        file = ProjectFile(source, is_direct=True)
                        self._add(relative(path, start), file, path, project, Role.INSTRUCTIONS)

    def _queue_instruction_file(self, subject: Subject) -> None:
        """Queue an instruction file's own files, and add the project's files that it imports."""
        self._own_files = set(subject.own_paths)
        for source in sorted(filter(self._index.is_file, self._own_files)):
            self._pending.append(_Document(source, source, ".", Role.OVERVIEW))
        for imported in subject.project_imports:
            for path, source in self._index.matches(imported) if "*" not in imported else ():
                if path == imported:  # A folder cannot be imported.
                    self._add(path, ProjectFile(source, is_direct=True), path, ".", None)

    def _subagent_name(self, path: str, source: str) -> object:
        """Return the name in a subagent's front matter, or else the name of its file."""
        is_readable = 0 < self._index.sizes([source])[0] <= limits.MB
        content = text.decode(self._index.view.read([source])[0], source, lenient=True) if is_readable else ""
        return frontmatter.parse(content).meta.get("name") or posixpath.basename(path).removesuffix(".md")

    def _follow(self, mention: str, document: _Document) -> None:
        """Add what one mention means. It may be relative to the project, the repository or the document."""
        path = posixpath.normpath(mention)
        starts = [] if within(path, "..") else [(".", document.project), (".", ".")]
        if document.path is not None:
            starts.append((parent(document.path), parent(document.source)))
        elif within(path, ".."):
            self._queue_mounted_file(posixpath.normpath(join(parent(document.source), path)), document)
        for workspace_start, start in dict.fromkeys(starts):
            target = posixpath.normpath(join(start, path))
            submodules = [top for top in self._layout.view.uninitialized_submodules if within(target, top)]
            if submodules:
                self._found.left_out[submodules[0]] = Reason.NOT_CHECKED_OUT
                continue
            matches = self._index.matches(target)
            if not matches or self._is_in_evals_of_skill(document):
                continue
            destination = posixpath.normpath(join(workspace_start, path))
            if within(destination, ".."):
                destination = target
            if matches[0][0] == target:
                self._add_named_file(destination, target, matches[0][1], document)
            elif "/" in mention and document.role is Role.INSTRUCTIONS:
                self._add_folder(_before_glob(destination), _before_glob(target), matches, document.project)

    def _is_in_evals_of_skill(self, document: _Document) -> bool:
        """Return whether a document is one of a skill's evals. This is slow, so it is asked late."""
        return document.path is None and self._is_eval(document.source)

    def _queue_mounted_file(self, target: str, document: _Document) -> None:
        """Search a file that a skill reaches by `../`. It is mounted beside the skill, and is not added."""
        if self._index.is_file(target) and target not in self._queued:
            self._queued.add(target)
            self._pending.append(document._replace(source=target, role=Role.DOCUMENT))

    def _add_named_file(self, destination: str, path: str, source: str, named_in: _Document) -> None:
        """Add a file. A script may use the files beside it without naming them, so add its folder too."""
        is_direct = named_in.role in (Role.INSTRUCTIONS, Role.CODE, Role.OVERVIEW)
        project = named_in.project
        is_document = source.lower().endswith(_DOCUMENT_SUFFIXES)
        role: Role | None
        if named_in.role is Role.OVERVIEW and self._is_script(source):
            role = Role.INSTRUCTIONS
        elif named_in.role in (Role.IN_FOLDER, Role.OVERVIEW):
            if not is_document:
                return
            role = Role.IN_FOLDER
        elif is_document:
            role = Role.DOCUMENT
        elif self._is_script(source):
            role = Role.INSTRUCTIONS if is_direct else Role.DOCUMENT
        else:
            role = Role.CODE if is_direct else None
        is_tool = self._is_script(source) or (named_in.is_tool and not is_document)
        is_added = self._add(destination, ProjectFile(source, None, is_direct, is_tool), path, project, role)
        if is_added and role is Role.INSTRUCTIONS and parent(destination) != ".":
            self._add_folder(parent(destination), parent(path), self._index.matches(parent(path)), project)

    def _add_folder(
        self, destination: str, folder: str, matches: Sequence[tuple[str, str]], project: str
    ) -> None:
        """Add the files of a folder or a glob. If they are too many, add only the Markdown, or else none."""
        real_folder = resolve(self._index.view, folder) or folder
        owner = self._skill_around(real_folder)
        if self._is_eval(real_folder):
            self._found.left_out[folder] = Reason.EVALS
            return
        if not self._fits_in_a_folder(matches):
            self._found.left_out[folder] = Reason.LARGE_FOLDER
            matches = [(path, source) for path, source in matches if path.lower().endswith(".md")]
            if not self._fits_in_a_folder(matches):
                return
        for path, source in matches:
            if self._skill_around(source) in (None, owner):  # A folder does not bring the skills in it.
                file = ProjectFile(source, destination, is_tool=self._is_script(source))
                role = Role.IN_FOLDER if source.lower().endswith(_DOCUMENT_SUFFIXES) else None
                self._add(join(destination, relative(path, folder)), file, path, project, role)

    def _fits_in_a_folder(self, matches: Collection[tuple[str, str]]) -> bool:
        if len(matches) > MAX_FOLDER_FILES:
            return False
        return sum(self._index.sizes([source for _, source in matches])) <= MAX_FOLDER_BYTES

    def _add(self, destination: str, file: ProjectFile, path: str, project: str, role: Role | None) -> bool:
        """Add the file that the repository has at `path`, if it may be given. Return whether it was added.

        The file is searched in turn if it has a `role`, and once more for each new role.
        """
        found, source = self._found, file.source
        if source in self._own_files or not IGNORED_NAMES.isdisjoint(source.split("/")):
            return False
        if within(source, self._subject.path):
            inner_path = relative(source, self._subject.path)
            if source != self._subject.source_file and destination.endswith(f"/{inner_path}"):
                found.subject_folders.add(destination.removesuffix(f"/{inner_path}"))
            return False
        earlier = found.files.get(destination)
        if earlier and earlier.source == source:
            is_tool = earlier.is_tool or file.is_tool
            found.files[destination] = max(earlier, file, key=_directness)._replace(is_tool=is_tool)
            if (destination, role, file.is_tool) in self._added_as:
                return False
        size = 0 if earlier else self._index.sizes([source])[0]
        if reason := self._reason_to_leave_out(path, source, earlier, size):
            found.left_out[source] = reason
            return False
        self._added_as.add((destination, role, file.is_tool))
        found.files.setdefault(destination, file)
        found.links.update(link for link in (path, *ancestors(path)) if path != source)
        self._total_bytes += size
        if role:
            self._pending.append(_Document(source, destination, project, role, file.is_tool))
        return True

    def _reason_to_leave_out(
        self, path: str, source: str, earlier: ProjectFile | None, size: int
    ) -> Reason | None:
        """Return why no arm may get this file, or None if it may be given."""
        if is_secret_file(path) or is_secret_file(source):
            return Reason.SECRET
        if self._is_eval(path) or self._is_eval(source):
            return Reason.EVALS
        if _AGENT_SETTINGS.search(path):
            return Reason.SETTINGS
        if self._is_in_copy_of_subject(source):
            return Reason.COPY
        if earlier:
            return None if earlier.source == source else Reason.AMBIGUOUS
        is_full = len(self._found.files) >= MAX_TOTAL_FILES or self._total_bytes + size > MAX_TOTAL_BYTES
        return Reason.TOO_LARGE if is_full or size > MAX_FILE_BYTES else None

    def _is_eval(self, path: str) -> bool:
        """Return whether a path is an eval, a report, or a file that some skill's evals grade with."""
        owner = self._skill_around(path) or self._subject.path
        if owner not in self._hidden_tests:
            self._hidden_tests[owner] = self._layout.hidden_from(owner)
        return eval_files.is_report(path) or self._hidden_tests[owner](path)

    def _is_in_copy_of_subject(self, path: str) -> bool:
        """Return whether a path is in a skill with the subject's name, such as its copy for another agent."""
        owner = self._skill_around(path)
        aliases = map(names.fold_case, self._subject.aliases)
        return owner is not None and names.fold_case(posixpath.basename(owner)) in aliases

    def _skill_around(self, path: str) -> str | None:
        """Return the folder of the skill that a path is in. A skill at the root does not count."""
        folders: Iterator[str] = (folder for folder in (path, *ancestors(path)) if folder != ".")
        return next((folder for folder in folders if folder in self._layout.skill_files), None)

    def _is_script(self, source: str) -> bool:
        """Return whether a file is a program to run, going by its mode, its folder and its suffix."""
        info = self._index.view.file_info(source)
        is_executable = info is not None and info.executable
        return is_executable or (source.endswith(SCRIPT_SUFFIXES) and bool(_SCRIPT_PATH.search(source)))


def _directness(file: ProjectFile) -> tuple[bool, bool]:
    """Return a key that orders the ways to reach a file: by its folder, by a document, or by the skill."""
    return file.is_direct, file.folder is None


def _before_glob(path: str) -> str:
    """Return the folder in which a glob starts. A path that is not a glob is returned as it is."""
    return (posixpath.dirname(path.partition("*")[0]) or ".") if "*" in path else path
