"""Work out which parts of a subject `ablate` can test with an agent, and what each adds to every request."""

import os
import statistics
from collections.abc import Sequence

from attrs import evolve

from skilltrial import agents
from skilltrial.agents import instruction_loading, selection
from skilltrial.case import Case, SubjectFiles
from skilltrial.settings import Settings
from skilltrial.sources.files.conventions import is_instruction_file
from skilltrial.sources.subjects import pieces
from skilltrial.sources.subjects.imports import imports_of
from skilltrial.sources.subjects.pieces import Piece
from skilltrial.tree import Tree
from skilltrial_core.records.bundle import Bundle, Comparison


def measure(
    files: SubjectFiles, parts: Sequence[Piece], cases: Sequence[Case], settings: Settings
) -> dict[Piece, int | None]:
    """Map each part that the agent can read to the bytes that it and its imports add to every request.

    The size is None for a skill, which is sent only after it is invoked. A part of an instruction file that
    this agent does not read is left out, because it would seem unneeded although another agent may need it.
    """
    if files.kind.is_invoked:
        return dict.fromkeys(parts)
    rules = agents.traits(selection.agent_name(settings, os.environ)).instructions
    importable = _project_files(files, cases).where(lambda entry: not is_instruction_file(entry.path))

    def bytes_sent(tree: Tree) -> int:
        loaded = instruction_loading.load(
            evolve(files, tree=importable | tree), rules._replace(max_bytes=None)
        )
        return sum(len(file.text.encode()) for file in loaded.files)

    lines_read = {
        file.path: file.text.count("\n") + 1 for file in instruction_loading.load(files, rules).files
    }
    whole = bytes_sent(files.tree)
    return {
        part: whole - bytes_sent(pieces.remove_pieces(files.tree, [part]))
        for part in parts
        if (part.start or 0) < lines_read.get(part.path, 0)
    }


def counted_tokens(bundle: Bundle, comparison: Comparison) -> int | None:
    """Return how many more tokens the first request had on the comparison's subject than on its baseline.

    This is the median over the pairs in which both first requests held the instruction file. It is None if
    there is no such pair, or if the server's counts show no increase.
    """
    differences = []
    for case in bundle.cases:
        tokens = {
            (trial.arm, trial.number): trial.run.evidence.first_prompt_tokens
            for trial in case.trials
            if trial.run and trial.run.evidence
        }
        for (arm, number), with_part in tokens.items():
            without_part = tokens.get((comparison.baseline, number))
            if arm == comparison.subject and with_part and without_part:
                differences.append(with_part - without_part)
    median = statistics.median_low(differences or [0])
    return median if median > 0 else None


def _project_files(files: SubjectFiles, cases: Sequence[Case]) -> Tree:
    """Return the project's files that the cases get, and the instruction file's imports from a checkout."""
    found = Tree(entry for case in cases for entry in case.task.project.files.entries)
    if checkout := next(filter(None, (case.task.environment.checkout for case in cases)), None):
        texts = {entry.path: entry.data.decode(errors="replace") for entry in files.tree.entries}
        imported = {path for file, text in texts.items() for path in imports_of(text, file)}
        return checkout.read(imported) | found
    return found
