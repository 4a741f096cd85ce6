"""The versions that `blame` makes when an edit moves the text of an instruction file."""

from itertools import combinations, permutations

import pytest

from skilltrial.agents.instruction_loading import load
from skilltrial.agents.protocol import InstructionRules
from skilltrial.sources.subjects.edits import SubjectEdit
from support.instructions import instruction_file

OLD, NEW = "# Rules\nCount twice.\nBe brief.\n", "# The rules\nCount twice.\nBe brief.\nAdd three.\n"
LAYOUTS = {
    "alone": lambda text: instruction_file({"CLAUDE.md": text}),
    "renamed": lambda text: instruction_file({"GEMINI.md": text}),
    "link": lambda text: instruction_file({"AGENTS.md": text}, {"CLAUDE.md": "AGENTS.md"}),
    "reverse link": lambda text: instruction_file({"CLAUDE.md": text}, {"AGENTS.md": "CLAUDE.md"}),
    "import": lambda text: instruction_file({"AGENTS.md": text, "CLAUDE.md": "@AGENTS.md\n"}),
    "document": lambda text: instruction_file({"ai.md": text}, {"CLAUDE.md": "ai.md", "AGENTS.md": "ai.md"}),
}


@pytest.mark.parametrize(("before", "after"), list(permutations(LAYOUTS, 2)))
def test_every_choice_of_hunks_gives_the_agent_the_text_with_those_lines(before, after):
    previous, new = LAYOUTS[before](OLD), LAYOUTS[after](NEW)
    edit = SubjectEdit(previous, new)
    assert (edit.without([]), edit.without(edit.hunks).tree) == (new, previous.tree)
    (added_line,) = [hunk for hunk in edit.hunks if "+Add three." in hunk.text]
    assert "+Count twice." not in added_line.text
    for count in range(len(edit.hunks)):
        for reverted in combinations(edit.hunks, count):
            sent = "".join(file.text for file in load(edit.without(reverted), InstructionRules()).files)
            assert (sent.count("Count twice."), "Add three." in sent) == (1, added_line not in reverted)
