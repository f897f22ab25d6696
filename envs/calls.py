"""Tells a call that was refused from a fault in the code that was called."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Mapping
from typing import Any


def refused_arguments(function: Callable[..., Any], keywords: Mapping[str, Any]) -> str | None:
    """Returns why `function` cannot be called with these keywords, if its signature shows that."""
    try:
        inspect.signature(function).bind(**keywords)
    except ValueError:  # it has no signature to go by
        pass
    except TypeError as error:
        return str(error)
    return None


def has_parameter(function: Any, name: str) -> bool:
    """Returns whether the signature of `function` names this parameter."""
    return name in _parameters(function)


def needs_argument(function: Any, name: str) -> bool:
    """Returns whether the signature of `function` has this parameter without a default."""
    parameter = _parameters(function).get(name)
    return parameter is not None and parameter.default is parameter.empty


def _parameters(function: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # it has no signature to go by
        return {}


def raised_in(error: BaseException) -> tuple[str, str]:
    """Returns the names of the module and the function in which an error arose."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals.get("__name__", ""), frame.f_code.co_name
