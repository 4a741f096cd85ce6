"""Tell the files that skilltrial wrote from the user's own, so that no command replaces one of the user's.

A file is recognised by how it begins. That also works for the files of earlier releases, and for a folder
that was copied or restored from a cache.
"""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from skilltrial.errors import UserError

# The first line of a patch that `improve` writes. `git apply` skips it.
IMPROVE_PATCH_HEADER = "An edit that `skilltrial improve` tested. Apply it at the repository's root.\n"

_HEAD_BYTES = 64 * 1024
_JSON_STRING = r'"(?:[^"\\]|\\.)*"'
_FORMAT_KEY = r'\{\s*"format": ?\d+,\s*'
_SKILL_KEYS = rf'"skill": ?{_JSON_STRING},\s*"path": ?{_JSON_STRING},\s*'

_BUNDLE_START = re.compile(rf'{_FORMAT_KEY}{_SKILL_KEYS}"key": ?{_JSON_STRING},\s*"started_at":')
_EVAL_START = re.compile(rf'{_FORMAT_KEY}"id": ?{_JSON_STRING},\s*"skill":')
_HISTORY_LINE_START = re.compile(rf'{_FORMAT_KEY}"started_at":')
_REPORT_START = re.compile(
    "|".join(
        (
            rf"{_FORMAT_KEY}{_SKILL_KEYS}",  # a bundle, results, a calibration, triggers, or an answer
            _EVAL_START.pattern,
            rf'{_FORMAT_KEY}"rows": ?\[\s*(\]|\{{\s*"skill":)',  # the leaderboard
            rf'{_FORMAT_KEY}"boards":',  # the ranking
            rf'{_FORMAT_KEY}("commit": ?{_JSON_STRING},\s*"base"|"plan"):',  # a CI plan, or a job's stamp
            rf'\{{\s*{_SKILL_KEYS}"key": ?{_JSON_STRING},\s*"reason":',  # a skill that could not be run
            r"<!doctype html>.*<title>[^<]* · skilltrial</title>.*<p class=\"brand\">skilltrial</p>",
            r"## skilltrial\s+(No skill was run\.\s*\Z|.*\n\| (Skill|Name) \| (Does it help\?|Efficacy) \|)",
            re.escape(IMPROVE_PATCH_HEADER),
            r'<\?xml [^>]*>\s*<testsuites name="skilltrial"',
        )
    ),
    re.DOTALL,
)


def is_written_by_skilltrial(path: Path) -> bool:
    """Return whether the path is a file that skilltrial wrote."""
    if not path.is_file():
        return False
    # A history is only appended to, so it may be a link. Its first line may be damaged, so any line counts.
    if path.name.endswith(".history.jsonl"):
        return bool(_HISTORY_LINE_START.search(_read_head(path)))
    if path.is_symlink():
        return False
    if path.name.endswith(".ablate.patch"):
        return _is_ablate_patch(path)
    return bool(_REPORT_START.match(_read_head(path)))


def holds_measurements(path: Path) -> bool:
    """Return whether the path is a bundle, an eval or a history, which `render` could not make again."""
    starts = (_BUNDLE_START, _EVAL_START, _HISTORY_LINE_START)
    return path.is_file() and any(start.match(_read_head(path)) for start in starts)


def is_writable(path: Path) -> bool:
    """Return whether writing to the path would lose nothing of the user's."""
    is_empty = path.is_file() and not path.is_symlink() and not path.stat().st_size
    return not os.path.lexists(path) or is_empty or is_written_by_skilltrial(path)


def require_writable(paths: Iterable[Path], option: str = "--out") -> None:
    """Raise `UserError` if writing to one of the paths would replace a file of the user's.

    `option` is the command-line option with which the user can choose another place.
    """
    user_files = [path for path in paths if not is_writable(path)]
    if not user_files:
        return
    first, *others = user_files
    message = (
        f"{first}: skilltrial did not write this file and will not replace it. "
        f"Move it, or give {option} another path."
    )
    if others:
        message += f" The same applies to {', '.join(path.name for path in others[:5])}."
    raise UserError(message)


def _read_head(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES).decode("utf-8-sig", errors="replace")


def _is_ablate_patch(path: Path) -> bool:
    """Return whether the patch equals the copy in the result of `ablate` beside it.

    A patch has no header by which skilltrial could recognise it.
    """
    try:
        result = json.loads(path.with_suffix(".json").read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(result, dict) and result.get("patch") == path.read_bytes().decode(errors="replace")
