"""The worker of a run that has only one, in the learner's own process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rlkit.agent.trainer import Trainer
from rlkit.experience.collector import Collector
from rlkit.workers.base import Workers
from rlkit.workers.job import Assignment


class LocalWorker(Workers):
    """The local worker is a collector that shares the trainer's policy, so no weights are ever sent.

    With `rebuilds_episodes`, a resume goes on with the episodes that were under way. The other arguments are those of
    `Workers`.
    """

    def __init__(
        self,
        assignment: Assignment,
        trainer: Trainer,
        seed: int,
        notify: Callable[[str], None],
        rebuilds_episodes: bool,
    ) -> None:
        super().__init__(assignment, trainer, seed, notify)
        self.collector: Collector | None = None
        self._rebuilds_episodes = rebuilds_episodes

    def start_afresh(self) -> None:
        self.close()
        self.collector = self.assignment.make_collector(self.trainer.policy.model, 0, self.next_seed())

    def rebuild(self, collector: dict[str, Any]) -> bool:
        rows = self.assignment.num_envs * self.assignment.source.rows
        if not self._rebuilds_episodes or not collector["envs"] or len(collector["scores"]) != rows:
            return False
        self.started -= 1  # the same seed again
        self.start_afresh()
        assert self.collector is not None
        return self.collector.set_state(collector)

    def get_state(self) -> dict[str, Any]:
        if self.collector is None or self.collector.is_mid_rollout:
            return super().get_state()
        return super().get_state() | {"worker": self.collector.get_state()}

    def close(self) -> None:
        collector, self.collector = self.collector, None
        if collector is not None:
            collector.envs.close()
