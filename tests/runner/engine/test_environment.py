"""Tests a case's setup script and image through the command line, and the reports of missing tools."""

import pytest

from skilltrial.case import Script
from skilltrial.engine.grading.grader import run_check
from skilltrial.tree import Tree
from skilltrial_core.analysis import tool_errors
from skilltrial_core.records.bundle import NEW, CaseRecord, Step, StepKind
from support import bundles
from support.sandboxes import open_sandbox, sh
from support.trials import case_files, hello_repo, skill_files, tally, trials_of

HOME = "tests/skills/hello"
SMALL = ("--trials", 1, "--jobs", 2)


@pytest.mark.docker
def test_diffs_resets_and_regrading_start_from_what_setup_sh_left(tmp_path):
    verifier = 'git fsck && [ "$(git log --format=%s | xargs)" = "$WORD start" ] && grep -qx made other'
    repo = hello_repo(tmp_path, verifier=verifier, assertion="echo spoilt > other")
    case = repo.root / HOME / "greet/case.md"
    case.write_text(f"---\nenv: {{WORD: work}}\n---\n{case.read_text()}")
    setup = "echo made | tee notes > other; date +%N > when; git init -q; git add -A; git commit -qm start"
    repo.write({f"{HOME}/setup.sh": setup, f"{HOME}/Dockerfile": "FROM skilltrial-base\nENV BUILT=more\n"})
    agent = '[ -z "$SKILL_DIR" ] || { echo $BUILT >> notes; git commit -qam $WORD; }'
    for reused in (False, True):
        done = repo.cli("run", "hello", *SMALL, "--agent-command", agent)
        assert tally(repo.report("hello.results.json")) == (1, 0, 0, 0), done.stderr
        (trial,) = trials_of(repo.report("hello.bundle.json"), "new")
        diffs = {change["path"]: change["diff"] for change in trial["run"]["changes"]}
        assert trial["reused"] == reused and diffs["notes"].endswith(" made\n+more") and "when" not in diffs
        repo.write({f"{HOME}/greet/verifier/verify.sh": f"# edited\n{verifier}"})


@pytest.mark.docker
def test_check_builds_each_image_and_both_check_and_run_name_missing_tools(tmp_path):
    body = "```sh\nqpdf --check a.pdf | jq .\ncargo test\n```\n```python\nimport json, pypdf\n```"
    repo = hello_repo(tmp_path, verifier="test -f out && pandoc out").write(skill_files(body))
    repo.write(case_files("built", verifier=None, rubric="Good."))
    said = repo.write({f"{HOME}/built/Dockerfile": "FROM skilltrial-base\nRUN false\n"}).cli("check").stdout
    assert "uses tools that the image does not have: qpdf (SKILL.md) and pypdf (SKILL.md)." in said
    assert "runs build tools that the image does not have: cargo (SKILL.md). If a case" in said
    assert "its checks use tools that the image does not have: pandoc (verify.sh)." in said
    assert f"error: {HOME}/built/case.md: The case's Dockerfile did not build" in said
    done = repo.cli("run", "hello", "--case", "greet", *SMALL, "--agent-command", "qpdf; true")
    assert "did not find a program or a module: qpdf (" in " ".join((done.stdout + done.stderr).split())


@pytest.mark.docker
def test_a_missing_verifier_tool_is_an_error_and_missing_work_is_a_failure():
    outcomes = {
        "no-such-runner; exit 1": None,
        "#!/bin/sh\nno-such-runner": None,
        "#!/usr/bin/env no-such-runner": None,
        "#!/usr/bin/no-such-runner": None,
        "timeout 5 no-such-runner": None,
        "! no-such-runner bad": None,
        "python3 -m pytest": None,
        "python3 -c 'import openpyxl'": None,
        "no-such-runner || true": True,
        "./absent.sh": False,
        "sh made.sh # which calls no-such-runner": False,
        "python3 made.py # which imports openpyxl": False,
        "python3 -c 'import solution'": False,
        'PATH="$1/bin:$PATH"; no-such-runner': False,
        ". .venv/bin/activate; no-such-runner": False,
        '$(cat "$ANSWER")': False,
        "greeter --version": False,
    }
    steps = [Step(StepKind.USER, "Install a command called greeter.")]
    with open_sandbox() as sandbox:
        sh(sandbox, "echo no-such-runner > made.sh; echo import openpyxl > made.py")
        scripts = {source: Script(Tree.of({"verify.sh": source}), "verify.sh") for source in outcomes}
        assert {
            s: run_check(sandbox, one, "nonsense", steps).passed for s, one in scripts.items()
        } == outcomes


@pytest.mark.parametrize(
    ("kind", "output", "named"),
    [
        (StepKind.TOOL_RESULT, "Exit code 127\n/bin/bash: line 1: qpdf: command not found", "qpdf"),
        (StepKind.TOOL_RESULT, "/bin/bash: eval: line 1: qpdf: command not found\r\n", "qpdf"),
        (StepKind.TOOL_RESULT, "ModuleNotFoundError: No module named 'pypdf'", "pypdf"),
        (StepKind.TOOL_RESULT, "Error: Cannot find module 'pdf-lib'", "pdf-lib"),
        (StepKind.LOG, "env: \u2018node\u2019: No such file or directory", "node"),
        (StepKind.TOOL_RESULT, "Error: Cannot find module './mine'", None),
        (StepKind.TOOL_RESULT, "sh: 1: ./run.sh: not found", None),
        (StepKind.TOOL_RESULT, 'If you see "qpdf: command not found", install it.', None),
        (StepKind.ASSISTANT, "bash: qpdf: command not found", None),
    ],
)
def test_the_notice_names_what_a_tool_said_was_missing(kind, output, named):
    trials = (bundles.trial(NEW, 1, transcript=(Step(kind, output),) * 2), bundles.trial(NEW, 2))
    notice = tool_errors.missing_tools_notice(bundles.bundle(CaseRecord("a", "d", "Go.", trials=trials)))
    assert (notice and notice.partition(". ")[0]) == (
        named and f"In 1 of 2 trials the agent did not find a program or a module: {named} (1)"
    )
