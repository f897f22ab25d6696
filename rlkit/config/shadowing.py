"""Keeps a user's settings and attributes apart from those that rlkit has gained since its first release.

A user's agent may have had its own `blocks` or `reset_every` first. Its field then shadows rlkit's, which has its
`earlier` value, or else its default. So rlkit declares such settings with `later`, and reads them through `builtin`.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from rlkit.config import fields

T = TypeVar("T")


def later(*arguments: Any, **bounds: Any) -> Any:
    """A `setting` that a user's own field of the same name shadows."""
    field = fields.setting(*arguments, **bounds)
    field.metadata = field.metadata | {"later": True}
    return field


class shadowable(Generic[T]):
    """A property of an agent that gives way when a subclass assigns an attribute of the same name."""

    def __init__(self, read: Callable[[Any], T]) -> None:
        self._read, self.__doc__ = read, read.__doc__

    def __get__(self, agent: Any, owner: type | None = None) -> T:
        return self if agent is None else self._read(agent)  # type: ignore[return-value]


def builtin(settings: T) -> T:
    """The settings as rlkit reads them: each that is shadowed has rlkit's value in place of the user's value."""
    kind: type = type(settings)
    if not shadowed(kind):
        return settings
    view = copy.copy(settings)
    vars(view).update(shadowed(kind))
    return view


def later_value(settings: Any, name: str) -> Any:
    """The value of a `later` setting that only some agents have, or None."""
    return getattr(settings, name) if name in _later_values(type(settings)) else None


@functools.cache
def shadowed(cls: type) -> dict[str, Any]:
    """rlkit's value for each `later` setting that the class inherits, and declares anew as an ordinary one."""
    inherited = {name: value for base in cls.__mro__[1:] for name, value in _later_values(base).items()}
    return {name: value for name, value in inherited.items() if name not in _later_values(cls)}


def shadowed_by(cls: type, beside: type) -> dict[str, Any]:
    """rlkit's value for each `later` setting in `cls` that the agent's settings `beside` it shadow."""
    own = fields.hints(beside)
    return {name: value for name, value in _later_values(cls).items() if name in own}


def unshadowed_hints(cls: type, beside: type) -> dict[str, Any]:
    """The type of each setting in `cls`, without those that the agent's settings `beside` it shadow."""
    taken = shadowed_by(cls, beside)
    return {name: hint for name, hint in fields.hints(cls).items() if name not in taken}


def _later_values(cls: type) -> dict[str, Any]:
    """The value under which rlkit acts as it did before it had the setting."""
    if not dataclasses.is_dataclass(cls):
        return {}
    earlier = fields.earlier_values(cls)
    own = [field for field in dataclasses.fields(cls) if "later" in field.metadata]
    defaults = {x.name: x.default_factory() if x.default_factory is not dataclasses.MISSING else x.default for x in own}
    return {name: earlier.get(name, default) for name, default in defaults.items()}
