"""Keeps an author's finished jobs in the trial store, so that a command can resume without paying again.

A job is stored as a run, with one more file that lists its rejected paths. It therefore expires, and is
removed by `skilltrial clean`, as a trial's run is.
"""

from attrs import frozen

from skilltrial.engine.author.jobs import RejectedPath
from skilltrial.engine.author.screening import ScreenedChanges
from skilltrial.engine.store import Store, WorkspaceSnapshot, checksums
from skilltrial.sandboxes.protocol import FileChanges, Image
from skilltrial_core.records.bundle import Run, Step

_FILE_NAME = "author.json"
_NO_IMAGE = Image(None, "", "")


@frozen(kw_only=True)
class StoredAuthorJob:
    """The paths that an author wrote in one job and that were not accepted."""

    format: int = 1
    rejected: tuple[RejectedPath, ...] = ()


@frozen
class FinishedJob:
    """A finished job: its run, the author's full reply and its file changes. Its secrets are masked."""

    run: Run
    reply: str = ""
    changes: ScreenedChanges = ScreenedChanges()
    transcript: tuple[Step, ...] = ()  # It is stored for people to read, and is not loaded again.


def save(store: Store, key: str, finished: FinishedJob) -> None:
    """Store a finished job under its key."""
    run, changes = finished.run, finished.changes
    checksums.save(store.run_file(run, _FILE_NAME), StoredAuthorJob(rejected=changes.rejected))
    if finished.transcript:
        store.add_transcript(run, finished.transcript)
    workspace = WorkspaceSnapshot(FileChanges(changes.written, deleted=changes.deleted), finished.reply)
    store.add_run(key, run, workspace, task=key, skill=None, image=_NO_IMAGE)


def load(store: Store, key: str) -> FinishedJob | None:
    """Return the job with this key, or None if it is missing, damaged or too old."""
    stored = store.find_run(key)
    if stored is None:
        return None
    workspace = store.workspace(stored)
    record = checksums.load(store.run_file(stored.run, _FILE_NAME), StoredAuthorJob)
    if workspace is None or record is None:
        return None
    changes = ScreenedChanges(workspace.delta.written, workspace.delta.deleted, record.rejected)
    return FinishedJob(stored.run, workspace.answer, changes)
