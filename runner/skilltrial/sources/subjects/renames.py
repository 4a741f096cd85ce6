"""Match the skills of the working tree with the skills of an earlier commit from which they were moved."""

import posixpath
import re
from collections.abc import Iterator

from skilltrial.case import SKILL_FILE
from skilltrial.sources.files.conventions import SkillMd, mirror_folders
from skilltrial.sources.files.views import is_regular_file
from skilltrial.sources.formats.table import OWN_FILE
from skilltrial.sources.git import plumbing
from skilltrial.sources.relpaths import join, parent, relative
from skilltrial.sources.repository import Repository, cached_per_repository

MIN_SIMILARITY = 0.5  # Git uses the same threshold to detect a rename.


@cached_per_repository
def moved_since(repo: Repository, commit: str) -> dict[str, str]:
    """Map the folder of each skill that was moved since a commit to the folder that it had there.

    A new skill matches a removed one if git records the move, or if they share their name, most of their
    words or a case. The strongest matches are taken first.
    """
    old_layout, new_layout = repo.layout_at(commit), repo.layout
    removed = [folder for folder in old_layout.skill_files if folder not in new_layout.skill_files]
    added = [folder for folder in new_layout.skill_files if folder not in old_layout.skill_files]
    if not removed or not added:
        return {}
    # Committed renames identify a skill even if it was rewritten after the move.
    renames = _renames_in_log(repo, "-M", "--max-count=200", f"{commit}..HEAD", "--")
    old_words = {folder: _words(old_layout.skills[folder]) for folder in removed}
    candidates = []
    for new_folder in added:
        new = new_layout.skills[new_folder]
        new_words = _words(new)
        staged_blob = new_layout.view.entries[new.file].blob
        earlier = {parent(file) for file in _earlier_paths(new.file, renames)}
        for old_folder in removed:
            old = old_layout.skills[old_folder]
            is_git_move = old_folder in earlier or staged_blob == old_layout.view.entries[old.file].blob
            same_name = new.name == old.name or posixpath.basename(new_folder) == posixpath.basename(
                old_folder
            )
            similarity = _similarity(new_words, old_words[old_folder])
            if (
                is_git_move
                or same_name
                or similarity >= MIN_SIMILARITY
                or has_moved_case(repo, commit, old_folder, new_folder)
            ):
                score = int(is_git_move) + int(same_name) + similarity
                shared_path_parts = len(set(new_folder.split("/")) & set(old_folder.split("/")))
                candidates.append((score, shared_path_parts, new_folder, old_folder))
    moves: dict[str, str] = {}
    for _, _, new_folder, old_folder in sorted(candidates, reverse=True):
        if new_folder not in moves and old_folder not in moves.values():
            moves[new_folder] = old_folder
    return moves


def earlier_folders(repo: Repository, skill_file: str) -> list[str]:
    """Return the folders that a SKILL.md was in earlier in this branch's history, latest first."""
    old_paths = earlier_files(repo, skill_file)
    return [parent(path) for path in old_paths if posixpath.basename(path).lower() == SKILL_FILE.lower()]


def earlier_files(repo: Repository, file: str) -> list[str]:
    """Return the paths that a file had earlier in this branch's history, latest first."""
    return [old for old, _ in _renames_in_log(repo, "--follow", "--", file)]


def _renames_in_log(repo: Repository, *log_arguments: str) -> list[tuple[str, str]]:
    """Return the old and new path of each rename that `git log` shows, latest first."""
    only_renames = ("-z", "--format=", "--name-status", "--diff-filter=R")
    # Each rename has three fields: its status, the old path and the new path.
    fields = (plumbing.try_run(repo.root, "log", *only_renames, *log_arguments) or "").split("\0")
    return list(zip(fields[1::3], fields[2::3], strict=False))


def _earlier_paths(file: str, renames: list[tuple[str, str]]) -> Iterator[str]:
    """Follow a file back through a list of renames, latest first, and yield each path that it had."""
    for old, new in renames:
        if new == file:
            file = old
            yield old


def _words(skill_md: SkillMd) -> set[str]:
    """Return the distinct words of a skill's description and instructions."""
    document = skill_md.document
    return set(re.findall(r"\w+", f"{document.meta.get('description', '')} {document.body}"))


def text_similarity(first: str, second: str) -> float:
    """Return the share of distinct words that two texts have in common, from 0 to 1."""
    return _similarity(set(re.findall(r"\w+", first)), set(re.findall(r"\w+", second)))


def _similarity(first: set[str], second: set[str]) -> float:
    """Return the share of distinct words that two texts have in common, from 0 to 1.

    If repeated words counted, any two texts in the same language would seem similar.
    """
    return len(first & second) / max(len(first), len(second), 1)


def has_moved_case(repo: Repository, commit: str, old_folder: str, new_folder: str) -> bool:
    """Return whether a case of the removed subject is now, unchanged, a case of the new subject."""
    old_view, new_view = repo.layout_at(commit).view, repo.layout.view
    for old_mirror in mirror_folders(old_folder):
        for old_file in old_view.under(old_mirror):
            if not old_file.endswith(f"/{OWN_FILE}") or new_view.file_info(old_file):
                continue
            old_blob = old_view.entries[old_file].blob
            for new_mirror in mirror_folders(new_folder):
                file = join(new_mirror, relative(old_file, old_mirror))
                if is_regular_file(new_view, file) and plumbing.matches_blob(
                    new_view.read([file])[0], old_blob
                ):
                    return True
    return False
