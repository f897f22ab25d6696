"""Fits an agent's settings to the spaces, or refuses them. It needs TensorFlow only to ask about a GPU."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlkit.config import fields, registry
from rlkit.config.run_settings import RunSettings
from rlkit.config.schedules import learning_rates
from rlkit.config.sources import Merged, Source, merge
from rlkit.envs import spaces
from rlkit.envs.masks import leaves_of
from rlkit.errors import FileError, SettingError, SpaceError, suggest
from rlkit.learner.settings import ComputeSettings
from rlkit.policy.file import find_policy, read_policy
from rlkit.spaces.actions import BoxActions
from rlkit.spaces.leaves import entry_name
from rlkit.spaces.left_out import refuse_left_out
from rlkit.spaces.observations import CRITIC_INPUT, Encoder, Origins, Space
from rlkit.spaces.picking import Picking
from rlkit.spaces.sets import MOST_ROWS
from rlkit.spaces.settings import Reading
from rlkit.system.backend import gpu_capabilities
from rlkit.system.files import user_path
from rlkit.system.machine import gpus, has_bfloat16

_FIRST_WITH_BFLOAT16 = (8, 0)  # the compute capability of Ampere

_FINE_TUNING_RATE = 0.3  # of the usual one, since large steps on a nearly empty buffer undo what an agent knows


class Fitted(NamedTuple):
    """This is what an agent's settings come to for a pair of spaces."""

    settings: Any  # an instance of its `Settings`
    encoder: Encoder
    merged: Merged  # every value given by a source or by the agent's `defaults`, those of the run too


def fit_settings(
    cls: Any, observation_space: Any, action_space: Any, sources: Sequence[Source], objects: Collection[str] = ()
) -> Fitted:
    """Merges the sources of settings on top of the defaults that an agent has for these spaces.

    Args:
        cls: The agent's class.
        observation_space: The Gymnasium space of one environment's observations.
        action_space: That of its actions.
        sources: The sources of settings, from the weakest to the strongest.
        objects: The names of the Python objects that the user gave, such as `torso`.
    """
    name, classes, acted = cls.__name__, (RunSettings, cls.Settings), spaces.describe(action_space)
    _check_actions(cls, acted, action_space)
    given = fields.build(cls.Settings, merge(sources, classes, objects).of(cls.Settings), name)
    observed, origins = spaces.describe(observation_space), given.obs_origin
    if given.init_from and "obs_origin" not in merge(sources).values:
        origins = _loaded_origins(given.init_from, Encoder(observed, given, for_critic=True))
        sources = [Source.tuned("init_from", {"obs_origin": origins} if origins else {}), *sources]
    encoder = Encoder(observed, dataclasses.replace(given, obs_origin=origins), for_critic=True)
    _check_origins(origins, encoder)
    refuse_left_out(encoder)
    _check_reading(cls, given, encoder, acted)
    defaults = cls.defaults(encoder.image_side > 0, acted["kind"] == "box")
    _check_defaults(cls, defaults)
    merged = merge([Source.defaults(defaults), *sources], classes, objects)
    settings = fields.build(cls.Settings, merged.of(cls.Settings), name)
    if settings.fine_tune:
        given_by_user = {key for key, source in merged.origins.items() if source.by_user}
        rates = {k: x.times(_FINE_TUNING_RATE) for k, x in learning_rates(settings).items() if k not in given_by_user}
        settings = dataclasses.replace(settings, **rates)
        merged.origins.update(dict.fromkeys(rates, Source.tuned("fine_tune", rates)))
    if settings.precision == "auto":  # settled now, so that a run records it and resumes with it
        settings = dataclasses.replace(settings, precision="bfloat16" if _suits_bfloat16(settings) else "float32")
    return Fitted(settings, encoder, merged)


def _suits_bfloat16(settings: ComputeSettings) -> bool:
    """Returns whether the learner's device has instructions for bfloat16. Only TensorFlow knows a GPU's."""
    may_use_gpu = any("cpu" not in name.lower() for name in settings.devices or [settings.device])
    capabilities = gpu_capabilities() if may_use_gpu and gpus() else []
    return min(capabilities) >= _FIRST_WITH_BFLOAT16 if capabilities else has_bfloat16()


def _loaded_origins(init_from: Any, encoder: Encoder) -> Origins:
    """Returns the origins that saved weights learnt with, for the entries that fit. Only a policy file has any."""
    try:
        stored = read_policy(find_policy(user_path(str(init_from)), last=False)).spec.reading.obs_origin
    except FileError:
        return {}
    sizes = {entry_name(leaf.path): leaf.width for leaf in encoder.leaves if leaf.dtype == "float32"}
    return {entry: origin for entry, origin in stored.items() if np.size(origin) == sizes.get(entry)}


def _check_reading(cls: Any, reading: Reading, encoder: Encoder, acted: Space) -> None:
    if CRITIC_INPUT in encoder.inputs and not cls.reads_global_state:
        setting = "critic_keys" if reading.critic_keys else "global_state"
        raise SettingError(
            f"{cls.__name__} has no value function that reads {setting}. Use ppo or a3c, or turn it off."
        )
    for leaf in encoder.leaves:
        if leaf.rows and (rows := leaf.rows.table_rows or 0) > MOST_ROWS:
            raise SpaceError(
                f"{leaf.label} has {rows:,} rows, and a set may have {MOST_ROWS:,}. Show those that matter."
            )
    if not Picking.of(encoder, acted, reading) and (reading.extra_actions or reading.pick_by != "index"):
        raise SettingError("extra_actions and pick_by are for an action that picks from a set. Give pick_from too.")


def _check_origins(origins: Origins, encoder: Encoder) -> None:
    entries = [entry_name(leaf.path) for leaf in encoder.leaves]
    if unknown := sorted(origins.keys() - set(entries)):
        raise SettingError(f"obs_origin names {unknown[0]!r}, which is not read. {suggest(unknown[0], entries)}")


def _check_actions(cls: Any, acted: Space, action_space: Any) -> None:
    name = cls.__name__
    if "spaces" in acted:
        _check_parts(acted, action_space)
    if acted["kind"] not in cls.actions:
        able = [other for other, found in registry.loadable()[0].items() if acted["kind"] in found.actions]
        remedy = f"Use {' or '.join(able)}." if able else "Wrap the environment to take Box or Discrete ones."
        raise SpaceError(f"{name} cannot take actions in {action_space}. {remedy}")
    if cls.needs_bounds and acted["kind"] == "box" and not BoxActions(acted).bounded.all():
        raise SpaceError(
            f"{name} cannot take actions in {action_space}: it squashes actions into their bounds, and these have "
            "none. Give the space finite bounds, or use a3c or ppo."
        )


def _check_parts(acted: Space, action_space: Any) -> None:
    """Refuses a Dict or Tuple that no agent can take."""
    parts = [part for _, part in leaves_of(acted)]
    if not parts or any("shape" not in part or 0 in part["shape"] for part in parts):
        raise SpaceError(
            f"No agent can take actions in {action_space}. Wrap the environment so that each part of its actions is "
            "a Discrete, MultiDiscrete, MultiBinary or Box that is not empty."
        )


def _check_defaults(cls: Any, defaults: Mapping[str, Any]) -> None:
    """Refuses a key that is a setting neither of the run, nor of the agent or one of its bases."""
    owners = [RunSettings, *(base.Settings for base in cls.__mro__ if hasattr(base, "Settings"))]
    valid = {key: hint for owner in owners for key, hint in fields.hints(owner).items()}
    fields.check_known(defaults, valid, f"{cls.__name__}.defaults() names what rlkit does not know: the agent")
