"""Work out what an agent sends to its model from an instruction file and its imports, and when.

An agent declares its rules in `AgentTraits.instructions`. This module applies them to one version of an
instruction file. A version consists of the file, its imports, and its other names. An example of another
name is a `CLAUDE.md` that is a link to `AGENTS.md`.
"""

import posixpath
from collections.abc import Callable, Iterator

from attrs import frozen

from skilltrial.agents.protocol import InstructionRules, SubfolderRule
from skilltrial.case import SubjectFiles
from skilltrial.sources import relpaths
from skilltrial.sources.files.conventions import folder_served_by, is_instruction_file
from skilltrial.sources.parsing import text
from skilltrial.sources.subjects.imports import imports_of
from skilltrial.tree import Entry, Tree

_MAX_LINK_DEPTH = 8


@frozen
class LoadedFile:
    """A file that an agent sends to its model."""

    path: str  # in the workspace, after following links
    text: str  # the part that the agent sends, which is all of it unless the agent has a size limit
    truncated: bool = False


@frozen
class LoadedInstructions:
    """The files that an agent sends to its model for one version of an instruction file."""

    named: tuple[LoadedFile, ...] = ()  # the files that the agent reads because of their names
    imported: tuple[LoadedFile, ...] = ()
    on_demand: bool = False  # the agent sends them only after it has opened a file in their folder

    @property
    def files(self) -> tuple[LoadedFile, ...]:
        """Return the files that the agent finds by name, and then their imports."""
        return self.named + self.imported


def folder_of(instructions: SubjectFiles) -> str:
    """Return the folder of the workspace to which an instruction file applies. The top folder is "."."""
    named = list(filter(is_instruction_file, instructions.tree.by_path))
    folders = map(folder_served_by, named or [instructions.main_file])
    return min(folders, key=lambda folder: len(list(relpaths.ancestors(folder))))


def load(instructions: SubjectFiles, rules: InstructionRules) -> LoadedInstructions:
    """Return the files that an agent with these rules sends to its model. There may be none."""
    tree, folder = instructions.tree, folder_of(instructions)
    entries = (resolve(tree, path) for path in paths_read(folder, rules, tree.by_path.__contains__))
    named = {entry.path: _load_file(entry, rules.max_bytes) for entry in entries if entry}
    loaded, latest = dict(named), list(named.values())
    for _ in range(rules.import_depth):
        found = [resolve(tree, path) for file in latest for path in imports_of(file.text, file.path)]
        latest = [_load_file(entry) for entry in found if entry and entry.path not in loaded]
        loaded |= {file.path: file for file in latest}
    return LoadedInstructions(
        named=tuple(named.values()),
        imported=tuple(file for path, file in loaded.items() if path not in named),
        on_demand=folder != "." and rules.subfolders is SubfolderRule.ON_DEMAND,
    )


def paths_read(folder: str, rules: InstructionRules, exists: Callable[[str], bool]) -> list[str]:
    """Return the paths of the instruction files that an agent reads in a folder."""
    for names in rules.names:
        if paths := list(filter(exists, _paths_in(folder, names))):
            return paths
    return []


def preferred_file(
    instructions: SubjectFiles, rules: InstructionRules, exists: Callable[[str], bool]
) -> str | None:
    """Return the path of another file that makes the agent ignore this instruction file, or None.

    `exists` says whether the workspace has a file apart from those of `instructions`.
    """
    folder = folder_of(instructions)
    folders = [folder, *relpaths.ancestors(folder)] if rules.preference_applies_below else [folder]
    for names in rules.names:
        if any(map(instructions.tree.get, _paths_in(folder, names))):
            break
        for path in (path for each in folders for path in _paths_in(each, names)):
            if exists(path):
                return path
    return None


def resolve(tree: Tree, path: str) -> Entry | None:
    """Return the regular file at a path after following links, or None if the tree does not have it."""
    for _ in range(_MAX_LINK_DEPTH):
        entry = tree.get(path)
        if entry is None or entry.link is None:
            return entry
        path = posixpath.normpath(posixpath.join(posixpath.dirname(path), entry.link))
    return None


def _paths_in(folder: str, names: tuple[str, ...]) -> Iterator[str]:
    return (relpaths.join(folder, name) for name in names)


def _load_file(entry: Entry, max_bytes: int | None = None) -> LoadedFile:
    """Decode a file, or its first `max_bytes` bytes."""
    data = entry.data[:max_bytes]
    return LoadedFile(entry.path, text.decode(data, entry.path, lenient=True), len(data) < len(entry.data))
