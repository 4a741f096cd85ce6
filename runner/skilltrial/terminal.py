"""All that is printed. Text from skills, agents and judges can neither drive a terminal nor a CI runner."""

import json
import re
import sys
from collections.abc import Sequence

import click

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# GitHub Actions obeys `::name::` at the start of a line, and the older `##[name]` anywhere in one.
_WORKFLOW_COMMANDS = re.compile(r"^(\s*:)(?=:)|(##)(?=\[)", re.MULTILINE)


def plain(text: str) -> str:
    visible = _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)
    return _WORKFLOW_COMMANDS.sub(r"\g<0> ", visible)


def one_line(text: str) -> str:
    return " ".join(line.strip() for line in text.splitlines() if line.strip())


def say(text: str) -> None:
    """Progress and errors, on stderr."""
    click.echo(("\r\x1b[K" if sys.stderr.isatty() else "") + plain(text), err=True)


def warn(text: str) -> None:
    say(f"warning: {one_line(text)}")


def show(text: str = "") -> None:
    """Results, on stdout."""
    click.echo(plain(text))


def show_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2).replace("##[", "#\\u0023["))


def table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[plain(one_line(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
