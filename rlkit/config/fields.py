"""Settings are dataclass fields. This module declares them, and builds a dataclass from the values that were given."""

from __future__ import annotations

import dataclasses
import functools
import reprlib
import typing
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from rlkit.config.conversion import canonical as canonical
from rlkit.config.conversion import check_range, convert
from rlkit.config.literals import parse_toml as parse_toml
from rlkit.errors import SettingError, suggest
from rlkit.system import limits

T = TypeVar("T")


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
    listed: bool = True,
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
        listed: Whether `--help` and the reference show it. One that is only worked out and stored need not be.
    """
    metadata: dict[str, Any] = {"help": help, "low": low, "high": high, "above": above}
    metadata |= {"earlier": earlier, "replaces": replaces, "means": means, "listed": listed}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def canonical_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `values` with each key in its canonical spelling. Two spellings of one key are an error."""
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


def check_whole(name: str, value: object, least: int) -> None:
    """Refuses a `value` of the argument `name` that is not an integer of at least `least`."""
    if not isinstance(value, int | np.integer) or value < least:
        raise SettingError(f"{name} is {value!r}, but must be a whole number, at least {least}.")


def _convert_field(field: dataclasses.Field[Any], hint: Any, value: Any) -> Any:
    if limits.is_deeper(value, limits.MOST_SETTING_DEPTH):
        raise SettingError(f"{field.name} has lists or tables nested more than {limits.MOST_SETTING_DEPTH} deep.")
    try:
        converted = convert(hint, value)
        check_range(hint, converted, field.metadata)
    except ValueError as expected:
        raise SettingError(f"{field.name} is {_shown(value)}, but must be {expected}.") from None
    return converted


def _shown(value: object) -> str:
    """Returns the value's repr for an error message, shortened if it is long."""
    try:
        text = repr(value)
        return text if len(text) <= 200 else reprlib.repr(value)
    except ValueError:  # Python refuses to spell out an integer of thousands of digits
        return "enormous"
