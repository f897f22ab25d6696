"""`auto`: picks an agent and its settings from the spaces, the step budget and the time limit. It takes no step."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rlkit.config import fields, registry
from rlkit.experience import ram
from rlkit.spaces.actions import BoxActions
from rlkit.spaces.observations import Encoder, Input
from rlkit.training.task import Task

NAME = "auto"
AGENTS = ("sac", "dqn", "ppo")
# Early random play may have huge costs, and the horizon may be a part of the task.
ROBUST: dict[str, Any] = {"forget_statistics": True, "at_time_limit": "auto"}
_PPO: dict[str, Any] = {"lr": "linear:3e-4,3e-5,100%"} | ROBUST
_PPO_ON_VECTORS: dict[str, Any] = ROBUST | {
    "rollout_length": 32,
    "epochs": 4,
    "gae_lambda": 0.8,
    "lr": "linear:1e-3,2e-5,100%",
    "entropy": "linear:0.01,0,100%",
    "activation": "relu",
}
_MANY_ACTIONS = 32  # above which DQN learns each too slowly, and their atoms cost too much
_FEW_ACTIONS = 8  # as in control, where it takes a lasting push to get anywhere
_SHRUNK_SIDE = 32  # pixels, at least
# No atoms, since their support is fitted to the real returns, and those for hindsight goals can lie anywhere.
_HINDSIGHT = {"her": True, "her_optional": True, "n_step": 1, "atoms": None}
LEAST_CONVOLVED = 10  # pixels: a smaller grid is read as a vector, which is quicker
_REPLAY_BYTES = 2 * 10**9
_USUAL_ROWS = 64  # of a set, for the size of replay
_ROW_OVERHEAD = 128  # bytes of a transition besides its observations
_AMPLE_STEPS = 100_000  # for each dimension of the action
_BURST = 64  # steps between bursts of updates


class Choice(NamedTuple):
    """A choice is an agent's name, its settings, and the reason in a few words.

    The settings suit episodes that can terminate. `if_endless` has those that change if the run's first ones do not.
    One that `fills_its_cores` keeps a core busy with the environment, and so has none to spare for the learner.
    """

    agent: str
    settings: dict[str, Any]
    reason: str
    if_endless: Mapping[str, Any] = {}
    fills_its_cores: bool = False


def settings_of_any_choice() -> dict[str, Any]:
    """Returns the type of each setting of the agents that it may pick."""
    return {key: hint for name in AGENTS for key, hint in fields.hints(registry.find(name).Settings).items()}


def choose(task: Task, steps: int) -> Choice:
    """Returns the choice for a run of `steps`, which is the agent that learns the most from each."""
    encoder, actions = task.encoder, task.actions
    if task.has_critic_input and (task.source.wrapping.global_state or not task.has_bounded_box):
        is_team = task.source.wrapping.global_state
        reason = "a team with a centralised critic" if is_team else "a critic that sees more than the policy"
        return Choice("ppo", _PPO | {"shared": False}, reason)
    if task.has_bounded_box:
        choice = _continuous(steps, BoxActions(actions).width, encoder.image_side, task.limit)
    elif actions["kind"] == "discrete":
        if actions["sizes"][0] > _MANY_ACTIONS and not (encoder.image_side or encoder.sets or task.has_goals):
            return Choice("ppo", dict(_PPO_ON_VECTORS), "many discrete actions")
        choice = _discrete(steps, actions["sizes"][0], encoder, task.source.atari is not None, task.limit)
    else:
        reason = "actions without bounds" if actions["kind"] == "box" else "several actions at once"
        return Choice("ppo", dict(_PPO if encoder.image_side or task.source.agents else _PPO_ON_VECTORS), reason)
    choice.settings["replay_size"] = _replay_size(choice.settings["replay_size"], steps, encoder, task.source.frames)
    return _with_hindsight(choice, task) if task.has_goals else choice


def view_of_camera(task: Task) -> dict[str, int]:
    """Returns the settings for continuous control from one camera's single frames, and for other tasks none.

    One frame shows no speeds, so three are stacked, as in DrQ-v2 (Yarats et al., 2022). They are shrunk too, since a
    convolution's cost goes with the number of pixels.
    """
    source, (leaf, *others) = task.source, task.encoder.leaves
    is_camera = not others and not leaf.path and leaf.layout == "hwc" and leaf.space["dtype"] == "uint8"
    if not (is_camera and len(leaf.shape) == 3 and leaf.shape[-1] in (1, 3) and task.has_bounded_box):
        return {}
    if source.is_batched or source.agents or task.encoder.image_side < _SHRUNK_SIDE:
        return {}
    return {"frame_stack": 3, "shrink_frames": task.encoder.image_side // _SHRUNK_SIDE}


def _with_hindsight(choice: Choice, task: Task) -> Choice:
    """Adds hindsight replay, with a horizon as long as the time limit, or says why not."""
    if task.against_hindsight:
        return choice._replace(reason=f"{choice.reason}, without hindsight replay: {task.against_hindsight}")
    gamma = round(float(np.clip(1 - 1 / (task.limit or 1), 0.95, 0.999)), 4)
    own = _HINDSIGHT | {"gamma": gamma}
    if_endless = {key: value for key, value in choice.if_endless.items() if key not in own}
    reason = f"{choice.reason}, with hindsight replay for its goals"
    return Choice(choice.agent, choice.settings | own, reason, if_endless)


def _continuous(steps: int, action_width: int, image_side: int, limit: int | None) -> Choice:
    """SAC with a small version of the normalised networks and categorical critic of SimbaV2 (Lee et al., 2025)."""
    settings: dict[str, Any] = {
        "num_envs": 8 if steps > 50_000 else 2,
        "warmup": min(steps // 20, 5000),
        "replay_size": 1_000_000,
        "update_every": _BURST,
        "updates": _BURST if steps <= 100_000 else _BURST // 2,
        "batch_size": 128,
        "lr": "linear:1e-3,1e-4,100%",
        # A horizon of 100 steps rewards a sprint that ends in a fall. A longer one is slower to learn.
        "gamma": 0.995 if steps > _AMPLE_STEPS * action_width else 0.99,
        "n_step": 3,
        "num_critics": 2,
        "atoms": 51,
        "hidden": [96],
        "blocks": 1,
        "critic_blocks": 2,
        "unit_norm": ["**/torso"],
        "normalize_obs": True,
        "policy_delay": 2,
        "tau": 0.01,
        "temperature": 0.01,
        "entropy_per_dimension": -0.5,
        "noise_hold": 16,
    }
    # A second critic guards against overestimation where a fall ends the episode. Elsewhere, its time buys updates.
    if_endless = {"num_critics": 1, "gamma": endless_discount(limit or 1000)}
    if image_side:
        shift = int(np.clip(image_side // 21, 1, 4))  # DrQ's 4 pixels are for a side of 84
        settings |= {"shared_encoder": True, "random_shift": shift, "batch_size": 64}
        settings |= {"updates": _BURST // 8, "replay_size": 100_000, "lr": "linear:5e-4,1e-4,100%"}
    else:
        settings |= ROBUST
        if_endless |= {"n_step": 1, "updates": _BURST if steps <= 100_000 else _BURST * 3 // 4}
    return Choice("sac", settings, "continuous actions" + (" and images" if image_side else ""), if_endless)


def endless_discount(limit: int) -> float:
    """Returns γ for continuous actions in episodes that end only at their time `limit`."""
    return _discount(limit, 0.95, 0.99)


def _discrete(steps: int, actions: int, encoder: Encoder, atari: bool, limit: int | None) -> Choice:
    """DQN with a categorical head, layer norm and three-step returns."""
    settings: dict[str, Any] = {"atoms": 51, "norm": "layer", "n_step": 3, "normalize_obs": True}
    if actions > _MANY_ACTIONS or encoder.sets:
        settings |= {"atoms": None, "normalize_reward": True, "loss": "huber"}
    if encoder.image_side < LEAST_CONVOLVED:
        width = sum(map(_numbers, encoder.inputs.values()))
        settings |= ROBUST | {
            "num_envs": 8,
            "warmup": min(steps // 20, 1000),
            "replay_size": min(1_000_000, _REPLAY_BYTES // (8 * width)),
            "update_every": 128,
            "updates": 32,
            "batch_size": 128,
            "target_period": 512,
            "lr": "linear:1e-3,2e-5,100%",
            "epsilon": "linear:1,0.02,15%",
            "noise_hold": 32 if actions <= _FEW_ACTIONS and not encoder.sets else 1,
            # In a long episode, a horizon of 100 steps can hide the reward at its end, and the policy idles.
            "gamma": _discount(limit, 0.99, 0.995) if limit else 0.99,
        }
        return Choice("dqn", settings | ({"image_layout": "flat"} if encoder.image_side else {}), "discrete actions")
    pixels = sum(math.prod(spec.shape) * np.dtype(spec.dtype).itemsize for spec in encoder.inputs.values())
    settings |= {
        "num_envs": 16,
        "warmup": min(steps // 20, 4000),
        "replay_size": min(1_000_000, _REPLAY_BYTES * (4 if atari else 1) // pixels),
        "update_every": 16,
        "updates": 2,
        "batch_size": 32,
        "target_period": 1000,
        "lr": "linear:4e-4,1e-5,100%",
        "optimizer_args": {"epsilon": 1e-5},
        "epsilon": "linear:1,0.01,15%",
        "init": "he_normal",
    }
    if atari:  # a greedy policy can wait for ever, so evaluations explore as little as training ends with
        settings |= {"clip_reward": True, "life_loss": True, "random_shift": 1}
        settings |= {"eval_stochastic": True, "eval_episodes": 5, "eval_every": max(steps // 5, 1000)}
    return Choice("dqn", settings, "an Atari game" if atari else "discrete actions and images")


def _replay_size(wanted: int, steps: int, encoder: Encoder, frames: int) -> int:
    """Returns up to `wanted` transitions: no more than the machine holds, or than the run takes if they are large."""
    row_bytes = _ROW_OVERHEAD
    for spec in encoder.inputs.values():  # a vector is stored before and after the step, and a frame once
        size = _numbers(spec) * np.dtype(spec.dtype).itemsize
        row_bytes += size // frames if spec.is_image else 2 * size
    size, free = min(wanted, max(steps, 2 * _REPLAY_BYTES // row_bytes)), ram.available_bytes()
    return size if size * row_bytes <= 0.8 * free else max(free // 2 // row_bytes, 1)


def _numbers(spec: Input) -> int:
    return _USUAL_ROWS * spec.shape[1] if spec.is_set else math.prod(spec.shape)


def _discount(limit: int, low: float, high: float) -> float:
    """γ for a horizon of a fifth of the time limit, as in TD-MPC2 (Hansen et al., 2024)."""
    return round(float(np.clip(1 - 5 / limit, low, high)), 4)
