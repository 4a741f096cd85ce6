"""Implement `FileSystemView` for a git commit and for a working tree, including their submodules."""

import os
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

from skilltrial import limits
from skilltrial.sources.files.views import FileInfo, FolderView
from skilltrial.sources.git import plumbing
from skilltrial.sources.parsing import text
from skilltrial.sources.relpaths import join, parent, relative

_T = TypeVar("_T")

# The file modes that git records.
EXECUTABLE_MODE = "100755"
LINK_MODE = "120000"
SUBMODULE_MODE = "160000"

_MAX_CACHED_BYTES = 32 * 1024


class GitEntry(NamedTuple):
    """What git knows about one path."""

    repository: str  # The path of the repository that holds it: "." or a submodule.
    mode: str | None = None  # None if the file is untracked.
    blob: str = ""


class BlobCache:
    """Reads blobs from git, and remembers their sizes and the content of the small ones.

    A run reads the same SKILL.md of the base many times, and each call to git starts a process.
    """

    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}
        self._contents: dict[str, bytes] = {}

    def sizes(self, folder: Path, blob_ids: Sequence[str]) -> list[int]:
        """Return the size of each blob in bytes."""
        if missing := [blob for blob in blob_ids if blob not in self._sizes]:
            self._sizes.update(zip(missing, plumbing.blob_sizes(folder, missing), strict=True))
        return [self._sizes[blob] for blob in blob_ids]

    def read(self, folder: Path, blob_ids: Sequence[str]) -> list[bytes]:
        """Return the content of each blob."""
        missing = [blob for blob in blob_ids if blob not in self._contents]
        loaded = dict(zip(missing, plumbing.read_blobs(folder, missing), strict=True)) if missing else {}
        self._contents.update((blob, data) for blob, data in loaded.items() if len(data) <= _MAX_CACHED_BYTES)
        return [loaded[blob] if blob in loaded else self._contents[blob] for blob in blob_ids]


class GitView:
    """The base of the views that list their files from git."""

    root: Path
    entries: dict[str, GitEntry]
    blobs: BlobCache

    @cached_property
    def paths(self) -> list[str]:
        """Return every path, sorted."""
        return sorted(self.entries)

    def under(self, folder: str) -> Iterator[str]:
        """Yield the paths below a folder, at any depth."""
        if folder == ".":
            return iter(self.paths)
        start = bisect_left(self.paths, f"{folder}/")
        end = bisect_left(self.paths, f"{folder}0")  # "0" is the character after "/".
        return iter(self.paths[start:end])

    def _query_per_repository(
        self, paths: Sequence[str], query: Callable[[str, list[str]], list[_T]]
    ) -> list[_T]:
        """Call `query` once for each repository that holds some of the paths. Return a result per path."""
        groups: dict[str, list[str]] = {}
        for path in paths:
            groups.setdefault(self.entries[path].repository, []).append(path)
        results: dict[str, _T] = {}
        for repository, group in groups.items():
            results.update(zip(group, query(repository, group), strict=True))
        return [results[path] for path in paths]

    def _query_blobs(self, paths: Sequence[str], query: Callable[[Path, list[str]], list[_T]]) -> list[_T]:
        """Call `query` on the blobs that git has stored for the paths. Return a result per path."""

        def query_repository(repository: str, group: list[str]) -> list[_T]:
            return query(self.root / repository, [self.entries[path].blob for path in group])

        return self._query_per_repository(paths, query_repository)

    @cached_property
    def _stored_link_targets(self) -> dict[str, str]:
        """Map each link that is read from git to its target. All are read at once, to save calls to git."""
        links = [path for path in self._stored_paths() if self.entries[path].mode == LINK_MODE]
        targets = self._query_blobs(links, self.blobs.read)
        return dict(zip(links, map(os.fsdecode, targets), strict=True))

    def _stored_paths(self) -> Iterator[str]:
        """Yield the paths whose content is read from git and not from the disk."""
        return iter(self.entries)

    def _stored_file_info(self, path: str) -> FileInfo:
        """Describe a file or a link from the mode that git has stored for it."""
        mode = self.entries[path].mode
        if mode == LINK_MODE:
            return FileInfo(link=self._stored_link_targets[path])
        return FileInfo(executable=mode == EXECUTABLE_MODE)


