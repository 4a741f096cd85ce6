"""Edits that have no effect in a trial are named, and no gate passes them until they are accepted."""

import json

import pytest

import skilltrial
from skilltrial.app.planning.part_edits import add_part_edits
from skilltrial.case import Case, Grading, SubjectFiles, Task
from skilltrial.engine.plan import ArmPlan, CaseSelection, Experiment, GitInfo
from skilltrial.settings import Settings
from skilltrial.tree import Tree
from skilltrial_core.records.bundle import EFFICACY, NEW, NONE, PREVIOUS, REGRESSION
from support.agents import shell
from support.in_process import cli_in_process
from support.model_server import KEY, MODEL, Call, ModelServer, Reply, turns
from support.repos import Repo
from support.trials import PARROT, case_files, keyed

HOOK = "hooks: {Stop: [{hooks: [{type: command, command: date}]}]}"
PROMPT_HOOK = "hooks: {Stop: [{hooks: [{type: prompt, prompt: Done, model: haiku}]}]}"
FORK = "context: fork"
FAST = ("--agent-command", PARROT, "--trials", 1, "--sandbox", "worktree")


def skill_md(fields="", body="good"):
    description = "" if "description" in fields else "description: Greets.\n"
    return f"---\nname: hello\n{description}{fields}\n---\n{body}\n"


def edits(previous, new, agent, *, tests_loading=True):
    def arm(name, text):
        return ArmPlan(name, SubjectFiles("hello", Tree.of({"SKILL.md": text}), "SKILL.md"))

    experiment = Experiment(
        skill="hello",
        path="hello",
        key="hello",
        arms=(arm(NEW, new), arm(PREVIOUS, previous) if previous else ArmPlan(NONE, None)),
        comparisons=(REGRESSION if previous else EFFICACY,),
        cases=(Case(name="greet", origin="case.md", task=Task(("Greet.",)), grading=Grading()),),
        trials=1,
        selection=CaseSelection(planned_cases=("greet",)),
        git=GitInfo(new_skill=previous is None),
    )
    return add_part_edits(experiment, Settings(agent=agent), tests_loading=tests_loading).edits


@pytest.mark.parametrize(
    ("agent", "previous", "new", "part", "reason"),
    [
        ("claude-code", "model: haiku", "model: opus", "model", "the model that the run chooses"),
        ("claude-code", "model: haiku", "", "model", "the model that the run chooses"),
        ("claude-code", PROMPT_HOOK, PROMPT_HOOK.replace("haiku", "opus"), "model", "with its hooks"),
        ("claude-code", "", "colour: red", "colour", "not known what this field does"),
        ("claude-code", "", "user-invocable: false", "user-invocable", "invoke the skill by name"),
        ("claude-code", "allowed-tools: Bash", "allowed-tools: Bash(git", "allowed-tools", "`Bash(git`"),
        ("claude-code", FORK, f"{FORK}\n{HOOK}", "hooks", "does not run the hooks"),
        ("claude-code", FORK, f"{FORK}\nagent: mine", "agent", "used its default one"),
        ("codex", FORK, f"{FORK}\n{HOOK}", "hooks", "use `--agent claude-code`"),
        ("codex", "", HOOK, "hooks", "use `--agent claude-code`"),
        ("codex", "", "when_to_use: Always.", "when_to_use", "no effect with the codex agent"),
        ("codex", "allowed-tools: Bash", "allowed-tools: Read", "allowed-tools", "cannot be compared"),
        ("builtin", "", "effort: low", "effort", "no effect with the builtin agent"),
        ("command", "", "description: A helper.", "description", "cannot choose skills"),
    ],
)
def test_an_edit_without_effect_is_found_with_its_reason(agent, previous, new, part, reason):
    (edit,) = edits(skill_md(previous), skill_md(new), agent)
    assert edit.part == part
    assert reason in edit.reason


