"""Checks, before any trial is paid for, that an agent will read the instruction file that is under test."""

from collections.abc import Callable, Iterator, Sequence

from skilltrial import agents
from skilltrial.agents import instruction_loading
from skilltrial.agents.protocol import InstructionRules, SubfolderRule
from skilltrial.case import Case, SubjectFiles, Task
from skilltrial.errors import UserError
from skilltrial.sources import relpaths
from skilltrial.sources.files.conventions import is_instruction_file
from skilltrial.sources.subjects.imports import is_only_an_import
from skilltrial_core.records.edits import PartEdit
from skilltrial_core.records.refusals import RefusedCase
from skilltrial_core.text import join_names, name_cases

_MAX_NAMED = 3  # files in one message


def require_agent_reads(instructions: SubjectFiles, agent: str) -> None:
    """Raise `UserError` if the agent reads none of the instruction file's names."""
    rules = agents.traits(agent).instructions
    if instruction_loading.load(instructions, rules).named:
        return
    path = instructions.main_file
    message = f"The {agent} agent does not read {path}, so every arm would be the same."
    if readers := [
        name
        for name in agents.NAMES
        if instruction_loading.load(instructions, agents.traits(name).instructions).named
    ]:
        link = relpaths.join(instruction_loading.folder_of(instructions), rules.usual_name)
        message += f" Choose another --agent ({', '.join(readers)}), or add {link} as a link to the file."
    raise UserError(message)


def case_refusal(instructions: SubjectFiles, case: Case, agent: str) -> RefusedCase | None:
    """Return why the case cannot test the instruction file with this agent, or None if it can."""
    if taken := [path for path in instructions.tree.by_path if case.task.case_fixture.get(path)]:
        cause = (
            f"its fixture has {taken[0]}, which is under test, so the arm without it would have it too; "
            "remove it from the fixture"
        )
        return RefusedCase(case.name, case.origin, cause)
    ignored = why_ignored(instructions, case.task, agent)
    return RefusedCase(case.name, case.origin, ignored) if ignored else None


def why_ignored(instructions: SubjectFiles, task: Task, agent: str) -> str | None:
    """Return which file in the task's workspace makes the agent ignore the instruction file, or None."""
    rules = agents.traits(agent).instructions
    preferred = instruction_loading.preferred_file(instructions, rules, _workspace_test(task, instructions))
    if preferred is None:
        return None
    return (
        f"its workspace has {preferred}, so the {agent} agent does not read {instructions.main_file}; "
        f"use {preferred}, or choose another --agent"
    )


def find_warnings(instructions: SubjectFiles, cases: Sequence[Case], agent: str) -> Iterator[str]:
    """Yield a warning for each way in which the agent treats the instruction file unexpectedly."""
    rules, path = agents.traits(agent).instructions, instructions.main_file
    if not rules.certain:
        if agents.traits(agent).needs_model:
            yield f"It is not known whether your agent reads {path}. Each trial shows whether it did."
        return
    loaded, folder = (
        instruction_loading.load(instructions, rules),
        instruction_loading.folder_of(instructions),
    )
    if loaded.on_demand:
        yield f"The {agent} agent reads {path} only after it has opened a file in {folder}."
    elif folder != "." and rules.subfolders is SubfolderRule.STARTS_THERE:
        yield f"The {agent} agent reads {path} only if it starts in {folder}, so every arm starts there."
    for file in loaded.named:
        if file.truncated:
            yield f"The {agent} agent reads only the first {rules.max_bytes:,} bytes of {file.path}."
    loadable = instruction_loading.load(instructions, InstructionRules()).files
    if unread := sorted({file.path for file in loadable} - {file.path for file in loaded.files}):
        yield f"The {agent} agent does not load {join_names(unread, _MAX_NAMED)} by itself."
    yield from _replacement_warnings(instructions, cases, agent)


def _replacement_warnings(instructions: SubjectFiles, cases: Sequence[Case], agent: str) -> Iterator[str]:
    """Yield a warning for each file that the agent reads only on the arm without the instruction file."""
    rules, folder = agents.traits(agent).instructions, instruction_loading.folder_of(instructions)
    own_paths = instruction_loading.paths_read(folder, rules, instructions.tree.by_path.__contains__)
    own_names = next((names for names in rules.names if relpaths.relative(own_paths[0], folder) in names), ())
    case_names: dict[str, list[str]] = {}
    for case in cases:
        for path in instruction_loading.paths_read(folder, rules, _workspace_test(case.task, instructions)):
            if relpaths.relative(path, folder) not in own_names:
                case_names.setdefault(path, []).append(case.name)
    for path, names in case_names.items():
        yield (
            f"Without {instructions.main_file}, the {agent} agent reads {path} instead. In "
            f"{name_cases(names)}, Efficacy therefore compares these two files."
        )


def unmeasured_edits(previous: SubjectFiles, new: SubjectFiles, agent: str, arm: str) -> Iterator[PartEdit]:
    """Yield an edit for each changed file if the agent sends the same text of it for both versions.

    That is so for an import that the agent does not load, and for an edit past the agent's size limit. It
    is also so for an added or removed name that has text of its own, if the agent does not read that name.
    """
    rules = agents.traits(agent).instructions
    if not rules.certain:
        return
    sent_before, sent_after = (
        {file.path: file.text for file in instruction_loading.load(version, rules).files}
        for version in (previous, new)
    )
    before, after = _regular_files(previous), _regular_files(new)
    not_loaded = f"The {agent} agent does not load that file by itself."
    for path in sorted((before.keys() ^ after.keys()) - sent_before.keys() - sent_after.keys()):
        content = (before | after)[path].decode("utf-8-sig", "replace")
        if is_instruction_file(path) and not is_only_an_import(content):
            yield PartEdit(part=path, arm=arm, reason=not_loaded)
    for path in sorted(before.keys() & after.keys()):
        if before[path] == after[path] or sent_before.get(path) != sent_after.get(path):
            continue
        if path not in sent_after:
            yield PartEdit(part=path, arm=arm, reason=not_loaded)
        elif rules.max_bytes and before[path][rules.max_bytes :] != after[path][rules.max_bytes :]:
            reason = f"The {agent} agent reads only the first {rules.max_bytes:,} bytes of that file."
            yield PartEdit(part=path, arm=arm, reason=reason)


def _regular_files(instructions: SubjectFiles) -> dict[str, bytes]:
    """Map the path of each file that is not a link to its content."""
    return {entry.path: entry.data for entry in instructions.tree.entries if entry.link is None}


def _workspace_test(task: Task, instructions: SubjectFiles) -> Callable[[str], bool]:
    """Return a function that says whether the workspace has a file on the arm without the instructions."""

    def exists(path: str) -> bool:
        if instructions.tree.get(path):
            return False
        checkout = task.environment.checkout
        entry = task.fixture.get(path) or (checkout.read([path]).get(path) if checkout else None)
        return entry is not None and bool(entry.data or entry.link)  # An agent ignores an empty file.

    return exists
