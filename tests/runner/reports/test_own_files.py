"""No command replaces or deletes a file that skilltrial did not write."""

import shutil
from pathlib import Path

import pytest

from skilltrial.engine.store import Store
from skilltrial.errors import RunStopped, UserError
from skilltrial.reports import ownership
from skilltrial.reports.folder import ReportFolder, load_document
from skilltrial_core.records.bundle import Bundle
from skilltrial_core.records.results import UnrunSkill
from support.in_process import cli_in_process
from support.model_server import ModelServer
from support.repos import Repo
from support.trials import PARROT, calling, case_files, hello_repo, keyed, skill_files

RELEASED = Path(__file__).parents[1] / "released/0.1.0/reports"
MINE = "Written by hand.\n"
QUICK = ("--sandbox", "worktree", "--trials", 1, "--out", "docs")
SUITE = {
    "suite/one/case.md": "## Prompt\nGreet.\n",
    "suite/one/verifier/verify.sh": 'grep -q good "$ANSWER"\n',
}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def reports(tmp_path):
    """A folder with the report of `hello`, its history and the leaderboard."""
    made = ReportFolder(shutil.copytree(RELEASED, tmp_path / "reports"))
    made.write_index([made.write(load_document(made.folder / "hello.bundle.json", Bundle))], [])
    return made


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("run", "index.md"),
        ("run hello", "hello.md"),
        ("run hello", ".lock"),
        ("calibrate hello", "hello.calibration.json"),
        ("compare hello", "hello.compare.html"),
        ("blame hello", "hello.blame.json"),
        ("ablate hello", "hello.ablate.patch"),
    ],
)
def test_a_file_in_the_way_is_refused_before_any_model_call(tmp_path, command, name):
    repo = hello_repo(tmp_path).write(skill_files("still good") | {f"docs/{name}": MINE})
    with ModelServer() as server:
        done = cli_in_process(
            repo, *command.split(), "--agent-command", calling(PARROT), *QUICK, env=keyed(server)
        )
    assert (done.returncode, server.requests) == (2, []), done.stderr
    assert f"{name}: skilltrial did not write this file" in done.stderr
    assert contents(tmp_path / "docs") == {tmp_path / "docs" / name: MINE.encode()}


def test_every_file_that_a_command_writes_is_known_again_and_a_foreign_index_stays(tmp_path):
    repo = hello_repo(tmp_path).write(SUITE | {"docs/index.html": MINE})
    options = ("--agent-command", PARROT, *QUICK)
    evaluate = ("eval", "hello", "--suite", "suite", "--model", "m", *options)
    for command in (("run", "hello", *options), ("calibrate", "hello", *options), evaluate):
        done = cli_in_process(repo, *command)
        assert done.returncode == 0, done.stderr
    assert cli_in_process(repo, "rank", "docs", "--out", "docs").returncode == 0
    files = list((tmp_path / "docs").glob("[!.]*"))
    assert len(files) == 13
    assert [path.name for path in files if not ownership.is_written_by_skilltrial(path)] == ["index.html"]
    assert (tmp_path / "docs/index.html").read_text() == MINE

    (page,) = (tmp_path / "docs").glob("*.eval.html")
    for path, command in (
        (page, evaluate),
        (tmp_path / "docs/hello.md", ("regrade", "hello", "--sandbox", "worktree", "--out", "docs")),
        (tmp_path / "docs/ranking.html", ("rank", "docs", "--out", "docs")),
    ):
        path.write_text(MINE)
        done = cli_in_process(repo, *command)
        assert (done.returncode, path.read_text(), path.name in done.stderr) == (2, MINE, True)


def test_triggers_refuses_before_any_model_call(tmp_path):
    queries = {"skills/hello/evals/triggers.json": '[{"query": "Greet.", "should_trigger": true}]'}
    repo = hello_repo(tmp_path).write(queries | {"docs/hello.triggers.html": MINE})
    with ModelServer() as server:
        done = cli_in_process(
            repo, "triggers", "hello", "--agent", "builtin", "--out", "docs", env=keyed(server)
        )
    assert (done.returncode, server.requests, "did not write" in done.stderr) == (2, [], True)


def test_merge_writes_nothing_if_one_file_is_in_the_way(reports, tmp_path):
    here = Repo(tmp_path, init=False).write({"docs/index.md": MINE})
    done = cli_in_process(here, "merge", reports.folder, "--out", "docs")
    assert (done.returncode, list(contents(tmp_path / "docs").values())) == (2, [MINE.encode()])


