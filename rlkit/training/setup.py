"""Works out what a run is to be, and refuses what is wrong with it, before TensorFlow is imported."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from rlkit.agent.agent import Agent
from rlkit.agent.fitting import fit_settings
from rlkit.agent.settings import AgentSettings, OffPolicySettings
from rlkit.config import fields, registry
from rlkit.config.recipes import find_recipe
from rlkit.config.run_settings import RunSettings
from rlkit.config.schedules import fix_schedules
from rlkit.config.shadowing import builtin, later_value, shadowed_by, unshadowed_hints
from rlkit.config.synonyms import check_known
from rlkit.envs.atari import is_atari
from rlkit.envs.process import reporting_exits
from rlkit.envs.registry import registered_spec
from rlkit.envs.source import EnvLike, EnvSource
from rlkit.envs.wrapping import Wrapping
from rlkit.errors import SettingError
from rlkit.experience.dataset import Dataset
from rlkit.experience.dataset_files import locate
from rlkit.networks.description import read_layer
from rlkit.networks.torsos import USER_KINDS
from rlkit.training import auto, offline
from rlkit.training.goal_env import find_goal_env

AGENT_OBJECTS = ("torso", "losses", "metrics", "optimizer")
# A recipe's value for the key makes no sense once the user has given one of these.
_OUTDATED_BY = {
    "hidden": ("torso", "layers"),
    "layers": ("torso",),
    "shared_encoder": ("torso", "layers"),
    "blocks": ("torso", "layers"),
    "critic_blocks": ("torso", "layers"),
    "unit_norm": ("torso", "layers"),
    "optimizer_args": ("optimizer",),
    "target_period": ("tau",),
    "tau": ("target_period",),
}
_LITERATURE = {"atari_size": 84, "frame_stack": 4, "cnn": "nature"}


@dataclass(frozen=True)
class Setup:
    """A run's resolved settings, its environments and their spaces."""

    agent_name: str
    agent_class: type[Agent]
    agent: Any  # its settings
    run: RunSettings
    source: EnvSource
    eval_source: EnvSource | None
    spaces: tuple[Any, Any]
    images: bool
    objects: dict[str, Any]  # the Python-only arguments
    choice: str | None = None  # what `auto` chose and why, if it did
    goal_env: Any = None  # with her, a closed copy of the environment, for its compute_reward
    dataset: Dataset | None = None

    def config(self) -> dict[str, Any]:
        return fields.plain(self.run) | fields.plain(self.agent)

    def agent_factory(self, **changes: Any) -> functools.partial[Agent]:
        objects = {name: value for name, value in self.objects.items() if name in AGENT_OBJECTS}
        arguments = vars(self.agent) | objects | {"seed": self.run.seed} | changes
        arguments |= {} if self.goal_env is None else {"goal_env": self.goal_env}
        return functools.partial(self.agent_class, *self.spaces, **arguments)


