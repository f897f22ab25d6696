"""Looks inside one update, for the histograms and images of the summaries."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rlkit.learner.batches import Batch, BatchReader
from rlkit.learner.compiled import Compiled, Feed
from rlkit.learner.learner import Learner
from rlkit.learner.valid_rows import valid_entries
from rlkit.spaces.observations import Arrays
from rlkit.system.backend import Tensor, tf


class Inspection(NamedTuple):
    """An inspection is what the losses compute on the valid rows of one batch."""

    losses: Arrays  # each term [B], by name
    gradients: Arrays  # by path
    activations: dict[str, tuple[np.ndarray, np.ndarray]]  # before and after the activation function, by layer


def inspect(learner: Learner, feed: Feed) -> Inspection:
    """Runs the losses eagerly on the feed's first batch, and leaves every variable as it was."""
    problem = learner.problem
    networks = problem.networks.values()
    changing = [v for network in networks for v in network.variables.values() if not v.trainable]
    changing += [v for network in networks for v in network.seed_states().values()]
    kept = [tf.identity(variable.value) for variable in changing]
    found = Inspection({}, {}, {})

    def look(tensors: Feed) -> None:
        batch = BatchReader(problem.inputs, problem.sequences)(learner.with_estimates(tensors), 0)
        for step in learner.steps:
            gradients = step.gradients(batch)
            found.gradients.update({path: np.asarray(x) for path, x in gradients.by_path.items()})
            found.losses.update({name: _valid_rows(batch, term) for name, term in gradients.terms.items()})
        for scope, network in problem.networks.items():
            for name, (before, after) in (network.taps or {}).items():
                found.activations[f"{scope}/{name}"] = (_valid_rows(batch, before), _valid_rows(batch, after))

    for network in networks:
        network.taps = {}
    try:
        Compiled(look, learner.device, xla=False, eager=True)(feed)
    finally:
        for network in networks:
            network.taps = None
        for variable, value in zip(changing, kept):
            variable.assign(value)
    return found


def _valid_rows(batch: Batch, x: Tensor) -> np.ndarray:
    array = np.asarray(x, "f")
    if (valid := valid_entries(batch, array)) is None or not np.any(valid):
        return array
    return array[np.asarray(batch.valid)] if len(array) == len(batch.valid) else array[np.asarray(valid)]
