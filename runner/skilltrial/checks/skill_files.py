"""Check a skill's own files: its front matter, its size, its symbolic links and its Markdown links."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from skilltrial import limits
from skilltrial.checks.finding import Problem, error, warning
from skilltrial.errors import UserError
from skilltrial.sources.files import trees
from skilltrial.sources.files.views import FolderView
from skilltrial.sources.layout import RepoLayout
from skilltrial.sources.parsing import markdown, text
from skilltrial.sources.relpaths import ancestors, join, parent, within
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import Subject, versions

# The end of a Markdown link: `](target)` or `](<target>)`, with an optional title.
_LINK = re.compile(
    r"\]\([ \t]*(?:<([^<>\n]{1,500})>|([^()\s<>]{1,500}))(?:[ \t]+\"[^\"\n]{0,300}\")?[ \t]*\)"
)
_CODE_SPAN = re.compile(r"(`{1,3})[^`]+\1")
# A URL, an absolute path, an anchor or a placeholder.
_NOT_A_RELATIVE_PATH = re.compile(r"\A(?:[a-zA-Z][\w+.-]*:|[/#~]|www\.)|[{}$*\[\]|]|\.\.\.")
_STANDARD_FOLDERS = ("references", "scripts", "assets")
_LFS_POINTER_SIZES = range(100, 300)


def problems(repo: Repository, skill: Subject) -> Iterator[Problem]:
    """Yield the problems of the skill's files."""
    document = skill.document
    parse_errors = document.warnings if document.broken else ()
    for message in skill.warnings:
        yield error(message) if message.endswith(parse_errors) else warning(message)
    try:
        yield from _file_problems(repo, skill)
    except UserError as problem:
        yield error(str(problem))


def _file_problems(repo: Repository, skill: Subject) -> Iterator[Problem]:
    """Yield the problems in a skill's files, such as broken links and Git LFS pointers."""
    layout: RepoLayout[Any] = repo.layout
    if skill.is_ignored(repo):  # Git does not list its files, so read the folder itself.
        layout = RepoLayout(FolderView(repo.root))
    listing = skill.list_files(layout)
    sizes = trees.check_sizes(layout.view, listing, skill.path, limits.SKILL_BYTES)
    for path in listing.broken:
        yield error(f"{path}: this link points to nothing that the agent gets. Fix it or remove it.")
    links = _LinkChecker(repo, skill, listing)
    for (path, source), size in zip(listing.files.items(), sizes, strict=True):
        if size in _LFS_POINTER_SIZES and versions.is_lfs_pointer(layout.view.read([source])[0]):
            yield error(f"{source}: this is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
        if _is_markdown_for_the_agent(path) and size <= limits.DOCUMENT_BYTES:
            data = layout.view.read([source])[0]
            if b"](" in data:
                yield from links.problems(path, text.decode(data, source, lenient=True))


def _is_markdown_for_the_agent(path: str) -> bool:
    """Return whether this is a Markdown file whose links the agent is expected to follow.

    The links in a template are meant for the place that it is copied to, and those in a README for people.
    """
    parts = path.lower().split("/")
    return (
        parts[-1].endswith(".md")
        and not parts[-1].startswith(("readme", "changelog", "contributing"))
        and {"assets", "templates", "examples", "fixtures"}.isdisjoint(parts)
    )


def _linked_path(link: re.Match[str]) -> str | None:
    """Return the relative file path that a Markdown link points to, or None for any other kind of link."""
    written = link[1] or link[2]
    path = unquote(written.partition("#")[0].partition("?")[0])
    looks_like_a_file = re.search(r"/|\.\w+\Z", path)
    return path if looks_like_a_file and not _NOT_A_RELATIVE_PATH.search(written) else None


class _LinkChecker:
    """Finds the Markdown links in a skill that point to files which the agent does not get."""

    def __init__(self, repo: Repository, skill: Subject, listing: trees.FileList) -> None:
        self._root = repo.root
        # An instruction file is installed at its path in the project, and may link to any of its files.
        self._is_in_project = not skill.kind.is_invoked
        self._skill_path = "." if self._is_in_project else skill.path
        self._main_file = skill.main_file
        self._listing = listing
        files = {*listing.files, *listing.links}
        self._installed = files | {folder for path in files for folder in ancestors(path)}

    def problems(self, path: str, content: str) -> Iterator[Problem]:
        """Yield the problems of the links in one file. `path` is relative to the skill."""
        source = self._listing.files[path]
        outside: dict[str, int] = {}  # each target outside the skill, with the number of its line
        for target, line in self._unresolved_links(path, content).items():
            in_repo = posixpath.normpath(join(self._skill_path, parent(path), target))
            start = f"{source}:{line}: this line links to {target}"
            if self._is_in_project and (self._root / target).exists():
                continue  # The path is written from the repository's root, where the agent works.
            if within(in_repo, "..") or not (self._root / in_repo).exists():
                message = f"{start}, which does not exist. Fix the link."
                yield error(message) if self._is_surely_a_skill_file(path, target) else warning(message)
            elif self._is_in_project:
                continue
            elif within(in_repo, self._skill_path):
                yield warning(
                    f"{start}, but the agent does not get ignored files or the skill's evals. Move the file."
                )
            else:
                outside[target] = line
        if outside and path == self._main_file:
            first, *others = outside
            more = f" and {len(others)} more" if others else ""
            yield warning(
                f"{source}:{outside[first]}: this file links to {first}{more}, outside the skill. "
                "A user who installs only the skill does not get such files. Move them into the skill."
            )

    def _unresolved_links(self, path: str, content: str) -> dict[str, int]:
        """Return each link target that is not installed with the skill, with the line that first names it."""
        targets = {target for link in _LINK.finditer(content) if (target := _linked_path(link))}
        unresolved = {target for target in targets if not self._is_installed(path, target)}
        if not unresolved:  # Most files end here, and need not be parsed.
            return {}
        first_lines: dict[str, int] = {}
        for line in markdown.lines(content):
            if line.kind is not markdown.LineKind.TEXT or "](" not in line.text:
                continue
            for target in map(_linked_path, _LINK.finditer(_CODE_SPAN.sub("", line.text))):
                if target is not None and target in unresolved:
                    first_lines.setdefault(target, line.number)
        return first_lines

    def _is_installed(self, path: str, target: str) -> bool:
        """Return whether the agent gets the target of a link in the file at `path`."""
        # Authors write a path from the file, as Markdown does, or from the skill's folder, as agents do.
        for start in (parent(path), "."):
            resolved = posixpath.normpath(join(start, target))
            if resolved.startswith("/"):
                continue
            is_behind_a_symlink = not self._listing.links.keys().isdisjoint(ancestors(resolved))
            if resolved in self._installed or is_behind_a_symlink:
                return True
        return False

    def _is_surely_a_skill_file(self, path: str, target: str) -> bool:
        """Return whether a link is clearly meant for a file of the skill, and not of the user's project."""
        folder = posixpath.normpath(target).split("/")[0]
        is_in_skill_folder = folder in _STANDARD_FOLDERS or folder in self._installed or "/" not in target
        return path == self._main_file and is_in_skill_folder and not self._is_in_project
