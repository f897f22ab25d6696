"""A batch of PettingZoo environments, in which each possible agent of each copy has a row."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlkit.envs.batch import Actions, EnvBatch, LastStep, Step, TeamEpisode, gather_ends
from rlkit.envs.infos import ListInfos
from rlkit.envs.masks import KEY
from rlkit.envs.sequential import SequentialBatch
from rlkit.envs.team_inputs import AGENT_ID, GLOBAL_STATE, extended
from rlkit.errors import EnvError

if TYPE_CHECKING:
    from rlkit.envs.team import Team, TeamTally

_REPORT = "report"


class HoldsTeam(gym.Env[Any, Any]):
    """This holds a PettingZoo environment, its `team`, so that `SequentialBatch` can make, seed and close that."""

    team: Any

    @property
    def name(self) -> str:
        return type(self.team.unwrapped).__name__

    def read_state(self) -> Any:
        """Returns the environment's global state."""
        try:
            return self.team.state()
        except NotImplementedError:
            raise EnvError(f"{self.name} has no state(). Define it, or set global_state=false.") from None


def as_users_env(env: gym.Env[Any, Any]) -> Any:
    """Returns the PettingZoo environment within a `HoldsTeam`, and any other environment as it is."""
    return env.team if isinstance(env, HoldsTeam) else env


class AgentSpaces(NamedTuple):
    """One agent's spaces, with the entries that rlkit adds to its observation."""

    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]


def agent_spaces(team: Any, agent_id: bool, global_state: bool = False) -> AgentSpaces:
    """Returns the spaces of each of a team's rows. The arguments are those of `TeamAsEnv`."""
    entries: dict[str, Any] = {AGENT_ID: spaces.Discrete(len(team.possible_agents))} if agent_id else {}
    if global_state:
        entries[GLOBAL_STATE] = getattr(team, "state_space", None) or getattr(team.unwrapped, "state_space", None)
        if not isinstance(entries[GLOBAL_STATE], gym.Space):
            name = type(team.unwrapped).__name__
            raise EnvError(f"{name} has no state_space. Give it one and state(), or set global_state=false.")
    first = team.possible_agents[0]
    observed = extended(team.observation_space(first), entries)
    return AgentSpaces(spaces.Dict(observed) if entries else observed, team.action_space(first))


class _Report(NamedTuple):
    """What a reset or a step brought the rows of one copy, beside their observations. Rows count within the copy."""

    infos: list[dict[str, Any] | None]  # None for an absent agent
    rewards: list[float]
    last_steps: list[LastStep]
    absent: list[int]
    episode: TeamEpisode | None = None  # if it ended; `TeamBatch` fills in its `env`


class TeamAsEnv(HoldsTeam):
    """A team as one environment, so that `SequentialBatch` can seed, reset and rebuild it.

    Its observation is a list of each row's observation and mask, and its info holds a `_Report`. The row of an absent
    agent shows a teammate's observation, so that running statistics see only real ones, and its action is dropped.

    Args:
        team: The PettingZoo environment.
        agent_id: Whether each observation holds the agent's index.
        global_state: Whether each observation holds the environment's `state()`.
        tally: The rewards beneath the user's wrappers, from which returns are then reported.
    """

    def __init__(self, team: Team, agent_id: bool, global_state: bool, tally: TeamTally | None) -> None:
        self.team = team
        self.global_state = global_state
        self._agent_id = agent_id
        self.tally = tally
        self.agent_spaces = agent_spaces(team, agent_id, global_state)
        self._rows = {agent: row for row, agent in enumerate(team.possible_agents)}
        self.observation_space = self.agent_spaces.observation_space
        self.action_space = spaces.Tuple([self.agent_spaces.action_space] * len(self._rows))
        self._shown: list[tuple[Any, Any]] = []
        self._state: Any = None
        self._returns: dict[Any, float] = {}  # of each agent that has acted in this episode
        self._last_infos: dict[Any, dict[str, Any]] = {}
        self._length = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observations, infos = self.team.reset(seed=seed)
        self._returns, self._last_infos, self._length = {}, {}, 0
        if self.tally:
            self.tally.returns.clear()
        self._read_state()
        present = set(self.team.agents)
        row_infos = [infos[agent] if agent in present else None for agent in self._rows]
        return self._show(observations, infos), {_REPORT: _Report(row_infos, [0.0] * len(self._rows), [], [])}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        team = self.team
        actions = {agent: action[self._rows[agent]] for agent in team.agents}
        observations, rewards, terminated, truncated, infos = team.step(dict(actions))
        self._length += 1
        if not all(terminated.values()):  # otherwise nothing reads it, and there may be none
            self._read_state()
        report = _Report([None] * len(self._rows), [0.0] * len(self._rows), [], [])
        for agent, row in self._rows.items():
            if agent in actions or agent in self._returns:
                self._returns[agent] = self._returns.get(agent, 0.0) + rewards.get(agent, 0.0)
            if agent not in actions:
                report.absent.append(row)
                continue
            report.rewards[row], report.infos[row] = rewards[agent], infos.get(agent)
            if terminated[agent] or truncated[agent]:
                last = self._row(agent, observations, infos) if agent in observations else self._shown[row]
                report.last_steps.append(LastStep(row, terminated[agent], *copy.deepcopy(last)))
                report.infos[row] = self._last_infos[agent] = dict(infos.get(agent, {}))
        if team.agents:
            return self._show(observations, infos), 0.0, False, False, {_REPORT: report}
        episode = TeamEpisode(0, self._score(), self._length, list(self._last_infos.values()))
        return None, 0.0, True, False, {_REPORT: report._replace(episode=episode)}

    def close(self) -> None:
        self.team.close()

    def _score(self) -> float:
        """Returns the mean of the task's own returns, over the agents that have acted."""
        own = self.tally.returns if self.tally else {}
        returns = [own.get(agent, np.nan) for agent in self._returns]
        # Without a number for each, the wrappers define the task: they rename its agents, or weigh its objectives.
        return float(np.mean(returns if np.isfinite(returns).all() else list(self._returns.values())))

    def _read_state(self) -> None:
        self._state = self.read_state() if self.global_state else None

    def _row(self, agent: Any, observations: dict[Any, Any], infos: dict[Any, Any]) -> tuple[Any, Any]:
        """Returns an agent's observation, with rlkit's entries, and its mask."""
        entries = {}
        if self._agent_id:
            entries[AGENT_ID] = self._rows[agent]
        if self.global_state:
            entries[GLOBAL_STATE] = self._state
        return extended(observations[agent], entries), infos[agent].get(KEY)

    def _show(self, observations: dict[Any, Any], infos: dict[Any, Any]) -> list[tuple[Any, Any]]:
        present = {agent: self._row(agent, observations, infos) for agent in self.team.agents}
        spares = list(present.values())
        self._shown = [present.get(agent) or spares[row % len(spares)] for agent, row in self._rows.items()]
        return self._shown


