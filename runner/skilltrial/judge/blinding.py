"""Hide from the judge which run had the skill.

This hides the skill's name, its folder and the tool calls that load it. It never removes the agent's work.
For an instruction file, it hides the file's names, the calls that only read it, and its text in their output.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from attrs import evolve

from skilltrial.case import SubjectFiles
from skilltrial.transcripts import ToolCall

# The placeholders that replace a skill's name and its folder.
NAME, FOLDER = "[name]", "[folder]"

_QUOTE = r"[`'\"*\u2018\u2019\u201c\u201d]{0,3}"
_PATH_START = r"(?<![\w.~$/-])(?:[\w.~${}/-]{0,300}/)?"
# Verbs such as "used", "following" and "loaded", which come before a mention of a skill.
_USING = (
    r"(?:us(?:e[sd]?|ing)|follow(?:s|ed|ing)?|per|according to|r[au]n(?:s|ning)?|via|read(?:s|ing)?"
    r"|(?:invok|activat)(?:e[sd]?|ing)|(?:load|launch|trigger|consult)(?:s|ed|ing)?|appl(?:y|ie[sd]|ying))"
)
# "The skill" without a name, in phrases where it cannot mean a person's ability.
_UNNAMED_SKILL = re.compile(
    rf"(?P<keep>\b{_USING} )(?:the|this|my|a|your) (?:\w+ed )?skill\b(?! (?:of|to|in|level|set|tree)\b)"
    r"|\b(?:the|this) skill(?=['\u2019]s\b| (?:says|said|instruct|tell|told|recommend|suggest|specifie"
    r"|file|requires me|guid|director|folder|(?:is|was) (?:loaded|used|invoked|triggered)))",
    re.I,
)
# The folder in which an agent keeps all its skills.
_SKILLS_FOLDER = re.compile(rf"{_PATH_START}(?:skilltrial|\.claude|\.agents|\.codex)/skills/?(?![\w/-])")
# One command of a shell script, with its pipes and the separator that ends it.
_COMMAND = re.compile(r"""(?:'[^'\n]*'|"[^"\n]*"|\\\n|(?!&&|\|\|)[^;\n])*+(?:&&|\|\||[;\n]|\Z)""")
# A program that only prints a file or lists a folder, with its options.
_VIEWER = r"""(?:cat|sed|head|tail|nl|less|ls)(?: +['"]?(?:-[a-hj-zA-Z\d]+|\d[\d,$]*p?)['"]?)*"""
_REST_OF_VIEWER = rf"(?: +2>\S+)?(?: *\| *{_VIEWER})*[\s&|;]*"  # what may follow the path that it is given
_CD_OR_NOTHING = re.compile(r"\s*(?:cd \S+)?[\s&|;]*")


class Blinder:
    """Replaces whatever identifies a skill with a placeholder. It treats every arm's text the same way."""

    def __init__(self, skills: Sequence[SubjectFiles], task: str) -> None:
        instructions = [files for files in skills if not files.kind.is_invoked]
        skills = [files for files in skills if files.kind.is_invoked]
        names = sorted({skill.name for skill in skills}, key=lambda name: (-len(name), name))
        self._skills = skills
        self._names = {name.lower() for name in names}
        self._main_files = sorted({skill.main_file for skill in skills})
        self._loading_command = _loading_pattern(self._main_files)
        self._folder_patterns = [_folder_pattern(name) for name in names]
        self._name_patterns = [_reference_pattern(name) for name in names]
        self._instructions = None
        if instructions:
            from skilltrial.judge.instruction_blinding import InstructionBlinder

            self._instructions = InstructionBlinder(instructions, task)
            self._name_patterns += filter(None, [self._instructions.name_pattern])
        task = self.text(task)
        # In a task about skills, words such as "the skill" and its main file's name are part of the work.
        if names and not _is_about_skills(task, self._main_files):
            self._folder_patterns.append(_SKILLS_FOLDER)
            self._name_patterns.append(_unnamed_pattern(self._main_files))
        # Hide a name such as "pdf-forms" wherever it appears. A plain word such as "pdf", or a name that
        # the task itself uses, is part of the work.
        for name in names:
            bare_name = re.compile(rf"(?<![\w-]){re.escape(name)}(?![\w-])", re.I)
            if re.search(r"\w[-_]\w", name) and not bare_name.search(task):
                self._name_patterns.append(bare_name)

    def text(self, text: str) -> str:
        """Return the text with the skill's folder and name replaced. All other words stay."""
        text = self._hide_folder(text)
        for pattern in self._name_patterns:
            text = pattern.sub(lambda match: (match.groupdict().get("keep") or "") + NAME, text)
        return text

    def without_loading(self, call: ToolCall) -> ToolCall | None:
        """Return the call without the part that loads the subject, or None if it does nothing else."""
        remaining = self._without_loading_skill(call) if self._skills else call
        return remaining and self._without_reading_instructions(remaining)

    def _without_reading_instructions(self, call: ToolCall) -> ToolCall | None:
        """Return the call without the instruction file in it, or None if it only reads that file."""
        hidden = self._instructions
        if hidden is None:
            return call
        if call.action == "read" and call.paths and all(map(hidden.is_path, call.paths)):
            return None
        call = hidden.without_failure_to_find(call)
        output = call.output and hidden.clean_output(call.output, " ".join([call.command, *call.paths]))
        reads_file = re.compile(rf"""\s*{_VIEWER} +['"]?{hidden.path_pattern}['"]?{_REST_OF_VIEWER}""")
        commands = _COMMAND.findall(call.command)
        other_commands = [command for command in commands if not reads_file.fullmatch(command)]
        if other_commands == commands:
            return evolve(call, output=output)
        return _with_commands(call, other_commands, output or "")

    def _without_loading_skill(self, call: ToolCall) -> ToolCall | None:
        """Return the call without the part that loads the skill, or None if it does nothing else."""
        if call.action == "skill":
            name = str(call.input.get("skill", "")).lstrip("/$").rpartition(":")[2].lower()
            is_hidden_skill = name in self._names or name.removesuffix("-skill") in self._names
            return None if is_hidden_skill else call
        if call.action == "read":
            paths = [self._hide_folder(path) for path in call.paths]
            return None if any(paths == [f"{FOLDER}/{name}"] for name in self._main_files) else call
        script = self._hide_folder(call.command)
        commands = _COMMAND.findall(script) if FOLDER in script else []
        other_commands = [command for command in commands if not self._loading_command.fullmatch(command)]
        if other_commands == commands:
            return call
        return _with_commands(call, other_commands, self._without_instructions(call.output or ""))

    def _hide_folder(self, text: str) -> str:
        """Replace each path of the skill's folder in the text with a placeholder."""
        for pattern in self._folder_patterns:
            text = pattern.sub(FOLDER, text)
        return text

    def _without_instructions(self, output: str) -> str:
        """Remove one copy of each line of the skill's main file from a script's output."""
        to_remove: Counter[str] = Counter()
        for skill in self._skills:
            if entry := skill.main_entry:
                to_remove |= Counter(entry.data.decode(errors="replace").splitlines())
        kept = []
        for line in output.splitlines():
            if to_remove[line] > 0:
                to_remove[line] -= 1
            else:
                kept.append(line)
        return "\n".join(kept)


