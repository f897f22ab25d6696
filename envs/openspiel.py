"""OpenSpiel's games (Lanctot et al., 2019) with PettingZoo's AEC interface, for `openspiel:NAME`."""

from __future__ import annotations

import random
from typing import Any

import numpy as np
import pyspiel
from gymnasium import spaces
from pettingzoo import AECEnv

from rlkit.envs.masks import KEY
from rlkit.errors import EnvError, suggest


class OpenSpielGame(AECEnv):
    """This is one of OpenSpiel's games, with the players `player_0`, `player_1` and so on.

    As in PettingZoo's own games, an observation has the entries `observation` and `action_mask`. The first is the
    information-state tensor if the game has hidden information and such a tensor, and otherwise the observation tensor.

    Args:
        name: The game's name, such as `leduc_poker` or `leduc_poker(players=3)`.
        render_mode: With "ansi", `render` gives what the mover knows, as text.
        **parameters: The game's parameters.

    Attributes:
        game: The `pyspiel.Game`. One with simultaneous moves is converted to turns.
        position: The `pyspiel.State` of the episode under way.
    """

    def __init__(self, name: str, render_mode: str | None = None, **parameters: Any) -> None:
        super().__init__()
        self.game = game = _load(name, parameters)
        kind, self.render_mode = game.get_type(), render_mode
        is_hidden = kind.information != pyspiel.GameType.Information.PERFECT_INFORMATION
        self._recalls = kind.provides_information_state_tensor and (is_hidden or not kind.provides_observation_tensor)
        if not (self._recalls or kind.provides_observation_tensor):
            raise EnvError(f"OpenSpiel's {name} has no tensor for a network to read. Choose another game.")
        self._shape = tuple(game.information_state_tensor_shape() if self._recalls else game.observation_tensor_shape())
        self.metadata = {"name": name, "render_modes": ["ansi"], "hidden_information": is_hidden}
        self.possible_agents = [f"player_{number}" for number in range(game.num_players())]
        self._numbers = {agent: number for number, agent in enumerate(self.possible_agents)}
        self._actions = spaces.Discrete(game.num_distinct_actions())
        tensor = spaces.Box(-np.inf, np.inf, self._shape, np.float32)
        self._observations = spaces.Dict({"observation": tensor, KEY: spaces.MultiBinary(int(self._actions.n))})
        self._chance = random.Random()

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self._observations

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self._actions

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        if seed is not None:
            self._chance.seed(seed)
        self.position, self.agents = self.game.new_initial_state(), list(self.possible_agents)
        self._cumulative_rewards, self._returns = dict.fromkeys(self.agents, 0.0), [0.0] * len(self.agents)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos: dict[str, Any] = {agent: {} for agent in self.agents}
        self.agent_selection = self.agents[0]
        self._settle()

    def step(self, action: Any) -> None:
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self._cumulative_rewards[self.agent_selection] = 0.0
        self.position.apply_action_with_legality_check(int(action))
        self._settle()

    def observe(self, agent: str) -> dict[str, np.ndarray]:
        player, position = self._numbers[agent], self.position
        tensor = position.information_state_tensor(player) if self._recalls else position.observation_tensor(player)
        mask = np.zeros(self._actions.n, np.int8)
        mask[position.legal_actions(player)] = 1
        return {"observation": np.array(tensor, np.float32).reshape(self._shape), KEY: mask}

    def render(self) -> str:
        kind, position = self.game.get_type(), self.position
        if position.is_terminal() or not self.metadata["hidden_information"]:
            return str(position)
        if kind.provides_information_state_string:
            return str(position.information_state_string(position.current_player()))
        return str(position.observation_string(position.current_player())) if kind.provides_observation_string else ""

    def action_name(self, action: int) -> str:
        """Returns what the game calls one of the mover's actions."""
        return str(self.position.action_to_string(self.position.current_player(), action))

    def close(self) -> None:
        """Has nothing to release."""

    def _settle(self) -> None:
        """Plays the chance events that are due, pays the rewards, and selects the next player."""
        position = self.position
        while position.is_chance_node():
            outcomes, probabilities = zip(*position.chance_outcomes())
            position.apply_action(self._chance.choices(outcomes, probabilities)[0])
        before, self._returns = self._returns, position.returns()
        self.rewards = {agent: now - was for agent, now, was in zip(self.possible_agents, self._returns, before)}
        self._accumulate_rewards()
        if position.is_terminal():
            self.terminations = dict.fromkeys(self.agents, True)
        else:
            self.agent_selection = self.possible_agents[position.current_player()]


def _load(name: str, parameters: dict[str, Any]) -> Any:
    short_name, known = name.partition("(")[0], pyspiel.registered_names()
    if short_name not in known:
        raise EnvError(f"OpenSpiel has no game {short_name!r}. {suggest(short_name, known)}")
    try:
        game = pyspiel.load_game(name, parameters) if parameters else pyspiel.load_game(name)
    except (pyspiel.SpielError, TypeError) as error:
        raise EnvError(f"Cannot make OpenSpiel's {name}: {str(error)[:300]}. Check env_kwargs.") from None
    dynamics = game.get_type().dynamics
    if dynamics == pyspiel.GameType.Dynamics.MEAN_FIELD:
        raise EnvError(f"OpenSpiel's {name} is a mean-field game, which has no seats to play. Choose another.")
    return pyspiel.convert_to_turn_based(game) if dynamics == pyspiel.GameType.Dynamics.SIMULTANEOUS else game
