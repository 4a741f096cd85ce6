"""Whole commands on an instruction file, with the real CLIs against a scripted model."""

import json

import pytest

from skilltrial_core.records.bundle import Tokens
from support.agents import PROMPT, shell
from support.in_process import cli_in_process
from support.instruction_runs import FILE_NAMES, HARM, RULES, STYLE, plant_a_harmful_line, pond_case, run_cli
from support.model_server import Call, Reply, turns
from support.repos import REUSING, Repo
from support.trials import trials_of

ON_A_WORKTREE = ("--sandbox", "worktree")


def arm_of(request):
    (arm,) = [arm for arm, rule in RULES.items() if rule in request.text] or ["none"]
    return arm


@pytest.mark.docker
@pytest.mark.parametrize("agent", FILE_NAMES)
def test_each_arm_gets_its_own_version_and_the_file_leaves_no_trace(agent, tmp_path):
    name = FILE_NAMES[agent]
    only_own_work = 'grep -q Seven "$ANSWER" && [ "$(echo $(ls -A))" = ".git count.txt" ]'
    repo = Repo(tmp_path).write(pond_case(name, only_own_work) | {"docs/style.md": STYLE})
    repo.write({name: f"{RULES['previous']}\n@docs/style.md\n"}).commit()
    repo.write({name: f"{RULES['new']}\n@docs/style.md\n"})
    commit = "git init -q; git add -A; git -c user.name=a -c user.email=a@example.invalid commit -qm count"
    work = shell(agent, f"echo 7 > count.txt; [ -f {name} ] && sed -i s/Count/Tally/ {name}; {commit}")

    def respond(request):
        return turns(work, "Some." if arm_of(request) == "none" else "Seven.")(request)

    done, requests = run_cli(repo, agent, respond, "run", name, "--trials", 1)
    assert done.returncode == 0, done.stderr
    first_requests = {arm_of(request): request.text for request in requests if not request.turn}
    assert sorted(first_requests) == ["new", "none", "previous"]
    with_import = [arm for arm, text in first_requests.items() if STYLE in text]
    assert sorted(with_import) == (["new", "previous"] if agent == "claude-code" else [])
    (results,) = json.loads(done.stdout)["skills"]
    rates = {arm: summary["success_rate"] for arm, summary in results["arms"].items()}
    assert rates == {"new": 1, "previous": 1, "none": 0}
    for trial in trials_of(repo.report(f"{results['key']}.bundle.json")):
        run = trial["run"]
        assert run["evidence"]["reached"] == (trial["arm"] != "none")
        assert [change["path"] for change in run["changes"] if ".git/" not in change["path"]] == ["count.txt"]
        assert [commit["paths"] for commit in run["commits"]] == [["count.txt"]]


@pytest.mark.docker
@pytest.mark.parametrize("agent", FILE_NAMES)
def test_a_file_in_a_subfolder_reaches_the_model_as_it_does_for_a_user(agent, tmp_path):
    path = f"api/{FILE_NAMES[agent]}"
    repo = Repo(tmp_path).write(
        {path: RULES["new"]} | pond_case(path, files={"fixture/api/pond.txt": "7", "setup.sh": "git init -q"})
    )
    look = Reply(calls=[Call("Read", {"file_path": "/workspace/api/pond.txt"})])
    script = turns(look, "Seven.") if agent == "claude-code" else turns("Seven.")
    done, requests = run_cli(repo.commit(), agent, script, "run", path, "--trials", 1)
    assert done.returncode == 0, done.stderr
    turns_with_file = [request.turn for request in requests if RULES["new"] in request.text]
    assert turns_with_file == ([1] if agent == "claude-code" else [0])
    if agent == "codex":
        assert all("<cwd>/workspace/api</cwd>" in request.text for request in requests)
    (results,) = json.loads(done.stdout)["skills"]
    trials = trials_of(repo.report(f"{results['key']}.bundle.json"))
    assert {trial["arm"]: trial["run"]["evidence"]["reached"] for trial in trials} == {
        "new": True,
        "none": False,
    }


def test_an_agent_that_does_not_read_the_name_is_refused_before_any_model_call(tmp_path):
    repo = Repo(tmp_path).write({"CLAUDE.md": RULES["new"]} | pond_case("CLAUDE.md")).commit()
    done, requests = run_cli(
        repo, "codex", turns("Seven."), "run", "CLAUDE.md", *ON_A_WORKTREE, cli=cli_in_process
    )
    assert (done.returncode, requests) == (2, [])
    assert "The codex agent does not read CLAUDE.md" in done.stderr


