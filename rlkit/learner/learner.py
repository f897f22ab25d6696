"""The learner: turns batches into clipped gradients and applies them, in few, large, compiled calls."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rlkit.config.shadowing import builtin
from rlkit.errors import SettingError, TrainingError
from rlkit.learner.batches import Feed, read_batch, with_shifts
from rlkit.learner.compiled import Compiled, flatten, unflatten
from rlkit.learner.lanes import Lane, against_copies, split_into_lanes
from rlkit.learner.replicas import Replicas
from rlkit.learner.train_step import TrainStep
from rlkit.networks.keras_backend import BuiltNetwork, Tensors
from rlkit.spaces.observations import Arrays
from rlkit.system.backend import Tensor, tf

if TYPE_CHECKING:
    from rlkit.agent.settings import AgentSettings


class Functions(NamedTuple):
    """What the learner runs in compiled code besides the losses."""

    sequences: bool  # the kind of batch
    prepare: Callable[[Tensors, Tensors], Tensors]  # from encoded observations and statistics to what networks read
    estimate: Callable[[Any], Tensors] | None  # extras, worked out once for all the updates of a call
    after_update: Callable[[Sequence[str]], None]  # moves these targets, whenever the last objective is due


class Inspection(NamedTuple):
    """What one batch gives, for histograms and images."""

    losses: Arrays
    gradients: Arrays
    activations: dict[str, tuple[np.ndarray, np.ndarray]]  # before and after, by layer


class Outcome(NamedTuple):
    """What a call of updates gives."""

    parameters: np.ndarray  # the published variables
    undone: int  # how many of its updates a halt left out
    errors: np.ndarray  # the TD error of each sample, if they were asked for


class Learner:
    """Runs a `TrainStep` for each objective, in order. A feed's schedules must hold their learning rates.

    Each call returns one vector, which `finish` splits: the `published` variables, the guards' counts, and the
    rest of the outcome.
    """

    def __init__(
        self,
        steps: Sequence[TrainStep],
        networks: Mapping[str, BuiltNetwork],
        targets: Mapping[str, str],
        published: Sequence[Any],
        settings: AgentSettings,
        devices: Sequence[str],
        functions: Functions,
    ) -> None:
        settings = builtin(settings)
        self.steps = [step for step in steps if step.variables]  # the others are frozen
        self._last, self._networks, self._published = steps[-1], networks, published
        self._settings, self._device, self._functions = settings, devices[0], functions
        self._gradients_of = Replicas(devices).gradients if len(devices) > 1 else TrainStep.gradients
        self._period = math.lcm(*(step.objective.every for step in steps))
        kinds = set().union(*(network.kinds for network in networks.values()))
        # On a CPU, oneDNN's convolutions beat XLA's; and a user's model may hold what XLA cannot compile.
        suits_xla = "keras" not in kinds and ("conv" not in kinds or "GPU" in self._device) and len(devices) == 1
        self._xla = suits_xla if settings.xla is None else settings.xla
        self._whole = Lane(self.steps, {scope: networks[scope] for scope in targets})
        parted = settings.parallel_objectives and len(devices) == 1
        self._lanes = split_into_lanes(self.steps, networks, targets) if parted else []
        self._size = sum(math.prod(variable.shape) for variable in published)
        self._prepare = with_shifts(functions.prepare)
        self._fused_prepare = self._fused(self._prepare)  # XLA makes one pass over the pixels, and the graph several
        for network in networks.values() if settings.revision > 1 else ():  # which would change the rounding
            network.fuse = self._fused
        self.compiled: dict[Any, Compiled] = {}
        self.skipped = 0

    def update(self, feed: Feed, step: int, made: int, count: int, errors: bool = False) -> Tensor:
        """Runs `count` gradient updates in one compiled call, after `made` earlier ones.

        Under `backend.asynchronous`, it returns before they end. With `errors`, the outcome has the TD errors.
        """
        method, xla = (self._side_by_side, False) if self._lanes else (self._updates, None)
        return self._compile(method, self._stage(step), count, errors, xla=xla)(self._with_turn(feed, made).flat())

    def gradients(self, feed: Feed, parameters: np.ndarray) -> np.ndarray:
        """In a worker: takes over the global parameters and returns clipped gradients, for their owner's `apply`."""
        return np.asarray(self._compile(self._gradients)(feed._replace(learner={"parameters": parameters}).flat()))

    def apply(self, schedules: Arrays, gradients: np.ndarray, step: int, made: int) -> Tensor:
        """Runs one update along a worker's gradients."""
        feed = self._with_turn(Feed({}, {}, schedules, {}, {"gradients": gradients}), made)
        return self._compile(self._apply, self._stage(step), xla=True)(feed.flat())

    def published(self) -> np.ndarray:
        """The published variables as they are now."""
        return np.concatenate([variable.numpy() for variable in self._published], axis=None, dtype=np.float32)

    def run(self, function: Callable[[], None]) -> None:
        """Compiles and runs something else that assigns variables, such as a hard target update."""
        self._compile(self._call, function, xla=False)({})

    def finish(self, result: Tensor) -> Outcome:
        """Waits for a call. Stops a run of non-finite gradients."""
        vector = np.asarray(result)
        end = self._size + 3 * len(self.steps)
        guards = vector[self._size : end].tolist()
        self.skipped = int(sum(guards[2::3]))
        for step, streak, position in zip(self.steps, guards[::3], guards[1::3]):
            if streak >= self._settings.max_skipped:
                raise TrainingError(
                    f"{streak:.0f} updates in a row had non-finite gradients, the last one first in "
                    f"{list(step.variables)[int(position)]}. They were skipped, so the weights are as before "
                    "them. Lower lr, normalise observations or rewards, or check your own losses with eager."
                )
        return Outcome(vector[: self._size], int(vector[end]), vector[end + 1 :])

    def pop_metrics(self) -> dict[str, float]:
        return {tag: mean for step in self.steps for tag, mean in step.pop_metrics().items()}

    def inspect(self, feed: Feed) -> Inspection:
        """Runs the losses eagerly on a call's first batch, and leaves every variable as it was."""
        changing = [v for n in self._networks.values() for v in n.variables.values() if not v.trainable]
        changing += [v for network in self._networks.values() for v in network.seed_states().values()]
        kept = [tf.identity(variable.value) for variable in changing]
        found = Inspection({}, {}, {})

        def look(flat: dict[Any, Tensor]) -> None:
            batch = read_batch(self._estimated(Feed.nested(flat)), 0, self._functions.sequences, self._prepare)
            for step in self.steps:
                gradients, _, terms, _ = step.gradients(batch)
                found.gradients.update({path: np.asarray(g) for path, g in gradients.items()})
                found.losses.update({name: np.asarray(term) for name, term in terms.items()})

        for network in self._networks.values():
            network.taps = {}
        try:
            Compiled(look, self._device, xla=False, eager=True)(feed.flat())
        finally:
            for scope, network in self._networks.items():
                for name, (before, after) in (network.taps or {}).items():
                    found.activations[f"{scope}/{name}"] = (np.asarray(before, "f"), np.asarray(after, "f"))
                network.taps = None
            for variable, value in zip(changing, kept):
                variable.assign(value)
        return found

    def state_variables(self) -> dict[str, Any]:
        """What a checkpoint keeps besides the weights, by name: random layers' seeds, and each optimizer's state."""
        named = {f"seeds/{scope}/{k}": v for scope, n in self._networks.items() for k, v in n.seed_states().items()}
        return named | {name: variable for step in self.steps for name, variable in step.state_variables().items()}

    def get_state(self) -> Arrays:
        return {name: np.asarray(variable.numpy()) for name, variable in self.state_variables().items()}

    def set_state(self, state: Arrays) -> list[str]:
        """Returns the names that `state` lacks. Those keep their initial values."""
        variables = self.state_variables()
        for name in variables.keys() & state.keys():
            variables[name].assign(state[name])
        self.skipped = int(sum(step.guard.numpy()[2] for step in self.steps))
        return [name for name in variables if name not in state]

    def _stage(self, step: int) -> int:
        return int(self._settings.switch_at is not None and step >= self._settings.switch_at)

    def _with_turn(self, feed: Feed, made: int) -> Feed:
        if self._period == 1:
            return feed
        return feed._replace(learner=feed.learner | {"turn": np.array(made % self._period)})

    def _compile(self, method: Callable[..., Tensor], *arguments: Any, xla: bool | None = None) -> Compiled:
        key = (method.__name__, *arguments)
        if key not in self.compiled:
            xla = self._xla if xla is None else xla and self._settings.xla is not False

            def function(flat: dict[Any, Tensor]) -> Tensor:
                return method(*arguments, Feed.nested(flat))

            self.compiled[key] = Compiled(function, self._device, xla, self._settings.eager)
        return self.compiled[key]

    def _fused(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Elementwise work gains from XLA even where the networks do not."""
        if self._xla or self._settings.eager or self._settings.xla is False:
            return function
        return tf.function(function, jit_compile=True, autograph=False)

    def _read(self, feed: Feed, index: Tensor) -> Any:
        return read_batch(feed, index, self._functions.sequences, self._fused_prepare)

    def _estimated(self, feed: Feed) -> Feed:
        if self._functions.estimate is None:
            return feed
        whole = read_batch(feed, None, self._functions.sequences, self._prepare)
        return feed._replace(shared=feed.shared | {"extras": whole.extras | self._functions.estimate(whole)})

    def _each_due(self, lane: Lane, feed: Feed, index: Tensor, run: Callable[..., Any], carry: Any = ()) -> Any:
        """`carry = run(step, carry)` for each of the lane's steps that is due in update `index`."""

        def follow(step: TrainStep, carry: Any) -> Any:
            self._functions.after_update(lane.targets)
            return carry

        # The targets keep the last objective's pace, even if that is frozen or in another lane.
        runs = [(step, run) for step in lane.steps] + ([] if self._last in lane.steps else [(self._last, follow)])
        for step, function in runs:
            if step.objective.every == 1:
                carry = function(step, carry)
            else:
                due = (feed.learner["turn"] + index + 1) % step.objective.every == 0
                carry = tf.cond(due, functools.partial(function, step, carry), lambda kept=carry: kept)
        return carry

    def _step(self, lane: Lane, step: TrainStep, gradients: Tensors, bad: Tensor, lr: Tensor, stage: int) -> None:
        step.apply(gradients, bad, lr, stage)
        if step is self._last:
            self._functions.after_update(lane.targets)

    def _updates(self, stage: int, count: int, wants_errors: bool, feed: Feed) -> Tensor:
        return self._result(
            *self._burst(self._whole, self._gradients_of, stage, count, wants_errors, self._estimated(feed))
        )

    def _side_by_side(self, stage: int, count: int, wants_errors: bool, feed: Feed) -> Tensor:
        """Each lane is a compiled function of its own. They share no variable, so TensorFlow runs both at once."""

        def run(lane: Lane, other: Lane, feed: Feed, copies: list[Tensor]) -> tuple[Tensor, Tensor]:
            compute = functools.partial(against_copies, self._gradients_of, list(zip(other.variables, copies)))
            return self._burst(lane, compute, stage, count, wants_errors and lane is self._lanes[0], feed)

        def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
            return (
                tf.function(function, jit_compile=self._xla, autograph=False) if not self._settings.eager else function
            )

        feed = compiled(self._estimated)(feed) if self._functions.estimate else feed
        copies = {lane: [tf.identity(variable.value) for variable in lane.variables] for lane in self._lanes}
        pairs = zip(self._lanes, reversed(self._lanes))
        first, _ = (compiled(functools.partial(run, lane, other))(feed, copies[other]) for lane, other in pairs)
        return self._result(*first)

    def _burst(
        self, lane: Lane, gradients_of: Callable[..., Any], stage: int, count: int, wants_errors: bool, feed: Feed
    ) -> tuple[Tensor, Tensor]:
        """Runs a lane's updates. Returns how many a halt left out, and the TD errors."""
        gives_errors: dict[TrainStep, bool] = {}

        def train(batch: Any, index: Tensor, step: TrainStep, carry: list[Tensor]) -> list[Tensor]:
            def descend(gradients: Tensors, scalars: Tensors, lr: Tensor) -> None:
                self._step(lane, step, *step.clip(gradients, scalars), lr, stage)

            going, errors = carry
            found = gradients_of(step, batch)
            self._fused(descend)(found.gradients, found.scalars, feed.schedules[step.objective.lr])
            if halt := step.objective.halt:
                going &= found.scalars[f"train/{halt[0]}"] <= halt[1]
            gives_errors[step] = found.error is not None
            if wants_errors and step is next((each for each in lane.steps if gives_errors.get(each)), None):
                errors = tf.tensor_scatter_nd_update(errors, [[index]], found.error[None])
            elif wants_errors and len(gives_errors) == len(lane.steps) and not any(gives_errors.values()):
                raise SettingError("prioritized needs a TD error, and no loss that trains gives one.")
            return [going, errors]

        def update(index: Tensor, *carry: Tensor) -> list[Tensor]:
            run = functools.partial(train, self._read(feed, index), index)
            return [index + 1, *self._each_due(lane, feed, index, run, list(carry))]

        # An error that is not a number leaves a priority as it is.
        first = [tf.constant(True), tf.fill(feed.per_update["action"].shape[:2] if wants_errors else [0], np.nan)]
        if count == 1:
            return tf.constant(0), update(0, *first)[2]
        halts = any(step.objective.halt for step in lane.steps)

        def goes_on(index: Tensor, going: Tensor, errors: Tensor) -> Tensor:
            return (index < count) & going if halts else index < count

        made, _, errors = tf.while_loop(goes_on, update, [tf.constant(0), *first], parallel_iterations=1)
        return count - made, errors

    def _carried(self) -> list[Any]:
        """What a worker's learning pass may change without a gradient, such as BatchNorm's statistics."""
        variables = (v for step in self.steps for network in step.networks for v in network.variables.values())
        return list({id(v): v for v in variables if not v.trainable}.values())

    def _gradients(self, feed: Feed) -> Tensor:
        shapes = [variable.shape for variable in self._published]
        for variable, value in zip(self._published, unflatten(feed.learner["parameters"], shapes)):
            variable.assign(tf.cast(value, variable.dtype))

        def pack(found: list[tuple[Tensors, Tensors]]) -> Tensor:
            parts = []
            for step, (gradients, scalars) in zip(self.steps, found):
                gradients, bad = step.clip(gradients, scalars)
                parts += [*(gradients.get(path, tf.zeros(v.shape)) for path, v in step.variables.items()), bad]
            return flatten([*parts, *(variable.value for variable in self._carried())])

        batch = self._read(self._estimated(feed), 0)
        return self._fused(pack)([step.gradients(batch)[:2] for step in self.steps])

    def _apply(self, stage: int, feed: Feed) -> Tensor:
        shapes = [shape for step in self.steps for shape in (*(v.shape for v in step.variables.values()), ())]
        parts = iter(unflatten(feed.learner["gradients"], shapes + [v.shape for v in self._carried()]))
        received = {s: ({path: next(parts) for path in s.variables}, tf.cast(next(parts), "int32")) for s in self.steps}
        finite = tf.reduce_all([bad < 0 for _, bad in received.values()])
        for variable, value in zip(self._carried(), parts):
            variable.assign(tf.where(finite, tf.cast(value, variable.dtype), variable.value))

        def run(step: TrainStep, carry: Any) -> Any:
            self._step(self._whole, step, *received[step], feed.schedules[step.objective.lr], stage)
            return carry

        self._each_due(self._whole, feed, 0, run)
        return self._result(0)

    def _call(self, function: Callable[[], None], feed: Feed) -> None:
        function()

    def _result(self, *rest: Tensor) -> Tensor:
        return flatten([*(v.value for v in self._published), *(step.guard for step in self.steps), *rest])
