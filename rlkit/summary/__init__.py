"""Losses, histograms, images and the rest, to TensorBoard and JSON Lines, from any training loop.

    with Writer("runs/demo") as writer:
        for step, batch in enumerate(batches):
            writer.step = step
            writer.losses({"value": train_step(batch)})
            writer.weights(model, "torso")

Only constructing a `RunningMean` imports TensorFlow.
"""

from rlkit.summary.averages import MovingAverage, RunningMean
from rlkit.summary.tags import flatten_tags
from rlkit.summary.writer import Writer

__all__ = ["MovingAverage", "RunningMean", "Writer", "flatten_tags"]
