"""`rlkit trust` lets a run or a policy file from someone else run what it names."""

from __future__ import annotations

from collections.abc import Sequence

import rlkit
from rlkit.cli.parsing import Parser


def main(words: Sequence[str]) -> None:
    parser = Parser("trust")
    parser.add_argument("path", metavar="PATH", help="a run's folder, or a policy file")
    rlkit.trust(parser.parse(words).path)
