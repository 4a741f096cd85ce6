"""Find the files in a skill's folder that an eval grades with, such as a grader's script or a snapshot.

Only the arms with the skill would get such a file, and they could win by reading it. The search looks at the
names of keys, so it also works on formats that skilltrial does not read. A file that the skill's instructions
refer to belongs to the skill, even if an eval names it too.
"""

import fnmatch
import functools
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from attrs import frozen

from skilltrial.errors import UserError
from skilltrial.sources.files.conventions import AGENT_FOLDERS
from skilltrial.sources.formats.detection import eval_files
from skilltrial.sources.parsing import text
from skilltrial.sources.parsing.models import normalize_key
from skilltrial.sources.relpaths import ancestors, join, parent, relative, within
from skilltrial.text import is_text

# These patterns match keys in the form that `normalize_key` returns.
_GRADING_KEY = re.compile(
    r"grad(?:er|ing)\w*|validat\w+|verif\w+|judges?|scorers?|assert\w*|checks?|checker|rubric\w*|\w*criteria"
    r"|expected\w*|oracle|baseline\w*|reference(?:answer|solution|output)\w*|dataset|tasksfrom"
)
_ANSWER_KEY = re.compile(
    r"snapshots?|golden\w*|answer\w*|solution\w*|groundtruth\w*"
    r"|expected(?:output|answer|result)\w*|gradingenvironment"
)
_COMMAND_KEY = re.compile(r"command|commandtorun|commandarguments|cmd|args|program|script|run|module")
# Under these keys, a path is text to search for or a path in the workspace. It is not a file of the skill.
_SEARCH_TEXT_KEY = re.compile(
    r"required|disallowed|sequence|\w*tools|\w*contain\w*|\w*match\w*|\w*patterns?"
    r"|must(?:not)?exist|substring|value|dest"
)
_LABEL_KEYS = frozenset({"type", "name", "id", "description", "category"})
_EVAL_LIST_KEYS = frozenset({"tasks", "tests", "cases"})

_PATH_LIKE_WORD = re.compile(r"[\w.@+*-]+(?:/[\w.@+*-]+)*/?")
_IMPORT_LINE = re.compile(r"^[ \t]*(?:from|import|source|\.) .*|require\(.*", re.MULTILINE)

ReadFile = Callable[[str], bytes]


@frozen
class _FileReference:
    """A path or a glob that an eval names in connection with grading."""

    path: str
    is_certain: bool  # The file is run as a grader or holds an answer. Otherwise it is only mentioned.


@frozen
class _KeyRole:
    """What the keys above a value say about that value."""

    is_grading: bool
    is_answer: bool
    is_command: bool
    is_search_text: bool


def find(
    skill: str, files: Collection[str], main_files: Iterable[str], evals: Iterable[str], read: ReadFile
) -> set[str]:
    """Return those of a skill's `files` that the `evals` grade with, and the unused files beside them.

    `skill` is the skill's folder, and `main_files` are those of `files` that hold instructions. `evals` are
    the paths of the files that define evals.
    """
    graded_with: set[str] = set()
    pending, visited = list(evals), set[str]()
    while pending:
        eval_file = pending.pop()
        visited.add(eval_file)
        for reference in _references_in_file(read(eval_file), eval_file):
            paths = set(_matching_files(reference.path, eval_file, skill, files))
            if not reference.is_certain:
                paths = {path for path in paths if not _is_in_agent_folder(path, skill)}
            graded_with |= paths
            # A referenced data file may refer to more files in turn.
            pending += [path for path in paths - visited if path.lower().endswith(eval_files.SUFFIXES)]
    if not graded_with:
        return set()
    folders = {parent(path) for path in graded_with if not _is_in_agent_folder(path, skill)} - {skill}
    graded_with |= {path for path in files if not folders.isdisjoint(ancestors(path))}
    return graded_with - used_by_the_skill(skill, files, main_files, read)


def find_outside_skill(files: Collection[str], evals: Iterable[str], read: ReadFile) -> set[str]:
    """Return those of a repository's `files` that the `evals` run as graders or use as answers."""
    return {
        path
        for eval_file in evals
        for reference in _references_in_file(read(eval_file), eval_file)
        if reference.is_certain
        for path in _matching_files(reference.path, eval_file, ".", files)
    }