class CommitView(GitView):
    """A view of one commit.

    It reads git's objects directly. `git archive` would apply `export-ignore` and `export-subst`.
    """

    def __init__(self, root: Path, commit: str, current_submodules: Sequence[str] = ()) -> None:
        """List the commit's files. A submodule that has since moved is looked for in `current_submodules`."""
        self.root = root
        self.entries = {}
        self.blobs = BlobCache()
        # Maps each submodule whose commit is not in this clone to that commit.
        self.unfetched_submodules: dict[str, str] = {}
        self._current_submodules = current_submodules
        self._add_commit(".", ".", commit)

    def _add_commit(self, prefix: str, repository: str, commit: str) -> None:
        """Add the files of a commit of `repository` to the view, below the folder `prefix`."""
        arguments = ("ls-tree", "-r", "-z", "--full-tree", commit)
        for line in plumbing.run_and_split(self.root / repository, *arguments):
            details, name = line.split("\t", 1)
            mode, _, object_id = details.split()
            path = join(prefix, name)
            if mode != SUBMODULE_MODE:
                self.entries[path] = GitEntry(repository, mode, object_id)
            elif not self._add_submodule(path, object_id):
                self.unfetched_submodules[path] = object_id

    def _add_submodule(self, path: str, commit: str) -> bool:
        """Add a submodule's files from any checkout that has its commit. Return whether there is one."""
        for checkout in dict.fromkeys([path, *self._current_submodules]):
            if (self.root / checkout / ".git").exists():
                try:
                    self._add_commit(path, checkout, commit)
                except plumbing.GitError:
                    continue
                return True
        return False

    def file_info(self, path: str) -> FileInfo | None:
        """Describe a regular file or a link. Return None if the commit has neither at this path."""
        return self._stored_file_info(path) if path in self.entries else None

    def sizes(self, paths: Sequence[str]) -> list[int]:
        """Return the size of each file in bytes."""
        return self._query_blobs(paths, self.blobs.sizes)

    def read(self, paths: Sequence[str]) -> list[bytes]:
        """Return the content of each file."""
        return self._query_blobs(paths, self.blobs.read)


