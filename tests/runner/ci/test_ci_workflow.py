"""The three steps together, each on a machine of its own, and the YAML that joins them."""

import itertools
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from skilltrial.app.workflow import plan, report
from skilltrial.cli.ci import ci
from skilltrial.files import write_atomically
from skilltrial_core.records import codec
from skilltrial_core.records.bundle import Tokens
from support.actions import TOKEN, Hub, serving
from support.in_process import cli_in_process
from support.model_server import ModelServer, Reply
from support.repos import ADDS_REUSING, REUSING, Repo, skill_md
from support.trials import calling, keyed

ROOT = Path(__file__).parents[3]
WORKFLOWS = sorted((ROOT / ".github/workflows").glob("*.yml"))
AGENT = 'if [ -n "$SKILL_DIR" ]; then tail -n 1 "$SKILL_DIR/SKILL.md"; fi'
OPTIONS = shlex.join(["--sandbox", REUSING, "--agent-command", AGENT, "--jobs", "2"])


def skill(name, body="good", cases=("one",)):
    files = {f"skills/{name}/SKILL.md": skill_md(name, body)}
    for case in cases:
        files[f"tests/skills/{name}/{case}/case.md"] = f"## Prompt\nDo {case}.\n"
        files[f"tests/skills/{name}/{case}/verifier/verify.sh"] = 'grep -q good "$ANSWER"\n'
    return files


class Workflow:
    """Does what the YAML does: moves `jobs` as artifacts, and `history` and `store` as caches.

    The steps run in the test's process, unless a test sets `cli` to `Repo.cli`.
    """

    def __init__(self, root, api):
        self.hub, self.api, self.root = Hub(root), api, root
        self.cli = cli_in_process
        self._machines = itertools.count()

    def step(self, repo, *args, get=(), keep=()):
        machine = self.root / f"machine-{next(self._machines)}"
        machine.mkdir()
        for name, part in get:
            if (self.root / name).exists():
                shutil.copytree(self.root / name, machine / part)
        env = self.hub.event | ADDS_REUSING | {"SKILLTRIAL_CI_DIR": str(machine), "no_proxy": "127.0.0.1"}
        env |= {"GITHUB_OUTPUT": str(machine / "out"), "GITHUB_STEP_SUMMARY": str(machine / "summary")}
        done = self.cli(repo, "ci", *args, env=env | {"GITHUB_API_URL": self.api.url, "GITHUB_TOKEN": TOKEN})
        for name, part in keep:
            if (machine / part).exists():
                shutil.rmtree(self.root / name, ignore_errors=True)
                shutil.copytree(machine / part, self.root / name)
        done.machine = machine
        return done

    def run(self, *args, options=f"{OPTIONS} --trials 1", dead=()):
        artifacts, history = ("artifacts", "jobs"), ("history", "history")
        self.api.head = self.hub.origin.git(
            "for-each-ref", "--format=%(objectname)", "refs/heads/topic"
        ).strip()
        planned = self.step(self.hub.checkout(), "plan", f"--options={options}", *args, keep=[artifacts])
        assert planned.returncode == 0, planned.stderr
        lines = (planned.machine / "out").read_text().splitlines()
        outputs = dict(line.split("=", 1) for line in lines)
        commit = outputs.pop("commit")
        self.outputs = {name: json.loads(value) for name, value in outputs.items()}
        self.jobs = []
        for row in self.outputs["matrix"]["include"]:
            if row["name"] not in dead:
                store = (row["store"], "store")
                get, keep = [artifacts, history, store], [artifacts, store]
                self.jobs.append(self.step(self.hub.checkout(commit), "run", row["job"], get=get, keep=keep))
        nowhere = Repo(self.root / "empty", init=False)
        done = self.step(nowhere, "report", "--json", get=[artifacts, history], keep=[history])
        done.summary = (done.machine / "summary").read_text()
        return done

    def history(self):
        return {f.name.split(".")[0]: len(f.read_text().splitlines()) for f in self.root.glob("history/*")}


@pytest.fixture
def workflow(tmp_path):
    with serving() as api:
        yield Workflow(tmp_path, api)


