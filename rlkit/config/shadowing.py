"""Keeps a user's settings apart from those of the same name that rlkit has gained since its first release.

A user's agent may have had its own `blocks` or `reset_every` first. Its field then shadows rlkit's, which stays at
its default. So rlkit declares such settings with `later`, and reads them through `builtin`.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
from typing import Any, TypeVar

from rlkit.config import fields

T = TypeVar("T")


def later(*arguments: Any, **bounds: Any) -> Any:
    """A `setting` that a user's own field of the same name shadows."""
    field = fields.setting(*arguments, **bounds)
    field.metadata = field.metadata | {"later": True}
    return field


def builtin(settings: T) -> T:
    """The settings as rlkit reads them: each that is shadowed has rlkit's default in place of the user's value."""
    kind: type = type(settings)
    if not shadowed(kind):
        return settings
    view = copy.copy(settings)
    vars(view).update(shadowed(kind))
    return view


def later_value(settings: Any, name: str) -> Any:
    """The value of a `later` setting that only some agents have, or None."""
    return getattr(settings, name) if name in _later_defaults(type(settings)) else None


@functools.cache
def shadowed(cls: type) -> dict[str, Any]:
    """The default of each `later` setting that the class inherits, and declares anew as an ordinary one."""
    inherited = {name: value for base in cls.__mro__[1:] for name, value in _later_defaults(base).items()}
    return {name: value for name, value in inherited.items() if name not in _later_defaults(cls)}


def unshadowed_hints(cls: type, beside: type) -> dict[str, Any]:
    """The type of each setting in `cls`, without those that the agent's settings `beside` it shadow."""
    taken = _later_defaults(cls).keys() & fields.hints(beside).keys()
    return {name: hint for name, hint in fields.hints(cls).items() if name not in taken}


def _later_defaults(cls: type) -> dict[str, Any]:
    declared: tuple[Any, ...] = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    own = [field for field in declared if "later" in field.metadata]
    return {x.name: x.default_factory() if x.default is dataclasses.MISSING else x.default for x in own}
