"""Helpers that tell text from binary data, estimate its tokens, and fit it into a message."""

_BYTES_PER_TOKEN = 4


def is_text(data: bytes) -> bool:
    """Return whether the data is text in some encoding. As in git, a NUL byte marks it as binary."""
    return b"\0" not in data


def is_utf8_text(data: bytes) -> bool:
    """Return whether the data is text that can be decoded as UTF-8 without loss."""
    return is_text(data) and data.decode(errors="ignore").encode() == data


def estimate_tokens(size: int) -> int:
    """Return about how many tokens a text of `size` bytes has."""
    return -(-size // _BYTES_PER_TOKEN)


def one_line(text: str) -> str:
    """Join the lines of a text with spaces, and drop the blank ones."""
    return " ".join(line.strip() for line in text.splitlines() if line.strip())
