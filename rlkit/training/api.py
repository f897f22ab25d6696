"""`train` and `resume`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rlkit.agent.agent import Agent
from rlkit.checkpoints import Checkpoint, Checkpoints
from rlkit.config.fields import canonical_keys
from rlkit.config.files import read_config
from rlkit.config.sources import Source
from rlkit.config.timeline import UNPLANNED
from rlkit.envs.source import EnvLike
from rlkit.errors import EnvError, FileError, SettingError
from rlkit.evaluation.api import PlayerLike
from rlkit.evaluation.protocol import Protocol
from rlkit.learner.objective import UserTerm
from rlkit.learner.optimizers import split_optimizer
from rlkit.migrations import config as config_migrations
from rlkit.system import forks, process
from rlkit.system.files import user_path
from rlkit.training import auto, diagnosis, final_score, saving, trust
from rlkit.training.agent_setup import find_agent
from rlkit.training.assembly import Training, opened
from rlkit.training.costs import Costs, affordable_evaluations, measure_costs
from rlkit.training.extension import as_it_began, check_extension_learns, stored_config
from rlkit.training.folder import RunFolder, env_entries, to_toml
from rlkit.training.hooks import Every, check_hooks
from rlkit.training.progress import Progress
from rlkit.training.race import is_worth_racing, race
from rlkit.training.resolving import candidates, resolve, resolve_stored, setting_names
from rlkit.training.result import Run
from rlkit.training.run_evaluator import RunEvaluator
from rlkit.training.setup import Setup, idle_settings

Callback = Callable[[dict[str, float]], bool | None]
PathLike = str | os.PathLike[str]
_TRAIN_ON = 'To train on, set stop_at = "none" in its config.toml.'


def train(
    agent: str | type[Agent],
    env: EnvLike,
    *,
    out: PathLike | None = None,
    config: PathLike | None = None,
    eval_env: EnvLike | None = None,
    against: PlayerLike | None = None,
    torso: Any = None,
    losses: Mapping[str, UserTerm] | None = None,
    metrics: Mapping[str, UserTerm] | None = None,
    callback: Callback | None = None,
    hooks: Sequence[Every] | None = None,
    **settings: Any,
) -> Run:
    """Trains an agent, in a new run folder.

    Args:
        agent: "auto", an agent's name, or an `Agent` class.
        env: An id, a callable that makes an environment, or a vector environment.
        out: The run's folder. By default it is a new one under `runs/`.
        config: A TOML file of settings.
        eval_env: An id or a callable to evaluate on, in place of `env`.
        against: In a competitive game, the opponent in evaluations: a function, a policy or a run.
        torso: A Keras model that reads the observation.
        losses: Further terms to minimise, by name. Each is a function of the batch and the networks' outputs.
        metrics: Further numbers to log, as functions of the same.
        callback: A function that gets each line of metrics, and stops the run by returning True.
        hooks: Functions of the agent, each in an `Every`.
        **settings: Settings of the run and of the agent, which win over the file. `optimizer` may be a Keras one,
            and `dataset` a dict of arrays.
    """
    forks.check_not_forked()
    began = process.command_began()
    in_file = config_migrations.migrate(read_config(user_path(config)), setting_names(agent)) if config else {}
    keywords, optimizer = split_optimizer(canonical_keys(settings))
    if config:
        trust.check_config(user_path(config), keywords.keys() | ({"eval_env"} if eval_env else set()))
    out_in_file = in_file.pop("out", None)
    if optimizer is not None:
        in_file.pop("optimizer", None)
        if "lr" in in_file and "lr" not in canonical_keys(settings):  # it wins over the optimizer's own rate
            del keywords["lr"]
    objects = _objects(torso, losses, metrics, optimizer, eval_env, against, callback, hooks or None)
    out = out or out_in_file
    named = RunFolder(out) if out else None  # before any environment can change the working directory
    base = Path() if named else Path.cwd()
    sources = [Source("config file", in_file), Source("flags or keywords", keywords)]
    setup = resolve(agent, env, sources, objects)
    to_toml(setup.config())  # refuses what the run could not store
    folder = named or RunFolder.default(auto.NAME if setup.choice and setup.run.time else setup.agent_name, setup, base)
    folder.check_new()
    setups, costs = [setup], Costs()
    if setup.run.time and setup.run.steps:
        costs = measure_costs(setup.source, setup.run, setup.picking, bool(setup.agent.init_from or setup.dataset))
        affordable = affordable_evaluations(setup.run, costs)
        if setup.choice or affordable:
            setups = candidates(agent, env, [Source.tuned("time", affordable), *sources], objects, costs)
            setup = setups[0]
    with opened(setup) as (runtime, progress):
        if runtime:
            runtime.connect()
        for warning in idle_settings(setup):
            progress.warn(warning)
        training = Training(setup, runtime, progress, fresh=True)
        existed = folder.path.exists()
        with folder.locked():
            folder.create(setup, training.device)
            trust.sign_new_run(folder)
            try:
                if is_worth_racing(setups, costs):
                    progress.notice(f"auto tries {len(setups)} candidates first, for the run in {folder.shown}")
                    setup = race(setups, costs)
                    training = Training(setup, runtime, progress, fresh=True)
                    folder.begin_again(setup, training.device)
                _announce(setup, folder, training.device, progress)
                training.run(folder, Checkpoints(folder.path, setup.run.keep_checkpoints), saving.RunState(), began)
            except BaseException:  # an interrupted race too, which no resume could go on with
                has_begun = training.agent.trainer.global_step > 0 or (folder.path / "checkpoints").exists()
                if not has_begun and not existed:
                    folder.discard()
                raise
        _sum_up(folder, progress)
    return Run(training.agent, folder.shown)


def resume(
    path: PathLike,
    *,
    steps: int | None = None,
    time: str | float | None = None,
    offline_updates: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
    env: EnvLike | None = None,
    new_env: bool | None = None,
    agent: type[Agent] | None = None,
    eval_env: EnvLike | None = None,
    against: PlayerLike | None = None,
    torso: Any = None,
    losses: Mapping[str, UserTerm] | None = None,
    metrics: Mapping[str, UserTerm] | None = None,
    optimizer: Any = None,
    dataset: Mapping[str, Any] | PathLike | None = None,
    callback: Callback | None = None,
    hooks: Sequence[Every] | None = None,
) -> Run:
    """Continues a run from its newest checkpoint. Python objects are not saved, so pass again those that `train` got.

    Args:
        path: The run's folder.
        steps: A new total of environment steps.
        time: A new total of wall time, such as "10m". By default a run that has a time goes on with what is left.
        offline_updates: A new total of offline updates.
        workers: Another number of workers.
        ray: Another Ray address, or "none" to leave Ray.
        env: The environment, which is needed if it was not an id. Another one begins a stage of a curriculum, on
            which the best policy is chosen anew.
        new_env: Whether `env` or `eval_env` is another one, in place of rlkit's own judgement.
        agent: The agent's class, if it has no installed name.
        eval_env: As for `train`.
        against: As for `train`.
        torso: As for `train`.
        losses: As for `train`.
        metrics: As for `train`.
        optimizer: The Keras optimizer that `train` got.
        dataset: The dict of arrays that `train` got, or the place to which its dataset has moved.
        callback: As for `train`.
        hooks: As for `train`.
    """
    forks.check_not_forked()
    began = process.command_began()
    folder = RunFolder(path)
    description = folder.description()
    objects = _objects(torso, losses, metrics, optimizer, eval_env, against, callback, hooks)
    env_is_named = env is not None
    env = description["env"]["id"] if env is None else env
    given = objects | {"env": env, "agent": agent, "dataset": dataset}
    if missing := [name for name in (*description["objects"], "env") if given.get(name) is None]:
        again = ", ".join(f"{name}=..." for name in missing)
        raise SettingError(f"This run was given Python objects. Pass them again: rlkit.resume({str(path)!r}, {again}).")
    with folder.locked():
        named = _given(env=env if env_is_named else None, eval_env=eval_env, against=against, ray=ray, dataset=dataset)
        trust.check_trusted(folder, list(named))
        name, cls = find_agent(agent or description["agent"])
        before = stored_config(folder, cls.Settings)
        changes = _given(
            steps=steps, time=time, offline_updates=offline_updates, workers=workers, ray=ray, dataset=dataset
        )
        values = _without_other_budget(before, changes) | changes
        setup = resolve_stored(name, cls, env, values, objects, description["env"].get("agents", ()))
        setup = as_it_began(setup, description)
        with opened(setup) as (runtime, progress):
            checkpoints = Checkpoints(folder.path, setup.run.keep_checkpoints)
            checkpoint = checkpoints.newest(progress.warn)
            if checkpoint is None:
                folder.check_can_start_over()
            training = Training(setup, runtime, progress, fresh=checkpoint is None)
            trainer = training.agent.trainer
            state = _restore(training, checkpoint, setup, description) if checkpoint else saving.RunState()
            if time is not None and setup.run.time and setup.run.time.seconds <= state.seconds:
                raise SettingError(f"time is the new total, and the run has taken {state.seconds:,.0f}s. Give more.")
            planned = before["steps"] if before.get("time", "none") == "none" else UNPLANNED
            if steps is not None and setup.run.steps < min(trainer.steps, planned):
                raise SettingError(f"steps is the new total, and the run is already at {trainer.steps:,}. Give more.")
            _check_offline_updates(training.agent, setup.run.offline_updates or 0)
            step = trainer.global_step
            if setup.run.last_step > max(step, state.last_step):
                check_extension_learns(training.agent.settings, step)
            stored = description["env"] if env_is_named else description["env"] | setup.source.identity()
            _check_new_wrappers(setup, Protocol.read(stored), description["first_config"])
            new_stage, new_env = _changes(Protocol.read(stored), setup.protocol, new_env)
            for stage in folder.stages_ended_since(step):
                state.begin_stage(stage["new_env"])
            if new_stage:
                state.begin_stage(new_env)
            if state.is_finished(setup.run.last_step):
                remedy = (
                    f"It met stop_at. {_TRAIN_ON}" if state.met_stop_at else "More steps or more time would extend it."
                )
                progress.notice(f"{folder.shown} is finished at step {step:,}. {remedy}")
                if final_score.is_owed(folder) and setup.eval_source:
                    with contextlib.closing(RunEvaluator(setup, folder, progress.warn)) as evaluator:
                        evaluator.finish()
                    _sum_up(folder, progress)
                return Run(training.agent, folder.shown)
            if runtime:
                runtime.connect()
            if new_stage:
                kept = folder.begin_stage(setup, step, new_env)
                earlier = f" The best so far is kept as {kept}." if kept else ""
                changed = "environment" if new_env else "evaluation"
                progress.notice(f"The {changed} has changed, so the best policy is chosen anew.{earlier}")
            final_score.discard(folder)
            folder.write_config(setup.config())
            folder.record(**env_entries(setup), device=training.device)
            trust.sign_names(folder)
            reason = "" if checkpoint else ", since it has no checkpoint"
            progress.notice(f"Resuming {folder.shown} on {training.device} at step {step:,}{reason}")
            if state.met_stop_at:
                progress.warn(f"The next evaluation that meets stop_at ends the run again. {_TRAIN_ON}")
            if checkpoint and trainer.steps and trainer.source.buffer is not None and not checkpoint.chunks:
                progress.warn("The checkpoint has no replay, so it refills for `warmup` steps before learning.")
            training.run(folder, checkpoints, state, began)
            _sum_up(folder, progress)
    return Run(training.agent, folder.shown)


def _without_other_budget(before: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a run's settings without its budget of steps if the `changes` give it a time, and the other way round."""
    if "time" in changes:
        replaced = "steps" if before["steps"] else "offline_updates"
    elif "steps" in changes or ("offline_updates" in changes and not before["steps"]):
        replaced = "time"
    else:
        return before
    return {key: value for key, value in before.items() if key != replaced}