def test_a_confirmed_regression_fails_the_check_and_its_fix_updates_the_comment(workflow):
    hub = workflow.hub
    hub.origin.write(skill("a") | skill("b")).commit()
    hub.branch().write(skill("a", "broken")).commit()
    hub.pull_request()
    done = workflow.run()
    assert done.returncode == 1, done.stderr + workflow.jobs[0].stderr
    assert re.search(r"\| `a` \|.*regression confirmed · ✕ 0 of", done.summary) and "`b`" not in done.summary
    assert (done.machine / "reports/index.html").exists() and (done.machine / "reports/a.html").exists()

    hub.origin.git("switch", "-q", "topic")
    hub.origin.write(skill("a", "good again")).commit()
    hub.pull_request()
    done = workflow.run()
    assert done.returncode == 0, done.stderr
    assert workflow.api.bodies == [f"<!-- skilltrial -->\n{done.summary}"]
    assert workflow.history() == {"a": 2}
    trials = json.loads((done.machine / "reports/a.bundle.json").read_text())["cases"][0]["trials"]
    assert {trial["arm"] for trial in trials if trial["reused"]} == {"previous", "none"}


def test_a_broken_assertion_fails_the_check_whose_jobs_share_the_false_alarms(workflow):
    case = '## Prompt\nDo one.\n\n## Hard assertion\n```sh\n! grep -q rude "$ANSWER"\n```\n'
    workflow.hub.origin.write(skill("a") | skill("b") | {"tests/skills/a/one/case.md": case}).commit()
    edits = {f"skills/{name}/SKILL.md": skill_md(name, "good but rude") for name in "ab"}
    workflow.hub.branch().write(edits).commit()
    workflow.hub.pull_request()
    done = workflow.run(options=f"{OPTIONS} --trials 1 --skip-none")
    assert (done.returncode, [job.returncode for job in workflow.jobs]) == (1, [1, 0])
    assert "**Broken hard assertion** in `one`: **confirmed**" in workflow.api.bodies[0]
    bundle = json.loads((done.machine / "reports/a.bundle.json").read_text())
    assert bundle["confirmation_plan"]["false_alarms"] == 0.02


def test_history_follows_a_rename_and_shards_add_one_line(workflow):
    hub = workflow.hub
    hub.origin.write(skill("a", cases=("one", "two")) | skill("b")).commit()
    hub.start("schedule")
    assert workflow.run().returncode == 0
    hub.branch().git("mv", "skills/a", "skills/z")
    hub.origin.git("mv", "tests/skills/a", "tests/skills/z")
    hub.origin.write({"skills/z/SKILL.md": skill_md("z", "good")}).commit()
    hub.pull_request()
    done = workflow.run("--cases-per-job=1")
    assert [row["name"] for row in workflow.outputs["matrix"]["include"]] == ["z 1/2", "z 2/2"]
    (results,) = json.loads(done.stdout)["skills"]
    assert (results["regression"], [case["name"] for case in results["cases"]]) == ("pass", ["one", "two"])
    assert workflow.history() == {"z": 2, "b": 1}


def test_a_dead_job_a_dead_shard_and_a_broken_skill_each_get_a_row(workflow):
    broken = skill("broken") | {"tests/skills/broken/one/case.md": "## Promt\nGo.\n"}
    workflow.hub.origin.write(skill("dead") | skill("fine") | skill("half", cases="ab") | broken).commit()
    workflow.hub.start("schedule")
    done = workflow.run("--cases-per-job=1", dead=["dead", "half 2/2"])
    assert (done.returncode, [job.returncode for job in workflow.jobs]) == (3, [2, 0, 0])
    batch = json.loads(done.stdout)
    reasons = {row["skill"]: row["reason"] for row in batch["unrun"]}
    assert [results["skill"] for results in batch["skills"]] == ["fine"]
    assert "did you mean Prompt" in reasons["broken"]
    assert "Its job ended without a result" in reasons["dead"] and "shard 2/2" in reasons["half"]
    assert done.summary.count("**Not run:**") == 3


