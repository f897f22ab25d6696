"""Exploration: how agents choose actions while they learn."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from rlkit.config.schedules import Schedule
from rlkit.policy.heads import LOG_STD_RANGE
from rlkit.policy.model import ActingModel
from rlkit.spaces.observations import Arrays


@dataclass(frozen=True)
class Exploration:
    """This exploration samples from the policy's own distribution. Its subclasses add noise of other kinds."""

    recorded: ClassVar[bool] = False  # whether rollouts keep the outputs that each action was drawn from

    def choose(self, actor: Actor, inputs: Arrays, masks: np.ndarray | None, step: int) -> np.ndarray:
        """Returns the encoded actions [N, ...] for a batch of N environments.

        Args:
            actor: The model, and the noise and recurrent state of each environment.
            inputs: The encoded observations [N, ...].
            masks: The legal actions [N, A], or None if all are.
            step: The run's global step, which schedules go by.
        """
        return actor.head.sample(actor.action_encoder, actor.forward(inputs), masks, actor.rng)

    def levels(self, step: int) -> dict[str, float]:
        """Returns how much it explores at `step`, by summary tag."""
        return {}

    def without_random_start(self) -> Exploration:
        """Returns the same for a policy that is trained already: it skips any phase of wholly random actions."""
        return self


class Recorded(Exploration):
    """This exploration samples from the policy, and keeps the outputs that acted in `batch.extras`, as PPO needs."""

    recorded = True


class Greedy(Exploration):
    """This is no exploration at all: it always takes the deterministic action."""

    def choose(self, actor: Actor, inputs: Arrays, masks: np.ndarray | None, step: int) -> np.ndarray:
        return actor.head.best(actor.action_encoder, actor.forward(inputs), masks)


@dataclass(frozen=True)
class EpsilonGreedy(Exploration):
    """ε-greedy exploration takes the action with the highest output `q`, or at times a random legal one.

    Args:
        epsilon: The probability of a random action.
        warmup: The steps at the start in which every action is random.
    """

    epsilon: Schedule
    warmup: int

    def choose(self, actor: Actor, inputs: Arrays, masks: np.ndarray | None, step: int) -> np.ndarray:
        encoder = actor.action_encoder
        is_random = actor.rng.random(actor.num_envs) < self._epsilon_at(step)
        count = np.count_nonzero(is_random)
        if count == actor.num_envs:
            actor.advance(inputs)
            return encoder.best(actor.rng.random((count, encoder.width)), masks)
        scores = actor.forward(inputs)["q"]
        if count:
            scores[is_random] = actor.rng.random((count, encoder.width))
        return encoder.best(scores, masks)

    def levels(self, step: int) -> dict[str, float]:
        return {"train/epsilon": self._epsilon_at(step)}

    def without_random_start(self) -> Exploration:
        epsilon = Schedule.parse(self.epsilon.final) if self.epsilon(0) == 1 else self.epsilon
        return replace(self, epsilon=epsilon, warmup=0)

    def _epsilon_at(self, step: int) -> float:
        return 1.0 if step < self.warmup else self.epsilon(step)


@dataclass(frozen=True)
class HeldEpsilonGreedy(EpsilonGreedy):
    """εz-greedy exploration (Dabney et al., 2021) holds each random action for a time with a heavy tail.

    Args:
        epsilon: The probability that a random action begins.
        warmup: The steps at the start in which every action is random.
        longest: The most steps for which one is held.
    """

    longest: int

    def choose(self, actor: Actor, inputs: Arrays, masks: np.ndarray | None, step: int) -> np.ndarray:
        begins = (actor.held <= 0) & (actor.rng.random(actor.num_envs) < self._epsilon_at(step))
        if count := np.count_nonzero(begins):  # random scores, so that the next best stands in for an illegal action
            actor.noise[begins] = actor.rng.random((count, actor.action_encoder.width), np.float32)
            actor.held[begins] = np.minimum(actor.rng.zipf(2, count), self.longest)
        is_random = actor.held > 0
        actor.held -= is_random
        scores = np.where(is_random[:, None], actor.noise, actor.forward(inputs)["q"])
        return actor.action_encoder.best(scores, masks)


@dataclass(frozen=True)
class AfterWarmup(Exploration):
    """This exploration samples continuous actions from the policy, after a phase of uniformly random ones.

    Args:
        warmup: The steps in that phase.
    """

    warmup: int

    def choose(self, actor: Actor, inputs: Arrays, masks: np.ndarray | None, step: int) -> np.ndarray:
        if step < self.warmup:
            return actor.act_uniformly(inputs)
        return super().choose(actor, inputs, masks, step)

    def without_random_start(self) -> Exploration:
        return replace(self, warmup=0)


