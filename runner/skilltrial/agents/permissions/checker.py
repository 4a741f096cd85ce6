"""Decide whether Claude Code would ask the user before a tool call, given a list of permission rules.

This assumes the default permission mode, and a user who has no rules of their own.
"""

import posixpath
from collections.abc import Iterable, Sequence
from enum import IntEnum
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from attrs import evolve, frozen

from skilltrial.agents.permissions import rules, shell
from skilltrial.agents.permissions.rules import BASH, EDIT_TOOLS, READ_TOOLS, PermissionRule
from skilltrial.agents.permissions.shell import SimpleCommand
from skilltrial.transcripts import ToolCall

_TOOLS_THAT_NEVER_ASK = frozenset(
    """Agent Task TodoWrite TaskCreate TaskGet TaskList TaskUpdate TaskOutput TaskStop ToolSearch
    AskUserQuestion StructuredOutput""".split()  # noqa: SIM905
)
# No rule allows an edit in these folders.
_PROTECTED_FOLDERS = frozenset({".git", ".claude"})


class Permission(IntEnum):
    """What Claude Code does before a call. A call with several parts gets the highest of their values."""

    ALLOWED = 0
    UNKNOWN = 1
    ASKS = 2


@frozen(kw_only=True)
class AgentFolders:
    """The absolute paths of the folders that rules and calls refer to."""

    workspace: str
    home: str
    skill: str
    plugin: str
    skill_is_in_project: bool = False  # For its users the skill is inside the workspace, so it can be read.

    def fill_in(self, text: str) -> str:
        """Return a rule or a command with Claude Code's variables replaced by these folders."""
        folders = {"SKILL_DIR": self.skill, "PLUGIN_ROOT": self.plugin, "PROJECT_DIR": self.workspace}
        for name, folder in folders.items():
            text = text.replace(f"${{CLAUDE_{name}}}", folder)
        return text

    def absolute(self, path: str) -> PurePosixPath:
        """Return a path from a call as an absolute path."""
        first, slash, rest = path.partition("/")
        if first in ("~", "$HOME"):
            path = self.home + slash + rest
        return PurePosixPath(posixpath.normpath(posixpath.join(self.workspace, path)))


