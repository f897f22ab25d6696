"""The environment that a dataset was recorded on. Another one with equal spaces would take its rows without a fault."""

from __future__ import annotations

import dataclasses
import inspect
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec, parse_env_id

from rlkit.envs.registry import load_creator, registered_spec
from rlkit.envs.source import EnvSource
from rlkit.errors import SpaceError
from rlkit.system.secrets import without_secrets

# These wrappers leave every step's meaning as it is, or else show in the shapes of the arrays.
_NEUTRAL = (
    "AtariPreprocessing", "Autoreset", "ClipAction", "DataCollector", "DtypeObservation", "FilterObservation",
    "FlattenObservation", "FrameStackObservation", "GrayscaleObservation", "HumanRendering", "OrderEnforcing",
    "PassiveEnvChecker", "RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "ReshapeObservation",
    "ResizeObservation", "TimeLimit",
)  # fmt: skip
_NOT_OF_THE_TASK = ("render", "width", "height", "camera", "max_episode_steps", "disable_env_checker")  # prefixes


@dataclass(frozen=True)
class Origin:
    """An origin is a registered environment, as plain data. Nothing that it names is ever imported or called.

    Attributes:
        name: The id without its version. That of an Atari game is `ALE/` and the ROM's name.
        kwargs: Its keyword arguments.
        wrapping: The names of the wrappers that change what a step means, and any repeat of actions.
    """

    name: str
    kwargs: dict[str, Any]
    wrapping: list[str]

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and isinstance(self.kwargs, dict) and isinstance(self.wrapping, list)):
            raise ValueError("its record of the environment is damaged")

    @classmethod
    def of_spec(cls, spec: EnvSpec) -> Origin:
        """Returns the origin that Gymnasium's description of an environment gives."""
        wrappers = [wrapper.name for wrapper in spec.additional_wrappers]
        if str(spec.entry_point).startswith("ale_py") and "game" in spec.kwargs:
            skips = spec.kwargs.get("frameskip") != 1 or "AtariPreprocessing" in wrappers
            return cls(f"ALE/{spec.kwargs['game']}", {}, _meaningful(wrappers) + ([] if skips else ["frameskip=1"]))
        namespace, name, _ = parse_env_id(spec.id)
        return cls(f"{namespace}/{name}" if namespace else name, _of_the_task(spec.kwargs), _meaningful(wrappers))

    @classmethod
    def of_source(cls, source: EnvSource) -> Origin | None:
        """Returns the origin of what is recorded on `source`, or None if no registered id names it."""
        if (spec := spec_of(source)) is None:
            return None
        origin, wrapping = cls.of_spec(spec), source.wrapping
        if source.atari:
            return dataclasses.replace(origin, wrapping=[])
        wrappers = _meaningful(text.partition("(")[0].rpartition(":")[2].strip() for text in wrapping.wrappers)
        repeat = [f"action_repeat={wrapping.action_repeat}"] if wrapping.action_repeat > 1 else []
        return dataclasses.replace(origin, wrapping=origin.wrapping + repeat + wrappers)

    def check(self, dataset: str, source: EnvSource) -> None:
        """Refuses to learn from the `dataset` with this origin on a `source` that an id shows to be another task."""
        own, spec = Origin.of_source(source), spec_of(source)
        if own is None or spec is None:
            return
        if own.name != self.name:
            raise _another(dataset, f"on {self.name}, and this is {own.name}", "Name that environment")
        if own.wrapping != self.wrapping:
            theirs, ours = (", ".join(map(str, each.wrapping)) or "no wrappers" for each in (self, own))
            raise _another(dataset, f"with {theirs}, and this run has {ours}", "Wrap the environment in that way")
        parameters = inspect.signature(load_creator(spec)).parameters.values()
        defaults = _of_the_task({each.name: each.default for each in parameters if each.default is not each.empty})
        recorded, given = defaults | self.kwargs, defaults | own.kwargs
        if changed := sorted(key for key in recorded.keys() & given.keys() if recorded[key] != given[key]):
            theirs, ours = (", ".join(f"{key}={each[key]!r:.80}" for key in changed) for each in (recorded, given))
            raise _another(dataset, f"with {theirs}, and this run has {ours}", "Give those as env_kwargs")


def spec_of(source: EnvSource) -> EnvSpec | None:
    """Returns the registered spec that a source names, with the run's keyword arguments and time limit."""
    if source.id is None or source.is_callable or (spec := registered_spec(source.id.rpartition(":")[2])) is None:
        return None
    kwargs = spec.kwargs | source.describe()["wrapping"]["kwargs"]
    limit = kwargs.pop("max_episode_steps", source.wrapping.max_episode_steps or spec.max_episode_steps)
    return dataclasses.replace(spec, kwargs=kwargs, max_episode_steps=limit)


def _meaningful(wrappers: Iterable[str]) -> list[str]:
    return [name for name in wrappers if name not in _NEUTRAL]


def _of_the_task(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the arguments that shape the task, as JSON holds them. Other objects are known only by their type."""
    kept = {key: value for key, value in kwargs.items() if not key.startswith(_NOT_OF_THE_TASK)}
    return json.loads(json.dumps(without_secrets(kept), skipkeys=True, default=_plain))


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else type(value).__name__


def _another(dataset: str, difference: str, remedy: str) -> SpaceError:
    return SpaceError(
        f"The dataset {dataset} was recorded {difference}. {remedy}. To learn from it all the same, give the "
        "environment as a callable or as module:factory."
    )
