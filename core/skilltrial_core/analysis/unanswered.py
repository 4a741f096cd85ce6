"""Writes the notices about questions that the agent asked and nobody answered."""

import re

from skilltrial_core import rules
from skilltrial_core.analysis import markdown
from skilltrial_core.records.bundle import Bundle, Ending, Run
from skilltrial_core.rules import Outcome, Pair

_INLINE_CODE = re.compile(r"`[^`\n]*`")
_QUESTION = re.compile(r"""\?[*_)"']*(?:\s|\Z)|[\uff1f\u061f]""")
_LAST_CHARACTERS = 400  # a question is often followed by a list of options, or by "Let me know."
_CASES_SHOWN = 3


def out_of_replies_notice(bundle: Bundle) -> str | None:
    """Return a notice if the simulated user reached its limit of replies while the agent still asked."""
    runs = (trial.run for case in bundle.cases for trial in case.trials if trial.run)
    conversations = [run.user for run in runs if run.user]
    if not (cut_short := sum(conversation.cut_short for conversation in conversations)):
        return None
    return (
        f"In {cut_short:,} of {len(conversations):,} trials with a simulated user the agent was still asking "
        "when the user's turns ran out, so its unfinished work was graded. Raise `user_turns` in the case."
    )


def lost_pairs_notice(bundle: Bundle) -> str | None:
    """Return a notice if a skill lost pairs in which its agent stopped to ask, with no user to answer."""
    with_skill = {arm.name for arm in bundle.arms if arm.skill_digest}
    lost = [
        (case.name, pair)
        for case in bundle.cases
        for comparison in bundle.comparisons
        if comparison.subject in with_skill
        for pair in rules.case_pairs(case, comparison, bundle.trials)
        if pair.outcome is Outcome.LOSS
    ]
    if not (asked := [name for name, pair in lost if _stopped_to_ask(pair)]):
        return None
    names = list(dict.fromkeys(asked))
    more = f" and {len(names) - _CASES_SHOWN:,} more" if names[_CASES_SHOWN:] else ""
    where = f"case{'s' * (len(names) > 1)} {', '.join(names[:_CASES_SHOWN])}{more}"
    count = "the one pair" if len(lost) == 1 else f"{len(asked):,} of the {len(lost):,} pairs"
    noun = bundle.invocation.subject_kind.noun
    return (
        f"In {count} that the {noun} lost, the agent ended on a question and nobody answered it ({where}). "
        f"If the {noun} is meant to ask first, write the case as a `case.md` with a `## User` section, "
        "so that a simulated user replies."
    )


def _stopped_to_ask(pair: Pair) -> bool:
    """Decide whether the subject may have lost this pair because its agent ended on a question.

    The question does not count if the agent also gave a result and the baseline ended on a question too.
    """
    run, other = (trial.run if trial else None for trial in (pair.subject, pair.baseline))
    if not (run and other and _ends_on_a_question(run)):
        return False
    has_result = bool(run.changes or markdown.code_blocks(run.answer))
    return not (has_result and _ends_on_a_question(other))


def _ends_on_a_question(run: Run) -> bool:
    """Return whether a finished run with no simulated user has a question near the end of its answer."""
    prose = _INLINE_CODE.sub("", markdown.without_code_blocks(run.answer))
    ending = prose.rstrip()[-_LAST_CHARACTERS:]
    return run.ending is Ending.FINISHED and run.user is None and _QUESTION.search(ending) is not None
