"""Evals are read where their authors put them; what is not read is named; and no agent gets either."""

import json

import pytest

from skilltrial.errors import UserError
from skilltrial.sources import cases
from skilltrial.sources.cases import triggers, unread
from support.repos import skill_md
from support.sources import CASE, changed, git_output_reused, load, look, mounted, pick, refusals
from support.trials import PARROT

SKILL = "plugins/sea/skills/tides"
ASKED, WANTED = "When is high water?", "Gives a time."
LIST = {"evals": [{"id": "one", "prompt": ASKED, "expectations": [WANTED]}]}
SCENARIOS = f"scenarios:\n  - name: one\n    prompt: {ASKED}\n    rubric: [{WANTED}]\n"
UNKNOWN = f"- vars: {{prompt: '{ASKED}'}}\n  assert: [{{type: icontains, value: noon}}]\n"
LAYOUTS = {
    "testing/tides/evals/evals.json": json.dumps(LIST, indent=1),
    "plugins/sea/evals.json": json.dumps(LIST | {"skill_name": "tides"}, indent=1),
    f"{SKILL}/eval.json": json.dumps([{"id": "one", "task": ASKED, "assertions": [{"text": WANTED}]}]),
    f"{SKILL}/benchmark/evals.json": json.dumps(LIST),
    f"{SKILL}/evaluations/one.json": json.dumps({"query": ASKED, "expected_behavior": [WANTED]}),
    f"{SKILL}/eval/set.jsonl": json.dumps(LIST["evals"][0]) + "\n",
    f"{SKILL}/test-cases.json": json.dumps(
        {"testCases": [{"id": "one", "query": ASKED, "expectedBehavior": [WANTED]}]}, indent=1
    ),
    "evaluations/one.json": json.dumps({"skills": ["tides"], "query": ASKED, "expected_behavior": [WANTED]}),
    "tests/evals/tides.eval.yaml": f"quality_evals:\n- id: one\n  prompt: {ASKED}\n  rubric: [{WANTED}]\n",
    "tests/sea/tides/eval.yaml": SCENARIOS,
    f"tests/{SKILL}/eval.yaml": SCENARIOS,
    f"{SKILL}/tests/eval.yaml": SCENARIOS,
    "evals/tests/tides/eval.yaml": SCENARIOS.replace("scenarios", "stimuli"),
    "evals/tides/eval.yaml": f"skill: tides\ntasks:\n- id: one\n  inputs:\n    prompt: {ASKED}\n  graders:\n"
    f"  - type: prompt\n    config:\n      prompt: {WANTED}\n",
}


@pytest.fixture
def repo(repo):
    return repo.write(
        {
            "plugins/sea/.claude-plugin/plugin.json": "{}",
            f"{SKILL}/SKILL.md": skill_md("tides", "good"),
            "plugins/sea/skills/winds/SKILL.md": skill_md("winds", "B"),
        }
    )


def named(repo, query="tides"):
    opened, skill, _ = pick(repo, query)
    return " ".join(unread.for_subject(opened, skill))


def asked(repo, query="tides"):
    return {each.query: each.should_trigger for each in triggers.load(*pick(repo, query)[:2])}


@pytest.mark.parametrize("from_windows", [False, True])
@pytest.mark.parametrize("path", LAYOUTS)
@git_output_reused()
def test_each_layout_is_read_by_its_skill_alone_and_never_mounted(repo, path, from_windows):
    content = LAYOUTS[path]
    if from_windows:
        folder, _, name = path.rpartition("/")
        stem, _, suffix = name.partition(".")
        path = f"{folder}/{stem if stem in ('one', 'tides') else stem.upper()}.{suffix.upper()}"
        content = "\ufeff" + content.replace("\n", "\r\n")
        for key in ("prompt", "query", "rubric", "scenarios", "stimuli", "tasks", "testCases"):
            content = content.replace(key, key.upper())
    repo.write({path: content})
    (case,) = load(repo, "tides")
    assert (case.name, case.task.turns, case.grading.rubric) == ("one", (ASKED,), (WANTED,))
    assert cases.count(*pick(repo, "tides")[:2]) == 1
    assert (list(mounted(repo, "tides")), load(repo, "winds"), named(repo)) == (["SKILL.md"], [], "")


