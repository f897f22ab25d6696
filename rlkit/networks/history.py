"""Observations can carry their history, so that a recurrent network can be called on a batch of transitions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from rlkit.networks.keras_batch_norm import counted_rows, counting_only
from rlkit.system.backend import Tensor, tf

Tensors = dict[str, Tensor]
# From inputs [T × S, ...], `training`, a state and resets [T, S] to each layer's output and each GRU's last state.
Unroll = Callable[[Tensors, bool, Tensor, Tensor], tuple[Tensors, list[Tensor]]]


class History(NamedTuple):
    """A history holds S sequences of W observations, and the recurrent state that each starts from."""

    inputs: Tensors  # [S, W, ...]: the burn-in, and then the rest
    state: Tensor  # [S, size], before the first
    padding: Tensor  # [S, burn-in]: the steps before the episode's start, after which the state is cleared; or None


class SequenceObservations(dict[str, Tensor]):
    """These are observations [S × L, ...] that know the sequences which they were taken from.

    Args:
        history: The S sequences.
        at: The observations' positions [S, L] in them, counted from the end of the burn-in.
    """

    def __init__(self, history: History, at: Tensor) -> None:
        self._history, self._at = history, at
        self._burn_in = 0 if history.padding is None else history.padding.shape[1]
        self._rest = {name: _time_first(x[:, self._burn_in :]) for name, x in history.inputs.items()}
        super().__init__(self._pick(self._rest))

    def part(self, index: int, count: int) -> SequenceObservations:
        """Splits the sequences into `count` equal parts, and returns the one at `index`."""
        size = self._at.shape[0] // count

        def cut(x: Any) -> Any:
            return x if x is None else x[index * size : (index + 1) * size]

        return SequenceObservations(tf.nest.map_structure(cut, self._history), cut(self._at))

    def through(self, unroll: Unroll, training: bool) -> Tensors:
        """Returns each layer's output at these observations. No gradient flows into the burn-in.

        Args:
            unroll: The network's forward pass over time.
            training: Whether the pass after the burn-in is a learning pass.
        """
        inputs, state, padding = self._history
        if padding is not None:
            before = {name: _time_first(x[:, : self._burn_in]) for name, x in inputs.items()}
            state = tf.stop_gradient(tf.concat(unroll(before, False, state, tf.transpose(padding))[1], 1))
        steps = next(iter(inputs.values())).shape[1] - self._burn_in
        resets = tf.zeros([steps, state.shape[0]], "bool")
        with counting_only(self._counted(steps * state.shape[0]) if training else None):
            return self._pick(unroll(self._rest, training, state, resets)[0])

    def _rows(self) -> Tensor:
        """Returns where each of these observations is among the [T × S] steps after the burn-in."""
        count = self._at.shape[0]
        return tf.reshape(self._at * count + tf.range(count)[:, None], [-1])

    def _counted(self, size: int) -> Tensor:
        """Returns which of those `size` steps are among these observations, and valid."""
        rows, valid = self._rows(), counted_rows()
        counts = tf.ones_like(rows) if valid is None else tf.cast(valid, rows.dtype)
        return tf.math.unsorted_segment_sum(counts, rows, size) > 0

    def _pick(self, values: Tensors) -> Tensors:
        rows = self._rows()
        return {name: tf.gather(x, rows) for name, x in values.items()}


def _time_first(x: Tensor) -> Tensor:
    """Reshapes [S, T, ...] to [T × S, ...]."""
    return tf.reshape(tf.transpose(x, [1, 0, *range(2, len(x.shape))]), [-1, *x.shape[2:]])
