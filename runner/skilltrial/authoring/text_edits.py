"""The prompts of `improve` for an author without tools, and how its reply changes the text of a subject.

A small model can follow only one short form at a time. So each draft is asked for one kind of edit: to add a
rule with examples, to replace or remove one line, or to rewrite a short text. The labels in the reply say
which kind it is.
"""

import difflib
import re
from collections.abc import Sequence
from typing import NamedTuple

from skilltrial import limits

SYSTEM = "You write short, clear instructions for an assistant."
OPENING = "Problem:"
MAX_TOKENS = 350

_PROMPT = """\
An assistant had these instructions:

{body}

It got these tasks wrong.

{failures}

{tried}{request} Reply in this form:

Problem: one sentence on what the assistant does wrong.
{form}
"""

_RETURN_PROMPT = """\
Here is a note about the instructions of an assistant:

{reply}

These lines of it are copied from a test, which is not allowed:

{copies}

Write the whole note again, with the same labels and in the same form. In the copied lines, replace every
name, number and topic with one that you make up. Change nothing else.
"""


class _Request(NamedTuple):
    """What the author is asked to do, and the form of its reply after the first line."""

    request: str
    form: str


_EXAMPLES = (
    "Examples: {} tasks that you make up, with new names and numbers. Write each task exactly like the tasks "
    "above, and complete it with only its right answer."
)
_ADD = "Write new lines for its instructions, so that it gets such tasks right."
_ADD_RULE = _Request(
    _ADD, f"Rule: one sentence that says how to give the right answer.\n{_EXAMPLES.format('three')}"
)
_ADD_FORM = _Request(
    _ADD, f"Rule: the exact form of a right answer, and what to leave out of it.\n{_EXAMPLES.format('four')}"
)
_REPLACE = _Request(
    "One line of its instructions misleads it. Find that line and correct it.",
    "Wrong line: that line, copied exactly.\nNew line: the corrected line, or NONE to remove the line.",
)
_REWRITE = _Request(
    "Write its instructions again, so that it gets such tasks right. Keep the parts that are right.",
    f"New instructions: the whole text, with the exact form of a right answer.\n{_EXAMPLES.format('three')}",
)

_FAILURES_SHOWN = 3
_TRIED_SHOWN = 3
_BODY_BYTES = 16 * limits.KB
_FIELD_BYTES = 500
_MAX_REWRITE_CHARS = 800  # A longer text and its examples would not fit in one reply.
_MIN_SIMILARITY = 0.85  # between a line and the author's copy of it

_LABEL = r"[*#]* ?(?:{})\**:\**[ \t]*"
_REPLY = re.compile(
    rf"\W*problem\**:\**\s*(?P<reason>.*?)(?:\n|(?={_LABEL.format('rule|wrong line|new instructions')}))"
    r"(?P<rest>.*)",
    re.I | re.S,
)
_REPLACEMENT = re.compile(
    rf"{_LABEL.format('wrong line')}\s*(?P<old>.+?)\s*{_LABEL.format('new line')}\s*(?P<new>[^\n]*).*",
    re.I | re.S,
)
_NEW_TEXT = re.compile(rf"{_LABEL.format('new instructions')}\s*(?P<text>.*)", re.I | re.S)
_WRONG_LINE = re.compile(_LABEL.format("wrong line"), re.I)


class Failure(NamedTuple):
    """One failed trial, as an author without tools reads it."""

    prompt: str
    answer: str
    problem: str  # what its checks or the judge said


class EditedText(NamedTuple):
    """The text of a subject after the author's edit, and the author's reason."""

    reason: str
    body: str


