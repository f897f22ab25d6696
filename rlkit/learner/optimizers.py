"""Keras optimizers, by name or copied from the user's own, and the loss scale that float16 needs."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Mapping
from typing import Any

from rlkit.config.fields import canonical
from rlkit.errors import SettingError, suggest
from rlkit.system.backend import Tensor, keras, tf
from rlkit.system.internals import slots_of, weight_decay_exclusions

_DEFAULTS: dict[str, dict[str, Any]] = {"rmsprop": {"rho": 0.99}, "sgd": {"momentum": 0.9}}
_FIRST_LOSS_SCALE = 2.0**15
_STEPS_TO_GROW = 2000
_ONE_OPTIMIZER = "rlkit takes no MultiOptimizer. Pass one optimizer, and use grad_scale, actor_lr or freeze by scope."


class NamedOptimizer:
    """This is a Keras optimizer for `variables`, with a name for each part of its state.

    A slot that belongs to one variable, such as Adam's first moment, is named `adam/momentum/PATH`.
    """

    def __init__(self, choice: Any, arguments: Mapping[str, Any], variables: Mapping[str, Any]) -> None:
        self._variables = variables
        self.optimizer = optimizer = _make_optimizer(choice, arguments)
        _fit_options(optimizer, choice)
        self.follows_lr = follows_lr(optimizer)
        paths = {id(variable): path for path, variable in variables.items()}
        names: dict[int, str] = {}
        self._slots: dict[str, list[tuple[Any, Any]]] = {path: [] for path in variables}
        for slot, reference, slot_name, initializer in slots_of(optimizer, variables.values()):
            names[id(slot)] = f"{slot_name}/{paths[id(reference)]}"
            self._slots[paths[id(reference)]].append((slot, initializer))
        self.state: dict[str, Any] = {}
        for variable in optimizer.variables:
            own = names.get(id(variable)) or re.sub(r"_\d+$", "", variable.name)  # Keras numbers across the process
            name = f"{type(optimizer).__name__.lower()}/{own}"
            while name in self.state:
                name += "'"
            self.state[name] = variable

    def step(self, gradients: Mapping[str, Tensor]) -> None:
        """Moves the variables that have `gradients`, by path."""
        self.optimizer.apply(list(gradients.values()), [self._variables[path] for path in gradients])

    def reset(self, paths: Iterable[str]) -> None:
        """Returns the slots of these variables to their initial values."""
        for path in paths:
            for slot, initializer in self._slots.get(path, ()):
                slot.assign(keras.initializers.get(initializer)(slot.shape, slot.dtype))


class LossScale:
    """A loss scale is the factor on the loss that keeps float16 gradients from underflowing.

    Keras's own wraps the optimizer, which here may be in another process than the gradients, and comes after clipping.
    """

    def __init__(self) -> None:
        self.state = tf.Variable([_FIRST_LOSS_SCALE, 0.0], trainable=False)  # the factor, and the good steps with it

    def factor(self) -> Tensor:
        return self.state[0]

    def adapt(self, finite: Tensor) -> Tensor:
        """Halves the factor after gradients that were not `finite`, and doubles it after many good ones in a row."""
        factor, good = tf.unstack(self.state)
        grown = tf.where(good + 1 >= _STEPS_TO_GROW, tf.stack([2 * factor, 0.0]), tf.stack([factor, good + 1]))
        self.state.assign(tf.where(finite, grown, tf.stack([factor / 2, 0.0])))
        return factor


def _make_optimizer(choice: Any, arguments: Mapping[str, Any]) -> Any:
    """Returns a new optimizer. The user's own is copied from its config, since each network needs one."""
    if not isinstance(choice, str):
        return type(choice).from_config(choice.get_config())
    classes = {
        name.lower(): cls
        for name, cls in inspect.getmembers(keras.optimizers, inspect.isclass)
        if name not in ("Optimizer", "LossScaleOptimizer", "MultiOptimizer")
    }
    name = canonical(choice).replace("_", "")
    if name == "multioptimizer":
        raise SettingError(_ONE_OPTIMIZER)
    if name not in classes:
        raise SettingError(f"There is no optimizer {choice!r}. {suggest(name, classes)}")
    valid = set(inspect.signature(classes[name]).parameters) - {"learning_rate", "kwargs"}
    for key in arguments:
        if key not in valid:
            remedy = "Use the setting lr." if key == "learning_rate" else suggest(key, sorted(valid))
            raise SettingError(f"The optimizer {name} takes no argument {key!r}. {remedy}")
    try:
        return classes[name](**_DEFAULTS.get(name, {}) | dict(arguments))
    except (TypeError, ValueError) as error:
        raise SettingError(f"The optimizer {name} refuses its arguments: {error}") from None


def _fit_options(optimizer: Any, original: Any) -> None:
    """Carries over what a Keras config leaves out, and refuses what needs `Model.fit`."""
    optimizer.loss_scale_factor = None  # it expects a scaled loss. rlkit scales that itself, where float16 needs it
    if optimizer.use_ema and not optimizer.ema_overwrite_frequency:
        raise SettingError(
            "use_ema would keep averaged weights that nothing reads. Give ema_overwrite_frequency too, or leave it out."
        )
    has_excluded_variables, pattern = weight_decay_exclusions(original)
    if has_excluded_variables:
        raise SettingError(
            "exclude_from_weight_decay(var_list=...) names variables that are not the agent's. Use var_names, or "
            "rlkit's weight_decay with scopes."
        )
    if pattern:
        optimizer.exclude_from_weight_decay(var_names=[pattern])


def split_optimizer(values: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
    """Returns the settings without an optimizer object, and that object or None. Its rate is the default of `lr`."""
    rest = dict(values)
    optimizer = None if isinstance(rest.get("optimizer", ""), str) else rest.pop("optimizer")
    if optimizer is None:
        return rest, None
    if not isinstance(optimizer, keras.Optimizer):
        raise SettingError(f"optimizer must be a name or a Keras optimizer, but is {optimizer!r:.80}.")
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        raise SettingError("rlkit scales the loss itself. Pass the inner optimizer, and precision='float16'.")
    if type(optimizer).__name__ == "MultiOptimizer":
        raise SettingError(_ONE_OPTIMIZER)
    return {"lr": _own_rate(optimizer) or 0.0} | rest, optimizer


def follows_lr(choice: Any) -> bool:
    """Says whether the setting `lr` drives this optimizer, or the one of this name."""
    return isinstance(choice, str) or _own_rate(choice) is not None


def _own_rate(optimizer: Any) -> float | None:
    """Returns an optimizer's learning rate, or None if it follows a Keras schedule of its own."""
    rate = optimizer.get_config()["learning_rate"]
    return float(f"{rate:.7g}") if isinstance(rate, float) else None
