"""Recognise files and folders that look like evals, in any format."""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from skilltrial import limits
from skilltrial.errors import UserError
from skilltrial.sources.parsing import structured, text
from skilltrial.sources.parsing.models import normalize_key
from skilltrial.sources.relpaths import ancestors, parent

SUFFIXES = (".json", ".jsonl", ".yaml", ".yml", ".toml", ".csv", ".tsv")

_REPORT_SUFFIXES = (".bundle.json", ".results.json", ".history.jsonl")
_EVAL_WORD_IN_PATH = re.compile(
    r"(?<![a-z])(?:eval(?:uation)?s?|test(?:s|ing|cases)?|triggers?|benchmarks?|scenarios?|tasks|promptfoo[a-z]*)"
    r"(?![a-z])"
)
_EVALS_FOLDER = re.compile(r"(?:^|/)(?:plugin-)?eval(?:uation)?s?/")
PROMPT_KEY = re.compile(r"(?:user)?(?:prompt(?:file)?|question|query)|inputs?|task|turns")
EXPECTATION_KEY = re.compile(
    r"expect\w*|assert\w*|rubric|graders|validators|checks|groundtruth|\w*criteria|should(?:not)?trigger"
)
_TRIGGER_LIST_KEY = re.compile(r"should(?:not)?trigger\w*")
_POSSIBLE_KEY = re.compile(r"(?<![\w-])[\w-]{4,40}(?=[\"']? ?[:=,;\t\n])")
# A file with one of these sets of keys configures evals. Its prompts may be in other files.
_CONFIG_KEY_SETS = (
    {"skill", "tasks"},
    {"skill", "dataset"},
    {"skill", "judges"},
    {"skill", "graders"},
    {"stimuli", "graders"},
    {"dataset", "judges"},
    {"providers", "tests"},
    {"prompts", "tests"},
)
_MAX_DEPTH = 4

_RESULT_PATH = re.compile(
    r"(?:^|/)(?:(?:[\w.-]*[_.-])?results|outputs|runs|iteration-\d+)/"
    r"|(?:^|/)(?:results?|grading|timing|eval_metadata)\.\w+$"
)
_OUTCOME_KEYS = frozenset({"passed", "pass", "triggered", "triggerrate", "correct"})
PROMPT_FILE = re.compile(r"(?:prompt|task|input|instruction|question|query)\.(?:md|txt|ya?ml|json)")
EXPECTATION_FILE = re.compile(
    r"(?:criteria|rubric|annotations|assertions|scenario|checklist|expected[\w-]*)\.\w+"
)


def is_report(path: str) -> bool:
    """Decide whether a path is one of skilltrial's reports, wherever it was written."""
    return path.lower().endswith(_REPORT_SUFFIXES) or ".reports" in path.split("/")


def path_suggests_evals(path: str) -> bool:
    """Decide whether a path is a data file with a word such as "evals" or "tests" in it."""
    lower = path.lower()
    is_data_file = lower.endswith(SUFFIXES) and not lower.endswith(_REPORT_SUFFIXES)
    return is_data_file and bool(_EVAL_WORD_IN_PATH.search(lower))


@functools.lru_cache(maxsize=1024)
def content_suggests_evals(data: bytes, path: str) -> bool:
    """Decide whether a file has the keys of an eval, such as a prompt together with an expectation."""
    source = text.decode(data[: limits.DOCUMENT_BYTES], path, lenient=True)
    # Most files can be ruled out by a search of their text, which is much faster than parsing them.
    keys = {normalize_key(word) for word in set(_POSSIBLE_KEY.findall(source[:200_000]))}
    if not (any(map(_TRIGGER_LIST_KEY.fullmatch, keys)) or _has_eval_keys(keys) or _has_config_keys(keys)):
        return False
    if path.lower().endswith((".csv", ".tsv")):
        columns = re.split("[,;\t]", source.split("\n")[0])
        return _has_eval_keys({normalize_key(column.strip('" ')) for column in columns})
    try:
        return any(map(_looks_like_eval, _nested_mappings(parse(source, path))))
    except UserError:
        return True


