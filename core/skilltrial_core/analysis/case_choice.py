"""Chooses which drafted cases to keep, from a pilot that ran without the skill.

Nothing here can see a trial with the skill, so the choice cannot favour a skill that does nothing.
"""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from attrs import frozen

from skilltrial_core import rules
from skilltrial_core.records.bundle import NONE, CaseRecord, Comparison, Rule, Trial
from skilltrial_core.records.provenance import CaseSource, KeptAs
from skilltrial_core.records.verdicts import Verdict
from skilltrial_core.rules.pairing import TrialStatus
from skilltrial_core.text import plural

PILOT_TRIALS = 4  # for each case
# The judge reads a rubric only for a pair, so a case with a rubric has its trials on two identical arms.
PILOT_PAIRS = Comparison(Rule.REGRESSION, NONE, "none-again", "pilot")

_CASES_PER_GUARD = 4


@frozen
class PilotResult:
    """How many of a case's pilot trials passed and failed. A trial that shows neither is in no count."""

    passed: int = 0
    failed: int = 0
    error: str | None = None  # set only if no trial could be run and graded

    @property
    def kept_as(self) -> KeptAs | None:
        """Return what the case would be kept as, or None if the pilot does not show how hard it is."""
        if self.failed:
            return KeptAs.HARD
        return KeptAs.GUARD if self.passed else None


def read_pilot(case: CaseRecord) -> PilotResult:
    """Count the trials of a pilot. One passes if it passes its checks and meets every item of the rubric."""
    errors = [rules.trial_error(trial, has_verifier=case.has_verifier) for trial in case.trials]
    if errors and all(errors):
        return PilotResult(error=errors[0])
    outcomes = [_passed(case, trial) for trial in case.trials]
    return PilotResult(outcomes.count(True), outcomes.count(False))


def _passed(case: CaseRecord, trial: Trial) -> bool | None:
    """Return whether a trial did all that its case asks, or None if that is not known."""
    status = rules.trial_status(trial, has_verifier=case.has_verifier)
    if status not in (TrialStatus.OK, TrialStatus.FAILED):
        return None
    if status is TrialStatus.FAILED or rules.trial_assertion_verdict(trial) is Verdict.FAIL:
        return False
    if not case.rubric:
        return True
    if flags := list(_rubric_flags(case, trial)):
        return all(flags)
    return True if case.has_verifier else None


def _rubric_flags(case: CaseRecord, trial: Trial) -> Iterator[bool]:
    """Yield whether the trial met each rubric item, in each vote of a judge that can be trusted."""
    is_subject = trial.arm == PILOT_PAIRS.subject
    for judgement in case.judgements:
        if judgement.number == trial.number and not (judgement.error or judgement.doubt):
            for vote in judgement.votes:
                yield from vote.first_held if vote.subject_first == is_subject else vote.second_held


@frozen
class Candidate:
    """A drafted case that passed its checks, with the result of its pilot."""

    name: str
    source: CaseSource
    pilot: PilotResult
    overdoing: bool = False


@frozen
class Choice:
    """The names of the cases to keep, and the reason for dropping each of the others."""

    kept: dict[str, KeptAs | None]
    dropped: dict[str, str]


def guard_limit(cases: int) -> int:
    """Return how many guards a set of this many cases may have."""
    return max(1, cases // _CASES_PER_GUARD)


def choose(
    candidates: Sequence[Candidate], wanted: int, *, existing_cases: int = 0, existing_guards: int = 0
) -> Choice:
    """Choose at most `wanted` cases to add to the existing ones.

    Guards against overdoing come first, then the hard cases, then those of unknown difficulty, and then
    other guards. Within each group the sources take turns.
    """
    usable = _alternate_sources([case for case in candidates if case.pilot.error is None])
    hard, unknown, easy = (
        [case for case in usable if case.pilot.kept_as is kind] for kind in (KeptAs.HARD, None, KeptAs.GUARD)
    )
    limit = guard_limit(existing_cases + wanted)
    guards = sorted(easy, key=lambda case: not case.overdoing)[: max(0, limit - existing_guards)]
    first = [case for case in guards if case.overdoing][: wanted // _CASES_PER_GUARD]
    # Of the hard cases, one against overdoing is taken first, so that a long list does not crowd it out.
    first += [case for case in hard if case.overdoing][:1]
    chosen = list(dict.fromkeys([*first, *hard, *unknown, *guards]))[:wanted]
    return Choice(
        kept={case.name: case.pilot.kept_as for case in candidates if case in chosen},
        dropped={
            case.name: _why_dropped(case, wanted, limit, is_over_limit=case in easy and case not in guards)
            for case in candidates
            if case not in chosen
        },
    )


def _alternate_sources(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the first case of each source, then the second of each, and so on."""
    by_source = ([case for case in candidates if case.source is source] for source in CaseSource)
    return [case for row in zip_longest(*by_source) for case in row if case]


def _why_dropped(case: Candidate, wanted: int, limit: int, *, is_over_limit: bool) -> str:
    """Say why a candidate was not chosen. `is_over_limit` is set if it would be one guard too many."""
    if case.pilot.error is not None:
        return f"No trial of its pilot could be run and graded: {case.pilot.error}"
    if is_over_limit:
        return f"It passed every trial of its pilot, and there is room for at most {plural(limit, 'guard')}."
    if case.pilot.kept_as is KeptAs.GUARD:
        return f"It passed every trial of its pilot, and other cases fill the limit of {wanted}."
    return f"It passed every check, but the limit is {plural(wanted, 'case')}."
