"""Open the git repository that holds the subjects and their cases."""

from collections.abc import Callable
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from attrs import field, frozen

from skilltrial.errors import UserError
from skilltrial.sources.files.views import FolderView
from skilltrial.sources.git import bases, plumbing
from skilltrial.sources.git.bases import Base
from skilltrial.sources.git.views import CommitView, SparseFolderView, WorkTreeView
from skilltrial.sources.layout import RepoLayout

_Function = TypeVar("_Function", bound=Callable[..., Any])


def cached_per_repository(function: _Function) -> _Function:
    """Cache a function's results on the `Repository` that is its first argument.

    The other arguments must be positional and hashable. `functools.cache` would not do: two `Repository`
    objects for the same folder are equal, but they may have seen different files.
    """

    @wraps(function)
    def wrapper(repo: "Repository", *args: Any) -> Any:
        key = (function, *args)
        if key not in repo.cache:
            repo.cache[key] = function(repo, *args)
        return repo.cache[key]

    return cast(_Function, wrapper)


@frozen
class Repository:
    """A git repository. It lists its files only once, so open it again to see later files and commits."""

    root: Path
    snapshot: CommitView | None = field(default=None, eq=False, repr=False)  # It replaces the working tree.
    base_ref: str | None = field(default=None, eq=False)  # The value of --base, for `repository: true`.
    cache: dict[object, Any] = field(factory=dict, init=False, eq=False, repr=False)

    @classmethod
    def containing(cls, folder: Path) -> "Repository":
        """Open the repository that contains a folder. Raise `UserError` if there is none."""
        try:
            return cls(plumbing.repository_root(folder))
        except plumbing.GitError as error:
            if "not a git repository" not in error.cause and "work tree" not in error.cause:
                raise
            raise UserError(
                f"{folder} is not in a git repository; go to the one with your skills, or run `git init`"
            ) from None

    @cached_per_repository
    def head(self) -> str | None:
        """Return the commit of HEAD, or None before the first commit."""
        return plumbing.resolve_commit(self.root, "HEAD")

    def base(self, ref: str | None = None) -> Base | None:
        """Return the base that `ref` names. With no `ref`, return the default branch, if there is one."""
        return bases.default_base(self.root) if ref is None else bases.named_base(self.root, ref)

    @cached_per_repository
    def merge_base(self, base: Base) -> str | None:
        """Return the commit at which this branch left the base.

        Return None if they share no history, or if a shallow clone does not have that commit.
        """
        merge_heads = ["MERGE_HEAD"] if (self.git_folder / "MERGE_HEAD").exists() else []
        if commit := plumbing.try_run(self.root, "merge-base", base.commit, "HEAD", *merge_heads):
            return commit
        return base.commit if base.commit in self.parents() else None

    def parents(self) -> list[str]:
        """Return the parents of HEAD, read from the commit object because a shallow clone hides them."""
        header = (plumbing.try_run(self.root, "cat-file", "commit", "HEAD") or "").partition("\n\n")[0]
        return [line.removeprefix("parent ") for line in header.split("\n") if line.startswith("parent ")]

    def is_shallow(self) -> bool:
        """Return whether this is a shallow clone."""
        return plumbing.try_run(self.root, "rev-parse", "--is-shallow-repository") == "true"

    @cached_property
    def git_folder(self) -> Path:
        """Return the git directory of this working tree. A linked worktree has its own."""
        return self.root / (plumbing.try_run(self.root, "rev-parse", "--git-dir") or ".git")

    @cached_property
    def layout(self) -> RepoLayout[WorkTreeView]:
        """Return the layout of the working tree."""
        return RepoLayout(WorkTreeView(self.root, self.snapshot))

    @cached_property
    def disk(self) -> FolderView:
        """Return the view from which cases are read. Unlike the working tree's view, it has ignored files."""
        work_tree = self.layout.view
        if work_tree.not_on_disk:
            return SparseFolderView(work_tree, include_disk=self.snapshot is None)
        return work_tree.disk

    @cached_per_repository
    def layout_at(self, commit: str) -> RepoLayout[CommitView]:
        """Return the layout of a commit."""
        return RepoLayout(CommitView(self.root, commit, list(self.layout.view.submodules)))

    @cached_per_repository
    def as_of(self, commit: str) -> "Repository":
        """Return the repository as if this commit were checked out, so that its cases can be read."""
        return Repository(self.root, self.layout_at(commit).view)
