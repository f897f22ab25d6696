"""What the verbs share."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from rlkit.cli import VERBS
from rlkit.config.fields import canonical
from rlkit.errors import SettingError, nearest


class Parser(argparse.ArgumentParser):
    """Takes flags in either case and with `-` or `_`, and raises rlkit's errors."""

    def __init__(self, verb: str, usage: str | None = None) -> None:
        self._flags: list[str] = []
        super().__init__(f"rlkit {verb}", usage, f"{VERBS[verb]}.", allow_abbrev=False)

    def add_argument(self, *names: str, group: Any = None, **options: Any) -> argparse.Action:
        """As argparse's, and into `group` if one is given."""
        self._flags += [name for name in names if name.startswith("--")]
        return group.add_argument(*names, **options) if group else super().add_argument(*names, **options)

    def add_policy_arguments(self, episodes: int) -> None:
        """For the verbs that play a policy."""
        self.add_argument("run", metavar="RUN", help="a run's folder, or a policy file")
        self.add_argument("--episodes", metavar="N", default=episodes, help=f"how many to play [{episodes}]")
        self.add_argument("--seed", metavar="S", default=0, help="the seed of the episodes [0]")
        self.add_argument("--env", metavar="ENV", help="another id than the one trained on")
        self.add_argument("--last", action="store_true", help="the final policy, not the best evaluated")
        self.add_argument("--stochastic", action="store_true", help="sample actions")

    def add_pool_arguments(self) -> None:
        """For the verbs that run many trainings."""
        self.add_argument("--jobs", metavar="N", help="the most runs at a time, which share the cores [one per core]")
        self.add_argument("--ray", metavar="ADDRESS", help="make each run a Ray task: local, auto or HOST:PORT")

    def accept_others(self, flags: Sequence[str]) -> None:
        """Lets each of these flags that it does not know take any number of words."""
        for flag in flags:
            if flag not in self._flags and flag != "--":
                self.add_argument(flag, nargs="*", action="extend", help=argparse.SUPPRESS)

    def parse(self, words: Sequence[str], explain: Callable[[str], str | None] | None = None) -> argparse.Namespace:
        """`explain` may give a sentence on an unknown flag, which it gets spelt as a setting."""
        flags, words = self._flags, _joined([spell_flag(word) for word in words])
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


def _joined(words: list[str]) -> list[str]:
    """With `--flag -1e2` as `--flag=-1e2`, since argparse takes such a negative number for a flag."""
    joined: list[str] = []
    for word in words:
        if joined and re.fullmatch(r"--[\w-]+", joined[-1]) and re.match(r"-\.?\d", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined
