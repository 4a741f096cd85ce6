"""Save new cases and their files to disk. Nothing that exists is ever changed."""

import itertools
import os
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path, PurePath

from skilltrial.errors import UserError
from skilltrial.sources import cases
from skilltrial.sources.parsing import names
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import Subject
from skilltrial.tree import Tree


def save_new_files(tree: Tree, folder: Path) -> None:
    """Write the tree's files into the folder. Raise `FileExistsError` instead of replacing a file."""
    for entry in tree.entries:
        path = folder / entry.path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o777 if entry.executable else 0o666, exist_ok=False)
        path.write_bytes(entry.data)


def unused_name(stem: str, is_taken: Callable[[str], bool]) -> str:
    """Return the first of `stem`, `stem-2`, `stem-3` and so on that is not taken."""
    options = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in options if not is_taken(name))


def folder_in_repository(repo: Repository, relative: str) -> Path:
    """Return the full path of a folder. Raise `UserError` if a link leads it out of the repository."""
    folder = repo.root / relative
    if not folder.resolve().is_relative_to(repo.root.resolve()):
        raise UserError(
            f"{relative}: a link in this path leads out of the repository. Replace it with a folder."
        )
    return folder


class CaseFolder:
    """The folder that a subject's new cases go in. Its methods return paths from the repository's root."""

    def __init__(self, repo: Repository, subject: Subject) -> None:
        """Raise `UserError` if a link leads the folder out of the repository."""
        self._relative = cases.default_folder(subject)
        self.path = folder_in_repository(repo, self._relative)

    def require_writable(self) -> None:
        """Raise `UserError` if the folder cannot be created or written. Nothing is created."""
        nearest = next(path for path in (self.path, *self.path.parents) if os.path.lexists(path))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise UserError(f"{nearest}: cases cannot be saved here. Make it a folder that you can write to.")

    def add_case(self, name: str, tree: Tree) -> str:
        """Save a case in a new folder, with a number added if the name is taken.

        It is written under a hidden name first, so that a crash cannot leave half a case for a run to find.
        """
        hidden = self.path / f".{secrets.token_hex(8)}.tmp"
        try:
            save_new_files(tree, hidden)
            name = self._free_name(name, "")
            hidden.rename(self.path / name)
        finally:
            shutil.rmtree(hidden, ignore_errors=True)
        return f"{self._relative}/{name}"

    def add_file(self, name: str, data: bytes) -> str:
        """Save a file beside the cases, with a number added before its suffix if the name is taken."""
        name = self._free_name(PurePath(name).stem, PurePath(name).suffix)
        save_new_files(Tree.of({name: data}), self.path)
        return f"{self._relative}/{name}"

    def _free_name(self, stem: str, suffix: str) -> str:
        """Return a name that nothing in the folder has, in any letter case."""
        taken = {names.fold_case(child.name) for child in self.path.glob("*")}
        return unused_name(stem, lambda name: names.fold_case(name + suffix) in taken) + suffix
