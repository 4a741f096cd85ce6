"""Combine the prompt, workspace, tools and graders of a `claude plugin eval` case."""

import posixpath
import re
from collections.abc import Sequence

from attrs import evolve

from skilltrial.case import AgentOptions, Case, Environment, Grading, Script, Task
from skilltrial.errors import UserError
from skilltrial.sources.formats.detection import skill_use
from skilltrial.sources.formats.plugin_eval import files, grading, mocks, scaffold, schema, tools, triggering
from skilltrial.sources.formats.plugin_eval.files import NamedGrader, ParsedCase
from skilltrial.sources.formats.protocol import TriggerQuery
from skilltrial.sources.formats.reader import CaseReader, NotACase
from skilltrial.sources.parsing import values
from skilltrial.sources.parsing.models import UnsupportedError
from skilltrial.sources.relpaths import join, parent, relative, within
from skilltrial.tree import Tree
from skilltrial_core.records.refusals import RefusedCase

_SLASH_COMMAND = re.compile(r"/[\w:-]{1,130}(?!\S)")
_DEFAULT_TURNS, _DEFAULT_SECONDS = 10, 300


def read(reader: CaseReader, file: str) -> list[Case]:
    """Read the case that a `prompt.md` or `case.yaml` defines."""
    notes: list[str] = []
    case, graders = _parse_and_select_graders(reader, file, notes)
    case_mocks = mocks.read(reader, parent(file))
    case_grading = grading.build(reader, case, graders, case_mocks)
    return [evolve(_case_without_grading(reader, case, graders, case_mocks, notes), grading=case_grading)]


def count(reader: CaseReader, file: str) -> int:
    """Return 1 if the file defines a case, and 0 if it only tests triggering."""
    try:
        _parse_and_select_graders(reader, file, [])
    except NotACase:
        return 0
    return 1


def refused(reader: CaseReader, file: str) -> list[RefusedCase]:
    """Raise `UnsupportedError` if the case is refused. A file is one case, so the list is always empty."""
    if count(reader, file):
        case, graders = _parse_and_select_graders(reader, file, [])
        case_mocks = mocks.read(reader, parent(file))
        tools.tool_access(case, graders, case_mocks.tools)
        grading.build(reader, case, graders, case_mocks)
        _shared_inputs(reader, file)
    return []


def triggers(reader: CaseReader, file: str) -> list[TriggerQuery]:
    """Return the case's prompt as a trigger query, if a grader requires or forbids loading the skill."""
    raw = files.load(reader, file)
    should_trigger = triggering.should_trigger(raw, reader.aliases)
    if (
        should_trigger is None
        or triggering.starts_with_skill_command(raw, reader.aliases)
        or _SLASH_COMMAND.match(triggering.raw_prompt(raw))
    ):
        return []
    # In a repository with several skills, a grader that accepts any skill says nothing about this one.
    if (
        should_trigger
        and len(reader.skills_by_name()) > 1
        and not triggering.skill_matcher(reader, file, ".")(reader.aliases)
    ):
        return []
    try:
        case = _case_without_grading(reader, _parse(reader, file), (), mocks.read(reader, parent(file)), [])
    except UnsupportedError as error:
        return [TriggerQuery(triggering.raw_prompt(raw), should_trigger, refusal=str(error))]
    return [TriggerQuery(case.task.prompt, should_trigger, case)]


def inputs(reader: CaseReader, file: str) -> list[str]:
    """Return the paths outside its folder that the case reads. A refused case reads none."""
    try:
        return _shared_inputs(reader, file)
    except UnsupportedError:
        return []


def _shared_inputs(reader: CaseReader, file: str) -> list[str]:
    """Return the shared scaffold files and the mock folders that a case uses."""
    name = files.parse(reader, file).context.scaffold_script
    return [
        *(scaffold.shared_paths(reader, file, name) if name else ()),
        *mocks.mock_folders(reader, parent(file)),
    ]


