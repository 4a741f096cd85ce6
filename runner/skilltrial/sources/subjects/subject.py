"""The interface of a subject, which is the thing under test."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from attrs import field, frozen

from skilltrial.case import SubjectFiles
from skilltrial.sources.files.conventions import mirror_folders
from skilltrial.sources.files.trees import FileList
from skilltrial.sources.layout import RepoLayout
from skilltrial.sources.parsing.frontmatter import ParsedDocument
from skilltrial.sources.repository import Repository
from skilltrial.tree import Tree
from skilltrial_core.records.subjects import SubjectKind
from skilltrial_core.text import plural


@frozen
class Subject(ABC):
    """Something under test in a repository, which is a skill or an instruction file.

    A subject knows which files it has, where they are installed, and how to find its earlier versions.
    Commands ask it for these, and never test which kind of subject it is. To add a kind, write a subclass
    and return its instances from `discover`.
    """

    kind: ClassVar[SubjectKind]
    # Whether it is worth a warning that the subject has no cases. If not, it is passed over unless named.
    needs_cases: ClassVar[bool]

    name: str
    path: str  # Relative to the repository's root. The root itself is ".".
    key: str  # The start of the names of its report files. It is unique in the repository.
    folder: Path = field(hash=False)  # The folder on disk that holds its files.
    source_file: str = field(eq=False)  # The path of its main file in the repository, as spelled there.
    document: ParsedDocument = field(eq=False, repr=False)  # The front matter and body of its main file.

    @property
    @abstractmethod
    def warnings(self) -> tuple[str, ...]:
        """Return what is wrong with its main file."""

    @property
    def paths(self) -> tuple[str, ...]:
        """Return `path`, and then each other path that names the same subject."""
        return (self.path,)

    @property
    def mirrors(self) -> list[str]:
        """Return the folders under `tests/` that may hold its cases. New cases go in the first."""
        return mirror_folders(self.path)

    @cached_property
    def aliases(self) -> set[str]:
        """Return every name by which a user or an eval may refer to the subject."""
        aliases = {self.name, self.folder.name}
        declared_name = self.document.meta.get("name")
        if isinstance(declared_name, str):
            aliases.add(declared_name)
        return aliases

    def is_ignored(self, repo: Repository) -> bool:
        """Return whether git ignores the subject. Such a subject can be run, but has no earlier version."""
        return repo.layout.view.file_info(self.source_file) is None

    # The subject's files.

    @property
    @abstractmethod
    def main_file(self) -> str:
        """Return the path, among the installed files, of the file that holds the instructions."""

    @property
    def own_paths(self) -> list[str]:
        """Return the files and folders of the repository that the subject consists of."""
        return [self.path]

    @property
    def project_imports(self) -> list[str]:
        """Return the project's files that the agent loads along with the subject. Every arm gets them."""
        return []

    @abstractmethod
    def may_differ(self, repo: Repository, commit: str, changed: set[str]) -> bool:
        """Return False only if `list_files` gives the same files at the commit. This is much faster.

        `changed` has the files that differ from the commit, and the folders that contain them.
        """

    @abstractmethod
    def list_files(self, layout: RepoLayout[Any]) -> FileList:
        """List the files that an agent gets, as a working tree or a commit has them. Nothing is read."""

    @abstractmethod
    def load_tree(self, layout: RepoLayout[Any]) -> Tree:
        """Read the files that `list_files` lists."""

    @abstractmethod
    def editable_files(self, repo: Repository, tree: Tree) -> dict[str, str]:
        """Map each file of `tree` that a patch may change to its path in the repository."""

    @abstractmethod
    def is_unrelated_file(self, path: str) -> bool:
        """Return whether an installed file is there only because it shares a folder with the subject."""

    # Where the files are installed.

    @property
    @abstractmethod
    def install_name(self) -> str:
        """Return the name under which the files are installed in a sandbox. It is the same on every arm."""

    @abstractmethod
    def load_files(self, repo: Repository) -> SubjectFiles:
        """Return the working tree's version, ready to be installed on the `new` arm."""

    # The subject's other versions.

    @abstractmethod
    def at_commit(self, repo: Repository, commit: str) -> "Subject | None":
        """Return the subject as an earlier commit has it, even under another path, or None if it is new."""

    @abstractmethod
    def former_paths(self, repo: Repository) -> list[tuple[str, str]]:
        """Return each path that the subject had before a rename, latest first, with its likely report key."""

    @abstractmethod
    def is_draft(self, path: Path) -> bool:
        """Return whether a path on disk holds something that could be a draft of this subject."""

    @abstractmethod
    def load_draft(self, repo: Repository, path: Path) -> SubjectFiles:
        """Return the files that an agent would get if the draft at `path` replaced the subject."""


def count_by_kind(kinds: Iterable[SubjectKind]) -> str:
    """Count subjects in words, such as "3 skills and 1 instruction file"."""
    counts = Counter(kinds)
    return " and ".join(plural(counts[kind], kind.noun) for kind in SubjectKind if counts[kind]) or "0 skills"
