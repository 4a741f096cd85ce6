"""Find leaks in a case: text that gives the answer to every arm, or gives the skill to the `none` arm."""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial

from skilltrial.case import Case
from skilltrial.checks.finding import Problem, error, warning
from skilltrial.sources.parsing import text
from skilltrial.sources.subjects import Subject
from skilltrial.text import is_text
from skilltrial.tree import Tree

_MAX_SEARCHED_BYTES = 1024 * 1024
# Shorter texts than these can appear in two places by chance.
_MIN_ANSWER_CHARS = 4
_MIN_SENTENCE_CHARS = 30
_MIN_SKILL_LINE_CHARS = 60
_MIN_COPIED_FILE_BYTES = 200

_IN_PROMPT = "the prompt"
_ANSWER_FILE_NAME = re.compile(r"(?i)expected|answer|solution|golden|secret")
# A line such as `grep -q text "$ANSWER" || exit 1`. The groups are grep's arguments and the rest of the line.
_GREP_OF_ANSWER = re.compile(r"\s*e?grep +([^\n]{1,500}?)\s+\"?\$\{?ANSWER\}?\"?(.*)")
_GREP_IGNORES_CASE = re.compile(r" (?:-[a-zA-Z]*i[a-zA-Z]*|--ignore-case) ")
_GREP_OPTIONS_WITH_A_VALUE = {"-m", "-A", "-B", "-C", "-f"}
# The words before an answer that a prompt dictates, and the words after one that is only a choice.
_DICTATES = (
    r"(?i:\b(?:(?:answer|result|output|solution) is|(?:should|must) (?:be|say|read|contain)|containing"
    r"|the (?:word|text|string|line)|exactly|write|print|reply(?: with)?|answer(?: with)?|hint))[: ]+"
)
_OFFERS_A_CHOICE = r"(?i:,? (?:or|if|when|unless|for)\b)"
_QUOTES = r"[`'\"*]*"
_REGEX_SYNTAX = re.compile(r"[][\\^$*+?|(){}]")


def _normalize(words: str, *, match_case: bool = False) -> str:
    """Return the text with single spaces between its words, and in lower case unless `match_case` is set."""
    return " ".join((words if match_case else words.casefold()).split())


class VisibleText:
    """The text of a case that the agent can see: the prompt and the fixture's text files.

    Search for an answer with `match_case`, because the task may be to change the letter case of its input.
    """

    def __init__(self, case: Case, *, match_case: bool = False) -> None:
        self._task = case.task
        self._normalize = partial(_normalize, match_case=match_case)
        self._prompt = self._normalize(" ".join(case.task.turns))

    @cached_property
    def _files(self) -> dict[str, str]:
        """The normalized content of the fixture's small text files, by path."""
        return {
            entry.path: self._normalize(entry.data.decode(errors="replace"))
            for entry in self._task.fixture.entries
            if len(entry.data) <= _MAX_SEARCHED_BYTES and is_text(entry.data)
        }

    def locate(self, words: str) -> str | None:
        """Say where the words appear, ignoring spacing and a final full stop."""
        return self.locate_normalized(self._normalize(words).rstrip("."))

    def locate_dictated(self, answer: str) -> str | None:
        """Return "the prompt" if it tells the agent to give this answer, as in "The answer is 42"."""
        quoted = f"{_QUOTES}{re.escape(self._normalize(answer))}{_QUOTES}"
        pattern = rf"{_DICTATES}(?>{quoted})(?![\w/-]|\.\w|{_OFFERS_A_CHOICE})"
        return _IN_PROMPT if answer and re.search(pattern, self._prompt) else None

    def locate_answer(self, answer: str) -> str | None:
        """Say where an answer is given away: in a file that is named like one, or in the prompt.

        The prompt counts only for a distinctive answer. Other files may hold it, if the task is to find it.
        """
        place = self.locate(answer) if len(answer) >= _MIN_ANSWER_CHARS else None
        if place == _IN_PROMPT:
            return place if _is_distinctive(answer) else None
        return place if place and _ANSWER_FILE_NAME.search(place) else None

    def locate_normalized(self, words: str) -> str | None:
        """Return "the prompt" or "the fixture's FILE" if the normalized words appear there, else None."""
        if not words:
            return None
        if words in self._prompt:
            return _IN_PROMPT
        for path, content in self._files.items():
            if words in content:
                return f"the fixture's {path}"
        return None


def answer_leaks(case: Case) -> Iterator[Problem]:
    """Yield a problem for each part of the case's grading that the agent can see."""
    any_case, same_case = VisibleText(case), VisibleText(case, match_case=True)
    yield from _visible_rubric_items(case, any_case)
    yield from _visible_grading_files(case, same_case)
    yield from _visible_expected_strings(case, any_case, same_case)


def _visible_rubric_items(case: Case, visible: VisibleText) -> Iterator[Problem]:
    """Warn of each rubric item or expected answer that the agent can read."""
    for item in (*case.grading.rubric, case.grading.expected or ""):
        if len(item) >= _MIN_SENTENCE_CHARS and (place := visible.locate(item)):
            yield warning(
                f"{case.origin}: the judge's criterion {text.excerpt(item)} also appears in {place}, "
                "where the agent can read it. Remove it from there."
            )


