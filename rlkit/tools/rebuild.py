"""Builds a saved run's agent anew, without its environment or its weights."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

from rlkit.errors import SettingError
from rlkit.networks.layers import KerasModel
from rlkit.policy.spec import PolicySpec
from rlkit.spaces.observations import Space


def rebuild_agent(path: Path, spec: PolicySpec) -> tuple[Any, list[str]]:
    """Returns a run's agent with fresh weights, and notes on what it lacks.

    Args:
        path: The run's folder, which has the settings.
        spec: The specification of its policy, which has the spaces and any Keras torso.
    """
    from rlkit.agent.transfer import NO_TRANSFER
    from rlkit.config import fields, registry
    from rlkit.system.backend import keras
    from rlkit.training.folder import RunFolder

    cls = registry.find(spec.agent)
    config = RunFolder(path).config(cls.Settings)
    values = {key: value for key, value in config.items() if key in fields.hints(cls.Settings)}
    own = next((layer for layer in spec.network.layers if isinstance(layer, KerasModel)), None)
    spaces = (_space(spec.observation_space), _space(spec.action_space))
    make = functools.partial(cls, *spaces, **(values | NO_TRANSFER | {"device": "cpu", "devices": (), "steps": 0}))
    if own is None:
        return make(), []
    with contextlib.suppress(SettingError):
        return make(torso=dataclasses.replace(own, name="torso")), []
    with keras.saving.custom_object_scope({"StandIn": _stand_in(own)}):
        stand_in = {"class_name": "StandIn", "registered_name": "StandIn", "config": {}}
        agent = make(torso=dataclasses.replace(own, name="torso", model=stand_in))
    note = "The layers inside the torso are left out, since Keras cannot load it before its classes are imported."
    return agent, [note]


def _stand_in(torso: KerasModel) -> type:
    """Returns a class of Keras layer with the torso's variables and output shape."""
    from rlkit.system.backend import keras

    class StandIn(keras.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.held = [self.add_weight(shape=shape, initializer="zeros") for shape in torso.weights.values()]

        def call(self, inputs: Any, training: bool = False) -> Any:
            return keras.ops.zeros((keras.ops.shape(keras.tree.flatten(inputs)[0])[0], *torso.output))

        def variables_by_path(self) -> dict[str, Any]:
            return dict(zip(torso.weights, self.held))

    return StandIn


def _space(space: Space) -> Any:
    """Returns a Gymnasium space that is encoded as the described one is."""
    from gymnasium import spaces

    def shaped(key: str, dtype: Any) -> np.ndarray:
        return np.resize(np.array(space[key], np.float64), space["shape"]).astype(dtype)

    match space["kind"]:
        case "dict":
            return spaces.Dict(dict(zip(space["keys"], map(_space, space["spaces"]))))
        case "tuple":
            return spaces.Tuple(map(_space, space["spaces"]))
        case "box":  # integer bounds may not survive the way back from floats, and only uint8 is read differently
            dtype = space["dtype"] if space["dtype"] in ("uint8", "bool") else np.float64
            return spaces.Box(shaped("low", dtype), shaped("high", dtype), dtype=np.dtype(dtype).type)
        case "discrete":
            return spaces.Discrete(space["sizes"][0], start=space["starts"][0])
        case "multi_discrete":
            return spaces.MultiDiscrete(shaped("sizes", np.int64), start=shaped("starts", np.int64))
        case "multi_binary":
            return spaces.MultiBinary(space["shape"])
    return type(space["name"], (spaces.Space,), {})()
