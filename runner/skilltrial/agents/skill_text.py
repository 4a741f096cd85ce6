"""Read a skill's front matter and body, and rewrite them in the form that an agent accepts."""

import functools
import json
import math
from collections.abc import Collection, Mapping

import yaml
from attrs import evolve, frozen

from skilltrial.case import SubjectFiles
from skilltrial.sources.parsing import frontmatter, structured, text
from skilltrial.tree import Tree

MAX_NAME_LENGTH = 64  # the limit of the Agent Skills format

# A CLI treats a skill's folder as a plugin if it has one of these. It then renames the skill and runs hooks.
_PLUGIN_FOLDERS = (".claude-plugin/", ".codex-plugin/", ".cursor-plugin/")


@frozen
class SkillText:
    """The front matter and the body of a skill's main file."""

    meta: Mapping[str, object]
    body: str

    @property
    def description(self) -> str:
        """Return the skill's description, or "" if it has none."""
        return str(self.meta.get("description") or "").strip()

    def fields(self, keys: Collection[str]) -> dict[str, object]:
        """Return the fields of the front matter that have one of these keys and a value."""
        return {key: value for key, value in self.meta.items() if key in keys and value is not None}


def read(skill: SubjectFiles) -> SkillText:
    """Parse the skill's main file. A missing file is read as an empty one."""
    entry = skill.main_entry
    return _parse(entry.data if entry else b"")


@functools.lru_cache(maxsize=64)
def _parse(source: bytes) -> SkillText:
    """Split the bytes of a skill's main file into its front matter and its body."""
    document = frontmatter.parse(text.decode(source, "the skill", lenient=True))
    return SkillText(document.meta, document.body)


def rewrite(skill: SubjectFiles, meta: Mapping[str, object], body: str) -> SubjectFiles:
    """Return the skill with this front matter and body, and without any plugin manifest.

    The front matter is written in a form that the strictest agent can parse.
    """
    front_matter = "".join(f"{key}: {one_line_yaml(value)}\n" for key, value in meta.items())
    main_file = f"---\n{front_matter}---\n{body}".encode(errors="replace")
    files = skill.tree.where(lambda entry: not entry.path.startswith(_PLUGIN_FOLDERS))
    return evolve(skill, tree=files | Tree.of({skill.main_file: main_file}))


def with_minimal_front_matter(skill: SubjectFiles) -> SubjectFiles:
    """Return the skill with only a name and a description in its front matter.

    Codex ignores a skill whose name is too long or that has no description, so both are corrected.
    """
    parsed = read(skill)
    meta = {"name": skill.name[:MAX_NAME_LENGTH], "description": parsed.description or skill.name}
    return rewrite(skill, meta, parsed.body)


def to_json(value: object) -> str:
    """Return the value of a field as JSON. What JSON cannot express, such as a date, becomes text."""
    try:
        return structured.to_json(value)
    except (TypeError, ValueError):
        return json.dumps(value, default=str, skipkeys=True)


def one_line_yaml(value: object) -> str:
    """Format a value as one line of YAML: a boolean, a quoted string, a list of strings, or a table."""
    if isinstance(value, dict):
        # JSON is valid YAML. Its numbers and booleans must keep their types, as in a hook's `timeout`.
        return to_json(value).replace("--", r"-\u002d")
    if isinstance(value, bool | structured.Unquoted) and str(value).lower() in ("true", "false"):
        return str(value).lower()
    plain = [str(item) for item in value] if isinstance(value, list) else str(value)
    line = yaml.safe_dump(
        plain, default_style='"', default_flow_style=True, allow_unicode=True, width=math.inf
    )
    # Some agents end the front matter at the first three dashes, even inside a string.
    return line.strip().replace("--", r"-\x2d")
