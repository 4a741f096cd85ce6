"""Track which lines of a skill or an instruction file appear in the model requests of a trial.

Lines are compared only by their letters and digits. Line numbers, indentation and an agent's escaping
therefore do not hide them.
"""

import re
import threading
from collections.abc import Iterable, Iterator

from skilltrial import limits
from skilltrial.case import Task
from skilltrial.text import is_text
from skilltrial.tree import Tree

# If this many letters of a subject's own text are in a request, they are not there by chance.
_MIN_DISTINCTIVE_LENGTH = 200
_MIN_DISTINCTIVE_LINE = 20  # shorter lines do not count towards that length

_NOT_LETTERS = re.compile(r"\W+")
_ASCII_NOT_LETTERS = bytes(code for code in range(128) if not chr(code).isalnum())


class LineTracker:
    """Records the first model request in which each of some lines appears. It is thread-safe.

    Each line is given as its letters and digits. Requests are numbered from 1.
    """

    def __init__(self, lines: frozenset[str]) -> None:
        self.lines = lines
        self.unseen = lines
        self.request_count = 0
        self._first_request: dict[str, int] = {}
        self._lock = threading.Lock()

    @property
    def seen(self) -> frozenset[str]:
        """Return the lines that were in at least one request."""
        return self.lines - self.unseen

    def observe_request(self, text: str) -> None:
        """Look for the lines in the text of one model request."""
        with self._lock:
            self.request_count += 1
            if self.unseen:
                still_unseen = lines_not_in(self.unseen, [text])
                self._first_request |= dict.fromkeys(self.unseen - still_unseen, self.request_count)
                self.unseen = still_unseen

    def all_seen_by_request(self, lines: frozenset[str]) -> int | None:
        """Return the number of the request by which all of these lines had appeared, or None if none."""
        with self._lock:
            if not self.request_count or lines & self.unseen:
                return None
            return max((self._first_request[line] for line in lines), default=1)

    def has_seen_half_of(self, lines: frozenset[str]) -> bool:
        """Return whether the requests had at least half of this text, and too much of it for chance."""
        seen = lines - self.unseen
        return is_distinctive(seen) and 2 * counted_length(seen) >= counted_length(lines)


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
