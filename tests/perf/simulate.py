"""Measures how often verdicts are wrong, by giving random pairs to the product's own rules and statistics.

Run it with `make simulate`. It prints the tables of docs/design/statistics.md, and exits 1 if a target is
missed. Rates are given as (wins, ties, losses). Each `show_*` function prints one table, and returns False if
it has a target that is missed.
"""

import argparse
import functools
import math
import random
import statistics
import sys
from collections import defaultdict

from perf import drafted_cases, gate, improve, improve_description, loading, questions, real_trials, verdicts
from perf.verdicts import OUTCOMES, REGRESSED, format_rates, print_table, unchanged
from skilltrial_core.records.bundle import Rule
from skilltrial_core.records.regressions import ConfirmationPlan
from skilltrial_core.records.verdicts import Finding
from skilltrial_core.rules import Outcome, Tally, Verdict, pass_rule
from skilltrial_core.stats import intervals, sequential
from skilltrial_core.stats.sequential import Decision, SequentialResult
from skilltrial_core.stats.sign_test import SignTest

GOOD = (0.7, 0.2, 0.1)


def level_of(cases):
    """Return the level of one case's test in a skill with this many cases, if one route suspects the case."""
    return ConfirmationPlan().false_alarms / cases


def plain_test(outcomes, *, level, planned):
    """Run a textbook likelihood-ratio test on up to 40 fresh pairs, to compare the product's test with.

    It confirms when "85% of decisive pairs are losses" is 1 / `level` times as likely as a fair coin, and
    gives up when 10/20/70 is a twentieth as likely as 34/32/34.
    """
    ratio_to_confirm = ratio_to_continue = 1.0
    for count, outcome in enumerate(outcomes, 1):
        index = OUTCOMES.index(outcome)
        ratio_to_confirm *= (0.3, 1.0, 1.7)[index]
        ratio_to_continue *= REGRESSED[index] / unchanged(0.32)[index]
        if ratio_to_confirm >= 1 / level:
            return SequentialResult(Decision.CONFIRMED, Tally.of(outcomes[:count]))
        if ratio_to_continue <= 0.05 or count == 40:
            return SequentialResult(Decision.NOT_CONFIRMED, Tally.of(outcomes[:count]))
    return SequentialResult(Decision.CUT_SHORT, Tally.of(outcomes))


TESTS = {"skilltrial": sequential.conclude, "plain test": plain_test}


def fails(rule, tally):
    """Return whether a case with this tally fails the rule."""
    return pass_rule(rule, tally.decided).verdict(tally) is Verdict.FAIL


def draw(rng, rates, trials):
    """Return the tally of this many random pairs."""
    return Tally.of(rng.choices(OUTCOMES, rates, k=trials))


def failed_badge_rate(rng, rule, rates, cases, trials, runs):
    """Return the share of runs in which at least one case fails the rule."""
    failed = sum(any(fails(rule, draw(rng, rates, trials)) for _ in range(cases)) for _ in range(runs))
    return failed / runs


def confirmations(rng, rates, *, cases, drawn, runs, trials=5):
    """Return for each test the share of runs with a confirmed case, and the mean trials per arm of a case.

    The skill has `cases` cases, of which `drawn` are simulated. Both tests see the same pairs.
    """
    confirmed, fresh = dict.fromkeys(TESTS, 0), dict.fromkeys(TESTS, 0)
    for _ in range(runs):
        confirmed_by = set()
        for _ in range(drawn):
            planned = draw(rng, rates, trials)
            if fails(Rule.REGRESSION, planned):
                outcomes = rng.choices(OUTCOMES, rates, k=sequential.MAX_PAIRS)
                for name, test in TESTS.items():
                    result = test(outcomes, level=level_of(cases), planned=planned)
                    fresh[name] += result.tally.decided
                    if result.decision is Decision.CONFIRMED:
                        confirmed_by.add(name)
        for name in confirmed_by:
            confirmed[name] += 1
    return {name: (confirmed[name] / runs, trials + fresh[name] / runs / drawn) for name in TESTS}


