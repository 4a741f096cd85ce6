"""Parse a session file of Claude Code: the user's prompts, and the files as the agent first saw them.

The format is not documented. It is JSON Lines, and rows of an unknown type are ignored.
"""

import base64
import binascii
import codecs
import json
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attrs import Factory, define, frozen

from skilltrial import limits
from skilltrial.errors import UserError

# The start of a user message that Claude Code wrote itself.
_GENERATED_MESSAGE = re.compile(
    r"\[Request interrupted|<(?:local-command-|bash-(?:input|stdout|stderr)|task-notification|user-memory)"
)
# Context that Claude Code or an editor added to what the user typed.
_ADDED_CONTEXT = re.compile(r"<(system-reminder|ide_\w+)>.*?</\1>", re.DOTALL)
_SLASH_COMMAND = re.compile(
    r"<command-name>/?(.*?)</command-name>(?:.*?<command-args>(.*)</command-args>)?", re.DOTALL
)
# The arguments of shell commands that may write a file, and of those that print one.
_WRITE_ARGUMENTS = re.compile(r"(?:>|\b(?:tee|touch|mv|cp|sed +-\w*i|perl +-\w*i)\b)([^|;&\n]*)")
_PRINT_ARGUMENTS = re.compile(r"(?:^|[;&\n]) *(?:cat|head|tail|sed -n)\b([^|;&<>\n]*)")
_FILE_NAME = re.compile(r"[\w./-]*\w\.[A-Za-z]\w*")
_MAX_PICTURE_BYTES = 10 * limits.MB  # for all pictures and PDFs together, since the case will be committed

OUTSIDE_FOLDER = "it is outside the session's folder"


@define
class RecordedSession:
    """The parts of a session that a case can be made from."""

    folder: str = ""  # the working directory in which the session began
    prompts: list[str] = Factory(list)
    files: dict[str, bytes] = Factory(dict)  # original contents, by absolute path
    missing: dict[str, str] = Factory(dict)  # files that the agent used, with why their content is not kept
    notes: list[str] = Factory(list)  # sentences on what else was left out


def read(path: Path) -> RecordedSession:
    """Parse a session file. Raise `UserError` if it is not one, or has no prompt."""
    parser = _SessionParser()
    for number, row in _read_rows(path, parser.session.notes):
        try:
            parser.add_row(row)
        except (AttributeError, TypeError, KeyError, binascii.Error):
            raise UserError(
                f"{path}:{number}: this line is not in Claude Code's session format. Remove the line."
            ) from None
    if not parser.session.prompts:
        raise UserError(
            f"{path}: this file holds no prompt. Give a session from ~/.claude/projects/PROJECT/*.jsonl."
        )
    return parser.session


