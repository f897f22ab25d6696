"""Sets up a run of `auto`: asks the rules that suit the task for their choices, and sets up each."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from typing import Any

from rlkit.config import fields
from rlkit.config.run_settings import RunSettings
from rlkit.config.sources import Source, merge
from rlkit.config.synonyms import refuse_unknown
from rlkit.envs.source import EnvLike, EnvSource
from rlkit.errors import SettingError
from rlkit.spaces.settings import ObservationSettings
from rlkit.system.machine import cores
from rlkit.training import auto, auto_games, auto_timed, offline
from rlkit.training.agent_setup import find_agent, preset, set_up
from rlkit.training.auto_pipeline import with_pipeline
from rlkit.training.costs import Costs
from rlkit.training.games import GameKind, is_zero_sum, kind_of_game
from rlkit.training.request import env_source
from rlkit.training.setup import Setup
from rlkit.training.task import Task

# With any of these, the user has said what the policy sees.
_OWN_VIEW = {"frame_stack", "shrink_frames", "image_layout", "memory", "torso", "layers", "dataset", "init_from"}


def set_up_candidates(env: EnvLike, sources: list[Source], objects: dict[str, Any], costs: Costs) -> list[Setup]:
    """Returns the setup of each of `auto`'s candidates that the user's settings fit."""
    merged = merge(sources, (RunSettings,))
    refuse_unknown(merged.values, fields.hints(RunSettings) | auto.settings_of_any_choice(), auto.NAME)
    run = fields.build(RunSettings, merged.of(RunSettings), auto.NAME)
    if fields.canonical(run.recipe) not in ("auto", "none"):
        raise SettingError(f"auto takes no recipe. For the recipe {run.recipe}, name its agent.")
    seeing = fields.build(ObservationSettings, merged.of(ObservationSettings), auto.NAME)
    task = Task.of(env_source(env, run.wrapping(), run.train_wrappers), run.seed, seeing)
    has_own_view = not _OWN_VIEW.isdisjoint({*merged.values, *objects})
    if view := {} if has_own_view else auto.view_of_camera(task):
        wrapping = dataclasses.replace(run, **view).wrapping()  # type: ignore[arg-type]
        task = Task.of(env_source(env, wrapping, run.train_wrappers), run.seed, seeing)
    game = None
    if run.timeline:
        choices = [auto.Choice(_agent_with(merged.values), {}, "the settings that a budget of time has come to")]
    elif game := _competitive_game(env, task.source, run):
        choices = [auto_games.choose(game, task)]
    elif run.dataset and (choice := offline.choose(objects.get("dataset", run.dataset), task.source, run.steps)):
        choices = [choice]
    elif run.time and not run.dataset:
        choices = auto_timed.candidates(task, run.time.seconds, costs)
    else:
        choices = [auto.choose(task, run.steps)]
    choices = [with_pipeline(choice, run, merged, objects) for choice in choices]
    # TensorFlow's threads are set once in a process, so all the candidates get what any needs.
    needs_threads = len(choices) > 1 and any(choice.settings.get("parallel_objectives") for choice in choices)
    common = view | ({"threads": cores()} if needs_threads else {})
    setups: list[Setup] = []
    refusals = []
    for choice in choices:
        try:
            setup = _set_up_choice(choice._replace(settings=choice.settings | common), env, sources, objects, game)
        except SettingError as error:
            refusals.append(error)
            continue
        if not any((x.agent_name, x.agent.gamma) == (setup.agent_name, setup.agent.gamma) for x in setups):
            setups.append(setup)
    if not setups:
        raise refusals[0]
    return setups


def _agent_with(recorded: Collection[str]) -> str:
    """Returns the first of `auto`'s agents that has all the settings which an earlier run has `recorded`."""
    own = set(recorded) - fields.hints(RunSettings).keys()
    fitting = (name for name in auto.AGENTS if own <= fields.hints(find_agent(name)[1].Settings).keys())
    return next(fitting, auto.AGENTS[0])


def _competitive_game(env: EnvLike, source: EnvSource, run: RunSettings) -> GameKind | None:
    """Returns the kind of a game that is competitive. Agents that act at the same time are so if it is zero-sum."""
    if not source.game and len(source.agents) > 1 and run.competitive is None and not run.dataset:
        source = env_source(env, dataclasses.replace(run, competitive=True).wrapping(), run.train_wrappers)
        if not is_zero_sum(source):
            return None
    kind = kind_of_game(source) if source.game else None
    return kind if kind and kind.is_competitive else None


def _set_up_choice(
    choice: auto.Choice, env: EnvLike, sources: list[Source], objects: dict[str, Any], game: GameKind | None
) -> Setup:
    given = merge(sources, (RunSettings,)).values
    if "her" in given:  # then it is the user's choice, which is never dropped
        choice.settings.pop("her_optional", None)
    said = f"auto chose {choice.agent}, for {choice.reason}"
    sources = [Source.tuned(auto.NAME, choice.settings), *preset(env, given), *sources]
    try:
        setup = set_up(*find_agent(choice.agent), env, sources, objects, is_new=True, game=game)
    except SettingError as error:
        raise SettingError(f"{said}. {error}") from None
    chosen = {key for key, origin in setup.origins.items() if origin is sources[0]}
    if_endless = {key: value for key, value in choice.if_endless.items() if key in chosen}
    run = dataclasses.replace(setup.run, recipe="none")
    setup = dataclasses.replace(setup, run=run, choice=said, if_endless=if_endless or None)
    return setup.settled({} if setup.dataset.terminals.any() else if_endless) if setup.dataset else setup
