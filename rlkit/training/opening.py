"""The opening of a run of `auto`: the first steps of its warm-up, which show whether episodes terminate."""

from __future__ import annotations

import contextlib
import time
from typing import Any

from rlkit.agent.trainer import Trainer
from rlkit.checkpoints import read_state, write_state
from rlkit.errors import FileError
from rlkit.experience.episodes import Episodes
from rlkit.experience.rollout import Rollout
from rlkit.system.signals import StopSignals
from rlkit.training import auto, loop
from rlkit.training.folder import RunFolder
from rlkit.training.progress import Progress
from rlkit.training.setup import Setup
from rlkit.workers.base import Workers

_MOST_STEPS = 2500


class Opening:
    """An opening is a run's first rollouts, and the episodes that ended in them.

    A checkpoint holds an agent, and the opening may still change that. So until the first checkpoint, the rollouts
    themselves are saved in the run's folder, and a resume gives them to a new agent.

    Args:
        setup: The run, with the settings that `auto` began with.
        trainer: Its trainer, which has taken no step.
        workers: Its workers, which have not started.
        folder: Its folder.
        progress: Its progress line.
    """

    def __init__(self, setup: Setup, trainer: Trainer, workers: Workers, folder: RunFolder, progress: Progress) -> None:
        self._setup, self._trainer, self._workers = setup, trainer, workers
        self._folder, self._progress = folder, progress
        self.rollouts: list[Rollout] = []
        self.episodes = Episodes.join([])
        self._terminates = False

    def play(self) -> None:
        """Goes on from any saved steps, until an episode terminates or it is time to learn. It saves on any ending."""
        self._trainer.after_store.append(self._note)
        self._workers.start(self._restore() if self._folder.opening_file.exists() else None)
        with StopSignals() as signals:
            try:
                self._collect(signals)
            except BaseException:
                if self.rollouts and not signals.repeated:
                    with contextlib.suppress(Exception):  # the first error is the one to raise
                        self._save_and_announce()
                raise
            if signals.received:
                self._save_and_announce()
            else:
                self._save()
        self._trainer.after_store.remove(self._note)

    def changes(self) -> dict[str, Any]:
        """Returns the settings that `auto` changes after these steps."""
        changes = {} if self._terminates or not self.rollouts else dict(self._setup.if_endless or {})
        if "gamma" in changes and self.episodes:  # an environment can have a time limit that it does not declare
            changes["gamma"] = auto.endless_discount(int(self.episodes.lengths.max()))
        return changes

    def _collect(self, signals: StopSignals) -> None:
        run, trainer = self._setup.run, self._trainer
        last_step, saved_at = min(self._setup.agent.warmup, run.last_step, _MOST_STEPS), time.monotonic()
        while trainer.steps < last_step and not self._terminates and not signals.received:
            if ended := loop.collect(trainer, self._workers, overlap=False):
                self.episodes = Episodes.join([self.episodes, ended])
            if run.checkpoint_seconds and time.monotonic() - saved_at >= run.checkpoint_seconds:
                self._save()
                saved_at = time.monotonic()

    def _note(self, rollout: Rollout) -> None:
        self.rollouts.append(rollout)
        self._terminates |= bool((rollout.record["is_terminal"] & rollout.valid).any())

    def _save(self) -> None:
        state = {"rollouts": list(map(vars, self.rollouts)), "episodes": vars(self.episodes)}
        write_state(self._folder.opening_file, state | {"workers": self._workers.get_state()})

    def _save_and_announce(self) -> None:
        self._save()
        self._progress.warn(self._folder.stop_notice(self._trainer.steps))

    def _restore(self) -> dict[str, Any]:
        """Stores the saved rollouts again, and returns the workers' state."""
        file = self._folder.opening_file
        state = read_state(file)
        try:
            self.episodes = Episodes(**state["episodes"])
            for saved in state["rollouts"]:
                self._trainer.store(Rollout(**saved))
        except (LookupError, ValueError, TypeError) as error:
            raise FileError(f"{file} does not fit this run ({error!r:.200}). Delete it to start over.") from None
        self._progress.notice(f"Its first {self._trainer.steps:,} steps were saved, and are not taken again.")
        return dict(state["workers"])