def _objects(
    torso: Any, losses: Any, metrics: Any, optimizer: Any, eval_env: Any, against: Any, callback: Any, hooks: Any
) -> dict[str, Any]:
    """Returns, by name, the Python objects that were given. A run cannot save these."""
    if callback is not None and not callable(callback):
        raise SettingError(f"callback must be a function of the metrics, but is {callback!r:.80}.")
    if hooks is not None:
        check_hooks(hooks)
    of_agent = _given(torso=torso, losses=losses, metrics=metrics, optimizer=optimizer)
    return of_agent | _given(eval_env=eval_env, against=against, callback=callback, hooks=hooks)


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def _announce(setup: Setup, folder: RunFolder, device: str, progress: Progress) -> None:
    recipe = "no recipe" if setup.run.recipe == "none" else f"the recipe {setup.run.recipe}"
    progress.notice(f"Training {setup.agent_name} on {setup.source.name} with {recipe}, on {device}, in {folder.shown}")
    if setup.choice:
        progress.notice(f"{setup.choice}. config.toml has its settings.")
    if setup.dataset:
        progress.notice(setup.dataset.summary())
    if (updates := setup.run.offline_updates) and updates != UNPLANNED:
        progress.notice(f"The first {updates:,} steps are offline updates.")


def _sum_up(folder: RunFolder, progress: Progress) -> None:
    if progress.is_shown:
        progress.close()
        for line in diagnosis.summary(folder):
            progress.notice(line)


