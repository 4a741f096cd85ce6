"""Turn the expectations of an eval into rubric items and checks."""

import re

from skilltrial.sources.formats.detection import skill_use
from skilltrial.sources.formats.eval_lists import schema
from skilltrial.sources.formats.imported.builder import CaseBuilder
from skilltrial.sources.formats.matching.regexes import Pattern, RegexDialect
from skilltrial.sources.parsing import text

_EXPECTATION_KEYS = (
    "expectations",
    "assertions",
    "rubric",
    "criteria",
    "success_criteria",
    "expected_behavior",
)
_CONTAINS_ITEM = 'The answer contains the text "{}".'
_NOT_CONTAINS_ITEM = 'The answer does not contain the text "{}".'
_MUST_NOT_ITEM = "Does not do this: {}"
# A trial that does not finish fails, or is an ERROR, whatever its assertions say.
_SUCCESS_STATUS = re.compile(r"0|ok|success\w*|completed?|finished", re.IGNORECASE)
_PYTHON = RegexDialect.PYTHON


def add_all(builder: CaseBuilder, entry: schema.EvalEntry) -> None:
    """Add every expectation of an eval to the case."""
    for key in _EXPECTATION_KEYS:
        for index, assertion in enumerate(getattr(entry, key)):
            if isinstance(assertion, str):
                _add_text(builder, assertion, f"{key}[{index}]")
            else:
                _add_object(builder, assertion)
    for wording, items in (
        (_MUST_NOT_ITEM, entry.must_not),
        (_CONTAINS_ITEM, entry.expected_patterns),
        (_NOT_CONTAINS_ITEM, entry.anti_patterns),
    ):
        for item in items:
            builder.add_criterion(wording.format(item))


def _add_text(builder: CaseBuilder, assertion: str, key: str) -> None:
    """Add an expectation that is a string: a sentence for the judge, or a check written as `kind:value`."""
    kind, colon, value = assertion.partition(":")
    kind, value = kind.strip(), value.strip()
    match kind if colon else None:
        case "response_contains" | "response_not_contains":
            wanted = kind == "response_contains"
            builder.add_text_check(kind, Pattern(value, RegexDialect.LITERAL), wanted)
            builder.add_criterion((_CONTAINS_ITEM if wanted else _NOT_CONTAINS_ITEM).format(value))
        case "artifact_exists":
            builder.add_file_check(kind, value, RegexDialect.LITERAL, wanted=True)
            builder.add_criterion(f"The file {value} was written.")
        case "trajectory_contains" if not skill_use.looks_for_skill_load(value, builder.reader.aliases):
            from skilltrial.sources.formats.graders.tool_calls import TranscriptGrader

            builder.checks.append(TranscriptGrader(kind, Pattern(value, RegexDialect.LITERAL)))
        case "trajectory_contains" | "activation_evidence_contains":
            builder.skip_skill_use_check(assertion)
        case "tool_event_count_gte" if re.fullmatch(r"[0-9]{1,9}", value):
            from skilltrial.sources.formats.graders.tool_calls import CallCountGrader

            builder.checks.append(CallCountGrader(kind, (), int(value)))
        case "exit_status" if _SUCCESS_STATUS.fullmatch(value):
            pass
        case "exit_status" | "environment_state" | "tool_event_count_gte":
            raise builder.refusal(key, f"is {text.excerpt(assertion)}, which skilltrial cannot check")
        case _:
            if assertion.strip():
                builder.add_criterion(assertion)


def _add_object(builder: CaseBuilder, assertion: schema.Assertion) -> None:
    """Add an expectation that is a mapping: the check that its `type` names, and its text for the judge."""
    name, wanted, wording = (
        assertion.wording or assertion.type,
        "not_" not in assertion.type,
        assertion.wording,
    )
    match assertion:
        case schema.JudgedAssertion(type=kind) if kind in schema.MUST_NOT_TYPES:
            wording = _MUST_NOT_ITEM.format(wording)
        case schema.JudgedAssertion(type="bonus"):
            wording = f"A bonus, which counts for less than the other items: {wording}"
        case schema.MentionAssertion(value=value):
            wording = f"{wording} {(_CONTAINS_ITEM if wanted else _NOT_CONTAINS_ITEM).format(value)}"
        case schema.OutputPatternAssertion():
            builder.add_text_check(name, Pattern(assertion.pattern, _PYTHON, "m"), wanted)
        case schema.PathExistsAssertion(type=kind):
            required_kind = "folder" if kind == "dir_exists" else "file"
            kinds = (required_kind,) if wanted else ("file", "folder", "link")
            builder.add_file_check(name, assertion.path, _PYTHON, wanted, kinds=kinds)
        case schema.FilePatternAssertion():
            pattern = Pattern(assertion.pattern, _PYTHON, "m")
            builder.add_file_check(name, assertion.path, _PYTHON, wanted, pattern, must_exist=True)
        case schema.FileGlobAssertion(content_pattern=source):
            builder.add_file_check(
                name,
                assertion.glob,
                _PYTHON,
                wanted=True,
                content=Pattern(source, _PYTHON) if source else None,
            )
    if wording:
        builder.add_criterion(wording)
