"""Decide which skills a tile's scenarios test. A tile is Tessl's package of one or more skills."""

import posixpath
import re
from collections.abc import Callable, Mapping
from contextlib import suppress

from attrs import frozen

from skilltrial.errors import UserError
from skilltrial.sources.formats.reader import CaseReader
from skilltrial.sources.formats.workspace import fixtures
from skilltrial.sources.parsing import values
from skilltrial.sources.parsing.models import get_raw
from skilltrial.sources.relpaths import ancestors, join, parent, within

TASK, CRITERIA = "task.md", "criteria.json"  # The two files of a scenario.
_MANIFESTS = ("tile.json", ".tessl-plugin/plugin.json")
_CLAUDE_MANIFEST = ".claude-plugin/plugin.json"

Find = Callable[[CaseReader, str], list[str]]


@frozen
class _TestedSkills:
    """The skills that one scenario tests."""

    paths: list[str]
    are_named: bool  # If false, the scenario names no skill, so it tests all the skills of its tile.


def scenarios_for_skill(find: Find, reader: CaseReader) -> list[str]:
    """Return the scenarios in the `evals/` folder of a skill's tile that test that skill.

    A scenario tests the skills that it names. If it names none, it tests all the skills of the tile.
    """
    if reader.skill is None:
        return []
    tile = _enclosing_tile(reader, reader.skill.path)
    tested = reader.cached_for_repository(("tile", tile), lambda: _skills_by_scenario(find, reader, tile))
    files = [file for file, skills in tested.items() if reader.skill.path in skills.paths]
    if shared := [file for file in files if not tested[file].are_named and len(tested[file].paths) > 1]:
        reader.warnings.append(
            f"{join(tile, 'evals')}: {len(shared)} of its scenarios name no skill, so every skill of the "
            "tile runs them; to run one for a single skill, name that skill in the `context` of criteria.json"
        )
    return files


def _enclosing_tile(reader: CaseReader, skill: str) -> str:
    """Return the nearest folder above a skill that has a manifest, or else the repository's root."""
    return next((folder for folder in ancestors(skill) if _has_manifest(reader, folder)), ".")


def _has_manifest(reader: CaseReader, folder: str) -> bool:
    """Decide whether a folder has the manifest of a Tessl tile or of a Claude Code plugin."""
    paths = (join(folder, name) for name in (*_MANIFESTS, _CLAUDE_MANIFEST))
    return reader.cached_for_repository(
        ("has a manifest", folder), lambda: any(map(reader.disk.file_info, paths))
    )


def _skills_by_scenario(find: Find, reader: CaseReader, tile: str) -> Mapping[str, _TestedSkills]:
    """Map the file of each scenario in a tile's `evals/` folder to the skills that it tests."""
    evals = reader.child(tile, "evals")
    files = _find_scenarios(find, reader, evals, depth=3) if evals else []
    # If the tile is itself a skill, its scenarios are found together with that skill's other cases.
    if not files or any(tile in paths for paths in reader.skills_by_name().values()):
        return {}
    members = set(_tile_skills(reader, tile))
    names = {
        name: [path for path in paths if path in members] for name, paths in reader.skills_by_name().items()
    }
    tested = {}
    for file in files:
        words = set(re.findall(r"[\w-]+(?: skill\b)?", _description(reader, file).lower().replace("`", "")))
        # A plain word such as "pdf" names a skill only as the folder's name, or with "skill" after it.
        named = [
            path
            for name, paths in names.items()
            if f"{name} skill" in words
            or name == posixpath.basename(parent(file))
            or ("-" in name and name in words)
            for path in paths
        ]
        tested[file] = _TestedSkills(sorted(set(named) or members), are_named=bool(named))
    return tested


def _find_scenarios(find: Find, reader: CaseReader, folder: str, depth: int) -> list[str]:
    """Return the scenario files in a folder's subfolders, down to `depth` levels."""
    files = []
    for name in reader.names(folder):
        path = join(folder, name)
        if (
            depth
            and not name.startswith((".", "_"))
            and not reader.disk.file_info(path)
            and reader.is_folder(path)
        ):
            files += find(reader, path) or _find_scenarios(find, reader, path, depth - 1)
    return files


def _tile_skills(reader: CaseReader, tile: str) -> list[str]:
    """Return the skills that a tile's manifest lists, or else all the skills inside the tile."""
    skills = sorted(
        {path for paths in reader.skills_by_name().values() for path in paths if within(path, tile)}
    )
    for manifest in filter(reader.disk.file_info, (join(tile, name) for name in _MANIFESTS)):
        with suppress(UserError):  # A mistake in the manifest must not stop a run.
            declared = get_raw(reader.document(manifest), "skills")
            listed = (
                [get_raw(skill_entry, "path") for skill_entry in declared.values()]
                if isinstance(declared, dict)
                else values.as_list(declared)
            )
            paths = [path for name in listed for path in fixtures.candidate_paths(name, [tile])]
            folders = [parent(path) if path.lower().endswith("skill.md") else path for path in paths]
            if members := [skill for skill in skills if any(within(skill, folder) for folder in folders)]:
                return members
    return [skill for skill in skills if _enclosing_tile(reader, skill) == tile]


def _description(reader: CaseReader, file: str) -> str:
    """Return the text in which a scenario says what it tests: its `context` and its `capability.txt`."""
    texts = []
    with suppress(UserError):  # The mistake is reported when the scenario is read.
        texts.append(str(get_raw(reader.document(file), "context") or ""))
        if capability := reader.child(parent(file), "capability.txt"):
            texts.append(reader.text(capability))
    return "\n".join(texts)
