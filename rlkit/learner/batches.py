"""The batches that losses get, and how they are read from the tensors of a compiled call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from rlkit.errors import SettingError
from rlkit.networks.history import History, SequenceObservations
from rlkit.networks.keras_backend import Tensors
from rlkit.system.backend import Tensor, tf

Key = tuple[str, ...]
_OBSERVATIONS = ("obs", "next_obs", "last_obs")
_NO_EXTRAS: Any = MappingProxyType({})


class Transitions(NamedTuple):
    """A batch of B transitions. A is the number of discrete actions, and D that of continuous dimensions."""

    obs: Tensors  # [B, ...], normalised, by input: `vector`, `image`, `index`
    action: Tensor  # [B, 1] counted from 0, or [B, D] within [-1, 1]
    reward: Tensor  # [B], summed over up to n_step steps
    discount: Tensor  # [B]: γ to the power of those steps, or 0 after a termination
    next_obs: Tensors  # [B, ...]: after those steps; an episode's true final observation where it ended
    next_mask: Tensor  # [B, A], or None
    weight: Tensor  # [B]: importance weights, under prioritized replay or with memory; or None
    noise: Tensor  # [B, draws, D], standard normal; or None
    scheduled: Tensors  # the present value of each setting that is a schedule
    extras: Tensors = _NO_EXTRAS  # [B, ...]: whatever else the experience source gives
    mask: Tensor = None  # [B, A]: the actions that were legal in `obs`; or None

    def part(self, index: int, count: int) -> Transitions:
        """One of `count` equal parts."""
        size = self.reward.shape[0] // count
        rows = {name: x for name, x in self._asdict().items() if name != "scheduled"}
        recalled = {name: x.part(index, count) for name, x in rows.items() if isinstance(x, SequenceObservations)}
        return self._replace(**_map(lambda x: x[index * size : (index + 1) * size], rows) | recalled)


class Sequences(NamedTuple):
    """A batch of T steps of N environments. What networks read is flat, with B = T × N and time outermost."""

    obs: Tensors  # [B, ...], normalised, by input: `vector`, `image`, `index`
    mask: Tensor  # [B, A], or None
    action: Tensor  # [B, choices] counted from 0, or [B, D] with the bounds at ±1
    reward: Tensor  # [T, N]
    discount: Tensor  # [T, N]: γ, or 0 after a termination
    reset: Tensor  # [T, N]: whether a new episode follows
    final_value: Tensor  # [T, N]: the output `value` for a truncated episode's final observation; or None
    last_obs: Tensors  # [N, ...], after the last step
    state: Tensor  # [N, size]: the recurrent state before the first step; or None
    weight: Tensor  # [B]: 0 for steps that a vector environment spent on a reset; or None
    kept: Tensors  # see `extras`
    scheduled: Tensors  # the present value of each setting that is a schedule
    next_obs: Tensors = None  # type: ignore[assignment]  # [B, ...]; the true final observation where an episode ended
    next_mask: Tensor = None  # [B, A], or None
    final_state: Tensor = None  # [B, size]: where an episode ended, the state that reads `next_obs`; or None

    @property
    def extras(self) -> Tensors:
        """[B, ...]: the outputs that acted, under `Recorded` exploration, and what the Plan's `estimate` gave."""
        return self.kept

    def next_values(self, value: Tensor, last_value: Tensor, final_value: Tensor = None) -> Tensor:
        """The value [T, N] of what follows each step, from the values of `obs` [T, N] and of `last_obs` [N].

        Where an episode ended, it is `final_value` [T, N], which defaults to the batch's own.
        """
        final_value = self.final_value if final_value is None else final_value
        if final_value is None:
            raise SettingError(
                "next_values cannot value a truncation, since no network that acts has an output named value. "
                "Pass it final_value, your value of batch.next_obs."
            )
        return tf.where(self.reset, final_value, tf.concat([value[1:], last_value[None]], 0))

    def take(self, rows: Tensor) -> Sequences:
        """The steps at `rows` [T', N'] of the B. `state` and `last_obs` fit only where each column is a whole one."""
        flat, envs, fields = tf.reshape(rows, [-1]), rows[0] % self.reward.shape[1], self._asdict()
        del fields["scheduled"]
        by_env = {name: fields.pop(name) for name in ("last_obs", "state")}
        by_time = {name: fields.pop(name) for name in ("reward", "discount", "reset", "final_value")}
        return self._replace(
            **_map(lambda x: tf.gather(x, flat), fields),
            **_map(lambda x: tf.gather(x, envs), by_env),
            **_map(lambda x: tf.gather(tf.reshape(x, [-1]), rows), by_time),
        )

    def part(self, index: int, count: int) -> Sequences:
        """One of `count` equal parts of the environments."""
        rows = np.arange(self.action.shape[0], dtype=np.int32).reshape(self.reward.shape)
        return self.take(tf.constant(np.split(rows, count, 1)[index]))


