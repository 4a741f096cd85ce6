"""Load untrusted YAML, JSON and TOML, with limits on nesting and on the expansion of YAML aliases."""

import json
import re
from typing import Any, ClassVar

import yaml

from skilltrial import limits
from skilltrial.errors import UserError

_MAX_VALUES = 100_000
_TEXT_TAG = "tag:yaml.org,2002:str"
_TOO_DEEP = f"is nested over {limits.NESTING} levels deep"
_TOML_KEY = re.compile(r"(?m)^[\w\-. \t\[]+(?=[=\]])")


class MalformedError(Exception):
    """A document cannot be parsed. `cause` completes a sentence that starts with "the file"."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.line = line


class OverLimitError(MalformedError):
    """A document may be valid, but it is too large or too deeply nested to load safely."""


class Unquoted(str):
    """The original text of a YAML number or boolean that would print differently, such as `3.10` or `True`.

    Only `to_json` treats it as a number or a boolean.
    """

    __slots__ = ()


class _TextLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """A YAML loader that keeps scalars as they were written, so that `NO` and `0644` stay text.

    The exceptions are null, and a number or boolean that prints exactly as it was written.
    """

    yaml_implicit_resolvers: ClassVar[dict[str, Any]] = {}

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """Build a value. Most values are text, which needs none of the general method's slow checks."""
        if node.tag == _TEXT_TAG and isinstance(node, yaml.ScalarNode):
            return node.value
        return super().construct_object(node, deep)

    def construct_literal(self, node: yaml.ScalarNode) -> object:
        """Return a number or a boolean, or its text if converting it would change how it prints."""
        value = json.loads(node.value.lower())
        return value if json.dumps(value) == node.value else Unquoted(node.value)


class _UniqueKeyLoader(_TextLoader):
    """A YAML loader that also rejects a repeated key, because the key's first value would be lost."""

    def construct_document(self, node: yaml.Node) -> Any:
        """Check every mapping for a repeated key, and then build the document."""
        pending = [node]
        while pending:
            current = pending.pop()
            if isinstance(current, yaml.SequenceNode):
                pending += current.value
            elif isinstance(current, yaml.MappingNode):
                seen = set()
                for key, value in current.value:
                    if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                        if key.value in seen:
                            line = key.start_mark.line + 1
                            raise MalformedError(f"has the key `{key.value[:60]}` twice", line)
                        seen.add(key.value)
                    pending.append(value)
        return super().construct_document(node)


_LITERAL = r"(?:true|True|TRUE|false|False|FALSE|-?(?:0|[1-9]\d{0,99})(?:\.\d+)?(?:[eE][-+]?\d+)?)\Z"
_TextLoader.add_implicit_resolver("!literal", re.compile(_LITERAL, re.ASCII), list("tTfF-0123456789"))
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"(?:~|null|)\Z"), ["~", "n", ""])
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"<<\Z"), ["<"])
_TextLoader.add_constructor("!literal", _TextLoader.construct_literal)


def load_yaml(text: str, origin: str, first_line: int = 1) -> Any:
    """Parse YAML that starts at `first_line` of the file `origin`. Raise `UserError` if it is invalid."""
    try:
        return parse_yaml(text, strict=True)
    except MalformedError as error:
        raise _to_user_error(error, origin, first_line) from None


def load_json(text: str, origin: str) -> Any:
    """Parse the JSON of the file `origin`. Raise `UserError` if it is invalid."""
    try:
        data = json.loads(text, strict=False)
        _check_depth(data)
        # Replace any unpaired surrogate, because a string that has one cannot be encoded later.
        if "\\ud" in text or "\\uD" in text:
            data = json.loads(json.dumps(data, ensure_ascii=False).encode(errors="replace"))
        return data
    except json.JSONDecodeError as error:
        problem = MalformedError(f"is not valid JSON ({error.msg})", error.lineno)
    except ValueError:
        problem = MalformedError("has a number that is too long")
    except (RecursionError, OverLimitError):
        problem = OverLimitError(_TOO_DEEP)
    raise _to_user_error(problem, origin)


