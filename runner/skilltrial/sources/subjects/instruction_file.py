"""An instruction file as a subject: a `CLAUDE.md`, `AGENTS.md` or `GEMINI.md`, with its imports."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from attrs import evolve, field, frozen

from skilltrial import limits
from skilltrial.case import SubjectFiles
from skilltrial.errors import UserError
from skilltrial.sources.files import trees
from skilltrial.sources.files.conventions import as_instruction_file
from skilltrial.sources.files.views import FileInfo, FileSystemView
from skilltrial.sources.layout import RepoLayout
from skilltrial.sources.parsing import frontmatter, names, text
from skilltrial.sources.relpaths import join, parent, relative, within
from skilltrial.sources.repository import Repository, cached_per_repository
from skilltrial.sources.subjects import instruction_names, renames
from skilltrial.sources.subjects.instruction_names import InstructionListing, NameGroup
from skilltrial.sources.subjects.subject import Subject
from skilltrial.text import is_utf8_text
from skilltrial.tree import Tree
from skilltrial_core.records.subjects import SubjectKind


@frozen
class InstructionFile(Subject):
    """A file that an agent reads because of its name. It is installed at its own path in the workspace."""

    kind = SubjectKind.INSTRUCTION_FILE
    needs_cases = False

    group: NameGroup
    repo: Repository = field(eq=False, repr=False)
    view: FileSystemView = field(eq=False, repr=False)  # The working tree, commit or disk that it is from.

    @classmethod
    def create(
        cls, repo: Repository, view: FileSystemView, group: NameGroup, path: str | None = None
    ) -> "InstructionFile":
        """Return the instruction file with these names.

        By default, its path is the first name that has cases, or else the name that holds the text.
        """
        if path is None:
            with_cases = (name for name in group.names if any(view.under(repo.layout.mirror_of_file(name))))
            path = next(with_cases, group.source if group.source in group.names else group.names[0])
        content = instruction_names.read_text(view, group.source)
        # Agents give its front matter no meaning, so the fields of a skill must not be read from it.
        document = frontmatter.ParsedDocument({}, frontmatter.split(content).body)
        folder = repo.root / parent(path)
        return cls(path, path, _report_key(repo, path), folder, group.source, document, group, repo, view)

    @cached_property
    def _listing(self) -> InstructionListing:
        return instruction_names.list_files(self.repo, self.view, self.group)

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """Return a warning for a misspelt name, for missing or invalid text, and for unavailable imports."""
        found = [
            f"{name}: agents look for {as_instruction_file(name)}, so the file is installed under that name; "
            "rename it"
            for name in self.paths
            if as_instruction_file(name) != name
        ]
        with suppress(UserError):  # `load_files` raises this error too.
            found += instruction_names.unavailable_imports(self.view, self._listing)
            if self.document.body and not is_utf8_text(self.view.read([self.source_file])[0]):
                found.append(f"{self.source_file}: some of its text is not UTF-8; save it as UTF-8")
            elif not self.document.body.strip():
                found.append(f"{self.source_file}: it has no instructions; add them")
        return tuple(found)

    @property
    def paths(self) -> tuple[str, ...]:
        """Return its path, and then its other names."""
        return self.path, *(name for name in self.group.names if name != self.path)

    @cached_property
    def aliases(self) -> set[str]:
        """Return all its names."""
        return set(self.paths)

    @property
    def mirrors(self) -> list[str]:
        """Return a folder under `tests/` for each of its names."""
        return list(map(self.repo.layout.mirror_of_file, self.paths))

    @property
    def main_file(self) -> str:
        """Return the path in the workspace of the file that has the text."""
        return instruction_names.installed_path(self.group, self.source_file)

    @property
    def own_paths(self) -> list[str]:
        """Return its names and the imports that belong to it."""
        with suppress(UserError):  # `load_files` raises this error too.
            return [*self.paths, *self._listing.own.files.values(), *self._listing.own.links]
        return list(self.paths)

    @property
    def project_imports(self) -> list[str]:
        """Return the imported paths that are ordinary files of the project, such as `package.json`."""
        with suppress(UserError):  # `load_files` raises this error too.
            return list(self._listing.other_imports)
        return []

    def may_differ(self, repo: Repository, commit: str, changed: set[str]) -> bool:
        """Return whether it has gained or lost a name, or a file that it may import has changed."""
        if not changed.isdisjoint(instruction_names.possible_files(self.view, self.group)):
            return True
        return instruction_names.group_in(repo, repo.layout_at(commit), self.paths) != self.group

    def list_files(self, layout: RepoLayout[Any]) -> trees.FileList:
        """List its names, its text and its imports, by their paths in the workspace."""
        if layout.view is self.view or self.view is self.repo.disk:
            return self._listing.own
        group = instruction_names.group_in(self.repo, layout, self.paths)
        return instruction_names.list_files(self.repo, layout.view, group).own if group else trees.FileList()

    def load_tree(self, layout: RepoLayout[Any]) -> Tree:
        """Read the files that `list_files` lists."""
        view = self.view if self.view is self.repo.disk else layout.view
        return trees.load(view, self.list_files(layout), self.path, limits.SKILL_BYTES)

    def editable_files(self, repo: Repository, tree: Tree) -> dict[str, str]:
        """Map each of its regular files to its path in the repository, except those in a submodule."""
        entries = repo.layout.view.entries
        return {
            path: source
            for path, source in self._listing.own.files.items()
            if tree.get(path) and (source not in entries or within(self.path, entries[source].repository))
        }

    def is_unrelated_file(self, path: str) -> bool:
        """Return False, because only its names and imports are installed."""
        return False

    @property
    def install_name(self) -> str:
        """Return a name that stands for its path."""
        return names.install_name(self.path)

    def load_files(self, repo: Repository) -> SubjectFiles:
        """Return the working tree's version."""
        return SubjectFiles(self.install_name, self.load_tree(repo.layout), self.main_file, self.kind)

    def at_commit(self, repo: Repository, commit: str) -> "InstructionFile | None":
        """Return what the commit has under any of its names, or else the file that was moved here."""
        layout = repo.layout_at(commit)
        if group := instruction_names.group_in(repo, layout, self.paths):
            path = self.path if self.path in group.names else None
            return InstructionFile.create(repo, layout.view, group, path)
        return _moved_since(repo, commit).get(self.path)

    def former_paths(self, repo: Repository) -> list[tuple[str, str]]:
        """Return its other names and its earlier paths in this branch's history, with their report keys."""
        paths = dict.fromkeys([*self.paths[1:], *renames.earlier_files(repo, self.path)])
        return [(path, _report_key(repo, path)) for path in paths]

    def is_draft(self, path: Path) -> bool:
        """Return whether `path` is a file, or a folder that has one of its files."""
        return path.is_file() or bool(self._draft_files(path))

    def load_draft(self, repo: Repository, path: Path) -> SubjectFiles:
        """Return the files that an agent would get if the draft were saved in the repository."""
        draft = self._draft_files(path)
        if not draft:
            filename = posixpath.basename(self.path)
            raise UserError(f"{path}: the folder has no {filename}; give the path of the draft's file")
        view = _ViewWithDraft(self.view, draft)
        listing = instruction_names.list_files(repo, view, self.group).own
        tree = trees.load(view, listing, str(path), limits.SKILL_BYTES)
        return evolve(self.load_files(repo), tree=tree)

    def _draft_files(self, draft: Path) -> dict[str, bytes]:
        """Map the repository's paths that a draft replaces or adds to their content.

        A file replaces the regular file with the same name, or else the file that has the text. A folder
        stands for the repository's root or for the instruction file's folder.
        """
        if draft.is_file():
            regular = (name for name in self.paths if name in self._listing.own.files.values())
            same_name = (name for name in regular if posixpath.basename(name) == draft.name)
            text.read(draft, str(draft))  # This refuses a file that is not text.
            return {next(same_name, self.source_file): draft.read_bytes()}
        for top in (".", parent(self.path)):
            own_paths = (path for path in self.own_paths if within(path, top))
            if any((draft / relative(path, top)).is_file() for path in own_paths):
                return self._files_in_draft_folder(draft, top)
        return {}

    def _files_in_draft_folder(self, draft: Path, top: str) -> dict[str, bytes]:
        """Return the regular files of a draft's folder by path. One that replaces a link edits its target."""
        files = {join(top, entry.path): entry.data for entry in trees.read(draft).entries if not entry.link}
        targets = {path: instruction_names.regular_file_at(self.view, path) or path for path in files}
        return {path if target in files else target: files[path] for path, target in targets.items()}


