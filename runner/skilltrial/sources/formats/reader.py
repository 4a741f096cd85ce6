"""Give a case format safe access to files, and tell it which skill's cases it is reading."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

from attrs import field, frozen

from skilltrial import limits
from skilltrial.case import SubjectFiles
from skilltrial.errors import UserError
from skilltrial.sources.files import trees
from skilltrial.sources.files.views import IGNORED_NAMES, FileSystemView, FolderView, resolve
from skilltrial.sources.formats.detection import eval_files
from skilltrial.sources.parsing import structured
from skilltrial.sources.relpaths import join, within
from skilltrial.tree import Tree

T = TypeVar("T")


class NotACase(UserError):
    """An eval is valid in its own format, but cannot be run as a case. The other cases still run."""


class SkillUnderTest(Protocol):
    """The skill whose cases a reader reads."""

    @property
    def path(self) -> str:
        """Return the skill's folder, relative to the repository's root."""

    @property
    def aliases(self) -> set[str]:
        """Return every name by which an eval may refer to the skill."""


def _no_companions(query: str, origin: str) -> SubjectFiles:
    """Raise an error for a case that asks for a companion skill but is not in a repository of skills."""
    raise UserError(
        f"{origin}: the case names other skills, but it is not in a repository of skills; remove `skills`"
    )


@frozen
class CaseReader:
    """Reads the files of one skill's cases.

    Paths are relative to the root of `disk`. Links that lead outside that root are never followed.
    """

    disk: FolderView
    tracked: FileSystemView | None = None  # The files that git does not ignore. Links may lead only to these.
    skill: SkillUnderTest | None = None
    # Load another skill. It takes the skill's name or path, and the file that asks for it.
    load_companion: Callable[[str, str], SubjectFiles] = _no_companions
    # Return the paths of the repository's skills, by name.
    skills_by_name: Callable[[], Mapping[str, Sequence[str]]] = dict
    _shared_results: dict[Hashable, Any] = field(factory=dict, eq=False, repr=False)
    # The eval files that other skills read too.
    shared_files: set[str] = field(factory=set, init=False, eq=False)
    warnings: list[str] = field(factory=list, init=False, eq=False)  # Warnings about whole files.
    _documents: dict[str, Any] = field(factory=dict, init=False, eq=False, repr=False)
    _results: dict[Hashable, Any] = field(factory=dict, init=False, eq=False, repr=False)
    _listings: dict[str, list[str]] = field(factory=dict, init=False, eq=False, repr=False)

    @classmethod
    def for_folder(cls, folder: Path) -> tuple["CaseReader", str]:
        """Return a reader for one folder outside any repository, and the folder's path for that reader."""
        folder = folder.resolve()
        return cls(FolderView(folder.parent)), folder.name

    @property
    def aliases(self) -> set[str]:
        """Return every name by which an eval may refer to the skill under test."""
        return self.skill.aliases if self.skill else set()

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value cached under `key`, computing it on first use. Each skill has its own cache."""
        if key not in self._results:
            self._results[key] = compute()
        return cast(T, self._results[key])

    def cached_for_repository(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value cached under `key`, computing it on first use.

        All the readers of a repository share this cache, so the value must not depend on the skill.
        """
        if key not in self._shared_results:
            self._shared_results[key] = compute()
        return cast(T, self._shared_results[key])

    def is_the_skill(self, name: object) -> bool:
        """Decide whether a name in an eval refers to the skill under test.

        An eval may write `plugin:name`, or use the name that the skill had before a collection prefixed it.
        """
        if not isinstance(name, str) or not name:
            return False
        name = name.rpartition(":")[2]
        is_without_prefix = any(alias.endswith(f"-{name}") for alias in self.aliases)
        return name in self.aliases or (is_without_prefix and name not in self.skills_by_name())

    def is_tracked(self, path: str) -> bool:
        """Decide whether a path is tracked by git, or new and not ignored. Without git, every path is."""
        return self.tracked is None or bool(
            self.tracked.file_info(path) or next(self.tracked.under(path), None)
        )

    def real_path(self, path: str) -> str:
        """Return a path with its links resolved. Raise `UserError` if it leaves the repository's files."""
        target = resolve(self.disk, path)
        if target == path:
            return path
        if target is None or ".git" in target.split("/"):
            raise UserError(
                f"{path}: this is a link to outside the repository's files; replace it with a copy"
            )
        if not self.is_tracked(target):
            raise UserError(
                f"{path}: this is a link to a path that is missing or ignored by git; replace it with a copy"
            )
        return target

    def names(self, folder: str) -> list[str]:
        """Return the names in a folder, except those in `IGNORED_NAMES`."""
        if folder not in self._listings:
            self._listings[folder] = [
                name for name in self.disk.names(self.real_path(folder)) if name not in IGNORED_NAMES
            ]
        return self._listings[folder]

    def child(self, folder: str, *candidates: str) -> str | None:
        """Return the path of the first of these names that the folder has, in any letter case."""
        present = self.names(folder)
        for name in candidates:
            if name in present:
                return join(folder, name)
            lower_name = name.lower()
            for other in present:
                if other.lower() == lower_name:
                    return join(folder, other)
        return None

    def is_folder(self, path: str) -> bool:
        """Decide whether a path is a folder, or a link to a folder inside the root."""
        target = resolve(self.disk, path)
        return target is not None and self.disk.is_folder(target)

    def exists(self, path: str) -> bool:
        """Decide whether there is a file, a link or a folder at a path."""
        return self.disk.file_info(path) is not None or self.is_folder(path)

    def text(self, path: str) -> str:
        """Return the text of a file."""
        return self.disk.text(self.real_path(path), path)

    def json(self, path: str) -> Any:
        """Return the parsed content of a JSON file."""
        return structured.load_json(self.text(path), path)

    def document(self, path: str) -> Any:
        """Return the parsed content of a JSON, JSON Lines, TOML or YAML file, chosen by its suffix.

        The result is cached, so the caller must not change it.
        """
        if path not in self._documents:
            self._documents[path] = eval_files.parse(self.text(path), path)
        return self._documents[path]

    def tree(self, folder: str, *, without: Sequence[str] = (), for_agent: bool = True) -> Tree:
        """Load the files of a folder, except those at or under the paths in `without`.

        Links may lead to other parts of the repository only if `for_agent` is false, which means that only
        graders get the files.
        """
        real_path = self.real_path(folder)
        if not self.is_folder(real_path):
            raise UserError(f"{folder}: this is not a folder; replace it with a folder")
        if real_path != folder and within(folder, real_path):
            raise UserError(
                f"{folder}: this is a link to a folder that holds the case itself; remove the link"
            )
        listing = trees.list_files(
            self.disk,
            real_path,
            hidden=lambda path: any(within(path, each) for each in without),
            borrow=None if for_agent else self.tracked,
            most_files=limits.FIXTURE_FILES,
        )
        return trees.load(self.disk, listing, folder, limits.FIXTURE_BYTES)