@pytest.mark.parametrize(
    ("path", "content", "said"),
    [
        (f"{SKILL}/tests/quality.yaml", UNKNOWN, "tests/quality.yaml"),
        (f"{SKILL}/eval.yaml", "suite: 1", "tides/eval.yaml"),
        (f"{SKILL}/test-prompts.csv", "prompt,should_trigger\nHi,true\n", "test-prompts.csv"),
        (f"{SKILL}/evals/notes.md", "Ask about tides.", "tides/evals"),
        (f"{SKILL}/evals/half/prompt.md", "Hi.", "evals/half"),
        (f"{SKILL}/evals/more.json", '{"query": "a", "expected": ', "not valid JSON"),
        (f"{SKILL}/tests/fixtures/a.json", json.dumps(LIST), "tides/tests"),
        ("evals/tides/quality.yaml", UNKNOWN, "evals/tides/quality.yaml"),
    ],
)
def test_what_is_not_read_is_named_and_not_mounted(repo, path, content, said):
    repo.write({path: content})
    assert said in named(repo)
    assert (list(mounted(repo, "tides")), load(repo, "tides")) == (["SKILL.md"], [])


def test_a_skills_own_material_stays_even_if_it_is_about_evals(repo):
    files = {
        "SKILL.md": skill_md("tides", "Start from assets/evals.json."),
        "assets/evals.json": json.dumps(LIST),
        "schemas/eval.schema.json": '{"properties": {"prompt": {}, "expected": {}}}',
        "tests/settings.yaml": "retries: 2",
    }
    repo.write({f"{SKILL}/{path}": content for path, content in files.items()})
    assert (mounted(repo, "tides"), load(repo, "tides"), named(repo)) == (files, [], "")


def test_a_broken_file_of_a_known_name_is_an_error(repo):
    repo.write({"tests/sea/tides/eval.yaml": "scenarios: [a"})
    with pytest.raises(UserError, match=r"tests/sea/tides/eval.yaml:\d: the file is not valid YAML"):
        load(repo, "tides")


def test_evals_of_no_skill_are_named_by_check_and_by_run(repo):
    repo.write({"testing/gone/evals.json": json.dumps(LIST), f"{SKILL}/tests/a.yaml": UNKNOWN}).commit()
    for said in (repo.cli("check", "--no-containers").stdout, repo.cli("run").stderr):
        assert "testing/gone/evals.json (it names no skill" in said and "tides/tests/a.yaml" in said


def test_of_two_skills_with_one_name_the_nearer_gets_the_evals(repo):
    repo.write(
        {"plugins/sky/skills/tides/SKILL.md": skill_md("tides", "B"), "tests/sky/tides/eval.yaml": SCENARIOS}
    )
    assert [cases.count(look(repo)[0], skill) for skill in look(repo)[1]] == [0, 0, 1]


def test_one_file_may_serve_several_skills_and_changes_only_its_own(repo):
    both = [{"skills": [name], "query": name, "expected_behavior": ["A"]} for name in ("tides", "winds")]
    own = json.dumps(LIST)
    repo.write({"evals/all.json": json.dumps(both), "evals/winds.json": own}).commit()
    assert [case.task.prompt for case in load(repo, "tides")] == ["tides"]
    repo.write({"evals/winds.json": own + "\n"})
    assert changed(repo) == {"plugins/sea/skills/winds"}


def test_a_fuller_set_does_not_repeat_the_main_one(repo):
    fuller = {"evals": [*LIST["evals"], {"id": "two", "prompt": "And low?", "expectations": [WANTED]}]}
    repo.write(
        {f"{SKILL}/evals/evals.json": json.dumps(LIST), f"{SKILL}/evals/full.json": json.dumps(fuller)}
    )
    assert [case.name for case in load(repo, "tides")] == ["one", "two"]


def test_an_eval_that_wants_the_skill_left_alone_goes_to_triggers(repo):
    routes = {
        "ours": {"expected_skill": "sea:tides"},
        "flag": {"expected_skill": "tides", "should_trigger": False},
        "null": {"expected_skill": None},
        "other": {"expected_skill": "winds"},
    }
    evals = [{"id": name, "question": name, "ground_truth": "T"} | route for name, route in routes.items()]
    repo.write({f"{SKILL}/evals/evals.json": json.dumps(evals)})
    (case,) = load(repo, "tides")
    assert case.name == "ours" and "flag, null, other" in case.notes[-1]
    assert asked(repo) == {"ours": True, "flag": False, "null": False, "other": False}


def test_a_faulty_trigger_set_does_not_stop_a_run(repo):
    faulty = '[{"query": "a", "should_trigger": "maybe"}]'
    repo.write({f"{SKILL}/evals/triggers.json": faulty, f"tests/{SKILL}/one/case.md": CASE})
    assert len(load(repo, "tides")) == 1
    with pytest.raises(UserError, match="entry 1 has no usable `should_trigger`"):
        asked(repo)


