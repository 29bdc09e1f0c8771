"""Turn TOML data into typed dataclasses, with errors that name the faulty key."""

import dataclasses
import datetime
import functools
import json
import math
import re
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from accelci.errors import UsageError, suggestion

T = TypeVar("T")

_EXPECTED = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    datetime.date: "a date such as 2024-07-22",
}


class WrittenFloat(float):
    """A float that keeps its spelling, since `python = 3.10` does not mean 3.1."""

    text: str

    def __new__(cls, text: str) -> "WrittenFloat":
        number = super().__new__(cls, text)
        number.text = text
        return number


@dataclass(frozen=True)
class Check:
    accepts: Callable[[Any], bool]
    expected: str
    # The same check as JSON Schema keywords.
    keywords: tuple[tuple[str, object], ...] = dataclasses.field(default=(), compare=False)


@dataclass(frozen=True)
class OneOf:
    """An annotation like Literal, for names that come from a table at run time."""

    names: tuple[str, ...]


def at_least(least: float) -> Check:
    return Check(lambda value: value >= least, f"{least} or more", (("minimum", least),))


def between(least: int, most: int, expected: str) -> Check:
    keywords = (("minimum", least), ("maximum", most))
    return Check(lambda value: least <= value <= most, expected, keywords)


def not_empty(expected: str) -> Check:
    return Check(bool, expected, (("not", {"enum": [[], {}]}),))


def matching(pattern: str, expected: str) -> Check:
    keywords = (("pattern", f"^({pattern})$"),)
    return Check(lambda text: re.fullmatch(pattern, text) is not None, expected, keywords)


def parse_date(text: str, place: str) -> datetime.date:
    try:
        if match := re.fullmatch(r"(\d{4})(-?)(\d\d)\2(\d\d)", text.strip()):
            return datetime.date(int(match[1]), int(match[3]), int(match[4]))
    except ValueError:
        pass
    raise UsageError(f"{place}: {text!r} is not a date. Write it as 2024-07-22 or 20240722.")


def parse_count(text: str, place: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", text.strip()):
        raise UsageError(f"{place}: expected a whole number, 1 or more, but got {text!r}.")
    return int(text)


def field_name(key: str) -> str:
    return key.lower().replace("-", "_")


def key_name(field: str) -> str:
    return field.replace("_", "-")


def toml_line(key: str, value: object) -> str:
    """Format a setting whose value is a string, a number, a boolean or a list of those."""
    return f"{key} = {json.dumps(value, ensure_ascii=False)}"


@functools.cache
def field_types(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind, include_extras=True)


def bare(kind: Any) -> Any:
    """Return the type without `| None` and without its checks."""
    if typing.get_origin(kind) in (Annotated, typing.Union, types.UnionType):
        return bare(typing.get_args(kind)[0])
    return kind


def build(kind: type[T], data: object, place: str) -> T:
    """Make the dataclass `kind` from a table. Keys may differ in case and in `-` for `_`."""
    if not isinstance(data, Mapping):
        raise _mismatch(place, "a table", data)
    kinds = field_types(typing.cast(Any, kind))
    values = {}
    for key, value in data.items():
        name = field_name(key)
        if name not in kinds:
            hint = suggestion(key_name(name), map(key_name, kinds))
            raise UsageError(f"{_below(place, key)}: unknown key. {hint}")
        if name in values:
            raise UsageError(f"{_below(place, key)}: given twice, in two spellings. Keep one.")
        values[name] = convert(kinds[name], value, _below(place, key))
    for field in dataclasses.fields(typing.cast(Any, kind)):
        if field.name not in values and default_of(field) is dataclasses.MISSING:
            raise UsageError(f"{_below(place, key_name(field.name))}: this key is required.")
    try:
        return kind(**values)
    except ValueError as error:
        raise UsageError(f"{place}: {error}") from None


def with_flags(table: T, flags: Mapping[str, object]) -> T:
    kinds = field_types(typing.cast(Any, type(table)))
    changes = {name: convert(kinds[name], v, f"--{key_name(name)}") for name, v in flags.items()}
    try:
        return typing.cast(T, dataclasses.replace(typing.cast(Any, table), **changes))
    except ValueError as error:
        raise UsageError(str(error)[:1].upper() + str(error)[1:]) from None


def convert(kind: Any, value: object, place: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated and isinstance(arguments[1], OneOf):
        return _choice(arguments[1].names, value, place)
    if origin is Annotated:
        result = convert(arguments[0], value, place)
        if not arguments[1].accepts(result):
            raise _mismatch(place, arguments[1].expected, value)
        return result
    if origin in (typing.Union, types.UnionType):
        return None if value is None else convert(arguments[0], value, place)
    if origin is Literal:
        return _choice(arguments, value, place)
    if origin in (tuple, list):
        if not isinstance(value, list):
            raise _mismatch(place, "a list in [brackets]", value)
        return origin(convert(arguments[0], v, f"{place}[{i}]") for i, v in enumerate(value))
    if origin is dict:
        if not isinstance(value, Mapping):
            raise _mismatch(place, "a table", value)
        return {
            convert(arguments[0], key, place): convert(arguments[1], item, _below(place, key))
            for key, item in value.items()
        }
    if dataclasses.is_dataclass(kind):
        return build(typing.cast(type, kind), value, place)
    return _scalar(kind, value, place)


def _choice(allowed: Iterable[T], value: object, place: str) -> T:
    choices = {str(choice): choice for choice in allowed}
    word = str(value).lower()
    if word not in choices:
        raise UsageError(f"{place}: unknown value {value!r}. {suggestion(word, choices)}")
    return choices[word]


def choose(table: Mapping[str, T], name: str, place: str) -> T:
    """Return the table's entry for a name that the user typed."""
    return table[_choice(table, name, place)]


def _scalar(kind: Any, value: object, place: str) -> object:
    if kind is str and isinstance(value, WrittenFloat):
        return value.text
    if kind is datetime.date and type(value) in (str, int):
        return parse_date(str(value), place)
    if kind is float and isinstance(value, int | float) and not isinstance(value, bool):
        if abs(value) < 1e9 and math.isfinite(value):
            return float(value)
    elif type(value) is kind and not (isinstance(value, str) and "\0" in value):
        return value
    raise _mismatch(place, _EXPECTED[kind], value)


def _below(place: str, key: str) -> str:
    written = key if re.fullmatch(r"[\w-]+", key) else json.dumps(key)
    return f"{place} {written}" if place.endswith(":") else f"{place}.{written}"


def _mismatch(place: str, expected: str, value: object) -> UsageError:
    got = json.dumps(value, default=str)[:80]
    return UsageError(f"{place.rstrip(':')}: expected {expected}, but got {got}.")


def default_of(field: dataclasses.Field[Any]) -> object:
    return field.default_factory() if callable(field.default_factory) else field.default
