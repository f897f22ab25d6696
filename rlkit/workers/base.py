"""What a run's workers have in common, wherever they are."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from rlkit.agent.trainer import Trainer
from rlkit.envs.batch import derive_seed
from rlkit.learner.inspection import Inspection
from rlkit.policy.opponents import Snapshot, SnapshotPool
from rlkit.workers.job import Assignment


class Workers(ABC):
    """These are a run's workers.

    Args:
        assignment: What each of them is to do.
        trainer: What gets their rollouts, and gives them weights.
        seed: The run's seed. Each worker that is ever started derives its own from it.
        notify: Shows the user a line.
    """

    can_overlap = True  # whether the learner has updates of its own to run while they collect

    def __init__(self, assignment: Assignment, trainer: Trainer, seed: int, notify: Callable[[str], None]) -> None:
        self.assignment, self.trainer, self.notify = assignment, trainer, notify
        self.started = self.restarts = self.dropped = 0  # in all the run's life
        self.snapshots = SnapshotPool() if assignment.source.is_competitive else None
        self._seed = seed

    def start(self, state: dict[str, Any] | None) -> None:
        """Starts the workers. Given a checkpoint's `state`, they go on with its episodes if they can."""
        if state and state["snapshots"] and self.snapshots:
            self.snapshots.set_state(state["snapshots"])
        if state and state["started"]:
            self.started, self.restarts, self.dropped = state["started"], state["restarts"], state["dropped"]
            if state["worker"] and self.rebuild(state["worker"]):
                return
            self.notify("The episodes that were under way cannot be rebuilt, so new ones begin.")
        self.start_afresh()

    def rival(self) -> Snapshot | None:
        """Returns the past policy that the next rollout meets, in self-play."""
        return self.snapshots.rival(self.trainer.policy.model, self.trainer.global_step) if self.snapshots else None

    def next_seed(self) -> int:
        """Returns the seed of a worker that is about to start."""
        self.started += 1
        return derive_seed(self._seed, self.started - 1)

    @abstractmethod
    def start_afresh(self) -> None:
        """Starts every worker on new episodes."""

    def rebuild(self, collector: dict[str, Any]) -> bool:
        """Goes on from the state of a `collector`, and says whether that worked."""
        return False

    def pop_metrics(self) -> dict[str, float]:
        """Returns the workers' own metrics since the last call."""
        return {}

    def inspect(self) -> Inspection | None:
        """Returns the losses, gradients and activations of the latest batch."""
        return self.trainer.inspect()

    def get_state(self) -> dict[str, Any]:
        counts = {"started": self.started, "restarts": self.restarts, "dropped": self.dropped}
        return counts | {"worker": None, "snapshots": self.snapshots and self.snapshots.get_state()}

    def close(self) -> None:  # noqa: B027
        """Closes the environments that are in this process."""
