"""The ways in which `check_env` chooses actions: at random, with one thing changed, or always the same."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rlkit.spaces.actions import ActionEncoder, NestedActions, choices_of

# Given the number of rows N and their masks [N, width] or None, a rule returns legal encoded actions [N, parts].
Rule = Callable[[int, np.ndarray | None], np.ndarray]
_LONGEST_HOLD = 64  # steps


class Rules:
    """This makes rules for the actions of an `encoder`. Two rules that are made alike choose alike.

    Attributes:
        choices: The discrete choices within an action, if it has any.
        parts: What messages call each column of an encoded action.
    """

    def __init__(self, encoder: ActionEncoder, seed: int) -> None:
        self._seed = seed
        self.choices = choices_of(encoder)
        self.parts = _part_names(encoder)
        self._dimensions = len(self.parts) - (len(self.choices.sizes) if self.choices else 0)

    def random(self, stream: int = 0) -> Rule:
        """Returns a rule that draws uniformly from the legal actions, with random numbers of that `stream`."""
        generator = np.random.default_rng([self._seed, stream])
        width = self.choices.width if self.choices else 0

        def rule(rows: int, masks: np.ndarray | None) -> np.ndarray:
            draws = generator.random((rows, width + self._dimensions))
            return self._join(draws[:, :width], draws[:, width:], masks)

        return rule

    def held(self, level: float) -> Rule:
        """Returns a rule that keeps to the legal action nearest to `level`, which is 0 for the lowest and 1 the top."""
        sizes = self.choices.sizes if self.choices else [0]
        nearness = -np.abs(np.concatenate([np.linspace(0, 1, size) for size in sizes]) - level)

        def rule(rows: int, masks: np.ndarray | None) -> np.ndarray:
            return self._join(np.tile(nearness, (rows, 1)), np.full((rows, self._dimensions), level), masks)

        return rule

    def persistent(self) -> Rule:
        """Returns a rule that keeps each random action for a random time, and so builds up momentum."""
        generator = np.random.default_rng([self._seed, 2])
        width = self.choices.width if self.choices else 0
        kept, steps_left = np.empty(0), 0

        def rule(rows: int, masks: np.ndarray | None) -> np.ndarray:
            nonlocal kept, steps_left
            if not steps_left:
                kept = generator.random((rows, width + self._dimensions))
                steps_left = round(_LONGEST_HOLD ** generator.random())
            steps_left -= 1
            return self._join(kept[:, :width], kept[:, width:], masks)

        return rule

    def with_part_redrawn(self, part: int) -> Rule:
        """Returns the rule `random()`, but for one column of the action, which is drawn anew."""
        usual, other = self.random(), self.random(stream=1)

        def rule(rows: int, masks: np.ndarray | None) -> np.ndarray:
            actions = usual(rows, masks)
            actions[:, part] = other(rows, masks)[:, part]
            return actions

        return rule

    def with_swap(self, first: int, second: int) -> Rule:
        """Returns the rule `random()` of a single choice, with two values swapped wherever both are legal."""
        usual = self.random()

        def rule(rows: int, masks: np.ndarray | None) -> np.ndarray:
            actions = usual(rows, masks)
            swapped = (actions[:, 0] == first) | (actions[:, 0] == second)
            if masks is not None:
                swapped &= masks[:, first] & masks[:, second]
            actions[swapped] = first + second - actions[swapped]
            return actions

        return rule

    def for_two_copies(self) -> Rule:
        """Returns a rule that is `random()` in the first half of the rows, and draws on its own in the second."""
        first, second = self.random(), self.random(stream=1)

        def rule(rows: int, masks: np.ndarray | None) -> np.ndarray:
            halves = (None, None) if masks is None else np.split(masks, 2)
            return np.concatenate([first(rows // 2, halves[0]), second(rows // 2, halves[1])])

        return rule

    def _join(self, scores: np.ndarray, levels: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """Returns the actions with the highest legal `scores`, and with continuous `levels` between 0 and 1."""
        if self.choices is None:
            return 2 * levels - 1
        chosen = self.choices.best(scores, masks)
        return np.concatenate([chosen, 2 * levels - 1], axis=1) if self._dimensions else chosen


def _part_names(encoder: ActionEncoder, name: str = "action") -> list[str]:
    if isinstance(encoder, NestedActions):
        parts = sorted(encoder.parts, key=lambda part: part.columns.start)
        labels = [name + "".join(f"[{key!r}]" for key in part.path) for part in parts]
        return [each for part, label in zip(parts, labels) for each in _part_names(part.encoder, label)]
    return [f"{name}{list(index)}" if index else name for index in np.ndindex(encoder.shape)]
