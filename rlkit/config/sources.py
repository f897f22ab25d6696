"""The one merge of settings from all their sources: an agent's defaults, `auto`, a recipe, a file and flags."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# A value that was chosen for the user makes no sense once a later source gives one of these.
_DEFAULTS_YIELD_TO = {"optimizer_args": ("optimizer",)}
_TUNED_VALUES_YIELD_TO = _DEFAULTS_YIELD_TO | {
    "hidden": ("torso", "layers"),
    "layers": ("torso",),
    "shared_encoder": ("torso", "layers"),
    "blocks": ("torso", "layers"),
    "critic_blocks": ("torso", "layers"),
    "unit_norm": ("torso", "layers"),
}


@dataclass(frozen=True)
class Source:
    """A source gives values for some settings.

    Attributes:
        name: How a run's `origins` names it, such as "recipe cartpole".
        values: The settings, as they were typed.
        by_user: Whether the user wrote them. Only then is a conflict among them an error.
        yields_to: For a setting, the names in a later source that make this source's value void.
    """

    name: str
    values: Mapping[str, Any]
    by_user: bool = True
    yields_to: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @classmethod
    def defaults(cls, values: Mapping[str, Any]) -> Source:
        """Returns the source for what an agent's `defaults` gave."""
        return cls("agent's defaults", values, by_user=False, yields_to=_DEFAULTS_YIELD_TO)

    @classmethod
    def tuned(cls, name: str, values: Mapping[str, Any]) -> Source:
        """Returns the source for a recipe, a preset or a choice of `auto`."""
        return cls(name, values, by_user=False, yields_to=_TUNED_VALUES_YIELD_TO)


class Merged(NamedTuple):
    """The merged settings, and the source that each came from."""

    values: dict[str, Any]
    origins: dict[str, Source]

    def of(self, cls: type) -> dict[str, Any]:
        """Returns the values that belong to a settings class."""
        names = {each.name for each in dataclasses.fields(cls)}
        return {key: value for key, value in self.values.items() if key in names}


def merge(sources: Iterable[Source], classes: Sequence[type] = (), objects: Iterable[str] = ()) -> Merged:
    """Merges sources, of which the later win.

    Where one setting replaces another, as DQN's `tau` does `target_period`, a source that gives either drops what
    earlier sources gave for the other.

    Args:
        sources: The sources, from the weakest to the strongest.
        classes: The settings classes, whose fields say which settings replace each other.
        objects: The names of the Python objects that the user gave, such as `torso`.
    """
    replaces = {x.name: x.metadata["replaces"] for cls in classes for x in dataclasses.fields(cls) if _replaces(x)}
    merged = Merged({}, {})
    for source in sources:
        given = {key for key, value in source.values.items() if _is_set(value)}
        _drop_outdated(merged, given)
        for key, replaced in replaces.items():
            if key in given or replaced in given:
                _drop(merged, key, replaced)
        merged.values.update(source.values)
        merged.origins.update(dict.fromkeys(source.values, source))
        if not source.by_user:  # its later entry overrides an inherited one, as in `super().defaults(...) | {...}`
            for pair in filter(given.issuperset, replaces.items()):
                _drop(merged, min(pair, key=list(source.values).index))
    _drop_outdated(merged, set(objects))
    return merged


def _replaces(setting: dataclasses.Field[Any]) -> bool:
    return setting.metadata.get("replaces") is not None


def _is_set(value: Any) -> bool:
    if isinstance(value, str):
        return value.lower() != "none"
    if isinstance(value, list | tuple):
        return len(value) > 0
    return value is not None


def _drop_outdated(merged: Merged, given: set[str]) -> None:
    _drop(merged, *(key for key, source in merged.origins.items() if given.intersection(source.yields_to.get(key, ()))))


def _drop(merged: Merged, *keys: str) -> None:
    for key in keys:
        merged.values.pop(key, None)
        merged.origins.pop(key, None)
