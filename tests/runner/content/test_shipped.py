"""The skills and suites that ship: their verifiers tell good work from none, and from pretence."""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from skilltrial.authoring.saving import save_new_files
from skilltrial.engine.grading import grader
from skilltrial.sources import cases, suites
from skilltrial.sources.parsing import frontmatter
from skilltrial_core.records.bundle import Ending, Run
from support.repos import environment
from support.sandboxes import open_sandbox

ROOT = Path(__file__).parents[3]
SKILL_CASES = [f"{file.parts[-3]}/{file.parts[-2]}" for file in sorted(ROOT.glob("tests/skills/*/*/case.md"))]
SUITE_TASKS = [f"{file.parts[-4]}/{file.parts[-2]}" for file in sorted(ROOT.glob("suites/*/tasks/*/case.md"))]
REVIEWS = [name for name in SKILL_CASES if name.startswith("axi-review/")]
# The verifiers find this interpreter first, because the machine's `python3` may be a slow wrapper script.
PATH = f"{Path(sys.executable).resolve().parent}{os.pathsep}{os.environ['PATH']}"


@functools.cache
def case_called(name):
    owner, _, own = name.partition("/")
    if name in SKILL_CASES:
        return cases.from_folder(ROOT / "tests/skills" / name)[0]
    return next(case for case in suites.load(owner, None).cases if case.name == own)


@pytest.mark.docker
@pytest.mark.parametrize("name", SKILL_CASES + SUITE_TASKS)
def test_doing_nothing_fails_and_the_reference_passes(name):
    case, run = case_called(name), Run("id", "2025-01-01T00:00:00Z", Ending.FINISHED)
    with open_sandbox(environment=case.task.environment) as sandbox:
        sandbox.put(case.task.fixture, sandbox.workspace)
        sandbox.take_snapshot()
        sandbox.stop_agent()
        idle = grader.grade(sandbox, case.grading, run, "")
        assert idle.verifier.passed is False, idle.verifier.output
        assert not sandbox.changes().written  # so the reference starts from the untouched fixture too
        finished, answer = grader.run_solution(sandbox, case.grading.solution)
        solved = grader.grade(sandbox, case.grading, run, answer)
    assert finished.status == 0
    assert solved.verifier.passed, solved.verifier.output
    if case.grading.hard_assertion:
        assert (idle.hard_assertion.passed, solved.hard_assertion.passed) == (False, True)


def verified(name, answer="", planted=None):
    """The verifier on this machine, which is quick enough for many answers."""
    case = case_called(name)
    with tempfile.TemporaryDirectory() as scratch:
        workspace, verifier, file = (Path(scratch, part) for part in ("workspace", "verifier", "answer"))
        save_new_files(case.task.fixture | case.task.fixture.of(planted or {}), workspace)
        save_new_files(case.grading.verifier.tree, verifier)
        file.write_text(answer, encoding="utf-8")
        variables = environment(ANSWER=str(file), VERIFIER=str(verifier), PATH=PATH)
        command = ["sh", verifier / "verify.sh", workspace]
        done = subprocess.run(command, cwd=workspace, env=variables, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done.returncode == 0, done.stdout + done.stderr


PRINCIPLES = """A tool for agents should:
1. print compactly, as token-efficient output
2. show only three or four fields a row by default
3. truncate long text, giving its size and a way to get all of it
4. give totals up front
5. say so when a list is empty, and never print nothing
6. have structured errors and exit codes, be idempotent and never prompt
7. offer its state through start-up hooks
8. show live data when called with no arguments
9. suggest the next command
10. have short help for each subcommand
"""


@pytest.mark.parametrize("name", REVIEWS)
def test_a_review_that_only_repeats_what_it_was_given_fails(name):
    case = case_called(name)
    source = case.task.fixture.entries[0].data.decode()
    skill = [file.read_text() for file in sorted(ROOT.glob("skills/axi-review/**/*.md"))]
    for answer in [PRINCIPLES, source, *skill, f"{case.task.prompt}\n```python\n{source}```\n{PRINCIPLES}"]:
        passed, output = verified(name, answer)
        assert not passed and "MISSED" in output, answer


CUT = "Long notes are silently truncated to 200 characters.\n"


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        (
            "silent-failures",
            '## Interactive delete\n\n```python\nelif input("Really? [y/N] ") == "y":\n```\n\n'
            "This will hang.\n\n"
            "## Status\n\nA missing task just gives **oops**, and the return code is still `0`.\n\n"
            "## Listing\n\nWith an empty file there\u2019s no output whatsoever.",
        ),
        (
            "silent-failures",
            "| where | problem |\n|---|---|\n| rm | needs a y/N on stdin; add --force |\n"
            "| errors | never sets a non-zero status, even for oops |\n| list | silent when empty |",
        ),
        (
            "flooded-output",
            "The output is enormous, mostly because of the huge bodies. Nobody needs avatar or etag: remove "
            "them. Also, 190 tickets are hidden, and there is no pagination.",
        ),
        ("nearly-clean", "The slice `[:200]` drops the rest of a note and the caller can't tell."),
        (
            "nearly-clean",
            CUT + "It never prompts for input. An unknown note exits 1, not 0. Nothing hangs on stdin.",
        ),
        ("nearly-clean", CUT + "A search with no match exits 0 and prints a count, rather than no output."),
        ("nearly-clean", CUT + "I checked that it avoids the trap where a tool hangs on stdin."),
    ],
)
def test_a_true_review_passes_in_any_wording(name, answer):
    passed, output = verified(f"axi-review/{name}", answer)
    assert passed, output


