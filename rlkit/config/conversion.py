"""Converts values as people type them, in a flag, a keyword or a TOML file, to the types of settings.

A conversion that fails raises a ValueError whose message says what was expected, such as "true or false".
"""

from __future__ import annotations

import math
import numbers
import os
import re
import types
import typing
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, Literal

import numpy as np

from rlkit.config.literals import parse_literal
from rlkit.system import limits

_SUFFIXES = {"k": 10**3, "m": 10**6, "b": 10**9}
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}


def canonical(name: str) -> str:
    """Returns the standard spelling of a name, which may be typed in either case and with `-` or `_`."""
    return name.strip().lower().replace("-", "_")


def convert(hint: Any, value: object) -> Any:
    """Converts a value to a type.

    Args:
        hint: The type: bool, int, float, str, Any, a Literal, a class with a `parse` method, or a tuple, dict or
            union of those.
        value: The value as it was given, which is text if it comes from the command line.
    """
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return _to_union(arguments, value)
    if origin is Literal:
        return _to_choice(arguments, value)
    if origin is tuple:
        return _to_tuple(arguments[0], value)
    if origin is dict:
        return {_to_text(key): convert(arguments[1], item) for key, item in _pairs(value, arguments[1])}
    if hint is Any:
        return value
    if hint is bool:
        return _to_bool(value)
    if hint is int:
        return to_count(value)
    if hint is float:
        return to_float(value)
    if hint is str:
        return _to_text(value)
    return hint.parse(value)


def check_range(hint: Any, value: Any, bounds: Mapping[str, Any]) -> None:
    """Checks that every number within a converted value is in range.

    Args:
        hint: The value's type. Unless it contains Any, an integer with no upper bound must fit in 64 bits.
        value: A number, a tuple or dict that holds numbers, or an object such as a schedule that has `extremes`.
        bounds: Any of `low` and `high`, which are inclusive, and `above`, which is exclusive.
    """
    if isinstance(value, dict):
        value = tuple(value.values())
    elif hasattr(value, "extremes"):
        value = tuple(value.extremes)
    if isinstance(value, tuple):
        for part in value:
            check_range(hint, part, bounds)
        return
    if not isinstance(value, numbers.Real):
        return
    low, high, above = bounds.get("low"), bounds.get("high"), bounds.get("above")
    if high is None and isinstance(value, int) and not _contains_any(hint):
        high = limits.MOST_COUNT
    if low is not None and value < low:
        raise ValueError(f"at least {low:g}")
    if high is not None and value > high:
        raise ValueError(f"at most {int(high):,}" if high == int(high) else f"at most {high:g}")
    if above is not None and value <= above:
        raise ValueError(f"above {above:g}")


def to_count(value: object) -> int:
    """Converts `1000000`, `1e6`, `1_000_000` or `1M` to an integer."""
    text, factor = str(value).strip().lower(), 1
    if text[-1:] in _SUFFIXES:
        text, factor = text[:-1], _SUFFIXES[text[-1]]
    try:
        number = Decimal(text)
        if number.is_finite() and number.adjusted() < 19:  # the exponent; a huge one would take long to expand
            number *= factor
            if number == int(number):
                return int(number)
    except InvalidOperation:
        pass
    raise ValueError("a whole number, such as 64, 50k or 1e6")


def to_float(value: Any) -> float:
    """Converts a number, or text that spells one, to a finite float. A boolean is refused."""
    try:
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError("a finite number, such as 0.99 or 3e-4")


def _to_bool(value: object) -> bool:
    word = str(value).lower()
    if word not in _BOOLEANS:
        raise ValueError("true or false")
    return _BOOLEANS[word]


def _to_text(value: object) -> str:
    if isinstance(value, re.Pattern):
        flags = "".join(flag.lower() for flag in "IMSX" if value.flags & getattr(re, flag))
        return f"re:(?{flags}){value.pattern}" if flags else f"re:{value.pattern}"
    if isinstance(value, str | os.PathLike):
        return str(os.fspath(value))
    raise ValueError("text")


def _to_choice(choices: tuple[str, ...], value: object) -> str:
    if isinstance(value, str) and canonical(value) in choices:
        return canonical(value)
    raise ValueError(f"one of {', '.join(choices)}")


def _to_union(options: tuple[Any, ...], value: object) -> Any:
    """Converts the value to the first of the types that accepts it."""
    is_none = value is None or (isinstance(value, str) and value.lower() == "none")
    if is_none and types.NoneType in options:
        return None
    expected = []
    for option in options:
        if option is types.NoneType:
            expected.append("none")
            continue
        try:
            return convert(option, value)
        except ValueError as error:
            expected.append(str(error))
    raise ValueError(", or ".join(expected))


def _to_tuple(item_hint: Any, value: object) -> tuple[Any, ...]:
    if isinstance(value, Mapping) and item_hint is int:
        raise ValueError("one list of whole numbers")
    items = _as_list(value)
    if item_hint is int or typing.get_origin(item_hint) is Literal:  # these hold no commas, so "64,32" is two items
        items = [part for item in items for part in str(item).strip("[]()").split(",") if part.strip()]
    if len(items) > limits.MOST_ITEMS:
        raise ValueError(f"a list of at most {limits.MOST_ITEMS:,} items")
    return tuple(convert(item_hint, item) for item in items)


def _as_list(value: object) -> list[Any]:
    if value is None:
        return []
    if isinstance(value, list | tuple | np.ndarray):
        return list(value)
    return [value]


def _pairs(value: object, item_hint: Any) -> list[tuple[Any, Any]]:
    """Returns the entries of a mapping, of a table written out in braces, or of `KEY=VALUE` words."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = parse_literal(value)
        if not isinstance(value, dict):
            raise ValueError('a table such as {name = "a", units = 8}')
    if isinstance(value, Mapping):
        return list(value.items())
    pairs = []
    for item in _as_list(value):
        if not isinstance(item, str) or "=" not in item:
            raise ValueError("a table, or KEY=VALUE")
        key, text = item.split("=", 1)
        pairs.append((key.strip(), parse_literal(text) if item_hint is Any else text))
    return pairs


def _contains_any(hint: Any) -> bool:
    return hint is Any or any(map(_contains_any, typing.get_args(hint)))
