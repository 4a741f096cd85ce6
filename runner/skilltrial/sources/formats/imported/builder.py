"""Build one case from the parts that an importer finds in an eval.

The graders are imported where they are used, because they are slow to import and many evals have none.
"""

from __future__ import annotations

import posixpath
import shlex
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from attrs import Factory, define

from skilltrial.case import Case, Environment, Grading, Script, Task, UserSpec
from skilltrial.errors import UserError
from skilltrial.sources.formats.detection import eval_files, skill_use
from skilltrial.sources.formats.matching.regexes import Pattern, RegexDialect, glob, invalid_pattern_error
from skilltrial.sources.formats.reader import CaseReader
from skilltrial.sources.formats.workspace import fixtures
from skilltrial.sources.parsing import text, values
from skilltrial.sources.parsing.models import UnsupportedError
from skilltrial.sources.relpaths import ancestors, join, relative, within
from skilltrial.tree import Entry, Tree

if TYPE_CHECKING:
    from skilltrial.mcp_servers import AnyMcpServer
    from skilltrial.sources.formats.graders.base import BaseGrader, Messages
    from skilltrial.sources.formats.graders.tool_calls import CallPattern

DEFAULT_RUBRIC = "Does what was asked, correctly and completely."
_SETUP_NETWORK_NOTE = "the case's set-up commands can reach the network only with --allow-network"


