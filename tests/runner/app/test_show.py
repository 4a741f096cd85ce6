"""`show`, on a run in the worktree sandbox, and the export of an agent's files."""

import json
import os
from pathlib import Path

import jsonschema
import pytest

from skilltrial.app.commands.export import export_tree
from skilltrial.errors import UserError
from skilltrial.tree import Entry, Tree
from support.in_process import cli_in_process
from support.trials import case_files, hello_repo

AGENT = """mkdir out; printf 'a\\0%s' "$TRIAL" > out/made.bin; echo note > note.txt; ln -s note.txt link
if [ -n "$SKILL_DIR" ] && [ "$TRIAL" = 2 ]; then printf 'bad \\033[2J\\n::error::x'; else echo good; fi"""
SCHEMA = Path(__file__).parents[3] / "docs/schemas/show.schema.json"


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    repo = hello_repo(tmp_path_factory.mktemp("show"), verifier='echo looked; grep -q good "$ANSWER"')
    done = repo.cli("run", "--sandbox", "worktree", "--agent-command", AGENT, "--trials", 2)
    lost = "Case `greet` lost 1 of 2 pairs to `none`.\n  Prompt: Do greet.\n"
    assert f"{lost}  The verifier failed trial 2: looked" in done.stdout
    assert "skilltrial show hello greet --trial 2" in done.stdout
    assert (done.stdout + done.stderr).count("no isolation") == 1
    return repo


def test_by_default_it_prints_the_trial_that_was_lost(repo):
    text = repo.cli("show", "hello", "greet").stdout
    assert text.startswith("hello, greet, trial 2 of new: failed\n")
    for part in ("Prompt\n  Do greet.", "+note", "Verifier: failed\n  looked", "new against none: loss"):
        assert part in text
    assert "\x1b" not in text and "::error" not in text


def test_it_exports_the_chosen_trials_files_from_the_store(repo, tmp_path):
    done = cli_in_process(
        repo, "show", "hello", "greet", "--arm", "none", "--trial", 1, "--export", tmp_path, "--json"
    )
    shown = json.loads(done.stdout)
    jsonschema.validate(shown, json.loads(SCHEMA.read_bytes()))
    assert (shown["trial"]["run"]["answer"], shown["pairs"][0]["outcome"]) == ("good\n", "tie")
    assert shown["exported"] == ["note.txt", "out/made.bin"]
    assert (tmp_path / "out/made.bin").read_bytes() == b"a\x001"
    assert "a link could lead outside the folder: link" in done.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("gret", "Did you mean greet?"),
        ("greet --arm previous", "It has new and none"),
        ("greet --trial 3", "The last is 2"),
        ("greet --confirmation", "no confirmation trial of new"),
        ("greet --out elsewhere", "Run `skilltrial run hello` first"),
        ("greet --store elsewhere --export x", "does not hold the files of trial 2 of new"),
    ],
)
def test_what_is_not_there_is_said_in_one_line(repo, line, cause):
    done = cli_in_process(repo, "show", "hello", *line.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


def test_each_case_comes_from_its_latest_run(tmp_path):
    repo = hello_repo(tmp_path).write(case_files("other")).commit()
    for answer, chosen in (("full", ()), ("chosen", ("--case", "greet"))):
        cli_in_process(
            repo,
            "run",
            "hello",
            *chosen,
            "--sandbox",
            "worktree",
            "--agent-command",
            f"echo {answer}",
            "--trials",
            1,
        )
    assert "Answer\n  chosen" in cli_in_process(repo, "show", "hello", "greet").stdout
    assert "Answer\n  full" in cli_in_process(repo, "show", "hello", "other").stdout


def test_an_export_stays_inside_its_folder_and_can_be_repeated(tmp_path):
    odd = Tree.of(dict.fromkeys(["../up", str(tmp_path / "abs"), "a/../../up", "a/.GIT/config"], "x"))
    tree = odd | Tree([Entry("l", link=".."), Entry("l/f", b"x"), Entry("run.sh", b"x", executable=True)])
    for _ in range(2):
        assert export_tree(tree, tmp_path / "out").written == ("l/f", "run.sh")
    files = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file())
    assert files == ["out/l/f", "out/run.sh"]
    assert os.access(tmp_path / "out/run.sh", os.X_OK)


@pytest.mark.parametrize("path", ["mine", "mine/below", "linked/new", "dangling", "folder"])
def test_an_export_writes_nothing_if_anything_is_in_the_way(tmp_path, path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "mine").write_text("mine")
    (tmp_path / "linked").symlink_to("folder")
    (tmp_path / "dangling").symlink_to("absent")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(UserError, match="already exists with other content"):
        export_tree(Tree.of({"a-first": "x", path: "ours"}), tmp_path)
    assert (sorted(tmp_path.rglob("*")), (tmp_path / "mine").read_text()) == (before, "mine")
