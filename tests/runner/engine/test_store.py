"""Tests which trials are reused and which are run again. A loopback server counts the agent runs."""

import json

import pytest

from support.in_process import cli_in_process
from support.model_server import ModelServer, judging
from support.repos import REUSING, Repo
from support.trials import PARROT, calling, case_files, hello_repo, keyed, skill_files, tally, trials_of


class Bench:
    def __init__(self, repo, server, sandbox):
        self.repo, self.server, self.sandbox = repo, server, sandbox

    def paid(self, *args, agent=PARROT, trials=2, forked=False):
        """Run a command, and return how many agent runs and judge calls it made.

        A `forked` command has its own process and hash seed, as a user's next command has.
        """
        before = len(self.server.requests)
        options = ("--agent-command", calling(agent), "--trials", trials) if args[0] != "regrade" else ()
        sandbox = "worktree" if (args[0], self.sandbox) == ("regrade", REUSING) else self.sandbox
        cli = Repo.cli if forked or sandbox == "docker" else cli_in_process
        self.done = cli(self.repo, *args, *options, "--sandbox", sandbox, env=keyed(self.server))
        assert self.done.returncode in (0, 1, 3), self.done.stderr
        judged = [bool(request.judged) for request in self.server.requests[before:]]
        return judged.count(False), judged.count(True)

    @property
    def results(self):
        return self.repo.report("hello.results.json")


@pytest.fixture
def bench(tmp_path, request):
    """Yield a `Bench` that uses Docker only in marked tests. A worktree is faster but cannot be restored."""
    sandbox = "docker" if request.node.get_closest_marker("docker") else REUSING
    with ModelServer(judging(len)) as server:
        yield Bench(hello_repo(tmp_path), server, sandbox)


@pytest.mark.docker
def test_agent_runs_across_cold_unchanged_edited_merged_and_regraded(bench):
    repo = bench.repo.write(case_files(rubric="Is long.") | skill_files("good 1"))
    assert bench.paid("run", "hello") == (6, 4)
    assert bench.paid("run", "hello") == (0, 0)
    assert bench.results["arms"]["new"]["reused"] == 2

    repo.write(skill_files("good 22"))
    assert bench.paid("run", "hello") == (2, 4)
    merged = [trial["run"]["id"] for trial in trials_of(repo.report("hello.bundle.json"), "new")]

    repo.commit().write(skill_files("good 333"))
    assert bench.paid("run", "hello") == (2, 4)
    assert [trial["run"]["id"] for trial in trials_of(repo.report("hello.bundle.json"), "previous")] == merged

    repo.write(case_files(rubric="Is very long."))
    assert bench.paid("regrade", "hello") == (0, 4)
    assert all(one["earlier_votes"] for one in repo.report("hello.bundle.json")["cases"][0]["judgements"])

    repo.write(case_files(rubric="Is very long.", verifier='! grep -q 333 "$ANSWER"'))
    assert bench.paid("regrade", "hello") == (0, 0)
    assert bench.done.returncode == 3, "a regrade has no fresh trials to confirm the losses with"
    assert tally(bench.results, "regression") == (0, 0, 2, 0)
    trial = trials_of(repo.report("hello.bundle.json"), "new")[0]
    assert [grade["verifier"]["passed"] for grade in [*trial["earlier_grades"], trial["grade"]]] == [
        True,
        False,
    ]

    lines = (repo.root / "tests/.reports/hello.history.jsonl").read_text().splitlines()
    assert [json.loads(line)["replay"] for line in lines] == [False, True, False, False]


@pytest.mark.docker
def test_a_new_verifier_grades_the_stored_workspace_as_the_agent_left_it(bench):
    bench.repo.write(
        {"tests/skills/hello/greet/fixture/old": "", "tests/skills/hello/greet/fixture/kept": "k"}
    )
    agent = "rm old; mkdir empty; printf '\\0\\1' > secret; chmod 600 secret; ln -s kept link"
    agent += "; name=$(printf '\\377'); mkdir $name; chmod 700 $name; echo x > /tmp/unrelated"
    bench.paid("run", "hello", agent=agent, trials=1)
    verifier = '[ ! -e old -a -d empty -a "$(stat -c %a%s secret)" = 6002 -a "$(cat link)" = k ]'
    verifier += " && stat -c %a $(printf '\\377') > /tmp/mode && grep -qx 700 /tmp/mode"
    bench.repo.write(case_files(verifier=verifier))
    assert bench.paid("run", "hello", agent=agent, trials=1) == (0, 0)
    assert bench.results["arms"]["new"]["success_rate"] == 1


