"""Works out what a run is to be, and refuses what is wrong with it, before TensorFlow is imported."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rlkit.agent.agent import Agent
from rlkit.agent.fitting import fit_settings
from rlkit.config import fields, registry
from rlkit.config.recipes import find_recipe
from rlkit.config.run_settings import RunSettings
from rlkit.config.sources import Merged, Source, merge
from rlkit.config.synonyms import refuse_unknown
from rlkit.config.timeline import Timeline
from rlkit.envs.atari import is_atari
from rlkit.envs.process import reporting_exits
from rlkit.envs.registry import registered_spec
from rlkit.envs.source import EnvLike, EnvSource
from rlkit.envs.spaces import describe
from rlkit.envs.wrapping import Wrapping
from rlkit.errors import EnvError, SettingError
from rlkit.evaluation.api import find_opponent
from rlkit.evaluation.players import Player
from rlkit.evaluation.protocol import Protocol, describe_evaluation
from rlkit.experience.datasets.dataset import Dataset
from rlkit.experience.datasets.files import IN_PYTHON, locate
from rlkit.experience.settings import HindsightSettings
from rlkit.networks.description import read_layer
from rlkit.networks.torsos import USER_KINDS
from rlkit.spaces.observations import Encoder, Origins
from rlkit.spaces.origins import find_origin, needs_origin
from rlkit.spaces.picking import Picking
from rlkit.spaces.settings import ObservationSettings
from rlkit.system.files import user_path
from rlkit.system.machine import cores
from rlkit.training import auto, auto_games, auto_timed, offline
from rlkit.training.auto_pipeline import with_pipeline
from rlkit.training.costs import Costs
from rlkit.training.games import GameKind, is_zero_sum, kind_of_game, settings_for_game
from rlkit.training.goal_env import find_goal_env
from rlkit.training.many_copies import for_many_copies
from rlkit.training.task import Task

EVALUATIONS = 20  # in a run, by default
# With any of these, the user has said what the policy sees.
_OWN_VIEW = {"frame_stack", "shrink_frames", "image_layout", "memory", "torso", "layers", "dataset", "init_from"}
_AGENT_OBJECTS = ("torso", "losses", "metrics", "optimizer")
_STEPS_OF_MANY_COPIES = 20_000  # in a second, roughly
_GAME = "kind of game"
_LITERATURE = {"atari_size": 84, "frame_stack": 4, "cnn": "nature"}


@dataclass(frozen=True)
class Setup:
    """A setup is a run's resolved settings, its environments and their spaces."""

    agent_name: str
    agent_class: type[Agent]
    agent: Any  # its settings. A percentage gets its steps when the agent is built, or the run resumed
    run: RunSettings
    origins: dict[str, Source]  # of each setting that does not have its field's default
    source: EnvSource
    eval_source: EnvSource | None
    evaluation: dict[str, Any]  # as the record of the environment holds it
    spaces: tuple[Any, Any]
    images: bool
    objects: dict[str, Any]  # the Python-only arguments
    choice: str | None = None  # what `auto` chose and why, if it did
    goal_env: Any = None  # with her, a closed copy of the environment, for its compute_reward
    dataset: Dataset | None = None
    if_endless: Mapping[str, Any] | None = None  # the settings that `auto` changes if no early episode terminates
    thins_evaluations: bool = False  # whether some are left out if they are slow, as nobody asked for their interval
    timeline: Timeline | None = None  # of a run that has a budget of time, or repeats one that had
    picking: Picking | None = None  # if the action picks a row of a set
    opponent: Player | None = None  # in the evaluations of a competitive game, unless that is random play

    def settled(self, changes: Mapping[str, Any]) -> Setup:
        """Returns the setup with these `changes` to the agent's settings, and nothing left for `auto` to choose."""
        return dataclasses.replace(self, agent=dataclasses.replace(self.agent, **changes), if_endless=None)

    def config(self) -> dict[str, Any]:
        """Returns every setting, as `config.toml` holds it."""
        return fields.plain(self.run) | fields.plain(self.agent)

    def env_record(self) -> dict[str, Any]:
        """Returns the record of the environment and its evaluation, which the run and its policies store."""
        return self.source.describe() | {"evaluation": self.evaluation}

    @property
    def protocol(self) -> Protocol:
        """The run's tasks, and the rules by which it is scored."""
        return Protocol.read(self.env_record())

    def agent_factory(self, **changes: Any) -> functools.partial[Agent]:
        """Returns what builds the agent, with these `changes` to its keywords."""
        objects = {name: value for name, value in self.objects.items() if name in _AGENT_OBJECTS}
        budget = self.timeline or self.run.last_step
        arguments = vars(self.agent) | objects | {"seed": self.run.seed, "steps": budget} | changes
        if self.goal_env is not None:
            arguments["goal_env"] = self.goal_env
        return functools.partial(self.agent_class, *self.spaces, **arguments)


