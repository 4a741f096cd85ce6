"""What the reports say about an instruction file."""

import re

import pytest
from attrs import evolve

from skilltrial_core.analysis import leaderboard
from skilltrial_core.analysis.analyse import analyse
from skilltrial_core.records.bundle import NONE, Invocation, SkillEvidence
from skilltrial_core.render import leaderboard_page, markdown_comment, summary
from skilltrial_core.rules import gate
from support.bundles import bundle, verified_case


def results_of(*cases, path="CLAUDE.md"):
    return analyse(bundle(*cases, skill=path, path=path, invocation=Invocation.BY_FILE_NAME))


def read_on_demand(case, reads):
    """Return the case with a file in a subfolder. `reads` has a Y for each trial that read the file."""

    def with_evidence(trial):
        evidence = SkillEvidence(reads[trial.number - 1] == "Y", "seen", mounted=True, forced=False)
        return trial if trial.arm == NONE else evolve(trial, run=evolve(trial.run, evidence=evidence))

    return evolve(case, trials=tuple(map(with_evidence, case.trials)))


@pytest.mark.parametrize(("new", "none"), [("PPPPP", "FFFFF"), ("FFFFF", "PPPPP"), ("PPPPP", "PPPPP")])
def test_the_comment_never_calls_it_a_skill(new, none):
    results = results_of(verified_case(new=new, none=none))
    assert summary.summarize(results)[0].question == "Does the instruction file help?"
    assert not re.search(r"\bskills?\b", markdown_comment.markdown([results]), re.I)


def test_the_leaderboard_counts_both_kinds():
    rows = leaderboard.build([results_of(verified_case()), analyse(bundle(verified_case()))], ()).rows
    assert leaderboard_page.describe_skills(rows) == "2 of 2 skills and instruction files were shown to help."


@pytest.mark.parametrize(
    ("reads", "notice", "passes"),
    [
        ("NNNNN", "The agent never read api/CLAUDE.md", False),
        ("YYNNN", "The agent read api/CLAUDE.md in 2 of 5 trials", True),
        ("YYYYY", None, True),
    ],
)
def test_the_gate_does_not_pass_an_edit_that_the_agent_never_read(reads, notice, passes):
    results = results_of(read_on_demand(verified_case(previous="PPPPP"), reads), path="api/CLAUDE.md")
    texts = [each.text for each in results.notices if "api/CLAUDE.md" in each.text]
    assert [text.startswith(notice) for text in texts] == ([True] if notice else [])
    assert gate.exit_status([results], "regression") == (0 if passes else 3)
