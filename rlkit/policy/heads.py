"""Heads turn a network's outputs into actions. There is one for each family of policy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from rlkit.spaces.actions import ILLEGAL, BoxActions, DiscreteActions, NestedActions
from rlkit.spaces.observations import Arrays

_MANY_LOGITS = 256  # from here on, array operations make the same Gumbel noise faster than NumPy's own sampler
LOG_STD_RANGE = (-20.0, 2.0)  # of a squashed Gaussian


@dataclass(frozen=True)
class Head:
    """A head says how a network's outputs become actions.

    Args:
        noise: How much a head without a distribution of its own explores when it samples. The others ignore it.
    """

    kind: ClassVar[str]
    needs: ClassVar[tuple[str, ...]]  # the outputs that acting reads; the first decides the best action

    noise: float = 0.0

    def best(self, encoder: Any, outputs: Arrays, masks: np.ndarray | None) -> np.ndarray:
        """Returns the deterministic actions [B, ...], still encoded.

        Args:
            encoder: The action encoder.
            outputs: The network's outputs [B, ...], by name.
            masks: The legal actions [B, A], or None if all are legal.
        """
        scores = outputs[self.needs[0]]
        return encoder.best(scores, masks) if isinstance(encoder, DiscreteActions) else scores

    def sample(self, encoder: Any, outputs: Arrays, masks: Any, rng: np.random.Generator) -> np.ndarray:
        """Returns encoded actions [B, ...] that are drawn with `rng`. The other arguments are those of `best`."""
        raise NotImplementedError

    def report(self, encoder: Any, outputs: Arrays, masks: np.ndarray | None) -> Arrays:
        """Returns the outputs as `Policy.outputs` shows them. The arguments are those of `best`."""
        return outputs


class QValues(Head):
    """This head is greedy in the action values `q` [B, A].

    Args:
        noise: ε, the probability that a sampled action is a random one.
    """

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
    """This head is a softmax over `logits` [B, A], or one for each choice of a MultiDiscrete or MultiBinary action."""

    kind, needs = "categorical", ("logits",)

    def sample(self, encoder: DiscreteActions, outputs: Arrays, masks: Any, rng: np.random.Generator) -> np.ndarray:
        logits = outputs["logits"]
        if logits.size < _MANY_LOGITS:
            return encoder.best(logits + rng.gumbel(size=logits.shape), masks)
        return encoder.best(logits - np.log(-np.log(1 - rng.random(logits.shape))), masks)

    def report(self, encoder: DiscreteActions, outputs: Arrays, masks: np.ndarray | None) -> Arrays:
        rest = dict(outputs)
        logits = rest.pop("logits")
        if masks is not None:
            logits = np.where(masks, logits, ILLEGAL)
        odds = [np.exp(logits[:, g] - logits[:, g].max(1, keepdims=True)) for g in encoder.groups]
        return {"probs": np.concatenate([x / x.sum(1, keepdims=True) for x in odds], 1), **rest}


class Gaussian(Head):
    """This head is a diagonal Gaussian with `mean` and `log_std` [B, D]."""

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
    """This head is SAC's squashed Gaussian: the tanh of a diagonal Gaussian with `mean` and `log_std` [B, D]."""

    kind, needs = "squashed", ("mean", "log_std")

    def best(self, encoder: BoxActions, outputs: Arrays, masks: np.ndarray | None) -> np.ndarray:
        return np.tanh(outputs["mean"])

    def sample(self, encoder: BoxActions, outputs: Arrays, masks: Any, rng: np.random.Generator) -> np.ndarray:
        mean, std = outputs["mean"], np.exp(outputs["log_std"].clip(*LOG_STD_RANGE))
        return np.tanh(mean + std * rng.standard_normal(mean.shape, np.float32))

    def report(self, encoder: BoxActions, outputs: Arrays, masks: np.ndarray | None) -> Arrays:
        return outputs | {"action": encoder.decode(self.best(encoder, outputs, masks))}


class Deterministic(Head):
    """This head takes the continuous `action` [B, D] as it is, with the space's bounds at ±1.

    Args:
        noise: The standard deviation of the Gaussian noise on a sampled action.
    """

    kind, needs = "deterministic", ("action",)

    def sample(self, encoder: BoxActions, outputs: Arrays, masks: Any, rng: np.random.Generator) -> np.ndarray:
        action = outputs["action"]
        return action + self.noise * rng.standard_normal(action.shape, np.float32)

    def report(self, encoder: BoxActions, outputs: Arrays, masks: np.ndarray | None) -> Arrays:
        return outputs | {"action": encoder.decode(outputs["action"])}


@dataclass(frozen=True)
class Joint(Head):
    """This head is a distribution over a Dict or Tuple action: categorical choices, then a Gaussian given those.

    An action with both kinds of part also needs `shift` [B, A · D], which is what each option adds to the mean if it is
    chosen.

    Args:
        discrete: Whether the action has discrete parts, which need `logits` [B, A].
        continuous: Whether it has continuous parts, which need `mean` and `log_std` [B, D].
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
        """Returns `probs/PART`, and `mean/PART` and `std/PART` given the most probable choices."""
        actions = self.best(encoder, outputs, masks)
        report = {name: x for name, x in outputs.items() if name not in self.needs}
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
        """Returns actions that are drawn with `rng`, or with None the most probable ones."""
        actions, mean = [], outputs.get("mean")
        if choices := encoder.choices:
            logits = outputs["logits"]
            if rng is not None:
                logits = logits + rng.gumbel(size=logits.shape)
            actions.append(choices.best(logits, masks))
            if mean is not None:
                shift = outputs["shift"].reshape(len(mean), choices.width, -1)
                options = actions[0] + [group.start for group in choices.groups]
                mean = mean + shift[np.arange(len(mean))[:, None], options].sum(1)
        if mean is not None:
            if rng is not None:
                mean = mean + np.exp(outputs["log_std"]) * rng.standard_normal(mean.shape, np.float32)
            actions.append(mean)
        return np.concatenate(actions, 1, dtype=np.float32)


HEADS = {cls.kind: cls for cls in Head.__subclasses__()}
