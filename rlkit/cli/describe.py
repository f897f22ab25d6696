"""`rlkit describe` shows a run's layers and variables."""

from __future__ import annotations

from collections.abc import Sequence

import rlkit
from rlkit.cli.parsing import Parser
from rlkit.errors import printable


def main(words: Sequence[str]) -> None:
    parser = Parser("describe")
    parser.add_argument("run", metavar="RUN", help="a run's folder, or a policy file")
    print(printable(str(rlkit.describe_model(parser.parse(words).run))))
