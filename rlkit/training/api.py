"""`train` and `resume`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlkit.agent.agent import Agent
from rlkit.agent.transfer import NO_TRANSFER
from rlkit.config.fields import canonical_keys
from rlkit.config.files import read_config
from rlkit.envs.source import EnvLike
from rlkit.errors import FileError, SettingError, install_hint
from rlkit.learner.objective import UserTerm
from rlkit.learner.optimizers import split_optimizer
from rlkit.policy.file import Saved, check_storable
from rlkit.policy.loading import load_policy
from rlkit.policy.policy import Policy
from rlkit.system import backend, process
from rlkit.system.files import user_path
from rlkit.system.machine import gpus
from rlkit.training.checkpoints import Checkpoints
from rlkit.training.folder import RunFolder, to_toml
from rlkit.training.hooks import Every, check_hooks
from rlkit.training.logger import shown_variables
from rlkit.training.logs import read_lines
from rlkit.training.loop import Loop
from rlkit.training.progress import Progress
from rlkit.training.setup import AGENT_OBJECTS, Setup, idle_settings, resolve
from rlkit.training.trackers import check_tracker
from rlkit.workers.pool import open_runtime
from rlkit.workers.runtimes.base import Runtime
from rlkit.workers.threads import learner_threads

Callback = Callable[[dict[str, float]], bool | None]
PathLike = str | os.PathLike[str]
_TRAIN_ON = 'To train on, set stop_at = "none" in its config.toml.'


@dataclass(frozen=True)
class Run:
    """The result of training: the `agent` as training left it, and the `path` of the run's folder.

    It pickles as its path, so a copy from another process has everything but `agent`.
    """

    agent: Agent = dataclasses.field(repr=False)
    path: Path

    def __post_init__(self) -> None:
        vars(self)["_absolute"] = Path(self.path).absolute()  # the working directory may change

    @functools.cached_property
    def policy(self) -> Policy:
        """The best evaluated policy, as `load_policy` gives it."""
        return load_policy(vars(self)["_absolute"])

    @property
    def score(self) -> float | None:
        """The mean return of the run's last evaluation, which is the final policy's. None if there was none."""
        scores = [line["eval/return"] for line in self.metrics if "eval/return" in line]
        return scores[-1] if scores else None

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The lines of `metrics.jsonl`, as `pandas.DataFrame` takes them."""
        return list(read_lines(vars(self)["_absolute"] / "metrics.jsonl"))

    @property
    def episodes(self) -> list[dict[str, Any]]:
        """Each training episode's `step`, `return` and `length`, as `pandas.DataFrame` takes them."""
        return list(read_lines(vars(self)["_absolute"] / "episodes.jsonl"))

    def __getstate__(self) -> dict[str, Any]:
        return {key: vars(self)[key] for key in ("path", "_absolute")}

    def __copy__(self) -> Run:
        vars(copy := object.__new__(Run)).update(vars(self))
        return copy

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            hint = " An agent is not pickled: use `policy`, or `rlkit.resume(run.path).agent`." * (name == "agent")
            raise AttributeError(f"This Run has no attribute {name!r}.{hint}")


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
    process.check_not_forked()
    values = (read_config(user_path(config)) if config else {}) | canonical_keys(settings)
    out = out or values.get("out")
    values.pop("out", None)
    values, optimizer = split_optimizer(values)
    objects = _objects(locals() | {"hooks": hooks or None})
    named = RunFolder(out) if out else None  # before any environment can change the working directory
    base = Path() if named else Path.cwd()
    setup = resolve(agent, env, values, objects)
    to_toml(setup.config())
    folder = named or RunFolder.default(setup, base)
    folder.check_new()
    with _opened(setup) as (runtime, progress):
        runtime.connect()
        for warning in idle_settings(setup, values):
            progress.warn(warning)
        made, loop = _assemble(setup, runtime, progress, fresh=True)
        existed = folder.path.exists()
        with folder.locked():
            device = _device(made)
            folder.create(setup, device)
            recipe = "no recipe" if setup.run.recipe == "none" else f"the recipe {setup.run.recipe}"
            progress.notice(
                f"Training {setup.agent_name} on {setup.source.name} with {recipe}, on {device}, in {folder.shown}"
            )
            if setup.choice:
                progress.notice(f"{setup.choice}. config.toml has its settings.")
            if setup.dataset:
                progress.notice(setup.dataset.summary())
            if updates := setup.run.offline_updates:
                progress.notice(f"The first {updates:,} steps are offline updates.")
            try:
                loop.run(folder, Checkpoints(folder.path, setup.run.keep_checkpoints))
            except Exception:
                if made._trainer.clock == 0 and not existed and not (folder.path / "checkpoints").exists():
                    folder.discard()
                raise
        if not made.updates:
            progress.notice(
                "The run ended before its first update. Give it more steps, or a shorter warmup or rollout."
            )
    return Run(made, folder.shown)


