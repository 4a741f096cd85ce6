"""Detect whether a skill's text reached the model, from the requests that pass through the gateway.

The text is compared line by line, and only by its letters and digits. Line numbers, indentation and an
agent's escaping therefore do not hide it.
"""

import functools
import re
import threading
from collections.abc import Iterable, Iterator
from itertools import chain

from attrs import frozen

from skilltrial import limits
from skilltrial.agents import skill_parts, skill_text
from skilltrial.case import Plugin, SubjectFiles, Task
from skilltrial.text import is_text
from skilltrial.tree import Tree
from skilltrial_core.records.bundle import SkillEvidence
from skilltrial_core.text import plural

# If this many letters of a skill's own text are in a request, they are not there by chance. A shorter
# skill counts as loaded only if the request also has the heading that names it.
_MIN_DISTINCTIVE_LENGTH = 200
_MIN_DISTINCTIVE_LINE = 20  # shorter lines do not count towards that length

_NOT_LETTERS = re.compile(r"\W+")
_ASCII_NOT_LETTERS = bytes(code for code in range(128) if not chr(code).isalnum())


@frozen
class SkillMarkers:
    """Regular expressions for how an agent presents a loaded skill to its model."""

    heading: str | None = None  # the text before the skill's body, with `{name}` for the skill's name
    # The placeholders that the agent replaces in the body. The text around each is searched for separately.
    placeholders: str | None = None
    fills_in: bool = False  # the agent also replaces the skill's commands and the placeholders for arguments


class SkillLoadDetector:
    """Watches the model requests of one trial for one version of a skill. It is thread-safe."""

    def __init__(self, skill: SubjectFiles, task: Task, markers: SkillMarkers) -> None:
        self._skill = skill
        self._task = task
        self._lines = _body_lines(skill, markers)
        self._heading = _heading_pattern(skill.name, task.plugin, markers)
        self._unseen_lines = self._lines
        self._heading_seen = False
        self._request_count = 0
        self._complete_at_request: int | None = None
        self._lock = threading.Lock()

    def observe_request(self, text: str) -> None:
        """Look for the skill's heading and lines in the text of one model request."""
        with self._lock:
            self._request_count += 1
            if self._unseen_lines:
                letters = letters_and_digits(text)
                self._unseen_lines = frozenset(line for line in self._unseen_lines if line not in letters)
            if not self._heading_seen and self._skill.name in text:
                # A heading that the task's prompt quotes does not count.
                in_prompt = sum(len(self._heading.findall(turn)) for turn in self._task.turns)
                self._heading_seen = len(self._heading.findall(text)) > in_prompt
            if not self._unseen_lines and self._complete_at_request is None:
                self._complete_at_request = self._request_count

    def evidence(self) -> SkillEvidence:
        """Report whether the skill was loaded, for an arm that has it. Every line must have been seen."""
        with self._lock:
            total, missing = len(self._lines), len(self._unseen_lines)
            if not self._request_count:
                return SkillEvidence(reached=False, how="the model was never called")
            if not missing and (self._heading_seen or is_distinctive(self._own_lines())):
                if not total:
                    return SkillEvidence(reached=True, how="the skill was loaded by name; its body is empty")
                request = self._complete_at_request
                return SkillEvidence(
                    reached=True, how=f"the skill's whole body was in model request {request}"
                )
            requests = plural(self._request_count, "model request")
            if missing and (self._heading_seen or self._is_mostly_seen()):
                return SkillEvidence(
                    reached=False, how=f"{missing} of the skill's {total} lines were not in {requests}"
                )
            return SkillEvidence(reached=False, how=f"the skill's body was not in {requests}")

    def leak_evidence(self) -> SkillEvidence:
        """Report whether the skill leaked into an arm that must not have it.

        Half of the skill's text is enough for that. It could come from an older copy in the image.
        """
        complete = self.evidence()
        with self._lock:
            if complete.reached or not self._is_mostly_seen():
                return complete
            seen, total = len(self._lines - self._unseen_lines), len(self._lines)
            return SkillEvidence(
                reached=True, how=f"{seen} of the skill's {total} lines were in the model's requests"
            )

    def was_opened(self) -> bool:
        """Return whether an agent that chooses its skills opened this one, even if it read only a part."""
        return self._heading_seen or self.leak_evidence().reached

    def _own_lines(self) -> frozenset[str]:
        """Return the lines of the skill's body that the model could not have got from anywhere else."""
        return _lines_only_in_skill(self._lines, self._skill, self._task)

    def _is_mostly_seen(self) -> bool:
        """Return whether the requests held at least half of the text that only the skill has."""
        # This first test avoids searching the fixture in the usual case, where nothing leaked.
        if not is_distinctive(self._lines - self._unseen_lines):
            return False
        seen = self._own_lines() - self._unseen_lines
        return is_distinctive(seen) and 2 * counted_length(seen) >= counted_length(self._own_lines())


