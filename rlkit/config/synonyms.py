"""Synonyms of settings: says what was meant by a name that an agent lacks, where spelling is not the trouble."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from rlkit.config import fields, registry
from rlkit.errors import SettingError

# The names that papers and other toolkits use, each with ours. The first that the agent has is offered.
_SYNONYMS = {
    "action_noise": "noise",
    "activation_fn": "activation",
    "alpha": "temperature priority_alpha",
    "beta": "priority_beta entropy",
    "buffer_size": "replay_size",
    "clip": "clip_ratio clip_norm",
    "clip_coef": "clip_ratio",
    "clip_epsilon": "clip_ratio",
    "clip_range": "clip_ratio",
    "discount": "gamma",
    "ent_coef": "entropy temperature",
    "entropy_coef": "entropy temperature",
    "exploration_final_eps": "epsilon",
    "exploration_fraction": "epsilon",
    "exploration_noise": "noise",
    "gae": "gae_lambda",
    "grad_clip": "clip_norm",
    "gradient_steps": "updates",
    "gru": "memory",
    "lam": "gae_lambda",
    "lambda": "gae_lambda",
    "learning_rate": "lr",
    "learning_starts": "warmup",
    "lstm": "memory",
    "max_grad_norm": "clip_norm",
    "minibatch_size": "batch_size",
    "n_envs": "num_envs",
    "n_epochs": "epochs",
    "n_steps": "rollout_length n_step",
    "net_arch": "hidden",
    "num_steps": "rollout_length",
    "per": "prioritized",
    "policy_frequency": "policy_delay",
    "policy_kwargs": "hidden",
    "policy_noise": "target_noise",
    "polyak": "tau",
    "recurrent": "memory",
    "replay_buffer": "replay_size",
    "replay_buffer_size": "replay_size",
    "replay_capacity": "replay_size",
    "replay_ratio": "updates",
    "soft_update": "tau",
    "target_kl": "max_kl",
    "target_network_frequency": "target_period",
    "target_update": "target_period tau",
    "target_update_interval": "target_period",
    "total_timesteps": "steps",
    "train_freq": "update_every",
    "utd": "updates",
    "utd_ratio": "updates",
    "vf_coef": "value_weight",
}


def explain(key: str, valid: Collection[str], as_flag: bool = False) -> str | None:
    """A sentence on `key`, if it is a synonym of one of ours or another agent's setting."""
    if ours := next((name for name in _SYNONYMS.get(key, "").split() if name in valid), None):
        return f"Did you mean {'--' + ours.replace('_', '-') if as_flag else ours}?"
    owners = [name for name, agent in registry.loadable()[0].items() if key in fields.hints(agent.Settings)]
    return f"It is a setting of {' and '.join(owners)}." if owners else None


def refuse_unknown(values: Mapping[str, Any], valid: Mapping[str, Any], owner: str) -> None:
    """Refuses a key that is not `valid`, and explains a synonym or another agent's setting."""
    for key in values:
        if key not in valid and (sentence := explain(key, valid)):
            raise SettingError(f"{owner} has no setting {key!r}. {sentence}")
    fields.check_known(values, valid, owner)
