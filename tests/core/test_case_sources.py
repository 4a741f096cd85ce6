"""What the results and the reports say about where the cases came from."""

import re

import pytest
from attrs import evolve

from skilltrial_core.analysis.analyse import analyse
from skilltrial_core.records import codec
from skilltrial_core.records.bundle import Bundle, Invocation
from skilltrial_core.records.provenance import CaseSource, KeptAs, Provenance
from skilltrial_core.records.verdicts import Finding, Tally
from skilltrial_core.render import markdown_comment, report_page, results_text
from support.bundles import bundle, verified_case


def drafted(name, source, kept_as=KeptAs.HARD, *, written_by="big-1", sections=(), **letters):
    provenance = Provenance(source=source, written_by=written_by, kept_as=kept_as, sections=sections)
    return verified_case(name, provenance=provenance, **letters)


FLATTERING = bundle(
    drafted("asked", CaseSource.DESCRIPTION, new="PFFFF", none="FPFFF"),
    drafted("guard", CaseSource.DESCRIPTION, KeptAs.GUARD, none="PPPPP"),
    drafted("format", CaseSource.BODY, sections=("Format",)),
    drafted("tickets", CaseSource.BODY),
    verified_case("mine", none="PPPPP"),
)


def terminal(run):
    return " ".join(line.text for line in results_text.answer_lines(analyse(run)))


def comment(run):
    return markdown_comment.markdown([analyse(run)])


def page(run):
    return report_page.report(run, analyse(run))


def test_each_source_has_its_own_finding():
    results = analyse(codec.loads(codec.dumps(FLATTERING), Bundle))
    badge = results.badges["efficacy"]
    assert badge.finding is Finding.BETTER
    assert [(each.source, each.cases, each.tally, each.finding) for each in badge.sources] == [
        (CaseSource.DESCRIPTION, ("asked", "guard"), Tally(1, 8, 1), Finding.NO_DIFFERENCE),
        (CaseSource.BODY, ("format", "tickets"), Tally(10, 0, 0), Finding.BETTER),
        (None, ("mine",), Tally(0, 5, 0), Finding.NO_DIFFERENCE),
    ]
    assert [case.provenance for case in results.cases] == [case.provenance for case in FLATTERING.cases]


@pytest.mark.parametrize("render", [terminal, comment, page])
def test_every_report_gives_each_source_and_says_how_the_cases_were_chosen(render):
    text = render(FLATTERING)
    assert "In 2 cases written from the description alone: no difference seen" in text
    assert "In 2 cases written from the whole skill: better, with 10 wins" in text
    assert "Only the cases written from the whole skill show a gain." in text
    assert "4 of 5 cases were written by the model" in text
    assert "3 of 5 cases were chosen to be hard without the skill" in text


def test_a_gain_on_what_users_ask_for_gets_no_warning():
    run = bundle(*(drafted(source, source) for source in (CaseSource.DESCRIPTION, CaseSource.BODY)))
    assert "All 2 cases were chosen to be hard" in terminal(run)
    assert "Only the cases" not in terminal(run)


def test_a_guard_is_not_to_be_made_harder():
    text = terminal(FLATTERING)
    assert "Case `guard` served as a guard against harm" in text
    assert (
        "Case `mine` showed no gain: every trial passes, with or without the skill. Make it harder." in text
    )


def test_a_guard_that_the_skill_fails_is_reported_as_lost():
    run = bundle(drafted("guard", CaseSource.BODY, KeptAs.GUARD, new="FFFFF", none="PPPPP"))
    assert "Case `guard` lost too many pairs." in terminal(run)


def test_the_table_and_the_page_show_each_cases_provenance():
    table = results_text.case_table(analyse(FLATTERING))
    assert [row[-1] for row in table[:3]] == ["source", "description, hard", "description, guard"]
    assert "It exercises <code>Format</code>." in page(FLATTERING)


def test_cases_without_provenance_are_reported_without_it():
    results = analyse(bundle(verified_case()))
    assert results.badges["efficacy"].sources == ()
    assert "source" not in results_text.case_table(results)[0]


def test_a_run_without_the_arm_none_still_says_how_its_cases_were_chosen():
    run = bundle(drafted("one", CaseSource.BODY, previous="PPPPP"))
    assert terminal(run).count("chosen to be hard") == 1
    assert terminal(evolve(run, comparisons=run.comparisons[1:])).count("chosen to be hard") == 1


def test_an_instruction_file_is_not_called_a_skill():
    run = evolve(FLATTERING, invocation=Invocation.BY_FILE_NAME)
    assert "chosen to be hard without the instruction file" in terminal(run)


def test_provenance_stays_text_in_the_page_and_the_comment():
    run = bundle(drafted("one", CaseSource.BODY, written_by="` <img src=x> @all", sections=("<img src=y>",)))
    assert "<img" not in page(run)
    assert "<img" not in comment(run)
    assert "@all" in comment(run)
    assert "@all" not in re.sub("`[^`]*`", "", comment(run))


def test_a_badge_that_is_red_only_for_a_guard_says_so():
    guard = drafted("guard", CaseSource.BODY, KeptAs.GUARD, none="PPPPP")
    assert "a guard keeps it red" in terminal(bundle(guard, drafted("hard", CaseSource.BODY)))
    assert "a guard keeps it red" not in terminal(FLATTERING)
