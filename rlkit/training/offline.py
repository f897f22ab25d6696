"""What a dataset changes in a run's setup: its reading, the defaults, and `auto`'s choice without an environment."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rlkit.agent.settings import OnPolicySettings
from rlkit.config.run_settings import RunSettings
from rlkit.config.timeline import UNPLANNED
from rlkit.envs import spaces
from rlkit.envs.batch import EnvBatch
from rlkit.envs.masks import find_entry
from rlkit.envs.source import EnvSource
from rlkit.errors import SettingError
from rlkit.experience.datasets import files, screens
from rlkit.experience.datasets.dataset import Dataset
from rlkit.experience.datasets.episodes import make_dataset
from rlkit.experience.settings import ReplaySettings
from rlkit.spaces.actions import BoxActions
from rlkit.spaces.observations import Encoder
from rlkit.spaces.picking import Picking
from rlkit.spaces.settings import Reading
from rlkit.training.auto import Choice
from rlkit.training.task import time_limit

Given = str | Mapping[str, Any]  # a dataset's name, or its arrays

_CLONING_UPDATES, _OFFLINE_UPDATES = 5000, 100_000  # by default
_CLONING_WEIGHTS = {"bc_weight": 1000.0, "cql_weight": 100.0}  # so large that nothing else shapes the policy


def with_offline_updates(run: RunSettings, settings: Any) -> RunSettings:
    """Returns the run with its number of offline updates settled, for an agent with these settings."""
    clones = isinstance(settings, OnPolicySettings)
    if run.dataset and run.offline_updates is None:
        count = _CLONING_UPDATES if clones else 0 if run.steps else _OFFLINE_UPDATES
        count = UNPLANNED if run.time and not run.steps else count
        run = dataclasses.replace(run, offline_updates=count)
    if run.dataset and not run.offline_updates and (clones or not run.dataset_fraction):
        reason = "an on-policy agent only clones it" if clones else "dataset_fraction is 0"
        raise SettingError(f"Nothing would learn from the dataset, since {reason}. Set offline_updates above 0.")
    return run


def idle_settings(run: RunSettings, settings: Any) -> dict[str, str]:
    """Returns the settings for datasets that differ from their defaults and cannot apply, each with the reason."""
    changed = [key for key in _CLONING_WEIGHTS if getattr(settings, key, None) is not None]
    mixing = [] if run.dataset_fraction == RunSettings.dataset_fraction else ["dataset_fraction"]
    if not run.dataset:
        return dict.fromkeys(changed + mixing, "there is no dataset")
    replays = run.steps and not isinstance(settings, OnPolicySettings)
    return {} if replays else dict.fromkeys(mixing, "this run replays no steps of its own")


def default_settings(dataset: Given, run: RunSettings, settings: Any) -> dict[str, Any]:
    """Returns the defaults that offline updates on `dataset` bring to an agent with these `settings`."""
    defaults: dict[str, Any] = {} if settings.init_from else {"normalize_obs": True}
    if isinstance(settings, ReplaySettings):
        defaults["n_step"] = 1  # longer returns would be those of whoever made the data
    if (weights := _cloning_weights(run, settings)) and not files.has_rewards(dataset):
        defaults |= weights
    return defaults


def read_dataset(
    dataset: Given, run: RunSettings, settings: Any, source: EnvSource, sample: EnvBatch, encoder: Encoder, is_new: bool
) -> Dataset:
    """Returns the dataset, checked against the environment and the agent.

    Args:
        dataset: Its name or its arrays.
        run: The run's settings.
        settings: The agent's.
        source: The environment.
        sample: A batch of it, which may be closed.
        encoder: The agent's encoder of observations.
        is_new: Whether the run is new. One that is resumed may have moved on to another environment.
    """
    observed, acted = spaces.describe(sample.observation_space), spaces.describe(sample.action_space)
    game = source.atari if observed["kind"] == "box" and encoder.image_side else None
    table = files.read_table(dataset, acted, game.size if game else None)
    if table.origin and is_new:
        table.origin.check(table.name, source)
    if not (table.has("rewards") or isinstance(settings, OnPolicySettings) or _cloning_weights(run, settings)):
        fault = f"is missing, and this run would learn values from it. It has {table.listed_keys}"
        table.refuse("rewards", fault, "To clone it, use auto or ppo, or set steps to 0 and leave her off.")
    limit, her = time_limit(source, sample), bool(getattr(settings, "her", False))
    if game and screens.are_frames(table.arrays.get("observations")):
        one_frame = Encoder(
            spaces.describe(Box(0, 255, (1, game.size, game.size), np.uint8)), Reading(image_layout="chw")
        )
        return screens.stacked(make_dataset(table, one_frame, acted, time_limit=limit), game.frames)
    entry = find_entry(observed, acted, bool(source.describe().get("stacked"))) if source.wrapping.find_masks else None
    data, picking = make_dataset(table, encoder, acted, entry, limit, her), Picking.of(encoder, acted, settings)
    return data.with_picking(picking) if picking else data


def choose(dataset: Given, source: EnvSource, steps: int) -> Choice | None:
    """Returns `auto`'s choice for a run of `steps` with a dataset, or None if the dataset plays no part in it."""
    cloning: dict[str, Any] = {"lr": "linear:3e-4,3e-5,100%" if steps else "linear:1e-3,1e-4,100%"}
    if source.wrapping.global_state:
        cloning["shared"] = False
    if not files.has_rewards(dataset):
        return Choice("ppo", cloning, "demonstrations without rewards, which it clones")
    if steps:
        return None
    if source.wrapping.global_state:
        return Choice("ppo", cloning, "a dataset alone, which it clones, and a centralised critic")
    with contextlib.closing(source.make_batch(1, 0)) as envs:
        actions = spaces.describe(envs.action_space)
    if actions["kind"] == "discrete":
        return Choice("dqn", {"lr": "linear:5e-4,5e-5,100%"}, "discrete actions and a dataset alone (CQL)")
    if actions["kind"] == "box" and BoxActions(actions).bounded.all():
        settings = {"critic_norm": "rms", "lr": "linear:1e-3,1e-4,100%"}
        return Choice("td3", settings, "continuous actions and a dataset alone (TD3+BC)")
    return Choice("ppo", cloning, "a dataset alone, whose actions only cloning can learn")


def _cloning_weights(run: RunSettings, settings: Any) -> dict[str, float]:
    """Returns the settings with which an agent with replay only clones. There are none if the run needs rewards."""
    if (run.steps and run.dataset_fraction) or getattr(settings, "her", False):
        return {}
    return {key: weight for key, weight in _CLONING_WEIGHTS.items() if hasattr(settings, key)}
