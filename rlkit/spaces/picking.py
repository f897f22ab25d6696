"""Actions that pick a row of a set, for the setting `pick_from`."""

from __future__ import annotations

from typing import Any

import numpy as np

from rlkit.errors import SpaceError
from rlkit.spaces.leaves import entry_name, entry_values
from rlkit.spaces.observations import Arrays, Encoder, Space
from rlkit.spaces.sets import rows_in_use, with_rows
from rlkit.spaces.settings import Reading


class Picking:
    """Picking ties a Discrete action to a set: action i is row i, and any further actions follow the last slot.

    Args:
        encoder: The encoder of the observations.
        action_space: The action space.
        reading: The settings, of which `pick_from` must be given.

    Attributes:
        leaf: The set's entry.
        slots: The number of actions that stand for rows.
        extra: The number of those that follow.
    """

    def __init__(self, encoder: Encoder, action_space: Space, reading: Reading) -> None:
        sets = {entry_name(leaf.path): leaf for leaf in encoder.leaves if leaf.rows}
        if reading.pick_from not in sets:
            others = f", or pick from {' or '.join(sets)}" if sets else ""
            raise SpaceError(
                f"pick_from names {reading.pick_from!r}, which is no set that the policy reads. Name a padded table "
                f"in sets too, or make the entry a Sequence{others}. An observation that is no Dict is `observation`."
            )
        if action_space["kind"] != "discrete":
            raise SpaceError("pick_from needs a Discrete action, which is the index of a row. Leave it out.")
        self.leaf = leaf = sets[reading.pick_from]
        assert leaf.rows is not None
        self._set_encoder, self._by_legal = leaf.rows, reading.pick_by == "legal"
        (actions,) = action_space["sizes"]
        beyond_the_rows = actions - (leaf.rows.table_rows or actions)
        self.extra: int = beyond_the_rows if reading.extra_actions is None else reading.extra_actions
        self.slots = actions - self.extra
        if self.extra < 0 or self.slots < 1:
            raise SpaceError(
                f"pick_from needs an action for each row of {leaf.label}, and any extra_actions after those, but there "
                f"are only {actions}. Make the Discrete space larger."
            )

    @classmethod
    def of(cls, encoder: Encoder, action_space: Space, reading: Reading) -> Picking | None:
        """Returns the picking that the settings ask for, if any."""
        return cls(encoder, action_space, reading) if reading.pick_from else None

    def __call__(self, inputs: Arrays, masks: np.ndarray | None, must_act: bool) -> tuple[Arrays, np.ndarray]:
        """Returns the `inputs` with each row in its action's slot, and the legal actions [N, actions].

        Args:
            inputs: The encoded observations [N, ...].
            masks: The environment's own masks [N, actions], or None.
            must_act: Whether the episodes go on, so that it is a SpaceError if nothing is legal.
        """
        rows = inputs[self.leaf.input]
        if rows.shape[1] > self.slots and rows[:, self.slots :, -1].any():
            raise SpaceError(
                f"{self.leaf.label} has {rows_in_use(rows[..., -1]):,} rows, and the action can pick from only "
                f"{self.slots:,}. Make the Discrete space as large as the largest set"
            )
        if self._by_legal and masks is not None:
            rows = self._in_legal_slots(rows, masks[:, : self.slots], must_act)
            inputs = inputs | {self.leaf.input: rows}
        present = np.ones((len(rows), self.slots + self.extra), bool)
        present[:, : self.slots] = with_rows(rows[..., -1:], self.slots)[..., 0]
        legal = present if masks is None else present & masks
        if (is_blocked := ~legal.any(1)).any():
            if must_act:
                raise SpaceError(
                    f"{self.leaf.label} has no row whose index is a legal action. If its rows are the legal actions, "
                    "in order, set pick_by to legal. If it can be empty, end the episode there, or set extra_actions"
                )
            legal[is_blocked] = (present | ~present.any(1, keepdims=True))[is_blocked]
        return inputs, legal

    def legal_in(self, observations: Any, masks: np.ndarray | None) -> np.ndarray:
        """Returns the legal actions [N, actions] for raw `observations`, for a player that has no network."""
        rows = self._set_encoder(entry_values(self.leaf.path, observations))
        return self({self.leaf.input: rows}, masks, must_act=True)[1]

    def actions_for(self, observations: Any) -> int:
        """Returns how many actions these `observations` have: a table's rows say, and a Sequence's if they are more."""
        rows = self._set_encoder.to_table(entry_values(self.leaf.path, observations)).shape[1]
        return self.extra + (rows if self._set_encoder.table_rows else max(rows, self.slots))

    def _in_legal_slots(self, rows: np.ndarray, masks: np.ndarray, must_act: bool) -> np.ndarray:
        """Moves row k of each set to the slot of its k-th legal action."""
        rows = with_rows(rows, self.slots)
        present = rows[..., -1] > 0
        fits = (present.sum(1) == masks.sum(1))[:, None]  # a final observation's mask may be missing
        if must_act and not fits.all():
            raise SpaceError(f"{self.leaf.label} must have one row for each legal action, since pick_by is legal")
        moved = np.zeros_like(rows)
        moved[np.where(fits, masks, present)] = rows[present]
        return moved
