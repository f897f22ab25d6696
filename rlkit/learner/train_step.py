"""One objective's gradient step: penalties, clipping, the non-finite guard, loss scaling and the optimizer."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rlkit.config.schedules import Schedule
from rlkit.config.shadowing import builtin
from rlkit.errors import SettingError
from rlkit.learner.compiled import flatten
from rlkit.learner.objective import Loss, Objective, UserTerm
from rlkit.learner.optimizers import NamedOptimizer, follows_lr
from rlkit.networks.keras_backend import BuiltNetwork, Tensors
from rlkit.scopes import any_scope_vars, scope_vars
from rlkit.summary import RunningMean
from rlkit.system.backend import Tensor, keras, tf

if TYPE_CHECKING:
    from rlkit.agent.settings import AgentSettings

_FIRST_LOSS_SCALE = 2.0**15
_STEPS_TO_GROW = 2000


class Gradients(NamedTuple):
    """What one batch gives for one objective."""

    gradients: Tensors  # of each variable that has one
    scalars: Tensors  # to log, by tag
    terms: Tensors
    error: Tensor


class TrainStep:
    """The computation and the state of one objective's gradient steps. `key` names that state in checkpoints.

    `variables` holds what it trains, by path, and is empty if all its scopes are frozen.
    """

    def __init__(
        self,
        key: str,
        objective: Objective,
        networks: Mapping[str, BuiltNetwork],
        everything: Mapping[str, Any],
        settings: AgentSettings,
        optimizer: Any,
        extra: tuple[Mapping[str, UserTerm], Mapping[str, UserTerm]],
    ) -> None:
        self.objective, self._key, self._settings = objective, key, settings
        scoped = any_scope_vars(everything, objective.scopes)
        self.variables = {path: variable for path, variable in scoped.items() if variable.trainable}
        held = set(map(id, scoped.values()))
        self.networks = [network for network in networks.values() if held & set(map(id, network.variables.values()))]
        self._known = {id(variable.value) for variable in everything.values()}
        self._extra_losses, self._extra_metrics = extra
        self._prefix = f"{objective.name}/" if objective.name else ""
        decay = settings.weight_decay
        decay = decay if isinstance(decay, dict) else {"**/*kernel": decay} if decay else {}
        self._decays = self._factors(everything, decay)
        self._speeds = self._factors(everything, settings.grad_scale)
        projected = any_scope_vars(everything, builtin(settings).unit_norm)
        self._projected = [v for path, v in self.variables.items() if path in projected and path.endswith("kernel")]
        choices = [(optimizer, settings.optimizer_args), (settings.switch_optimizer, settings.switch_optimizer_args)]
        revision = builtin(settings).revision
        self.optimizers = [NamedOptimizer(*x, self.variables, revision) for x in choices if x[0] and self.variables]
        # Updates skipped in a row, the position of the last one's first bad variable, and all skipped.
        self.guard = tf.Variable(np.zeros(3, np.float32), trainable=False)
        # The factor on the loss, and the good steps since it changed.
        self.loss_scale: Any = None
        if settings.precision == "float16":
            self.loss_scale = tf.Variable([_FIRST_LOSS_SCALE, 0.0], trainable=False)
        self._tags: list[str] = []
        self._means: RunningMean | None = None

    def gradients(self, batch: Any) -> Gradients:
        values = {path: variable.value for path, variable in self.variables.items()}
        statistics = [(v, tf.identity(v.value)) for network in self.networks for v in network.statistics()]
        with tf.GradientTape() as tape:
            tape.watch(list(values.values()))
            loss = self.objective.loss(batch)
            terms = self._terms(batch, loss)
            means = {name: tf.reduce_mean(term) for name, term in terms.items()}
            penalties = self._penalties()
            total = tf.add_n([*means.values(), *penalties.values()])
            scale = 1.0 if self.loss_scale is None else self.loss_scale[0]
            scaled = total * scale
        for variable, before in statistics:  # one overflow would ruin a moving average for good
            variable.assign(tf.where(tf.math.is_finite(variable.value), variable.value, before))
        strays = [v for v in tape.watched_variables() if id(v) not in self._known]
        found, of_strays = tape.gradient(scaled, (values, strays))
        _refuse_untrained({id(v): v for v, gradient in zip(strays, of_strays) if gradient is not None})
        self._known |= set(map(id, strays))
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
        named = self.optimizers[stage]
        optimizer = named.optimizer

        def step() -> None:
            before = {path: tf.identity(self.variables[path].value) for path in self._speeds}
            optimizer.apply(list(gradients.values()), [self.variables[path] for path in gradients])
            # Adam and RMSprop undo any factor on a gradient, so the factor goes on the step.
            for path, speed in self._speeds.items():
                self.variables[path].assign(before[path] + speed * (self.variables[path].value - before[path]))
            for kernel in self._projected:
                kernel.assign(tf.math.l2_normalize(kernel.value, list(range(len(kernel.shape) - 1))))

        if named.follows_lr:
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

    def state_variables(self) -> dict[str, Any]:
        own = {"guard": self.guard} | ({} if self.loss_scale is None else {"loss_scale": self.loss_scale})
        for stage, optimizer in enumerate(self.optimizers):
            own |= {f"{stage}/{name}": variable for name, variable in optimizer.state.items()}
        return {f"{self._key}/{name}": variable for name, variable in own.items()}

    def _factors(self, everything: Mapping[str, Any], by_scope: Mapping[str, float]) -> dict[str, float]:
        """A factor for each of this objective's variables in the scopes. A later scope wins."""
        factors = {path: factor for scope, factor in by_scope.items() for path in scope_vars(everything, scope)}
        return {path: factor for path, factor in factors.items() if path in self.variables}

    def _terms(self, batch: Any, loss: Loss) -> Tensors:
        _refuse_taken("loss", self._extra_losses, loss.terms)
        _refuse_taken("metric", self._extra_metrics, loss.metrics)
        terms = loss.terms | {k: tf.cast(f(batch, loss.outputs), "float32") for k, f in self._extra_losses.items()}
        if loss.weight is None:
            return terms
        return {k: term * loss.weight if term.shape == loss.weight.shape else term for k, term in terms.items()}

    def _penalties(self) -> Tensors:
        parts = {
            "weight_decay": [w * tf.nn.l2_loss(self.variables[path].value) for path, w in self._decays.items()],
            "layers": [tf.reduce_sum(tf.cast(x, "float32")) for n in self.networks for x in n.added_losses],
        }
        return {name: tf.add_n(terms) for name, terms in parts.items() if terms}

    def _adapt_loss_scale(self, finite: Tensor) -> Tensor:
        """Halves the scale on an overflow, and doubles it after a long run without one."""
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


