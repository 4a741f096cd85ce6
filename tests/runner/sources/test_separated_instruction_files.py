"""A branch turns two names of one instruction file into separate files."""

import shutil

import pytest

from skilltrial.app.planning import untested
from skilltrial.sources import cases, subjects
from skilltrial.sources.branch import base_cases
from skilltrial.sources.repository import Repository
from support.repos import Repo


def separated(root, case_folders, *, is_link=True):
    """Return a repository whose CLAUDE.md was a name for AGENTS.md at HEAD, and now has its own text."""
    repo = Repo(root).write({"AGENTS.md": "Be brief.\n"})
    for folder in case_folders:
        case = f"## Prompt\nDo {folder}.\n"
        repo.write({f"tests/{folder}/case.md": case, f"tests/{folder}/verifier/verify.sh": "true"})
    if is_link:
        (root / "CLAUDE.md").symlink_to("AGENTS.md")
    else:
        repo.write({"CLAUDE.md": "@AGENTS.md\n"})
    repo.commit()
    (root / "CLAUDE.md").unlink()
    return repo.write({"CLAUDE.md": "Be thorough.\n"})


def message_for(repo, path):
    opened = Repository.containing(repo.root)
    found = subjects.discover(opened)
    [file] = [subject for subject in found if subject.path == path]
    current = cases.read(opened, file, found).cases if cases.count(opened, file) else ()
    changes = base_cases.compare_cases(opened, file, current, repo.git("rev-parse", "HEAD").strip())
    return untested.describe_lost_cases(file, changes, skill_edited=True)


@pytest.mark.parametrize(
    ("with_cases", "without", "is_link"),
    [("AGENTS.md", "CLAUDE.md", True), ("CLAUDE.md", "AGENTS.md", True), ("AGENTS.md", "CLAUDE.md", False)],
)
def test_the_message_says_where_the_cases_stayed_and_copying_them_helps(
    tmp_path, with_cases, without, is_link
):
    repo = separated(tmp_path, [f"{with_cases}/one"], is_link=is_link)
    assert message_for(repo, without) == (
        f"{without} shared its text and its cases with {with_cases}, and is now a separate file. "
        f"The case one stayed with {with_cases}, so the change to {without} was not tested on it. "
        f"Copy it to tests/{without}, or restore the link or import between the files."
    )
    shutil.copytree(tmp_path / "tests" / with_cases, tmp_path / "tests" / without)
    assert message_for(repo, without) == message_for(repo, with_cases) == ""


def test_a_case_that_was_really_removed_is_still_called_removed(tmp_path):
    repo = separated(tmp_path, ["AGENTS.md/one", "AGENTS.md/two", "CLAUDE.md/own"])
    shutil.rmtree(tmp_path / "tests/AGENTS.md/two")
    message = message_for(repo, "CLAUDE.md")
    assert "The case one stayed with AGENTS.md" in message
    assert "The case two was removed" in message
