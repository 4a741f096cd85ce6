"""Copies a repository that several tests share, which is faster than building it again with git."""

import shutil

from support.repos import Repo


def copy_of(repo, folder):
    """Copy a repository to a folder, and return the copy."""
    shutil.copytree(repo.root, folder, symlinks=True, copy_function=shutil.copy, dirs_exist_ok=True)
    copy = Repo(folder, init=False)
    if (folder / ".git/index").exists():
        copy.git("update-index", "--refresh")  # The index holds the inodes and times of the original files.
    return copy
