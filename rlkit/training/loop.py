"""The training loop: learn, collect, store, and now and then run the periodic tasks."""

from __future__ import annotations

import contextlib

from rlkit.agent.offline import OfflineTrainer
from rlkit.agent.trainer import Trainer
from rlkit.checks.watch import Watch
from rlkit.experience.episodes import Episodes
from rlkit.system import backend
from rlkit.training.periodic import PeriodicTasks
from rlkit.workers.base import Workers
from rlkit.workers.local import LocalWorker
from rlkit.workers.pool import WorkerPool


def learn_offline(trainer: Trainer, offline: OfflineTrainer, tasks: PeriodicTasks, updates: int) -> bool:
    """Makes offline updates until there have been so many `updates`, and says whether the run ends on the way."""
    if trainer.offline_updates < updates and tasks.catch_up():
        return True
    while trainer.offline_updates < updates:
        offline.learn(updates - trainer.offline_updates)
        if tasks.are_due() and tasks.run():
            return True
    return False


def learn_online(trainer: Trainer, workers: Workers, tasks: PeriodicTasks, watch: Watch, overlap: bool) -> None:
    """Collects rollouts and learns from them, until the end of the timeline or until a task ends the run.

    With `overlap`, an iteration's updates run in TensorFlow's threads while its rollout is collected. The weights that
    act then lag by exactly one iteration. Either way, nothing is under way in this process between two iterations, so
    the end of any can be a checkpoint.
    """
    if tasks.catch_up():
        return
    with backend.asynchronous() if overlap else contextlib.nullcontext():
        while trainer.global_step < trainer.timeline.end:
            if episodes := collect(trainer, workers, overlap):
                tasks.logger.add(episodes)
            watch.after_iteration(episodes)
            if not overlap:
                learn(trainer)
            if tasks.are_due() and tasks.run():
                return
        tasks.run()


def learn(trainer: Trainer) -> None:
    """Makes the updates that are due, and waits for them."""
    trainer.learn()
    trainer.finish()


def collect(trainer: Trainer, workers: Workers, overlap: bool) -> Episodes | None:
    """Gives the trainer one rollout, and returns the episodes that ended in it, or None if none has come yet."""
    if isinstance(workers, LocalWorker):
        return _collect_here(trainer, workers, overlap)
    assert isinstance(workers, WorkerPool)
    return _collect_from_pool(trainer, workers, overlap)


def _collect_here(trainer: Trainer, worker: LocalWorker, overlap: bool) -> Episodes | None:
    assert worker.collector is not None
    if overlap:
        trainer.learn()
    rollout, episodes = worker.assignment.collect(worker.collector, trainer.global_step, worker.rival())
    trainer.finish()
    trainer.store(rollout)
    return episodes


def _collect_from_pool(trainer: Trainer, pool: WorkerPool, overlap: bool) -> Episodes | None:
    pool.dispatch()
    if overlap:
        trainer.learn()
    delivery = pool.receive()
    trainer.finish()
    return None if delivery is None else pool.deliver(delivery)
