"""What a run's checkpoint holds, and how a resume takes it back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlkit.agent.trainer import Trainer
from rlkit.checkpoints import Checkpoint, Checkpoints
from rlkit.config.timeline import UNPLANNED, Timeline
from rlkit.errors import SettingError, TrainingError
from rlkit.migrations.checkpoint import RunFacts
from rlkit.training.setup import Setup

State = dict[str, Any]
_TASKS = ("evaluated", "logged", "saved", "snapshot")


@dataclass
class RunState:
    """This is the state of a run besides its agent. A new run starts from the defaults."""

    workers: State | None = None
    logger: State | None = None
    # The global step at which each periodic task last ran.
    done: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_TASKS, 0))
    met_stop_at: bool = False  # whether an evaluation has
    last_step: int = 0  # at which the run was to end
    owed_hooks: list[int] = field(default_factory=list)  # the positions of those that a stop kept from running

    @property
    def seconds(self) -> float:
        """The time that the run has taken."""
        return self.logger["seconds"] if self.logger else 0.0

    def begin_stage(self, new_env: bool) -> None:
        """Forgets that `stop_at` was met, and for a `new_env` the episodes that were under way too."""
        self.met_stop_at = False
        if new_env and self.workers:
            self.workers["worker"] = None

    def is_finished(self, last_step: int) -> bool:
        """Says whether a run that is to end at `last_step` has nothing left to do."""
        is_at_the_end = self.done["logged"] >= last_step and not self.owed_hooks
        return is_at_the_end or (self.met_stop_at and last_step == self.last_step)


def check_finite(trainer: Trainer) -> None:
    """Refuses weights that nothing can be learnt from, so that they never take the place of good ones."""
    for path, variable in trainer.scoped.variables.items():
        if variable.trainable and not np.isfinite(variable.numpy()).all():
            raise TrainingError(
                f"{path} is not finite at step {trainer.global_step:,}, so the last checkpoint stays as it is. "
                "Lower lr, or check what your hooks assign."
            )


def save(checkpoints: Checkpoints, setup: Setup, trainer: Trainer, state: RunState, spare: int = 0) -> None:
    """Writes a checkpoint of the agent and the rest of the run's `state`. `spare` is as for `Checkpoints.save`."""
    check_finite(trainer)
    replay = trainer.source.buffer if setup.run.save_replay else None
    stored = {
        "agent": trainer.get_state(),
        "replay": None if replay is None else replay.get_state(),
        "replay_size": None if replay is None else replay.capacity,
        "dataset": setup.dataset and setup.dataset.fingerprint,
        "pool": state.workers,
        "logger": state.logger,
        "done": state.done,
        "reached": state.met_stop_at,
        "budget": state.last_step,
        "owed_hooks": state.owed_hooks,
        "timeline": setup.timeline and setup.timeline.plain(),
    }
    checkpoints.save(trainer.global_step, stored, replay, spare)


def restore(checkpoint: Checkpoint, setup: Setup, trainer: Trainer, first_config: Mapping[str, Any]) -> RunState:
    """Restores the agent from a checkpoint, and returns the rest. `first_config` is that in the run's `run.json`."""
    shapes = {name: tuple(variable.shape) for name, variable in trainer.learner.state_variables().items()}
    stored = checkpoint.state(RunFacts(first_config, shapes))
    if stored["dataset"] != (setup.dataset and setup.dataset.fingerprint):
        raise SettingError(
            f"The dataset, {setup.run.dataset}, is not the one that this run has learnt from. Put that back, or "
            "name its new place in config.toml. To learn from another, start a new run with init_from."
        )
    replay = trainer.source.buffer
    if replay is not None and checkpoint.chunks:
        if stored["replay_size"] != replay.capacity:
            raise ValueError(f"its replay_size is {stored['replay_size']}")
        replay.set_state(stored["replay"])
        checkpoint.restore_rows(replay)
    trainer.set_state(stored["agent"])
    if setup.timeline and stored["timeline"] and not setup.run.timeline:
        _restore_timeline(setup.timeline, Timeline.parse(stored["timeline"]), trainer.global_step, setup.run.last_step)
    return RunState(
        workers=stored["pool"],
        logger=stored["logger"],
        done=stored["done"],
        met_stop_at=stored["reached"] and setup.run.stop_at is not None,
        last_step=stored["budget"],
        owed_hooks=stored["owed_hooks"],
    )


def _restore_timeline(timeline: Timeline, stored: Timeline, step: int, last_step: int) -> None:
    """Goes on along the `stored` timeline, unless that has ended. A `last_step` that is known becomes its end."""
    if stored.end > step:
        timeline.marks = stored.marks
        if last_step != UNPLANNED:
            timeline.replan(step, last_step)
