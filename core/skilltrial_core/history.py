"""A skill's history: one line per run."""

from attrs import frozen


@frozen(kw_only=True)
class HistoryEntry:
    format: int = 1
