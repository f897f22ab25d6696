"""Periodic resets of an agent's weights (Nikishin et al., 2022), for the setting `reset_every`."""

from __future__ import annotations

import re
from collections.abc import Mapping

from rlkit.agent.scoped import Scoped
from rlkit.agent.trainer import Trainer
from rlkit.config.schedules import resets_by
from rlkit.scopes import Scope, scope_vars

_KEPT_BY_CONVOLUTIONS = 0.5  # as in BBF (Schwarzer et al., 2023)


class PeriodicResets:
    """These resets are a hook of the trainer, which runs before the first burst after each multiple of a period.

    They leave out the end of a run, where a fresh network would have no time to recover.

    Args:
        trainer: The agent's trainer, which keeps the count of periods for checkpoints.
        period: The steps between resets.
        keep: The scopes to reset, each with the fraction that it keeps. If empty, all networks that learn.
    """

    def __init__(self, trainer: Trainer, period: int, keep: Mapping[str, float]) -> None:
        self._trainer, self._period, self._scopes = trainer, period, _scopes(trainer.scoped, keep)

    def __call__(self, step: int) -> None:
        due = resets_by(step, self._period, self._trainer.source.context.timeline)
        if due > self._trainer.periodic_resets:
            self._trainer.periodic_resets = due
            for scope, keep in self._scopes:
                self._trainer.reset(scope, keep)


def _scopes(scoped: Scoped, given: Mapping[str, float]) -> list[tuple[Scope, float]]:
    """Returns each scope to reset, with the fraction that it keeps. By default, all networks that learn."""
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
