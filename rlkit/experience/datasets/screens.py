"""Turns the single screens of a recorded Atari game into the small grey stacks that an agent sees."""

from __future__ import annotations

import dataclasses

import numpy as np

from rlkit.envs.atari_twin import area_weights
from rlkit.experience.datasets.dataset import Dataset
from rlkit.experience.datasets.table import blocks

_GREY = np.array([0.2989, 0.587, 0.114], np.float32)  # ALE's weights of red, green and blue
_LEAST_SIDE = 16


def shrink(screens: np.ndarray, size: int) -> np.ndarray:
    """Returns single screens, grey or in colour, as grey frames [N, 1, size, size]. Other arrays stay as they are."""
    shape = [length for length in screens.shape[1:] if length != 1]
    is_screen = len(shape) >= 2 and min(shape[:2]) >= max(size, _LEAST_SIDE) and shape[2:] in ([], [3])
    if not is_screen or screens.dtype != np.uint8:
        return screens
    rows, columns = area_weights(shape[0], size), area_weights(shape[1], size).T
    frames = np.empty((len(screens), 1, size, size), np.uint8)
    for block in blocks(len(screens), screens):
        grey = screens[block].reshape(-1, *shape)
        frames[block, 0] = np.rint(rows @ (np.rint(grey @ _GREY) if shape[2:] else grey) @ columns)
    return frames


def are_frames(observations: np.ndarray | None) -> bool:
    """Returns whether observations are single frames, as `shrink` gives them."""
    return observations is not None and observations.ndim == 4 and observations.shape[1] == 1


def stacked(data: Dataset, count: int) -> Dataset:
    """Returns a dataset of single frames with stacks of `count`. As in a game, an episode begins with black ones."""
    ((name, frames),) = data.observations.items()
    rows, lasts = np.arange(len(data)), data.lasts
    times = rows - np.repeat(lasts + 1 - data.lengths, data.lengths)
    stacks = np.zeros((len(data), count, *frames.shape[2:]), frames.dtype)
    for age in range(count):
        stacks[times >= age, -1 - age] = frames[rows[times >= age] - age, 0]
    finals = np.concatenate([stacks[lasts, 1:], data.finals[name]], 1)
    return dataclasses.replace(data, observations={name: stacks}, finals={name: finals})