def make_steps(
    objectives: Sequence[Objective],
    networks: Mapping[str, BuiltNetwork],
    variables: Mapping[str, Any],
    settings: AgentSettings,
    optimizer: Any,
    losses: Mapping[str, UserTerm],
    metrics: Mapping[str, UserTerm],
) -> list[TrainStep]:
    """One for each objective, with its part of the user's losses and metrics. `optimizer` is a name or Keras's."""
    if not all(isinstance(terms, Mapping) and all(map(callable, terms.values())) for terms in (losses, metrics)):
        raise SettingError("losses and metrics must each be a dict of functions of (batch, outputs).")
    if settings.switch_optimizer and not follows_lr(optimizer):
        raise SettingError("switch_optimizer follows lr, so give the schedule as lr and not in the optimizer.")
    scheduled = [name for name, value in vars(settings).items() if isinstance(value, Schedule)]
    steps: dict[str, TrainStep] = {}
    for objective in objectives:
        if objective.lr not in scheduled:
            raise SettingError(f"An objective's lr is {objective.lr!r}. Name a schedule: {', '.join(scheduled)}.")
        terms = (_terms_of(objective, objectives, losses), _terms_of(objective, objectives, metrics))
        _refuse_taken("loss", terms[0], ("total", "losses", "penalties", "weight_decay", "layers"))
        _refuse_taken("metric", terms[1], ("return", "length", *scheduled))
        key = objective.name or "objective"
        while key in steps:
            key += "'"
        steps[key] = TrainStep(key, objective, networks, variables, settings, optimizer, terms)
    if not any(step.variables for step in steps.values()):
        raise SettingError("freeze and trainable leave nothing to learn. Leave at least one scope free.")
    return list(steps.values())


def _terms_of(objective: Objective, among: Sequence[Objective], terms: Mapping[str, UserTerm]) -> dict[str, UserTerm]:
    """A name such as `actor/smooth` goes to that objective, and any other to the first."""
    homes = {o.name: o for o in among}
    mine = {k: f for k, f in terms.items() if homes.get(k.split("/")[0], among[0]) is objective}
    return {name.removeprefix(f"{objective.name}/"): function for name, function in mine.items()}


def _refuse_untrained(by_id: Mapping[int, Any]) -> None:
    """Keras freezes a variable without telling TensorFlow's own, and keeps no way back from that one."""
    wrapper_class = keras.Variable
    wrappers = (x for x in gc.get_objects() if issubclass(type(x), wrapper_class)) if by_id else ()
    frozen = {id(wrapper.value) for wrapper in wrappers if not wrapper.trainable}
    if variables := [variable for key, variable in by_id.items() if key not in frozen]:
        raise SettingError(
            f"A loss depends on the trainable variable {variables[0].name.removesuffix(':0')}, which no scope holds, "
            "so it would never be trained or saved. Add it in the agent's build(), with self.network(SCOPE, model) "
            "or self.variable, and to an Objective's scopes. If it is meant to stay fixed, set its model's "
            "trainable = False, or use tf.stop_gradient."
        )


def _refuse_taken(kind: str, names: Iterable[str], taken: Iterable[str]) -> None:
    if clashes := sorted(set(names) & set(taken)):
        raise SettingError(f"The {kind} name {clashes[0]!r} is taken. Give yours another.")


def _sum_squares(x: Tensor) -> Tensor:
    return tf.reduce_sum(tf.square(x))
