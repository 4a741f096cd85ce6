"""Simulates `init` and then `run` for `make simulate`.

Random trials go through the product's own reading of the pilot, its choice of cases and its analysis of the
bundle. Each drafted case has its own chance of success without the skill.
"""

import statistics

from attrs import evolve

from perf.verdicts import print_table
from skilltrial_core.analysis import case_choice
from skilltrial_core.analysis.analyse import analyse
from skilltrial_core.analysis.case_choice import PILOT_TRIALS, Candidate
from skilltrial_core.records.provenance import CaseSource, Provenance
from skilltrial_core.records.verdicts import Finding
from support import bundles

TRIALS = 5
SOURCES = (CaseSource.DESCRIPTION, CaseSource.BODY)
# Each function returns one drafted case's chance of success without the skill.
DIFFICULTIES = {
    "0% to 100%": lambda rng: rng.random(),
    "50%": lambda rng: 0.5,
    "80%": lambda rng: 0.8,
    "5% or 95%": lambda rng: rng.choice((0.05, 0.95)),
}


def draw(rng, chance, count):
    """Return random trials as letters: P passed and F failed."""
    return "".join("P" if rng.random() < chance else "F" for _ in range(count))


def init_and_run(rng, difficulty, *, drafts, wanted, lift=0.0, reuse_pilot=False):
    """Return the Efficacy badge of one run. The skill turns the share `lift` of failures into successes.

    With `reuse_pilot`, the pilot's trials count as trials of `none`, which skilltrial never allows.
    """
    chances = {f"case-{number}": difficulty(rng) for number in range(drafts)}
    pilots = {name: draw(rng, chance, PILOT_TRIALS) for name, chance in chances.items()}
    sources = {name: SOURCES[index % 2] for index, name in enumerate(chances)}
    candidates = [
        Candidate(name, sources[name], case_choice.read_pilot(bundles.verified_case(new="", none=letters)))
        for name, letters in pilots.items()
    ]
    cases = []
    for name, kept_as in case_choice.choose(candidates, wanted).kept.items():
        chance, reused = chances[name], pilots[name] if reuse_pilot else ""
        new = draw(rng, chance + lift * (1 - chance), TRIALS)
        case = bundles.verified_case(name, new=new, none=reused + draw(rng, chance, TRIALS - len(reused)))
        cases.append(evolve(case, provenance=Provenance(source=sources[name], kept_as=kept_as)))
    return analyse(bundles.bundle(*cases)).badges["efficacy"]


def share_better(results):
    """Return the share of badges, or of sources' results, whose finding is `better`."""
    return statistics.fmean(result.finding is Finding.BETTER for result in results)


def show(rng, runs):
    """Print how often a skill is found `better` on the cases that `init` chose."""
    rows, worst = [], 0.0
    designs = [(name, 18, 12) for name in DIFFICULTIES] + [("0% to 100%", 6, 4), ("80%", 40, 12)]
    for name, drafts, wanted in designs:

        def simulate(count, name=name, drafts=drafts, wanted=wanted, **options):
            return [
                init_and_run(rng, DIFFICULTIES[name], drafts=drafts, wanted=wanted, **options)
                for _ in range(count)
            ]

        useless = simulate(runs)
        shares = [
            share_better(useless),
            share_better(source for badge in useless for source in badge.sources),
            share_better(simulate(runs // 4, reuse_pilot=True)),
            share_better(simulate(runs // 4, lift=0.7)),
        ]
        worst = max(worst, *shares[:2])
        rows.append([name, f"{wanted} of {drafts}", *(f"{share:.1%}" for share in shares)])
    header = [
        "success without the skill",
        "cases kept",
        "useless skill (target: at most 5%)",
        "in one source",
    ]
    print_table("`better` after init and run", [*header, "if the pilot were reused", "helpful skill"], rows)
    return worst <= 0.05
