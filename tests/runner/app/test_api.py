import json
from concurrent.futures import ThreadPoolExecutor

import attrs
import pytest

import skilltrial
from support.in_process import use_folder_sandboxes
from support.trials import PARROT, case_files, hello_repo, skill_files


@pytest.mark.docker
def test_runs_on_two_threads_give_the_json_as_attributes_and_print_nothing(tmp_path, capfd):
    repos = [hello_repo(tmp_path / body, body) for body in ("good", "bad")]
    with ThreadPoolExecutor() as threads:
        helped, useless = threads.map(
            lambda repo: skilltrial.run(
                ["hello"], repo=repo.root, trials=2, agent_command=PARROT, gate="badges"
            ),
            repos,
        )
    assert capfd.readouterr() == ("", "")
    assert [(runs[0].efficacy, runs.exit_status) for runs in (helped, useless)] == [("pass", 0), ("fail", 1)]
    assert (helped[0].cases[0].efficacy.wins, helped[0].arms["none"].success_rate) == (2, 0)
    assert json.loads(json.dumps(attrs.asdict(helped[0]))) == repos[0].report("hello.results.json")


def test_by_default_a_red_badge_does_not_fail_a_skill_that_helps(tmp_path, monkeypatch):
    use_folder_sandboxes(monkeypatch)
    repo = hello_repo(tmp_path).write(case_files("easy", verifier="true")).commit()
    runs = skilltrial.run("hello", repo=repo.root, agent_command=PARROT, sandbox="worktree")
    assert (runs[0].findings["efficacy"], runs[0].efficacy, runs.exit_status) == ("better", "fail", 0)


@pytest.mark.docker
def test_a_batch_names_what_could_not_run_and_a_dry_run_gives_plans(tmp_path):
    repo = hello_repo(tmp_path).write({"skilltrial.toml": "trials = 1"})
    repo.write(skill_files("x", "broken") | {"tests/skills/broken/a/case.md": "## Promt\n"})
    (plan,) = skilltrial.run("skills/hello", repo=str(repo.root), agent_command=PARROT, dry_run=True)
    runs = skilltrial.run(repo=repo.root / "skills", agent_command=PARROT)
    assert (plan.trials_to_run, [one.skill for one in runs]) == (2, ["hello"])
    assert ([one.skill for one in runs.unrun], runs.exit_status) == (["broken"], 3)


@pytest.mark.docker
def test_evaluate_gives_the_eval(tmp_path, capfd):
    repo = hello_repo(tmp_path)
    case = skilltrial.evaluate("hello", suite="bugfix", repo=repo.root, agent_command="true", dry_run=True)
    measured = skilltrial.evaluate(
        "skills/hello", suite="bugfix", repo=repo.root, agent_command="true", trials=1
    )
    assert (measured.arms["new"].trials, measured.arms["new"].success_rate) == (case.cases, 0)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ({"trails": 2}, TypeError, "trails"),
        ({"trials": 0}, ValueError, "`trials`: 0 is not in the range"),
        ({"model": ["a", "b"]}, ValueError, "`model` takes a plain value"),
        ({"skills": ["helo"]}, ValueError, "did you mean hello"),
        ({"repo": "no/such"}, ValueError, "no such folder"),
    ],
)
def test_wrong_input_raises_a_plain_error(tmp_path, arguments, kind, words):
    with pytest.raises(kind, match=words):
        skilltrial.run(**{"repo": hello_repo(tmp_path).write(case_files()).root} | arguments)
