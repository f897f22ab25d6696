"""Looks beneath a PettingZoo environment's wrappers for the task's own rewards."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

from pettingzoo import AECEnv
from pettingzoo.utils import BaseParallelWrapper, BaseWrapper

from rlkit.envs.inspection import is_team
from rlkit.envs.rewards import as_number


class TeamTally:
    """A tally sums each agent's rewards in `returns`.

    It is a wrapper of its own, since SuperSuit's wrappers take a converted environment apart and step what is inside.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)  # type: ignore[call-arg]
        self.returns: dict[Any, float] = {}

    def add(self, rewards: Mapping[Any, Any]) -> None:
        for agent, reward in rewards.items():
            self.returns[agent] = self.returns.get(agent, 0.0) + as_number(reward)


class ParallelTally(TeamTally, BaseParallelWrapper):
    """This is the tally of a parallel environment."""

    def step(self, actions: dict[Any, Any]) -> Any:
        result = self.env.step(actions)
        if isinstance(result, tuple) and len(result) > 1 and isinstance(result[1], Mapping):  # or `Team` refuses it
            self.add(result[1])
        return result


class TurnTally(TeamTally, BaseWrapper):
    """This is the tally of an environment in which agents are stepped in turn."""

    def step(self, action: Any) -> None:
        self.env.step(action)
        if action is not None:  # which only removes an agent that has ended
            self.add(self.env.rewards)


def tally_within(env: Any) -> TeamTally | None:
    """Returns the environment's tally, or puts one beneath its reward wrappers. Without either, it returns None.

    PettingZoo has no class for reward wrappers, so they are those with "reward" in their class's name.
    """
    layers = _layers(env)
    if tallies := [layer for layer in layers if isinstance(layer, TeamTally)]:  # as in what `policy.make_env` made
        return tallies[-1]
    for wrapper, inner in reversed(list(itertools.pairwise(layers))):
        if "reward" in type(wrapper).__name__.lower():
            tally = TurnTally(inner) if isinstance(inner, AECEnv) else ParallelTally(inner)
            setattr(wrapper, _inner_name(wrapper), tally)
            return tally
    return None


def _layers(env: Any) -> list[Any]:
    """Returns the wrappers and converters, outermost first, and then the environment itself."""
    found = [env]
    while is_team(inner := vars(found[-1]).get(_inner_name(found[-1]))):
        found.append(inner)
    return found


def _inner_name(wrapper: Any) -> str:
    return "aec_env" if "aec_env" in vars(wrapper) else "env"
