"""What an agent left outside its workspace. A replay lacks it, so checks that look there need a new run."""

import os
import posixpath
import re
import time
from collections.abc import Sequence

from skilltrial import limits
from skilltrial.case import Grading
from skilltrial.sandboxes.protocol import Box, Command, Delta

_LIST = """
for folder in /* /var/tmp /dev/shm "$HOME"; do
    [ "$folder" != "$1" ] && [ -w "$folder" ] || continue
    for path in "$folder"/* "$folder"/.[!.]*; do [ -e "$path" ] && printf '%s\\0' "$path"; done
done
exit 0
"""
_SECONDS = 30
_MOST_BYTES = 64 * limits.KB
_PATH = re.compile(rb"/[A-Za-z0-9_./-]+")


def find(box: Box) -> tuple[str, ...] | None:
    """The entries of the folders that the agent could write, or None if they cannot all be listed."""
    listing, deadline = limits.Capture(2 * _MOST_BYTES), time.monotonic() + _SECONDS
    argv = ["/bin/sh", "-c", _LIST, "sh", box.workspace]
    finished = box.run(Command(argv, lambda: deadline - time.monotonic(), stdout=listing.write))
    if finished.status or len(listing.value()) > _MOST_BYTES:
        return None
    paths = listing.value().decode(errors="replace").split("\0")[:-1]
    return tuple(path for path in paths if not f"{box.workspace}/".startswith(f"{path}/"))


def needed(paths: Sequence[str], grading: Grading, delta: Delta) -> bool:
    """Whether the checks, or the agent's own files, which the checks may run, lead to one of the paths."""
    scripts = grading.files.entries
    texts = [(grading.hard_assertion or "").encode(errors="replace"), *(entry.data for entry in scripts)]
    named = {match.decode() for text in texts for match in _PATH.findall(text)}
    emptied = (grading.verifier.place, grading.verifier.rewards) if grading.verifier else ()
    for path in paths:
        if any(place and f"{path}/".startswith(f"{place}/") for place in emptied):
            continue  # no verifier ever finds what was there
        folder = posixpath.dirname(path)
        # A name that stops short may go on with a wildcard or a variable.
        if any(
            f"{n}/".startswith(f"{path}/") or (path.startswith(n) and n.startswith(folder)) for n in named
        ):
            return True
        if any(os.fsencode(path) in e.data or path in (e.link or "") for e in delta.written.entries):
            return True
    return False
