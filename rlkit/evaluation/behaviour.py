"""What a policy did and met in an evaluation, beyond its returns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rlkit.experience.rollout import OBS, Rollout
from rlkit.spaces.actions import ActionEncoder, DiscreteActions

_MOST_KEPT = 20_000  # actions
_SAME_ACTION = 0.02  # how far apart two encoded actions may be, where continuous ones have their bounds at ±1


@dataclass(frozen=True)
class Behaviour:
    """A behaviour sums up a policy's steps.

    Attributes:
        choices: The number of steps looked at in which more than one action was legal.
        usual_action: The median action of those steps, as text.
        usual_share: The fraction of them in which it was taken.
        observations_vary: Whether the policy saw more than one observation.
        lowest_reward: The lowest reward of any step.
        highest_reward: The highest.
        truncates: Whether any episode ended without terminating.
    """

    choices: int
    usual_action: str
    usual_share: float
    observations_vary: bool
    lowest_reward: float
    highest_reward: float
    truncates: bool


class BehaviourTally:
    """A tally is given a policy's rollouts, and sums them up. `encoder` is that of the policy's actions."""

    def __init__(self, encoder: ActionEncoder) -> None:
        self._encoder = encoder
        self._actions: list[np.ndarray] = []
        self._kept = 0
        self._first_inputs: dict[str, np.ndarray] = {}
        self._observations_vary = self._truncates = False
        self._rewards = (np.inf, -np.inf)

    def add(self, rollout: Rollout) -> None:
        """Takes note of a `rollout`."""
        record, valid = rollout.record, rollout.record["valid"]
        rewards = np.append(record["reward"][valid], self._rewards if np.isfinite(self._rewards[0]) else [])
        if rewards.size:
            self._rewards = (float(rewards.min()), float(rewards.max()))
        self._truncates |= bool((valid & record["is_last"] & ~record["is_terminal"]).any())
        if not self._observations_vary:
            inputs = {key: array for key, array in record.items() if key.startswith(OBS)}
            self._first_inputs = self._first_inputs or {key: array[0, 0] for key, array in inputs.items()}
            self._observations_vary = any(_differs(inputs[key], first) for key, first in self._first_inputs.items())
        if self._kept < _MOST_KEPT:
            has_choice = valid
            if "mask" in record and isinstance(self._encoder, DiscreteActions):
                has_choice = valid & (record["mask"].sum(-1) > len(self._encoder.sizes))
            self._actions.append(record["action"][has_choice])
            self._kept += len(self._actions[-1])

    def result(self) -> Behaviour:
        """Returns the sum of the rollouts so far, of which there must be one."""
        usual, share = "", 0.0
        if self._kept:
            actions = np.concatenate(self._actions)
            if not isinstance(self._encoder, DiscreteActions):  # what lies beyond a bound is clipped to it
                actions = np.array([self._encoder.encode(action) for action in self._encoder.decode(actions[:2000])])
            median = np.quantile(actions, 0.5, axis=0, method="lower")
            share = float((np.abs(actions - median) <= _SAME_ACTION).all(1).mean())
            with np.printoptions(precision=3, legacy="1.25", threshold=8):
                usual = str(self._encoder.decode(median[None])[0])
        return Behaviour(self._kept, usual, share, self._observations_vary, *self._rewards, self._truncates)


def _differs(inputs: np.ndarray, first: np.ndarray) -> bool:
    """Says whether any of the `inputs` [T, N, ...] is not the `first`, if only by the rows of a set."""
    return inputs.shape[2:] != first.shape or bool((inputs != first).any())
