"""Run git commands and parse their output. Nothing here writes to a working tree or to an index."""

import hashlib
import logging
import os
import shlex
import subprocess
import tempfile
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path

from skilltrial.errors import UserError

NOT_INSTALLED_MESSAGE = "git is not on the PATH; install git"

# A git hook sets these for its own repository. They would misdirect a call in a submodule or in the cache.
_LOCATION_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_PREFIX",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
)
# With these, git takes no locks, asks no questions, and prints the same output for every user.
_FIXED_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_DIFF_OPTS": "",  # The user's value would override --unified.
    "LC_ALL": "C",
}
_PATHS_PER_CALL = 400

log = logging.getLogger(__name__)


class GitError(UserError):
    """A git command failed. `cause` is git's own message."""

    def __init__(self, folder: Path, cause: str) -> None:
        super().__init__(f"{folder}: git failed: {cause}")
        self.cause = cause


def environment(overrides: Mapping[str, str]) -> dict[str, str]:
    """Return the environment for a git command, without the variables that point git at a repository."""
    inherited = {name: value for name, value in os.environ.items() if name not in _LOCATION_VARIABLES}
    return inherited | dict(overrides)


def run(
    folder: Path,
    *args: str,
    stdin: bytes = b"",
    accepted: Container[int] = (0,),
    variables: Mapping[str, str] | None = None,
) -> bytes:
    """Run git and return its output. An exit status that is not `accepted` raises `GitError`."""
    log.debug("git %s (in %s)", shlex.join(args), folder)
    command = ["git", "-C", str(folder), "-c", "core.fsmonitor=false", *args]
    env = environment({**_FIXED_VARIABLES, **(variables or {})})
    try:
        result = subprocess.run(command, input=stdin, capture_output=True, env=env, check=False)
    except FileNotFoundError:
        raise UserError(NOT_INSTALLED_MESSAGE) from None
    if result.returncode not in accepted:
        cause = " ".join(result.stderr.decode(errors="replace").split()).removeprefix("fatal: ")
        raise GitError(folder, cause or f"`git {args[0]}` exited with status {result.returncode}")
    return result.stdout


def try_run(folder: Path, *args: str) -> str | None:
    """Run git and return its output as text without the last line end, or None if the command fails."""
    try:
        return os.fsdecode(run(folder, *args)).removesuffix("\n")
    except GitError:
        return None


def run_and_split(folder: Path, *args: str, stdin: bytes = b"", terminator: str = "\0") -> list[str]:
    """Run git and split its output into records, each of which ends with `terminator`."""
    return os.fsdecode(run(folder, *args, stdin=stdin)).split(terminator)[:-1]


def repository_root(folder: Path) -> Path:
    """Return the root of the working tree that contains a folder. Raise `GitError` if there is none."""
    return Path(run_and_split(folder, "rev-parse", "--show-toplevel", terminator="\n")[0]).resolve()


def common_folder(root: Path) -> Path:
    """Return the git directory that all the worktrees of a repository share."""
    return root / (try_run(root, "rev-parse", "--git-common-dir") or ".git")


def resolve_commit(folder: Path, ref: str) -> str | None:
    """Return the full id of the commit that a ref names, or None if the repository has no such commit."""
    if ref.startswith("-") or "\0" in ref:
        return None
    return try_run(folder, "rev-parse", "--quiet", "--verify", f"{ref}^{{commit}}")


def read_blobs(folder: Path, blob_ids: Sequence[str]) -> list[bytes]:
    """Return the content of each blob, with one call to git."""
    # For each blob, git prints a header line, the content and a line end.
    output = run(folder, "cat-file", "--batch", stdin=_one_per_line(blob_ids))
    contents, position = [], 0
    for _ in blob_ids:
        start = output.index(b"\n", position) + 1
        end = start + _size_in_header(folder, output[position:start])
        contents.append(output[start:end])
        position = end + 1
    return contents


def stream_blobs(folder: Path, blob_ids: Sequence[str]) -> Iterator[bytes]:
    """Yield the content of each blob, with one call to git and one blob in memory at a time."""
    command = ["git", "-C", str(folder), "cat-file", "--batch", "--buffer"]
    with tempfile.TemporaryFile() as requests:
        requests.write(_one_per_line(blob_ids))
        requests.seek(0)
        with subprocess.Popen(
            command,
            stdin=requests,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment(_FIXED_VARIABLES),
        ) as process:
            assert process.stdout
            for blob in blob_ids:
                size = _size_in_header(folder, process.stdout.readline() or blob.encode())
                data = process.stdout.read(size)
                if process.stdout.read(1) != b"\n":
                    raise GitError(folder, f"object {blob} is damaged; run `git fsck`")
                yield data


def blob_sizes(folder: Path, blob_ids: Sequence[str]) -> list[int]:
    """Return the size of each blob in bytes, with one call to git."""
    output = run(folder, "cat-file", "--batch-check", stdin=_one_per_line(blob_ids))
    return [_size_in_header(folder, header) for header in output.splitlines()]


def ids_if_added(folder: Path, paths: Sequence[str]) -> list[str]:
    """Return the blob ids that `git add` would give these files, after line-end conversion and filters."""
    blob_ids: list[str] = []
    for start in range(0, len(paths), _PATHS_PER_CALL):
        blob_ids += run(folder, "hash-object", "--", *paths[start : start + _PATHS_PER_CALL]).decode().split()
    return blob_ids


def blob_id(data: bytes, algorithm: str = "sha1") -> str:
    """Return the id that git gives a blob with this content."""
    return hashlib.new(algorithm, b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


def matches_blob(data: bytes, expected_id: str) -> bool:
    """Return whether `data` is the content of the blob with this id, without calling git."""
    return blob_id(data, "sha1" if len(expected_id) == 40 else "sha256") == expected_id


def _one_per_line(words: Sequence[str]) -> bytes:
    return "".join(f"{word}\n" for word in words).encode()


def _size_in_header(folder: Path, header: bytes) -> int:
    """Return the size in a `cat-file` header, which is either "ID TYPE SIZE" or "ID missing"."""
    words = header.decode().split()
    if len(words) != 3:
        raise GitError(folder, f"object {words[0]} is not in this clone; fetch it")
    return int(words[2])