def resolve(
    agent: str | type[Agent], env: EnvLike, given: Mapping[str, Any] | Sequence[Source], objects: dict[str, Any]
) -> Setup:
    """Returns the setup of a new run, without measuring anything. The arguments are those of `candidates`."""
    return candidates(agent, env, given, objects, Costs())[0]


def candidates(
    agent: str | type[Agent],
    env: EnvLike,
    given: Mapping[str, Any] | Sequence[Source],
    objects: dict[str, Any],
    costs: Costs,
) -> list[Setup]:
    """Returns the setups that a new run may have. Only `auto` with a budget of time has more than one.

    Args:
        agent: "auto", an agent's name, or its class.
        env: The environment.
        given: The user's settings, from one source or several. They win over the recipe or `auto`'s choice.
        objects: The user's Python objects, by name.
        costs: What a step and an update cost.
    """
    sources = [Source("flags or keywords", given)] if isinstance(given, Mapping) else list(given)
    sources, objects = _with_names_as_settings(sources, objects)
    if _is_auto(agent):
        return _resolve_auto(env, sources, objects, costs)
    name, cls = find_agent(agent)
    values = merge(sources).values
    refuse_unknown(values, fields.hints(RunSettings) | fields.hints(cls.Settings), name)
    recipe_name, recipe = find_recipe(cls, str(values.get("recipe", "auto")), _listed_id(env))
    tuned = Source.tuned(f"recipe {recipe_name}", recipe)
    setup = _resolve(name, cls, env, [tuned, *_preset(env, values), *sources], objects, is_new=True)
    return [dataclasses.replace(setup, run=dataclasses.replace(setup.run, recipe=recipe_name))]


def resolve_stored(
    name: str, cls: type[Agent], env: EnvLike, values: dict[str, Any], objects: dict[str, Any], team: Sequence[str] = ()
) -> Setup:
    """Returns the setup of a run that is resumed. Its stored `values` are complete, so nothing is chosen anew.

    The agents of a `team` keep the order that they had.
    """
    refuse_unknown(values, fields.hints(RunSettings) | fields.hints(cls.Settings), name)
    sources, objects = _with_names_as_settings([Source("config.toml", values)], objects)
    return _resolve(name, cls, env, sources, objects, is_new=False, team=team)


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


def setting_names(agent: str | type[Agent]) -> Collection[str]:
    """Returns the names of an agent's own settings. For "auto", they are those of every agent that it may pick."""
    return auto.settings_of_any_choice() if _is_auto(agent) else fields.hints(find_agent(agent)[1].Settings)


def idle_settings(setup: Setup) -> list[str]:
    """Returns a new run's warning about each setting of the user's that cannot apply."""
    run, reasons = setup.run, offline.idle_settings(setup.run, setup.agent)
    if not any(source and source.atari for source in (setup.source, setup.eval_source)):
        for key in ("life_loss", "atari_size", "atari_preset", "atari_start"):
            if getattr(run, key) != getattr(RunSettings, key):
                reasons[key] = "it is for Atari games that are named by their id"
    elif run.atari_preset == "literature" and run.atari_size != _LITERATURE["atari_size"]:
        reasons["atari_preset"] = "atari_size is given too"
    if setup.agent.cnn and not setup.images:
        reasons["cnn"] = "no observation is read as an image (see image_layout)"
    if (run.eval_env or "eval_env" in setup.objects) and not run.evaluates:
        reasons["eval_env"] = "eval_every is 0"
    given = {key for key, source in setup.origins.items() if source.by_user} | setup.objects.keys()
    return [f"{key} has no effect, since {reason}." for key, reason in reasons.items() if key in given]


