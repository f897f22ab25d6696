"""A tiny PettingZoo task with known answers. Name it as `rlkit.envs.team_probes:Shifts`."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

# When each agent is present: from one time up to another, and how that stay ends.
STAYS = {
    "early": [(0, 2, "terminated"), (4, 6, "terminated")],
    "steady": [(0, 6, "truncated")],
    "late": [(1, 4, "truncated")],
}


class Shifts(ParallelEnv):
    """Three agents that join, leave and come back as `STAYS` says, which exposes faults of ordering.

    An observation is (episode, agent, time), where the episode is a random number and agents count from 0. Agent i
    earns i + 1 at each step, so the agents' returns are 4, 12 and 9. At time t, its mask forbids the action
    (i + t) mod 3. With `continuous`, the action is one number in [-1, 1]. `state()` is (episode, time).
    """

    def __init__(self, continuous: bool = False, render_mode: str | None = None) -> None:
        self.metadata, self.render_mode = {"name": "shifts", "render_modes": ["rgb_array"]}, render_mode
        self.possible_agents = list(STAYS)
        self.state_space = spaces.Box(0, np.inf, (2,), np.float32)
        self._observed = spaces.Box(0, np.inf, (3,), np.float32)
        self._acted = spaces.Box(-1, 1, (1,), np.float32) if continuous else spaces.Discrete(3)
        self._rng, self.episode, self.time = np.random.default_rng(), 0, 0

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self._observed

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self._acted

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        self.episode, self.time = int(self._rng.integers(2**20)), 0
        self.agents = self._present()
        return self._observe(self.agents)

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        if set(actions) != set(self.agents) or not all(map(self._is_legal, actions, actions.values())):
            raise ValueError(f"At time {self.time}, {self.agents} must take legal actions, but received {actions}.")
        self.time += 1
        self.agents = self._present()
        shown = [agent for agent in STAYS if agent in actions or agent in self.agents]
        endings = {agent: [kind for _, end, kind in STAYS[agent] if end == self.time] for agent in shown}
        rewards = {agent: self.possible_agents.index(agent) + 1.0 if agent in actions else 0.0 for agent in shown}
        flags = [{agent: kind in endings[agent] for agent in shown} for kind in ("terminated", "truncated")]
        observations, infos = self._observe(shown)
        return observations, rewards, *flags, infos

    def state(self) -> np.ndarray:
        return np.array([self.episode, self.time], np.float32)

    def render(self) -> np.ndarray:
        """A white stripe for each agent that is present."""
        stripes = np.array([255 * (agent in self.agents) for agent in STAYS], np.uint8)
        return np.tile(stripes.repeat(16)[:, None, None], (1, 48, 3))

    def _present(self) -> list[str]:
        return [agent for agent, stays in STAYS.items() if any(start <= self.time < end for start, end, _ in stays)]

    def _mask(self, agent: str) -> np.ndarray:
        return (np.arange(3) != (self.possible_agents.index(agent) + self.time) % 3).astype(np.int8)

    def _is_legal(self, agent: str, action: Any) -> bool:
        return action in self._acted and (isinstance(self._acted, spaces.Box) or bool(self._mask(agent)[action]))

    def _observe(self, agents: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
        rows = {a: np.array([self.episode, self.possible_agents.index(a), self.time], np.float32) for a in agents}
        return rows, {agent: {"action_mask": self._mask(agent), "time": self.time} for agent in agents}
