"""The options that several commands share.

Each can be given as a flag, a Python keyword, an environment variable or a key in skilltrial.toml, and is
parsed by the same Click type in all four. `--help` loads this module, so it must import nothing slow.
"""

import math
import re
from pathlib import Path
from typing import Any

import click

from skilltrial import agents, sandboxes


class FiniteFloatRange(click.FloatRange):
    """A `click.FloatRange` that also refuses infinity and NaN."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        """Parse the value, and fail unless it is a finite number in the range."""
        number: float = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


def _parse_shard(text: str) -> tuple[int, int]:
    """Parse text such as `2/4` into the shard's number and the number of shards."""
    match = re.fullmatch(r"(\d+)/(\d+)", str(text))
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"{text} is not a shard. Write I/N with I from 1 to N, such as 2/4.")
    return int(match[1]), int(match[2])


def _choice(*names: str) -> click.Choice[str]:
    """Return a Click type that accepts one of these names, in upper or lower case."""
    return click.Choice(names, case_sensitive=False)


def _flag(text: str) -> dict[str, Any]:
    """Return the Click arguments of an option that takes no value and has this help text."""
    return {"is_flag": True, "help": text}


POSITIVE = FiniteFloatRange(min=0, min_open=True)
_COUNT = click.IntRange(min=1)
_FOLDER = click.Path(file_okay=False, path_type=Path)

OPTIONS: dict[str, dict[str, Any]] = {
    "agent": {
        "type": _choice(*agents.NAMES),
        "help": "The agent that does the task. Default: claude-code if there is an API key, or else builtin "
        "on the local model.",
    },
    "agent-command": {
        "metavar": "CMD",
        "help": "Run your own agent with this shell command. It gets the prompt on stdin, and answers on "
        "stdout. With --agent acp, this command starts the ACP agent.",
    },
    "agent-env": {
        "metavar": "NAME",
        "multiple": True,
        "help": "Pass this environment variable to the agent. May be repeated.",
    },
    "model": {
        "metavar": "M",
        "help": "The agent's model, or `local` to run a small model on this machine. Default: Claude Haiku "
        "4.5 if there is an API key, or else the local model.",
    },
    "judge-model": {
        "metavar": "M",
        "help": "The model that judges the pairs of trials. Default: the agent's model.",
    },
    "author-model": {
        "metavar": "M",
        "help": "The author's model. Default: a more capable model than --model, from the same provider.",
    },
    "author-command": {
        "metavar": "CMD",
        "help": "Run your own author with this shell command. It gets its instructions on stdin, and writes "
        "files in its working directory.",
    },
    "author-agent": {
        "type": _choice(*agents.NAMES, "text"),
        "help": "The agent that runs the author's model, or `text` to ask the model for text and give it no "
        "tools. Default: --agent, or else the model's usual agent, and `text` for a local model.",
    },
    "author-timeout": {
        "type": POSITIVE,
        "metavar": "S",
        "help": "The time limit of one run of the author, in seconds. Default: 1800.",
    },
    "case": {
        "metavar": "NAME",
        "multiple": True,
        "help": "Run only this case. May be repeated. Such a run is not added to the history.",
    },
    "trials": {
        "type": _COUNT,
        "metavar": "N",
        "help": "How many times each case runs on each version of the skill, and without it. Default: 5.",
    },
    "invoke": {
        "type": _choice("forced", "auto"),
        "help": "How the skill is invoked. `forced`: by name, before the task. `auto`: it is only installed, "
        "and the agent decides whether to load it. Default: forced.",
    },
    "base": {
        "metavar": "REF",
        "help": "The git ref that has the previous version of the skill. Default: the default branch.",
    },
    "jobs": {
        "type": _COUNT,
        "metavar": "N",
        "help": "How many trials run at the same time. Default: chosen from the CPUs and memory available.",
    },
    "timeout": {
        "type": POSITIVE,
        "metavar": "S",
        "help": "The time limit of one trial, in seconds. Default: the case's own limit, or else 600.",
    },
    "sandbox": {
        "type": _choice(*sandboxes.NAMES),
        "help": f"Where the trials run. The worktree sandbox has no isolation. Default: {sandboxes.DEFAULT}.",
    },
    "image": {
        "metavar": "NAME",
        "help": "The image that trials run in. It needs glibc Linux and a shell. Default: the base image.",
    },
    "gate": {
        "type": _choice("regression", "badges", "helps", "none"),
        "help": "What makes the run fail with exit status 1. `regression`: a confirmed regression. "
        "`badges`: a red badge. `helps`: a skill that is not found to help. `none`: nothing. "
        "Default: regression.",
    },
    "accept-unmeasured": {
        "metavar": "PART",
        "multiple": True,
        "help": "Let the gate pass an edit that trials cannot measure, of this front matter field or other "
        "part of a skill, such as `model`. The results still name the edit. May be repeated.",
    },
    "changed": _flag(
        "Run only the skills whose files, cases or companion skills changed since the merge base."
    ),
    "budget": {
        "type": POSITIVE,
        "metavar": "USD",
        "help": "The most that the whole run may spend, in US dollars.",
    },
    "price": {
        "metavar": "M=IN,OUT",
        "multiple": True,
        "help": "The price of model M, in dollars per million input and output tokens. Give it for a model "
        "whose price skilltrial does not know. May be repeated.",
    },
    "dry-run": _flag("Print the plan and its estimated cost, and run nothing."),
    "fresh": _flag("Run every trial again, and reuse no stored trial."),
    "store": {
        "type": _FOLDER,
        "metavar": "DIR",
        "help": "The folder that keeps trials for reuse. Default: a folder in .git.",
    },
    "max-age": {
        "type": FiniteFloatRange(min=0),
        "metavar": "DAYS",
        "help": "Do not reuse a stored trial that is older than this. Default: 30.",
    },
    "confirm": _flag("Test each suspected regression on fresh trials. The default gate always does this."),
    "stop-early": _flag("Stop a case as soon as its result is certain."),
    "quick": _flag("Stop as soon as the overall answers are certain. The badges may be left unfinished."),
    "skip-none": _flag(
        "Compare an edited skill only with its previous version. Skip the trials without the skill."
    ),
    "shard": {
        "type": _parse_shard,
        "metavar": "I/N",
        "help": "Split the cases into N parts, and run only part I. `skilltrial merge` joins the results.",
    },
    "out": {
        "type": _FOLDER,
        "metavar": "DIR",
        "help": "The folder for the reports. Default: tests/.reports.",
    },
    "allow-root": _flag("Run the agent as root in the cases that ask for it."),
    "allow-network": _flag("Allow the cases that ask for the whole network, or for a private host."),
    "allow-open-network": _flag("Run even if the Kubernetes cluster does not block the network of its pods."),
    "allow-skill-commands": _flag("Run the skill's commands and hooks even with --sandbox worktree."),
}

