"""Checks a Plan, and fills in what the agents of `compat` leave out of theirs."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from rlkit.agent.plan import Plan
from rlkit.agent.settings import EpochSettings, OffPolicySettings, OnPolicySettings
from rlkit.config.shadowing import builtin
from rlkit.errors import SettingError
from rlkit.experience.on_policy import AsyncGradients, Epochs, Rollouts
from rlkit.experience.replay import Replay
from rlkit.experience.rollout import Rollout
from rlkit.experience.source import Fields


def completed(agent: Any, plan: Plan) -> Plan:
    """The plan, with what it leaves out taken from the agent's family: that of its base class or its settings."""
    if not isinstance(plan, Plan):
        raise SettingError(f"{type(agent).__name__}.build() must return a Plan, but returned {plan!r:.80}.")
    s, changes = agent.settings, dict[str, Any]()
    if plan.target_update is None and hasattr(agent, "sync_rule"):
        changes["target_update"] = agent.sync_rule()
    elif plan.target_update is None and agent.targets:
        raise SettingError("The Plan has target networks and no target_update. Give it PeriodicCopy or Polyak.")
    source, family = plan.experience, getattr(agent, "_family", agent.Settings)
    if source is None and issubclass(family, OffPolicySettings):
        changes["experience"] = Replay.from_settings(s)
    elif source is None and issubclass(family, EpochSettings):
        changes["experience"] = _Epochs(s.rollout_length, s.epochs, s.batch_size)
        changes["estimate"] = plan.estimate or getattr(agent, "estimate", None)
    elif source is None and issubclass(family, OnPolicySettings):
        kind = _AsyncGradients if agent.learns_in_workers else _ZeroFinalValues
        changes["experience"] = kind(s.rollout_length)
    elif source is None:
        raise SettingError("The Plan has no experience source. Give it one, such as Replay.from_settings(settings).")
    elif type(source) is AsyncGradients and _turns_off_learning_in_workers(type(agent)):
        changes["experience"] = Rollouts(source.length)
    if builtin(s).fine_tune:
        changes["exploration"] = plan.exploration.without_random_start()
    return dataclasses.replace(plan, **changes)


def _turns_off_learning_in_workers(cls: Any) -> bool:
    return not cls.learns_in_workers and any(vars(base).get("learns_in_workers") for base in cls.__mro__)


class _ZeroFinalValues(Rollouts):
    """For agents of these families, `final_value` is 0, and not None, where no output is named `value`."""

    _told = False

    def fields(self, rollout: Rollout) -> Fields:
        found = super().fields(rollout)
        if "final_value" not in found and not self._told and (rollout.resets & (rollout.discounts > 0)).any():
            self._told = True
            self.context.notify(
                "An episode was truncated, and batch.final_value is 0 for it, since no output is named value. "
                "To bootstrap there, value batch.next_obs."
            )
        return {"final_value": np.zeros_like(rollout.rewards)} | found


class _Epochs(_ZeroFinalValues, Epochs):
    pass


class _AsyncGradients(_ZeroFinalValues, AsyncGradients):
    pass
