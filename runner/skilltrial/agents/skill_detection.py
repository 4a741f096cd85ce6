"""Detect whether a skill's text reached the model, from the requests that pass through the gateway."""

import functools
import re
import threading
from itertools import chain

from attrs import frozen

from skilltrial.agents import skill_parts, skill_text
from skilltrial.agents.line_tracking import (
    LineTracker,
    is_distinctive,
    letters_and_digits,
    lines_not_in,
    texts_of_task,
)
from skilltrial.case import Plugin, SubjectFiles, Task
from skilltrial_core.records.bundle import SkillEvidence
from skilltrial_core.text import plural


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
        self._tracker = LineTracker(_body_lines(skill, markers))
        self._heading = _heading_pattern(skill.name, task.plugin, markers)
        self._heading_seen = False
        self._lock = threading.Lock()

    def observe_request(self, text: str) -> None:
        """Look for the skill's heading and lines in the text of one model request."""
        with self._lock:
            self._tracker.observe_request(text)
            if not self._heading_seen and self._skill.name in text:
                # A heading that the task's prompt quotes does not count.
                in_prompt = sum(len(self._heading.findall(turn)) for turn in self._task.turns)
                self._heading_seen = len(self._heading.findall(text)) > in_prompt

    def evidence(self) -> SkillEvidence:
        """Report whether the skill was loaded, for an arm that has it.

        Every line must have been in a request. If the skill is so short that this could happen by chance, a
        request must also have had the heading that names it.
        """
        with self._lock:
            total, missing = len(self._tracker.lines), len(self._tracker.unseen)
            if not self._tracker.request_count:
                return SkillEvidence(reached=False, how="the model was never called")
            if not missing and (self._heading_seen or is_distinctive(self._own_lines())):
                if not total:
                    return SkillEvidence(reached=True, how="the skill was loaded by name; its body is empty")
                request = self._tracker.all_seen_by_request(self._tracker.lines)
                return SkillEvidence(
                    reached=True, how=f"the skill's whole body was in model request {request}"
                )
            requests = plural(self._tracker.request_count, "model request")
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
            seen, total = len(self._tracker.seen), len(self._tracker.lines)
            return SkillEvidence(
                reached=True, how=f"{seen} of the skill's {total} lines were in the model's requests"
            )

    def was_opened(self) -> bool:
        """Return whether an agent that chooses its skills opened this one, even if it read only a part."""
        return self._heading_seen or self.leak_evidence().reached

    def _own_lines(self) -> frozenset[str]:
        """Return the lines of the skill's body that the model could not have got from anywhere else."""
        return _lines_only_in_skill(self._tracker.lines, self._skill, self._task)

    def _is_mostly_seen(self) -> bool:
        """Return whether the requests held at least half of the text that only the skill has."""
        # This first test avoids searching the fixture in the usual case, where nothing leaked.
        if not is_distinctive(self._tracker.seen):
            return False
        return self._tracker.has_seen_half_of(self._own_lines())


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