def find_all(repo: Repository, layout: RepoLayout[Any]) -> list[InstructionFile]:
    """Return the instruction files of the working tree or of a commit."""
    groups = dict.fromkeys(instruction_names.groups(repo, layout).values())
    return [InstructionFile.create(repo, layout.view, group) for group in groups]


def find_unlisted(repo: Repository, path: str) -> InstructionFile:
    """Return the instruction file at a path that `find_all` passes over, such as one that git ignores."""
    view = repo.layout.view if repo.layout.view.file_info(path) else repo.disk
    return InstructionFile.create(repo, view, instruction_names.single_name(view, path))


def removed_since(repo: Repository, commit: str) -> list[InstructionFile]:
    """Return the instruction files that a commit has, and that have since been deleted and not moved."""
    moved = _moved_since(repo, commit).values()
    return [old for old in _missing_since(repo, commit) if old not in moved]


def _missing_since(repo: Repository, commit: str) -> list[InstructionFile]:
    """Return the instruction files of a commit of which the working tree has no name."""
    layout, exists = repo.layout_at(commit), repo.layout.view.file_info
    if all(map(exists, layout.instruction_files)):
        return []
    return [old for old in find_all(repo, layout) if not any(map(exists, old.paths))]


@cached_per_repository
def _moved_since(repo: Repository, commit: str) -> dict[str, InstructionFile]:
    """Map the path of each instruction file that was moved or renamed since a commit to its old version.

    A new file matches a missing one in the same folder, or one with which it shares most words or a case.
    """
    missing, old_view = _missing_since(repo, commit), repo.layout_at(commit).view
    current = find_all(repo, repo.layout) if missing else []
    candidates = []
    for new in (new for new in current if not any(map(old_view.file_info, new.paths))):
        for old in missing:
            similarity = renames.text_similarity(new.document.body, old.document.body)
            is_related = new.folder == old.folder or renames.has_moved_case(repo, commit, old.path, new.path)
            if is_related or similarity >= renames.MIN_SIMILARITY:
                candidates.append((is_related + similarity, new.path, old))
    moves: dict[str, InstructionFile] = {}
    for _, path, old in sorted(candidates, key=lambda candidate: candidate[0], reverse=True):
        if path not in moves and old not in moves.values():
            moves[path] = old
    return moves