def resolve(
    agent: str | type[Agent],
    env: EnvLike,
    values: Mapping[str, Any],
    objects: dict[str, Any],
    apply_recipe: bool = True,
) -> Setup:
    """The setup of a run. `values` wins over the recipe, and that over the agent's defaults."""
    if isinstance(agent, str) and fields.canonical(agent) == auto.NAME:
        return _resolve_auto(env, _with_dataset_located(values), objects)
    cls = registry.find(agent) if isinstance(agent, str) else agent
    if not (isinstance(cls, type) and issubclass(cls, Agent)):
        raise SettingError(f"Expected an agent's name or class, but received {agent!r:.80}.")
    name = fields.canonical(agent if isinstance(agent, str) else cls.__name__)
    run_keys = unshadowed_hints(RunSettings, cls.Settings)
    if isinstance(objects.get("eval_env"), str) and "eval_env" in run_keys:
        objects = dict(objects)  # a name is a setting, which the run records
        values = {**values, "eval_env": objects.pop("eval_env")}
    values = _with_dataset_located(values) if "dataset" in run_keys else values
    check_known(values, run_keys | fields.hints(cls.Settings), name)
    if apply_recipe:
        values = _with_recipe(cls, env, dict(values), objects)
    else:
        values = fields.earlier_values(RunSettings, cls.Settings) | dict(values)
    of_run = shadowed_by(RunSettings, cls.Settings) | {key: value for key, value in values.items() if key in run_keys}
    of_agent = {key: value for key, value in values.items() if key not in run_keys}
    asked = fields.build(cls.Settings, of_agent, name)
    for table in (*asked.layers, *(later_value(asked, "critic_layers") or ())):
        read_layer(table, USER_KINDS)
    if builtin(asked).fine_tune and not asked.init_from:
        raise SettingError("fine_tune needs a run or a policy to start from. Give init_from too.")
    given = offline.with_offline_updates(fields.build(RunSettings, of_run, name), asked)
    of_run["offline_updates"] = given.offline_updates
    if given.offline_updates and not asked.init_from:
        of_agent.setdefault("normalize_obs", True)
    wrapping, eval_env = given.wrapping(), objects.get("eval_env", given.eval_env)
    source = _source(env, wrapping, given.train_wrappers)
    with contextlib.closing(source.make_batch(1, 0)) as sample:
        spaces = (sample.observation_space, sample.action_space)
    if apply_recipe and source.frames > 1 and fields.canonical(str(of_agent.get("image_layout", "auto"))) == "auto":
        of_agent["image_layout"] = "stacked"
    agent_settings, encoder = fit_settings(cls, *spaces, of_agent)
    images = encoder.image_side > 0
    goal_env = None
    if isinstance(agent_settings, OffPolicySettings) and builtin(agent_settings).her:
        goal_env = find_goal_env(sample, encoder, wrapping)
    suited = cls.defaults(images, type(spaces[1]).__name__ == "Box")
    run = fields.build(RunSettings, {k: v for k, v in suited.items() if k in run_keys} | of_run, name)
    eval_source = source.for_evaluation() if eval_env is None else _source(eval_env, wrapping)
    run = _fit_to_vector(run, source, eval_source)
    if run.eval_every is None:
        run = dataclasses.replace(run, eval_every=max(run.last_step // 20, 1000))
    if run.remote and cls.learns_in_workers and agent_settings.devices:
        raise SettingError(
            f"{name}'s workers compute the gradients, so devices has none to split. Keep one of the two."
        )
    evaluated = eval_source if run.eval_every else None
    fixed = fix_schedules(agent_settings, run.last_step)
    dataset = offline.read_dataset(run.dataset, source, spaces, encoder, goal_env is not None) if run.dataset else None
    return Setup(name, cls, fixed, run, source, evaluated, spaces, images, objects, goal_env=goal_env, dataset=dataset)


def idle_settings(setup: Setup, given: Collection[str]) -> list[str]:
    """A new run's warnings: about each given setting that cannot apply, and about wrappers that would mislead."""
    reasons = {}
    if not any(source and source.atari for source in (setup.source, setup.eval_source)):
        for key in ("life_loss", "atari_size", "atari_preset", "atari_start"):
            if key in given and getattr(setup.run, key) != getattr(RunSettings, key):
                reasons[key] = "it is for Atari games that are named by their id"
    elif setup.run.atari_preset == "literature" and setup.run.atari_size != _LITERATURE["atari_size"]:
        reasons["atari_preset"] = "atari_size is given too"
    if "cnn" in given and setup.agent.cnn and not setup.images:
        reasons["cnn"] = "no observation is read as an image (see image_layout)"
    if (setup.run.eval_env or "eval_env" in setup.objects) and not setup.run.eval_every:
        reasons["eval_env"] = "eval_every is 0"
    reasons |= {key: reason for key, reason in offline.idle_settings(setup.run, setup.agent).items() if key in given}
    return [f"{key} has no effect, since {reason}." for key, reason in reasons.items()] + setup.source.warnings


def _resolve_auto(env: EnvLike, values: Mapping[str, Any], objects: dict[str, Any]) -> Setup:
    """The setup of the agent that `auto` picks. `values` wins over its choice of settings."""
    run_keys = fields.hints(RunSettings)
    check_known(values, run_keys | auto.settings_of_any_choice(), auto.NAME)
    given = fields.build(RunSettings, {key: value for key, value in values.items() if key in run_keys}, auto.NAME)
    if fields.canonical(given.recipe) not in ("auto", "none"):
        raise SettingError(f"auto takes no recipe. For the recipe {given.recipe}, name its agent.")
    seeing = fields.build(AgentSettings, {k: values[k] for k in ("obs_keys", "image_layout") if k in values}, auto.NAME)
    source = _source(env, given.wrapping(), given.train_wrappers)
    layout = "stacked" if source.frames > 1 and seeing.image_layout == "auto" else seeing.image_layout
    choice = (
        auto.choose(source, given.steps, given.seed, seeing.obs_keys, layout) if given.steps else offline.choose(source)
    )
    said = f"auto chose {choice.agent}, for {choice.reason}"
    try:
        chosen = _on_top_of(choice.settings, env, dict(values), objects) | {"recipe": "none"}
        return dataclasses.replace(resolve(choice.agent, env, chosen, objects), choice=said)
    except SettingError as error:
        raise SettingError(f"{said}. {error}") from None


def _with_dataset_located(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """Done before any environment can change the working directory."""
    named = values.get("dataset")
    return values if named is None or str(named).lower() == "none" else {**values, "dataset": locate(named)}


def _source(env: EnvLike, wrapping: Wrapping, train_wrappers: tuple[str, ...] | None = None) -> EnvSource:
    with reporting_exits(env if isinstance(env, str) else "A wrapper", "importing it"):
        return EnvSource(env, wrapping, train_wrappers)


def _with_recipe(cls: type[Agent], env: EnvLike, values: dict[str, Any], objects: dict[str, Any]) -> dict[str, Any]:
    wanted = str(values.get("recipe", "auto"))
    if isinstance(env, str) and not is_atari(env) and (spec := registered_spec(env)):
        env = spec.id  # with its version, as recipes list it
    chosen, recipe = find_recipe(cls, wanted, env if isinstance(env, str) else None)
    return _on_top_of(recipe, env, values, objects) | {"recipe": chosen}


def _on_top_of(recipe: dict[str, Any], env: EnvLike, values: dict[str, Any], objects: dict[str, Any]) -> dict[str, Any]:
    for key, rivals in _OUTDATED_BY.items():
        if any(rival in objects or values.get(rival) for rival in rivals):
            recipe.pop(key, None)
    preset = fields.canonical(str(values.get("atari_preset")))
    recipe |= _LITERATURE if preset == "literature" and isinstance(env, str) and is_atari(env) else {}
    return recipe | values


def _fit_to_vector(run: RunSettings, source: EnvSource, eval_source: EnvSource) -> RunSettings:
    """The settings for a vector environment that the user made, which sets `num_envs` and cannot be copied."""
    if source.vector is not None:
        if run.remote:
            raise SettingError(
                "A vector environment cannot go to other workers. Pass a callable, or workers=1 and no ray."
            )
        run = dataclasses.replace(run, num_envs=source.vector.num_envs)
    if eval_source.vector is None:
        return run
    if run.eval_every or run.stop_at is not None or eval_source.vector is not source.vector:
        raise SettingError("Evaluation needs environments of its own. Pass an id or a callable as eval_env.")
    return dataclasses.replace(run, eval_every=0)
