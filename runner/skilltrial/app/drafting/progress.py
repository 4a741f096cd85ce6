"""Remember in the store how far `init` has come, so that it can tell a resumed command from a new one."""

from collections.abc import Sequence
from pathlib import Path

from skilltrial.files import prepare_output_folder
from skilltrial.sources.subjects import Subject
from skilltrial.tree import digest_of


class InitProgress:
    """Keeps empty marker files in the store's folder `init`.

    `SUBJECT.N` says that the Nth `init` of a subject was finished. `COMMAND.SUBJECT.done` says that a command
    which has not ended yet has finished that subject.
    """

    def __init__(self, store: Path, root: Path, subjects: Sequence[Subject]) -> None:
        self._folder = store / "init"
        self._command = digest_of(str(root), sorted(subject.path for subject in subjects))[:32]

    def attempt(self, subject: Subject) -> str:
        """Return the `attempt` label of the subject's author jobs.

        It stays the same until the subject is finished. A resumed command therefore reuses the stored jobs,
        and a later command gets new drafts.
        """
        return str(len(list(self._folder.glob(f"{_key(subject)}.*"))) + 1)

    def is_done(self, subject: Subject) -> bool:
        """Return whether an earlier run of this command finished the subject before it was stopped."""
        return self._done_marker(subject).exists()

    def finish_subject(self, subject: Subject) -> None:
        """Record that the subject's cases are saved."""
        prepare_output_folder(self._folder)
        (self._folder / f"{_key(subject)}.{self.attempt(subject)}").touch()
        self._done_marker(subject).touch()

    def finish_command(self) -> None:
        """Record that the command has ended, so that the same command adds cases to every subject again."""
        for marker in self._folder.glob(f"{self._command}.*.done"):
            marker.unlink(missing_ok=True)

    def _done_marker(self, subject: Subject) -> Path:
        return self._folder / f"{self._command}.{_key(subject)}.done"


def _key(subject: Subject) -> str:
    """Return the part of a marker's name that identifies a subject."""
    return digest_of(subject.path)[:32]