def _parse_and_select_graders(
    reader: CaseReader, file: str, notes: list[str]
) -> tuple[ParsedCase, list[NamedGrader]]:
    """Return the parsed case and the graders that count. Raise `NotACase` if it only tests triggering."""
    if triggering.should_trigger(files.load(reader, file), reader.aliases) is False:
        raise NotACase(
            f"{file}: the case is not run, because it expects the skill not to be loaded; "
            "test it with `skilltrial triggers`"
        )
    case = _parse(reader, file)
    if not (graders := grading.select_graders(reader, case, notes)):
        raise NotACase(
            f"{file}: the case is not run, because none of its graders can be used; {'; '.join(notes)}"
        )
    return case, graders


def _parse(reader: CaseReader, file: str) -> ParsedCase:
    """Parse the case, and refuse it if it needs more of a plugin than this skill."""
    case = files.parse(reader, file)
    prompt = skill_use.without_skill_command(case.prompt, reader.aliases)
    if command := _SLASH_COMMAND.match(prompt):
        raise UnsupportedError(
            file, f"its prompt runs the command {command[0]}, but only the skill is installed"
        )
    for name in case.plugins:
        if reader.skill and not within(reader.skill.path, posixpath.normpath(join(parent(file), name))):
            reason = f"`plugins` names {name}, but only this skill's own plugin can be installed"
            raise UnsupportedError(file, reason, "plugins")
    return evolve(case, prompt=prompt)


def _case_without_grading(
    reader: CaseReader,
    case: ParsedCase,
    graders: Sequence[NamedGrader],
    case_mocks: mocks.CaseMocks,
    notes: list[str],
) -> Case:
    """Return the case with everything that the agent gets, but with no grading."""
    execution, history = case.execution, case.context.history_file
    access = tools.tool_access(case, graders, case_mocks.tools)
    options = AgentOptions(
        access.tools,
        execution.append_system_prompt or "",
        reader.text(values.path_inside(parent(case.file), history, case.file)) if history else "",
        required_by=tools.claude_code_requirement(case, graders),
    )
    task = Task(
        (case.prompt,),
        _added_folders(reader, case),
        Environment(variables=execution.env or (), hosts=access.hosts),
        timeout=execution.timeout_seconds or _DEFAULT_SECONDS,
        max_turns=max(1, int(execution.max_turns or _DEFAULT_TURNS)),
        setup=_setup_script(reader, case),
        servers=case_mocks.servers,
        options=options,
    )
    assumed_permissions = ("network",) if "WebFetch" in access.tools and not access.hosts else ()
    if assumed_permissions:
        notes.append(
            "the case's `allowed_tools` has WebFetch, which the agent gets only with --allow-network"
        )
    if "WebSearch" in (execution.allowed_tools or ()):
        notes.append(
            "the case's `allowed_tools` has WebSearch, which the agent does not get; `claude plugin eval` "
            "does not grant it by default either"
        )
    return Case(case.name, case.file, task, Grading(), tuple(notes), assumed_permissions)


def _setup_script(reader: CaseReader, case: ParsedCase) -> Script | None:
    """Return the case's scaffold script as its set-up, or None if it has none."""
    if not (name := case.context.scaffold_script):
        return None
    graders = (each.grader for each in case.graders)
    baselines = (each.baseline_file for each in graders if isinstance(each, schema.BaselineSpec))
    hidden = [values.path_inside(parent(case.file), each, case.file) for each in baselines]
    script = scaffold.load_script(reader, case.file, name, hidden)
    # The case's variables are only for the agent, so the script gets them empty.
    return evolve(script, variables=tuple((key, "") for key, _ in case.execution.env or ()))


def _added_folders(reader: CaseReader, case: ParsedCase) -> Tree:
    """Return the `add_dirs` as files of the workspace, unless a scaffold script fills the workspace."""
    folder, fixture = parent(case.file), Tree()
    for name in () if case.context.scaffold_script else case.context.add_dirs:
        path = values.path_inside(folder, name, case.file)
        if reader.real_path(path) == reader.real_path(reader.child(folder, "graders") or folder):
            raise UserError(
                f"{case.file}: `add_dirs` names the graders, which the agent must not see; remove it"
            )
        fixture |= reader.tree(path).under(relative(path, folder))
    return fixture
