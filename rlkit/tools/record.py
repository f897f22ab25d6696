"""`rlkit.record`: writes a policy's episodes as a dataset."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlkit.config.fields import build, setting
from rlkit.config.run_settings import MOST_EPISODES, MOST_STEPS
from rlkit.envs import spaces
from rlkit.envs.batch import EnvBatch, Step, derive_seed
from rlkit.envs.masks import leaves_of
from rlkit.envs.source import EnvLike
from rlkit.errors import EnvError, SettingError, SpaceError
from rlkit.experience import dataset_files
from rlkit.experience.dataset_files import key_of
from rlkit.experience.rollout import to_rewards
from rlkit.policy.exploration import Actor, Exploration, Greedy
from rlkit.policy.loading import load_policy
from rlkit.policy.policy import Policy
from rlkit.spaces.actions import choices_of
from rlkit.spaces.observations import Arrays, Space
from rlkit.system.process import OneBlasThread
from rlkit.training.api import Run
from rlkit.training.evaluation import CAP, Evaluation, check_spaces, source_for
from rlkit.workers.worker import Worker


@dataclass(frozen=True)
class _Options:
    episodes: int | None = setting(None, "", low=1, high=MOST_EPISODES)
    steps: int | None = setting(None, "", low=1, high=MOST_STEPS)
    seed: int = setting(0, "", low=0)
    stochastic: bool = False
    noise: float = setting(0.0, "", low=0)
    max_steps: int | None = setting(None, "", low=1, high=MOST_STEPS)


def record(
    run: Run | Policy | str | os.PathLike[str],
    dataset: str | os.PathLike[str],
    *,
    episodes: int | None = None,
    steps: int | None = None,
    env: EnvLike | None = None,
    seed: int = 0,
    last: bool = False,
    stochastic: bool = False,
    noise: float = 0.0,
    max_steps: int | None = None,
) -> Evaluation:
    """Records a run's best policy, or its `last`, as the new dataset `FILE.npz` or `minari:ID`. Gives the returns.

    It plays `episodes`, by default 10, or `steps`, of which the last ends in a time-out. `noise` is the standard
    deviation of Gaussian noise on continuous actions, whose bounds are at ±1, and the probability of a random
    discrete one. `env` is another id or a callable, which is wrapped as in training.
    """
    given = {"episodes": episodes, "steps": steps, "seed": seed, "stochastic": stochastic, "noise": noise}
    options = build(_Options, given | {"max_steps": max_steps}, "record")
    if options.episodes and options.steps:
        raise SettingError("episodes and steps each say how much to record. Give one of the two.")
    name = dataset_files.locate(dataset)
    dataset_files.check_new(name)
    policy = run if isinstance(run, Policy) else load_policy(getattr(run, "_absolute", run), last=last)  # type: ignore[arg-type]
    if options.noise > 1 and choices_of(policy._codec):
        raise SettingError(f"noise is {options.noise:g}, but for discrete actions it is a probability. Give at most 1.")
    source = source_for(policy, env)
    if source.vector is not None:
        raise SettingError("record makes its own environment. Pass an id or a callable.")
    cap = options.max_steps or (None if source.time_limited else CAP)
    batch = (source.capped(cap) if cap else source).make_batch(1, derive_seed(options.seed, 0, 0, 1))
    with contextlib.closing(batch), OneBlasThread():
        check_spaces(policy, batch, batch.name)
        tape = _Tape(batch, policy)
        if name.startswith(dataset_files.MINARI) and tape.left_out:
            raise SpaceError(f"rlkit cannot record {tape.left_out[0]}, and Minari needs every part. Use an .npz file.")
        worker = Worker(tape, policy, _Noisy(options.stochastic, options.noise), options.seed)
        played = 0
        while (tape.steps < options.steps) if options.steps else (played < (options.episodes or 10)):
            try:
                played += len(worker.collect(1, tape.steps)[1])
            except SpaceError as error:
                raise EnvError(f"{batch.name}: at step {tape.steps}, the {error}. Fix the environment.") from None
    cut = tape.cut()
    columns = zip(*(episode.values() for episode in tape.episodes))
    table = {key: np.concatenate(arrays) for key, arrays in zip(tape.episodes[0], columns)}
    if "action_masks" in table and table["action_masks"].all() and table["next_action_masks"].all():
        del table["action_masks"], table["next_action_masks"]
    dataset_files.write_table(name, table, batch.observation_space, batch.action_space)
    lengths = [len(episode["rewards"]) for episode in tape.episodes]
    returns = [float(episode["rewards"].sum(dtype=float)) for episode in tape.episodes]
    return Evaluation(returns, lengths, cut + lengths.count(cap or 0))


@dataclass(frozen=True)
class _Noisy(Exploration):
    """The policy's action, with Gaussian noise on its continuous part, and at times a random legal discrete part."""

    stochastic: bool
    noise: float

    def choose(self, actor: Actor, inputs: Arrays, masks: np.ndarray | None, step: int) -> np.ndarray:
        codes = (Exploration() if self.stochastic else Greedy()).choose(actor, inputs, masks, step)
        if not self.noise:
            return codes
        codes, discrete = codes.copy(), 0
        if choices := choices_of(actor.codec):
            discrete, random = len(choices.sizes), actor.rng.random(actor.batch) < self.noise
            codes[random, :discrete] = choices.best(actor.rng.random((actor.batch, choices.width)), masks)[random]
        if discrete < codes.shape[1]:
            codes[:, discrete:] += self.noise * actor.rng.standard_normal(codes[:, discrete:].shape)
        return codes


