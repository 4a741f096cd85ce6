"""Harbor tasks on their own, as a suite holds them."""

from pathlib import Path

from skilltrial.case import Case
from skilltrial.errors import UserError
from skilltrial.sources import cases
from skilltrial.sources.formats import harbor
from skilltrial.sources.site import Site


def is_task(folder: Path) -> bool:
    return bool(harbor.find(*Site.around(folder)))


def load_task(folder: Path) -> Case:
    if not is_task(folder):
        raise UserError(f"{folder}: has no task.toml or task.md; name a Harbor task's folder")
    return cases.from_folder(folder, (harbor,))[0]
