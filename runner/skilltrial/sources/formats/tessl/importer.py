"""Find Tessl's scenarios, each of which is one case."""

import posixpath
from functools import partial
from typing import TYPE_CHECKING

from attrs import evolve

from skilltrial.errors import UserError
from skilltrial.sources.formats.imported import listing
from skilltrial.sources.formats.imported.listing import ListedEval
from skilltrial.sources.formats.reader import CaseReader
from skilltrial.sources.formats.tessl import tiles
from skilltrial.sources.parsing import models
from skilltrial.sources.relpaths import parent

if TYPE_CHECKING:
    from skilltrial.sources.formats.imported.builder import CaseBuilder


def _find(reader: CaseReader, folder: str) -> list[str]:
    """Return the `criteria.json` of a Tessl scenario in a list, or an empty list for any other folder.

    Other formats use the same file names, so the criteria must have a `checklist`.
    """
    file = reader.child(folder, tiles.CRITERIA)
    if not file or not reader.child(folder, tiles.TASK):
        return []
    try:
        return [file] if models.get_raw(reader.document(file), "checklist") is not None else []
    except UserError:  # The mistake is reported when the scenario is read.
        return [file]


def _build_case(builder: "CaseBuilder") -> None:
    """Build the case of one scenario."""
    from skilltrial.sources.formats.tessl import building  # Its schema is slow to import.

    building.build(builder)


FORMAT = evolve(
    listing.make_format(lambda reader, file: [ListedEval(posixpath.basename(parent(file)), _build_case)]),
    find=_find,
    find_shared=partial(tiles.scenarios_for_skill, _find),
    is_a_folder=True,
)
