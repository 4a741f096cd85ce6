"""Files in a place where someone else has been: no link is followed, and no mode locks the owner out."""

import contextlib
import os
import stat
from collections.abc import Iterator

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_PASS_THROUGH = _FOLDER | getattr(os, "O_PATH", 0)  # a parent need not be readable


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _status(name: str, parent: int | None = None) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=parent)
    except FileNotFoundError:
        return None


def _unlock(name: str, parent: int, found: os.stat_result) -> None:
    if found.st_uid == os.geteuid() and found.st_mode & 0o700 != 0o700:
        os.chmod(name, stat.S_IMODE(found.st_mode) | 0o700, dir_fd=parent)


@contextlib.contextmanager
def folder(path: str, *, make: bool = True) -> Iterator[int]:
    """An absolute folder, reached through folders alone. With `make`, anything else on the way gives way."""
    fd = os.open("/", _PASS_THROUGH)
    try:
        for name in filter(None, path.split("/")):
            found = _status(name, fd)
            if found and stat.S_ISDIR(found.st_mode):
                _unlock(name, fd, found)
            elif make:
                if found:
                    os.unlink(name, dir_fd=fd)
                os.mkdir(name, dir_fd=fd)
            fd, parent = os.open(name, _PASS_THROUGH, dir_fd=fd), fd
            os.close(parent)
        yield fd
    finally:
        os.close(fd)


def _remove(name: str, parent: int) -> None:
    if found := _status(name, parent):
        if stat.S_ISDIR(found.st_mode):
            _unlock(name, parent, found)
            _empty(name, parent)
            os.rmdir(name, dir_fd=parent)
        else:
            os.unlink(name, dir_fd=parent)


def _empty(name: str, parent: int) -> None:
    """With one descriptor and no recursion, since folders can be nested without end."""
    fd = os.open(name, _FOLDER, dir_fd=parent)
    trail = [(name, os.listdir(fd))]
    try:
        while len(trail) > 1 or trail[0][1]:
            here, left = trail[-1]
            if not left:
                fd, inner = os.open("..", _FOLDER, dir_fd=fd), fd
                os.close(inner)
                os.rmdir(here, dir_fd=fd)
                trail.pop()
            elif (found := _status(child := left.pop(), fd)) and stat.S_ISDIR(found.st_mode):
                _unlock(child, fd, found)
                fd, outer = os.open(child, _FOLDER, dir_fd=fd), fd
                os.close(outer)
                trail.append((child, os.listdir(fd)))
            elif found:
                os.unlink(child, dir_fd=fd)
    finally:
        os.close(fd)


def remove(path: str) -> None:
    above, name = os.path.split(path)
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), folder(above, make=False) as parent:
        _remove(name, parent)


def clean(path: str) -> None:
    """Leave an empty folder at the path, even where its parent cannot be written."""
    with folder(path) as fd:
        _empty(".", fd)


def write(path: str, data: bytes, *, executable: bool, link: str | None, append: bool) -> None:
    above, name = os.path.split(path)
    with folder(above) as parent:
        if not append:
            _remove(name, parent)  # a new file, so that a hard link leads nowhere either
        if link is not None:
            os.symlink(link, name, dir_fd=parent)
            return
        flags = (
            os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK | (os.O_APPEND if append else os.O_CREAT | os.O_EXCL)
        )
        with open(os.open(name, flags, 0o755 if executable else 0o644, dir_fd=parent), "wb") as file:
            file.write(data)


def chunks(path: str, limit: int) -> Iterator[bytes]:
    """The start of a regular file. Raises `OSError` for anything else."""
    found = os.lstat(path)
    if not stat.S_ISREG(found.st_mode):
        raise OSError(f"{path} is not a regular file")
    with opened_up(path, found, 0o400):
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        while limit > 0 and (chunk := os.read(fd, min(limit, 1 << 20))):
            limit -= len(chunk)
            yield chunk
    finally:
        os.close(fd)


@contextlib.contextmanager
def opened_up(path: str, found: os.stat_result, bits: int) -> Iterator[None]:
    """Lend the owner some rights, and put the mode back: a verifier may look at it."""
    locked = found.st_uid == os.geteuid() != 0 and found.st_mode & bits != bits
    if locked:
        os.chmod(path, stat.S_IMODE(found.st_mode) | bits)
    try:
        yield
    finally:
        if locked:
            os.chmod(path, stat.S_IMODE(found.st_mode))


def walk(
    top: str, skip: tuple[str, ...] = (), depth: int = 200
) -> Iterator[tuple[str, os.stat_result | None]]:
    """All below a folder, parents first. A path comes with None if what it holds cannot be seen."""
    try:
        found = os.lstat(top)
        if not stat.S_ISDIR(found.st_mode) or not depth:
            raise NotADirectoryError(top)
        with opened_up(top, found, 0o500):
            for name in sorted(os.listdir(top)):
                if (path := os.path.join(top, name)) not in skip and (child := _status(path)):
                    yield path, child
                    if stat.S_ISDIR(child.st_mode):
                        yield from walk(path, skip, depth - 1)
    except OSError:
        yield top, None


@contextlib.contextmanager
def reachable(path: str, top: str) -> Iterator[None]:
    """Open up, for a while, the locked folders between `top` and a path below it."""
    with contextlib.ExitStack() as stack:
        if not os.path.lexists(path):
            for name in path[len(top) + 1 :].split("/"):
                stack.enter_context(opened_up(top, os.lstat(top), 0o500))
                top = f"{top}/{name}"
        yield
