"""PettingZoo's environments as games, turn-based or simultaneous. Importing this module imports PettingZoo."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space
from pettingzoo import AECEnv
from pettingzoo.utils import BaseWrapper, wrappers

from rlkit.envs.factory import CopyOptions, Traits, Wrapper, statistics_refusals
from rlkit.envs.game_batch import Ending, Game
from rlkit.envs.masking import MaskFinder
from rlkit.envs.masks import KEY
from rlkit.envs.stacking import FrameStack
from rlkit.envs.team import Team, wrap_team
from rlkit.envs.team_layers import TeamTally, TurnTally, tally_within
from rlkit.envs.team_spaces import common_spaces
from rlkit.envs.wrapping import Wrapping
from rlkit.errors import EnvError

MOST_MOVES = 10_000  # of all players, after which a turn-based game is truncated unless `max_episode_steps` says


def wrap_pettingzoo(env: Any, options: CopyOptions) -> tuple[Any, Traits]:
    """Returns a new copy of a PettingZoo environment as a team or as a game, and what that shows about it."""
    wrapping = options.wrapping
    if wrapping.previous_action_reward or wrapping.shrink_frames > 1:
        setting = "previous_action_reward" if wrapping.previous_action_reward else "shrink_frames"
        raise EnvError(f"{setting} is not available for PettingZoo environments. Leave it out.")
    if isinstance(env, AECEnv) and not getattr(env, "metadata", {}).get("is_parallelizable"):
        return _wrap_turns(env, options)
    as_team, traits = wrap_team(env, options)
    if not wrapping.competitive:
        return as_team, traits
    game = SimultaneousGame(as_team.team, wrapping, options.global_state, as_team.tally)
    return game, traits._replace(game="simultaneous")


def _wrap_turns(env: Any, options: CopyOptions) -> tuple[TurnGame, Traits]:
    wrapping, name = options.wrapping, type(env.unwrapped).__name__
    if wrapping.action_repeat > 1:
        raise EnvError(f"{name} is turn-based, so a move cannot be repeated. Leave action_repeat out.")
    if not getattr(env, "possible_agents", ()):
        raise EnvError(f"{name} has no possible_agents. List there every player that may ever take part.")
    tally: TeamTally | None = tally_within(env)
    if tally is None and (options.wrappers or options.train_wrappers):
        env = tally = TurnTally(env)
    for wrapper in (*options.wrappers, *options.train_wrappers):
        env = _wrapped(env, wrapper)
    common_spaces(env, name)
    if (frames := wrapping.frame_stack or 1) > 1:
        env = StackedTurns(env, frames)
    game = TurnGame(env, options, tally)
    agents = tuple(map(str, game.players))
    return game, Traits(frames > 1, agents, statistics_refusals(env), options.cap, "turn_based")


def _wrapped(env: Any, wrapper: Wrapper) -> Any:
    if not isinstance(wrapped := wrapper(env), AECEnv):
        raise EnvError(
            f"A wrapper returned {wrapped!r:.80}. A turn-based game needs a wrapper for PettingZoo's AEC API."
        )
    return wrapped


class _TalliedGame(Game):
    """This game may have a `tally` of the rewards beneath the user's wrappers."""

    def __init__(self, team: Any, wrapping: Wrapping, global_state: bool, tally: TeamTally | None) -> None:
        super().__init__(team, wrapping, global_state)
        self._tally, self._seats = tally, {agent: seat for seat, agent in enumerate(self.players)}

    def task_returns(self) -> list[float]:
        return [self._tally.returns.get(agent, 0.0) for agent in self.players] if self._tally else self.returns

    def _clear_tally(self) -> None:
        if self._tally:
            self._tally.returns.clear()

    def _add(self, rewards: Mapping[Any, Any]) -> None:
        for agent, reward in rewards.items():
            try:
                self.returns[self._seats[agent]] += (
                    reward if type(reward) in (int, float) else np.asarray(reward).item()
                )
            except (KeyError, TypeError, ValueError):
                raise EnvError(
                    f"{self.name}: rewards must have one number for each of possible_agents, but {agent!r} has "
                    f"{reward!r:.80}. Fix it."
                ) from None


