"""A PettingZoo environment, checked and wrapped as a run's settings say. Importing this module imports PettingZoo."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces.utils import is_space_dtype_shape_equiv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import BaseParallelWrapper, aec_to_parallel

from rlkit.envs.masking import MaskFinder
from rlkit.envs.masks import KEY
from rlkit.envs.rewards import RewardTally, RewardWatch
from rlkit.envs.stacking import checked_copy
from rlkit.envs.wrapping import Wrapping
from rlkit.errors import EnvError

ByAgent = dict[Any, Any]
Wrappers = Sequence[Callable[[Any], Any]]
_RESULTS = {
    "reset": ("observations", "infos"),
    "step": ("observations", "rewards", "terminations", "truncations", "infos"),
}


def wrap_team(
    env: Any, wrapping: Wrapping, wrappers: Wrappers, train_wrappers: Wrappers | None, cap: int | None
) -> tuple[Team, RewardTally | None]:
    """The wrapped environment, and a tally of its rewards beneath any `train_wrappers`, which only training has."""
    env = _as_parallel(env)
    watched = RewardTally(env) if wrappers and train_wrappers is not None else None
    env = _wrapped(env, wrappers)
    if watched:
        RewardWatch(env, watched, ", ".join(wrapping.wrappers))
    team = Team(env, wrapping, cap)
    if not train_wrappers:
        return team, None
    tally, first = RewardTally(env), team.possible_agents[0]
    shaped = Team(_wrapped(env, train_wrappers), wrapping, cap)
    alike = is_space_dtype_shape_equiv(shaped.observation_space(first), team.observation_space(first))
    if not alike or shaped.action_space(first) != team.action_space(first):
        raise EnvError(f"train_wrappers change the spaces of {team.name}. Move those that do to wrappers.")
    return shaped, tally


def _wrapped(env: Any, wrappers: Wrappers) -> Any:
    remedy = "A PettingZoo environment needs a PettingZoo wrapper, such as SuperSuit's, and takes none of Gymnasium's."
    for wrapper in wrappers:
        try:
            env = wrapper(env)
        except EnvError as error:
            raise EnvError(f"{error} {remedy}") from error
        if not isinstance(env, ParallelEnv):
            raise EnvError(f"A wrapper returned {env!r:.80}, which is no parallel environment. {remedy}")
    return env


def _as_parallel(env: Any) -> Any:
    """The environment with PettingZoo's parallel interface. One in which agents take turns is refused."""
    if not isinstance(env, AECEnv):
        return env
    if not getattr(env, "metadata", {}).get("is_parallelizable"):
        raise EnvError(
            f"{type(env.unwrapped).__name__} is turn-based, and rlkit needs agents that act at the same time. Pass its "
            "parallel_env if it has one, or set metadata['is_parallelizable'] if it changes only once in each cycle. "
            "Otherwise wrap it as a Gymnasium environment in which your own code plays the other agents."
        )
    return aec_to_parallel(env)


