"""`train` and `resume`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlkit.agent.agent import Agent
from rlkit.config.fields import canonical_keys
from rlkit.config.files import read_config
from rlkit.envs.source import EnvLike
from rlkit.errors import FileError, SettingError
from rlkit.learner.objective import UserTerm
from rlkit.learner.optimizers import split_optimizer
from rlkit.policy.loading import load_policy
from rlkit.policy.policy import Policy
from rlkit.system import backend
from rlkit.training.checkpoints import Checkpoints
from rlkit.training.folder import RunFolder, to_toml
from rlkit.training.hooks import Every, check_hooks
from rlkit.training.logger import shown_variables
from rlkit.training.loop import Loop
from rlkit.training.progress import Progress
from rlkit.training.setup import NO_TRANSFER, Setup, idle_settings, resolve
from rlkit.workers.pool import open_runtime
from rlkit.workers.runtimes.base import Runtime
from rlkit.workers.threads import learner_threads

Callback = Callable[[dict[str, float]], bool | None]
PathLike = str | os.PathLike[str]
_TRAIN_ON = 'To train on, set stop_at = "none" in its config.toml.'


@dataclass(frozen=True)
class Run:
    """`agent` is the agent as training left it, and `path` the run's folder."""

    agent: Agent
    path: Path

    @functools.cached_property
    def policy(self) -> Policy:
        """The best evaluated policy, as `load_policy` gives it."""
        return load_policy(self.path)


def train(
    agent: str | type[Agent],
    env: EnvLike,
    *,
    out: PathLike | None = None,
    config: PathLike | None = None,
    eval_env: EnvLike | None = None,
    torso: Any = None,
    losses: Mapping[str, UserTerm] | None = None,
    metrics: Mapping[str, UserTerm] | None = None,
    callback: Callback | None = None,
    hooks: Sequence[Every] | None = None,
    **settings: Any,
) -> Run:
    """Trains an agent in the new folder `out`. Keywords are settings, and win over the TOML file `config`.

    `env` is an id, a callable that makes an environment, or a vector environment. `callback` gets each line
    of metrics, and stops the run by returning True. `hooks` are `Every`s. `Agent` explains the other objects.
    """
    values = (read_config(Path(config).expanduser()) if config else {}) | canonical_keys(settings)
    out = out or values.get("out")
    values.pop("out", None)
    values, optimizer = split_optimizer(values)
    objects = _given(
        eval_env=eval_env,
        torso=torso,
        losses=losses,
        metrics=metrics,
        optimizer=optimizer,
        callback=callback,
        hooks=hooks or None,
    )
    setup = resolve(agent, env, values, objects)
    to_toml(setup.config())
    folder = RunFolder(out) if out else RunFolder.default(setup)
    folder.check_new()
    with _opened(setup) as (runtime, progress):
        runtime.connect()
        for warning in idle_settings(setup, values):
            progress.warn(warning)
        made, loop = _assemble(setup, runtime, progress, fresh=True)
        existed = folder.path.exists()
        with folder.locked():
            folder.create(setup)
            recipe = "no recipe" if setup.run.recipe == "none" else f"the recipe {setup.run.recipe}"
            progress.notice(f"Training {setup.agent_name} on {setup.source.name} with {recipe}, in {folder.path}")
            try:
                loop.run(folder, Checkpoints(folder.path, setup.run.keep_checkpoints))
            except Exception:
                if made.steps == 0 and not existed and not (folder.path / "checkpoints").exists():
                    folder.discard()
                raise
        if not made.updates:
            progress.notice(
                "The run ended before its first update. Give it more steps, or a shorter warmup or rollout."
            )
    return Run(made, folder.path)


