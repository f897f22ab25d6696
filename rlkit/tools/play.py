"""`rlkit.play` shows a policy at play: in a window, in a video file, or inline in a notebook."""

from __future__ import annotations

import base64
import contextlib
import importlib.util
import itertools
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from rlkit.config.fields import build, setting
from rlkit.config.run_settings import MOST_EPISODES
from rlkit.envs.batch import EnvBatch, derive_seed
from rlkit.errors import EnvError, SettingError, install_hint
from rlkit.evaluation.api import source_for
from rlkit.evaluation.players import PolicyPlayer, fill_other_seats, model_for
from rlkit.evaluation.protocol import Protocol, Rules
from rlkit.experience.collector import Collector
from rlkit.experience.episodes import Episodes
from rlkit.policy.exploration import Exploration, Greedy
from rlkit.policy.loading import load_policy
from rlkit.policy.model import ActingModel
from rlkit.policy.policy import Policy
from rlkit.system.files import user_path
from rlkit.system.notebook import in_notebook
from rlkit.tools.terminal_game import can_play_in_terminal, play_in_terminal
from rlkit.tools.video import check_video, write_video

_HEADLESS = {"MUJOCO_GL": "egl", "SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
_GIF_CAP = 1000  # a GIF's frames are all held in memory


@dataclass(frozen=True)
class _Options:
    episodes: int = setting(1, "", low=1, high=MOST_EPISODES)
    seed: int = setting(0, "", low=0)
    fps: float | None = setting(None, "", low=0.1, high=1000)


@dataclass(frozen=True)
class Playback:
    """A playback is the result of `play`. A notebook shows its video.

    Attributes:
        returns: Each episode's return.
        lengths: Each episode's number of steps.
        video: The video's file, if one was named.
        max_steps: The cap on an episode's steps, if there was one.
    """

    returns: list[float]
    lengths: list[int]
    video: Path | None
    max_steps: int | None
    _html: str | None = field(default=None, repr=False)

    def _repr_html_(self) -> str | None:
        return self._html


def play(
    run: Policy | str | os.PathLike[str],
    video: str | os.PathLike[str] | None = None,
    *,
    env: str | None = None,
    episodes: int = 1,
    seed: int = 0,
    last: bool = False,
    stochastic: bool | None = None,
    max_steps: int | None = None,
    fps: float | None = None,
) -> Playback:
    """Plays episodes with a policy, as its run's evaluations did, and renders them.

    In a game that renders as text, you play against the policy in the terminal, unless you name a `video`.

    Args:
        run: A run, its folder, a policy or its file.
        video: An MP4 or GIF file to write. Without one, it opens a window, or in a notebook shows a video inline.
        env: Another id or `module:factory` than the one that the run evaluated on.
        episodes: How many episodes to play.
        seed: Episode i starts with `reset(seed=seed + i)`.
        last: Whether to take a run's final policy, and not its best.
        stochastic: Whether to sample actions. By default the run's `eval_stochastic` says.
        max_steps: Where an episode is cut. By default as in `evaluate`, but at 1,000 at the latest for a GIF.
        fps: The video's frames per second. By default, the environment's `render_fps`.
    """
    options = build(_Options, {"episodes": episodes, "seed": seed, "fps": fps}, "play")
    if env is not None and not isinstance(env, str):
        raise SettingError(f"env is {env!r:.80}, but must be an id or module:factory, to be made with a render mode.")
    policy = run if isinstance(run, Policy) else load_policy(run, last=last)
    named = None if video is None else user_path(video)
    rules = Protocol.of(policy).rules
    if max_steps is None and named and named.suffix.lower() == ".gif":
        max_steps = min(rules.max_steps or _GIF_CAP, _GIF_CAP)
    rules = rules.overridden("play", stochastic=stochastic, max_steps=max_steps)
    if video is None and "game" in policy.model.spec.env and can_play_in_terminal(source := source_for(policy, env)):
        played = play_in_terminal(policy, source, options.episodes, options.seed, rules.stochastic)
        return Playback(played.returns.tolist(), played.lengths.tolist(), None, None)
    with tempfile.TemporaryDirectory(prefix="rlkit-") as scratch:
        file = named and named.absolute()  # the environment may change the working directory
        if file is None and in_notebook():
            file = Path(scratch, "play.mp4")
        played, cap = _Show(policy, rules, options, file).run(env)
        html = _embedded(file) if file and in_notebook() else None
    return Playback(played.returns.tolist(), played.lengths.tolist(), named, cap, html)


class _Show:
    """A show collects episodes one step at a time, and renders them to a `video` file, or without one in a window."""

    def __init__(self, policy: Policy, rules: Rules, options: _Options, video: Path | None) -> None:
        if video is not None:
            check_video(video)
        if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            if video is None:
                raise SettingError("There is no display for a window. Write a file with --video FILE.mp4 or FILE.gif.")
            os.environ.update(_HEADLESS | dict(os.environ))
        self._policy, self._rules, self._options, self._video = policy, rules, options, video
        self._frames: list[np.ndarray] = []  # that are rendered and not yet written
        self._fps = options.fps
        self._played: list[Episodes] = []

    def run(self, env: str | None) -> tuple[Episodes, int | None]:
        """Returns the episodes, and the cap that applied to them."""
        source = source_for(self._policy, env).capped(self._rules.max_steps)
        mode = "rgb_array" if self._video else "human"
        with contextlib.closing(source.make_shown_batch(mode, self._options.seed, self._render)) as envs:
            fill_other_seats(envs, PolicyPlayer(self._policy, self._rules.stochastic), None, self._options.seed)
            steps = self._steps(envs, model_for(self._policy, envs, env or "its environment"))
            with _drawing() if self._video is None else contextlib.nullcontext():
                first = next(steps)  # opens the window, or finds the environment's frame rate
            frames = itertools.chain(first, itertools.chain.from_iterable(steps))
            if self._video is None:
                for _ in frames:  # there are none, since the environment draws by itself
                    pass
            else:
                write_video(self._video, frames, self._fps or 30)
        return Episodes.join(self._played), source.cap

    def _steps(self, envs: EnvBatch, model: ActingModel) -> Iterator[list[np.ndarray]]:
        """Yields the new frames after each step."""
        exploration = Exploration() if self._rules.stochastic else Greedy()
        collector, steps = Collector(envs, model, exploration, derive_seed(self._options.seed, 1)), 0
        while len(self._played) < self._options.episodes:
            rollout, ended = collector.collect(1, steps)
            steps += rollout.steps
            if ended:
                self._played.append(ended)
            if len(self._played) == self._options.episodes:
                del self._frames[-1:]  # it is the first of an episode that is not played
            frames, self._frames = self._frames, []
            yield frames

    def _render(self, env: Any) -> None:
        if self._video is None:
            return
        self._fps = self._fps or env.metadata.get("render_fps")
        with _drawing():
            frame = np.array(env.render())
        if frame.ndim != 3 or frame.shape[2] != 3 or frame.dtype != np.uint8:
            raise EnvError(
                f"{type(env.unwrapped).__name__}: render() must give uint8 [height, width, 3], but gave "
                f"{frame.dtype} {list(frame.shape)}. Fix the environment."
            )
        self._frames.append(frame)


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


def _embedded(file: Path) -> str:
    data = base64.b64encode(file.read_bytes()).decode()
    if file.suffix.lower() == ".gif":
        return f'<img src="data:image/gif;base64,{data}">'
    return f'<video controls autoplay loop muted src="data:video/mp4;base64,{data}"></video>'
