"""Checks `compute_reward` against real rewards, and measures how the one becomes the other.

A real reward is taken to be a multiple of `compute_reward`, plus a rest that does not depend on the goal, such as the
penalty for a crash. That is checked twice: from `compute_reward` to the task's reward, and from there to the wrappers'.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rlkit.errors import EnvError
from rlkit.experience.hindsight.rewards import IGNORES_GOAL, GoalRewards, told_by_info
from rlkit.experience.hindsight.steps import GoalSteps

_ROUNDING = 1e-4  # relative to the largest of the numbers compared
_LEAST_STEPS, _LEAST_GOALS = 8, 3  # in a group from which anything is concluded
_STEPS_TO_TELL_GOALS_APART = 200


@dataclass
class Calibration:
    """A calibration is what real steps have shown so far.

    Attributes:
        task_scale: The change of the task's reward for a unit of `compute_reward`, once that is shown.
        wrapper_scale: The same for the wrappers' reward and a unit of the task's, after any `RewardWrapper`s.
        pays_goal_before: Whether a step that changes the goal is paid for the goal before it.
        terminates: Whether episodes do terminate where `compute_terminated` says so.
        tells_goals_apart: Whether `compute_reward` was seen to depend on the desired goal.
        is_ready: Whether enough is known to relabel.
    """

    task_scale: float | None = None
    wrapper_scale: float | None = None
    pays_goal_before: bool = False
    terminates: bool = True
    tells_goals_apart: bool = False
    is_ready: bool = False

    def update(self, steps: GoalSteps, rewards: GoalRewards) -> None:
        """Learns from real `steps`, or raises an EnvError with the reason why relabelling cannot be right."""
        if steps.are_noted:
            _check_observed_alike(steps, rewards.wrappers)
        elif not rewards.keeps_spaces:
            raise EnvError(
                f"a wrapper among {rewards.wrappers} changes the goals, and these steps do not hold them in the units "
                "of compute_reward. Give that wrapper a compute_reward of its own."
            )
        real, is_terminal = steps.read("reward").astype(float), steps.read("is_terminal")
        desired, computed = self._paid_goals(steps, rewards, real)
        may_ignore_goal = self._may_ignore_goal(steps, rewards, desired, computed)
        if rewards.info_keys:
            _check_info(steps, rewards, desired, is_terminal)
        paid = steps.task_rewards(computed)
        expected = rewards.wrapped(paid)
        self.task_scale = _scale(computed, paid) or self.task_scale
        self.wrapper_scale = _scale(expected, real) or self.wrapper_scale
        for scale, source, result in ((self.task_scale, computed, paid), (self.wrapper_scale, expected, real)):
            if _rest_depends_on_goal((scale or 1) * source, result, desired, is_terminal):
                raise _unexplained(rewards.wrappers if result is real else "")
        if rewards.terminated and (ends := rewards.terminated(steps.achieved, desired, steps.infos) != 0).any():
            self.terminates = bool(is_terminal[ends].any())
        may_be_scaled = self.wrapper_scale is None and bool(rewards.wrappers) and _looks_scaled(expected, real)
        self.is_ready = not (may_ignore_goal or may_be_scaled)

    def _paid_goals(self, steps: GoalSteps, rewards: GoalRewards, real: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the goals that the steps were paid for, and their `compute_reward`."""
        goals = [steps.desired(before=False), steps.desired(before=True)]
        after = rewards.reward(steps.achieved, goals[0], steps.infos)
        before = after if np.array_equal(goals[0], goals[1]) else rewards.reward(steps.achieved, goals[1], steps.infos)
        if not np.array_equal(after, before):
            paid = steps.task_rewards(real)
            rests = [paid - (_scale(computed, paid) or 1) * computed for computed in (after, before)]
            spreads = [np.abs(rest - np.median(rest)).mean() for rest in rests]
            self.pays_goal_before = bool(spreads[1] < spreads[0])
        return (goals[1], before) if self.pays_goal_before else (goals[0], after)

    def _may_ignore_goal(self, steps: GoalSteps, rewards: GoalRewards, desired: np.ndarray, real: np.ndarray) -> bool:
        """Says whether reaching the goal would have changed no reward so far. After enough steps, that is an error."""
        if self.tells_goals_apart:
            return False
        self.tells_goals_apart = not np.array_equal(real, rewards.reward(steps.achieved, steps.achieved, steps.infos))
        missed = 0 if self.tells_goals_apart else np.count_nonzero((steps.achieved != desired).any(1))
        if missed >= _STEPS_TO_TELL_GOALS_APART:
            raise EnvError(IGNORES_GOAL)
        return bool(missed)


def _unexplained(wrappers: str) -> EnvError:
    if wrappers:
        return EnvError(
            "the real rewards depend on the goal in a way that compute_reward does not show. If a wrapper among "
            f"{wrappers} changes them, make it a gymnasium.RewardWrapper, or give it a compute_reward of its own."
        )
    return EnvError(
        "the real rewards depend on the goal in a way that compute_reward does not show. Move all that step() pays "
        "for the goal into compute_reward."
    )


