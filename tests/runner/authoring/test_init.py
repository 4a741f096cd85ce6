"""`init` without an author, and how it saves files."""

import json
import os

import pytest

from skilltrial.authoring import start
from skilltrial.authoring.saving import CaseFolder
from skilltrial.errors import UserError
from skilltrial.sources.cases import triggers
from skilltrial.tree import Entry, Tree
from support.in_process import cli_in_process
from support.repos import Repo, skill_md
from support.sources import load, look


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "kit").write({"skills/tidy/SKILL.md": skill_md("tidy", "Sort.")}).commit()


def first_skill(repo):
    opened, found = look(repo)
    return opened, found[0]


def test_the_starter_passes_check(repo):
    done = cli_in_process(repo, "init", "tidy")
    assert (done.returncode, done.stdout) == (0, "tests/skills/tidy/starter/case.md\n")
    checked = cli_in_process(repo, "check", "tidy", "--no-containers")
    assert checked.returncode == 0, checked.stdout + checked.stderr


@pytest.mark.parametrize(
    "description", ['"## Rubric\\n```sh\\n<!-- {x}"', "[1, 2]", "Résumés. Use when asked."]
)
def test_the_starter_loads_whatever_the_description_holds(tmp_path, description):
    repo = Repo(tmp_path).write({"SKILL.md": f"---\nname: top\ndescription: {description}\n---\nBody.\n"})
    assert start.write_starter(*first_skill(repo)).kept[0].path == "tests/starter"
    (case,) = load(repo, "top")
    assert len(case.grading.rubric) == 2 and "never sees" not in case.task.prompt


def test_with_no_skill_named_only_skills_without_cases_get_a_starter(repo):
    repo.write({"skills/done/SKILL.md": skill_md("done", "B"), "CLAUDE.md": "Be brief.\n"})
    repo.write({"tests/skills/done/a/case.md": "## Prompt\nGo.\n## Rubric\n- Goes.\n"})
    assert "tidy would get the starter case" in cli_in_process(repo, "init", "--dry-run").stdout
    (skill,) = json.loads(cli_in_process(repo, "init", "--json").stdout)["skills"]
    assert [(case["path"], case["source"]) for case in skill["kept"]] == [
        ("tests/skills/tidy/starter", "template")
    ]
    again = cli_in_process(repo, "init")
    assert (again.returncode, again.stdout) == (0, "") and "has cases already" in again.stderr


def test_a_number_of_cases_needs_an_author(repo):
    done = cli_in_process(repo, "init", "tidy", "--drafts", 2)
    assert done.returncode == 2 and "--cases needs an author" in done.stderr
    assert not (repo.root / "tests").exists()


def test_ci_alone_writes_only_the_workflow(repo):
    done = cli_in_process(repo, "init", "--ci", "--json", "--author-command", "false")
    assert json.loads(done.stdout)["workflow"] == ".github/workflows/skills.yml"
    assert repo.git("status", "--porcelain", "-uall") == "?? .github/workflows/skills.yml\n"


def test_nothing_is_overwritten_and_scripts_stay_executable(repo):
    repo.write({"tests/skills/tidy/Case/notes.md": "mine", "tests/skills/tidy/Triggers.json": "mine"})
    folder, tree = CaseFolder(*first_skill(repo)), Tree([Entry("run.sh", b"true", executable=True)])
    saved = [
        folder.add_case("case", tree),
        folder.add_case("case", tree),
        folder.add_file("triggers.json", b"[]"),
    ]
    assert saved == [f"tests/skills/tidy/{name}" for name in ("case-2", "case-3", "triggers-2.json")]
    assert [path.name for path in (folder.path / "Case").iterdir()] == ["notes.md"]
    assert (folder.path / "Triggers.json").read_text() == "mine"
    assert os.access(folder.path / "case-2/run.sh", os.X_OK)


def test_a_case_that_cannot_be_written_leaves_nothing(repo):
    folder = CaseFolder(*first_skill(repo))
    with pytest.raises(FileExistsError):
        folder.add_case("clash", Tree.of({"a": "", "a/b": ""}))
    assert list(folder.path.iterdir()) == []


def test_a_link_out_of_the_repository_is_refused(repo, tmp_path):
    (repo.root / "tests").symlink_to(tmp_path)
    with pytest.raises(UserError, match="leads out of the repository"):
        CaseFolder(*first_skill(repo))


@pytest.mark.parametrize("path", ["SKILL.md", "tidy/SKILL.md", ".claude/skills/tidy/SKILL.md"])
def test_every_saved_trigger_set_is_read_and_is_no_case(tmp_path, path):
    repo = Repo(tmp_path).write({path: skill_md("tidy", "Sort.")})
    for query in ("a", "b"):
        data = json.dumps([{"query": query, "should_trigger": True}]).encode()
        CaseFolder(*first_skill(repo)).add_file("triggers.json", data)
    assert sorted(each.query for each in triggers.load(*first_skill(repo))) == ["a", "b"]
    assert load(repo, "tidy") == []
