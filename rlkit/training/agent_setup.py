"""Sets up a run of one agent: fits its settings to the environment, and refuses what is wrong with them."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from rlkit.agent.agent import Agent
from rlkit.agent.fitting import fit_settings
from rlkit.config import fields, registry
from rlkit.config.run_settings import RunSettings
from rlkit.config.sources import Merged, Source, merge
from rlkit.config.synonyms import refuse_unknown
from rlkit.config.timeline import Timeline
from rlkit.envs.atari import is_atari
from rlkit.envs.process import reporting_exits
from rlkit.envs.source import EnvLike, EnvSource
from rlkit.envs.spaces import describe
from rlkit.envs.wrapping import Wrapping
from rlkit.errors import EnvError, SettingError
from rlkit.evaluation.api import find_opponent
from rlkit.evaluation.players import Player
from rlkit.evaluation.protocol import describe_evaluation
from rlkit.experience.settings import HindsightSettings
from rlkit.networks.description import read_layer
from rlkit.networks.torsos import USER_KINDS
from rlkit.spaces.observations import Encoder, Origins
from rlkit.spaces.origins import find_origin, needs_origin
from rlkit.spaces.picking import Picking
from rlkit.training import auto, offline
from rlkit.training.games import GameKind, kind_of_game, settings_for_game
from rlkit.training.goal_env import find_goal_env
from rlkit.training.many_copies import for_many_copies
from rlkit.training.setup import EVALUATIONS, LITERATURE, Setup

_STEPS_OF_MANY_COPIES = 20_000  # in a second, roughly
_GAME = "kind of game"


def set_up(
    name: str,
    cls: type[Agent],
    env: EnvLike,
    sources: list[Source],
    objects: dict[str, Any],
    is_new: bool,
    team: Sequence[str] = (),
    game: GameKind | None = None,
) -> Setup:
    """Returns the setup of a run of the agent `cls`, which is called `name`.

    The environment is made from the settings without the agent's defaults, since those depend on its spaces.

    Args:
        name: The agent's name.
        cls: Its class.
        env: The environment.
        sources: The settings, of which the later win.
        objects: The user's Python objects, by name.
        is_new: Whether the run is yet to begin. Otherwise its settings are complete.
        team: The order of a team's agents, if it is settled.
        game: The kind of a game, if that has been found out.
    """
    merged = merge(sources, (RunSettings, cls.Settings), objects)
    refuse_unknown(merged.values, fields.hints(RunSettings) | fields.hints(cls.Settings), name)
    asked = fields.build(cls.Settings, merged.of(cls.Settings), name)
    _check_without_env(asked)
    asked_of_run = offline.with_offline_updates(fields.build(RunSettings, merged.of(RunSettings), name), asked)
    wrapping = asked_of_run.wrapping()
    source = env_source(env, wrapping, asked_of_run.train_wrappers).in_order(team)
    with contextlib.closing(source.make_batch(1, 0)) as sample:
        spaces = (sample.observation_space, sample.action_space)
    if is_new and source.refusals:
        raise EnvError(source.refusals[0])
    if is_new and source.game and not any(each.name == _GAME for each in sources):
        encoder, actions = Encoder(describe(spaces[0]), asked), describe(spaces[1])
        for_game = settings_for_game(game or kind_of_game(source), encoder, actions, fields.hints(cls.Settings))
        return set_up(name, cls, env, [Source.tuned(_GAME, for_game), *sources], objects, is_new, team)
    sources = [*sources, *_size_of_simulator(source, asked_of_run, merged.origins.get("num_envs"))]

    dataset: Any = objects.get("dataset", asked_of_run.dataset)
    if is_new and asked_of_run.offline_updates:
        sources = [Source.tuned("dataset", offline.default_settings(dataset, asked_of_run, asked)), *sources]
    if is_new and source.frames > 1 and asked.image_layout == "auto":
        sources = [*sources, Source.tuned("frame stack", {"image_layout": "stacked"})]
    settings, encoder, merged = fit_settings(cls, *spaces, sources, objects)
    if is_new and needs_origin(settings, encoder) and (origin := _first_origin(source, encoder)):
        sources = [*sources, Source.tuned("first observation", {"obs_origin": origin})]
        settings, encoder, merged = fit_settings(cls, *spaces, sources, objects)
    run = fields.build(RunSettings, merged.of(RunSettings) | {"offline_updates": asked_of_run.offline_updates}, name)
    steps = int(run.time.seconds * _STEPS_OF_MANY_COPIES) if run.time else run.steps
    if is_new and (scaled := for_many_copies(settings, run.num_envs * run.workers, steps, _fixed(merged))):
        sources = [*sources, Source.tuned("number of copies", scaled)]
        settings, encoder, merged = fit_settings(cls, *spaces, sources, objects)
        run = dataclasses.replace(run, **{key: value for key, value in scaled.items() if hasattr(run, key)})
    if run.remote and cls.learns_in_workers and settings.devices:
        raise SettingError(
            f"{name}'s workers compute the gradients, so devices has none to split. Keep one of the two."
        )

    uses_hindsight = isinstance(settings, HindsightSettings) and settings.her
    goal_env = find_goal_env(sample, encoder, wrapping) if uses_hindsight else None
    eval_env = objects.get("eval_env", asked_of_run.eval_env)
    elsewhere = None if eval_env is None else env_source(eval_env, wrapping).in_order(source.agents)
    if elsewhere and elsewhere.is_callable:  # only a copy shows its wrappers, and what tells it from another
        elsewhere.make_batch(1, 0).close()
        if is_new and elsewhere.refusals:
            raise EnvError(f"In eval_env, {elsewhere.refusals[0]}")
    eval_source = elsewhere or source.for_evaluation()
    run = _fit_to_vector(run, source, eval_source)
    thins_evaluations = run.eval_every is None and run.stop_at is None
    run, timeline = _with_timeline(run)
    if run.eval_every is None and timeline is None:
        run = dataclasses.replace(run, eval_every=max(run.last_step // EVALUATIONS, 1000))
    if run.evaluates and eval_env is None:
        source, eval_source = source.beside_other_copies(), eval_source.beside_other_copies()
    return Setup(
        agent_name=name,
        agent_class=cls,
        agent=settings,
        run=run,
        origins={key: origin for key, origin in merged.origins.items() if hasattr(run, key) or hasattr(settings, key)},
        source=source,
        eval_source=eval_source if run.evaluates else None,
        evaluation=describe_evaluation(run, elsewhere),
        spaces=spaces,
        images=encoder.image_side > 0,
        objects=objects,
        goal_env=goal_env,
        thins_evaluations=thins_evaluations,
        timeline=timeline,
        opponent=_opponent(objects.get("against", run.against), source),
        picking=Picking.of(encoder, describe(spaces[1]), settings),
        dataset=offline.read_dataset(dataset, run, settings, source, sample, encoder, is_new) if run.dataset else None,
    )


def find_agent(agent: str | type[Agent]) -> tuple[str, type[Agent]]:
    """Returns the name and the class of an agent that is given as either."""
    cls = registry.find(agent) if isinstance(agent, str) else agent
    if not (isinstance(cls, type) and issubclass(cls, Agent)):
        raise SettingError(f"Expected an agent's name or class, but received {agent!r:.80}.")
    if clashes := sorted(fields.hints(cls.Settings).keys() & fields.hints(RunSettings).keys()):
        raise SettingError(
            f"{cls.Settings.__name__} has a field {clashes[0]}, and every run has a setting of that name. Rename the "
            "field, also in the config.toml of its saved runs. To give the run's setting a default, use defaults()."
        )
    return fields.canonical(agent if isinstance(agent, str) else cls.__name__), cls


def preset(env: EnvLike, values: Mapping[str, Any]) -> list[Source]:
    """Returns the source of the Atari preset that the `values` ask for, if they ask for one."""
    if fields.canonical(str(values.get("atari_preset"))) == "literature" and isinstance(env, str) and is_atari(env):
        return [Source.tuned("Atari preset", LITERATURE)]
    return []


def env_source(env: EnvLike, wrapping: Wrapping, train_wrappers: tuple[str, ...] | None = None) -> EnvSource:
    """Returns the source of an environment's copies. This may import the user's code."""
    with reporting_exits(env if isinstance(env, str) else "A wrapper", "importing it"):
        return EnvSource(env, wrapping, train_wrappers)


def _opponent(against: Any, source: EnvSource) -> Player | None:
    if against is None:
        return None
    if not source.is_competitive:
        raise SettingError(f"against is for a competitive game, and {source.name} is none. Leave it out.")
    return None if against == "random" else find_opponent(against)


def _with_timeline(run: RunSettings) -> tuple[RunSettings, Timeline | None]:
    """Returns the timeline that schedules go by, if not the steps. One from a run of another length is dropped."""
    if run.timeline and not run.time and run.timeline.end == run.last_step:
        return run, run.timeline
    return dataclasses.replace(run, timeline=None), Timeline() if run.time else None


def _fixed(merged: Merged) -> set[str]:
    """Returns the names of the settings that the user or a recipe has given, or `auto` for the copies that it runs."""
    fixed = {key for key, source in merged.origins.items() if source.by_user or source.name.startswith("recipe ")}
    if "rollout_length" in merged.origins and merged.origins["rollout_length"].name == auto.NAME:
        return fixed | {"rollout_length", "batch_size"}
    return fixed


def _first_origin(source: EnvSource, encoder: Encoder) -> Origins:
    """Resets a copy for it, since workers and datasets need one origin before the run's first step."""
    with contextlib.closing(source.make_batch(1, 0)) as sample:
        return find_origin(encoder, sample.reset().observations)