@functools.cache
def exact_after_planned(test, rates, cases, planned):
    """Return the exact probability of a confirmation and the mean fresh pairs, given the planned pairs.

    It follows every possible sequence of outcomes through the test. Undecided sequences with the same tally
    continue in the same way, so one of them stands for all.
    """
    confirmed = pairs = 0.0
    undecided = [(1.0, ())]
    while undecided:
        weights, paths = defaultdict(float), {}
        for weight, path in undecided:
            pairs += weight
            for outcome, rate in zip(OUTCOMES, rates, strict=True):
                if rate:
                    longer = (*path, outcome)
                    key = longer.count(Outcome.WIN), longer.count(Outcome.LOSS)
                    weights[key] += weight * rate
                    paths[key] = longer
        undecided = []
        for key, path in paths.items():
            decision = test(path, level=level_of(cases), planned=planned).decision
            if decision is Decision.CONFIRMED:
                confirmed += weights[key]
            elif decision is Decision.CUT_SHORT:
                undecided.append((weights[key], path))
    return confirmed, pairs


def exact_confirmation(test, rates, cases, trials=5):
    """Return the exact probability that one case is confirmed as regressed, and its mean trials per arm.

    The case runs its planned pairs first, and is tested on fresh pairs only if those fail the badge.
    """
    confirmed, pairs = 0.0, float(trials)
    for wins in range(trials + 1):
        for losses in range(trials - wins + 1):
            planned = Tally(wins, trials - wins - losses, losses)
            weight = math.comb(trials, wins) * math.comb(trials - wins, losses)
            weight *= rates[0] ** wins * rates[1] ** planned.ties * rates[2] ** losses
            if weight and fails(Rule.REGRESSION, planned):
                chance, fresh = exact_after_planned(test, rates, cases, planned)
                confirmed += weight * chance
                pairs += weight * fresh
    return confirmed, pairs


def covers(interval, truth):
    """Return whether the interval contains the true value."""
    return interval.low <= truth <= interval.high


def wins_covered(rng, cases, trials, spread):
    """Simulate one run of a random skill, and return whether the win rate's interval has the true value.

    If `spread` is 1, each case has its own true rate, and the interval must contain the mean of all cases.
    """
    truth = rng.uniform(0.1, 0.9)
    rates = [case_rate(rng, truth, spread) for _ in range(cases)]
    return covers(intervals.win_rate([draw(rng, (rate, 0, 1 - rate), trials) for rate in rates]), truth)


def successes_covered(rng, cases, trials, spread):
    """Do as `wins_covered`, for the difference in success rate."""
    subject, baseline = rng.uniform(0.1, 0.9), rng.uniform(0.1, 0.9)
    rates = [(case_rate(rng, subject, spread), case_rate(rng, baseline, spread)) for _ in range(cases)]
    pairs = [
        [(rng.random() < first, rng.random() < second) for _ in range(trials)] for first, second in rates
    ]
    return covers(intervals.success_delta(pairs), 100 * (subject - baseline))


def tokens_covered(rng, cases, trials, spread):
    """Do as `wins_covered`, for the change in tokens."""

    def noise(sigma):
        return rng.lognormvariate(-(sigma**2) / 2, sigma)  # its mean is 1

    ratio = rng.uniform(0.5, 1.5)
    sizes = [(20_000 * noise(0.7), ratio * noise(0.25 * spread)) for _ in range(cases)]
    pairs = [
        [(round(size * effect * noise(0.3)), round(size * noise(0.3))) for _ in range(trials)]
        for size, effect in sizes
    ]
    return covers(intervals.token_delta(pairs), 100 * (ratio - 1))


def case_rate(rng, mean, spread):
    """Return one case's true rate. With a spread, the case explains a fifth of the variance of its pairs."""
    return rng.betavariate(4 * mean, 4 * (1 - mean)) if spread else mean


COVERAGE = {"win rate": wins_covered, "success delta": successes_covered, "token delta": tokens_covered}


def coverage(rng, covered, cases, trials, spread, runs):
    """Return the share of runs in which an interval contains the true value."""
    return statistics.fmean(covered(rng, cases, trials, spread) for _ in range(runs))