class Team(BaseParallelWrapper):
    """A parallel environment with a time limit, action repeat, frame stacking, and each agent's mask in its info.

    `agents` are those that act next. Each agent that acted has a reward and both flags in the result of `step`.
    `cap` truncates an episode after so many calls of `step`.
    """

    def __init__(self, env: Any, wrapping: Wrapping, cap: int | None = None) -> None:
        super().__init__(env)
        self.name = type(env.unwrapped).__name__
        self.metadata = getattr(env, "metadata", {})
        self.agents: list[Any] = []
        self.possible_agents = list(getattr(env, "possible_agents", ()))
        if not self.possible_agents:
            raise EnvError(f"{self.name} has no possible_agents. List there every agent that may ever take part.")
        self._frame_space = self._common_space("observation_space", "pad_observations_v0")
        self._acted = self._common_space("action_space", "pad_action_space_v0")
        self._wrapping, self._cap, self._depth = wrapping, cap, wrapping.frame_stack or 1
        self._observed = batch_space(self._frame_space, self._depth) if self._depth > 1 else self._frame_space
        self._entry = MaskFinder(env, self._frame_space, self._acted).entry if wrapping.find_masks else None
        self._frames: dict[Any, deque[Any]] = {}
        self._steps = self._decisions = 0

    def observation_space(self, agent: Any) -> Any:
        return self._observed

    def action_space(self, agent: Any) -> Any:
        return self._acted

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        observations, infos = self._checked("reset", self.env.reset(seed=seed, options=options))
        self.agents, self._frames, self._steps, self._decisions = list(self.env.agents), {}, 0, 0
        if not self.agents:
            raise EnvError(f"{self.name}: reset() left `agents` empty. Put those that act first there.")
        return self._shown("reset", observations, infos, self.agents)

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        acting, repeats = self.agents, self._wrapping.action_repeat
        actions = {agent: action for agent, action in actions.items() if agent in acting}
        totals = dict.fromkeys(acting, 0.0)
        for _ in range(repeats):
            result = self.env.step(copy.deepcopy(actions) if repeats > 1 else actions)
            observations, rewards, terminations, truncations, infos = self._checked("step", result)
            self._steps += 1
            for agent, reward in rewards.items():
                totals[agent] = totals.get(agent, 0.0) + self._number(agent, reward)
            staying = [a for a in self.env.agents if not (terminations.get(a) or truncations.get(a))]
            if self._steps == self._wrapping.max_episode_steps or set(staying) != set(acting):
                break
        self._decisions += 1
        is_cut = self._steps == self._wrapping.max_episode_steps or self._decisions == self._cap
        self.agents = [] if is_cut else staying
        terminated, truncated = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        for agent in acting:
            truncated[agent] = bool(truncations.get(agent)) or (is_cut and agent in staying)
            # An agent that vanishes without a flag has nothing more to earn.
            terminated[agent] = bool(terminations.get(agent)) or not (truncated[agent] or agent in staying)
        needed = [agent for agent in terminated if not terminated[agent]]
        observations = {agent: observation for agent, observation in observations.items() if agent in terminated}
        observations, infos = self._shown("step", observations, infos, needed)
        return observations, totals, terminated, truncated, infos

    def _shown(self, method: str, observations: ByAgent, infos: ByAgent, needed: list[Any]) -> tuple[ByAgent, ByAgent]:
        """The observations, stacked, and the infos with their masks."""
        for agent in needed:
            if agent not in self.possible_agents:
                raise EnvError(f"{self.name}: {method}() brought in {agent!r}. Add it to possible_agents.")
            if agent not in observations:
                raise EnvError(
                    f"{self.name}: {method}() gave no observation for {agent!r}. Give one for each agent that acts "
                    "next, and for each that was truncated, whose value is bootstrapped from it."
                )
        infos = dict(infos)
        for agent, observation in observations.items():
            if not isinstance(info := infos.setdefault(agent, {}), Mapping):
                raise EnvError(f"{self.name}: {method}() must give each agent a dict as its info, not {info!r:.80}.")
            if self._entry and KEY not in info and (mask := self._entry.read(observation)) is not None:
                infos[agent] = {**info, KEY: mask}
        if self._depth > 1:
            observations = {agent: self._stacked(agent, observation) for agent, observation in observations.items()}
            self._frames = {agent: self._frames[agent] for agent in self.agents}
        return observations, infos

    def _stacked(self, agent: Any, observation: Any) -> Any:
        frame = checked_copy(self.name, self._frame_space, observation)
        frames = self._frames.setdefault(agent, deque([frame] * self._depth, self._depth))
        frames.append(frame)
        stack: Any = create_empty_array(self._frame_space, self._depth)
        return concatenate(self._frame_space, frames, stack)

    def _common_space(self, method: str, padding: str) -> Any:
        first, *others = self.possible_agents
        space_of = getattr(self.env, method)
        for other in others:
            if space_of(other) != space_of(first):
                raise EnvError(
                    f"{self.name}: all agents share one policy, so they need one {method}, but {first!r} has "
                    f"{space_of(first)} and {other!r} has {space_of(other)}. Pad them to one space, as the wrapper "
                    f"supersuit:{padding} does."
                )
        return space_of(first)

    def _checked(self, method: str, result: Any) -> Any:
        names = _RESULTS[method]
        if isinstance(result, tuple) and len(result) == len(names) and all(isinstance(x, Mapping) for x in result):
            return result
        raise EnvError(
            f"{self.name}: {method}() must return ({', '.join(names)}), each a dict by agent, but returned "
            f"{result!r:.80}. Update it to PettingZoo's parallel interface."
        )

    def _number(self, agent: Any, reward: Any) -> float:
        try:
            return float(np.asarray(reward).item())
        except (TypeError, ValueError):
            raise EnvError(
                f"{self.name}: step() must give {agent!r} one number as its reward, but gave {reward!r:.80}. Fix it."
            ) from None
