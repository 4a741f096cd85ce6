"""Find the lines of a text that copy a case's prompt, answer or check.

Text is compared word by word, so letter case, punctuation and line breaks do not hide a copy. A copy is one
of two things:

- eight words in a row from a case, unless they are wording that many prompts share;
- a value or a short sentence that belongs to one or two cases alone, such as a ticket's number or the string
  that a verifier searches for. A value that many cases share is a convention, which a skill should teach.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import attrs

from skilltrial import limits
from skilltrial.case import Case
from skilltrial.checks import leaks
from skilltrial.text import is_text
from skilltrial.tree import Tree

PROMPT, ANSWER, CHECK = "prompt", "answer", "check"

_LONG_RUN_WORDS = 8
_MIN_SENTENCE_WORDS = 4
_MIN_VALUE_CHARS = 4
_MAX_CASES_WITH_A_VALUE = 2
_MAX_FILE_BYTES = 64 * limits.KB

_GRADER_SETTINGS = frozenset({"name", "target", "dialect", "flags", "path", "tool", "tools", "mock_tools"})

_WORD = re.compile(r"[^\W_]+")
# A name with a digit, such as `PAY-481`, or a number of four digits or more.
_IDENTIFIER = re.compile(r"(?<![\w.-])(?=[\w.-]{0,80}\d)\w[\w.-]{2,80}\w")
_TECHNICAL_TERM = re.compile(
    r"(?i)(?:utf|latin|iso|rfc|sha|md|base|python|pip|sqlite|u?int|float|html|http|ipv|oauth|x86|arm)[\d._-]+"
)
# What a shell line prints, or compares a value with.
_PRINTED = re.compile(r"(?m)^\s*(?:echo|printf)\s+([^$|<>;&`\n]+)$")
_COMPARED = re.compile(r"\s==?\s+(\"[^\"$\n]+\"|'[^'\n]+'|[^\s$\"';]+)\s*(?:\]|;|$)", re.MULTILINE)

Phrase = tuple[str, ...]


class Source(NamedTuple):
    """The case that a phrase comes from, and which part of it: PROMPT, ANSWER or CHECK."""

    case: str
    part: str


class Match(NamedTuple):
    """A phrase that a text shares with some cases. `lines` are indexes into the text's lines."""

    phrase: Phrase
    lines: range
    sources: frozenset[Source]

    @property
    def cases(self) -> set[str]:
        """Return the names of the cases that have the phrase."""
        return {source.case for source in self.sources}

    @property
    def is_distinctive(self) -> bool:
        """Return whether the phrase is long or has a digit, so that it seldom occurs by chance."""
        return len(self.phrase) >= _MIN_SENTENCE_WORDS or any(map(str.isdigit, "".join(self.phrase)))


