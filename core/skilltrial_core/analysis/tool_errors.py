"""Finds the error messages in a tool's output that say a program or a module is not installed."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath

from skilltrial_core.records.bundle import Bundle, Run, StepKind

LAUNCHERS = ("env", "timeout", "xargs", "nohup")  # programs that start another program
_MAX_NAMES_SHOWN = 6
_NAME = r"[A-Za-z0-9_][\w.+-]{0,60}"
_OPEN_QUOTE, _CLOSE_QUOTE = "['\u2018]?", "['\u2019]?"
_SHELL_ERROR = re.compile(
    rf"^([^\s:]{{1,300}}): (?:(?:eval|-c): )?(?:(?:line )?\d+: )?(?:exec: )?"
    rf"({_NAME}): (?:command )?not found\r?$",
    re.MULTILINE,
)
_LAUNCHER_ERROR = re.compile(
    rf"^((?:/usr)?(?:/bin/)?(?:{'|'.join(LAUNCHERS)})): "
    rf"(?:failed to run command )?{_OPEN_QUOTE}({_NAME}){_CLOSE_QUOTE}: No such",
    re.MULTILINE,
)
_PYTHON_ERROR = re.compile(
    r"^(?:(?:E +)?ModuleNotFoundError|(\S{0,300}python[\d.]*)): No module named '?(\w{1,60})(?![\w.])",
    re.MULTILINE,
)
_NODE_ERROR = re.compile(
    r"^Error[^:\n]{0,30}: Cannot find (?:module|package) '(@?\w[\w./-]{0,80})'", re.MULTILINE
)


def missing_programs(output: str) -> list[tuple[str, str]]:
    """Return the caller that reported the error, and the program's name, for each program not found.

    A program that was called by its path is left out, because that is a missing file.
    """
    return [*_SHELL_ERROR.findall(output), *_LAUNCHER_ERROR.findall(output)]


def missing_python_modules(output: str) -> list[tuple[str | None, str, int]]:
    """Return the interpreter, the module's name and the offset in the output for each module not found.

    The interpreter is known only for `python -m`, and is otherwise None.
    """
    return [(found[1], found[2], found.start()) for found in _PYTHON_ERROR.finditer(output)]


def missing_tools_notice(bundle: Bundle) -> str | None:
    """Return a notice that lists the programs and modules that agents did not find, if there are any."""
    runs = [trial.run for case in bundle.cases for trial in case.trials if trial.run]
    missing_by_run = [names for run in runs if (names := set(_missing_names(run)))]
    if not missing_by_run:
        return None
    counts = Counter(name for names in missing_by_run for name in sorted(names))
    more = f" and {len(counts) - _MAX_NAMES_SHOWN} more" if len(counts) > _MAX_NAMES_SHOWN else ""
    listed = ", ".join(f"{name} ({count:,})" for name, count in counts.most_common(_MAX_NAMES_SHOWN))
    noun = bundle.invocation.subject_kind.noun
    return (
        f"In {len(missing_by_run):,} of {len(runs):,} trials the agent did not find a program or a module: "
        f"{listed}{more}. The missing tools may have caused this result, and not the {noun}. "
        "Install them in a Dockerfile next to the cases. `skilltrial init --dockerfile` writes one."
    )


def _missing_names(run: Run) -> Iterator[str]:
    """Yield the programs and modules that a run did not find, except those that the agent wrote itself."""
    paths = (PurePosixPath(change.path) for change in run.changes)
    written_by_agent = {name for path in paths for name in (*path.parts, path.stem)}
    for step in run.transcript:
        if step.kind in (StepKind.TOOL_RESULT, StepKind.LOG):
            names = [name for _, name in missing_programs(step.text)]
            names += [name for _, name, _ in missing_python_modules(step.text)]
            names += _NODE_ERROR.findall(step.text)
            yield from (name for name in names if name not in written_by_agent)
