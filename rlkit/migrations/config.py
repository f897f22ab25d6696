"""Migrates a stored `config.toml`, whether its run is resumed or it is given to a new one.

The file states no format, so its keys tell which it has. A config that was written by hand passes unchanged.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

_IN_EVERY_STORED_CONFIG = {"worker_timeout", "keep_checkpoints", "max_skipped"}
# How format 1 handled an environment and its observations, before these could be chosen.
_FORMAT_1_VALUES = {"atari_start": "fire_first", "find_masks": False, "env_seeding": "episode", "obs_span": "none"}
# Formats 1 and 2 could store a setting beside another that silently won. Each entry has a winner, and the value of
# the loser that does not conflict with it.
_LOSERS: dict[str, dict[str, Any]] = {
    "num_critics": {"twin": "none"},
    "n_step_schedule": {"n_step": 1},
    "gamma_schedule": {"gamma": 0.99},
    "target_entropy": {"entropy_per_dimension": -1.0},
    "checkpoint_every": {"checkpoint_seconds": 60},
}
_LOSERS_IN_DQN = {"tau": {"target_period": 500}}
_LOSERS_IN_DDPG = {"target_period": {"tau": 0.005}}


def migrate(values: dict[str, Any], agent_settings: Collection[str]) -> dict[str, Any]:
    """Returns a config in today's format.

    Args:
        values: The content of the file.
        agent_settings: The names of the agent's settings. A user's agent may have a `revision` of its own.
    """
    if values.keys() >= _IN_EVERY_STORED_CONFIG and "env_seeding" not in values:
        return _without_conflicts(_FORMAT_1_VALUES | values)
    if "revision" in values and "revision" not in agent_settings:
        return _without_conflicts({key: value for key, value in values.items() if key != "revision"})
    return values


def may_predate_sets(values: dict[str, Any]) -> bool:
    """Says whether a config is from a release that left out a Sequence, and does not say which entries are read."""
    return "sets" not in values and not values.get("obs_keys")


def leave_out_sequences(values: dict[str, Any], read: Sequence[str], left_out: Collection[str]) -> dict[str, Any]:
    """Returns such a config with the `obs_keys` that go on leaving out a Sequence, if its run did leave one out.

    Args:
        values: The config.
        read: The entries of the observation that the run's policy reads.
        left_out: The kinds of the spaces that it does not.
    """
    return values | {"obs_keys": list(read)} if "Sequence" in left_out else values


def _without_conflicts(values: dict[str, Any]) -> dict[str, Any]:
    losers = dict(_LOSERS)
    if "dueling" in values:
        losers |= _LOSERS_IN_DQN
    elif "noise_kind" in values:
        losers |= _LOSERS_IN_DDPG
    settled = dict(values)
    for winner, replaced in losers.items():
        if values.get(winner, "none") != "none":
            settled |= {key: value for key, value in replaced.items() if key in values}
    return settled
