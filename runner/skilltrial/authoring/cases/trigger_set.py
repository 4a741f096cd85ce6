"""Read the trigger queries that an author wrote, and choose the other skills that near misses come from."""

import json
import re
from collections.abc import Iterable, Sequence

from skilltrial.errors import UserError
from skilltrial.sources.formats.protocol import TriggerQuery
from skilltrial.sources.parsing import structured, text
from skilltrial.sources.subjects import Subject

FILE = "triggers.json"

_MAX_QUERIES = 40
_MAX_QUERY_CHARACTERS = 2000
_MAX_SIMILAR_SKILLS = 8
_FORM = '[{"query": "...", "should_trigger": true}]'


def description_of(subject: Subject) -> str:
    """Return a subject's description on one line, or an empty text if it has none."""
    description = subject.document.meta.get("description")
    return " ".join(description.split()) if isinstance(description, str) else ""


def similar_skills(subject: Subject, all_subjects: Sequence[Subject]) -> list[Subject]:
    """Return the other skills whose descriptions are most like this one's, the most similar first.

    A copy of the skill, which has its name or its description, is left out.
    """
    own = _keywords(subject)

    def similarity(other: Subject) -> float:
        keywords = _keywords(other)
        return len(own & keywords) / max(1, len(own | keywords))

    others = [
        other
        for other in all_subjects
        if other.name != subject.name and description_of(other) not in ("", description_of(subject))
    ]
    return sorted(others, key=similarity, reverse=True)[:_MAX_SIMILAR_SKILLS]


def _keywords(subject: Subject) -> set[str]:
    """Return the words of a subject's name and description that have at least four letters."""
    return set(re.findall(r"[^\W\d_]{4,}", f"{subject.name} {description_of(subject)}".casefold()))


def parse(data: bytes) -> list[TriggerQuery]:
    """Parse an author's `triggers.json`. Raise `UserError` unless every entry is valid."""
    entries = structured.load_json(text.decode(data, FILE), FILE)
    if not isinstance(entries, list):
        raise UserError(f"{FILE}: this is not a list; write {_FORM}")
    queries = []
    for number, entry in enumerate(entries, 1):
        fields = entry if isinstance(entry, dict) else {}
        query, should_trigger = fields.get("query"), fields.get("should_trigger")
        if not (isinstance(query, str) and query.strip() and isinstance(should_trigger, bool)):
            raise UserError(f"{FILE}: entry {number} is not valid; write {_FORM}")
        queries.append(TriggerQuery(query.strip(), should_trigger))
    return queries


def select_new(queries: Sequence[TriggerQuery], known: Iterable[str]) -> list[TriggerQuery]:
    """Return the queries that are worth saving, each once. `known` are the existing queries and prompts.

    A query is left out if the author gave it both labels, or if it starts with a slash command, since the
    agent then has nothing to decide.
    """
    seen = set(map(_normalize, known))
    labelled = {(_normalize(each.query), each.should_trigger) for each in queries}
    selected = []
    for each in queries:
        key = _normalize(each.query)
        is_slash_command = re.match(r"[/$][\w:-]+(\s|$)", each.query)
        is_usable = len(each.query) <= _MAX_QUERY_CHARACTERS and not is_slash_command
        if is_usable and key not in seen and (key, not each.should_trigger) not in labelled:
            seen.add(key)
            selected.append(each)
    # Each label has its own limit, so that a long list of one does not push out the other.
    by_label = ([each for each in selected if each.should_trigger is label] for label in (True, False))
    return [each for group in by_label for each in group[: _MAX_QUERIES // 2]]


def _normalize(query: str) -> str:
    """Return a query's words in lower case."""
    return " ".join(re.findall(r"\w+", query.casefold()))


def to_json(queries: Sequence[TriggerQuery]) -> bytes:
    """Return the content of a trigger set's file."""
    entries = [{"query": each.query, "should_trigger": each.should_trigger} for each in queries]
    return f"{json.dumps(entries, indent=2, ensure_ascii=False)}\n".encode(errors="replace")
