"""Choose the base, the commit that the `previous` arm comes from, and check that it is not out of date.

A clone keeps `origin/HEAD` and its remote branches after the remote has renamed or replaced them. With such
a base, a skill looks new or is compared with a very old version. The sign of this is that HEAD has commits
that are missing from the base but are on another branch. The remote is then asked for its default branch.
"""

import re
from contextlib import suppress
from pathlib import Path

from attrs import evolve, frozen

from skilltrial.errors import UserError
from skilltrial.sources.git import plumbing

_ORIGIN_HEAD = "refs/remotes/origin/HEAD"
_DEFAULT_BRANCH_NAMES = ("main", "master")
_LOCAL_PREFIX = "refs/heads/"
_REMOTE_PREFIX = "refs/remotes/"
_FETCH_HEAD_LINE = re.compile(r"^\w+\t(not-for-merge)?\tbranch '(.+)' of ", re.MULTILINE)


@frozen
class Base:
    """The commit that the `previous` arm comes from, and the ref that names it."""

    ref: str
    commit: str
    # True if the current branch is meant to be merged into it. Its newer commits are not the branch's.
    is_target: bool = False
    stale_warning: str | None = None  # Why it may be out of date, and what to do about that.


def default_base(root: Path) -> Base | None:
    """Return the default branch as a base, or None if the clone has no default branch."""
    candidates = _default_branch_candidates(root)
    return _verify_default_base(root, candidates[0]) if candidates else None


def named_base(root: Path, ref: str) -> Base:
    """Return the base that `--base` names. It gets a warning if it is a local branch behind origin's."""
    for name in (ref, f"origin/{ref}"):
        if commit := plumbing.resolve_commit(root, name):
            is_target = any(commit == candidate.commit for candidate in _default_branch_candidates(root))
            base = Base(name, commit, is_target)
            remote_ref = f"{_REMOTE_PREFIX}origin/{name}"
            return _warn_if_behind(base, [other for other in _closer_refs(root, base) if other == remote_ref])
    raise UserError(f"--base {ref}: this clone has no such commit; check the name, or fetch it")


def _default_branch_candidates(root: Path) -> list[Base]:
    """Return every ref that may be the default branch, the most likely first."""
    output_format = "--format=%(refname) %(objectname) %(symref) %(HEAD)"
    patterns = [
        f"refs/{folder}/{name}"
        for folder in ("heads", "remotes/*")
        for name in ("HEAD", *_DEFAULT_BRANCH_NAMES)
    ]
    bases: dict[str, Base] = {}
    checked_out = None
    for line in plumbing.run_and_split(root, "for-each-ref", output_format, *patterns, terminator="\n"):
        ref, commit, symbolic_target, head_mark = line.split(" ", 3)
        bases[ref] = Base(_short_name(symbolic_target or ref), commit, is_target=True)
        if head_mark == "*":
            checked_out = ref
    order = [_ORIGIN_HEAD]
    for name in _DEFAULT_BRANCH_NAMES:
        local, remote = f"{_LOCAL_PREFIX}{name}", f"{_REMOTE_PREFIX}origin/{name}"
        # The local branch is a bad base if it is checked out with commits of its own, or if it is behind.
        prefer_remote = (
            _ORIGIN_HEAD not in bases
            and {local, remote} <= bases.keys()
            and bases[local].commit != bases[remote].commit
            and (checked_out == local or _is_ancestor(root, local, remote))
        )
        order += [remote, local] if prefer_remote else [local, remote]
    candidates = [bases[ref] for ref in order if ref in bases]
    # If there is none of these, use the branches of a remote that is not called origin.
    return list(dict.fromkeys(candidates or bases.values()))


def _verify_default_base(root: Path, base: Base) -> Base:
    """Return the real default branch if `base` is out of date, or `base` with a warning if unsure."""
    closer_refs, missing_branch = _closer_refs(root, base), _missing_origin_head_target(root)
    if not closer_refs and not missing_branch:
        return base
    remote = _main_remote(root)
    default_branch = _query_default_branch(root, remote, base) if remote else None
    if default_branch is None:
        if missing_branch:
            cause = (
                f"origin/HEAD names {missing_branch}, which is not in this clone, and origin does not answer"
            )
            return _with_warning(base, cause, "run `git fetch` and `git remote set-head origin --auto`")
        fetched = _branches_fetched_without_base(root, base)
        likely_defaults = [
            ref for ref in closer_refs if _may_be_default_branch(root, ref) or _short_name(ref) in fetched
        ]
        return _warn_if_behind(base, likely_defaults)

    branch, remote_commit = default_branch
    name = f"{remote}/{branch}"
    commit = plumbing.resolve_commit(root, f"{_REMOTE_PREFIX}{name}")
    if commit is None:
        cause = f"the default branch of {remote} is {branch}, which is not in this clone"
        return _with_warning(base, cause, f"run `git fetch {remote} {branch}:{_REMOTE_PREFIX}{name}`")
    base = Base(name, commit, is_target=True)
    # The remote's answer rules out its other branches. If the clone is up to date, it also rules out local
    # branches, whose extra commits are just not pushed yet.
    ruled_out = [f"{_REMOTE_PREFIX}{remote}/"]
    if commit == remote_commit:
        ruled_out.append(_LOCAL_PREFIX)
    remaining = [ref for ref in _closer_refs(root, base) if not ref.startswith(tuple(ruled_out))]
    return _warn_if_behind(base, [ref for ref in remaining if _may_be_default_branch(root, ref)])


