"""No warning is printed twice in one command."""

from types import SimpleNamespace

import pytest
from attrs import evolve

from skilltrial.app import running
from skilltrial.app.request import CommandRequest
from skilltrial.console import terminal
from skilltrial.console.reporter import TerminalReporter
from skilltrial.engine.plan import ArmPlan, GitInfo
from skilltrial.settings import Settings
from skilltrial_core.analysis.notices import make_notices
from skilltrial_core.records.results import JudgeSummary
from support import bundles
from support.model_server import MODEL
from support.trials import case_files, hello_repo, skill_files

WORKTREE = ("--sandbox", "worktree", "--agent-command", "echo good", "--trials", "1")


@pytest.fixture(autouse=True)
def nothing_printed_yet(monkeypatch):
    monkeypatch.setattr(terminal, "_warnings_printed", set())
    monkeypatch.setattr(terminal, "_printed_after_a_name", set())


@pytest.mark.parametrize(
    ("warnings", "printed"),
    [
        (["It is old.", "It is old."], ["It is old."]),
        (["a: It is old.", "It is old."], ["a: It is old."]),
        (["It is old.", "a: It is old."], ["It is old."]),
        (
            ["a: Refused x: odd.", "One is left out. Refused x: odd."],
            ["a: Refused x: odd.", "One is left out."],
        ),
        # Each of these tells the user about another skill.
        (["a: It is old.", "b: It is old."], ["a: It is old.", "b: It is old."]),
        (["a is old. Fix it.", "b is old. Fix it."], ["a is old. Fix it.", "b is old. Fix it."]),
    ],
)
def test_what_a_warning_repeats_is_left_out(capsys, warnings, printed):
    for warning in warnings:
        terminal.warn(warning)
    assert capsys.readouterr().err.splitlines() == [f"warning: {text}" for text in printed]


def test_a_warning_about_the_base_is_printed_once_for_all_skills(tmp_path):
    repo = hello_repo(tmp_path).write(skill_files("good", "other") | case_files(skill="other")).commit()
    repo.write({".git/MERGE_HEAD": repo.git("rev-parse", "HEAD")})
    done = repo.cli("run", "--skip-none", *WORKTREE)
    assert (done.stderr + done.stdout).count("A merge is in progress") == 1, done.stderr


def test_an_outdated_base_is_named_once_when_nothing_has_changed(tmp_path):
    repo = hello_repo(tmp_path)
    repo.git("remote", "add", "origin", str(tmp_path))
    repo.git("checkout", "-q", "-b", "topic")
    repo.commit().git("update-ref", "refs/remotes/origin/main", "HEAD")
    done = repo.commit().cli("run", "--changed", "--base", "main", *WORKTREE)
    assert done.returncode == 3, done.stderr
    assert (done.stderr + done.stdout).count("may be out of date") == 1


def test_an_outdated_base_does_not_hide_that_the_branch_shares_no_history_with_it(tmp_path):
    repo = hello_repo(tmp_path)
    repo.git("remote", "add", "origin", str(tmp_path / "missing"))
    repo.git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/trunk")
    repo.git("checkout", "-q", "--orphan", "unrelated")
    repo.git("commit", "-q", "-m", "Start again")
    done = repo.cli("run", "--changed", *WORKTREE)
    assert done.returncode == 3, done.stderr
    for words in ("may be out of date", "shares no history with main"):
        assert (done.stderr + done.stdout).count(words) == 1, done.stderr


@pytest.mark.parametrize(
    ("models", "judge"),
    [(["local"], None), (["local", "SmolLM3-3B"], None), (["local", MODEL], "local"), ([MODEL], "local")],
)
def test_the_warning_about_a_local_model_comes_before_the_trials_and_not_after(
    tmp_path, capsys, monkeypatch, models, judge
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up")
    settings = Settings(agent="builtin", sandbox="worktree", judge_model=judge, dry_run=True)
    arms = tuple(ArmPlan(model, None, model=model) for model in models)
    request = CommandRequest(settings, TerminalReporter(), tmp_path, None)
    with running.open_run_context(request, arms, needs_judge=bool(judge)) as context:
        origin = context.trial_source.origin(
            SimpleNamespace(arms=arms, cases=(), needs_judge=bool(judge), git=GitInfo())
        )
    before = capsys.readouterr().err
    bundle = evolve(bundles.bundle(), setup=origin.setup, arms=origin.arms)
    [notice] = [one for one in make_notices(bundle, JudgeSummary()) if one.kind == "local model"]
    assert before == f"warning: {notice.text}\n"
