"""The spaces that all agents of a team share. Importing this module imports PettingZoo."""

from __future__ import annotations

from typing import Any

from gymnasium import spaces
from pettingzoo import AECEnv
from pettingzoo.utils import wrappers

from rlkit.errors import EnvError

# For each kind of space, PettingZoo's wrapper that pads it, and SuperSuit's for the versions that lack that.
_PADDING = {
    "observation_space": ("PadObservationsParallelV1", "supersuit:pad_observations_v0"),
    "action_space": ("PadActionSpaceParallelV1", "supersuit:pad_action_space_v0"),
}


def common_spaces(env: Any, name: str) -> tuple[spaces.Space[Any], spaces.Space[Any]]:
    """Returns the observation and the action space of every agent, or says how to make them the same.

    Args:
        env: A parallel or a turn-based environment.
        name: What errors call it.
    """
    agents = list(env.possible_agents)
    by_method = {method: [getattr(env, method)(agent) for agent in agents] for method in _PADDING}
    unequal = {method: found for method, found in by_method.items() if any(space != found[0] for space in found)}
    if unequal:
        method, found = next(iter(unequal.items()))
        other = next(index for index, space in enumerate(found) if space != found[0])
        raise EnvError(
            f"{name}: all agents share one policy, so they need one {method}, but {agents[0]!r} has {found[0]} and "
            f"{agents[other]!r} has {found[other]}. {_padding_advice(unequal, isinstance(env, AECEnv))}"
        )
    return by_method["observation_space"][0], by_method["action_space"][0]


def _padding_advice(unequal: dict[str, list[Any]], takes_turns: bool) -> str:
    if takes_turns or not all(map(_wrappers_can_pad, unequal.values())):
        return (
            "No ready-made wrapper pads these. In the environment, give every agent the largest space, and fill up "
            "each array with zeros. Zeros in its action_mask keep an agent from the actions that it lacks."
        )
    pairs = [_PADDING[method] for method in unequal]
    names = [f"{wrappers.__name__}:{own}" if hasattr(wrappers, own) else other for own, other in pairs]
    return f"Pad them with --wrappers {' '.join(names)}"


def _wrappers_can_pad(found: list[Any]) -> bool:
    if all(isinstance(space, spaces.Box) for space in found):
        return len({(len(space.shape), space.dtype) for space in found}) == 1
    return all(isinstance(space, spaces.Discrete) for space in found)
