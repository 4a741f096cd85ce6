"""The instructions of `improve` for an author with tools that edits the text and the scripts of a subject."""

from collections.abc import Sequence
from typing import TypeVar

_Item = TypeVar("_Item")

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

_RETRY_NOTE = """
You have already written this draft, and it is in your workspace. These lines of it copy from the cases:

{copies}

A copied case no longer tests anything. Keep the idea of the edit, but rewrite these lines so that they state
the general rule, with examples that you made up. Then reply with the reason for the whole edit.
"""


def instructions(*, noun: str, name: str, main_file: str, number: int, max_lines: int) -> str:
    """Return the instructions for an author with tools that writes the draft with this number."""
    approach = _APPROACHES[(number - 1) % len(_APPROACHES)]
    return _INSTRUCTIONS.format(
        noun=noun, name=name, main_file=main_file, number=number, approach=approach, max_lines=max_lines
    )


def retry_note(copies: Sequence[str]) -> str:
    """Return the note that asks the author to rewrite copied lines. Each of `copies` describes one line."""
    return _RETRY_NOTE.format(copies="\n".join(f"- {copy}" for copy in copies))


def items_for_draft(items: Sequence[_Item], number: int, count: int) -> list[_Item]:
    """Return the `count` items that the prompt of this draft shows. The next draft gets the next ones."""
    start = (number - 1) * count % max(len(items), 1)
    return [*items[start:], *items[:start]][:count]
