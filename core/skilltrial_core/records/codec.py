"""Converts any attrs class to JSON and back. Reading is strict about values, and ignores unknown keys.

A class with a `format` field is a stored document. The field's default is the newest format that this
release can read. If a class has a `validate` method, the codec calls it after reading. That method raises
ValueError if the fields contradict each other.
"""

import functools
import json
import math
import reprlib
from collections.abc import Callable
from enum import StrEnum
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import attr
import attrs
from cattrs import Converter, transform_error
from cattrs.cols import homogenous_tuple_structure_factory, mapping_structure_factory
from cattrs.errors import BaseValidationError
from cattrs.gen import make_dict_structure_fn

from skilltrial_core.records.fields import AtLeast

T = TypeVar("T")
_Hook = Callable[[Any, Any], Any]  # a cattrs structure hook: takes a JSON value and the type to read it as

# JSON readers in other languages lose digits above this number, and sums of larger ones may overflow a float.
_MAX_NUMBER = 2**53


class FormatError(ValueError):
    """A document cannot be read. The message names the place in the document and the cause."""


class NewerFormat(FormatError):
    """A document cannot be read because a later release of skilltrial wrote it."""


def dumps(document: object) -> str:
    """Return a record as indented JSON text that ends with a newline."""
    text = json.dumps(to_data(document), indent=2, ensure_ascii=False, allow_nan=False)
    # A lone surrogate cannot be encoded as UTF-8. Its backslash form is also a valid JSON escape.
    return text.encode(errors="backslashreplace").decode() + "\n"


def loads(text: str | bytes, cls: type[T]) -> T:
    """Parse JSON into an instance of `cls`, or raise FormatError.

    Bytes may be UTF-8, or UTF-16 as a Windows shell writes it when it redirects output.
    """
    try:
        data = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except json.JSONDecodeError as error:
        raise FormatError(f"not JSON: {error.msg} (line {error.lineno}, column {error.colno})") from None
    except UnicodeDecodeError:
        raise FormatError("not JSON: it is not UTF-8 text") from None
    except RecursionError:
        raise FormatError("the JSON is nested too deeply") from None
    except ValueError:
        raise FormatError("a number in the JSON has too many digits") from None
    return from_data(data, cls)


def to_data(document: Any) -> Any:
    """Convert a record into plain dicts and lists."""
    # cattrs would first generate code for each class, which takes longer than converting most documents.
    # Unlike `attrs.asdict`, `attr.asdict` turns tuples into lists.
    return attr.asdict(document) if attrs.has(type(document)) else document


def from_data(data: object, cls: type[T]) -> T:
    """Convert parsed JSON into an instance of `cls`, or raise FormatError that names the first problem."""
    try:
        return _converter.structure(data, cls)
    except FormatError:
        raise
    except (BaseValidationError, ValueError) as error:
        first, *others = transform_error(error, format_exception=_describe_error)
        cause, _, path = first.rpartition(" @ $")  # cattrs writes "cause @ $.path"
        place = f"{path.lstrip('.')}: " if path else ""
        more = f" (and {len(others):,} more)" if others else ""
        raise FormatError(place + cause + more) from None


def _describe_error(error: BaseException, _: object) -> str:
    return "missing" if isinstance(error, KeyError) else str(error)


def _wrong_value(expected: str, value: object) -> ValueError:
    """Return an error that says which kind of value was expected, and what was found."""
    kinds = {dict: "an object", list: "a list", NoneType: "null"}
    found = kinds.get(type(value)) or reprlib.repr(value)
    return ValueError(f"expected {expected}, found {found}")


def _read_string(value: object, cls: type[str]) -> str:
    """Read a string, or a member of a StrEnum, which is a subclass of str."""
    if not isinstance(value, str):
        raise _wrong_value("text", value)
    if cls is str or not issubclass(cls, StrEnum):
        return value
    try:
        return cls(value)
    except ValueError:
        raise _wrong_value("one of " + ", ".join(repr(member.value) for member in cls), value) from None


def _read_bool(value: object, _: object) -> bool:
    if not isinstance(value, bool):
        raise _wrong_value("true or false", value)
    return value


