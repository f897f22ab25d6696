"""Decides whether `auto` turns on `parallel_objectives`, and fits its other settings to the lag which that brings."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from rlkit.config import fields
from rlkit.config.run_settings import RunSettings
from rlkit.config.sources import Merged
from rlkit.learner.settings import ComputeSettings
from rlkit.system.machine import cores, gpus
from rlkit.training import auto

_LEAST_STEPS, _LEAST_SECONDS = 30_000, 40  # a shorter run spends much of the gain on compiling the stages
_TAU = 0.02  # the TD targets are a burst or two old, so the target networks themselves must lag less
_BURST_SETTINGS = ("update_every", "updates")
_OTHER_LEARNERS = ("torso", "memory", "devices", "eager")  # with these it does not apply, or is not known to pay


def with_pipeline(choice: auto.Choice, run: RunSettings, given: Merged, objects: Collection[str]) -> auto.Choice:
    """Returns the choice with `parallel_objectives`, if the user asks for that, or leaves it open and it pays.

    Args:
        choice: What `auto` chose for the environment.
        run: The run's settings.
        given: The user's settings.
        objects: The names of the Python objects that the user gave, such as `torso`.
    """
    if choice.agent != "sac" or choice.settings.get("shared_encoder"):
        return choice
    compute, names = fields.build(ComputeSettings, given.of(ComputeSettings), auto.NAME), {*given.values, *objects}
    is_wanted = compute.parallel_objectives if "parallel_objectives" in names else _pays(choice, run, compute, names)
    if not is_wanted:
        return choice
    choice = choice._replace(settings=choice.settings | {"parallel_objectives": True, "tau": _TAU})
    if names.isdisjoint(_BURST_SETTINGS):
        return choice._replace(settings=_halved_bursts(choice.settings), if_endless=_halved_bursts(choice.if_endless))
    return choice


def _pays(choice: auto.Choice, run: RunSettings, compute: ComputeSettings, names: set[str]) -> bool:
    is_short = run.time.seconds < _LEAST_SECONDS if run.time else run.steps < _LEAST_STEPS
    if is_short or not names.isdisjoint(_BURST_SETTINGS + _OTHER_LEARNERS):
        return False
    if "cpu" not in compute.device.lower() and gpus():  # a GPU runs the stages in turn
        return False
    workers_here = run.workers if run.remote and run.ray in (None, "local") else int(choice.fills_its_cores)
    return min(run.threads or cores(), cores() - workers_here) >= 2


def _halved_bursts(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The lag is as long as a burst. Half as many updates, twice as often, are the same number for each step."""
    return {key: value // 2 if key in _BURST_SETTINGS else value for key, value in settings.items()}
