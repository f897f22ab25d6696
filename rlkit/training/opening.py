"""The opening of a run of `auto`: the first steps of its warm-up, which show whether episodes terminate."""

from __future__ import annotations

from typing import Any, NamedTuple

from rlkit.agent.trainer import Trainer
from rlkit.experience.episodes import Episodes
from rlkit.experience.rollout import Rollout
from rlkit.training import auto, loop
from rlkit.training.setup import Setup
from rlkit.workers.base import Workers

_MOST_STEPS = 2500


class Opening(NamedTuple):
    """An opening is a run's first rollouts, the episodes that ended in them, and the settings that they change."""

    rollouts: list[Rollout]
    episodes: Episodes
    changes: dict[str, Any]


def play_opening(setup: Setup, trainer: Trainer, workers: Workers) -> Opening:
    """Collects and stores the run's first steps, until an episode terminates or it is time to learn."""
    rollouts: list[Rollout] = []
    ended: list[Episodes] = []
    terminates = False
    trainer.after_store.append(rollouts.append)
    while not terminates and trainer.steps < min(setup.agent.warmup, setup.run.steps, _MOST_STEPS):
        if (new := loop.collect(trainer, workers, overlap=False)) is not None:
            ended.append(new)
            terminates = bool((rollouts[-1].record["is_terminal"] & rollouts[-1].valid).any())
    trainer.after_store.remove(rollouts.append)
    episodes = Episodes.join(ended)
    changes = {} if terminates or not rollouts else dict(setup.if_endless or {})
    if "gamma" in changes and episodes:  # an environment can have a time limit that it does not declare
        changes["gamma"] = auto.endless_discount(int(episodes.lengths.max()))
    return Opening(rollouts, episodes, changes)
