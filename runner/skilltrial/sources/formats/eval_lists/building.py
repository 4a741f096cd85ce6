"""Build a case from one entry of an eval list: its prompt, files and expectations."""

import re
from typing import Any

from skilltrial.sources.files.conventions import mirror_folders
from skilltrial.sources.formats.eval_lists import assertions, input_files, schema
from skilltrial.sources.formats.imported.builder import CaseBuilder
from skilltrial.sources.formats.workspace import fixtures, shared_environment
from skilltrial.sources.parsing import models, text
from skilltrial.sources.parsing.models import UnsupportedError
from skilltrial.sources.relpaths import parent

_TEXT_FILE = re.compile(r"[\w.@+-][\w.@+/-]*\.(?:md|markdown|txt|prompt)", re.IGNORECASE)


def build(raw_entry: Any, is_single_eval: bool, builder: CaseBuilder) -> None:
    """Parse one entry, and give its prompt, files and expectations to the builder."""
    builder.reader.cached((builder.file, "head"), lambda: _check_file_is_supported(builder, is_single_eval))
    entry = models.parse(schema.EvalEntry, raw_entry, builder.file)
    file_names = [name for name in entry.files if isinstance(name, str)]
    prompt = entry.prompt
    if _names_a_text_file(prompt, file_names):
        if (content := _read_named_file(builder, prompt)) is None:
            problem = f"is the file name {text.excerpt(prompt)}, but there is no such file beside the evals"
            raise builder.refusal("prompt", problem)
        prompt = content
    builder.add_turn(prompt)
    if entry.context.strip():
        builder.turns[0] += f"\n\nContext: {entry.context.strip()}"
    # skill-creator tells its agent which files an eval has.
    if unmentioned := input_files.add_to_workspace(builder, file_names, builder.turns[0]):
        builder.turns[0] += f"\n\nInput files: {', '.join(unmentioned)}"
    for file in entry.files:
        if isinstance(file, schema.InlineFile):
            builder.write_file(file.path, file.content)
    for name in entry.skills:
        builder.add_companion(name, "skills")
    builder.timeout = entry.timeout
    expected = "\n".join(entry.expected_output)
    if _names_a_text_file(expected, file_names):
        expected = _read_named_file(builder, expected) or expected
    builder.expected = expected
    assertions.add_all(builder, entry)


def _names_a_text_file(value: str, input_names: list[str]) -> bool:
    """Decide whether a value is only the name of a text file, other than one of the eval's input files."""
    name = value.strip()
    return bool(_TEXT_FILE.fullmatch(name)) and not any(path.endswith(name) for path in input_names)


def _check_file_is_supported(builder: CaseBuilder, is_single_eval: bool) -> None:
    """Refuse a file that has unsupported top-level keys, or whose evals need an image that is not built."""
    reader, data = builder.reader, builder.reader.document(builder.file)
    if isinstance(data, dict) and not is_single_eval:
        models.parse(schema.EvalListFile, data, builder.file)
    folder = reader.child(parent(builder.file), "environment")
    if (
        folder
        and reader.is_folder(folder)
        and (dockerfile := reader.child(folder, shared_environment.DOCKERFILE))
    ):
        test_folders = mirror_folders(reader.skill.path) if reader.skill else []
        if not any(reader.child(test_folder, shared_environment.DOCKERFILE) for test_folder in test_folders):
            advice = f"; give the skill a Dockerfile in {test_folders[0]}" if test_folders else ""
            raise UnsupportedError(
                builder.file,
                f"the evals need the image of {dockerfile}, and skilltrial builds no Dockerfile in that place"
                f"{advice}",
            )


def _read_named_file(builder: CaseBuilder, name: str) -> str | None:
    """Return the text of a file in the evals' folder or its parent, or None if there is none.

    Files that git ignores, and the skill's own instructions, are not read.
    """
    reader, eval_folder = builder.reader, parent(builder.file)
    candidates = fixtures.candidate_paths(name.strip(), [eval_folder, parent(eval_folder)])
    builder.inputs += candidates
    for path in filter(reader.disk.file_info, candidates):
        is_instruction = path.lower().endswith("skill.md") or "/references/" in f"/{path}"
        if reader.is_tracked(path) and not is_instruction:
            return reader.text(path)
    return None
