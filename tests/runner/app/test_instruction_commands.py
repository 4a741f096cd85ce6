"""The commands on an instruction file, as a user runs them."""

import json

import pytest

from support.in_process import cli_in_process
from support.pages import Page
from support.repos import REUSING, Repo
from support.trials import PARROT, hello_repo, tally

# It does well if the instructions say "rule" anywhere, and "poison" nowhere.
READER = "case $(cat CLAUDE.md docs/*.md) in *poison*) echo bad;; *rule*) echo good;; *) echo bad;; esac"
TEXT = "# Notes\n- Be kind.\n- Follow the rule.\n\n@docs/style.md\n"
CASE = {
    "tests/CLAUDE.md/one/case.md": "## Prompt\nDo it.\n",
    "tests/CLAUDE.md/one/verifier/verify.sh": 'grep -q good "$ANSWER"',
}


@pytest.fixture
def repo(tmp_path):
    files = {"AGENTS.md": TEXT, "docs/style.md": f"{'Indent well. ' * 30}\n"}
    repo = Repo(tmp_path / "repo").write(files | CASE)
    (repo.root / "CLAUDE.md").symlink_to("AGENTS.md")
    return repo.commit()


def ask(repo, *args, status=0, cli=cli_in_process):
    done = cli(repo, *args, "--agent-command", READER, "--sandbox", REUSING, "--trials", 1, "--json")
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def test_an_edit_to_an_import_fails_the_gate_and_blame_names_its_line(repo):
    repo.write({"AGENTS.md": TEXT.replace("kind", "nice"), "docs/style.md": "Add poison.\n"})
    row = {
        "name": "CLAUDE.md",
        "path": "CLAUDE.md",
        "cases": 1,
        "changed": True,
        "other_paths": ["AGENTS.md"],
    }
    assert json.loads(cli_in_process(repo, "list", "--changed", "--json").stdout) == [row]
    (results,) = ask(repo, "run", "--changed", status=1)["skills"]
    assert (results["path"], list(results["arms"])) == ("CLAUDE.md", ["new", "previous", "none"])
    assert (tally(results), tally(results, "regression")) == ((0, 1, 0, 0), (0, 0, 1, 0))
    assert "CLAUDE.md" in Page((repo.root / "tests/.reports/index.html").read_text()).shown
    hunks = ask(repo, "blame", "AGENTS.md")["hunks"]
    assert [(hunk["file"], hunk["guilty"]) for hunk in hunks] == [
        ("AGENTS.md", False),
        ("docs/style.md", True),
    ]


def test_blame_names_the_line_when_the_edit_also_moves_the_text_and_leaves_a_link(repo):
    for name in ("CLAUDE.md", "AGENTS.md"):
        (repo.root / name).unlink()
    repo.write({"CLAUDE.md": TEXT.replace("Be kind", "Add poison")})
    (repo.root / "AGENTS.md").symlink_to("CLAUDE.md")
    move, line = ask(repo, "blame", "CLAUDE.md", cli=Repo.cli)["hunks"]
    assert (move["guilty"], line["guilty"], line["file"], line["line"]) == (False, True, "CLAUDE.md", 2)
    assert "+(the text of AGENTS.md moves to CLAUDE.md)" in move["diff"]


def test_ablate_tests_list_items_and_imports_and_says_what_each_adds_to_a_request(repo):
    case = {"tests/CLAUDE.md/one/case.md": "---\nrepository: true\n---\n## Prompt\nDo it.\n"}
    repo.write(case | {"AGENTS.md": f"{TEXT}@README.md\n", "README.md": "x" * 389}).commit()
    parts = ask(repo, "ablate", "CLAUDE.md", cli=Repo.cli)["parts"]
    assert [(part["name"], part["finding"], part["request_tokens"], part["cut"]) for part in parts] == [
        ("Be kind.", "no-difference", 3, True),
        ("Follow the rule.", "needed", 5, False),
        ("docs/style.md", "no-difference", 102, True),
        ("README.md", "no-difference", 100, True),
    ]
    page = Page((repo.root / "tests/.reports/CLAUDE.md.ablate.html").read_text())
    assert "about 205 tokens in every request" in page.shown
    repo.git("apply", "tests/.reports/CLAUDE.md.ablate.patch")
    assert repo.git("status", "--porcelain") == " M AGENTS.md\n"
    assert (repo.root / "CLAUDE.md").read_text() == "# Notes\n- Follow the rule.\n\n"


