"""Load a skill's files from its folder: in the repository, in someone else's, or in a draft."""

import codecs
import os
import posixpath
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from skilltrial import limits
from skilltrial.case import SKILL_FILE, SubjectFiles
from skilltrial.errors import UserError
from skilltrial.sources.files import trees
from skilltrial.sources.files.views import FileInfo, FileSystemView, FolderView, resolve
from skilltrial.sources.git import plumbing
from skilltrial.sources.git.views import WorkTreeView
from skilltrial.sources.layout import RepoLayout
from skilltrial.sources.parsing import names, text
from skilltrial.sources.relpaths import ancestors, join, parent, relative
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects.subject import Subject
from skilltrial.tree import Tree

_IGNORE_FILE = ".gitignore"


def list_files(layout: RepoLayout[Any], skill: str, skill_file: str) -> trees.FileList:
    """List the files that an agent gets with the skill in a folder. `skill_file` is its SKILL.md."""
    view = layout.view
    listing = trees.list_files(
        view, skill, hidden=layout.hidden_from(skill), borrow=view, most_files=limits.SKILL_FILES
    )
    # Install it as a regular file called SKILL.md. Agents accept no other spelling, and some no link.
    spelling = relative(skill_file, skill)
    listing.files.pop(spelling, None)
    listing.links.pop(spelling, None)
    listing.files[SKILL_FILE] = resolve(view, skill_file) or skill_file
    for path, target in listing.links.items():
        if posixpath.normpath(posixpath.join(parent(path), target)) == spelling:
            listing.links[path] = posixpath.join(posixpath.dirname(target), SKILL_FILE)
    return listing


def load_tree(layout: RepoLayout[Any], skill: str, skill_file: str) -> Tree:
    """Read the files that `list_files` lists. Raise `UserError` if they are over a size limit."""
    tree = trees.load(layout.view, list_files(layout, skill, skill_file), skill, limits.SKILL_BYTES)
    instructions = tree.get(SKILL_FILE)
    if instructions is None:
        raise _not_a_skill_error(skill)
    if len(instructions.data) > limits.DOCUMENT_BYTES:
        raise text.too_large_error(skill_file)
    return tree


def _not_a_skill_error(folder: str) -> UserError:
    """Return the error for a folder that the user gave as a skill, and that is not one."""
    return UserError(f"{folder}: the folder has no {SKILL_FILE}; give the path of a skill's folder")


def load(folder: Path) -> SubjectFiles:
    """Load the skill in a folder. Inside a git repository, ignored files are left out, as in a run."""
    return _load_from_view(*_open(folder))


def load_draft(repo: Repository, skill: Subject, folder: Path) -> Tree:
    """Return the files that an agent would get if the folder were copied over the skill.

    The draft loses the same files as the working tree's version, so that only real edits differ.
    """
    view, path = _open(folder)
    filenames = [relative(file, path) for file in view.under(path)]
    ignored = _ignored_files(repo, skill, folder, filenames)
    if isinstance(view, FolderView):
        # This raises an error if a link points outside the folder.
        trees.list_files(view, ".", hidden=lambda file: file in ignored)
        # View the draft from its parent. A skill at the root of a view would lose folders such as `tests`.
        view, path = FolderView(view.root.parent), view.root.name
    draft_view = _ViewWithoutIgnoredFiles(view, path, {join(path, filename) for filename in ignored})
    tree = _load_from_view(draft_view, path).tree
    is_hidden = repo.layout.hidden_from(skill.path)
    return tree.where(lambda entry: not is_hidden(join(skill.path, entry.path)))


def _open(folder: Path) -> tuple[FileSystemView, str]:
    """Return a view that lists the skill in this folder, and the skill's path in that view.

    The view is the git working tree if git lists the skill, and otherwise the plain folder.
    """
    folder = folder.resolve()
    has_skill = RepoLayout(FolderView(folder)).skill_md(".") is not None
    # A SKILL.md that links to a file outside the folder can only be read through the repository.
    if has_skill or (folder / SKILL_FILE).is_file():
        with suppress(plumbing.GitError):
            root = plumbing.repository_root(folder)
            work_tree, path = WorkTreeView(root), folder.relative_to(root).as_posix()
            if RepoLayout(work_tree).skill_md(path):
                return work_tree, path
    if not has_skill:
        raise _not_a_skill_error(str(folder))
    return FolderView(folder), "."


