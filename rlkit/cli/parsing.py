"""What the verbs share."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Sequence
from typing import NoReturn

from rlkit.cli import VERBS
from rlkit.config.fields import canonical
from rlkit.errors import SettingError, nearest


class Parser(argparse.ArgumentParser):
    """Takes flags in either case and with `-` or `_`, and raises rlkit's errors."""

    def __init__(self, verb: str, usage: str | None = None) -> None:
        super().__init__(f"rlkit {verb}", usage, f"{VERBS[verb]}.", allow_abbrev=False)
        # argparse's own pattern takes a negative number such as -1e2 for a flag.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def add_policy_arguments(self, episodes: int) -> None:
        """For the verbs that play a policy."""
        self.add_argument("run", metavar="RUN", help="a run's folder, or a policy file")
        self.add_argument("--episodes", metavar="N", default=episodes, help=f"how many to play [{episodes}]")
        self.add_argument("--seed", metavar="S", default=0, help="the seed of the episodes [0]")
        self.add_argument("--env", metavar="ENV", help="another id than the one trained on")
        self.add_argument("--last", action="store_true", help="the final policy, not the best evaluated")
        self.add_argument("--stochastic", action="store_true", help="sample actions")

    def parse(self, words: Sequence[str], explain: Callable[[str], str | None] | None = None) -> argparse.Namespace:
        """`explain` may give a sentence on an unknown flag, which it gets spelt as a setting."""
        flags = [flag for action in self._actions for flag in action.option_strings]
        words = [spell_flag(word) for word in words]
        for flag in (word.partition("=")[0] for word in words if word.startswith("--")):
            if flag not in flags and flag != "--":
                close = nearest(flag, flags)
                remedy = (explain and explain(canonical(flag[2:]))) or (close and f"Did you mean {' or '.join(close)}?")
                self.error(f"There is no flag {flag}. {remedy or ''}".strip())
        return self.parse_args(words)

    def error(self, message: str) -> NoReturn:
        raise SettingError(f"{message}{'' if message.endswith(('?', '.')) else '.'} See `{self.prog} --help`.")


def spell_flag(word: str) -> str:
    if not word.startswith("--"):
        return word
    flag, equals, value = word.partition("=")
    return flag.lower().replace("_", "-") + equals + value
