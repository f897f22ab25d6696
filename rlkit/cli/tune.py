"""`rlkit tune` searches for hyperparameters. Every setting that `train` takes is a flag here too."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

import rlkit
from rlkit.cli.parsing import Parser, flags_in
from rlkit.config.fields import canonical
from rlkit.errors import printable

_OTHERS = "Any other flag is a setting, as for `rlkit train`. Trials put their own values on top of those."


def main(words: Sequence[str]) -> None:
    parser = Parser("tune", "rlkit tune AGENT ENV [--trials N] [--steps N] [--out DIR] [--SETTING VALUE ...]")
    parser.epilog = _OTHERS
    parser.argument_default = argparse.SUPPRESS  # so that the defaults are those of rlkit.tune
    parser.add_argument("agent", metavar="AGENT", help="an agent's name, as for train")
    parser.add_argument("env", metavar="ENV", help="a Gymnasium id, module:Id, or package.module:factory")
    parser.add_argument("--trials", metavar="N", help="how many the study is to have in all [30]")
    parser.add_argument("--steps", metavar="N", help="environment steps of each trial [those of train]")
    parser.add_argument("--time", metavar="T", help="wall time of each trial, such as 2m, in place of steps")
    parser.add_argument("--out", metavar="DIR", help="the study's folder; the same again continues [runs/tune-...]")
    parser.add_argument("--space", metavar="FILE", help="the search space in TOML [the agent's own]")
    parser.add_argument("--config", metavar="FILE", help="the untuned settings in TOML; flags win over them")
    parser.add_argument("--top", metavar="N", help="how many of the best trials are run on fresh seeds [3]")
    parser.add_argument("--seeds", metavar="S", nargs="+", help="those fresh seeds [101 102 103]")
    parser.add_argument("--episodes", metavar="N", help="fresh episodes for each score [20]")
    parser.add_argument("--no-prune", dest="prune", action="store_false", help="run every trial to its end")
    parser.add_pool_arguments()
    parser.accept_others(flags_in(words))
    given = vars(parser.parse(words))
    result = rlkit.tune(**dict(_keyword(key, value) for key, value in given.items()))
    print(printable(f"{result.table}\n\n{result.path / 'report.md'}\n{result.path / 'best.toml'}"))


def _keyword(key: str, value: Any) -> tuple[str, Any]:
    """Converts a parsed flag to a keyword. `--flag` alone is true, `--no-flag` is false, and one word is no list."""
    if value == []:
        name = canonical(key)
        if name.startswith("no_"):
            return name.removeprefix("no_"), False
        return name, True
    if isinstance(value, list) and len(value) == 1:
        return key, value[0]
    return key, value