class TurnGame(_TalliedGame):
    """This is a game with PettingZoo's AEC interface, in which one player moves at a time."""

    def __init__(self, env: Any, options: CopyOptions, tally: TeamTally | None) -> None:
        wrapping, first = options.wrapping, env.possible_agents[0]
        super().__init__(env, wrapping, options.global_state, tally)
        self._env = _without_checks(env, obeys_masks=wrapping.find_masks)
        self._most_moves = wrapping.max_episode_steps or MOST_MOVES
        self._cap = options.cap  # on the moves of each seat
        observed = env.frame_space if isinstance(env, StackedTurns) else env.observation_space(first)
        self._has_entry = wrapping.find_masks and MaskFinder(env, observed, self.action_space).entry is not None
        self._is_stacked = isinstance(env, StackedTurns)
        self._moves: list[int] = []  # that each seat has made

    def begin(self, seed: int | None) -> None:
        self.team.reset(seed=seed)  # with its checks, which refuse to render or observe before that
        self._moves = [0] * len(self.players)
        self._clear_tally()

    def move(self, action: Any) -> None:
        env = self._env
        self._moves[self._seats[env.agent_selection]] += 1
        env.step(action)
        self._add(env.rewards)

    def mover(self) -> int | None:
        env = self._env
        for _ in range(len(self.players) + 1):
            if not env.agents:
                return None
            agent = env.agent_selection
            if agent not in self._seats:
                break
            if not (env.terminations[agent] or env.truncations[agent]):
                return self._seats[agent]
            env.step(None)  # which removes a player that is out
        raise EnvError(
            f"{self.name}: agent_selection stays at {agent!r:.80}, who cannot move. Select one of possible_agents, "
            "and for a player that has ended, call _was_dead_step in step()."
        )

    def look(self, seat: int) -> tuple[Any, Any]:
        observation, mask = self._env.observe(self.players[seat]), self.info(seat).get(KEY)
        if mask is None and self._has_entry and isinstance(observation, Mapping) and KEY in observation:
            mask = observation[KEY][-1] if self._is_stacked else observation[KEY]
        return observation, mask

    def info(self, seat: int) -> dict[str, Any]:
        return self._env.infos.get(self.players[seat]) or {}

    def ending(self, seat: int) -> Ending | None:
        env, agent = self._env, self.players[seat]
        if env.terminations.get(agent):
            return "terminated"
        if env.truncations.get(agent):
            return "truncated"
        if self._moves[seat] and agent not in env.agents:
            return "terminated"
        is_capped = self._moves[seat] == self._cap and env.agent_selection == agent
        return "truncated" if is_capped or sum(self._moves) >= self._most_moves else None


def _without_checks(env: Any, obeys_masks: bool) -> Any:
    """Takes off PettingZoo's wrappers that only check what rlkit does anyway, and cost more than most games do."""
    checks: tuple[type, ...] = (wrappers.OrderEnforcingWrapper, wrappers.AssertOutOfBoundsWrapper)
    if obeys_masks:
        checks += (wrappers.TerminateIllegalWrapper,)
    while type(env) in checks:
        env = env.env
    return env


class StackedTurns(BaseWrapper):
    """A wrapper that gives each player its observations at its latest `count` turns, with the newest last."""

    def __init__(self, env: Any, count: int) -> None:
        super().__init__(env)
        self.frame_space, self._count = env.observation_space(env.possible_agents[0]), count
        self._space = batch_space(self.frame_space, count)
        self._stacks: dict[Any, FrameStack] = {}
        self._latest: dict[Any, Any] = {}

    def observation_space(self, agent: Any) -> Any:
        return self._space

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self.env.reset(seed=seed, options=options)
        self._stacks, self._latest = {}, {}
        self._push(self.env.agent_selection)

    def step(self, action: Any) -> None:
        self.env.step(action)
        if self.env.agents:
            self._push(self.env.agent_selection)

    def observe(self, agent: Any) -> Any:
        if agent not in self._latest:
            self._push(agent)
        return self._latest[agent]

    def _push(self, agent: Any) -> None:
        if agent not in self._stacks:
            self._stacks[agent] = FrameStack(type(self.env.unwrapped).__name__, self.frame_space, self._count)
        self._latest[agent] = self._stacks[agent].push(self.env.observe(agent))


class SimultaneousGame(_TalliedGame):
    """In this game the players of a parallel environment choose in turn, and none sees another's choice."""

    def __init__(self, team: Team, wrapping: Wrapping, global_state: bool, tally: TeamTally | None) -> None:
        super().__init__(team, wrapping, global_state, tally)
        self._observations: dict[Any, Any] = {}
        self._infos: dict[Any, Any] = {}
        self._chosen: dict[Any, Any] = {}
        self._endings: dict[Any, Ending] = {}

    def begin(self, seed: int | None) -> None:
        self._observations, self._infos = self.team.reset(seed=seed)
        self._chosen, self._endings = {}, {}
        self._clear_tally()

    def move(self, action: Any) -> None:
        acting = self.team.agents
        self._chosen[acting[len(self._chosen)]] = action
        if len(self._chosen) == len(acting):
            self._observations, rewards, terminated, truncated, self._infos = self.team.step(self._chosen)
            self._chosen = {}
            self._add(rewards)
            self._endings |= {agent: "truncated" for agent, flag in truncated.items() if flag}
            self._endings |= {agent: "terminated" for agent, flag in terminated.items() if flag}

    def mover(self) -> int | None:
        return self._seats[self.team.agents[len(self._chosen)]] if self.team.agents else None

    def look(self, seat: int) -> tuple[Any, Any]:
        return self._observations[self.players[seat]], self.info(seat).get(KEY)

    def info(self, seat: int) -> dict[str, Any]:
        return self._infos.get(self.players[seat]) or {}

    def ending(self, seat: int) -> Ending | None:
        return self._endings.get(self.players[seat])
