"""`rlkit bench`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from rlkit.cli.parsing import Parser
from rlkit.config import fields
from rlkit.errors import TrainingError, printable
from rlkit.system.files import user_path
from rlkit.tools.bench.runner import Options, run_suite
from rlkit.tools.bench.suite import built_in, read_suite


def main(words: Sequence[str]) -> None:
    parser = Parser("bench")
    parser.add_argument("suite", metavar="SUITE", help=f"a TOML file, or one of {', '.join(built_in())}")
    parser.add_argument("--out", metavar="DIR", help="where results go; the same folder again resumes [runs/SUITE]")
    parser.add_argument("--only", metavar="ROW", nargs="+", default=(), help="run these rows; * stands for any text")
    parser.add_argument("--seeds", metavar="S", nargs="+", default=(), help="in place of the suite's")
    parser.add_argument(
        "--jobs", metavar="N", help="the most runs at a time, among which the cores are divided [one per core]"
    )
    given = parser.parse(words)
    options = fields.build(Options, {name: getattr(given, name) for name in fields.hints(Options)}, "bench")
    suite = read_suite(given.suite)
    out = user_path(given.out) if given.out else Path("runs", suite.name)
    table, failed = run_suite(suite, out, options)
    print(printable(f"{table}\n\n{out / 'report.md'}"))
    if failed:
        raise TrainingError(f"{failed} of the runs failed, and the report says why. The same command tries them again.")