def _read_float(value: object, _: object) -> float:
    """Return a JSON number as a float. Reject booleans, and numbers that are infinite or too large."""
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not -math.inf < value < math.inf:
        raise _wrong_value("a finite number", value)
    if abs(value) > _MAX_NUMBER:
        raise ValueError("the number is too large")
    return float(value)


def _read_int(value: object, _: object) -> int:
    """Read a whole number, which JSON may also write as 1.0."""
    if type(value) is int and abs(value) <= _MAX_NUMBER:
        return value
    number = _read_float(value, float)
    if not number.is_integer():
        raise _wrong_value("a whole number", value)
    return int(number)


def _is_bounded(cls: Any) -> bool:
    return get_origin(cls) is Annotated and isinstance(get_args(cls)[1], AtLeast)


def _make_bounded_hook(cls: Any) -> _Hook:
    """Return a hook that reads a number and checks its minimum."""
    number_type, bound = get_args(cls)
    read = _read_int if number_type is int else _read_float

    def hook(value: object, _: object) -> float:
        number = read(value, number_type)
        if number < bound.minimum:
            raise _wrong_value(f"at least {bound.minimum}", value)
        return number

    return hook


def _is_optional(cls: Any) -> bool:
    return get_origin(cls) in (Union, UnionType) and get_args(cls)[1:] == (NoneType,)


def _make_optional_hook(cls: Any) -> _Hook:
    """Return a hook that reads `X | None`, and looks up the hook for X only once.

    The default hook of cattrs looks it up for every value, which is slow on a large leaderboard.
    """
    inner = get_args(cls)[0]
    read = _converter.get_structure_hook(inner)
    return lambda value, _: None if value is None else read(value, inner)


def _is_container(cls: Any) -> bool:
    return get_origin(cls) is dict or (get_origin(cls) is tuple and get_args(cls)[1:] == (...,))


def _make_container_hook(cls: Any) -> _Hook:
    """Return a hook that reads a dict only from a JSON object, and a tuple only from a JSON array.

    The default hook of cattrs accepts any iterable, and would read a string as a list of letters.
    """
    is_mapping = get_origin(cls) is dict
    make_hook = mapping_structure_factory if is_mapping else homogenous_tuple_structure_factory
    read: _Hook = make_hook(cls, _converter)

    def hook(value: object, _: object) -> Any:
        if not isinstance(value, dict if is_mapping else list | tuple):
            raise _wrong_value("an object" if is_mapping else "a list", value)
        return read(value, cls)

    return hook


def _make_record_hook(cls: Any) -> _Hook:
    """Return a hook that checks the `format` number, reads an attrs class, and calls its `validate`."""
    attrs.resolve_types(cls)
    read = make_dict_structure_fn(cls, _converter)
    format_field = attrs.fields_dict(cls).get("format")
    validate = getattr(cls, "validate", None)

    def hook(value: object, _: object) -> Any:
        if not isinstance(value, dict):
            raise _wrong_value("an object", value)
        if format_field is not None and isinstance(format_field.default, int):
            _check_format(value.get("format"), format_field.default)
        record = read(value, cls)
        if validate:
            validate(record)
        return record

    return hook


def _check_format(found: object, newest: int) -> None:
    """Raise an error unless `found` is a format number from 1 to `newest`."""
    if found is None:
        raise ValueError("the document has no `format` number, so skilltrial did not write it")
    if not isinstance(found, (int, float)) or not found >= 1:
        raise _wrong_value("a `format` number of 1 or more", found)
    if found > newest:
        raise NewerFormat(
            f"the document has format {found}, but this release reads only up to format {newest}; "
            "upgrade skilltrial"
        )


_converter = Converter()
_converter.register_structure_hook(str, _read_string)
_converter.register_structure_hook(bool, _read_bool)
_converter.register_structure_hook(int, _read_int)
_converter.register_structure_hook(float, _read_float)
_converter.register_structure_hook_factory(_is_bounded, _make_bounded_hook)
_converter.register_structure_hook_factory(_is_optional, _make_optional_hook)
_converter.register_structure_hook_factory(_is_container, _make_container_hook)
# cattrs forgets its hooks whenever it meets a new type of container, and would generate each record's again.
_converter.register_structure_hook_factory(attrs.has, functools.cache(_make_record_hook))
