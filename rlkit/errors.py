"""The errors that a user's mistake raises. Each message names the cause and the remedy."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

__all__ = ["EnvError", "Error", "FileError", "ScopeError", "SettingError", "SpaceError", "TrainingError"]


class Error(Exception):
    """The base of every error that rlkit raises on purpose."""


class SettingError(Error, ValueError):
    """A name, setting or argument is unknown or has a wrong value."""


class SpaceError(Error, ValueError):
    """An agent cannot handle a space, or a value does not fit its space."""


class EnvError(Error):
    """An environment cannot be made, or broke Gymnasium's contract."""


class ScopeError(Error, LookupError):
    """A scope selects no variable, or not the ones that the call needs."""


class FileError(Error):
    """A run folder, policy, checkpoint or config file cannot be read or written."""


class TrainingError(Error):
    """Training cannot go on."""


def nearest(name: str, valid: Iterable[str], most: int = 3) -> list[str]:
    """Returns up to `most` of the `valid` names that look like `name`, the closest first. Case is ignored."""
    by_lower = {candidate.lower(): candidate for candidate in valid}
    return [by_lower[match] for match in difflib.get_close_matches(name.lower(), by_lower, most, 0.6)]


def suggest(name: str, valid: Iterable[str]) -> str:
    """Returns a sentence that offers the `valid` names nearest to `name`, or lists them if none is near."""
    valid = list(valid)
    if close := nearest(name, valid):
        return f"Did you mean {' or '.join(close)}?"
    return f"Choose from {', '.join(valid[:60])}{', ...' if len(valid) > 60 else '.'}"


def install_hint(package: str, extra: str) -> str:
    """Returns a sentence that says how to install the optional `package`, which is part of rlkit's `extra`."""
    return f"Install it with `pip install '{package}'`, or `pip install -e '.[{extra}]'` in rlkit's folder."


def printable(text: str) -> str:
    """Escapes the control characters in `text`, so that a terminal shows them and does not obey them."""
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)