def is_result_file(path: str, data: Any = None) -> bool:
    """Decide whether a file holds the results of an eval run, from its path in the skill or its content."""
    if _RESULT_PATH.search(path.lower()):
        return True
    if isinstance(data, dict) and isinstance(data.get("results"), list):
        return True
    return any(map(_looks_like_result, _nested_mappings(data)))


def _looks_like_result(mapping: dict[Any, Any]) -> bool:
    """Decide whether a mapping has an outcome, such as `passed`, beside a prompt or an expectation."""
    has_outcome = any(
        normalize_key(key) in _OUTCOME_KEYS and isinstance(value, int | float)
        for key, value in mapping.items()
    )
    keys = map(normalize_key, mapping)
    return has_outcome and any(PROMPT_KEY.fullmatch(key) or key == "text" for key in keys)


def likely_case_folders(paths: Iterable[str]) -> list[str]:
    """Return the outermost folders that look like a single case, or like a set of prompts.

    A case folder has a prompt file and a file of expectations. Under `evals/`, either one is enough.
    """
    with_prompt, with_expectations, folders = set[str](), set[str](), set[str]()
    for path in paths:
        folder, _, name = path.lower().rpartition("/")
        if PROMPT_FILE.fullmatch(name):
            with_prompt.add(parent(path))
        elif EXPECTATION_FILE.fullmatch(name):
            with_expectations.add(parent(path))
        elif folder.endswith("/prompts") and name.endswith((".md", ".txt")):
            folders.add(parent(path))
    folders |= with_prompt & with_expectations
    folders |= {folder for folder in with_prompt | with_expectations if _EVALS_FOLDER.search(folder.lower())}
    folders = {
        folder
        for folder in folders
        if _EVAL_WORD_IN_PATH.search(folder.lower()) and not is_result_file(f"{folder}/")
    }
    return sorted(folder for folder in folders if folders.isdisjoint(ancestors(folder)))


@functools.lru_cache(maxsize=1024)
def parse(source: str, path: str) -> Any:
    """Parse a file in the syntax that its suffix names. Return None for CSV and TSV.

    The result is cached, so the caller must not change it.
    """
    lower = path.lower()
    if lower.endswith(".jsonl"):
        lines = enumerate(source.split("\n"), 1)
        return [structured.load_json(line, f"{path}, line {n}") for n, line in lines if line.strip()]
    if lower.endswith(".toml"):
        return structured.load_toml(source, path)
    if lower.endswith((".csv", ".tsv")):
        return None
    return (structured.load_json if lower.endswith(".json") else structured.load_yaml)(source, path)


def _has_eval_keys(keys: set[str]) -> bool:
    """Decide whether the keys include one for a prompt and one for an expectation."""
    return any(map(PROMPT_KEY.fullmatch, keys)) and any(map(EXPECTATION_KEY.fullmatch, keys))


def _has_config_keys(keys: set[str]) -> bool:
    """Decide whether the keys are those of a file that configures evals."""
    return any(keys >= key_set for key_set in _CONFIG_KEY_SETS)


def _looks_like_eval(mapping: dict[Any, Any]) -> bool:
    """Decide whether one mapping is an eval, a list of trigger queries or a configuration of evals."""
    fields = {normalize_key(key): value for key, value in mapping.items()}
    if any(_TRIGGER_LIST_KEY.fullmatch(key) and isinstance(value, list) for key, value in fields.items()):
        return True
    # Keys whose value is a mapping do not count, because a JSON Schema for evals has those too.
    keys = {key for key, value in fields.items() if isinstance(value, str | list | bool)}
    if _has_config_keys(keys | (fields.keys() & {"dataset"})):
        return True
    for key in ("vars", "inputs"):
        if isinstance(inner := fields.get(key), dict):
            keys |= {normalize_key(name) for name, value in inner.items() if isinstance(value, str)}
            keys |= fields.keys() & {"expected"}
    return _has_eval_keys(keys)


def _nested_mappings(data: Any, depth: int = 0) -> Iterator[dict[Any, Any]]:
    """Yield every mapping in parsed data, down to `_MAX_DEPTH` levels."""
    if isinstance(data, dict):
        yield data
    if isinstance(data, dict | list) and depth < _MAX_DEPTH:
        for value in data.values() if isinstance(data, dict) else data:
            yield from _nested_mappings(value, depth + 1)
