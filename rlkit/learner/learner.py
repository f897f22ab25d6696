"""Turns batches into clipped gradients and applies them, in few, large, compiled calls."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from rlkit.agent.settings import AgentSettings
from rlkit.errors import SettingError, TrainingError
from rlkit.learner.compiled import Compiled, flatten, unflatten
from rlkit.learner.objective import Gradients, TrainStep
from rlkit.learner.replicas import Replicas
from rlkit.networks.keras_backend import KerasNetwork, Tensors
from rlkit.spaces.observations import Arrays
from rlkit.system.backend import Tensor, tf

EACH = "each:"  # marks an array with one row for each update of a call


class Inspection(NamedTuple):
    """What one batch gives, for histograms and images."""

    losses: Arrays
    gradients: Arrays
    activations: dict[str, tuple[np.ndarray, np.ndarray]]  # before and after, by layer


class Outcome(NamedTuple):
    """What a call of updates gives."""

    parameters: np.ndarray  # the published variables
    undone: int  # how many of its updates a halt left out
    errors: np.ndarray  # of each sample, if the batches had importance weights


class Hooks(Protocol):
    """What an agent does in compiled code besides its losses. `Agent` explains each."""

    def precompute(self, tensors: Tensors) -> Tensors: ...

    def read(self, tensors: Tensors) -> Any: ...

    def after_update(self) -> None: ...


class Learner:
    """A call's arrays must hold each objective's learning rate under the name of its setting.

    Each call returns one vector, which `finish` splits: the `published` variables, the guards' counts, and the
    rest of the outcome.
    """

    def __init__(
        self,
        descents: Sequence[TrainStep],
        networks: Mapping[str, KerasNetwork],
        published: Sequence[Any],
        settings: AgentSettings,
        devices: Sequence[str],
        hooks: Hooks,
    ) -> None:
        self.descents, self._networks, self._published = descents, networks, published
        self._settings, self._device, self._hooks = settings, devices[0], hooks
        self._slope = Replicas(devices).slope if len(devices) > 1 else TrainStep.slope
        self._period = math.lcm(*(descent.objective.every for descent in descents))
        kinds = {layer.kind for network in networks.values() for layer in network.network.layers}
        # On a CPU, oneDNN's convolutions beat XLA's; and a user's model may hold what XLA cannot compile.
        suits_xla = "keras" not in kinds and ("conv" not in kinds or "GPU" in self._device) and len(devices) == 1
        self._xla = suits_xla if settings.xla is None else settings.xla
        self._size = sum(math.prod(variable.shape) for variable in published)
        self.compiled: dict[Any, Compiled] = {}
        self.skipped = 0

    def update(self, arrays: Arrays, step: int, made: int, count: int) -> Tensor:
        """Makes `count` updates after the `made` so far. Under `asynchronous`, it returns before they end."""
        arrays = arrays | {"turn": np.array(made % self._period)} if self._period > 1 else arrays
        return self._compile(self._updates, self._stage(step), count)(arrays)

    def gradients(self, arrays: Arrays, parameters: np.ndarray) -> np.ndarray:
        """Takes over the global parameters and gives clipped gradients, for their owner's `apply`."""
        return np.asarray(self._compile(self._gradients)(arrays | {"parameters": parameters}))

    def apply(self, arrays: Arrays, gradients: np.ndarray, step: int) -> Tensor:
        return self._compile(self._apply, self._stage(step), xla=True)(arrays | {"gradients": gradients})

    def published(self) -> np.ndarray:
        """The published variables as they are now."""
        return np.concatenate([variable.numpy() for variable in self._published], axis=None)

    def run(self, function: Callable[[], None]) -> None:
        """Compiles and runs something else that assigns variables, such as a hard sync."""
        self._compile(self._call, function, xla=False)({})

    def finish(self, result: Tensor) -> Outcome:
        """Waits for a call. Stops a run of non-finite gradients."""
        vector = np.asarray(result)
        end = self._size + 3 * len(self.descents)
        guards = vector[self._size : end].tolist()
        self.skipped = int(sum(guards[2::3]))
        for descent, streak, position in zip(self.descents, guards[::3], guards[1::3]):
            if streak >= self._settings.max_skipped:
                raise TrainingError(
                    f"{streak:.0f} updates in a row had non-finite gradients, the last one first in "
                    f"{list(descent.variables)[int(position)]}. They were skipped, so the weights are as before "
                    "them. Lower lr, normalise observations or rewards, or check your own losses with eager."
                )
        return Outcome(vector[: self._size], int(vector[end]), vector[end + 1 :])

    def pop_metrics(self) -> dict[str, float]:
        return {tag: mean for descent in self.descents for tag, mean in descent.pop_metrics().items()}

    def inspect(self, arrays: Arrays) -> Inspection:
        """Runs the losses eagerly on a call's first batch, and leaves every variable as it was."""
        changing = [v for n in self._networks.values() for v in n.variables.values() if not v.trainable]
        changing += [v for network in self._networks.values() for v in network.seed_states()]
        kept = [tf.identity(variable.value) for variable in changing]
        found = Inspection({}, {}, {})

        def look(tensors: Tensors) -> None:
            batch = self._hooks.read(_row(tensors | self._hooks.precompute(tensors), 0))
            for descent in self.descents:
                gradients, _, terms, _ = descent.slope(batch)
                found.gradients.update({path: np.asarray(g) for path, g in gradients.items()})
                found.losses.update({name: np.asarray(term) for name, term in terms.items()})

        for network in self._networks.values():
            network.taps = {}
        try:
            Compiled(look, self._device, xla=False, eager=True)(arrays)
        finally:
            for scope, network in self._networks.items():
                for name, (before, after) in (network.taps or {}).items():
                    found.activations[f"{scope}/{name}"] = (np.asarray(before, "f"), np.asarray(after, "f"))
                network.taps = None
            for variable, value in zip(changing, kept):
                variable.assign(value)
        return found

    def get_state(self) -> list[np.ndarray]:
        return [np.asarray(variable.numpy()) for variable in self._state_variables()]

    def set_state(self, state: list[np.ndarray]) -> None:
        for variable, value in zip(self._state_variables(), state, strict=True):
            variable.assign(value)
        self.skipped = int(sum(descent.guard.numpy()[2] for descent in self.descents))

    def _state_variables(self) -> list[Any]:
        seeds = [variable for network in self._networks.values() for variable in network.seed_states()]
        return seeds + [variable for descent in self.descents for variable in descent.state_variables()]

    def _stage(self, step: int) -> int:
        return int(self._settings.switch_at is not None and step >= self._settings.switch_at)

    def _compile(self, method: Callable[..., Tensor], *arguments: Any, xla: bool | None = None) -> Compiled:
        key = (method.__name__, *arguments)
        if key not in self.compiled:
            xla = self._xla if xla is None else xla and self._settings.xla is not False
            function = functools.partial(method, *arguments)
            self.compiled[key] = Compiled(function, self._device, xla, self._settings.eager)
        return self.compiled[key]

    def _fused(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Elementwise work gains from XLA even where the networks do not."""
        if self._xla or self._settings.eager or self._settings.xla is False:
            return function
        return tf.function(function, jit_compile=True, autograph=False)

    def _fused_read(self, tensors: Tensors) -> Any:
        """XLA turns pixels into a network's input in one pass, several times faster than the graph's three."""
        return self._fused(self._hooks.read)(tensors)

    def _updates(self, stage: int, count: int, tensors: Tensors) -> Tensor:
        tensors = tensors | self._hooks.precompute(tensors)
        weights = tensors.get(EACH + "weight")

        def descend(descent: TrainStep, batch: Any) -> Gradients:
            def step(gradients: Tensors, scalars: Tensors, lr: Tensor) -> None:
                descent.apply(*descent.clip(gradients, scalars), lr, stage)
                if descent is self.descents[-1]:
                    self._hooks.after_update()

            slope = self._slope(descent, batch)
            self._fused(step)(slope.gradients, slope.scalars, tensors[descent.objective.lr])
            return slope

        def delayed(descent: TrainStep, batch: Any, index: Tensor) -> None:
            def step() -> None:
                descend(descent, batch)

            tf.cond((tensors["turn"] + index + 1) % descent.objective.every == 0, step, lambda: None)

        def update(index: Tensor, going: Tensor, errors: Tensor) -> list[Tensor]:
            batch = self._fused_read(_row(tensors, index))
            for descent in self.descents:
                if descent.objective.every > 1:
                    delayed(descent, batch, index)
                    continue
                slope = descend(descent, batch)
                if halt := descent.objective.halt:
                    going &= slope.scalars[f"train/{halt[0]}"] <= halt[1]
                if weights is not None and descent is self.descents[0]:
                    if slope.error is None:
                        raise SettingError("prioritized needs a TD error, and no loss that trains gives one.")
                    errors = tf.tensor_scatter_nd_update(errors, [[index]], slope.error[None])
            return [index + 1, going, errors]

        # An error that is not a number leaves a priority as it is.
        first = [tf.constant(0), tf.constant(True), tf.fill([0] if weights is None else weights.shape, np.nan)]
        if count == 1:
            return self._result(0, update(0, *first[1:])[2])
        halts = any(descent.objective.halt for descent in self.descents)

        def goes_on(index: Tensor, going: Tensor, errors: Tensor) -> Tensor:
            return (index < count) & going if halts else index < count

        made, _, errors = tf.while_loop(goes_on, update, first, parallel_iterations=1)
        return self._result(count - made, errors)

    def _gradients(self, tensors: Tensors) -> Tensor:
        (descent,) = self.descents
        shapes = [variable.shape for variable in self._published]
        for variable, value in zip(self._published, unflatten(tensors["parameters"], shapes)):
            variable.assign(tf.cast(value, variable.dtype))
        paths = {id(variable): path for path, variable in descent.variables.items()}

        def pack(gradients: Tensors, scalars: Tensors) -> Tensor:
            # A variable that does not train sends its value instead, which carries BatchNorm's statistics.
            gradients, bad = descent.clip(gradients, scalars)
            parts = [
                gradients.get(paths[id(v)], tf.zeros(v.shape)) if id(v) in paths else v.value for v in self._published
            ]
            return flatten([*parts, bad])

        return self._fused(pack)(*descent.slope(self._fused_read(tensors))[:2])

    def _apply(self, stage: int, tensors: Tensors) -> Tensor:
        (descent,) = self.descents
        *parts, bad = unflatten(tensors["gradients"], [*(v.shape for v in self._published), ()])
        received = {id(variable): part for variable, part in zip(self._published, parts)}
        gradients = {path: received.pop(id(variable)) for path, variable in descent.variables.items()}
        descent.apply(gradients, tf.cast(bad, "int32"), tensors[descent.objective.lr], stage)
        for variable in self._published:
            if id(variable) in received:
                variable.assign(tf.where(bad < 0, tf.cast(received[id(variable)], variable.dtype), variable.value))
        return self._result(0)

    def _call(self, function: Callable[[], None], tensors: Tensors) -> None:
        function()

    def _result(self, *rest: Tensor) -> Tensor:
        return flatten([*(v.value for v in self._published), *(descent.guard for descent in self.descents), *rest])


def _row(tensors: Tensors, index: Tensor) -> Tensors:
    return {k.removeprefix(EACH): x[index] if k.startswith(EACH) else x for k, x in tensors.items()}
