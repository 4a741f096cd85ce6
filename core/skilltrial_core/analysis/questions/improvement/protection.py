"""Checks that a draft does no worse in the protected cases, whatever it gains in the others.

The protected cases are the protected queries of `--target description`. `--target body` has none.

A pair can only be lost if the draft's trial fails. So the draft first runs alone, and the current version
runs only in the cases in which the draft failed.
"""

import math
from collections.abc import Sequence

from skilltrial_core.analysis.questions.improvement.first_look import FirstLook
from skilltrial_core.analysis.questions.improvement.source import (
    CURRENT,
    ImproveSource,
    SearchSettings,
    tally_of,
)

# A round rejects a draft if its losses minus its wins in a case are at least this share of the pairs.
_REJECTED_SHARE = 0.6


def find_losses(source: ImproveSource, draft: int, look: FirstLook, settings: SearchSettings) -> list[str]:
    """Return the protected cases in which a round's winner clearly loses to the current version.

    Held-out cases are not used, because they must have no effect on which draft is chosen.
    """
    cases = [name for name in settings.protected if name not in look.split.held_out]
    failed = _cases_not_passed(source, draft, cases, trials=1)
    pairs = source.compare([draft], CURRENT, failed, settings.trials)[draft] if failed else {}
    limit = math.ceil(_REJECTED_SHARE * settings.trials)
    return [name for name in failed if -tally_of(pairs[name]).net_margin >= limit]


def cases_for_gate(source: ImproveSource, draft: int, look: FirstLook, settings: SearchSettings) -> list[str]:
    """Return the protected cases that the regression gate must test besides the training and held-out cases.

    They are those in which the final draft does not pass every trial.
    """
    cases = [name for name in settings.protected if name not in look.trials]
    return _cases_not_passed(source, draft, cases, settings.trials)


def typical_runs(settings: SearchSettings, rounds: int) -> int:
    """Return about how many agent runs the protected cases take, in this many rounds and in the gate."""
    return len(settings.protected) * (rounds + settings.trials - 1)


def _cases_not_passed(source: ImproveSource, draft: int, cases: Sequence[str], trials: int) -> list[str]:
    """Run the draft alone, and return the cases in which a trial failed or has no result."""
    results = source.run_alone(draft, cases, trials) if cases else {}
    return [name for name in cases if any(trial.failed is not False for trial in results[name])]
