"""Removes the text of mounted skills from a transcript, before any grader or check reads it.

Only an arm with the skill can open the skill's files. If a check could match what such a tool call printed,
the skill would win or lose for its own text, and not for what the agent did. The calls themselves are kept,
and so are the agent's own words and the output of the skill's scripts.
"""

import json
import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from posixpath import basename

from attrs import evolve

from skilltrial import transcripts
from skilltrial.agents.events import Event, as_dict, as_dicts, as_text, content_text
from skilltrial.case import SubjectFiles, Task
from skilltrial.text import is_text
from skilltrial.tree import Entry
from skilltrial_core.records.bundle import Step, StepKind

# The folders in which agents find skills, and the variables that point to them.
_MOUNT_PATTERN = r"(?:skilltrial|\.claude|\.agents|\.codex)/skills\b|SKILL_DIR|CLAUDE_PLUGIN_ROOT"
# What a tool may print before a line of a file: the line's number, or the path with or without the number.
_LINE_PREFIXES = (re.compile(r"\s*\d+(?:[\t→:-]|$)"), re.compile(r"[^\s:]+(?::\d+:|-\d+-|:)"))
_GLOB_OR_RECURSIVE_OPTION = re.compile(r"\*|\s-\w*[rR]")
_SCRIPT_SUFFIXES = (".py", ".sh", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")
_MIN_DISTINCTIVE_BYTES = 40  # the content of a shorter file could appear in an output by chance
_SKILL_LIST_KEYS = ("skills", "slash_commands", "plugins")  # in the first event of Claude Code's stream


def remove_skill_text(steps: Sequence[Step], task: Task, skills: Iterable[SubjectFiles]) -> tuple[Step, ...]:
    """Return the steps without the text of `skills`, of the task's companions and of its plugin's files."""
    if not any(step.kind is StepKind.TOOL_RESULT or transcripts.is_raw_event(step) for step in steps):
        return tuple(steps)
    mounted = _MountedFiles([*skills, *task.companions], task)
    inputs_by_call_id: dict[str, str] = {}
    inputs_without_id: deque[str] = deque()  # Without ids, the results come in the order of their calls.
    cleaned = []
    for step in steps:
        if step.kind is StepKind.TOOL_CALL:
            if step.call:
                inputs_by_call_id[step.call] = step.text
            else:
                inputs_without_id.append(step.text)
        elif step.kind is StepKind.TOOL_RESULT:
            if step.call:
                tool_input = inputs_by_call_id.get(step.call, "")
            else:
                tool_input = inputs_without_id.popleft() if inputs_without_id else ""
            step = evolve(step, text=mounted.remove_from(step.text, tool_input))
        elif transcripts.is_raw_event(step) and step.text.startswith("{"):
            event = _clean_event(json.loads(step.text), mounted, inputs_by_call_id)
            if event is None:
                continue
            step = transcripts.raw_event(event)
        cleaned.append(step)
    return tuple(cleaned)


class _MountedFile:
    """One text file of a mounted skill."""

    def __init__(self, entry: Entry, *, in_workspace: bool) -> None:
        self.path = entry.path
        # A search prints the path of a mounted file with its folder, and that of a workspace file without.
        self.path_in_output = entry.path if in_workspace else f"/{entry.path}"
        self.data = entry.data
        self.is_link = in_workspace and entry.link is not None  # another name of an instruction file
        self._text = entry.data.decode("utf-8-sig", "replace")
        self._is_script = entry.path.endswith(_SCRIPT_SUFFIXES) or self._text.startswith("#!")

    @cached_property
    def lines(self) -> frozenset[str]:
        """Return the file's non-empty lines, without surrounding whitespace."""
        return frozenset(line.strip() for line in self._text.split("\n")) - {""}

    def contains(self, line: str) -> bool:
        """Return whether a line of output could come from this file.

        Part of a line also counts, except in a script, whose source contains the messages that it prints.
        """
        return line in self.lines or (not self._is_script and line in self._text)


class _MountedFiles:
    """The text files of all skills that an arm has mounted, and of its plugin."""

    def __init__(self, skills: Sequence[SubjectFiles], task: Task) -> None:
        trees = [*(skill.tree for skill in skills), task.plugin.files]
        entries = [entry for tree in trees for entry in tree.entries if is_text(entry.data[:8192])]
        in_workspace = {entry for skill in skills for entry in skill.workspace_files.entries}
        self._files = [_MountedFile(entry, in_workspace=entry in in_workspace) for entry in entries]
        # If an output holds the whole content of one of these files, it can only have come from that file.
        fixture_contents = {entry.data for entry in task.fixture.entries}
        self._distinctive_files = [
            file
            for file in self._files
            if len(file.data) >= _MIN_DISTINCTIVE_BYTES and file.data not in fixture_contents
        ]
        skill_folders = [rf"skills/(?:\S*/)?{re.escape(skill.name)}(?![\w-])" for skill in skills]
        # After a `cd` into the skill, a call names a file by its relative path.
        paths = {entry.path for entry in entries} - {entry.path for entry in task.fixture.entries}
        relative_paths = [rf"(?<![\w/-]){re.escape(path)}" for path in sorted(paths) if "/" in path]
        # An instruction file is in the workspace, so a call can name it with or without a folder.
        file_names = {basename(path) for skill in skills for path in skill.workspace_files.by_path}
        relative_paths += [rf"(?<![\w-]){re.escape(name)}" for name in sorted(file_names)]
        self._mounted_path = re.compile("|".join([_MOUNT_PATTERN, *skill_folders, *relative_paths]))

    def remove_from(self, output: str, tool_input: str) -> str:
        """Return a tool call's output without the lines that came from a mounted file.

        If any line is removed, the blank lines and truncation markers are removed too.
        """
        lines = output.split("\n")
        variants_by_line = [_line_variants(line) for line in lines]
        sources = {*self._files_opened(tool_input, output), *self._files_printed_whole(variants_by_line)}
        kept, removed_any = [], False
        for line, variants in zip(lines, variants_by_line, strict=True):
            if any(file.contains(variant) for variant in variants if variant for file in sources):
                removed_any = True
            elif all(variants) and not transcripts.is_cut_mark(line):
                kept.append(line)
        return "\n".join(kept) if removed_any else output

    def _files_opened(self, tool_input: str, output: str) -> list[_MountedFile]:
        """Return the files that a call may have printed from, based on the paths in its input and output."""
        if not self._mounted_path.search(tool_input):
            # A search from elsewhere may still have reached a skill, and then prints the paths of its files.
            lines_with_paths = "\n".join(
                line for line in output.split("\n") if self._mounted_path.search(line)
            )
            return [file for file in self._files if file.path_in_output in lines_with_paths]
        named = [file for file in self._files if basename(file.path) in tool_input]
        if not named or any(file.is_link for file in named):
            return self._files
        # A call that names only scripts runs them, so a `*` or `-r` in it is the script's own argument.
        only_scripts = all(file.path.endswith(_SCRIPT_SUFFIXES) for file in named)
        may_read_others = not only_scripts and _GLOB_OR_RECURSIVE_OPTION.search(tool_input)
        return self._files if may_read_others else named

    def _files_printed_whole(self, variants_by_line: Sequence[Sequence[str]]) -> list[_MountedFile]:
        """Return the files whose lines all appear in an output, however the call reached them."""
        printed = {variant for variants in variants_by_line for variant in variants}
        return [file for file in self._distinctive_files if file.lines and file.lines <= printed]


def _line_variants(line: str) -> list[str]:
    """Return the line as it is, and without each prefix that a tool may have added. All are stripped."""
    variants = [line.strip()]
    for prefix in _LINE_PREFIXES:
        if match := prefix.match(line):
            variants.append(line[match.end() :].strip())
    return variants


def _clean_event(event: Event, mounted: _MountedFiles, inputs_by_call_id: Mapping[str, str]) -> Event | None:
    """Return an event of Claude Code's stream without skill text, or None if it is a loaded skill's text."""
    if event.get("subtype") == "init":
        return event | {key: () for key in _SKILL_LIST_KEYS if key in event}
    if event.get("type") != "user":
        return event
    content = as_dict(event.get("message")).get("content")
    if content_text(content).startswith("Base directory for this skill:"):
        return None
    for block in as_dicts(content):
        if block.get("type") != "tool_result":
            continue
        output = content_text(block.get("content"))
        tool_input = inputs_by_call_id.get(as_text(block.get("tool_use_id")), "")
        cleaned = mounted.remove_from(output, tool_input)
        if cleaned != output:
            block["content"] = cleaned
            event.pop("tool_use_result", None)  # This holds the same output in another form.
    return event
