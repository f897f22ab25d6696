"""Reads what a run was asked for, and makes a first copy of its environment."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

from rlkit.agent.agent import Agent
from rlkit.config import fields
from rlkit.config.run_settings import RunSettings
from rlkit.config.sources import Merged, Source, merge
from rlkit.config.synonyms import refuse_unknown
from rlkit.envs.batch import EnvBatch
from rlkit.envs.process import reporting_exits
from rlkit.envs.source import EnvLike, EnvSource
from rlkit.envs.wrapping import Wrapping
from rlkit.errors import SettingError
from rlkit.networks.description import read_layer
from rlkit.networks.torsos import USER_KINDS
from rlkit.training import offline


@dataclasses.dataclass(frozen=True)
class Request:
    """A request is what was asked for, before the agent's defaults, with the environment that this makes."""

    name: str
    cls: type[Agent]
    objects: dict[str, Any]
    merged: Merged
    settings: Any  # an instance of the agent's `Settings`
    run: RunSettings
    source: EnvSource
    sample: EnvBatch  # of one copy, which has been closed

    @property
    def spaces(self) -> tuple[Any, Any]:
        return self.sample.observation_space, self.sample.action_space

    @property
    def dataset(self) -> Any:
        return self.objects.get("dataset", self.run.dataset)


def read_request(
    name: str, cls: type[Agent], env: EnvLike, sources: list[Source], objects: dict[str, Any], team: Sequence[str]
) -> Request:
    """Refuses what is wrong with the settings alone, and then makes one copy of the environment."""
    merged = merge(sources, (RunSettings, cls.Settings), objects)
    refuse_unknown(merged.values, fields.hints(RunSettings) | fields.hints(cls.Settings), name)
    settings = fields.build(cls.Settings, merged.of(cls.Settings), name)
    _check_without_env(settings)
    run = offline.with_offline_updates(fields.build(RunSettings, merged.of(RunSettings), name), settings)
    source = env_source(env, run.wrapping(), run.train_wrappers).in_order(team)
    with contextlib.closing(source.make_batch(1, 0)) as sample:
        return Request(name, cls, objects, merged, settings, run, source, sample)


def env_source(env: EnvLike, wrapping: Wrapping, train_wrappers: tuple[str, ...] | None = None) -> EnvSource:
    """Returns the source of an environment's copies. This may import the user's code."""
    with reporting_exits(env if isinstance(env, str) else "A wrapper", "importing it"):
        return EnvSource(env, wrapping, train_wrappers)


def _check_without_env(settings: Any) -> None:
    for table in (*settings.layers, *getattr(settings, "critic_layers", ())):
        read_layer(table, USER_KINDS)
    if settings.fine_tune and not settings.init_from:
        raise SettingError("fine_tune needs a run or a policy to start from. Give init_from too.")