def show_rules(rng, runs):
    """Print how often the pass rules alone give a wrong badge."""
    truths = [(Rule.REGRESSION, unchanged(ties), True) for ties in (0, 0.32, 0.8)]
    truths += [(Rule.REGRESSION, REGRESSED, False), (Rule.EFFICACY, unchanged(0.32), False)]
    rows = []
    for rule, rates, wrong_if_failed in [*truths, (Rule.EFFICACY, GOOD, True)]:
        failed = [failed_badge_rate(rng, rule, rates, cases, 5, runs) for cases in (1, 4, 6, 20)]
        wrong = [f"{share if wrong_if_failed else 1 - share:.1%}" for share in failed]
        rows.append(
            [f"{rule.title()} {'fails' if wrong_if_failed else 'passes'}", format_rates(rates), *wrong]
        )
    print_table("The plain rules: wrong badges", ["wrong badge", "truth", "1 case", "4", "6", "20"], rows)


def show_false_alarms(rng, runs):
    """Print how often fresh trials confirm a regression in a skill that did not change."""
    rows, worst = [], 0.0
    for trials, ties in [(5, 0), (5, 0.1), (5, 0.32), (5, 0.6), (5, 0.8), (1, 0), (3, 0), (20, 0)]:
        cells = []
        for cases in (1, 4, 6, 20):
            results = confirmations(rng, unchanged(ties), cases=cases, drawn=cases, runs=runs, trials=trials)
            worst = max(worst, results["skilltrial"][0])
            cells.append(f"{results['skilltrial'][0]:.1%} ({results['plain test'][0]:.1%})")
        rows.append([trials, f"{ties:.0%}", *cells])
    header = ["trials", "ties", "1 case", "4", "6", "20"]
    print_table(
        "A case of an unchanged skill is confirmed as regressed (the plain test in brackets)", header, rows
    )
    return worst <= 0.05


def show_targets(rng, runs):
    """Print the sequential test's four targets, with its figures and those of the textbook test."""
    alarms = confirmations(rng, unchanged(0), cases=4, drawn=4, runs=5 * runs)
    worse = confirmations(rng, REGRESSED, cases=4, drawn=1, runs=5 * runs)
    same = confirmations(rng, unchanged(0.32), cases=4, drawn=1, runs=5 * runs)
    rows = [
        ["an unchanged skill with no ties is confirmed", "at most 5%"],
        ["a 10/20/70 case is confirmed", "at least 90%"],
        ["mean trials of that case", "at most 23"],
        ["mean trials of an unchanged case at 32% ties", "at most 11"],
    ]
    for name, test in TESTS.items():
        power, trials = exact_confirmation(test, REGRESSED, 4)
        rows[0].append(
            f"{alarms[name][0]:.1%} ({1 - (1 - exact_confirmation(test, unchanged(0), 4)[0]) ** 4:.1%})"
        )
        rows[1].append(f"{worse[name][0]:.1%} ({power:.1%})")
        rows[2].append(f"{worse[name][1]:.1f} ({trials:.1f})")
        rows[3].append(f"{same[name][1]:.1f} ({exact_confirmation(test, unchanged(0.32), 4)[1]:.1f})")
    print_table("The targets (the exact value in brackets)", ["with four cases", "target", *TESTS], rows)
    return worse["skilltrial"][0] >= 0.9 and worse["skilltrial"][1] <= 23 and same["skilltrial"][1] <= 11


def show_power(rng, runs):
    """Print how often a case that really got worse is confirmed."""
    rows = []
    for rates in [(0, 0, 1), REGRESSED, (0, 0.4, 0.6), (0, 0.6, 0.4), (0.2, 0.2, 0.6), (0.25, 0.3, 0.45)]:
        results = [confirmations(rng, rates, cases=cases, drawn=1, runs=runs) for cases in (1, 6, 20)]
        cells = [
            "{:.0%} in {:.0f} ({:.0%})".format(*cell["skilltrial"], cell["plain test"][0]) for cell in results
        ]
        rows.append([format_rates(rates), *cells])
    header = ["truth", "1 case", "6", "20"]
    print_table("One worse case is confirmed, in so many trials (the plain test in brackets)", header, rows)