# Only the commands that have an author take these.
AUTHOR_OPTIONS = ("author-model", "author-command", "author-agent", "author-timeout")
RUN_OPTIONS = tuple(name for name in OPTIONS if name not in AUTHOR_OPTIONS)

# The options that skilltrial.toml may set. That file comes with the repository, which may be a stranger's, so
# no option that weakens the isolation is listed.
_SAFE_IN_FILE = frozenset(
    """agent agent-command model judge-model case trials base jobs timeout image gate changed budget dry-run
    fresh store max-age confirm stop-early quick skip-none shard out invoke accept-unmeasured""".split()  # noqa: SIM905
).union(AUTHOR_OPTIONS)


def allowed_in_settings_file(name: str, value: Any) -> bool:
    """Return whether skilltrial.toml may give the option this value. It may name only an isolated sandbox."""
    return sandboxes.traits(value).isolated if name == "sandbox" else name in _SAFE_IN_FILE


def environment_variable(name: str) -> str:
    """Return the name of the environment variable that sets this option."""
    return f"SKILLTRIAL_{name.upper().replace('-', '_')}"


def click_option(name: str) -> click.Option:
    """Return a Click option for this shared option. Its value is None unless the user gives it."""
    return click.Option([f"--{name}"], default=None, **OPTIONS[name])


def shared_values(values: dict[str, Any]) -> dict[str, Any]:
    """Return the shared options among the values that Click parsed, with None for each that was not given."""
    return {
        key: None if value == () else value
        for key, value in values.items()
        if key.replace("_", "-") in OPTIONS
    }
