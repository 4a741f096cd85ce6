"""A terminal gets colour, tables and bars. A pipe, CI and NO_COLOR get plain text."""

import contextlib
import functools
import os
import pty
import subprocess
import sys

import pytest

from skilltrial.cli import skilltrial
from support.repos import Repo, environment

PRINT_EVERYTHING = """
from skilltrial.console import terminal
from skilltrial.console.reporter import TerminalReporter

reporter = TerminalReporter()
reporter.warn("hello: The judge is weak.")
reporter.warn("The judge is weak.")
reporter.build_step("2/5 RUN make [bold]")
reporter.download_progress("model", 0, 2**30)
reporter.download_progress("program", 0, None)
reporter.download_ended("program")
reporter.download_ended("model")
terminal.show_table([["case", "efficacy"], ["[red]greet", "pass 5-0-0"]])
"""


def print_to_terminal(**variables):
    reader, writer = pty.openpty()
    env = environment() | {"TERM": "xterm", "CI": "", "NO_COLOR": "", "PYTHONUTF8": "1"} | variables
    chunks = []
    with subprocess.Popen([sys.executable, "-c", PRINT_EVERYTHING], stdout=writer, stderr=writer, env=env):
        os.close(writer)
        with contextlib.suppress(OSError):  # Linux raises it when the process has closed the terminal.
            while chunk := os.read(reader, 65536):
                chunks.append(chunk)
    os.close(reader)
    return b"".join(chunks).decode().replace("\r\n", "\n")


@functools.cache
def print_to_pipe():
    command = [sys.executable, "-c", PRINT_EVERYTHING]
    return subprocess.check_output(command, stderr=subprocess.STDOUT, env=environment(), text=True)


def test_a_terminal_gets_colour_a_table_and_a_bar_and_no_text_is_read_as_markup():
    printed = print_to_terminal()
    expected = ("\x1b[32mpass", "───", "━━━", "model: 0 of ", "RUN make [bold]", "[red]greet")
    assert [text for text in expected if text not in printed] == []


def test_a_pipe_gets_plain_text_and_each_warning_once():
    printed = print_to_pipe()
    assert "\x1b" not in printed
    assert printed.startswith(
        "warning: hello: The judge is weak.\n  step 2/5 RUN make [bold]\n  model: 0 of "
    )
    assert printed.endswith("  program: 0 MB\ncase        efficacy\n[red]greet  pass 5-0-0\n")


@pytest.mark.parametrize("variables", [{"CI": "true"}, {"NO_COLOR": "1"}, {"TERM": "dumb"}])
def test_a_terminal_can_ask_for_the_same_text_as_a_pipe(variables):
    assert print_to_terminal(**variables) == print_to_pipe()


def test_help_groups_the_commands_and_cuts_no_summary_short(tmp_path):
    printed = Repo(tmp_path, init=False).cli("--help", env={"COLUMNS": "50"}).stdout
    words = " ".join(printed.split())
    for heading in ("Everyday commands:", "Investigate a result:", "Publish a result:", "Plumbing"):
        assert heading in printed
    for name, command in skilltrial.commands.items():
        summary = " ".join(command.short_help.split())
        assert f"{name} {summary}" in words and not summary.endswith("...")
