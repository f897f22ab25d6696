"""`rlkit play` shows a policy at play, in a window or as a video."""

from __future__ import annotations

from collections.abc import Sequence

import rlkit
from rlkit.cli.parsing import Parser
from rlkit.config import fields
from rlkit.errors import printable
from rlkit.system.files import user_path
from rlkit.tools.play import Showing, play


def main(words: Sequence[str]) -> None:
    parser = Parser("play")
    parser.add_policy_arguments(episodes=1)
    parser.add_argument("--max-steps", metavar="N", help="cut episodes here [10,000; for a GIF, 1,000]")
    parser.add_argument("--video", metavar="FILE", help="an .mp4 or .gif file, in place of a window")
    parser.add_argument("--fps", metavar="X", help="the video's frames per second [the environment's]")
    given = parser.parse(words)
    showing = fields.build(Showing, {name: getattr(given, name) for name in fields.hints(Showing)}, "play")
    video = None if given.video is None else user_path(given.video)
    absolute = None if video is None else video.absolute()  # the environment may change the working directory
    policy = rlkit.load_policy(given.run, last=given.last)
    for score, length, cut in play(policy, given.env, absolute, showing):
        print(f"Return {score:.2f} in {length:,} steps" + (", where --max-steps cut it" if cut else ""))
    if video:
        print(printable(str(video)))
