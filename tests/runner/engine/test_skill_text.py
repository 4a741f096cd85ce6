"""No grader or check finds the skill's own text in a transcript."""

import json

import pytest

from skilltrial import transcripts
from skilltrial.case import Plugin, SubjectFiles, Task
from skilltrial.engine.grading import skill_text
from skilltrial.tree import Tree
from skilltrial_core.records.bundle import Step, StepKind
from support.in_process import cli_in_process
from support.model_server import Call, ModelServer, Reply
from support.repos import Repo
from support.trials import case_files, keyed, skill_files, tally

FOLDER = "/opt/skilltrial/skills/tides"
NOTES = "# Notes\n\nNever write LOW_WATER_ONLY in a report.\nA valid report prints:\nreport is valid\n"
SCRIPT = "import sys\nprint('report is valid')  # SCRIPT_COMMENT\n"
SKILL = SubjectFiles(
    "tides",
    Tree.of({"SKILL.md": "Read the notes.\n", "references/notes.md": NOTES, "scripts/check.py": SCRIPT}),
    "SKILL.md",
)
WARNING = "Never write LOW_WATER_ONLY in a report."


def seen(command, output, task=None, call="1"):
    steps = (
        Step(StepKind.TOOL_CALL, json.dumps({"command": command}), "bash", call),
        Step(StepKind.TOOL_RESULT, output, call=call, ok=True),
    )
    cleaned = skill_text.remove_skill_text(steps, task or Task(("Go.",)), [SKILL])
    assert cleaned[0] == steps[0]
    return cleaned[1].text


@pytest.mark.parametrize("call", ["1", None])
@pytest.mark.parametrize(
    ("command", "output"),
    [
        (f"cat {FOLDER}/references/notes.md", NOTES),
        ("cat -n ~/.claude/skills/tides/references/notes.md", f"     2\t\n     3\t{WARNING}"),
        ('grep -o "LOW_[A-Z_]*" "$SKILL_DIR/references/notes.md"', "LOW_WATER_ONLY"),
        (f"grep -rn LOW {FOLDER}", f"{FOLDER}/references/notes.md:3:{WARNING}"),
        (f"cat {FOLDER}/SKILL.md {FOLDER}/references/*", f"Read the notes.\n{WARNING}"),
        ("grep -r LOW /opt", f"{FOLDER}/references/notes.md:{WARNING}"),
        ("grep LOW references/notes.md", WARNING),
        ("cat /tmp/copy", NOTES),
        (f"cat {FOLDER}/references/notes.md", "Never write LOW_\n[... 9,000 bytes cut ...]\nis valid"),
        (f"tail -n 1 {FOLDER}/scripts/check.py", "print('report is valid')  # SCRIPT_COMMENT"),
    ],
)
def test_what_a_call_printed_of_the_skills_files_is_removed(command, output, call):
    assert seen(command, output, call=call) == ""


def test_the_rest_of_an_output_stays():
    assert seen(f"cat {FOLDER}/references/notes.md; make test", f"{NOTES}3 tests passed") == "3 tests passed"


@pytest.mark.parametrize(
    "command",
    [f"python {FOLDER}/scripts/check.py -r *.md", f"cd {FOLDER} && python scripts/check.py", "make"],
)
def test_a_programs_output_stays_though_the_skill_shows_the_same_line(command):
    assert seen(command, "report is valid\n\n") == "report is valid\n\n"


def test_a_file_of_the_fixture_stays_though_the_skill_has_the_same_file():
    task = Task(("Go.",), Tree.of({"references/notes.md": NOTES}))
    assert seen("cat references/notes.md", NOTES, task) == NOTES


def test_companions_and_the_files_of_a_plugin_are_removed_too():
    companion = SubjectFiles("moons", Tree.of({"SKILL.md": "Say WAXING.\n"}), "SKILL.md")
    task = Task(("Go.",), companions=(companion,), plugin=Plugin(files=Tree.of({"shared.md": "Say NEAP.\n"})))
    assert seen("cat /opt/skilltrial/skills/moons/SKILL.md", "Say WAXING.", task) == ""
    assert seen('cat "$CLAUDE_PLUGIN_ROOT/shared.md"', "Say NEAP.", task) == ""


def test_the_same_text_is_removed_from_the_raw_events_of_claude_code():
    def user(block, **more):
        return {"type": "user", "message": {"role": "user", "content": [block]}, **more}

    other = user({"type": "tool_result", "tool_use_id": "2", "content": "6:10"}, tool_use_result="6:10")
    events = [
        {"type": "system", "subtype": "init", "tools": ["Read"], "skills": ["tides"]},
        user({"type": "text", "text": f"Base directory for this skill: {FOLDER}\n\nRead the notes."}),
        user({"type": "tool_result", "tool_use_id": "1", "content": NOTES}, tool_use_result={"file": NOTES}),
        other,
    ]
    call = Step(StepKind.TOOL_CALL, json.dumps({"file_path": f"{FOLDER}/references/notes.md"}), "Read", "1")
    steps = skill_text.remove_skill_text((call, *map(transcripts.raw_event, events)), Task(("Go.",)), [SKILL])
    assert [json.loads(step.text) for step in steps[1:]] == [
        {"type": "system", "subtype": "init", "tools": ["Read"], "skills": []},
        user({"type": "tool_result", "tool_use_id": "1", "content": ""}),
        other,
    ]


def test_a_verifier_sees_that_the_skills_file_was_read_and_not_what_it_says(tmp_path):
    def respond(request):
        if request.turn or "SKILL.md" not in request.text:
            return "At 6:10."
        return Reply(calls=[Call("bash", {"command": "cat ../skills/hello/notes.md"})])

    verifier = 'grep -q notes.md "$TRANSCRIPT" && ! grep -q LOW_WATER_ONLY "$TRANSCRIPT"'
    files = skill_files("See SKILL.md and notes.md.") | case_files(verifier=verifier)
    repo = Repo(tmp_path).write(files | {"skills/hello/notes.md": NOTES}).commit()
    with ModelServer(respond) as server:
        options = ("--agent", "builtin", "--sandbox", "worktree", "--trials", "1")
        cli_in_process(repo, "run", "hello", *options, env=keyed(server))
    assert any(WARNING in "".join(request.tool_results) for request in server.requests)
    assert tally(repo.report("hello.results.json")) == (1, 0, 0, 0)