def test_a_manifest_may_give_the_folder_of_evals(repo):
    case = {"prompt.md": "Hi.", "graders/a.md": "---\ntype: llm\nfocus: trace\n---\nRuns the tests first."}
    manifest = '{"experimental": {"evals": "./qa/cases"}}'
    repo.write({"solo/SKILL.md": skill_md("solo", "B")})
    for plugin in ("plugins/sea", "solo"):
        repo.write({f"{plugin}/.claude-plugin/plugin.json": manifest})
        repo.write({f"{plugin}/qa/cases/tides-one/{path}": data for path, data in case.items()})
    for skill in ("tides", "solo"):
        assert [each.grading.rubric for each in load(repo, skill)] == [("Runs the tests first.",)]
    assert sorted(mounted(repo, "solo")) == [".claude-plugin/plugin.json", "SKILL.md"]


def test_a_scaffold_gets_its_helpers_but_no_grader_and_nothing_of_the_skill(repo):
    graded = "execution: {prompt: P}\ncontext: {scaffold_script: s.sh}\ngraders: [{type: llm, criteria: C}]"
    files = {
        "one/case.yaml": graded,
        "one/s.sh": 'top=$(dirname "$0")/..; . "$top/_lib.sh"; sh ../two/s.sh',
        "leaks/case.yaml": graded,
        "leaks/s.sh": "cp ../../SKILL.md .",
        "_lib.sh": 'cp -r "$top/data" .',
        "data/a.csv": "1",
        "unused.sh": "",
        "two/case.yaml": graded,
        "two/s.sh": "true",
    }
    repo.write({f"{SKILL}/evals/{path}": data for path, data in files.items()})
    one, two = load(repo, "tides")
    paths = [entry.path for entry in one.task.setup.tree.entries]
    assert (one.task.setup.entry, paths) == ("one/s.sh", ["_lib.sh", "data/a.csv", "one/s.sh", "two/s.sh"])
    assert "tides/SKILL.md" in refusals(repo, "tides")["leaks"] and two.task.setup.entry == "s.sh"


@pytest.mark.parametrize("task", ["tasks/t", f"tests/{SKILL}/t"])
def test_a_task_keeps_its_other_skills_as_companions(repo, task):
    name = "moon" if task == "tasks/t" else "tides"
    files = {
        "task.toml": "",
        "instruction.md": "P",
        "environment/Dockerfile": "FROM a",
        "tests/test.sh": "true",
    }
    files |= {f"environment/skills/{each}/SKILL.md": skill_md(each, each) for each in (name, "charts")}
    (case,) = load(repo.write({f"{task}/{path}": data for path, data in files.items()}), name)
    assert [(each.name, bool(each.tree.get("SKILL.md"))) for each in case.task.companions] == [
        ("charts", True)
    ]
    assert [entry.path for entry in case.task.environment.build.entries] == ["Dockerfile"]


def test_a_server_of_the_plugin_that_a_case_lacks_is_named(repo):
    repo.write(
        {
            f"{SKILL}/evals/evals.json": json.dumps(LIST),
            f"{SKILL}/SKILL.md": skill_md("tides", "Ask the MCP server."),
            "plugins/sea/.mcp.json": '{"mcpServers": {"buoys": {"command": "x"}}}',
        }
    )
    assert load(repo, "tides")[0].not_provided == ('the plugin\'s MCP server "buoys"',)


@pytest.mark.docker
def test_a_run_grades_imported_evals_and_says_first_what_it_leaves_out(repo):
    waza = (
        "skill: tides\ntasks:\n- {id: odd, prompt: Hi, workdir: a}\n- id: code\n  prompt: Hi\n"
        "  graders:\n  - {type: code, config: {assertions: [\"'good' in output\", 'len(tool_calls) == 0']}}\n"
    )
    dotnet = (
        "scenarios:\n- name: files\n  prompt: Hi\n  setup: {commands: ['false', 'echo a > a.txt']}\n"
        "  assertions:\n  - {type: file_contains, path: '*.txt', value: a}\n"
        "  - {type: file_contains, path: '**/*.md', value: good}\n"
    )
    files = {
        "evals/tides/eval.yaml": waza,
        "tests/sea/tides/eval.yaml": dotnet,
        f"{SKILL}/tests/a.yaml": UNKNOWN,
    }
    agent = f"mkdir out; {PARROT} | tee out/b.md"
    done = repo.write(files).commit().cli("run", "tides", "--agent-command", agent, "--trials", 1, "--json")
    (results,) = json.loads(done.stdout)["skills"]
    assert {case["name"]: case["efficacy"]["wins"] for case in results["cases"]} == {"code": 1, "files": 1}
    for said in ("Refused case odd in evals/tides/eval.yaml: `workdir`", "tests/a.yaml"):
        assert said in done.stderr and said in " ".join(notice["text"] for notice in results["notices"])
