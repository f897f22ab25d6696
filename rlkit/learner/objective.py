"""What an agent asks the Learner to minimise, and the gradient step that does it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rlkit.agent.settings import AgentSettings
from rlkit.errors import SettingError
from rlkit.learner.compiled import flatten
from rlkit.learner.optimizers import follows_lr
from rlkit.networks.keras_backend import KerasNetwork, Tensors
from rlkit.scopes import scope_vars
from rlkit.summary import RunningMean
from rlkit.system.backend import Tensor, tf

UserTerm = Callable[[Any, Tensors], Tensor]  # of the batch and the loss's `outputs`

_FIRST_LOSS_SCALE = 2.0**15
_STEPS_TO_GROW = 2000


@dataclass(frozen=True)
class Loss:
    """The means of `terms` are summed and minimised; those of `metrics` are only logged.

    `outputs` is what a user's own loss or metric gets to see. `weight` [B] multiplies each term of that shape.
    `error` [B] is what a prioritized replay goes by.
    """

    terms: Tensors
    metrics: Tensors = field(default_factory=dict)
    outputs: Tensors = field(default_factory=dict)
    weight: Tensor = None
    error: Tensor = None


@dataclass(frozen=True)
class Objective:
    """A loss that trains the networks in `scopes`, with an optimizer of its own.

    `name` tells several objectives apart in tags, and `lr` names the setting that holds the learning rate.
    It takes a step in one update out of `every`. A call's updates end early, after the first in which the metric
    that `halt` names is above its limit.
    """

    loss: Callable[[Any], Loss]
    scopes: tuple[str, ...]
    name: str = ""
    lr: str = "lr"
    every: int = 1
    halt: tuple[str, float] | None = None


class Gradients(NamedTuple):
    """What one batch gives for one objective."""

    gradients: Tensors  # of each variable that has one
    scalars: Tensors  # to log, by tag
    terms: Tensors
    error: Tensor


class TrainStep:
    """The tensors and the state of one objective's gradient steps."""

    def __init__(
        self,
        objective: Objective,
        networks: Mapping[str, KerasNetwork],
        everything: Mapping[str, Any],
        settings: AgentSettings,
        optimizers: list[Any],
        extra: tuple[Mapping[str, UserTerm], Mapping[str, UserTerm]],
    ) -> None:
        self.objective, self.optimizers, self._settings = objective, optimizers, settings
        self._networks = [networks[scope] for scope in objective.scopes]
        self._extra_losses, self._extra_metrics = extra
        self._prefix = f"{objective.name}/" if objective.name else ""
        self.variables = {
            path: variable
            for scope in objective.scopes
            for path, variable in scope_vars(everything, scope, trainable_only=True).items()
        }
        decay = settings.weight_decay
        decay = decay if isinstance(decay, dict) else {"**/*kernel": decay} if decay else {}
        self._decays = self._factors(everything, decay)
        self._speeds = self._factors(everything, settings.grad_scale)
        for optimizer in optimizers:
            optimizer.build(list(self.variables.values()))
        self._follows_lr = [follows_lr(optimizer) for optimizer in optimizers]
        # Updates skipped in a row, the position of the last one's first bad variable, and all skipped.
        self.guard = tf.Variable(np.zeros(3, np.float32), trainable=False)
        # The factor on the loss, and the good steps since it changed.
        self.loss_scale = tf.Variable([_FIRST_LOSS_SCALE, 0.0]) if settings.precision == "float16" else None
        self._tags: list[str] = []
        self._means: RunningMean | None = None

    def slope(self, batch: Any) -> Gradients:
        values = {path: variable.value for path, variable in self.variables.items()}
        statistics = [(v, tf.identity(v.value)) for network in self._networks for v in network.statistics()]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(list(values.values()))
            loss = self.objective.loss(batch)
            terms = self._terms(batch, loss)
            means = {name: tf.reduce_mean(term) for name, term in terms.items()}
            penalties = self._penalties()
            total = tf.add_n([*means.values(), *penalties.values()])
            scale = 1.0 if self.loss_scale is None else self.loss_scale[0]
            scaled = total * scale
        for variable, before in statistics:  # one overflow would spoil a moving average for good
            variable.assign(tf.where(tf.math.is_finite(variable.value), variable.value, before))
        found = tape.gradient(scaled, values)
        gradients = {path: tf.convert_to_tensor(g) / scale for path, g in found.items() if g is not None}
        if penalties:
            penalty = tf.add_n(list(penalties.values()))
            means |= penalties | {"losses": tf.add_n(list(means.values())), "penalties": penalty}
        metrics = loss.metrics | {k: f(batch, loss.outputs) for k, f in self._extra_metrics.items()}
        scalars = {f"loss/{self._prefix}{name}": mean for name, mean in (means | {"total": total}).items()}
        scalars |= {f"train/{name}": tf.reduce_mean(tf.cast(x, "float32")) for name, x in metrics.items()}
        return Gradients(gradients, scalars, {self._prefix + name: term for name, term in terms.items()}, loss.error)

    def clip(self, gradients: Tensors, scalars: Tensors) -> tuple[Tensors, Tensor]:
        """The clipped gradients, and the position of the first that is not finite, or -1. Logs the scalars."""
        settings = self._settings
        squares = tf.stack([_sum_squares(gradients[p]) if p in gradients else 0.0 for p in self.variables])
        norm = before = tf.sqrt(tf.reduce_sum(squares))
        first = tf.argmax(tf.where(tf.math.is_finite(squares), squares, np.inf), output_type="int32")
        bad = tf.where(tf.math.is_finite(norm), -1, first)
        clipped = tf.constant(False)
        if (limit := settings.clip_value) is not None:
            clipped = tf.reduce_any([tf.reduce_max(tf.abs(g)) > limit for g in gradients.values()])
            gradients = {path: tf.clip_by_value(g, -limit, limit) for path, g in gradients.items()}
            norm = tf.linalg.global_norm(list(gradients.values()))
        if (limit := settings.clip_norm) is not None:
            clipped |= norm > limit
            factor = limit / tf.maximum(norm, limit)
            gradients = {path: g * factor for path, g in gradients.items()}
        own = {"norm": before, "clipped": clipped}
        if self.loss_scale is not None:
            own["loss_scale"] = self._adapt_loss_scale(bad < 0)
        self._log(scalars | {f"gradients/{self._prefix}{name}": value for name, value in own.items()})
        return gradients, bad

    def apply(self, gradients: Tensors, bad: Tensor, lr: Tensor, stage: int) -> None:
        """Takes a step with optimizer number `stage`, or counts a skipped one."""
        optimizer = self.optimizers[stage]

        def step() -> None:
            before = {path: tf.identity(self.variables[path].value) for path in self._speeds}
            optimizer.apply(list(gradients.values()), [self.variables[path] for path in gradients])
            # Adam and RMSprop undo any factor on a gradient, so the factor goes on the step.
            for path, speed in self._speeds.items():
                self.variables[path].assign(before[path] + speed * (self.variables[path].value - before[path]))

        if self._follows_lr[stage]:
            optimizer.learning_rate = lr
        if gradients:
            tf.cond(bad < 0, step, lambda: None)
        streak, _, skipped = tf.unstack(self.guard)
        counted = tf.stack([streak + 1, tf.cast(bad, "float32"), skipped + 1])
        self.guard.assign(tf.where(bad < 0, tf.stack([0.0, 0.0, skipped]), counted))

    def pop_metrics(self) -> dict[str, float]:
        """The mean of each scalar since the last call. Those without a finite value are left out."""
        means = dict(zip(self._tags, np.asarray(self._means.pop()).tolist())) if self._means else {}
        return {tag: mean for tag, mean in means.items() if np.isfinite(mean)}

    def state_variables(self) -> list[Any]:
        scale = [] if self.loss_scale is None else [self.loss_scale]
        return [self.guard, *scale, *(v for optimizer in self.optimizers for v in optimizer.variables)]

    def _factors(self, everything: Mapping[str, Any], by_scope: Mapping[str, float]) -> dict[str, float]:
        """A factor for each of this objective's variables in the scopes. A later scope wins."""
        factors = {path: factor for scope, factor in by_scope.items() for path in scope_vars(everything, scope)}
        return {path: factor for path, factor in factors.items() if path in self.variables}

    def _terms(self, batch: Any, loss: Loss) -> Tensors:
        refuse_taken("loss", self._extra_losses, loss.terms)
        refuse_taken("metric", self._extra_metrics, loss.metrics)
        terms = loss.terms | {k: tf.cast(f(batch, loss.outputs), "float32") for k, f in self._extra_losses.items()}
        if loss.weight is None:
            return terms
        return {k: term * loss.weight if term.shape == loss.weight.shape else term for k, term in terms.items()}

    def _penalties(self) -> Tensors:
        parts = {
            "weight_decay": [w * tf.nn.l2_loss(self.variables[path].value) for path, w in self._decays.items()],
            "layers": [tf.reduce_sum(tf.cast(x, "float32")) for n in self._networks for x in n.added_losses],
        }
        return {name: tf.add_n(terms) for name, terms in parts.items() if terms}

    def _adapt_loss_scale(self, finite: Tensor) -> Tensor:
        """Halves the scale on an overflow, and doubles it after a long run without one."""
        assert self.loss_scale is not None
        scale, good = tf.unstack(self.loss_scale)
        grown = tf.where(good + 1 >= _STEPS_TO_GROW, tf.stack([2 * scale, 0.0]), tf.stack([scale, good + 1]))
        self.loss_scale.assign(tf.where(finite, grown, tf.stack([scale / 2, 0.0])))
        return scale

    def _log(self, scalars: Tensors) -> None:
        if self._means is None:
            device = self.guard.device
            with tf.init_scope(), tf.device(device):
                self._tags, self._means = list(scalars), RunningMean((len(scalars),))
        self._means.add(flatten([scalars[tag] for tag in self._tags]))


def refuse_taken(kind: str, names: Iterable[str], taken: Iterable[str]) -> None:
    if clashes := sorted(set(names) & set(taken)):
        raise SettingError(f"The {kind} name {clashes[0]!r} is taken. Give yours another.")


def _sum_squares(x: Tensor) -> Tensor:
    return tf.reduce_sum(tf.square(x))
