"""Splits each batch among several devices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rlkit.learner.train_step import Gradients, TrainStep
from rlkit.system.backend import tf


class Replicas:
    """The variables and the optimizer stay on the first device, so a run's state is the same on any number.

    Each device works out the gradients of its part of a batch. They are averaged here, and clipped afterwards.
    """

    def __init__(self, devices: Sequence[str]) -> None:
        reduction = tf.distribute.ReductionToOneDevice(devices[0])
        self._strategy = tf.distribute.MirroredStrategy(list(devices), reduction)

    def gradients(self, step: TrainStep, batch: Any) -> Gradients:
        strategy = self._strategy

        @tf.autograph.experimental.do_not_convert
        def part(index: int) -> Gradients:
            return step.gradients(batch.part(index, strategy.num_replicas_in_sync))

        indices = strategy.experimental_distribute_values_from_function(lambda place: place.replica_id_in_sync_group)
        found = strategy.run(part, (indices,))
        gradients, scalars = (
            {name: strategy.reduce("MEAN", each, None) for name, each in tensors.items()}
            for tensors in (found.gradients, found.scalars)
        )
        errors = strategy.experimental_local_results(found.error)
        return Gradients(gradients, scalars, {}, None if errors[0] is None else tf.concat(errors, 0))
