"""Turns PettingZoo's dicts by agent into the rows that a team's shared policy reads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rlkit.envs.team_inputs import AGENT_ID, extended
from rlkit.errors import SpaceError


class AgentIds:
    """These are the names of the agents that a policy was trained with. It is false for a policy without a team.

    Args:
        env: The record of the policy's environment, which also says whether the policy reads `agent_id`.
    """

    def __init__(self, env: Mapping[str, Any]) -> None:
        self.places = {name: place for place, name in enumerate(env.get("agents", ()))}
        self.identified = bool(env.get("wrapping", {}).get("agent_id"))
        self.take_turns = env.get("game") == "turn_based"

    def __bool__(self) -> bool:
        return bool(self.places)

    def rows(self, observations: Any, masks: Any) -> tuple[list[Any], list[Any] | None]:
        """Returns a list of the agents' observations, and one of their masks or None.

        Args:
            observations: A dict of observations by agent.
            masks: A dict of action masks by agent, or None.
        """
        if not isinstance(observations, Mapping) or not (masks is None or isinstance(masks, Mapping)):
            raise SpaceError(
                "This policy acts for a team, so it takes observations and any masks as dicts by agent, as "
                "PettingZoo gives them. For single agents' observations, use act_batch."
            )
        by_row = None if masks is None else [masks.get(agent) for agent in observations]
        if self.identified:
            return self.identify(list(observations.items())), by_row
        return list(observations.values()), by_row

    def identify(self, pairs: Any) -> list[Any]:
        """Returns observations that include `agent_id`, from a list of (agent, observation) `pairs`."""
        if not isinstance(pairs, list) or not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
            raise SpaceError("This policy reads agent_id, so a batch must be a list of (agent, observation) pairs.")
        if unknown := [agent for agent, _ in pairs if str(agent) not in self.places]:
            raise SpaceError(
                f"This policy reads agent_id, and knows no agent {unknown[0]!r:.80}. "
                f"Name one of {', '.join(self.places):.200}."
            )
        return [extended(observation, {AGENT_ID: self.places[str(agent)]}) for agent, observation in pairs]