class TeamBatch(EnvBatch):
    """A batch with a row for each possible agent of each copy. `num_envs` counts the rows.

    Args:
        copies: A batch of `TeamAsEnv`.
    """

    def __init__(self, copies: SequentialBatch) -> None:
        first: Any = copies.envs[0].unwrapped
        self.copies, self._size = copies, len(first.team.possible_agents)
        self.name, self.num_envs = copies.name, copies.num_envs * self._size
        self.observation_space, self.action_space = first.agent_spaces
        self.envs, self.gives_global_state = copies.envs, first.global_state
        self._masked = False
        if any(len(rows.action_space) != self._size for rows in copies.envs):  # type: ignore[arg-type]
            copies.close()
            raise EnvError(f"{self.name}: its copies have different numbers of possible_agents. Give all the same.")

    @property
    def is_simulator(self) -> bool:
        return self.copies.is_simulator

    def reset(self) -> Step:
        return self._first_step(self.copies.reset())

    def step(self, actions: Actions) -> Step:
        size = self._size
        step = self.copies.step([actions[start : start + size] for start in range(0, self.num_envs, size)])
        reports = self._reports(step)
        last_steps: list[LastStep] = []
        absent: list[int] = []
        episodes = []
        for index, report in enumerate(reports):
            last_steps += [last._replace(row=index * size + last.row) for last in report.last_steps]
            absent += [index * size + row for row in report.absent]
            if report.episode is not None:
                episodes.append(report.episode._replace(env=index))
        ends = None
        if last_steps or absent:
            ends = gather_ends(self.num_envs, last_steps, absent)._replace(team_episodes=episodes)
        observations, masks = self._observations_and_masks(step)
        rewards = [reward for report in reports for reward in report.rewards]
        return Step(observations, rewards, masks, _infos(reports), ends)

    def close(self) -> None:
        self.copies.close()

    def get_state(self) -> dict[str, Any]:
        return self.copies.get_state()

    def rebuild(self, state: dict[str, Any]) -> Step | None:
        step = self.copies.rebuild(state)
        return None if step is None else self._first_step(step)

    def _first_step(self, step: Step) -> Step:
        observations, masks = self._observations_and_masks(step)
        return Step(observations, [0.0] * self.num_envs, masks, _infos(self._reports(step)))

    def _reports(self, step: Step) -> list[_Report]:
        _, reports = step.infos.read(_REPORT, np.arange(self.copies.num_envs))
        return list(reports)

    def _observations_and_masks(self, step: Step) -> tuple[list[Any], tuple[Any, ...] | None]:
        observations, masks = zip(*(row for rows in step.observations for row in rows))
        self._masked = self._masked or any(mask is not None for mask in masks)
        return list(observations), masks if self._masked else None


def _infos(reports: list[_Report]) -> ListInfos:
    return ListInfos([info for report in reports for info in report.infos])
