"""Hides from the judge which run had an instruction file. It treats the runs of every arm the same way."""

import posixpath
import re
from collections.abc import Sequence

from attrs import evolve

from skilltrial.case import SubjectFiles
from skilltrial.sources.relpaths import ancestors
from skilltrial.transcripts import ToolCall

# What a tool may print before a line of a file: the file's path, the line's number, or both.
_LINE_PREFIX = re.compile(r"\s*(?:[^\s:]+:)?(?:\d+[\t→:-])?")
# What a listing may print before a path: its mode and size, its status in git, or the lines of a tree.
_LISTING_PREFIX = r"\s*(?:[-ld][-rwxst]{9}.* |[?!]{2} |[|│\s]*(?:[├└]──|[|`]--) )?"
_EXIT_STATUS_LINE = re.compile(r"\AExit code \d+\n|\s*\[exit status \d+\]\s*\Z")


class InstructionBlinder:
    """Finds the names and the text of an instruction file's versions, with its other names and imports."""

    def __init__(self, versions: Sequence[SubjectFiles], task: str) -> None:
        paths = {path for version in versions for path in (version.main_file, *version.tree.by_path)}
        names = sorted({posixpath.basename(path) for path in paths})
        # An import may have a common file name, so it is recognised only by its whole path.
        spellings = sorted(paths | {name for name in names if name.removesuffix(".md").isupper()})
        self.path_pattern = _path_pattern(spellings)
        # A name that the task itself uses is part of the work.
        unmentioned = [path for path in spellings if path.lower() not in task.lower()]
        self.name_pattern = re.compile(_path_pattern(unmentioned)) if unmentioned else None
        self._path = re.compile(self.path_pattern)
        # A line of `ls`, `find`, `tree` or `git status` that lists one of the files or their folders.
        # A folder may exist only because one of the files is in it.
        folders = {posixpath.basename(folder) for path in paths for folder in ancestors(path)} - {".", ""}
        listed = [self.path_pattern, *map(re.escape, names)]
        if unmentioned_folders := sorted(folder for folder in folders if folder.lower() not in task.lower()):
            listed.append(f"{_path_pattern(unmentioned_folders)}[/:]?")
        self._listing = re.compile(rf"{_LISTING_PREFIX}(?:{'|'.join(listed)})(?: -> \S+)?\s*")
        self._not_found = re.compile(rf"\w+: .*{self.path_pattern}.*: No such file or directory")
        self._lines = {
            line.strip()
            for version in versions
            for entry in version.tree.entries
            for line in entry.data.decode("utf-8-sig", "replace").splitlines()
        } - {""}

    def is_path(self, path: str) -> bool:
        """Return whether a path in a tool call is that of one of the files."""
        return bool(self._path.fullmatch(path))

    def without_failure_to_find(self, call: ToolCall) -> ToolCall:
        """Return the call as a success if its last step failed because one of the files is missing."""
        output = _EXIT_STATUS_LINE.sub("", call.output or "")
        if call.ok is False and self._not_found.fullmatch(output.rstrip().rpartition("\n")[2]):
            return evolve(call, output=output, ok=True)
        return call

    def clean_output(self, output: str, tool_input: str) -> str:
        """Return a tool call's output without the lines that list one of the files, or that came from one."""
        opens_file = bool(self._path.search(tool_input))

        def is_hidden(line: str) -> bool:
            if self._listing.fullmatch(line) or self._not_found.fullmatch(line):
                return True
            if not (opens_file or self._path.match(line)):
                return False
            return line.strip() in self._lines or _LINE_PREFIX.sub("", line, count=1).strip() in self._lines

        return "\n".join(line for line in output.split("\n") if not is_hidden(line))


def _path_pattern(paths: Sequence[str]) -> str:
    """Return a regular expression for any of these paths, with whatever folders are written before it."""
    return rf"(?<![\w.~$/-])(?:[\w.~${{}}/-]{{0,300}}/)?(?:{'|'.join(map(re.escape, paths))})(?![\w-]|\.\w)"
