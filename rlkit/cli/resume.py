"""`rlkit resume`."""

from __future__ import annotations

from collections.abc import Sequence

import rlkit
from rlkit.cli.parsing import Parser
from rlkit.errors import printable


def main(words: Sequence[str]) -> None:
    parser = Parser("resume")
    parser.add_argument("run", metavar="RUN", help="the run's folder")
    parser.add_argument("--steps", metavar="N", help="the new total")
    arguments = parser.parse(words)
    print(printable(str(rlkit.resume(arguments.run, steps=arguments.steps).path)))
