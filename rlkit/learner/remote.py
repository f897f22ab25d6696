"""A3C's division of labour: a worker's learner computes gradients, and the run's learner applies them."""

from __future__ import annotations

from typing import Any

import numpy as np

from rlkit.learner.compiled import Feed, flatten, unflatten
from rlkit.learner.learner import Call, Learner
from rlkit.learner.train_step import ClippedGradients, TrainStep
from rlkit.networks.keras_backend import Tensors
from rlkit.spaces.observations import Arrays
from rlkit.system.backend import Tensor, tf


class RemoteGradients:
    """This wraps a learner's `gradients` and its `apply` in a compiled call each, so that two processes can share them.

    What travels between the two is one vector. It holds each objective's clipped gradients and the position of its
    first bad one, and then what the pass changed without a gradient, such as BatchNorm's statistics.
    """

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        variables = [v for step in learner.steps for network in step.networks for v in network.variables.values()]
        self._carried = list({id(v): v for v in variables if not v.trainable}.values())

    def compute(self, feed: Feed, parameters: np.ndarray) -> np.ndarray:
        """In a worker: takes over the run's published `parameters`, and returns the vector for the feed's one batch."""
        return np.asarray(self._learner.compile(self._compute)(feed._replace(learner={"parameters": parameters})))

    def start_applying(self, vector: np.ndarray, switched: bool, schedules: Arrays, updates_so_far: int) -> Tensor:
        """In the run's process: starts one update along a worker's `vector`, as `Learner.start` starts a call."""
        learner = self._learner
        feed = learner.with_phase(Feed({}, {}, schedules, {}, {"gradients": vector}), updates_so_far)
        return learner.compile(self._apply, Call(1, switched), xla=True)(feed)

    def _compute(self, feed: Feed) -> Tensor:
        learner, published = self._learner, self._learner.problem.published
        for variable, value in zip(published, unflatten(feed.learner["parameters"], [v.shape for v in published])):
            variable.assign(tf.cast(value, variable.dtype))
        batch = learner.read(learner.with_estimates(feed), 0)
        found = [learner.gradients(step, batch) for step in learner.steps]
        return learner.fuse(self._clip_and_pack)([(each.by_path, each.scalars) for each in found])

    def _clip_and_pack(self, found: list[tuple[Tensors, Tensors]]) -> Tensor:
        parts = []
        for step, (by_path, scalars) in zip(self._learner.steps, found):
            clipped = step.clip(by_path, scalars)
            parts += [clipped.by_path.get(path, tf.zeros(v.shape)) for path, v in step.variables.items()]
            parts.append(clipped.first_bad)
        return flatten([*parts, *(variable.value for variable in self._carried)])

    def _apply(self, call: Call, feed: Feed) -> Tensor:
        learner = self._learner
        shapes = [shape for step in learner.steps for shape in (*(v.shape for v in step.variables.values()), ())]
        parts = iter(unflatten(feed.learner["gradients"], shapes + [v.shape for v in self._carried]))
        received = {}
        for step in learner.steps:
            by_path = {path: next(parts) for path in step.variables}
            received[step] = ClippedGradients(by_path, tf.cast(next(parts), "int32"))
        finite = tf.reduce_all([each.first_bad < 0 for each in received.values()])
        for variable, value in zip(self._carried, parts):
            variable.assign(tf.where(finite, tf.cast(value, variable.dtype), variable.value))

        def apply(step: TrainStep, carry: Any) -> Any:
            learner.apply(learner.everything, step, received[step], feed.schedules[step.objective.lr], call.switched)
            return carry

        learner.each_due(learner.everything, feed, 0, apply)
        return learner.result(tf.constant(0), tf.zeros([0]))
