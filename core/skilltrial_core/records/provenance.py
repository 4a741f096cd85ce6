"""Where a case came from, and why it was kept. None of this is part of a case's digest."""

from enum import StrEnum

from attrs import frozen

COMMAND_AUTHOR = "command"  # what `written_by` says if the author was a command and not a model


class CaseSource(StrEnum):
    """What the author of a case was shown."""

    DESCRIPTION = "description"  # only the subject's front matter
    BODY = "body"  # the whole subject
    CONVERTED = "converted"  # an eval in a format that skilltrial cannot read


class KeptAs(StrEnum):
    """Why a case was kept after its pilot, which ran without the subject."""

    HARD = "hard"  # at least one trial of the pilot failed
    GUARD = "guard"  # every trial passed, so the case can show only that the subject does harm


@frozen(kw_only=True)
class Provenance:
    """What a case's front matter says about how the case was made."""

    source: CaseSource | None = None
    written_by: str | None = None  # the author's model, or "command" for --author-command
    kept_as: KeptAs | None = None  # null if no pilot decided it
    overdoing: bool = False  # the case is one in which applying the subject too eagerly does harm
    sections: tuple[str, ...] = ()  # the parts of the subject that the case exercises


def is_guard(provenance: Provenance | None) -> bool:
    """Return whether a case with this provenance was kept as a guard."""
    return provenance is not None and provenance.kept_as is KeptAs.GUARD