def resume(
    path: PathLike,
    *,
    steps: int | None = None,
    offline_updates: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
    env: EnvLike | None = None,
    new_env: bool | None = None,
    agent: type[Agent] | None = None,
    eval_env: EnvLike | None = None,
    torso: Any = None,
    losses: Mapping[str, UserTerm] | None = None,
    metrics: Mapping[str, UserTerm] | None = None,
    optimizer: Any = None,
    callback: Callback | None = None,
    hooks: Sequence[Every] | None = None,
) -> Run:
    """Continues a run from its newest checkpoint. `steps` and `offline_updates` are new totals.

    `workers` and `ray` move the run to another number of workers or another runtime; `ray="none"` leaves Ray.
    Objects are not saved, so pass again those that `train` got, and `env` if it was not an id.
    Another `env` begins a stage of a curriculum, on which the best policy is chosen anew. `new_env` says whether
    `env` is another, for callables that rlkit cannot tell apart.
    """
    process.check_not_forked()
    folder = RunFolder(path)
    description = folder.description()
    objects = _objects(locals())
    env, named = (description["env"]["id"], False) if env is None else (env, True)
    given = objects | {"env": env, "agent": agent}
    missing = [name for name in (*description["objects"], "env") if given.get(name) is None]
    if missing:
        again = ", ".join(f"{name}=..." for name in missing)
        raise SettingError(f"This run was given Python objects. Pass them again: rlkit.resume({str(path)!r}, {again}).")
    with folder.locked():
        before = folder.config()
        changes = {"steps": steps, "offline_updates": offline_updates, "workers": workers, "ray": ray}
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
                except (LookupError, ValueError, TypeError, OverflowError) as error:
                    raise FileError(
                        f"{checkpoint.path} does not fit this agent ({str(error)[:200]}). Resume with the "
                        "environment, the objects and the networks' settings that the run began with."
                    ) from None
            if steps is not None and setup.run.steps < min(made.steps, before["steps"]):
                raise SettingError(f"steps is the new total, and the run is already at {made.steps:,}. Give more.")
            _check_offline_updates(made, setup.run.offline_updates or 0)
            step = made._trainer.clock
            if new_env is None:
                new_env = folder.has_another_env(setup, named)
            if new_env or folder.stage_began_since(step):
                loop.forget_env()
            if loop.finished:
                remedy = f"It met stop_at. {_TRAIN_ON}" if loop.stopped_early else "More steps would extend it."
                progress.notice(f"{folder.shown} is finished at step {step:,}. {remedy}")
                return Run(made, folder.shown)
            runtime.connect()
            if new_env:
                kept = folder.begin_stage(setup, step)
                earlier = f" The best so far is kept as {kept}." if kept else ""
                progress.notice(f"The environment has changed, so the best policy is chosen anew.{earlier}")
            elif named:
                folder.record_env(setup)
            folder.write_config(setup.config())
            folder.record(device=_device(made))
            progress.notice(
                f"Resuming {folder.shown} on {_device(made)} at step {step:,}"
                + ("" if checkpoint else ", since it has no checkpoint")
            )
            if loop.stopped_early:
                progress.warn(f"The next evaluation that meets stop_at ends the run again. {_TRAIN_ON}")
            if checkpoint and made.steps and made._trainer.source.buffer is not None and not checkpoint.chunks:
                progress.warn("The checkpoint has no replay, so it refills for `warmup` steps before learning.")
            loop.run(folder, checkpoints)
    return Run(made, folder.shown)


def _objects(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The Python objects among a call's arguments, which a run cannot save."""
    objects = {name: arguments[name] for name in (*AGENT_OBJECTS, "eval_env", "callback", "hooks")}
    if objects["callback"] is not None and not callable(objects["callback"]):
        raise SettingError(f"callback must be a function of the metrics, but is {objects['callback']!r:.80}.")
    if objects["hooks"] is not None:
        check_hooks(objects["hooks"])
    return {name: value for name, value in objects.items() if value is not None}


def _check_offline_updates(agent: Agent, wanted: int) -> None:
    made = agent._trainer.offline_updates
    if wanted < made:
        raise SettingError(f"offline_updates is the new total, and the run has already made {made:,}. Give more.")
    if wanted > made and agent.steps:
        raise SettingError(f"Offline updates come first, and the run is already online. Keep them at {made:,}.")


def _device(agent: Agent) -> str:
    """Where the learner runs, spelt as the settings `device` and `devices` take it."""
    names = backend.find_devices(agent.settings.devices) or [agent._trainer.learner._device]
    return " ".join(name.removeprefix("/device:").lower() for name in names)


@contextlib.contextmanager
def _opened(setup: Setup) -> Iterator[tuple[Runtime, Progress]]:
    check_tracker(setup.run.tracker)
    with (
        contextlib.closing(open_runtime(setup)) as runtime,
        contextlib.closing(Progress(setup.run.last_step, setup.run.progress)) as progress,
    ):
        yield runtime, progress


def _assemble(setup: Setup, runtime: Runtime, progress: Progress, fresh: bool) -> tuple[Agent, Loop]:
    run, asked = setup.run, setup.agent.devices or [setup.agent.device]
    if all("gpu" not in name.lower() and name.lower() != "auto" for name in asked):
        process.hide_gpus()
    if threads := learner_threads(setup):
        backend.limit_threads(threads)
    agent = setup.agent_factory(**({} if fresh else NO_TRANSFER))()
    if asked == ["auto"] and "gpu" not in _device(agent) and gpus():
        progress.warn(
            "This machine has an NVIDIA card that TensorFlow cannot use, so the run learns on the CPU. "
            f"{install_hint('tensorflow[and-cuda]', 'cuda')} With --device cpu, this notice is left out."
        )
    policy = agent._trainer.policy
    policy._spec = dataclasses.replace(policy._spec, agent=setup.agent_name, env=setup.source.describe())
    check_storable(Saved(policy._spec, policy._model.weights, policy._model.statistics, {}))
    shown_variables(agent, run)
    if setup.dataset:
        optimizer = setup.objects.get("optimizer", setup.agent.optimizer)
        agent._trainer.take_dataset(setup.dataset, run.dataset_fraction, bool(run.offline_updates), optimizer)
    loop = Loop(setup, agent, runtime, progress)
    loop.show_notices()
    return agent, loop
