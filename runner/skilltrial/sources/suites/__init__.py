"""Load the suites that `eval` runs: tasks with hidden verifiers, on a fixture that is pinned."""

from skilltrial.sources.suites.loading import LoadedSuite, load, with_checkouts

__all__ = ["LoadedSuite", "load", "with_checkouts"]
