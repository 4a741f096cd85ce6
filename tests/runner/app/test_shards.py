import pytest

from support.in_process import cli_in_process
from support.repos import Repo
from support.trials import PARROT, case_files, counts, hello_repo, skill_files


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    repo = hello_repo(tmp_path_factory.mktemp("shards"))
    repo.write(case_files("strict", verifier='grep -qx good "$ANSWER"'))
    repo.write(skill_files("good", "other") | case_files(skill="other")).commit().write(
        skill_files("good too")
    )
    run(repo, "--shard", "1/2", "--out", "part1", cli=Repo.cli)  # Another process must make the same plan.
    run(repo, "--shard", "2/2", "--out", "part2")
    return repo


def run(repo, *args, cli=cli_in_process):
    done = cli(repo, "run", "--agent-command", PARROT, "--trials", 1, "--sandbox", "worktree", *args)
    assert done.returncode in (0, 1), done.stderr


def test_merged_shards_give_the_results_of_one_run(repo):
    held = [[case["name"] for case in repo.report("hello.bundle.json", f"part{n}")["cases"]] for n in (1, 2)]
    assert held == [["greet"], ["strict"]]
    run(repo, "--fresh")
    for cli in (Repo.cli, cli_in_process):
        assert cli(repo, "merge", "part2", "part1", "--out", "joined").returncode == 1
    for skill in ("hello", "other"):
        joined, whole = (
            repo.report(f"{skill}.results.json", "joined"),
            repo.report(f"{skill}.results.json"),
        )
        assert counts(joined) == counts(whole)
        assert joined["cases"] == whole["cases"]
        assert len((repo.root / f"joined/{skill}.history.jsonl").read_text().splitlines()) == 1
    assert [row["skill"] for row in repo.report("index.json", "joined")["rows"]] == ["hello", "other"]


def test_a_shard_may_be_empty_and_one_that_is_run_again_reaches_the_history(tmp_path):
    repo = hello_repo(tmp_path)
    for index, extra in ((2, ()), (1, ()), (1, ("--fresh",))):
        run(repo, "--shard", f"{index}/2", "--out", f"part{index}", *extra)
        if index == 1:
            assert cli_in_process(repo, "merge", "part1", "part2", "--out", "joined").returncode == 0
    assert len((repo.root / "joined/hello.history.jsonl").read_text().splitlines()) == 2


def test_a_missing_shard_is_named_and_nothing_is_written(repo):
    done = cli_in_process(repo, "merge", "part1", "--out", "half")
    assert (done.returncode, "2/2" in done.stderr, (repo.root / "half").exists()) == (2, True, False)


def test_shards_of_different_plans_are_refused(repo):
    run(repo, "--shard", "1/2", "--out", "foreign", "--timeout", 99)
    done = cli_in_process(repo, "merge", "foreign", "part2", "--out", "mixed")
    assert (done.returncode, "different plans" in done.stderr) == (2, True)