def _load_from_view(view: FileSystemView, path: str) -> SubjectFiles:
    """Load the files of the skill at `path`. Raise an error if that folder is not a skill."""
    layout = RepoLayout(view)
    skill_md = layout.skill_md(path)
    if skill_md is None:
        raise _not_a_skill_error(path)
    tree = load_tree(layout, path, skill_md.file)
    return SubjectFiles(names.install_name(skill_md.name), tree, SKILL_FILE)


def _ignored_files(repo: Repository, skill: Subject, draft: Path, filenames: Sequence[str]) -> set[str]:
    """Return the draft's files that git would ignore in the skill's folder, or that the draft ignores."""
    if skill.is_ignored(repo):
        return set()  # Ignore rules are not applied to the working tree's version of such a skill either.
    work_tree = repo.layout.view
    git_root = repo.root / work_tree.entries[skill.source_file].repository  # This may be a submodule.
    skill_path = skill.folder.relative_to(git_root).as_posix()
    subfolders = {folder for filename in filenames for folder in ancestors(filename)}
    # Each pair is the folder to which some rules apply, and the folder on disk that has those rules.
    rule_folders = [(folder, git_root / folder) for folder in ancestors(skill_path)]
    for top in (skill.folder, draft):
        rule_folders += [(join(skill_path, folder), top / folder) for folder in subfolders]
    # Git refuses to check paths behind a link, so it runs in a folder that holds only the ignore files.
    with tempfile.TemporaryDirectory(prefix="skilltrial-") as scratch:
        for target, source in rule_folders:
            if (source / _IGNORE_FILE).is_file():
                rules = (source / _IGNORE_FILE).read_bytes().removeprefix(codecs.BOM_UTF8)
                Path(scratch, target).mkdir(parents=True, exist_ok=True)
                with Path(scratch, target, _IGNORE_FILE).open("ab") as file:
                    file.write(rules + b"\n")
        git_folder = plumbing.run_and_split(git_root, "rev-parse", "--absolute-git-dir", terminator="\n")[0]
        output = plumbing.run(
            Path(scratch),
            *(f"--git-dir={git_folder}", "--work-tree=.", "--no-literal-pathspecs"),
            *("check-ignore", "--no-index", "-z", "--stdin"),
            stdin=b"".join(os.fsencode(f"./{join(skill_path, filename)}\0") for filename in filenames),
            accepted=(0, 1),
        )
    matched = (relative(path.removeprefix("./"), skill_path) for path in os.fsdecode(output).split("\0")[:-1])
    # Git keeps a tracked file even if a rule matches it.
    return {filename for filename in matched if join(skill.path, filename) not in work_tree.entries}


class _ViewWithoutIgnoredFiles:
    """A view without the draft's ignored files. Over a plain folder, it lists nothing but the draft."""

    def __init__(self, view: FileSystemView, draft_path: str, ignored: Collection[str]) -> None:
        self.root = view.root
        self._view = view
        self._ignored = ignored
        self._top = draft_path if isinstance(view, FolderView) else "."

    def file_info(self, path: str) -> FileInfo | None:
        """Describe a file or link, unless it is ignored."""
        return None if path in self._ignored else self._view.file_info(path)

    def under(self, folder: str) -> Iterator[str]:
        """Yield the paths below a folder that are not ignored."""
        paths = self._view.under(self._top if folder == "." else folder)
        return (path for path in paths if path not in self._ignored)

    def sizes(self, paths: Sequence[str]) -> list[int]:
        """Return the size of each file in bytes."""
        return self._view.sizes(paths)

    def read(self, paths: Sequence[str]) -> list[bytes]:
        """Return the content of each file."""
        return self._view.read(paths)
