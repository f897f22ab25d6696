"""The learner, in three pieces: `gradients` differentiates, `apply` steps, and `repeat` compiles many updates as one.

Each other way to learn wraps one of the pieces, from a file of its own: `replicas.py` splits a batch among devices,
`pipeline.py` runs objectives and TD targets side by side, and `remote.py` computes gradients in A3C's workers.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rlkit.errors import SettingError
from rlkit.learner.batches import Batch, BatchReader
from rlkit.learner.compiled import Compiled, Feed, flatten
from rlkit.learner.settings import ComputeSettings
from rlkit.learner.train_step import MEMBER_MARK, ClippedGradients, Gradients, Guard, TrainStep
from rlkit.networks.keras_backend import BuiltNetwork, Tensors
from rlkit.spaces.observations import Arrays, Input
from rlkit.system.backend import Tensor, tf

GradientFunction = Callable[[TrainStep, Batch, Tensor], Gradients]  # of a step, its batch and the update's number


@dataclass(frozen=True)
class Problem:
    """A problem is what a learner trains, and what it trains on."""

    steps: Sequence[TrainStep]  # one for each objective, in the order in which an update runs them
    networks: Mapping[str, BuiltNetwork]  # by scope
    published: Sequence[Any]  # the variables whose new values each call returns
    inputs: Mapping[str, Input]  # the encoded observation
    sequences: bool  # whether batches are `Sequences` and not `Transitions`
    estimate: Callable[[Any], Tensors] | None = None  # gives extras, once for all the updates of a call
    targets: Mapping[str, str] = field(default_factory=dict)  # the scope that each target network follows
    targets_after: TrainStep | None = None  # the objective after whose steps they move
    move_targets: Callable[[Sequence[str]], None] = lambda scopes: None


class Share(NamedTuple):
    """A share is some of the objectives, and the target networks that move with them."""

    steps: Sequence[TrainStep]
    targets: Sequence[str]


class Call(NamedTuple):
    """These are the options of a compiled call. Each combination of them is compiled anew."""

    updates: int
    switched: bool  # whether `switch_optimizer` has taken over
    wants_errors: bool = False  # whether the outcome is to have the TD errors


class Started(NamedTuple):
    """This is a call that may still be running."""

    result: Tensor  # for `finish`
    indices: np.ndarray | None  # of the burst that it learns from, to which its TD errors belong


class Outcome(NamedTuple):
    """The outcome is what a call gives."""

    parameters: np.ndarray  # the published variables, in one vector
    left_out: int  # how many of its updates an early stop left out
    errors: np.ndarray  # the TD error of each sample, if they were asked for


class Learner:
    """A learner turns batches into clipped gradients and applies them, in few, large, compiled calls.

    Args:
        problem: What it trains.
        settings: How it is compiled.
        device: Where the variables are, and where it runs.
    """

    def __init__(self, problem: Problem, settings: ComputeSettings, device: str) -> None:
        self.problem, self.settings, self.device = problem, settings, device
        self.steps = [step for step in problem.steps if step.variables]  # the others are frozen
        self.everything = Share(self.steps, tuple(problem.targets))
        self.xla = self.suits_xla() if settings.xla is None else settings.xla
        self.read = BatchReader(problem.inputs, problem.sequences, self.fuse)
        for network in problem.networks.values():
            network.fuse = self.fuse
        self.compiled: dict[Any, Compiled] = {}
        self.skipped = 0  # the updates so far whose gradients were not finite
        self._period = math.lcm(*(step.objective.every for step in problem.steps))
        self._published_size = sum(math.prod(variable.shape) for variable in problem.published)

    # The three pieces, which run inside a compiled call.

    def gradients(self, step: TrainStep, batch: Batch) -> Gradients:
        """Returns one objective's gradients on a batch. It changes no weight, and no state of an optimizer."""
        return step.gradients(batch)

    def apply(self, share: Share, step: TrainStep, gradients: ClippedGradients, lr: Tensor, switched: bool) -> None:
        """Takes one objective's optimizer step, and then moves the target networks if they go by that objective."""
        step.apply(gradients, lr, switched)
        if step is self.problem.targets_after:
            self.problem.move_targets(share.targets)

    def repeat(self, share: Share, gradients: GradientFunction, call: Call, feed: Feed) -> tuple[Tensor, Tensor]:
        """Runs a call's updates in one loop. Returns how many an early stop left out, and the TD errors [count, B]."""
        update = functools.partial(self._one_update, share, gradients, call, feed)
        # An error that is not a number leaves a priority as it is.
        errors = tf.fill(feed.per_update["action"].shape[:2] if call.wants_errors else [0], np.nan)
        if call.updates == 1:
            _, _, errors = update(0, tf.constant(True), errors)
            return tf.constant(0), errors
        may_stop = any(step.objective.halt for step in share.steps)

        def goes_on(index: Tensor, going: Tensor, errors: Tensor) -> Tensor:
            return (index < call.updates) & going if may_stop else index < call.updates

        first = [tf.constant(0), tf.constant(True), errors]
        made, _, errors = tf.while_loop(goes_on, update, first, parallel_iterations=1)
        return call.updates - made, errors

    # What the trainer calls.

    def start(self, call: Call, feed: Feed, updates_so_far: int, indices: np.ndarray | None = None) -> Started:
        """Starts a call. Under `backend.asynchronous`, this returns before its updates end. `finish` takes the result.

        Args:
            call: Its options.
            feed: Its batches. The schedules must hold each objective's learning rate.
            updates_so_far: What a delayed objective's pace goes by.
            indices: Those of the feed's burst, if it has any.
        """
        return Started(self.compile(self.run, call)(self.with_phase(feed, updates_so_far)), indices)

    def finish(self, result: Tensor) -> Outcome:
        """Waits for a call, and returns its outcome. It stops training after too many non-finite gradients in a row."""
        vector = np.asarray(result)
        parameters, rest = vector[: self._published_size], vector[self._published_size :]
        size = len(Guard._fields)
        guards, (left_out,), errors = rest[: size * len(self.steps)], rest[-1:], rest[size * len(self.steps) : -1]
        self.skipped = sum(step.check(Guard(*x)) for step, x in zip(self.steps, guards.reshape(-1, size).tolist()))
        return Outcome(parameters, int(left_out), errors)

    def published(self) -> np.ndarray:
        """Returns the published variables as they are now, in one vector."""
        return np.concatenate([variable.numpy() for variable in self.problem.published], axis=None, dtype=np.float32)

    def copy_to_targets(self, copy: Callable[[], None]) -> None:
        """Runs a hard target update, compiled, behind any call that is under way."""
        self.compile(_without_feed, copy, xla=False)(Feed({}, {}, {}, {}, {}))

    def pop_metrics(self) -> dict[str, float]:
        """Returns the mean of each loss and metric since the last call of this."""
        by_objective: dict[tuple[int, str], list[float]] = {}
        for step in self.steps:  # the members of an ensemble may have a step each
            for tag, mean in step.pop_metrics().items():
                by_objective.setdefault((id(step.objective), tag), []).append(mean)
        return {tag: sum(means) / len(means) for (_, tag), means in by_objective.items()}

    def state_variables(self) -> dict[str, Any]:
        """Returns what a checkpoint keeps besides the weights: random layers' seeds, and each optimizer's state."""
        named: dict[str, Any] = {}
        for scope, network in self.problem.networks.items():
            named |= {f"seeds/{scope}/{name}": variable for name, variable in network.seed_states().items()}
        return named | {name: variable for step in self.steps for name, variable in step.state_variables().items()}

    def get_state(self) -> Arrays:
        return {name: np.asarray(variable.numpy()) for name, variable in self.state_variables().items()}

    def set_state(self, state: Arrays) -> list[str]:
        """Returns the names that `state` lacks. Those keep their initial values."""
        variables = self.state_variables()
        # Members of an ensemble that have learnt together so far each go on from the counters that they shared.
        sources = {name: name if name in state else name.partition(MEMBER_MARK)[0] for name in variables}
        for name, source in sources.items():
            if source in state:
                variables[name].assign(state[source])
        self.skipped = sum(int(Guard(*step.guard.numpy()).skipped) for step in self.steps)
        return [name for name, source in sources.items() if source not in state]

    def get_waiting(self) -> dict[str, Any] | None:
        """Returns the burst that it has been given and not yet learnt from, for a checkpoint. This one keeps none."""
        return None

    def set_waiting(self, state: dict[str, Any] | None) -> None:
        """Goes on from what `get_waiting` returned. With None, it drops any such burst."""

    # What the wrappers build on.

    def suits_xla(self) -> bool:
        """On a CPU, oneDNN's convolutions beat XLA's; and a user's Keras model may hold what XLA cannot compile."""
        kinds = set().union(*(network.kinds for network in self.problem.networks.values()))
        return "keras" not in kinds and ("conv" not in kinds or "GPU" in self.device)

    def run(self, call: Call, feed: Feed) -> Tensor:
        """Is the body of a compiled call."""

        def gradients(step: TrainStep, batch: Batch, index: Tensor) -> Gradients:
            return self.gradients(step, batch)

        return self.result(*self.repeat(self.everything, gradients, call, self.with_estimates(feed)))

    def compile(self, function: Callable[..., Any], *arguments: Any, xla: bool | None = None) -> Compiled:
        """Returns `function(*arguments, feed)` as a compiled function of the feed. By default XLA is as suits."""
        key = (function, *arguments)
        if key not in self.compiled:
            xla = self.xla if xla is None else xla and self.settings.xla is not False
            bound = functools.partial(function, *arguments)
            self.compiled[key] = Compiled(bound, self.device, xla, self.settings.eager)
        return self.compiled[key]

    def fuse(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compiles a part of a call with XLA, since elementwise work gains from that even where the networks do not."""
        if self.xla or self.settings.eager or self.settings.xla is False:
            return function
        return tf.function(function, jit_compile=True, autograph=False)

    def with_estimates(self, feed: Feed) -> Feed:
        """Returns the feed with what the Plan's `estimate` gives among its extras."""
        if self.problem.estimate is None:
            return feed
        whole = BatchReader(self.problem.inputs, self.problem.sequences)(feed, None)
        return feed._replace(shared=feed.shared | {"extras": whole.extras | self.problem.estimate(whole)})

    def with_phase(self, feed: Feed, updates_so_far: int) -> Feed:
        """Returns the feed with what `each_due` needs to know about earlier calls."""
        if self._period == 1:
            return feed
        return feed._replace(learner=feed.learner | {"phase": np.array(updates_so_far % self._period)})

    def each_due(self, share: Share, feed: Feed, index: Tensor, train: Callable[..., Any], carry: Any = ()) -> Any:
        """Runs `carry = train(step, carry)` for each of the share's objectives that is due in update number `index`."""

        def only_move_targets(step: TrainStep, carry: Any) -> Any:
            self.problem.move_targets(share.targets)
            return carry

        work = [(step, train) for step in share.steps]
        if (pace := self.problem.targets_after) and pace not in share.steps:  # it is frozen, or in another stage
            work.append((pace, only_move_targets))
        for step, function in work:
            if step.objective.every == 1:
                carry = function(step, carry)
            else:
                due = (feed.learner["phase"] + index + 1) % step.objective.every == 0
                carry = tf.cond(due, functools.partial(function, step, carry), lambda kept=carry: kept)
        return carry

    def result(self, left_out: Tensor, errors: Tensor) -> Tensor:
        """Packs all that a call returns into one vector, which `finish` splits."""
        published = [variable.value for variable in self.problem.published]
        return flatten([*published, *(step.guard for step in self.steps), errors, left_out])

    def _one_update(
        self, share: Share, gradients: GradientFunction, call: Call, feed: Feed, index: Tensor, *carry: Tensor
    ) -> list[Tensor]:
        """Is the body of the loop, which carries the index, whether to go on, and the TD errors."""
        batch = self.read(feed, index)
        ran, with_errors = [], []  # the objectives so far, and those that gave TD errors. The first one's are kept

        def train(step: TrainStep, carry: list[Tensor]) -> list[Tensor]:
            def clip_and_apply(by_path: Tensors, scalars: Tensors, lr: Tensor) -> None:
                self.apply(share, step, step.clip(by_path, scalars), lr, call.switched)

            going, errors = carry
            found = gradients(step, batch, index)
            self.fuse(clip_and_apply)(found.by_path, found.scalars, feed.schedules[step.objective.lr])
            ran.append(step)
            if step.objective.halt:
                metric, limit = step.objective.halt
                going &= ~(found.scalars[f"train/{metric}"] > limit)  # a batch without valid rows gives NaN
            if call.wants_errors and found.error is not None:
                with_errors.append(step)
                if step is with_errors[0]:
                    errors = tf.tensor_scatter_nd_update(errors, [[index]], found.error[None])
            return [going, errors]

        going, errors = self.each_due(share, feed, index, train, list(carry))
        if call.wants_errors and not with_errors and len(ran) == len(share.steps):
            raise SettingError("prioritized needs a TD error, and no loss that trains gives one.")
        return [index + 1, going, errors]


def _without_feed(function: Callable[[], None], feed: Feed) -> None:
    function()
