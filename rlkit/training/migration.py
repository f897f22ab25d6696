"""Brings the state in a checkpoint of format 1 up to the present format."""

from __future__ import annotations

from typing import Any

import numpy as np

from rlkit.agent.trainer import Trainer
from rlkit.errors import SettingError


def from_format_1(state: dict[str, Any], trainer: Trainer) -> dict[str, Any]:
    """`trainer` is that of the run's agent, newly built."""
    old = dict(state["agent"])
    experience = {key: old.pop(key) for key in ("rng", "credit", "waiting") if key in old}
    if experience.get("waiting"):
        experience["waiting"] = _waiting_burst(experience["waiting"], trainer)
    new = {"experience": experience, "last_copy": old.pop("synced", 0), "resets": 0}
    new["learner"] = _named(old["learner"], trainer)
    return state | {"agent": old | new, "pool": state["crew"], "logger": state["journal"]}


def _named(arrays: list[np.ndarray], trainer: Trainer) -> dict[str, np.ndarray]:
    """Format 1 lists the learner's state without names, in the order that `state_variables` still has.

    The tests' samples hold that order in place: they know which variable each of Adam's moments belongs to.
    """
    variables = trainer.learner.state_variables()
    if [array.shape for array in arrays] != [tuple(variable.shape) for variable in variables.values()]:
        raise SettingError(
            "This checkpoint has format 1, whose optimizer state fits only the networks, optimizer, freeze, trainable "
            "and precision that it was saved with. Put those back and resume for a few steps; then change them."
        )
    return dict(zip(variables, arrays))


def _waiting_burst(arrays: dict[str, np.ndarray], trainer: Trainer) -> dict[str, Any]:
    """A rollout that was still to be learnt from. It has no `next_obs`, which no agent of that time reads."""
    context = trainer.source.context
    plain = ("action", "reward", "reset", "final_value", "mask", "state", "weight")
    shared: dict[str, Any] = {name: arrays[name] for name in plain if name in arrays}
    shared["discount"] = arrays["discount"] * np.float32(context.gamma)
    shared["obs"] = {name: arrays[name] for name in context.inputs}
    shared["last_obs"] = {name: arrays[f"last/{name}"] for name in context.inputs}
    shared["extras"] = {name.removeprefix("kept/"): x for name, x in arrays.items() if name.startswith("kept/")}
    return {"shared": shared, "statistics": {name: arrays[name] for name in context.normalizer.statistics()}}
