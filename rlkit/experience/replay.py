"""Experience replay: the experience source of off-policy agents."""

from __future__ import annotations

import dataclasses
import math
from collections import deque
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from rlkit.config.schedules import Schedule, resets_by
from rlkit.envs.batch import derive_seed
from rlkit.errors import SettingError
from rlkit.experience.buffer import ReplayBuffer
from rlkit.experience.hindsight.relabelling import Hindsight
from rlkit.experience.prioritized import PrioritizedBuffer
from rlkit.experience.ram import check_fits
from rlkit.experience.rollout import Fields, Rollout, map_fields
from rlkit.experience.sampling import NStep, TransitionLayout, Windows, add_noise, add_shifts
from rlkit.experience.sequences import SequenceLayout
from rlkit.experience.settings import GoalStrategy
from rlkit.experience.source import Burst, Context, Experience
from rlkit.spaces.goals import Goals

MOST_IN_A_BURST = 2**25  # transitions


class Replay(Experience):
    """Replay stores transitions in a buffer, and gives batches of `Transitions` that are drawn from it.

    Args:
        size: The capacity of the buffer, in transitions.
        batch_size: The transitions in a batch.
        warmup: The steps before the first update.
        update_every: The environment steps between bursts of updates.
        updates: The gradient updates in a burst. The replay ratio is `updates / update_every`.
        n_step: The n of n-step returns.
        random_shift: The most pixels by which each image is moved, as in DrQ (Kostrikov et al., 2021).
        priority_alpha: If given, this is prioritized replay (Schaul et al., 2016), with this exponent of the TD error.
        priority_beta: The exponent of prioritized replay's importance weights.
        sequence_length: If given, a batch is whole sequences of so many steps, for a recurrent network.
        burn_in: The steps before each sequence that only bring the stored recurrent state up to date.
        her_goals: If given, this is hindsight replay, with this choice of the new goal.
        her_fraction: The fraction of each batch that hindsight replay relabels.
        her_optional: Whether to go on without hindsight if real rewards show that it cannot be right.
        n_step_schedule: A schedule in place of `n_step`.
        gamma_schedule: A schedule in place of the agent's γ.
        schedule_period: The steps after which those two schedules start again.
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
        her_goals: GoalStrategy | None = None,
        her_fraction: float = 0.8,
        her_optional: bool = False,
        n_step_schedule: Schedule | None = None,
        gamma_schedule: Schedule | None = None,
        schedule_period: int | None = None,
    ) -> None:
        self.size, self.batch_size, self.n_step, self.random_shift = size, batch_size, n_step, random_shift
        self.warmup, self.update_every, self.updates = warmup, update_every, updates
        self.priority_alpha, self.priority_beta = priority_alpha, Schedule.parse(priority_beta)
        self.sequence_length = sequence_length
        self.her_goals, self.her_fraction, self.her_optional = her_goals, her_fraction, her_optional
        self.n_step_schedule, self.gamma_schedule = n_step_schedule, gamma_schedule
        self.schedule_period = schedule_period
        self.layout: TransitionLayout | SequenceLayout = TransitionLayout()
        if sequence_length:
            most_n_step = round(max(n_step_schedule.extremes)) if n_step_schedule else n_step
            self.layout = SequenceLayout(sequence_length, burn_in, most_n_step)
        self._hindsight: Hindsight | None = None
        self._schedule_step = 0  # what the two schedules go by, in the burst being drawn
        self._row_bytes = 0  # as last estimated
        self._bursts_per_rollout = 1  # where one rollout makes several bursts due, they run as one
        self._credit = 0  # the steps that have not yet made a burst due
        self._due: deque[int] = deque()  # the step at which each waiting burst fell due

    @classmethod
    def from_settings(cls, settings: Any) -> Self:
        """Returns the replay that an agent's `settings` describe, which must extend `OffPolicySettings`."""
        return cls(
            settings.replay_size,
            settings.batch_size,
            warmup=settings.warmup,
            update_every=settings.update_every,
            updates=settings.updates,
            n_step=settings.n_step,
            random_shift=settings.random_shift,
            priority_alpha=settings.priority_alpha if settings.prioritized else None,
            priority_beta=settings.priority_beta,
            sequence_length=settings.sequence_length if settings.memory == "gru" else None,
            burn_in=settings.burn_in,
            her_goals=settings.her_goals if settings.her else None,
            her_fraction=settings.her_fraction,
            her_optional=settings.her_optional,
            n_step_schedule=settings.n_step_schedule,
            gamma_schedule=settings.gamma_schedule,
            schedule_period=settings.reset_every,
        )

    def attach(self, context: Context) -> None:
        super().attach(context)
        is_recurrent = "state" in context.spec
        if is_recurrent and not self.sequence_length:
            raise SettingError("Replay of single transitions takes no gru layer. Set memory to gru too.")
        if self.sequence_length and not is_recurrent:
            raise SettingError("memory needs a gru layer in the network that acts. Build it with self.torso().")
        if self.random_shift and not any(spec.is_image for spec in context.spec.values()):
            raise SettingError("random_shift moves images, and no observation is read as one. Leave it out.")
        context.check_split(
            "batch_size / sequence_length" if is_recurrent else "batch_size", self._windows_in_a_batch()
        )
        self.rng = np.random.default_rng(derive_seed(context.seed))
        if self.gamma_schedule:
            context.normalizer.rewards.value_range.gamma = max(self.gamma_schedule.extremes)
        if self.her_goals:
            self._hindsight = self._make_hindsight(self.her_goals)
            self.tapped_info = self._hindsight.tapped_info

    def start(self, num_envs: int, workers: int, frames: int) -> int:
        length = math.ceil(self.update_every / num_envs)
        bursts_per_rollout = length * num_envs // self.update_every
        if (drawn := self.updates * bursts_per_rollout * self.batch_size) > MOST_IN_A_BURST:
            raise SettingError(
                f"A burst would hold {drawn:,} transitions, and may hold {MOST_IN_A_BURST:,}. "
                "Lower updates or batch_size, or raise update_every to num_envs."
            )
        if self.buffer is None:
            self._check_ram(self._make_buffer(1, frames).row_bytes)
            self.buffer = self._make_buffer(self.size, frames)
        self._credit, self._due = self._steps_owed(), deque()
        self._bursts_per_rollout = bursts_per_rollout
        return length

    def add(self, rollout: Rollout, step: int) -> None:
        assert self.buffer is not None
        self._check_ram(self.buffer.projected_row_bytes(rollout))
        self.buffer.add(rollout)
        # Counted in the buffer, so that one that was not saved refills before learning goes on.
        self._credit += max(0, min(rollout.steps, self.buffer.total - self.warmup))
        self._fall_due(step)

    def bursts(self, step: int) -> Iterator[Burst]:
        self._fall_due(step)
        while self._due:
            due = self._due.popleft()
            yield dataclasses.replace(self.burst(self.updates * self._bursts_per_rollout, step), step=due)

    def burst(self, count: int, step: int) -> Burst:
        """Returns `count` batches, whether or not any is due. `step` is the global step, which schedules go by."""
        assert self.buffer is not None
        period = self.schedule_period
        self._schedule_step = step - period * resets_by(step, period, self.context.timeline) if period else step
        drawn = self.buffer.draw(self.rng, count * self._windows_in_a_batch())
        fields = map_fields(lambda x: x.reshape(count, -1, *x.shape[1:]), self.sample(drawn))
        drawn = drawn.reshape(count, -1)
        indices = fields.pop("indices", drawn)
        if not isinstance(self.buffer, PrioritizedBuffer):
            return Burst(count, fields, step=step)
        importance = self.buffer.weights(drawn, self.priority_beta(step)).repeat(self.layout.rows, 1)
        fields["weight"] = importance * fields.get("weight", 1)
        return Burst(count, fields, step=step, indices=indices)

    def sample(self, indices: np.ndarray) -> Fields:
        """Returns the fields of `Transitions`. Override this to relabel them, or to add arrays under `extras`.

        Args:
            indices: The numbers [M] of the drawn transitions. Each gives a row, or with memory a sequence of rows.
        """
        assert self.buffer is not None
        context, rng, n_step = self.context, self.rng, self._n_step_now()
        windows = Windows(self.buffer, indices, *self.layout.extent(n_step.n))
        if self._hindsight:
            windows = self._hindsight(windows, rng)
        fields = self.layout(windows, n_step, rng)
        if self.her_goals:
            context.normalizer.rewards.make_room(fields["reward"], fields["discount"])
        fields["reward"] = context.normalizer.scale(fields["reward"])
        if context.draws:
            fields = add_noise(fields, context.draws, context.action_width, rng)
        if self.random_shift:
            fields = add_shifts(fields, self.layout.shifted, len(indices), self.random_shift, rng)
        return fields

    def feedback(self, indices: np.ndarray, errors: np.ndarray) -> None:
        if isinstance(self.buffer, PrioritizedBuffer):
            self.buffer.reprioritize(indices.ravel(), errors.ravel())

    def get_state(self) -> dict[str, Any]:
        state = {"rng": self.rng.bit_generator.state, "credit": self._steps_owed()}
        return state | ({"hindsight": self._hindsight.get_state()} if self._hindsight else {})

    def set_state(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]
        self._credit = min(state["credit"], self.buffer.total) if self.buffer else 0
        self._due = deque()
        if self._hindsight and "hindsight" in state:  # her may have been turned on since
            self._hindsight.set_state(state["hindsight"])

    def _n_step_now(self) -> NStep:
        n, gamma = self.n_step, self.context.gamma
        if self.n_step_schedule:
            n = max(round(self.n_step_schedule(self._schedule_step)), 1)
        if self.gamma_schedule:
            gamma = self.gamma_schedule(self._schedule_step)
        return NStep(n, gamma, self.context.normalizer.clip)

    def _check_ram(self, row_bytes: int) -> None:
        """Shows the estimate, and again if the data raise it by more than a tenth."""
        if row_bytes > 1.1 * self._row_bytes:
            held = len(self.buffer or ()) * row_bytes
            self.context.notify(check_fits(self.size, row_bytes, held))
            self._row_bytes = row_bytes

    def _windows_in_a_batch(self) -> int:
        return max(self.batch_size // self.layout.rows, 1)

    def _steps_owed(self) -> int:
        return self._credit + len(self._due) * self.update_every * self._bursts_per_rollout

    def _fall_due(self, step: int) -> None:
        count, self._credit = divmod(self._credit, self.update_every * self._bursts_per_rollout)
        self._due.extend([step] * count)

    def _make_buffer(self, capacity: int, frames: int) -> ReplayBuffer:
        if self.priority_alpha is None:
            return ReplayBuffer(capacity, self.context.spec, frames)
        return PrioritizedBuffer(capacity, self.context.spec, frames, self.priority_alpha)

    def _make_hindsight(self, strategy: GoalStrategy) -> Hindsight:
        context = self.context
        if context.goal_env is None:
            raise SettingError("her needs the environment's compute_reward. Pass the environment as goal_env.")
        goals = Goals(context.model.encoder, context.model.spec.observation_space)
        if columns := goals.columns.get("vector"):  # an achieved goal is read as a desired one, so both need one scale
            context.normalizer.observations.pool(columns.achieved, columns.desired)
        return Hindsight(goals, context.goal_env, strategy, self.her_fraction, self.her_optional, context.notify)