class WorkTreeView(GitView):
    """A view of the tracked and untracked files on disk, without those that git ignores.

    Files that a sparse checkout leaves out are read from git. With a `snapshot`, the view pretends that
    this commit is checked out, and reads every file from git.
    """

    def __init__(self, root: Path, snapshot: GitView | None = None) -> None:
        self.root = root
        self.entries = snapshot.entries if snapshot else {}
        self.blobs = snapshot.blobs if snapshot else BlobCache()
        self.not_on_disk = set(self.entries)
        self.unmerged: set[str] = set()
        # Both map a submodule's path to the commit that the index records for it.
        self.submodules: dict[str, str] = {}
        self.uninitialized_submodules: dict[str, str] = {}
        # Git does not notice edits to these files, which are marked assume-unchanged or skip-worktree.
        self._unwatched: set[str] = set()
        self.disk = FolderView(root)
        self._file_infos: dict[str, FileInfo | None] = {}
        self._real_folders = {".": True}
        if snapshot is None:
            self._add_repository(".")

    @cached_property
    def _unsupported_by_disk(self) -> set[str]:
        """Return which of the settings `core.filemode` and `core.symlinks` are false."""
        pattern = r"^core\.(filemode|symlinks)$"
        output = plumbing.try_run(self.root, "config", "--bool", "--get-regexp", pattern) or ""
        config = dict(line.split() for line in output.splitlines())
        return {name for name, value in config.items() if value == "false"}

    @property
    def _disk_has_modes(self) -> bool:
        return "core.filemode" not in self._unsupported_by_disk

    @property
    def _disk_has_links(self) -> bool:
        return "core.symlinks" not in self._unsupported_by_disk

    def _add_repository(self, repository: str) -> None:
        """Add the files of one repository to the view, and then those of the repositories nested in it."""
        folder = self.root / repository
        nested = set()
        for name in plumbing.run_and_split(folder, "ls-files", "-z", "--others", "--exclude-standard"):
            if not name.endswith("/"):
                self.entries[join(repository, name)] = GitEntry(repository)
            elif not _is_linked_worktree(folder / name):
                nested.add(name.removesuffix("/"))
        for line in plumbing.run_and_split(folder, "ls-files", "-z", "--stage", "-v"):
            details, name = line.split("\t", 1)
            # The tag "S" means skip-worktree, and a tag in lower case means assume-unchanged.
            tag, mode, object_id, stage = details.split()
            path = join(repository, name)
            if mode == SUBMODULE_MODE:
                nested.add(name)
                if (folder / name / ".git").exists():
                    self.submodules[path] = object_id
                else:
                    self.uninitialized_submodules[path] = object_id
                continue
            self.entries[path] = GitEntry(repository, mode, object_id)
            if stage != "0":
                self.unmerged.add(path)
            if tag in "Ss" and self.disk.file_info(path) is None:
                self.not_on_disk.add(path)
            elif tag == "S" or tag.islower():
                self._unwatched.add(path)
        for name in nested:
            if self._is_real_folder(join(repository, name)) and (folder / name / ".git").exists():
                self._add_repository(join(repository, name))

    def _is_real_folder(self, folder: str) -> bool:
        """Return whether no part of a folder's path has been replaced on disk by a link or a file."""
        if folder not in self._real_folders:
            is_real = self._is_real_folder(parent(folder)) and self.disk.file_info(folder) is None
            self._real_folders[folder] = is_real
        return self._real_folders[folder]

    def _stored_paths(self) -> Iterator[str]:
        return iter(self.not_on_disk)

    def file_info(self, path: str) -> FileInfo | None:
        """Describe a regular file or a link. Return None if it is missing or git ignores it."""
        if path not in self._file_infos:
            self._file_infos[path] = self._load_file_info(path)
        return self._file_infos[path]

    def _load_file_info(self, path: str) -> FileInfo | None:
        """Describe a file from the disk. Use git's record where the disk has no modes or no links."""
        entry = self.entries.get(path)
        if entry is None:
            return None
        if path in self.not_on_disk:
            return self._stored_file_info(path)
        if not self._is_real_folder(parent(path)):
            return None
        info = self.disk.file_info(path)
        if info is None or info.link is not None or entry.mode is None:
            return info
        if entry.mode == LINK_MODE and not self._disk_has_links:
            return FileInfo(link=os.fsdecode(self.read([path])[0]))
        return info if self._disk_has_modes else FileInfo(executable=entry.mode == EXECUTABLE_MODE)

    def knows_mode(self, path: str) -> bool:
        """Return whether the disk or git's index can tell if this file is executable."""
        return self._disk_has_modes or self.entries[path].mode is not None

    def sizes(self, paths: Sequence[str]) -> list[int]:
        """Return the size of each file in bytes."""
        return self._from_disk_or_git(paths, self.disk.sizes, self.blobs.sizes)

    def read(self, paths: Sequence[str]) -> list[bytes]:
        """Return the content of each file."""
        return self._from_disk_or_git(paths, self.disk.read, self.blobs.read)

    def ids_if_added(self, paths: Sequence[str]) -> list[str]:
        """Return the blob ids that `git add` would give these files."""

        def hash_files(repository: str, group: list[str]) -> list[str]:
            return plumbing.ids_if_added(
                self.root / repository, [relative(path, repository) for path in group]
            )

        return self._from_disk_or_git(
            paths,
            from_disk=lambda on_disk: self._query_per_repository(on_disk, hash_files),
            from_git=lambda _, blob_ids: blob_ids,
        )

    def _from_disk_or_git(
        self,
        paths: Sequence[str],
        from_disk: Callable[[Sequence[str]], list[_T]],
        from_git: Callable[[Path, list[str]], list[_T]],
    ) -> list[_T]:
        """Return a result per path: from `from_disk` if the file is on disk, or else from `from_git`."""
        stored = [path for path in paths if path in self.not_on_disk]
        on_disk = [path for path in paths if path not in self.not_on_disk]
        results = dict(zip(stored, self._query_blobs(stored, from_git), strict=True))
        results.update(zip(on_disk, from_disk(on_disk), strict=True))
        return [results[path] for path in paths]

    def unchanged_files(self, blob_ids: Mapping[str, str]) -> set[str]:
        """Given a blob id for each path, return the paths whose files git would call equal to that blob.

        A file that is too large for any skill or case is not read, and counts as changed.
        """
        on_disk = [path for path in blob_ids if path not in self.not_on_disk]
        sizes = dict(zip(on_disk, self.sizes(on_disk), strict=True))
        small = (path for path in on_disk if sizes[path] <= limits.DOCUMENT_BYTES)
        unchanged = {path for path in small if plumbing.matches_blob(self.read([path])[0], blob_ids[path])}
        # The others may differ only by line-end conversion or a filter, so git has to hash them.
        max_bytes = max(limits.SKILL_BYTES, limits.FIXTURE_BYTES)
        others = [path for path in blob_ids if path not in unchanged and sizes.get(path, 0) <= max_bytes]
        for path, blob_id in zip(others, self.ids_if_added(others), strict=True):
            if blob_id == blob_ids[path]:
                unchanged.add(path)
        return unchanged

    def possibly_edited(self) -> set[str]:
        """Return the tracked files that may differ from the index."""
        edited = self._unwatched | self.unmerged
        for repository in {entry.repository for entry in self.entries.values()}:
            arguments = ("diff-files", "-z", "--name-only", "--ignore-submodules")
            names = plumbing.run_and_split(self.root / repository, *arguments)
            edited.update(join(repository, name) for name in names)
        return edited