def used_by_the_skill(
    skill: str, files: Collection[str], main_files: Iterable[str], read: ReadFile
) -> set[str]:
    """Return the main files, the files that they name, the files that those name or import, and so on."""
    folder_names = {
        posixpath.basename(folder) for path in files for folder in ancestors(path) if within(folder, skill)
    }
    used = set(main_files)
    pending = list(used)
    while pending:
        source = pending.pop()
        data = read(source)
        content = text.decode(data, source, lenient=True) if is_text(data) else ""
        words = {word.rstrip(".") for word in _PATH_LIKE_WORD.findall(content)}
        named_files = {_folder_and_filename(word, folder_names) for word in words}
        named_folders = _whole_folders_named(words)
        is_markdown = source.lower().endswith(".md")
        imported = (
            set() if is_markdown else set(re.findall(r"[\w-]+", " ".join(_IMPORT_LINE.findall(content))))
        )
        for path in set(files) - used:
            folder, filename = posixpath.basename(parent(path)), posixpath.basename(path)
            is_named = (None, filename) in named_files or (folder, filename) in named_files
            is_in_named_folder = folder in named_folders and parent(path) != skill
            if is_named or is_in_named_folder or filename.rpartition(".")[0] in imported:
                used.add(path)
                pending.append(path)
    return used


def _folder_and_filename(word: str, folder_names: Collection[str]) -> tuple[str | None, str]:
    """Split a word that looks like a path into its last folder and its file name.

    If the skill has no such folder, the folder is None, and the word stands for every file with that name.
    """
    *folders, filename = word.split("/")
    return (folders[-1] if folders and folders[-1] in folder_names else None), filename


def _whole_folders_named(words: Collection[str]) -> set[str]:
    """Return the names of the folders that some word names as a whole, as in `docs/` or `docs/*.md`."""
    folders = set()
    for word in words:
        if word.endswith(("/", "/*")):
            folders.add(posixpath.basename(word.rstrip("*").rstrip("/")))
        if "/*" in word:
            folders.add(word.split("/")[-2])
    return folders


def _is_in_agent_folder(path: str, skill: str) -> bool:
    return relative(path, skill).partition("/")[0].lower() in AGENT_FOLDERS


@functools.lru_cache(maxsize=1024)
def _references_in_file(data: bytes, path: str) -> frozenset[_FileReference]:
    """Return the references in a file of evals, or none if the file does not parse."""
    try:
        parsed = eval_files.parse(text.decode(data, path, lenient=True), path)
    except UserError:
        return frozenset()
    return frozenset(_references_in_value(parsed, ()))


def _references_in_value(value: Any, keys: tuple[str, ...]) -> Iterator[_FileReference]:
    """Yield the references in a parsed value, at any depth. `keys` are the keys above the value."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _references_in_value(item, (*keys, normalize_key(key)))
    elif isinstance(value, list):
        for item in value:
            yield from _references_in_value(item, keys)
    elif isinstance(value, str) and keys:
        role = _key_role(keys)
        lists_evals = keys[-1] in _EVAL_LIST_KEYS
        may_name_a_grading_file = role.is_grading and not role.is_search_text
        if value.startswith("file://") and (role.is_grading or lists_evals):
            yield _FileReference(value.removeprefix("file://").partition(":")[0], is_certain=True)
        elif may_name_a_grading_file and role.is_command:
            for word in _PATH_LIKE_WORD.findall(value):
                if "." in word.strip("./"):  # The word has a file extension.
                    yield _FileReference(word, is_certain=True)
        elif (may_name_a_grading_file or lists_evals) and _PATH_LIKE_WORD.fullmatch(value.strip()):
            yield _FileReference(value.strip(), is_certain=role.is_answer)


@functools.lru_cache(maxsize=1024)
def _key_role(keys: tuple[str, ...]) -> _KeyRole:
    """Decide what a value in an eval file is for, from the keys that lead to it."""
    is_answer = any(map(_ANSWER_KEY.fullmatch, keys))
    return _KeyRole(
        is_grading=(is_answer or any(map(_GRADING_KEY.fullmatch, keys))) and keys[-1] not in _LABEL_KEYS,
        is_answer=is_answer,
        is_command=bool(_COMMAND_KEY.fullmatch(keys[-1])),
        is_search_text=any(map(_SEARCH_TEXT_KEY.fullmatch, keys)),
    )


def _matching_files(reference: str, eval_file: str, skill: str, files: Collection[str]) -> Iterator[str]:
    """Yield the files that a path, a folder or a glob means, from the skill or any folder above the eval."""
    for start in {skill, *ancestors(eval_file)}:
        path = posixpath.normpath(join(start, reference))
        if path in files:
            yield path
        elif within(path, skill) and path != skill:
            if "*" in path:
                yield from (file for file in files if fnmatch.fnmatchcase(file, path))
            else:
                yield from (file for file in files if within(file, path))
