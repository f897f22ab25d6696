"""Groups of settings. Users see one flat list of names, and each part of rlkit is given only its own group."""

from __future__ import annotations

import dataclasses
import inspect
from dataclasses import dataclass
from typing import Any, TypeVar

from rlkit.errors import SettingError

G = TypeVar("G", bound="Group")


@dataclass(frozen=True)
class Group:
    """A group is a small frozen dataclass of the settings that one part needs.

    The settings of an agent and of a run inherit from several groups. A group's docstring is its heading in `--help`.
    One that checks its values in `__post_init__` calls `super()` there, so that every group's checks run.
    """

    def __post_init__(self) -> None:
        by_name = {field.name: field for field in dataclasses.fields(self)}
        for name, field in by_name.items():
            if replaced := by_name.get(field.metadata.get("replaces", "")):
                _refuse_conflict(field, getattr(self, name), replaced, getattr(self, replaced.name))


def pick(group: type[G], settings: Any) -> G:
    """Returns one group's share of the settings of an agent or a run."""
    return group(**{field.name: getattr(settings, field.name) for field in dataclasses.fields(group)})


def groups_of(cls: type) -> dict[type, list[dataclasses.Field[Any]]]:
    """Returns the fields of a settings class, by the class that first declares them, from the base classes on."""
    left = {field.name: field for field in dataclasses.fields(cls)}
    found = {}
    for base in reversed(cls.__mro__):
        if own := [left.pop(name) for name in inspect.get_annotations(base) if name in left]:
            found[base] = own
    return found


def heading_of(group: type) -> str:
    """Returns a group's heading in `--help` and the reference: the first line of its docstring, or else its name."""
    line = (group.__doc__ or "").partition("\n")[0].rstrip(".")
    return group.__name__ if line.startswith(f"{group.__name__}(") else line  # as a dataclass documents itself


def _refuse_conflict(field: dataclasses.Field[Any], value: Any, replaced: dataclasses.Field[Any], other: Any) -> None:
    """Refuses a value for the `replaced` setting that would be ignored, since `field` takes its place."""
    if value is None or other == replaced.default:
        return
    if (means := field.metadata["means"]) and means(value) == other:
        return
    raise SettingError(
        f"{field.name} takes the place of {replaced.name}, so {replaced.name} = {other} conflicts with it. "
        "Give only one of the two."
    )
