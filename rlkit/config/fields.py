"""Settings are dataclass fields. This turns what people type into their values, or says what is wrong."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import math
import numbers
import os
import re
import tomllib
import types
import typing
import warnings
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, Literal, TypeVar

import numpy as np

from rlkit.errors import SettingError, suggest

T = TypeVar("T")

_SUFFIXES = {"k": 10**3, "m": 10**6, "b": 10**9}
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}


def setting(
    default: Any,
    help: str,
    *,
    low: float | None = None,
    high: float | None = None,
    above: float | None = None,
    earlier: Any = None,
) -> Any:
    """A setting: a dataclass field that is also a flag, a keyword and a TOML key.

    `low` and `high` are the inclusive ends of its range, and `above` an exclusive lower end. `earlier` is its value
    in runs that were saved before it existed, if the default would change how those resume.
    """
    metadata = {"help": help, "low": low, "high": high, "above": above, "earlier": earlier}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def canonical(name: str) -> str:
    """The one spelling of a name that may be typed in either case, with `-` or `_`."""
    return name.strip().lower().replace("-", "_")


def canonical_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` under canonical keys. Two spellings of one key are an error."""
    result: dict[str, Any] = {}
    for key, value in values.items():
        if canonical(key) in result:
            raise SettingError(f"The setting {canonical(key)} is given twice. Keep one spelling.")
        result[canonical(key)] = value
    return result


def hints(cls: Any) -> dict[str, Any]:
    """The type of each field of a dataclass."""
    return _hints(cls)


@functools.cache
def _hints(cls: type) -> dict[str, Any]:
    resolved = typing.get_type_hints(cls)
    return {field.name: resolved[field.name] for field in dataclasses.fields(cls)}


def build(cls: type[T], values: Mapping[str, Any], owner: str) -> T:
    """An instance of the dataclass `cls` from values as typed. Its defaults are read the same way."""
    values = canonical_keys(values)
    check_known(values, hints(cls), owner)
    converted = {}
    for field in dataclasses.fields(cls):  # type: ignore[arg-type]
        if field.name in values or field.default is not dataclasses.MISSING:
            value = values.get(field.name, field.default)
            converted[field.name] = _convert_field(field, hints(cls)[field.name], value)
        elif field.default_factory is dataclasses.MISSING:
            raise SettingError(f"{owner} needs a value for {field.name}.")
    return cls(**converted)


def earlier_values(*classes: Any) -> dict[str, Any]:
    """What a saved run means by leaving out settings of these dataclasses. See `setting`."""
    found = {field.name: field.metadata.get("earlier") for cls in classes for field in dataclasses.fields(cls)}
    return {name: value for name, value in found.items() if value is not None}


def check_known(values: Mapping[str, Any], valid: Mapping[str, Any], owner: str) -> None:
    for key in values:
        if key not in valid:
            raise SettingError(f"{owner} has no setting {key!r}. {suggest(key, valid)}")


