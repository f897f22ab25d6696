"""A PettingZoo environment, checked and wrapped as a run's settings say. Importing this module imports PettingZoo."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces.utils import is_space_dtype_shape_equiv
from gymnasium.vector.utils import batch_space
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import BaseParallelWrapper, aec_to_parallel

from rlkit.envs.factory import CopyOptions, Traits, Wrapper, statistics_refusals
from rlkit.envs.inspection import max_cycles
from rlkit.envs.masking import MaskFinder
from rlkit.envs.masks import KEY
from rlkit.envs.stacking import FrameStack
from rlkit.envs.team_batch import TeamAsEnv
from rlkit.envs.team_layers import ParallelTally, TeamTally, tally_within
from rlkit.envs.team_spaces import common_spaces
from rlkit.envs.wrapping import Wrapping
from rlkit.errors import EnvError

ByAgent = dict[Any, Any]
_RESULTS = {
    "reset": ("observations", "infos"),
    "step": ("observations", "rewards", "terminations", "truncations", "infos"),
}


def wrap_team(env: Any, options: CopyOptions) -> tuple[TeamAsEnv, Traits]:
    """Returns the team with all its wrappers, and what they show about it.

    Args:
        env: A new copy of a PettingZoo environment whose agents act at the same time.
        options: What is done to it.
    """
    wrapping = options.wrapping
    if isinstance(env, AECEnv):
        env = aec_to_parallel(env)
    cap = options.cap
    if cap and options.cap_is_fallback:
        cap = max(cap, (max_cycles(env) or 0) + 1)  # so that an episode that keeps to its own limit is not cut
    tally: TeamTally | None = tally_within(env)
    if tally is None and (options.wrappers or options.train_wrappers):
        env = tally = ParallelTally(env)
    env = _wrapped(env, options.wrappers)
    team = Team(env, wrapping, cap)
    if options.train_wrappers:
        task, first = team, team.possible_agents[0]
        team = Team(_wrapped(env, options.train_wrappers), wrapping, cap)
        alike = is_space_dtype_shape_equiv(team.observation_space(first), task.observation_space(first))
        if not alike or team.action_space(first) != task.action_space(first):
            raise EnvError(f"train_wrappers change the spaces of {task.name}. Move those that do to wrappers.")
    by_name = {str(agent): agent for agent in team.possible_agents}
    if wrapping.agent_id and by_name.keys() == set(options.agents):
        team.possible_agents = [by_name[name] for name in options.agents]
    traits = Traits(team.frames > 1, tuple(map(str, team.possible_agents)), statistics_refusals(team), cap)
    return TeamAsEnv(team, wrapping.agent_id, options.global_state, tally), traits


def _wrapped(env: Any, wrappers: Sequence[Wrapper]) -> Any:
    remedy = "A PettingZoo environment needs a PettingZoo wrapper, such as SuperSuit's, and takes none of Gymnasium's."
    for wrapper in wrappers:
        try:
            env = wrapper(env)
        except EnvError as error:
            raise EnvError(f"{error} {remedy}") from error
        if not isinstance(env, ParallelEnv):
            raise EnvError(f"A wrapper returned {env!r:.80}, which is no parallel environment. {remedy}")
    return env


class Team(BaseParallelWrapper):
    """A parallel environment with a time limit, action repeat, frame stacking, and each agent's mask in its info.

    `agents` are those that act next. Each agent that acted has a reward and both flags in the result of `step`.

    Args:
        env: A parallel environment whose agents all have the same spaces.
        wrapping: Gives the time limit, the repeats and the frames.
        cap: The calls of `step` after which an episode is truncated.
    """

    def __init__(self, env: Any, wrapping: Wrapping, cap: int | None = None) -> None:
        super().__init__(env)
        self.name = type(env.unwrapped).__name__
        self.metadata = getattr(env, "metadata", {})
        self.agents: list[Any] = []
        self.possible_agents = list(getattr(env, "possible_agents", ()))
        if not self.possible_agents:
            raise EnvError(f"{self.name} has no possible_agents. List there every agent that may ever take part.")
        self._possible = set(self.possible_agents)
        self._frame_space, self._acted = common_spaces(env, self.name)
        self._wrapping = wrapping
        self._cap = cap
        self.frames = wrapping.frame_stack or 1
        self._observed = batch_space(self._frame_space, self.frames) if self.frames > 1 else self._frame_space
        finder = MaskFinder(env, self._frame_space, self._acted)
        self._finder = finder if wrapping.find_masks and finder.has_entry else None
        self._stacks: dict[Any, FrameStack] = {}
        self._steps = 0  # of the environment, in this episode
        self._decisions = 0  # calls of `step`, in this episode

    def observation_space(self, agent: Any) -> Any:
        return self._observed

    def action_space(self, agent: Any) -> Any:
        return self._acted

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        observations, infos = self._checked("reset", self.env.reset(seed=seed, options=options))
        self.agents = list(self.env.agents)
        self._stacks = {}
        self._steps = self._decisions = 0
        if not self.agents:
            raise EnvError(f"{self.name}: reset() left `agents` empty. Put those that act first there.")
        return self._observe("reset", observations, infos, self.agents)

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        acting = dict.fromkeys(self.agents)  # in order, and quick to look up
        actions = {agent: action for agent, action in actions.items() if agent in acting}
        (observations, totals, terminations, truncations, infos), staying = self._repeat(actions)
        self._decisions += 1
        is_cut = self._steps == self._wrapping.max_episode_steps or self._decisions == self._cap
        self.agents = [] if is_cut else list(staying)
        terminated, truncated = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        for agent in acting:
            truncated[agent] = bool(truncations.get(agent)) or (is_cut and agent in staying)
            # An agent that vanishes without a flag has nothing more to earn.
            terminated[agent] = bool(terminations.get(agent)) or not (truncated[agent] or agent in staying)
        needed = [agent for agent in terminated if not terminated[agent]]
        observations = {agent: observation for agent, observation in observations.items() if agent in terminated}
        observations, infos = self._observe("step", observations, infos, needed)
        return observations, totals, terminated, truncated, infos

    def _repeat(self, actions: ByAgent) -> tuple[tuple[ByAgent, ...], ByAgent]:
        """Repeats the actions until the team changes or time is up.

        Returns:
            The last step's result with the rewards of all steps summed, and the agents that stay as the keys of a dict.
        """
        repeats = self._wrapping.action_repeat
        totals = dict.fromkeys(self.agents, 0.0)
        for _ in range(repeats):
            result = self.env.step(copy.deepcopy(actions) if repeats > 1 else actions)
            observations, rewards, terminations, truncations, infos = self._checked("step", result)
            self._steps += 1
            for agent, reward in rewards.items():
                totals[agent] = totals.get(agent, 0.0) + self._number(agent, reward)
            staying = {each: None for each in self.env.agents if not (terminations.get(each) or truncations.get(each))}
            if self._steps == self._wrapping.max_episode_steps or staying.keys() != set(self.agents):
                break
        return (observations, totals, terminations, truncations, infos), staying

    def _observe(
        self, method: str, observations: ByAgent, infos: ByAgent, needed: list[Any]
    ) -> tuple[ByAgent, ByAgent]:
        """Returns the stacked observations, and the infos with masks. Each `needed` agent must have an observation."""
        for agent in needed:
            if agent not in self._possible:
                raise EnvError(f"{self.name}: {method}() brought in {agent!r}. Add it to possible_agents.")
            if agent not in observations:
                raise EnvError(
                    f"{self.name}: {method}() gave no observation for {agent!r}. Give one for each agent that acts "
                    "next, and for each that was truncated, whose value is bootstrapped from it."
                )
        infos, acting = dict(infos), set(self.agents)
        for agent, observation in observations.items():
            if not isinstance(info := infos.setdefault(agent, {}), Mapping):
                raise EnvError(f"{self.name}: {method}() must give each agent a dict as its info, not {info!r:.80}.")
            if self._finder and KEY not in info:
                mask = self._finder.find(observation, None, ended=agent not in acting)
                infos[agent] = info if mask is None else {**info, KEY: mask}
        if self.frames > 1:
            for agent in observations.keys() - self._stacks.keys():
                self._stacks[agent] = FrameStack(self.name, self._frame_space, self.frames)
            observations = {agent: self._stacks[agent].push(frame) for agent, frame in observations.items()}
            self._stacks = {agent: self._stacks[agent] for agent in self.agents}  # one that returns starts afresh
        return observations, infos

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
