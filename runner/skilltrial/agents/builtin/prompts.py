"""The builtin agent's prompts. They are the same in every trial of an arm, so the API can cache them."""

from collections.abc import Sequence

from skilltrial import limits
from skilltrial.agents import skill_text
from skilltrial.agents.protocol import AgentInput, InstructionRules, SubfolderRule
from skilltrial.case import SubjectFiles
from skilltrial.sandboxes.protocol import Sandbox
from skilltrial.text import is_text
from skilltrial.tree import Entry, Tree
from skilltrial_core.text import plural

ROLE = (
    "You are a software agent. Do the user's task in the workspace, with your tools. Nobody can answer "
    "questions while you work. Your last message is your answer, so put all that the user needs in it."
)
SMALL_ROLE = "You are a helpful assistant. Do the user's task, and answer briefly."
# This heading uses no XML tags, because a small model copies tags into its answer.
SKILL_HEADING = "Follow these instructions ({name}):"
CONTINUE = (
    "Your reply was cut off, and no tool call in it was run. Go on from where it stopped, in smaller steps."
)
SKILL_LIST_INTRO = "These skills are installed. If one suits the task, read its file first and follow it."
INSTRUCTION_RULES = InstructionRules(subfolders=SubfolderRule.ALWAYS, certain=True)

# How much of the fixture a small model is shown. It reads about 80 tokens a second and has a small context.
SHOWN_BYTES = 4 * limits.KB
SHOWN_FILES = 8


def system_prompt(sandbox: Sandbox, agent_input: AgentInput) -> str:
    """Return the system prompt, with a list of the skills that may be loaded and the forced skill's body."""
    parts = [ROLE, f"The workspace is {sandbox.workspace}.", *_project_instructions(agent_input)]
    optional_skills = list(agent_input.task.companions)
    if agent_input.skill and not agent_input.force:
        optional_skills.append(agent_input.skill)
    if listing := skill_list(sandbox, optional_skills):
        parts.append(listing)
    if skill := agent_input.forced_skill:
        parts.append(_skill_instructions(skill, sandbox.skill_dir(skill.name)))
    return "\n\n".join(parts)


def small_system_prompt(agent_input: AgentInput) -> str:
    """Return the system prompt for a model without tools.

    It holds the body of each companion skill too, because such a model cannot open files.
    """
    skills = [skill for skill in (*agent_input.task.companions, agent_input.forced_skill) if skill]
    parts = [SMALL_ROLE, *_project_instructions(agent_input)]
    return "\n\n".join([*parts, *(_skill_instructions(skill, None) for skill in skills)])


def _project_instructions(agent_input: AgentInput) -> list[str]:
    """Return the text of the instruction file and of each of its imports, under a heading with its path."""
    if agent_input.instructions is None:
        return []
    from skilltrial.agents import instruction_loading

    files = instruction_loading.load(agent_input.instructions, INSTRUCTION_RULES).files
    return [f"{SKILL_HEADING.format(name=file.path)}\n\n{file.text.strip()}" for file in files]


def skill_list(sandbox: Sandbox, skills: Sequence[SubjectFiles]) -> str:
    """Return the text that lists the skills which the model may load, or "" if there are none."""
    lines = []
    for skill in skills:
        parsed = skill_text.read(skill)
        if str(parsed.meta.get("disable-model-invocation")).lower() != "true":
            description = " ".join(parsed.description.split())
            path = f"{sandbox.skill_dir(skill.name)}/{skill.main_file}"
            lines.append(f"- {skill.name}: {description} (file: {path})")
    return "\n".join([SKILL_LIST_INTRO, *lines]) if lines else ""


def with_files(prompt: str, fixture: Tree) -> str:
    """Put as many of the fixture's text files as fit before the prompt. Those that it names come first."""
    files = [entry for entry in fixture.entries if not entry.path.startswith(".git/")]
    text_files = [entry for entry in files if entry.link is None and is_text(entry.data)]
    shown = sorted(text_files, key=lambda entry: entry.path.rpartition("/")[2] not in prompt)[:SHOWN_FILES]
    size_limits = _size_limits(shown)
    parts = [f"File {entry.path}:\n```\n{_file_text(entry, size_limits[entry.path])}\n```" for entry in shown]
    if left_out := len(files) - len(shown):
        parts.append(f"[... {plural(left_out, 'more file')} not shown ...]")
    return "\n\n".join([*parts, prompt])


def _size_limits(files: Sequence[Entry]) -> dict[str, int]:
    """Divide SHOWN_BYTES equally among the files. Bytes that a short file does not need go to longer ones."""
    size_limits, bytes_left = {}, SHOWN_BYTES
    for index, entry in enumerate(sorted(files, key=lambda entry: len(entry.data))):
        size_limits[entry.path] = bytes_left // (len(files) - index)
        bytes_left -= min(len(entry.data), size_limits[entry.path])
    return size_limits


def _file_text(entry: Entry, limit: int) -> str:
    """Return a file's text with Unix line ends, shortened to `limit` bytes."""
    buffer = limits.TruncatingBuffer(limit)
    buffer.write(entry.data)
    return buffer.text().replace("\r\n", "\n").removeprefix("\ufeff").rstrip()


def _skill_instructions(skill: SubjectFiles, folder: str | None) -> str:
    """Return the skill's body under its heading. `folder` is None for a model that cannot open files."""
    heading = SKILL_HEADING.format(name=skill.name)
    body = skill_text.read(skill).body.strip()
    if not folder:
        return f"{heading}\n\n{body}"
    return f"{heading}\n\nTheir files are in {folder}.\n\n{body.replace('${CLAUDE_SKILL_DIR}', folder)}"