def _read_rows(path: Path, notes: list[str]) -> Iterator[tuple[int, Any]]:
    """Yield each line's number and its JSON value. Only one line is in memory at a time."""
    with path.open("rb") as start:
        is_utf16 = start.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    with path.open(encoding="utf-16" if is_utf16 else "utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if not line.isspace():
                    yield number, json.loads(line)
            except (ValueError, RecursionError):
                is_last_line = all(map(str.isspace, lines))
                if number == 1 or not is_last_line:
                    raise UserError(
                        f"{path}:{number}: this line is not JSON. Give a session of Claude Code, which has "
                        "one JSON object on each line."
                    ) from None
                notes.append("The session's last line is cut off, and was not read.")


@frozen
class _SlashCommand:
    """A slash command that the user typed. `parent` is the id of the row before it."""

    name: str
    arguments: str
    parent: str | None


class _SessionParser:
    """Builds a `RecordedSession` from the rows of a session file, which are added in order."""

    def __init__(self) -> None:
        self.session = RecordedSession()
        self._working_directory = ""
        self._file_of_call: dict[str, str | None] = {}  # the file that each tool call names, by the call's id
        self._bytes_left = {"text": limits.FIXTURE_BYTES - _MAX_PICTURE_BYTES, "pictures": _MAX_PICTURE_BYTES}
        self._final_paths: set[str] = set()  # Later rows add nothing to these files' original content.
        self._lines_seen: dict[str, dict[int, str]] = {}  # of files that were read in parts, by line number
        self._names_written: set[str] = set()  # the names of files that a shell command may have written
        self._prompt_parents: list[str | None] = []  # for each prompt, the id of the row before it
        self._pending_command: _SlashCommand | None = None

    def add_row(self, row: dict[str, Any]) -> None:
        """Record what one row says about the prompts and the files."""
        self._working_directory = (row.get("cwd") or self._working_directory).replace("\\", "/")
        self.session.folder = self.session.folder or self._working_directory
        kind, attachment = row.get("type"), row.get("attachment") or {}
        if attachment.get("type") == "file":  # The user named the file with @.
            self._add_file_result(attachment["filename"], attachment["content"])
        elif attachment.get("type") == "queued_command" and attachment.get("commandMode") == "prompt":
            self._add_user_message(_as_blocks(attachment["prompt"]), parent=None)
        if kind not in ("user", "assistant"):
            return
        blocks = _as_blocks(row["message"]["content"])
        if kind == "assistant":
            self._add_assistant_message(blocks)
        elif results := [block for block in blocks if block["type"] == "tool_result"]:
            name, result = self._file_of_call.get(results[0]["tool_use_id"]), row.get("toolUseResult")
            if name and not results[0].get("is_error"):
                self._add_file_result(name, result if isinstance(result, dict) else {})
        elif not any(map(row.get, ("isMeta", "isSidechain", "isCompactSummary"))):
            self._add_user_message(blocks, parent=row.get("parentUuid"))

    def _add_user_message(self, blocks: list[dict[str, Any]], parent: str | None) -> None:
        """Record what the user typed as a prompt, without the text that Claude Code added."""
        text = "\n\n".join(block["text"] for block in blocks if block["type"] == "text")
        typed = _ADDED_CONTEXT.sub("", text).strip()
        self._pending_command = None
        if any(block["type"] != "text" for block in blocks):
            self._note("A picture or document that was pasted into a prompt is left out.")
        if typed.startswith("<command-") and (command := _SLASH_COMMAND.search(typed)):
            # A command is a prompt only if the model answers it. It does not answer /model or /clear.
            self._pending_command = _SlashCommand(command[1], (command[2] or "").strip(), parent)
        elif typed and not _GENERATED_MESSAGE.match(typed):
            self._add_prompt(typed, parent)

    def _add_prompt(self, prompt: str, parent: str | None) -> None:
        """Add a prompt. If the user went back to edit an earlier one, drop that one and all after it."""
        if parent and parent in self._prompt_parents:
            index = self._prompt_parents.index(parent)
            del self._prompt_parents[index:]
            del self.session.prompts[index:]
        self._prompt_parents.append(parent)
        self.session.prompts.append(prompt)

    def _add_assistant_message(self, blocks: list[dict[str, Any]]) -> None:
        """Record a reply's tool calls, and the prompt of the slash command that it answers."""
        if command := self._pending_command:
            self._pending_command = None
            self._note(f"/{command.name} is left out of the prompts, because every arm gets the same prompt.")
            if command.arguments or not self.session.prompts:
                self._add_prompt(command.arguments or "Say here what the command was to do.", command.parent)
        for block in blocks:
            if block["type"] != "tool_use":
                continue
            arguments = block["input"]
            self._file_of_call[block["id"]] = arguments.get("file_path") or arguments.get("notebook_path")
            if block["name"] in ("Agent", "Task"):
                self._note("The session used a subagent. The files that only the subagent read are left out.")
            elif block["name"] == "Bash":
                self._add_shell_command(arguments.get("command", ""))

    def _add_shell_command(self, command: str) -> None:
        """Note the files that a shell command prints or may write. Its output is not used."""
        self._note(
            "The agent also ran shell commands. Files that only those commands used are missing from the "
            "fixture, and a file in the fixture may already have their changes."
        )
        for name in _FILE_NAME.findall(" ".join(_PRINT_ARGUMENTS.findall(command))):
            path = self._absolute_path(name)
            if path not in self._final_paths and posixpath.basename(name) not in self._names_written:
                self.session.missing.setdefault(path, "the agent read it only through a shell command")
        written = re.findall(r"[\w./-]+", " ".join(_WRITE_ARGUMENTS.findall(command)))
        self._names_written.update(map(posixpath.basename, written))

    def _add_file_result(self, name: str, result: dict[str, Any]) -> None:
        """Take a file's original content from the result of a tool that read, edited or created it."""
        path = self._absolute_path(name)
        if path in self._final_paths:
            return
        if result.get("type") == "create":  # The agent made the file, so it is not part of the fixture.
            self._final_paths.add(path)
            return
        file = result.get("file") or {}
        original = result.get("originalFile", result.get("original_file"))
        if not path.startswith(f"{self.session.folder.rstrip('/')}/"):
            self._leave_out(path, OUTSIDE_FOLDER)
        elif posixpath.basename(path) in self._names_written:
            self._leave_out(path, "a command wrote it before the agent read it")
        elif isinstance(original, str):
            self._keep(path, original.encode(errors="replace"), "text")
        elif "structuredPatch" in result:
            self._leave_out(path, "it was edited, and the session does not hold its original content")
        elif "base64" in file:
            self._keep(path, base64.b64decode(file["base64"]), "pictures")
        elif "content" in file:
            self._add_lines(path, file)
        else:
            self.session.missing.setdefault(path, "the session does not hold its content")

    def _add_lines(self, path: str, file: dict[str, Any]) -> None:
        """Collect the lines that one read returned, and keep the file once all of its lines are known."""
        lines = self._lines_seen.setdefault(path, {})
        lines.update(enumerate(file["content"].split("\n"), file.get("startLine") or 1))
        numbers = range(1, file.get("totalLines", len(lines)) + 1)
        if all(number in lines for number in numbers):
            self._keep(path, "\n".join(lines[number] for number in numbers).encode(errors="replace"), "text")
        else:
            self.session.missing[path] = "the session holds only a part of it"

    def _keep(self, path: str, content: bytes, kind: str) -> None:
        """Record a file's content, if it fits in the size limit for its kind ("text" or "pictures")."""
        if len(content) > self._bytes_left[kind]:
            files = "text files" if kind == "text" else kind
            self._leave_out(
                path, f"it would put the case's {files} over the size limit; add it if it is needed"
            )
            return
        self._mark_final(path)
        self._bytes_left[kind] -= len(content)
        self.session.files[path] = content
        self.session.missing.pop(path, None)

    def _leave_out(self, path: str, reason: str) -> None:
        self._mark_final(path)
        self.session.missing[path] = reason

    def _mark_final(self, path: str) -> None:
        self._final_paths.add(path)
        self._lines_seen.pop(path, None)

    def _absolute_path(self, name: str) -> str:
        name = name.replace("\\", "/")
        has_drive_letter = re.match("[A-Za-z]:/", name)
        return posixpath.normpath(name if has_drive_letter else posixpath.join(self._working_directory, name))

    def _note(self, note: str) -> None:
        if note not in self.session.notes:
            self.session.notes.append(note)


def _as_blocks(content: Any) -> list[dict[str, Any]]:
    """Return a message's content as a list of blocks. Claude Code writes plain text as a bare string."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