def test_an_earlier_attempts_result_does_not_stand_in_for_a_dead_job(workflow):
    workflow.cli = Repo.cli  # Each step has its own process, as on GitHub.
    workflow.hub.origin.write(skill("a")).commit()
    workflow.hub.start("schedule")
    assert workflow.run().returncode == 0
    assert workflow.run("--gate=badges", dead=["a"]).returncode == 3


def test_a_shared_job_goes_on_past_a_broken_skill_and_drops_expired_trials(tmp_path):
    broken = skill("a") | {"tests/skills/a/one/case.md": ""}
    repo = Repo(tmp_path / "kit").write(broken | skill("b")).commit()
    head, folders = repo.git("rev-parse", "HEAD").strip(), plan.WorkflowFolders(tmp_path / "ci")
    jobs = plan.split_into_jobs(
        [plan.JobSkill(name, f"skills/{name}", name, 1) for name in "ab"], 20, max_jobs=1
    )
    words = tuple(shlex.split(f"{OPTIONS} --trials 1 --max-age 0"))
    made = plan.WorkflowPlan(commit=head, base=head, gate="none", options=words, jobs=jobs)
    write_atomically(folders.plan, codec.dumps(made))
    assert cli_in_process(repo, "ci", "run", 1, "--dir", folders.root).returncode == 3
    joined = report.merge_jobs(folders, made)
    assert ([row.skill for row in joined.unrun], [one.efficacy for one in joined.results]) == (
        ["a"],
        ["pass"],
    )
    assert not list(folders.store.glob("runs/*/run.json"))


def test_an_empty_matrix_passes_and_writes_no_comment(workflow):
    workflow.hub.origin.write(skill("a")).commit()
    workflow.hub.branch().write({"README.md": "words"}).commit()
    workflow.hub.pull_request()
    done = workflow.run()
    assert (done.returncode, workflow.outputs["jobs"], workflow.api.bodies) == (0, 0, [])
    assert "No skill with cases has changed" in done.summary


def fork_that_edits(workflow, body):
    workflow.hub.origin.write(skill("a")).commit()
    workflow.hub.branch().write(skill("a", body)).commit()
    workflow.hub.pull_request(fork=True)
    workflow.api.refusal = 403


def test_a_fork_with_no_secret_does_not_pass_unless_the_repository_accepts_that(workflow):
    fork_that_edits(workflow, "edited")
    done = workflow.run("--gate=none", options="")
    assert (done.returncode, workflow.outputs["skipped"]) == (3, 1)
    command = f"gh workflow run checks.yml -f pull-request=7 -f commit={workflow.api.head}"
    assert command in done.summary and command in done.stderr and "as on a fork" in done.stderr
    assert [row["skill"] for row in json.loads(done.stdout)["unrun"]] == ["a"]
    done = workflow.run("--without-secrets=pass", options="")
    assert (done.returncode, "**Not measured in this run:** `a`" in done.summary) == (0, True)


@pytest.mark.docker
def test_a_maintainers_run_decides_the_check_of_a_fork(workflow):
    fork_that_edits(workflow, "broken")
    hub, api, workflow.cli = workflow.hub, workflow.api, Repo.cli
    hub.start("workflow_dispatch")
    hub.event["GITHUB_SHA"], api.refusal = hub.tip("refs/pull/7/merge"), None  # what the workflow checks out
    reviewed = ("--pull-request=7", f"--commit={hub.tip('topic')}", "--gate=badges")
    done = workflow.run(*reviewed, options=shlex.join(["--agent-command", AGENT, "--trials", "1"]))
    assert (done.returncode, api.reruns) == (1, [42]), done.stderr
    (comment,) = api.bodies
    assert re.search(r"\| `a` \|.*✕ 0 of", comment)

    hub.pull_request(fork=True)
    done = workflow.run(options="")
    assert (done.returncode, api.bodies) == (1, [comment])
    assert "A maintainer's run measured this commit" in done.summary


