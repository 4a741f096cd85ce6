"""Detect whether an instruction file reached the model, from the requests that pass through the gateway."""

import re
from collections.abc import Iterable

from skilltrial.agents import instruction_loading
from skilltrial.agents.instruction_loading import LoadedFile, LoadedInstructions
from skilltrial.agents.line_tracking import (
    LineTracker,
    counted_length,
    letters_and_digits,
    lines_not_in,
    texts_of_task,
)
from skilltrial.agents.protocol import InstructionRules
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
        self._tracker = LineTracker(_lines(loaded.files))

    def observe_request(self, text: str) -> None:
        """Look for the file's lines in the text of one model request."""
        self._tracker.observe_request(text)

    def evidence(self, first_prompt_tokens: int | None = None) -> SkillEvidence:
        """Report whether the file reached the model, for an arm that has it.

        The evidence is `forced` if the agent always sends the file, so that its absence is an error.
        """
        reached, how = self._describe()
        always_sent = bool(self._loaded.named) and not self._loaded.on_demand
        tokens = first_prompt_tokens if self._complete_at_request() == 1 else None
        return SkillEvidence(reached, how, mounted=True, forced=always_sent, first_prompt_tokens=tokens)

    def _complete_at_request(self) -> int | None:
        """Return the number of the request by which the whole file had reached the model, or None."""
        return min(filter(None, map(self._tracker.all_seen_by_request, self._required)), default=None)

    def _describe(self) -> tuple[bool, str]:
        """Return whether the file reached the model, and how that is known."""
        if not self._loaded.named:
            return False, f"the agent does not read a file named {self._path}"
        if not self._tracker.request_count:
            return False, "the model was never called"
        lines = min(self._required, key=lambda lines: len(lines & self._tracker.unseen))
        if not lines:
            return not self._loaded.on_demand, f"{self._path} has no text"
        if request := self._complete_at_request():
            how = f"the text of {self._path} was in model request {request}"
            if self._imports:
                seen = sum(map(self._tracker.unseen.isdisjoint, self._imports))
                how += f", and the model also got {seen} of {plural(len(self._imports), 'imported file')}"
            return True, how
        requests = plural(self._tracker.request_count, "model request")
        missing = lines & self._tracker.unseen
        if missing != lines:
            return False, f"{len(missing)} of the {len(lines)} lines of {self._path} were not in {requests}"
        return False, f"the text of {self._path} was not in {requests}"

    def leak_evidence(self) -> SkillEvidence:
        """Report whether the file leaked into an arm that must not have it.

        Only text that the model could not have got from the task counts. The file has leaked if the requests
        had half of that text. A short file has leaked only if all of it was in the first request, because
        the model could write the same words later.
        """
        seen = self._tracker.seen
        leaked = False
        if counted_length(seen):  # This avoids searching the fixture in the usual case.
            own = lines_not_in(self._tracker.lines, texts_of_task(self._task))
            all_in_first_request = counted_length(own) > 0 and self._tracker.all_seen_by_request(own) == 1
            leaked = self._tracker.has_seen_half_of(own) or all_in_first_request
        if leaked:
            total = plural(len(self._tracker.lines), "line")
            how = f"{len(seen)} of the {total} of {self._path} were in the model's requests"
        else:
            requests = plural(self._tracker.request_count, "model request")
            how = f"the text of {self._path} was not in {requests}"
        return SkillEvidence(leaked, how, mounted=False)


def _required_lines(
    loaded: LoadedInstructions, main_path: str | None, rules: InstructionRules
) -> list[frozenset[str]]:
    """Return alternative sets of lines, of which the requests must contain one whole set.

    Imported files other than the main file are not required, because each agent has its own rules for which
    of them it loads.
    """
    main = [file for file in loaded.files if file.path == main_path]
    if rules.certain:
        return [_lines([*loaded.named, *main])]
    # An agent whose rules are not known may read the file under any one of its names. A file that has
    # nothing but an import of another name is too short to count as evidence.
    candidates = [_lines([file]) for file in loaded.named]
    return [_lines(main or loaded.named), *filter(counted_length, candidates)]


def _lines(files: Iterable[LoadedFile]) -> frozenset[str]:
    """Return the letters and digits of each line that an agent must send of these files."""
    lines: list[str] = []
    for file in files:
        sent = file.text.rpartition("\n")[0] if file.truncated else file.text
        lines += _OPTIONAL_TEXT.sub("\n", sent).split("\n")
    return frozenset(filter(None, map(letters_and_digits, lines)))
