"""Generates the JSON Schema of each stored document from its attrs class.

Run `python -m skilltrial_core.schemas docs/schemas` to write them all.
"""

import inspect
import json
import pkgutil
import sys
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import attrs

# The name of each published schema, and the class that it describes.
DOCUMENTS = {
    "bundle": "skilltrial_core.records.bundle:Bundle",
    "results": "skilltrial_core.records.results:Results",
    "batch": "skilltrial_core.records.results:BatchResults",
    "unrun": "skilltrial_core.records.results:UnrunSkill",
    "labels": "skilltrial_core.records.labels:LabelFile",
    "history": "skilltrial_core.records.history_entries:HistoryEntry",
    "leaderboard": "skilltrial_core.analysis.leaderboard:Leaderboard",
    "eval": "skilltrial_core.analysis.evaluation:Evaluation",
    "calibration": "skilltrial_core.analysis.calibration:Calibration",
    "compare": "skilltrial_core.records.answers:CompareResult",
    "blame": "skilltrial_core.records.answers:BlameResult",
    "ablate": "skilltrial_core.records.answers:AblateResult",
    "improve": "skilltrial_core.records.improvement:ImproveResult",
    "ranking": "skilltrial_core.ranking.boards:Ranking",
    "triggers": "skilltrial_core.rules.triggers:TriggerResults",
}

_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", NoneType: "null"}


def schema(cls: type) -> dict[str, Any]:
    """Return the JSON Schema of an attrs class. It allows unknown keys, which a later release may add."""
    definitions: dict[type, dict[str, Any]] = {}
    root = _record_schema(cls, definitions)
    document = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": cls.__name__, **root}
    if definitions:
        named = {_definition_name(inner): body for inner, body in definitions.items()}
        document["$defs"] = dict(sorted(named.items()))
    return document


def text(cls: type) -> str:
    """Return the JSON Schema of an attrs class as the text of a file."""
    return json.dumps(schema(cls), indent=2) + "\n"


def published() -> dict[str, str]:
    """Return the text of each of the core's schemas, by file name."""
    return {f"{name}.schema.json": text(pkgutil.resolve_name(path)) for name, path in DOCUMENTS.items()}


def _definition_name(cls: type) -> str:
    """Return a class's name in `$defs`, such as "bundle.Trial"."""
    return f"{cls.__module__.rpartition('.')[2]}.{cls.__name__}"


def _record_schema(cls: type, definitions: dict[type, dict[str, Any]]) -> dict[str, Any]:
    """Return the schema of an attrs class, and add the classes that it uses to `definitions`."""
    fields = attrs.fields(attrs.resolve_types(cls))
    properties = {field.name: _type_schema(field.type, definitions) for field in fields}
    required = [field.name for field in fields if field.default is attrs.NOTHING]
    for field in fields:
        if field.name == "format" and isinstance(field.default, int):
            properties["format"] = {"type": "integer", "minimum": 1, "maximum": field.default}
            required.insert(0, "format")
    description = {"description": " ".join(inspect.cleandoc(cls.__doc__).split())} if cls.__doc__ else {}
    return description | {"type": "object", "properties": properties, "required": required}


def _type_schema(hint: Any, definitions: dict[type, dict[str, Any]]) -> dict[str, Any]:
    """Return the schema of a type annotation, and add the classes that it uses to `definitions`."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint in _JSON_TYPES:
        return {"type": _JSON_TYPES[hint]}
    if origin is Annotated:
        return _type_schema(arguments[0], definitions) | {"minimum": arguments[1].minimum}
    if origin in (Union, UnionType):
        return {"anyOf": [_type_schema(argument, definitions) for argument in arguments]}
    if origin is list or (origin is tuple and arguments[1:] == (...,)):
        return {"type": "array", "items": _type_schema(arguments[0], definitions)}
    if origin is dict:
        return {"type": "object", "additionalProperties": _type_schema(arguments[1], definitions)}
    if isinstance(hint, type) and issubclass(hint, Enum):
        return {"enum": [member.value for member in hint]}
    if attrs.has(hint):
        if hint not in definitions:
            definitions[hint] = _record_schema(hint, definitions)
        return {"$ref": f"#/$defs/{_definition_name(hint)}"}
    raise TypeError(f"There is no JSON Schema for the type {hint!r}.")


if __name__ == "__main__":
    for file_name, content in published().items():
        Path(sys.argv[1], file_name).write_text(content, encoding="utf-8")
