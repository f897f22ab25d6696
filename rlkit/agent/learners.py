"""Builds the learner that an agent's plan and settings call for."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rlkit.agent.plan import Plan
from rlkit.agent.scoped import Scoped
from rlkit.config.schedules import Schedule
from rlkit.errors import SettingError
from rlkit.experience.replay import Replay
from rlkit.experience.source import Experience
from rlkit.learner.learner import Learner, Problem
from rlkit.learner.objective import Objective, UserTerms
from rlkit.learner.optimizers import follows_lr
from rlkit.learner.pipeline import PipelinedLearner
from rlkit.learner.replicas import ReplicatedLearner
from rlkit.learner.settings import ComputeSettings, OptimizerSettings
from rlkit.learner.stages import member_groups, obstacle
from rlkit.learner.targets import TargetUpdate
from rlkit.learner.train_step import RESERVED_LOSS_NAMES, TrainStep
from rlkit.spaces.observations import Input
from rlkit.system.backend import tf


@dataclass(frozen=True)
class LearnerFactory:
    """A learner factory holds what all of an agent's learners have in common."""

    scoped: Scoped
    inputs: Mapping[str, Input]  # the encoded observation
    published: Sequence[str]  # the paths of the variables that workers get
    schedules: Mapping[str, Schedule]  # the settings that are schedules, by name
    optimizer_settings: OptimizerSettings
    compute_settings: ComputeSettings
    devices: Sequence[str]
    optimizer: Any = None  # the user's Keras optimizer

    def for_plan(self, plan: Plan, source: Experience, user_terms: UserTerms) -> Learner:
        """Returns the learner of a plan's objectives, for the batches of an experience `source`."""
        scoped, rule = self.scoped, plan.target_update or TargetUpdate()
        pipelined = self._is_pipelined(plan, source)
        steps = self._steps(plan.objectives, user_terms, splits_ensembles=pipelined and not source.sequences)

        def move_targets(scopes: Sequence[str]) -> None:
            rule.after_update(functools.partial(scoped.sync_targets, only=scopes))

        problem = Problem(
            steps=steps,
            networks=scoped.networks,
            published=[scoped.variables[path] for path in self.published],
            inputs=self.inputs,
            sequences=source.sequences,
            estimate=plan.estimate,
            targets=scoped.targets,
            targets_after=_named(steps, rule.after),
            move_targets=move_targets,
        )
        if pipelined:
            return PipelinedLearner(problem, self.compute_settings, self.devices[0], isinstance(source, Replay))
        return self._learner(problem)

    def for_cloning(self, objective: Objective) -> Learner:
        """Returns the learner of behaviour cloning, which has an optimizer of its own."""
        steps = self._steps([objective], UserTerms())
        published = [self.scoped.variables[path] for path in self.published]
        return self._learner(Problem(steps, self.scoped.networks, published, self.inputs, sequences=True))

    def _learner(self, problem: Problem) -> Learner:
        settings = self.compute_settings
        if len(self.devices) > 1:
            return ReplicatedLearner(problem, settings, self.devices)
        return Learner(problem, settings, self.devices[0])

    def _is_pipelined(self, plan: Plan, source: Experience) -> bool:
        """Says whether `parallel_objectives` applies, and tells the user if it is set and does not."""
        if not self.compute_settings.parallel_objectives:
            return False
        reason = obstacle(plan.objectives, self.scoped.networks.values(), len(self.devices))
        if len(plan.objectives) == 1 and not isinstance(source, Replay):
            reason = "the agent has one objective and no replay"
        if reason:
            source.context.notify(f"parallel_objectives has no effect, since {reason}.")
        return reason is None

    def _steps(
        self, objectives: Sequence[Objective], user_terms: UserTerms, splits_ensembles: bool = False
    ) -> list[TrainStep]:
        if self.optimizer_settings.switch_optimizer and self.optimizer and not follows_lr(self.optimizer):
            raise SettingError("switch_optimizer follows lr, so give the schedule as lr and not in the optimizer.")
        steps: list[TrainStep] = []
        keys: list[str] = []
        for objective in objectives:
            if objective.lr not in self.schedules:
                names = ", ".join(self.schedules)
                raise SettingError(f"An objective's lr is {objective.lr!r}. Name a schedule: {names}.")
            own_terms = user_terms.of(objective, objectives)
            own_terms.refuse_taken(RESERVED_LOSS_NAMES, ("return", "length", *self.schedules))
            key = objective.name or "objective"
            while key in keys:
                key += "'"
            keys.append(key)
            groups = member_groups(objective) if splits_ensembles else []
            for members in groups or [()]:
                steps.append(self._step(key, objective, own_terms, members))
                if steps[-1].variables:  # any member may have a gradient from the user's losses, but one logs for all
                    own_terms = replace(own_terms, metrics={})
        if not any(step.variables for step in steps):
            raise SettingError("freeze and trainable leave nothing to learn. Leave at least one scope free.")
        return steps

    def _step(self, key: str, objective: Objective, user_terms: UserTerms, members: tuple[int, ...]) -> TrainStep:
        with tf.device(self.devices[0]):
            return TrainStep(
                key,
                objective,
                self.scoped.networks,
                self.scoped.variables,
                self.optimizer_settings,
                self.optimizer,
                user_terms,
                scales_loss=self.compute_settings.precision == "float16",
                members=members,
            )


def _named(steps: Sequence[TrainStep], name: str | None) -> TrainStep:
    """Returns the step of the last objective with this name. Any name will do for None, or if all keep one pace."""
    found = [step for step in steps if step.objective.name == name]
    if not found and (name is None or len({step.objective.every for step in steps}) == 1):
        return steps[-1]
    if not found:
        raise SettingError(
            f"The target update follows the objective {name!r}, and the Plan has none of that name. "
            "Give an Objective that name, or give the Plan another target_update."
        )
    return found[-1]
