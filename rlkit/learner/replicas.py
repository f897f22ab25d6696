"""Data parallelism: a learner that splits each batch among several devices."""

from __future__ import annotations

from collections.abc import Sequence

from rlkit.learner.batches import Batch
from rlkit.learner.learner import Learner, Problem
from rlkit.learner.settings import ComputeSettings
from rlkit.learner.train_step import Gradients, TrainStep
from rlkit.system.backend import tf


class ReplicatedLearner(Learner):
    """This learner wraps `gradients`: each device differentiates its part of a batch, and the results are averaged.

    The variables and the optimizers stay on the first of the `devices`, so a run's state is the same on any number.
    Gradients are clipped after they are averaged.
    """

    def __init__(self, problem: Problem, settings: ComputeSettings, devices: Sequence[str]) -> None:
        super().__init__(problem, settings, devices[0])
        reduction = tf.distribute.ReductionToOneDevice(devices[0])
        self._strategy = tf.distribute.MirroredStrategy(list(devices), reduction)

    def suits_xla(self) -> bool:
        return False  # one XLA function cannot span devices

    def gradients(self, step: TrainStep, batch: Batch) -> Gradients:
        strategy = self._strategy

        @tf.autograph.experimental.do_not_convert
        def of_part(index: int) -> Gradients:
            return step.gradients(batch.part(index, strategy.num_replicas_in_sync))

        indices = strategy.experimental_distribute_values_from_function(lambda place: place.replica_id_in_sync_group)
        found = strategy.run(of_part, (indices,))
        by_path = {path: strategy.reduce("MEAN", each, None) for path, each in found.by_path.items()}
        scalars = {tag: strategy.reduce("MEAN", each, None) for tag, each in found.scalars.items()}
        errors = strategy.experimental_local_results(found.error)
        return Gradients(by_path, scalars, {}, None if errors[0] is None else tf.concat(errors, 0))
