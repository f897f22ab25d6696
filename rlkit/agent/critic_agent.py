"""What DDPG, TD3 and SAC have in common."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from rlkit.agent.agent import Agent
from rlkit.agent.categorical_critics import Bonus, CategoricalCritics
from rlkit.agent.critics import Critics, CriticSettings
from rlkit.agent.shared_encoder import SharedEncoder


class CriticAgent(Agent):
    """This is the base of agents whose actor gives bounded continuous actions, and learns from Q-critics."""

    Settings = CriticSettings
    actions = ("box",)
    needs_bounds = reads_global_state = True

    @classmethod
    def defaults(cls, images: bool, continuous: bool) -> dict[str, Any]:
        common = {"batch_size": 128}
        return common | ({"updates": 4, "replay_size": 100_000, "lr": 3e-4} if images else {"updates": 32})

    @cached_property
    def shared_encoder(self) -> SharedEncoder:
        """The encoder that actor and critics read, if the settings ask for one."""
        return SharedEncoder(self)

    def q_critics(self, count: int, pessimism: float = 1.0, most_bonus: Bonus | None = None) -> Critics:
        """Builds the critics and their targets, which are categorical under the setting `atoms`.

        Args:
            count: How many there are, unless the setting `num_critics` says.
            pessimism: 1 combines their values by the minimum, and 0 by the mean.
            most_bonus: Gives the most that a target adds to a step's reward, or None. Atoms leave room for that.
        """
        s = self.settings
        if s.atoms:
            return CategoricalCritics(self, s.num_critics or count, pessimism, most_bonus)
        return Critics(self, s.num_critics or count, pessimism)
