"""`rlkit record` writes a policy's episodes as a dataset."""

from __future__ import annotations

from collections.abc import Sequence

import rlkit
from rlkit.cli.parsing import Parser
from rlkit.errors import printable


def main(words: Sequence[str]) -> None:
    parser = Parser("record")
    parser.add_policy_arguments(episodes=10)
    parser.set_defaults(episodes=None)
    parser.add_argument("dataset", metavar="SOURCE", help="the new dataset: FILE.npz or minari:ID")
    parser.add_argument("--steps", metavar="N", help="record so many steps, in place of whole episodes")
    parser.add_argument("--max-steps", metavar="N", help="truncate episodes here [as in the run's evaluations]")
    parser.add_argument(
        "--noise",
        metavar="X",
        default=0.0,
        help="action noise: its standard deviation, where the bounds are at ±1, or ε for discrete actions [0]",
    )
    given = vars(parser.parse(words))
    result = rlkit.record(**given)
    print(
        f"Wrote {sum(result.lengths):,} steps in {len(result.lengths):,} episodes, with a mean return of "
        f"{result.mean:.2f}, to {printable(given['dataset'])}"
    )
