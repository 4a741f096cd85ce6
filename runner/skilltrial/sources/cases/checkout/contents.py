"""Search a commit's files for copies of the subject, and cache the result on disk."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from attrs import frozen

from skilltrial import limits
from skilltrial.case import SKILL_FILE
from skilltrial.errors import UserError
from skilltrial.files import write_atomically
from skilltrial.sources.cases.checkout import archives
from skilltrial.sources.cases.checkout.hidden import SubjectIdentifiers
from skilltrial.sources.git import plumbing
from skilltrial.sources.git.views import CommitView
from skilltrial.sources.parsing import names
from skilltrial.sources.subjects.versions import is_lfs_pointer
from skilltrial.tree import digest_of
from skilltrial.version import __version__

_MAX_SEARCHED_BYTES = 100 * limits.MB  # A larger file is not read.
_PAGE_START = b"<!doctype html>"
_PAGE_MARK = b'<p class="brand">skilltrial</p>'


@frozen
class CommitSearchResult:
    """What a search of a commit found."""

    size: int  # The total size of its files in bytes, without the content of Git LFS files.
    matches: Sequence[str]  # The copies of what is under test, and skilltrial's own HTML pages.
    lfs_pointers: Sequence[str]


def require_within_limits(commit: str, files: int, size: int) -> None:
    """Raise `UserError` if a commit has too many files or bytes to be a workspace."""
    if files > limits.REPOSITORY_FILES:
        found, limit = f"{files:,} files", f"{limits.REPOSITORY_FILES:,}"
    elif size > limits.REPOSITORY_BYTES:
        found, limit = f"{size / limits.MB:,.0f} MB", f"{limits.REPOSITORY_BYTES / limits.MB:,.0f} MB"
    else:
        return
    raise UserError(
        f"the repository has {found} at {commit[:12]}, and the limit is {limit}; "
        "copy the part that the case needs into fixture/"
    )


def search(view: CommitView, commit: str, under_test: SubjectIdentifiers, cache: Path) -> CommitSearchResult:
    """Find the files that hold a copy of what is under test. Check the limits first."""
    require_within_limits(commit, len(view.entries), 0)
    wanted = [under_test.bodies, sorted(under_test.skill_names)]
    file = cache / f"{digest_of(__version__, commit, wanted, sorted(view.unfetched_submodules))}.search"
    if saved := _load(file):
        return saved
    sizes = dict(zip(view.paths, view.sizes(view.paths), strict=True))
    total = sum(sizes.values())
    require_within_limits(commit, len(sizes), total)
    copies = _CopyDetector(view.root, under_test)
    matches, pointers = [], []
    for path, data in _read_each(view, [path for path in sizes if sizes[path] <= _MAX_SEARCHED_BYTES]):
        is_page = data.startswith(_PAGE_START) and _PAGE_MARK in data
        if is_page or copies.is_copy(data):
            matches.append(path)
        elif is_lfs_pointer(data):
            pointers.append(path)
    result = CommitSearchResult(total, matches, pointers)
    _save(file, result)
    return result


class _CopyDetector:
    """Recognises a copy of what is under test by a file's content."""

    def __init__(self, root: Path, under_test: SubjectIdentifiers) -> None:
        self._root = root
        self._skill_names = under_test.skill_names
        texts = {form for body in under_test.bodies for form in _written_forms(body.strip())}
        word_lists = [words for text in texts if (words := text.encode(errors="replace").split())]
        # Looking for a text's longest word rules out most files, and is much faster than comparing words.
        self._quotations = [(max(words, key=len), b" ".join(words)) for words in word_lists]

    def is_copy(self, data: bytes) -> bool:
        """Return whether a file contains the subject.

        It does if it quotes the subject's body, is an archive with the subject in it, or is a git bundle of
        this repository.
        """
        members = archives.markdown_files(data)
        return (
            self._quotes(data)
            or any(self._is_skill_file(name) or self._quotes(content) for name, content in members)
            or any(plumbing.resolve_commit(self._root, commit) for commit in archives.bundled_commits(data))
        )

    def _quotes(self, data: bytes) -> bool:
        return any(word in data and whole in b" ".join(data.split()) for word, whole in self._quotations)

    def _is_skill_file(self, path: str) -> bool:
        *_, folder, name = f"/{path}".split("/")
        return name.lower() == SKILL_FILE.lower() and names.fold_case(folder) in self._skill_names


def _written_forms(text: str) -> tuple[str, ...]:
    """Return a text as it is, and in the two ways in which JSON can escape it."""
    return text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]


def _read_each(view: CommitView, paths: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    """Yield each path with its content. Only one file is in memory at a time."""
    by_repository: dict[str, list[str]] = {}
    for path in paths:
        by_repository.setdefault(view.entries[path].repository, []).append(path)
    for repository, group in by_repository.items():
        blobs = plumbing.stream_blobs(view.root / repository, [view.entries[path].blob for path in group])
        yield from zip(group, blobs, strict=True)


def _save(file: Path, result: CommitSearchResult) -> None:
    """Write a result as NUL-separated fields, with a checksum last. A failure only costs time later."""
    fields = [str(result.size), *result.matches, "", *result.lfs_pointers]
    with contextlib.suppress(OSError):
        write_atomically(file, os.fsencode("\0".join([*fields, digest_of(fields)])))


def _load(file: Path) -> CommitSearchResult | None:
    """Return a saved result, or None if it is missing or damaged."""
    try:
        *fields, checksum = os.fsdecode(file.read_bytes()).split("\0")
        file.touch()
    except OSError:
        return None
    if checksum != digest_of(fields):
        return None
    separator = fields.index("")
    return CommitSearchResult(int(fields[0]), fields[1:separator], fields[separator + 1 :])
