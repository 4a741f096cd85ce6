"""Combine a Harbor task's prompt, container and tests into a case."""

import posixpath
import re

from attrs import evolve

from skilltrial.case import SKILL_FILE, Case, SubjectFiles, Task
from skilltrial.errors import UserError
from skilltrial.mcp_servers import AnyMcpServer
from skilltrial.sources.formats.harbor import environment, grading
from skilltrial.sources.formats.harbor.schema import TaskConfig
from skilltrial.sources.formats.mcp import server_table
from skilltrial.sources.formats.reader import CaseReader
from skilltrial.sources.parsing import frontmatter, models, structured
from skilltrial.sources.parsing.models import UnsupportedError
from skilltrial.sources.parsing.names import install_name
from skilltrial.sources.relpaths import join, parent
from skilltrial_core.records.refusals import RefusedCase

_CANARY = re.compile(r"\A(?:[ \t]*(?:<!--(?=.*-->)|#).*canary.*(?:\n|\Z))+", re.IGNORECASE)
_HEADING = r"##[ \t]+(prompt|(?:role|scene):[\w.-]+|user-persona)[ \t]*$"


def refused(reader: CaseReader, file: str) -> list[RefusedCase]:
    """Raise `UnsupportedError` if the task is refused. A task is one case, so the list is always empty."""
    _mcp_servers(file, _parse(reader, file)[0])
    return []


def read(reader: CaseReader, file: str) -> list[Case]:
    """Read a task's folder as one case."""
    config, prompt = _parse(reader, file)
    notes = [] if prompt else ["the task's instruction is empty, so the agent is asked nothing"]
    container, fixture = environment.read(reader, file, config, notes)
    task_grading = grading.read(reader, file, config)
    container, verifier, assumed_permissions = environment.with_privileges(
        container, task_grading.verifier, config, notes
    )
    if task_grading.rubric:
        container = environment.with_judged_folder(container, config.tests.judge.input_dir, file)
    task = Task(
        ("\n\n".join(filter(None, (config.agent.prompt_prefix, prompt))),),
        fixture,
        container,
        _load_companions(reader, file),
        timeout=config.agent.timeout_sec,
        setup=environment.setup_script(config),
        servers=_mcp_servers(file, config),
    )
    name = posixpath.basename(parent(file)) if parent(file) != "." else reader.disk.root.name
    return [
        Case(name, file, task, evolve(task_grading, verifier=verifier), tuple(notes), assumed_permissions)
    ]


def companions(reader: CaseReader, file: str) -> list[str]:
    """Return the task's other skills, if they are in the same folder as the skill under test."""
    skills_folder = reader.skill and parent(reader.skill.path)
    return [path for path in _sibling_skills(reader, file) if parent(path) == skills_folder]


def _parse(reader: CaseReader, file: str) -> tuple[TaskConfig, str]:
    """Return a task's settings and prompt without reading fixtures. This may raise `UnsupportedError`."""
    folder, body, config = parent(file), None, TaskConfig()
    settings = reader.child(folder, "task.toml")
    if file.lower().endswith("task.md"):
        parts = frontmatter.split(reader.text(file))
        body = parts.body
        if parts.head is not None:
            settings, config = (
                None,
                models.parse(TaskConfig, frontmatter.load_strict(parts, file) or {}, file),
            )
    if settings:
        config = models.parse(TaskConfig, structured.load_toml(reader.text(settings), settings), settings)
    environment.refuse_unsupported(reader, file, config)
    grading.refuse_unsupported(reader, file)
    prompt = _read_instruction(reader, folder) if body is None else _prompt_section(reader, file, body)
    return config, _CANARY.sub("", prompt.lstrip("\n")).strip()


def _read_instruction(reader: CaseReader, folder: str) -> str:
    """Return the text of a task's `instruction.md`."""
    file = reader.child(folder, "instruction.md")
    if file is None:
        raise UserError(f"{folder}: the task has no instruction.md; add that file with the agent's prompt")
    return reader.text(file)


def _prompt_section(reader: CaseReader, file: str, body: str) -> str:
    """Return the prompt in the body of a `task.md`. Refuse a task with roles, scenes or a user persona."""
    preamble, *rest = re.split(f"(?im)^{_HEADING}", body)
    for number, title in enumerate(rest[::2]):
        if title.lower() != "prompt" or number:
            reason = f"it has the section `## {title}`, but skilltrial gives only one prompt to one agent"
            raise UnsupportedError(file, reason, f"## {title}")
    prompts = reader.child(parent(file), "prompts")
    for name in reader.names(prompts) if prompts and reader.is_folder(prompts) else ():
        if name.startswith(("role.", "scene.", "user-persona.")):
            raise UnsupportedError(join(prompts or "", name), "skilltrial gives only one prompt to one agent")
    return re.sub(rf"(?im)^\\(?={_HEADING})", "", rest[1] if rest else preamble)


def _mcp_servers(file: str, config: TaskConfig) -> tuple[AnyMcpServer, ...]:
    """Return a task's MCP servers. Refuse the task if one of them cannot start in the sandbox."""
    key, table = "environment.mcp_servers", {}
    for index, server in enumerate(config.container.mcp_servers):
        settings = {"command": server.command, "args": list(server.args), "env": dict(server.env)}
        table[server.name] = models.parse(server_table.ImportedServer, settings, file, f"{key}[{index}]")
    return tuple(server_table.imported_endpoints(table, file, key))


def _sibling_skills(reader: CaseReader, file: str) -> list[str]:
    """Return the other skills in a task's `environment/skills`, if the skill under test is there too.

    Such a task was written for all of its skills together.
    """
    folder = reader.child(parent(file), "environment")
    skills_folder = folder and reader.child(folder, "skills")
    if not skills_folder:
        return []
    names = [
        name for name in reader.names(skills_folder) if reader.child(join(skills_folder, name), SKILL_FILE)
    ]
    if reader.aliases.isdisjoint(names):
        return []
    return [join(skills_folder, name) for name in names if name not in reader.aliases]


def _load_companions(reader: CaseReader, file: str) -> tuple[SubjectFiles, ...]:
    """Load the task's other skills, which are installed on every arm."""
    if paths := companions(reader, file):
        return tuple(reader.load_companion(path, file) for path in paths)
    return tuple(
        SubjectFiles(install_name(posixpath.basename(path)), reader.tree(path), SKILL_FILE)
        for path in _sibling_skills(reader, file)
    )
