"""Read a drafted case folder that is still in memory, as a run would read it once it is saved."""

from collections.abc import Iterator, Sequence

import yaml
from attrs import evolve, field, frozen

from skilltrial.case import Case
from skilltrial.errors import UserError
from skilltrial.sources.cases import loading
from skilltrial.sources.cases.locations import CaseFile, CaseSearch
from skilltrial.sources.files.views import FileInfo, FolderView
from skilltrial.sources.formats import case_md
from skilltrial.sources.formats.table import OWN_FILE
from skilltrial.sources.parsing import frontmatter, models, text
from skilltrial.sources.relpaths import ancestors, join, parent, within
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import Subject
from skilltrial.tree import Entry, Tree
from skilltrial_core.records.provenance import CaseSource, Provenance


@frozen
class CaseDraft:
    """A case folder that an author wrote. Its content is untrusted."""

    name: str
    files: Tree = field(repr=False)  # The paths are relative to the case's folder.
    source: CaseSource
    written_by: str  # The author's model, or "command".


def case_file(files: Tree) -> Entry | None:
    """Return a case folder's `case.md`, in any letter case."""
    others = (entry for entry in files.entries if entry.path.lower() == OWN_FILE)
    return files.get(OWN_FILE) or next(others, None)


def load(
    repo: Repository, subject: Subject, subjects: Sequence[Subject], draft: CaseDraft, shared_files: Tree
) -> Case:
    """Return the case that a draft would be in the subject's folder of cases, or raise `UserError`.

    `shared_files` are files that will be saved beside the case folders, such as a Dockerfile.
    """
    cases_folder = loading.default_folder(subject)
    folder = join(cases_folder, draft.name)
    main = case_file(draft.files)
    if main is None:
        raise UserError(f"{folder}: the folder has no {OWN_FILE}; add one")
    if link := next((entry for entry in draft.files.entries if entry.link is not None), None):
        raise UserError(f"{join(folder, link.path)}: this is a link; use a copy, or create it in setup.sh")
    added = shared_files.under(cases_folder) | draft.files.under(folder)
    reader = evolve(loading.reader_for(repo, subject, subjects), disk=_Overlay(repo.disk, added, folder))
    search = CaseSearch(files=[CaseFile(case_md.FORMAT, join(folder, main.path))])
    loaded = loading.read_found(repo, subject, subjects, reader, search)
    if loaded.cases:
        return loaded.cases[0]
    refusals = [f"{refused.file}: {refused.reason}" for refused in loaded.refused]
    raise UserError([*loaded.errors, *refusals, *loaded.warnings][0])


def with_provenance(files: Tree, provenance: Provenance) -> Tree:
    """Return a valid case folder with this provenance in its front matter, in place of any that it had."""
    main = case_file(files)
    assert main
    document = frontmatter.split(text.decode(main.data, main.path))
    values = {
        "source": provenance.source and provenance.source.value,
        "written_by": provenance.written_by,
        "kept_as": provenance.kept_as and provenance.kept_as.value,
        "overdoing": provenance.overdoing,
        "sections": list(provenance.sections),
    }
    added = {key: value for key, value in values.items() if value}
    head = _without_keys(document.head or "", set(map(models.normalize_key, values)))
    head += yaml.safe_dump(added, sort_keys=False, allow_unicode=True) if added else ""
    return files | Tree([evolve(main, data=f"---\n{head}---\n{document.body}".encode())])


def _without_keys(head: str, keys: set[str]) -> str:
    """Return front matter in block style without these keys. Every other value keeps its spelling."""
    mapping = yaml.compose(head, Loader=yaml.SafeLoader)
    if not isinstance(mapping, yaml.MappingNode):
        return ""
    kept = [(key, value) for key, value in mapping.value if models.normalize_key(key.value) not in keys]
    if not kept:
        return ""
    node = yaml.MappingNode(mapping.tag, kept, flow_style=False)
    # PyYAML ends some documents with a marker, which would close the front matter.
    return str(yaml.serialize(node, allow_unicode=True, explicit_end=True)).removesuffix("...\n")


class _Overlay(FolderView):
    """A view of a folder on disk with some regular files added, and one subfolder replaced by them."""

    def __init__(self, disk: FolderView, added: Tree, replaced: str) -> None:
        super().__init__(disk.root)
        self._disk = disk
        self._added = added
        self._replaced = replaced
        self._children: dict[str, set[str]] = {}
        for entry in added.entries:
            for path in {entry.path, *ancestors(entry.path)} - {"."}:
                self._children.setdefault(parent(path), set()).add(path.rpartition("/")[2])

    def _is_on_disk(self, path: str) -> bool:
        return not within(path, self._replaced)

    def file_info(self, path: str) -> FileInfo | None:
        """Describe a regular file or a link. Return None for anything else, or if nothing is there."""
        if entry := self._added.get(path):
            return FileInfo(entry.executable)
        if path in self._children:
            return None
        return self._disk.file_info(path) if self._is_on_disk(path) else None

    def names(self, folder: str) -> list[str]:
        """Return the sorted names directly in a folder."""
        on_disk = self._disk.names(folder) if self._is_on_disk(folder) else []
        return sorted({*on_disk, *self._children.get(folder, ())})

    def under(self, folder: str) -> Iterator[str]:
        """Yield the paths below a folder, at any depth, without following links."""
        yield from (entry.path for entry in self._added.entries if within(entry.path, folder))
        if self._is_on_disk(folder):
            yield from filter(self._is_on_disk, self._disk.under(folder))

    def is_folder(self, path: str) -> bool:
        """Return whether the path is a folder, or a link to one."""
        return path in self._children or (self._is_on_disk(path) and self._disk.is_folder(path))

    def text(self, path: str, origin: str) -> str:
        """Read a text file. Errors call the file `origin`."""
        if entry := self._added.get(path):
            return text.decode(entry.data, origin)
        if not self._is_on_disk(path):
            raise UserError(f"{origin}: this is not a file; replace it with one")
        return self._disk.text(path, origin)

    def sizes(self, paths: Sequence[str]) -> list[int]:
        """Return the size of each file in bytes."""
        return [
            len(entry.data) if (entry := self._added.get(path)) else self._disk.sizes([path])[0]
            for path in paths
        ]

    def read(self, paths: Sequence[str]) -> list[bytes]:
        """Return the content of each file."""
        return [
            entry.data if (entry := self._added.get(path)) else self._disk.read([path])[0] for path in paths
        ]
