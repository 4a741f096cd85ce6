"""Write the chosen files of a commit to a folder, as a git repository with one commit and no other objects.

The folder is made once, inside the user's `.git`. Git copies the files, so they are not read into memory.
"""

import contextlib
import hashlib
import os
import posixpath
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

from skilltrial import limits
from skilltrial.case import CHECKOUT_TIME
from skilltrial.errors import UserError
from skilltrial.masking.detection import is_secret_file
from skilltrial.sources.git import plumbing
from skilltrial.sources.git.views import EXECUTABLE_MODE, LINK_MODE, CommitView
from skilltrial.tree import Entry, Tree

_DOCUMENT_SUFFIXES = (".md", ".mdc", ".mdx", ".rst", ".txt", ".cursorrules")
_PATH_LIKE_WORD = re.compile(r"[\w./@+-]+")
_MAX_READ_BYTES = 32 * limits.MB
_UNUSED_SECONDS = 86400  # A folder that no run has used for this long is removed when another is made.
# With these, every machine makes the same files and the same commit, whatever the user's settings are.
_GIT_VARIABLES = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "XDG_CONFIG_HOME": os.devnull,
    **{f"GIT_{role}_NAME": "Developer" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "developer@sandbox.invalid" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_DATE": f"{CHECKOUT_TIME} +0000" for role in ("AUTHOR", "COMMITTER")},
}
# A copy has new inodes and change times. If git compared those, `git status` would read every file.
_CONFIG = """\
[core]
\trepositoryformatversion = {version}
\tfilemode = true
\tbare = false
\tcheckStat = minimal
\ttrustctime = false
[gc]
\tauto = 0
"""


def cache_folder(root: Path) -> Path:
    """Return the folder that holds a repository's checkouts and the results of searching its commits."""
    return plumbing.common_folder(root) / "skilltrial" / "checkouts"


