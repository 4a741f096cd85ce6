"""Find the fenced code blocks, the headings and the list items of a Markdown text, with markdown-it.

Line indexes count from 0. The library is imported on first use, because most commands never need it.
"""

import functools
import re
from itertools import pairwise
from typing import TYPE_CHECKING

from attrs import frozen

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock

_LINE_END = re.compile(r"\r\n?|\n")
_INDENT_AND_LIST_MARKER = re.compile(r"[ \t]*(?:(?:[-*+]|\d{1,9}[.)]) +)?")


@frozen
class CodeBlock:
    """A fenced code block. With its fences, it covers the lines from `start` to just before `end`."""

    start: int
    end: int
    language: str  # The first word after the opening fence, in lower case.
    content: str  # The lines between the fences, as they were written.
    is_closed: bool  # A block with no closing fence runs to the end of the text.


@frozen
class Heading:
    """A heading. It covers the lines from `start` to just before `end`."""

    start: int
    end: int
    text: str


def code_blocks(source: str) -> list[CodeBlock]:
    """Return the fenced code blocks of a text, in order."""
    if "```" not in source and "~~~" not in source:
        return []
    lines = _LINE_END.split(source)
    blocks = []
    for token in _fence_parser().parse("\n".join(lines) + "\n"):
        assert token.map
        start, end = token.map
        content_end = start + 1 + token.content.count("\n")
        language = next(iter(token.info.lower().split()), "")
        content = "\n".join(lines[start + 1 : content_end])
        blocks.append(CodeBlock(start, end, language, content, is_closed=content_end < end))
    return blocks


def without_code_blocks(source: str) -> str:
    """Return a text without its fenced code blocks."""
    lines = _LINE_END.split(source)
    for block in reversed(code_blocks(source)):
        del lines[block.start : block.end]
    return "\n".join(lines)


def unwrap_code_block(source: str) -> str:
    """If the whole text is one fenced code block, return its content. Otherwise return the text."""
    stripped = source.strip()
    blocks = code_blocks(stripped)
    if len(blocks) == 1 and blocks[0].is_closed and not without_code_blocks(stripped):
        return blocks[0].content
    return source


def headings(source: str) -> list[Heading]:
    """Return the headings of a text, except those inside a list or a quote."""
    return [
        Heading(opening.map[0], opening.map[1], title.content.replace("\n", " "))
        for opening, title in pairwise(_block_parser().parse(source))
        if opening.type == "heading_open" and opening.level == 0 and opening.map
    ]


def list_items(source: str) -> list[range]:
    """Return the lines of each top-level list item, with what is nested in it and no blank line after it."""
    lines = _LINE_END.split(source)
    items = []
    for token in _block_parser().parse(source):
        if token.type == "list_item_open" and token.level == 1 and token.map:
            start, end = token.map
            while not lines[end - 1].strip():
                end -= 1
            items.append(range(start, end))
    return items


@functools.cache
def _block_parser() -> "MarkdownIt":
    """Return a parser of a text's blocks, which leaves the text in them as it is."""
    from markdown_it import MarkdownIt

    # HTML is off because skills put tags such as <rules> around sections, which would hide their headings.
    return MarkdownIt("commonmark", {"html": False}).disable(["inline", "reference"])


@functools.cache
def _fence_parser() -> "MarkdownIt":
    """Return a parser that finds only code fences, and finds them at any indentation.

    People often indent a fence too far, or do not indent the code of a fence in a list. CommonMark reads
    such code as ordinary text, which would change the sections and the hard assertion of a case.
    """
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import fence

    def fence_or_skip_line(state: "StateBlock", line: int, end_line: int, silent: bool) -> bool:
        prefix = _INDENT_AND_LIST_MARKER.match(state.src, state.bMarks[line])
        assert prefix
        indent = state.tShift[line] = len(prefix[0])
        # markdown-it asks this of each possible fence. Here the limit counts from the opening fence.
        state.is_code_block = lambda line: state.tShift[line] >= indent + 4  # type: ignore[method-assign]
        if not fence(state, line, end_line, silent):
            state.line = line + 1
        return True

    parser = MarkdownIt("zero")
    parser.block.ruler.before("paragraph", "fence_or_skip_line", fence_or_skip_line)
    return parser
