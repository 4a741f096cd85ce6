"""Read and replace the description in a skill's front matter, and leave every other byte as it is."""

import re

from attrs import evolve

from skilltrial.agents import loading_edits, skill_text
from skilltrial.case import SubjectFiles
from skilltrial.sources.parsing import frontmatter
from skilltrial.text import one_line
from skilltrial.tree import Tree

MAX_CHARACTERS = 1024  # the limit of the Agent Skills format

_KEY = re.compile(rb"""["']?description["']?[ \t]*:(?:\s|$)""")
# Text that every YAML parser reads as this same string without quotes: several words, and no YAML syntax.
_PLAIN = re.compile(r"(?!.*--)[^\W\d_][\w,.;'()/-]* [\w ,.;'\"()/?!-]+")


def read(skill: SubjectFiles) -> str:
    """Return the skill's description on one line, or an empty text if it has none that is a string."""
    description = skill_text.read(skill).meta.get("description")
    return one_line(description) if isinstance(description, str) else ""


def replace(skill: SubjectFiles, description: str) -> SubjectFiles | None:
    """Return the skill with this one-line description.

    Return None unless every agent could parse the result, and would read the other fields as before.
    """
    assert skill.main_entry
    data = skill.main_entry.data
    document = frontmatter.split(data.decode())
    if document.head is None:
        return None
    lines = data.splitlines(keepends=True)
    old = _find_field(lines, range(document.head_line - 1, document.body_line - 2))
    value = description if _PLAIN.fullmatch(description) else skill_text.one_line_yaml(description)
    newline = b"\r\n" if lines[0].endswith(b"\r\n") else b"\n"
    lines[old.start : old.stop] = [f"description: {value}".encode(errors="replace") + newline]
    edited = evolve(skill, tree=skill.tree | Tree([evolve(skill.main_entry, data=b"".join(lines))]))

    expected = {**skill_text.read(skill).meta, "description": description}
    if skill_text.read(edited).meta != expected or loading_edits.has_irregular_front_matter(edited):
        return None
    return edited


def _find_field(lines: list[bytes], front_matter: range) -> range:
    """Return the lines of the field `description`. Without one, return an empty range at the end."""
    start = next((index for index in front_matter if _KEY.match(lines[index])), front_matter.stop)
    stop = min(start + 1, front_matter.stop)
    for index in range(stop, front_matter.stop):
        if lines[index].strip():
            if not lines[index].startswith((b" ", b"\t")):
                break
            stop = index + 1
    return range(start, stop)