def _tolerance(*arrays: np.ndarray) -> float:
    return _ROUNDING * max(float(np.abs(array).max()) for array in arrays)


def _are_near(rewards: np.ndarray) -> np.ndarray:
    """Says which steps are near the goal: nearer to the best reward than to the median. If all are equal, none is."""
    threshold = (rewards.max() + np.median(rewards)) / 2 - _tolerance(rewards)
    return (rewards >= threshold) & (rewards.min() < threshold)


def _scale(source: np.ndarray, result: np.ndarray) -> float | None:
    """Returns the slope of the line on which most points lie exactly, or None if there is no such line.

    It pairs steps near the goal with steps far from it, as Theil and Sen's estimator does. Wherever some pairs have
    the slope 1, the others differ by something else than the goal, so it is 1.
    """
    is_near = _are_near(source)
    near, far = np.flatnonzero(is_near), np.flatnonzero(~is_near)
    if not len(near) or len(far) < _LEAST_STEPS:
        return None
    near, far = (np.resize(rows, len(source)) for rows in (near, far))
    run, rise = source[near] - source[far], result[near] - result[far]
    if np.mean(np.abs(rise - run) <= _tolerance(source, result)) > 0.01:
        return 1.0
    slope = float(np.median(rise / run))
    return slope if slope > 0 and np.mean(np.abs(rise - slope * run) <= _tolerance(result)) > 0.5 else None


def _looks_scaled(source: np.ndarray, result: np.ndarray) -> bool:
    """Says whether most results are one multiple of their source, other than 1."""
    ratios = result[source != 0] / source[source != 0]
    usual = float(np.median(ratios)) if len(ratios) else 1.0
    return usual > 0 and abs(usual - 1) > _ROUNDING and bool(np.isclose(ratios, usual, _ROUNDING).mean() > 0.5)


def _rest_depends_on_goal(share: np.ndarray, result: np.ndarray, desired: np.ndarray, is_terminal: np.ndarray) -> bool:
    """Says whether the steps fall into a near and a far group whose rests, `result - share`, have nothing in common.

    A cost that only tends to go with the distance is no such thing, and nor is what a single goal shows.
    """
    is_near = _are_near(share)
    if not is_near.any():
        return False
    kept = is_near | ~is_terminal  # a crash may well happen only far from the goal
    tolerance = _tolerance(share, result)
    share, rest, desired, is_near = share[kept], (result - share)[kept], desired[kept], is_near[kept]
    usual = np.median(rest)
    return np.ptp(rest) > 10 * tolerance and any(
        _are_enough(desired[group])
        and _are_enough(desired[~group])
        and _are_apart(share, group)
        and _are_apart(rest, group)
        for group in (is_near, rest > usual + tolerance, rest < usual - tolerance)
    )


def _are_enough(goals: np.ndarray) -> bool:
    return len(goals) >= _LEAST_STEPS and len(np.unique(goals, axis=0)) >= _LEAST_GOALS


def _are_apart(values: np.ndarray, group: np.ndarray) -> bool:
    return bool(values[group].min() > values[~group].max() or values[group].max() < values[~group].min())


def _check_info(steps: GoalSteps, rewards: GoalRewards, desired: np.ndarray, is_terminal: np.ndarray) -> None:
    """Refuses an entry of `info` that is read and that depends on the goal."""
    by_goals_alone = rewards.reward(steps.achieved, desired, steps.infos[:1] * len(desired))
    for key in rewards.info_keys:
        entry = np.array([np.sum(info.get(key, 0)) for info in steps.infos])
        if _rest_depends_on_goal(by_goals_alone, by_goals_alone + entry, desired, is_terminal):
            raise EnvError(told_by_info(key))


def _check_observed_alike(steps: GoalSteps, wrappers: str) -> None:
    """Refuses wrappers that show achieved goals by one linear map, and desired goals by another."""
    own, observed = [steps.achieved, steps.desired(before=False)], steps.observed
    are_varied = len(np.unique(own[0], axis=0)) > 2 * (own[0].shape[1] + 1)
    if are_varied and _is_linear(own[0], observed[0]) and not _is_linear(np.vstack(own), np.vstack(observed)):
        raise EnvError(
            f"a wrapper among {wrappers} changes achieved_goal and desired_goal in different ways, so that one cannot "
            "take the place of the other. Let it treat both alike."
        )


def _is_linear(inputs: np.ndarray, outputs: np.ndarray) -> bool:
    inputs = np.c_[inputs, np.ones(len(inputs))]
    fitted = inputs @ np.linalg.lstsq(inputs, outputs, rcond=None)[0]
    return bool(np.abs(fitted - outputs).max() <= _tolerance(outputs))