class _Tape(EnvBatch):
    """Passes calls on to a batch, and keeps its episodes as tables, in the environment's own values.

    Each agent of a team has episodes of its own.
    """

    def __init__(self, envs: EnvBatch, policy: Policy) -> None:
        self.name, self.num_envs, self._envs, self._codec = envs.name, envs.num_envs, envs, policy._codec
        self._observed, self._acted = spaces.describe(envs.observation_space), spaces.describe(envs.action_space)
        parts = leaves_of(self._observed)
        self.left_out = [key_of("observations", path) for path, part in parts if part["kind"] == "other"]
        self.episodes: list[Arrays] = []
        self.steps = 0
        self._seen: list[list[Arrays]] = []  # by row: the observations and masks of the episode under way
        self._taken: list[list[Arrays]] = []  # and its actions and rewards

    def reset(self) -> Step:
        result = self._envs.reset()
        self._seen = [[self._row(result, row)] for row in range(self.num_envs)]
        self._taken = [[] for _ in self._seen]
        return result

    def step(self, actions: Any) -> Step:
        taken = [dict(_parts("actions", self._acted, action)) for action in actions]
        result = self._envs.step(actions)
        ends = {end.env: end for end in result.ends if end.kind != "life"}
        for row, action in enumerate(taken):
            end = ends.get(row)
            if end is None or end.kind != "reset":
                self.steps += 1
                self._taken[row].append(action | {"rewards": to_rewards(result.rewards[row : row + 1])[0]})
            if end is None:
                self._seen[row].append(self._row(result, row))
                continue
            if end.kind != "reset":
                self._seen[row].append(self._copied(end.observation, end.mask))
                self._close(row, end.kind == "terminated")
            self._seen[row] = [self._row(result, row)]
        return result

    def close(self) -> None:
        self._envs.close()

    def cut(self) -> int:
        """Ends the episodes under way in a time-out, and counts them."""
        rows = [row for row, taken in enumerate(self._taken) if taken]
        for row in rows:
            self._close(row, terminated=False)
        return len(rows)

    def _row(self, result: Step, row: int) -> Arrays:
        return self._copied(result.observations[row], None if result.masks is None else result.masks[row])

    def _copied(self, observation: Any, mask: Any) -> Arrays:
        copied = dict(_parts("observations", self._observed, observation))
        if choices_of(self._codec):
            copied["action_masks"] = self._codec.masks([mask])[0]  # type: ignore[index]
        return copied

    def _close(self, row: int, terminated: bool) -> None:
        seen, taken = (_stacked(steps[row]) for steps in (self._seen, self._taken))
        last = np.arange(len(self._taken[row])) == len(self._taken[row]) - 1
        episode = {key: x[:-1] for key, x in seen.items()} | {f"next_{key}": x[1:] for key, x in seen.items()}
        episode |= taken | {"terminals": last & terminated, "timeouts": last & (not terminated)}
        self.episodes.append(episode)
        self._taken[row] = []


def _parts(name: str, space: Space, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """A copy of each array in a member of the space, by key."""
    for path, part in leaves_of(space):
        if part["kind"] == "other":
            continue
        try:
            array = np.array(functools.reduce(operator.getitem, path, value), part["dtype"]).reshape(part["shape"])
        except (LookupError, TypeError, ValueError, OverflowError):
            raise SpaceError(f"{key_of(name, path)} must be numbers of shape {tuple(part['shape'])}") from None
        yield key_of(name, path), array


def _stacked(rows: list[Arrays]) -> Arrays:
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}
