"""How a network's outputs become actions, for each family of policy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from rlkit.spaces.actions import ILLEGAL, BoxActions, DiscreteActions, NestedActions
from rlkit.spaces.observations import Arrays

LOG_STD_RANGE = (-20.0, 2.0)  # of a squashed Gaussian


@dataclass(frozen=True)
class Head:
    """A policy head: how a network's outputs become actions.

    `noise` is how a head without a distribution samples: the ε of `QValues`, the standard deviation of `Deterministic`.
    """

    kind: ClassVar[str]
    needs: ClassVar[tuple[str, ...]]  # the outputs that acting reads; the first decides the best action

    noise: float = 0.0

    def best(self, encoder: Any, outputs: Arrays, masks: np.ndarray | None) -> np.ndarray:
        scores = outputs[self.needs[0]]
        return encoder.best(scores, masks) if isinstance(encoder, DiscreteActions) else scores

    def sample(self, encoder: Any, outputs: Arrays, masks: Any, rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError

    def report(self, encoder: Any, outputs: Arrays, masks: np.ndarray | None) -> Arrays:
        """The outputs as users see them."""
        return outputs


class QValues(Head):
    """Greedy in the action values `q` [B, A]."""

    kind, needs = "q", ("q",)

    def sample(self, encoder: DiscreteActions, outputs: Arrays, masks: Any, rng: np.random.Generator) -> np.ndarray:
        q = outputs["q"]
        return encoder.best(np.where(rng.random((len(q), 1)) < self.noise, rng.random(q.shape), q), masks)

    def report(self, encoder: DiscreteActions, outputs: Arrays, masks: np.ndarray | None) -> Arrays:
        return {
            k: x.reshape(len(x), encoder.width, -1) if k in ("quantiles", "atom_logits") else x
            for k, x in outputs.items()
        }


class Categorical(Head):
    """A softmax over `logits` [B, A], with one for each choice of a MultiDiscrete or MultiBinary action."""

    kind, needs = "categorical", ("logits",)

    def sample(self, encoder: DiscreteActions, outputs: Arrays, masks: Any, rng: np.random.Generator) -> np.ndarray:
        logits = outputs["logits"]
        return encoder.best(logits + rng.gumbel(size=logits.shape), masks)

    def report(self, encoder: DiscreteActions, outputs: Arrays, masks: np.ndarray | None) -> Arrays:
        rest = dict(outputs)
        logits = rest.pop("logits")
        if masks is not None:
            logits = np.where(masks, logits, ILLEGAL)
        odds = [np.exp(logits[:, g] - logits[:, g].max(1, keepdims=True)) for g in encoder.groups]
        return {"probs": np.concatenate([x / x.sum(1, keepdims=True) for x in odds], 1), **rest}


class Gaussian(Head):
    """A diagonal Gaussian with `mean` and `log_std` [B, D]."""

    kind, needs = "gaussian", ("mean", "log_std")

    def sample(self, encoder: BoxActions, outputs: Arrays, masks: Any, rng: np.random.Generator) -> np.ndarray:
        mean = outputs["mean"]
        return mean + np.exp(outputs["log_std"]) * rng.standard_normal(mean.shape, np.float32)

    def report(self, encoder: BoxActions, outputs: Arrays, masks: np.ndarray | None) -> Arrays:
        rest = dict(outputs)
        mean = rest.pop("mean") * encoder.radius + encoder.centre
        std = np.exp(rest.pop("log_std")) * encoder.radius
        shape = (len(mean), *encoder.shape)
        return {"mean": mean.reshape(shape), "std": std.reshape(shape), **rest}


class Squashed(Head):
    """SAC's squashed Gaussian: the tanh of a diagonal Gaussian with `mean` and `log_std` [B, D]."""

    kind, needs = "squashed", ("mean", "log_std")

    def best(self, encoder: BoxActions, outputs: Arrays, masks: np.ndarray | None) -> np.ndarray:
        return np.tanh(outputs["mean"])

    def sample(self, encoder: BoxActions, outputs: Arrays, masks: Any, rng: np.random.Generator) -> np.ndarray:
        mean, std = outputs["mean"], np.exp(outputs["log_std"].clip(*LOG_STD_RANGE))
        return np.tanh(mean + std * rng.standard_normal(mean.shape, np.float32))

    def report(self, encoder: BoxActions, outputs: Arrays, masks: np.ndarray | None) -> Arrays:
        return outputs | {"action": encoder.decode(self.best(encoder, outputs, masks))}


