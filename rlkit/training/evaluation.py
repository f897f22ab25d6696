"""Measures a policy's return on whole episodes."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlkit.config.fields import build, setting
from rlkit.config.run_settings import MOST_EPISODES
from rlkit.envs import spaces
from rlkit.envs.batch import derive_seed
from rlkit.envs.process import reporting_exits
from rlkit.envs.source import EnvLike, EnvSource
from rlkit.errors import EnvError, SettingError, SpaceError
from rlkit.experience.collector import Collector
from rlkit.experience.episodes import Episodes
from rlkit.policy.exploration import Exploration, Greedy
from rlkit.policy.policy import Policy
from rlkit.spaces.observations import Encoder
from rlkit.system.blas import OneBlasThread
from rlkit.training.protocol import Protocol, Rules

NUM_ENVS = 10  # that play side by side, by default
_STEPS_BETWEEN_CHECKS = 8


@dataclass(frozen=True)
class Evaluation:
    """An evaluation is the result of playing some episodes.

    Attributes:
        returns: Each episode's undiscounted return.
        lengths: Each episode's number of steps.
        capped: How many of them the cap on steps ended.
        info: The mean of `is_success` and of each of `info_keys`, over the episodes whose last info had that key.
    """

    returns: list[float]
    lengths: list[int]
    capped: int = 0
    info: dict[str, float] = field(default_factory=dict)

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std(self) -> float:
        return float(np.std(self.returns))


@dataclass(frozen=True)
class _Options:
    episodes: int = setting(10, "", low=1, high=MOST_EPISODES)
    seed: int = setting(0, "", low=0)
    deterministic: bool | None = None
    num_envs: int = setting(NUM_ENVS, "", low=1, high=1024)


def evaluate(
    policy: Policy,
    env: Any = None,
    *,
    episodes: int = 10,
    seed: int = 0,
    deterministic: bool | None = None,
    max_steps: int | None = None,
    num_envs: int = NUM_ENVS,
    info_keys: Sequence[str] | None = None,
) -> Evaluation:
    """Evaluates a policy on whole episodes, as its run did.

    Args:
        policy: The policy, such as `run.policy`.
        env: An id, `module:factory` or a callable, which is wrapped as in training. By default it is the id that the
            run evaluated on.
        episodes: How many episodes to play.
        seed: The seed of the episodes, and of any sampling.
        deterministic: Whether to take the best actions, or to sample them. By default the run's `eval_stochastic` says.
        max_steps: Where episodes are truncated. By default at the run's `eval_max_steps`, or else at 10,000 if the
            environment has no time limit.
        num_envs: The most copies of the environment that play side by side.
        info_keys: Numbers in the info of each episode's last step, whose means the result has beside `is_success`. By
            default they are the run's.
    """
    if not isinstance(policy, Policy):
        raise SettingError(f"Expected a policy, but received {policy!r:.80}. Load one with rlkit.load_policy.")
    given = {"episodes": episodes, "seed": seed, "deterministic": deterministic, "num_envs": num_envs}
    options = build(_Options, given, "evaluate")
    stochastic = None if options.deterministic is None else not options.deterministic
    rules = Protocol.of(policy).rules
    rules = rules.overridden("evaluate", stochastic=stochastic, max_steps=max_steps, info_keys=info_keys)
    evaluator = Evaluator(policy, source_for(policy, env), rules, options.episodes, options.seed, options.num_envs)
    with contextlib.closing(evaluator), OneBlasThread():
        result, _ = evaluator.run()
    if result.capped:
        warnings.warn(evaluator.cap_notice(result), stacklevel=2)
    return result


def source_for(policy: Policy, env: EnvLike | None) -> EnvSource:
    """Returns the environment that a policy's run evaluated on, or the one that `env` names, wrapped alike."""
    protocol = Protocol.of(policy)
    if env is None and protocol.task.id and not protocol.eval_task.id:
        raise EnvError(
            "This policy's run was evaluated on a callable, which is not stored. Pass that as env, or name an "
            f"environment, such as the one that it was trained on: `--env {protocol.task.id}`."
        )
    record = policy.model.spec.env | {"id": protocol.eval_task.id}
    with reporting_exits(str(env or record["id"]), "importing it"):
        return EnvSource.from_description(record, env, policy.origin)


class Interrupted(Exception):
    """An evaluation was asked to stop."""


class Evaluator:
    """An evaluator has environments that each play a fixed number of episodes, so short ones are not over-counted."""

    def __init__(
        self, policy: Policy, source: EnvSource, rules: Rules, episodes: int, seed: int, num_envs: int = NUM_ENVS
    ) -> None:
        if source.vector is not None:
            raise SettingError("Evaluation makes its own environments. Pass an id or a callable.")
        self._policy, self._rules, self._seed = policy, rules, seed
        count = min(episodes, num_envs)
        self._quotas = np.array([len(range(index, episodes, count)) for index in range(count)])
        source = source.capped(rules.max_steps)
        self._envs = source.make_batch(count, derive_seed(seed, 0, 0, 0))  # apart from any seed of training
        self._cap = source.cap
        try:
            check_spaces(policy, self._envs, self._envs.name)
        except SpaceError:
            self.close()
            raise

    def run(self, stop: Callable[[], bool] = lambda: False) -> tuple[Evaluation, Episodes]:
        """Plays new episodes at each call. It raises `Interrupted` as soon as `stop` says so."""
        exploration = Exploration() if self._rules.stochastic else Greedy()
        collector = Collector(
            self._envs, self._policy.model, exploration, self._seed, episode_info=self._rules.info_keys
        )
        parts, counts, steps = [], np.zeros_like(self._quotas), 0
        while (counts < self._quotas).any():
            if stop():
                raise Interrupted
            rollout, ended = collector.collect(_STEPS_BETWEEN_CHECKS, steps)
            steps += rollout.steps
            if ended:
                parts.append(ended)
                counts += np.bincount(ended.env, minlength=len(counts))
        played = Episodes.join(parts)
        firsts = [np.flatnonzero(played.env == env)[:quota] for env, quota in enumerate(self._quotas)]
        counted = played.take(np.concatenate(firsts))
        lengths = counted.lengths.tolist()
        return Evaluation(counted.returns.tolist(), lengths, lengths.count(self._cap), counted.info_means()), counted

    def get_state(self) -> dict[str, Any]:
        """Returns the state of its environments as the last evaluation left them."""
        return {"envs": self._envs.get_state(), "episodes": int(self._quotas.sum())}

    def set_state(self, state: dict[str, Any]) -> bool:
        """Takes the state of one with the same seed and episodes. If that fails, this one is unusable."""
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
    spec = policy.model.spec
    encoder = Encoder(spaces.describe(env.observation_space), spec.obs_keys, spec.image_layout)
    ours, theirs = ({k: v.shape for k, v in e.inputs.items()} for e in (policy.model.encoder, encoder))
    if ours != theirs or spaces.describe(env.action_space) != spec.action_space:
        raise SpaceError(
            f"The policy reads {ours} and acts in {spec.action_space}, but {name} gives {theirs} "
            f"and takes {env.action_space}. Use an environment with the spaces that it was trained on."
        )
