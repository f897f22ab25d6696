"""Sets up a run of one agent: fits its settings to the environment, and refuses what is wrong with them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from rlkit.agent.agent import Agent
from rlkit.config import fields, registry
from rlkit.config.run_settings import RunSettings
from rlkit.config.sources import Source
from rlkit.config.timeline import Timeline
from rlkit.envs.atari import is_atari
from rlkit.envs.source import EnvLike, EnvSource
from rlkit.envs.spaces import describe
from rlkit.errors import EnvError, SettingError
from rlkit.evaluation.api import find_opponent
from rlkit.evaluation.players import Player
from rlkit.evaluation.protocol import describe_evaluation
from rlkit.experience.settings import HindsightSettings
from rlkit.spaces.picking import Picking
from rlkit.training import offline
from rlkit.training.games import GameKind, kind_of_game
from rlkit.training.goal_env import find_goal_env
from rlkit.training.request import Request, env_source, read_request
from rlkit.training.run_fitting import defaults_for_game, fit_new_run, fit_run
from rlkit.training.setup import EVALUATIONS, LITERATURE, Setup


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
    asked = read_request(name, cls, env, sources, objects, team)
    if is_new and asked.source.refusals:
        raise EnvError(asked.source.refusals[0])
    if is_new and asked.source.game:  # its defaults change what the players see, so the environment is made again
        sources = [defaults_for_game(asked, game or kind_of_game(asked.source)), *sources]
        asked = read_request(name, cls, env, sources, objects, team)
    sources = [*sources, *_size_of_simulator(asked.source, asked.run, asked.merged.origins.get("num_envs"))]
    run, (settings, encoder, merged) = fit_new_run(asked, sources) if is_new else fit_run(asked, sources)
    if run.remote and cls.learns_in_workers and settings.devices:
        raise SettingError(
            f"{name}'s workers compute the gradients, so devices has none to split. Keep one of the two."
        )

    source, sample = asked.source, asked.sample
    uses_hindsight = isinstance(settings, HindsightSettings) and settings.her
    goal_env = find_goal_env(sample, encoder, asked.run.wrapping()) if uses_hindsight else None
    elsewhere = _source_of_eval_env(asked, is_new)
    eval_source = elsewhere or source.for_evaluation()
    run = _fit_to_vector(run, source, eval_source)
    thins_evaluations = run.eval_every is None and run.stop_at is None
    run, timeline = _with_timeline(run)
    if run.eval_every is None and timeline is None:
        run = dataclasses.replace(run, eval_every=max(run.last_step // EVALUATIONS, 1000))
    if run.evaluates and elsewhere is None:
        source, eval_source = source.beside_other_copies(), eval_source.beside_other_copies()
    dataset = (
        offline.read_dataset(asked.dataset, run, settings, source, sample, encoder, is_new) if run.dataset else None
    )
    return Setup(
        agent_name=name,
        agent_class=cls,
        agent=settings,
        run=run,
        origins={key: origin for key, origin in merged.origins.items() if hasattr(run, key) or hasattr(settings, key)},
        source=source,
        eval_source=eval_source if run.evaluates else None,
        evaluation=describe_evaluation(run, elsewhere),
        spaces=asked.spaces,
        images=encoder.image_side > 0,
        objects=objects,
        goal_env=goal_env,
        thins_evaluations=thins_evaluations,
        timeline=timeline,
        opponent=_opponent(objects.get("against", run.against), source),
        picking=Picking.of(encoder, describe(sample.action_space), settings),
        dataset=dataset,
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


def _source_of_eval_env(asked: Request, is_new: bool) -> EnvSource | None:
    eval_env = asked.objects.get("eval_env", asked.run.eval_env)
    if eval_env is None:
        return None
    source = env_source(eval_env, asked.run.wrapping()).in_order(asked.source.agents)
    if source.is_callable:  # only a copy shows its wrappers, and what tells it from another
        source.make_batch(1, 0).close()
        if is_new and source.refusals:
            raise EnvError(f"In eval_env, {source.refusals[0]}")
    return source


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
