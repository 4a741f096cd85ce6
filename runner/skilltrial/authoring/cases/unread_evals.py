"""Collect the evals that skilltrial cannot read, and test that a converted case keeps their prompt."""

import csv
import io
import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from attrs import frozen

from skilltrial import limits
from skilltrial.errors import UserError
from skilltrial.masking import is_secret_file
from skilltrial.reporter import Warn
from skilltrial.sources.cases import eval_files as eval_index
from skilltrial.sources.cases import loading, unread
from skilltrial.sources.formats.detection import eval_files
from skilltrial.sources.formats.reader import CaseReader
from skilltrial.sources.parsing import frontmatter, text
from skilltrial.sources.parsing.models import normalize_key
from skilltrial.sources.relpaths import ancestors, parent, within
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import Subject
from skilltrial.tree import Entry, Tree
from skilltrial_core.records.refusals import RefusedCase

_TEMPLATE_VARIABLE = re.compile(r"\{\{[^{}]*\}\}")
_ANY_PLACEHOLDER = re.compile(rf"{_TEMPLATE_VARIABLE.pattern}|\$?\{{\w+\}}")
_MAX_PLACEHOLDERS = 6  # Matching a template with more of them could take very long.
_GRADER_KEY = re.compile(r"\w*(?:judges?|graders?)|assert\w*")  # A prompt under such a key is for a judge.
_INPUT_KEY = re.compile(r"\w*(?:files?|fixtures?|context|setup|workspace|attachments?|turns)")
_TRIGGER_KEY = re.compile(r"should(?:not)?trigger")
# What may stand before a prompt on its line: a list marker, a quote marker, a table cell or a label.
_LINE_PREFIX = r"(?:^|[:|])[ \t>*_#-]*(?:\d+[.)] +)?[\"'`\u201c]*"
# What may follow it: the end of a table cell, or of a line whose sentence does not go on in the next line.
_LINE_SUFFIX = r"[ \t\"'`\u201d*_]*(?:\||$(?!\n[ \t>]*[a-z]\w*+(?!:)))"


@frozen
class FoundEval:
    """One eval whose prompt could be recognised without knowing its format."""

    file: str
    name: str
    prompt: str
    expectations: str  # The rest of the eval, as text for a model.
    needs_inputs: bool  # It has files, context or further turns, which only an author with tools can convert.


@frozen
class UnreadEvals:
    """The files of a subject's evals that are in an unknown format or were refused, by repository path."""

    paths: tuple[str, ...] = ()  # The files and folders that hold the evals.
    files: Tree = Tree()  # Their content, and the files around them that may be their inputs.

    @cached_property
    def found(self) -> list[FoundEval]:
        """Return the evals that have a prompt under a usual key or in a file with a usual name."""
        found: list[FoundEval] = []
        for entry in self.files.entries:
            if any(within(entry.path, path) for path in self.paths):
                name = posixpath.basename(entry.path).lower()
                if name.endswith(eval_files.SUFFIXES):
                    found += _evals_in_data(entry.path, _parse(entry))
                elif eval_files.PROMPT_FILE.fullmatch(name):
                    found.append(self._eval_in_folder(entry))
        return [each for each in found if each.prompt]

    def without_case(self, prompts: Sequence[str]) -> list[FoundEval]:
        """Return the recognised evals whose prompt is not among these prompts of cases."""
        known = set(map(_single_spaced, prompts))
        return [each for each in self.found if _single_spaced(each.prompt) not in known]

    def has_prompt(self, prompt: str) -> bool:
        """Return whether the evals have this prompt, whole and word for word. Spacing does not count."""
        wanted = _single_spaced(prompt)
        if wanted in self._values or any(
            self._matches_template(template, wanted) for template in self._values
        ):
            return True
        passage = r"[\s>]+".join(map(re.escape, prompt.split()))
        pattern = re.compile(f"{_LINE_PREFIX}{passage}{_LINE_SUFFIX}", re.MULTILINE)
        return any(map(pattern.search, self._prose))

    def _matches_template(self, template: str, wanted: str) -> bool:
        """Return whether a text is the template with a value of the evals in place of each placeholder."""
        parts = _ANY_PLACEHOLDER.split(template)
        is_template = 0 < len(parts) - 1 <= _MAX_PLACEHOLDERS
        match = is_template and re.fullmatch("(.+?)".join(map(re.escape, parts)), wanted)
        return bool(match and self._values.issuperset(match.groups()))

    @cached_property
    def _values(self) -> set[str]:
        """Return the text values of the data files, and the whole text of each other file."""
        values: set[str] = set()
        for entry in self.files.entries:
            data = _parse(entry)
            values.update(map(_single_spaced, [_body(entry)] if data is None else _strings(data)))
        return values

    @cached_property
    def _prose(self) -> list[str]:
        """Return the texts of the files in which a prompt may be one passage among others."""
        return [
            _body(entry)
            for entry in self.files.entries
            if _parse(entry) is None and not eval_files.PROMPT_FILE.fullmatch(_name(entry))
        ]

    def _eval_in_folder(self, prompt_file: Entry) -> FoundEval:
        """Return the eval that consists of a prompt file and the other files of its folder."""
        folder = parent(prompt_file.path)
        others = [each for each in self.files.entries if within(each.path, folder) and each != prompt_file]
        expectations = [each for each in others if eval_files.EXPECTATION_FILE.fullmatch(_name(each))]
        return FoundEval(
            prompt_file.path,
            posixpath.basename(folder),
            _body(prompt_file).strip(),
            "\n".join(map(_body, expectations)),
            needs_inputs=len(others) > len(expectations),
        )


