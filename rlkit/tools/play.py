"""Shows a policy at play, in a window or a video."""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
import os
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rlkit.config.fields import setting
from rlkit.config.run_settings import MOST_EPISODES, MOST_STEPS
from rlkit.envs.masks import KEY
from rlkit.envs.process import reporting_exits
from rlkit.envs.team_batch import agent_spaces, is_team
from rlkit.errors import EnvError, SettingError, install_hint
from rlkit.policy.policy import Policy
from rlkit.tools.video import check_video, write_video
from rlkit.training.evaluation import CAP, check_spaces, source_for

_HEADLESS = {"MUJOCO_GL": "egl", "SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
_GIF_CAP = 1000  # a GIF's frames are all held in memory


@dataclass(frozen=True)
class Showing:
    """The options of `rlkit play`."""

    episodes: int = setting(1, "", low=1, high=MOST_EPISODES)
    seed: int = setting(0, "", low=0)
    max_steps: int | None = setting(None, "", low=1, high=MOST_STEPS)
    fps: float | None = setting(None, "", low=0.1, high=1000)
    stochastic: bool = False


class Played(NamedTuple):
    score: float
    length: int
    cut: bool


def play(policy: Policy, env_id: str | None, video: Path | None, showing: Showing) -> list[Played]:
    """Plays episodes and renders them to the file `video`, or without one in a window."""
    if video is not None:
        check_video(video)
        video = video.absolute()  # the environment may change the working directory
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        if video is None:
            raise SettingError("There is no display for a window. Write a file with --video FILE.mp4 or FILE.gif.")
        os.environ.update(_HEADLESS | dict(os.environ))
    played: list[Played] = []
    cap = showing.max_steps or (_GIF_CAP if video and video.suffix.lower() == ".gif" else CAP)
    mode = "rgb_array" if video else "human"
    source = source_for(policy, env_id)
    with contextlib.ExitStack() as stack:
        stack.callback(source.restore_process)
        stack.enter_context(reporting_exits(source.name, "playing it"))
        with warnings.catch_warnings():  # the error below says this better
            warnings.filterwarnings("ignore", ".*render_mode")
            env = stack.enter_context(contextlib.closing(source.make_env(mode)))
        check_spaces(
            policy, agent_spaces(env, source.wrapping.agent_id) if is_team(env) else env, env_id or "its environment"
        )
        if mode not in env.metadata.get("render_modes", ()):
            raise EnvError(f"{type(env.unwrapped).__name__} cannot be shown. Give it the render mode {mode}.")
        moments = (_team_episodes if is_team(env) else _episodes)(policy, env, showing, cap, played)
        if video is None:
            with _drawing():
                next(moments)  # opens the window
            for _ in moments:
                pass
        else:
            write_video(video, (_frame(env) for _ in moments), showing.fps or env.metadata.get("render_fps") or 30)
    return played


def _episodes(policy: Policy, env: Any, showing: Showing, cap: int, played: list[Played]) -> Iterator[None]:
    """Steps the environment and yields at each new frame. Each episode is added to `played`."""
    for seed in range(showing.seed, showing.seed + showing.episodes):
        obs, info = env.reset(seed=seed)
        policy.reset(seed)
        score = 0.0
        yield
        for length in itertools.count(1):
            action = policy._act_for_one(obs, info.get(KEY), not showing.stochastic)
            obs, reward, terminated, truncated, info = env.step(action)
            score += float(np.asarray(reward).item())
            yield
            if terminated or truncated or length == cap:
                played.append(Played(score, length, not (terminated or truncated)))
                break


def _team_episodes(policy: Policy, env: Any, showing: Showing, cap: int, played: list[Played]) -> Iterator[None]:
    """The same for a PettingZoo environment. A score is the mean return of the agents that took part."""
    for seed in range(showing.seed, showing.seed + showing.episodes):
        obs, infos = env.reset(seed=seed)
        policy.reset(seed)
        returns: dict[Any, float] = {}
        yield
        for length in itertools.count(1):
            masks = {agent: infos[agent].get(KEY) for agent in env.agents}
            actions = policy._act_for_team({agent: obs[agent] for agent in env.agents}, masks, not showing.stochastic)
            obs, rewards, _, _, infos = env.step(actions)
            returns = {agent: returns.get(agent, 0.0) + rewards.get(agent, 0.0) for agent in returns | actions}
            yield
            if not env.agents or length == cap:
                played.append(Played(float(np.mean(list(returns.values()))), length, bool(env.agents)))
                break


def _frame(env: Any) -> np.ndarray:
    with _drawing():
        frame = np.asarray(env.render())
    if frame.ndim != 3 or frame.shape[2] != 3 or frame.dtype != np.uint8:
        raise EnvError(
            f"{type(env.unwrapped).__name__}: render() must give uint8 [height, width, 3], but gave "
            f"{frame.dtype} {list(frame.shape)}. Fix the environment."
        )
    return frame


@contextlib.contextmanager
def _drawing() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each graphics library has errors of its own
        remedy = "Fix the environment's render()."
        is_missing = isinstance(error, ImportError | gym.error.DependencyNotInstalled)
        if is_missing and importlib.util.find_spec("pygame") is None:
            remedy = install_hint("pygame-ce", "video")
        elif "mujoco" in sys.modules:
            remedy = "MuJoCo needs OpenGL: on Debian, install libegl1, libgl1 and libgl1-mesa-dri."
        raise EnvError(f"Cannot draw the environment ({type(error).__name__}: {error}). {remedy}") from None
