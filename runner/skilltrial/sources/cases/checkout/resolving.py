"""Turn a case's `repository` key into a checkout, or refuse the case with the cause."""

from collections.abc import Callable

from attrs import evolve

from skilltrial.case import Case, SubjectFiles
from skilltrial.errors import UserError
from skilltrial.sources.cases.checkout import build_context, contents, hidden, lfs
from skilltrial.sources.cases.checkout.folders import CommitCheckout, cache_folder
from skilltrial.sources.cases.checkout.hidden import SubjectIdentifiers
from skilltrial.sources.git import plumbing
from skilltrial.sources.parsing import text
from skilltrial.sources.parsing.models import UnsupportedError
from skilltrial.sources.project.workspace import list_paths
from skilltrial.sources.relpaths import ancestors
from skilltrial.sources.repository import Repository, cached_per_repository
from skilltrial.sources.subjects import Subject


def pin(repo: Repository) -> str:
    """Return the commit that `repository: true` means now."""
    commit = _base_commit(repo)
    if commit is None:
        raise UserError("this clone has no default branch to take the repository from; pass --base")
    return commit


def add_to_case(repo: Repository, subject: Subject, case: Case) -> Case:
    """Return the case with its checkout, which has no version of the subject.

    Raise `UnsupportedError` if the checkout cannot be made in full.
    """

    def under_test(commit: str) -> SubjectIdentifiers:
        return hidden.describe_subject(repo, subject, commit, _base_commit(repo))

    return _add_checkout(repo, case, under_test)


def add_to_suite_case(repo: Repository, skill: SubjectFiles, case: Case) -> Case:
    """Return the case with its checkout, for a skill that may come from outside the repository."""
    return _add_checkout(repo, case, lambda commit: hidden.describe_files(skill))


def _add_checkout(repo: Repository, case: Case, under_test: Callable[[str], SubjectIdentifiers]) -> Case:
    """Return the case with its checkout. `under_test` says what to leave out of a commit."""
    environment = case.task.environment
    if not environment.repository:
        return case
    try:
        commit = pin(repo) if environment.repository is True else _resolve(repo, environment.repository)
        checkout, copies = _load(repo, commit, under_test(commit))
        build = environment.build and build_context.with_copied_files(environment.build, checkout)
    except UserError as error:
        raise UnsupportedError(case.origin, str(error), "repository") from None
    task = evolve(case.task, environment=evolve(environment, checkout=checkout, build=build))
    if not copies:
        return evolve(case, task=task)
    note = (
        "These paths are left out of the repository's checkout, because they are copies of what is under "
        f"test, or links that could lead to it or to the cases: {list_paths(copies)}."
    )
    return evolve(case, task=task, notes=(*case.notes, note))


@cached_per_repository
def _base_commit(repo: Repository) -> str | None:
    base = repo.base(repo.base_ref)
    return base.commit if base else None


@cached_per_repository
def _resolve(repo: Repository, ref: str) -> str:
    """Return the commit that a ref names in this clone, or else on origin."""
    for name in (ref, f"origin/{ref}"):
        if commit := plumbing.resolve_commit(repo.root, name):
            return commit
    raise UserError(
        f"`repository` names {text.excerpt(ref)}, and this clone has no such commit; "
        "check the name, or fetch it with `git fetch origin COMMIT`"
    )


@cached_per_repository
def _load(repo: Repository, commit: str, under_test: SubjectIdentifiers) -> tuple[CommitCheckout, list[str]]:
    """Choose the files of a commit that every arm gets. Nothing is checked out yet.

    Also return the copies and links that are left out, which the user may not expect.
    """
    layout, folder = repo.layout_at(commit), cache_folder(repo.root)
    view = layout.view
    found = contents.search(view, commit, under_test, folder)
    left_out = hidden.find(repo, layout, under_test, found.matches)
    copies = sorted(left_out - under_test.paths - hidden.skilltrial_files(repo, layout))
    for path in view.unfetched_submodules:
        if left_out.isdisjoint((path, *ancestors(path))):
            raise UserError(
                f"this clone does not have the submodule {path} as of commit {commit[:12]}; "
                "run `git submodule update --init --recursive`, "
                "or set `submodules: recursive` in the workflow"
            )
    removed = left_out.union(*map(view.under, left_out))
    paths = [path for path in view.paths if path not in removed]
    lfs_files = lfs.find_files(view, [path for path in found.lfs_pointers if path not in removed])
    size = found.size + sum(file.stat().st_size for file in lfs_files.values())
    contents.require_within_limits(commit, len(paths), size)
    return CommitCheckout(view, commit, paths, sorted(left_out), lfs_files, size, folder), copies
