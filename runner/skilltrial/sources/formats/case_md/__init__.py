"""Read skilltrial's own case format: a folder with a `case.md`."""

from skilltrial.sources.formats.protocol import CaseFolderLayout, CaseFormat, lazy
from skilltrial.sources.formats.reader import CaseReader

_IMPORTER = f"{__name__}.importer"


def _find(reader: CaseReader, folder: str) -> list[str]:
    """Return the folder's `case.md` in a list, or an empty list if it has none."""
    return [file] if (file := reader.child(folder, "case.md")) else []


FOLDER = CaseFolderLayout(case_files=("case.md",), input_folder="fixture", grader_folders=("verifier",))
FORMAT = CaseFormat(
    find=_find,
    read=lazy(_IMPORTER, "read"),
    companions=lazy(_IMPORTER, "companions"),
    inputs=lazy(_IMPORTER, "inputs"),
    refs=lazy(_IMPORTER, "refs"),
    folder=FOLDER,
)
