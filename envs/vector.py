"""A batch on top of a vector environment in any autoreset mode."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from rlkit.envs.batch import Actions, Ends, EnvBatch, Step, derive_seed
from rlkit.envs.infos import ArrayInfos, Infos, ListInfos, as_infos
from rlkit.envs.inspection import autoreset_mode, can_reset_rows, is_asynchronous_pool, layers
from rlkit.envs.masking import MaskFinder
from rlkit.envs.masks import KEY, METHOD
from rlkit.envs.process import SILENT_ENDINGS, report_exit, reporting_exits
from rlkit.envs.rows import Values, as_batch, interleave, is_numeric, map_leaves, take, take_copies
from rlkit.envs.same_step import OverwriteWatch, copying_final_observations
from rlkit.errors import EnvError

_ALLOW_ALL = 2  # as an entry of a mask: legal for a choice, and free for a bit of a MultiBinary action


class VectorBatch(EnvBatch):
    """A vector environment as a batch.

    Args:
        name: What errors call the environment.
        env: The vector environment.
        seed: The seed of `reset`, or None to leave it unseeded.
        find_masks: Whether to look for masks in the observation and in `action_masks()` too.
        cleanup: Is called by `close`, which otherwise leaves the environment open.

    Attributes:
        can_reset_rows: Whether `reset_rows` works.
    """

    takes_nested_arrays = True

    def __init__(
        self,
        name: str,
        env: VectorEnv,
        seed: int | None,
        find_masks: bool = False,
        cleanup: Callable[[], object] | None = None,
    ) -> None:
        self.name = name
        self.num_envs = env.num_envs
        self._env = env
        self._seed = seed
        self._resets = 0  # by `reset_all_rows`
        if is_asynchronous_pool(env):  # before any call, since a wrong one aborts the process
            raise fewer_rows(name, self.num_envs)
        # SuperSuit keeps Stable-Baselines3's conventions: the spaces are those of one copy, resets are in the same
        # step, and the last observation is the info's `terminal_observation`.
        self._like_sb3 = not hasattr(env, "single_observation_space")
        if self._like_sb3:
            self.observation_space, self.action_space = env.observation_space, env.action_space
            self._mode = AutoresetMode.SAME_STEP
        else:
            self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
            self._mode = autoreset_mode(env)
        self.can_reset_rows = not self._like_sb3 and can_reset_rows(env)
        self.skips_steps = self._mode == AutoresetMode.NEXT_STEP
        self._finder = MaskFinder(env, self.observation_space, self.action_space) if find_masks else None
        self._all_rows = np.arange(self.num_envs)
        self._no_rows = np.zeros(self.num_envs, bool)
        self._resetting = self._no_rows  # the rows that will spend the next step on a reset
        self._changes = contextlib.ExitStack()  # to the user's environment, which `close` undoes
        if cleanup is not None:
            self._changes.callback(cleanup)
        self._watch: OverwriteWatch | None = None
        if self._mode == AutoresetMode.SAME_STEP and isinstance(env.unwrapped, SyncVectorEnv):
            self._changes.enter_context(copying_final_observations(env.unwrapped))
        elif self._mode == AutoresetMode.SAME_STEP:
            self._watch = OverwriteWatch(name, self.observation_space)

    def reset(self) -> Step:
        return self.reset_with(self._seed)

    def reset_with(self, seed: int | None, options: dict[str, Any] | None = None) -> Step:
        """Starts a new episode in every row, with these arguments for the environment's `reset`."""
        self._resetting = self._no_rows
        with reporting_exits(self.name, "reset()"):
            observations, infos = self._env.reset(seed=seed, options=options) if options else self._env.reset(seed=seed)
            with contextlib.suppress(LookupError, TypeError):  # the encoder names a malformed observation
                map_leaves(self._check_rows, self.observation_space, observations)
            masks = self._masks(observations, infos, self._no_rows)
        step = Step(observations, np.zeros(self.num_envs), masks, as_infos(infos))
        if self._watch:
            self._watch.see(step)
        return step

    def step(self, actions: Actions) -> Step:
        if not isinstance(self.action_space, spaces.Dict | spaces.Tuple):
            actions = np.array(actions)  # a copy, which the environment may change
        elif isinstance(actions, list):
            actions = as_batch(self.action_space, actions)
        else:
            actions = map_leaves(np.array, self.action_space, actions)
        try:
            step = self._step(actions)
        except SILENT_ENDINGS as error:
            report_exit(error, self.name, "step()")
            raise
        if self._watch:
            self._watch.see(step)
        return step

    def reset_rows(self, step: Step, rows: np.ndarray) -> Step:
        """Starts new episodes in `rows` [N] bool, and returns the last `step` with their observations and masks."""
        chosen, others = self._all_rows[rows], self._all_rows[~rows]
        # Copies, since the reset may write into the same arrays.
        rewards, infos = np.array(step.rewards), step.infos.copy()
        kept_observations = self._take(step.observations, others)
        kept_masks = None if step.masks is None else take_copies(step.masks, others)

        def replace(kept: Values, new: Values) -> Values:
            return interleave(rows, take(new, chosen), kept)

        self._resetting = self._resetting & ~rows
        with reporting_exits(self.name, "reset()"):
            observations, new_infos = self._env.reset(options={"reset_mask": rows.copy()})
            masks = self._masks(observations, new_infos, ~rows)
        if kept_masks is not None:
            masks = _with_free_rows(~rows, kept_masks) if masks is None else replace(kept_masks, masks)
        observations = map_leaves(replace, self.observation_space, kept_observations, observations)
        return Step(observations, rewards, masks, infos, step.ends)

    def reset_all_rows(self, step: Step) -> Step:
        """Does what `reset_rows` does for every row, which any environment can. Each such reset has its own seed."""
        rewards, infos = np.array(step.rewards), step.infos.copy()
        self._resets += 1
        first = self.reset_with(None if self._seed is None else derive_seed(self._seed, self._resets))
        return Step(first.observations, rewards, first.masks, infos, step.ends)

    def close(self) -> None:
        self._changes.close()

    def _check_rows(self, leaf: Any) -> None:
        if len(leaf) != self.num_envs:
            raise fewer_rows(self.name, self.num_envs)

    def _step(self, actions: Any) -> Step:
        observations, rewards, terminated, truncated, raw_infos = self._env.step(actions)
        done = np.logical_or(terminated, truncated)
        masks = self._masks(observations, raw_infos, self._no_rows if self._mode == AutoresetMode.SAME_STEP else done)
        is_last = done | self._resetting
        if not np.count_nonzero(is_last):
            return Step(observations, rewards, masks, as_infos(raw_infos))

        valid = ~self._resetting
        is_terminal = np.logical_or(terminated, self._resetting)
        rows = (done & valid).nonzero()[0]
        if self._mode == AutoresetMode.SAME_STEP:
            infos = self._infos_before_reset(raw_infos, done)
            final_observations = self._observations_before_reset(observations, raw_infos, rows, is_terminal)
            final_masks = copy.deepcopy(self._masks_before_reset(final_observations, infos, rows))
        else:
            infos = as_infos(raw_infos)
            final_observations = self._take(observations, rows)
            final_masks = None if masks is None else take_copies(masks, rows)
        ends = Ends(is_last, is_terminal, valid, final_observations, final_masks)

        if self._mode == AutoresetMode.NEXT_STEP:
            self._resetting = done
            if masks is not None:  # their actions are ignored, and an episode may end with no legal one
                masks = _with_free_rows(~done, take(masks, self._all_rows[~done]))
        step = Step(observations, rewards, masks, infos, ends)
        return self.reset_rows(step, done) if self._mode == AutoresetMode.DISABLED else step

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
        if isinstance(infos, dict) and isinstance(infos.get(key), dict):
            return self._take(infos[key], rows)
        found, given = as_infos(infos).read(key, rows)
        given = given if is_numeric(given) else copy.deepcopy(list(given))
        if found.all():
            return given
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
        return map_leaves(lambda leaf: take_copies(leaf, rows), self.observation_space, observations)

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


def fewer_rows(name: str, num_envs: int) -> EnvError:
    """Returns the error for a vector environment whose calls give only some of its copies."""
    return EnvError(
        f"{name}: each reset() and step() must give a row for each of its {num_envs} environments. "
        "For EnvPool, leave batch_size out, which turns its asynchronous mode off."
    )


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