def _restore(
    training: Training, checkpoint: Checkpoint, setup: Setup, description: Mapping[str, Any]
) -> saving.RunState:
    try:
        state = saving.restore(checkpoint, setup, training.agent.trainer, description["first_config"])
    except SettingError:
        raise
    except (LookupError, ValueError, TypeError, OverflowError) as error:
        raise FileError(
            f"{checkpoint.path} does not fit this agent ({str(error)[:200]}). Resume with the "
            "environment, the objects and the networks' settings that the run began with."
        ) from None
    training.notices.show_the_agents()
    return state


def _check_new_wrappers(setup: Setup, before: Protocol, first_config: Mapping[str, Any]) -> None:
    """Refuses what a new run would, unless it is what the run has had all along, as one of an earlier release may."""
    now, evaluated = setup.protocol, setup.eval_source
    has_new_wrappers = list(setup.run.train_wrappers) != first_config.get("train_wrappers", [])
    if setup.source.refusals and (has_new_wrappers or now.task.differs_from(before.task)):
        raise EnvError(setup.source.refusals[0])
    if evaluated and evaluated.refusals and now.eval_task.differs_from(before.eval_task):
        raise EnvError(f"In eval_env, {evaluated.refusals[0]}")


def _changes(before: Protocol, now: Protocol, new_env: bool | None) -> tuple[bool, bool]:
    """Says whether a resume begins a new stage, and whether that trains on another task. `new_env` is the user's."""
    new_stage = now.rules.differ_from(before.rules)
    if new_env is None:
        new_env = now.task.differs_from(before.task)
        new_stage = new_stage or now.eval_task.differs_from(before.eval_task)
    return new_stage or new_env, new_env


def _check_offline_updates(agent: Agent, wanted: int) -> None:
    made = agent.trainer.offline_updates
    if wanted < made:
        raise SettingError(f"offline_updates is the new total, and the run has already made {made:,}. Give more.")
    if wanted > made and agent.steps:
        raise SettingError(f"Offline updates come first, and the run is already online. Keep them at {made:,}.")
