"""Checks on what callers hand to a summary."""

from __future__ import annotations

import operator
import reprlib
from typing import Any

import numpy as np

from rlkit.errors import SettingError


def as_array(value: Any, name: str) -> np.ndarray:
    """`value`, which may be an eager tensor or a variable, as an array of real numbers."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise SettingError(
            f"Cannot read {name!r} as an array. Pass a rectangular array, a variable or an eager tensor; "
            "inside tf.function, return the value or add it to a RunningMean, and write it outside."
        ) from error
    if array.dtype.kind != "f" and not np.can_cast(array.dtype, np.float64):
        raise SettingError(f"{name!r} is {reprlib.repr(value)}. Pass real numbers.")
    return array


def as_number(value: Any, name: str) -> float:
    """The one number that `value` holds."""
    if type(value) is float:
        return value
    array = as_array(value, name)
    if array.size != 1:
        raise SettingError(
            f"{name!r} has shape {array.shape}, but a scalar is one number. Take its mean, or write a histogram."
        )
    return float(array.item())


def as_step(step: Any) -> int:
    """`step`, which may be an integer tensor or variable, as a Python integer."""
    try:
        return operator.index(np.asarray(step).astype(np.int64, casting="same_kind"))
    except (TypeError, ValueError, NotImplementedError):
        raise SettingError(f"The step is {reprlib.repr(step)}. Pass one integer.") from None


def as_tag(tag: Any) -> str:
    """`tag`, once it is known to be a name."""
    if not isinstance(tag, str) or not tag:
        raise SettingError(f"{tag!r} cannot name a summary. Pass a non-empty string, such as 'train/return'.")
    return tag
