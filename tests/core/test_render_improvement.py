"""The terminal text, the page and the stored document of `improve`."""

import json

import jsonschema
import pytest
from attrs import evolve

from skilltrial_core import schemas
from skilltrial_core.analysis.questions.improvement.first_look import first_look
from skilltrial_core.analysis.questions.improvement.source import SearchSettings
from skilltrial_core.records import codec
from skilltrial_core.records.improvement import (
    CopiedLine,
    DraftFate,
    ImproveConclusion,
    ImproveResult,
    ImproveTarget,
)
from skilltrial_core.records.subjects import SubjectKind
from skilltrial_core.render import improvement_page, improvement_text
from support.improvements import BROKEN, FIXED, ScriptedSource, result_of
from support.pages import Page

MARKUP = "<script>{alert}</script>"


@pytest.fixture(scope="module")
def improved():
    copies = (CopiedLine(file="SKILL.md", line=7, text=MARKUP, cases=("pass-a",)),)
    drafts = {
        1: (FIXED, {"rejected": f"It adds the hook {MARKUP}."}),
        2: (FIXED, {"copies": copies, "reason": MARKUP, "diff": f"+{MARKUP}\n"}),
    }
    return result_of(ScriptedSource(drafts), patch="greet.patch", diff="+the whole edit\n", earlier_claims=2)


def test_the_document_meets_its_schema_and_survives_a_round_trip(improved):
    data = json.loads(codec.dumps(improved))
    jsonschema.validate(data, schemas.schema(ImproveResult))
    assert codec.from_data(data, ImproveResult) == improved
    assert (data["finding"], data["wins"], data["losses"]) == ("better", improved.test.tally.wins, 0)
    assert data["agent_runs"] == improved.inquiry.spent.runs > 0


def test_the_answer_gives_the_held_out_gain_the_tokens_the_copies_and_the_earlier_claims(improved):
    summary = improvement_text.summarize(improved)
    assert summary.answer.startswith("Draft 2 is better. On fresh trials of 3 held-out cases")
    assert "The success rate changed by +67 points (95% interval: " in summary.answer
    assert "Tokens per trial changed by +20.0%" in summary.answer
    notes = " ".join(summary.notes)
    assert f"SKILL.md:7 spoils case `pass-a`: {MARKUP}" in notes
    assert "used for 2 earlier claims" in notes
    assert "the only claim" in improvement_text.summarize(evolve(improved, earlier_claims=0)).notes[-1]
    assert "`git apply greet.patch`" in summary.next_step
    assert "was applied" in improvement_text.summarize(evolve(improved, applied=True)).next_step


def test_a_gain_that_the_judge_decided_is_not_called_a_success_rate(improved):
    judged = evolve(improved, test=evolve(improved.test, judged=True))
    assert "success rate" not in improvement_text.summarize(judged).answer


def test_with_no_gain_it_says_what_was_tried_and_what_still_fails():
    result = result_of(ScriptedSource(), SearchSettings(rounds=1, drafts=2))
    tried, remaining = improvement_text.summarize(result).tables
    assert [(row[0], row[-1]) for row in tried.rows] == [("draft 1", "reason 1"), ("draft 2", "reason 2")]
    assert [row[0] for row in remaining.rows] == [name for name in BROKEN if BROKEN[name] == "F"]
    shown = Page(improvement_page.html(result)).shown
    assert "Trials that fail" in shown
    assert "a defect was missed" not in shown
    assert "answer of version 0" in shown


def test_the_page_shows_each_draft_the_chart_and_trials_before_and_after(improved):
    page = Page(improvement_page.html(improved))
    for text in ("Round 1: against the current version", "Final test:", "+the whole edit", "reason 3"):
        assert text in page.shown
    assert page.shown.index("answer of version 0") < page.shown.index("answer of version 2")
    assert {link.removeprefix("#") for link in page.values("href") if "#" in link} == {
        name for name in page.values("id") if name.startswith("draft-")
    }
    assert "script" not in [tag for tag, _ in page.tags]
    assert MARKUP in page.shown


@pytest.mark.parametrize("conclusion", ImproveConclusion)
def test_every_conclusion_has_an_answer_and_a_next_step(improved, conclusion):
    summary = improvement_text.summarize(evolve(improved, conclusion=conclusion))
    assert summary.answer.endswith(".")
    assert summary.next_step
    assert "{" not in summary.answer + summary.next_step


def test_every_fate_can_be_shown(improved):
    drafts = tuple(evolve(improved.drafts[0], number=n, fate=fate) for n, fate in enumerate(DraftFate, 1))
    shown = Page(improvement_page.html(evolve(improved, drafts=drafts))).shown
    assert all(fate in shown for fate in DraftFate)


def test_the_words_follow_the_target_and_the_kind_of_subject():
    result = result_of(ScriptedSource(current=FIXED))
    description = improvement_text.summarize(evolve(result, target=ImproveTarget.DESCRIPTION))
    assert description.answer.endswith("the description passed all 40 trials in 8 queries.")
    instructions = improvement_text.summarize(evolve(result, kind=SubjectKind.INSTRUCTION_FILE))
    assert "skill " not in instructions.question + instructions.answer + instructions.next_step


def test_the_first_look_says_how_large_a_gain_the_cases_can_show():
    look = first_look(ScriptedSource(), SearchSettings())
    text = improvement_text.look_text(look, earlier_claims=0)
    assert "failed 12 of 24 trials, in 4 of 8 cases" in text
    assert f"a gain of about {look.detectable_gain_points} points" in text
    assert "have not been used for a claim before" in text