def _visible_grading_files(case: Case, visible: VisibleText) -> Iterator[Problem]:
    """Yield a problem for a fixture that holds a grading script, or the content of an answer file."""
    grading = case.grading
    scripts = [script for script in (grading.verifier, grading.solution) if script]
    script_paths = {script.entry for script in scripts}
    hidden = Tree(entry for script in scripts for entry in script.tree.entries) | grading.assertion_files
    fixture_paths = {entry.data.strip(): entry.path for entry in case.task.fixture.entries}
    for entry in hidden.entries:
        content = entry.data.strip()
        if entry.path in script_paths:
            if len(content) >= _MIN_SENTENCE_CHARS and content in fixture_paths:
                yield error(
                    f"{case.origin}: the fixture's {fixture_paths[content]} is a copy of {entry.path}, "
                    "which the agent must not see. Remove the copy."
                )
        elif (
            _ANSWER_FILE_NAME.search(entry.path)
            and _MIN_ANSWER_CHARS <= len(content) <= _MAX_SEARCHED_BYTES
            and (place := visible.locate(content.decode(errors="replace")))
        ):
            yield warning(
                f"{case.origin}: the content of the verifier's {entry.path} also appears in {place}, "
                "where the agent can read it. Remove it from there."
            )


def _visible_expected_strings(case: Case, any_case: VisibleText, same_case: VisibleText) -> Iterator[Problem]:
    """Yield a problem for each string that the answer must contain, if the agent could just copy it."""
    grading = case.grading
    verifier = grading.verifier.tree.get(grading.verifier.entry) if grading.verifier else None
    verifier_source = verifier.data.decode(errors="replace") if verifier else ""
    lines = f"{verifier_source}\n{grading.hard_assertion or ''}".split("\n")
    for expected, line in {string_required_by(line): line for line in lines}.items():
        if expected is None or len(expected) < _MIN_ANSWER_CHARS:
            continue
        place = (any_case if _GREP_IGNORES_CASE.search(line) else same_case).locate(expected)
        if place is None:
            continue
        # A review is rightly asked to name what is in the code, so one ordinary word there is no leak.
        if place == _IN_PROMPT or _ANSWER_FILE_NAME.search(place) or _is_distinctive(expected):
            yield warning(
                f"{case.origin}: the answer must contain {text.excerpt(expected)}, which appears in {place}, "
                "so copying it would pass. Check for something that only doing the task produces."
            )


def _is_distinctive(string: str) -> bool:
    """Return whether the string is long, or has digits, so that it is unlikely to be an ordinary word."""
    return len(string) >= 16 or (len(string) >= 6 and any(map(str.isdigit, string)))


def string_required_by(line: str) -> str | None:
    """Return the literal string that a shell line requires `$ANSWER` to contain.

    Return None if the line is not a plain `grep` of `$ANSWER`, or if a match may mean failure. A `grep` after
    `if` does not count, since either branch may be the one that fails.
    """
    match = _GREP_OF_ANSWER.match(line)
    if match is None:
        return None
    run_on_match = match[2].partition("||")[0]
    if re.search(r"exit +[1-9]|fail", run_on_match):
        return None
    try:
        words = shlex.split(match[1])
    except ValueError:
        return None
    if not words:
        return None
    pattern = words[-1]
    options = (
        words[: words.index("--")] if "--" in words else [word for word in words if word.startswith("-")]
    )
    is_inverted = any("v" in option and not option.startswith("--") for option in options)
    is_literal = any("F" in option for option in options) or not _REGEX_SYNTAX.search(pattern)
    if is_inverted or not is_literal or "$" in pattern or _GREP_OPTIONS_WITH_A_VALUE.intersection(options):
        return None
    return pattern


def reference_answer_leaks(case: Case, answer: str) -> Iterator[Problem]:
    """Yield a problem if the agent can see the answer that the reference solution printed."""
    if len(answer.strip()) < _MIN_ANSWER_CHARS or not case.grading.solution:
        return
    if place := VisibleText(case, match_case=True).locate(answer):
        yield warning(
            f"{case.origin}: the reference answer, {text.excerpt(answer)}, appears in {place}, "
            "where the agent can read it. Remove it from there."
        )


@lru_cache(maxsize=1)  # The cases of one skill are checked one after another.
def _long_lines(body: str) -> list[str]:
    """Return the long lines of a skill's instructions, normalized."""
    lines = {line.strip("-*# ") for line in body.split("\n")}
    return [_normalize(line) for line in sorted(lines) if len(line) >= _MIN_SKILL_LINE_CHARS]


def skill_leaks(case: Case, skill: Subject, load_skill_files: Callable[[], Tree]) -> Iterator[Problem]:
    """Yield a warning for each part of the skill that the case repeats, and so gives to the `none` arm.

    A whole copy of the skill is removed before any arm runs. A part is kept, since the task may need it.
    """
    visible = VisibleText(case)
    skill_lines, noun = _long_lines(skill.document.body), skill.kind.noun
    places = [place for line in skill_lines if (place := visible.locate_normalized(line))]
    if places and 2 * len(places) >= len(skill_lines):
        yield warning(
            f"{case.origin}: {places[0]} repeats most of the {noun}, so the arm without the {noun} gets it "
            "too. Remove it from there."
        )
    candidates = [entry for entry in case.task.fixture.entries if len(entry.data) >= _MIN_COPIED_FILE_BYTES]
    if not candidates:
        return
    skill_paths = {
        entry.data: entry.path
        for entry in load_skill_files().entries
        if entry.path.endswith(".md") or entry.path.startswith("scripts/")
    }
    for entry in candidates:
        is_licence = posixpath.basename(entry.path).lower().startswith("license")
        if entry.data in skill_paths and not is_licence:
            yield warning(
                f"{case.origin}: the fixture's {entry.path} is a copy of the {noun}'s "
                f"{skill_paths[entry.data]}, so the arm without the {noun} gets it too. "
                "Remove it, unless it is the task's input."
            )
