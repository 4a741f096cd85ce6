"""The contents of the store's files. The field names are JSON keys, so they must not change."""

from datetime import UTC, datetime
from typing import Self

from attrs import field, frozen

from skilltrial.judge.known_pairs import ScreeningScore
from skilltrial.judge.protocol import JudgeResult
from skilltrial.sandboxes.protocol import FileChanges, Sandbox
from skilltrial.tree import Tree
from skilltrial_core.records.bundle import FileView, Grade, Run, Step

_NANOSECONDS = 10**9  # in one second


def utc_timestamp() -> str:
    """Return the current time in the ISO 8601 form that records use."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")


@frozen
class WorkspaceSnapshot:
    """What an agent left behind, which is all that is needed to grade its run in a new sandbox."""

    delta: FileChanges  # the changes inside the workspace
    answer: str  # the agent's final answer, at its full length
    external: FileChanges | None = None  # the changes outside the workspace, or None if they were not kept

    def restore(self, sandbox: Sandbox) -> None:
        """Apply the changes to a sandbox. The workspace comes last, as an external folder may hold it."""
        if self.external:
            sandbox.restore_external(self.external)
        sandbox.restore(self.delta)


@frozen
class StoredDelta:
    """A set of changes to files, without the files' contents. Those are in a tar archive beside it."""

    added: tuple[str, ...]
    deleted: tuple[str, ...]
    folders_made: tuple[str, ...]
    folders_removed: tuple[str, ...]
    modes: dict[str, int]
    times: dict[str, tuple[int, ...]] = field(factory=dict)  # modification times: seconds and nanoseconds
    leftovers: tuple[str, ...] = ()  # written by earlier releases, and no longer used

    @classmethod
    def of(cls, changes: FileChanges) -> Self:
        """Return the part of these changes that is stored as JSON."""
        return cls(
            added=changes.added,
            deleted=changes.deleted,
            folders_made=changes.folders_made,
            folders_removed=changes.folders_removed,
            modes=dict(changes.modes),
            times={path: divmod(time, _NANOSECONDS) for path, time in changes.times},
        )

    def with_files(self, files: Tree, setup: FileChanges | None = None) -> FileChanges:
        """Return the complete changes, given the files from the archive and the setup script's changes."""
        return FileChanges(
            files,
            self.added,
            self.deleted,
            folders_made=self.folders_made,
            folders_removed=self.folders_removed,
            modes=tuple(self.modes.items()),
            setup=setup,
            times=tuple(
                (path, seconds * _NANOSECONDS + rest) for path, (seconds, rest) in self.times.items()
            ),
        )


@frozen(kw_only=True)
class StoredRun:
    """One agent run. It has no `delta` if its workspace could not be stored in full."""

    format: int = 1
    run: Run
    task: str  # the digest of what the agent was given
    skill: str | None  # the digest of the skill, or None if the run had no skill
    delta: StoredDelta | None  # what changed in the workspace
    # Release 0.1.0 did not write the fields below.
    key: str | None = None
    archive: str | None = None  # the SHA-256 of workspace.tar
    build: str | None = None  # identifies the build of the image that the agent ran in
    host_files: dict[str, str] = field(factory=dict)  # written by earlier releases, and no longer used
    setup: StoredDelta | None = None  # what the case's setup script changed in the fixture
    setup_archive: str | None = None  # the SHA-256 of setup.tar
    external: StoredDelta | None = None  # what changed outside the workspace, if all of that could be stored
    external_archive: str | None = None  # the SHA-256 of external.tar
    originals_archive: str | None = None  # the SHA-256 of originals.tar

    @property
    def finished(self) -> datetime:
        """Return when the run finished."""
        return datetime.fromisoformat(self.run.finished_at).astimezone(UTC)


@frozen(kw_only=True)
class StoredGrade:
    """The grade of one run under one version of its case's checks. `at` is when it was graded."""

    format: int = 1
    at: str
    grade: Grade


@frozen(kw_only=True)
class StoredJudgement:
    """The judge's result for one pair, under one version of the rubric and the judge, in `ruling`."""

    format: int = 1
    at: str
    ruling: JudgeResult


@frozen(kw_only=True)
class StoredTranscript:
    """All the steps of one run."""

    format: int = 1
    steps: tuple[Step, ...]


@frozen(kw_only=True)
class StoredScore:
    """The score of a judge on the test pairs, whose correct answers are known."""

    format: int = 1
    score: ScreeningScore


@frozen(kw_only=True)
class StoredView:
    """The text and pictures that were extracted from a document."""

    format: int = 1
    view: FileView


@frozen(kw_only=True)
class StoredLostCost:
    """What a run had cost when the budget stopped it. It is a lower limit for the next attempt's cost."""

    format: int = 1
    cost_usd: float