def test_a_set_up_that_creates_the_file_gives_no_verdict(tmp_path):
    case = pond_case("CLAUDE.md", files={"setup.sh": "echo Guess. > CLAUDE.md"})
    repo = Repo(tmp_path).write({"CLAUDE.md": RULES["new"]} | case).commit()
    options = ("--agent-command", "echo Seven", "--trials", 1, *ON_A_WORKTREE)
    done = cli_in_process(repo, "run", "CLAUDE.md", *options, real_sandboxes=True)
    assert done.returncode == 3
    assert "set-up script puts CLAUDE.md in the workspace" in " ".join((done.stdout + done.stderr).split())


def test_a_case_can_ask_for_an_edit_and_its_checks_find_only_the_agents_lines(tmp_path):
    verifier = '[ "$(cat CLAUDE.md)" = "Use pnpm." ] && [ "$(ls)" = CLAUDE.md ]'
    case = pond_case("CLAUDE.md", verifier, {"case.md": "## Prompt\nNote in CLAUDE.md that we use pnpm.\n"})
    repo = Repo(tmp_path).write({"AGENTS.md": f"{RULES['new']}\n"} | case)
    (repo.root / "CLAUDE.md").symlink_to("AGENTS.md")
    command = "echo Use pnpm. >> CLAUDE.md"
    done = repo.commit().cli("run", "CLAUDE.md", "--agent-command", command, "--trials", 1, *ON_A_WORKTREE)
    assert done.returncode == 0, done.stderr
    new, none = trials_of(repo.report("CLAUDE.md.bundle.json"))
    assert new["grade"]["verifier"]["passed"] and none["grade"]["verifier"]["passed"]
    assert new["run"]["changes"] == none["run"]["changes"] != []


def test_in_a_checkout_the_file_is_on_its_own_arms_and_git_shows_no_change(tmp_path):
    verifier = '[ "$(cat "$ANSWER")" = "$(cat pond.txt)" ] && [ ! -e CLAUDE.md ] && [ ! -e docs ]'
    case = pond_case("CLAUDE.md", verifier, {"case.md": f"---\nrepository: true\n---\n## Prompt\n{PROMPT}\n"})
    files = {"CLAUDE.md": "@docs/count.md\n", "docs/count.md": "Six", "pond.txt": "Seven"}
    repo = Repo(tmp_path).write(files | case).commit().write({"docs/count.md": "Seven"})
    command = 'git status --short; [ -z "$INSTRUCTION_FILE" ] || cat docs/count.md; git log --all -p -- docs'
    done = repo.cli("run", "CLAUDE.md", "--agent-command", command, "--trials", 1, *ON_A_WORKTREE)
    assert done.returncode == 0, done.stderr
    trials = trials_of(repo.report("CLAUDE.md.bundle.json"))
    outcomes = {
        trial["arm"]: (trial["run"]["answer"], trial["grade"]["verifier"]["passed"]) for trial in trials
    }
    assert outcomes == {"new": ("Seven", True), "previous": ("Six", False), "none": ("", False)}


def test_a_case_whose_checkout_has_a_preferred_file_is_refused(tmp_path):
    case = pond_case("AGENTS.md", files={"case.md": f"---\nrepository: true\n---\n## Prompt\n{PROMPT}\n"})
    repo = Repo(tmp_path).write({"AGENTS.md": RULES["new"], "CLAUDE.md": STYLE} | case).commit()
    done, requests = run_cli(
        repo, "claude-code", turns("Seven."), "run", "AGENTS.md", *ON_A_WORKTREE, cli=cli_in_process
    )
    assert (done.returncode, requests) == (3, [])
    assert "its workspace has CLAUDE.md" in done.stdout + done.stderr


def test_a_planted_harmful_line_fails_the_gate_and_blame_names_it(tmp_path):
    """`perf.planted_line` does the same with the real CLIs, which takes minutes."""
    found = plant_a_harmful_line(tmp_path, "builtin", REUSING, "--trials", 1, cli=cli_in_process)
    assert found == (1, {HARM: True, "Be brief.": False})


def test_ablate_takes_the_cost_of_a_part_from_the_first_request_and_else_estimates_it(tmp_path):
    repo = Repo(tmp_path).write({"AGENTS.md": f"- {RULES['new']}\n- {STYLE}\n"} | pond_case("AGENTS.md"))

    def respond(request):
        # The server's count does not depend on the second item, and the longer answer must not count.
        extra = 40 * (RULES["new"] in request.text)
        return Reply("Seven.", tokens=Tokens(input=5, cache_read=100 + extra, output=3 + extra))

    options = ("--trials", 1, "--sandbox", REUSING)
    done, _ = run_cli(repo.commit(), "builtin", respond, "ablate", "AGENTS.md", *options, cli=cli_in_process)
    parts = json.loads(done.stdout)["parts"]
    assert [(part["request_tokens"], part["request_tokens_counted"]) for part in parts] == [
        (40, True),
        (13, False),
    ]
