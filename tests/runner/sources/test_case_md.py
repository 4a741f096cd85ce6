import pytest

from skilltrial.case import ANY_HOST
from skilltrial.errors import UserError
from skilltrial.sources import cases
from skilltrial.sources.formats.case_md.sections import parse
from support.repos import skill_md
from support.sources import CASE, contents, link, load, pick

HOME = "tests/skills/s"
SKILL = skill_md("s", "Group the changes by kind, and name the breaking ones first.")
WHOLE = """---
timeout: 2m
network: [pypi.org, "*.example.com:8443"]
---
# A title

## Prompt
Résumé of 日本:

````md
## Rubric
```
````

## Turn 2
Shorter.

## Rubric
* One,
  continued.
2) Two

## Hard assertion
Some prose.
```sh
grep -q é "$ANSWER"
```
"""


@pytest.fixture
def repo(repo):
    return repo.write({"skills/s/SKILL.md": SKILL})


def one(repo, files):
    (case,) = load(repo.write({f"{HOME}/one/{path}": content for path, content in files.items()}), "s")
    return case


@pytest.mark.parametrize(
    "saved",
    [
        WHOLE.encode(),
        WHOLE.replace("\n", "\r\n").encode("utf-8-sig"),
        WHOLE.encode("utf-16"),
        WHOLE.replace("## Prompt", "## PROMPT:")
        .replace("## Hard a", "##  hard A")
        .replace("timeout", "Timeout"),
        WHOLE.replace("## Prompt", "Prompt\n------").replace("## Turn 2", "##Prompt 2 ##"),
    ],
    ids=["clean", "windows", "utf-16", "letter case", "other headings"],
)
def test_a_case_reads_the_same_however_it_was_saved(repo, saved):
    case = one(repo, {"case.md": saved})
    assert case.task.turns == ("Résumé of 日本:\n\n````md\n## Rubric\n```\n````", "Shorter.")
    assert (case.task.timeout, case.task.environment.hosts) == (120, ("pypi.org", "*.example.com:8443"))
    assert case.grading.rubric == ("One, continued.", "Two")
    assert case.grading.hard_assertion == 'grep -q é "$ANSWER"\n'


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("## Prompt\nHi.\n\n## Rubrik\n- a", 'case.md:4: unknown section "Rubrik"; did you mean Rubric'),
        ("---\nimage: a\n---\n## Prompt\nHi.\n## Answer\n42", 'case.md:6: unknown section "Answer"'),
        ("## Prompt\nHi.\n### Rubric\n- a", "case.md:3: a section heading starts with two #"),
        ("## Prompt\n```\nHi.\n## Rubric\n- a", "case.md:2: this code fence is never closed"),
        (f"---\nimage: a\ntimout: 5\n---\n{CASE}", 'case.md:3: unknown key "timout"; did you mean timeout'),
        (f"---\ntimeout: -1\n---\n{CASE}", "case.md:2: `timeout`"),
        (f"---\ntimeout: .nan\n---\n{CASE}", "case.md:2: `timeout`"),
        (f"---\nnetwork: [https://a.org/x]\n---\n{CASE}", "give hosts"),
        (f"---\nimage: a\n  b: c\n---\n{CASE}", "case.md:3: the file is not valid YAML"),
        (f"---\ntimeout: 5\n{CASE}", "never closed"),
        ("## Rubric\n- a", "has no prompt"),
        ("## Prompt\n\n## Rubric\n- a", 'case.md:1: "## Prompt" is empty'),
        (f"{CASE}## Prompt\nAgain.", 'case.md:6: .* rename it to "## Turn 2"'),
        (f"{CASE}## Turn 3\nAgain.", 'rename it to "## Turn 2"'),
        (f"{CASE}## Rubric\n- b", 'a second "## Rubric"'),
        (f"{CASE}## Hard assertion\nIt is polite.", "has no command"),
        (f"{CASE}## Hard assertion\n```python\n1\n```", "must be shell"),
    ],
    ids=range(17),
)
def test_a_mistake_is_refused_with_its_line_and_the_next_step(source, message):
    with pytest.raises(UserError, match=message):
        parse(source, "case.md")