@define
class CaseBuilder:
    """Collects an eval's prompt, workspace and grading, and makes a case of them.

    If `load` is false, it reads no fixture and compiles no pattern. That is enough to learn whether the eval
    is refused, and which paths and skills it depends on.
    """

    reader: CaseReader
    file: str
    name: str
    load: bool = True

    turns: list[str] = Factory(list)
    timeout: float | None = None
    max_turns: int | None = None
    user: UserSpec | None = None
    expected: str | None = None
    checks: list[BaseGrader] = Factory(list)
    servers: list[AnyMcpServer] = Factory(list)
    notes: list[str] = Factory(list)
    inputs: list[str] = Factory(list)  # Every path in the repository that the eval may read.
    companions: list[str] = Factory(list)
    _variables: dict[str, str] = Factory(dict)
    _setup: Script | None = None
    _fixture: list[Tree] = Factory(list)
    _rubric: dict[str, str] = Factory(dict)  # This maps the judge's wording to the original criterion.
    _skill_use_checks: list[str] = Factory(list)  # These are left out of the grading.

    @cached_property
    def where(self) -> str:
        """Return the file and the eval's name, as the start of an error message."""
        return f"{self.file}: eval {text.excerpt(self.name)}"

    def refusal(self, key: str, problem: str) -> UnsupportedError:
        """Return the error that refuses this eval because of one key. `problem` follows the key's name."""
        return UnsupportedError(self.file, f"`{key}` {problem}", key)

    def add_turn(self, prompt: str) -> None:
        """Add one message of the user to the conversation."""
        self.turns.append(values.parse_text(prompt or None, f"{self.where}: `prompt`"))

    def find_input(self, name: str, base_folders: Sequence[str]) -> str:
        """Return the path of an input file or folder, from the first base folder in which it exists."""
        candidates = fixtures.candidate_paths(name, base_folders)
        self.inputs += candidates
        if not self.load:
            return name
        path = next(filter(self.reader.exists, candidates), None)
        if path is None:
            raise UserError(f"{self.where}: the repository has no file {text.excerpt(name, 200)}; add it")
        return path

    def load_input(self, path: str) -> Tree:
        """Load a folder's files, or a single file under the path ".".

        From a folder that contains the eval file, all evals and the files that git ignores are left out.
        """
        if not self.load:
            return Tree()
        real_path = self.reader.real_path(path)
        if real_path == self.file or not within(self.file, real_path):
            return fixtures.load(self.reader, self.file, real_path, f"{self.where}: {path}")
        tree = self.reader.tree(real_path)
        case_folders = {
            posixpath.dirname(entry.path) for entry in tree.entries if entry.path.lower().endswith("/case.md")
        }

        def is_input(entry: Entry) -> bool:
            """Decide whether the agent may get a file: git does not ignore it, and it is not an eval."""
            source = join(real_path, entry.path)
            if entry.path == relative(self.file, real_path) or not self.reader.is_tracked(source):
                return False
            if not case_folders.isdisjoint(ancestors(entry.path)):
                return False
            return not (
                eval_files.path_suggests_evals(source)
                and eval_files.content_suggests_evals(entry.data, source)
            )

        return tree.where(is_input)

    def add_files(self, tree: Tree, destination: str) -> None:
        """Add files to the workspace under `destination`. They replace earlier files with the same paths."""
        self._fixture.append(
            fixtures.place_at(fixtures.workspace_path(destination, self.where), tree, self.where)
        )

    def copy_input(self, name: str, base_folders: Sequence[str], destination: str) -> None:
        """Copy a file or folder of the repository to `destination` in the workspace."""
        self.add_files(self.load_input(self.find_input(name, base_folders)), destination)

    def write_file(self, destination: str, content: str) -> None:
        """Add a file with this text to the workspace."""
        self.add_files(Tree.of({".": content.encode(errors="replace")}), destination)

    def set_variables(self, variables: Mapping[str, str], key: str) -> None:
        """Set environment variables for the agent. `key` is where the eval defines them, for messages."""
        self._variables |= values.parse_variables(dict(variables), f"{self.where}: `{key}`")
        if reserved := next((name for name in variables if name in values.RESERVED_VARIABLES), None):
            raise self.refusal(f"{key}.{reserved}", "is a variable that skilltrial sets itself")

    def set_setup_commands(self, commands: Sequence[str], seconds_each: float, *, may_fail: bool) -> None:
        """Set the shell commands that run in the workspace before the agent starts.

        A command whose program is not found fails the set-up, even with `may_fail`.
        """
        if not commands:
            return
        status_check = (
            "[ $? -ne 127 ] || exit 127" if may_fail else "status=$?; [ $status -eq 0 ] || exit $status"
        )
        source = "".join(f"sh -c {shlex.quote(command)}\n{status_check}\n" for command in commands)
        tree = Tree.of({"setup.sh": source.encode(errors="replace")})
        self._setup = Script(tree, "setup.sh", timeout=seconds_each * len(commands))

    def add_companion(self, name: str, key: str) -> None:
        """Install another skill of the repository on every arm. `name` is its name or its path."""
        if self.reader.is_the_skill(name):
            return
        if "/" not in name and name.rpartition(":")[2] not in self.reader.skills_by_name():
            raise self.refusal(key, f"names the skill {text.excerpt(name)}, which is not in this repository")
        self.companions.append(name)

    def refuse_other_skills(self, required: Sequence[str], key: str) -> None:
        """Refuse an eval that requires the agent to load a skill other than the one under test.

        A run records only whether the skill under test was loaded.
        """
        if other := next((name for name in required if not self.reader.is_the_skill(name)), None):
            raise self.refusal(
                key, f"requires that {text.excerpt(other)} is loaded, which skilltrial cannot check"
            )

    def add_criterion(self, criterion: str, wording: str | None = None) -> None:
        """Add a criterion to the rubric. If `wording` is given, the judge reads that instead."""
        if self.load:
            item = values.parse_text(wording or criterion, f"{self.where}: an item of its rubric")
            self._rubric[item] = criterion

    def skip_skill_use_check(self, description: str) -> None:
        """Note that a check is left out because it only asks whether a skill was used, which a run forces."""
        self._skill_use_checks.append(description)

    def pattern(self, source: str, dialect: RegexDialect, flags: str = "") -> Pattern:
        """Return a pattern. Refuse the eval if the pattern uses syntax that cannot be translated."""
        pattern = Pattern(source, dialect, flags)
        if part := pattern.unsupported:
            reason = f"the pattern {text.excerpt(source)} has `{part}`, which skilltrial does not support"
            raise UnsupportedError(self.file, reason)
        return pattern

    def add_text_check(
        self,
        name: str,
        pattern: Pattern,
        wanted: bool,
        messages: Messages = "answer",
        turn: int | None = None,
    ) -> None:
        """Add a check that the agent's messages match a pattern or, if `wanted` is false, do not."""
        from skilltrial.sources.formats.graders.base import TextGrader

        self.checks.append(TextGrader(name, (pattern,), wanted, messages, turn))

    def add_file_check(
        self,
        name: str,
        path: str,
        dialect: RegexDialect,
        wanted: bool,
        content: Pattern | None = None,
        *,
        kinds: tuple[str, ...] = ("file",),
        must_exist: bool = False,
    ) -> None:
        """Add a check that the workspace has, or does not have, a file that matches a glob and `content`."""
        from skilltrial.sources.formats.graders.base import FileGrader

        path = fixtures.workspace_path(path, self.where)
        self.checks.append(FileGrader(name, path, glob(path, dialect), wanted, content, kinds, must_exist))

    def add_call_check(self, name: str, call: CallPattern, wanted: bool, min_calls: int = 1) -> None:
        """Add a check that requires or forbids a tool call.

        A check for a call that loads a skill or reads its files is left out.
        """
        from skilltrial.sources.formats.graders.tool_calls import CallCountGrader

        target = " ".join(pattern.source for pattern in (call.command, call.path) if pattern)
        if loads_a_skill(call) or skill_use.looks_for_skill_load(target, self.reader.aliases):
            self.skip_skill_use_check(f"{name} {target}".strip())
        elif wanted:
            self.checks.append(CallCountGrader(name, (call,), minimum=min_calls))
        else:
            self.checks.append(CallCountGrader(name, (call,), minimum=0, maximum=0))

    def finish(self) -> Case:
        """Return the case. Raise `UnsupportedError` if it is refused, or `UserError` for a mistake in it."""
        from skilltrial.sources.formats.mcp import server_table

        fixture = fixtures.merge(self._fixture, self.where)
        for server in self.servers:
            if missing := server_table.missing_script(server, fixture):
                reason = f"the MCP server {server.name} needs {missing}, which is not in the workspace"
                raise UnsupportedError(self.file, reason)
        first_turn, *later_turns = self.turns
        task = Task(
            (skill_use.without_skill_command(first_turn, self.reader.aliases), *later_turns),
            fixture,
            Environment(variables=tuple(self._variables.items())),
            tuple(self.reader.load_companion(query, self.file) for query in dict.fromkeys(self.companions)),
            self.timeout,
            self.max_turns,
            self._setup,
            servers=tuple(self.servers),
        )
        grading = self._build_grading()
        notes = (*self.notes, _SETUP_NETWORK_NOTE) if self._setup else tuple(self.notes)
        permissions = ("network",) if self._setup else ()
        return Case(self.name, self.file, task, grading, notes, permissions, user=self.user)

    def _build_grading(self) -> Grading:
        """Validate the checks' patterns, and return the grading without the criteria about skill use."""
        for grader in self.checks:
            for pattern in grader.patterns:
                try:
                    pattern.validate()
                except ValueError as error:
                    raise invalid_pattern_error(pattern.source, error, self.where) from None
        aliases = self.reader.aliases
        rubric = []
        for wording, criterion in self._rubric.items():
            if skill_use.only_asks_about_skill_use(criterion, aliases):
                self.skip_skill_use_check(wording)
            else:
                rubric.append(wording)
        if quoted := ", ".join(text.excerpt(check, 100) for check in self._skill_use_checks):
            self.notes.append(
                f"these criteria are not graded, because they only ask whether a skill was used: {quoted}"
            )
        expected = (self.expected or "").strip() or None
        if expected and skill_use.only_asks_about_skill_use(expected, aliases):
            expected = None
        if expected and not rubric:
            rubric = [f"Matches this description of a good result: {expected}"]
        if not rubric and not self.checks:
            self.notes.append(
                "the eval has no expectations, so the judge asks only which result does the task better"
            )
            rubric = [DEFAULT_RUBRIC]
        return Grading(tuple(rubric), expected, graders=tuple(self.checks))


def loads_a_skill(call: CallPattern) -> bool:
    """Decide whether a call pattern names the `Skill` tool, with which an agent loads a skill."""
    return call.tool.source.removeprefix(r"\A").removesuffix(r"\Z").strip("^$").lower() == "skill"
