"""Combine flags, Python keywords, environment variables and skilltrial.toml into `Settings`.

A flag or a keyword overrides the environment, which overrides the file. Here an option's *name* has hyphens,
as in `judge-model`, and its *key* has underscores, as in `judge_model`.
"""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from skilltrial import agents
from skilltrial.app import options
from skilltrial.app.options import OPTIONS
from skilltrial.errors import UserError
from skilltrial.settings import Settings
from skilltrial.sources.parsing import text

SETTINGS_FILE = "skilltrial.toml"


def resolve_settings(given: Mapping[str, Any], environ: Mapping[str, str], root: Path | None) -> Settings:
    """Return the settings of a command that runs in the repository at `root`.

    `given` has a key for each option that the command takes, with None if the user gave no value. Only those
    options are read from the environment and the file.
    """
    explicit = {key: value for key, value in given.items() if value is not None}
    from_file = {}
    if root and given:
        from_file = {key: value for key, value in _from_file(root).items() if key in given}
    from_environment = _from_environment(given.keys() - explicit.keys(), environ)
    chosen: dict[str, Any] = {}
    for source in (from_file, from_environment, explicit):
        _drop_overridden_agent(chosen, source, "agent", "agent_command")
        _drop_overridden_agent(chosen, source, "author_agent", "author_command")
        chosen |= source
    if "agent_command" in chosen and "agent" in chosen and not agents.traits(chosen["agent"]).needs_command:
        raise UserError(
            f"--agent {chosen['agent']} and --agent-command name two agents. Give only one of them."
        )
    if "budget" in chosen and "shard" in chosen:  # The budget is for all shards together.
        _number, shard_count = chosen["shard"]
        chosen["budget"] /= shard_count
    return Settings(**chosen)


def _drop_overridden_agent(
    chosen: dict[str, Any], overrides: Mapping[str, Any], agent_key: str, command_key: str
) -> None:
    """Remove an agent's name or its command from `chosen` if a stronger source chooses another agent.

    The two options make one choice together, so a weaker source must not supply half of it.
    """
    if command_key in overrides:
        chosen.pop(agent_key, None)
    if agent := overrides.get(agent_key):
        is_another_agent = agent != chosen.get(agent_key, agent)
        if is_another_agent or agent not in agents.NAMES or not agents.traits(agent).needs_command:
            chosen.pop(command_key, None)


def parse_keywords(keywords: Mapping[str, object]) -> dict[str, Any]:
    """Parse the keyword arguments of a Python call. Those that are None are left out."""
    return {
        key: _parse_value(_option_name(key), raw, f"`{key}`")
        for key, raw in keywords.items()
        if raw is not None
    }


def parse_arguments(words: Sequence[str], names: Iterable[str]) -> dict[str, Any]:
    """Parse command-line arguments. Only the shared options in `names` are accepted."""
    parser = click.Command(
        "run", params=[options.click_option(name) for name in names], add_help_option=False
    )
    try:
        return options.shared_values(parser.make_context("run", list(words)).params)
    except click.UsageError as error:
        raise UserError(error.format_message()) from None


def _from_environment(keys: Iterable[str], environ: Mapping[str, str]) -> dict[str, Any]:
    """Return the values that environment variables give for these settings."""
    values = {}
    for key in sorted(keys):
        variable, name = options.environment_variable(key), _option_name(key)
        if raw := environ.get(variable):
            is_list = OPTIONS[name].get("multiple")  # The items of a list are separated by spaces.
            values[key] = _parse_value(name, raw.split() if is_list else raw, variable)
    return values


def _from_file(root: Path) -> dict[str, Any]:
    """Load the settings in skilltrial.toml. A relative path in it starts at the repository's root."""
    path = root / SETTINGS_FILE
    if not path.is_file():
        return {}
    import tomllib

    try:
        table = tomllib.loads(text.read(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(f"{path}: this file is not valid TOML: {error}") from None
    values = {}
    for key, raw in table.items():
        name = _option_name(key)
        if name not in OPTIONS:
            similar = difflib.get_close_matches(name, OPTIONS, 1)
            advice = (
                f"Did you mean {similar[0]}?" if similar else "See `skilltrial run --help` for the options."
            )
            raise UserError(f"{path}: there is no setting `{name}`. {advice}")
        value = _parse_value(name, raw, f"{path}: `{name}`")
        if not options.allowed_in_settings_file(name, value):
            raise UserError(
                f"{path}: this value of `{name}` needs the consent of the person who runs skilltrial, "
                f"so a file cannot set it. Pass it as --{name}."
            )
        values[name.replace("-", "_")] = root / value if isinstance(value, Path) else value
    return values


def _option_name(key: str) -> str:
    return key.lower().replace("_", "-")


def _parse_value(name: str, raw: object, origin: str) -> Any:
    """Parse and validate one option's value as its flag would. `origin` names its source in an error."""
    option = options.click_option(name)
    items = raw if option.multiple and isinstance(raw, list | tuple) else [raw]
    if any(isinstance(item, list | tuple | dict) for item in items):
        raise UserError(f"{origin} takes a plain value, not a list or a table.")
    try:
        values = tuple(option.type.convert(str(item), param=None, ctx=None) for item in items)
    except click.BadParameter as error:
        raise UserError(f"{origin}: {error.message}") from None
    return values if option.multiple else values[0]
