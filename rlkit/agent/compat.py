"""The earlier base classes and names, for agents that were written against them."""

from __future__ import annotations

from abc import ABCMeta
from typing import Any

from rlkit.agent.agent import Agent
from rlkit.agent.settings import EpochSettings, OffPolicySettings, OnPolicySettings
from rlkit.config.shadowing import builtin as builtin
from rlkit.config.shadowing import later as later
from rlkit.learner.targets import PeriodicCopy, Polyak

Hard, Soft = PeriodicCopy, Polyak


class _Family(Agent, metaclass=ABCMeta):
    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        """An agent that extends `Agent` directly, as rlkit's own do, counts as one of the family of its settings."""
        if cls.__module__ == __name__ and Agent in other.__mro__ and _Family not in other.__mro__:
            return issubclass(other.Settings, cls.Settings)  # type: ignore[attr-defined]
        return NotImplemented


class OffPolicyAgent(_Family):
    """An `Agent` whose Plan defaults to `Replay.from_settings`, and to the target update of its `sync_rule()`."""

    Settings = _family = OffPolicySettings


class OnPolicyAgent(_Family):
    """An `Agent` whose Plan defaults to `Rollouts`, or with `learns_in_workers` to `AsyncGradients`."""

    Settings = _family = OnPolicySettings


class EpochAgent(OnPolicyAgent):
    """An `Agent` whose Plan defaults to `Epochs`, and to its method `estimate`."""

    Settings = _family = EpochSettings


class Alias:
    """An attribute's earlier name, which subclasses may read and assign."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, agent: Any, owner: type | None = None) -> Any:
        return self if agent is None else getattr(agent, self._name)

    def __set__(self, agent: Any, value: Any) -> None:
        setattr(agent, self._name, value)


def temperature_network(agent: Any, inputs: Any, training: bool = False) -> dict[str, Any]:
    """SAC's `temperature`, from when that was a network: the log temperature [B, 1] for a batch of actions."""
    return {"log": 0 * inputs["action"][:, :1] + agent.variables["temperature/log/value"]}