def _is_linked_worktree(folder: Path) -> bool:
    """Return whether `git worktree` made this folder. It would only hold a second copy of every skill."""
    pointer = folder / ".git"
    return pointer.is_file() and b"/worktrees/" in pointer.read_bytes()


class SparseFolderView(FolderView):
    """A view of the repository's folder that also has the files which a sparse checkout leaves out.

    With `include_disk` false, it has only the files that the working tree reads from git.
    """

    def __init__(self, work_tree: WorkTreeView, *, include_disk: bool) -> None:
        super().__init__(work_tree.root)
        self._work_tree = work_tree
        self._include_disk = include_disk
        self._disk = FolderView(work_tree.root)

    def _stored_under(self, folder: str) -> Iterator[str]:
        """Yield the paths below a folder that are in git and not on disk."""
        return (path for path in self._work_tree.under(folder) if path in self._work_tree.not_on_disk)

    def file_info(self, path: str) -> FileInfo | None:
        """Describe a regular file or a link. Return None for anything else, or if nothing is there."""
        if path in self._work_tree.not_on_disk:
            return self._work_tree.file_info(path)
        return self._disk.file_info(path) if self._include_disk else None

    def names(self, folder: str) -> list[str]:
        """Return the sorted names directly in a folder."""
        names = {relative(path, folder).partition("/")[0] for path in self._stored_under(folder)}
        if self._include_disk:
            names.update(self._disk.names(folder))
        return sorted(names)

    def under(self, folder: str) -> Iterator[str]:
        """Yield the paths below a folder, at any depth, without following links."""
        yield from self._stored_under(folder)
        if self._include_disk:
            yield from self._disk.under(folder)

    def is_folder(self, path: str) -> bool:
        """Return whether the path is a folder in git or on disk."""
        return any(self._stored_under(path)) or (self._include_disk and self._disk.is_folder(path))

    def sizes(self, paths: Sequence[str]) -> list[int]:
        """Return the size of each file in bytes."""
        return self._work_tree.sizes(paths)

    def read(self, paths: Sequence[str]) -> list[bytes]:
        """Return the content of each file."""
        return self._work_tree.read(paths)

    def text(self, path: str, origin: str) -> str:
        """Read a text file. Errors call the file `origin`."""
        if path not in self._work_tree.not_on_disk:
            return text.read(self.root / path, origin)
        if self.sizes([path])[0] > limits.DOCUMENT_BYTES:
            raise text.too_large_error(origin)
        return text.decode(self.read([path])[0], origin)
