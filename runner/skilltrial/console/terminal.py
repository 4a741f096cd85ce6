"""Prints everything that skilltrial shows: results on stdout, and progress and errors on stderr.

In a terminal, rich adds colour and draws the tables. In a pipe, in CI and under NO_COLOR the output is plain,
and rich is not imported. Text from skills, agents and judges is never read as markup, as a terminal's escape
codes or as a command for a CI runner.
"""

import functools
import json
import os
import re
import shutil
import sys
import textwrap
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import click

from skilltrial.text import one_line

if TYPE_CHECKING:
    from rich.console import Console

    from skilltrial_core.render.results_text import TextLine

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# GitHub Actions obeys `::name::` at the start of a line, and the older `##[name]` anywhere in one.
_WORKFLOW_COMMANDS = re.compile(r"^(\s*:)(?=:)|(##)(?=\[)", re.MULTILINE)
_MIN_WIDTH = 40
_RICH_STYLES = {
    "good": "bold green",
    "bad": "bold red",
    "open": "bold yellow",
    "neutral": "",
    "title": "bold underline",
    "heading": "bold",
    "command": "cyan",
    "detail": "dim",
}
# A table cell that starts with one of these words gets its colour.
_STATUS_COLOURS = {
    "green": r"^(pass|held|ok|better|needed)\b",
    "red": r"^(fail|broke|FAILED|worse|harmful|guilty)\b",
    "yellow": r"^(inconclusive|unfinished|no-signal)\b",
}

_warnings_printed: set[str] = set()
_printed_after_a_name: set[str] = set()  # For each warning "NAME: TEXT" that was printed, this has TEXT.
_warnings_lock = threading.Lock()


def escape_controls(text: str) -> str:
    """Return the text with control characters written as escapes, and GitHub workflow commands broken up."""
    visible = _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)
    return _WORKFLOW_COMMANDS.sub(r"\g<0> ", visible)


def is_interactive() -> bool:
    """Return whether a person is likely to be watching, because stderr is a terminal."""
    return _is_terminal(sys.stderr)


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def uses_rich(stream: TextIO | None) -> bool:
    """Return whether a stream gets colour, drawn tables and live progress."""
    in_ci = os.environ.get("CI", "").strip().lower() not in ("", "false", "0")
    wants_plain = bool(os.environ.get("NO_COLOR")) or os.environ.get("TERM") == "dumb"
    return _is_terminal(stream) and not in_ci and not wants_plain


