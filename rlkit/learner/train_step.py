"""One objective's gradient step: penalties, gradients, clipping, the non-finite guard and the optimizer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rlkit.errors import SettingError, TrainingError
from rlkit.learner.batches import Batch
from rlkit.learner.compiled import flatten
from rlkit.learner.joined_optimizer import JoinedOptimizer, optimizer_for
from rlkit.learner.objective import Loss, Objective, UserTerms
from rlkit.learner.optimizers import LossScale, NamedOptimizer
from rlkit.learner.settings import OptimizerSettings
from rlkit.learner.valid_rows import metric_mean, term_mean
from rlkit.networks.keras_backend import BuiltNetwork, Tensors
from rlkit.networks.keras_batch_norm import counting_only
from rlkit.scopes import any_scope_vars, scope_vars
from rlkit.summary import RunningMean
from rlkit.system.backend import Tensor, tf
from rlkit.system.internals import frozen_variable_ids

RESERVED_LOSS_NAMES = ("total", "losses", "penalties", "weight_decay", "layers")
MEMBER_MARK = "@member"  # in a checkpoint, it tells apart the counters of members that learn side by side


class Gradients(NamedTuple):
    """These are one objective's gradients on one batch, with what was computed on the way."""

    by_path: Tensors  # of each variable that has one
    scalars: Tensors  # to log, by tag
    terms: Tensors  # of the loss, before their means
    error: Tensor  # the TD errors [B], or None


class ClippedGradients(NamedTuple):
    """These are gradients that are ready for the optimizer."""

    by_path: Tensors
    first_bad: Tensor  # the position of the first variable whose gradient is not finite, or -1


class Guard(NamedTuple):
    """The guard counts the steps that were skipped because their gradients were not finite."""

    in_a_row: Any
    first_bad: Any  # of the last such step
    skipped: Any


