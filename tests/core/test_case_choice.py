"""How a pilot is read, and which drafted cases are kept."""

import random

import pytest
from attrs import evolve

from perf.drafted_cases import init_and_run
from skilltrial_core.analysis.case_choice import PILOT_PAIRS, Candidate, PilotResult, choose, read_pilot
from skilltrial_core.records.bundle import CaseRecord, JudgeChoice, Judgement, SkillEvidence, Vote
from skilltrial_core.records.provenance import CaseSource, KeptAs
from support.bundles import trial, verified_case

HARD, EASY, UNKNOWN, BROKEN = PilotResult(1, 3), PilotResult(4, 0), PilotResult(), PilotResult(error="no key")


def candidates(prefix, count, pilot, source=CaseSource.BODY, **fields):
    return [Candidate(f"{prefix}{number}", source, pilot, **fields) for number in range(count)]


@pytest.mark.parametrize(
    ("letters", "expected"),
    [
        ("PPPP", PilotResult(4, 0)),
        ("PFPT", PilotResult(2, 2)),
        ("PEUP", PilotResult(2, 0)),
        ("EEEE", PilotResult(error="the model was overloaded")),
    ],
)
def test_an_error_in_the_pilot_is_not_a_failure(letters, expected):
    assert read_pilot(verified_case(new="", none=letters)) == expected


def test_a_broken_hard_assertion_fails_a_pilot_trial():
    case = evolve(verified_case(), trials=(trial("none", 1, "P", assertion=False),))
    assert read_pilot(case) == PilotResult(0, 1)


def judged(subject_held, baseline_held, **fields):
    votes = (
        Vote(True, JudgeChoice.TIE, "", subject_held, baseline_held),
        Vote(False, JudgeChoice.TIE, "", baseline_held, subject_held),
    )
    absent = SkillEvidence(False, "", mounted=False)
    trials = tuple(trial(arm, 1, evidence=absent) for arm in (PILOT_PAIRS.subject, PILOT_PAIRS.baseline))
    judgement = Judgement(PILOT_PAIRS.name, 1, votes, **fields)
    return CaseRecord("case", "", "", ("One.", "Two."), trials=trials, judgements=(judgement,))


def test_a_trial_with_a_rubric_passes_only_if_it_meets_every_item():
    assert read_pilot(judged((True, True), (True, False))) == PilotResult(1, 1)
    assert read_pilot(judged((True, True), (True, True))).kept_as is KeptAs.GUARD


def test_a_judge_that_is_doubted_or_rates_no_item_does_not_make_a_case_hard_or_easy():
    assert read_pilot(judged((), ())) == UNKNOWN
    assert read_pilot(judged((False, False), (True, True), doubt="It is too small.")) == UNKNOWN


def test_easy_cases_are_kept_only_as_a_few_guards_even_if_there_is_room():
    choice = choose(candidates("hard", 2, HARD) + candidates("easy", 10, EASY), 12)
    assert list(choice.kept.values()) == [KeptAs.HARD] * 2 + [KeptAs.GUARD] * 3
    assert "at most 3 guards" in choice.dropped["easy3"]


def test_only_a_guard_against_overdoing_takes_the_place_of_a_hard_case():
    drafted = candidates("hard", 9, HARD) + candidates("easy", 2, EASY)
    choice = choose(drafted + candidates("over", 1, EASY, overdoing=True), 8)
    assert list(choice.kept) == [*(f"hard{number}" for number in range(7)), "over0"]
    assert "the limit is 8 cases" in choice.dropped["hard8"]
    assert "other cases fill the limit of 8" in choice.dropped["easy0"]
    assert "at most 2 guards" in choice.dropped["easy1"]


def test_the_sources_get_equal_shares():
    drafted = candidates("body", 6, HARD) + candidates("asked", 6, HARD, CaseSource.DESCRIPTION)
    assert set(choose(drafted, 4).kept) == {"body0", "body1", "asked0", "asked1"}


def test_existing_guards_count_towards_the_limit():
    assert not choose(candidates("easy", 4, EASY), 2, existing_cases=12, existing_guards=3).kept


def test_a_case_of_unknown_difficulty_comes_after_the_hard_ones_and_one_that_cannot_run_is_dropped():
    drafted = (
        candidates("broken", 1, BROKEN) + candidates("unknown", 2, UNKNOWN) + candidates("hard", 1, HARD)
    )
    choice = choose(drafted, 2)
    assert choice.kept == {"unknown0": None, "hard0": KeptAs.HARD}
    assert choice.dropped["broken0"].endswith("no key")


def test_every_candidate_is_kept_or_dropped_within_the_limits():
    rng = random.Random(1)
    for _ in range(300):
        drafted = [
            Candidate(
                str(number),
                rng.choice(list(CaseSource)),
                rng.choice([HARD, EASY, UNKNOWN, BROKEN]),
                rng.random() < 0.3,
            )
            for number in range(rng.randrange(25))
        ]
        wanted = rng.randrange(15)
        choice = choose(drafted, wanted)
        assert sorted([*choice.kept, *choice.dropped]) == sorted(case.name for case in drafted)
        assert (
            min(wanted, sum(case.pilot in (HARD, UNKNOWN) for case in drafted)) <= len(choice.kept) <= wanted
        )
        assert list(choice.kept.values()).count(KeptAs.GUARD) <= max(1, wanted // 4)


def test_the_simulation_of_init_and_run_tells_a_useless_skill_from_a_helpful_one():
    rng = random.Random(1)

    def share_better(**options):
        runs = [init_and_run(rng, lambda _: 0.5, drafts=18, wanted=12, **options) for _ in range(20)]
        return sum(badge.finding == "better" for badge in runs) / len(runs)

    assert share_better() <= 0.2
    assert share_better(lift=0.7) >= 0.7
