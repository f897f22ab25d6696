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
    parser.add_argument("--workers", metavar="N", help="another number of workers")
    parser.add_argument("--ray", metavar="ADDRESS", help="another runtime: local, auto, HOST:PORT, or none for no Ray")
    parser.add_argument("--env", metavar="ENV", help="another environment with the same spaces, as in a curriculum")
    given = parser.parse(words, lambda key: "To change another setting, edit the run's config.toml.")
    run = rlkit.resume(given.run, steps=given.steps, workers=given.workers, ray=given.ray, env=given.env)
    print(printable(str(run.path)))
