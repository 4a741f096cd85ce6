"""Instruction files as the engine gets them."""

from skilltrial.case import SubjectFiles
from skilltrial.tree import Entry, Tree
from skilltrial_core.records.subjects import SubjectKind


def instruction_file(files, links=None):
    """Return a version of an instruction file. The first of `files` is its main file."""
    main_file = next(iter(files))
    tree = Tree.of(files) | Tree(Entry(path, link=target) for path, target in (links or {}).items())
    return SubjectFiles(main_file.replace("/", "-"), tree, main_file, SubjectKind.INSTRUCTION_FILE)
