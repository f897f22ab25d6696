"""The settings of a run, whatever its agent."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from rlkit.config.fields import setting
from rlkit.envs.source import Wrapping
from rlkit.errors import SettingError

SummaryKind = Literal["none", "all", "scalars", "weights", "gradients", "losses", "activations", "images", "embeddings"]


@dataclass(frozen=True)
class RunSettings:
    steps: int = setting(100_000, "Environment steps to train for, summed over all environments.", low=1)
    seed: int = setting(0, "The seed of everything random.", low=0)
    recipe: str = setting("auto", "Tuned settings: a recipe's name, none, or auto to go by the environment id.")
    stop_at: float | None = setting(None, "Stop once an evaluation's mean return reaches this.")

    workers: int = setting(1, "Processes that step environments. With 1, this process does.", low=1, high=1024)
    ray: Literal["local", "auto"] | str | None = setting(
        None, "Run the workers on Ray: local, auto, or a cluster's HOST:PORT."
    )
    num_envs: int = setting(1, "Environments in each worker.", low=1, high=65536)
    overlap: bool = setting(True, "Act while learning, with weights that lag by one call of the learner.")
    threads: int | None = setting(
        None, "TensorFlow's threads. By default they suit the network and the workers.", low=1
    )
    worker_timeout: float = setting(300, "Seconds that a worker may take over one rollout.", above=0)
    max_restarts: int = setting(5, "How often in a row a failing worker is replaced.", low=0)
    max_staleness: int | None = setting(
        None, "Drop a worker's gradients that are more updates old than this. By default, 4 for each worker.", low=0
    )

    env_kwargs: dict[str, Any] = setting({}, "KEY=VALUE: arguments for making the environment.")
    wrappers: tuple[str, ...] = setting((), "Wrappers, innermost first: Name(key=value) or module:Name.")
    frame_stack: int | None = setting(None, "Observations to stack. By default 4 for Atari, else none.", low=1)
    max_episode_steps: int | None = setting(None, "Truncate episodes here, not at the id's own limit.", low=1)
    atari_preset: Literal["fast", "literature"] = setting(
        "fast", "fast is 42x42 with a small network; literature is 84x84x4 with the Nature CNN."
    )
    atari_size: int = setting(42, "The side of Atari frames, in pixels.", low=1, high=160)
    life_loss: bool = setting(False, "In Atari, learn as if a lost life ended the episode.")
    info_keys: tuple[str, ...] = setting((), "Numbers to log from the info of each episode's last step.")

    eval_every: int | None = setting(None, "Steps between evaluations; 0 for none. By default steps/20.", low=0)
    eval_episodes: int = setting(10, "Episodes in each evaluation.", low=1)
    eval_stochastic: bool = setting(False, "Sample actions in evaluations, as `rlkit eval --stochastic` does.")
    eval_max_steps: int | None = setting(
        None, "Cut evaluation episodes here. By default 10,000 where there is no time limit.", low=1
    )

    summaries: tuple[SummaryKind, ...] = setting(
        ("scalars", "weights", "gradients"), "What goes to TensorBoard. Every kind brings the scalars."
    )
    summary_scopes: tuple[str, ...] = setting((), "The scopes to show. By default, all but the targets.")
    histogram_every: int | None = setting(
        None, "Steps between histograms and images. By default they take 1% of the time at most.", low=1
    )
    progress: bool = setting(True, "Show notices and progress on standard error.")

    checkpoint_seconds: float = setting(60, "Seconds between checkpoints.", above=0)
    checkpoint_every: int | None = setting(None, "Instead, steps between checkpoints.", low=1)
    keep_checkpoints: int = setting(3, "How many checkpoints to keep.", low=1)
    save_replay: bool = setting(True, "Keep the replay in checkpoints, which an exact resume needs.")
    rebuild_episodes: bool = setting(
        True, "On resume, repeat the actions of unfinished episodes. Turn this off for a real device."
    )
    snapshot_every: int | None = setting(None, "Steps between policies kept in snapshots/.", low=1)

    def __post_init__(self) -> None:
        if self.stop_at is not None and self.eval_every == 0:
            raise SettingError("stop_at goes by evaluations, and there are none. Set eval_every above 0.")
        if "none" in self.summaries and len(self.summaries) > 1:
            raise SettingError("summaries has none beside other kinds. Give none alone, or leave it out.")

    @property
    def remote(self) -> bool:
        """Whether the workers are in other processes."""
        return self.workers > 1 or self.ray is not None

    def wrapping(self) -> Wrapping:
        limits = (self.frame_stack, self.max_episode_steps)
        return Wrapping(self.env_kwargs, self.wrappers, *limits, self.atari_size, self.life_loss)
