"""Put the `files` of an eval in its workspace, at the paths where its prompt says that they are."""

import posixpath
import re
from collections.abc import Sequence

from skilltrial.errors import UserError
from skilltrial.sources.formats.imported.builder import CaseBuilder
from skilltrial.sources.formats.workspace import fixtures
from skilltrial.sources.relpaths import join, parent, relative, within
from skilltrial.tree import Tree

_DATA_FOLDERS = frozenset(
    {"evals", "fixture", "fixtures", "testdata", "test-data", "test_data", "tests", "samples"}
)
_INSTRUCTION_FOLDERS = frozenset({"references", "reference", "scripts", "templates", "agents"})
_INSTRUCTION_SUFFIXES = (".md", ".mdx", ".py", ".sh", ".js", ".ts")


def add_to_workspace(builder: CaseBuilder, names: Sequence[str], prompt: str) -> list[str]:
    """Add an eval's files to the workspace, and return the paths of those that the prompt does not mention.

    Files that are part of the skill's instructions are left out, so that the `none` arm does not get them.
    """
    reader, where = builder.reader, builder.where
    fixture = Tree()
    skill_files, unmentioned = [], []
    for name in filter(None, (name.strip().replace("\\", "/") for name in names)):
        candidates = _candidate_paths(builder, name)
        builder.inputs += candidates
        if not builder.load:
            continue
        if not candidates:
            raise UserError(f"{where}: {name} is outside the repository; put the file in evals/files/")
        path = next(filter(reader.exists, candidates), None)
        if path is None and name.split("/")[0] not in _INSTRUCTION_FOLDERS:
            raise UserError(f"{where}: the file {name} does not exist; add it, or remove it from `files`")
        if path is None or _is_instruction(builder, reader.real_path(path), prompt):
            skill_files.append(name)
            continue
        parts = [part for part in posixpath.normpath(name).split("/") if part != ".."]
        if (destination := _path_in_prompt(parts, prompt)) is None:
            destination = re.sub(r"(?i)\A(?:evals/)?(?:files/|fixtures/)?", "", "/".join(parts)) or "files"
            unmentioned.append(destination)
        content = fixtures.load(reader, builder.file, reader.real_path(path), f"{where}: {name}")
        placed = fixtures.place_at(destination, content, where)
        for entry in placed.entries:
            if fixture.get(entry.path) not in (None, entry):
                raise UserError(f"{where}: two files would be {entry.path} in the workspace; rename one")
        fixture |= placed
    if fixture:
        builder.add_files(fixture, ".")
    if skill_files:
        builder.notes.append(
            "the skill's own files are left out of the workspace, so that the `none` arm does not get them: "
            f"{', '.join(skill_files)}"
        )
    return unmentioned


def _candidate_paths(builder: CaseBuilder, name: str) -> list[str]:
    """Return the paths that a name in `files` may mean, the most likely first.

    skill-creator resolves it against the skill's folder. Authors also use the folder of the evals, its
    `files/`, its parent and the repository's root.
    """
    eval_folder, skill = parent(builder.file), builder.reader.skill
    skill_folder = skill.path if skill else parent(eval_folder)
    if not fixtures.candidate_paths(name, [skill_folder]):
        return []
    return fixtures.candidate_paths(
        name, [skill_folder, eval_folder, join(eval_folder, "files"), parent(eval_folder), "."]
    )


def _is_instruction(builder: CaseBuilder, path: str, prompt: str) -> bool:
    """Decide whether a file is part of the skill's instructions, and not test data in the skill's folder."""
    eval_folder = parent(builder.file)
    skill = builder.reader.skill.path if builder.reader.skill else parent(eval_folder)
    if not within(path, skill) or (within(path, eval_folder) and eval_folder != skill):
        return False
    parts = relative(path, skill).lower().split("/")
    if not _DATA_FOLDERS.isdisjoint(parts):
        return False
    is_input = posixpath.basename(path) in prompt and not builder.reader.is_folder(path)
    return not is_input or parts[-1].endswith(_INSTRUCTION_SUFFIXES) or parts[0] in _INSTRUCTION_FOLDERS


def _path_in_prompt(parts: Sequence[str], prompt: str) -> str | None:
    """Return the longest tail of a path by which the prompt names the file or a folder that contains it.

    For `evals/files/data/a.csv` and a prompt that mentions `data/`, that is `data/a.csv`.
    """
    for start in range(len(parts)):
        for end in range(len(parts), start, -1):
            escaped = re.escape("/".join(parts[start:end]))
            if end == len(parts):
                ending = r"(?![\w-])"
            else:  # A single word names a folder only if a slash follows it.
                ending = r"/?(?![\w/-]|\.\w)" if end - start > 1 else r"/(?![\w/-]|\.\w)"
            if re.search(rf"(?<![\w/-])(?:\./)?{escaped}{ending}", prompt):
                return "/".join(parts[start:])
    return None
