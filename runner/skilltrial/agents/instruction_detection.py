"""Detects whether an instruction file reached the model, from the requests that pass through the gateway."""

import re
import threading
from collections.abc import Iterable

from skilltrial.agents import instruction_loading
from skilltrial.agents.instruction_loading import LoadedFile, LoadedInstructions
from skilltrial.agents.protocol import InstructionRules
from skilltrial.agents.skill_detection import (
    counted_length,
    is_distinctive,
    letters_and_digits,
    lines_not_in,
    texts_of_task,
)
from skilltrial.case import SubjectFiles, Task
from skilltrial_core.records.bundle import SkillEvidence
from skilltrial_core.text import plural

# An agent may leave out the front matter and HTML comments, so they are not searched for.
_OPTIONAL_TEXT = re.compile(r"\A---.*?---|<!--.*?-->", re.S)


class InstructionDetector:
    """Watches the model requests of one trial for one version of an instruction file. It is thread-safe."""

    def __init__(self, instructions: SubjectFiles, task: Task, rules: InstructionRules) -> None:
        self._task = task
        self._loaded = loaded = instruction_loading.load(instructions, rules)
        main = instruction_loading.resolve(instructions.tree, instructions.main_file)
        self._path = instructions.main_file
        self._required = _required_lines(loaded, main.path if main else None, rules)
        self._imports = [lines for file in loaded.imported if (lines := _lines([file]))]
        self._all_lines = _lines(loaded.files)
        self._unseen = self._all_lines
        self._seen_at_start: frozenset[str] = frozenset()
        self._request_count = 0
        self._complete_at_request: int | None = None
        self._lock = threading.Lock()

    def observe_request(self, text: str) -> None:
        """Look for the file's lines in the text of one model request."""
        with self._lock:
            self._request_count += 1
            if self._unseen:
                letters = letters_and_digits(text)
                self._unseen = frozenset(line for line in self._unseen if line not in letters)
            if self._request_count == 1:
                self._seen_at_start = self._all_lines - self._unseen
            if self._complete_at_request is None and any(map(self._unseen.isdisjoint, self._required)):
                self._complete_at_request = self._request_count

    def evidence(self, first_prompt_tokens: int | None = None) -> SkillEvidence:
        """Report whether the file reached the model, for an arm that has it.

        The evidence is `forced` if the agent always sends the file, so that its absence is an error.
        """
        reached, how = self._describe()
        always_sent = bool(self._loaded.named) and not self._loaded.on_demand
        tokens = first_prompt_tokens if self._complete_at_request == 1 else None
        return SkillEvidence(reached, how, mounted=True, forced=always_sent, first_prompt_tokens=tokens)

    def _describe(self) -> tuple[bool, str]:
        """Return whether the file reached the model, and how that is known."""
        if not self._loaded.named:
            return False, f"the agent does not read a file named {self._path}"
        if not self._request_count:
            return False, "the model was never called"
        lines = min(self._required, key=lambda lines: len(lines & self._unseen))
        if not lines:
            return not self._loaded.on_demand, f"{self._path} has no text"
        if self._complete_at_request:
            how = f"the text of {self._path} was in model request {self._complete_at_request}"
            if self._imports:
                seen = sum(map(self._unseen.isdisjoint, self._imports))
                how += f", and the model also got {seen} of {plural(len(self._imports), 'imported file')}"
            return True, how
        requests = plural(self._request_count, "model request")
        missing = lines & self._unseen
        if missing != lines:
            return False, f"{len(missing)} of the {len(lines)} lines of {self._path} were not in {requests}"
        return False, f"the text of {self._path} was not in {requests}"

    def leak_evidence(self) -> SkillEvidence:
        """Report whether the file leaked into an arm that must not have it.

        Only text that the model could not have got from the task counts. Half of that text is a leak. A
        short file has leaked only if all of it was in the first request, before the model wrote anything.
        """
        seen = self._all_lines - self._unseen
        leaked = False
        if counted_length(seen):  # This avoids searching the fixture in the usual case.
            own = lines_not_in(self._all_lines, texts_of_task(self._task))
            mostly_seen = is_distinctive(own & seen) and 2 * counted_length(own & seen) >= counted_length(own)
            leaked = mostly_seen or (counted_length(own) > 0 and own <= self._seen_at_start)
        if leaked:
            total = plural(len(self._all_lines), "line")
            how = f"{len(seen)} of the {total} of {self._path} were in the model's requests"
        else:
            how = f"the text of {self._path} was not in {plural(self._request_count, 'model request')}"
        return SkillEvidence(leaked, how, mounted=False)


def _required_lines(
    loaded: LoadedInstructions, main_path: str | None, rules: InstructionRules
) -> list[frozenset[str]]:
    """Return sets of lines. The file has reached the model once every line of any one set has.

    Other imports are not required, because each agent has its own rules for which of them it loads.
    """
    main = [file for file in loaded.files if file.path == main_path]
    if rules.certain:
        return [_lines([*loaded.named, *main])]
    # An unknown agent may read any one of the names. One that only imports another name proves nothing.
    candidates = [_lines([file]) for file in loaded.named]
    return [_lines(main or loaded.named), *filter(counted_length, candidates)]


def _lines(files: Iterable[LoadedFile]) -> frozenset[str]:
    """Return the letters and digits of each line that an agent must send of these files."""
    lines: list[str] = []
    for file in files:
        sent = file.text.rpartition("\n")[0] if file.truncated else file.text
        lines += _OPTIONAL_TEXT.sub("\n", sent).split("\n")
    return frozenset(filter(None, map(letters_and_digits, lines)))
