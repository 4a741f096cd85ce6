"""Work out which of a repository's instruction files are names for the same file, and what that imports."""

import posixpath
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from skilltrial import limits
from skilltrial.errors import UserError
from skilltrial.masking import is_secret_file
from skilltrial.sources.files.conventions import (
    INSTRUCTION_FILES,
    as_instruction_file,
    folder_served_by,
    is_instruction_file,
)
from skilltrial.sources.files.trees import FileList
from skilltrial.sources.files.views import FileSystemView, is_regular_file, resolve
from skilltrial.sources.layout import RepoLayout
from skilltrial.sources.parsing import text
from skilltrial.sources.relpaths import parent
from skilltrial.sources.repository import Repository, cached_per_repository
from skilltrial.sources.subjects.imports import (
    MARKDOWN_SUFFIXES,
    imports_of,
    is_only_an_import,
    possible_markdown_imports,
)
from skilltrial.text import is_text

# An imported Markdown file is more instructions, unless its name starts with one of these.
_PROJECT_DOCUMENTS = (
    "readme",
    "contributing",
    "changelog",
    "license",
    "licence",
    "security",
    "code_of_conduct",
)


class NameGroup(NamedTuple):
    """The paths at which agents find one instruction file."""

    names: tuple[str, ...]  # The nearest to the root comes first, then in the order of INSTRUCTION_FILES.
    source: str  # The file that has the text. If a name is a broken link, this is that link.


class InstructionListing(NamedTuple):
    """What an instruction file consists of, and what else it imports."""

    own: FileList  # Its names, its text, and the imports that are instructions too.
    other_imports: dict[str, str]  # Maps each other imported path, which may not exist, to its importer.


@cached_per_repository
def groups(repo: Repository, layout: RepoLayout[Any]) -> dict[str, NameGroup]:
    """Map each instruction file of the working tree or of a commit to its group."""
    view = layout.view
    _read_together(view, layout.instruction_files)
    by_source: dict[str, list[str]] = {}
    for name in sorted(layout.instruction_files, key=_name_order):
        by_source.setdefault(_source_of(repo, view, name), []).append(name)
    return {name: NameGroup(tuple(names), source) for source, names in by_source.items() for name in names}


def group_in(repo: Repository, layout: RepoLayout[Any], names: Collection[str]) -> NameGroup | None:
    """Return one group of all the files that have these names in a layout, or None if there are none."""
    known = groups(repo, layout)
    found = [
        known.get(name) or single_name(layout.view, name) for name in names if layout.view.file_info(name)
    ]
    if not found:
        return None
    all_names = {name for group in found for name in group.names}
    return NameGroup(tuple(sorted(all_names, key=_name_order)), found[0].source)


def single_name(view: FileSystemView, name: str) -> NameGroup:
    """Return the group of a file whose other names are not looked for."""
    return NameGroup((name,), regular_file_at(view, name) or name)


def regular_file_at(view: FileSystemView, path: str) -> str | None:
    """Return the regular file that a path leads to through any links, or None if there is none."""
    target = None if path.startswith(("/", "~/")) else resolve(view, path)
    return target if target and is_regular_file(view, target) else None


def read_text(view: FileSystemView, path: str) -> str:
    """Return the text of a file, or nothing if it is a link, missing, binary or over the size limit."""
    if not is_regular_file(view, path) or view.sizes([path])[0] > limits.DOCUMENT_BYTES:
        return ""
    content = text.decode(view.read([path])[0], path, lenient=True)
    return content if is_text(content.encode()) else ""


def _read_together(view: FileSystemView, paths: Collection[str]) -> None:
    """Fill a commit's cache of small files with one call to git, in place of one call for each file."""
    files = [path for path in paths if is_regular_file(view, path)]
    view.read([path for path, size in zip(files, view.sizes(files), strict=True) if size <= limits.MB])


def _name_order(name: str) -> tuple[int, str, int]:
    folder, filename = posixpath.split(as_instruction_file(name))
    return name.count("/"), folder, INSTRUCTION_FILES.index(filename)


def _source_of(repo: Repository, view: FileSystemView, name: str) -> str:
    """Return the file that has the text for a name, following links and the imports that give a name."""
    chain = [regular_file_at(view, name) or name]
    while following := _file_named_by(repo, view, chain[-1]):
        if following in chain:  # The files import each other.
            return min(chain[chain.index(following) :])
        chain.append(following)
    return chain[-1]