def show_coverage(rng, runs):
    """Print how often the 95% intervals contain the true value."""
    designs = [(1, 5, 0), (4, 5, 0), (20, 5, 0), (2, 5, 1), (4, 5, 1), (6, 5, 1), (20, 5, 1), (6, 20, 1)]
    rows, met = [], True
    for cases, trials, spread in designs:
        shares = [coverage(rng, covered, cases, trials, spread, runs) for covered in COVERAGE.values()]
        met &= min(shares) >= 0.95 - 3 * math.sqrt(0.95 * 0.05 / runs)
        rows.append([cases, trials, "differ" if spread else "alike", *(f"{share:.1%}" for share in shares)])
    print_table("The 95% intervals hold the truth", ["cases", "trials", "the cases", *COVERAGE], rows)
    return met


def show_identical(rng, runs):
    """Print how often identical arms are found better or worse."""
    rows, worst = [], 0.0
    for ties in (0, 0.32, 0.8):
        for quick in (False, True):
            tests = [
                (SignTest(Rule.EFFICACY, 5 * cases if quick else None), 5 * cases) for cases in (1, 4, 6, 20)
            ]
            exact = [verdicts.false_alarm_rates(test, pairs, ties) for test, pairs in tests]
            worst = max(worst, *map(sum, exact))
            rows.append(
                [
                    f"{ties:.0%}",
                    "--quick" if quick else "full",
                    *("{:.1%} + {:.1%}".format(*rates) for rates in exact),
                ]
            )
    print_table(
        "Identical arms are found better + worse (exact)", ["ties", "run", "1 case", "4", "6", "20"], rows
    )
    mix = [unchanged(ties) for ties in (0, 0, 0.32, 0.8, 1, 1)]
    results = finding_rates([[lambda rates=rates: rng.choices(OUTCOMES, rates, k=5) for rates in mix]], runs)
    print(f"\nSix cases of mixed tie rates: better in {results[1]:.1%}, with --quick in {results[2]:.1%}.")
    return max(worst, *results[1:3]) <= 0.05


def finding_rates(skills, runs):
    """Simulate runs of these skills, and return the four shares that `FINDING_COLUMNS` names.

    A skill is a list of cases, and a case is a function that returns random outcomes.
    """
    results = []
    for skill in skills:
        for _ in range(runs):
            cases = [case() for case in skill]
            finding, drawn = verdicts.quickly(cases)
            better_in_full = verdicts.full_run_finding(cases) is Finding.BETTER
            better_with_quick = finding is Finding.BETTER
            share_of_pairs = sum(drawn) / sum(map(len, cases))
            results.append(
                (verdicts.passes_efficacy(cases), better_in_full, better_with_quick, share_of_pairs)
            )
    return [statistics.fmean(column) for column in zip(*results, strict=True)]


FINDING_COLUMNS = ["green badge", "better", "better with --quick", "its share of the runs"]


def show_findings(rng, runs):
    """Print how often a skill that helps is found to help."""
    rows = []
    for rates, cases in [(GOOD, 1), (GOOD, 3), (GOOD, 6), (GOOD, 20), ((0.15, 0.85, 0), 17)]:
        results = finding_rates([[functools.partial(rng.choices, OUTCOMES, rates, k=5)] * cases], runs)
        rows.append([format_rates(rates), cases, *(f"{share:.0%}" for share in results)])
    print_table("A skill that helps", ["truth", "cases", *FINDING_COLUMNS], rows)