def plain(settings: Any) -> dict[str, Any]:
    """The fields of a dataclass as values that TOML and JSON hold and that `build` reads back."""

    def flatten(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [flatten(item) for item in value]
        return value.plain() if hasattr(value, "plain") else "none" if value is None else value

    return {field.name: flatten(getattr(settings, field.name)) for field in dataclasses.fields(settings)}


def to_count(value: Any) -> int:
    """A whole number from `1000000`, `1e6`, `1_000_000` or `1M`."""
    text, factor = str(value).strip().lower(), 1
    if text[-1:] in _SUFFIXES:
        text, factor = text[:-1], _SUFFIXES[text[-1]]
    try:
        number = Decimal(text)
        if number.is_finite() and number.adjusted() < 19 and (number := number * factor) == int(number):
            return int(number)
    except InvalidOperation:
        pass
    raise ValueError("a whole number, such as 64, 50k or 1e6")


def to_float(value: Any) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError("a finite number, such as 0.99 or 3e-4")


def check_whole(name: str, value: Any, least: int) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise SettingError(f"{name} is {value!r}, but must be a whole number, at least {least}.")


def _convert_field(field: dataclasses.Field[Any], hint: Any, value: Any) -> Any:
    try:
        converted = _convert(hint, value)
        _check_range(converted, field.metadata)
    except ValueError as expected:
        raise SettingError(f"{field.name} is {value!r}, but must be {expected}.") from None
    return converted


def _convert(hint: Any, value: Any) -> Any:
    """Raises ValueError with a description of what was expected."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return _convert_union(arguments, value)
    if origin is Literal:
        for choice in arguments:
            if isinstance(value, str) and canonical(value) == choice:
                return choice
        raise ValueError(f"one of {', '.join(arguments)}")
    if origin is tuple:
        if isinstance(value, Mapping) and arguments[0] is int:
            raise ValueError("one list of whole numbers")
        return tuple(_convert(arguments[0], item) for item in _items(value, arguments[0]))
    if origin is dict:
        return {_convert(str, key): _convert(arguments[1], item) for key, item in _pairs(value, arguments[1])}
    if hint is bool:
        if str(value).lower() not in _BOOLEANS:
            raise ValueError("true or false")
        return _BOOLEANS[str(value).lower()]
    if hint is str:
        return _to_text(value)
    if hint is Any:
        return value
    return {int: to_count, float: to_float}[hint](value) if hint in (int, float) else hint.parse(value)


def _convert_union(options: tuple[Any, ...], value: Any) -> Any:
    if type(None) in options and (value is None or (isinstance(value, str) and value.lower() == "none")):
        return None
    expected = []
    for option in options:
        try:
            if option is not type(None):
                return _convert(option, value)
            expected.append("none")
        except ValueError as error:
            expected.append(str(error))
    raise ValueError(", or ".join(expected))


def _to_text(value: Any) -> str:
    if isinstance(value, re.Pattern):
        flags = "".join(flag.lower() for flag in "IMSX" if value.flags & getattr(re, flag))
        return f"re:(?{flags}){value.pattern}" if flags else f"re:{value.pattern}"
    if isinstance(value, str | os.PathLike):
        return str(os.fspath(value))
    raise ValueError("text")


def _items(value: Any, hint: Any) -> list[Any]:
    """The items of a list, where a lone item is a list of one and commas part numbers or choices."""
    items = list(value) if isinstance(value, list | tuple | np.ndarray) else [] if value is None else [value]
    if hint is int or typing.get_origin(hint) is Literal:
        return [part for item in items for part in str(item).strip("[]()").split(",") if part.strip()]
    return items


def _pairs(value: Any, hint: Any) -> list[tuple[Any, Any]]:
    """The entries of a table, which may be written out in braces, or of `KEY=VALUE` words."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = _literal(value)
        if not isinstance(value, dict):
            raise ValueError('a table such as {name = "a", units = 8}')
    if isinstance(value, Mapping):
        return list(value.items())
    pairs = []
    for item in _items(value, str):
        if not isinstance(item, str) or "=" not in item:
            raise ValueError("a table, or KEY=VALUE")
        key, text = item.split("=", 1)
        pairs.append((key.strip(), _literal(text) if hint is Any else text))
    return pairs


def _literal(text: str) -> Any:
    """The number, flag, list or table that the text spells in TOML or in Python; otherwise the text itself."""
    for read in (lambda: tomllib.loads(f"value = {text}")["value"], lambda: ast.literal_eval(text.strip())):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError), warnings.catch_warnings():
            warnings.simplefilter("ignore", SyntaxWarning)
            if isinstance(value := read(), int | float | str | list | tuple | dict | None):
                return value
    return text


def _check_range(value: Any, limits: Mapping[str, Any]) -> None:
    low, high, above = limits.get("low"), limits.get("high"), limits.get("above")
    if isinstance(value, tuple | dict) or hasattr(value, "extremes"):
        parts = value.values() if isinstance(value, dict) else getattr(value, "extremes", value)
        for part in parts:
            _check_range(part, limits)
    elif isinstance(value, numbers.Real):
        number = float(value)
        if low is not None and number < low:
            raise ValueError(f"at least {low:g}")
        if high is not None and number > high:
            raise ValueError(f"at most {high:g}")
        if above is not None and number <= above:
            raise ValueError(f"above {above:g}")
