"""`regrade` never checks an arm's work against another arm's version of the project's files."""

import pytest

from support.repos import Repo, skill_md
from support.trials import trials_of

CASE = "tests/.claude/skills/hello/fix"
OPTIONS = ("hello", "--gate", "none")


def verifier_outputs(repo):
    trials = trials_of(repo.report("hello.bundle.json"))
    return {trial["arm"]: trial["grade"]["verifier"] for trial in trials}


@pytest.mark.docker
def test_the_previous_arm_is_not_regraded_on_the_edited_files(tmp_path):
    files = {
        ".claude/skills/hello/SKILL.md": skill_md("hello", "Follow docs/style.md."),
        "docs/style.md": "old\n",
        f"{CASE}/case.md": "## Prompt\nFix it.\n",
        f"{CASE}/verifier/verify.sh": "true",
    }
    repo = Repo(tmp_path).write(files).commit().write({"docs/style.md": "new\n"})
    run = ("run", *OPTIONS, "--agent-command", "true", "--trials", "1")
    assert repo.cli(*run).returncode == 0

    repo.write({f"{CASE}/verifier/verify.sh": "cat docs/style.md"})
    regraded = repo.cli("regrade", *OPTIONS)
    outputs = verifier_outputs(repo)
    assert outputs["new"] == {"passed": True, "output": "new\n"}
    assert outputs["previous"]["passed"] is None
    assert "its own version of the project's files" in " ".join(regraded.stderr.split())

    repo.cli(*run)
    assert verifier_outputs(repo)["previous"] == {"passed": True, "output": "old\n"}
