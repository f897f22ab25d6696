"""What a run logs: episodes, scalars, and now and then histograms and images."""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np

from rlkit.agent.agent import Agent
from rlkit.config.run_settings import LogSettings, SummaryKind
from rlkit.experience.episodes import Episodes
from rlkit.scopes import any_scope_vars
from rlkit.summary import Writer
from rlkit.system.files import cannot_write
from rlkit.workers.base import Workers

_FROM_A_BATCH = {"gradients", "losses", "activations", "images"}
_LEAST_SECONDS_BETWEEN_HISTOGRAMS = 10
_TIME_FRACTION_FOR_HISTOGRAMS = 0.01
_EPISODES_TO_FIND_INFO = 20
_RECENT_EPISODES = 50


def shown_variables(agent: Agent, scopes: Sequence[str]) -> dict[str, Any]:
    """Returns the variables that the summaries show: those in `scopes`, or without any, all but the targets."""
    return any_scope_vars(agent.variables, scopes) or agent.trainer.scoped.online()


def episode_means(family: str, episodes: Episodes) -> dict[str, float]:
    """Returns the means of some episodes, under tags that begin with `family`."""
    if not episodes:
        return {}
    means = {"return": float(episodes.returns.mean()), "length": float(episodes.lengths.mean())}
    means |= {f"info/{key}": mean for key, mean in episodes.info_means().items()}
    return {f"{family}/{name}": mean for name, mean in means.items()}


def episode_lines(episodes: Episodes) -> str:
    """Returns a line of JSON for each episode, in which an infinite number is null and NaN is left out.

    A batched simulator may end 100,000 episodes a second, so each column's distinct values are formatted in one call.
    """
    if not episodes:
        return ""
    columns = {"step": episodes.step, "return": episodes.returns, "length": episodes.lengths}
    columns |= {f"info/{key}": values for key, values in episodes.info.items()}
    cells = np.full((len(episodes), len(columns) + 1), "}\n", object)
    for index, (key, column) in enumerate(columns.items()):
        values, positions = np.unique(column, return_inverse=True)
        texts = np.array(json.dumps(values.tolist())[1:-1].split(", "), object)
        texts[np.isinf(values)] = "null"
        texts = f"{', ' if index else '{'}{json.dumps(key)}: " + texts
        texts[np.isnan(values)] = ""
        cells[:, index] = texts[positions]
    return "".join(cells.ravel().tolist())