class Feed(NamedTuple):
    """All that one compiled call reads, in namespaces whose names cannot collide. Arrays outside, tensors inside."""

    per_update: dict[str, Any]
    shared: dict[str, Any]
    schedules: dict[str, Any]
    statistics: dict[str, Any]
    learner: dict[str, Any]  # what the learner itself adds

    def flat(self) -> dict[Key, Any]:
        found: dict[Key, Any] = {}
        for namespace, fields in zip(self._fields, self):
            for name, x in fields.items():
                if isinstance(x, dict):
                    found.update({(namespace, name, key): leaf for key, leaf in x.items()})
                else:
                    found[namespace, name] = x
        return found

    @classmethod
    def nested(cls, flat: Mapping[Key, Any]) -> Feed:
        feed = cls({}, {}, {}, {}, {})
        for (namespace, name, *key), x in flat.items():
            if key:
                getattr(feed, namespace).setdefault(name, {})[key[0]] = x
            else:
                getattr(feed, namespace)[name] = x
        return feed


def read_batch(feed: Feed, index: Tensor, sequences: bool, prepare: Callable[..., Tensors]) -> Any:
    """The batch of update `index`, or with None the shared fields alone. `prepare` is as from `with_shifts`."""
    own = {} if index is None else _map(lambda x: x[index], feed.per_update)
    fields = feed.shared | own | {"scheduled": feed.schedules}
    fields["kept" if sequences else "extras"] = fields.pop("extras", {})
    rows, cls = fields.pop("rows", None), Sequences if sequences else Transitions
    shifts = fields.pop("shifts", {})
    history, recall = fields.pop("history", None), fields.pop("recall", None)
    if unknown := fields.keys() - set(cls._fields):
        raise SettingError(f"{cls.__name__} has no field {min(unknown)!r}. Put arrays of your own under `extras`.")
    batch: Any = cls._make(map(fields.get, cls._fields))
    batch = batch if rows is None else batch.take(rows)
    read = {x: prepare(getattr(batch, x), feed.statistics, shifts.get(x)) for x in _OBSERVATIONS if x in fields}
    if history is not None:
        read |= _recalled(history, recall, feed.statistics, shifts.get("history"), prepare)
    return batch._replace(**read)


def with_shifts(normalize: Callable[[Tensors, Tensors], Tensors]) -> Callable[..., Tensors]:
    """A function that normalises encoded observations by their statistics, and then shifts images by any offsets."""

    def prepare(encoded: Tensors, statistics: Tensors, offsets: Tensor) -> Tensors:
        read = normalize(encoded, statistics)  # first, since it takes off each pixel's own mean
        return read if offsets is None else _map(lambda x: _shifted(x, offsets) if len(x.shape) == 4 else x, read)

    return prepare


def _recalled(
    history: Tensors, recall: Tensors, statistics: Tensors, offsets: Tensor, prepare: Callable[..., Tensors]
) -> dict[str, Any]:
    """`obs` and `next_obs` from the sequences of `SequenceReader`. All images of a sequence move by its offsets."""
    count, steps = next(iter(history.values())).shape[:2]
    offsets = None if offsets is None else tf.repeat(offsets, steps, 0)
    inputs = prepare(_map(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), history), statistics, offsets)
    whole = History(
        _map(lambda x: tf.reshape(x, [count, steps, *x.shape[1:]]), inputs), recall["state"], recall.get("padding")
    )
    return {
        "obs": SequenceObservations(whole, recall["at"]),
        "next_obs": SequenceObservations(whole, recall["next_at"]),
    }


def _shifted(images: Tensor, offsets: Tensor) -> Tensor:
    """Images [B, H, W, C], each moved by its offsets [B, 2] with its edge repeated."""
    _, height, width, channels = images.shape
    rows = tf.clip_by_value(tf.range(height) + offsets[:, :1], 0, height - 1)
    columns = tf.clip_by_value(tf.range(width) + offsets[:, 1:], 0, width - 1)
    pixels = tf.reshape(images, [-1, height * width, channels])
    return tf.gather(pixels, rows[:, :, None] * width + columns[:, None, :], batch_dims=1)


def _map(function: Callable[[Tensor], Tensor], fields: Mapping[str, Any]) -> dict[str, Any]:
    return {
        k: _map(function, x) if isinstance(x, Mapping) else x if x is None else function(x) for k, x in fields.items()
    }
