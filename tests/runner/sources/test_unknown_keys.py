"""With an unknown key at any level of any format, a case is refused or means exactly what it meant before.

To add a format, give a sample that uses all of its keys. Each file in it that is not text is tested.
"""

import copy
import json
import random
import string

import pytest
import yaml
from attrs import Factory, frozen

from skilltrial.errors import UserError
from skilltrial.sources import cases, suites
from support.repos import Repo, skill_md
from support.sources import git_output_reused, pick

VALUES = [True, False, 0, 3, "", "text", [], ["a"], {}, {"a": "b"}]


@frozen
class Sample:
    files: dict
    # The keys whose own keys the author chooses, such as the names of variables.
    open: tuple = ()
    # The keys whose content nothing reads.
    harmless: tuple = ()
    bodies: dict = Factory(dict)  # for a Markdown file, the text below its front matter


def grader(kind, **config):
    return {"type": kind, "name": kind, "config": config}


SERVER = {"db": {"command": "db", "args": ["-v"], "env": {"A": "b"}}}
ASSERTIONS = [
    {"text": "Is kind."},
    {"type": "avoid", "text": "Lies."},
    {"type": "contains", "value": "a"},
    {"type": "output_contains", "pattern": "a"},
    {"type": "file_exists", "path": "a"},
    {"type": "file_contains", "path": "a", "pattern": "b"},
    {"type": "file_matches_glob", "glob": "*", "content_pattern": "b"},
]
EVAL = {"id": 1, "prompt": "P", "files": [{"path": "a", "content": "A"}], "assertions": ASSERTIONS}
SCENARIO = {
    "prompt": "P",
    "setup": {"files": [{"path": "a", "content": "A"}], "commands": ["ls"]},
    "assertions": [
        {"type": "output_contains", "value": "a"},
        {"type": "output_matches", "pattern": "a"},
        {"type": "exit_success"},
        {"type": "file_exists", "path": "a"},
        {"type": "file_contains", "path": "a", "value": "b"},
        {"type": "run_command_and_assert", "command_to_run": "ls", "expected_exit_code": 0},
    ],
}
ENVIRONMENT = {"files": [{"src": "a.txt", "dest": "a"}], "mcpServers": SERVER, "env": {"A": "b"}}
CALL = {"name": "bash", "command": "ls", "args": {"a": "b"}}
STIMULUS = {
    "prompt": "P",
    "tags": {"area": "a"},
    "environment": "named",
    "constraints": {"max_turns": 5},
    "graders": [
        grader("output-contains", substring="a"),
        grader("output-matches", pattern="a"),
        grader("file-exists", path="a"),
        grader("file-contains", path="a", value="b"),
        grader("file-matches", path="a", pattern="b"),
        grader("tool-calls", required=[CALL], disallowed=[CALL], sequence=[CALL]),
        grader("tool-call-count", max=3),
        grader("token-budget", max=3),
        grader("wall-time", max="3s"),
        grader("skill-invocation", required=["s"]),
        grader("completed"),
        grader("run-command", command="ls", env={"A": "b"}),
        grader("prompt", prompt="Is kind."),
    ],
}
VALLY = {
    "agent_environment": ENVIRONMENT,
    "defaults": {"runs": 1},
    "scoring": {"threshold": 0.5, "weights": {}},
}
TOOL = {"input_schema": {}, "responses": [{"match": {"a": 1}, "match_regex": {"a": "1"}, "return": {"b": 2}}]}
WAZA = {
    "skill": "s",
    "config": {"timeout_seconds": 5, "mcp_servers": SERVER},
    "metrics": [{"name": "m"}],
    "mcp_mocks": [{"name": "m", "fixtures": "mocks", "tools": {"t": TOOL}}],
    "graders": [grader("text", contains=["a"])],
    "tasks": ["tasks/*.yaml"],
}
TASK = {
    "id": "one",
    "inputs": {
        "prompt": "P",
        "files": [{"path": "a", "content": "A"}],
        "context": {"fixture": "a.txt"},
        "environment": {"A": "b"},
        "responder": {"instructions": "Agree.", "max_followups": 1},
    },
    "expected": {"output_contains": ["a"], "behavior": {"max_tool_calls": 1}},
    "graders": [
        grader("file", content_patterns=[{"path": "a", "must_match": ["b"]}]),
        grader("diff", expected_files=[{"path": "a", "snapshot": "a.txt"}]),
        grader("behavior", max_tool_calls=1),
        grader("tool_calls", max_calls=1),
        grader("tool_constraint", expect_tools=[{"tool": "bash"}]),
        grader("action_sequence", matching_mode="exact_match", expected_actions=["view"]),
        grader("skill_invocation", required_skills=["s"]),
        grader("trigger", mode="positive"),
        grader("prompt", prompt="Is kind."),
        grader("code", assertions=["output"]),
        grader("program", command="true"),
        grader("json_schema", schema={}),
    ],
}
MOCK = {"input": {"id": "integer"}, "replies": [{"when": {"id": 1}, "reply": {"a": 1}}], "error": "No."}
CHECKLIST = [{"name": "Kind", "description": "Is kind.", "max_score": 100}]
CONTAINER = {
    "env": {"A": "b"},
    "healthcheck": {"command": "true"},
    "setup_commands": [{"command": "true", "env": {"A": "b"}}],
    "mcp_servers": [{"name": "db", "transport": "stdio", "command": "db"}],
}
HARBOR = {
    "task": {"name": "a/b"},
    "metadata": {"area": "a"},
    "agent": {"timeout_sec": 5},
    "verifier": {"env": {"A": "b"}, "judge": {"context": "C"}, "memory": {}, "hardening": {}},
    "solution": {"env": {"A": "b"}},
}
HARBOR_FILES = {"tests/s/one/environment/Dockerfile": "FROM base\n", "tests/s/one/tests/test.sh": "true\n"}
STRATEGIES = {"strategies": {"plain": {"type": "script", "command": "./test.sh"}}, "outputs": {}}
PLUGIN_GRADERS = [
    {"type": "regex", "pattern": "a", "target": {"source": "file", "path": "a"}},
    {"type": "tool_used", "tool": "Read"},
    {"type": "tool_order", "before": {"tool": "Read"}, "after": {"tool": "Grep"}},
    {"type": "file_exists", "path": "a"},
    {"type": "llm", "criteria": "Is kind.", "focus": {"source": "file", "path": "a"}},
    {"type": "baseline", "criteria": "Is as kind.", "baseline_file": "good.jsonl"},
]
SAMPLES = {
    "harbor": Sample(
        {"tests/s/one/task.toml": HARBOR | {"environment": CONTAINER}, "tests/s/one/instruction.md": "P"}
        | HARBOR_FILES,
        open=("env",),
        harmless=("task", "metadata", "hardening"),
    ),
    "benchflow": Sample(
        {
            "tests/s/one/task.md": HARBOR | {"sandbox": CONTAINER, "benchflow": {}},
            "tests/s/one/tests/verifier.md": {"verifier": STRATEGIES},
        }
        | HARBOR_FILES,
        open=("env", "strategies"),
        harmless=("task", "metadata", "hardening"),
        bodies={"tests/s/one/task.md": "P"},
    ),
    "benchflow rubric": Sample(
        {
            "tests/s/one/task.md": {"verifier": {"type": "llm-judge"}},
            "tests/s/one/tests/rubric.toml": {"judge": {}, "criterion": [{"description": "Is kind."}]},
        }
        | HARBOR_FILES,
        bodies={"tests/s/one/task.md": "P"},
    ),
    "claude plugin eval": Sample(
        {
            "s/evals/one/case.yaml": {"context": {}, "execution": {"env": {}}, "graders": PLUGIN_GRADERS},
            "s/evals/one/prompt.md": {"max_turns": 5},
            "s/evals/one/graders/kind.md": {"type": "llm"},
            "s/evals/one/good.jsonl": "Hello.",
            "s/evals/mocks/db/get.md": {"expect": {"id": "number"}},
        },
        open=("env", "expect"),
        bodies={"s/evals/one/prompt.md": "P", "s/evals/one/graders/kind.md": "Is polite."},
    ),
    "eval list": Sample({"s/evals/evals.json": {"skill_name": "s", "evals": [EVAL]}}),
    "one eval": Sample({"s/evals/one.json": EVAL}),
    "dotnet": Sample({"s/evals/eval.yaml": {"config": {"max_parallel_runs": 1}, "scenarios": [SCENARIO]}}),
    "vally": Sample(
        {
            "s/evals/eval.yaml": VALLY | {"stimuli": [STIMULUS]},
            ".vally.yaml": {"environments": {"named": {"commands": ["ls"]}}},
            "s/evals/a.txt": "A",
        },
        open=("env", "args", "mcpServers", "weights", "environments"),
        harmless=("tags", ".vally.yaml"),
    ),
    "waza": Sample(
        {
            "s/evals/eval.yaml": WAZA,
            "s/evals/tasks/one.yaml": TASK,
            "s/evals/mocks/u.json": TOOL,
            "s/evals/a.txt": "A",
        },
        open=(
            "env",
            "environment",
            "mcp_servers",
            "tools",
            "input_schema",
            "match",
            "match_regex",
            "return",
            "schema",
        ),
        harmless=("metrics", "context", "behavior"),
    ),
    "tessl": Sample(
        {
            "evals/one/criteria.json": {"context": "C", "type": "weighted_checklist", "checklist": CHECKLIST},
            "evals/one/scenario.json": {"description": "D"},
            "evals/one/task.md": "P",
        }
    ),
    "case.md": Sample(
        {
            "tests/s/one/case.md": {
                "timeout": 5,
                "env": {"A": "b"},
                "mcp": SERVER | {"m": {"tools": {"t": MOCK}}},
            }
        },
        open=("env", "mcp", "tools", "input", "when", "reply"),
        bodies={"tests/s/one/case.md": "## Prompt\nP\n## Rubric\n- Is kind.\n"},
    ),
}


