"""The trainer: carries out a Plan. The training loop and the user's own loop both drive it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlkit.agent.plan import Plan
from rlkit.agent.resets import reset_scopes
from rlkit.agent.scoped import Scoped
from rlkit.agent.settings import AgentSettings, OffPolicySettings
from rlkit.config.schedules import Schedule
from rlkit.config.shadowing import builtin
from rlkit.errors import SettingError
from rlkit.experience.cloning import Cloning
from rlkit.experience.dataset import Dataset
from rlkit.experience.mixed_replay import MixedReplay
from rlkit.experience.on_policy import Rollouts
from rlkit.experience.replay import Replay
from rlkit.experience.rollout import Rollout
from rlkit.experience.source import Burst, Context, Experience
from rlkit.learner.batches import Feed
from rlkit.learner.learner import Functions, Inspection, Learner
from rlkit.learner.targets import TargetUpdate
from rlkit.learner.train_step import TrainStep, make_steps
from rlkit.networks.keras_backend import prepare
from rlkit.scopes import Scope
from rlkit.spaces.observations import Arrays
from rlkit.system.backend import Tensor, tf


class Trainer:
    """Passes rollouts to the experience source, its bursts to the learner, and the new weights to `policy`.

    `parameters` is what workers get: the policy's weights, followed by all others if workers compute gradients.
    `version` changes whenever they do.
    """

    def __init__(
        self,
        plan: Plan,
        scoped: Scoped,
        steps: Sequence[TrainStep],
        settings: AgentSettings,
        devices: Sequence[str],
        context: Context,
    ) -> None:
        assert plan.experience is not None
        self.plan, self.scoped, self.policy, self.normalizer = plan, scoped, context.policy, context.normalizer
        self.source: Experience = plan.experience
        self.source.attach(context)
        self.steps = self.updates = self.offline_updates = self.version = 0
        self._settings, self._context = settings, context
        self._target_update = plan.target_update or TargetUpdate()
        self._last_copy = 0  # the step of the last hard target update
        self._reset_every, self._resets, self._period = 0, [], 0  # `_period` counts the periodic resets so far
        if isinstance(s := builtin(settings), OffPolicySettings) and s.reset_every:
            self._reset_every, self._resets = s.reset_every, reset_scopes(scoped, s.reset_keep)
        self._notify = context.notify
        self._schedules = {name: x for name, x in vars(settings).items() if isinstance(x, Schedule)}
        paths = dict.fromkeys([*self.policy.weights, *(scoped.variables if self.source.learns_in_workers else ())])

        def after_update(targets: Sequence[str]) -> None:
            self._target_update.after_update(functools.partial(scoped.sync_targets, only=targets))

        functions = Functions(
            self.source.sequences, functools.partial(prepare, context.inputs), plan.estimate, after_update
        )
        published = [scoped.variables[path] for path in paths]
        self.learner = Learner(steps, scoped.networks, scoped.targets, published, settings, devices, functions)
        self._offline: MixedReplay | Cloning | None = None  # the source of offline updates
        self._cloner: Learner | None = None  # which runs them in the learner's place, for an agent without replay
        self._make_cloner = functools.partial(
            Learner, networks=scoped.networks, targets={}, published=published, settings=settings, devices=devices,
            functions=functions._replace(sequences=True, estimate=None, after_update=lambda targets: None),
        )  # fmt: skip
        self._pending: tuple[Learner, Tensor, Burst] | None = None
        self._latest: tuple[Learner, Feed] | None = None  # of the last call, for `inspect`
        self.refresh()

    @property
    def clock(self) -> int:
        """The step that schedules, intervals and logs go by. Each offline update counts as one."""
        return self.offline_updates + self.steps

    def take_dataset(self, dataset: Dataset, fraction: float, offline: bool, optimizer: Any) -> None:
        """Before anything else: measures the dataset, and mixes it into the replay or gets ready to clone it.

        After `offline` updates the policy is trained, so it skips any random actions at the start.
        """
        scoped = self.scoped
        if isinstance(self.source, Replay):
            self.source = self._offline = MixedReplay(self.source, dataset, fraction, offline)
        elif self.plan.cloning is None:
            raise SettingError(
                "This agent cannot learn from a dataset: its Plan has neither a Replay nor a cloning objective. "
                "Give it one, or use dqn, td3, sac or ppo."
            )
        else:
            with tf.device(self.learner._device):
                steps = make_steps(
                    [self.plan.cloning], scoped.networks, scoped.variables, self._settings, optimizer, {}, {}
                )
            self._offline, self._cloner = Cloning(dataset, self._context), self._make_cloner(steps)
        for rollout in dataset.rollouts():
            self.normalizer.merge(self.normalizer.measure(rollout))
        if offline:
            self.plan = dataclasses.replace(self.plan, exploration=self.plan.exploration.without_random_start())
        self.refresh()

    def store(self, rollout: Rollout) -> None:
        """Takes a rollout. Without statistics of its own, it was acted with the policy's present ones."""
        if rollout.statistics is None:
            rollout.statistics = self.policy._model.statistics
        self.count(rollout.steps, self.normalizer.measure(rollout))
        self.source.add(rollout, self.clock)

    def count(self, steps: int, moments: dict[str, Any]) -> None:
        """Takes note of steps taken, and of the statistics measured on them."""
        self.steps += steps
        if moments:
            self.normalizer.merge(moments)
            self.policy._model.statistics = self.normalizer.statistics()

    def learn(self) -> None:
        """Starts the bursts that are due. The last may still be running on return."""
        for burst in self.source.bursts(self.clock):
            self._start(self.learner, burst)

    def learn_offline(self, most: int) -> None:
        """Runs one burst of up to `most` updates on the dataset alone, to its end."""
        assert self._offline is not None
        burst = self._offline.offline_burst(most, self.clock)
        self._start(self._cloner or self.learner, burst)
        self.finish()
        self.offline_updates += burst.count

    def finish(self) -> bool:
        """Waits for the burst under way, if any, and passes the new weights on to the policy."""
        if self._pending is None:
            return False
        (learner, result, burst), self._pending = self._pending, None
        parameters, undone, errors = learner.finish(result)
        self.receive(parameters)
        self.updates -= undone
        if burst.indices is not None:
            self.source.feedback(burst.indices, errors.reshape(burst.indices.shape))
        return True

    def reset(self, scope: Scope, keep: float) -> None:
        """Carries out `reset_vars`."""
        self.finish()
        with tf.device(self.learner._device):
            paths = self.scoped.reset(scope, keep)
            for step in (*self.learner.steps, *(self._cloner.steps if self._cloner else ())):
                for optimizer in step.optimizers:
                    optimizer.reset(paths)
        self.refresh()

    def receive(self, parameters: np.ndarray) -> None:
        """Takes new published weights, from the learner here or from that of another process."""
        own = self.policy._model.parameters
        own[:] = parameters[: len(own)]
        self.parameters, self.version = parameters, self.version + 1

    def refresh(self) -> None:
        """Brings the policy up to date with variables that were assigned from outside."""
        self.receive(self.learner.published())
        self.policy._model.statistics = self.normalizer.statistics()

    def gradients(self, rollout: Rollout) -> np.ndarray:
        """In a worker: the clipped gradients of a rollout, at the weights that acted."""
        assert isinstance(self.source, Rollouts)
        feed = self._feed(Burst(shared=self.source.fields(rollout)))
        self._latest = (self.learner, feed)
        return self.learner.gradients(feed, self.parameters)

    def pop_metrics(self) -> dict[str, float]:
        """The means since the last call, and the present values of the schedules."""
        rates = [step.objective.lr for step in self.learner.steps if step.optimizers[0].follows_lr]
        now = {f"train/{name}": self._schedules[name](self.clock) for name in rates}
        learners = [self._cloner, self.learner] if self._cloner else [self.learner]
        now |= self.plan.exploration.levels(self.clock) | {"gradients/skipped": float(sum(x.skipped for x in learners))}
        return {tag: mean for learner in learners for tag, mean in learner.pop_metrics().items()} | now

    def inspect(self) -> Inspection | None:
        return None if self._latest is None else Learner.inspect(*self._latest)

    def get_state(self) -> dict[str, Any]:
        """All but the replay buffer."""
        return {
            "weights": {path: np.asarray(variable.numpy()) for path, variable in self.scoped.variables.items()},
            "learner": self.learner.get_state(),
            "normalizer": self.normalizer.get_state(),
            "experience": self.source.get_state(),
            "steps": self.steps,
            "updates": self.updates,
            "offline_updates": self.offline_updates,
            "cloner": self._cloner and self._cloner.get_state(),
            "last_copy": self._last_copy,
            "resets": self.scoped.resets,
            "reset_period": self._period,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        for path, variable in self.scoped.variables.items():
            variable.assign(state["weights"][path])
        if fresh := self.learner.set_state(state["learner"]):
            self._notify(
                f"The checkpoint lacks {len(fresh)} of the optimizers' variables, such as {fresh[-1]}, so those start "
                "afresh. That follows from a change of optimizer, freeze, trainable or precision."
            )
        self.normalizer.set_state(state["normalizer"])
        self.source.set_state(state["experience"])
        self.steps, self.updates = state["steps"], state["updates"]
        self.offline_updates = state.get("offline_updates", 0)
        if self._cloner:
            self._cloner.set_state(state["cloner"])
        self._last_copy, self.scoped.resets = state["last_copy"], state["resets"]
        self._period = state.get("reset_period", 0)
        self.refresh()

    def _start(self, learner: Learner, burst: Burst) -> None:
        due = self.clock if burst.step is None else burst.step
        if self._reset_every and due // self._reset_every > self._period:
            self._period = due // self._reset_every
            for scope, keep in self._resets:
                self.reset(scope, keep)
        if self._target_update.before_burst(due, self._last_copy):
            self._last_copy = due
            learner.run(self.scoped.sync_targets)
        self.finish()
        if burst.gradients is not None:
            result = learner.apply(self._scheduled(), burst.gradients, self.clock, self.updates)
        else:
            feed = self._feed(burst)
            result = learner.update(feed, self.clock, self.updates, burst.count, burst.indices is not None)
            self._latest = (learner, feed)
        self._pending = (learner, result, burst)
        self.updates += burst.count

    def _scheduled(self) -> Arrays:
        return {name: np.array(schedule(self.clock)) for name, schedule in self._schedules.items()}

    def _feed(self, burst: Burst) -> Feed:
        statistics = self.policy._model.statistics if burst.statistics is None else burst.statistics
        return Feed(burst.per_update, burst.shared, self._scheduled(), statistics, {})
