"""Small games with known answers."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv, ParallelEnv


class Scripted(AECEnv):
    """The players move in the order of `turns`. Move number k pays seat s 10**k × (s + 1), and shows k."""

    metadata = {"render_modes": []}  # noqa: RUF012
    possible_agents = ("a", "b", "c")

    def __init__(self, turns="abba", ending="terminations", same_pay=False, widths=(1, 1, 1)):
        self.turns, self.ending, self.same_pay, self.widths = turns, ending, same_pay, widths

    def observation_space(self, agent):
        return Box(0, 1e5, (self.widths[self.possible_agents.index(agent)],))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.count, self.agent_selection = list(self.possible_agents), 0, self.turns[0]
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return np.float32([self.count])

    def step(self, action):
        pay = 10 ** (self.count % 4)
        self.rewards = {agent: pay * (1 if self.same_pay else seat + 1) for seat, agent in enumerate(self.agents)}
        self.count += 1
        if self.ending and self.count == len(self.turns):
            setattr(self, self.ending, dict.fromkeys(self.agents, True))
        self.agent_selection = self.turns[self.count % len(self.turns)]


class Knockout(Scripted):
    """The first move puts a out, unpaid like everyone so far. The second ends the game, and pays b."""

    def __init__(self):
        super().__init__("abc", ending=None)

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self.count += 1
        self.rewards = {agent: int(agent == "b" and self.count == 2) for agent in self.agents}
        self.terminations = {agent: agent == "a" or self.count == 2 for agent in self.agents}
        self.agent_selection = "b"


class Pennies(ParallelEnv):
    """Matching pennies: the first player wins if both choose alike."""

    metadata = {"render_modes": []}  # noqa: RUF012
    possible_agents = ("even", "odd")

    def observation_space(self, agent):
        return Box(0, 1)

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, np.float32([0])), {}

    def step(self, actions):
        won, over = 1 if actions["even"] == actions["odd"] else -1, dict.fromkeys(self.agents, True)
        self.agents = []
        return {}, {"even": won, "odd": -won}, over, {}, {}


def first_legal(observation, mask):
    return int(np.argmax(mask))