def _check_without_env(settings: Any) -> None:
    for table in (*settings.layers, *getattr(settings, "critic_layers", ())):
        read_layer(table, USER_KINDS)
    if settings.fine_tune and not settings.init_from:
        raise SettingError("fine_tune needs a run or a policy to start from. Give init_from too.")


def _size_of_simulator(source: EnvSource, run: RunSettings, origin: Source | None) -> list[Source]:
    """Returns a source with a batched simulator's own `num_envs`, unless the user has chosen one that it can have."""
    if not source.is_batched:
        return []
    wanted = run.num_envs if origin and origin.by_user else None
    copies = source.count_copies(wanted)
    if copies == wanted:
        return []
    if wanted and source.vector is None:
        raise SettingError(
            f"num_envs is {wanted:,}, but {source.name} always makes {copies:,} copies. "
            "Set it to that or leave it out, or give the factory a parameter num_envs."
        )
    return [Source.tuned("batched simulator", {"num_envs": copies})]


def _fit_to_vector(run: RunSettings, source: EnvSource, eval_source: EnvSource) -> RunSettings:
    """Fits the settings to a vector environment that the user made, which cannot be copied."""
    if source.vector is not None and run.remote:
        raise SettingError("A vector environment cannot go to other workers. Pass a callable, or workers=1 and no ray.")
    if eval_source.vector is None:
        return run
    if run.eval_every or run.stop_at is not None or eval_source.vector is not source.vector:
        raise SettingError("Evaluation needs environments of its own. Pass an id or a callable as eval_env.")
    return dataclasses.replace(run, eval_every=0)