@dataclass(frozen=True)
class HeldNoise(AfterWarmup):
    """This exploration samples from a `Squashed` head, and holds each sample of noise for a random time.

    The durations have a heavy-tailed (zeta) distribution, as in εz-greedy (Dabney et al., 2021), so that a push
    sometimes lasts long enough to get somewhere new.

    Args:
        warmup: The steps at the start in which the noise alone decides the action.
        longest: The most steps for which a sample is held.
    """

    longest: int

    def choose(self, actor: Actor, inputs: Arrays, masks: np.ndarray | None, step: int) -> np.ndarray:
        expired = actor.held <= 0
        if count := np.count_nonzero(expired):
            actor.noise[expired] = actor.rng.standard_normal((count, actor.action_encoder.width), np.float32)
            actor.held[expired] = np.minimum(actor.rng.zipf(2, count), self.longest)
        actor.held -= 1
        if step < self.warmup:
            actor.advance(inputs)
            return np.tanh(actor.noise)
        outputs = actor.forward(inputs)
        return np.tanh(outputs["mean"] + np.exp(outputs["log_std"].clip(*LOG_STD_RANGE)) * actor.noise)


@dataclass(frozen=True)
class ActionNoise(Exploration):
    """This exploration adds Ornstein-Uhlenbeck or Gaussian noise to the output `action`.

    Args:
        sigma: The standard deviation σ of each step's new noise, where the action's bounds are at ±1.
        theta: The mean reversion θ for each step. With θ = 1 the noise is Gaussian.
        warmup: The steps at the start in which actions are uniformly random.
    """

    sigma: Schedule
    theta: float
    warmup: int

    def choose(self, actor: Actor, inputs: Arrays, masks: np.ndarray | None, step: int) -> np.ndarray:
        if step < self.warmup:
            return actor.act_uniformly(inputs)
        actor.noise *= 1 - self.theta
        actor.noise += self.sigma(step) * actor.rng.standard_normal(actor.noise.shape, np.float32)
        return np.minimum(np.maximum(actor.forward(inputs)["action"] + actor.noise, -1), 1)

    def levels(self, step: int) -> dict[str, float]:
        return {"train/noise": self.sigma(step)}

    def without_random_start(self) -> Exploration:
        return replace(self, warmup=0)


class Actor:
    """An actor is a model with all that exploring keeps between steps, for a batch of `num_envs` environments."""

    def __init__(self, model: ActingModel, num_envs: int, seed: int) -> None:
        self.num_envs, self.head = num_envs, model.head
        self.action_encoder: Any = model.action_encoder  # of the kind that the exploration is for
        self.rng = np.random.default_rng(seed)
        self.state = model.initial_state(num_envs)  # is replaced and never written to, so a rollout can keep it
        self.noise = np.zeros((num_envs, self.action_encoder.width), np.float32)
        self.held = np.zeros(num_envs, np.int64)  # for how many more steps each keeps its noise
        self.outputs: Arrays = {}  # of the last forward pass
        self._run = model.run

    def forward(self, inputs: Arrays) -> Arrays:
        """Returns the outputs that the head needs, and advances the recurrent state."""
        self.outputs, self.state = self._run(inputs, self.state)
        return self.outputs

    def advance(self, inputs: Arrays) -> None:
        """Advances the recurrent state, if there is one, on a step whose action needs no forward pass."""
        if self.state is not None:
            self.forward(inputs)

    def act_uniformly(self, inputs: Arrays) -> np.ndarray:
        """Returns uniformly random continuous actions, and advances the recurrent state."""
        self.advance(inputs)
        return self.rng.uniform(-1, 1, self.noise.shape).astype(np.float32)

    def reset(self, rows: np.ndarray) -> None:
        """Clears the noise and the recurrent state of the environments whose flag in `rows` [N] is set."""
        self.noise[rows] = self.held[rows] = 0
        if self.state is not None:
            self.state = np.where(rows[:, None], np.float32(0), self.state)

    def get_state(self) -> dict[str, Any]:
        return {"rng": self.rng.bit_generator.state, "state": self.state, "noise": self.noise, "held": self.held}

    def set_state(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]
        self.state, self.noise, self.held = state["state"], state["noise"], state["held"]