def _report_key(repo: Repository, path: str) -> str:
    """Return the key of an instruction file's reports. It never takes the key of a skill."""
    key = names.safe_filename(path, "instructions")
    other_uses = _key_uses(repo)[names.fold_case(key)] - (path in repo.layout.instruction_files)
    return f"{key}-{names.short_hash(path)}" if other_uses else key


@cached_per_repository
def _key_uses(repo: Repository) -> Counter[str]:
    """Count the skills and instruction files that would have each report key."""
    layout = repo.layout
    keys = (names.safe_filename(path, "instructions") for path in layout.instruction_files)
    return Counter(map(names.fold_case, (*layout.report_keys.values(), *keys)))


class _ViewWithDraft:
    """A view in which the files of a draft replace those at the same paths."""

    def __init__(self, view: FileSystemView, files: Mapping[str, bytes]) -> None:
        self.root = view.root
        self._view = view
        self._files = files

    def file_info(self, path: str) -> FileInfo | None:
        """Describe a regular file or a link. A replaced file keeps its mode."""
        info = self._view.file_info(path)
        return FileInfo(bool(info and info.executable)) if path in self._files else info

    def under(self, folder: str) -> Iterator[str]:
        """Yield the paths below a folder, at any depth."""
        return iter(
            sorted({*self._view.under(folder), *(path for path in self._files if within(path, folder))})
        )

    def sizes(self, paths: Sequence[str]) -> list[int]:
        """Return the size of each file in bytes."""
        return [
            len(self._files[path]) if path in self._files else self._view.sizes([path])[0] for path in paths
        ]

    def read(self, paths: Sequence[str]) -> list[bytes]:
        """Return the content of each file."""
        return [self._files[path] if path in self._files else self._view.read([path])[0] for path in paths]