def _file_named_by(repo: Repository, view: FileSystemView, path: str) -> str | None:
    """Return the imported file of which this file is another name, or None.

    That is an instruction file for the same folder, or the only import of a file that has no text of its own.
    """
    content = read_text(view, path)
    candidates = possible_markdown_imports(content, path)
    if not candidates:
        return None
    has_no_own_text = is_only_an_import(content)
    if not has_no_own_text and not any(map(is_instruction_file, candidates)):
        return None  # Most files end here, and need not be parsed.
    for imported in imports_of(content, path):
        source = regular_file_at(view, imported)
        if source is None or source == path:
            continue
        if is_instruction_file(imported) and not repo.layout.is_test_or_skill_file(imported):
            if has_no_own_text or folder_served_by(imported) == folder_served_by(path):
                return source
        elif has_no_own_text and _is_more_instructions(repo, imported, source):
            return source
    return None


def _is_more_instructions(repo: Repository, path: str, source: str) -> bool:
    """Return whether an import belongs to the instruction file, so that the `none` arm does not get it."""
    return all(
        file.lower().endswith(MARKDOWN_SUFFIXES)
        and not posixpath.basename(file).lower().startswith(_PROJECT_DOCUMENTS)
        and not is_instruction_file(file)
        and not is_secret_file(file)
        and not repo.layout.is_test_or_skill_file(file)
        for file in (path, source)
    )


def list_files(repo: Repository, view: FileSystemView, group: NameGroup) -> InstructionListing:
    """List an instruction file's names and imports. Raise `UserError` if a name leads to no usable file."""
    listing = InstructionListing(FileList(), {})
    for name in group.names:
        _add(listing.own, group, name, _checked_source(repo, view, name))
    pending = list(listing.own.files.values())
    seen = set(pending)
    while pending:
        importer = pending.pop(0)
        is_own = installed_path(group, importer) in listing.own.files
        for path in imports_of(read_text(view, importer), importer):
            source = regular_file_at(view, path)
            is_installed = source in listing.own.files.values()
            is_in_linked_folder = resolve(view, parent(path)) != parent(path)
            is_instructions = source and (
                is_installed or (is_own and _is_more_instructions(repo, path, source))
            )
            if source and is_instructions and not is_in_linked_folder:
                _add(listing.own, group, path, source)
            else:
                listing.other_imports.setdefault(path, importer)
            if source and source not in seen and source.lower().endswith(MARKDOWN_SUFFIXES):
                seen.add(source)
                pending.append(source)
    return listing


def possible_files(view: FileSystemView, group: NameGroup) -> set[str]:
    """Return every path whose change could alter the files that `list_files` lists. No Markdown is parsed."""
    found: set[str] = set()
    pending = list(group.names)
    while pending:
        path = pending.pop()
        if path not in found:
            found.add(path)
            target = None if path.startswith(("/", "~/")) else resolve(view, path)
            if target == path:
                pending += possible_markdown_imports(read_text(view, path), path)
            elif target:
                pending.append(target)
    return found


def _checked_source(repo: Repository, view: FileSystemView, name: str) -> str:
    """Return the file that has a name's content. Raise `UserError` if no agent may get that file."""
    source = regular_file_at(view, name)
    if source is None:
        raise UserError(f"{name}: this link leads to no file that git lists in this repository; fix the link")
    if source != name and (is_secret_file(source) or repo.layout.is_test_file(source)):
        raise UserError(f"{name}: this is a link to {source}, which the agent must not see; remove the link")
    if view.sizes([source])[0] > limits.DOCUMENT_BYTES:
        raise text.too_large_error(source)
    return source


def installed_path(group: NameGroup, path: str) -> str:
    """Return a file's path in the workspace. A name gets the letter case that agents look for."""
    return as_instruction_file(path) if path in group.names else path


def _add(listing: FileList, group: NameGroup, path: str, source: str) -> None:
    """Add a regular file to a listing, and a link to it if `path` is not that file."""
    link, file = installed_path(group, path), installed_path(group, source)
    listing.files[file] = source
    if link != file:
        listing.links[link] = posixpath.relpath(f"/{file}", f"/{parent(link)}")


def unavailable_imports(view: FileSystemView, listing: InstructionListing) -> Iterator[str]:
    """Yield a warning for each imported document that no trial can get.

    Other paths are passed over, because text such as `@types/node` or `@alice` looks like an import too.
    """
    for path, importer in listing.other_imports.items():
        if not path.lower().endswith(MARKDOWN_SUFFIXES) or regular_file_at(view, path):
            continue
        if path.startswith(("../", "/", "~/")):
            cause = "is outside the repository, so no trial gets it; move it into the repository to test it"
        else:
            cause = "is missing or ignored by git, so no trial gets it; fix the path, or add the file to git"
        yield f"{importer}: it imports {text.excerpt(path, 200)}, which {cause}"
