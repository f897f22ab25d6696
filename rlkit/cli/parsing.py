"""The argument parser that all verbs use."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from rlkit.cli import VERBS
from rlkit.config.fields import canonical
from rlkit.errors import SettingError, nearest

Explain = Callable[[str], str | None]


class Parser(argparse.ArgumentParser):
    """This parser takes flags in either case and with `-` or `_`, and raises SettingError where argparse would exit.

    Args:
        verb: The command's name, which is a key of `VERBS`.
        usage: The usage line of `--help`. By default argparse makes one.
    """

    def __init__(self, verb: str, usage: str | None = None) -> None:
        self._flags: list[str] = []
        super().__init__(f"rlkit {verb}", usage, f"{VERBS[verb]}.", allow_abbrev=False)

    def add_argument(self, *names: str, group: Any = None, **options: Any) -> argparse.Action:
        """Adds an argument as argparse does, to the argument `group` if one is given."""
        self._flags += [name for name in names if name.startswith("--")]
        return group.add_argument(*names, **options) if group else super().add_argument(*names, **options)

    def add_policy_arguments(self, episodes: int) -> None:
        """Adds the arguments of the verbs that play a policy, with `episodes` as the default of `--episodes`."""
        self.add_argument("run", metavar="RUN", help="a run's folder, or a policy file")
        self.add_argument("--episodes", metavar="N", default=episodes, help=f"how many to play [{episodes}]")
        self.add_argument("--seed", metavar="S", default=0, help="the seed of the episodes [0]")
        self.add_argument("--env", metavar="ENV", help="another id than the one that the run evaluated on")
        self.add_argument("--last", action="store_true", help="the last policy, not the one that the run chose")
        self.add_argument("--stochastic", action="store_true", default=None, help="sample actions [as the run did]")
        self.add_argument(
            "--deterministic", dest="stochastic", action="store_false", default=None, help="take the best actions"
        )

    def add_pool_arguments(self) -> None:
        """Adds the arguments of the verbs that run many trainings."""
        self.add_argument("--jobs", metavar="N", help="the most runs at a time, which share the cores [one per core]")
        self.add_argument("--ray", metavar="ADDRESS", help="make each run a Ray task: local, auto or HOST:PORT")

    def accept_others(self, flags: Sequence[str]) -> None:
        """Adds those of `flags` that the parser does not know yet. Each takes any number of words."""
        for flag in flags:
            if flag not in self._flags:
                self.add_argument(flag, nargs="*", action="extend", help=argparse.SUPPRESS)

    def parse(self, words: Sequence[str], explain: Explain | None = None) -> argparse.Namespace:
        """Parses a command line.

        Args:
            words: The words after the verb.
            explain: Gets an unknown flag spelt as a setting, such as `learning_rate`, and may return advice on it.
        """
        words = _join_negative_values([spell_flag(word) for word in words])
        for flag in flags_in(words):
            if flag not in self._flags:
                self.error(f"There is no flag {flag}. {self._remedy(flag, explain)}".strip())
        return self.parse_args(words)

    def _remedy(self, flag: str, explain: Explain | None) -> str:
        if explain and (explanation := explain(canonical(flag[2:]))):
            return explanation
        if close := nearest(flag, self._flags):
            return f"Did you mean {' or '.join(close)}?"
        return ""

    def error(self, message: str) -> NoReturn:
        """Raises SettingError with argparse's `message`."""
        if not message.endswith(("?", ".")):
            message += "."
        raise SettingError(f"{message} See `{self.prog} --help`.")


def spell_flag(word: str) -> str:
    """Returns a flag in lower case and with `-` for `_`. Its `=VALUE`, and a word that is no flag, stay as they are."""
    if not word.startswith("--"):
        return word
    flag, equals, value = word.partition("=")
    return flag.lower().replace("_", "-") + equals + value


def flags_in(words: Sequence[str]) -> list[str]:
    """Returns the flags among `words`, in their standard spelling and without any `=VALUE`."""
    flags = [spell_flag(word).partition("=")[0] for word in words if word.startswith("--")]
    return [flag for flag in flags if flag != "--"]


def _join_negative_values(words: list[str]) -> list[str]:
    """Rewrites `--flag -1e2` as `--flag=-1e2`, since argparse takes such a negative number for a flag."""
    joined: list[str] = []
    for word in words:
        if joined and re.fullmatch(r"--[\w-]+", joined[-1]) and re.match(r"-\.?\d", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined
