"""Find the parts of an edit that decide whether an agent loads the skill by itself.

An agent chooses a skill from a list of names and descriptions, and does not see the body until it has chosen.
A forced trial skips that choice, so it cannot show what an edit to these parts does.
"""

import re

from attrs import evolve

from skilltrial.agents import skill_text
from skilltrial.case import SKILL_FILE, SubjectFiles
from skilltrial.sources.parsing import frontmatter, structured, text
from skilltrial.tree import Tree

FRONT_MATTER = "front-matter"  # the syntax of the front matter, if some agent cannot parse it
CODEX_POLICY = "agents/openai.yaml"  # the `policy` in this file can hide the skill from Codex's model
MANUAL_ONLY = "disable-model-invocation"
LOADING_FIELDS = ("name", "description", "when_to_use", MANUAL_ONLY, "paths")
LOADING_PARTS = (*LOADING_FIELDS, FRONT_MATTER, CODEX_POLICY)

# Claude Code and Codex find the front matter only on the first line, and only `---` ends it.
_STRICT_FRONT_MATTER = re.compile(r"---[ \t]*\n(?:(?!\.\.\.[ \t]*$).*\n)*?---[ \t]*$", re.MULTILINE)
_MODEL_FIELD = re.compile(r"^model[ \t]*:.*\n", re.MULTILINE)


def edited_parts(previous: SubjectFiles, new: SubjectFiles) -> tuple[str, ...]:
    """Return the names of the parts that decide loading and differ between two versions of a skill.

    The result is empty for an instruction file, which is always loaded. The front matter does not count if
    both versions say that only the user may invoke the skill.
    """
    if new.main_file != SKILL_FILE:
        return ()
    before, after = _loading_parts(previous), _loading_parts(new)
    is_manual_only = before[MANUAL_ONLY] and after[MANUAL_ONLY]
    relevant = (FRONT_MATTER, CODEX_POLICY) if is_manual_only else LOADING_PARTS
    return tuple(part for part in relevant if before[part] != after[part])


def has_irregular_front_matter(skill: SubjectFiles) -> bool:
    """Return whether the skill has front matter that an agent may fail to find or to parse."""
    source = _main_text(skill)
    if frontmatter.parse(source).warnings:
        return True
    return frontmatter.split(source).head is not None and not _STRICT_FRONT_MATTER.match(source)


def keep_loading_faults(installed: SubjectFiles, original: SubjectFiles) -> SubjectFiles:
    """Return the installed files with the original main file, if that has a fault that affects loading.

    Installing a skill repairs its front matter and may supply a missing description. A user's agent gets no
    such help, so an unforced trial must not get it either. Only the choice of a model is still removed.
    """
    if original.main_file != SKILL_FILE:
        return installed
    if skill_text.read(original).description and not has_irregular_front_matter(original):
        return installed
    source = _main_text(original)
    if head := frontmatter.split(source).head:
        source = source.replace(head, _MODEL_FIELD.sub("", head), 1)
    return evolve(installed, tree=installed.tree | Tree.of({SKILL_FILE: source.encode(errors="replace")}))


def hiding_parts(skill: SubjectFiles) -> list[str]:
    """Return the names of the parts that tell an agent not to load the skill by itself."""
    hides = {MANUAL_ONLY: _loading_parts(skill)[MANUAL_ONLY], CODEX_POLICY: is_hidden_from_codex(skill)}
    return [part for part in hides if hides[part]]


def is_hidden_from_codex(skill: SubjectFiles) -> bool:
    """Return whether the skill's policy file tells Codex not to load the skill by itself."""
    policy = _codex_policy(skill)
    return isinstance(policy, dict) and str(policy.get("allow_implicit_invocation")).lower() == "false"


def _loading_parts(skill: SubjectFiles) -> dict[str, object]:
    """Return the content of each part that decides loading, in a form that ignores YAML's layout."""
    parsed = skill_text.read(skill)
    parts: dict[str, object] = {field: _as_text(parsed.meta.get(field)) for field in LOADING_FIELDS}
    parts["name"] = parts["name"] or skill.name
    parts[MANUAL_ONLY] = str(parts[MANUAL_ONLY]).lower() not in ("", "false")
    # Without a description, Claude Code lists the first line of the body, and Codex ignores the skill.
    first_line = parsed.body.strip().partition("\n")[0]
    parts["description"] = parts["description"] or ("body", first_line)
    # It is not known what an agent reads from irregular front matter, so every change to it counts.
    parts[FRONT_MATTER] = None
    if has_irregular_front_matter(skill):
        parts[FRONT_MATTER] = ("irregular", frontmatter.split(_main_text(skill)).head)
    parts[CODEX_POLICY] = _codex_policy(skill)
    return parts


def _as_text(value: object) -> str:
    """Return a field's value as one line. A missing value gives an empty string."""
    if isinstance(value, list):
        return ", ".join(map(_as_text, value))
    return "" if value is None else " ".join(str(value).split())


def _main_text(skill: SubjectFiles) -> str:
    """Return the text of the skill's main file, or an empty string if it has none."""
    entry = skill.main_entry
    return text.normalize(text.decode(entry.data if entry else b"", "the skill", lenient=True))


def _codex_policy(skill: SubjectFiles) -> object:
    """Return the `policy` in the skill's file for Codex, or the file's content if it is not valid YAML."""
    entry = skill.tree.get(CODEX_POLICY)
    if entry is None:
        return None
    try:
        document = structured.parse_yaml(text.decode(entry.data, CODEX_POLICY, lenient=True))
    except structured.MalformedError:
        return entry.data
    return document.get("policy") if isinstance(document, dict) else None
