"""Copies of the skill under test, in what every arm gets. One of them would hand the skill to `none`."""

import posixpath

from attrs import evolve

from skilltrial.case import Case
from skilltrial.sources import frontmatter, names, text
from skilltrial.sources.layout import SKILL_FILE
from skilltrial.sources.skills import Skill
from skilltrial.sources.views import ancestors, parent
from skilltrial.tree import Entry, Tree

_TELLING = 40  # characters; a shorter body could be in another file by chance


def find(tree: Tree, skill: Skill) -> list[str]:
    """The folders and files of the tree that are the skill, in this version or in another."""
    own = skill.card.document
    body = own.body.split()
    aliases = set(map(names.folded, skill.aliases))
    found = []
    for entry in tree.entries:
        is_card = posixpath.basename(entry.path).lower() == SKILL_FILE.lower()
        if not is_card and not len(own.body) // 2 <= len(entry.data) <= 2 * len(own.body) + 4096:
            continue
        if not is_card and (not body or body[-1].encode() not in entry.data):
            continue
        document = frontmatter.split(text.decode(entry.data[:4_000_000], entry.path, lenient=True))
        same = document.body.split() == body and (len(own.body) >= _TELLING or document.meta == own.meta)
        called = {str(document.meta.get("name")), posixpath.basename(parent(entry.path))}
        if is_card and (same or not aliases.isdisjoint(map(names.folded, called))):
            found.append(entry.path if parent(entry.path) == "." else parent(entry.path))
        elif same and (own.meta or len(own.body) >= _TELLING):
            found.append(entry.path)
    return found


def _without(tree: Tree, copies: list[str], skill: Skill) -> Tree:
    at_top = any(path.lower() == SKILL_FILE.lower() for path in copies)

    def is_copy(entry: Entry) -> bool:
        if entry.path in copies or any(folder in copies for folder in ancestors(entry.path)):
            return True
        original = skill.folder / entry.path
        return at_top and skill.path != "." and original.is_file() and original.read_bytes() == entry.data

    return tree.where(lambda entry: not is_copy(entry))


def removed(case: Case, skill: Skill) -> Case:
    """They go from every arm, so that the mounted skill stays the only difference."""
    notes = list(case.notes)

    def clean(tree: Tree, where: str, *, keep_folders: bool = False) -> Tree:
        copies = find(tree, skill)
        if not copies:
            return tree
        notes.append(f"left out of {where}, so that `none` does not get the skill: {', '.join(copies)}")
        cleaned = _without(tree, copies, skill)
        if keep_folders:  # a Dockerfile's COPY fails if its source is gone
            gone = {path: tree.get(path) is not None for path in copies}
            cleaned |= Tree(Entry(path if is_file else f"{path}/.keep") for path, is_file in gone.items())
        return cleaned

    task = case.task
    environment = task.environment
    if environment.build:
        environment = evolve(environment, build=clean(environment.build, "the image", keep_folders=True))
    companions = []
    for companion in task.companions:
        card = companion.tree.where(lambda entry: entry.path == SKILL_FILE)
        rest = companion.tree.where(lambda entry: entry.path != SKILL_FILE)
        companions.append(evolve(companion, tree=card | clean(rest, f"the companion {companion.name}")))
    fixture = clean(task.fixture, "the fixture")
    task = evolve(task, fixture=fixture, environment=environment, companions=tuple(companions))
    return evolve(case, task=task, notes=tuple(notes))
