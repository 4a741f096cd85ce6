"""Reports the progress of an image build, whose steps can take minutes each."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from attrs import define

from skilltrial.reporter import Reporter
from skilltrial.sandboxes import threads
from skilltrial_core.text import shorten

_SECONDS_BETWEEN_LINES = 10.0
_MAX_OUTPUT_CHARACTERS = 70


@define
class BuildProgress:
    """The step that a build has reached, and that step's latest output."""

    _reporter: Reporter
    _started_at: float
    _step: str = "the build"
    last_line: str = ""

    def start_step(self, number: str, instruction: str) -> None:
        """Report that a step has started. Its number is written like "2/5"."""
        self._step, self._started_at, self.last_line = f"step {number}", time.monotonic(), ""
        self._reporter.build_step(f"{number} {instruction}")

    def report_if_slow(self) -> None:
        """Say that the step is still running, unless it started a short time ago."""
        seconds = time.monotonic() - self._started_at
        if seconds >= _SECONDS_BETWEEN_LINES:
            output = f": {shorten(self.last_line, _MAX_OUTPUT_CHARACTERS)}" if self.last_line else ""
            self._reporter.say(f"  {self._step} is still running after {seconds:.0f} s{output}")


@contextmanager
def track_build(reporter: Reporter) -> Iterator[BuildProgress]:
    """Report a slow step every few seconds while the block runs, even if the step prints nothing."""
    progress, ended = BuildProgress(reporter, time.monotonic()), threading.Event()
    errors = threads.BackgroundErrors()

    def report_until_ended() -> None:
        while not ended.wait(_SECONDS_BETWEEN_LINES):
            progress.report_if_slow()

    thread = threads.start("build progress", report_until_ended, errors.add)
    try:
        yield progress
    finally:
        ended.set()
        thread.join()
    errors.raise_if_any()
