"""Experience replay: the experience source of off-policy agents."""

from __future__ import annotations

import dataclasses
import math
from collections import deque
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from rlkit.config.schedules import Schedule
from rlkit.config.shadowing import builtin
from rlkit.envs.batch import derive_seed
from rlkit.errors import SettingError
from rlkit.experience.buffer import ReplayBuffer
from rlkit.experience.hindsight import HindsightReader, Strategy
from rlkit.experience.memory import check_fits
from rlkit.experience.prioritized import PrioritizedBuffer
from rlkit.experience.reading import Reader
from rlkit.experience.rollout import Rollout
from rlkit.experience.sequences import SequenceReader
from rlkit.experience.source import Burst, Context, Experience, Fields

MOST_IN_A_BURST = 2**25  # transitions


class Replay(Experience):
    """A replay buffer of `size` transitions, sampled in batches of `batch_size` with `n_step` returns.

    After `warmup` steps, a burst of `updates` gradient updates is due every `update_every` steps, so the replay
    ratio is `updates / update_every`. With `priority_alpha`, it is prioritized replay (Schaul et al., 2016), and
    `priority_beta` is the exponent of the importance weights. `random_shift` moves each image by up to so many
    pixels, as in DrQ (Kostrikov et al., 2021).

    With `sequence_length`, a batch is whole sequences for a recurrent network, each after a `burn_in`. With
    `her_goals`, it is hindsight replay, which relabels `her_fraction` of the goals. `n_step_schedule` and
    `gamma_schedule` take the place of `n_step` and the agent's γ, and start again every `schedule_period` steps.
    """

    def __init__(
        self,
        size: int,
        batch_size: int,
        *,
        warmup: int = 0,
        update_every: int = 1,
        updates: int = 1,
        n_step: int = 1,
        random_shift: int = 0,
        priority_alpha: float | None = None,
        priority_beta: Schedule | float = 1.0,
        sequence_length: int | None = None,
        burn_in: int = 0,
        her_goals: Strategy | None = None,
        her_fraction: float = 0.8,
        n_step_schedule: Schedule | None = None,
        gamma_schedule: Schedule | None = None,
        schedule_period: int | None = None,
    ) -> None:
        if sequence_length and her_goals:
            raise SettingError("her cannot go with memory, whose state depends on the real goal. Turn one of them off.")
        self.sequence_length, self.burn_in = sequence_length, burn_in
        self.her_goals, self.her_fraction = her_goals, her_fraction
        self.n_step_schedule, self.gamma_schedule, self.schedule_period = (
            n_step_schedule,
            gamma_schedule,
            schedule_period,
        )
        self._step = 0  # that of the burst being drawn
        self.size, self.batch_size, self.warmup, self.n_step = size, batch_size, warmup, n_step
        self.update_every, self.updates, self.random_shift = update_every, updates, random_shift
        self.priority_alpha, self.priority_beta = priority_alpha, Schedule.parse(priority_beta)
        self._row_bytes = 0  # as last estimated
        self._merged = 1  # the bursts that one rollout pays for, which run as one
        self._credit = 0  # steps that no burst has been made due for yet
        self._due: deque[int] = deque()  # the step at which each waiting burst fell due

    @classmethod
    def from_settings(cls, settings: Any) -> Self:
        """The replay that `OffPolicySettings` describe."""
        s = builtin(settings)
        pace = {"warmup": s.warmup, "update_every": s.update_every, "updates": s.updates}
        priorities = {"priority_alpha": s.priority_alpha, "priority_beta": s.priority_beta} if s.prioritized else {}
        more: dict[str, Any] = {}  # only what is on, since a subclass's constructor may not take the others
        more |= {"sequence_length": s.sequence_length, "burn_in": s.burn_in} if s.memory == "gru" else {}
        more |= {"her_goals": s.her_goals, "her_fraction": s.her_fraction} if s.her else {}
        if s.n_step_schedule or s.gamma_schedule:
            more |= {"n_step_schedule": s.n_step_schedule, "gamma_schedule": s.gamma_schedule}
            more |= {"schedule_period": s.reset_every}
        return cls(
            s.replay_size, s.batch_size, n_step=s.n_step, random_shift=s.random_shift, **pace, **priorities, **more
        )

    @property
    def batch_multiple(self) -> int:
        """The rows that each draw gives. A batch is rounded down to a multiple of it, and has at least so many."""
        return self.sequence_length or 1

    def attach(self, context: Context) -> None:
        super().attach(context)
        if context.policy._spec.network.state_size and not self.sequence_length:
            raise SettingError("Replay of single transitions takes no gru layer. Set memory to gru too.")
        if self.random_shift and not any(spec.is_image for spec in context.inputs.values()):
            raise SettingError("random_shift moves images, and no observation is read as one. Leave it out.")
        context.check_split("batch_size" + " / sequence_length" * bool(self.sequence_length), self._draws())
        self.rng = rng = np.random.default_rng(derive_seed(context.seed))
        self._reader = Reader(context, rng)
        if self.sequence_length:
            reach = round(max(self.n_step_schedule.extremes)) if self.n_step_schedule else self.n_step
            self._reader = SequenceReader(context, rng, self.sequence_length, self.burn_in, reach)
        elif self.her_goals:
            self._reader = HindsightReader(context, rng, self.her_goals, self.her_fraction)

    def start(self, num_envs: int, workers: int, frames: int) -> int:
        length = math.ceil(self.update_every / num_envs)
        if (drawn := self.updates * (length * num_envs // self.update_every) * self.batch_size) > MOST_IN_A_BURST:
            raise SettingError(
                f"A burst would hold {drawn:,} transitions, and may hold {MOST_IN_A_BURST:,}. "
                "Lower updates or batch_size, or raise update_every to num_envs."
            )
        if self.buffer is None:
            self._check_memory(self._make_buffer(1, frames).row_bytes)
            self.buffer = self._make_buffer(self.size, frames)
        self._credit, self._due = self._steps_owed(), deque()
        self._merged = length * num_envs // self.update_every
        return length

    def add(self, rollout: Rollout, step: int) -> None:
        assert self.buffer is not None
        self._check_memory(self.buffer.projected_row_bytes(rollout.masks))
        self.buffer.add(rollout, *self._reader.stored(rollout))
        # Counted in the buffer, so that one that was not saved refills before learning goes on.
        self._credit += max(0, min(rollout.steps, self.buffer.total - self.warmup))
        self._fall_due(step)

    def bursts(self, step: int) -> Iterator[Burst]:
        self._fall_due(step)
        while self._due:
            due = self._due.popleft()
            yield dataclasses.replace(self.burst(self.updates * self._merged, step), step=due)

    def burst(self, count: int, step: int) -> Burst:
        """`count` batches, whether or not any is due. `step` is what the schedules go by."""
        assert self.buffer is not None
        self._step = step % self.schedule_period if self.schedule_period else step
        drawn = self.buffer.draw(self.rng, count * self._draws()).reshape(count, -1)
        fields = _in_rows(self.sample(drawn.ravel()), count)
        indices = fields.pop("indices", drawn)
        if isinstance(self.buffer, PrioritizedBuffer):
            weights = self.buffer.weights(drawn, self.priority_beta(step)).repeat(self.batch_multiple, 1)
            fields["weight"] = weights * fields["weight"] if self.sequence_length else weights
        return Burst(count, fields, step=step, indices=None if self.priority_alpha is None else indices)

    def sample(self, indices: np.ndarray) -> Fields:
        """The fields of `Transitions` for the transitions `indices` [M]: M rows, or M sequences of them."""
        context = self.context
        assert self.buffer is not None
        n_step = max(round(self.n_step_schedule(self._step)), 1) if self.n_step_schedule else self.n_step
        gamma = self.gamma_schedule(self._step) if self.gamma_schedule else context.gamma
        fields = self._reader.read(self.buffer, indices, n_step, gamma)
        fields["reward"] = context.normalizer.scale(fields["reward"])
        if context.draws:
            shape = (len(fields["reward"]), context.draws, context.action_width)
            fields["noise"] = self.rng.standard_normal(shape, np.float32)
        if reach := self.random_shift:
            drawn = self.rng.integers(-reach, reach + 1, (2, len(indices), 2), np.int32)
            fields["shifts"] = dict(zip(("history",) if self.sequence_length else ("obs", "next_obs"), drawn))
        return fields

    def feedback(self, indices: np.ndarray, errors: np.ndarray) -> None:
        if isinstance(self.buffer, PrioritizedBuffer):
            self.buffer.reprioritize(indices.ravel(), errors.ravel())

    def get_state(self) -> dict[str, Any]:
        return {"rng": self.rng.bit_generator.state, "credit": self._steps_owed()}

    def set_state(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]
        self._credit, self._due = min(state["credit"], self.buffer.total) if self.buffer else 0, deque()

    def _check_memory(self, row_bytes: int) -> None:
        """Shows the estimate, and again if the data raise it by more than a tenth."""
        if row_bytes > 1.1 * self._row_bytes:
            held = len(self.buffer or ()) * row_bytes
            self.context.notify(check_fits(self.size, row_bytes, held))
            self._row_bytes = row_bytes

    def _draws(self) -> int:
        return max(self.batch_size // self.batch_multiple, 1)

    def _steps_owed(self) -> int:
        return self._credit + len(self._due) * self.update_every * self._merged

    def _fall_due(self, step: int) -> None:
        count, self._credit = divmod(self._credit, self.update_every * self._merged)
        self._due.extend([step] * count)

    def _make_buffer(self, capacity: int, frames: int) -> ReplayBuffer:
        inputs, action = self.context.inputs, self.context.action
        if self.priority_alpha is None:
            buffer = ReplayBuffer(capacity, inputs, action, frames)
        else:
            buffer = PrioritizedBuffer(capacity, inputs, action, frames, self.priority_alpha)
        buffer.add_columns(self._reader.columns)
        return buffer


def _in_rows(fields: Fields, count: int) -> Fields:
    """Splits the leading axis of each array into `count` batches."""
    return {
        name: _in_rows(x, count) if isinstance(x, dict) else x.reshape(count, -1, *x.shape[1:])
        for name, x in fields.items()
    }
