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
import reprlib
import tomllib
import types
import typing
import warnings
from collections.abc import Callable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, Literal, TypeVar

import numpy as np

from rlkit.errors import SettingError, suggest
from rlkit.system import limits

T = TypeVar("T")

_SUFFIXES = {"k": 10**3, "m": 10**6, "b": 10**9}
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}
# A string in TOML or Python. Its end is optional, so that a search takes linear time.
_QUOTED = "|".join(
    rf"{quote}(?:(?!{quote}){body})*+(?:{quote})?"
    for quote, body in (('"""', r"\\?[\s\S]"), ("'''", r"[\s\S]"), ('"', r"\\?."), ("'", "."))
)
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+[\w-]++[ \t]*+){{{limits.MOST_SETTING_DEPTH + 1}}}")
# What Python spells and TOML does not. Python also takes `00`, `(1)` and `- 1` for numbers, and those stay text.
_PYTHON_ONLY = re.compile(r"True|False|None|[+-]?(0|[1-9]\d*)?\.\d*([eE][+-]?\d+)?|['\"].*", re.DOTALL)


def setting(
    default: Any,
    help: str,
    *,
    low: float | None = None,
    high: float | None = None,
    above: float | None = None,
    earlier: Any = None,
    replaces: str | None = None,
    means: Callable[[Any], Any] | None = None,
) -> Any:
    """Declares a setting: a dataclass field that is also a flag, a keyword and a TOML key.

    Args:
        default: Its value where no source gives one.
        help: A sentence for `--help` and the reference.
        low: The least value allowed.
        high: The largest value allowed. A count without one must fit in 64 bits.
        above: A bound that the value must exceed.
        earlier: Its value in your agent's runs that were saved before it existed, if that is not the default.
        replaces: Another setting that has no effect while this one is not none. Giving both is an error.
        means: A function from this setting's value to the value of `replaces` that agrees with it, if one can.
    """
    metadata: dict[str, Any] = {"help": help, "low": low, "high": high, "above": above}
    metadata |= {"earlier": earlier, "replaces": replaces, "means": means}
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


def earlier_values(cls: Any) -> dict[str, Any]:
    """Returns what a saved run means by leaving out settings of a user's agent. See `setting`."""
    found = {field.name: field.metadata.get("earlier") for field in dataclasses.fields(cls)}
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


def parse_toml(text: str) -> dict[str, Any]:
    """As `tomllib.loads`, but too deep a nesting is a ValueError."""
    # tomllib needs quadratic time and memory for a key of many dotted parts.
    if not _DEEP_KEY.search(re.sub(f"#.*|{_QUOTED}", "s", text)):
        with contextlib.suppress(RecursionError):
            if not limits.is_deeper(content := tomllib.loads(text), limits.MOST_SETTING_DEPTH + 1):
                return content
    raise ValueError(f"it is nested more than {limits.MOST_SETTING_DEPTH} deep")


def check_whole(name: str, value: Any, least: int) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise SettingError(f"{name} is {value!r}, but must be a whole number, at least {least}.")


def _convert_field(field: dataclasses.Field[Any], hint: Any, value: Any) -> Any:
    if limits.is_deeper(value, limits.MOST_SETTING_DEPTH):
        raise SettingError(f"{field.name} has lists or tables nested more than {limits.MOST_SETTING_DEPTH} deep.")
    try:
        converted = _convert(hint, value)
        _check_range(converted, field.metadata, _takes_anything(hint))
    except ValueError as expected:
        raise SettingError(f"{field.name} is {_shown(value)}, but must be {expected}.") from None
    return converted


def _shown(value: Any) -> str:
    try:
        return text if len(text := repr(value)) <= 200 else reprlib.repr(value)
    except ValueError:  # Python refuses to spell out an integer of thousands of digits
        return "enormous"


def _takes_anything(hint: Any) -> bool:
    return hint is Any or any(map(_takes_anything, typing.get_args(hint)))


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
        if len(items := _items(value, arguments[0])) > limits.MOST_ITEMS:
            raise ValueError(f"a list of at most {limits.MOST_ITEMS:,} items")
        return tuple(_convert(arguments[0], item) for item in items)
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
    """The items of a list, where a lone item is a list of one and commas separate numbers or choices."""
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
    """The number, flag, list or table that the whole text spells in TOML or in Python; otherwise the text itself."""
    bare = re.sub(_QUOTED, "", text.strip())
    # Both parsers would drop a comment. Only a list or a table may go on over several lines.
    if "#" in bare or (re.search(r"[\r\n]", bare) and not bare.startswith(("[", "(", "{"))):
        return text
    for read in (_toml_value, _python_value):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if _is_plain(value := read(text.strip())):
                return value
    return text


def _toml_value(text: str) -> Any:
    (value,) = parse_toml(f"value = {text}").values()
    return value


def _python_value(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):
        value = ast.literal_eval(text)
    return value if isinstance(value, list | tuple | dict) or _PYTHON_ONLY.fullmatch(text) else text


def _is_plain(value: Any) -> bool:
    """Whether it holds nothing else that TOML or Python can spell, such as a date, a set or a complex number."""
    if isinstance(value, list | tuple | dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | float | str | None)


def _check_range(value: Any, bounds: Mapping[str, Any], untyped: bool) -> None:
    low, high, above = bounds.get("low"), bounds.get("high"), bounds.get("above")
    if isinstance(value, tuple | dict) or hasattr(value, "extremes"):
        parts = value.values() if isinstance(value, dict) else getattr(value, "extremes", value)
        for part in parts:
            _check_range(part, bounds, untyped)
    elif isinstance(value, numbers.Real):
        number: Any = value
        if high is None and isinstance(value, int) and not untyped:
            high = limits.MOST_COUNT
        if low is not None and number < low:
            raise ValueError(f"at least {low:g}")
        if high is not None and number > high:
            raise ValueError(f"at most {int(high):,}" if high == int(high) else f"at most {high:g}")
        if above is not None and number <= above:
            raise ValueError(f"above {above:g}")