@pytest.mark.parametrize(("budget", "price", "jobs"), [(0.3, 1, 1), (15, 50, 3)])
def test_the_budget_is_for_all_jobs_together(workflow, budget, price, jobs):
    """Each model call costs a third of the budget, and the skills need twelve."""
    skills = skill("a") | skill("b") | skill("c") if jobs == 1 else skill("a", cases="xyz")
    workflow.hub.origin.write(skills | {"skilltrial.toml": f"budget = {budget}"}).commit()
    workflow.hub.start("schedule")
    options = ["--sandbox", "worktree", "--agent-command", calling(AGENT), "--trials", "2"]
    options += ["--model", "m", "--price", f"m={price},0"]
    with ModelServer(lambda request: Reply(tokens=Tokens(input=100_000))) as server:
        workflow.hub.event |= keyed(server)
        done = workflow.run("--cases-per-job=1", options=shlex.join(options))
    assert (done.returncode, len(workflow.jobs)) == (3, jobs), done.stderr
    assert 1 <= len(server.requests) <= 3
    assert json.loads(done.stdout)["unrun"] == []


def test_a_changed_skill_with_no_cases_is_named(workflow):
    workflow.hub.origin.write(skill("a")).commit()
    workflow.hub.branch().write(skill("bare", cases=())).commit()
    workflow.hub.pull_request()
    done = workflow.run()
    assert done.returncode == 0
    assert "without cases:** `bare`" in done.summary and "bare has changed" in done.stderr


def test_a_plan_that_failed_is_no_pass(workflow):
    done = workflow.step(workflow.hub.origin, "report")
    assert done.returncode == 2
    assert "No verdict" in (done.machine / "summary").read_text()


def steps_of(path):
    return [
        step for job in yaml.safe_load(path.read_text())["jobs"].values() for step in job.get("steps", ())
    ]


def test_no_expression_is_expanded_inside_a_shell_command():
    commands = [step["run"] for path in WORKFLOWS for step in steps_of(path) if "run" in step]
    assert commands and not [command for command in commands if "${{" in command]


def test_the_workflow_calls_the_steps_with_options_that_they_have():
    calls = [
        s["run"] for s in steps_of(ROOT / ".github/workflows/benchmark.yml") if " ci " in s.get("run", "")
    ]
    steps = [re.search(r"skilltrial ci (\w+)", call)[1] for call in calls]
    assert steps == ["plan", "run", "report"]
    for step, call in zip(steps, calls, strict=True):
        known = {name for parameter in ci.commands[step].params for name in parameter.opts}
        assert set(re.findall(r"--[\w-]+", call)) <= known


def test_only_the_job_that_gets_no_secret_may_write():
    document = yaml.safe_load((ROOT / ".github/workflows/benchmark.yml").read_text())
    permissions = {name: job.get("permissions") for name, job in document["jobs"].items()}
    assert permissions == {"plan": {"contents": "read"}, "run": {"contents": "read"}, "report": None}
    assert "permissions" not in document  # The report job has what its caller gives.
    assert "secrets." not in json.dumps(document["jobs"]["report"])


def test_a_reviewed_pull_request_writes_no_cache_that_other_runs_restore():
    document = yaml.safe_load((ROOT / ".github/workflows/benchmark.yml").read_text())
    steps = {step.get("name"): step for step in steps_of(ROOT / ".github/workflows/benchmark.yml")}
    assert "inputs.pull-request == ''" in steps["Save the history"]["if"]
    assert steps["Restore the trial store"]["with"]["key"].startswith("${{ env.STORE_CACHE }}-")
    assert document["env"]["STORE_CACHE"].startswith("skilltrial-${{ inputs.pull-request && format('pull-")


def test_the_sample_in_the_docs_has_a_merge_queue_and_gives_only_inputs_that_exist():
    sample = yaml.safe_load(
        re.search(r"```yaml\n(.*?)```", (ROOT / "docs/guides/gate-pull-requests.md").read_text(), re.DOTALL)[
            1
        ]
    )
    called = yaml.safe_load((ROOT / ".github/workflows/benchmark.yml").read_text())
    triggers, given = sample[True], sample["jobs"]["skills"]["with"]  # YAML reads `on` as true.
    assert "merge_group" in triggers
    assert triggers["workflow_dispatch"]["inputs"].keys() == {"pull-request", "commit"} <= given.keys()
    assert given.keys() <= called[True]["workflow_call"]["inputs"].keys()