@pytest.mark.parametrize(
    ("rubric", "items"),
    [
        ("Is polite\nand brief.\n\nIs right.", ("Is polite and brief.", "Is right.")),
        ("It must not:\n- shout\n- [ ] guess", ("It must not: shout", "It must not: guess")),
        ("- Covers:\n  - a\n  - b\n- Next", ("Covers:\n  - a\n  - b", "Next")),
        ("<!-- why -->\n- a\n\n---\n<!--\n## Expected\nb\n-->", ("a",)),
    ],
)
def test_a_rubric_loses_nothing_of_its_meaning(rubric, items):
    assert parse(f"## Prompt\nHi.\n## Rubric\n{rubric}", "case.md").rubric == items


def test_scripts_lose_crlf_and_their_byte_order_mark_but_data_does_not(repo):
    script, data = "\ufeff#!/bin/sh\r\ntrue\r\n", "\ufeffa,b\r\n"
    files = {"verifier/verify.sh": script, "verifier/solve.sh": script, "verifier/tool": script}
    case = one(repo, files | {"case.md": "## Prompt\nHi.", "verifier/a.csv": data, "fixture/go.sh": script})
    unix = "#!/bin/sh\ntrue\n"
    assert contents(case.grading.verifier.tree) == {
        "verify.sh": unix,
        "solve.sh": unix,
        "tool": unix,
        "a.csv": data,
    }
    assert case.grading.solution.entry == "solve.sh"
    assert contents(case.task.fixture) == {"go.sh": script}


def test_a_hard_assertion_has_its_files_without_a_verifier(repo):
    case = one(repo, {"case.md": f"{CASE}## Hard assertion\n`true`", "verifier/words.txt": "w"})
    assert (case.grading.verifier, contents(case.grading.assertion_files)) == (None, {"words.txt": "w"})


def test_a_dockerfile_is_built_without_the_grading_files(repo):
    files = {
        "case.md": CASE,
        "Dockerfile": "FROM a\r\n",
        "verifier/verify.sh": "true",
        "fixture/a": "a",
        "pins": "p",
    }
    assert contents(one(repo, files).task.environment.build) == {
        "Dockerfile": "FROM a\n",
        "fixture/a": "a",
        "pins": "p",
    }


def test_the_whole_network_is_asked_for_by_name(repo):
    environment = one(
        repo, {"case.md": f"---\nnetwork: true\nimage: python:3.12\n---\n{CASE}"}
    ).task.environment
    assert (environment.hosts, environment.image) == ((ANY_HOST,), "python:3.12")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"case.md": "## Prompt\nHi."}, "has nothing to grade it"),
        ({"case.md": CASE, "fixtures/a": ""}, "did you mean fixture"),
        ({"case.md": CASE, "verifier/verfy.sh": ""}, "did you mean verify.sh"),
        ({"case.md": CASE, "verify.sh": ""}, "move it into verifier/"),
        ({"case.md": f"---\nimage: a\n---\n{CASE}", "Dockerfile": ""}, "keep only one of them"),
        ({"case.md": f"---\nskills: [s]\n---\n{CASE}"}, "is the skill under test"),
        ({"case.md": f"---\nskills: [absent]\n---\n{CASE}"}, 'no skill is called "absent"'),
        ({"fixture/a": ""}, "one: the folder has no case.md"),
        ({"case.md.txt": CASE}, "did you mean case.md"),
    ],
    ids=range(9),
)
def test_a_folder_that_would_waste_a_run_is_refused_and_still_counted(repo, files, message):
    with pytest.raises(UserError, match=message):
        one(repo, files)
    assert cases.count(*pick(repo, "s")[:2]) == 1


