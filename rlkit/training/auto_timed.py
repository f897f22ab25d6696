"""`auto` under a budget of time, which goes by what a step and an update cost here."""

from __future__ import annotations

from typing import Any

import numpy as np

from rlkit.system.machine import cores
from rlkit.training import auto
from rlkit.training.auto import Choice
from rlkit.training.costs import Costs
from rlkit.training.task import Task

_SLOW_STEP = 3e-4  # seconds, from which an agent with replay learns more than PPO in the same time
_PPO_SECONDS = 1.2e-5  # that PPO adds to a step
# The seconds that one of `auto`'s updates takes on the reference machine, by agent and by whether it reads images.
_UPDATE_SECONDS = {("dqn", False): 6e-4, ("sac", False): 1.5e-3, ("dqn", True): 5e-3, ("sac", True): 1.5e-2}
_MOST_UPDATES_FOR_A_STEP = 8
_COPIES, _ROLLOUT = 64, 32
_LEAST_ROLLOUT = 8  # steps
_LEAST_ROLLOUTS = 100  # in a run of PPO
_LONG = {"gamma": 0.995, "gae_lambda": 0.9}
_SHORT = {"gamma": 0.97, "gae_lambda": 0.8}


def candidates(task: Task, seconds: float, costs: Costs) -> list[Choice]:
    """Returns the choices that may be the best in so many `seconds`, beginning with the likeliest."""
    replay = auto.choose(task, _steps_with_replay(task, seconds, costs))
    cost = f"{costs.step * 1e6:,.0f} µs" if costs.step < 1e-3 else f"{costs.step * 1e3:,.1f} ms"
    if replay.agent != "ppo":
        if costs.step > _SLOW_STEP:
            return [_with_more_updates(replay, task, costs)._replace(reason=f"{replay.reason}, and steps of {cost}")]
        if task.source.atari or "her" in replay.settings or _is_convolved(task, replay):
            return [replay]
        if costs.is_sparse:
            return [replay._replace(reason=f"{replay.reason}, and a sparse reward")]
    ppo = _ppo(task, seconds, costs)
    horizons = [
        Choice("ppo", ppo | horizon, f"steps of {cost}, with a discount of {horizon['gamma']}")
        for horizon in (_LONG, _SHORT)
    ]
    return horizons if replay.agent == "ppo" else [horizons[0], replay, horizons[1]]


def _ppo(task: Task, seconds: float, costs: Costs) -> dict[str, Any]:
    """PPO on many copies, which learns on one core while it collects on another."""
    steps = seconds / (costs.step + _PPO_SECONDS)
    per_rollout = int(np.clip(steps / _LEAST_ROLLOUTS, _LEAST_ROLLOUT, _COPIES * _ROLLOUT))
    copies = per_rollout // _ROLLOUT // task.source.rows or 1
    settings: dict[str, Any] = auto.ROBUST | {
        "num_envs": copies,
        "rollout_length": min(per_rollout, _ROLLOUT),
        "batch_size": min(copies * task.source.rows * min(per_rollout, _ROLLOUT), 256),
        "epochs": 4 if costs.step < _SLOW_STEP else 10,
        "lr": "linear:2e-3,2e-5,100%",
        "entropy": "linear:0.01,0,100%",
        "activation": "relu",
        "overlap": cores() > 1,
    }
    if task.source.is_batched:  # its steps are nearly free, so fewer and larger updates take them in
        settings |= {"rollout_length": 16, "batch_size": 1024, "epochs": 2}
    if task.has_critic_input:
        settings["shared"] = False
    if 0 < task.encoder.image_side < auto.LEAST_CONVOLVED:
        settings["image_layout"] = "flat"
    elif task.encoder.image_side:
        settings["lr"] = "linear:5e-4,2e-5,100%"
    return settings


def _steps_with_replay(task: Task, seconds: float, costs: Costs) -> int:
    """Returns about how many steps an agent with replay takes in so many `seconds`."""
    usual = auto.choose(task, 10**6)
    if usual.agent == "ppo":
        return int(seconds / costs.step)
    learning = _update_seconds(usual, task, costs) * usual.settings["updates"] / usual.settings["update_every"]
    return max(int(seconds / max(costs.step, learning)), 100)


def _with_more_updates(choice: Choice, task: Task, costs: Costs) -> Choice:
    """Fills the time of the environment's steps with updates, which run beside them, and keeps to a single copy."""
    settings = choice.settings
    free = min(costs.step / _update_seconds(choice, task, costs), _MOST_UPDATES_FOR_A_STEP)
    if free <= settings["updates"] / settings["update_every"]:
        return choice
    period = int(np.clip(0.25 / costs.step, 1, settings["update_every"]))  # so that an iteration stays short
    pace = {"num_envs": min(settings["num_envs"], 2, period), "update_every": period}
    pace["updates"] = max(round(free * period), 1)
    if "target_period" in settings:  # as many updates between two copies as before
        per_step = settings["updates"] / settings["update_every"]
        pace["target_period"] = max(round(settings["target_period"] * per_step / free), 1)
    if_endless = {key: value for key, value in choice.if_endless.items() if key != "updates"}
    return choice._replace(settings=settings | pace, if_endless=if_endless, fills_its_cores=True)


def _update_seconds(choice: Choice, task: Task, costs: Costs) -> float:
    return _UPDATE_SECONDS[choice.agent, _is_convolved(task, choice)] * costs.update


def _is_convolved(task: Task, choice: Choice) -> bool:
    return task.encoder.image_side > 0 and choice.settings.get("image_layout") != "flat"