class Deterministic(Head):
    """A deterministic continuous `action` [B, D], with the bounds at ±1."""

    kind, needs = "deterministic", ("action",)

    def sample(self, encoder: BoxActions, outputs: Arrays, masks: Any, rng: np.random.Generator) -> np.ndarray:
        action = outputs["action"]
        return action + self.noise * rng.standard_normal(action.shape, np.float32)

    def report(self, encoder: BoxActions, outputs: Arrays, masks: np.ndarray | None) -> Arrays:
        return outputs | {"action": encoder.decode(outputs["action"])}


@dataclass(frozen=True)
class Joint(Head):
    """One distribution over a Dict or Tuple action: categorical choices, then a diagonal Gaussian given those choices.

    A `discrete` action has `logits` [B, A], and a `continuous` one `mean` and `log_std` [B, D]. One that is both also
    has `shift` [B, A · D]: what each option adds to the mean if it is chosen.
    """

    kind = "joint"

    discrete: bool = True
    continuous: bool = True

    @property
    def needs(self) -> tuple[str, ...]:  # type: ignore[override]
        if self.discrete and self.continuous:
            return ("logits", "mean", "log_std", "shift")
        return ("logits",) if self.discrete else ("mean", "log_std")

    def best(self, encoder: NestedActions, outputs: Arrays, masks: np.ndarray | None) -> np.ndarray:
        return self._choose(encoder, outputs, masks, None)

    def sample(self, encoder: NestedActions, outputs: Arrays, masks: Any, rng: np.random.Generator) -> np.ndarray:
        return self._choose(encoder, outputs, masks, rng)

    def report(self, encoder: NestedActions, outputs: Arrays, masks: np.ndarray | None) -> Arrays:
        """`probs/PART`, and `mean/PART` and `std/PART` given the most probable choices."""
        actions, report = self.best(encoder, outputs, masks), {k: x for k, x in outputs.items() if k not in self.needs}
        for part in encoder.parts:
            if part.is_discrete:
                legal = None if masks is None else masks[:, part.outputs]
                own = Categorical().report(part.encoder, {"logits": outputs["logits"][:, part.outputs]}, legal)
            else:
                gaussian = {"mean": actions[:, part.columns], "log_std": outputs["log_std"][:, part.outputs]}
                own = Gaussian().report(part.encoder, gaussian, None)
            report |= {f"{name}/{part.name}": array for name, array in own.items()}
        return report

    def _choose(
        self, encoder: NestedActions, outputs: Arrays, masks: Any, rng: np.random.Generator | None
    ) -> np.ndarray:
        actions, mean = [], outputs.get("mean")
        if choices := encoder.choices:
            logits = outputs["logits"]
            actions.append(choices.best(logits + rng.gumbel(size=logits.shape) if rng else logits, masks))
            if mean is not None:
                shift = outputs["shift"].reshape(len(mean), choices.width, -1)
                options = actions[0] + [group.start for group in choices.groups]
                mean = mean + shift[np.arange(len(mean))[:, None], options].sum(1)
        if mean is not None:
            noise = np.exp(outputs["log_std"]) * rng.standard_normal(mean.shape, np.float32) if rng else 0
            actions.append(mean + noise)
        return np.concatenate(actions, 1, dtype=np.float32)


HEADS = {cls.kind: cls for cls in Head.__subclasses__()}
