"""`rlkit plot`."""

from __future__ import annotations

from collections.abc import Sequence

from rlkit.cli.parsing import Parser
from rlkit.errors import printable
from rlkit.system.files import user_path
from rlkit.tools.curves import RETURN
from rlkit.tools.plot import plot_runs


def main(words: Sequence[str]) -> None:
    parser = Parser("plot")
    parser.add_argument("runs", metavar="RUN", nargs="+", help="a run's folder, or a folder with runs below it")
    parser.add_argument("--out", metavar="FILE", required=True, help="a .png, .svg or .pdf file")
    parser.add_argument("--by", type=str.lower, choices=("steps", "time"), default="steps", help="the x axis [steps]")
    parser.add_argument("--tag", metavar="TAG", default=RETURN, help=f"what to draw, such as eval/return [{RETURN}]")
    given = parser.parse(words)
    out, axis = user_path(given.out), "seconds" if given.by == "time" else "steps"
    plot_runs([user_path(run) for run in given.runs], out, axis, given.tag)
    print(printable(str(out)))