def _resolve(
    name: str,
    cls: type[Agent],
    env: EnvLike,
    sources: list[Source],
    objects: dict[str, Any],
    is_new: bool,
    team: Sequence[str] = (),
) -> Setup:
    """The environment is made from the settings without the agent's defaults, since those depend on its spaces."""
    merged = merge(sources, (RunSettings, cls.Settings), objects)
    refuse_unknown(merged.values, fields.hints(RunSettings) | fields.hints(cls.Settings), name)
    asked = fields.build(cls.Settings, merged.of(cls.Settings), name)
    _check_without_env(asked)
    asked_of_run = offline.with_offline_updates(fields.build(RunSettings, merged.of(RunSettings), name), asked)
    wrapping = asked_of_run.wrapping()
    source = _env_source(env, wrapping, asked_of_run.train_wrappers).in_order(team)
    with contextlib.closing(source.make_batch(1, 0)) as sample:
        spaces = (sample.observation_space, sample.action_space)
    if is_new and source.refusals:
        raise EnvError(source.refusals[0])
    if is_new and source.game and not any(each.name == _GAME for each in sources):
        encoder, is_discrete = Encoder(describe(spaces[0]), asked), describe(spaces[1])["kind"] == "discrete"
        for_game = settings_for_game(kind_of_game(source), encoder, is_discrete, fields.hints(cls.Settings))
        return _resolve(name, cls, env, [Source.tuned(_GAME, for_game), *sources], objects, is_new, team)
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
    if run.remote and cls.learns_in_workers and settings.devices:
        raise SettingError(
            f"{name}'s workers compute the gradients, so devices has none to split. Keep one of the two."
        )

    uses_hindsight = isinstance(settings, HindsightSettings) and settings.her
    goal_env = find_goal_env(sample, encoder, wrapping) if uses_hindsight else None
    eval_env = objects.get("eval_env", asked_of_run.eval_env)
    elsewhere = None if eval_env is None else _env_source(eval_env, wrapping).in_order(source.agents)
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


def _resolve_auto(env: EnvLike, sources: list[Source], objects: dict[str, Any], costs: Costs) -> list[Setup]:
    """Returns the setup of each of `auto`'s candidates that the user's settings fit."""
    merged = merge(sources, (RunSettings,))
    refuse_unknown(merged.values, fields.hints(RunSettings) | auto.settings_of_any_choice(), auto.NAME)
    run = fields.build(RunSettings, merged.of(RunSettings), auto.NAME)
    if fields.canonical(run.recipe) not in ("auto", "none"):
        raise SettingError(f"auto takes no recipe. For the recipe {run.recipe}, name its agent.")
    seeing = fields.build(ObservationSettings, merged.of(ObservationSettings), auto.NAME)
    task = Task.of(_env_source(env, run.wrapping(), run.train_wrappers), run.seed, seeing)
    has_own_view = not _OWN_VIEW.isdisjoint({*merged.values, *objects})
    if view := {} if has_own_view else auto.view_of_camera(task):
        wrapping = dataclasses.replace(run, **view).wrapping()  # type: ignore[arg-type]
        task = Task.of(_env_source(env, wrapping, run.train_wrappers), run.seed, seeing)
    if run.timeline:
        recorded = merged.values.keys() - fields.hints(RunSettings).keys()
        fitting = [name for name in auto.AGENTS if recorded <= set(setting_names(name))] or auto.AGENTS
        choices = [auto.Choice(fitting[0], {}, "the settings that a budget of time has come to")]
    elif game := _competitive_game(env, task.source, run):
        choices = [auto_games.choose(game, task.encoder.image_side > 0, task.has_critic_input)]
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
            setup = _resolve_choice(choice._replace(settings=choice.settings | common), env, sources, objects)
        except SettingError as error:
            refusals.append(error)
            continue
        if not any((x.agent_name, x.agent.gamma) == (setup.agent_name, setup.agent.gamma) for x in setups):
            setups.append(setup)
    if not setups:
        raise refusals[0]
    return setups


