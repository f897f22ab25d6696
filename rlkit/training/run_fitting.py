"""Fits the settings of a request to its environment: to the spaces, the kind of game and the number of copies."""

from __future__ import annotations

import contextlib

from rlkit.agent.fitting import Fitted, fit_settings
from rlkit.config import fields
from rlkit.config.run_settings import RunSettings
from rlkit.config.sources import Merged, Source
from rlkit.envs.source import EnvSource
from rlkit.envs.spaces import describe
from rlkit.spaces.observations import Encoder, Origins
from rlkit.spaces.origins import find_origin, needs_origin
from rlkit.training import auto, offline
from rlkit.training.games import GameKind, settings_for_game
from rlkit.training.many_copies import for_many_copies
from rlkit.training.request import Request

_STEPS_OF_MANY_COPIES = 20_000  # in a second, roughly


def fit_run(asked: Request, sources: list[Source]) -> tuple[RunSettings, Fitted]:
    """Returns the run's settings and the agent's, with the agent's defaults for the spaces."""
    fitted = fit_settings(asked.cls, *asked.spaces, sources, asked.objects)
    values = fitted.merged.of(RunSettings) | {"offline_updates": asked.run.offline_updates}
    return fields.build(RunSettings, values, asked.name), fitted


def fit_new_run(asked: Request, sources: list[Source]) -> tuple[RunSettings, Fitted]:
    """Returns a new run's settings, which also follow its dataset, its frames, its first observation and its copies."""
    if asked.run.offline_updates:
        sources = [
            Source.tuned("dataset", offline.default_settings(asked.dataset, asked.run, asked.settings)),
            *sources,
        ]
    if asked.source.frames > 1 and asked.settings.image_layout == "auto":
        sources = [*sources, Source.tuned("frame stack", {"image_layout": "stacked"})]
    run, fitted = fit_run(asked, sources)
    if needs_origin(fitted.settings, fitted.encoder) and (origin := _first_origin(asked.source, fitted.encoder)):
        sources = [*sources, Source.tuned("first observation", {"obs_origin": origin})]
        run, fitted = fit_run(asked, sources)
    steps = int(run.time.seconds * _STEPS_OF_MANY_COPIES) if run.time else run.steps
    if scaled := for_many_copies(fitted.settings, run.num_envs * run.workers, steps, _fixed(fitted.merged)):
        return fit_run(asked, [*sources, Source.tuned("number of copies", scaled)])
    return run, fitted


def defaults_for_game(asked: Request, kind: GameKind) -> Source:
    observed, acted = map(describe, asked.spaces)
    encoder = Encoder(observed, asked.settings)
    return Source.tuned("kind of game", settings_for_game(kind, encoder, acted, fields.hints(asked.cls.Settings)))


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