def test_both_test_folders_are_read_and_a_nested_skill_keeps_its_own_cases(repo):
    folders = [f"{HOME}/one", "tests/s/One", f"{HOME}/skills/inner/its", f"{HOME}/_shared/x"]
    repo.write({f"{folder}/case.md": CASE for folder in folders} | {f"{HOME}/unit/test_a.py": ""})
    repo.write({"skills/s/skills/inner/SKILL.md": skill_md("inner", "B")})
    first, second = load(repo, "s")
    assert (first.name, second.name) == ("one", "One-2")
    assert first.notes == (
        f"{HOME}/unit: the folder has no case.md, so it is not run; "
        "add one, or start the folder's name with _ if it is not a case",
    )
    assert [case.name for case in load(repo, "inner")] == ["its"]


def test_a_root_skills_cases_lie_among_the_projects_other_tests(repo):
    repo.write({"SKILL.md": skill_md("top", "B"), "tests/unit/test_a.py": "", f"{HOME}/its/case.md": CASE})
    repo.write({"tests/one/case.md": CASE, "tests/top/two/case.md": CASE})
    assert [(case.name, case.notes) for case in load(repo, "top")] == [("one", ()), ("two", ())]


def test_companions_are_the_nearest_of_their_name_and_come_without_evals(repo):
    repo.write({f"{path}/SKILL.md": skill_md("helper", path) for path in ("skills/helper", "far/helper")})
    repo.write({"skills/helper/evals/evals.json": "[]"})
    (helper,) = one(repo, {"case.md": f"---\nskills: helper\n---\n{CASE}"}).task.companions
    assert (helper.name, contents(helper.tree)) == (
        "helper",
        {"SKILL.md": skill_md("helper", "skills/helper")},
    )


def test_a_copy_of_the_skill_reaches_no_arm(repo):
    copies = {
        "fixture/.claude/skills/s/SKILL.md": skill_md("s", "An older version."),
        "fixture/.claude/skills/s/references/a.md": "A",
        "fixture/CLAUDE.md": SKILL.replace("\n", "\r\n"),
    }
    other = {"fixture/sample/SKILL.md": skill_md("sample", "To be reviewed.")}
    case = one(repo, {"case.md": CASE} | copies | other)
    assert list(contents(case.task.fixture)) == ["sample/SKILL.md"]
    assert ".claude/skills/s, CLAUDE.md" in case.notes[0]


def test_a_companion_does_not_bring_the_skill_that_is_nested_in_it(repo):
    repo.write({"skills/SKILL.md": skill_md("outer", "B")})
    (outer,) = one(repo, {"case.md": f"---\nskills: [outer]\n---\n{CASE}"}).task.companions
    assert list(contents(outer.tree)) == ["SKILL.md"]


def test_a_fixture_keeps_its_own_links_and_loses_its_history(repo):
    link(repo, f"{HOME}/one/fixture/b", "a")
    case = one(repo, {"case.md": CASE, "fixture/a": "A", "fixture/.git/HEAD": "later"})
    assert contents(case.task.fixture) == {"a": "A", "b": "-> a"}
    assert ".git is left out" in case.notes[0]


@pytest.mark.parametrize(
    ("path", "target"),
    [
        ("fixture/a", "../case.md"),
        ("fixture/a", "{host}/file"),
        ("fixture", "{host}"),
        ("fixture", ".."),
        ("verifier/verify.sh", "{host}/file"),
        ("Dockerfile", "{host}/file"),
    ],
)
def test_no_link_in_a_case_brings_in_host_files_or_grading_files(repo, tmp_path, path, target):
    (tmp_path / "host").mkdir()
    (tmp_path / "host/file").write_text("private")
    link(repo, f"{HOME}/one/{path}", target.format(host=tmp_path / "host"))
    with pytest.raises(UserError, match="is a link to"):
        one(repo, {"case.md": CASE})


def test_an_empty_folder_of_the_fixture_is_reported(repo):
    (repo.root / HOME / "one/fixture/out/logs").mkdir(parents=True)
    (note,) = one(repo, {"case.md": CASE, "fixture/kept/.gitkeep": ""}).notes
    assert f"{HOME}/one/fixture/out/logs; add a .gitkeep" in note
