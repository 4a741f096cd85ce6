import itertools
import random

import pytest
from attrs import evolve

from skilltrial_core import rules
from skilltrial_core.analysis.analyse import analyse
from skilltrial_core.records.bundle import EFFICACY, REGRESSION, Comparison, Rule, SkillEvidence
from skilltrial_core.records.verdicts import PassRule, Tally
from support.bundles import bundle, judged_case, judgement, judgements, trial, verified_case


def first_outcome(case):
    return rules.case_pairs(case, EFFICACY, 1)[0].outcome


@pytest.mark.parametrize(
    ("new", "none", "alone", "with_a_judge_who_prefers_none"),
    [
        ("P", "F", "win", "win"),
        ("P", "T", "win", "win"),
        ("T", "P", "loss", "loss"),
        ("P", "P", "tie", "loss"),
        ("F", "F", "tie", "loss"),
        ("T", "F", "tie", "loss"),
        ("P", "E", "error", "error"),
        ("E", "F", "error", "error"),
        ("U", "F", "error", "error"),
        (".", "F", "error", "error"),
        ("P", "X", "error", "error"),
        ("P", "-", "error", "error"),
        ("S", "E", "error", "error"),
        ("P", "S", None, None),
    ],
)
def test_errors_come_first_then_failures_then_the_judge(new, none, alone, with_a_judge_who_prefers_none):
    case = verified_case(new=new, none=none)
    assert first_outcome(case) == alone
    judged = evolve(case, rubric=("Is right.",), judgements=judgements(EFFICACY, "L"))
    assert first_outcome(judged) == with_a_judge_who_prefers_none
    asked = rules.needs_judge(
        trial("new", 1, new), trial("none", 1, none.replace("-", "X")), has_rubric=True, has_verifier=True
    )
    assert asked == (alone == "tie")


def test_a_judge_who_contradicts_itself_gives_a_tie_and_one_who_is_silent_an_error():
    assert first_outcome(judged_case(efficacy="B")) == "tie"
    assert first_outcome(judged_case(efficacy="E")) == "error"
    assert first_outcome(judged_case(efficacy="W", judgements=())) == "error"
    whole = judgement(EFFICACY, 1, "W")
    assert (
        first_outcome(judged_case(efficacy="W", judgements=(evolve(whole, votes=whole.votes[:1]),)))
        == "error"
    )


@pytest.mark.parametrize(("on_new", "on_none"), [(False, False), (True, True)])
def test_a_skill_that_never_loaded_or_leaked_into_the_control_is_an_error(on_new, on_none):
    trials = (
        trial("new", 1, "P", evidence=SkillEvidence(on_new, "")),
        trial("none", 1, "F", evidence=SkillEvidence(on_none, "")),
    )
    assert first_outcome(verified_case(trials=trials)) == "error"


@pytest.mark.parametrize(
    ("trials", "min_wins", "max_losses"),
    [(1, 1, 0), (2, 2, 0), (3, 2, 0), (4, 3, 0), (5, 3, 1), (6, 4, 1), (9, 6, 1), (10, 6, 2), (11, 7, 2)],
)
def test_the_wins_needed_round_up_and_the_losses_allowed_round_down(trials, min_wins, max_losses):
    assert PassRule.efficacy(trials) == PassRule(min_wins, max_losses)
    assert PassRule.regression(trials) == PassRule(0, max_losses)


@pytest.mark.parametrize(
    ("pairs", "assertion", "verdict"),
    [
        ("WWWWW", "YYYYY", "pass"),
        ("WWWWW", "YYNYY", "fail"),
        ("WWWWW", "YY?YY", "inconclusive"),
        ("WWWWW", "?YNYY", "fail"),
        ("TTTTT", "YY?YY", "fail"),
    ],
)
def test_the_hard_assertion_gates_efficacy_and_nothing_else(pairs, assertion, verdict):
    case = judged_case("a", pairs, "TTTTT", assertion=assertion)
    assert rules.case_verdict(case, EFFICACY, 5) == verdict
    assert rules.case_verdict(case, REGRESSION, 5) == "pass"
    assert rules.case_tally(case, EFFICACY, 5).errors == 0


