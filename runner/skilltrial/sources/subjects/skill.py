"""A skill as a subject: a folder with a `SKILL.md`, in the Agent Skills format."""

import posixpath
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from attrs import frozen

from skilltrial.case import SKILL_FILE, SubjectFiles
from skilltrial.sources.files.conventions import SkillMd
from skilltrial.sources.files.trees import FileList
from skilltrial.sources.files.views import is_link, resolve
from skilltrial.sources.layout import RepoLayout
from skilltrial.sources.parsing import names, text
from skilltrial.sources.relpaths import ancestors, join, within
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import renames, skill_folders
from skilltrial.sources.subjects.subject import Subject
from skilltrial.tree import Tree
from skilltrial_core.records.subjects import SubjectKind

# These limits and folder names come from the Agent Skills specification.
_MAX_FIELD_LENGTHS = {"name": 64, "description": 1024, "compatibility": 500}
_STANDARD_FOLDERS = ("scripts/", "references/", "assets/")


@frozen
class Skill(Subject):
    """A folder with a `SKILL.md`. It is installed as a folder in the agent's directory of skills."""

    kind = SubjectKind.SKILL
    needs_cases = True

    @classmethod
    def create(cls, repo: Repository, path: str, skill_md: SkillMd, key: str) -> "Skill":
        """Return the skill in the folder `path`, whose SKILL.md has already been parsed."""
        return cls(skill_md.name, path, key, repo.root / path, skill_md.file, skill_md.document)

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """Return each way in which its SKILL.md breaks the Agent Skills specification."""
        problems = _validate(SkillMd(self.source_file, self.name, self.document))
        return tuple(f"{self.source_file}: {problem}" for problem in problems)

    @property
    def main_file(self) -> str:
        """Return `SKILL.md`. The file is installed under this name, however the repository spells it."""
        return SKILL_FILE

    def may_differ(self, repo: Repository, commit: str, changed: set[str]) -> bool:
        """Return whether the skill has a link, or its folder or a plugin's manifest above it has changed."""
        view = repo.layout.view
        manifest_folders = [join(folder, ".claude-plugin") for folder in ancestors(self.path)]
        is_touched = not changed.isdisjoint([self.path, *manifest_folders])
        return is_touched or any(is_link(view, path) for path in view.under(self.path))

    def list_files(self, layout: RepoLayout[Any]) -> FileList:
        """List the files in the skill's folder, without its evals and the files that grade them."""
        return skill_folders.list_files(layout, self.path, self.source_file)

    def load_tree(self, layout: RepoLayout[Any]) -> Tree:
        """Read the files that `list_files` lists."""
        return skill_folders.load_tree(layout, self.path, self.source_file)

    def editable_files(self, repo: Repository, tree: Tree) -> dict[str, str]:
        """Map each regular file that belongs to this skill alone to its path in the repository.

        That leaves out links, the targets of links, and the files of a nested skill or repository.
        """
        repositories = {entry.repository for entry in repo.layout.view.entries.values()}
        other_folders = {*repo.layout.skill_files, *repositories}
        shared = {folder for folder in other_folders if not within(self.path, folder)}
        shared |= self._link_targets(repo, tree)
        editable = {}
        for entry in tree.entries:
            source = self.source_file if entry.path == SKILL_FILE else join(self.path, entry.path)
            on_disk = repo.root / source
            is_regular = on_disk.is_file() and on_disk.resolve() == on_disk
            is_shared = not shared.isdisjoint([source, *ancestors(source)])
            if is_regular and not is_shared and not self.is_unrelated_file(entry.path):
                editable[entry.path] = source
        return editable

    def _link_targets(self, repo: Repository, tree: Tree) -> set[str]:
        """Return the paths inside the skill's folder that some link points to.

        A link to the whole folder or to its SKILL.md only gives the skill a second path, and does not count.
        """
        view = repo.layout.view
        links = [path for path in view.paths if is_link(view, path)]
        targets = {resolve(view, path) for path in links if posixpath.basename(path) != SKILL_FILE}
        for entry in tree.entries:
            if entry.link is not None:
                targets.add(resolve(repo.disk, join(self.path, entry.path)))
        return {path for path in targets if path and within(path, self.path) and path != self.path}

    def is_unrelated_file(self, path: str) -> bool:
        """Return whether the skill is at the repository's root, and the file is not one of its own.

        Such a skill owns SKILL.md, and the files in `scripts`, `references` and `assets` that SKILL.md names.
        """
        if self.path != "." or path == SKILL_FILE:
            return False
        return not (path.startswith(_STANDARD_FOLDERS) and path in self.document.body)

    @property
    def install_name(self) -> str:
        """Return the name of the skill's folder in a sandbox, which is also its slash command."""
        return names.install_name(self.name)

    def load_files(self, repo: Repository) -> SubjectFiles:
        """Return the working tree's version. A skill that git ignores is read as a plain folder."""
        if self.is_ignored(repo):
            return skill_folders.load(self.folder)
        return SubjectFiles(self.install_name, self.load_tree(repo.layout), SKILL_FILE)

    def at_commit(self, repo: Repository, commit: str) -> "Skill | None":
        """Return the skill that the commit has in the same folder, or else the one that was moved here."""
        layout = repo.layout_at(commit)
        if skill_md := layout.skill_md(self.path):
            return Skill.create(repo, self.path, skill_md, self.key)
        if old_path := renames.moved_since(repo, commit).get(self.path):
            return Skill.create(repo, old_path, layout.skills[old_path], self.key)
        return None

    def former_paths(self, repo: Repository) -> list[tuple[str, str]]:
        """Return the skill's earlier folders in this branch's history, each with its likely report key."""
        folders = renames.earlier_folders(repo, self.source_file)
        return [(folder, names.safe_filename(posixpath.basename(folder), self.key)) for folder in folders]

    def is_draft(self, path: Path) -> bool:
        """Return whether `path` is a folder with a SKILL.md."""
        return (path / SKILL_FILE).is_file()

    def load_draft(self, repo: Repository, path: Path) -> SubjectFiles:
        """Return the files that an agent would get if the folder `path` were copied over the skill."""
        return SubjectFiles(self.install_name, skill_folders.load_draft(repo, self, path), SKILL_FILE)


