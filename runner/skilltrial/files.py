"""Helpers for writing skilltrial's own files and output folders."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedRandom
from pathlib import Path

from skilltrial.errors import UserError


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write a file so that it is never seen half written, even after a crash. Make its folder if needed."""
    with open_atomically(path) as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)


@contextmanager
def open_atomically(path: Path) -> Iterator[BufferedRandom]:
    """Open a temporary file that replaces `path` if the block ends without an error. Make its folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("w+b") as file:
            yield file
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def prepare_output_folder(folder: Path) -> None:
    """Make the folder, and check that it is writable.

    An empty folder gets a `.gitignore`. A folder that has files does not, because they may be the user's.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if not any(folder.iterdir()):
        write_atomically(folder / ".gitignore", "*\n")
    elif not os.access(folder, os.W_OK | os.X_OK):
        raise UserError(
            f"{folder}: this folder cannot be written. Change its permissions, or use another one."
        )