class CaseIndex:
    """The phrases by which a copy of these cases is recognised. Phrases in `known` text are left out."""

    def __init__(self, cases: Sequence[Case], known: Iterable[str] = ()) -> None:
        texts = [(Source(case.name, part), text) for case in cases for part, text in _texts(case)]
        phrases = {run for _, text in texts for run in _long_runs(_words(text))}
        phrases |= {value for case in cases for value in _values(case)}
        self._by_first_word: defaultdict[str, set[int]] = defaultdict(set)  # the lengths of the phrases
        self._sources: dict[Phrase, set[Source]] = {phrase: set() for phrase in phrases}
        for phrase in phrases:
            self._by_first_word[phrase[0]].add(len(phrase))
        for source, text in texts:
            for _, phrase in self._occurrences(_words(text)):
                self._sources[phrase].add(source)
        unwanted = {phrase for text in known for _, phrase in self._occurrences(_words(text))}
        most_cases = min(_MAX_CASES_WITH_A_VALUE, (len(cases) - 1) // 2)
        for phrase, sources in self._sources.items():
            is_shared = len({source.case for source in sources}) > most_cases
            is_long_check = len(phrase) == _LONG_RUN_WORDS and all(part != PROMPT for _, part in sources)
            if not sources or (is_shared and not is_long_check):
                unwanted.add(phrase)
        for phrase in unwanted:
            del self._sources[phrase]
        prompt_lines = ({*map(_words, "\n".join(case.task.turns).splitlines())} for case in cases)
        counts = Counter(line for lines in prompt_lines for line in lines)
        self._shared_lines = {line for line, count in counts.items() if count > max(most_cases, 1)}

    def is_shared_line(self, line: str) -> bool:
        """Return whether many prompts have this whole line, so that it says nothing about any one case."""
        return _words(line) in self._shared_lines and not any(self.find([line]))

    def find(self, lines: Sequence[str]) -> Iterator[Match]:
        """Yield each place where the lines have a phrase of a case."""
        numbered = [(index, word) for index, line in enumerate(lines) for word in _words(line)]
        for start, phrase in self._occurrences(tuple(word for _, word in numbered)):
            first, last = numbered[start][0], numbered[start + len(phrase) - 1][0]
            yield Match(phrase, range(first, last + 1), frozenset(self._sources[phrase]))

    def _occurrences(self, words: Phrase) -> Iterator[tuple[int, Phrase]]:
        """Yield each indexed phrase in the words, with the position at which it starts."""
        for start, word in enumerate(words):
            for length in self._by_first_word.get(word, ()):
                if (phrase := words[start : start + length]) in self._sources:
                    yield start, phrase


def _words(text: str) -> Phrase:
    return tuple(_WORD.findall(text.casefold()))


def _long_runs(words: Phrase) -> Iterator[Phrase]:
    return (words[start : start + _LONG_RUN_WORDS] for start in range(len(words) - _LONG_RUN_WORDS + 1))


def _texts(case: Case) -> Iterator[tuple[str, str]]:
    """Yield each text of a case, with the part that it belongs to."""
    grading = case.grading
    prompts = [*case.task.turns, case.task.arguments or "", case.user.brief if case.user else ""]
    yield from ((PROMPT, text) for text in prompts)
    yield from ((ANSWER, text) for text in _answers(case))
    solution = grading.solution.entry if grading.solution else None
    check_files = grading.files.where(lambda entry: entry.path != solution)
    checks = [*grading.rubric, grading.hard_assertion or "", *_file_texts(check_files)]
    yield from ((CHECK, text) for text in [*checks, *_strings_in(grading.graders)])


def _answers(case: Case) -> list[str]:
    """Return the case's description of a good result, and its reference solution."""
    solution = case.grading.solution
    scripts = _file_texts(solution.tree.where(lambda entry: entry.path == solution.entry)) if solution else []
    return [case.grading.expected or "", *scripts]


def _values(case: Case) -> Iterator[Phrase]:
    """Yield the short phrases that may belong to this case alone."""
    grading = case.grading
    sentences = [line for text in (*case.task.turns, *grading.rubric) for line in text.splitlines()]
    yield from (words for words in map(_words, sentences) if len(words) >= _MIN_SENTENCE_WORDS)

    files = _file_texts(grading.files)
    scripts = [grading.hard_assertion or "", *files]
    values = [grading.expected or "", *(text for text in files if "\n" not in text.strip())]
    identifiers = (value for _, text in _texts(case) for value in _IDENTIFIER.findall(text))
    values += [value for value in identifiers if not _TECHNICAL_TERM.fullmatch(value)]
    values += [value for text in _answers(case) for value in _PRINTED.findall(text)]
    values += [value for text in scripts for value in _COMPARED.findall(text)]
    values += [leaks.string_required_by(line) or "" for text in scripts for line in text.splitlines()]
    values += _strings_in(grading.graders)
    for words in map(_words, values):
        if len(words) < _LONG_RUN_WORDS and len("".join(words)) >= _MIN_VALUE_CHARS:
            yield words


def _file_texts(tree: Tree) -> list[str]:
    """Return the content of each small text file."""
    files = (entry.data for entry in tree.entries if len(entry.data) <= _MAX_FILE_BYTES)
    return [data.decode(errors="replace") for data in files if is_text(data)]


def _strings_in(value: object) -> Iterator[str]:
    """Yield the strings that a grader holds at any depth, except those that only say where to look."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Tree):
        yield from _file_texts(value)
    elif isinstance(value, tuple):
        for item in value:
            yield from _strings_in(item)
    elif attrs.has(cls := type(value)):
        for field in attrs.fields(cls):
            if field.name not in _GRADER_SETTINGS and "Literal" not in str(field.type):
                yield from _strings_in(getattr(value, field.name))
