"""Migrates policy files."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

FORMAT = 3
NO_LIMIT = np.finfo(np.float32).max  # for normalised inputs that are not clipped
# How format 1 handled an environment, before these could be chosen.
_FORMAT_1_WRAPPING = {"atari_start": "fire_first", "find_masks": False, "seeding": "episode"}


def migrate(
    description: dict[str, Any], arrays: dict[str, np.ndarray], read_run: Callable[[], dict[str, Any]] = dict
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns the description and the arrays of a policy file in today's format.

    Args:
        description: The file's description.
        arrays: Its arrays.
        read_run: Returns the `run.json` of the run that holds the file, or an empty dict.
    """
    if description["format"] < 3:
        arrays = _with_a_scale_for_each_pixel(arrays)
        statistics = [key.removeprefix("normalization/") for key in arrays if key.endswith("/limit")]
        description = description | {
            "format": 3,
            "reading": {key: description[key] for key in ("obs_keys", "image_layout")},
            "env": migrate_env(description["env"], read_run()),
            "statistics": [*description["statistics"], *statistics],
            "reward_scale": None,
        }
    return description, arrays


def migrate_env(record: dict[str, Any], run: dict[str, Any]) -> dict[str, Any]:
    """Returns the record of an environment, as policies and runs of formats 1 and 2 hold it, in today's format.

    Args:
        record: The stored record, which says nothing about evaluation.
        run: The content of the run's `run.json`, whose first config does. It is empty if the run is not at hand.
    """
    config = {key: value for key, value in run.get("first_config", {}).items() if value != "none"}
    has_eval_env = "eval_env" in config or "eval_env" in run.get("objects", ())
    evaluation = {
        "env": {"id": config.get("eval_env")} if has_eval_env else None,
        "stochastic": config.get("eval_stochastic", False),
        "max_steps": config.get("eval_max_steps"),
        "info_keys": config.get("info_keys", []),
    }
    return record | {"wrapping": _FORMAT_1_WRAPPING | record.get("wrapping", {}), "evaluation": evaluation}


def _with_a_scale_for_each_pixel(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A run that began in format 1 scales all pixels of an image by one number, and does not clip them."""
    migrated = dict(arrays)
    for key, shift in arrays.items():
        name, _, part = key.rpartition("/")
        scale = arrays.get(f"{name}/scale")
        is_image_shift = key.startswith("normalization/") and part == "shift" and shift.ndim == 3
        if is_image_shift and scale is not None and scale.shape == (1,):
            migrated[f"{name}/scale"] = np.full(shift.shape, scale[0])
            migrated[f"{name}/limit"] = np.array(NO_LIMIT)
    return migrated
