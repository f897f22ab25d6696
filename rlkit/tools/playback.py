"""`rlkit.play`: a policy at play in a window, in a video file, or inline in a notebook."""

from __future__ import annotations

import base64
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from rlkit.config.fields import build
from rlkit.errors import SettingError
from rlkit.policy.loading import load_policy
from rlkit.policy.policy import Policy
from rlkit.system.files import user_path
from rlkit.system.notebook import in_notebook
from rlkit.tools import play as player
from rlkit.training.api import Run


@dataclass(frozen=True)
class Playback:
    """The result of `play`: each episode's return and length, and the video's file. A notebook shows the video."""

    returns: list[float]
    lengths: list[int]
    video: Path | None
    _html: str | None = field(default=None, repr=False)

    def _repr_html_(self) -> str | None:
        return self._html


def play(
    run: Run | Policy | str | os.PathLike[str],
    video: str | os.PathLike[str] | None = None,
    *,
    env: str | None = None,
    episodes: int = 1,
    seed: int = 0,
    last: bool = False,
    stochastic: bool = False,
    max_steps: int | None = None,
    fps: float | None = None,
) -> Playback:
    """Plays episodes with a run's best policy, or its `last`, and renders them to the MP4 or GIF file `video`.

    Without a file it opens a window, or in a notebook makes a video that is shown inline. `env` is another id.
    """
    given = {"episodes": episodes, "seed": seed, "stochastic": stochastic, "max_steps": max_steps, "fps": fps}
    showing = build(player.Showing, given, "play")
    if env is not None and not isinstance(env, str):
        raise SettingError(f"env is {env!r:.80}, but must be an id or module:factory, to be made with a render mode.")
    policy = run if isinstance(run, Policy) else load_policy(getattr(run, "_absolute", run), last=last)  # type: ignore[arg-type]
    named = None if video is None else user_path(video)
    with tempfile.TemporaryDirectory(prefix="rlkit-") as scratch:
        file = named.absolute() if named else Path(scratch, "play.mp4") if in_notebook() else None
        played = player.play(policy, env, file, showing)
        html = _embedded(file) if file and in_notebook() else None
    return Playback([episode.score for episode in played], [episode.length for episode in played], named, html)


def _embedded(file: Path) -> str:
    data = base64.b64encode(file.read_bytes()).decode()
    if file.suffix.lower() == ".gif":
        return f'<img src="data:image/gif;base64,{data}">'
    return f'<video controls autoplay loop muted src="data:video/mp4;base64,{data}"></video>'
