"""Checks and converts the arguments of `Writer`'s methods."""

from __future__ import annotations

import operator
import reprlib

import numpy as np

from rlkit.errors import SettingError


def as_array(value: object, name: str) -> np.ndarray:
    """Converts `value`, which may be an eager tensor or a variable, to a real array. Errors call it `name`."""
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


def as_number(value: object, name: str) -> float:
    """Returns the one number that `value` holds. Errors call it `name`."""
    if type(value) is float:
        return value
    array = as_array(value, name)
    if array.size != 1:
        raise SettingError(
            f"{name!r} has shape {array.shape}, but a scalar is one number. Take its mean, or write a histogram."
        )
    return float(array.item())


def as_step(step: object) -> int:
    """Converts `step`, which may be an integer tensor or variable, to a Python integer."""
    try:
        return operator.index(np.asarray(step).astype(np.int64, casting="same_kind"))
    except (TypeError, ValueError, NotImplementedError):
        raise SettingError(f"The step is {reprlib.repr(step)}. Pass one integer.") from None


def as_tag(tag: object) -> str:
    """Returns `tag`, after checking that it is a non-empty string."""
    if not isinstance(tag, str) or not tag:
        raise SettingError(f"{tag!r} cannot name a summary. Pass a non-empty string, such as 'train/return'.")
    return tag
