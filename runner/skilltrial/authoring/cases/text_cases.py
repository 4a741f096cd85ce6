"""Build a case folder from a model's text. The text is saved as data, and is never put into a script."""

import re
from collections.abc import Sequence

import yaml

from skilltrial.sources.formats.table import OWN_FILE
from skilltrial.sources.parsing import names
from skilltrial.tree import Entry, Tree

_MAX_ANSWER_WORDS = 4
_MAX_ANSWER_CHARACTERS = 80
_MAX_RUBRIC_ITEMS = 8
_LABEL = re.compile(r"(?:[^\W\d_]+ ?){1,2}: +")
_IDENTIFIER = re.compile(r"[^\W_]+(?:[-_][^\W_]+)*")
_PART = re.compile(r"[^\W\d_]+|\d+")
_REFERS_TO_THE_SKILL = re.compile(r"(?i)\b(?:the|this) (?:guide|skill)\b")
_UNINFORMATIVE_WORDS = frozenset(
    re.findall(
        r"\w+",
        "and are assistant based can could for from have hello help hey how like need new our please that "
        "the there this want what with working would you your",
    )
)

_VERIFIER = r"""#!/bin/bash
# The answer must contain the text of expected.txt, and not only as a part of a longer name or number.
expected=$(cat "$VERIFIER/expected.txt")
before='[^[:alnum:]_/.-]'
after='(\.*[^[:alnum:]_/.-])'
[[ " $(cat "$ANSWER") " =~ $before"$expected"$after ]] && exit 0
echo "The answer does not contain: $expected"
exit 1
"""
_SOLUTION = """#!/bin/sh
cat "$(dirname "$0")/expected.txt"
"""


def exact_answer(replies: Sequence[str]) -> str | None:
    """Return the short answer that all the replies give, or None if a script could not check it fairly.

    The replies must be one line each, and agree apart from quotes and a label such as "Branch:". An answer of
    ordinary words is not accepted, because a wrong answer may contain them and a right one may use others.
    """
    answers = set(map(_short_answer, replies))
    answer = answers.pop() if len(answers) == 1 else None
    return answer if answer and re.search(r"[\d/_=@]|\w[-.:]\w", answer) else None


def _short_answer(reply: str) -> str | None:
    """Return a reply of one short line without its code marks, quotes, label and full stop, or else None."""
    lines = [line for line in reply.split("\n") if line.strip() and not line.lstrip().startswith("```")]
    if len(lines) != 1:
        return None
    answer = re.sub(r"`|\*\*", "", lines[0]).strip()
    while label := _LABEL.match(answer):
        answer = answer[label.end() :]
    answer = answer.rstrip(".").strip("\"'")
    is_short = len(answer.split()) <= _MAX_ANSWER_WORDS and len(answer) <= _MAX_ANSWER_CHARACTERS
    return answer if is_short and answer.isprintable() else None


def invented_identifiers(answer: str, request: str) -> list[str]:
    """Return the identifiers with letters and digits, such as API-7, that only the answer has.

    A small model copies them from the skill's examples or misspells them, and no agent could be expected to
    give them. An identifier may be put in upper or lower case, but Api-7 is not API-7.
    """
    spellings = {each for part in _PART.findall(request) for each in (part, part.lower(), part.upper())}
    return [
        identifier
        for identifier in _IDENTIFIER.findall(answer)
        if re.search(r"\d", identifier)
        and re.search(r"[^\W\d_]", identifier)
        and not spellings.issuperset(_PART.findall(identifier))
    ]


def _parts(source: str) -> list[str]:
    """Return the runs of letters and the runs of digits in a text, in lower case."""
    return _PART.findall(source.casefold())


def usable_rubric(items: Sequence[str]) -> list[str]:
    """Return the rubric items that a judge can use without having seen the skill."""
    usable = [item for item in items if len(item.split()) > 2 and not _REFERS_TO_THE_SKILL.search(item)]
    return list(dict.fromkeys(usable))[:_MAX_RUBRIC_ITEMS]


def case_name(prompt: str, topic: str) -> str:
    """Return a folder name of three words from the prompt. Words that are also in `topic` are skipped."""
    common = _UNINFORMATIVE_WORDS.union(_parts(topic))
    words = [word for word in _parts(prompt) if len(word) > 2 and word not in common]
    return names.safe_filename("-".join(list(dict.fromkeys(words))[:3]), "case")


def case_files(
    prompt: str,
    *,
    answer: str | None = None,
    rubric: Sequence[str] = (),
    section: str | None = None,
    overdoing: bool = False,
) -> Tree:
    """Return the folder of a case that is decided by an exact answer or by a rubric."""
    settings = {"overdoing": overdoing, "sections": [section] if section else []}
    head = {key: value for key, value in settings.items() if value}
    source = f"---\n{yaml.safe_dump(head, allow_unicode=True)}---\n" if head else ""
    source += f"## Prompt\n\n{prompt}\n"
    if rubric:
        source += "\n## Rubric\n\n" + "".join(f"- {item}\n" for item in rubric)
    entries = [Entry(OWN_FILE, source.encode(errors="replace"))]
    if answer is not None:
        entries += [
            Entry("verifier/expected.txt", f"{answer}\n".encode()),
            Entry("verifier/verify.sh", _VERIFIER.encode(), executable=True),
            Entry("verifier/solve.sh", _SOLUTION.encode(), executable=True),
        ]
    return Tree(entries)