@functools.cache
def rich_console(*, stderr: bool) -> "Console":
    """Return the one rich console of a stream. Messages printed through it appear above its progress bars."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(text: str, style: str | None = None) -> None:
    """Print a progress message on stderr."""
    _print(escape_controls(text), sys.stderr, style)


def warn(text: str, about: str | None = None) -> None:
    """Print a warning on stderr, unless it was printed before. `about` names the skills that it applies to.

    A run warns of some things as soon as it knows them, and its results list them again at the end. One of
    the two may start with a skill's name, and the later one may start with a further sentence.
    """
    text = one_line(text)
    after_name = text.partition(": ")[2]
    with _warnings_lock:
        if _was_printed(text) or after_name in _warnings_printed:
            return
        first_sentence, _, rest = text.partition(". ")
        new_part = f"{first_sentence}." if rest and _was_printed(rest) else text
        _warnings_printed.add(text)
        _printed_after_a_name.add(after_name)
    _print_labelled("warning:", "bold yellow", f"{about}: {new_part}" if about else new_part)


def _was_printed(warning: str) -> bool:
    return warning in _warnings_printed or warning in _printed_after_a_name


def error(text: str) -> None:
    """Print an error on stderr, on one line."""
    _print_labelled("error:", "bold red", one_line(text))


def _print_labelled(label: str, label_style: str, text: str) -> None:
    """Print a label and a message to stderr. In a terminal, the label is coloured."""
    line = escape_controls(f"{label} {text}")
    if not uses_rich(sys.stderr):
        _print_plain(line, sys.stderr)
        return
    from rich.text import Text

    styled = Text(_encodable(line, sys.stderr))
    styled.stylize(label_style, 0, len(label))
    rich_console(stderr=True).print(styled, soft_wrap=True)


def show(text: str = "", style: str | None = None) -> None:
    """Print a result on stdout, with its line breaks as they are."""
    _print(escape_controls(text), sys.stdout, style)


def show_path(label: str, path: str, *, as_json: bool) -> None:
    """Print where a file was written. If stdout holds a JSON document, this goes to stderr."""
    if as_json:
        say(f"{label}: {path}")
    else:
        show(f"{label}: {path}")


def show_json(document: object) -> None:
    """Print a JSON document on stdout, always without colour."""
    _print_plain(json.dumps(document, indent=2).replace("##[", "#\\u0023["), sys.stdout)


def show_paragraph(text: str, style: str | None = None) -> None:
    """Print a paragraph that keeps its indent. It is wrapped only in a terminal, so that logs suit grep."""
    indent = " " * (len(text) - len(text.lstrip(" ")))
    line = one_line(text)
    if _is_terminal(sys.stdout) and style != "command":
        width = max(_MIN_WIDTH, shutil.get_terminal_size().columns)
        wrapper = textwrap.TextWrapper(width, indent, indent, break_long_words=False, break_on_hyphens=False)
        show(wrapper.fill(line), style)
    else:
        show(indent + line, style)


def show_section(lines: Iterable["TextLine"]) -> None:
    """Print some paragraphs, and an empty line after them. Print nothing if there are none."""
    lines = list(lines)
    for line in lines:
        show_paragraph(line.text, line.style)
    if lines:
        show()


def show_table(rows: Sequence[Sequence[str]], *, has_header: bool = True) -> None:
    """Print rows in aligned columns. With `has_header`, the first row holds the headings."""
    cells = [[escape_controls(one_line(cell)) for cell in row] for row in rows]
    if uses_rich(sys.stdout):
        _draw_table(cells, has_header=has_header)
        return
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    show("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


def _draw_table(rows: Sequence[Sequence[str]], *, has_header: bool) -> None:
    """Print a table to the terminal, with its status words coloured."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    texts = [[Text(_encodable(cell, sys.stdout)) for cell in row] for row in rows]
    table = Table(
        box=box.SIMPLE_HEAD if has_header else None,
        show_header=has_header,
        show_edge=False,
        pad_edge=False,
        collapse_padding=has_header,
        border_style="dim",
    )
    for heading in texts[0]:
        table.add_column(heading, overflow="fold")
    for row in texts[1:] if has_header else texts:
        for cell in row:
            for colour, pattern in _STATUS_COLOURS.items():
                cell.highlight_regex(pattern, colour)
        table.add_row(*row)
    rich_console(stderr=False).print(table)


def _print(text: str, stream: TextIO | None, style: str | None) -> None:
    """Print text, in the given style if the stream is a terminal."""
    # All of stderr goes through rich in a terminal, because a progress bar may be on the screen.
    if uses_rich(stream) and (style or stream is sys.stderr):
        from rich.text import Text

        styled = Text(_encodable(text, stream), _RICH_STYLES[style] if style else "")
        rich_console(stderr=stream is sys.stderr).print(styled, soft_wrap=True)
    else:
        _print_plain(text, stream)


def _encodable(text: str, stream: TextIO | None) -> str:
    """Return the text with escapes for the characters that the stream's encoding does not have."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _print_plain(text: str, stream: TextIO | None) -> None:
    """Print a line. A reader that has gone, such as `head`, does not stop the run or change its status."""
    if stream is None:
        return
    is_stderr = stream is sys.stderr
    try:
        click.echo(_encodable(text, stream), err=is_stderr)
    except OSError as failure:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())  # otherwise the flush at exit would fail again
        if not (is_stderr or isinstance(failure, BrokenPipeError)):
            raise
