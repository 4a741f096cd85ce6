"""File operations that are safe in folders that the agent has changed.

They never follow a symbolic link, and they work even where the agent has removed its own permissions.
`adapt.py` must not be edited, so keep the names that it uses: `within`, `remove`, `chunks` and `walk`.
"""

import contextlib
import os
import stat
from collections.abc import Iterator

_LIST_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_TRAVERSE_FLAGS = _LIST_FLAGS | getattr(os, "O_PATH", 0)  # With O_PATH, the folder need not be readable.


def within(path: str, folder: str) -> bool:
    """Return whether the path is the folder or is below it. Only the names are compared."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def make_folder(path: str) -> None:
    """Make a folder and its parents, replacing any file or link that is in the way."""
    with _open_folder(path):
        pass


def make_empty_folder(path: str) -> None:
    """Make a folder, or remove its contents if it exists. That works even if its parent is read-only."""
    with _open_folder(path) as fd:
        _remove_contents(".", fd)


def remove(path: str) -> None:
    """Remove a file, a link or a whole folder, if it exists."""
    folder, name = os.path.split(path)
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), _open_folder(folder, create=False) as fd:
        _remove_entry(name, fd)


def write(
    path: str, data: bytes, *, executable: bool = False, link: str | None = None, append: bool = False
) -> None:
    """Write a file, or a symbolic link to `link`. Unless `append` is set, replace whatever is at the path."""
    folder, name = os.path.split(path)
    with _open_folder(folder) as parent:
        if not append:
            _remove_entry(name, parent)  # Writing into the old file would also change its hard links.
        if link is not None:
            os.symlink(link, name, dir_fd=parent)
            return
        flags = os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        flags |= os.O_APPEND if append else os.O_CREAT | os.O_EXCL
        with open(os.open(name, flags, 0o755 if executable else 0o644, dir_fd=parent), "wb") as file:
            file.write(data)


def chunks(path: str, limit: int) -> Iterator[bytes]:
    """Yield up to `limit` bytes of a regular file, in pieces. Raise `OSError` for any other kind of file."""
    status = os.lstat(path)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(f"{path} is not a regular file")
    with _temporary_permissions(path, status, 0o400):
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        while limit > 0 and (chunk := os.read(fd, min(limit, 1 << 20))):
            limit -= len(chunk)
            yield chunk
    finally:
        os.close(fd)


def walk(
    folder: str, skip: tuple[str, ...] = (), depth: int = 200
) -> Iterator[tuple[str, os.stat_result | None]]:
    """Yield the path and status of everything below a folder, parents first.

    A folder that cannot be listed, or is nested more than `depth` deep, is also yielded with the status None.
    """
    try:
        status = os.lstat(folder)
        if not stat.S_ISDIR(status.st_mode) or not depth:
            raise NotADirectoryError(folder)
        with _temporary_permissions(folder, status, 0o500):
            prefix = folder.rstrip("/")
            for name in sorted(os.listdir(folder)):
                path = f"{prefix}/{name}"
                if path not in skip and (child := _lstat(path)):
                    yield path, child
                    if stat.S_ISDIR(child.st_mode):
                        yield from walk(path, skip, depth - 1)
    except OSError:
        yield folder, None


@contextlib.contextmanager
def temporary_access(path: str, folder: str) -> Iterator[None]:
    """Make the folders between `folder` and a path below it searchable, until the block ends."""
    with contextlib.ExitStack() as stack:
        if not os.path.lexists(path):
            for name in path[len(folder) + 1 :].split("/"):
                stack.enter_context(_temporary_permissions(folder, os.lstat(folder), 0o500))
                folder = f"{folder}/{name}"
        yield


@contextlib.contextmanager
def _temporary_permissions(path: str, status: os.stat_result, bits: int) -> Iterator[None]:
    """Add the owner's permission bits until the block ends. A verifier may check the original mode."""
    user = os.geteuid()
    must_change = user != 0 and status.st_uid == user and status.st_mode & bits != bits
    if must_change:
        os.chmod(path, stat.S_IMODE(status.st_mode) | bits)
    try:
        yield
    finally:
        if must_change:
            os.chmod(path, stat.S_IMODE(status.st_mode))


def _lstat(name: str, parent: int | None = None) -> os.stat_result | None:
    """Return a file's status without following a link, or None if nothing is there."""
    try:
        return os.lstat(name, dir_fd=parent)
    except FileNotFoundError:
        return None


def _restore_owner_access(name: str, parent: int, status: os.stat_result) -> None:
    if status.st_uid == os.geteuid() and status.st_mode & 0o700 != 0o700:
        os.chmod(name, stat.S_IMODE(status.st_mode) | 0o700, dir_fd=parent)


def _change_folder(fd: int, name: str, flags: int) -> int:
    """Open the folder `name` relative to `fd`, close `fd`, and return the new descriptor."""
    new_fd = os.open(name, flags, dir_fd=fd)
    os.close(fd)
    return new_fd


@contextlib.contextmanager
def _open_folder(path: str, *, create: bool = True) -> Iterator[int]:
    """Yield a descriptor of an absolute folder, which is opened one level at a time to avoid links.

    With `create`, make the missing levels, and replace any file or link that is in the way.
    """
    fd = os.open("/", _TRAVERSE_FLAGS)
    try:
        for name in filter(None, path.split("/")):
            status = _lstat(name, fd)
            if status and stat.S_ISDIR(status.st_mode):
                _restore_owner_access(name, fd, status)
            elif create:
                if status:
                    os.unlink(name, dir_fd=fd)
                os.mkdir(name, dir_fd=fd)
            fd = _change_folder(fd, name, _TRAVERSE_FLAGS)
        yield fd
    finally:
        os.close(fd)


def _remove_entry(name: str, parent: int) -> None:
    """Remove a file, a link or a whole folder from the folder that is open as `parent`."""
    status = _lstat(name, parent)
    if status and stat.S_ISDIR(status.st_mode):
        _restore_owner_access(name, parent, status)
        _remove_contents(name, parent)
        os.rmdir(name, dir_fd=parent)
    elif status:
        os.unlink(name, dir_fd=parent)


def _remove_contents(name: str, parent: int) -> None:
    """Remove everything in a folder. It uses one descriptor and no recursion, so any depth works."""
    fd = os.open(name, _LIST_FLAGS, dir_fd=parent)
    stack = [(name, os.listdir(fd))]  # Each folder on the way down, with the entries still to remove.
    try:
        while True:
            folder, remaining = stack[-1]
            if remaining:
                child = remaining.pop()
                status = _lstat(child, fd)
                if status and stat.S_ISDIR(status.st_mode):
                    _restore_owner_access(child, fd, status)
                    fd = _change_folder(fd, child, _LIST_FLAGS)
                    stack.append((child, os.listdir(fd)))
                elif status:
                    os.unlink(child, dir_fd=fd)
            elif len(stack) > 1:
                fd = _change_folder(fd, "..", _LIST_FLAGS)
                os.rmdir(folder, dir_fd=fd)
                stack.pop()
            else:
                return
    finally:
        os.close(fd)