def test_render_replaces_only_what_it_could_write_again(reports):
    here = Repo(reports.folder, init=False).write({"README.md": MINE, "empty.xml": ""})
    shutil.copyfile(reports.folder / "hello.bundle.json", reports.folder / "kept.json")
    before = contents(reports.folder)
    for refused in (("--markdown", "README.md"), ("--json", "kept.json")):
        done = cli_in_process(here, "render", "hello.bundle.json", "--html", "new.html", *refused)
        assert (done.returncode, contents(reports.folder)) == (2, before)
    again = ("--json", "hello.results.json", "--html", "hello.html", "--markdown", "hello.md")
    assert cli_in_process(here, "render", "hello.bundle.json", *again, "--junit", "empty.xml").returncode == 0


def test_the_ci_steps_keep_the_users_files_in_their_folder(tmp_path):
    repo = Repo(tmp_path / "repo").write(skill_files("good") | case_files()).commit()
    folder = Repo(tmp_path / "ci", init=False)
    plan = ("plan", "--all", "--options=--sandbox worktree --agent-command cat")
    for name, step in (
        ("jobs/plan.json", plan),
        ("jobs/1/notes/todo.txt", ("run", 1)),
        ("reports/index.html", ("report",)),
        ("history/hello.history.jsonl", ("report",)),
    ):
        folder.write({name: MINE})
        done = cli_in_process(repo, "ci", *step, "--dir", folder.root)
        assert (done.returncode, (folder.root / name).read_text()) == (2, MINE), done.stderr
        (folder.root / name).unlink()
        if step is plan:
            assert cli_in_process(repo, "ci", *plan, "--dir", folder.root).returncode == 0


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("index.md", "## skilltrial\n\nHow we test our skills.\n"),
        ("index.html", "<!doctype html><title>Notes · skilltrial</title><p>Ours.</p>"),
        ("index.json", '{"format": 1, "rows": [{"id": 1}]}'),
        ("a.junit.xml", '<?xml version="1.0"?>\n<testsuites name="pytest"/>'),
        ("a.history.jsonl", '{"role": "user"}\n'),
        ("a.ablate.patch", "diff --git a/x b/x\n"),
    ],
)
def test_a_file_that_only_looks_like_a_report_is_the_users(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert not ownership.is_writable(tmp_path / name)


def test_reports_are_known_with_other_line_ends_and_a_link_to_one_is_the_users(reports):
    reports.write_unrun(UnrunSkill("x", 'skills/"x"', "x", "why"))
    for path, data in contents(reports.folder).items():
        path.write_bytes(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"))
        assert ownership.is_written_by_skilltrial(path), path
    assert all(map(ownership.is_written_by_skilltrial, RELEASED.iterdir()))
    (reports.folder / "other.html").symlink_to("hello.html")
    with pytest.raises(UserError, match=r"other\.html"):
        reports.require_run_writable(["hello", "other"], index=True)


def test_a_file_that_appears_during_the_run_is_kept(reports):
    (reports.folder / "hello.md").write_text(MINE)
    with pytest.raises(RunStopped, match=r"hello\.md"):
        reports.write(load_document(reports.folder / "hello.bundle.json", Bundle))
    assert (reports.folder / "hello.md").read_text() == MINE


def test_a_renamed_skill_takes_only_its_reports_from_the_old_name(reports):
    (reports.folder / "hello.md").write_text(MINE)
    reports.move_history(["hello"], "hi")
    assert [path.name for path in reports.folder.glob("hello.*")] == ["hello.md"]


def test_the_users_gitignore_in_the_default_folder_is_kept(tmp_path):
    Repo(tmp_path, init=False).write({".reports/.gitignore": "*\n!*.history.jsonl\n"})
    ReportFolder(tmp_path / ".reports").create()
    assert (tmp_path / ".reports/.gitignore").read_text() == "*\n!*.history.jsonl\n"


def test_clean_keeps_other_programs_files_that_are_named_by_a_hash(tmp_path):
    names = (f"runs/{'a' * 32}/metrics.json", f"keys/{'a' * 64}.pem", f"views/{'a' * 64}.png")
    Repo(tmp_path, init=False).write(dict.fromkeys([*names, f"runs/{'b' * 32}/workspace.tar"], MINE))
    store = Store(tmp_path, 0)
    store.remove(list(store.entries()))
    assert sorted(contents(tmp_path)) == sorted(tmp_path / name for name in names)