def _main_remote(root: Path) -> str | None:
    """Return `origin`, or else the only remote, or None if there is no clear choice."""
    names = plumbing.run_and_split(root, "remote", terminator="\n")
    if "origin" in names:
        return "origin"
    return names[0] if len(names) == 1 else None


def _query_default_branch(root: Path, remote: str, base: Base) -> tuple[str, str] | None:
    """Ask a remote for its default branch and that branch's commit. Return None if it does not answer."""
    from skilltrial.sources.git import remotes  # It is slow to import, and most runs ask no remote.

    usual_names = [base.ref.removeprefix(f"{remote}/"), *_DEFAULT_BRANCH_NAMES]
    branches = remotes.query_branches(root, remote, usual_names)
    if not branches:
        return None
    branch = next(iter(branches))
    folder = root / (plumbing.try_run(root, "remote", "get-url", "--", remote) or "").removeprefix("file://")
    if branch not in usual_names and (folder.name == ".git" or (folder / ".git").exists()):
        # The remote is a working copy. Its HEAD is whatever is checked out, which may be the tested branch.
        branch = next((name for name in usual_names if name in branches), branch)
    return branch, branches[branch]


def _closer_refs(root: Path, base: Base) -> list[str]:
    """Return the branches that contain commits of HEAD which are missing from the base.

    Only remote branches and the local main or master are considered, and never the checked-out branch.
    """
    listing = plumbing.try_run(root, "rev-list", "--parents", f"{base.commit}..HEAD", "--") or ""
    parents = {commit: its_parents for commit, *its_parents in map(str.split, listing.splitlines())}
    oldest = [commit for commit in parents if parents.keys().isdisjoint(parents[commit])]
    if not oldest:
        return []
    options = ["--format=%(refname) %(symref) %(HEAD)", *(f"--contains={commit}" for commit in oldest)]
    patterns = [_REMOTE_PREFIX, *(_LOCAL_PREFIX + name for name in _DEFAULT_BRANCH_NAMES)]
    listing = plumbing.try_run(root, "for-each-ref", *options, *patterns) or ""
    rows = (line.split(" ", 2) for line in listing.splitlines())
    return [ref for ref, symbolic_target, head_mark in rows if not symbolic_target and head_mark != "*"]


def _missing_origin_head_target(root: Path) -> str | None:
    """Return the branch that origin/HEAD names, if that branch is not in the clone."""
    target = plumbing.try_run(root, "symbolic-ref", "--quiet", _ORIGIN_HEAD)
    if target and not plumbing.try_run(root, "rev-parse", "--quiet", "--verify", target):
        return _short_name(target)
    return None


def _may_be_default_branch(root: Path, ref: str) -> bool:
    """Return whether a ref is a local branch, is called main or master, or is its remote's HEAD."""
    remote, _, branch = _short_name(ref).partition("/")
    if ref.startswith(_LOCAL_PREFIX) or branch in _DEFAULT_BRANCH_NAMES:
        return True
    return plumbing.try_run(root, "symbolic-ref", "--quiet", f"{_REMOTE_PREFIX}{remote}/HEAD") == ref


def _branches_fetched_without_base(root: Path, base: Base) -> set[str]:
    """Return origin's branches at the last full fetch, if the base was no longer one of them."""
    with suppress(OSError):
        path = root / (plumbing.try_run(root, "rev-parse", "--git-path", "FETCH_HEAD") or "")
        lines = _FETCH_HEAD_LINE.findall(path.read_text(encoding="utf-8", errors="replace"))
        branches = {f"origin/{name}" for _, name in lines}
        # A fetch of named branches marks none of them as not-for-merge.
        was_full_fetch = any(not_for_merge for not_for_merge, _ in lines)
        if was_full_fetch and branches.isdisjoint([base.ref, f"origin/{base.ref}"]):
            return branches
    return set()


def _warn_if_behind(base: Base, closer_refs: list[str]) -> Base:
    """Return the base, with a warning that suggests the first of `closer_refs` if there are any."""
    if not closer_refs:
        return base
    other = _short_name(closer_refs[0])
    cause = f"this branch has commits of {other} that are missing from {base.ref}"
    return _with_warning(base, cause, f"give --base {other}")


def _with_warning(base: Base, cause: str, advice: str) -> Base:
    """Return the base with a warning that it may be out of date."""
    warning = (
        f"The base {base.ref} may be out of date: {cause}. To continue, {advice}. "
        f"If {base.ref} is the right base, give --base {base.commit[:12]}."
    )
    return evolve(base, stale_warning=warning)


def _is_ancestor(root: Path, older: str, newer: str) -> bool:
    return plumbing.try_run(root, "merge-base", "--is-ancestor", older, newer) is not None


def _short_name(ref: str) -> str:
    """Shorten `refs/heads/main` to `main`, and `refs/remotes/origin/main` to `origin/main`."""
    return ref.split("/", 2)[-1]
