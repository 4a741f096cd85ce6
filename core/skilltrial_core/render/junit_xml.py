"""Renders results as JUnit XML.

Each skill is a test suite. It has a test for each case in each comparison, and one for each suspected
regression.
"""

from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from skilltrial_core.analysis.finding_messages import describe_tally
from skilltrial_core.records.regressions import SuspicionStatus
from skilltrial_core.records.results import CaseResult, Results, UnrunSkill
from skilltrial_core.records.verdicts import Verdict
from skilltrial_core.render import evidence, formatting, results_text, summary
from skilltrial_core.text import capitalize

_VERDICT_TAGS = {Verdict.FAIL: "failure", Verdict.INCONCLUSIVE: "error"}
_SUSPICION_TAGS = {
    SuspicionStatus.CONFIRMED: "failure",
    SuspicionStatus.CUT_SHORT: "error",
    SuspicionStatus.INCONCLUSIVE: "error",
    SuspicionStatus.NOT_TESTED: "skipped",
}
# The fields of the results that become properties of the suite.
_PROPERTIES = (
    "efficacy",
    "regression",
    "agent",
    "model",
    "judge",
    "image",
    "commit",
    "base",
    "base_ref",
    "trials",
    "invocation",
)


def junit(results: Sequence[Results], unrun: Sequence[UnrunSkill] = ()) -> str:
    """Return a JUnit document. A failed case is a failure, and one with no verdict is an error."""
    root = Element("testsuites", name="skilltrial")
    for skill_results in results:
        _add_suite(root, skill_results)
    for skill in unrun:
        suite = _add(root, "testsuite", name=skill.path)
        test = _add(suite, "testcase", classname=skill.key, name="run")
        _add(test, "error", type="not run", message=skill.reason)
    for group in (root, *root):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            group.set(attribute, str(len(group.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    """Add a child element, with any character that XML forbids escaped in its attributes."""
    return SubElement(
        parent, tag, {name: formatting.visible(str(value)) for name, value in attributes.items()}
    )


def _add_suite(root: Element, results: Results) -> None:
    """Add one skill as a test suite, with a test for each case in each comparison."""
    suite = _add(root, "testsuite", name=results.path)
    key = results.key or results.skill
    _add_properties(suite, results)
    for case in results.cases:
        for name in case.comparisons:
            _add_outcome(
                _add(suite, "testcase", classname=f"{key}.{name}", name=case.name), results, case, name
            )
    _add_suspicions(suite, results, key)
    for edit in results.edits:
        if edit.blocks:
            test = _add(suite, "testcase", classname=f"{key}.edits", name=edit.part)
            _add(test, "error", type=edit.status, message=edit.text)
    if results.stopped is not None:
        test = _add(suite, "testcase", classname=key, name="run")
        _add(test, "error", type="stopped", message=results.stopped)

    sections = [
        results_text.answer_lines(results),
        [results_text.TextLine(f"Warning: {notice.text}") for notice in summary.notices_to_show(results)],
        results_text.rubric_lines(results),
        results_text.lost_case_lines(results),
        results_text.next_step_lines(summary.next_steps(results)),
    ]
    _add(suite, "system-out").text = "\n\n".join(_join(lines) for lines in sections if lines)


def _join(lines: Sequence[results_text.TextLine]) -> str:
    return formatting.visible("\n".join(line.text for line in lines))


def _add_properties(suite: Element, results: Results) -> None:
    """Add the run's settings, verdicts and findings to the suite as properties."""
    values: dict[str, object] = {name: getattr(results, name) for name in _PROPERTIES}
    values |= {f"comparison.{name}": badge.verdict for name, badge in results.others.items()}
    values |= {f"finding.{name}": badge.finding for name, badge in results.badges.items()}
    values |= {f"arm.{name}": arm.solver for name, arm in results.arms.items()}
    properties = _add(suite, "properties")
    for name, value in values.items():
        if value is not None:
            _add(properties, "property", name=name, value=value)


def _add_outcome(test: Element, results: Results, case: CaseResult, name: str) -> None:
    """Mark the test of one case in one comparison as passed, failed, in error or skipped."""
    compared = case.comparisons[name]
    counts = describe_tally(compared.tally)
    if results.quick and formatting.case_verdict(compared) == "unfinished":
        _add(test, "skipped", message=f"The case is unfinished, because --quick stopped early: {counts}.")
    elif compared.verdict in _VERDICT_TAGS:
        reasons = [summary.why_case_does_not_pass(results, case, name) or counts]
        if compared.confirmation:
            reasons.append(summary.CONFIRMATION_LABELS[compared.confirmation.decision])
        if note := summary.describe_constant_case(results, case, name):
            reasons.append(note)
        message = f"{capitalize('; '.join(reasons))}."
        _add(test, _VERDICT_TAGS[compared.verdict], type=compared.verdict, message=message).text = counts
    else:
        _add(test, "system-out").text = counts


def _add_suspicions(suite: Element, results: Results, key: str) -> None:
    """Add a test to the suite for each suspected regression."""
    kind = results.invocation.subject_kind
    for suspicion in evidence.listed_suspicions(results):
        classname = f"{key}.{suspicion.comparison}.gate"
        title = evidence.suspicion_title(suspicion, kind)
        test = _add(suite, "testcase", classname=classname, name=title)
        if tag := _SUSPICION_TAGS.get(suspicion.status):
            details = _add(test, tag, type=suspicion.status, message=suspicion.text)
        else:
            details = _add(test, "system-out")
        details.text = _join(results_text.describe_suspicion(suspicion, kind))
