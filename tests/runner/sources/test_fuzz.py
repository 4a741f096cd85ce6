"""Whatever a file holds, its reader gives cases or one line of refusal. FUZZ_ROUNDS=100000 runs it long."""

import json
import os
import random
import re

import pytest

from skilltrial.checks import leaks
from skilltrial.errors import UserError
from skilltrial.sources import cases
from skilltrial.sources.cases import triggers
from skilltrial.sources.formats.case_md.sections import parse
from skilltrial.sources.parsing import frontmatter, names
from skilltrial_core.records.bundle import Ending, Run
from support.graders import Workspace
from support.repos import Repo, skill_md
from support.sources import pick

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "200"))
PIECES = [
    *("\n", "\r\n", "---\n", "```\n", "## ", "## Rubric\n", "- ", ": ", "<!--", "-->", "\t", " ", "\\", "\0"),
    *(
        '"',
        "'",
        "[",
        "]",
        "{",
        "}",
        "(",
        "&a ",
        "*a",
        "!!int ",
        "? ",
        "../",
        "\ufeff",
        "\u2028",
        "é",
        "\\ud800",
    ),
]
VALUES = [
    "null",
    "true",
    "-1",
    "0",
    "1e999",
    "9" * 400,
    "[]",
    "{}",
    "[[]]",
    '[{"a": 1}]',
    '""',
    '"."',
    '"/"',
    '"\\u0000"',
]
EVAL = {"id": 1, "prompt": "P", "files": ["evals/a"], "skills": ["s"], "timeout": 5, "expected_output": "E"}
EVAL |= {"expectations": ["A", {"text": "B"}], "should_trigger": True}
HARBOR = {"instruction.md": "P", "environment/Dockerfile": "FROM a", "tests/test.sh": "true"}
SEEDS = {
    "one/case.md": (
        "---\ntimeout: 5\nnetwork: [a.org]\nimage: a\nskills: []\n---\n## Prompt\nP\n## Turn 2\nQ\n"
        '## Rubric\n- a\n  - b\n## Hard assertion\n```sh\ngrep -q -- word "$ANSWER"\n```\n',
        {},
    ),
    "evals.json": (
        json.dumps({"evals": [EVAL, {"query": "q", "should_trigger": False}]}, indent=0),
        {"a": ""},
    ),
    "one/task.toml": (
        '[agent]\nuser = "root"\ntimeout_sec = 5\n[verifier]\nenv = {A = "${B:-c}"}\n'
        "[environment]\ncpus = 1\n"
        'memory = "1G"\nworkdir = "/a"\nnetwork_mode = "allowlist"\nallowed_hosts = ["a.org"]\n'
        '[environment.healthcheck]\ncommand = "true"\nretries = 2\n',
        {f"one/{path}": data for path, data in (HARBOR | {"instruction.md": "P"}).items()},
    ),
    "one/task.md": (
        "---\nimage: a\nverifier:\n  type: llm-judge\n  judge:\n    rubric_path: r.toml\nsandbox:\n"
        "  memory_mb: 5\n  env: {A: b}\noracle: oracle\n---\n## prompt\nP\n",
        {
            f"one/{path}": data
            for path, data in (HARBOR | {"r.toml": '[[criterion]]\ndescription="D"'}).items()
        },
    ),
    "eval.yaml": (
        "scenarios:\n- name: n\n  prompt: P\n  timeout: 5\n  max_turns: 2\n  expect_activation: true\n"
        "  expect_tools: [bash]\n  rubric: [R]\n  setup:\n    copy_test_files: true\n    commands: [ls]\n"
        "    files:\n    - path: b\n      source: a\n    - path: c\n      content: C\n  assertions:\n"
        "  - type: output_matches\n    pattern: a+\n  - type: file_contains\n    path: '*'\n    value: V\n",
        {"a": ""},
    ),
    "waza.eval.yaml": (
        "skill: s\nconfig:\n  timeout_seconds: 5\n  mcp_servers: {m: {command: a}}\n"
        "tasks:\n- id: n\n  inputs:\n"
        "    prompt: P\n    files:\n    - path: a\n  expected:\n    output_contains: [a]\n    behavior:\n"
        "      max_tool_calls: 2\n  graders:\n  - type: code\n    config:\n      assertions: [output]\n"
        "  - type: tool_constraint\n    config:\n      expect_tools:\n      - tool: a\n"
        "        path_pattern: b\n"
        "  - type: action_sequence\n    config:\n      matching_mode: exact_match\n"
        "      expected_actions: [view]\n",
        {"fixtures/a": ""},
    ),
    "vally.eval.yaml": (
        "environment:\n  skills: [..]\ndefaults:\n  timeout: 5m\nstimuli:\n- name: n\n  prompt: P\n"
        "  environment:\n    files:\n    - src: a\n      dest: b\n  constraints:\n    max_turns: 2\n"
        "    expect_skills: [s]\n  rubric: [R]\n  graders:\n  - type: tool-calls\n    config:\n"
        "      required:\n      - name: a\n        command: b\n  - type: tool-call-count\n    config:\n"
        "      max: 3\n  - type: file-matches\n    config:\n      path: b\n      pattern: c\n",
        {"a": ""},
    ),
    "one/case.yaml": (
        "name: n\ntags: [s]\nexpected_outcome: E\nexecution:\n  prompt: P\n  max_turns: 2\ncontext:\n"
        "  add_dirs: [d]\n  history_file: d/h\n  scaffold_script: d/s\ngraders:\n- type: regex\n"
        "  pattern: 'a[b-c]\\w{2}(?<n>x)$'\n  flags: i\n  match: count:1\n  target: trace\n"
        "- type: tool_used\n"
        "  tool: Skill\n  input_match: s\n  max: 2\n- type: tool_order\n  before: Read\n  after: Bash\n"
        "- type: file_exists\n  path: '**/{a,b}'\n- type: baseline\n  criteria: C\n  baseline_file: d/h\n",
        {"one/d/h": '{"role": "user", "content": "H"}', "one/d/s": "true"},
    ),
}


