"""The interface through which a command reports its progress. Only the command line prints what it gets."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from attrs import define

if TYPE_CHECKING:
    from skilltrial_core.records.bundle import Usage


Warn = Callable[[str], None]


@define
class TrialCounts:
    """How far a run has come. `judged` counts pairs, and the other counts are of trials."""

    total: int
    spent: Usage
    done: int = 0
    reused: int = 0
    errors: int = 0
    judged: int = 0
    seconds: float = 0


class Reporter(Protocol):
    """Receives messages and progress events. Its methods may be called from any thread."""

    def say(self, text: str) -> None:
        """Tell the user what is happening."""

    def warn(self, text: str) -> None:
        """Warn the user of something that does not stop the command."""

    def progress(self, counts: TrialCounts, *, final: bool) -> None:
        """Report how many trials are done. The last call for a set of trials is `final`."""

    def download_progress(self, name: str, done: int, total: int | None) -> None:
        """Report how many bytes of a download have arrived. `total` is None if it is not known."""

    def download_ended(self, name: str) -> None:
        """Report that a download has finished or failed."""

    def build_step(self, step: str) -> None:
        """Report that a step of an image build has started, as in "2/5 RUN pip install pandas"."""


class SilentReporter:
    """A reporter that ignores everything. Subclass it to listen to only some events."""

    def _ignore(self, *_values: object, **_options: object) -> None:
        pass

    say = warn = progress = download_progress = download_ended = build_step = _ignore


SILENT: Reporter = SilentReporter()
