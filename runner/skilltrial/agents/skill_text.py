"""A skill's SKILL.md, as the agents need it."""

import functools

from attrs import frozen

from skilltrial.case import SkillFiles
from skilltrial.sources import frontmatter

FILE = "SKILL.md"


@frozen
class SkillText:
    meta: dict[str, object]
    body: str

    @property
    def description(self) -> str:
        return str(self.meta.get("description") or "").strip()


@functools.lru_cache(maxsize=64)
def read(skill: SkillFiles) -> SkillText:
    entry = skill.tree.get(FILE)
    text = entry.data.decode("utf-8-sig", errors="replace") if entry else ""
    document = frontmatter.split(text.replace("\r\n", "\n"))
    return SkillText(dict(document.meta), document.body)
