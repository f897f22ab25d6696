"""`rlkit resume` continues or extends a run."""

from __future__ import annotations

from collections.abc import Sequence

import rlkit
from rlkit.cli.parsing import Parser
from rlkit.errors import printable


def main(words: Sequence[str]) -> None:
    parser = Parser("resume")
    parser.add_argument("run", metavar="RUN", help="the run's folder")
    parser.add_argument("--steps", metavar="N", help="the new total")
    parser.add_argument("--time", metavar="T", help="the new total of wall time, such as 10m")
    parser.add_argument("--offline-updates", metavar="N", help="the new total of those, for a run that is offline")
    parser.add_argument("--workers", metavar="N", help="another number of workers")
    parser.add_argument("--ray", metavar="ADDRESS", help="another runtime: local, auto, HOST:PORT, or none for no Ray")
    parser.add_argument("--env", metavar="ENV", help="another environment with the same spaces, as in a curriculum")
    given = parser.parse(words, lambda key: "To change another setting, edit the run's config.toml.")
    changes = vars(given)
    run = rlkit.resume(changes.pop("run"), **changes)
    print(printable(str(run.path)))
