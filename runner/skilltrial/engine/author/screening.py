"""Decides which of an author's changes are accepted. They are untrusted, and may be saved in a repository.

An accepted file is a regular file with a portable name, a limited size and no known secret. Of its
permissions, only the executable bit is kept.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from attrs import frozen

from skilltrial import limits
from skilltrial.engine.author.jobs import RejectedPath
from skilltrial.masking import SecretMask, is_secret_file
from skilltrial.sandboxes.protocol import FileChanges
from skilltrial.sources.parsing.names import fold_case
from skilltrial.sources.relpaths import ancestors
from skilltrial.tree import Entry, Tree

MAX_FILES = 2000  # that one job may write
MAX_FILE_BYTES = limits.DOCUMENT_BYTES
_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 512
_MAX_SHOWN_PATH = 200  # characters

# Tools leave these behind when the author tries its work. They are dropped without a report.
_TOOL_OUTPUT = frozenset({"__pycache__", ".DS_Store", ".pytest_cache", ".mypy_cache", ".ruff_cache"})
_GIT_NAMES = (".git", "git~1")  # On Windows, `git~1` is a short name for `.git`.

_GIT_FOLDER = "git cannot store a .git folder; create the repository in setup.sh"
_ODD_NAME = "its name is too long or has a character that is not portable"
_UNREADABLE = "it is not a regular file, or the files are too large in total"
_LINK = "it is a symbolic link"
_TOO_LARGE = f"it is over the limit of {MAX_FILE_BYTES // limits.MB} MB for one file"
_TOO_MANY = f"the author's files are over the limit of {MAX_FILES:,}"
_SECRET_NAME = "it is named like a file of secrets; rename it, or create it in setup.sh"
_SECRET_CONTENT = "it may contain a secret from the author's input"
_SAME_NAME = "another path differs from it only in letter case or Unicode form"


@frozen
class ScreenedChanges:
    """The accepted changes to a workspace, and the paths that were rejected."""

    written: Tree = Tree()
    deleted: tuple[str, ...] = ()
    rejected: tuple[RejectedPath, ...] = ()

    def apply(self, workspace: Tree) -> Tree:
        """Return the workspace with the accepted changes."""
        deleted = set(self.deleted)
        # A file or link of the workspace may have been replaced by a folder.
        deleted.update(folder for entry in self.written.entries for folder in ancestors(entry.path))
        return workspace.where(lambda entry: entry.path not in deleted) | self.written


def screen(changes: FileChanges, workspace: Tree, mask: SecretMask) -> ScreenedChanges:
    """Split the changes that an author made to `workspace` into those that are accepted and the others."""
    reasons = dict(_find_rejections(changes, mask))
    candidates = changes.written.where(
        lambda entry: not (_is_ignored(entry.path) or _git_folder(entry.path) or entry.path in reasons)
    )
    deleted = tuple(path for path in changes.deleted if workspace.get(path))
    remaining = ScreenedChanges(candidates, deleted).apply(workspace)
    reasons |= dict.fromkeys(_ambiguous_paths(candidates, remaining), _SAME_NAME)
    reasons |= dict.fromkeys(_folders_over_the_limit(candidates), _TOO_MANY)
    accepted = candidates.where(lambda entry: reasons.keys().isdisjoint((entry.path, _top(entry.path))))
    rejected = (RejectedPath(_printable(mask.text(path)), reasons[path]) for path in sorted(reasons))
    return ScreenedChanges(accepted, deleted, tuple(rejected))


def _find_rejections(changes: FileChanges, mask: SecretMask) -> Iterator[tuple[str, str]]:
    """Yield each path that cannot be accepted whatever the other files are, with the reason."""
    files: dict[str, Entry | None] = {**dict.fromkeys(changes.omitted), **changes.written.by_path}
    for path, entry in files.items():
        if _is_ignored(path):
            continue
        if folder := _git_folder(path):
            yield folder, _GIT_FOLDER
        elif reason := _file_problem(entry, mask) if entry else _UNREADABLE:
            yield path, reason


def _file_problem(entry: Entry, mask: SecretMask) -> str | None:
    """Return why a file cannot be accepted, or None if it can."""
    if not _is_portable(entry.path):
        return _ODD_NAME
    if entry.link is not None:
        return _LINK
    if len(entry.data) > MAX_FILE_BYTES:
        return _TOO_LARGE
    if is_secret_file(entry.path):
        return _SECRET_NAME
    if mask.tree(Tree([entry])).entries != (entry,):
        return _SECRET_CONTENT
    return None


def _is_ignored(path: str) -> bool:
    """Return whether the path is a tool's cache, or is in a git repository at the top of the workspace."""
    return _top(path) == ".git" or not _TOOL_OUTPUT.isdisjoint(path.split("/"))


def _git_folder(path: str) -> str | None:
    """Return the path of the `.git` folder that contains this path, or None if there is none.

    A name counts as `.git` if any common file system treats it so.
    """
    names = path.split("/")
    for index, name in enumerate(names):
        if name.lower().rstrip(". ") in _GIT_NAMES:
            return "/".join(names[: index + 1])
    return None


def _is_portable(path: str) -> bool:
    """Return whether the path is relative, printable, and short enough for common file systems."""
    if not path.isprintable() or "\\" in path or len(path.encode()) > _MAX_PATH_BYTES:
        return False
    return all(
        name not in ("", ".", "..") and len(name.encode()) <= _MAX_NAME_BYTES for name in path.split("/")
    )


def _ambiguous_paths(written: Tree, all_files: Tree) -> Iterator[str]:
    """Yield the written files whose path, or one of whose folders, macOS cannot tell from another."""
    spellings = defaultdict(set)
    for entry in all_files.entries:
        for path in (entry.path, *ancestors(entry.path)):
            spellings[fold_case(path)].add(path)
    for entry in written.entries:
        if any(len(spellings[fold_case(path)]) > 1 for path in (entry.path, *ancestors(entry.path))):
            yield entry.path


def _folders_over_the_limit(written: Tree) -> Iterable[str]:
    """Return the top-level paths to reject so that the rest fits in `MAX_FILES`. The largest go first."""
    counts: defaultdict[str, int] = defaultdict(int)
    for entry in written.entries:
        counts[_top(entry.path)] += 1
    total, over = 0, []
    for name in sorted(counts, key=counts.__getitem__):
        total += counts[name]
        if total > MAX_FILES:
            over.append(name)
    return over


def _top(path: str) -> str:
    """Return the first name of a path."""
    return path.partition("/")[0]


def _printable(path: str) -> str:
    """Return a path for a message: shortened, and with an escape for each character that is not printable."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in path[:_MAX_SHOWN_PATH])
