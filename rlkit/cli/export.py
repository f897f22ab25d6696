"""`rlkit export` writes a policy as C, ONNX, LiteRT or a SavedModel."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import rlkit
from rlkit.cli.parsing import Parser
from rlkit.errors import printable
from rlkit.export.formats import FORMATS
from rlkit.system.terminal import say


def main(words: Sequence[str]) -> None:
    parser = Parser("export")
    parser.add_argument("run", metavar="RUN", help="a run's folder, or a policy file")
    parser.add_argument("file", metavar="FILE", help="the new file, or for saved-model the new folder")
    parser.add_argument("--format", metavar="|".join(FORMATS), help="not needed for .c, .onnx and .tflite")
    parser.add_argument("--last", action="store_true", help="the last policy, not the one that the run chose")
    parser.add_argument("--mask", action="store_true", help="add an input for an action mask, which C always has")
    parser.add_argument("--max-rows", metavar="N", help="the most rows of each set [as in training, or 64]")
    given = parser.parse(words)
    policy = rlkit.load_policy(given.run, last=given.last)
    with warnings.catch_warnings(record=True) as notices:
        path = rlkit.export_policy(policy, given.file, given.format, mask=given.mask, max_rows=given.max_rows)
    for notice in notices:
        say(str(notice.message))
    print(printable(str(path)))
