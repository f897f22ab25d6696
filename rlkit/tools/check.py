"""`check`, which looks for what is wrong with an environment or with a run."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlkit.checks.env import check_env
from rlkit.checks.findings import Report
from rlkit.config import fields
from rlkit.config.files import read_config
from rlkit.config.groups import pick
from rlkit.config.run_settings import EnvSettings
from rlkit.config.synonyms import refuse_unknown
from rlkit.envs.process import reporting_exits
from rlkit.envs.source import EnvLike, EnvSource
from rlkit.errors import SettingError
from rlkit.migrations import config as config_migrations
from rlkit.spaces.settings import Reading, SetSettings
from rlkit.system.files import user_path
from rlkit.training import trust
from rlkit.training.diagnosis import check_run
from rlkit.training.folder import RunFolder

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class CheckSettings(SetSettings, EnvSettings):
    """The settings of a check are those of the environment and its sets, and a seed."""

    seed: int = fields.setting(0, "The seed of the episodes and of the random actions.", low=0)


def check(
    target: EnvLike | PathLike, *, env: EnvLike | None = None, config: PathLike | None = None, **settings: Any
) -> Report:
    """Finds what would waste a run on an environment, or says why a run fell short. It needs no TensorFlow.

    An environment is played with random actions for a few seconds. A run is judged by its logs and its policies.

    Args:
        target: An environment as `train` takes it, or a run or its folder.
        env: For a run, the environment on which its policies play anew. By default the run's final score stands.
        config: For an environment, a TOML file of settings, of which those of the environment are read.
        **settings: For an environment, `seed` and the settings that make it, such as `env_kwargs` and `wrappers`.
    """
    if isinstance(target, os.PathLike) or (isinstance(target, str) and _is_path(target)):
        if given := [*settings, *(["config"] if config else [])]:
            raise SettingError(f"A run is checked with its own settings, so leave out {', '.join(given)}.")
        return check_run(RunFolder(target), env)
    if env is not None:
        raise SettingError("env is for checking a run on another environment. Give the environment alone.")
    values = fields.canonical_keys(settings)
    refuse_unknown(values, fields.hints(CheckSettings), "check")
    if config:
        values = _in_file(user_path(config), values) | values
    chosen = fields.build(CheckSettings, values, "check")
    with reporting_exits(target if isinstance(target, str) else "A wrapper", "importing it"):
        source = EnvSource(target, chosen.wrapping(), chosen.train_wrappers)
    return check_env(source, chosen.seed, Reading(**vars(pick(SetSettings, chosen))))


def _is_path(text: str) -> bool:
    """Tells a run's folder, or a mistyped one, from an environment's id, which may have a slash too."""
    path = user_path(text)
    return (path / "run.json").exists() or path.is_absolute() or (len(path.parts) > 1 and Path(path.parts[0]).is_dir())


def _in_file(file: Path, overridden: dict[str, Any]) -> dict[str, Any]:
    trust.check_config(file, overridden.keys())
    values = config_migrations.migrate(read_config(file), ())
    return {key: value for key, value in values.items() if key in fields.hints(CheckSettings)}