def show_scores(rng, runs, path, rows):
    """Print how often real skills that help are found to help, and the same with their pairs made fair."""
    skills = real_trials.helpful_skills(rows)
    if not skills:
        raise ValueError(f"{path}: no skill of {real_trials.MIN_CASES} cases or more helps")
    drawn = [[functools.partial(rng.choices, case, k=5) for case in skill] for skill in skills]
    swap = {Outcome.WIN: Outcome.LOSS, Outcome.LOSS: Outcome.WIN, Outcome.TIE: Outcome.TIE}
    fair = [
        [functools.partial(rng.choices, case + [swap[outcome] for outcome in case], k=5) for case in skill]
        for skill in skills
    ]
    real, shuffled = finding_rates(drawn, runs), finding_rates(fair, runs)
    rows = [
        [f"the {len(skills)} that help", *(f"{share:.1%}" for share in real)],
        ["target", "", "at least 95%", "at least 95%", "at most 40%"],
        ["wins and losses shuffled", *(f"{share:.1%}" for share in shuffled)],
        ["target", "", "at most 5%", "at most 5%", ""],
    ]
    print_table(f"Real skills, from {path}", ["skills", *FINDING_COLUMNS], rows)
    return min(real[1:3]) >= 0.95 and real[3] <= 0.4 and max(shuffled[1:3]) <= 0.05


def show_arms(path, rows, subject):
    """Print the finding for one real arm against each other arm of a file."""
    subject, compared = real_trials.against_others(rows, subject)
    lines = []
    for arm, cases in compared.items():
        total = sum(map(Tally.of, cases), Tally())
        finding, drawn = verdicts.quickly(cases)
        count = f"{total.wins}/{total.ties}/{total.losses}"
        badge = "pass" if verdicts.passes_efficacy(cases) else "fail"
        lines.append(
            [arm, count, badge, verdicts.full_run_finding(cases), f"{finding} in {sum(drawn)} pairs"]
        )
    header = ["against", "wins/ties/losses", "badge", "finding (target: better)", "with --quick"]
    print_table(f"The arm {subject}, from {path}", header, lines)
    return all(line[3] is Finding.BETTER for line in lines)


def show_real(rng, runs, files, subject):
    """Print a table for each file of real trials."""
    if not files:
        print('\nThe targets on real trials need their files: make simulate ARGS="--csv FILE".')
    met = [
        show_scores(rng, runs, path, rows)
        if columns is real_trials.SCORE_COLUMNS
        else show_arms(path, rows, subject)
        for path, (columns, rows) in files.items()
    ]
    return all(met)


def main():
    """Print the chosen tables, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20_000, help="simulated runs per cell")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--csv", action="append", default=[], metavar="FILE", help="real trials; may be repeated"
    )
    parser.add_argument(
        "--subject", metavar="ARM", help="of a CSV of arms; default: the one that succeeds most"
    )
    parser.add_argument(
        "--only", action="append", metavar="PART", help="print only this part; may be repeated"
    )
    options = parser.parse_args()
    if (runs := options.runs) < 40:
        parser.error("--runs must be 40 or more")
    parts = {
        "rules": lambda rng: show_rules(rng, runs),
        "identical": lambda rng: show_identical(rng, runs // 10),
        "findings": lambda rng: show_findings(rng, runs // 20),
        "real": lambda rng: show_real(rng, runs // 40, files, options.subject),
        "targets": lambda rng: show_targets(rng, runs),
        "alarms": lambda rng: show_false_alarms(rng, runs),
        "power": lambda rng: show_power(rng, runs),
        "gate": lambda rng: gate.show(rng, runs // 10),
        "loading": lambda rng: loading.show(rng, runs // 10),
        "coverage": lambda rng: show_coverage(rng, runs // 5),
        "questions": lambda rng: questions.show(rng, runs // 40),
        "init": lambda rng: drafted_cases.show(rng, runs // 10),
        "improve": lambda rng: improve.show(rng, runs // 10),
        "description": lambda rng: improve_description.show(rng, runs // 20),
    }
    if unknown := set(options.only or ()) - parts.keys():
        parser.error(f"there is no part {min(unknown)}; the parts are {', '.join(parts)}")
    try:
        files = {path: real_trials.read(path) for path in options.csv}
        print(f"Seed {options.seed}; {runs:,} runs a cell, or as docs/design/statistics.md says.")
        missed = [name for name in options.only or parts if parts[name](random.Random(options.seed)) is False]
    except ValueError as error:
        parser.error(str(error))
    print(f"\nA target is missed in: {', '.join(missed)}." if missed else "\nEvery target shown is met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
