"""Puts a run together from its setup: the agent, its dataset, its workers and its periodic tasks."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from rlkit.agent.offline import OfflineTrainer
from rlkit.agent.transfer import NO_TRANSFER
from rlkit.checkpoints import Checkpoints
from rlkit.checks.watch import Watch
from rlkit.errors import install_hint
from rlkit.policy.file import Saved, check_storable
from rlkit.system import backend, tensorflow_import
from rlkit.system.machine import gpus
from rlkit.training import loop
from rlkit.training.folder import RunFolder
from rlkit.training.logger import shown_variables
from rlkit.training.notices import Notices
from rlkit.training.opening import Opening
from rlkit.training.periodic import PeriodicTasks
from rlkit.training.progress import Progress
from rlkit.training.saving import RunState
from rlkit.training.setup import Setup
from rlkit.training.threads import learner_threads
from rlkit.training.trackers import check_tracker
from rlkit.training.workers import make_workers, open_runtime
from rlkit.workers.runtimes.base import Runtime


@contextlib.contextmanager
def opened(setup: Setup) -> Iterator[tuple[Runtime | None, Progress]]:
    """Opens what a run needs before TensorFlow is imported: any remote workers' runtime, and the progress line."""
    check_tracker(setup.run.tracker)
    with contextlib.ExitStack() as stack:
        if (runtime := open_runtime(setup)) is not None:
            stack.callback(runtime.close)
        yield runtime, stack.enter_context(contextlib.closing(Progress(setup.run.last_step, setup.run.progress)))


class Training:
    """A training is a run that is built and checked, and has neither taken a step nor written a file.

    Args:
        setup: What the run is to be.
        runtime: Where its remote workers go, if it has any.
        progress: Its progress line.
        fresh: Whether it starts from the beginning. Otherwise a checkpoint will replace what `init_from` would load.
    """

    def __init__(self, setup: Setup, runtime: Runtime | None, progress: Progress, fresh: bool) -> None:
        self._setup, run = setup, setup.run
        asked = [name.lower() for name in setup.agent.devices or [setup.agent.device]]
        if all("gpu" not in name and name != "auto" for name in asked):
            tensorflow_import.hide_gpus()
        if threads := learner_threads(setup):
            backend.limit_threads(threads)
        self.agent = agent = setup.agent_factory(**({} if fresh else NO_TRANSFER))()
        if asked == ["auto"] and "gpu" not in self.device and gpus():
            progress.warn(
                "This machine has an NVIDIA card that TensorFlow cannot use, so the run learns on the CPU. "
                f"{install_hint('tensorflow[and-cuda]', 'cuda')} With --device cpu, this notice is left out."
            )
        model = agent.trainer.policy.model
        model.describe_run(setup.agent_name, setup.env_record())
        check_storable(Saved(model.spec, model.weights, model.statistics, {}))
        shown_variables(agent, run.summary_scopes)  # refuses a scope that matches nothing
        self._offline: OfflineTrainer | None = None
        if setup.dataset:
            has_offline_updates = bool(run.offline_updates)
            self._offline = OfflineTrainer(agent.trainer, setup.dataset, run.dataset_fraction, has_offline_updates)
        self.notices = Notices(agent, progress, setup.config())
        self._workers = make_workers(setup, agent, runtime, self.notices.event)
        self.notices.show_the_agents()

    @property
    def device(self) -> str:
        """Where the learner runs, spelt as the settings `device` and `devices` take it."""
        return " ".join(name.removeprefix("/device:").lower() for name in self.agent.trainer.factory.devices)

    def run(self, folder: RunFolder, checkpoints: Checkpoints, state: RunState, began: float) -> None:
        """Trains from `state` until the run ends: first the offline updates, and then the environment's steps.

        A budget of time counts from `began`, on the monotonic clock.
        """
        workers = self._workers
        with contextlib.closing(workers), contextlib.ExitStack() as stack:
            has_opening = self._setup.if_endless or folder.opening_file.exists()
            opening = self._open(folder) if has_opening and not self.agent.trainer.global_step else None
            setup, run, trainer = self._setup, self._setup.run, self.agent.trainer
            tasks = PeriodicTasks(setup, self.agent, workers, folder, checkpoints, self.notices, state, stack, began)
            stack.enter_context(tasks.saving_on_error())
            watch = self._make_watch(folder)
            if opening:
                tasks.logger.add(opening.episodes)
                for rollout in opening.rollouts:
                    watch.see_rollout(rollout)
            if self._offline and loop.learn_offline(trainer, self._offline, tasks, run.offline_updates or 0):
                return
            if run.steps and not workers.started:
                workers.start(state.workers)
            overlap = run.overlap and workers.can_overlap and not setup.agent.eager
            loop.learn_online(trainer, workers, tasks, watch, overlap)
            watch.finish()

    def _make_watch(self, folder: RunFolder) -> Watch:
        setup, run = self._setup, self._setup.run
        began_trained = bool(setup.agent.init_from or run.offline_updates)
        copies = run.num_envs * run.workers
        return Watch(self.agent.trainer, setup.source, copies, folder.path, self.notices.event, began_trained)

    def _open(self, folder: RunFolder) -> Opening:
        """Plays the opening, and settles `auto`'s choice by it."""
        workers, first = self._workers, self.agent.trainer
        opening = Opening(self._setup, first, workers, folder, self.notices.progress)
        opening.play()
        changes = opening.changes()
        self._setup = setup = self._setup.settled(changes)
        if changes:
            self.agent = setup.agent_factory()()
            workers.trainer = trainer = self.agent.trainer
            trainer.source.start(setup.run.num_envs * setup.source.rows, setup.run.workers, setup.source.frames)
            trainer.take_over(first, opening.rollouts)
            self.notices.follow(self.agent)
            chosen = ", ".join(f"{key}={value}" for key, value in changes.items())
            self.notices.progress.notice(f"No episode terminated in {trainer.steps:,} steps, so auto chose {chosen}.")
        folder.settle(setup)
        return opening
