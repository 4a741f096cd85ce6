"""Converts data to JSON in pieces, so that no whole copy of a very long string is made."""

import secrets
from collections.abc import Callable, Iterator

_PIECE_CHARS = 64 * 1024


def json_pieces(data: object, to_json: Callable[[object], str]) -> Iterator[bytes]:
    """Yield `to_json(data)` as UTF-8, in pieces.

    Each long string is first replaced by a numbered placeholder, and is then converted a slice at a time.
    """
    placeholder = secrets.token_hex(16)
    long_strings: list[str] = []

    def with_placeholders(value: object) -> object:
        """Return a copy of the value with a placeholder for each long string, and collect those strings."""
        if isinstance(value, dict):
            return {key: with_placeholders(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [with_placeholders(item) for item in value]
        if isinstance(value, str) and len(value) > _PIECE_CHARS:
            long_strings.append(value)
            return f"{placeholder}{len(long_strings) - 1}"
        return value

    start, *others = to_json(with_placeholders(data)).split(placeholder)
    yield start.encode()
    for part in others:
        number, quote, rest = part.partition('"')
        string = long_strings[int(number)]
        for offset in range(0, len(string), _PIECE_CHARS):
            yield to_json(string[offset : offset + _PIECE_CHARS]).strip()[1:-1].encode()
        yield (quote + rest).encode()
