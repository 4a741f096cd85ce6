"""Read text files, and quote or suggest values in error messages."""

import codecs
import difflib
import functools
from collections.abc import Iterable
from pathlib import Path

from skilltrial import limits
from skilltrial.errors import UserError
from skilltrial.text import is_text

# Windows PowerShell saves files as UTF-16 with one of these byte-order marks.
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def read(path: Path, origin: str | None = None) -> str:
    """Read a text file, and return it with LF line ends. Errors call the file `origin`, if that is given."""
    origin = origin or str(path)
    try:
        if not path.is_file() and path.exists():
            raise UserError(f"{origin}: this is not a file; replace it with a text file")
        with path.open("rb") as file:
            return decode(file.read(limits.DOCUMENT_BYTES + 1), origin)
    except OSError as error:
        raise UserError(f"{origin}: {error.strerror}; check the path and its permissions") from None


def decode(data: bytes, origin: str, *, lenient: bool = False) -> str:
    """Decode UTF-8, or UTF-16 with a byte-order mark, and return the text with LF line ends.

    Invalid bytes raise `UserError`. With `lenient` they are replaced instead, which is what agents do.
    """
    if len(data) > limits.DOCUMENT_BYTES:
        raise too_large_error(origin)
    encoding = "utf-16" if data.startswith(_UTF16_MARKS) else "utf-8"
    try:
        text = data.decode(encoding, "replace" if lenient else "strict")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{origin}:{line}: the file is not UTF-8 text; save it as UTF-8") from None
    if "\0" in text and not lenient:
        raise UserError(f"{origin}: the file has NUL bytes, so it is not text; save it as UTF-8")
    return normalize(text)


def too_large_error(origin: str) -> UserError:
    """Return the error for a text file that is over the size limit."""
    megabytes = limits.DOCUMENT_BYTES // limits.MB
    return UserError(f"{origin}: the file is over the limit of {megabytes} MB; shorten it")


def normalize(text: str) -> str:
    """Remove a byte-order mark from the start of a text, and change all its line ends to LF."""
    text = text.lstrip("\ufeff")
    # Searching for one character is much faster than searching for two.
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def to_unix_script(data: bytes) -> bytes:
    """Convert a script so that a Unix shell can run it: no UTF-16, no byte-order mark and no CRLF."""
    if data.startswith(_UTF16_MARKS):
        data = data.decode("utf-16", "replace").encode()
    if not is_text(data):
        return data
    return data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")


def closest_match(word: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    """Return the known word that is most similar to `word` in any letter case, or None if none is close."""
    return _closest_match(word.casefold()[:100], tuple(known), cutoff)


@functools.lru_cache(maxsize=256)  # A collection of evals often has the same unknown key in every file.
def _closest_match(word: str, known: tuple[str, ...], cutoff: float) -> str | None:
    spellings = {name.casefold(): name for name in known}
    matches = difflib.get_close_matches(word, spellings, 1, cutoff)
    return spellings[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str], otherwise: str) -> str:
    """Return "did you mean X?" if a known word is similar to `word`, or else the advice in `otherwise`."""
    match = closest_match(word, known)
    return f"did you mean {match}?" if match else otherwise


def excerpt(value: object, length: int = 60) -> str:
    """Return a value for a message: in quotes, on one line, and cut to at most `length` characters."""
    line = " ".join(str(value).split())
    return f'"{line[:length]}..."' if len(line) > length else f'"{line}"'