class RunLogger:
    """A run's logger writes `episodes.jsonl`, `metrics.jsonl` and the TensorBoard events.

    Args:
        path: The run's folder.
        settings: What goes to TensorBoard.
        agent: The agent whose metrics and variables are logged.
        workers: The run's workers, which have metrics of their own.
        state: What `get_state` returned, for a run that is resumed.
        warn: Shows the user a line.
        info_keys: The numbers that the user expects in the info of each episode's last step.
        has_offline_updates: Whether the global step differs from the environment's steps, which are then logged too.
        began: The monotonic time from which the run's seconds count on. By default, now.

    Attributes:
        recent: The latest episodes that it has written.
    """

    def __init__(
        self,
        path: Path,
        settings: LogSettings,
        agent: Agent,
        workers: Workers,
        state: dict[str, Any] | None,
        warn: Callable[[str], None],
        *,
        info_keys: Sequence[str],
        has_offline_updates: bool,
        began: float | None = None,
    ) -> None:
        self._settings, self._agent, self._workers, self._warn = settings, agent, workers, warn
        self._info_keys, self._has_offline_updates = info_keys, has_offline_updates
        self._settled = set(state["settled_info"] if state else ())  # info_keys seen, or warned about
        self._searched = 0  # how many episodes were searched for the others
        self._kinds = set(get_args(SummaryKind) if "all" in settings.summaries else settings.summaries) - {"none"}
        self._shown = shown_variables(agent, settings.summary_scopes)
        step = agent.trainer.global_step
        lost_from = step + 1 if state else 0  # what was logged at a checkpoint's own step stands
        self.writer = Writer(path, step=step, tensorboard=bool(self._kinds), purge_step=lost_from)
        self._episodes_path = path / "episodes.jsonl"
        self._episodes_path.touch()
        self._ended: list[Episodes] = []  # since the last line of metrics
        self._unwritten = 0  # how many of those parts are not in the file yet
        self.recent = Episodes.join([])
        self._began = (began or time.monotonic()) - (state["seconds"] if state else 0)
        self._last = (time.monotonic(), step, agent.updates)
        self._histogram_step, self._histogram_time = (
            step,
            time.monotonic() + _LEAST_SECONDS_BETWEEN_HISTOGRAMS,
        )
        if state:
            self.writer.set_state(state["writer"])

    @property
    def seconds(self) -> float:
        """The time that the run has taken, in all its commands."""
        return time.monotonic() - self._began

    @property
    def next_histogram_step(self) -> float:
        every = self._settings.histogram_every
        return (self._histogram_step // every + 1) * every if every else math.inf

    def add(self, episodes: Episodes) -> None:
        """Notes the episodes that ended in a rollout."""
        self._ended.append(episodes)
        self._unwritten += 1

    def write(self, more: Mapping[str, float], final: bool) -> dict[str, float]:
        """Writes a line of metrics, and histograms if they are due. Returns that line."""
        agent, now = self._agent, time.monotonic()
        self.writer.step = step = agent.trainer.global_step
        self._write_episodes()
        episodes, self._ended = Episodes.join(self._ended), []
        then, steps, updates = self._last
        self._last = (now, step, agent.updates)
        scalars = (
            episode_means("train", episodes) | agent.trainer.pop_metrics() | self._workers.pop_metrics() | dict(more)
        )
        self._check_info_keys(len(episodes), scalars, final)
        losses = {tag.removeprefix("loss/"): x for tag, x in scalars.items() if tag.startswith("loss/")}
        scalars |= self.writer.losses(losses, write=False)
        scalars["speed/steps_per_second"] = (step - steps) / max(now - then, 1e-9)
        scalars["speed/updates_per_second"] = (agent.updates - updates) / max(now - then, 1e-9)
        by_time = self._settings.histogram_every is None and now >= self._histogram_time
        if final or by_time or step >= self.next_histogram_step:
            scalars |= self._write_details()
            wait = max((time.monotonic() - now) / _TIME_FRACTION_FOR_HISTOGRAMS, _LEAST_SECONDS_BETWEEN_HISTOGRAMS)
            self._histogram_step, self._histogram_time = step, now + wait
        row = {"updates": agent.updates, "seconds": round(now - self._began, 3)}
        row |= {"env_steps": agent.steps} if self._has_offline_updates else {}
        self.writer.scalars(scalars, row=row)
        return {"step": step, **row, **scalars}

    def get_state(self) -> dict[str, Any]:
        """Flushes the logs, whose sizes are part of the state."""
        self._write_episodes(durably=True)
        sizes = self.writer.sizes() | {self._episodes_path.name: self._episodes_path.stat().st_size}
        return {
            "sizes": sizes,
            "seconds": self.seconds,
            "settled_info": sorted(self._settled),
            "writer": self.writer.get_state(),
        }

    def close(self) -> None:
        self.writer.close()

    def _check_info_keys(self, episodes: int, scalars: Mapping[str, float], final: bool) -> None:
        self._searched += episodes
        for key in self._info_keys:
            if f"train/info/{key}" in scalars or f"eval/info/{key}" in scalars:
                self._settled.add(key)
            elif key not in self._settled and self._searched >= (1 if final else _EPISODES_TO_FIND_INFO):
                self._settled.add(key)
                self._warn(
                    f"info_keys names {key!r}, but no episode so far had it in the info of its last step, "
                    "so nothing is logged for it. Check the spelling."
                )

    def _write_episodes(self, durably: bool = False) -> None:
        new, self._unwritten = Episodes.join(self._ended[len(self._ended) - self._unwritten :]), 0
        if new:
            joined = Episodes.join([self.recent, new])
            self.recent = joined.take(np.arange(len(joined))[-_RECENT_EPISODES:])
        try:
            with self._episodes_path.open("a", encoding="utf-8") as file:
                file.write(episode_lines(new))
                if durably:
                    file.flush()
                    os.fsync(file.fileno())
        except OSError as error:
            raise cannot_write(self._episodes_path, error) from None

    def _write_details(self) -> dict[str, float]:
        """Writes the chosen histograms, images and embeddings. Returns the scalars that come with them."""
        kinds, writer = self._kinds, self.writer
        if "weights" in kinds:
            writer.histograms("weights", self._shown)
        if "embeddings" in kinds:
            self._write_embeddings()
        found = self._workers.inspect() if kinds & _FROM_A_BATCH else None
        if found is None:
            return {}
        if "gradients" in kinds:
            writer.histograms("gradients", {k: g for k, g in found.gradients.items() if k in self._shown})
        if "losses" in kinds:
            writer.histograms("loss", {f"{name}/batch": x for name, x in found.losses.items() if x.size > 1})
        layers = {k: pair for k, pair in found.activations.items() if any(p.startswith(f"{k}/") for p in self._shown)}
        for name, (_, after) in layers.items():
            if "images" in kinds and after.ndim == 4:
                writer.feature_maps(f"activations/{name}/maps", after[0])
        return writer.activations(layers, write=False) if "activations" in kinds else {}

    def _write_embeddings(self) -> None:
        leaves = [leaf for leaf in self._agent.encoder.leaves if leaf.input == "index"]
        labels = [
            f"{leaf.label}{f'[{position}]' if leaf.shape else ''} = {value}"
            for leaf in leaves
            for position, (start, size) in enumerate(zip(leaf.space["starts"], leaf.space["sizes"]))
            for value in range(start, start + size)
        ]
        for path, variable in self._shown.items():
            if path.endswith("/embeddings"):  # a user's torso may have tables of its own
                self.writer.embedding(path, np.asarray(variable), labels if len(labels) == variable.shape[0] else None)