def _competitive_game(env: EnvLike, source: EnvSource, run: RunSettings) -> GameKind | None:
    """Returns the kind of a game that is competitive. Agents that act at the same time are so if it is zero-sum."""
    if not source.game and len(source.agents) > 1 and run.competitive is None and not run.dataset:
        source = _env_source(env, dataclasses.replace(run, competitive=True).wrapping(), run.train_wrappers)
        if not is_zero_sum(source):
            return None
    kind = kind_of_game(source) if source.game else None
    return kind if kind and kind.is_competitive else None


def _resolve_choice(choice: auto.Choice, env: EnvLike, sources: list[Source], objects: dict[str, Any]) -> Setup:
    given = merge(sources, (RunSettings,)).values
    if "her" in given:  # then it is the user's choice, which is never dropped
        choice.settings.pop("her_optional", None)
    said = f"auto chose {choice.agent}, for {choice.reason}"
    sources = [Source.tuned(auto.NAME, choice.settings), *_preset(env, given), *sources]
    try:
        setup = _resolve(*find_agent(choice.agent), env, sources, objects, is_new=True)
    except SettingError as error:
        raise SettingError(f"{said}. {error}") from None
    chosen = {key for key, origin in setup.origins.items() if origin is sources[0]}
    if_endless = {key: value for key, value in choice.if_endless.items() if key in chosen}
    run = dataclasses.replace(setup.run, recipe="none")
    setup = dataclasses.replace(setup, run=run, choice=said, if_endless=if_endless or None)
    return setup.settled({} if setup.dataset.terminals.any() else if_endless) if setup.dataset else setup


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


def _is_auto(agent: str | type[Agent]) -> bool:
    return isinstance(agent, str) and fields.canonical(agent) == auto.NAME


def _with_names_as_settings(sources: list[Source], objects: dict[str, Any]) -> tuple[list[Source], dict[str, Any]]:
    """Makes an `eval_env` or an opponent that is a name a setting, which the run records, and makes paths absolute.

    That must be done before any environment can change the working directory. A dataset of arrays is an object.
    """
    settings, objects = {}, dict(objects)
    if isinstance(objects.get("eval_env"), str):
        settings["eval_env"] = objects.pop("eval_env")
    if isinstance(objects.get("against"), str | os.PathLike):
        against = objects.pop("against")
        settings["against"] = str(user_path(against).absolute()) if user_path(against).exists() else os.fspath(against)
    dataset = merge(sources).values.get("dataset")
    if isinstance(dataset, Mapping):
        objects["dataset"], settings["dataset"] = dataset, IN_PYTHON
    elif dataset is not None and str(dataset).lower() != "none":
        settings["dataset"] = locate(dataset)
    return [*sources, Source("flags or keywords", settings)], objects


def _check_without_env(settings: Any) -> None:
    for table in (*settings.layers, *getattr(settings, "critic_layers", ())):
        read_layer(table, USER_KINDS)
    if settings.fine_tune and not settings.init_from:
        raise SettingError("fine_tune needs a run or a policy to start from. Give init_from too.")


def _listed_id(env: EnvLike) -> str | None:
    """Returns the id with its version, as recipes list it, or None for an environment that has none."""
    if not isinstance(env, str):
        return None
    spec = None if is_atari(env) else registered_spec(env)
    return spec.id if spec else env


def _preset(env: EnvLike, values: Mapping[str, Any]) -> list[Source]:
    if fields.canonical(str(values.get("atari_preset"))) == "literature" and isinstance(env, str) and is_atari(env):
        return [Source.tuned("Atari preset", _LITERATURE)]
    return []


def _env_source(env: EnvLike, wrapping: Wrapping, train_wrappers: tuple[str, ...] | None = None) -> EnvSource:
    with reporting_exits(env if isinstance(env, str) else "A wrapper", "importing it"):
        return EnvSource(env, wrapping, train_wrappers)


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
