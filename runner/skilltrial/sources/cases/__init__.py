"""Find and load a subject's cases, in any of the supported formats."""

from skilltrial.sources.cases.loading import (
    LoadedCases,
    count,
    count_with_refusals,
    default_folder,
    from_folder,
    load,
    read,
    read_folder,
    read_or_raise,
    repository_refs,
)

__all__ = [
    "LoadedCases",
    "count",
    "count_with_refusals",
    "default_folder",
    "from_folder",
    "load",
    "read",
    "read_folder",
    "read_or_raise",
    "repository_refs",
]
