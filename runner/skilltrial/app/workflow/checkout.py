"""Find the base of a change in CI's shallow, detached checkout, and fetch what the comparison needs."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from skilltrial.app.workflow.event import WorkflowEvent
from skilltrial.errors import UserError
from skilltrial.reporter import Reporter
from skilltrial.sources import cases, subjects
from skilltrial.sources.git import plumbing, remotes
from skilltrial.sources.git.bases import Base
from skilltrial.sources.git.remotes import FULL_COMMIT
from skilltrial.sources.repository import Repository

_FETCH_DEPTHS = ("--depth=50", "--depth=1000", "--unshallow")


def find_base(repo: Repository, event: WorkflowEvent, ref: str | None) -> tuple[str | None, str | None]:
    """Return the commit that `previous` comes from, and a warning if that commit may be out of date.

    `ref` is the value of --base. The commit is None if the one that the event names does not exist, as after
    a forced push.
    """
    if ref:
        return _resolve_ref(repo, ref)
    parents = repo.parents()
    if event.pull_head and parents[1:] == [event.pull_head]:
        # HEAD is GitHub's test merge. Use its first parent, since the target branch may have newer edits.
        return parents[0], None
    if event.before is not None:
        exists = FULL_COMMIT.fullmatch(event.before) and _ensure_commit(repo.root, event.before)
        return (event.before if exists else None), None
    if event.target:
        return _fetch_tip(repo.root, f"refs/heads/{event.target}"), None
    return _local_or_fetched(repo.root, repo.base(), "HEAD")


def is_null_commit(commit: str) -> bool:
    """Return whether the id is all zeros, which GitHub sends as the earlier commit of a new branch."""
    return not commit.strip("0")


def require_merge_of(repo: Repository, pull: int, commit: str) -> None:
    """Raise `UserError` unless HEAD is GitHub's test merge of the commit that the maintainer reviewed."""
    if not FULL_COMMIT.fullmatch(commit):
        raise UserError(
            f"--commit {commit}: this is not a full commit id. "
            "Give the full id of the commit that you reviewed."
        )
    if repo.parents()[1:] != [commit]:
        raise UserError(
            f"The checkout is not the merge of {commit[:12]}, so nothing was run. Check whether pull request "
            f"{pull} has a conflict, or newer commits that you must review first."
        )


def fetch_pinned_commits(repo: Repository, subject_paths: Collection[str]) -> None:
    """Fetch the commits and tags that these subjects' cases name under `repository`.

    Nothing is raised: a case whose commit is still missing is refused when it is loaded.
    """
    refs = set()
    for subject in subjects.discover(repo):
        if subject.path in subject_paths:
            refs |= cases.repository_refs(repo, subject)
    for ref in sorted(refs):
        if any(plumbing.resolve_commit(repo.root, name) for name in (ref, f"origin/{ref}")):
            continue
        # A tag or a branch gets a ref under origin, where loading a case looks for it.
        refspec = ref if remotes.FULL_COMMIT.fullmatch(ref) else f"{ref}:refs/remotes/origin/{ref}"
        if plumbing.try_run(repo.root, "check-ref-format", "--allow-onelevel", ref) is not None:
            with suppress(plumbing.GitError):
                _fetch(repo.root, _single_commit_options(repo.root), refspec)


def fetch_history(repo: Repository, commit: str, reporter: Reporter) -> None:
    """Fetch the base commit, and enough history to find its merge base with HEAD.

    That history shows which skills the branch changed or moved.
    """
    root = repo.root
    if not _ensure_commit(root, commit):
        raise UserError(
            f"The base commit {commit[:12]} cannot be fetched from origin. "
            "Make sure that the checkout step does not set `persist-credentials: false`."
        )
    for depth in _FETCH_DEPTHS:
        if plumbing.try_run(root, "merge-base", "HEAD", commit) or not _is_shallow(root):
            return
        try:
            _fetch(root, [depth], commit, repo.head() or commit)
        except plumbing.GitError as error:
            reporter.warn(f"The history between this commit and the base cannot be fetched: {error.cause}")
            return


def _resolve_ref(repo: Repository, ref: str) -> tuple[str, str | None]:
    """Return the commit that --base names, and a warning if it may be out of date."""
    if FULL_COMMIT.fullmatch(ref):
        return ref.lower(), None
    try:
        local = repo.base(ref)
    except UserError:
        local = None
    return _local_or_fetched(repo.root, local, ref)


def _local_or_fetched(root: Path, local: Base | None, ref: str) -> tuple[str, str | None]:
    """Return the local base's commit and warning, or fetch `ref` if that base is missing or stale."""
    if local is None:
        return _fetch_tip(root, ref), None
    if local.stale_warning:
        with suppress(UserError):
            return _fetch_tip(root, ref), None
    return local.commit, local.stale_warning


def _fetch_tip(root: Path, ref: str) -> str:
    """Fetch a ref from origin, and return its commit."""
    if plumbing.try_run(root, "check-ref-format", "--allow-onelevel", f"refs/{ref}") is None:
        raise UserError(f"{ref} is not the name of a branch. Check --base.")
    try:
        _fetch(root, _single_commit_options(root), ref)
    except plumbing.GitError as error:
        raise UserError(f"{ref} cannot be fetched from origin ({error.cause}). Check --base.") from None
    return plumbing.run(root, "rev-parse", "FETCH_HEAD^{commit}").decode().strip()


def _ensure_commit(root: Path, commit: str) -> bool:
    """Fetch a commit if the clone does not have it. Return whether the clone has it now."""
    if plumbing.try_run(root, "cat-file", "-e", f"{commit}^{{commit}}") is not None:
        return True
    if is_null_commit(commit):
        return False
    try:
        _fetch(root, _single_commit_options(root), commit)
    except plumbing.GitError:
        return False
    return True


def _is_shallow(root: Path) -> bool:
    return plumbing.try_run(root, "rev-parse", "--is-shallow-repository") == "true"


def _single_commit_options(root: Path) -> list[str]:
    """Return the options to fetch only one commit. A full clone gets none, since they make it shallow."""
    return ["--depth=1"] if _is_shallow(root) else []


def _fetch(root: Path, options: list[str], *refs: str) -> None:
    plumbing.run(
        root, "fetch", "--quiet", "--no-tags", "--no-recurse-submodules", *options, "--", "origin", *refs
    )
