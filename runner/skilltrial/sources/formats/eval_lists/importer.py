"""Find the entries of an eval list, and decide which are cases and which are trigger queries."""

import posixpath
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from attrs import evolve

from skilltrial.errors import UserError
from skilltrial.sources.formats.eval_lists.keys import (
    ACCEPTABLE_SKILL_KEYS,
    CRITERIA_KEYS,
    EXPECTED_KEYS,
    LIST_KEYS,
    NAME_KEYS,
    PROMPT_KEYS,
    TRIGGER_LIST_KEYS,
)
from skilltrial.sources.formats.imported import listing
from skilltrial.sources.formats.imported.listing import ListedEval
from skilltrial.sources.formats.reader import CaseReader
from skilltrial.sources.parsing import values
from skilltrial.sources.parsing.models import UnsupportedError, get_raw, normalize_key
from skilltrial.sources.relpaths import parent

if TYPE_CHECKING:
    from skilltrial.sources.formats.imported.builder import CaseBuilder

_MAIN_FILES = ("evals.json", "eval.json")

_GRADING_KEYS = frozenset(map(normalize_key, (*EXPECTED_KEYS, *CRITERIA_KEYS)))
_TRIGGER_KEYS = frozenset(map(normalize_key, ("should_trigger", "expected_skill", *ACCEPTABLE_SKILL_KEYS)))


def _entries_of(data: Any) -> list[Any] | None:
    """Return the evals in a parsed file, or None if it has no list of them and is not one eval itself."""
    if not isinstance(data, dict):
        return data if isinstance(data, list) else None
    lists_by_key = {normalize_key(key): value for key, value in data.items() if isinstance(value, list)}
    lists = [lists_by_key[key] for key in map(normalize_key, LIST_KEYS) if key in lists_by_key]
    for key, should_trigger in TRIGGER_LIST_KEYS.items():
        if (items := lists_by_key.get(normalize_key(key))) is not None:
            queries = (item if isinstance(item, dict) else {"query": item} for item in items)
            lists.append([query | {"should_trigger": should_trigger} for query in queries])
    if lists:
        return [entry for entries in lists for entry in entries]
    return None if get_raw(data, *PROMPT_KEYS) is None else [data]


def _is_single_eval(data: Any) -> bool:
    """Decide whether a parsed file is one eval, and not a list of them."""
    return any(entry is data for entry in _entries_of(data) or ())


def _keys(entry: Any) -> set[str]:
    """Return an entry's keys in their normalised form."""
    return set(map(normalize_key, entry)) if isinstance(entry, dict) else set()


def _is_eval_list(data: Any) -> bool:
    """Decide whether a parsed file has an entry with a prompt and a key about grading or triggering."""
    return any(
        isinstance(get_raw(entry, *PROMPT_KEYS), str) and _keys(entry) & (_GRADING_KEYS | _TRIGGER_KEYS)
        for entry in _entries_of(data) or ()
    )


def _named_skills(data: Any) -> list[str]:
    """Return the skills that a file's entries are about."""
    names = (get_raw(entry, "expected_skill") or _skill_of(entry) for entry in _entries_of(data) or ())
    return [name for name in names if isinstance(name, str)]


def _skill_of(entry: Any) -> Any:
    """Return the first skill that an entry names under `skills`, `skill` or `skill_name`, or None."""
    return next(iter(values.as_list(get_raw(entry, "skills", "skill", "skill_name"))), None)


