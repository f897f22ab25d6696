"""Rollouts: experience as it travels from the workers to the experience source."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rlkit.errors import SpaceError
from rlkit.spaces.observations import Arrays


class Final(NamedTuple):
    """The true final observation of an episode, as a batch of one."""

    time: int
    env: int
    inputs: Arrays
    mask: np.ndarray | None
    state: np.ndarray | None  # the recurrent state with which it would have been read


@dataclass
class Rollout:
    """T steps of N environments. Row t + 1 of the observations begins a new episode where `resets[t]`."""

    source: int  # which worker it is from
    continues: bool  # whether it begins where that worker's last rollout ended
    observations: Arrays  # [T + 1, N, ...], encoded
    masks: np.ndarray | None  # [T + 1, N, width]
    state: np.ndarray | None  # [N, size], before the first step
    actions: np.ndarray  # [T, N, choices or width], as codes
    rewards: np.ndarray  # [T, N], raw
    discounts: np.ndarray  # [T, N]: 0 where nothing follows, else 1
    resets: np.ndarray  # [T, N]
    valid: np.ndarray | None  # [T, N]: false for steps that were spent on a reset; None if all count
    finals: list[Final]
    outputs: Arrays = field(default_factory=dict)  # [T, N, ...]: what the actions were drawn from, if recorded
    statistics: Arrays | None = None  # what normalised the observations for acting

    @property
    def steps(self) -> int:
        return self.rewards.size if self.valid is None else int(self.valid.sum())

    def successors(self) -> tuple[Arrays, np.ndarray | None]:
        """The observations and masks [T, N, ...] that follow each step: where an episode ended, its final ones."""
        inputs = {name: array[1:].copy() if self.finals else array[1:] for name, array in self.observations.items()}
        masks = None if self.masks is None else self.masks[1:].copy()
        for final in self.finals:
            for name, array in final.inputs.items():
                inputs[name][final.time, final.env] = array[0]
            if masks is not None:
                masks[final.time, final.env] = True if final.mask is None else final.mask[0]
        return inputs, masks


def side_by_side(rollouts: list[Rollout]) -> Rollout:
    """Rollouts of one shape from several workers, as if one worker had stepped all their environments."""
    first, width = rollouts[0], rollouts[0].rewards.shape[1]
    if len(rollouts) == 1:
        return first

    def join(name: str, axis: int = 1) -> Any:
        parts = [getattr(rollout, name) for rollout in rollouts]
        if isinstance(parts[0], dict):
            return {key: np.concatenate([part[key] for part in parts], axis) for key in parts[0]}
        return None if (filled := _filled(parts)) is None else np.concatenate(filled, axis)

    finals = [final._replace(env=final.env + n * width) for n, each in enumerate(rollouts) for final in each.finals]
    names = ("observations", "masks", "actions", "rewards", "discounts", "resets", "valid", "outputs")
    joined = {name: join(name) for name in names}
    return Rollout(first.source, False, state=join("state", 0), finals=finals, statistics=first.statistics, **joined)


class Recorder:
    """Gathers steps into rollouts."""

    def __init__(self, source: int) -> None:
        self.source, self.continues = source, False
        self._steps: list[tuple[Arrays, Any, np.ndarray, np.ndarray, Arrays]] = []
        self._ends: list[tuple[int, int, str]] = []
        self._finals: list[Final] = []
        self._state: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self._steps)

    def begin(self, state: np.ndarray | None) -> None:
        """Notes the recurrent state before a rollout's first step."""
        self._state = None if state is None else state.copy()

    def add(self, inputs: Arrays, masks: Any, codes: np.ndarray, rewards: np.ndarray, outputs: Arrays) -> None:
        self._steps.append((inputs, masks, codes, rewards, outputs))

    def end(self, env: int, kind: str, inputs: Any = None, mask: Any = None, state: Any = None) -> None:
        """Notes what the last step ended in `env`. `state` is that of the whole batch."""
        time = len(self._steps) - 1
        self._ends.append((time, env, kind))
        if inputs is not None:
            own = None if state is None else state[env : env + 1].copy()
            self._finals.append(Final(time, env, inputs, mask, own))

    def take(self, next_inputs: Arrays, next_masks: np.ndarray | None) -> Rollout:
        """The steps so far, closed by the observations that follow them."""
        inputs, masks, codes, step_rewards, outputs = zip(*self._steps)
        rewards = np.array(step_rewards, np.float32)
        discounts, resets, valid = np.ones(rewards.shape, np.float32), np.zeros(rewards.shape, bool), None
        for time, env, kind in self._ends:
            discounts[time, env], resets[time, env] = kind == "truncated", kind != "life"
            if kind == "reset":
                valid = np.ones(rewards.shape, bool) if valid is None else valid
                valid[time, env] = False
        all_masks = _filled([*masks, next_masks])
        rollout = Rollout(
            self.source, self.continues, _stack([*inputs, next_inputs]), all_masks and np.array(all_masks),
            self._state, np.array(codes), rewards, discounts, resets, valid, self._finals, _stack(outputs),
        )  # fmt: skip
        self._steps, self._ends, self._finals, self.continues = [], [], [], True
        return rollout


def to_rewards(rewards: Any) -> np.ndarray:
    """One finite number for each environment, from numbers or arrays of length 1."""
    try:
        try:
            array = np.array(rewards, np.float64)
        except ValueError:  # numbers from some environments and arrays from others
            array = np.array([np.asarray(reward).item() for reward in rewards], np.float64)
        if array.ndim != 1:
            array = array.reshape(len(rewards))
    except (TypeError, ValueError):
        raise SpaceError(f"reward must be one number, but received {rewards[0]!r:.80}") from None
    if not math.isfinite(sum(array.tolist())):
        raise SpaceError(f"reward must be finite, but is {rewards[int(np.argmin(np.isfinite(array)))]}")
    return array


def _stack(rows: Sequence[Arrays]) -> Arrays:
    return {name: np.array([row[name] for row in rows]) for name in rows[-1]}


def _filled(flags: list[Any]) -> Any:
    """The arrays, with ones where there is None; or None if all are."""
    given = [array for array in flags if array is not None]
    return [np.ones_like(given[0]) if array is None else array for array in flags] if given else None
