"""The batches that losses get, which are views of the record, and how they are read inside a compiled call."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from rlkit.errors import SettingError
from rlkit.experience.rollout import Fields, map_fields
from rlkit.learner.compiled import Feed
from rlkit.networks.history import History, SequenceObservations
from rlkit.networks.keras_backend import Fuse, Tensors, prepare
from rlkit.spaces.observations import Input
from rlkit.system.backend import Tensor, tf

_NO_EXTRAS: Any = MappingProxyType({})


class Transitions(NamedTuple):
    """This is a batch of B transitions. A is the number of discrete actions, and D that of continuous dimensions.

    Attributes:
        obs: [B, ...], normalised, by input: `vector`, `image`, `index`.
        action: [B, 1] counted from 0, or [B, D] within [-1, 1].
        reward: [B], summed over up to n_step steps.
        discount: [B]: γ to the power of those steps, or 0 after a termination.
        next_obs: [B, ...]: after those steps; an episode's true final observation where it ended.
        next_mask: [B, A], or None.
        weight: [B]: what each row's loss is multiplied by, which is 0 where it is not valid; or None.
        noise: [B, draws, D], standard normal; or None.
        scheduled: The present value of each setting that is a schedule.
        extras: [B, ...]: the record's extras, and whatever else the experience source gives.
        mask: [B, A]: the actions that were legal in `obs`; or None.
        valid: [B]: false for the rows that fill up a sequence; or None if there are none.
        coverage_weight: [B]: the part of `weight` that evens out how sequences cover steps; or None.
        members: Which of the objective's `members` learn from it; or None if all do.
    """

    obs: Tensors
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_obs: Tensors
    next_mask: Tensor
    weight: Tensor
    noise: Tensor
    scheduled: Tensors
    extras: Tensors = _NO_EXTRAS
    mask: Tensor = None
    valid: Tensor = None
    coverage_weight: Tensor = None
    members: tuple[int, ...] | None = None

    def part(self, index: int, count: int) -> Transitions:
        """Returns the part number `index` of `count` equal ones."""
        size = self.reward.shape[0] // count
        parts: dict[str, Any] = {}
        for name, field in self._asdict().items():
            if isinstance(field, SequenceObservations):
                parts[name] = field.part(index, count)
            elif name != "scheduled":
                parts |= map_fields(lambda x: x[index * size : (index + 1) * size], {name: field})
        return self._replace(**parts)


class Sequences(NamedTuple):
    """This is a batch of T steps of N environments. What networks read is flat, with B = T × N and time outermost.

    Attributes:
        obs: [B, ...], normalised, by input: `vector`, `image`, `index`.
        mask: [B, A], or None.
        action: [B, choices] counted from 0, or [B, D] with the bounds at ±1.
        reward: [T, N].
        discount: [T, N]: γ, or 0 after a termination.
        reset: [T, N]: whether a new episode follows.
        final_value: [T, N]: the output `value` for a truncated episode's final observation; or None.
        last_obs: [N, ...], after the last step.
        state: [N, size]: the recurrent state before the first step; or None.
        weight: [B]: what each row's loss is multiplied by, which is 0 where it is not valid; or None.
        extras: [B, ...]: the record's extras, such as the outputs that acted, and what `estimate` gave.
        scheduled: The present value of each setting that is a schedule.
        next_obs: [B, ...]; the true final observation where an episode ended.
        next_mask: [B, A], or None.
        final_state: [B, size]: the recurrent state that reads `next_obs`; or None.
        valid: [B]: false for a step spent on a reset, or for an absent agent; or None if there are none.
    """

    obs: Tensors
    mask: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    reset: Tensor
    final_value: Tensor
    last_obs: Tensors
    state: Tensor
    weight: Tensor
    extras: Tensors
    scheduled: Tensors
    next_obs: Tensors = None  # type: ignore[assignment]
    next_mask: Tensor = None
    final_state: Tensor = None
    valid: Tensor = None

    def next_values(self, value: Tensor, last_value: Tensor, final_value: Tensor = None) -> Tensor:
        """Returns the value [T, N] of what follows each step, without a pass over `next_obs`.

        Args:
            value: The values [T, N] of `obs`.
            last_value: The values [N] of `last_obs`.
            final_value: The values [T, N] to take where an episode ended. By default, the batch's own.
        """
        final_value = self.final_value if final_value is None else final_value
        if final_value is None:
            raise SettingError(
                "next_values cannot value a truncation, since no network that acts has an output named value. "
                "Pass it final_value, your value of batch.next_obs."
            )
        return tf.where(self.reset, final_value, tf.concat([value[1:], last_value[None]], 0))

    def take(self, rows: Tensor) -> Sequences:
        """Returns the steps at `rows` [T', N'] of the B. `state` and `last_obs` fit only if each column is whole."""
        flat, envs, fields = tf.reshape(rows, [-1]), rows[0] % self.reward.shape[1], self._asdict()
        del fields["scheduled"]
        by_env = {name: fields.pop(name) for name in ("last_obs", "state")}
        by_time = {name: fields.pop(name) for name in ("reward", "discount", "reset", "final_value")}
        return self._replace(
            **map_fields(lambda x: tf.gather(x, flat), fields),
            **map_fields(lambda x: tf.gather(x, envs), by_env),
            **map_fields(lambda x: tf.gather(tf.reshape(x, [-1]), rows), by_time),
        )

    def part(self, index: int, count: int) -> Sequences:
        """Returns the part number `index` of `count` equal parts of the environments."""
        rows = np.arange(self.action.shape[0], dtype=np.int32).reshape(self.reward.shape)
        return self.take(tf.constant(np.split(rows, count, 1)[index]))


Batch = Transitions | Sequences


class BatchReader:
    """A batch reader finishes, in compiled code, what an experience source began in NumPy.

    Some work is cheaper there, so a burst may ask for it with these fields: `rows` picks a minibatch of a rollout,
    `shifts` moves images, and `history` with `positions` stands for the observations of sequence replay.

    Args:
        inputs: The encoded observation.
        sequences: Whether batches are `Sequences` and not `Transitions`.
        fuse: Compiles the pass over the observations, which XLA makes in one go where a graph makes several.
    """

    def __init__(self, inputs: Mapping[str, Input], sequences: bool, fuse: Fuse = lambda function: function) -> None:
        self._inputs = inputs
        self._kind: Any = Sequences if sequences else Transitions
        self._prepare = fuse(self._normalize_and_shift)

    def __call__(self, feed: Feed, index: Tensor) -> Any:
        """Returns the batch of update number `index`, or with None a batch of the shared fields alone."""
        own = {} if index is None else map_fields(lambda x: x[index], feed.per_update)
        fields: Fields = {"extras": {}} | feed.shared | own | {"scheduled": feed.schedules}
        rows, shifts = fields.pop("rows", None), fields.pop("shifts", {})
        history, positions = fields.pop("history", None), fields.pop("positions", None)
        names = self._kind._fields
        if unknown := fields.keys() - set(names):
            raise SettingError(
                f"{self._kind.__name__} has no field {min(unknown)!r}. Put arrays of your own under `extras`."
            )
        batch: Any = self._kind(**{name: fields.get(name) for name in names})
        if rows is not None:
            batch = batch.take(rows)
        if history is not None:
            return batch._replace(**self._from_history(history, positions, feed.statistics, shifts.get("history")))
        observations = [name for name in ("obs", "next_obs", "last_obs") if name in fields]
        prepared = {x: self._prepare(getattr(batch, x), feed.statistics, shifts.get(x)) for x in observations}
        return batch._replace(**prepared)

    def _normalize_and_shift(self, encoded: Tensors, statistics: Tensors, offsets: Tensor) -> Tensors:
        inputs = prepare(self._inputs, encoded, statistics)  # first, since it takes off each pixel's own mean
        if offsets is None:
            return inputs
        return {name: _shifted(x, offsets) if self._inputs[name].is_image else x for name, x in inputs.items()}

    def _from_history(self, history: Tensors, positions: Tensors, statistics: Tensors, offsets: Tensor) -> Tensors:
        """Returns `obs` and `next_obs` for what `SequenceLayout` gave. All images of a sequence move alike."""
        count, steps = next(iter(history.values())).shape[:2]
        offsets = None if offsets is None else tf.repeat(offsets, steps, 0)
        flat = self._prepare(map_fields(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), history), statistics, offsets)
        inputs = map_fields(lambda x: tf.reshape(x, [count, steps, *x.shape[1:]]), flat)
        whole = History(inputs, positions["state"], positions.get("padding"))
        return {
            "obs": SequenceObservations(whole, positions["at"]),
            "next_obs": SequenceObservations(whole, positions["next_at"]),
        }


def _shifted(images: Tensor, offsets: Tensor) -> Tensor:
    """Returns images [B, H, W, C], each moved by its offsets [B, 2] with its edge repeated."""
    _, height, width, channels = images.shape
    rows = tf.clip_by_value(tf.range(height) + offsets[:, :1], 0, height - 1)
    columns = tf.clip_by_value(tf.range(width) + offsets[:, 1:], 0, width - 1)
    pixels = tf.reshape(images, [-1, height * width, channels])
    return tf.gather(pixels, rows[:, :, None] * width + columns[:, None, :], batch_dims=1)