def load_toml(text: str, origin: str) -> dict[str, Any]:
    """Parse the TOML of the file `origin`. Raise `UserError` if it is invalid."""
    import tomllib  # Most commands read no TOML.

    try:
        # Check dotted keys before parsing, because tomllib takes quadratic time on a long one.
        if any(key.count(".") > limits.NESTING for key in _TOML_KEY.findall(text)):
            raise OverLimitError(_TOO_DEEP)
        data = tomllib.loads(text)
        _check_depth(data)
        return data
    except ValueError as error:
        problem = MalformedError(f"is not valid TOML ({str(error)[:120]})")
    except (RecursionError, OverLimitError):
        problem = OverLimitError(_TOO_DEEP)
    raise _to_user_error(problem, origin)


def parse_yaml(text: str, *, strict: bool = False) -> Any:
    """Parse YAML, and raise `MalformedError` if it is invalid. With `strict`, a repeated key is invalid."""
    try:
        # The checks are slow. A short text with no anchor and few nesting characters cannot fail them.
        needs_checks = (
            "&" in text or len(text) > _MAX_VALUES or sum(map(text.count, "[{:-?")) > limits.NESTING
        )
        if needs_checks:
            _check_yaml_limits(text)
        data = yaml.load(text, _UniqueKeyLoader if strict else _TextLoader)
        if needs_checks:
            _check_depth(data)
        return data
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise MalformedError(f"is not valid YAML ({error.problem})", line) from None
    except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError) as error:
        # PyYAML raises these built-in errors for a value that does not fit its tag, such as `!!int x`.
        first_line = str(error).partition("\n")[0]
        raise MalformedError(f"is not valid YAML ({first_line[:80]})") from None


def as_written(scalar: object) -> str:
    """Return a loaded scalar as the text that its file has."""
    return json.dumps(scalar) if scalar is None or isinstance(scalar, bool) else str(scalar)


def to_json(data: Any) -> str:
    """Return loaded data as JSON, with its numbers as they were written.

    Raise `ValueError` or `TypeError` for a value that JSON cannot express.
    """
    if isinstance(data, dict):
        pairs = (f"{to_json(as_written(key))}: {to_json(value)}" for key, value in data.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(data, list | tuple):
        return "[" + ", ".join(map(to_json, data)) + "]"
    if isinstance(data, Unquoted):
        return data.lower()
    return json.dumps(data, ensure_ascii=False, allow_nan=False)


def _check_yaml_limits(text: str) -> None:
    """Raise `OverLimitError` if YAML is nested too deeply, or is too large with its aliases expanded.

    It counts the parser's events, so it builds nothing and needs no recursion.
    """
    anchor_sizes: dict[str, tuple[int, int]] = {}  # The values and characters that each anchor stands for.
    open_collections: list[tuple[str | None, int, int]] = []  # Each one's anchor, and the counts before it.
    values = characters = 0
    for event in yaml.parse(text, _TextLoader):
        line = event.start_mark.line + 1 if event.start_mark else None
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values, characters))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before = open_collections.pop()
            if anchor:
                anchor_sizes[anchor] = (values - values_before, characters - characters_before)
        elif isinstance(event, yaml.ScalarEvent):
            values += 1
            characters += len(event.value)
            if event.anchor:
                anchor_sizes[event.anchor] = (1, len(event.value))
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _, _ in open_collections):
                raise OverLimitError("has an alias that contains itself", line)
            alias_values, alias_characters = anchor_sizes.get(event.anchor or "", (0, 0))
            values += alias_values
            characters += alias_characters
        if len(open_collections) > limits.NESTING:
            raise OverLimitError(_TOO_DEEP, line)
        if values > _MAX_VALUES or characters > limits.DOCUMENT_BYTES:
            raise OverLimitError("is too large once its aliases are expanded", line)


def _check_depth(data: Any) -> None:
    """Raise `OverLimitError` if lists and mappings are nested too deeply in loaded data."""
    level = [data]
    for _ in range(limits.NESTING + 1):
        containers = [value for value in level if isinstance(value, (dict, list))]
        if not containers:
            return
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container
    raise OverLimitError(_TOO_DEEP)


def _to_user_error(error: MalformedError, origin: str, first_line: int = 1) -> UserError:
    location = f"{origin}:{error.line + first_line - 1}" if error.line else origin
    advice = "simplify it" if isinstance(error, OverLimitError) else "correct it"
    return UserError(f"{location}: the file {error.cause}; {advice}")