class TrainStep:
    """A train step holds the computation and the state of one objective's gradient steps.

    Args:
        key: What names its state in checkpoints.
        objective: The loss, and the scopes that it trains.
        networks: All the agent's networks, by scope.
        everything: All the agent's variables, by path.
        settings: The optimizer's settings.
        optimizer: The user's Keras optimizer, in place of the one that the settings name.
        user_terms: The user's losses and metrics for this objective.
        scales_loss: Whether the loss is scaled, as float16 needs.
        members: The numbers of the objective's `members` that it trains, if other steps train the rest.

    Attributes:
        variables: What it trains, by path. It is empty if all its scopes are frozen.
    """

    def __init__(
        self,
        key: str,
        objective: Objective,
        networks: Mapping[str, BuiltNetwork],
        everything: Mapping[str, Any],
        settings: OptimizerSettings,
        optimizer: Any,
        user_terms: UserTerms,
        scales_loss: bool,
        members: tuple[int, ...] = (),
    ) -> None:
        self.objective, self._key, self._settings, self._user_terms = objective, key, settings, user_terms
        self.members = members
        scoped = any_scope_vars(everything, [objective.members[number] for number in members] or objective.scopes)
        self.variables = {path: variable for path, variable in scoped.items() if variable.trainable}
        held = set(map(id, scoped.values()))
        self.networks = [network for network in networks.values() if held & set(map(id, network.variables.values()))]
        self._known = {id(variable.value) for variable in everything.values()}
        self._prefix = f"{objective.name}/" if objective.name else ""
        decay = settings.weight_decay
        if not isinstance(decay, dict):
            decay = {"**/*kernel": decay} if decay else {}
        self._l2_weights = self._by_path(everything, decay)
        self._lr_factors = self._by_path(everything, settings.grad_scale)
        projected = any_scope_vars(everything, settings.unit_norm)
        self._projected = [v for path, v in self.variables.items() if path in projected and path.endswith("kernel")]
        self.optimizers: list[NamedOptimizer | JoinedOptimizer] = []  # the first, and any for `switch_at`
        if self.variables:
            first = optimizer_for(optimizer or settings.optimizer, settings.optimizer_args, self.variables)
            self.optimizers.append(first)
        if self.variables and settings.switch_optimizer:
            second = optimizer_for(settings.switch_optimizer, settings.switch_optimizer_args, self.variables)
            self.optimizers.append(second)
        self.guard = tf.Variable(np.zeros(len(Guard._fields), np.float32), trainable=False)
        self.loss_scale = LossScale() if scales_loss else None
        self._tags: list[str] = []
        self._means: RunningMean | None = None

    def gradients(self, batch: Batch) -> Gradients:
        """Differentiates the loss on a batch. Only what a forward pass moves changes, such as BatchNorm's averages."""
        values = {path: variable.value for path, variable in self.variables.items()}
        statistics = [(v, tf.identity(v.value)) for network in self.networks for v in network.statistics()]
        with tf.GradientTape() as tape, counting_only(batch.valid):
            tape.watch(list(values.values()))
            loss = self.objective.loss(batch)
            terms = self._terms(batch, loss)
            means = {name: term_mean(batch, term, _takes_weight(term, loss)) for name, term in terms.items()}
            penalties = self._penalties()
            total = tf.add_n([*means.values(), *penalties.values()])
            scale = 1.0 if self.loss_scale is None else self.loss_scale.factor()
            scaled = total * scale
        for variable, before in statistics:  # one overflow would ruin a moving average for good
            variable.assign(tf.where(tf.math.is_finite(variable.value), variable.value, before))
        strays = [v for v in tape.watched_variables() if id(v) not in self._known]
        found, of_strays = tape.gradient(scaled, (values, strays))
        _refuse_untrained([variable for variable, gradient in zip(strays, of_strays) if gradient is not None])
        self._known |= set(map(id, strays))
        by_path = {path: tf.convert_to_tensor(g) / scale for path, g in found.items() if g is not None}
        if penalties:
            penalty = tf.add_n(list(penalties.values()))
            means |= penalties | {"losses": tf.add_n(list(means.values())), "penalties": penalty}
        metrics = loss.metrics | {name: f(batch, loss.outputs) for name, f in self._user_terms.metrics.items()}
        scalars = {f"loss/{self._prefix}{name}": mean for name, mean in (means | {"total": total}).items()}
        scalars |= {f"train/{name}": metric_mean(batch, x) for name, x in metrics.items()}
        return Gradients(by_path, scalars, {self._prefix + name: term for name, term in terms.items()}, loss.error)

    def clip(self, by_path: Tensors, scalars: Tensors) -> ClippedGradients:
        """Clips the gradients `by_path`, and logs their norm with the other `scalars`."""
        squares = tf.stack([tf.reduce_sum(tf.square(by_path[p])) if p in by_path else 0.0 for p in self.variables])
        norm = norm_before = tf.sqrt(tf.reduce_sum(squares))
        worst = tf.argmax(tf.where(tf.math.is_finite(squares), squares, np.inf), output_type="int32")
        first_bad = tf.where(tf.math.is_finite(norm), -1, worst)
        clipped = tf.constant(False)
        if (limit := self._settings.clip_value) is not None:
            clipped = tf.reduce_any([tf.reduce_max(tf.abs(g)) > limit for g in by_path.values()])
            by_path = {path: tf.clip_by_value(g, -limit, limit) for path, g in by_path.items()}
            norm = tf.linalg.global_norm(list(by_path.values()))
        if (limit := self._settings.clip_norm) is not None:
            clipped |= norm > limit
            factor = limit / tf.maximum(norm, limit)
            by_path = {path: g * factor for path, g in by_path.items()}
        own = {"norm": norm_before, "clipped": clipped}
        if self.loss_scale is not None:
            own["loss_scale"] = self.loss_scale.adapt(first_bad < 0)
        self._log(scalars | {f"gradients/{self._prefix}{name}": value for name, value in own.items()})
        return ClippedGradients(by_path, first_bad)

    def apply(self, gradients: ClippedGradients, lr: Tensor, switched: bool) -> None:
        """Takes a step at the rate `lr`, or counts a skipped one. If `switched`, the second optimizer takes it."""
        named = self.optimizers[1] if switched else self.optimizers[0]
        by_path, first_bad = gradients

        def step() -> None:
            before = {path: tf.identity(self.variables[path].value) for path in self._lr_factors}
            named.step(by_path)
            # Adam and RMSprop undo any factor on a gradient, so the factor goes on the step.
            for path, factor in self._lr_factors.items():
                self.variables[path].assign(before[path] + factor * (self.variables[path].value - before[path]))
            for kernel in self._projected:
                kernel.assign(tf.math.l2_normalize(kernel.value, list(range(len(kernel.shape) - 1))))

        if named.follows_lr:
            named.optimizer.learning_rate = lr
        if by_path:
            tf.cond(first_bad < 0, step, lambda: None)
        guard = Guard(*tf.unstack(self.guard))
        after_a_step = tf.stack([0.0, 0.0, guard.skipped])
        after_a_skip = tf.stack([guard.in_a_row + 1, tf.cast(first_bad, "float32"), guard.skipped + 1])
        self.guard.assign(tf.where(first_bad < 0, after_a_step, after_a_skip))

    def check(self, guard: Guard) -> int:
        """Returns how many steps were skipped in all, and stops training if too many were in a row."""
        if guard.in_a_row >= self._settings.max_skipped:
            raise TrainingError(
                f"{guard.in_a_row:.0f} updates in a row had non-finite gradients, the last one first in "
                f"{list(self.variables)[int(guard.first_bad)]}. They were skipped, so the weights are as before "
                "them. Lower lr, normalise observations or rewards, or check your own losses with eager."
            )
        return int(guard.skipped)

    def pop_metrics(self) -> dict[str, float]:
        """Returns the mean of each scalar since the last call. Those without a finite value are left out."""
        means = dict(zip(self._tags, np.asarray(self._means.pop()).tolist())) if self._means else {}
        return {tag: mean for tag, mean in means.items() if np.isfinite(mean)}

    def state_variables(self) -> dict[str, Any]:
        """Returns the variables that a checkpoint keeps for it, by name."""
        own = {"guard": self.guard}
        if self.loss_scale is not None:
            own["loss_scale"] = self.loss_scale.state
        for number, optimizer in enumerate(self.optimizers):
            own |= {f"{number}/{name}": variable for name, variable in optimizer.state.items()}
        mark = f"{MEMBER_MARK}{self.members[0]}" if self.members and self.members[0] else ""
        paths = tuple(self.variables)  # a slot's name ends in one, and needs no mark
        return {f"{self._key}/{name}{'' if name.endswith(paths) else mark}": variable for name, variable in own.items()}

    def _by_path(self, everything: Mapping[str, Any], by_scope: Mapping[str, float]) -> dict[str, float]:
        """Returns a number for each of this objective's variables in the scopes. A later scope wins."""
        numbers = {path: number for scope, number in by_scope.items() for path in scope_vars(everything, scope)}
        return {path: number for path, number in numbers.items() if path in self.variables}

    def _terms(self, batch: Batch, loss: Loss) -> Tensors:
        self._user_terms.refuse_taken(loss.terms, loss.metrics)
        added = {name: tf.cast(f(batch, loss.outputs), "float32") for name, f in self._user_terms.losses.items()}
        return {name: x * loss.weight if _takes_weight(x, loss) else x for name, x in (loss.terms | added).items()}

    def _penalties(self) -> Tensors:
        parts = {
            "weight_decay": [w * tf.nn.l2_loss(self.variables[path].value) for path, w in self._l2_weights.items()],
            "layers": [tf.reduce_sum(tf.cast(x, "float32")) for n in self.networks for x in n.added_losses],
        }
        return {name: tf.add_n(terms) for name, terms in parts.items() if terms}

    def _log(self, scalars: Tensors) -> None:
        if self._means is None:
            device = self.guard.device
            with tf.init_scope(), tf.device(device):
                self._tags, self._means = list(scalars), RunningMean((len(scalars),))
        self._means.add(flatten([scalars[tag] for tag in self._tags]))


def _takes_weight(term: Tensor, loss: Loss) -> bool:
    return loss.weight is not None and term.shape == loss.weight.shape


def _refuse_untrained(variables: list[Any]) -> None:
    """Refuses variables outside every scope that a loss has gradients for, unless Keras has frozen them."""
    frozen = frozen_variable_ids() if variables else set()
    if untrained := [variable for variable in variables if id(variable) not in frozen]:
        raise SettingError(
            f"A loss depends on the trainable variable {untrained[0].name.removesuffix(':0')}, which no scope holds, "
            "so it would never be trained or saved. Add it in the agent's build(), with self.network(SCOPE, model) "
            "or self.variable, and to an Objective's scopes. If it is meant to stay fixed, set its model's "
            "trainable = False, or use tf.stop_gradient."
        )
