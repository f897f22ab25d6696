"""What a dataset changes in a run's setup: its reading, the defaults, and `auto`'s choice without an environment."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

from rlkit.agent.settings import OnPolicySettings
from rlkit.config.run_settings import RunSettings
from rlkit.envs import spaces
from rlkit.envs.masks import find_entry
from rlkit.envs.source import EnvSource
from rlkit.errors import SettingError
from rlkit.experience.dataset import Dataset, make_dataset
from rlkit.experience.dataset_files import read_table
from rlkit.spaces.actions import BoxActions
from rlkit.spaces.observations import Encoder
from rlkit.training.auto import Choice

_CLONING_UPDATES, _OFFLINE_UPDATES = 5000, 100_000  # by default


def with_offline_updates(run: RunSettings, settings: Any) -> RunSettings:
    """Returns the run with its number of offline updates settled, for an agent with these settings."""
    clones = isinstance(settings, OnPolicySettings)
    if run.dataset and run.offline_updates is None:
        count = _CLONING_UPDATES if clones else 0 if run.steps else _OFFLINE_UPDATES
        run = dataclasses.replace(run, offline_updates=count)
    if run.dataset and not run.offline_updates and (clones or not run.dataset_fraction):
        reason = "an on-policy agent only clones it" if clones else "dataset_fraction is 0"
        raise SettingError(f"Nothing would learn from the dataset, since {reason}. Set offline_updates above 0.")
    return run


def idle_settings(run: RunSettings, settings: Any) -> dict[str, str]:
    """Returns the settings for datasets that differ from their defaults and cannot apply, each with the reason."""
    changed = [key for key in ("bc_weight", "cql_weight") if getattr(settings, key, None) is not None]
    mixing = [] if run.dataset_fraction == RunSettings.dataset_fraction else ["dataset_fraction"]
    if not run.dataset:
        return dict.fromkeys(changed + mixing, "there is no dataset")
    replays = run.steps and not isinstance(settings, OnPolicySettings)
    return {} if replays else dict.fromkeys(mixing, "this run replays no steps of its own")


def read_dataset(name: str, source: EnvSource, of_env: tuple[Any, Any], encoder: Encoder, her: bool) -> Dataset:
    """Returns the dataset, checked against the environment's two spaces, as an agent with this encoder reads it."""
    observed, acted = map(spaces.describe, of_env)
    table, entry = read_table(name, acted), None
    if her and not any(key.startswith("next_observations") for key in table):
        raise SettingError(
            f"her needs the goal that each step achieved, and {name} has no next_observations. Add them."
        )
    if source.wrapping.find_masks:
        entry = find_entry(observed, acted, bool(source.describe().get("stacked")))
    return make_dataset(name, table, encoder, acted, entry)


def choose(source: EnvSource) -> Choice:
    """Returns `auto`'s choice for a run without environment steps, which goes by the action space alone."""
    with contextlib.closing(source.make_batch(1, 0)) as envs:
        actions = spaces.describe(envs.action_space)
    if actions["kind"] == "discrete":
        return Choice("dqn", {"lr": "linear:5e-4,5e-5,100%"}, "discrete actions and a dataset alone (CQL)")
    if actions["kind"] == "box" and BoxActions(actions).bounded.all():
        settings = {"critic_norm": "rms", "lr": "linear:1e-3,1e-4,100%"}
        return Choice("td3", settings, "continuous actions and a dataset alone (TD3+BC)")
    return Choice("ppo", {"lr": "linear:1e-3,1e-4,100%"}, "a dataset alone, whose actions only cloning can learn")
