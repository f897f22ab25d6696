"""Keeps training from losing an entry of the observation that cannot be encoded. Only a constant text may go."""

from __future__ import annotations

import warnings
from typing import Any

from rlkit.envs.team_inputs import AGENT_ID, GLOBAL_STATE
from rlkit.errors import SpaceError
from rlkit.spaces.leaves import entry_name, entry_values
from rlkit.spaces.observations import Encoder

_TEXT_SPACES = ("Text", "MissionSpace")  # how the names of their classes end; the second is MiniGrid's


def refuse_left_out(encoder: Encoder) -> None:
    """Raises a SpaceError if the encoder leaves out an entry that is no text."""
    for path, space in encoder.left_out.items():
        if not space.endswith(_TEXT_SPACES):
            raise SpaceError(
                f"The observation's entry {entry_name(path)} is a {space}, which cannot be encoded. {_remedy(encoder)}."
            )


def warn_of_left_out(encoder: Encoder) -> None:
    """Warns of each text that the encoder leaves out."""
    for path in encoder.left_out:
        warnings.warn(
            f"The observation's entry {entry_name(path)} is text, which the agent does not read. Training stops if it "
            f"varies. {_remedy(encoder)}.",
            stacklevel=1,
        )


class ConstantTexts:
    """A check that each text which `encoder` leaves out is always the same, and so tells the agent nothing."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._first: dict[tuple[Any, ...], Any] = {}

    def check(self, observations: Any) -> None:
        """Raises a SpaceError if a text varies, given a list of observations or a nested batch."""
        for path in self._encoder.left_out:
            try:
                texts = entry_values(path, observations)
            except (LookupError, TypeError):  # what is not given cannot be lost
                continue
            for text in texts:
                if (first := self._first.setdefault(path, text)) != text:
                    raise SpaceError(
                        f"observation's entry {entry_name(path)} was {first!r:.40} and is now {text!r:.40}, but the "
                        f"agent cannot read text. {_remedy(self._encoder)}"
                    )


def _remedy(encoder: Encoder) -> str:
    read = [entry_name(leaf.path) for leaf in encoder.leaves if leaf.path[0] not in (AGENT_ID, GLOBAL_STATE)]
    return f"Wrap the environment so that it gives numbers, or leave the entry out with obs_keys={read}"
