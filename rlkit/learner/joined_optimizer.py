"""An optimizer that treats a small network as one vector, since each variable costs time in every compiled call."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rlkit.learner.compiled import flatten, unflatten
from rlkit.learner.optimizers import NamedOptimizer
from rlkit.system.backend import Tensor, keras, tf

_MOST_WEIGHTS = 2**15  # beyond this, copying the gradients into one vector costs more than it saves
# These treat each weight alone, do not read it, and start their slots at 0.
_ELEMENTWISE = ("adam", "rmsprop", "sgd")
_ELEMENTWISE_ARGUMENTS = {"amsgrad", "beta_1", "beta_2", "centered", "epsilon", "momentum", "nesterov", "rho"}
_JOINED = "joined"  # the path of the one vector


def optimizer_for(
    choice: Any, arguments: Mapping[str, Any], variables: Mapping[str, Any]
) -> NamedOptimizer | JoinedOptimizer:
    """Returns the optimizer of these variables. It is a joined one if that takes the same steps in less time."""
    is_elementwise = choice in _ELEMENTWISE and arguments.keys() <= _ELEMENTWISE_ARGUMENTS
    is_small = sum(math.prod(variable.shape) for variable in variables.values()) <= _MOST_WEIGHTS
    are_plain = all(variable.dtype == "float32" and _is_plain(variable) for variable in variables.values())
    if is_elementwise and is_small and are_plain:
        return JoinedOptimizer(choice, arguments, variables)
    return NamedOptimizer(choice, arguments, variables)


def _is_plain(variable: Any) -> bool:
    """Keras's optimizers also enforce a variable's constraint, and can be told to overwrite it with its gradient."""
    return variable.constraint is None and not variable.overwrite_with_gradient


class JoinedOptimizer:
    """This does what a `NamedOptimizer` does, with one vector for each kind of slot in place of a slot for each weight.

    Its `state` has the same names and shapes, so a checkpoint of either suits the other.
    """

    def __init__(self, choice: str, arguments: Mapping[str, Any], variables: Mapping[str, Any]) -> None:
        self._variables = variables
        ends = np.cumsum([math.prod(variable.shape) for variable in variables.values()]).tolist()
        self._change = keras.Variable(np.zeros(ends[-1], np.float32))  # what Keras takes to be the weights
        self._named = NamedOptimizer(choice, arguments, {_JOINED: self._change})
        self.optimizer, self.follows_lr = self._named.optimizer, self._named.follows_lr
        self.state: dict[str, Any] = {}
        self._slots: dict[str, list[SlotPart]] = {path: [] for path in variables}
        for name, slot in self._named.state.items():
            if not name.endswith(_JOINED):
                self.state[name] = slot
                continue
            for (path, variable), start, end in zip(variables.items(), [0, *ends], ends):
                part = SlotPart(slot, slice(start, end), tuple(variable.shape))
                self.state[name.removesuffix(_JOINED) + path] = part
                self._slots[path].append(part)

    def step(self, gradients: Mapping[str, Tensor]) -> None:
        """Moves the variables that have `gradients`, by path."""
        variables = self._variables
        joined = flatten([gradients[path] if path in gradients else tf.zeros(v.shape) for path, v in variables.items()])
        self._change.assign(tf.zeros_like(joined))
        self._named.step({_JOINED: joined})
        changes = dict(zip(variables, unflatten(self._change.value, [v.shape for v in variables.values()])))
        for path in gradients:
            variables[path].assign_add(changes[path])

    def reset(self, paths: Iterable[str]) -> None:
        """Returns the slots of these variables to their initial values."""
        for path in paths:
            for part in self._slots.get(path, ()):
                part.assign(np.zeros(part.shape, np.float32))


class SlotPart:
    """This is the part of a joined slot that belongs to one variable. It is read and assigned as a variable is."""

    def __init__(self, slot: Any, place: slice, shape: tuple[int, ...]) -> None:
        self._slot, self._place, self.shape = slot, place, shape

    def numpy(self) -> np.ndarray:
        return self._slot.numpy()[self._place].reshape(self.shape)

    def assign(self, value: np.ndarray) -> None:
        whole = self._slot.numpy()
        whole[self._place] = np.ravel(value)
        self._slot.assign(whole)