def _with_commands(call: ToolCall, commands: Sequence[str], output: str) -> ToolCall | None:
    """Return a shell call with only these of its commands, or None if they do no work."""
    if all(map(_CD_OR_NOTHING.fullmatch, commands)):
        return None
    return evolve(call, input={"command": "".join(commands).strip().rstrip("&|; ")}, output=output)


def _is_about_skills(task: str, main_files: Iterable[str]) -> bool:
    """Return whether a task talks about skills, other than to tell the agent to use one."""
    names_main_file = any(name.lower() in task.lower() for name in main_files)
    return names_main_file or bool(re.search(r"\bskills?\b", _UNNAMED_SKILL.sub("", task), re.I))


def _unnamed_pattern(main_files: Iterable[str]) -> re.Pattern[str]:
    """Match a mention of the skill that does not use its name: "the skill", or the name of its main file."""
    file_names = (rf"\b{re.escape(name)}\b" for name in main_files)
    return re.compile("|".join([_UNNAMED_SKILL.pattern, *file_names]), re.I)


def _loading_pattern(main_files: Iterable[str]) -> re.Pattern[str]:
    """Match a command that only prints a skill's main file or lists its folder, once the folder is hidden."""
    folder, main_file = re.escape(FOLDER), "|".join(map(re.escape, main_files))
    return re.compile(
        rf"""\s*{_VIEWER} +['"]?(?:{folder}"?/?|(?:{folder}"?/)?(?:{main_file}))['"]?""" + _REST_OF_VIEWER
    )


def _folder_pattern(name: str) -> re.Pattern[str]:
    """Match the skill's folder for every agent and sandbox, and the variables that hold its path."""
    return re.compile(
        rf"{_PATH_START}\.?skills/(?:_plugin/(?:[\w.-]+/)*|[\w.-]+/)?{re.escape(name)}(?![\w-]|\.\w)"
        r"|\$(?:\{(?:CLAUDE_)?SKILL_DIR\}|(?:CLAUDE_)?SKILL_DIR\b)",
        re.I,
    )


def _reference_pattern(name: str) -> re.Pattern[str]:
    """Match the name where it clearly means the skill, as in "the pdf skill" or "ran /pdf"."""
    any_separators = "[-_ ]".join(map(re.escape, re.split("[-_ ]", name)))
    named = rf"{_QUOTE}[/$]?{any_separators}(?![\w-]){_QUOTE}"
    return re.compile(
        rf"(?<![\w-])(?:the )?{named} (?:skill\b|slash command)"
        rf"|\b(?:the )?skill(?:: ?| named | called | (?=[`'\"*/$])){named}|\bskill\({named}\)"
        rf"|(?P<keep>\b{_USING} (?:the )?){_QUOTE}[/$]{re.escape(name)}(?![\w/-]|\.\w){_QUOTE}",
        re.I,
    )
