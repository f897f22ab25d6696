"""Exploration: how agents choose actions while they learn."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from rlkit.config.schedules import Schedule
from rlkit.policy.heads import LOG_STD_RANGE
from rlkit.policy.policy import Policy
from rlkit.spaces.observations import Arrays


@dataclass(frozen=True)
class Exploration:
    """Samples from the policy's own distribution. Subclasses add noise of other kinds."""

    recorded: ClassVar[bool] = False  # whether rollouts keep the outputs that each action was drawn from

    def choose(self, actor: Actor, inputs: Arrays, masks: np.ndarray | None, step: int) -> np.ndarray:
        """Action codes for a batch of encoded observations."""
        return actor.head.sample(actor.codec, actor.forward(inputs), masks, actor.rng)

    def levels(self, step: int) -> dict[str, float]:
        """How much it explores at `step`, by summary tag."""
        return {}

    def without_random_start(self) -> Exploration:
        """The same, for a policy that is trained already: it skips any phase of wholly random actions."""
        return self


class Recorded(Exploration):
    """Samples from the policy, and keeps the outputs that acted in the batch's `extras`, as PPO's ratio needs."""

    recorded = True


class Greedy(Exploration):
    """No exploration: always the deterministic action."""

    def choose(self, actor: Actor, inputs: Arrays, masks: np.ndarray | None, step: int) -> np.ndarray:
        return actor.head.best(actor.codec, actor.forward(inputs), masks)


@dataclass(frozen=True)
class EpsilonGreedy(Exploration):
    """ε-greedy on the output `q`: a random legal action with probability `epsilon`, and for `warmup` steps."""

    epsilon: Schedule
    warmup: int

    def choose(self, actor: Actor, inputs: Arrays, masks: np.ndarray | None, step: int) -> np.ndarray:
        epsilon = 1.0 if step < self.warmup else self.epsilon(step)
        random = [env for env, draw in enumerate(actor.rng.random(actor.batch).tolist()) if draw < epsilon]
        if len(random) == actor.batch:
            actor.advance(inputs)
            return actor.codec.best(actor.rng.random((actor.batch, actor.codec.width)), masks)
        scores = actor.forward(inputs)["q"]
        if random:
            scores[random] = actor.rng.random((len(random), actor.codec.width))
        return actor.codec.best(scores, masks)

    def levels(self, step: int) -> dict[str, float]:
        return {"train/epsilon": 1.0 if step < self.warmup else self.epsilon(step)}

    def without_random_start(self) -> Exploration:
        epsilon = Schedule.parse(self.epsilon.final) if self.epsilon(0) == 1 else self.epsilon
        return replace(self, epsilon=epsilon, warmup=0)


@dataclass(frozen=True)
class AfterWarmup(Exploration):
    """Uniformly random continuous actions for `warmup` steps, and then samples from the policy."""

    warmup: int

    def choose(self, actor: Actor, inputs: Arrays, masks: np.ndarray | None, step: int) -> np.ndarray:
        if step < self.warmup:
            actor.advance(inputs)
            return actor.uniform()
        return super().choose(actor, inputs, masks, step)

    def without_random_start(self) -> Exploration:
        return replace(self, warmup=0)


@dataclass(frozen=True)
class HeldNoise(AfterWarmup):
    """`AfterWarmup` for a `Squashed` head, with each draw of noise held for up to `longest` steps.

    The durations have a heavy-tailed (zeta) distribution, as in εz-greedy (Dabney et al., 2021), so that a push
    sometimes lasts long enough to get somewhere new.
    """

    longest: int

    def choose(self, actor: Actor, inputs: Arrays, masks: np.ndarray | None, step: int) -> np.ndarray:
        if count := int((renewed := actor.held <= 0).sum()):
            actor.noise[renewed] = actor.rng.standard_normal((count, actor.codec.width), np.float32)
            actor.held[renewed] = np.minimum(actor.rng.zipf(2, count), self.longest)
        actor.held -= 1
        if step < self.warmup:
            actor.advance(inputs)
            return np.tanh(actor.noise)
        outputs = actor.forward(inputs)
        return np.tanh(outputs["mean"] + np.exp(outputs["log_std"].clip(*LOG_STD_RANGE)) * actor.noise)


@dataclass(frozen=True)
class ActionNoise(Exploration):
    """Ornstein-Uhlenbeck noise on the output `action`, after `warmup` steps of uniformly random actions.

    `deviation` is the standard deviation σ of each draw, and `pull` the mean reversion θ. With θ = 1 it is Gaussian.
    """

    deviation: Schedule
    pull: float
    warmup: int

    def choose(self, actor: Actor, inputs: Arrays, masks: np.ndarray | None, step: int) -> np.ndarray:
        if step < self.warmup:
            actor.advance(inputs)
            return actor.uniform()
        actor.noise *= 1 - self.pull
        actor.noise += self.deviation(step) * actor.rng.standard_normal(actor.noise.shape, np.float32)
        return np.minimum(np.maximum(actor.forward(inputs)["action"] + actor.noise, -1), 1)

    def levels(self, step: int) -> dict[str, float]:
        return {"train/noise": self.deviation(step)}

    def without_random_start(self) -> Exploration:
        return replace(self, warmup=0)


class Actor:
    """A policy with all that exploring keeps between steps, for a batch of environments."""

    def __init__(self, policy: Policy, batch: int, seed: int) -> None:
        self.batch, self.head = batch, policy._head
        self.codec: Any = policy._codec
        self.rng = np.random.default_rng(seed)
        self.state = policy._model.initial_state(batch)
        self.noise = np.zeros((batch, self.codec.width), np.float32)
        self.held = np.zeros(batch, np.int64)  # for how many more steps each keeps its noise
        self.outputs: Arrays = {}  # of the last forward pass
        self._run = policy._run

    def forward(self, inputs: Arrays) -> Arrays:
        """The outputs that acting needs. Advances the recurrent state."""
        self.outputs, self.state = self._run(inputs, self.state)
        return self.outputs

    def advance(self, inputs: Arrays) -> None:
        """Advances the recurrent state, if there is one, on a step whose action needs no forward pass."""
        if self.state is not None:
            self.forward(inputs)

    def uniform(self) -> np.ndarray:
        """Uniformly random continuous actions."""
        return self.rng.uniform(-1, 1, self.noise.shape).astype(np.float32)

    def reset(self, env: int) -> None:
        self.noise[env] = self.held[env] = 0
        if self.state is not None:
            self.state[env] = 0

    def get_state(self) -> dict[str, Any]:
        return {"rng": self.rng.bit_generator.state, "state": self.state, "noise": self.noise, "held": self.held}

    def set_state(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]
        self.state, self.noise = state["state"], state["noise"]
        self.held = state.get("held", self.held)