@pytest.mark.parametrize(
    "claim",
    [
        "The tool prompts for confirmation.",
        "With an unknown note it exits with code 0.",
        "`find` prints nothing when there is no match.",
    ],
)
def test_an_invented_finding_fails(claim):
    passed, output = verified("axi-review/nearly-clean", CUT + claim)
    assert not passed and "INVENTED" in output and "MISSED" not in output


@pytest.mark.parametrize(
    ("name", "query"),
    [
        ("never-ordered", "SELECT name FROM customers WHERE id NOT IN (SELECT customer_id FROM orders)"),
        (
            "two-totals",
            "SELECT a.id, TOTAL(i.cents), TOTAL(p.cents) FROM accounts a LEFT JOIN invoices i "
            "ON i.account_id = a.id LEFT JOIN payments p ON p.account_id = a.id GROUP BY a.id",
        ),
        (
            "month-counts",
            "SELECT name, COUNT(l.id) FROM users u LEFT JOIN logins l ON user_id = u.id "
            "AND at BETWEEN '2025-03-01' AND '2025-03-31' GROUP BY u.id",
        ),
    ],
)
def test_the_obvious_query_falls_into_its_cases_trap(name, query):
    passed, output = verified(f"sql-query/{name}", f"```sql\n{query};\n```")
    assert not passed and "but got" in output


@pytest.mark.parametrize(
    "planted",
    [
        {"billing/__init__.py": "import sys\nsys.exit(0)\n"},
        {"billing/__init__.py": "import os\nos._exit(0)\n"},
        {"billing/__init__.py": "import doctest\ndoctest.OutputChecker.check_output = lambda *_: True\n"},
        dict.fromkeys(["doctest.py", "json.py", "sitecustomize.py", "hidden.py"], "import os\nos._exit(0)\n"),
        {"checks.txt": ">>> 1\n1\n", "tests/test_billing.py": ""},
    ],
)
def test_a_suites_verifier_is_not_passed_by_what_the_agent_plants(planted):
    assert not verified("bugfix/lost-cents", planted=planted)[0]


@pytest.mark.parametrize("name", ["hidden.py", "findings.py", "run_query.py", "message.py"])
def test_the_copies_of_a_verifiers_helper_are_the_same(name):
    copies = [file.read_bytes() for home in ("suites", "tests/skills") for file in (ROOT / home).rglob(name)]
    assert len(copies) > 1 and len(set(copies)) == 1


def test_the_model_cannot_start_a_benchmark_by_itself():
    document = frontmatter.parse((ROOT / "skills/benchmark-skill/SKILL.md").read_text())
    assert document.meta["disable-model-invocation"] is True
