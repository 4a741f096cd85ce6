"""What `improve` asks of an author that edits the text and the scripts of a subject.

An author with tools gets instructions and edits the files. An author without tools gets one short prompt, and
its reply is added to the end of the main file.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from skilltrial import limits

_INSTRUCTIONS = """\
You are improving the {noun} `{name}`, which guides a coding agent. Your workspace is a copy of its files,
and its main file is {main_file}. That text is what you edit, so do not follow it yourself. This is
draft {number}.

The variable EVIDENCE holds the path of a read-only folder. Start with `cat "$EVIDENCE/README.md"`. It
has test cases, the agent's trials of them with the files in your workspace, and any earlier drafts.

1. Read the failed trials, and compare them with some that passed.
2. Find one cause that several failures share, and that a change to the {noun} could remove.
3. Edit the files in your workspace to remove that cause. {approach}
4. Reply with one sentence that says what you changed and why. The user reads it as the reason for the edit.

Your draft is tested on other cases, which you cannot see, so only a general fix can succeed.

- Copy no prompt, expected answer, rubric item or check from a case. State the rule in your own words, and
  make up your own examples.
- Keep the edit small: a few lines if that is enough, and at most {max_lines}. Of equally good drafts, the
  shorter wins.
- Do not repeat an earlier draft that brought no gain.
- Leave the front matter as it is. A draft that adds permissions, hooks or commands that run on loading is
  rejected.
- Every file that you leave in the workspace becomes part of the draft, so try things in a temporary folder.
"""

# The drafts of a round are written at the same time, so each is asked for another kind of edit.
_APPROACHES = (
    "Prefer stating the missing rule or step plainly, where the agent will need it.",
    "Prefer showing the right result with a short example, or correcting a script that is at fault.",
    "Prefer rewording or removing the text that misleads the agent. If the failures have several causes, "
    "take one that is not the most obvious.",
)

_RETURN_NOTE = """
You have already written this draft, and it is in your workspace. These lines of it copy from the cases:

{copies}

A copied case no longer tests anything. Keep the idea of the edit, but rewrite these lines so that they state
the general rule, with examples that you made up. Then reply with the reason for the whole edit.
"""

TEXT_SYSTEM = "You write short, clear instructions for an assistant."
TEXT_OPENING = "Problem:"
TEXT_MAX_TOKENS = 350

_TEXT_PROMPT = """\
An assistant had these instructions:

{body}

It got these tasks wrong.

{failures}

{tried}Write new lines for its instructions, so that it gets such tasks right. Reply in this form:

Problem: one sentence on what the assistant does wrong.
Rule: {rule}.
Examples: {examples} tasks that you make up, with new names and numbers. Write each task like the tasks above,
and then only its right answer.
"""

# For each draft of a round: what its rule says, and how many examples it has.
_TEXT_REQUESTS = (
    ("one sentence that says how to give the right answer", "three"),
    ("the exact form of a right answer, and what to leave out of it", "two"),
    ("two or three short steps that lead to the right answer", "four"),
)

_TEXT_RETURN_PROMPT = """\
Here are instructions for an assistant:

{addition}

These lines are copied from a test, which is not allowed:

{copies}

Write the instructions again. Keep the rule and the form of the examples. In the examples, replace every name,
number and topic with one that you make up. Reply in this form:

Problem: one sentence on what the instructions correct.
Rule: the rule.
Examples: the new examples.
"""

_FAILURES_SHOWN = 3
_BODY_BYTES = 3 * limits.KB
_FIELD_BYTES = 500
_TRIED_SHOWN = 3
_REPLY = re.compile(r"\W*problem\**:\**\s*(?P<reason>.*?)(?:\n|(?=\**Rule\**:))(?P<rest>.*)", re.I | re.S)


class Failure(NamedTuple):
    """One failed trial, as an author without tools reads it."""

    prompt: str
    answer: str
    problem: str  # what its checks or the judge said


class Addition(NamedTuple):
    """The text that an author without tools wants to add, and its reason."""

    reason: str
    text: str


def instructions(*, noun: str, name: str, main_file: str, number: int, max_lines: int) -> str:
    """Return the instructions for an author with tools that writes the draft with this number."""
    approach = _APPROACHES[(number - 1) % len(_APPROACHES)]
    return _INSTRUCTIONS.format(
        noun=noun, name=name, main_file=main_file, number=number, approach=approach, max_lines=max_lines
    )


def return_note(copies: Sequence[str]) -> str:
    """Return what is added to the instructions when a draft goes back. Each copy describes one line."""
    return _RETURN_NOTE.format(copies="\n".join(f"- {copy}" for copy in copies))


def text_prompt(body: str, failures: Sequence[Failure], tried: Sequence[str], number: int) -> str:
    """Return the prompt for an author without tools. `tried` has the reasons of drafts without a gain.

    The number of the draft chooses which failures are shown, and which kind of text is asked for.
    """
    start = (number - 1) * _FAILURES_SHOWN % max(len(failures), 1)
    shown = [*failures[start:], *failures[:start]][:_FAILURES_SHOWN]
    blocks = [
        f"Task:\n{_cut(prompt)}\nWrong answer:\n{_cut(answer) or '(none)'}\nWhy it is wrong:\n{_cut(problem)}"
        for prompt, answer, problem in shown
    ]
    earlier = "".join(f"- {reason}\n" for reason in tried[-_TRIED_SHOWN:])
    rule, examples = _TEXT_REQUESTS[(number - 1) % len(_TEXT_REQUESTS)]
    return _TEXT_PROMPT.format(
        body=limits.truncate(body.strip(), _BODY_BYTES),
        failures="\n\n".join(blocks),
        tried=f"Earlier lines about these problems did not help:\n{earlier}\n" if earlier else "",
        rule=rule,
        examples=examples,
    )


def text_return_prompt(reply: str, copied_lines: Sequence[str]) -> str:
    """Return the prompt that asks an author without tools to write its reply again without the copies."""
    return _TEXT_RETURN_PROMPT.format(addition=parse_reply(reply).text, copies="\n".join(copied_lines))


def parse_reply(reply: str) -> Addition:
    """Split the reply of an author without tools. Without a line that starts `Problem:`, it has no reason."""
    reply = reply.strip()
    if fenced := re.fullmatch(r"```\w*\n(.*)\n```", reply, re.DOTALL):
        reply = fenced[1]
    match = _REPLY.fullmatch(f"{reply}\n")
    reason, text = (match["reason"], match["rest"]) if match else ("", reply)
    return Addition(reason.strip(), "\n".join(line.rstrip() for line in text.strip().splitlines()))


def _cut(text: str) -> str:
    return limits.truncate(text.strip(), _FIELD_BYTES)