def levels(data, path=()):
    """Yield the path to every mapping in the data."""
    if isinstance(data, dict):
        yield path
    if isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from levels(value, (*path, key))


def with_unknown_key(data, path, rng):
    """Return a copy of the data with a new key at this path, and the key."""
    key = "".join(rng.choices(string.ascii_lowercase, k=12))
    level = changed = json.loads(json.dumps(data))
    for step in path:
        level = level[step]
    level[key] = copy.deepcopy(rng.choice(VALUES))
    return changed, key


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_toml(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(as_toml, value))}]" if isinstance(value, list) else json.dumps(value)


def as_text(sample, name, data):
    if isinstance(data, str):
        return data
    if name.endswith(".json"):
        return json.dumps(data)
    if name.endswith(".toml"):
        return "".join(f"{key} = {as_toml(value)}\n" for key, value in data.items())
    written = yaml.safe_dump(json.loads(json.dumps(data)))
    return f"---\n{written}---\n{sample.bodies.get(name, '')}" if name.endswith(".md") else written


@pytest.mark.parametrize("name", SAMPLES)
@git_output_reused()
def test_an_unknown_key_never_changes_what_a_case_means(tmp_path, name):
    sample, rng = SAMPLES[name], random.Random(name)
    repo = Repo(tmp_path).write({"s/SKILL.md": skill_md("s", "B")})
    repo.write({file: as_text(sample, file, data) for file, data in sample.files.items()})
    opened, skill, found = pick(repo, "s")
    (original,) = cases.load(opened, skill, found)
    for file, data in sample.files.items():
        for path in (path for path in levels(data) if not path or path[-1] not in sample.open):
            changed, key = with_unknown_key(data, path, rng)
            reading = cases.read(*pick(repo.write({file: as_text(sample, file, changed)}), "s"))
            last_key = next((step for step in reversed(path) if isinstance(step, str)), file)
            if last_key in sample.harmless:
                assert [case.digest for case in reading.cases] == [original.digest], (file, path)
            else:
                (said,) = [*reading.errors, *(f"{each.file}: {each.reason}" for each in reading.refused)]
                assert not reading.cases and said.startswith(file) and key in said, (file, path)
        repo.write({file: as_text(sample, file, data)})


def test_an_unknown_key_refuses_a_skillrank_suite(tmp_path):
    fixture = Repo(tmp_path / "fixture").write({"a": "A"}).commit()
    suite = {
        "id": "one",
        "fixture": {"git_url": str(fixture.root), "commit": fixture.git("rev-parse", "HEAD").strip()},
        "tasks": [{"id": "t", "instruction": "P", "timeout_sec": 0}],
        "reference_env": {"models": ["m"]},
    }
    file, rng = tmp_path / "suite.json", random.Random(0)
    (tmp_path / "verifiers.json").write_text('{"t": "true"}')
    file.write_text(json.dumps(suite))
    assert len(suites.load(str(file), None).cases) == 1
    for path in levels(suite):
        changed, key = with_unknown_key(suite, path, rng)
        file.write_text(json.dumps(changed))
        with pytest.raises(UserError, match=f"suite.json: .*{key}` is a key"):
            suites.load(str(file), None)
