"""Define a parsed SKILL.md, the names of instruction files, and the folders that hold a subject's cases."""

import posixpath

from attrs import frozen

from skilltrial.sources.parsing import frontmatter
from skilltrial.sources.relpaths import join, parent, relative

TESTS = "tests"
# The folders in which a skill usually keeps the files that its agent uses.
AGENT_FOLDERS = frozenset({"assets", "examples", "references", "reference", "scripts", "templates"})
INSTRUCTION_FILES = ("CLAUDE.md", "AGENTS.md", "GEMINI.md")
_INSTRUCTION_FILES_BY_LOWER_CASE = {name.lower(): name for name in INSTRUCTION_FILES}


@frozen
class SkillMd:
    """A skill's SKILL.md, parsed."""

    file: str  # Its path in the repository, in the letter case that it has there.
    name: str  # The name in the front matter if that is safe as a file name, or else the folder's name.
    document: frontmatter.ParsedDocument


def is_instruction_file(path: str) -> bool:
    """Return whether a path has the name of an instruction file, in the letter case that agents look for."""
    return posixpath.basename(path) in INSTRUCTION_FILES


def folder_served_by(path: str) -> str:
    """Return the folder to which an instruction file applies. `.claude` stands for the folder above it."""
    folder = parent(path)
    return parent(folder) if posixpath.basename(folder) == ".claude" else folder


def as_instruction_file(path: str) -> str:
    """Correct the letter case of a name such as `claude.md`. Any other path is returned as it is."""
    folder, name = posixpath.split(path)
    return posixpath.join(folder, _INSTRUCTION_FILES_BY_LOWER_CASE.get(name.lower(), name))


def mirror_folders(path: str) -> list[str]:
    """Return the folders under `tests/` that may hold the cases of the subject at `path`.

    They are called mirrors because they repeat its path. For `skills/review`, the full mirror is
    `tests/skills/review` and comes first. The short mirror is `tests/review`.
    """
    folders = [join(TESTS, path)]
    if path.startswith("skills/"):
        folders.append(join(TESTS, relative(path, "skills")))
    return folders
