"""Each folder here was recorded from a release by `support.releases`, and is never made anew."""

import functools
import json
import platform
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

import skilltrial
from support import releases
from support.in_process import cli_in_process, use_folder_sandboxes
from support.model_server import ModelServer, judging
from support.repos import Repo
from support.trials import PARROT, calling, case_files, counts, keyed, reuse_worktree_trials, tally

CHECKOUT = Path(__file__).parents[3]
RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/surface.json"))
SURFACE = {
    "commands": lambda folder: releases.commands(sys.executable),
    "variables": lambda folder: releases.variables(CHECKOUT) | option_variables(),
    "workflow": lambda folder: releases.workflow(CHECKOUT),
    "schemas": lambda folder: releases.schemas(CHECKOUT),
    "documents": lambda folder: releases.documents(sys.executable, folder),
}


@functools.cache
def current_surface(part):
    with tempfile.TemporaryDirectory() as folder:
        return SURFACE[part](Path(folder))


def option_variables():
    return {fact.partition(" from ")[2] for fact in current_surface("commands")}


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / request.param.name)


def read(release, ending):
    return json.loads((release / f"reports/hello.{ending}.json").read_bytes())


def facts(document):
    """Verdicts, counts, names and hashes: all but the wording and the estimates, which may be improved."""
    return {
        path: value
        for path, value in releases.leaves(document)
        if not isinstance(value, float) and " " not in str(value) and not path.startswith(".notices")
    }


def differing(old, new):
    return {path: (was, new.get(path, "gone")) for path, was in old.items() if new.get(path, "gone") != was}


def test_there_is_a_release_to_hold_to():
    assert RELEASES


@pytest.mark.parametrize("part", SURFACE)
@pytest.mark.parametrize("recorded", RELEASES, ids=lambda folder: folder.name)
def test_nothing_of_its_surface_is_gone(recorded, part):
    promised = set(json.loads((recorded / "surface.json").read_bytes())[part])
    assert promised
    assert sorted(promised - current_surface(part)) == []


def test_its_bundle_renders_to_the_same_verdicts_and_counts(release):
    folder = Repo(release / "reports", init=False)
    done = cli_in_process(folder, "render", "hello.bundle.json", "--json", "-", "--html", "page.html")
    assert done.returncode == 0, done.stderr
    then, now = read(release, "results"), json.loads(done.stdout)
    assert differing(facts(then), facts(now)) == {}
    assert dict(releases.leaves(then)).keys() <= dict(releases.leaves(now)).keys()
    assert {notice["kind"] for notice in then["notices"]} <= {notice["kind"] for notice in now["notices"]}
    page = (folder.root / "page.html").read_text(encoding="utf-8")
    assert [text for text in ("good good", "nothing", "It is good.", "scripted") if text not in page] == []


def test_its_results_make_a_leaderboard(release):
    folder = Repo(release / "reports", init=False)
    done = cli_in_process(folder, "render", "--leaderboard", "hello.results.json", "--json", "-")
    assert done.returncode == 0, done.stderr
    (row,) = json.loads(done.stdout)["rows"]
    assert row["skill"] == "hello"
    assert (row["efficacy"]["verdict"], row["regression"]["verdict"]) == ("pass", "fail")


def test_its_store_opens_with_every_trial(release):
    options = ["--store", "store", "--max-age", 100_000, "--dry-run", "--json"]
    shown = json.loads(cli_in_process(Repo(release, init=False), "clean", *options).stdout)
    assert (shown["kept"]["trials"], shown["removed"]["trials"]) == (12, 0)


def restored(release, tmp_path):
    """Return the repository that the release ran in, with its reports and its store."""
    repo = releases.edited_repo(tmp_path / "repo")
    shutil.copytree(release / "reports", repo.root / "tests/.reports")
    shutil.copytree(release / "store", repo.root / ".git/skilltrial/store")
    return repo


def test_its_trials_open_in_show(release, tmp_path):
    done = cli_in_process(
        restored(release, tmp_path), "show", "hello", "verified", "--arm", "previous", "--trial", 2
    )
    assert (done.returncode, "good good" in done.stdout) == (0, True), done.stderr


def test_its_trials_keep_their_grades_in_regrade_and_are_judged_again(release, tmp_path):
    repo = restored(release, tmp_path).write(case_files("judged", verifier=None, rubric="It is very good."))
    with ModelServer(judging(lambda text: text.count("good"))) as server:
        options = ("hello", "--sandbox", "worktree", "--gate", "none")
        done = cli_in_process(repo, "regrade", *options, env=keyed(server))
        assert done.returncode == 0, done.stderr
        assert server.requests and all(request.judged for request in server.requests)
        assert counts(repo.report("hello.results.json")) == counts(read(release, "results"))

        done = cli_in_process(
            repo.write(case_files("verified", verifier="true")), "regrade", *options, env=keyed(server)
        )
    assert "these checks need a new run" in done.stderr
    assert tally(repo.report("hello.results.json"), case=1) == (0, 0, 0, 2)


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the platform is part of a trial's key"
)
def test_a_run_reuses_only_what_equals_a_fresh_trial_and_adds_to_its_history(release, tmp_path, monkeypatch):
    """The first release's keys left out inputs. The next one's keys hold, but the grader has changed."""
    repo = restored(release, tmp_path)
    history = repo.root / "tests/.reports/hello.history.jsonl"
    before = history.read_text()
    use_folder_sandboxes(monkeypatch)
    reuse_worktree_trials(monkeypatch)
    with releases.FixedServer() as server:
        for name, value in keyed(server).items():
            monkeypatch.setenv(name, value)
        options = {"sandbox": "worktree", "trials": 2, "max_age": 100_000, "gate": "badges"}
        skilltrial.run("hello", repo=repo.root, agent_command=calling(PARROT), **options)
    cases = repo.report("hello.bundle.json")["cases"]
    reused = {case["name"]: sum(trial["reused"] for trial in case["trials"]) for case in cases}
    assert reused == {"judged": 0 if release.name == "0.1.0" else 6, "verified": 0}
    assert counts(repo.report("hello.results.json")) == counts(read(release, "results"))
    first, second = history.read_text().splitlines(keepends=True)
    assert first == before
    assert (json.loads(second)["efficacy"], json.loads(second)["regression"]) == ("pass", "fail")