def letters_and_digits(text: str) -> str:
    """Return the text with everything but letters and digits removed.

    A request may be a megabyte long, so the slow regular expression runs only on text that is not ASCII.
    """
    kept = text.encode(errors="ignore").translate(None, _ASCII_NOT_LETTERS).decode()
    return kept if kept.isascii() else _NOT_LETTERS.sub("", kept)


def counted_length(lines: frozenset[str]) -> int:
    """Return the total length of the lines, without those that are short enough to occur by chance."""
    return sum(len(line) for line in lines if len(line) >= _MIN_DISTINCTIVE_LINE)


def is_distinctive(lines: frozenset[str]) -> bool:
    """Return whether these lines are too much text to be in a request by chance."""
    return counted_length(lines) >= _MIN_DISTINCTIVE_LENGTH


def _body_lines(skill: SubjectFiles, markers: SkillMarkers) -> frozenset[str]:
    """Split the skill's body at line ends and placeholders, and return each piece's letters and digits."""
    separators = ["\n", markers.placeholders]
    if markers.fills_in:
        separators += [skill_parts.COMMAND_PATTERN, skill_parts.argument_pattern(skill)]
    pieces = re.split("|".join(filter(None, separators)), skill_text.read(skill).body)
    return frozenset(filter(None, map(letters_and_digits, pieces)))


def _heading_pattern(name: str, plugin: Plugin, markers: SkillMarkers) -> re.Pattern[str]:
    """Match the text that comes before the skill's body: the agent's heading, or the file's front matter."""
    # A file that a tool has read may have line numbers, or be quoted as JSON.
    gap, quote = r"(?:[\s\d→]|\\[nr])+", r"(?:\\?[\"'])?"
    # In a plugin, the skill's original folder is a link to it, and Claude Code picks either path at random.
    folders = dict(filter(None, [*plugin.sibling_folders, plugin.subject_folder]))
    original_folder = folders.get(name, name).rpartition("/")[2]
    names = [name, name[: skill_text.MAX_NAME_LENGTH]]
    if original_folder not in folders:  # Otherwise it is the name of an installed skill.
        names.append(original_folder)
    name = f"(?:{'|'.join(map(re.escape, names))})"
    front_matter = rf"---{gap}name: *{quote}{name}{quote}{gap}description:"
    if not markers.heading:
        return re.compile(front_matter)
    return re.compile(f"{markers.heading.replace('{name}', name)}|{front_matter}")


@functools.lru_cache(maxsize=16)
def _lines_only_in_skill(lines: frozenset[str], skill: SubjectFiles, task: Task) -> frozenset[str]:
    """Return the lines that the model could only have got from the skill's body."""
    return lines_not_in(lines, chain([skill_text.read(skill).description], texts_of_task(task)))


def lines_not_in(lines: frozenset[str], texts: Iterable[str]) -> frozenset[str]:
    """Return the lines that none of the texts contains. Each line is only its letters and digits."""
    for text in texts:
        letters = letters_and_digits(text)
        lines = frozenset(line for line in lines if line not in letters)
    return lines


def texts_of_task(task: Task) -> Iterator[str]:
    """Yield the texts that the model may see on every arm: the prompts, the fixture and the companions."""
    yield from task.turns
    # A subject often repeats a part of the project's own documents, which any arm may read.
    documents = task.environment.checkout.documents if task.environment.checkout else Tree()
    for tree in (task.fixture, documents, *(companion.tree for companion in task.companions)):
        for entry in tree.entries:
            if len(entry.data) <= limits.DOCUMENT_BYTES and is_text(entry.data):
                yield entry.data.decode(errors="replace")
