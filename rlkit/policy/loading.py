"""Loads a policy. Only one with a user's Keras torso needs more than NumPy and safetensors."""

from __future__ import annotations

import importlib.util
import os
from typing import Any

from rlkit.errors import FileError, SettingError
from rlkit.policy.file import described_by, find_policy, read_policy
from rlkit.policy.policy import Policy
from rlkit.system.files import user_path


def load_policy(path: str | os.PathLike[str], last: bool = False) -> Policy:
    """Loads a policy.

    Args:
        path: A policy file, or a run's folder, which stands for the best policy that its evaluations found.
        last: Whether a run's folder stands for its final policy instead.
    """
    if not isinstance(path, str | os.PathLike):
        raise SettingError(f"Expected the path of a run or of a policy file, but received {path!r:.80}.")
    file = find_policy(user_path(path), last)
    saved = read_policy(file)
    with described_by(file):
        policy = Policy(saved.spec, _bind_keras)
        for name, weight in policy.weights.items():
            weight[...] = saved.weights[name]
    policy.model.statistics, policy.model.reward_scale, policy.info = saved.statistics, saved.reward_scale, saved.info
    policy.origin = file.absolute()
    return policy


def _bind_keras(*arguments: Any) -> Any:
    if importlib.util.find_spec("tensorflow") is None:
        raise FileError("This policy has a Keras torso, which needs TensorFlow. Install rlkit in full.")
    from rlkit.networks import keras_torso

    try:
        return keras_torso.bind(*arguments)
    except SettingError as error:
        raise FileError(f"Cannot load this policy. {error}") from None
