"""A batch on top of a vector environment that the user made, in any autoreset mode."""

from __future__ import annotations

import contextlib
import copy
import math
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from rlkit.envs.batch import Actions, Ends, EnvBatch, Step
from rlkit.envs.infos import ArrayInfos, Infos, ListInfos, as_infos
from rlkit.envs.inspection import autoreset_mode, is_asynchronous_pool, layers
from rlkit.envs.masking import MaskFinder
from rlkit.envs.masks import KEY, METHOD
from rlkit.envs.process import reporting_exits
from rlkit.envs.rows import Values, interleave, is_numeric, map_leaves, take
from rlkit.envs.same_step import OverwriteWatch, copying_final_observations
from rlkit.errors import EnvError

_ALLOW_ALL = 2  # as an entry of a mask: legal for a choice, and free for a bit of a MultiBinary action


class VectorBatch(EnvBatch):
    """A user's vector environment as a batch. The user keeps the environment, so `close` leaves it open.

    Args:
        name: What errors call the environment.
        env: The vector environment.
        seed: The seed of `reset`, or None to leave it unseeded.
        find_masks: Whether to look for masks in the observation and in `action_masks()` too.
    """

    def __init__(self, name: str, env: VectorEnv, seed: int | None, find_masks: bool = False) -> None:
        self.name = name
        self.num_envs = env.num_envs
        self._env = env
        self._seed = seed
        if is_asynchronous_pool(env):  # before any call, since a wrong one aborts the process
            raise self._fewer_rows()
        # SuperSuit keeps Stable-Baselines3's conventions: the spaces are those of one copy, resets are in the same
        # step, and the last observation is the info's `terminal_observation`.
        self._like_sb3 = not hasattr(env, "single_observation_space")
        if self._like_sb3:
            self.observation_space, self.action_space = env.observation_space, env.action_space
            self._mode = AutoresetMode.SAME_STEP
        else:
            self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
            self._mode = autoreset_mode(env)
        self._finder = MaskFinder(env, self.observation_space, self.action_space) if find_masks else None
        self._all_rows = np.arange(self.num_envs)
        self._no_rows = np.zeros(self.num_envs, bool)
        self._resetting = self._no_rows  # the rows that will spend the next step on a reset
        self._changes = contextlib.ExitStack()  # to the user's environment, which `close` undoes
        self._watch: OverwriteWatch | None = None
        if self._mode == AutoresetMode.SAME_STEP and isinstance(env.unwrapped, SyncVectorEnv):
            self._changes.enter_context(copying_final_observations(env.unwrapped))
        elif self._mode == AutoresetMode.SAME_STEP:
            self._watch = OverwriteWatch(name, self.observation_space)

    def reset(self) -> Step:
        self._resetting = self._no_rows
        with reporting_exits(self.name, "reset()"):
            observations, infos = self._env.reset(seed=self._seed)
            with contextlib.suppress(LookupError, TypeError):  # the encoder names a malformed observation
                map_leaves(self._check_rows, self.observation_space, observations)
            masks = self._masks(observations, infos, self._no_rows)
        step = Step(observations, np.zeros(self.num_envs), masks, as_infos(infos))
        if self._watch:
            self._watch.see(step)
        return step

    def step(self, actions: Actions) -> Step:
        with reporting_exits(self.name, "step()"):
            if isinstance(space := self.action_space, spaces.Dict | spaces.Tuple):
                batch: Any = create_empty_array(space, self.num_envs)
                step = self._step(concatenate(space, actions, batch))
            else:
                step = self._step(np.array(actions))  # a copy, which the environment may change
        if self._watch:
            self._watch.see(step)
        return step

    def close(self) -> None:
        self._changes.close()

    def _check_rows(self, leaf: Any) -> None:
        if len(leaf) != self.num_envs:
            raise self._fewer_rows()

    def _fewer_rows(self) -> EnvError:
        return EnvError(
            f"{self.name}: each reset() and step() must give a row for each of its {self.num_envs} environments. "
            "For EnvPool, leave batch_size out, which turns its asynchronous mode off."
        )

    def _step(self, actions: Any) -> Step:
        observations, rewards, terminated, truncated, raw_infos = self._env.step(actions)
        done = np.logical_or(terminated, truncated)
        masks = self._masks(observations, raw_infos, self._no_rows if self._mode == AutoresetMode.SAME_STEP else done)
        if not done.any() and not self._resetting.any():
            return Step(observations, rewards, masks, as_infos(raw_infos))

        valid = ~self._resetting
        is_terminal = np.logical_or(terminated, self._resetting)
        rows = np.flatnonzero(done & valid)
        if self._mode == AutoresetMode.SAME_STEP:
            infos = self._infos_before_reset(raw_infos, done)
            final_observations = self._observations_before_reset(observations, raw_infos, rows, is_terminal)
            final_masks = self._masks_before_reset(final_observations, infos, rows)
        else:
            infos = as_infos(raw_infos)
            final_observations = self._take(observations, rows)
            final_masks = None if masks is None else take(masks, rows)
        ends = Ends(done | self._resetting, is_terminal, valid, *copy.deepcopy((final_observations, final_masks)))

        if self._mode == AutoresetMode.NEXT_STEP:
            self._resetting = done
            if masks is not None:  # their actions are ignored, and an episode may end with no legal one
                masks = _with_free_rows(~done, take(masks, self._all_rows[~done]))
        elif self._mode == AutoresetMode.DISABLED:
            # Copies, since the reset may write into the same arrays.
            rewards, infos = np.array(rewards), as_infos(_copy_entries(raw_infos))
            observations, masks = self._reset_rows(done, observations, masks)
        return Step(observations, rewards, masks, infos, ends)

    def _reset_rows(self, done: np.ndarray, observations: Any, masks: Values | None) -> tuple[Any, Values | None]:
        """Resets the rows that are `done`, and returns the observations and masks with those rows replaced."""

        def replace(old: Values, new: Values) -> Values:
            return interleave(done, take(new, self._all_rows[done]), take(old, self._all_rows[~done]))

        new_observations, infos = self._env.reset(options={"reset_mask": done.copy()})
        new_masks = self._masks(new_observations, infos, self._no_rows)
        if masks is not None and new_masks is not None:
            masks = replace(masks, new_masks)
        return map_leaves(replace, self.observation_space, observations, new_observations), masks

    def _infos_before_reset(self, infos: Any, done: np.ndarray) -> Infos:
        """Returns the infos of a SameStep environment, with those of the last step in the rows that are `done`."""
        if self._like_sb3:
            return as_infos(infos)
        if isinstance(infos, dict):
            return ArrayInfos(infos, restarted=done)
        return ListInfos([info.get("final_info") if is_done else info for info, is_done in zip(infos, done)])

    def _observations_before_reset(self, batch: Any, infos: Any, rows: np.ndarray, is_terminal: np.ndarray) -> Any:
        """Returns the final observations of `rows`, in which a SameStep environment has begun new episodes."""
        key = "terminal_observation" if self._like_sb3 else "final_obs"
        found, given = as_infos(infos).read(key, rows)
        if found.all():
            return given if is_numeric(given) else list(given)
        missing = rows[~found]
        if not is_terminal[missing].all():
            raise EnvError(
                f"{self.name}: step() truncated an episode and reset it, but gave no info['{key}'] to bootstrap from. "
                "Pass a callable that makes one environment, or use gymnasium.make_vec."
            )
        # Nothing is learnt from the observation after a termination, so the next episode's first can stand in.
        stand_ins = self._take(batch, missing)
        if not found.any():
            return stand_ins
        return interleave(found, given, list(iterate(batch_space(self.observation_space, len(missing)), stand_ins)))

    def _masks_before_reset(self, final_observations: Any, infos: Infos, rows: np.ndarray) -> Values | None:
        """Returns the masks of a SameStep environment's final observations. `action_masks()` is past them by now."""
        in_observations = None
        if self._finder and self._finder.entry:
            in_observations = self._finder.entry.read_batch(final_observations)
        if self._like_sb3:  # its info holds the next episode's mask
            return in_observations
        return _masks_in_info(infos, rows, in_observations)

    def _take(self, observations: Any, rows: np.ndarray) -> Any:
        return map_leaves(lambda leaf: take(leaf, rows), self.observation_space, observations)

    def _masks(self, observations: Any, infos: Any, ended: np.ndarray) -> Values | None:
        """Returns the masks of all rows. `ended` marks those that show an episode's final observation."""
        in_info = KEY in infos if isinstance(infos, dict) else any(KEY in info for info in infos)
        if in_info:
            return _masks_in_info(as_infos(infos), self._all_rows)
        if self._finder:
            return self._finder.find_batch(observations, self._call_method, ended)
        return None

    def _call_method(self) -> Any:
        """Calls the vector environment's own `action_masks()`, or else that of each copy."""
        chain = layers(self._env)
        for layer in chain:
            if hasattr(layer, METHOD):
                return getattr(layer, METHOD)()
        return chain[-1].call(METHOD)


def _masks_in_info(infos: Infos, rows: np.ndarray, fallback: Values | None = None) -> Values | None:
    """Returns the mask of each of `rows`. A row whose info has none gets its `fallback`, or allows every action."""
    found, masks = infos.read(KEY, rows)
    if not found.any():
        return fallback
    if fallback is None:
        return _with_free_rows(found, masks)
    return interleave(found, _flat_rows(masks), take(fallback, np.flatnonzero(~found)))


def _with_free_rows(masked: np.ndarray, masks: Values) -> Values:
    """Returns N masks: the given ones in the rows that are `masked`, and in the others one that allows every action."""
    masks, count = _flat_rows(masks), len(masked) - len(masks)
    free = np.full((count, masks.shape[1]), _ALLOW_ALL, np.int8) if is_numeric(masks) else [None] * count
    return interleave(masked, masks, free)


def _flat_rows(masks: Values) -> Values:
    return masks.reshape(len(masks), math.prod(masks.shape[1:])) if is_numeric(masks) else masks


def _copy_entries(infos: Any) -> Any:
    """Copies a vector environment's `info` and its arrays, but not the objects in them."""
    if isinstance(infos, dict):
        return {key: copy.copy(value) for key, value in infos.items()}
    return [dict(info) for info in infos]
