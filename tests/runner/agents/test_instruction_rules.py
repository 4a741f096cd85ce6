"""Which instruction files each agent reads, what is said before a run, and the evidence that they arrived."""

import pytest

from skilltrial import agents
from skilltrial.agents import instruction_loading
from skilltrial.agents.instruction_detection import InstructionDetector
from skilltrial.agents.protocol import AgentResult
from skilltrial.case import Case, Grading, Task
from skilltrial.engine import instruction_checks
from skilltrial.engine.trial.instruction_files import added_text, with_evidence
from skilltrial.errors import UserError
from skilltrial.tree import Tree
from skilltrial_core.records.bundle import Ending, Run, Usage
from support.instructions import instruction_file

RULE = "Always count twice, and report the lower number."
STYLE = "Write every number as a word, never as digits."
TASK = Task(("Count the herons.",))


def sent(agent, files):
    return [file.path for file in instruction_loading.load(files, agents.traits(agent).instructions).files]


def case(fixture=None):
    return Case("pond", "case.md", Task(TASK.turns, Tree.of(fixture or {})), Grading())


def watch(files, *requests, agent="claude-code", task=TASK):
    detector = InstructionDetector(files, task, agents.traits(agent).instructions)
    for request in requests:
        detector.observe_request(request)
    return detector


@pytest.mark.parametrize(
    ("path", "readers"),
    [
        ("CLAUDE.md", {"claude-code"}),
        (".claude/CLAUDE.md", {"claude-code"}),
        ("AGENTS.md", {"claude-code", "codex"}),
        ("api/AGENTS.md", {"claude-code", "codex"}),
        ("GEMINI.md", set()),
    ],
)
def test_each_cli_reads_its_own_names_and_the_other_agents_read_any(path, readers):
    files = instruction_file({path: RULE})
    assert {agent for agent in agents.NAMES if sent(agent, files)} == readers | {"builtin", "command", "acp"}


def test_a_second_name_makes_the_file_readable_and_it_is_sent_once():
    files = instruction_file({"CLAUDE.md": RULE}, links={"AGENTS.md": "CLAUDE.md"})
    assert sent("codex", files) == sent("builtin", files) == ["CLAUDE.md"]


def test_imports_are_followed_four_deep_by_claude_code_and_not_at_all_by_codex():
    chain = {f"docs/{number}.md": f"@{number + 1}.md @../AGENTS.md" for number in range(1, 7)}
    files = instruction_file({"AGENTS.md": "@docs/1.md"} | chain)
    assert sent("claude-code", files) == ["AGENTS.md", "docs/1.md", "docs/2.md", "docs/3.md", "docs/4.md"]
    assert sent("codex", files) == ["AGENTS.md"]


@pytest.mark.parametrize(
    ("files", "folder"),
    [
        (instruction_file({".claude/CLAUDE.md": RULE}), "."),
        (instruction_file({"api/.claude/CLAUDE.md": RULE}), "api"),
        (instruction_file({"docs/ai.md": RULE}, links={"api/v2/CLAUDE.md": "../../docs/ai.md"}), "api/v2"),
        (instruction_file({"docs/AGENTS.md": RULE, "CLAUDE.md": "@docs/AGENTS.md"}), "."),
    ],
)
def test_a_file_applies_to_the_folder_of_its_highest_name(files, folder):
    assert instruction_loading.folder_of(files) == folder


def test_a_name_that_the_agent_does_not_read_is_refused_with_what_to_do():
    with pytest.raises(
        UserError, match=r"codex agent does not read api/CLAUDE.md.*add api/AGENTS.md as a link"
    ):
        instruction_checks.require_agent_reads(instruction_file({"api/CLAUDE.md": RULE}), "codex")


@pytest.mark.parametrize(
    ("agent", "path", "fixture", "cause"),
    [
        ("builtin", "AGENTS.md", {"AGENTS.md": "x"}, "its fixture has AGENTS.md"),
        ("claude-code", "AGENTS.md", {"CLAUDE.md": "x"}, "its workspace has CLAUDE.md"),
        ("claude-code", "api/AGENTS.md", {"CLAUDE.md": "x"}, "its workspace has CLAUDE.md"),
        ("codex", "AGENTS.md", {"AGENTS.override.md": "x"}, "its workspace has AGENTS.override.md"),
        ("claude-code", "AGENTS.md", {"CLAUDE.md": ""}, None),
        ("claude-code", "api/CLAUDE.md", {"CLAUDE.md": "x"}, None),
        ("codex", "api/AGENTS.md", {"AGENTS.override.md": "x", "CLAUDE.md": "x"}, None),
    ],
)
def test_a_case_is_refused_if_its_workspace_has_the_file_or_hides_it(agent, path, fixture, cause):
    refusal = instruction_checks.case_refusal(instruction_file({path: RULE}), case(fixture), agent)
    assert refusal is None if cause is None else cause in refusal.reason


