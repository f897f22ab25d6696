"""Chooses where a run's workers are, and tells them what to do."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from rlkit.agent.agent import Agent
from rlkit.agent.transfer import NO_TRANSFER
from rlkit.config.groups import pick
from rlkit.config.run_settings import WorkerSettings
from rlkit.experience.on_policy import AsyncGradients
from rlkit.system.backend import keras
from rlkit.system.machine import cores
from rlkit.training.setup import Setup
from rlkit.training.threads import worker_threads
from rlkit.workers.base import Workers
from rlkit.workers.gradients import GradientPool
from rlkit.workers.job import Assignment, registered_specs
from rlkit.workers.local import LocalWorker
from rlkit.workers.pool import WorkerPool
from rlkit.workers.runtimes.base import Runtime
from rlkit.workers.runtimes.processes import Processes
from rlkit.workers.runtimes.ray_actors import RayActors


def open_runtime(setup: Setup) -> Runtime | None:
    """Returns the runtime of the run's remote workers, or None if it has none.

    Call this before TensorFlow is imported, so that the workers' imports go on meanwhile.
    """
    run, learns_in_workers = setup.run, setup.agent_class.learns_in_workers
    if not run.steps or not run.remote:
        return None
    if run.ray is not None:
        return RayActors(run.ray, run.workers)
    preload = ["rlkit.workers.job", "rlkit.system.backend:own_process"]
    if learns_in_workers or "torso" in setup.objects:
        preload.append("rlkit.system.backend:load")
    runtime = Processes(worker_threads(setup), pinned=learns_in_workers and cores() % run.workers == 0)
    runtime.prepare(run.workers, preload)
    return runtime


def make_workers(setup: Setup, agent: Agent, runtime: Runtime | None, notify: Callable[[str], None]) -> Workers:
    """Gets the agent's experience source ready for the run's workers, and returns those, not yet started."""
    run, source, trainer = setup.run, setup.source, agent.trainer
    assignment = Assignment(
        source=source,
        num_envs=run.num_envs,
        length=trainer.source.start(run.num_envs * source.rows, run.workers, source.frames),
        threads=worker_threads(setup),
        spec=trainer.policy.model.spec,
        exploration=trainer.exploration,
        timeline=trainer.timeline,
        step_info=agent.plan.info_keys,
        episode_info=run.info_keys,
        tapped_info=trainer.source.tapped_info,
        pool_share=run.pool_share,
    )
    if runtime is None:
        return LocalWorker(assignment, trainer, run.seed, notify, run.rebuild_episodes)
    assignment = dataclasses.replace(
        assignment,
        keras_objects=dict(keras.saving.get_custom_objects()) if agent.keras_torso else {},
        env_specs=registered_specs() if source.is_callable else {},
    )
    arguments = (assignment, trainer, run.seed, notify, runtime, pick(WorkerSettings, run))
    if isinstance(trainer.source, AsyncGradients):
        make_agent = setup.agent_factory(torso=agent.keras_torso, device="cpu", devices=(), **NO_TRANSFER)
        return GradientPool(*arguments, make_agent=make_agent)
    return WorkerPool(*arguments)
