"""Decorators that declare commands and their options, and the step from parsed options to a request."""

import inspect
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from skilltrial.app import options as shared_options
from skilltrial.cli.help import GroupedCommand
from skilltrial.console import terminal
from skilltrial.errors import UserError

if TYPE_CHECKING:
    from skilltrial.app.request import CommandRequest

F = TypeVar("F", bound=Callable[..., Any])
Decorator = Callable[[Any], Any]

# The shared options that most users need, in the order in which help lists them. The others are advanced.
_COMMON = (
    "case",
    "trials",
    "invoke",
    "model",
    "agent",
    "agent-command",
    "author-model",
    "author-command",
    "base",
    "changed",
    "gate",
    "quick",
    "budget",
    "dry-run",
)

# The options of `run` that are about its arms, its gate and its shards. Other plans have no use for them.
RUN_ONLY = ("gate", "accept-unmeasured", "changed", "confirm", "stop-early", "quick", "skip-none", "shard")
AUTHOR = shared_options.AUTHOR_OPTIONS  # `all_except` leaves these out.


def _enable_debug_log(_context: click.Context, _parameter: click.Parameter, wanted: bool) -> None:
    """Turn on the debug log if --verbose was given."""
    if wanted:
        from skilltrial.console import logs

        logs.enable_debug_log()


verbose_flag = click.option(
    "--verbose",
    is_flag=True,
    envvar="SKILLTRIAL_VERBOSE",
    expose_value=False,
    callback=_enable_debug_log,
    help="Log each step to stderr.",
)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON document.")


def command(name: str) -> Callable[[Callable[..., Any]], click.Command]:
    """Return a decorator that makes a command with `--verbose`.

    The docstring's first paragraph is the command's summary in the list of commands. It is never cut short.
    """

    def decorate(function: Callable[..., Any]) -> click.Command:
        summary = inspect.cleandoc(function.__doc__ or "").partition("\n\n")[0]
        groups = getattr(function, "option_groups", {})
        make = click.command(name, cls=GroupedCommand, short_help=summary, option_groups=groups)
        return make(verbose_flag(function))

    return decorate


def grouped(
    *own: Decorator, shared: Sequence[str] = (), advanced: Sequence[Decorator] = ()
) -> Callable[[F], F]:
    """Return a decorator that adds a command's options, in a common group and an advanced group.

    The command's `own` options are common. Each name in `shared` is a key of the table of shared options.
    """
    common_options = [*own, *(shared_option(name) for name in _COMMON if name in shared)]
    advanced_options = [*advanced, *(shared_option(name) for name in shared if name not in _COMMON)]

    def decorate(function: F) -> F:
        # Like click's own decorators, this keeps what it declares on the function, for `command` to read.
        declared = vars(function).setdefault("__click_params__", [])
        groups = vars(function).setdefault("option_groups", {})
        for title, group in (("Advanced options", advanced_options), ("Common options", common_options)):
            count_before = len(declared)
            for add_option in reversed(group):
                add_option(function)
            groups[title] = declared[count_before:]
        return function

    return decorate


def all_except(*names: str) -> list[str]:
    """Return the names of all options of `run` but these."""
    return [name for name in shared_options.RUN_OPTIONS if name not in names]


class _SharedOption(click.Option):
    """An option that may also be set by a variable or in skilltrial.toml."""

    def resolve_envvar_value(self, ctx: click.Context) -> None:
        """Ignore the variable here. The settings read it, because they must tell it from a flag."""


def shared_option(name: str, **changes: Any) -> Decorator:
    """Return a decorator that adds one shared option. `changes` replace parts of its declaration."""
    declaration = shared_options.OPTIONS[name] | changes
    if name in ("agent", "model") and not changes:
        declaration |= {"multiple": True, "callback": _keep_last}
    variable = shared_options.environment_variable(name)
    return click.option(f"--{name}", cls=_SharedOption, envvar=variable, default=None, **declaration)


def _keep_last(_context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> str | None:
    """Return the last value of a repeated option, and warn that only `compare` runs them all."""
    if len(set(values)) > 1:
        flag = f"--{parameter.name}"
        all_flags = " ".join(shlex.join([flag, value]) for value in dict.fromkeys(values))
        terminal.warn(
            f"only the last {flag} is run, {values[-1]}. "
            f"To run each, use: skilltrial compare SKILL {all_flags}"
        )
    return values[-1] if values else None


def make_request(values: dict[str, Any], environ: Mapping[str, str] = os.environ) -> "CommandRequest":
    """Return the request for a command that was given these values of the shared options."""
    from skilltrial.app import request
    from skilltrial.console.reporter import TerminalReporter

    return request.make_request(shared_options.shared_values(values), TerminalReporter(), Path.cwd(), environ)


def _complete_skill(_context: click.Context, _parameter: click.Parameter, prefix: str) -> list[str]:
    """Return the names and paths of skills that start with `prefix`, for the shell's tab completion."""
    from skilltrial.sources import subjects
    from skilltrial.sources.repository import Repository

    try:
        skills = subjects.discover(Repository.containing(Path.cwd()))
    except UserError:
        return []
    words = {skill.name for skill in skills} | {skill.path for skill in skills}
    return sorted(word for word in words if word.startswith(prefix))


skill_argument = click.argument("skill", shell_complete=_complete_skill)
skills_argument = click.argument("skills", metavar="[SKILL]...", nargs=-1, shell_complete=_complete_skill)
arm_option = click.option("--arm", metavar="ARM", help="The arm: new, previous or none. Default: new.")
