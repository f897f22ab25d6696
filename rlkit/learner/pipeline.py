"""The learner of `parallel_objectives`: each critic, the actor and the next burst's TD targets run side by side."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlkit.learner.batches import Batch, Transitions
from rlkit.learner.compiled import Feed, Key, traced
from rlkit.learner.learner import Call, Learner, Problem, Share, Started
from rlkit.learner.settings import ComputeSettings
from rlkit.learner.stages import changed_by, core_of, split_objectives
from rlkit.learner.train_step import Gradients, TrainStep
from rlkit.losses.td_targets import intercepting_td_targets
from rlkit.system.backend import Tensor, tf
from rlkit.system.internals import recording_scope
from rlkit.system.machine import cores

Copies = list[list[Tensor]]  # for each share, the variables that it changes, as they were at the start of the call


class Waiting(NamedTuple):
    """A waiting burst has its TD targets, and is learnt from in the next call.

    It keeps its scaled rewards and the statistics that normalise it, so its targets and its values stay in one scale.
    """

    keys: list[Key]  # the path of each of its arrays in a feed
    tensors: list[Tensor]  # those arrays, and after them the TD targets [updates, ...]
    indices: np.ndarray | None  # of its rows, for prioritized replay

    def layout(self) -> Any:
        """Returns what must be equal for one compiled call to take either of two bursts."""
        return self.keys, [(x.shape, x.dtype) for x in self.tensors], self.indices is None


class PipelinedLearner(Learner):
    """This learner wraps `repeat`, and runs it for each share of the objectives at once, as stages that never meet.

    One more stage computes the first objective's TD targets for the burst that a call is given, while the others learn
    from the burst before it. Each stage reads what the others change as it was at the start of the call. Those lags
    are fixed, so the result depends neither on which stage is the fastest nor on how many cores there are.

    A loss is written once for all of this. Each stage traces the whole of it, and the compiler drops what that stage
    does not use.

    Args:
        problem: What it trains.
        settings: How it is compiled.
        device: Where the variables are, and where it runs.
        replays: Whether bursts are drawn from a buffer, so that it does no harm to learn from one late, or twice.
    """

    def __init__(self, problem: Problem, settings: ComputeSettings, device: str, replays: bool) -> None:
        super().__init__(problem, settings, device)
        self.shares = split_objectives(problem)
        self._changed = [changed_by(share, problem) for share in self.shares]
        self._first = problem.steps[0].objective
        self._looks_ahead = replays and problem.estimate is None and self.steps[0].objective is self._first
        self._waiting: Waiting | None = None
        self._fitted_to: Any = None  # the shapes of the feeds that the waiting burst is known to go with
        self._target_stages: dict[Any, Callable[..., Any]] = {}

    def start(self, call: Call, feed: Feed, updates_so_far: int, indices: np.ndarray | None = None) -> Started:
        feed = self.with_phase(feed, updates_so_far)
        run = self.compile(self._run_stages, call, xla=False)
        if self._looks_ahead:
            self._fill(call.updates, feed, indices)
        if (waiting := self._waiting) is None:
            return Started(run(feed)[0], indices)
        result, *tensors = run(feed, *waiting.tensors)
        self._waiting = Waiting(waiting.keys, tensors, indices)
        return Started(result, waiting.indices)

    def get_waiting(self) -> dict[str, Any] | None:
        if self._waiting is None:
            return None
        keys, tensors, indices = self._waiting
        return {"keys": keys, "tensors": [np.asarray(x) for x in tensors], "indices": indices}

    def set_waiting(self, state: dict[str, Any] | None) -> None:
        self._waiting = self._fitted_to = None
        if state and self._looks_ahead:
            tensors = [tf.constant(x) for x in state["tensors"]]
            self._waiting = Waiting([tuple(key) for key in state["keys"]], tensors, state["indices"])

    def _fill(self, updates: int, feed: Feed, indices: np.ndarray | None) -> None:
        """Makes this burst the waiting one too, if none is waiting that has its shapes, as at the start of a run."""
        arrays = _burst_of(feed)
        shapes = (updates, _shapes(arrays), indices is None)
        if self._waiting is not None and shapes == self._fitted_to:
            return
        fresh = Waiting(list(arrays), self.compile(self._look_ahead, updates, xla=False)(feed), indices)
        if len(fresh.tensors) == len(fresh.keys):  # the loss marks no TD target
            self._looks_ahead, self._waiting = False, None
        elif self._waiting is None or self._waiting.layout() != fresh.layout():
            self._waiting = fresh
        self._fitted_to = shapes

    # The bodies of the compiled calls.

    def _look_ahead(self, updates: int, feed: Feed) -> list[Tensor]:
        return self._with_td_targets(updates, feed, self._copies())

    def _run_stages(self, call: Call, feed: Feed, *waiting: Tensor) -> list[Tensor]:
        """Returns the vector for `finish`, and then the tensors of the burst that waits for the next call."""
        learnt, td_targets, copies = feed, waiting, self._copies()
        if waiting:
            keys = list(_burst_of(feed))
            learnt = Feed.nested(dict(zip(keys, waiting)))._replace(schedules=feed.schedules, learner=feed.learner)
            td_targets = waiting[len(keys) :]
        elif self.problem.estimate:
            learnt = self._compiled(self.with_estimates, feed)(feed)
        stages = [functools.partial(self._learn, x, call, learnt, td_targets, copies) for x in self.shares]
        if waiting:
            stages.append(functools.partial(self._with_td_targets, call.updates, feed, copies))
        outputs = self._side_by_side(stages)
        errors = [x for share, (x, _) in zip(self.shares, outputs) if self._gives_errors(share)]
        result = self.result(tf.constant(0), tf.add_n(errors) / len(errors))
        return [result, *outputs[-1]] if waiting else [result]

    def _side_by_side(self, stages: Sequence[Callable[[], Sequence[Tensor]]]) -> list[Sequence[Tensor]]:
        """Runs the stages, which TensorFlow does at once since no two have a variable in common.

        With more stages than cores, some wait for others. Left to itself, the longest might be the last to start.
        """
        count = tf.config.threading.get_intra_op_parallelism_threads() or cores()
        outputs = []
        last_on_core: dict[int, list[Tensor]] = {}
        for number, stage in enumerate(stages):
            core = core_of(number, count)
            with tf.control_dependencies(last_on_core.get(core, []) if self.xla else []):
                outputs.append(stage())
            last_on_core[core] = list(outputs[-1])
        return outputs

    def _copies(self) -> Copies:
        return [[tf.identity(variable.value) for variable in variables] for variables in self._changed]

    def _compiled(self, function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
        return function if self.settings.eager else traced(function, arguments, self.device, self.xla)

    def _gives_errors(self, share: Share) -> bool:
        """The first objective gives the TD errors. Each group of its members gives its own, and they are averaged."""
        return share.steps[0].objective is self.steps[0].objective

    # A stage that learns.

    def _learn(self, share: Share, call: Call, feed: Feed, td_targets: Sequence[Tensor], copies: Copies) -> Any:
        """Runs a share's updates as one compiled function. Returns the TD errors, and 0 once the stage has ended."""
        call = call._replace(wants_errors=call.wants_errors and self._gives_errors(share))
        others = [number for number, other in enumerate(self.shares) if other is not share]
        variables = [variable for number in others for variable in self._changed[number]]

        def stage(feed: Feed, td_targets: Sequence[Tensor], values: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
            gradients = functools.partial(self._gradients_beside, list(zip(variables, values)), td_targets)
            left_out, errors = self.repeat(share, gradients, call, feed)
            return errors, left_out

        arguments = (feed, list(td_targets), [copy for number in others for copy in copies[number]])
        return self._compiled(stage, *arguments)(*arguments)

    def _gradients_beside(
        self, swapped: list[tuple[Any, Tensor]], td_targets: Sequence[Tensor], step: TrainStep, batch: Batch, index: Any
    ) -> Gradients:
        """Returns the gradients with the TD targets that are ready, and with copies of the others' variables."""
        ready = iter(td_targets if step.objective is self._first else ())

        def take_ready(own: Tensor) -> Tensor:
            targets = next(ready, None)  # those of a user's further losses come last, and none is ready for them
            return own if targets is None else tf.ensure_shape(targets[index], own.shape)

        if step.members and isinstance(batch, Transitions):
            batch = batch._replace(members=step.members)
        with recording_scope(swapped) as assignments, intercepting_td_targets(take_ready):
            found = self.gradients(step, batch)
        theirs = {id(variable) for variable, _ in swapped}
        if step is not next(other for other in self.steps if other.objective is step.objective):
            own = {id(variable) for variables in self._changed for variable in variables}
            theirs |= {id(variable) for variable, _ in assignments()} - own  # the first of the members assigns those
        for variable, value in assignments():  # such as BatchNorm's statistics, which the scope held back
            if id(variable) not in theirs:
                variable.assign(value)
        return found

    # The stage that looks ahead.

    def _with_td_targets(self, updates: int, feed: Feed, copies: Copies) -> list[Tensor]:
        """Returns the tensors of the feed as a waiting burst. Two calls run this stage, which is compiled once."""
        arguments = (feed._replace(learner={}), [copy for of_share in copies for copy in of_share])
        key = (updates, _shapes(arguments[0].flat()))
        if key not in self._target_stages:
            self._target_stages[key] = self._compiled(functools.partial(self._td_targets, updates), *arguments)
        return [*_burst_of(feed).values(), *self._target_stages[key](*arguments)]

    def _td_targets(self, updates: int, feed: Feed, values: Sequence[Tensor]) -> list[Tensor]:
        """Returns each TD target [updates, ...] that the first objective's loss marks. It changes no variable."""
        swapped = list(zip([variable for variables in self._changed for variable in variables], values))

        def of_update(index: Tensor) -> list[Tensor]:
            found = []

            def keep(target: Tensor) -> Tensor:
                found.append(target)
                return target

            with recording_scope(swapped), intercepting_td_targets(keep):
                self._first.loss(self.read(feed, index))
            return found

        if self.settings.eager:
            return [tf.stack(targets) for targets in zip(*map(of_update, range(updates)))]
        one = traced(of_update, [tf.TensorSpec((), "int32")], self.device, xla=False)
        specs = [tf.TensorSpec.from_tensor(target) for target in one.structured_outputs]
        return tf.map_fn(one, tf.range(updates), fn_output_signature=specs, parallel_iterations=1) if specs else []


def _burst_of(feed: Feed) -> dict[Key, Any]:
    """Returns the arrays that belong to a feed's burst. Learning rates and other schedules belong to the call."""
    return dict(sorted(feed._replace(schedules={}, learner={}).flat().items()))


def _shapes(arrays: dict[Key, Any]) -> tuple[Any, ...]:
    return tuple((key, tuple(array.shape)) for key, array in arrays.items())
