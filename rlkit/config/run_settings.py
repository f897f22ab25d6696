"""The settings of a run, whatever its agent."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from rlkit.config.fields import setting
from rlkit.config.groups import Group
from rlkit.config.timeline import UNPLANNED, Duration, Timeline
from rlkit.envs.atari import Start
from rlkit.envs.batch import Seeding
from rlkit.envs.wrapping import MOST_FRAMES, MOST_REPEATS, MOST_SHRINKING, MOST_WRAPPERS, Wrapping
from rlkit.errors import SettingError

SummaryKind = Literal["none", "all", "scalars", "weights", "gradients", "losses", "activations", "images", "embeddings"]

MOST_STEPS = 2**63 - 1  # TOML's largest integer, for counts whose size costs nothing: a huge one means never
MOST_EPISODES = 10**6


@dataclass(frozen=True)
class BudgetSettings(Group):
    """The budget, the seed and the recipe."""

    steps: int = setting(
        100_000, "Environment steps to train for, summed over all environments.", low=0, high=MOST_STEPS
    )
    time: Duration | None = setting(
        None,
        "A budget of wall time for the whole command, such as 90s, 10m or 2h, in place of steps.",
        replaces="steps",
        means=lambda time: 0,  # which is a run on a dataset alone
    )
    timeline: Timeline | None = setting(
        None, "The pace of a finished run that had a time, which its schedules went by.", listed=False
    )
    seed: int = setting(0, "The random seed of networks, exploration and environments.", low=0)
    recipe: str = setting("auto", "Tuned settings: a recipe's name, none, or auto to go by the environment id.")


@dataclass(frozen=True)
class DatasetSettings(Group):
    """Learning from a dataset."""

    dataset: str | None = setting(None, "Recorded episodes to learn from: FILE.npz, FILE.hdf5 or minari:ID.")
    dataset_fraction: float = setting(
        0.5, "The fraction of each replayed batch that comes from the dataset, while learning online.", low=0, high=1
    )
    offline_updates: int | None = setting(
        None,
        "Gradient updates on the dataset alone, before any step. By default 0, or 100k if steps is 0; 5k for cloning.",
        low=0,
        high=10**12,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.dataset and self.offline_updates:
            raise SettingError("offline_updates needs recorded episodes to learn from. Give dataset too.")
        if self.dataset_fraction == 1:
            raise SettingError("dataset_fraction is 1, but must be less. For the dataset alone, set steps to 0.")


@dataclass(frozen=True)
class WorkerSettings(Group):
    """Workers and threads."""

    workers: int = setting(1, "Processes that step environments. With 1, this process does.", low=1, high=1024)
    ray: Literal["local", "auto"] | str | None = setting(
        None, "Run the workers on Ray: local, auto, or a cluster's HOST:PORT."
    )
    num_envs: int = setting(1, "Environments in each worker.", low=1, high=65536)
    overlap: bool = setting(True, "Collect rollouts during updates, with weights that lag by one call of the learner.")
    threads: int | None = setting(
        None, "TensorFlow's threads. By default they suit the network and the workers.", low=1, high=1024
    )
    worker_timeout: float = setting(300, "Seconds that a worker may take over one rollout.", above=0)
    max_restarts: int = setting(5, "How many times in a row a failing worker is restarted.", low=0, high=MOST_STEPS)
    max_staleness: int | None = setting(
        None,
        "Drop stale gradients: those that are more updates old than this. By default, 4 for each worker.",
        low=0,
        high=MOST_STEPS,
    )

    pool_share: float = setting(
        0.5,
        "In self-play, the share of games against a past snapshot. The others meet the present policy.",
        low=0,
        high=1,
    )

    @property
    def remote(self) -> bool:
        """Whether the workers are in other processes."""
        return self.workers > 1 or self.ray is not None


@dataclass(frozen=True)
class EnvSettings(Group):
    """The environment."""

    env_kwargs: dict[str, Any] = setting({}, "KEY=VALUE: arguments for making the environment.")
    action_repeat: int = setting(
        1, "Action repeat: environment steps for each action. steps counts the actions.", low=1, high=MOST_REPEATS
    )
    wrappers: tuple[str, ...] = setting((), "Wrappers, innermost first: Name(key=value) or module:Name.")
    train_wrappers: tuple[str, ...] = setting(
        (), "Wrappers for training only, such as reward shaping. Evaluations and reported returns leave them out."
    )
    shrink_frames: int = setting(
        1, "Make images so many times smaller on each side, by averaging their pixels.", low=1, high=MOST_SHRINKING
    )
    frame_stack: int | None = setting(
        None, "Frame stacking: observations in a stack. By default 4 for Atari, else none.", low=1, high=MOST_FRAMES
    )
    previous_action_reward: bool = setting(
        False, "Add the previous action and reward to each observation, which helps a recurrent policy."
    )
    max_episode_steps: int | None = setting(
        None, "Truncate episodes here, not at the id's own limit.", low=1, high=MOST_STEPS
    )
    find_masks: bool = setting(
        True, "Also take action masks from action_masks() and from a Dict observation's action_mask."
    )
    agent_id: bool = setting(False, "In a PettingZoo team, add each agent's one-hot identity to its observation.")
    global_state: bool = setting(
        False, "In a PettingZoo team, a centralised critic as in MAPPO: the value function also reads state()."
    )
    competitive: bool | None = setting(
        None, "Whether a PettingZoo environment's players are rivals, who learn by self-play. Random games tell."
    )
    env_seeding: Seeding = setting(
        "auto", "Seed each environment at every episode, once or never. auto is episode, but once for Atari."
    )
    atari_preset: Literal["fast", "literature"] = setting(
        "fast", "fast is 42x42 with a small network; literature is 84x84x4 with the Nature CNN."
    )
    atari_size: int = setting(42, "The side of Atari frames, in pixels.", low=1, high=160)
    atari_start: Start = setting(
        "noops_first", "A game starts with no-ops and then FIRE, as published, or in ALE's own order."
    )
    life_loss: bool = setting(
        False, "Episodic life in Atari: learn as if a lost life ended the episode, and FIRE after it."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.wrappers) + len(self.train_wrappers) > MOST_WRAPPERS:
            raise SettingError(f"wrappers and train_wrappers may name at most {MOST_WRAPPERS} together. Give fewer.")

    def wrapping(self) -> Wrapping:
        """Returns what is done to each copy of the environment, in training and in evaluations alike."""
        return Wrapping(
            kwargs=self.env_kwargs,
            wrappers=self.wrappers,
            shrink_frames=self.shrink_frames,
            frame_stack=self.frame_stack,
            max_episode_steps=self.max_episode_steps,
            atari_size=self.atari_size,
            life_loss=self.life_loss,
            atari_start=self.atari_start,
            find_masks=self.find_masks,
            seeding=self.env_seeding,
            action_repeat=self.action_repeat,
            agent_id=self.agent_id,
            competitive=self.competitive,
            global_state=self.global_state,
            previous_action_reward=self.previous_action_reward,
        )


@dataclass(frozen=True)
class EvaluationSettings(Group):
    """Evaluation."""

    eval_every: int | None = setting(
        None, "Steps between evaluations; 0 for none. By default a twentieth of the run.", low=0, high=MOST_STEPS
    )
    eval_env: str | None = setting(None, "The id or module:factory to evaluate on. By default, the one trained on.")
    eval_episodes: int = setting(10, "Episodes in each evaluation.", low=1, high=MOST_EPISODES)
    eval_stochastic: bool = setting(False, "Sample actions in evaluations, as `rlkit eval --stochastic` does.")
    eval_max_steps: int | None = setting(
        None,
        "Truncate evaluation episodes here. By default 10,000 where there is no time limit.",
        low=1,
        high=MOST_STEPS,
    )
    against: str | None = setting(
        None, "In a competitive game, the opponent in evaluations: module:function or a run. By default, random play."
    )
    stop_at: float | None = setting(None, "Stop once an evaluation's mean return reaches this.")
    info_keys: tuple[str, ...] = setting((), "Numbers to log from the info of each episode's last step.")

    @property
    def evaluates(self) -> bool:
        """Whether the run has evaluations."""
        return self.eval_every != 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stop_at is not None and not self.evaluates:
            raise SettingError("stop_at goes by evaluations, and there are none. Set eval_every above 0.")


@dataclass(frozen=True)
class LogSettings(Group):
    """Logging."""

    summaries: tuple[SummaryKind, ...] = setting(
        ("scalars", "weights", "gradients"), "What goes to TensorBoard. Every kind brings the scalars."
    )
    summary_scopes: tuple[str, ...] = setting((), "The scopes to show. By default, all but the target networks.")
    histogram_every: int | None = setting(
        None,
        "Steps between histograms and images. By default they take 1% of the time at most.",
        low=1,
        high=MOST_STEPS,
    )
    tracker: Literal["mlflow", "wandb"] | None = setting(
        None, "Also send the config and the scalars to MLflow or Weights & Biases."
    )
    progress: bool = setting(True, "Show notices and progress on standard error.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if "none" in self.summaries and len(self.summaries) > 1:
            raise SettingError("summaries has none beside other kinds. Give none alone, or leave it out.")


@dataclass(frozen=True)
class CheckpointSettings(Group):
    """Checkpoints."""

    checkpoint_seconds: float = setting(60, "Seconds between checkpoints.", above=0)
    checkpoint_every: int | None = setting(
        None,
        "Steps between checkpoints, in place of checkpoint_seconds.",
        low=1,
        high=MOST_STEPS,
        replaces="checkpoint_seconds",
    )
    keep_checkpoints: int = setting(3, "How many checkpoints to keep.", low=1, high=MOST_STEPS)
    save_replay: bool = setting(True, "Keep the replay buffer in checkpoints, which an exact resume needs.")
    rebuild_episodes: bool = setting(
        True, "On resume, repeat the actions of a simulator's unfinished episodes, which an exact resume needs."
    )
    snapshot_every: int | None = setting(None, "Steps between policies kept in snapshots/.", low=1, high=MOST_STEPS)


@dataclass(frozen=True)
class RunSettings(
    CheckpointSettings, LogSettings, EvaluationSettings, EnvSettings, WorkerSettings, DatasetSettings, BudgetSettings
):
    """The settings of a run are all the groups above."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.steps and (not self.dataset or self.offline_updates == 0):
            raise SettingError("steps is 0, but must be at least 1 unless there are offline_updates on a dataset.")

    @property
    def last_step(self) -> int:
        """The global step at which the run ends. Each offline update counts as a step."""
        return UNPLANNED if self.time else (self.offline_updates or 0) + self.steps
