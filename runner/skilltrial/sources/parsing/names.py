"""Make names that are safe to use as file names on every operating system."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping

_MAX_FILENAME_BYTES = 100  # This leaves room for suffixes such as `.results.json`.
_UNSAFE_CHARACTERS = re.compile(r"[^\w.-]+")
_REPEATED_DOTS = re.compile(r"\.{2,}")
_WINDOWS_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def safe_filename(name: str, fallback: str) -> str:
    """Turn any text into a file name. Use `fallback` if nothing of the text is left."""
    slug = _UNSAFE_CHARACTERS.sub("-", unicodedata.normalize("NFC", name))
    slug = _REPEATED_DOTS.sub(".", slug)
    slug = slug.encode()[:_MAX_FILENAME_BYTES].decode(errors="ignore").strip(".-") or fallback
    return f"_{slug}" if _WINDOWS_DEVICE_NAME.fullmatch(slug) else slug


def install_name(name: str) -> str:
    """Turn a skill's name into lower-case ASCII that is valid as a folder name and as a slash command."""
    ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    slug = re.sub(r"[^a-z0-9_-]+", "-", ascii_name.lower())[:64].strip("-_")
    return slug or f"skill-{short_hash(name)}"


def fold_case(name: str) -> str:
    """Return the form in which macOS and Windows compare file names."""
    return unicodedata.normalize("NFC", name).casefold()


def short_hash(text: str) -> str:
    """Return eight hex digits of the text's hash, to tell two equal names apart."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]


def report_keys(names_by_path: Mapping[str, str]) -> dict[str, str]:
    """Map each subject's path to a unique key, with which the names of its report files start.

    The key is the subject's name. If that is taken, it is made from the path, plus a hash if necessary.
    """
    keys = {path: safe_filename(name, "skill") for path, name in names_by_path.items()}
    uses = Counter([*map(fold_case, keys.values()), "index"])  # `index.html` is the leaderboard.
    from_paths = {path: safe_filename(path, key) for path, key in keys.items() if uses[fold_case(key)] > 1}
    uses.update(map(fold_case, from_paths.values()))
    for path, key in from_paths.items():
        keys[path] = key if uses[fold_case(key)] == 1 else f"{key}-{short_hash(path)}"
    return keys
