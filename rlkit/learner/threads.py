"""A learner that trains two groups of objectives side by side, each on a thread of its own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from rlkit.learner.batches import Batch
from rlkit.learner.compiled import Feed, traced
from rlkit.learner.learner import Call, Learner, Problem, Share
from rlkit.learner.settings import ComputeSettings
from rlkit.learner.train_step import Gradients, TrainStep
from rlkit.networks.keras_backend import BuiltNetwork
from rlkit.system.backend import Tensor, tf
from rlkit.system.internals import recording_scope


class ThreadedLearner(Learner):
    """This learner wraps `repeat`, and runs it at the same time for each of the two `shares` from `split_objectives`.

    Each thread reads the other's variables as they were at the start of the call. That lag is fixed, so the result
    does not depend on which thread is the faster.
    """

    def __init__(self, problem: Problem, settings: ComputeSettings, device: str, shares: Sequence[Share]) -> None:
        super().__init__(problem, settings, device)
        self.shares = shares

    def start(self, call: Call, feed: Feed, updates_so_far: int) -> Tensor:
        return self.compile(self.run, call, xla=False)(self.with_phase(feed, updates_so_far))

    def run(self, call: Call, feed: Feed) -> Tensor:
        """Each share is a compiled function of its own. They have no variable in common, so TensorFlow runs both."""
        if self.problem.estimate:
            feed = self._call_compiled(self.with_estimates, feed)
        first, second = self.shares
        first_variables, second_variables = (self._changed_by(share) for share in self.shares)
        first_copies = [tf.identity(variable.value) for variable in first_variables]
        second_copies = [tf.identity(variable.value) for variable in second_variables]
        run_first = functools.partial(self._repeat_beside, first, second_variables, call)
        run_second = functools.partial(self._repeat_beside, second, first_variables, call._replace(wants_errors=False))
        left_out, errors = self._call_compiled(run_first, feed, second_copies)
        self._call_compiled(run_second, feed, first_copies)
        return self.result(left_out, errors)

    def _repeat_beside(
        self, share: Share, others: Sequence[Any], call: Call, feed: Feed, copies: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Runs a share's updates, with `copies` in the place of the `others`, which the other thread is changing."""

        def gradients(step: TrainStep, batch: Batch) -> Gradients:
            with recording_scope(list(zip(others, copies))) as assignments:
                found = self.gradients(step, batch)
            theirs = set(map(id, others))
            for variable, value in assignments():  # such as BatchNorm's statistics, which the scope held back
                if id(variable) not in theirs:
                    variable.assign(value)
            return found

        return self.repeat(share, gradients, call, feed)

    def _call_compiled(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if not self.settings.eager:
            function = traced(function, arguments, self.device, self.xla)
        return function(*arguments)

    def _changed_by(self, share: Share) -> list[Any]:
        return list(_variables(share.steps, [self.problem.networks[scope] for scope in share.targets]).values())


def split_objectives(problem: Problem) -> list[Share]:
    """Splits the objectives into two groups that share no variable, so that each can train on its own thread.

    Returns an empty list if there is no such split.
    """
    steps = [step for step in problem.steps if step.variables]
    if any(step.objective.halt for step in steps):  # an early stop would have to reach both threads
        return []
    if any("keras" in network.kinds for step in steps for network in step.networks):
        return []  # the scope that swaps variables would drop a Keras model's own losses
    first, rest = steps[:1], steps[1:]
    while joined := [step for step in rest if _variables([step]).keys() & _variables(first).keys()]:
        first, rest = first + joined, [step for step in rest if step not in joined]
    if not rest:
        return []
    trained_by_rest = [network for step in rest for network in step.networks]
    targets_of_rest = [
        scope for scope, online in problem.targets.items() if problem.networks[online] in trained_by_rest
    ]
    targets_of_first = [scope for scope in problem.targets if scope not in targets_of_rest]
    return [Share([step for step in steps if step in first], targets_of_first), Share(rest, targets_of_rest)]


def _variables(steps: Sequence[TrainStep], targets: Sequence[BuiltNetwork] = ()) -> dict[int, Any]:
    """Returns, by id, every variable that changes when these objectives are trained and these targets move."""
    networks = [*(network for step in steps for network in step.networks), *targets]
    variables = [v for network in networks for v in (*network.variables.values(), *network.seed_states().values())]
    variables += [variable for step in steps for variable in step.variables.values()]
    return {id(variable): variable for variable in variables}