@pytest.mark.docker
def test_a_new_verifier_finds_the_times_and_the_files_outside_the_workspace_that_the_agent_left(bench):
    bench.repo.write({"tests/skills/hello/greet/fixture/source": ""})
    agent = f"{PARROT} | tee /tmp/out > ~/out; echo built > app; stat -c %y source app . ~/out > ~/times"
    bench.paid("run", "hello", agent=agent, trials=1)
    verifier = "stat -c %y source app . /home/agent/out | cmp - /home/agent/times"
    bench.repo.write(
        case_files(verifier=f"{verifier} && t=tm && grep -q good /${{t}}p/out", assertion="touch app")
    )
    assert bench.paid("run", "hello", agent=agent, trials=1) == (0, 0)
    assert tally(bench.results) == (1, 0, 0, 0)


@pytest.mark.docker
def test_a_trial_that_was_not_stored_in_full_is_run_again_and_not_regraded(bench):
    agent = f"mkfifo /tmp/pipe; {PARROT}"
    bench.paid("run", "hello", agent=agent, trials=1)
    bench.repo.write(case_files(verifier='test -p /tmp/pipe && grep -q good "$ANSWER"'))
    bench.paid("regrade", "hello")
    assert (bench.done.returncode, tally(bench.results)) == (3, (0, 0, 0, 1))
    assert bench.paid("run", "hello", agent=agent, trials=1) == (2, 0)
    assert tally(bench.results) == (1, 0, 0, 0)


def test_with_no_container_a_later_run_reuses_nothing(bench, tmp_path_factory):
    bench.sandbox, prompt = "worktree", tmp_path_factory.mktemp("host") / "prompt"
    for text, rate in (("good", 1), ("bad", 0)):
        prompt.write_text(text)
        assert bench.paid("run", "hello", agent=f"cat {prompt.parent}/*", trials=1) == (2, 0)
        assert bench.results["arms"]["new"]["success_rate"] == rate


@pytest.mark.parametrize("why", ["its prompt changed", "its trials were errors"])
def test_a_case_that_cannot_be_regraded_is_inconclusive_and_not_dropped(bench, why):
    bench.repo.write(case_files("hard", verifier="false"))
    agent = PARROT if why == "its prompt changed" else f"! grep -q hard && {{ {PARROT}; }}"
    bench.paid("run", "hello", agent=agent, trials=1)
    bench.repo.write({"tests/skills/hello/hard/case.md": "## Prompt\nSomething else."})
    for _ in range(2):
        assert bench.paid("regrade", "hello") == (0, 0)
        assert (bench.done.returncode, bench.results["efficacy"]) == (3, "inconclusive")
        assert [tally(bench.results, case=case) for case in (0, 1)] == [(1, 0, 0, 0), (0, 0, 0, 1)]


def test_a_store_in_a_folder_of_the_users_hides_none_of_their_files_from_git(bench):
    bench.paid("run", "hello", "--store", ".", trials=1)
    assert not (bench.repo.root / "skills/.gitignore").exists()


def test_what_could_change_a_run_is_in_its_key(bench):
    assert bench.paid("run", "hello", trials=1, forked=True) == (2, 0)

    def to_run(*args, agent=PARROT, trials=1):
        assert bench.paid("run", "hello", "--dry-run", "--json", *args, agent=agent, trials=trials) == (0, 0)
        return json.loads(bench.done.stdout)["skills"][0]["trials_to_run"]

    assert to_run() == 0
    assert to_run(trials=3) == 4
    assert to_run(agent=f"{PARROT} ") == 2
    for option in (
        ["--model", "other"],
        ["--timeout", 9],
        ["--fresh"],
        ["--max-age", 0],
        ["--store", "else"],
    ):
        assert to_run(*option) == 2, option
    bench.repo.write({"tests/skills/hello/greet/fixture/new": ""})
    assert to_run() == 2


def test_errors_and_damaged_records_are_run_again(bench):
    agent = f'[ "$TRIAL" = 1 ] && {PARROT}'
    assert bench.paid("run", "hello", agent=agent) == (4, 0)
    assert bench.paid("run", "hello", agent=agent) == (2, 0)
    next(bench.repo.root.glob(".git/skilltrial/store/runs/*/run.json")).write_text('{"format": 1, "ru')
    assert bench.paid("run", "hello", agent=agent) == (3, 0)


