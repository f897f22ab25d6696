"""Steps a batch of environments with a policy."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rlkit.envs.batch import End, EnvBatch, Step, TeamEpisode
from rlkit.envs.rewards import TASK_RETURN
from rlkit.errors import EnvError, SpaceError
from rlkit.experience.rollout import Recorder, Rollout, to_rewards
from rlkit.policy.exploration import Actor, Exploration
from rlkit.policy.policy import Policy
from rlkit.spaces.observations import Arrays, Encoder

SUCCESS = "is_success"  # the key of an info that says whether a goal was reached


class Episode(NamedTuple):
    env: int
    offset: int  # how many steps of its rollout had been taken when it ended
    score: float  # the task's own undiscounted return
    length: int
    info: dict[str, float]


def info_means(episodes: Sequence[Episode]) -> dict[str, float]:
    """The mean of each key of `info`, over the episodes that have it."""
    keys = sorted({key for episode in episodes for key in episode.info})
    columns = {key: [episode.info[key] for episode in episodes if key in episode.info] for key in keys}
    return {key: sum(values) / len(values) for key, values in columns.items()}


class Worker:
    """A rollout collector. From the info of each episode's last step it keeps `info_keys`, and `is_success`."""

    def __init__(
        self,
        envs: EnvBatch,
        policy: Policy,
        exploration: Exploration,
        seed: int,
        source: int = 0,
        info_keys: Sequence[str] = (),
    ) -> None:
        self.envs, self._exploration, self._info_keys = envs, exploration, info_keys
        self._encoder, self._codec = policy._encoder, policy._codec
        if envs.gives_global_state:
            spec = policy._spec
            self._encoder = Encoder(spec.observation_space, spec.obs_keys, spec.image_layout, global_state=True)
        self._actor = Actor(policy, envs.num_envs, seed)
        self._recorder = Recorder(source)
        self._inputs: Arrays = {}
        self._masks: np.ndarray | None = None
        self._scores = np.zeros(envs.num_envs)
        self._began = [0] * envs.num_envs  # the tick at which each episode began
        self._ticks = 0

    def collect(self, length: int, step: int) -> tuple[Rollout, list[Episode]]:
        """A rollout of `length` steps of each environment, and the episodes that ended. `step` is the run's count."""
        if not self._inputs:
            self._receive(self.envs.reset(), "reset", step)
        actor, recorder, count = self._actor, self._recorder, self.envs.num_envs
        episodes: list[Episode] = []
        recorder.begin(actor.state)
        taken, recorded = 0, self._exploration.recorded
        for _ in range(length):
            codes = self._exploration.choose(actor, self._inputs, self._masks, step + taken)
            result = self.envs.step(self._codec.decode(codes))
            taken += count - sum(end.kind == "reset" for end in result.ends) if result.ends else count
            rewards = self._rewards(result.rewards, step + taken)
            recorder.add(self._inputs, self._masks, codes, rewards, actor.outputs if recorded else {})
            self._scores += rewards
            self._ticks += 1
            if result.ends:
                ended = [episode for end in result.ends for episode in self._end(end, step, taken)]
                teams = result.team_episodes
                episodes += ended if teams is None else [self._of_team(episode, taken) for episode in teams]
            self._receive(result, "step", step + taken)
        return recorder.take(self._inputs, self._masks), episodes

    def get_state(self) -> dict[str, Any]:
        return {
            "envs": self.envs.get_state(),
            "actor": self._actor.get_state(),
            "inputs": self._inputs,
            "scores": self._scores,
            "lengths": [self._ticks - began for began in self._began],
        }

    def set_state(self, state: dict[str, Any]) -> bool:
        """Rebuilds the episodes that were under way. If that fails, this worker is unusable: make another."""
        result = self.envs.rebuild(state["envs"])
        if result is None:
            return False
        self._receive(result, "step", 0)
        self._actor.set_state(state["actor"])
        self._scores, self._began = state["scores"], [self._ticks - length for length in state["lengths"]]
        self._recorder.continues = True
        return all(np.array_equal(array, state["inputs"][name]) for name, array in self._inputs.items())

    def _end(self, end: End, step: int, taken: int) -> list[Episode]:
        episodes = []
        if end.kind in ("life", "reset"):
            self._recorder.end(end.env, end.kind)
        else:
            masks = None if end.mask is None else [end.mask]
            inputs, mask = self._encode([end.observation], masks, "step", step + taken)
            self._recorder.end(end.env, end.kind, inputs, mask, self._actor.state)
            length = self._ticks - self._began[end.env]
            info = end.info or {}
            score = float(info.get(TASK_RETURN, self._scores[end.env]))
            episodes.append(Episode(end.env, taken, score, length, self._numbers(info)))
        if end.kind != "life":
            self._actor.reset(end.env)
            self._scores[end.env], self._began[end.env] = 0, self._ticks
        return episodes

    def _of_team(self, episode: TeamEpisode, taken: int) -> Episode:
        numbers = [self._numbers(info) for info in episode.infos]
        found = {key: [each[key] for each in numbers if key in each] for key in (*self._info_keys, SUCCESS)}
        means = {key: float(np.mean(values)) for key, values in found.items() if values}
        return Episode(episode.env, taken, episode.score, episode.length, means)

    def _numbers(self, info: dict[str, Any]) -> dict[str, float]:
        try:
            numbers = {key: float(np.asarray(info[key]).item()) for key in self._info_keys if key in info}
        except (TypeError, ValueError):
            found = {key: info.get(key) for key in self._info_keys}
            raise EnvError(f"{self.envs.name}: info_keys must name numbers, but found {found!r:.80}.") from None
        with contextlib.suppress(KeyError, TypeError, ValueError):  # it was not asked for, so it may be anything
            numbers[SUCCESS] = float(np.asarray(info[SUCCESS]).item())
        return numbers

    def _receive(self, result: Step, method: str, step: int) -> None:
        self._inputs, self._masks = self._encode(result.observations, result.masks, method, step)

    def _encode(self, observations: Any, masks: Any, method: str, step: int) -> tuple[Arrays, Any]:
        try:
            return self._encoder(observations), self._codec.masks(masks)
        except SpaceError as error:
            raise self._broken(method, step, str(error)) from None

    def _rewards(self, rewards: Any, step: int) -> np.ndarray:
        try:
            return to_rewards(rewards)
        except SpaceError as error:
            raise self._broken("step", step, str(error)) from None

    def _broken(self, method: str, step: int, cause: str) -> EnvError:
        return EnvError(f"{self.envs.name}: in {method}() at step {step}, the {cause}. Fix the environment.")
