"""What a run's checkpoint holds, and how a resume takes it back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rlkit.agent.trainer import Trainer
from rlkit.checkpoints import Checkpoint, Checkpoints
from rlkit.errors import SettingError
from rlkit.migrations.checkpoint import RunFacts
from rlkit.training.setup import Setup

State = dict[str, Any]
_TASKS = ("evaluated", "logged", "saved", "snapshot", "hooked")


@dataclass
class RunState:
    """This is the state of a run besides its agent. A new run starts from the defaults."""

    workers: State | None = None
    logger: State | None = None
    evaluator: State | None = None
    # The global step at which each periodic task last ran.
    done: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_TASKS, 0))
    met_stop_at: bool = False  # whether an evaluation has
    last_step: int = 0  # at which the run was to end

    def begin_stage(self, new_env: bool) -> None:
        """Drops the evaluation's episodes and that `stop_at` was met, and for a `new_env` training's episodes too."""
        self.met_stop_at, self.evaluator = False, None
        if new_env and self.workers and self.logger:
            self.workers["worker"], self.logger["recent"] = None, []

    def is_finished(self, last_step: int) -> bool:
        """Says whether a run that is to end at `last_step` has nothing left to do."""
        return (self.met_stop_at and last_step == self.last_step) or self.done["logged"] >= last_step


def save(checkpoints: Checkpoints, setup: Setup, trainer: Trainer, state: RunState) -> None:
    """Writes a checkpoint of the agent and the rest of the run's `state`."""
    replay = trainer.source.buffer if setup.run.save_replay else None
    stored = {
        "agent": trainer.get_state(),
        "replay": None if replay is None else replay.get_state(),
        "replay_size": None if replay is None else replay.capacity,
        "dataset": setup.dataset and setup.dataset.fingerprint,
        "pool": state.workers,
        "logger": state.logger,
        "evaluation": state.evaluator,
        "done": state.done,
        "reached": state.met_stop_at,
        "budget": state.last_step,
    }
    checkpoints.save(trainer.global_step, stored, replay)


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
    met_stop_at = stored["reached"] and setup.run.stop_at is not None
    return RunState(
        stored["pool"], stored["logger"], stored["evaluation"], stored["done"], met_stop_at, stored["budget"]
    )
