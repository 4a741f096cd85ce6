"""What the plan of a run says about an instruction file that the chosen agent does not read."""

import pytest

from skilltrial.app.planning import planner
from skilltrial.errors import UserError
from skilltrial.settings import Settings
from skilltrial.sources import subjects
from skilltrial.sources.repository import Repository
from support.repos import Repo

CASE = {"tests/AGENTS.md/one/case.md": "## Prompt\nDo it.\n\n## Rubric\n- It is done.\n"}
POINTER, WITH_TEXT = "@AGENTS.md\n", "@AGENTS.md\n\nUse plan mode.\n"


def plan(repo, agent, *names):
    opened = Repository(repo.root)
    found = subjects.discover(opened)
    chosen = [subjects.select(found, name, repo.root) for name in names]
    return planner.plan_run(opened, found, chosen, Settings(agent=agent))


@pytest.mark.parametrize(
    ("before", "after", "agent", "unmeasured"),
    [
        (POINTER, WITH_TEXT, "codex", ["CLAUDE.md"]),
        (POINTER, WITH_TEXT, "claude-code", []),
        (None, WITH_TEXT, "codex", ["CLAUDE.md"]),
        (WITH_TEXT, None, "codex", ["CLAUDE.md"]),
        (None, POINTER, "codex", []),
        (None, WITH_TEXT, "claude-code", []),
    ],
)
def test_an_edit_to_a_name_that_the_agent_does_not_read_is_unmeasured(
    tmp_path, before, after, agent, unmeasured
):
    repo = Repo(tmp_path).write(
        {"AGENTS.md": "Use tabs.\n"} | CASE | ({"CLAUDE.md": before} if before else {})
    )
    repo.commit().write({"CLAUDE.md": after or ""})
    if after is None:
        (repo.root / "CLAUDE.md").unlink()
    (experiment,) = plan(repo, agent).experiments
    assert [edit.part for edit in experiment.edits] == unmeasured


def test_a_file_that_the_agent_does_not_read_is_an_error_if_named_and_else_is_not_run(tmp_path):
    case = {path.replace("AGENTS", "GEMINI"): text for path, text in CASE.items()}
    repo = (
        Repo(tmp_path).write({"AGENTS.md": "Use tabs.\n", "GEMINI.md": "Be brief.\n"} | CASE | case).commit()
    )
    with pytest.raises(UserError, match="does not read GEMINI"):
        plan(repo, "codex", "GEMINI.md")
    batch = plan(repo, "codex")
    assert [[item.path for item in items] for items in (batch.experiments, batch.unrun)] == [
        ["AGENTS.md"],
        ["GEMINI.md"],
    ]
