"""Several skills at once, and the reports folder over time. Isolation is not the point, so in worktrees."""

import json
import shutil

from support.in_process import cli_in_process
from support.repos import REUSING, skill_md
from support.trials import PARROT, case_files, hello_repo, skill_files


def run(repo, *args):
    return cli_in_process(repo, "run", "--agent-command", PARROT, "--trials", 1, "--sandbox", REUSING, *args)


def board(repo):
    return [row["path"] for row in repo.report("index.json")["rows"]]


def test_a_batch_goes_on_past_a_skill_that_cannot_be_run(tmp_path):
    repo = hello_repo(tmp_path).write(skill_files("good", "bad") | skill_files("good", "caseless"))
    repo.write({"tests/skills/bad/one/case.md": "## Prompt\nHi.\n\n## Rubirc\n- x\n"})
    done = run(repo)
    assert done.returncode == 3
    rows = repo.report("index.json")["rows"]
    assert [(row["skill"], row["link"]) for row in rows] == [("bad", None), ("hello", "hello.html")]
    assert "Rubric" in rows[0]["reason"]

    (repo.root / "tests/skills/bad/one/case.md").unlink()
    repo.write(case_files("one", skill="bad"))
    assert run(repo, "bad").returncode == 0
    assert [row["link"] for row in repo.report("index.json")["rows"]] == ["bad.html", "hello.html"]


def test_changed_runs_only_what_changed_and_one_case_stays_out_of_history(tmp_path):
    repo = hello_repo(tmp_path).write(skill_files("good", "other") | case_files(skill="other")).commit()
    assert json.loads(run(repo, "--changed", "--json").stdout)["skills"] == []
    repo.write(skill_files("good too", "other"))
    done = run(repo, "--changed", "--json", "--case", "greet")
    assert [results["skill"] for results in json.loads(done.stdout)["skills"]] == ["other"]
    assert not list((repo.root / "tests/.reports").glob("*.history.jsonl"))


def test_history_follows_a_skill_whose_key_changes(tmp_path):
    repo = hello_repo(tmp_path)
    run(repo, "hello")
    repo.write({"plugins/hello/SKILL.md": skill_files("other")["skills/hello/SKILL.md"]}).commit()
    (results,) = json.loads(run(repo, "skills/hello", "--json").stdout)["skills"]
    (history,) = (repo.root / "tests/.reports").glob("*.history.jsonl")
    assert history.name == f"{results['key']}.history.jsonl" != "hello.history.jsonl"
    assert len(history.read_text().splitlines()) == 2


def test_history_stays_with_its_skill_when_two_swap_their_keys(tmp_path):
    repo = hello_repo(tmp_path).write(skill_files("bad", "other") | case_files(skill="other")).commit()
    run(repo)
    repo.write({"skills/hello/SKILL.md": skill_md("other", "good")})
    repo.write({"skills/other/SKILL.md": skill_md("hello", "bad")}).commit()
    run(repo)
    for key, verdict in (("other", "pass"), ("hello", "fail")):
        lines = (repo.root / f"tests/.reports/{key}.history.jsonl").read_text().splitlines()
        assert [json.loads(line)["efficacy"] for line in lines] == [verdict] * 2
    assert len(list(repo.root.glob("tests/.reports/*.results.json"))) == 2


def test_a_skill_called_index_keeps_its_page_and_one_without_cases_leaves_the_board(tmp_path):
    repo = hello_repo(tmp_path).write(skill_files("good", "index") | case_files(skill="index"))
    assert run(repo).returncode == 0
    assert board(repo) == ["skills/hello", "skills/index"]
    assert "index.html" not in [row["link"] for row in repo.report("index.json")["rows"]]
    shutil.rmtree(repo.root / "tests/skills/hello")
    run(repo)
    assert board(repo) == ["skills/index"]


def test_in_a_batch_a_named_case_runs_only_where_it_is(tmp_path):
    repo = hello_repo(tmp_path).write(skill_files("good", "other") | case_files("own", skill="other"))
    done = run(repo, "--case", "own", "--json")
    assert (done.returncode, [one["skill"] for one in json.loads(done.stdout)["skills"]]) == (0, ["other"])
    done = run(repo, "--case", "own", "--case", "nope")
    assert (done.returncode, "--case nope" in done.stderr) == (2, True)


def test_a_dry_run_prints_its_own_document_even_with_nothing_to_run(tmp_path):
    def dry(*args):
        done = run(repo, "--dry-run", "--json", *args)
        plan = json.loads(done.stdout)
        return done.returncode, plan["agent"], len(plan["skills"]), len(plan["unrun"])

    repo = hello_repo(tmp_path)
    assert dry("--changed") == (0, None, 0, 0)
    repo.write(skill_files("good", "bad") | {"tests/skills/bad/one/case.md": "## Rubirc"})
    assert dry("--changed") == (3, None, 0, 1)
    assert dry() == (3, "command", 1, 1)
    assert not (repo.root / "tests/.reports").exists()


def test_a_reader_that_has_gone_changes_neither_the_run_nor_its_status(tmp_path):
    repo = hello_repo(tmp_path)
    with repo.start("run", "--agent-command", PARROT, "--trials", 1, "--sandbox", "worktree") as process:
        process.stdout.close()
        process.stderr.close()
    assert (process.returncode, repo.report("hello.results.json")["efficacy"]) == (0, "pass")


def test_a_terminal_that_lacks_a_character_gets_its_escape(tmp_path):
    repo = hello_repo(tmp_path).write(case_files("\u65e5"))
    args = ("--agent-command", PARROT, "--trials", 1, "--sandbox", "worktree")
    done = cli_in_process(repo, "run", *args, encoding="koi8-r")
    assert (done.returncode, "\\u65e5" in done.stdout) == (0, True), done.stderr


def test_a_report_that_cannot_be_written_is_no_mistake_of_set_up_and_loses_no_trial(tmp_path):
    repo = hello_repo(tmp_path)
    blocked = repo.root / "tests/.reports/hello.html"
    agent = ("--agent-command", f"mkdir -p {blocked}; {PARROT}")  # The obstacle appears during the run.
    done = run(repo, "hello", *agent)
    assert (done.returncode, "run again" in done.stderr.splitlines()[-1]) == (3, True)
    blocked.rmdir()
    assert json.loads(run(repo, "hello", *agent, "--json").stdout)["skills"][0]["arms"]["new"]["reused"] == 1
