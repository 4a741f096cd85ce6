"""Make the patch for a confirmed draft, and apply the draft to the working tree."""

from pathlib import Path

from skilltrial import interrupts
from skilltrial.case import SubjectFiles
from skilltrial.checks.edits import DraftChecker, changed_paths
from skilltrial.errors import UserError
from skilltrial.files import write_atomically
from skilltrial.reports.ownership import IMPROVE_PATCH_HEADER
from skilltrial.sources import subjects
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import Subject, pieces
from skilltrial.tree import Entry


def make_patch(checker: DraftChecker, current: SubjectFiles, draft: SubjectFiles) -> str:
    """Return the patch for `git apply` that turns the current version into the draft."""
    sources = {path: checker.repository_path(path) for path in changed_paths(current.tree, draft.tree)}
    return IMPROVE_PATCH_HEADER + pieces.make_patch(current.tree, draft.tree, sources).decode()


def apply_draft(
    root: Path, subject: Subject, checker: DraftChecker, current: SubjectFiles, draft: SubjectFiles
) -> bool:
    """Write the draft's changes, unless the subject has changed since `current` was read.

    Return whether they were written.
    """
    changes = {
        root / checker.repository_path(path): (current.tree.get(path), draft.tree.get(path))
        for path in changed_paths(current.tree, draft.tree)
    }
    has_link_or_clash = any(
        path.resolve() != path or (not old and path.exists()) for path, (old, _) in changes.items()
    )
    if has_link_or_clash or _load_again(root, subject) != current:
        return False
    with interrupts.deferred():
        for path, (_, entry) in changes.items():
            _write(path, entry)
    return True


def _load_again(root: Path, subject: Subject) -> SubjectFiles | None:
    """Return the subject's files as the working tree has them now, or None if they cannot be read."""
    repo = Repository(root)
    try:
        return subjects.select(subjects.discover(repo), f"./{subject.path}", root).load_files(repo)
    except UserError:
        return None


def _write(path: Path, entry: Entry | None) -> None:
    """Replace or delete one file. A replaced file keeps its permissions, apart from the executable bits."""
    if entry is None:
        path.unlink()
        return
    old_mode = path.stat().st_mode if path.exists() else None
    write_atomically(path, entry.data)
    mode = (old_mode or path.stat().st_mode) & 0o777
    if entry.executable != bool(mode & 0o100):
        mode = mode | (mode & 0o444) >> 2 if entry.executable else mode & ~0o111
    path.chmod(mode)
