"""What a run is to be, once its settings are resolved."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rlkit.agent.agent import Agent
from rlkit.config import fields
from rlkit.config.run_settings import RunSettings
from rlkit.config.sources import Source
from rlkit.config.timeline import Timeline
from rlkit.envs.source import EnvSource
from rlkit.evaluation.players import Player
from rlkit.evaluation.protocol import Protocol
from rlkit.experience.datasets.dataset import Dataset
from rlkit.spaces.picking import Picking
from rlkit.training import offline

EVALUATIONS = 20  # in a run, by default
LITERATURE = {"atari_size": 84, "frame_stack": 4, "cnn": "nature"}  # the Atari preset of that name
_AGENT_OBJECTS = ("torso", "losses", "metrics", "optimizer")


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


def idle_settings(setup: Setup) -> list[str]:
    """Returns a new run's warning about each setting of the user's that cannot apply."""
    run, reasons = setup.run, offline.idle_settings(setup.run, setup.agent)
    if not any(source and source.atari for source in (setup.source, setup.eval_source)):
        for key in ("life_loss", "atari_size", "atari_preset", "atari_start"):
            if getattr(run, key) != getattr(RunSettings, key):
                reasons[key] = "it is for Atari games that are named by their id"
    elif run.atari_preset == "literature" and run.atari_size != LITERATURE["atari_size"]:
        reasons["atari_preset"] = "atari_size is given too"
    if setup.agent.cnn and not setup.images:
        reasons["cnn"] = "no observation is read as an image (see image_layout)"
    if (run.eval_env or "eval_env" in setup.objects) and not run.evaluates:
        reasons["eval_env"] = "eval_every is 0"
    given = {key for key, source in setup.origins.items() if source.by_user} | setup.objects.keys()
    return [f"{key} has no effect, since {reason}." for key, reason in reasons.items() if key in given]