def mutated(source, chance):
    for _ in range(chance.choice((1, 1, 2, 4))):
        start = chance.randrange(len(source) + 1)
        end = start + chance.choice((0, 0, 1, 5, 30))
        values = list(re.finditer(r"(?m)(?<=[:=] ).+?(?=,?$)", source))
        if values and chance.random() < 0.5:
            value = chance.choice(values)
            source = source[: value.start()] + chance.choice(VALUES) + source[value.end() :]
        else:
            source = source[:start] + chance.choice([*PIECES, "", source[start:end] * 3]) + source[end:]
    return source


@pytest.mark.parametrize("file", SEEDS)
def test_a_damaged_file_gives_cases_or_one_line_of_refusal(tmp_path, file):
    seed, beside = SEEDS[file]
    files = {f"s/evals/{path}": data for path, data in (beside | {file: seed}).items()}
    repo = Repo(tmp_path).write(files | {"s/SKILL.md": skill_md("s", "B")})
    opened, skill, found = pick(repo, "s")
    assert len(cases.load(opened, skill, found)) == 1
    chance, outcomes = random.Random(file), set()
    for damaged in dict.fromkeys(mutated(seed, chance) for _ in range(ROUNDS)):
        repo.write({f"s/evals/{file}": damaged})
        reading = cases.read(opened, skill, found)
        outcomes.add(bool(reading.errors))
        assert all(error.startswith("s/evals/") for error in reading.errors)
        assert cases.count(opened, skill) >= len(reading.cases)
        for case in reading.cases:
            assert case.name == names.safe_filename(case.name, "") and len(case.digest) == 64
            assert case.grading.rubric or case.grading.has_verifier
            " ".join([*case.task.turns, *case.grading.rubric, *case.notes]).encode()
            list(leaks.answer_leaks(case))
            for grader in case.grading.graders:
                grader.check(Run("id", "", Ending.FINISHED, "abc"), Workspace({}))
        try:
            triggers.load(opened, skill)
        except UserError as error:
            assert str(error).startswith("s")
    assert outcomes == {True, False}


def test_damaged_front_matter_is_always_read():
    chance = random.Random(1)
    for _ in range(5 * ROUNDS):
        document = frontmatter.parse(
            mutated("---\nname: a\ndescription: b: c\nmetadata:\n  d: [e]\n---\nBody", chance)
        )
        assert all(isinstance(key, str) for key in document.meta)
        assert document.warnings or not document.broken


def test_whatever_a_fenced_prompt_holds_stays_in_the_prompt():
    chance = random.Random(2)
    pieces = [piece for piece in PIECES if "\r" not in piece]
    for _ in range(5 * ROUNDS):
        prompt = f"~~~\n{''.join(chance.choices(pieces, k=12))}\n~~~"
        parsed = parse(f"## Prompt\n{prompt}\n## Rubric\n- hidden\n", "case.md")
        assert (parsed.turns, parsed.rubric) == ((prompt,), ("hidden",))
