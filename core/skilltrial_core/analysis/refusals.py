"""Describes the cases that skilltrial refused to run, because it cannot run them as they are written."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from skilltrial_core.records.refusals import RefusedCase
from skilltrial_core.text import join_names

if TYPE_CHECKING:
    from skilltrial_core.records.bundle import Bundle

_MAX_NAMES = 5
_MAX_REASONS = 8


def refusal_notices(bundle: Bundle) -> list[str]:
    """Return notices on how many cases the verdicts and the gate leave out, and then which and why."""
    if not bundle.refused:
        return []
    refused = len(bundle.refused)
    total = refused + len(bundle.planned_cases)
    first, *others = describe_refusals(bundle.refused)
    notices = [f"The verdicts and the gate leave out {refused:,} of {total:,} cases. {first}", *others]
    if len(notices) > _MAX_REASONS:
        return [*notices[:_MAX_REASONS], "Run `skilltrial check` to see the other refused cases."]
    return notices


def describe_refusals(refused: Sequence[RefusedCase]) -> list[str]:
    """Return one sentence for each file and reason, with the names of its cases."""
    names_by_cause: dict[tuple[str, str], list[str]] = {}
    for case in refused:
        names_by_cause.setdefault((case.file, case.reason), []).append(case.name)
    sentences = []
    for (file, reason), names in names_by_cause.items():
        noun = "case" if len(names) == 1 else "cases"
        full_stop = "" if reason.endswith((".", "?")) else "."
        sentences.append(f"Refused {noun} {join_names(names, _MAX_NAMES)} in {file}: {reason}{full_stop}")
    return sentences
