"""Turns the fields of settings into flags."""

from __future__ import annotations

import argparse
import dataclasses
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Any

from rlkit.cli.parsing import Parser


def add_flag(parser: Parser, group: Any, field: dataclasses.Field[Any], hint: Any, shown_default: str = "") -> None:
    """Adds the flag of a setting whose type is `hint`, to an argument `group`. Its help ends with `shown_default`."""
    flag, options = field.name.replace("_", "-"), list(_options(hint))
    common: dict[str, Any] = {"default": argparse.SUPPRESS, "dest": field.name, "group": group}
    help_text = (field.metadata.get("help", "") + shown_default).replace("%", "%%")
    if not field.metadata.get("listed", True):
        help_text = argparse.SUPPRESS
    if bool in options:
        parser.add_argument(f"--{flag}", nargs="?", const=True, metavar="BOOL", help=help_text, **common)
        parser.add_argument(f"--no-{flag}", action="store_false", help=argparse.SUPPRESS, **common)
        return
    if tuple in options or dict in options:
        common |= {"nargs": "*", "action": "extend"}
    choices = [option for option in options if isinstance(option, str)]
    if str in options:
        choices.append("X")
    metavar = "|".join(choices) or ("N" if int in options else "X")
    parser.add_argument(f"--{flag}", metavar=metavar, help=help_text, **common)


def as_keywords(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns parsed flags as settings. One word stands for itself, so `none` reaches a setting that takes lists."""
    return {key: value[0] if isinstance(value, list) and len(value) == 1 else value for key, value in values.items()}


def _options(hint: Any) -> Iterator[Any]:
    """Yields the types and the choices within a field's type."""
    origin = typing.get_origin(hint)
    if origin not in (typing.Union, types.UnionType, typing.Literal):
        yield origin or hint
    for argument in typing.get_args(hint):
        yield from _options(argument)