@pytest.mark.parametrize(
    ("agent", "files", "fixture", "warning"),
    [
        ("claude-code", {"CLAUDE.md": RULE}, {"AGENTS.md": "x"}, "reads AGENTS.md instead"),
        ("claude-code", {"api/CLAUDE.md": RULE}, {}, "only after it has opened a file in api"),
        ("codex", {"api/AGENTS.md": RULE}, {}, "every arm starts there"),
        ("codex", {"AGENTS.md": "@style.md", "style.md": STYLE}, {}, "does not load style.md"),
        ("codex", {"AGENTS.md": RULE * 1000}, {}, "only the first 32,768 bytes"),
        ("acp", {"GEMINI.md": RULE}, {}, "not known whether your agent reads GEMINI.md"),
        ("claude-code", {"CLAUDE.md": RULE}, {".claude/CLAUDE.md": "x"}, None),
        ("command", {"CLAUDE.md": RULE}, {}, None),
    ],
)
def test_a_surprise_in_how_the_agent_reads_the_file_gets_one_warning(agent, files, fixture, warning):
    found = list(instruction_checks.find_warnings(instruction_file(files), [case(fixture)], agent))
    assert [warning in text for text in found] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("agent", "edited", "unmeasured"),
    [
        ("codex", {"style.md": "Use digits."}, ["style.md"]),
        ("codex", {"AGENTS.md": f"@style.md\n{RULE * 1000}\nGuess."}, ["AGENTS.md"]),
        ("codex", {"AGENTS.md": f"Guess.\n@style.md\n{RULE * 1000}"}, []),
        ("claude-code", {"style.md": "Use digits."}, []),
    ],
)
def test_an_edit_that_the_agent_never_sends_is_unmeasured(agent, edited, unmeasured):
    files = {"AGENTS.md": f"@style.md\n{RULE * 1000}", "style.md": STYLE}
    versions = instruction_file(files), instruction_file(files | edited)
    assert [edit.part for edit in instruction_checks.unmeasured_edits(*versions, agent, "new")] == unmeasured


def test_the_file_arrives_without_its_front_matter_comments_and_line_ends():
    text = f"\ufeff---\r\nowner: birds team\r\n---\r\n{RULE}\r\n<!-- ask\r\nRobin -->\r\n@style.md\r\n"
    files = instruction_file({"CLAUDE.md": text, "style.md": STYLE})
    evidence = watch(files, f"{RULE}\n@style.md\n{STYLE}").evidence()
    assert (evidence.reached, evidence.forced) == (True, True)
    assert evidence.how.endswith("request 1, and the model also got 1 of 1 imported file")


def test_a_second_name_that_arrives_without_the_file_that_it_imports_is_not_enough():
    files = instruction_file({"AGENTS.md": RULE, "CLAUDE.md": "@AGENTS.md"})
    for agent in ("claude-code", "acp"):
        assert not watch(files, "@AGENTS.md", agent=agent).evidence().reached
        assert watch(files, f"@AGENTS.md {RULE}", agent=agent).evidence().reached


def test_only_the_part_within_the_size_limit_has_to_arrive():
    text = "".join(f"Rule number {number} is that é stays.\n" for number in range(2000))
    request = text.encode()[: 32 * 1024].decode(errors="ignore")
    assert watch(instruction_file({"AGENTS.md": text}), request, agent="codex").evidence().reached
    assert not watch(instruction_file({"AGENTS.md": text}), request).evidence().reached


def recorded(detector, *, installed, readable=None, requests=1):
    run = Run("id", "2026-01-01T00:00:00+00:00", Ending.FINISHED, usage=Usage(requests))
    result = AgentResult(Ending.FINISHED, skill_readable=readable)
    return with_evidence(run, result, detector, installed=installed)


def test_a_missing_file_is_an_error_unless_the_agent_reads_it_on_demand():
    at_top = recorded(watch(instruction_file({"CLAUDE.md": RULE}), "Count."), installed=True)
    assert at_top.error.startswith("the instruction file never reached the model")
    in_subfolder = recorded(watch(instruction_file({"api/CLAUDE.md": RULE}), "Count."), installed=True)
    assert (in_subfolder.ending, in_subfolder.evidence.reached) == (Ending.FINISHED, False)


def test_a_command_must_send_the_file_if_it_calls_the_model_and_otherwise_only_read_it():
    files = instruction_file({"CLAUDE.md": RULE})
    assert recorded(watch(files, agent="command"), installed=True, readable=True, requests=0).evidence.reached
    assert recorded(watch(files, "Count.", agent="command"), installed=True, readable=True).error


def test_a_leak_is_an_error_unless_the_text_is_part_of_the_task():
    files = instruction_file({"CLAUDE.md": RULE})
    assert "reached an arm that must run without it" in recorded(watch(files, RULE), installed=False).error
    task = Task(TASK.turns, Tree.of({"README.md": RULE}))
    assert recorded(watch(files, RULE, task=task), installed=False).error is None
    assert recorded(watch(files, "Count.", RULE), installed=False).error is None


def test_half_of_a_long_file_in_any_request_is_a_leak():
    lines = [f"Rule {number}: {RULE}" for number in range(12)]
    files = instruction_file({"CLAUDE.md": "\n".join(lines)})
    assert watch(files, "Count.", "\n".join(lines[:7])).leak_evidence().reached
    assert not watch(files, "Count.", "\n".join(lines[:2])).leak_evidence().reached


@pytest.mark.parametrize(
    ("after", "added", "added_or_rewritten"),
    [
        (b"one\r\ntwo", b"", b""),
        (b"one\r\ntwothree\n", b"three\n", b"three\n"),
        (b"one\nand a half\ntwo\n", b"and a half\n", b"and a half\n"),
        (b"ONE\ntwo\nthree\n", b"three\n", b"ONE\nthree\n"),
        (b"two\n", b"", b""),
    ],
)
def test_only_the_agents_own_lines_stay_in_the_file(after, added, added_or_rewritten):
    assert added_text(b"one\r\ntwo", after, with_rewritten=False) == added
    assert added_text(b"one\r\ntwo", after, with_rewritten=True) == added_or_rewritten
