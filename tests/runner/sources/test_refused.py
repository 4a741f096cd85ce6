"""A refused case is not run and is named everywhere, and the skill's other cases still run."""

import json

import pytest

from skilltrial_core.records import codec
from skilltrial_core.records.results import Results
from skilltrial_core.render import markdown_comment
from support.repos import skill_md

FILE = "skills/s/evals/eval.yaml"
GRADED = "prompt: Go., graders: [{type: output-contains, config: {substring: good}}]"
RUNS, REFUSED = f"  - {{name: plain, {GRADED}}}\n", f"  - {{name: odd, {GRADED}, sabotage: true}}\n"
RUN = ("run", "--sandbox", "worktree", "--trials", "1", "--agent-command", "echo good")
NAMED = f"Refused case odd in {FILE}: `sabotage` is a key that skilltrial does not support."


@pytest.fixture
def repo(repo):
    return repo.write({"skills/s/SKILL.md": skill_md("s", "Say good.")})


def test_a_run_leaves_a_refused_case_out_and_names_it_in_every_output(repo):
    done = repo.write({FILE: f"stimuli:\n{RUNS}{REFUSED}"}).commit().cli(*RUN, "s", "--gate", "none")
    assert done.returncode == 0, done.stderr
    results = repo.report("s.results.json")
    assert [case["name"] for case in results["cases"]] == ["plain"]
    assert [(one["name"], one["file"], one["key"]) for one in results["refused"]] == [
        ("odd", FILE, "sabotage")
    ]
    assert "the gate leave out 1 of 2 cases." in done.stderr
    assert done.stderr.count(NAMED) == 1
    page = (repo.root / "tests/.reports/s.html").read_text()
    for text in (page, markdown_comment.markdown([codec.from_data(results, Results)])):
        assert all(words in text for words in ("leave out 1 of 2 cases", FILE, "sabotage"))


def test_check_names_a_refused_case_and_fails_only_when_no_case_is_left(repo):
    for stimuli, status, level in ((RUNS + REFUSED, 0, "warning"), (REFUSED, 1, "error")):
        done = repo.write({FILE: f"stimuli:\n{stimuli}"}).cli("check", "--no-containers", "--json")
        checked = json.loads(done.stdout)
        (finding,) = checked["findings"]
        assert (done.returncode, checked["refused"], finding["level"]) == (status, 1, level)
        assert finding["case"] == "odd" and finding["message"].startswith(f"{FILE}: refused: `sabotage`")


def test_list_counts_a_refused_case_and_names_it(repo):
    repo.write({FILE: f"stimuli:\n{RUNS}{REFUSED}"}).commit()
    done, (row,) = repo.cli("list"), json.loads(repo.cli("list", "--json").stdout)
    assert "2 (1 refused)" in done.stdout and NAMED in " ".join(done.stderr.split())
    assert (row["cases"], [one["key"] for one in row["refused"]]) == (2, ["sabotage"])


@pytest.mark.parametrize("chosen", [["s"], ["--changed"]])
def test_no_gate_passes_a_changed_skill_whose_cases_are_all_refused(repo, chosen):
    repo.write({FILE: f"stimuli:\n{REFUSED}"}).commit().write(
        {"skills/s/SKILL.md": skill_md("s", "Say bad.")}
    )
    done = repo.cli(*RUN, *chosen, "--gate", "regression")
    assert done.returncode == 3
    assert NAMED in " ".join(done.stdout.split())


def test_asking_for_a_refused_case_by_name_says_why_it_cannot_run(repo):
    done = repo.write({FILE: f"stimuli:\n{RUNS}{REFUSED}"}).commit().cli(*RUN, "s", "--case", "odd")
    assert done.returncode == 2 and NAMED in " ".join(done.stderr.split())