def plain_verdict(letters, rule):
    """The rule as the manual states it, for pairs that all have an outcome."""
    enough = rule is Rule.REGRESSION or 5 * letters.count("W") >= 3 * len(letters)
    return "pass" if enough and 5 * letters.count("L") <= len(letters) else "fail"


@pytest.mark.parametrize("rule", Rule)
def test_a_verdict_under_errors_is_what_all_their_outcomes_agree_on(rule):
    for trials in range(1, 12):
        for letters in itertools.combinations_with_replacement("WTLE", trials):
            known = [letter for letter in letters if letter != "E"]
            futures = itertools.combinations_with_replacement("WTL", letters.count("E"))
            verdicts = {plain_verdict([*known, *future], rule) for future in futures}
            expected = verdicts.pop() if len(verdicts) == 1 else "inconclusive"
            assert rules.pass_rule(rule, trials).verdict(Tally(*map(letters.count, "WTLE"))) == expected


def test_swapping_the_arms_mirrors_the_tally_and_order_does_not_matter():
    rng = random.Random(1)
    for _ in range(200):
        new, none, votes = ("".join(rng.choices(pool, k=6)) for pool in ("PPFTEU-", "PPFTEX", "WTLBE"))
        case = verified_case(new=new, none=none, rubric=("r",), judgements=judgements(EFFICACY, votes))
        tally = rules.case_tally(case, EFFICACY, 6)
        shuffled = evolve(case, trials=tuple(rng.sample(case.trials, len(case.trials))))
        assert rules.case_tally(shuffled, EFFICACY, 6) == tally
        flipped = tuple(
            evolve(one, votes=tuple(evolve(vote, subject_first=not vote.subject_first) for vote in one.votes))
            for one in case.judgements
        )
        mirrored = rules.case_tally(
            evolve(case, judgements=flipped), Comparison(Rule.EFFICACY, "none", "new"), 6
        )
        assert mirrored == evolve(tally, wins=tally.losses, losses=tally.wins)


def test_a_win_never_hurts():
    rng, rank = random.Random(2), ["fail", "inconclusive", "pass"].index
    for _ in range(300):
        before = "".join(rng.choices("WWTLE", k=rng.randint(1, 11)))
        place = rng.randrange(len(before))
        after = f"{before[:place]}W{before[place + 1 :]}"
        for comparison in (EFFICACY, REGRESSION):
            old, new = (
                rules.case_verdict(judged_case("a", x, x), comparison, len(x)) for x in (before, after)
            )
            assert rank(new) >= rank(old)


def test_a_case_is_settled_exactly_when_no_future_changes_a_verdict_or_a_chip():
    def shown(efficacy, regression, assertion):
        badges = analyse(bundle(judged_case("a", efficacy, regression, assertion=assertion))).badges
        chip = badges["efficacy"].chip
        return badges["efficacy"].verdict, chip, badges["regression"].verdict, bool(badges["regression"].chip)

    rng, answers = random.Random(3), []
    for _ in range(80):
        trials, left = rng.choice([3, 4, 5, 10]), rng.choice([1, 1, 2])
        efficacy, regression = ("".join(rng.choices(p, k=trials - left)) for p in ("WWWTTLE", "WTTTLLE"))
        held = rng.choice([None, "".join(rng.choices("YYYYYN?", k=trials - left))])
        futures = (
            shown(efficacy + "".join(rest), regression + "".join(rest), held and held + later * left)
            for rest in itertools.combinations_with_replacement("WTLE", left)
            for later in ("YN" if held else "Y")
        )
        first = next(futures)
        all_agree = all(future == first for future in futures)
        so_far = judged_case("a", efficacy, regression, assertion=held)
        answers.append(rules.is_settled(so_far, (EFFICACY, REGRESSION), trials))
        assert answers[-1] == all_agree, (trials, efficacy, regression, held)
    assert 10 < sum(answers) < 70
