"""Make a `CaseFormat` for files that list several evals. Each eval is a case, a trigger query or both."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from attrs import frozen

from skilltrial.case import Case, Task
from skilltrial.errors import UserError
from skilltrial.sources.formats.detection import skill_use
from skilltrial.sources.formats.protocol import CaseFormat, TriggerQuery
from skilltrial.sources.formats.reader import CaseReader
from skilltrial.sources.parsing import structured, text, values
from skilltrial.sources.parsing.models import UnsupportedError, get_raw
from skilltrial_core.records.refusals import RefusedCase

if TYPE_CHECKING:
    from skilltrial.sources.formats.imported.builder import CaseBuilder


@frozen
class ListedEval:
    """One eval in a file, before it is parsed.

    Every field except `build` comes from the raw data, so that even a refused eval has a name.
    """

    name: str
    # Parse the eval, and give its parts to the builder. This may raise `UnsupportedError`.
    build: Callable[[CaseBuilder], None]
    query: Any = None  # The prompt as it was written, to report a trigger query that is refused.
    should_trigger: bool | None = None  # Whether an agent should load the skill, if the eval says so.
    is_graded: bool = True  # Whether it checks more than that the skill was loaded.
    trigger_error: str | None = None  # Why it is not a valid trigger query. This does not stop `run`.

    @property
    def is_case(self) -> bool:
        """Return whether the eval is run as a case.

        A run forces the agent to load the skill, so an eval that forbids loading it cannot be a case.
        """
        return self.is_graded and self.should_trigger is not False


@frozen
class _ListImporter:
    """Implements the functions of a `CaseFormat`, given a function that lists the evals in a file."""

    list_evals: Callable[[CaseReader, str], Sequence[ListedEval]]

    def evals(self, reader: CaseReader, file: str) -> Sequence[ListedEval]:
        """Return the evals in a file. The result is cached."""
        return reader.cached((self, file), lambda: self.list_evals(reader, file))

    def cases(self, reader: CaseReader, file: str) -> list[ListedEval]:
        """Return the evals in a file that are run as cases."""
        return [listed for listed in self.evals(reader, file) if listed.is_case]

    def count(self, reader: CaseReader, file: str) -> int:
        """Return the number of cases in a file, including the refused ones."""
        return len(self.cases(reader, file))

    def read(self, reader: CaseReader, file: str) -> list[Case | RefusedCase]:
        """Build the cases in a file, and warn about the graded evals that cannot be run as cases."""
        not_run = [
            listed.name for listed in self.evals(reader, file) if listed.is_graded and not listed.is_case
        ]
        if not_run:
            reader.warnings.append(
                f"{file}: these evals are not run, because they expect the skill not to be loaded: "
                f"{text.excerpt(', '.join(not_run), 200)}; test them with `skilltrial triggers`"
            )
        cases: list[Case | RefusedCase] = []
        for listed in self.cases(reader, file):
            try:
                cases.append(_fill_builder(reader, file, listed, load=True).finish())
            except UnsupportedError as error:
                cases.append(RefusedCase(listed.name, error.file, error.reason, error.key))
        return cases

    def outlines(self, reader: CaseReader, file: str) -> Sequence[CaseBuilder | RefusedCase]:
        """Return a builder or a refusal for each case in a file, without reading fixtures. This is cached."""

        def outline() -> Iterator[CaseBuilder | RefusedCase]:
            """Yield the builder or the refusal of each case, skipping the cases that have a mistake."""
            for listed in self.cases(reader, file):
                try:
                    yield _fill_builder(reader, file, listed, load=False)
                except UnsupportedError as error:
                    yield RefusedCase(listed.name, error.file, error.reason, error.key)
                except UserError:  # The mistake is reported when the case is read.
                    continue

        return reader.cached((self, file, "outlines"), lambda: list(outline()))

    def refused(self, reader: CaseReader, file: str) -> list[RefusedCase]:
        """Return the file's refused cases that can be found without reading fixtures."""
        return [outline for outline in self.outlines(reader, file) if isinstance(outline, RefusedCase)]

    def inputs(self, reader: CaseReader, file: str) -> list[str]:
        """Return the paths in the repository that the file's cases may read."""
        return list(
            dict.fromkeys(path for builder in self._builders(reader, file) for path in builder.inputs)
        )

    def companions(self, reader: CaseReader, file: str) -> list[str]:
        """Return the other skills that the file's cases need."""
        builders = self._builders(reader, file)
        return list(dict.fromkeys(name for builder in builders for name in builder.companions))

    def _builders(self, reader: CaseReader, file: str) -> list[CaseBuilder]:
        """Return a builder for each case in a file that is not refused, without reading fixtures."""
        return [outline for outline in self.outlines(reader, file) if not isinstance(outline, RefusedCase)]

    def triggers(self, reader: CaseReader, file: str) -> list[TriggerQuery]:
        """Return a trigger query for each eval in a file that says whether the skill should be loaded."""
        queries = []
        for listed in self.evals(reader, file):
            if listed.trigger_error:
                raise UserError(listed.trigger_error)
            if listed.should_trigger is None:
                continue
            try:
                builder = _fill_builder(reader, file, listed, load=True)
                case, query = builder.finish(), builder.turns[0]
            except UnsupportedError as error:
                query = listed.query if isinstance(listed.query, str) else listed.name
                queries.append(TriggerQuery(query.strip(), listed.should_trigger, refusal=str(error)))
                continue
            # If a case's prompt starts with the skill's command, the agent has no choice to test.
            if not listed.is_case or skill_use.without_skill_command(query, reader.aliases) == query:
                is_only_a_query = not listed.is_graded and case.task == Task((query,))
                queries.append(TriggerQuery(query, listed.should_trigger, None if is_only_a_query else case))
        return queries


def _fill_builder(reader: CaseReader, file: str, listed: ListedEval, *, load: bool) -> CaseBuilder:
    """Parse one eval into a new builder. If `load` is false, no fixture is read."""
    from skilltrial.sources.formats.imported.builder import CaseBuilder  # Its graders are slow to import.

    builder = CaseBuilder(reader, file, listed.name, load)
    listed.build(builder)
    return builder


def make_format(list_evals: Callable[[CaseReader, str], Sequence[ListedEval]]) -> CaseFormat:
    """Return a format that reads its files with `list_evals`. The caller adds how such files are found."""
    importer = _ListImporter(list_evals)
    return CaseFormat(
        read=importer.read,
        count=importer.count,
        refused=importer.refused,
        triggers=importer.triggers,
        inputs=importer.inputs,
        companions=importer.companions,
    )


def raw_list(data: Any, key: str) -> list[Any]:
    """Return the value under a key of raw data as a list. A missing key gives an empty list."""
    return values.as_list(get_raw(data, key))


def has_list_of(data: Any, key: str, *item_keys: str) -> bool:
    """Decide whether raw data has a list under `key` in which some item has one of `item_keys`."""
    items = get_raw(data, key)
    return isinstance(items, list) and any(get_raw(item, *item_keys) is not None for item in items)


def eval_name(entry: Any, number: int, *keys: str) -> str:
    """Return the value of the first of these keys that an eval has, or else the eval's number in its file."""
    name = get_raw(entry, *keys)
    if isinstance(name, str | int | float) and name != "":
        return structured.as_written(name)
    return str(number)


def raw_bool(value: Any) -> bool | None:
    """Return a raw value such as `yes` or `0` as true or false. Return None if it is neither."""
    word = str(value).strip().lower()
    if word in values.TRUE:
        return True
    return False if word in values.FALSE else None
