"""`rlkit bench` runs a suite of trainings and reports their scores."""

from __future__ import annotations

from collections.abc import Sequence

import rlkit
from rlkit.cli.parsing import Parser
from rlkit.errors import TrainingError, printable
from rlkit.tools.bench.suite import built_in


def main(words: Sequence[str]) -> None:
    parser = Parser("bench")
    parser.add_argument("suite", metavar="SUITE", help=f"a TOML file, or one of {', '.join(built_in())}")
    parser.add_argument("--out", metavar="DIR", help="where results go; the same folder again resumes [runs/SUITE]")
    parser.add_argument("--only", metavar="ROW", nargs="+", default=(), help="run these rows; * stands for any text")
    parser.add_argument("--seeds", metavar="S", nargs="+", default=(), help="in place of the suite's")
    parser.add_argument("--time", metavar="T", help="each run's wall time, such as 2m, in place of the suite's budgets")
    parser.add_pool_arguments()
    parser.add_argument(
        "--keep-stale", action="store_true", help="keep scores from before a recipe, auto's choice or rlkit changed"
    )
    result = rlkit.bench(**vars(parser.parse(words)))
    print(printable(f"{result.table}\n\n{result.path / 'report.md'}"))
    if failed := [run for run in result.runs if "error" in run]:
        raise TrainingError(
            f"{len(failed)} of the runs failed, and the report says why. The same command tries them again."
        )
