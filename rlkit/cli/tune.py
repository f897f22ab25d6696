"""`rlkit tune`. Every setting that `train` takes is a flag here too."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

import rlkit
from rlkit.cli.parsing import Parser, spell_flag
from rlkit.config.fields import canonical
from rlkit.errors import printable

_OTHERS = "Any other flag is a setting, as for `rlkit train`. Trials put their own values on top of those."


def main(words: Sequence[str]) -> None:
    parser = Parser("tune", "rlkit tune AGENT ENV [--trials N] [--steps N] [--out DIR] [--SETTING VALUE ...]")
    parser.epilog, parser.argument_default = _OTHERS, argparse.SUPPRESS
    parser.add_argument("agent", metavar="AGENT", help="an agent's name, as for train")
    parser.add_argument("env", metavar="ENV", help="a Gymnasium id, module:Id, or package.module:factory")
    parser.add_argument("--trials", metavar="N", help="how many the study is to have in all [30]")
    parser.add_argument("--steps", metavar="N", help="environment steps of each trial [those of train]")
    parser.add_argument("--out", metavar="DIR", help="the study's folder; the same again continues [runs/tune-...]")
    parser.add_argument("--space", metavar="FILE", help="the search space in TOML [the agent's own]")
    parser.add_argument("--config", metavar="FILE", help="the untuned settings in TOML; flags win over them")
    parser.add_argument("--top", metavar="N", help="how many of the best trials are run on fresh seeds [3]")
    parser.add_argument("--seeds", metavar="S", nargs="+", help="those fresh seeds [101 102 103]")
    parser.add_argument("--episodes", metavar="N", help="fresh episodes for each score [20]")
    parser.add_argument("--no-prune", dest="prune", action="store_false", help="run every trial to its end")
    parser.add_pool_arguments()
    parser.accept_others([spell_flag(word).partition("=")[0] for word in words if word.startswith("--")])
    result = rlkit.tune(**dict(_setting(key, value) for key, value in vars(parser.parse(words)).items()))
    print(printable(f"{result.table}\n\n{result.path / 'report.md'}\n{result.path / 'best.toml'}"))


def _setting(key: str, value: Any) -> tuple[str, Any]:
    """`--flag` alone is true and `--no-flag` false. One word stands for itself."""
    if value == []:
        return canonical(key).removeprefix("no_"), not canonical(key).startswith("no_")
    return key, value[0] if isinstance(value, list) and len(value) == 1 else value
