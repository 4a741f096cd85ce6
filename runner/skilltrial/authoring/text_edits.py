"""The prompts of `improve` for an author without tools, and how its reply changes the text of a subject.

A small model can follow only one short form at a time. So each draft is asked for one kind of edit: to add a
rule with examples, to replace or remove one line, or to rewrite a short text. The labels in the reply say
which kind it is.
"""

import difflib
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from skilltrial import limits
from skilltrial.authoring.edit_prompts import items_for_draft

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

_RETRY_PROMPT = """\
These lines are copied from a test, which is not allowed:

{copies}

They are part of this note:

{reply}

Write the note again with the same labels. Say the same in general words, without the names and numbers.
"""

# A small model that is shown the copied lines repeats them, so this prompt only asks for more examples.
_NEW_EXAMPLES_PROMPT = """\
Here is a rule with examples:

{reply}

Real tasks have this layout:

Task:
{task}

Write the rule with three more examples. Their tasks must have exactly that layout, but other topics, and
names and numbers that you make up.
"""


class _Request(NamedTuple):
    """What the author is asked to do, and the form of its reply after the first line."""

    request: str
    form: str


_EXAMPLES = (
    "Examples: {} tasks that you make up, with new names and numbers. Write `Task:` and each task exactly "
    "like the tasks above, and then `Answer:` and only its right answer."
)
_ADD = "Write new lines for its instructions, so that it gets such tasks right."
_ADD_RULE = _Request(
    _ADD,
    f"Rule: one sentence, with no example, on how to give the right answer.\n{_EXAMPLES.format('three')}",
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
_TASK = re.compile(r"^(?:\d+\. )?" + _LABEL.format(r"task(?: \d+)?"), re.I | re.M)
_ANSWER = re.compile("^" + _LABEL.format("(?:correct |right )?answer"), re.I | re.M)
# A small model repeats these parts of the prompt among its examples.
_REPEATED = re.compile("^" + _LABEL.format("wrong answer|why it is wrong|problem|rule"), re.I | re.M)
_WRONG_LINE = re.compile(_LABEL.format("wrong line"), re.I)


class Failure(NamedTuple):
    """One failed trial, as an author without tools reads it."""

    prompt: str
    answer: str
    problem: str  # what its checks or the judge said


class Prompt(NamedTuple):
    """A prompt, and the text that its reply starts with."""

    text: str
    opening: str


class EditedText(NamedTuple):
    """The text of a subject after the author's edit, and the author's reason."""

    reason: str
    body: str


def prompt(body: str, failures: Sequence[Failure], tried: Sequence[str], number: int) -> str:
    """Return the prompt for one draft. `tried` has the reasons of the drafts that brought no gain.

    The number of the draft chooses which failures are shown, and which kind of edit is asked for.
    """
    shown = items_for_draft(failures, number, _FAILURES_SHOWN)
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


def retry_prompt(reply: str, copied_lines: Sequence[str], tasks: Sequence[str]) -> Prompt:
    """Return the prompt that asks for the reply again without the copied lines.

    `tasks` has the prompts of the training cases. If the reply has examples, only those are written again.
    The new reply is then started for the model: it repeats the lines that copy nothing, and begins the first
    example with the words that all the tasks begin with.
    """
    reason, edit = _split_reply(reply)
    reply = f"{OPENING} {reason}\n{edit}"
    rule, *examples = _TASK.split(edit)
    if not examples:
        return Prompt(_RETRY_PROMPT.format(reply=reply, copies="\n".join(copied_lines)), OPENING)
    copies = tuple(line.removesuffix("…") for line in copied_lines)
    kept = "\n".join(line for line in rule.split("\n") if not line.strip().startswith(copies))
    prefix = os.path.commonprefix(tasks)[:_FIELD_BYTES]  # noqa: RUF071 (the tasks are not paths)
    shared_start = re.sub(r"\s*\S*\Z", "", prefix)  # Its last word may be incomplete.
    return Prompt(
        _NEW_EXAMPLES_PROMPT.format(reply=reply, task=_cut(tasks[0])),
        f"{OPENING} {reason}\n{kept.strip()}\n\nTask:\n{shared_start}",
    )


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
    rest = _NEW_TEXT.sub(r"New instructions:\n\g<text>", rest, 1)
    return reason.strip(), _tidy_examples("\n".join(line.rstrip() for line in rest.strip().splitlines()))


def _tidy_examples(edit: str) -> str:
    """Cut each example down to its task and its right answer, because an agent imitates all of an example.

    An example without an answer is left out, unless none has one.
    """
    rule, *parts = _TASK.split(edit)
    examples = []
    for part in parts:
        task, *answers = (_REPEATED.split(text)[0].strip() for text in _ANSWER.split(part))
        if task and answers and answers[0]:
            examples.append(f"Task:\n{task}\nAnswer: {answers[0]}")
    return "\n\n".join([rule.strip(), *examples]).strip() if examples else edit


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
