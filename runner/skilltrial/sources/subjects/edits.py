"""Split the edit between two versions of a subject into hunks, and make the versions in between."""

from collections.abc import Collection

from attrs import evolve

from skilltrial.case import SubjectFiles
from skilltrial.sources.subjects import pieces, versions
from skilltrial.sources.subjects.imports import is_only_an_import
from skilltrial.sources.subjects.pieces import Piece
from skilltrial.tree import Entry, Tree


class SubjectEdit:
    """The hunks that turn the previous version of a subject into the new one.

    An edit may move an instruction file's text to another file, as when `CLAUDE.md` becomes a link to
    `AGENTS.md`. The move is then one hunk, and the text is compared line by line across the two files. So
    every choice of hunks gives a version that has the text.
    """

    def __init__(self, previous: SubjectFiles, new: SubjectFiles) -> None:
        self._previous, self._new = previous, new
        self._moved_paths = _paths_of_move(previous, new)
        self._move: Piece | None = None
        if self._moved_paths:
            after_move = _with_text_moved(previous.tree, previous.main_file, new, self._moved_paths)
            self._move = Piece(previous.main_file, text=self._describe_move())
            self.hunks = [self._move, *pieces.split_into_hunks(after_move, new.tree)]
        else:
            self.hunks = pieces.split_into_hunks(previous.tree, new.tree)

    def without(self, reverted: Collection[Piece]) -> SubjectFiles:
        """Return the new version with these hunks reverted."""
        previous, new = self._previous, self._new
        tree = pieces.remove_pieces(new.tree, [hunk for hunk in reverted if hunk != self._move])
        if self._move in reverted:
            return evolve(previous, tree=_with_text_moved(tree, new.main_file, previous, self._moved_paths))
        # A reverted hunk may remove the new main file, or turn it into a link.
        main = tree.get(new.main_file)
        return evolve(new if main and main.link is None else previous, tree=tree)

    def _describe_move(self) -> str:
        """Return a diff that says where the text moves, and shows the other files that the move changes."""
        old_path, new_path = self._previous.main_file, self._new.main_file
        before = self._previous.tree.where(lambda entry: entry.path in self._moved_paths - {old_path})
        after = self._new.tree.where(lambda entry: entry.path in self._moved_paths - {new_path})
        move = f"--- a/{old_path}\n+++ b/{new_path}\n+(the text of {old_path} moves to {new_path})\n"
        return move + versions.diff(before, after)


def _paths_of_move(previous: SubjectFiles, new: SubjectFiles) -> set[str]:
    """Return the old and the new main file and all changed links if the text has moved, or else no path."""
    if _has_own_text(previous.tree.get(new.main_file)) or previous.main_file == new.main_file:
        return set()
    differing = set(previous.tree.entries) ^ set(new.tree.entries)
    return {previous.main_file, new.main_file, *(entry.path for entry in differing if entry.link)}


def _has_own_text(entry: Entry | None) -> bool:
    """Return whether a file exists, and is more than a link to another file or an import of one."""
    if entry is None or entry.link is not None:
        return False
    return not is_only_an_import(entry.data.decode("utf-8-sig", "replace"))


def _with_text_moved(tree: Tree, source: str, target: SubjectFiles, paths: Collection[str]) -> Tree:
    """Return the tree with `paths` as `target` has them, but with the text of `source` in the main file."""
    main = evolve(tree.by_path[source], path=target.main_file)
    unmoved = tree.where(lambda entry: entry.path not in paths)
    return unmoved | target.tree.where(lambda entry: entry.path in paths) | Tree([main])
