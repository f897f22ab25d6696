"""Says what was probably meant by a setting that an agent lacks, where spelling is not the trouble."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from rlkit.config import fields, registry
from rlkit.errors import SettingError

# Stable-Baselines3's names, each with ours. The first that the agent has is offered.
_FROM_SB3 = {
    "action_noise": "noise",
    "activation_fn": "activation",
    "buffer_size": "replay_size",
    "clip_range": "clip_ratio",
    "ent_coef": "entropy temperature",
    "exploration_final_eps": "epsilon",
    "exploration_fraction": "epsilon",
    "gradient_steps": "updates",
    "learning_rate": "lr",
    "learning_starts": "warmup",
    "max_grad_norm": "clip_norm",
    "n_envs": "num_envs",
    "n_epochs": "epochs",
    "n_steps": "rollout_length n_step",
    "net_arch": "hidden",
    "policy_kwargs": "hidden",
    "target_kl": "max_kl",
    "target_update_interval": "target_period",
    "total_timesteps": "steps",
    "train_freq": "update_every",
    "vf_coef": "value_weight",
}


def explain(key: str, valid: Collection[str], as_flag: bool = False) -> str | None:
    """A sentence on `key`, if it is Stable-Baselines3's name or another agent's setting."""
    if ours := next((name for name in _FROM_SB3.get(key, "").split() if name in valid), None):
        return f"Did you mean {'--' + ours.replace('_', '-') if as_flag else ours}?"
    owners = [name for name, agent in registry.loadable()[0].items() if key in fields.hints(agent.Settings)]
    return f"It is a setting of {' and '.join(owners)}." if owners else None


def check_known(values: Mapping[str, Any], valid: Mapping[str, Any], owner: str) -> None:
    """As `settings.check_known`, with these explanations."""
    for key in values:
        if key not in valid and (sentence := explain(key, valid)):
            raise SettingError(f"{owner} has no setting {key!r}. {sentence}")
    fields.check_known(values, valid, owner)
