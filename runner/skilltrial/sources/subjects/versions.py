"""Load the version of a subject that the base has, and show how two versions differ."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence

from attrs import evolve, frozen

from skilltrial import limits
from skilltrial.case import SubjectFiles
from skilltrial.errors import UserError
from skilltrial.masking import SECRET_FILE_NOTE, SecretMask, is_secret_file
from skilltrial.sources import answer_keys
from skilltrial.sources.git import linediff, plumbing
from skilltrial.sources.git.bases import Base
from skilltrial.sources.git.views import CommitView
from skilltrial.sources.relpaths import join, overlap, relative, within
from skilltrial.sources.repository import Repository
from skilltrial.sources.subjects import git_state
from skilltrial.sources.subjects.discovery import is_main_file
from skilltrial.sources.subjects.subject import Subject
from skilltrial.text import is_text
from skilltrial.tree import Entry, Tree

_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\r?\noid sha256:([0-9a-f]{64})\r?\n")
_MAX_DIFFED_BYTES = limits.MB


@frozen
class PreviousVersion:
    """What the base has of a subject."""

    files: SubjectFiles | None = None  # None if the subject is new or unchanged, or if there is an `error`.
    notes: tuple[str, ...] = ()
    former_key: str | None = None  # The subject's report key at the base, if its key or path has changed.
    error: str | None = None  # Why the previous version cannot be run, as a sentence.
    is_new: bool = False


def previous(repo: Repository, subject: Subject, base: Base | None) -> PreviousVersion:
    """Load the version of a subject that the `previous` arm gets."""
    if base is None or subject.is_ignored(repo):
        return PreviousVersion(is_new=True)
    new_files = subject.load_files(repo)
    try:
        return _load_previous(repo, subject, new_files, base)
    except plumbing.GitError as error:
        return PreviousVersion(error=unreadable_base_message(base, error))


def unreadable_base_message(base: Base, error: plumbing.GitError) -> str:
    """Return the message for a base whose files git cannot read."""
    return (
        f"The files of {base.ref} cannot be read, so nothing was compared with them ({error.cause[:200]}). "
        "If this is a partial clone, run again where its remote can be reached."
    )


def is_lfs_pointer(data: bytes) -> bool:
    """Return whether a file holds a Git LFS pointer in place of its real content."""
    return _LFS_POINTER.match(data) is not None


def _load_previous(
    repo: Repository, subject: Subject, new_files: SubjectFiles, base: Base
) -> PreviousVersion:
    """Do the work of `previous`. This raises `GitError` if the base's files cannot be read."""
    base_layout = repo.layout_at(base.commit)
    not_run = f"The previous version of {subject.name}, at {base.ref}, was not run"
    for submodule, commit in base_layout.view.unfetched_submodules.items():
        if overlap([submodule], git_state.with_link_targets(repo, subject.own_paths)):
            cause = f"commit {commit[:12]} of the submodule {submodule} is not in this clone"
            return PreviousVersion(error=f"{not_run}: {cause}. Run `git fetch` in the submodule.")
    old = subject.at_commit(repo, base.commit)
    if old is None:
        return PreviousVersion(is_new=True)

    result = PreviousVersion()
    old_key = base_layout.report_keys.get(old.path, old.key)
    if old.path != subject.path:
        result = PreviousVersion(former_key=old_key, notes=(f"it was {old.path} at {base.ref}",))
    elif old_key != subject.key:
        result = PreviousVersion(former_key=old_key)
    try:
        old_tree = _load_as_checked_out(repo, base.commit, old, subject, new_files.tree)
        old_tree = _without_grading_files(repo, subject, old_tree)
    except plumbing.GitError:
        raise
    except UserError as error:
        return evolve(result, error=f"{not_run}: {error}.")
    if old_tree == new_files.tree:
        return result

    # Drop the advice from each warning, because the user cannot edit the base.
    problems = [warning.rpartition("; ")[0] for warning in old.document.warnings]
    if old.document.broken:
        cause = f"{old.source_file} does not parse there ({problems[0]})"
        return evolve(result, error=f"{not_run}: {cause}. Give a --base at which it is valid.")
    notes = [f"in the previous version, {problem}" for problem in problems]
    old_files = evolve(new_files, tree=old_tree, main_file=old.main_file)
    return evolve(result, files=old_files, notes=(*result.notes, *notes))


