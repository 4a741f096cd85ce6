"""Find the case that a drafted case repeats."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher

from attrs import evolve

from skilltrial.case import Case, Environment
from skilltrial.checks.drafts.fairness import user_text

_MIN_SIMILARITY = 0.9
# A word, or a symbol that can change a task, such as an operator. Punctuation is neither.
_TOKEN = re.compile(r"""\w+|[^\w\s.,:;!?'"`\u2018\u2019\u201c\u201d]""")
_FILLER = frozenset(
    re.findall(r"\w+", "a an the please kindly can could would you me for just now thanks thank hi hello hey")
)


def find_original(case: Case, others: Iterable[Case]) -> Case | None:
    """Return the first of the other cases that this one repeats, or None.

    A repeat has the same workspace. It asks in the same words, or in almost the same words with the same
    grading. Cases that share a long prompt and expect different results are therefore not repeats.
    """
    request, workspace = _request(case), _workspace(case)
    for other in others:
        if _workspace(other) != workspace:
            continue
        other_request = _request(other)
        if request == other_request:
            return other
        if case.grading == other.grading and _are_similar(request, other_request):
            return other
    return None


def _request(case: Case) -> list[str]:
    """Return the words of what the user says, without letter case, punctuation and polite words."""
    return [token for token in _TOKEN.findall(user_text(case).casefold()) if token not in _FILLER]


def _workspace(case: Case) -> str:
    """Return a digest of what the agent finds when it starts. Limits and the image do not count."""
    task = evolve(case.task, turns=(), timeout=None, max_turns=None, arguments=None)
    return evolve(task, environment=Environment(variables=task.environment.variables)).digest


def _are_similar(first: list[str], second: list[str]) -> bool:
    """Return whether two requests have the same numbers and almost the same words."""
    numbers = [[word for word in request if re.search(r"\d", word)] for request in (first, second)]
    return numbers[0] == numbers[1] and SequenceMatcher(None, first, second).ratio() >= _MIN_SIMILARITY