def prompt(body: str, failures: Sequence[Failure], tried: Sequence[str], number: int) -> str:
    """Return the prompt for one draft. `tried` has the reasons of the drafts that brought no gain.

    The number of the draft chooses which failures are shown, and which kind of edit is asked for.
    """
    start = (number - 1) * _FAILURES_SHOWN % max(len(failures), 1)
    shown = [*failures[start:], *failures[:start]][:_FAILURES_SHOWN]
    blocks = [
        f"Task:\n{_cut(task)}\nWrong answer:\n{_cut(answer) or '(none)'}\nWhy it is wrong:\n{_cut(problem)}"
        for task, answer, problem in shown
    ]
    earlier = "".join(f"- {reason}\n" for reason in tried[-_TRIED_SHOWN:])
    requests = _requests_for(body)
    return _PROMPT.format(
        body=limits.truncate(body.strip(), _BODY_BYTES),
        failures="\n\n".join(blocks),
        tried=f"Earlier edits about these problems did not help:\n{earlier}\n" if earlier else "",
        **requests[(number - 1) % len(requests)]._asdict(),
    )


def return_prompt(reply: str, copied_lines: Sequence[str]) -> str:
    """Return the prompt that asks the author to write its reply again without the copies."""
    return _RETURN_PROMPT.format(reply=reply.strip(), copies="\n".join(copied_lines))


def apply_reply(body: str, reply: str) -> EditedText:
    """Return the body with the edit that the reply describes. Both have plain line feeds.

    The body stays as it is if the reply has no edit, or names a line that the body does not have.
    """
    reason, edit = _split_reply(reply)
    if _WRONG_LINE.match(edit):
        match = _REPLACEMENT.fullmatch(edit)
        return EditedText(reason, _replace(body, match["old"], match["new"]) if match else body)
    if rewrite := _NEW_TEXT.fullmatch(edit):
        edit = _unfence(rewrite["text"])
        if edit and body.strip() and _is_short(body):
            blank_lines = body[: len(body) - len(body.lstrip("\n"))]
            return EditedText(reason, f"{blank_lines}{edit}\n")
    return EditedText(reason, body.rstrip("\n") + f"\n\n{edit}\n" if edit else body)


def _requests_for(body: str) -> list[_Request]:
    """Return the kinds of edit that suit this text, in the order in which the drafts get them."""
    if not _is_short(body):
        return [_ADD_RULE, _REPLACE, _ADD_FORM]
    return [_ADD_RULE, _REPLACE if "\n" in body.strip() else _ADD_FORM, _REWRITE]


def _is_short(body: str) -> bool:
    return len(body.strip()) <= _MAX_REWRITE_CHARS


def _split_reply(reply: str) -> tuple[str, str]:
    """Return the reason and the rest of a reply. Without a line that starts `Problem:`, it has no reason."""
    reply = _unfence(reply.strip())
    match = _REPLY.fullmatch(f"{reply}\n")
    reason, rest = (match["reason"], match["rest"]) if match else ("", reply)
    return reason.strip(), "\n".join(line.rstrip() for line in rest.strip().splitlines())


def _replace(body: str, old: str, new: str) -> str:
    """Replace the line, or the part of a line, that the author quoted. NONE removes it."""
    quoted = _find_quote(body, old)
    if quoted is None or not new:
        return body
    if _unquote(new).rstrip(".").upper() != "NONE":
        return body.replace(quoted, _unquote(new), 1)
    whole_line = re.compile(rf"^[ \t]*(?:[-*+] |\d+\. )?{re.escape(quoted)}[ \t]*$\n?", re.MULTILINE)
    return whole_line.sub("", body, 1) if whole_line.search(body) else body.replace(quoted, "", 1)


def _find_quote(body: str, quote: str) -> str | None:
    """Return the one place in the body that the author meant, or None. A small model may misspell a line."""
    for text in (quote, _unquote(quote)):
        if text and text in body:
            return text if body.count(text) == 1 else None
    lines = [line.strip() for line in body.splitlines()]
    similar = difflib.get_close_matches(_unquote(quote), lines, 1, _MIN_SIMILARITY)
    return similar[0] if similar and body.count(similar[0]) == 1 else None


def _unquote(text: str) -> str:
    match = re.fullmatch(r'"([^"]*)"', text)
    return match[1] if match else text


def _unfence(text: str) -> str:
    match = re.fullmatch(r"```\w*\n(.*)\n```", text, re.DOTALL)
    return match[1] if match else text


def _cut(text: str) -> str:
    return limits.truncate(text.strip(), _FIELD_BYTES)