def collect(repo: Repository, subject: Subject, refused: Sequence[RefusedCase], warn: Warn) -> UnreadEvals:
    """Load a subject's evals that are in an unknown format, or that are refused for an unsupported key."""
    reader = loading.reader_for(repo, subject, ())
    paths, files = [], Tree()
    for path in dict.fromkeys([*unread.paths_of(repo, subject), *(case.file for case in refused)]):
        if within(path, loading.default_folder(subject)) and path.lower().endswith("/case.md"):
            continue  # This case is in skilltrial's own format already.
        try:
            files |= _load(reader, subject, path)
            paths.append(path)
        except UserError as error:
            warn(f"The evals in {path} are not converted: {error}")
    others = _evals_of_other_skills(repo, subject).difference(paths)
    files = files.where(lambda entry: others.isdisjoint((entry.path, *ancestors(entry.path))))
    # A file that git ignores may hold anything, so it is not sent to a model.
    shareable = files.where(lambda entry: reader.is_tracked(entry.path) and not is_secret_file(entry.path))
    paths = [path for path in paths if any(within(entry.path, path) for entry in shareable.entries)]
    return UnreadEvals(tuple(paths), shareable)


def _evals_of_other_skills(repo: Repository, subject: Subject) -> set[str]:
    """Return the files and folders of other skills' evals, which may lie beside the subject's own."""
    index = eval_index.index(repo)
    paths = {file.path for file in index.outside_skills if file.owners and subject.path not in file.owners}
    return paths.union(
        *(folders for owner, folders in index.case_folders.items() if owner not in (None, subject.path))
    )


def _load(reader: CaseReader, subject: Subject, path: str) -> Tree:
    """Load a folder of evals, or a file of evals with its folder if that folder is only for evals."""
    folder = path if reader.is_folder(path) else parent(path)
    is_for_evals = "eval" in folder.lower() and not within(subject.path, folder)
    if folder == path or is_for_evals:
        return reader.tree(folder, for_agent=False).under(folder)
    return Tree.of({path: reader.text(path)})


def _name(entry: Entry) -> str:
    """Return a file's name in lower case."""
    return posixpath.basename(entry.path).lower()


def _single_spaced(source: str) -> str:
    """Return a text with single spaces between its words."""
    return " ".join(source.split())


def _decode(entry: Entry) -> str:
    """Return a file's text. A file that is too large to be a document has none."""
    return (
        text.decode(entry.data, entry.path, lenient=True) if len(entry.data) <= limits.DOCUMENT_BYTES else ""
    )


def _body(entry: Entry) -> str:
    """Return a file's text without its front matter."""
    return frontmatter.split(_decode(entry)).body


def _parse(entry: Entry) -> Any:
    """Return the content of a data file, or None if the file is not one or is malformed."""
    name = _name(entry)
    try:
        if name.endswith((".csv", ".tsv")):
            delimiter = "\t" if name.endswith(".tsv") else ","
            return list(csv.DictReader(io.StringIO(_decode(entry)), delimiter=delimiter))
        return eval_files.parse(_decode(entry), entry.path) if name.endswith(eval_files.SUFFIXES) else None
    except (UserError, csv.Error):
        return None


def _strings(data: Any) -> Iterator[str]:
    """Yield every text or number in parsed data, at any depth."""
    if isinstance(data, dict | list):
        for value in data.values() if isinstance(data, dict) else data:
            yield from _strings(value)
    elif data is not None:
        yield str(data)


def _evals_in_data(file: str, data: Any) -> Iterator[FoundEval]:
    """Yield an eval for each mapping in parsed data that has a prompt, except for trigger queries."""
    if not isinstance(data, dict | list):
        return
    fields = {normalize_key(str(key)): value for key, value in data.items()} if isinstance(data, dict) else {}
    for nested in ("vars", "inputs"):
        if isinstance(fields.get(nested), dict):
            fields |= {normalize_key(str(key)): value for key, value in fields.pop(nested).items()}
    keys = (
        key
        for key, value in fields.items()
        if eval_files.PROMPT_KEY.fullmatch(key) and isinstance(value, str)
    )
    if (key := next(keys, None)) is None:
        inner = [value for name, value in fields.items() if not _GRADER_KEY.fullmatch(name)]
        for value in inner if isinstance(data, dict) else data:
            yield from _evals_in_data(file, value)
    elif not any(map(_TRIGGER_KEY.fullmatch, fields)) and not key.endswith("file"):
        prompt = fields.pop(key).strip()
        name = fields.get("name") or fields.get("id") or ""
        needs_inputs = any(value and _INPUT_KEY.fullmatch(other) for other, value in fields.items())
        rest = json.dumps(fields, ensure_ascii=False, default=str)
        yield FoundEval(
            file, str(name), prompt, rest, needs_inputs or bool(_TEMPLATE_VARIABLE.search(prompt))
        )
