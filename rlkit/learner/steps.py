"""Gives each of an agent's objectives its optimizers, and its share of the user's losses and metrics."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rlkit.agent.settings import AgentSettings
from rlkit.config.schedules import Schedule
from rlkit.errors import SettingError
from rlkit.learner.objective import Objective, TrainStep, UserTerm, refuse_taken
from rlkit.learner.optimizers import follows_lr, make_optimizer
from rlkit.networks.keras_backend import KerasNetwork
from rlkit.scopes import scope_vars


def make_descents(
    objectives: Sequence[Objective],
    networks: Mapping[str, KerasNetwork],
    variables: Mapping[str, Any],
    settings: AgentSettings,
    optimizer: Any,
    losses: Mapping[str, UserTerm],
    metrics: Mapping[str, UserTerm],
) -> list[TrainStep]:
    """One for each objective that has something left to train. `optimizer` is a name or a Keras optimizer."""
    if not all(isinstance(terms, Mapping) and all(map(callable, terms.values())) for terms in (losses, metrics)):
        raise SettingError("losses and metrics must each be a dict of functions of (batch, outputs).")
    if settings.switch_optimizer and not follows_lr(optimizer):
        raise SettingError("switch_optimizer follows lr, so give the schedule as lr and not in the optimizer.")
    scheduled = [name for name, value in vars(settings).items() if isinstance(value, Schedule)]
    descents = []
    for objective in objectives:
        if any(scope_vars(variables, scope, trainable_only=True) for scope in objective.scopes):
            optimizers = [make_optimizer(optimizer, settings.optimizer_args)]
            if settings.switch_optimizer:
                optimizers.append(make_optimizer(settings.switch_optimizer, settings.switch_optimizer_args))
            terms = (_share(objective, objectives, losses), _share(objective, objectives, metrics))
            refuse_taken("loss", terms[0], ("total", "losses", "penalties", "weight_decay", "layers"))
            refuse_taken("metric", terms[1], ("return", "length", *scheduled))
            descents.append(TrainStep(objective, networks, variables, settings, optimizers, terms))
    if not descents:
        raise SettingError("freeze and trainable leave nothing to learn. Leave at least one scope free.")
    return descents


def _share(objective: Objective, objectives: Sequence[Objective], terms: Mapping[str, UserTerm]) -> dict[str, UserTerm]:
    """A name such as `actor/smooth` goes to that objective, and any other to the first."""
    homes = {o.name: o for o in objectives}
    mine = {k: f for k, f in terms.items() if homes.get(k.split("/")[0], objectives[0]) is objective}
    return {name.removeprefix(f"{objective.name}/"): function for name, function in mine.items()}
