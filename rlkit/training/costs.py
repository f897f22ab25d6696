"""Measures what a step and an update cost on this machine, for a run that has a budget of time."""

from __future__ import annotations

import contextlib
import time
from typing import Any, NamedTuple

import numpy as np

from rlkit.config.run_settings import RunSettings
from rlkit.envs.batch import derive_seed
from rlkit.envs.source import EnvSource
from rlkit.evaluation.players import random_actions
from rlkit.experience.collector import to_rewards
from rlkit.spaces.picking import Picking
from rlkit.system.blas import OneBlasThread
from rlkit.training.task import time_limit

_SECONDS = 0.15  # of random play
_SHARE_OF_RANDOM_PLAY = 0.002  # of the budget, in a simulator, whose first steps may be far slower than the rest
_LEAST_STEPS = 3
_LONG_EPISODE = 1000  # steps, which an episode is taken to have if none was seen to end
_ACTING_SECONDS = 5e-6  # that rlkit adds to each step of an evaluation
_REFERENCE_FLOPS = 80e9  # of one core, for which `auto` knows what its updates cost
_SHARE_OF_AN_EVALUATION = 0.015  # of the budget
_LEAST_EPISODES = 2
_MOST_SHARE_OF_AN_EPISODE = 0.025


class Costs(NamedTuple):
    """These are the costs of a task. The defaults stand in where nothing is measured, as when settings are checked.

    Attributes:
        step: The seconds that one copy of the environment takes for a step, resets included.
        episode: The seconds that an episode of an evaluation is expected to take.
        update: How many times as long as on the reference machine a gradient update takes.
        terminates: Whether an episode was seen to terminate.
        is_sparse: Whether several episodes gave no sign that one way to act is better than another.
    """

    step: float = 2e-5
    episode: float = 1e-3
    update: float = 1.0
    terminates: bool = True
    is_sparse: bool = False


def measure_costs(source: EnvSource, run: RunSettings, picking: Picking | None, starts_trained: bool) -> Costs:
    """Plays random actions for a moment, and times a matrix product.

    A simulator without a time limit plays on until an episode ends. A real device does not, and in a run that
    `starts_trained`, which may be meant to spare it all random actions, it gets none here either.
    """
    assert run.time is not None
    seed, patience = derive_seed(run.seed, 0, 0, 0, 1), _MOST_SHARE_OF_AN_EPISODE * run.time.seconds
    with contextlib.closing(source.make_batch(run.num_envs if source.is_batched else 1, seed)) as envs:
        is_simulator = envs.is_simulator
        if starts_trained and not is_simulator:
            return Costs()
        least = max(_SECONDS, _SHARE_OF_RANDOM_PLAY * run.time.seconds) if is_simulator else _SECONDS
        choose, step, limit = random_actions(envs, seed, picking), envs.reset(), time_limit(source, envs)
        steps, seconds, episodes, terminates = 0, 0.0, 0, False
        rewards: set[float] = set()
        start = time.perf_counter()

        def goes_on() -> bool:
            played = time.perf_counter() - start
            awaits_an_end = is_simulator and not limit and not episodes and steps < _LONG_EPISODE
            return steps < _LEAST_STEPS or played < least or (awaits_an_end and played < patience)

        while goes_on():
            actions, began = choose(step), time.perf_counter()
            step = envs.step(actions)
            steps, seconds = steps + 1, seconds + time.perf_counter() - began
            if len(rewards) < 2:
                rewards.update(to_rewards(step.rewards)[slice(None) if step.ends is None else step.ends.valid].tolist())
            if step.ends is not None:
                episodes += int(np.count_nonzero(step.ends.is_last & step.ends.valid))
                terminates |= bool((step.ends.is_terminal & step.ends.valid).any())
        seen = steps * envs.num_envs / max(episodes, envs.num_envs)
        length = limit or (seen if episodes else max(seen, _LONG_EPISODE))
        cost = seconds / steps / envs.num_envs
    is_sparse = episodes >= _LEAST_EPISODES and (rewards == {0} or (len(rewards) == 1 and not terminates))
    episode = (cost + _ACTING_SECONDS) * source.rows * length
    return Costs(cost, episode, _REFERENCE_FLOPS / _flops(), terminates, is_sparse)


def affordable_evaluations(run: RunSettings, costs: Costs) -> dict[str, Any]:
    """Returns the settings that keep a run's evaluations and its final score within a small share of its time."""
    assert run.time is not None
    episodes = int(_SHARE_OF_AN_EVALUATION * run.time.seconds / costs.episode)
    if episodes >= run.eval_episodes:
        return {}
    is_asked_for = run.stop_at is not None or run.eval_env or run.eval_episodes != RunSettings.eval_episodes
    if costs.episode > _MOST_SHARE_OF_AN_EPISODE * run.time.seconds and not is_asked_for:
        return {"eval_every": 0, "eval_episodes": _LEAST_EPISODES}
    return {"eval_episodes": max(episodes, _LEAST_EPISODES)}


def _flops(size: int = 192, rounds: int = 20) -> float:
    matrix, quickest = np.ones((size, size), np.float32), np.inf
    with OneBlasThread():
        for _ in range(rounds):
            began = time.perf_counter()
            matrix.dot(matrix)
            quickest = min(quickest, time.perf_counter() - began)
    return 2 * size**3 / quickest
