"""Shows a policy at play, in a window or a video."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlkit.config.fields import setting
from rlkit.errors import EnvError, SettingError, install_hint
from rlkit.policy.policy import Policy
from rlkit.tools.video import check_video, write_video
from rlkit.training.evaluation import CAP, check_spaces

_HEADLESS = {"MUJOCO_GL": "egl", "SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
_GIF_CAP = 1000  # a GIF's frames are all held in memory


@dataclass(frozen=True)
class Showing:
    episodes: int = setting(1, "", low=1)
    seed: int = setting(0, "", low=0)
    max_steps: int | None = setting(None, "", low=1)
    fps: float | None = setting(None, "", low=0.1, high=1000)
    stochastic: bool = False


class Played(NamedTuple):
    score: float
    length: int
    cut: bool


def play(policy: Policy, env_id: str | None, video: Path | None, showing: Showing) -> list[Played]:
    """Without `video` it opens a window."""
    if video is not None:
        check_video(video)
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        if video is None:
            raise SettingError("There is no display for a window. Write a file with --video FILE.mp4 or FILE.gif.")
        os.environ.update(_HEADLESS | dict(os.environ))
    played: list[Played] = []
    cap = showing.max_steps or (_GIF_CAP if video and video.suffix.lower() == ".gif" else CAP)
    mode = "rgb_array" if video else "human"
    with warnings.catch_warnings():  # the error below says this better
        warnings.filterwarnings("ignore", ".*render_mode")
        env = policy.make_env(env_id, mode)
    with contextlib.closing(env):
        check_spaces(policy, env, env_id or "its environment")
        if mode not in env.metadata.get("render_modes", ()):
            raise EnvError(f"{type(env.unwrapped).__name__} cannot be shown. Give it the render mode {mode}.")
        moments = _episodes(policy, env, showing, cap, played)
        if video is None:
            with _drawing():
                next(moments)  # opens the window
            for _ in moments:
                pass
        else:
            write_video(video, (_frame(env) for _ in moments), showing.fps or env.metadata.get("render_fps") or 30)
    return played


def _episodes(policy: Policy, env: Any, showing: Showing, cap: int, played: list[Played]) -> Iterator[None]:
    """Pauses wherever there is something new to see, and adds each episode to `played`."""
    for seed in range(showing.seed, showing.seed + showing.episodes):
        obs, info = env.reset(seed=seed)
        policy.reset(seed)
        score = 0.0
        yield
        for length in itertools.count(1):
            action = policy.act(obs, info.get("action_mask"), deterministic=not showing.stochastic)
            obs, reward, terminated, truncated, info = env.step(action)
            score += float(np.asarray(reward).item())
            yield
            if terminated or truncated or length == cap:
                played.append(Played(score, length, not (terminated or truncated)))
                break


def _frame(env: Any) -> np.ndarray:
    with _drawing():
        frame = np.asarray(env.render())
    if frame.ndim != 3 or frame.shape[2] != 3 or frame.dtype != np.uint8:
        raise EnvError(
            f"{type(env.unwrapped).__name__}: render() must give uint8 [height, width, 3], but gave "
            f"{frame.dtype} {list(frame.shape)}. Mend the environment."
        )
    return frame


@contextlib.contextmanager
def _drawing() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each graphics library has errors of its own
        remedy = "Mend the environment's render()."
        if "pygame" in str(error):
            remedy = install_hint("pygame-ce", "video")
        elif "mujoco" in sys.modules:
            remedy = "MuJoCo needs OpenGL: on Debian, install libegl1, libgl1 and libgl1-mesa-dri."
        raise EnvError(f"Cannot draw the environment ({type(error).__name__}: {error}). {remedy}") from None