def _validate(skill_md: SkillMd) -> Iterator[str]:
    """Yield each way in which a SKILL.md breaks the Agent Skills specification.

    These are warnings and not errors, because agents load most such skills anyway.
    """
    document = skill_md.document
    folder, filename = posixpath.split(skill_md.file)
    if filename != SKILL_FILE:
        yield f"agents look for {SKILL_FILE}, so the file is installed under that name; rename it"
    yield from document.warnings
    if document.broken:
        return
    if "\ufffd" in document.body:
        yield "some of its text is not UTF-8; save it as UTF-8"
    if not document.meta:
        yield "it has no front matter; start it with `name` and `description` between two --- lines"
        return
    if not document.body.strip():
        yield "it has no instructions below its front matter; add them"
    for key, max_length in _MAX_FIELD_LENGTHS.items():
        value = document.meta.get(key)
        if value in (None, ""):
            if key != "compatibility":
                yield f"the front matter has no `{key}`; add one"
        elif not isinstance(value, str):
            yield f"`{key}` is not text; put its value in quotes"
        elif len(value.strip()) > max_length:
            yield f"`{key}` has {len(value.strip()):,} characters; shorten it to {max_length:,}"
    name = document.meta.get("name")
    if isinstance(name, str) and name:
        quoted = text.excerpt(name)
        if name != name.lower() or not all(word.isalnum() for word in name.split("-")):
            yield f"the name {quoted} is not valid; use only lower-case letters, digits and single hyphens"
        if folder and names.fold_case(name) != names.fold_case(posixpath.basename(folder)):
            yield f"the name {quoted} differs from its folder's name; make them the same"
    if not isinstance(document.meta.get("metadata") or {}, dict):
        yield "`metadata` is not a mapping; write it as `key: value` lines"
