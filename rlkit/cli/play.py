"""`rlkit play` shows a policy at play, in a window or as a video."""

from __future__ import annotations

from collections.abc import Sequence

import rlkit
from rlkit.cli.parsing import Parser
from rlkit.errors import printable


def main(words: Sequence[str]) -> None:
    parser = Parser("play")
    parser.add_policy_arguments(episodes=1)
    parser.add_argument("--max-steps", metavar="N", help="cut episodes here [as the run did; for a GIF, 1,000]")
    parser.add_argument("--video", metavar="FILE", help="an .mp4 or .gif file, in place of a window")
    parser.add_argument("--fps", metavar="X", help="the video's frames per second [the environment's]")
    played = rlkit.play(**vars(parser.parse(words)))
    for score, length in zip(played.returns, played.lengths):
        remark = ", where --max-steps cut it" if length == played.max_steps else ""
        print(f"Return {score:.2f} in {length:,} steps{remark}")
    if played.video:
        print(printable(str(played.video)))