def _without_grading_files(repo: Repository, subject: Subject, old_tree: Tree) -> Tree:
    """Leave out the files that today's evals grade with, unless the old instructions refer to them."""
    is_hidden = repo.layout.hidden_from(subject.path)
    grading_files = {entry.path for entry in old_tree.entries if is_hidden(join(subject.path, entry.path))}
    if grading_files:
        contents = {entry.path: entry.data for entry in old_tree.entries}
        main_files = [path for path in contents if path == subject.main_file or is_main_file(path)]
        grading_files -= answer_keys.used_by_the_skill(
            ".", contents.keys(), main_files, lambda path: contents[path]
        )
    return old_tree.where(lambda entry: entry.path not in grading_files)


def _load_as_checked_out(repo: Repository, commit: str, old: Subject, new: Subject, new_tree: Tree) -> Tree:
    """Load the old version's files as a checkout in this working tree would write them."""
    old_layout = repo.layout_at(commit)
    old_sources = old.list_files(old_layout).files
    new_sources = new.list_files(repo.layout).files
    return as_checked_out(repo, commit, old.load_tree(old_layout), old_sources, new_tree, new_sources)


def as_checked_out(
    repo: Repository,
    commit: str,
    stored_tree: Tree,
    old_sources: Mapping[str, str],
    new_tree: Tree,
    new_sources: Mapping[str, str],
) -> Tree:
    """Return a tree of a commit's files as a checkout in this working tree would write them.

    Git may change line ends, run filters and replace LFS pointers on checkout. The old files get the same
    treatment here, so that only real edits differ between the arms. `new_tree` is the working tree's version,
    and the sources map the paths of each tree to their paths in the repository.
    """
    old_layout, work_tree = repo.layout_at(commit), repo.layout.view
    old_entries = [entry for entry in stored_tree.entries if entry.link is None]
    new_entries = {entry.path: entry for entry in new_tree.entries if entry.link is None}
    differing = [
        entry.path
        for entry in old_entries
        if entry.path in new_entries and entry.data != new_entries[entry.path].data
    ]
    blob_ids = work_tree.ids_if_added([new_sources[path] for path in differing])
    new_blob_ids = dict(zip(differing, blob_ids, strict=True))
    filtered_sources = _paths_with_filters(old_layout.view, list(old_sources.values()))

    def checked_out_content(entry: Entry) -> bytes:
        source, current = old_sources[entry.path], new_entries.get(entry.path)
        if current and (
            current.data == entry.data or plumbing.matches_blob(entry.data, new_blob_ids[entry.path])
        ):
            return current.data  # Git would call the file unchanged.
        if current and is_lfs_pointer(current.data):
            raise UserError(
                f"{new_sources[entry.path]} has changed, but its content is in Git LFS and "
                "is not checked out; run `git lfs pull`"
            )
        if pointer := _LFS_POINTER.match(entry.data):
            sha256 = pointer[1].decode()
            if current and hashlib.sha256(current.data).hexdigest() == sha256:
                return current.data
            return _read_from_lfs(old_layout.view, source, sha256)
        if source in filtered_sources:
            return _read_with_filters(old_layout.view, source)
        if current and _git_converts_crlf(current.data, new_blob_ids[entry.path]):
            return re.sub(rb"\r?\n", b"\r\n", entry.data)
        return entry.data

    def is_executable(entry: Entry) -> bool:
        # If the current file's mode is unknown, use it on both arms, so that it does not count as an edit.
        if entry.path in new_entries and not work_tree.knows_mode(new_sources[entry.path]):
            return new_entries[entry.path].executable
        return entry.executable

    files = (Entry(entry.path, checked_out_content(entry), is_executable(entry)) for entry in old_entries)
    return stored_tree | Tree(files)


