"""Turns PettingZoo's dicts by agent into the rows that a team's shared policy reads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rlkit.envs.team_inputs import AGENT_ID, extended
from rlkit.errors import SpaceError


class AgentIds:
    """The agents that a policy was trained with, by name, and whether it reads their identities."""

    def __init__(self, env: Mapping[str, Any]) -> None:
        self.places = {name: place for place, name in enumerate(env.get("agents", ()))}
        self.identified = bool(env.get("wrapping", {}).get("agent_id"))

    def __bool__(self) -> bool:
        return bool(self.places)

    def rows(self, observations: Any, masks: Any) -> tuple[list[Any], list[Any] | None]:
        """Each agent's observation and mask, from dicts by agent."""
        if not isinstance(observations, Mapping) or not (masks is None or isinstance(masks, Mapping)):
            raise SpaceError(
                "This policy acts for a team, so it takes observations and any masks as dicts by agent, as "
                "PettingZoo gives them. For single agents' observations, use act_batch."
            )
        by_row = None if masks is None else [masks.get(agent) for agent in observations]
        return (self.identify(list(observations.items())) if self.identified else list(observations.values())), by_row

    def identify(self, pairs: Any) -> list[Any]:
        """Observations with their agents' identities, from a list of (agent, observation)."""
        if not isinstance(pairs, list) or not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
            raise SpaceError("This policy reads agent_id, so a batch must be a list of (agent, observation) pairs.")
        if unknown := [agent for agent, _ in pairs if str(agent) not in self.places]:
            raise SpaceError(
                f"This policy reads agent_id, and knows no agent {unknown[0]!r:.80}. "
                f"Name one of {', '.join(self.places):.200}."
            )
        return [extended(observation, {AGENT_ID: self.places[str(agent)]}) for agent, observation in pairs]
