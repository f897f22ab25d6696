"""`rlkit.record`: writes a policy's episodes as a dataset."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlkit.config.fields import build, setting
from rlkit.config.run_settings import MOST_EPISODES, MOST_STEPS
from rlkit.envs import spaces
from rlkit.envs.batch import EnvBatch, Step, derive_seed
from rlkit.envs.masks import leaves_of
from rlkit.envs.source import EnvLike
from rlkit.errors import SettingError, SpaceError
from rlkit.evaluation.api import source_for
from rlkit.evaluation.players import PolicyPlayer, fill_other_seats, model_for
from rlkit.evaluation.protocol import Protocol
from rlkit.evaluation.results import Evaluation
from rlkit.experience.collector import Collector, to_rewards
from rlkit.experience.datasets import files
from rlkit.experience.datasets.minari_files import MINARI
from rlkit.experience.datasets.table import key_of
from rlkit.experience.rollout import NEXT, Record, by_key, under
from rlkit.policy.exploration import Actor, Exploration, Greedy
from rlkit.policy.loading import load_policy
from rlkit.policy.model import ActingModel
from rlkit.policy.policy import Policy
from rlkit.spaces.actions import choices_of
from rlkit.spaces.leaves import entry_values
from rlkit.spaces.observations import Arrays, Space
from rlkit.spaces.sets import SetEncoder
from rlkit.system.blas import OneBlasThread

_RAW = "raw/"  # the keys of the record that hold the environment's own values, under their names in a dataset


@dataclass(frozen=True)
class _Options:
    episodes: int | None = setting(None, "", low=1, high=MOST_EPISODES)
    steps: int | None = setting(None, "", low=1, high=MOST_STEPS)
    seed: int = setting(0, "", low=0)
    noise: float = setting(0.0, "", low=0)


def record(
    run: Policy | str | os.PathLike[str],
    dataset: str | os.PathLike[str],
    *,
    episodes: int | None = None,
    steps: int | None = None,
    env: EnvLike | None = None,
    seed: int = 0,
    last: bool = False,
    stochastic: bool | None = None,
    noise: float = 0.0,
    max_steps: int | None = None,
) -> Evaluation:
    """Records a policy's episodes as a new dataset, and returns their returns.

    Args:
        run: A run, its folder, a policy or its file.
        dataset: `FILE.npz` or `minari:ID`.
        episodes: How many episodes to play. By default 10.
        steps: Instead, how many steps to play. The last of them ends in a time-out.
        env: An id or a callable, which is wrapped as in training. By default it is the id that the run evaluated on.
        seed: The seed of the episodes and the noise.
        last: Whether to take a run's final policy, and not its best.
        stochastic: Whether to sample actions. By default the run's `eval_stochastic` says.
        noise: The standard deviation of Gaussian noise on continuous actions, whose bounds are at ±1, and the
            probability of a random discrete one.
        max_steps: Where episodes are truncated. By default as in `evaluate`.
    """
    options = build(_Options, {"episodes": episodes, "steps": steps, "seed": seed, "noise": noise}, "record")
    if options.episodes and options.steps:
        raise SettingError("episodes and steps each say how much to record. Give one of the two.")
    name = files.locate(dataset)
    files.check_new(name)
    policy = run if isinstance(run, Policy) else load_policy(run, last=last)
    if options.noise > 1 and choices_of(policy.model.action_encoder):
        raise SettingError(f"noise is {options.noise:g}, but for discrete actions it is a probability. Give at most 1.")
    rules = Protocol.of(policy).rules.overridden("record", stochastic=stochastic, max_steps=max_steps)
    source = source_for(policy, env).with_global_state().capped(rules.max_steps)
    if source.vector is not None:
        raise SettingError("record makes its own environment. Pass an id or a callable.")
    batch = source.make_batch(1, derive_seed(options.seed, 0, 0, 1))
    with contextlib.closing(batch), OneBlasThread():
        model = model_for(policy, batch, batch.name)
        fill_other_seats(batch, PolicyPlayer(policy, rules.stochastic), None, options.seed)
        left_out = [path for path, part in leaves_of(spaces.describe(batch.observation_space)) if "shape" not in part]
        if name.startswith(MINARI) and left_out:
            key = key_of("observations", left_out[0])
            raise SpaceError(f"rlkit cannot record {key}, and Minari needs every part. Use an .npz file.")
        collector = _RawCollector(batch, model, _Noisy(rules.stochastic, options.noise), options.seed)
        collected, returns = _collect(collector, options)
    table, cut = _to_table(collected)
    files.write_table(name, table, source, (batch.observation_space, batch.action_space))
    rewards = np.split(table["rewards"], np.flatnonzero(table["terminals"] | table["timeouts"])[:-1] + 1)
    lengths = [len(episode) for episode in rewards]
    sums = [float(episode.sum()) for episode in rewards]
    returns = sums if source.agents else returns + sums[len(returns) :]  # a team's episodes are its agents' stays
    return Evaluation(returns, lengths, cut + lengths.count(source.cap or 0))


def _collect(collector: Collector, options: _Options) -> tuple[Record, list[float]]:
    """Plays as many steps or episodes as were asked for.

    Returns:
        The record [T, N] without the encoded observations, and the task's own return of each episode that ended.
    """
    records, steps = [], 0
    returns: list[float] = []
    while (steps < options.steps) if options.steps else (len(returns) < (options.episodes or 10)):
        rollout, ended = collector.collect(1, steps)
        records.append({key: x for key, x in rollout.record.items() if not key.startswith(("obs/", "next/obs/"))})
        steps += rollout.steps
        returns += ended.returns.tolist()
    return {key: np.concatenate(arrays) for key, arrays in by_key(records).items()}, returns


def _to_table(record: Record) -> tuple[Arrays, int]:
    """Returns a record's episodes, in the order of their ends, as a dataset's table; and how many were cut short.

    Each agent of a team has episodes of its own.
    """
    is_last, valid = record["is_last"].copy(), record["valid"]
    cut = int(np.count_nonzero(~is_last[-1]))
    is_last[-1] = True
    terminals = record["is_last"] & record["is_terminal"]
    table = under(_RAW, record) | {f"next_{key}": x for key, x in under(NEXT + _RAW, record).items()}
    table |= {"terminals": terminals, "timeouts": is_last & ~terminals}
    if "mask" in record and not (record["mask"][valid].all() and record["next/mask"][valid].all()):
        table |= {"action_masks": record["mask"], "next_action_masks": record["next/mask"]}
    times, rows = np.nonzero(valid)
    last_times = np.where(is_last, np.arange(len(valid))[:, None], len(valid))
    episode_ends = np.minimum.accumulate(last_times[::-1])[::-1]  # for each step, the time of its episode's last
    order = np.lexsort((times, rows, episode_ends[valid]))
    return {key: array[valid][order] for key, array in table.items()}, cut


@dataclass(frozen=True)
class _Noisy(Exploration):
    """This exploration adds Gaussian noise to continuous actions, and at times takes a random legal discrete one."""

    stochastic: bool
    noise: float

    def choose(self, actor: Actor, inputs: Arrays, masks: np.ndarray | None, step: int) -> np.ndarray:
        actions = (Exploration() if self.stochastic else Greedy()).choose(actor, inputs, masks, step)
        if not self.noise:
            return actions
        actions, discrete = actions.copy(), 0
        if choices := choices_of(actor.action_encoder):
            discrete, random = len(choices.sizes), actor.rng.random(actor.num_envs) < self.noise
            actions[random, :discrete] = choices.best(actor.rng.random((actor.num_envs, choices.width)), masks)[random]
        if discrete < actions.shape[1]:
            actions[:, discrete:] += self.noise * actor.rng.standard_normal(actions[:, discrete:].shape)
        return actions


class _RawCollector(Collector):
    """This collector also keeps observations, actions and rewards in the environment's own values."""

    def __init__(self, envs: EnvBatch, model: ActingModel, exploration: Exploration, seed: int) -> None:
        super().__init__(envs, model, exploration, seed)
        self._observed, self._acted = spaces.describe(envs.observation_space), spaces.describe(envs.action_space)

    def observe(
        self, observations: Any, masks: Any, state: np.ndarray | None, must_act: bool = True
    ) -> tuple[Arrays, Record]:
        inputs, record = super().observe(observations, masks, state, must_act)
        return inputs, record | _raw_parts("observations", self._observed, observations)

    def outcome(self, action: np.ndarray, result: Step) -> Record:
        raw = _raw_parts("actions", self._acted, self.action_encoder.decode(action))
        return super().outcome(action, result) | raw | {_RAW + "rewards": to_rewards(result.rewards)}


def _raw_parts(name: str, space: Space, batch: Any) -> Record:
    """Returns a copy [N, ...] of each array in N members of a space, which are a list or a nested batch of arrays."""
    parts = {}
    for path, part in leaves_of(space):
        if part["kind"] == "other":
            continue
        key = key_of(name, path)
        if part["kind"] == "sequence":
            parts[_RAW + key] = SetEncoder(part, key).to_table(entry_values(path, batch))
            continue
        shape = tuple(part["shape"])
        try:
            values = entry_values(path, batch)
            parts[_RAW + key] = np.array(values, part["dtype"]).reshape(len(values), *shape)
        except (LookupError, TypeError, ValueError, OverflowError):
            raise SpaceError(f"{key} must be numbers of shape {shape}") from None
    return parts