def _git_converts_crlf(data: bytes, blob_id_if_added: str) -> bool:
    """Return whether a file has CRLF line ends on disk that git would store as LF."""
    return b"\r\n" in data and plumbing.matches_blob(data.replace(b"\r\n", b"\n"), blob_id_if_added)


def _paths_with_filters(view: CommitView, paths: Sequence[str]) -> set[str]:
    """Return the paths for which a checkout changes more than the line ends."""
    stdin = b"".join(path.encode(errors="surrogateescape") + b"\0" for path in paths)
    arguments = ("check-attr", "-z", "--stdin", "filter", "ident", "working-tree-encoding")
    # Each record has three fields: the path, the attribute and its value.
    fields = plumbing.run_and_split(view.root, *arguments, stdin=stdin)
    records = zip(fields[::3], fields[2::3], strict=True)
    return {path for path, value in records if value not in ("unspecified", "unset")}


def _read_with_filters(view: CommitView, path: str) -> bytes:
    """Return a file of a commit after git's checkout filters have run on it."""
    entry = view.entries[path]
    # The path is outside the repository that holds it if a submodule has moved since this commit.
    inner_path = relative(path, entry.repository) if within(path, entry.repository) else path
    return plumbing.run(
        view.root / entry.repository, "cat-file", "--filters", f"--path={inner_path}", entry.blob
    )


def _read_from_lfs(view: CommitView, path: str, sha256: str) -> bytes:
    """Return the real content of a file in Git LFS. Raise `UserError` if it has not been downloaded."""
    repository = view.root / view.entries[path].repository
    git_folder = repository / (plumbing.try_run(repository, "rev-parse", "--git-common-dir") or ".git")
    lfs_object = git_folder / "lfs/objects" / sha256[:2] / sha256[2:4] / sha256
    data = lfs_object.read_bytes() if lfs_object.is_file() else _read_with_filters(view, path)
    if is_lfs_pointer(data):
        raise UserError(f"{path}: its content is in Git LFS and not in this clone; run `git lfs fetch --all`")
    return data


def diff(old: Tree, new: Tree) -> str:
    """Return a unified diff with secrets masked.

    A binary file, a link, a changed executable bit and a file that is named like a secret get one line each.
    """
    old_entries, new_entries = old.by_path, new.by_path
    lines: list[str] = []
    for path in sorted({*old_entries, *new_entries}):
        if old_entries.get(path) != new_entries.get(path):
            lines += _diff_file(path, old_entries.get(path), new_entries.get(path))
    masked = SecretMask.of_files([old, new]).text("".join(f"{line}\n" for line in lines))
    return limits.truncate(masked, limits.SKILL_DIFF_BYTES)


def _diff_file(path: str, old: Entry | None, new: Entry | None) -> Iterator[str]:
    """Yield the diff's lines for one file. `old` is None for an added file, and `new` for a removed one."""
    yield f"--- a/{path}" if old else "--- /dev/null"
    yield f"+++ b/{path}" if new else "+++ /dev/null"
    if is_secret_file(path):
        yield SECRET_FILE_NOTE
        return
    if old and new and old.executable != new.executable:
        yield "now executable" if new.executable else "no longer executable"
    old_lines, new_lines = _lines_to_diff(old), _lines_to_diff(new)
    if old_lines == new_lines and old and new and old.data != new.data:
        yield "only its line ends or its encoding changed"
    yield from linediff.unified(old_lines, new_lines)


def _lines_to_diff(entry: Entry | None) -> list[str]:
    """Return a text file's lines, or one line that describes a link or a binary or very large file."""
    if entry is None:
        return []
    if entry.link is not None:
        return [f"(a link to {entry.link})"]
    if not is_text(entry.data) or len(entry.data) > _MAX_DIFFED_BYTES:
        return [f"({len(entry.data):,} bytes, sha256 {hashlib.sha256(entry.data).hexdigest()[:12]})"]
    return entry.data.decode("utf-8-sig", "replace").splitlines()
