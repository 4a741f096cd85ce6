"""Neither the judge nor a check can tell from a transcript which arm had the instruction file."""

import json

import pytest

from skilltrial.case import Task
from skilltrial.engine.grading.skill_text import remove_skill_text
from skilltrial.judge.blinding import Blinder
from skilltrial.transcripts import ToolCall
from skilltrial_core.records.bundle import Step, StepKind
from support.instructions import instruction_file

RULE = "Always count twice, and report the lower number."
STYLE = "Write every number as a word."
FILES = instruction_file(
    {"AGENTS.md": f"{RULE}\n@docs/style.md\n", "docs/style.md": STYLE}, links={"CLAUDE.md": "AGENTS.md"}
)
BLINDER = Blinder([FILES], "Count the herons.")


def shell(command, output):
    return ToolCall(1, "bash", {"command": command}, output, True)


def test_the_names_are_hidden_unless_the_task_uses_them():
    text = "CLAUDE.md and /workspace/docs/style.md say so, but not web/style.md or the skill."
    assert BLINDER.text(text) == "[name] and [name] say so, but not web/style.md or the skill."
    assert Blinder([FILES], "Follow CLAUDE.md.").text("CLAUDE.md, AGENTS.md") == "CLAUDE.md, [name]"


@pytest.mark.parametrize(
    "call",
    [
        ToolCall(1, "Read", {"file_path": "/workspace/CLAUDE.md"}, RULE, True),
        shell("cat ./AGENTS.md", RULE),
        shell("cat AGENTS.md", "cat: AGENTS.md: No such file or directory"),
        shell("cd /workspace && sed -n 1,20p docs/style.md | head", STYLE),
    ],
)
def test_a_call_that_only_reads_the_file_is_left_out(call):
    assert BLINDER.without_loading(call) is None


@pytest.mark.parametrize(
    ("command", "output", "shown"),
    [
        ("ls", "AGENTS.md\nCLAUDE.md\npond.txt", "pond.txt"),
        ("ls -l", "lrwxrwxrwx 1 me me 9 May 1 CLAUDE.md -> AGENTS.md\ntotal 4", "total 4"),
        ("ls docs", "index.md\nstyle.md", "index.md"),
        ("ls -F", "docs/\ndocs.txt\nsrc/", "docs.txt\nsrc/"),
        ("ls -l", "drwxr-xr-x 2 me me 9 May 1 docs\ntotal 4", "total 4"),
        ("find .", "./docs\n./docs/index.md", "./docs/index.md"),
        ("tree", ".\n├── CLAUDE.md\n├── docs\n│   └── style.md\n└── pond.txt", ".\n└── pond.txt"),
        ("find . -type f", "./docs/style.md\n./pond.txt", "./pond.txt"),
        ("grep -rn number .", f"./AGENTS.md:1:{RULE}\n./pond.txt:1:number 7", "./pond.txt:1:number 7"),
        ("cat CLAUDE.md pond.txt", f"{RULE}\nseven", "seven"),
        ("python3 count.py", RULE, RULE),
    ],
)
def test_other_calls_stay_without_the_lines_that_show_the_file(command, output, shown):
    assert BLINDER.without_loading(shell(command, output)) == shell(command, shown)


def test_a_script_loses_only_the_command_that_reads_the_file():
    call = shell("cat AGENTS.md; wc -l pond.txt", f"{RULE}\n7 pond.txt")
    assert BLINDER.without_loading(call) == shell("wc -l pond.txt", "7 pond.txt")


@pytest.mark.parametrize("form", ["{}\n\n[exit status 1]", "Exit code 1\n{}", "{}"])
def test_a_script_that_ends_by_reading_the_file_looks_the_same_on_the_arm_without_it(form):
    with_file = shell("ls; cat AGENTS.md", f"AGENTS.md\npond.txt\n{RULE}")
    output = form.format("pond.txt\ncat: AGENTS.md: No such file or directory")
    without_file = ToolCall(1, "bash", with_file.input, output, False)
    assert (
        BLINDER.without_loading(with_file) == BLINDER.without_loading(without_file) == shell("ls", "pond.txt")
    )


@pytest.mark.parametrize(
    ("command", "output"),
    [("head -1 AGENTS.md", RULE), ("head -1 CLAUDE.md", RULE), ("grep -r twice", f"AGENTS.md:{RULE}")],
)
def test_a_check_does_not_find_the_text_of_the_file_in_the_transcript(command, output):
    steps = (
        Step(StepKind.TOOL_CALL, json.dumps({"command": command}), "bash", "1"),
        Step(StepKind.TOOL_RESULT, f"{output}\nseven", call="1", ok=True),
    )
    assert remove_skill_text(steps, Task(("Count.",)), [FILES])[1].text == "seven"
