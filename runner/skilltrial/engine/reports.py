"""The reports folder: each skill's latest bundle, results and pages, its history, and the index."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from attrs import evolve
from filelock import FileLock

from skilltrial import terminal
from skilltrial.errors import UserError
from skilltrial.files import write_atomically
from skilltrial_core import codec, history, leaderboard, render
from skilltrial_core.analyse import analyse
from skilltrial_core.bundle import Bundle
from skilltrial_core.results import Results, Unrun

T = TypeVar("T")

BUNDLE, RESULTS, HISTORY, UNRUN = ".bundle.json", ".results.json", ".history.jsonl", ".unrun.json"


def load(path: Path, cls: type[T]) -> T:
    try:
        return codec.loads(path.read_bytes(), cls)
    except codec.FormatError as error:
        raise UserError(f"{path}: {error}") from None


class Reports:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, key: str, ending: str) -> Path:
        if Path(key).name != key or not key.strip("."):
            raise UserError(f"{key!r} cannot name a report file; the file that holds it is damaged")
        return self.folder / f"{key}{ending}"

    def create(self) -> None:
        """Before a run, so that a folder that cannot be written costs nothing."""
        self.folder.mkdir(parents=True, exist_ok=True)
        # --out may name a folder of the user's, whose own files must not vanish from git.
        if self.folder.name == ".reports" or not any(self.folder.iterdir()):
            write_atomically(self.folder / ".gitignore", "*\n")
        with self._locked():
            pass

    def publish(self, bundle: Bundle, *, remember: bool = True) -> Results:
        """Write one skill's files as one step, and add a whole run to its history."""
        key = bundle.key
        with self._locked():
            bundle = evolve(bundle, history=history.recent(history.parse(self.history_text(key))))
            results = self.write(bundle)
            if remember and not (bundle.partial or bundle.shard):
                self._append(key, history.line(history.entry_of(results)))
        return results

    def write(self, bundle: Bundle) -> Results:
        key = bundle.key
        write_atomically(self.path(key, BUNDLE), codec.dumps(bundle))  # first: the rest follows from it
        results = analyse(bundle)
        write_atomically(self.path(key, RESULTS), codec.dumps(results))
        write_atomically(self.path(key, ".html"), render.report(bundle, results))
        write_atomically(self.path(key, ".md"), render.markdown([results]))
        write_atomically(self.path(key, ".junit.xml"), render.junit([results]))
        self.path(key, UNRUN).unlink(missing_ok=True)
        return results

    def write_unrun(self, unrun: Unrun) -> None:
        write_atomically(self.path(unrun.key, UNRUN), codec.dumps(unrun))

    def write_index(self, results: Sequence[Results], unrun: Sequence[Unrun]) -> Path:
        board = leaderboard.build(results, unrun)
        write_atomically(self.folder / "index.json", codec.dumps(board))
        write_atomically(self.folder / "index.md", render.markdown(results, unrun))
        write_atomically(self.folder / "index.html", render.leaderboard(board))
        return self.folder / "index.html"

    def refresh_index(self, keys: Iterable[str]) -> Path:
        """From the latest files of these skills, so that a run of a few leaves the others on the board."""
        results, unrun = [], []
        with self._locked():
            for key in keys:
                try:
                    if self.path(key, UNRUN).exists():
                        unrun.append(load(self.path(key, UNRUN), Unrun))
                    elif self.path(key, RESULTS).exists():
                        results.append(load(self.path(key, RESULTS), Results))
                except UserError as error:
                    terminal.warn(f"left off the leaderboard: {error}")
            return self.write_index(results, unrun)

    def history_text(self, key: str) -> str:
        path = self.path(key, HISTORY)
        return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""

    def add_history(self, key: str, text: str) -> None:
        """Add the lines of another copy that this one lacks."""
        with self._locked():
            known = {line.strip() for line in self.history_text(key).split("\n")} | {""}
            lines = dict.fromkeys(line.strip() for line in text.split("\n"))
            if missing := [line for line in lines if line not in known]:
                self._append(key, "\n".join(missing) + "\n")

    def keys_at(self, path: str) -> list[str]:
        """The keys under which the skill at `path` was last reported."""
        keys = []
        for file in self.folder.glob(f"*{RESULTS}"):
            with file.open("rb") as stream:  # the path is near the top, and a board may have 1,000 files
                if f'\n  "path": {codec.dumps(path).strip()},'.encode() in stream.read(4096):
                    keys.append(file.name.removesuffix(RESULTS))
        return keys

    def move_history(self, old_keys: Iterable[str], key: str) -> None:
        with self._locked():
            for old in old_keys:
                if self.path(old, HISTORY).exists() and not self.path(key, HISTORY).exists():
                    self.path(old, HISTORY).rename(self.path(key, HISTORY))
                    for ending in (BUNDLE, RESULTS, ".html", ".md", ".junit.xml"):
                        self.path(old, ending).unlink(missing_ok=True)

    def _append(self, key: str, lines: str) -> None:
        with self.path(key, HISTORY).open("ab+") as file:
            torn = file.tell() and file.seek(-1, os.SEEK_END) >= 0 and file.read(1) != b"\n"
            file.write((b"\n" if torn else b"") + lines.encode())

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with FileLock(self.folder / ".lock"):
            yield
