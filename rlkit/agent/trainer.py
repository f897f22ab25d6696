"""The trainer, which carries out a Plan. The training loop and the user's own loop both drive it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rlkit.agent.learners import LearnerFactory
from rlkit.agent.plan import Plan
from rlkit.experience.rollout import Rollout
from rlkit.experience.source import Burst, Experience
from rlkit.learner.compiled import Feed
from rlkit.learner.inspection import Inspection, inspect
from rlkit.learner.learner import Call, Learner
from rlkit.learner.objective import UserTerms
from rlkit.learner.targets import TargetUpdate
from rlkit.policy.policy import Policy
from rlkit.scopes import Scope
from rlkit.spaces.moments import Moments
from rlkit.spaces.observations import Arrays
from rlkit.spaces.time_limits import TimeLimits
from rlkit.system.backend import Tensor, tf


class _UnderWay(NamedTuple):
    learner: Learner
    result: Tensor
    indices: np.ndarray | None  # of the burst that it learns from


class Trainer:
    """A trainer passes rollouts to the experience source, its bursts to the learner, and new weights to the policy.

    Args:
        plan: The agent's plan.
        source: Its experience source, attached to the agent's context.
        policy: The policy that acts.
        factory: What builds the learner.
        user_terms: The user's own losses and metrics.
        time_limits: What decides whether a truncation is learnt from as a termination.

    Attributes:
        learners: The plan's `learner`, and the `cloner` of an agent that starts by behaviour cloning.
        before_burst: Functions of the step at which a burst fell due, which run before it starts.
        after_store: Functions of each rollout that is stored.
        parameters: What workers get: the policy's weights, and after them all others if workers compute gradients.
        version: A number that changes whenever `parameters` do.
        is_torn: Whether an error has left an update half made or a rollout half stored. It must not be saved then.
    """

    def __init__(
        self,
        plan: Plan,
        source: Experience,
        policy: Policy,
        factory: LearnerFactory,
        user_terms: UserTerms,
        time_limits: TimeLimits,
    ) -> None:
        self.time_limits = time_limits
        self.plan, self.source, self.policy, self.factory = plan, source, policy, factory
        self.exploration, self.scoped, self.normalizer = plan.exploration, factory.scoped, source.context.normalizer
        self.timeline = source.context.timeline
        self.learner = factory.for_plan(plan, source, user_terms)
        self.learners: dict[str, Learner] = {"learner": self.learner}
        self.before_burst: list[Callable[[int], None]] = []
        self.after_store: list[Callable[[Rollout], None]] = []
        self.steps = self.updates = self.offline_updates = self.periodic_resets = self.version = 0
        self.is_torn = False
        self._target_update = plan.target_update or TargetUpdate()
        self._sets = policy.model.encoder.sets
        self._last_copy = 0  # the step of the last hard target update
        self._under_way: _UnderWay | None = None
        self._latest: tuple[Learner, Feed] | None = None  # of the last call, for `inspect`
        self.refresh()

    @property
    def global_step(self) -> int:
        """The step that schedules, intervals and logs go by. Each offline update counts as one."""
        return self.offline_updates + self.steps

    def store(self, rollout: Rollout) -> None:
        """Takes a rollout. One without statistics of its own was acted with the policy's present ones."""
        if rollout.statistics is None:
            rollout.statistics = self.policy.model.statistics
        self.is_torn = True
        learnt_from = self.time_limits.applied_to(rollout)
        self.count(rollout.steps, self.normalizer.measure(learnt_from))
        self.source.add(learnt_from, self.global_step)
        self.is_torn = False
        for function in self.after_store:
            function(rollout)

    def take_over(self, other: Trainer, rollouts: Iterable[Rollout]) -> None:
        """Replaces a trainer that has only stored these `rollouts`, and takes the policy that its workers use."""
        self.policy, self.version = other.policy, other.version
        self.refresh()
        for rollout in rollouts:
            self.store(rollout)

    def count(self, steps: int, moments: dict[str, Moments]) -> None:
        """Takes note of `steps` taken, and of the `moments` that were measured on them."""
        self.steps += steps
        if moments:
            self.normalizer.merge(moments)
            self._publish_normalization()

    def learn(self) -> None:
        """Starts the bursts that are due. The last may still be running on return."""
        for burst in self.source.bursts(self.global_step):
            self.start_burst(burst, self.learner)

    def start_burst(self, burst: Burst, learner: Learner) -> None:
        """Starts a burst's updates, once those that are under way have finished."""
        self._prepare_for(self.global_step if burst.step is None else burst.step, learner)
        feed = self.feed(burst)
        call = Call(burst.count, self._switched(), wants_errors=burst.indices is not None)
        self.is_torn = True
        self._under_way = _UnderWay(learner, *learner.start(call, feed, self.updates, burst.indices))
        self._latest = (learner, feed)
        self.updates += burst.count
        self.is_torn = False

    def apply(self, start: Callable[[bool, Arrays, int], Tensor]) -> None:
        """Makes one update whose gradients were computed elsewhere. `start` is as `RemoteGradients.start_applying`."""
        self._prepare_for(self.global_step, self.learner)
        self.is_torn = True
        self._under_way = _UnderWay(self.learner, start(self._switched(), self._scheduled(), self.updates), None)
        self.updates += 1
        self.finish()

    def finish(self) -> bool:
        """Waits for the burst under way, and passes the new weights to the policy. Says whether there was one."""
        if self._under_way is None:
            return False
        self.is_torn = True
        (learner, result, indices), self._under_way = self._under_way, None
        outcome = learner.finish(result)
        self.receive(outcome.parameters)
        self.updates -= outcome.left_out
        if indices is not None:
            self.source.feedback(indices, outcome.errors.reshape(indices.shape))
        self.is_torn = False
        return True

    def feed(self, burst: Burst) -> Feed:
        """Returns all that the learner reads for a burst."""
        statistics = self.policy.model.statistics if burst.statistics is None else burst.statistics
        if self._sets:
            burst = burst.with_compiled_rows(self._sets)
        return Feed(burst.per_update, burst.shared, self._scheduled(), statistics, {})

    def receive(self, parameters: np.ndarray) -> None:
        """Takes new published weights, from the learner here or from that of another process."""
        own = self.policy.model.parameters
        own[:] = parameters[: len(own)]
        self.parameters, self.version = parameters, self.version + 1

    def refresh(self) -> None:
        """Brings the policy up to date with variables that were assigned from outside."""
        self.receive(self.learner.published())
        self._publish_normalization()

    def reset(self, scope: Scope, keep: float) -> None:
        """Carries out `reset_vars`."""
        self.finish()
        with tf.device(self.learner.device):
            paths = self.scoped.reset(scope, keep)
            for step in (step for learner in self.learners.values() for step in learner.steps):
                for optimizer in step.optimizers:
                    optimizer.reset(paths)
        self.learner.set_waiting(None)  # its TD targets are from the weights before
        self.refresh()

    def pop_metrics(self) -> dict[str, float]:
        """Returns the means since the last call, and the present values of the schedules."""
        metrics: dict[str, float] = {}
        for learner in reversed(self.learners.values()):
            metrics |= learner.pop_metrics()
        for step in self.learner.steps:
            if step.optimizers[0].follows_lr:
                metrics[f"train/{step.objective.lr}"] = self.factory.schedules[step.objective.lr](self.global_step)
        skipped = sum(learner.skipped for learner in self.learners.values())
        return metrics | self.exploration.levels(self.global_step) | {"gradients/skipped": float(skipped)}

    def inspect(self) -> Inspection | None:
        """Returns the losses, gradients and activations of the latest batch, or None before the first."""
        return None if self._latest is None else inspect(*self._latest)

    def get_state(self) -> dict[str, Any]:
        """Returns all that a checkpoint keeps of the agent, but for the replay buffer."""
        return {
            "weights": {path: np.asarray(variable.numpy()) for path, variable in self.scoped.variables.items()},
            **{name: learner.get_state() for name, learner in self.learners.items()},
            "waiting": self.learner.get_waiting(),
            "normalizer": self.normalizer.get_state(),
            "time_limits": self.time_limits.get_state(),
            "experience": self.source.get_state(),
            "steps": self.steps,
            "updates": self.updates,
            "offline_updates": self.offline_updates,
            "last_copy": self._last_copy,
            "resets": self.scoped.resets,
            "reset_period": self.periodic_resets,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        for path, variable in self.scoped.variables.items():
            variable.assign(state["weights"][path])
        if fresh := [missing for name, learner in self.learners.items() for missing in learner.set_state(state[name])]:
            self.source.context.notify(
                f"The checkpoint lacks {len(fresh)} of the optimizers' variables, such as {fresh[-1]}, so those start "
                "afresh. That follows from a change of optimizer, freeze, trainable or precision."
            )
        self.learner.set_waiting(state["waiting"])
        self.normalizer.set_state(state["normalizer"])
        self.time_limits.set_state(state["time_limits"])
        self.source.set_state(state["experience"])
        self.steps, self.updates, self.offline_updates = state["steps"], state["updates"], state["offline_updates"]
        self._last_copy = state["last_copy"]
        self.scoped.resets, self.periodic_resets = state["resets"], state["reset_period"]
        self.refresh()

    def _prepare_for(self, due: int, learner: Learner) -> None:
        """Does what must precede the updates that fell due at the step `due`."""
        for function in self.before_burst:
            function(due)
        if self._target_update.before_burst(due, self._last_copy):
            self._last_copy = due
            learner.copy_to_targets(self.scoped.sync_targets)
        self.finish()

    def _publish_normalization(self) -> None:
        model, normalizer = self.policy.model, self.normalizer
        model.statistics, model.reward_scale = normalizer.observations.statistics(), normalizer.rewards.factor

    def _switched(self) -> bool:
        switch_at = self.factory.optimizer_settings.switch_at
        return switch_at is not None and self.global_step >= switch_at

    def _scheduled(self) -> Arrays:
        step = self.global_step
        return {name: np.array(schedule(step)) for name, schedule in self.factory.schedules.items()}
