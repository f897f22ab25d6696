"""Time limits and action repeat for all rows of a vector environment at once.

Both would like to reset single rows, which many simulators cannot do. Each class says what it does then.
"""

from __future__ import annotations

import numpy as np

from rlkit.envs.batch import Actions, BatchWrapper, Ends, Step
from rlkit.envs.infos import ArrayInfos, MergedInfos
from rlkit.envs.rewards import TASK_RETURN
from rlkit.envs.vector import VectorBatch
from rlkit.envs.vector_ends import absences, first_ends, truncations
from rlkit.errors import EnvError


class LimitedBatch(BatchWrapper):
    """A batch whose episodes are truncated after `limit` steps.

    Where single rows cannot be reset, a truncated row waits for the simulator to end its episode, and its steps are not
    valid meanwhile. Once half of the rows wait, the others finish their episodes and wait too, and then all are reset.
    So every episode starts from a reset and is played to its end.
    """

    def __init__(self, batch: VectorBatch, limit: int) -> None:
        super().__init__(batch)
        self.can_reset_rows = batch.can_reset_rows
        self.skips_steps = batch.skips_steps or not batch.can_reset_rows
        self._vector, self._limit = batch, limit
        self._lengths = np.zeros(self.num_envs, np.int64)
        self._waiting = np.zeros(self.num_envs, bool)

    def reset(self) -> Step:
        self._start_counting()
        return self._vector.reset()

    def step(self, actions: Actions) -> Step:
        step = self._vector.step(actions)
        self._lengths += 1
        restarted = np.zeros(self.num_envs, bool) if step.ends is None else step.ends.is_last
        self._lengths[restarted | self._waiting] = 0
        late, waiting = self._lengths >= self._limit, np.count_nonzero(self._waiting)
        if not waiting and not late.any():
            return step

        space = self.observation_space
        ends = first_ends(space, step.ends, truncations(space, step, late))
        step = step._replace(ends=first_ends(space, absences(self._waiting), ends))
        if self.can_reset_rows:
            return self.reset_rows(step, late)
        if 2 * waiting >= self.num_envs:
            self._waiting = self._waiting | restarted | late
        else:
            self._waiting = (self._waiting & ~restarted) | late
        if not self._waiting.all():
            return step
        self._start_counting()
        return self._vector.reset_all_rows(step)

    def reset_rows(self, step: Step, rows: np.ndarray) -> Step:
        """Does what `VectorBatch.reset_rows` does."""
        self._lengths[rows] = 0
        return self._vector.reset_rows(step, rows)

    def _start_counting(self) -> None:
        self._lengths[:] = 0
        self._waiting = np.zeros(self.num_envs, bool)


class RepeatedBatch(BatchWrapper):
    """A batch that takes each action `count` times, and sums each row's rewards until its episode ends.

    A row whose episode ends sooner is carried along into its next one, and is reset again afterwards. Where single rows
    cannot be reset, that episode goes on. Its first steps are then in no transition, but count towards its return.
    """

    def __init__(self, batch: VectorBatch | LimitedBatch, count: int) -> None:
        super().__init__(batch)
        self._vector, self._count = batch, count
        self._returns = np.zeros(self.num_envs)  # of the simulator's episodes that are under way

    def reset(self) -> Step:
        self._returns[:] = 0
        return self._vector.reset()

    def step(self, actions: Actions) -> Step:
        total, returns = np.zeros(self.num_envs), np.zeros(self.num_envs)
        running = np.ones(self.num_envs, bool)
        ends: Ends | None = None
        last_infos = []
        for _ in range(self._count):
            step = self._vector.step(actions)
            rewards = self._numbers(step)
            np.add(total, rewards, out=total, where=running)
            self._returns += rewards
            if step.ends is None:
                continue
            ended = step.ends.is_last & running
            ends = first_ends(self.observation_space, ends, step.ends)
            last_infos.append((ended, step.infos.copy()))
            returns[ended] = self._returns[ended]
            self._returns[step.ends.is_last] = 0
            running &= ~ended
            if not running.any():
                break
        if ends is None:
            return step._replace(rewards=total)
        if self._vector.can_reset_rows:
            step = self._vector.reset_rows(step, ends.is_last)
            self._returns[ends.is_last] = 0
        infos = MergedInfos([*last_infos, (running, step.infos)], ArrayInfos({TASK_RETURN: returns}))
        return Step(step.observations, total, step.masks, infos, ends)

    def _numbers(self, step: Step) -> np.ndarray:
        try:
            return np.asarray(step.rewards, np.float64).reshape(self.num_envs)
        except (TypeError, ValueError):
            raise EnvError(
                f"{self.name}: step() must give one reward for each of its {self.num_envs} environments, but gave "
                f"{step.rewards!r:.80}. Fix the environment."
            ) from None
