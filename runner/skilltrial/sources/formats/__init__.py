"""The formats in which cases are read. A new one is a module here and a line in `FORMATS`."""

from typing import Protocol

from skilltrial.case import Case
from skilltrial.sources.formats import case_md
from skilltrial.sources.site import Site


class Format(Protocol):
    def find(self, site: Site, folder: str) -> list[str]:
        """The files directly in this folder that define cases in this format."""

    def read(self, site: Site, file: str) -> list[Case]:
        """Raises `UserError`. What cannot be honoured goes in a case's notes."""


# A folder belongs to the first that finds something in it.
FORMATS: tuple[Format, ...] = (case_md,)
