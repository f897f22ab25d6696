"""Tells variants apart and names them. A variant is an agent with a choice of settings, such as `dqn n_step=3`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from rlkit.system.secrets import without_secrets

Settings = Mapping[str, object]

# These change how long a run lasts and what it reports, but not how it learns.
_INCIDENTAL = re.compile(
    r"seed|steps|stop_at|progress|tracker|threads|info_keys|save_replay"
    r"|summar.*|eval_.*|histogram_.*|snapshot_.*|.*checkpoint.*"
)
# Each of these has a default that depends on the run's length, and has no effect unless the named setting is on.
_SWITCHED_ON_BY = {"priority_beta": "prioritized"}


def without_incidental(settings: Settings) -> dict[str, object]:
    """Returns `settings` without the seed, the budget and the settings of evaluation, logging and checkpoints."""
    return {key: value for key, value in settings.items() if not _INCIDENTAL.fullmatch(key)}


def effective_settings(config: Settings) -> dict[str, object]:
    """Returns the settings that affect learning, from the `config` of a run, which holds every setting."""
    switched_off = {key for key, switch in _SWITCHED_ON_BY.items() if not config.get(switch)}
    return {key: value for key, value in without_incidental(config).items() if key not in switched_off}


def differing_keys(variants: Sequence[Settings]) -> list[str]:
    """Returns the names of the settings on which the `variants` disagree, in order of first appearance."""
    keys = dict.fromkeys(key for settings in variants for key in settings)
    return [key for key in keys if any(settings.get(key) != variants[0].get(key) for settings in variants)]


def variant_label(agent: str, settings: Settings, keys: Iterable[str]) -> str:
    """Returns the name of the `agent`, followed by `key=value` for each of the `keys` that `settings` has."""
    shown = without_secrets({key: settings[key] for key in keys if key in settings})
    return " ".join([agent, *(f"{key}={value}" for key, value in shown.items())])


def distinguished(named: Sequence[tuple[str, Settings]]) -> list[str]:
    """Returns each name in `named`, followed by the settings in which the pairs of that name differ."""
    groups: dict[str, list[Settings]] = {}
    for name, settings in named:
        groups.setdefault(name, []).append(settings)
    keys = {name: differing_keys(group) for name, group in groups.items()}
    return [variant_label(name, settings, keys[name]) for name, settings in named]
