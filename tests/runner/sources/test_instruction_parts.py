"""The parts into which `ablate` splits an instruction file, and what each adds to every request."""

import random
from itertools import pairwise

from attrs import evolve

from skilltrial.app.questions import loaded_parts
from skilltrial.case import Case, Grading, ProjectFiles, SubjectFiles, Task
from skilltrial.settings import Settings
from skilltrial.sources.subjects import pieces
from skilltrial.tree import Entry, Tree
from skilltrial_core.records.subjects import SubjectKind


def instructions(text, **others):
    return SubjectFiles(
        "agents-md", Tree.of({"AGENTS.md": text, **others}), "AGENTS.md", SubjectKind.INSTRUCTION_FILE
    )


def cut_text(files):
    """Map each part's name to the lines that cutting it removes."""
    return {
        part.text: b"".join(files.tree.get(part.path).data.splitlines(True)[part.start : part.end]).decode()
        for part in pieces.split_into_parts(files)
    }


def test_top_level_list_items_are_parts_where_there_are_few_headings():
    text = (
        "# Notes\nWe sell shoes.\n\n"
        "## Rules\nAlways:\n- Use tabs.\n  - Even in YAML.\n* Run\n  the tests.\n\n"
        "Then:\n\n1. Push.\n\n```\n- not an item\n```\n\n## One\n- Only this.\n"
    )
    assert cut_text(instructions(text)) == {
        "Notes": "# Notes\nWe sell shoes.\n\n",
        "Use tabs. - Even in YAML.": "- Use tabs.\n  - Even in YAML.\n",
        "Run the tests.": "* Run\n  the tests.\n",
        "Push.": "1. Push.\n",
        "Rules": "```\n- not an item\n```\n",
        "One": "## One\n- Only this.\n",
    }


def test_a_file_with_many_headings_is_split_only_at_them():
    text = "".join(f"## {name}\n- a\n- b\n" for name in "ABCD")
    assert cut_text(instructions(text)) == {name: f"## {name}\n- a\n- b\n" for name in "ABCD"}


def test_items_get_short_and_distinct_names_in_a_file_with_crlf_and_a_bom():
    text = f"\ufeff- Same\r\n- Same\r\n- {'word ' * 30}\r\n"
    assert list(cut_text(instructions(text))) == ["Same (line 1)", "Same (line 2)", f"{'word ' * 11}word..."]


def test_an_imported_file_is_cut_by_its_line_and_the_import_of_another_name_is_never_cut():
    others = {"docs/a.md": "- x\n- y\n", "CLAUDE.md": "Read @AGENTS.md first.\n\nUse plan mode.\n"}
    files = instructions("Be brief.\n@docs/a.md\n", **others)
    files = evolve(files, tree=files.tree | Tree([Entry("GEMINI.md", link="AGENTS.md")]))
    assert cut_text(files) == {
        "(opening)": "Be brief.\n",
        "docs/a.md": "@docs/a.md\n",
        "CLAUDE.md: (opening)": "Use plan mode.\n",
    }


def test_a_part_costs_what_the_agent_sends_and_a_part_that_it_does_not_read_is_not_tested():
    others = {"a.md": "a" * 100, "CLAUDE.md": "@AGENTS.md\n- Plan.\n"}
    files = instructions(f"@a.md\n@package.json\n\n- {'x' * 40_000}\n- Late.\n", **others)
    case = Case(
        "one", "", Task(("Do it.",), project=ProjectFiles(Tree.of({"package.json": "{}"}))), Grading()
    )

    def sizes(agent):
        measured = loaded_parts.measure(files, pieces.split_into_parts(files), [case], Settings(agent=agent))
        return {part.text[:12]: size for part, size in measured.items()}

    assert sizes("claude-code") == {
        "a.md": 106,
        "package.json": 16,
        "x" * 12: 40_003,
        "Late.": 8,
        "CLAUDE.md: P": 8,
    }
    assert sizes("codex") == {"a.md": 6, "package.json": 14, "x" * 12: 40_003}


def test_parts_never_overlap_and_cutting_them_all_keeps_the_import_of_another_name():
    blocks = [
        "# A",
        "Title\n---",
        "- a",
        "  - b",
        "1. c",
        "",
        "text:",
        "@a.md",
        "- @a.md",
        "```\n- x\n```",
        "> q",
    ]
    generator = random.Random(1)
    for _ in range(200):
        lines = [
            *generator.choices(blocks, k=8),
            generator.choice(["\n@AGENTS.md\n", "\n- See @AGENTS.md\n"]),
        ]
        generator.shuffle(lines)
        text = "\n".join(lines)
        files = instructions("", **{"CLAUDE.md": text})
        parts = pieces.split_into_parts(files)
        assert all(first.end <= second.start for first, second in pairwise(parts)), text
        assert len({part.text for part in parts}) == len(parts), text
        assert b"@AGENTS.md" in pieces.remove_pieces(files.tree, parts).get("CLAUDE.md").data, text
