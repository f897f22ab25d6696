"""Freezing: takes variables out of learning."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rlkit.scopes import any_scope_vars
from rlkit.system.backend import keras


def freeze(variables: Mapping[str, Any], layers: Iterable[Any], frozen: Sequence[str], only: Sequence[str]) -> set[str]:
    """Freezes the scopes in `frozen`, and if `only` names any, all outside those. Returns those paths."""
    paths = set(any_scope_vars(variables, frozen))
    if only:
        paths |= variables.keys() - any_scope_vars(variables, only).keys()
    chosen = {id(variables[path]) for path in paths}
    learning = {id(variable) for variable in variables.values() if variable.trainable} - chosen
    for layer in layers:
        is_batch_norm = isinstance(layer, keras.layers.BatchNormalization)
        if is_batch_norm and chosen & {id(layer.moving_mean), id(layer.moving_variance)}:
            layer.trainable = False  # it then uses its statistics, and leaves them alone
    for variable in variables.values():
        variable.trainable = id(variable) in learning
    return paths