def test_calibration_never_pairs_a_trial_with_itself(bench):
    bench.paid("run", "hello")
    assert bench.paid("calibrate", "hello", "--json") == (2, 0)
    assert json.loads(bench.done.stdout) == bench.repo.report("hello.calibration.json")
    assert bench.results["regression"] == "n/a"


def test_a_budget_cuts_the_run_short_and_the_next_run_resumes_it(bench):
    spent, _ = bench.paid("run", "hello", "--budget", "0.0003", "--jobs", 1, trials=3)
    assert (bench.done.returncode, spent, bench.results["efficacy"]) == (3, 2, "inconclusive")
    assert "budget" in bench.done.stderr
    assert bench.paid("run", "hello", trials=3) == (4, 0)
    assert bench.results["efficacy"] == "pass"


def test_stop_early_skips_what_cannot_matter_and_calls_none_of_it_an_error(bench):
    agent = '[ -n "$SKILL_DIR" ] || echo good'
    run = ("run", "hello", "--stop-early", "--gate", "badges", "--jobs", 1)
    runs, _ = bench.paid(*run, agent=agent, trials=5)
    assert runs < 8
    assert (bench.done.returncode, tally(bench.results)[3], bench.results["arms"]["new"]["errors"]) == (
        1,
        0,
        0,
    )
    assert bench.paid(*run, agent=agent, trials=5) == (0, 0)


@pytest.mark.docker
def test_a_skipped_trial_is_an_error_under_regrade_only_once_it_could_matter(bench):
    agent = '[ -n "$SKILL_DIR" ] || echo good'
    bench.paid("run", "hello", "--stop-early", "--jobs", 1, agent=agent, trials=5)
    bench.paid("regrade", "hello")
    assert (bench.results["efficacy"], tally(bench.results)[3]) == ("fail", 0)
    bench.repo.write(case_files(verifier='! grep -q good "$ANSWER"'))
    bench.paid("regrade", "hello")
    assert (bench.results["efficacy"], tally(bench.results)[3] > 0) == ("inconclusive", True)


def test_a_real_regression_is_confirmed_on_fresh_trials_of_both_arms(bench):
    bench.paid("run", "hello", trials=1)
    bench.repo.write(skill_files("broken"))
    runs, _ = bench.paid("run", "hello", "--gate", "regression", trials=1)
    fresh = bench.repo.report("hello.bundle.json")["cases"][0]["confirmation"]["trials"]
    assert (bench.done.returncode, bench.results["badges"]["regression"]["confirmation"]) == (1, "confirmed")
    assert runs == 1 + len(fresh)
    assert {trial["arm"] for trial in fresh} == {"new", "previous"}
    assert tally(bench.results, "regression") == (0, 0, 1, 0)
    assert bench.paid("run", "hello", "--gate", "regression", trials=1, forked=True) == (0, 0)

    bench.repo.write(skill_files("broken again"))
    assert bench.paid("run", "hello", "--gate", "regression", "--budget", "0.0007", trials=1)[0] > 2
    assert bench.done.returncode == 3
    again = bench.repo.report("hello.bundle.json")["cases"][0]["confirmation"]["trials"]
    assert not any(trial["reused"] for trial in again)


def test_a_false_alarm_keeps_its_red_badge_and_passes_the_gate(bench):
    bench.repo.write(skill_files("unlucky"))
    agent = (
        'if [ "$TRIAL" = 1 ]; then '
        + PARROT
        + '; elif grep -qs unlucky "$SKILL_DIR/SKILL.md"; then echo good; fi'
    )
    bench.paid("run", "hello", "--gate", "regression", agent=agent, trials=1)
    assert bench.done.returncode == 0
    assert bench.results["regression"] == "fail"
    assert bench.results["badges"]["regression"]["confirmation"] == "not confirmed"


def test_clean_shows_the_store_and_removes_only_its_own_files(bench):
    bench.repo.write({"store/runs/notes.txt": "mine"})
    bench.paid("run", "hello", "--store", "store", trials=1)

    def clean(*args):
        shown = json.loads(cli_in_process(bench.repo, "clean", "--store", "store", "--json", *args).stdout)
        return shown["kept"]["trials"], shown["removed"]["trials"]

    assert [clean(), clean("--all", "--dry-run"), clean(), clean("--max-age", 0), clean()] == [
        (2, 0),
        (0, 2),
        (2, 0),
        (0, 2),
        (0, 0),
    ]
    left = {path.name for path in (bench.repo.root / "store").rglob("*") if path.is_file()}
    assert left - {".gitignore"} == {"notes.txt"}