class CommitCheckout:
    """The `Checkout` of some files of a commit. `lfs_files` has the content for each Git LFS pointer."""

    def __init__(
        self,
        view: CommitView,
        commit: str,
        paths: Sequence[str],
        left_out: Sequence[str],
        lfs_files: Mapping[str, Path],
        size: int,
        cache: Path,
    ) -> None:
        self.commit = commit
        self.paths = paths
        self.left_out = left_out
        self.size = size
        self._view = view
        self._lfs_files = lfs_files
        self._cache = cache
        self._lock = threading.Lock()

    @cached_property
    def digest(self) -> str:
        """Return a hash of the files. It stays the same if a commit changes only what is left out."""
        return hashlib.sha256(self._index_lines({})).hexdigest()

    @cached_property
    def secret_files(self) -> Tree:
        """Return the files that are named like secrets, so that their content can be masked."""
        return self._read_within_limit(list(filter(is_secret_file, self.paths)))

    @cached_property
    def documents(self) -> Tree:
        """Return the Markdown and text documents. If there are too many, those nearest the root are kept."""
        paths = [path for path in self.paths if path.lower().endswith(_DOCUMENT_SUFFIXES)]
        return self._read_within_limit(sorted(paths, key=lambda path: path.count("/")))

    def named_in(self, text: str, folder: str = ".") -> Tree:
        """Return the files whose paths the text mentions, relative to the root or to `folder`."""
        words = {word.rstrip(".").lstrip("/") for word in _PATH_LIKE_WORD.findall(text)}
        paths = {posixpath.normpath(f"{start}/{word}") for word in words for start in (".", folder)}
        return self._read_within_limit(sorted(paths & self._path_set))

    @cached_property
    def _path_set(self) -> frozenset[str]:
        return frozenset(self.paths)

    def _read_within_limit(self, paths: Sequence[str]) -> Tree:
        """Return these files, in order, without the very large ones and those past a total size."""
        chosen, bytes_left = [], _MAX_READ_BYTES
        for path, size in zip(paths, self.sizes(paths), strict=True):
            if size <= min(bytes_left, limits.DOCUMENT_BYTES):
                chosen.append(path)
                bytes_left -= size
        return self.read(chosen)

    def sizes(self, paths: Sequence[str]) -> list[int]:
        """Return the size of each file in bytes."""
        in_git = zip(paths, self._view.sizes(paths), strict=True)
        return [
            self._lfs_files[path].stat().st_size if path in self._lfs_files else size for path, size in in_git
        ]

    def read(self, paths: Collection[str]) -> Tree:
        """Return those of these files that the checkout has, as git stores them. No folder is made."""
        entries = []
        paths = [path for path in paths if path in self._path_set]
        for path, data in zip(paths, self._view.read(paths), strict=True):
            mode = self._view.entries[path].mode
            if mode == LINK_MODE:
                entries.append(Entry(path, link=os.fsdecode(data)))
            else:
                content = self._lfs_files[path].read_bytes() if path in self._lfs_files else data
                entries.append(Entry(path, content, mode == EXECUTABLE_MODE))
        return Tree(entries)

    def folder(self) -> Path:
        """Return the folder that holds the checkout, and make it if it is missing. It must not be changed."""
        cache_entry = self._cache / self.digest
        with self._lock:
            try:
                if not cache_entry.is_dir():
                    self._make(cache_entry)
                os.utime(cache_entry)
            except OSError as error:
                raise UserError(
                    f"The repository could not be checked out in {self._cache}: {error}."
                ) from None
        return cache_entry / "workspace"

    def _make(self, cache_entry: Path) -> None:
        """Make the checkout under another name and then rename it, so that no run sees a part of it."""
        self._cache.mkdir(parents=True, exist_ok=True)
        _remove_unused(self._cache)
        with tempfile.TemporaryDirectory(dir=self._cache, ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch, "holder", "workspace")
            folder.mkdir(parents=True)
            self._write_repository(folder)
            try:
                folder.parent.rename(cache_entry)
            except OSError:
                if not cache_entry.is_dir():  # Otherwise another run has made it in the meantime.
                    raise

    def _write_repository(self, folder: Path) -> None:
        """Commit the files in a new repository, pack only their objects, and check them out."""
        git = partial(plumbing.run, folder, variables=_GIT_VARIABLES)
        git_folder = folder / ".git"
        _init(folder, "sha1" if len(self.commit) == 40 else "sha256")
        # The new repository borrows the user's objects only until it has packed those of its own commit.
        sources = {
            self._view.root / name for name in {entry.repository for entry in self._view.entries.values()}
        }
        alternates = git_folder / "objects" / "info" / "alternates"
        alternates.write_bytes(
            b"".join(bytes(plumbing.common_folder(each)) + b"/objects\n" for each in sources)
        )

        lfs_sources = b"".join(bytes(file) + b"\n" for file in self._lfs_files.values())
        lfs_blobs = (
            git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=lfs_sources).decode().split()
        )
        lines = self._index_lines(dict(zip(self._lfs_files, lfs_blobs, strict=True)))
        git("update-index", "-z", "--index-info", stdin=lines)
        tree = git("write-tree").decode().strip()
        commit = git("commit-tree", "-m", "Initial commit", tree).decode().strip()
        git("-c", "core.logAllRefUpdates=false", "update-ref", "HEAD", commit)
        git("-c", "pack.compression=1", "repack", "-a", "-d", "-n", "-q", "--window=0")
        alternates.unlink()

        git("checkout-index", "--all")
        # Git reads a file again unless it is older than the index, so the files get an earlier time.
        _set_times(folder, CHECKOUT_TIME - 1)
        git("update-index", "--refresh")
        _set_times(git_folder, CHECKOUT_TIME)

    def _index_lines(self, replaced_blobs: Mapping[str, str]) -> bytes:
        """Return the files in the form that `git update-index -z --index-info` reads."""
        entries = self._view.entries
        lines = (
            f"{entries[path].mode} {replaced_blobs.get(path) or entries[path].blob}\t{path}\0"
            for path in self.paths
        )
        return os.fsencode("".join(lines))


def _init(folder: Path, object_format: str) -> None:
    """Make an empty repository whose settings do not depend on this machine."""
    git_folder = folder / ".git"
    for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "info", "hooks"):
        (git_folder / name).mkdir(parents=True)
    (git_folder / "HEAD").write_text("ref: refs/heads/main\n")
    extension = "" if object_format == "sha1" else f"[extensions]\n\tobjectformat = {object_format}\n"
    (git_folder / "config").write_text(_CONFIG.format(version=1 if extension else 0) + extension)
    # A file from Git LFS is an ordinary file here, even in an image that has LFS installed.
    (git_folder / "info" / "attributes").write_text("* -filter\n")


def _set_times(folder: Path, seconds: int) -> None:
    """Set the modification time of a folder and of everything in it."""
    for path, folders, files in os.walk(folder):
        for name in (".", *folders, *files):
            os.utime(f"{path}/{name}", (seconds, seconds), follow_symlinks=False)


def _remove_unused(cache: Path) -> None:
    """Remove the checkouts and search results that no run has used lately."""
    for path in cache.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime <= _UNUSED_SECONDS:
                continue
            if path.is_dir():
                # It is renamed first, so that an interrupted removal leaves no partial checkout in use.
                shutil.rmtree(path.rename(path.with_suffix(".removed")))
            else:
                path.unlink()