def resume(
    path: PathLike,
    *,
    steps: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
    env: EnvLike | None = None,
    agent: type[Agent] | None = None,
    eval_env: EnvLike | None = None,
    torso: Any = None,
    losses: Mapping[str, UserTerm] | None = None,
    metrics: Mapping[str, UserTerm] | None = None,
    optimizer: Any = None,
    callback: Callback | None = None,
    hooks: Sequence[Every] | None = None,
) -> Run:
    """Continues a run from its newest checkpoint. `steps` is the new total.

    `workers` and `ray` move the run to another number of workers or another runtime; `ray="none"` leaves Ray.
    Objects are not saved, so pass again those that `train` got, and `env` if it was not an id.
    """
    folder = RunFolder(path)
    description = folder.description()
    objects = _given(
        eval_env=eval_env,
        torso=torso,
        losses=losses,
        metrics=metrics,
        optimizer=optimizer,
        callback=callback,
        hooks=hooks,
    )
    env = description["env"]["id"] if env is None else env
    given = objects | {"env": env, "agent": agent}
    missing = [name for name in (*description["objects"], "env") if given.get(name) is None]
    if missing:
        again = ", ".join(f"{name}=..." for name in missing)
        raise SettingError(f"This run was given Python objects. Pass them again: rlkit.resume({str(path)!r}, {again}).")
    with folder.locked():
        before = folder.config()
        changes = {"steps": steps, "workers": workers, "ray": ray}
        values = before | {key: value for key, value in changes.items() if value is not None}
        setup = resolve(agent or description["agent"], env, values, objects, apply_recipe=False)
        with _opened(setup) as (runtime, progress):
            checkpoints = Checkpoints(folder.path, setup.run.keep_checkpoints)
            checkpoint = checkpoints.newest(progress.warn)
            if checkpoint is None:
                folder.check_can_start_over()
            made, loop = _assemble(setup, runtime, progress, fresh=checkpoint is None)
            if checkpoint:
                try:
                    loop.restore(checkpoint)
                except SettingError:
                    raise
                except (KeyError, ValueError) as error:
                    raise FileError(
                        f"{checkpoint.path} does not fit this agent ({str(error)[:200]}). Resume with the "
                        "environment, the objects and the networks' settings that the run began with."
                    ) from None
            if steps is not None and setup.run.steps < min(made.steps, before["steps"]):
                raise SettingError(f"steps is the new total, and the run is already at {made.steps:,}. Give more.")
            if loop.finished:
                remedy = f"It met stop_at. {_TRAIN_ON}" if loop.stopped_early else "More steps would extend it."
                progress.notice(f"{folder.path} is finished at step {made.steps:,}. {remedy}")
                return Run(made, folder.path)
            runtime.connect()
            folder.write_config(setup.config())
            progress.notice(
                f"Resuming {folder.path} at step {made.steps:,}"
                + ("" if checkpoint else ", since it has no checkpoint")
            )
            if loop.stopped_early:
                progress.warn(f"The next evaluation that meets stop_at ends the run again. {_TRAIN_ON}")
            if checkpoint and made.steps and made.replay is not None and not checkpoint.chunks:
                progress.warn("The checkpoint has no replay, so it refills for `warmup` steps before learning.")
            loop.run(folder, checkpoints)
    return Run(made, folder.path)


def _given(**objects: Any) -> dict[str, Any]:
    if objects["callback"] is not None and not callable(objects["callback"]):
        raise SettingError(f"callback must be a function of the metrics, but is {objects['callback']!r:.80}.")
    if objects["hooks"] is not None:
        check_hooks(objects["hooks"])
    return {name: value for name, value in objects.items() if value is not None}


@contextlib.contextmanager
def _opened(setup: Setup) -> Iterator[tuple[Runtime, Progress]]:
    with (
        contextlib.closing(open_runtime(setup)) as runtime,
        contextlib.closing(Progress(setup.run.steps, setup.run.progress)) as progress,
    ):
        yield runtime, progress


def _assemble(setup: Setup, runtime: Runtime, progress: Progress, fresh: bool) -> tuple[Agent, Loop]:
    run = setup.run
    if threads := learner_threads(setup):
        backend.limit_threads(threads)
    agent = setup.agent_factory(**({} if fresh else NO_TRANSFER))()
    policy = agent._trainer.policy
    policy._spec = dataclasses.replace(policy._spec, agent=setup.agent_name, env=setup.source.describe())
    shown_variables(agent, run)
    loop = Loop(setup, agent, runtime, progress)
    loop.show_notices()
    return agent, loop