class PermissionChecker:
    """Applies one version's rules to tool calls."""

    def __init__(self, listed: Iterable[PermissionRule], folders: AgentFolders) -> None:
        self._folders = folders
        self.rules = [
            evolve(rule, specifier=rule.specifier and folders.fill_in(rule.specifier)) for rule in listed
        ]

    def check(self, call: ToolCall) -> Permission:
        """Return whether Claude Code would run this call without asking."""
        named = [rule for rule in self.rules if rule.names_tool(call.tool)]
        if call.tool in EDIT_TOOLS and any(map(self._is_protected, call.paths)):
            return Permission.ASKS
        if call.tool in _TOOLS_THAT_NEVER_ASK or any(rule.specifier is None for rule in named):
            return Permission.ALLOWED
        permission = self._check_input(call, [rule for rule in named if rule.understood])
        if permission is Permission.ASKS and not all(rule.understood for rule in named):
            return Permission.UNKNOWN
        return permission

    def _check_input(self, call: ToolCall, named: Sequence[PermissionRule]) -> Permission:
        """Check a call that no rule allows by its tool's name alone. `named` has the rules for its tool."""
        if call.tool == BASH:
            return self._check_shell(call.command, named)
        if call.tool in READ_TOOLS:
            return _allowed_if(all(map(self._may_read, call.paths)))
        if call.tool in EDIT_TOOLS:
            # A rule such as `Write(*)` allows its own tool, and only in the workspace.
            if any(rule.specifier == "*" for rule in named) and all(map(self._is_in_workspace, call.paths)):
                return Permission.ALLOWED
            return _allowed_if(all(map(self._may_edit, call.paths))) if call.paths else Permission.UNKNOWN
        if call.tool == "WebFetch":
            domain = f"domain:{_host(str(call.input.get('url')))}"
            return _allowed_if(
                any(rules.matches_wildcards(str(rule.specifier).lower(), domain) for rule in named)
            )
        if call.tool == "Skill" and any(rule.matches_command(str(call.input.get("skill"))) for rule in named):
            return Permission.ALLOWED
        if call.tool == "WebSearch" or call.tool.startswith(rules.MCP_PREFIX):
            return Permission.ASKS
        return Permission.UNKNOWN

    def _check_shell(self, source: str, named: Sequence[PermissionRule]) -> Permission:
        """Check a shell command. It is allowed only if each of its simple commands is."""
        commands = shell.split_command(source)
        if not commands:
            return Permission.UNKNOWN
        permissions = [self._check_simple_command(command, named) for command in commands]
        if any(command.program == "cd" and not self._stays_in_place(command) for command in commands):
            # After a change of folder, Claude Code is stricter with git, with writes and with another `cd`.
            programs = [command.program for command in commands]
            writes = any(set(command.outputs) - {"/dev/null"} for command in commands)
            if writes or programs.count("cd") > 1 or {"git", *shell.CHANGES_PATHS} & set(programs):
                permissions.append(Permission.UNKNOWN)
        permission = max(permissions)
        if permission is Permission.ASKS and any(rule.specifier == source.strip() for rule in named):
            return Permission.UNKNOWN
        return permission

    def _stays_in_place(self, change_of_folder: SimpleCommand) -> bool:
        """Return whether a `cd` command names the workspace, where the agent already is."""
        targets = [str(self._folders.absolute(path)) for path in change_of_folder.arguments]
        return targets == [self._folders.workspace]

    def _check_simple_command(self, command: SimpleCommand, named: Sequence[PermissionRule]) -> Permission:
        """Check one simple command, with its redirections and the paths among its arguments."""
        if command.is_uncertain:
            return Permission.UNKNOWN
        outputs = [path for path in command.outputs if path != "/dev/null"]
        if not all(map(self._may_edit, outputs)):
            return Permission.ASKS
        read_only = command.is_read_only
        texts = command.text, command.unwrapped
        if not read_only and not any(rule.matches_command(text) for rule in named for text in texts):
            return Permission.UNKNOWN if read_only is None else Permission.ASKS
        paths = [argument for argument in command.arguments if not argument.startswith("-")]
        if command.program in shell.CHANGES_PATHS:
            is_ordinary = all(self._is_in_workspace(path) and not self._is_protected(path) for path in paths)
            return Permission.ALLOWED if is_ordinary else Permission.UNKNOWN
        if command.program in shell.READS_PATHS and not all(map(self._may_read, paths)):
            return Permission.ASKS
        # An argument of a search that looks like a path may be its pattern.
        possible_paths = [*command.inputs, *(paths if command.program in shell.SEARCHES_PATHS else ())]
        return Permission.ALLOWED if all(map(self._may_read, possible_paths)) else Permission.UNKNOWN

    def _is_in_workspace(self, path: str) -> bool:
        return self._folders.absolute(path).is_relative_to(self._folders.workspace)

    def _is_protected(self, path: str) -> bool:
        return not _PROTECTED_FOLDERS.isdisjoint(self._folders.absolute(path).parts)

    def _may_read(self, path: str) -> bool:
        """Return whether the path is in the project, or a `Read(path)` rule matches it."""
        folders = self._folders
        if folders.skill_is_in_project and folders.absolute(path).is_relative_to(folders.skill):
            return True
        return self._is_in_workspace(path) or self._has_path_rule("Read", path)

    def _may_edit(self, path: str) -> bool:
        """Return whether an `Edit(path)` rule matches the path. Such a rule serves every tool that writes."""
        return not self._is_protected(path) and self._has_path_rule("Edit", path)

    def _has_path_rule(self, tool: str, path: str) -> bool:
        """Return whether a rule for this tool has a pattern, in the syntax of .gitignore, for the path."""
        from pathspec import GitIgnoreSpec  # It is slow to import, and few runs check a path.

        target = self._folders.absolute(path)
        for rule in self.rules:
            if rule.tool != tool or rule.specifier is None or rule.specifier == "*" or not rule.understood:
                continue
            root, pattern = self._folders.workspace, rule.specifier.removeprefix("./")
            if pattern.startswith(("//", "~/")):
                root, pattern = "/" if pattern.startswith("/") else self._folders.home, pattern[1:]
            spec = GitIgnoreSpec.from_lines([pattern])
            if target.is_relative_to(root) and spec.match_file(target.relative_to(root)):
                return True
        return False


def lost_permission(call: ToolCall, previous: PermissionChecker, new: PermissionChecker) -> Permission:
    """Return what an edit of the rules does to a call.

    The result is ASKS if the previous rules allowed the call and the new ones do not, and UNKNOWN if that may
    be so. It is ALLOWED if the edit adds no prompt, which includes a call that has always asked.
    """
    before, after = previous.check(call), new.check(call)
    if after is Permission.ALLOWED or before is Permission.ASKS:
        return Permission.ALLOWED
    if before is Permission.ALLOWED:
        return after
    removed = rules.not_included_in(previous.rules, new.rules)
    return Permission.UNKNOWN if any(_may_apply(rule, call) for rule in removed) else Permission.ALLOWED


def _may_apply(rule: PermissionRule, call: ToolCall) -> bool:
    """Return whether a rule could matter to a call that cannot be checked exactly."""
    if call.tool != BASH or not call.command or not rule.specifier:
        return rule.names_tool(call.tool) or (rule.tool == "Edit" and call.tool in EDIT_TOOLS)
    if rule.tool == BASH:
        first_words = rule.specifier.partition("*")[0].strip()
        return first_words in " ".join(call.command.split())
    return rule.tool == "Read" or (rule.tool == "Edit" and ">" in call.command)


def _allowed_if(condition: bool) -> Permission:
    return Permission.ALLOWED if condition else Permission.ASKS


def _host(url: str) -> str:
    """Return the host name in a URL, or an empty string if the URL is not valid."""
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
