"""Finds agents by name: rlkit's own, and those that other packages add under the entry point `rlkit.agents`."""

from __future__ import annotations

import importlib
from importlib.metadata import entry_points
from typing import Any

from rlkit.errors import SettingError, suggest
from rlkit.settings import canonical

_BUILT_IN = "rlkit.agents"


def agent_names() -> list[str]:
    return sorted({*_built_in(), *(canonical(entry.name) for entry in entry_points(group=_BUILT_IN))})


def find(name: str) -> Any:
    """The class of the agent called `name`."""
    wanted = canonical(name)
    if wanted in _built_in():
        return _built_in()[wanted]
    for entry in entry_points(group=_BUILT_IN):
        if canonical(entry.name) == wanted:
            try:
                return entry.load()
            except (ImportError, AttributeError) as error:
                raise SettingError(f"Cannot load the agent {name!r}: {error}. Reinstall its package.") from error
    raise SettingError(f"There is no agent {name!r}. {suggest(wanted, agent_names())}")


def _built_in() -> dict[str, Any]:
    agents = importlib.import_module(_BUILT_IN)
    return {name.lower(): getattr(agents, name) for name in agents.__all__}
