"""Splits a comparison by the source of its cases, and says how those cases were made."""

from collections.abc import Iterator, Mapping, Sequence

from skilltrial_core.analysis import findings
from skilltrial_core.analysis.finding_messages import describe_tally
from skilltrial_core.records.bundle import CaseRecord
from skilltrial_core.records.provenance import COMMAND_AUTHOR, CaseSource, KeptAs, Provenance
from skilltrial_core.records.results import Badge, CaseResult, SourceResult
from skilltrial_core.records.verdicts import Finding
from skilltrial_core.rules import Pair, Tally
from skilltrial_core.stats.sign_test import SignTest
from skilltrial_core.text import join_names, plural

_MAX_AUTHORS_NAMED = 3
_ORIGINS = {
    CaseSource.DESCRIPTION: "written from the description alone",
    CaseSource.BODY: "written from the whole {noun}",
    CaseSource.CONVERTED: "converted from other evals",
    None: "with no recorded source",
}
_FINDINGS = {
    Finding.BETTER: "better",
    Finding.WORSE: "worse",
    Finding.NO_DIFFERENCE: "no difference seen",
    Finding.NO_SIGNAL: "no signal",
    Finding.INCONCLUSIVE: "inconclusive",
}


def split_by_source(
    cases: Sequence[CaseRecord], pairs: Mapping[str, Sequence[Pair]], test: SignTest, *, quick: bool
) -> tuple[SourceResult, ...]:
    """Return the result of each source that has cases, or nothing if no case records a source.

    `pairs` has each case's pairs by name, and `test` is the test of the whole comparison.
    """
    source_of = {case.name: case.provenance.source if case.provenance else None for case in cases}
    if not any(source_of.values()):
        return ()
    results = []
    for source in _ORIGINS:
        if names := tuple(name for name in source_of if source_of[name] is source):
            its_pairs = [pair for name in names for pair in pairs[name]]
            tally = Tally.of(pair.outcome for pair in its_pairs)
            found = findings.compute_finding(test, its_pairs, to_come=tally.skipped if quick else 0)
            results.append(SourceResult(source=source, cases=names, tally=tally, finding=found.finding))
    return tuple(results)


def describe_sources(badge: Badge, noun: str) -> Iterator[str]:
    """Yield a sentence for each source, and a warning if only the `body` cases show a gain."""
    for result in badge.sources:
        cases = f"{plural(len(result.cases), 'case')} {_ORIGINS[result.source].format(noun=noun)}"
        yield f"In {cases}: {_FINDINGS[result.finding]}, with {describe_tally(result.tally)}."
    with_a_gain = {result.source for result in badge.sources if result.finding is Finding.BETTER}
    if with_a_gain == {CaseSource.BODY}:
        yield (
            f"Only the cases written from the whole {noun} show a gain. They show that the agent follows the "
            f"{noun}, which may not be what its users need."
        )


def describe_selection(cases: Sequence[CaseResult], noun: str) -> Iterator[str]:
    """Yield a sentence on who wrote the cases, and one on how many were chosen to be hard."""
    provenances = [case.provenance for case in cases if case.provenance]
    if authors := [provenance.written_by for provenance in provenances if provenance.written_by]:
        names = join_names(map(_describe_author, dict.fromkeys(authors)), _MAX_AUTHORS_NAMED)
        yield f"{_share(len(authors), len(cases))} written by {names}."
    if hard := sum(provenance.kept_as is KeptAs.HARD for provenance in provenances):
        yield (
            f"{_share(hard, len(cases))} chosen to be hard without the {noun}, so any gain on everyday tasks "
            "may be smaller."
        )


def _share(count: int, total: int) -> str:
    """Return the start of a sentence about some of the cases, such as "2 of 3 cases were"."""
    if count == total:
        return "The case was" if total == 1 else f"All {total:,} cases were"
    return f"{count:,} of {total:,} cases {'was' if count == 1 else 'were'}"


def _describe_author(written_by: str) -> str:
    return "an author command" if written_by == COMMAND_AUTHOR else f"the model `{written_by}`"


def label(provenance: Provenance | None) -> str:
    """Return a case's source and role for a table, as in "body, guard"."""
    return ", ".join(filter(None, (provenance.source, provenance.kept_as))) if provenance else ""


def describe_case(provenance: Provenance, noun: str) -> str:
    """Return what is known about how one case was made."""
    sentences = []
    if provenance.source or provenance.written_by:
        origin = _ORIGINS[provenance.source].format(noun=noun) if provenance.source else "written"
        author = f" by {_describe_author(provenance.written_by)}" if provenance.written_by else ""
        sentences.append(f"This case was {origin}{author}.")
    if provenance.kept_as is KeptAs.HARD:
        sentences.append(f"It was chosen to be hard without the {noun}.")
    elif provenance.kept_as is KeptAs.GUARD:
        sentences.append(f"It is a guard: its pilot always passed without the {noun}.")
    if provenance.overdoing:
        sentences.append(f"It tests that the {noun} is not applied too eagerly.")
    if provenance.sections:
        sentences.append(f"It exercises {join_names(f'`{name}`' for name in provenance.sections)}.")
    return " ".join(sentences)