def test_a_draft_can_be_a_file(repo):
    repo.write({"../short.md": "Be kind.\n"})
    (row,) = ask(repo, "compare", "CLAUDE.md", "--draft", "../short.md", cli=Repo.cli)["comparisons"]
    assert (row["wins"], row["losses"], row["errors"]) == (0, 1, 0)


def test_an_import_that_becomes_a_mention_is_still_in_the_workspace(repo):
    repo.write({"AGENTS.md": "@docs/style.md\nBe kind.\n", "docs/style.md": "The rule.\n"}).commit()
    repo.write({"AGENTS.md": "Read docs/style.md.\nBe kind.\n"})
    (results,) = ask(repo, "run", "CLAUDE.md")["skills"]
    assert [arm["success_rate"] for arm in results["arms"].values()] == [1, 1, 1]


def test_eval_takes_an_instruction_file(repo):
    arms = ask(repo, "eval", "CLAUDE.md", "--suite", "tests/CLAUDE.md")["arms"]
    assert [arm["success_rate"] for arm in arms.values()] == [1, 0]


def test_check_finds_a_missing_import_and_a_broken_link_but_accepts_a_link_into_the_project(repo):
    repo.write({"AGENTS.md": "@gone.md\nSee [style](docs/style.md) and [more](docs/more.md).\n"})
    report = json.loads(cli_in_process(repo, "check", "--no-containers", "--json").stdout)
    messages = [finding["message"] for finding in report["findings"] if finding["case"] is None]
    assert (report["skills"], report["cases"], report["errors"], len(messages)) == (1, 1, 0, 2)
    assert 'it imports "gone.md"' in messages[0]
    assert "AGENTS.md:2: this line links to docs/more.md, which does not exist" in messages[1]


def test_check_warns_of_a_rubric_item_that_names_the_file(repo):
    repo.write({"tests/CLAUDE.md/one/case.md": "## Prompt\nDo it.\n\n## Rubric\n- Follows AGENTS.md.\n"})
    output = cli_in_process(repo, "check", "--no-containers").stdout
    assert "tells the judge which result had the instruction file" in output
    assert "1 instruction file, 1 case, 0 errors" in output


def test_check_names_the_deleted_file_whose_cases_are_left(repo):
    (repo.root / "CLAUDE.md").unlink()
    output = " ".join(cli_in_process(repo, "check", "--no-containers").stdout.split())
    assert "tests/CLAUDE.md: these cases never run, because there is no CLAUDE.md" in output


def test_an_instruction_file_has_no_triggers(repo):
    done = cli_in_process(repo, "triggers", "CLAUDE.md")
    assert (done.returncode, "CLAUDE.md has no triggers" in done.stderr) == (2, True)


def test_a_file_with_no_cases_is_only_listed(tmp_path):
    repo = hello_repo(tmp_path).write({"CLAUDE.md": "@gone.md\n[a](b.md)\n"})
    run = ("run", "--agent-command", PARROT, "--sandbox", REUSING, "--trials", 1)
    for args in (run, (*run, "--changed"), ("check", "--no-containers")):
        done = cli_in_process(repo, *args)
        assert (done.returncode, "CLAUDE" in done.stdout + done.stderr) == (0, False), args
    assert "CLAUDE" not in (repo.root / "tests/.reports/index.html").read_text()
    listed = cli_in_process(repo, "list")
    assert "1 skill and 1 instruction file, 1 with cases, 1 changed" in listed.stdout
    assert "CLAUDE" not in listed.stderr
    assert [row["name"] for row in json.loads(cli_in_process(repo, "list", "--json").stdout)] == ["hello"]
    assert "CLAUDE" not in cli_in_process(repo, "list", "--changed").stdout
    named = cli_in_process(repo, *run, "CLAUDE.md")
    assert (named.returncode, "skilltrial init CLAUDE.md" in named.stderr) == (2, True)
