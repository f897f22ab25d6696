"""`rlkit plot` draws learning curves."""

from __future__ import annotations

from collections.abc import Sequence

import rlkit
from rlkit.cli.parsing import Parser
from rlkit.errors import printable
from rlkit.system.files import user_path
from rlkit.tools.curves import RETURN


def main(words: Sequence[str]) -> None:
    parser = Parser("plot")
    parser.add_argument("runs", metavar="RUN", nargs="+", help="a run's folder, or a folder with runs below it")
    parser.add_argument("--out", metavar="FILE", required=True, help="a .png, .svg or .pdf file")
    parser.add_argument("--by", type=str.lower, choices=("steps", "time"), default="steps", help="the x axis [steps]")
    parser.add_argument("--tag", metavar="TAG", default=RETURN, help=f"what to draw, such as eval/return [{RETURN}]")
    parser.add_argument("--labels", metavar="TEXT", nargs="+", default=(), help="one for each RUN; equal ones pool")
    parser.add_argument("--smooth", metavar="X", default=0, help="the weight of a moving average's past, below 1 [0]")
    given = vars(parser.parse(words))
    rlkit.plot(**given)
    print(printable(str(user_path(given["out"]))))
