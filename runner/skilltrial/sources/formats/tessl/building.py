"""Build a case from a Tessl scenario: its prompt, input files and checklist."""

import re
from collections.abc import Iterator
from typing import Literal

from attrs import frozen

from skilltrial.sources.formats.imported.builder import CaseBuilder
from skilltrial.sources.formats.tessl.tiles import CRITERIA, TASK
from skilltrial.sources.parsing import models
from skilltrial.sources.parsing.models import InvalidValueError, StrictModel, UnsupportedError
from skilltrial.sources.relpaths import join, parent

_SETTINGS = "scenario.json"
_DOCUMENTATION_FILE = re.compile(r"capability\.txt|readme.*|notes.*|\..*", re.IGNORECASE)
_FILE_MARKER = re.compile(r"^={3,} *(?:FILE: *(.*?)|END(?: FILE)?.*?) *={3,} *\n?", re.MULTILINE)


@frozen(kw_only=True)
class ChecklistItem(StrictModel):
    """One item of a scenario's checklist, with the points that it is worth."""

    name: str = ""
    description: str
    max_score: float
    category: str = ""

    def __attrs_post_init__(self) -> None:
        if self.max_score < 0:
            raise InvalidValueError("is below 0; give 0 or more", ".max_score")


@frozen(kw_only=True)
class CriteriaFile(StrictModel):
    """The content of a scenario's `criteria.json`."""

    HARMLESS = ("$schema", "metadata")
    type: Literal["weighted_checklist"] = "weighted_checklist"
    context: str = ""
    checklist: tuple[ChecklistItem, ...]

    def __attrs_post_init__(self) -> None:
        if not any(item.max_score for item in self.checklist):
            raise InvalidValueError("has no item with a score; give one a `max_score` above 0", ".checklist")


@frozen(kw_only=True)
class ScenarioFile(StrictModel):
    """The content of a scenario's `scenario.json`. Only descriptive keys are supported."""

    HARMLESS = ("name", "description", "tags")


def build(builder: CaseBuilder) -> None:
    """Give a scenario's prompt, input files and checklist to the builder."""
    reader, folder = builder.reader, parent(builder.file)
    criteria = reader.cached_for_repository(
        (builder.file, "criteria"),
        lambda: models.parse(CriteriaFile, reader.document(builder.file), builder.file),
    )
    for name in reader.names(folder):
        path = join(folder, name)
        if name.lower() == _SETTINGS:
            models.parse(ScenarioFile, reader.document(path), path)
        elif name.lower() not in (TASK, CRITERIA) and not _DOCUMENTATION_FILE.fullmatch(name):
            raise UnsupportedError(
                path, "this may be part of the scenario's workspace, which skilltrial cannot set up"
            )
    if not builder.load:
        return
    task = reader.text(reader.child(folder, TASK) or join(folder, TASK))
    builder.add_turn(task)
    for path, content in _input_files(task):
        builder.write_file(path, content)
    total = sum(item.max_score for item in criteria.checklist)
    for item in (item for item in criteria.checklist if item.max_score):
        label = f"{item.name.strip()}: " if item.name.strip() else ""
        category = f"{item.category}, " if item.category else ""
        builder.add_criterion(
            item.description,
            f"{label}{item.description.strip()} ({category}{item.max_score:g} of {total:g} points)",
        )
    builder.expected = criteria.context.strip() and f"What this scenario tests: {criteria.context.strip()}"


def _input_files(task: str) -> Iterator[tuple[str, str]]:
    """Yield the path and content of each file that a task embeds after a `=== FILE: path ===` line.

    A path with a space in it, as in `a.py (excerpt)`, is not a whole file and is skipped.
    """
    markers = list(_FILE_MARKER.finditer(task))
    for marker, following in zip(markers, [*markers[1:], None], strict=False):
        if marker[1] and not re.search(r"\s|\A/|\.\./", marker[1]):
            yield marker[1], task[marker.end() : following.start() if following else None].rstrip("\n") + "\n"
