"""Commands whose help has groups of options and sections of subcommands.

cloup lays out the help. It is imported only when help is shown, because importing it takes a tenth of the
time of a short command.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import click


class GroupedCommand(click.Command):
    """A command whose help lists its options in groups. `option_groups` has the options of each title."""

    def __init__(
        self, *args: Any, option_groups: Mapping[str, Sequence[click.Option]], **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._option_groups = option_groups

    def get_help(self, ctx: click.Context) -> str:
        import cloup

        for title, options in self._option_groups.items():
            group = cloup.OptionGroup(title)
            for option in options:
                vars(option)["group"] = group  # This is where cloup looks for an option's group.
        return _help_of(cloup.Command(self.name, params=self.params, help=self.help), ctx)


class SectionedGroup(click.Group):
    """A group whose help lists its subcommands in sections. `sections` has the subcommands of each title."""

    def __init__(self, *args: Any, sections: Mapping[str, Sequence[click.Command]], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._sections = sections
        for section in sections.values():
            for command in section:
                self.add_command(command)

    def get_help(self, ctx: click.Context) -> str:
        import cloup

        sections = [cloup.Section(title, list(commands)) for title, commands in self._sections.items()]
        return _help_of(cloup.Group(self.name, params=self.params, help=self.help, sections=sections), ctx)


def _help_of(command: click.Command, ctx: click.Context) -> str:
    """Return the help of a cloup command, as if it were the command of `ctx`."""
    help_context = command.context_class(
        command, parent=ctx.parent, info_name=ctx.info_name, help_option_names=ctx.help_option_names
    )
    return command.get_help(help_context)