def _list_evals(reader: CaseReader, file: str) -> list[ListedEval]:
    """List the evals in a file, and decide whether each is graded and whether it should trigger the skill."""
    data = reader.document(file)
    if (entries := _entries_of(data)) is None:
        _reject_file(file, data)
    is_single_eval = _is_single_eval(data)
    is_main_file = file.lower().endswith(_MAIN_FILES)
    file_names_skill = any(reader.is_the_skill(get_raw(entry, "expected_skill")) for entry in entries)
    is_trigger_set = any("shouldtrigger" in _keys(entry) for entry in entries)
    already_listed = _main_file_entries(reader, file)
    evals = []
    for number, entry in enumerate(entries, 1):
        values.parse_mapping(entry, f"{file}: eval {number}")
        if entry in already_listed or _is_for_another_skill(reader, file, entry):
            continue
        name = listing.eval_name(entry, number, *NAME_KEYS)
        if is_single_eval and not is_main_file and get_raw(entry, *NAME_KEYS) is None:
            name = posixpath.basename(file).partition(".")[0]
        keys, build = _keys(entry), partial(_build_case, entry, is_single_eval)
        is_graded = any(value for key, value in (entry or {}).items() if normalize_key(key) in _GRADING_KEYS)
        should_trigger = None
        if "shouldtrigger" in keys or (is_trigger_set and "query" in keys and not is_graded):
            should_trigger = listing.raw_bool(get_raw(entry, "should_trigger"))
            if should_trigger is None:
                error = f"{file}: entry {number} has no usable `should_trigger`; give true or false"
                if is_graded:
                    raise UserError(error)
                evals.append(ListedEval(name, build, is_graded=False, trigger_error=error))
                continue
        elif "expectedskill" in keys:
            should_trigger = _expects_the_skill(reader, entry, file_names_skill)
            is_graded = is_graded or (is_main_file and should_trigger is not False)
        else:
            is_graded = True  # With no expectations, the judge uses the default rubric.
        evals.append(ListedEval(name, build, get_raw(entry, *PROMPT_KEYS), should_trigger, is_graded))
    return evals


def _reject_file(file: str, data: Any) -> NoReturn:
    """Raise the error for a file with no known list of evals. One in another format is only refused."""
    for key, value in data.items() if isinstance(data, dict) else ():
        items = list(value.values()) if isinstance(value, dict) else values.as_list(value)
        if any(isinstance(item, dict | list) for item in items):
            reason = f"the evals under `{key}` are in an unknown format; `skilltrial init` can convert them"
            raise UnsupportedError(file, reason, key)
    raise UserError(f'{file}: the file has no list of evals; write {{"evals": [{{"prompt": ...}}]}}')


def _main_file_entries(reader: CaseReader, file: str) -> list[Any]:
    """Return the entries of the `evals.json` beside a file. A larger set of evals often repeats them."""
    main_file = reader.child(parent(file), *_MAIN_FILES)
    if main_file is None or main_file == file:
        return []
    try:
        return _entries_of(reader.document(main_file)) or []
    except UserError:  # The mistake is reported when that file is read.
        return []


def _is_for_another_skill(reader: CaseReader, file: str, entry: Any) -> bool:
    """Decide whether an entry is about another skill, in a file that holds the evals of several skills."""
    name = _skill_of(entry) if file in reader.shared_files else None
    return isinstance(name, str) and not reader.is_the_skill(name) and name in reader.skills_by_name()


def _expects_the_skill(reader: CaseReader, entry: Any, file_names_skill: bool) -> bool | None:
    """Decide from `expected_skill` whether an entry should trigger this skill. Return None if unclear."""
    expected = get_raw(entry, "expected_skill")
    if str(expected).lower() in ("", "none", "null"):
        return False
    names = values.as_list(expected)
    if reader.skill is None or any(map(reader.is_the_skill, names)):
        return True
    if any(map(reader.is_the_skill, values.as_list(get_raw(entry, *ACCEPTABLE_SKILL_KEYS)))):
        return None
    # A name that no skill has, in a file that never names this skill, may be this skill's former name.
    return False if file_names_skill or any(str(name) in reader.skills_by_name() for name in names) else None


def _find(reader: CaseReader, folder: str) -> list[str]:
    """Return the folder's `evals.json` or `eval.json` in a list, or an empty list if it has neither."""
    return [file] if (file := reader.child(folder, *_MAIN_FILES)) else []


def _build_case(entry: Any, is_single_eval: bool, builder: "CaseBuilder") -> None:
    """Build the case of one entry."""
    from skilltrial.sources.formats.eval_lists import building  # Its schema is slow to import.

    building.build(entry, is_single_eval, builder)


FORMAT = evolve(
    listing.make_format(_list_evals),
    find=_find,
    recognizes=_is_eval_list,
    subjects=_named_skills,
    eval_folders=("evals", "evaluations"),
    eval_files=(*_MAIN_FILES, "test-cases.json"),
    data_folders=("files", "fixtures"),
)
