"""Measures a policy's return on whole episodes."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from rlkit.config.fields import build, setting
from rlkit.envs import spaces
from rlkit.envs.batch import derive_seed
from rlkit.envs.source import EnvSource
from rlkit.errors import SettingError, SpaceError
from rlkit.policy.exploration import Exploration, Greedy
from rlkit.policy.policy import Policy
from rlkit.spaces.observations import Encoder
from rlkit.workers.worker import Episode, Worker

CAP = 10_000  # steps of an episode, where the environment is not known to have a time limit
_MOST_ENVS = 10


@dataclass(frozen=True)
class Evaluation:
    """The raw return and the length of each episode. `capped` counts those that the cap ended."""

    returns: list[float]
    lengths: list[int]
    capped: int = 0

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std(self) -> float:
        return float(np.std(self.returns))


@dataclass(frozen=True)
class _Protocol:
    episodes: int = setting(10, "", low=1)
    seed: int = setting(0, "", low=0)
    max_steps: int | None = setting(None, "", low=1)


def evaluate(
    policy: Policy,
    env: Any = None,
    *,
    episodes: int = 10,
    seed: int = 0,
    deterministic: bool = True,
    max_steps: int | None = None,
) -> Evaluation:
    """Plays whole episodes. An id, by default the one trained on, is wrapped as in training; a callable is not.

    Episodes are cut at `max_steps`, by default 10,000 where the environment is not known to have a time limit.
    """
    if not isinstance(policy, Policy):
        raise SettingError(f"Expected a policy, but received {policy!r:.80}. Load one with rlkit.load_policy.")
    protocol = build(_Protocol, {"episodes": episodes, "seed": seed, "max_steps": max_steps}, "evaluate")
    by_id = env is None or isinstance(env, str)
    source = EnvSource.from_description(policy._spec.env, env) if by_id else EnvSource(env)
    try:
        evaluator = Evaluator(policy, source, protocol.episodes, protocol.seed, protocol.max_steps)
    except SpaceError as error:
        wrap = "" if by_id else " To wrap a callable as in training, pass `lambda: policy.make_env(make)`."
        raise SpaceError(f"{error}{wrap}") from None
    with contextlib.closing(evaluator), threadpool_limits(1, "blas"):
        result, _ = evaluator.run(deterministic)
    if result.capped:
        warnings.warn(evaluator.cap_notice(result), stacklevel=2)
    return result


class Interrupted(Exception):
    """An evaluation was asked to stop."""


class Evaluator:
    """Each environment plays a number of episodes fixed beforehand, so short ones are not over-counted."""

    def __init__(self, policy: Policy, source: EnvSource, episodes: int, seed: int, cap: int | None) -> None:
        if source.vector is not None:
            raise SettingError("Evaluation makes its own environments. Pass an id or a callable.")
        self._policy, self._seed = policy, seed
        self._cap = cap or (None if source.time_limited else CAP)
        count = min(episodes, _MOST_ENVS)
        self._quotas = [len(range(index, episodes, count)) for index in range(count)]
        source = source.capped(self._cap) if self._cap else source
        self._envs = source.make_batch(count, derive_seed(seed, 0, 0, 0))  # apart from any seed of training
        try:
            check_spaces(policy, self._envs, self._envs.name)
        except SpaceError:
            self.close()
            raise

    def run(
        self, deterministic: bool = True, info_keys: tuple[str, ...] = (), stop: Callable[[], bool] = bool
    ) -> tuple[Evaluation, list[Episode]]:
        """Plays new episodes at each call."""
        exploration = Greedy() if deterministic else Exploration()
        worker = Worker(self._envs, self._policy, exploration, self._seed, info_keys=info_keys)
        played: list[list[Episode]] = [[] for _ in self._quotas]
        steps = 0
        while any(len(episodes) < quota for episodes, quota in zip(played, self._quotas)):
            if stop():
                raise Interrupted
            rollout, ended = worker.collect(8, steps)
            steps += rollout.steps
            for episode in ended:
                played[episode.env].append(episode)
        counted = [episode for episodes, quota in zip(played, self._quotas) for episode in episodes[:quota]]
        lengths = [episode.length for episode in counted]
        return Evaluation([episode.score for episode in counted], lengths, lengths.count(self._cap or 0)), counted

    def get_state(self) -> dict[str, Any]:
        """Its environments as the last evaluation left them."""
        return {"envs": self._envs.get_state(), "episodes": sum(self._quotas)}

    def set_state(self, state: dict[str, Any]) -> bool:
        """Takes the state of one with the same seed and episodes. If that fails, this one is spoilt: make another."""
        return self._envs.rebuild(state["envs"]) is not None

    def cap_notice(self, result: Evaluation) -> str:
        return (
            f"{result.capped} of {len(result.returns)} evaluation episodes were stopped at the cap of "
            f"{self._cap:,} steps. Give the environment a time limit, or set another cap."
        )

    def close(self) -> None:
        self._envs.close()


def check_spaces(policy: Policy, env: Any, name: str) -> None:
    """Refuses an environment, or a batch of them, that the policy does not fit."""
    spec = policy._spec
    encoder = Encoder(spaces.describe(env.observation_space), spec.obs_keys, spec.image_layout)
    ours, theirs = ({k: v.shape for k, v in e.inputs.items()} for e in (policy._encoder, encoder))
    if ours != theirs or spaces.describe(env.action_space) != spec.action_space:
        raise SpaceError(
            f"The policy reads {ours} and acts in {spec.action_space}, but {name} gives {theirs} "
            f"and takes {env.action_space}. Use an environment with the spaces that it was trained on."
        )
