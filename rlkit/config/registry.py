"""Finds agents by name: rlkit's own, and those that other packages add under the entry point `rlkit.agents`."""

from __future__ import annotations

import importlib
import re
from importlib.metadata import entry_points
from typing import Any

from rlkit.config.fields import canonical
from rlkit.errors import SettingError, suggest

_BUILT_IN = "rlkit.agents"


def agent_names() -> list[str]:
    """Returns the names of all agents, in alphabetical order."""
    return sorted({*_built_in(), *(canonical(entry.name) for entry in entry_points(group=_BUILT_IN))})


def find(name: str) -> Any:
    """Returns the class of an agent.

    Args:
        name: Its name in any case, such as "dqn".
    """
    wanted = canonical(name)
    if wanted in _built_in():
        return _built_in()[wanted]
    entries = {entry.value: entry for entry in entry_points(group=_BUILT_IN) if canonical(entry.name) == wanted}
    if not entries:
        raise SettingError(f"There is no agent {name!r}. {_remedy(wanted)}")
    if len(entries) > 1:
        raise SettingError(f"Several packages add an agent {name!r}: {', '.join(sorted(entries))}. Keep one of them.")
    (entry,) = entries.values()
    try:
        agent = entry.load()
    except Exception as error:  # importing another package may raise anything
        raise SettingError(
            f"Cannot load the agent {name!r} from {entry.value}: {error!r}. Reinstall or remove its package."
        ) from error
    if not (isinstance(agent, type) and hasattr(agent, "Settings") and hasattr(agent, "actions")):
        raise SettingError(f"{entry.value} is no agent. Point the entry {name!r} at an Agent class with `actions`.")
    return agent


def loadable() -> tuple[dict[str, Any], list[str]]:
    """Returns the agents that load, by name, and what is wrong with each of the others."""
    agents, faults = {}, []
    for name in agent_names():
        try:
            agents[name] = find(name)
        except SettingError as error:
            faults.append(str(error))
    return agents, faults


def _remedy(wanted: str) -> str:
    if wanted == "a2c":
        return "Use a3c, which is A2C when it has one worker."
    if re.search(r"_v\d+$", wanted):
        return "Name the agent first, and then the environment."
    return suggest(wanted, [*agent_names(), "auto"])


def _built_in() -> dict[str, Any]:
    agents = importlib.import_module(_BUILT_IN)
    return {name.lower(): getattr(agents, name) for name in agents.__all__}