@pytest.mark.parametrize(
    ("agent", "previous", "new"),
    [
        ("command", "license: MIT\nversion: 1", "license: BSD\nmetadata: {a: b}\nargument-hint: FILE"),
        (
            "command",
            "model: opus\ndescription: Greets you.",
            'description: >\n  Greets\n  you.\nmodel: "opus"',
        ),
        ("command", "", "model: inherit\nuser-invocable: True\ndisable-model-invocation: false"),
        ("command", "allowed-tools: Read, Bash(git:*)", "allowed-tools:\n  - Bash(git *)\n  - Read"),
        ("command", HOOK, "hooks:\n  Stop:\n  - hooks:\n    - command: 'date'\n      type: command"),
        ("claude-code", f"{FORK}\n{HOOK}", f"{FORK}\n{HOOK}\nagent: Explore"),
        ("claude-code", "", f"{HOOK}\neffort: low\ndescription: A helper."),
    ],
)
def test_descriptive_fields_reformatting_and_measured_parts_do_not_count(agent, previous, new):
    assert edits(skill_md(previous), skill_md(new, "good too"), agent) == ()


def test_a_command_in_the_body_counts_only_for_an_agent_that_does_not_run_it():
    previous, new = skill_md(body="See !`date`."), skill_md(body="See !`data`.")
    assert [edit.part for edit in edits(previous, new, "codex")] == ["commands"]
    assert edits(previous, new, "claude-code") == ()


def test_a_drafts_description_is_not_measured_by_forced_trials():
    (edit,) = edits(skill_md(), skill_md("description: A helper."), "claude-code", tests_loading=False)
    assert (edit.part, "invoke the skill by name" in edit.reason) == ("description", True)


def test_a_new_skill_has_only_its_parts_without_effect_named():
    found = edits(None, skill_md("model: opus\nallowed-tools: Bash\nlicense: MIT"), "command")
    assert [edit.part for edit in found] == ["model"]


def edited_repo(root, previous, new):
    repo = Repo(root).write({"skills/hello/SKILL.md": previous} | case_files()).commit()
    return repo.write({"skills/hello/SKILL.md": new})


def test_a_new_model_is_named_everywhere_and_passes_only_once_it_is_accepted(tmp_path):
    repo = edited_repo(tmp_path, skill_md("model: haiku"), skill_md("model: opus"))
    message = "The edit of `model`, from `haiku` to `opus`, was not measured."
    done = cli_in_process(repo, "run", "hello", *FAST)
    assert done.returncode == 3
    assert done.stderr.count(message) == 1
    assert "`--accept-unmeasured model`" in done.stderr
    assert "The edit was not fully measured: it changes `model`." in done.stdout
    assert cli_in_process(repo, "merge", "tests/.reports", "--out", "joined").returncode == 3
    assert message in cli_in_process(repo, "run", "hello", *FAST, "--dry-run").stderr

    repo.write({"skilltrial.toml": 'accept-unmeasured = ["model"]\n'})
    done = cli_in_process(repo, "run", "hello", *FAST)
    assert (done.returncode, message in done.stderr) == (0, True)
    assert cli_in_process(repo, "merge", "tests/.reports", "--out", "joined").returncode == 0

    options = {"agent_command": PARROT, "trials": 1, "sandbox": "worktree", "accept_unmeasured": "effort"}
    results = skilltrial.run("hello", repo=repo.root, **options)
    assert (results.exit_status, [edit.part for edit in results[0].edits]) == (3, ["model"])


@pytest.mark.docker
@pytest.mark.parametrize("context", ["", "context: fork"])
def test_claude_codes_calls_that_would_now_ask_for_permission_are_the_cause(context, tmp_path):
    body = "It is !`date` in !`git init`."
    repo = edited_repo(
        tmp_path,
        skill_md(f"allowed-tools: Bash(git *), Bash(touch *), Write, WebFetch\n{context}", body),
        skill_md(f"allowed-tools: Bash(git add *), Edit(docs/**)\n{context}", body),
    )
    writes = [Call("Write", {"file_path": f"/workspace/{path}", "content": "x"}) for path in ("a", "docs/b")]
    script = turns(
        Reply(calls=writes),
        shell("claude-code", "git add a && git status"),
        shell("claude-code", "touch c"),
        "good",
    )
    with ModelServer(script, key=KEY, models=[MODEL]) as server:
        done = cli_in_process(repo, "run", "hello", "--trials", 1, "--skip-none", "--json", env=keyed(server))
    assert done.returncode == 3, done.stderr
    (edit,) = json.loads(done.stdout)["skills"][0]["edits"]
    assert (edit["status"], edit["blocks"]) == ("asks permission", True)
    assert [(call["text"], call["in_body"], call["trials"]) for call in edit["calls"]] == [
        ("Bash(git init)", True, 0),
        ("Bash(touch c)", False, 1),
        ("Write(/workspace/a)", False, 1),
    ]
