"""Periodic resets of an agent's weights (Nikishin et al., 2022), for the setting `reset_every`."""

from __future__ import annotations

import re
from collections.abc import Mapping

from rlkit.agent.scoped import Scoped
from rlkit.scopes import Scope, scope_vars

_KEPT_BY_CONVOLUTIONS = 0.5  # as in BBF (Schwarzer et al., 2023)


def reset_scopes(scoped: Scoped, given: Mapping[str, float]) -> list[tuple[Scope, float]]:
    """Each scope to reset, with the fraction that it keeps. By default, all networks that learn."""
    if given:
        for scope in given:
            scope_vars(scoped.online(), scope)  # refuses one that matches nothing
        return list(given.items())
    layers: dict[float, list[str]] = {}
    for scope, network in scoped.networks.items():
        convolutions = {path.rpartition("/")[0] for path, x in network.variables.items() if len(x.shape) == 4}
        for path, variable in network.variables.items():
            if variable.trainable:
                keep = _KEPT_BY_CONVOLUTIONS if path.rpartition("/")[0] in convolutions else 0.0
                layers.setdefault(keep, []).append(re.escape(f"{scope}/{path}"))
    return [(re.compile(f"^(?:{'|'.join(paths)})$"), keep) for keep, paths in layers.items()]
