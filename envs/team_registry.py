"""Finds environments in PettingZoo's own registry, which it has from version 1.28 on."""

from __future__ import annotations

import contextlib
import importlib
from dataclasses import dataclass
from typing import Any

from rlkit.errors import EnvError

_KINDS = ("parallel", "aec")  # its two registries, in the order of preference


@dataclass(frozen=True)
class RegisteredTeam:
    """An entry of PettingZoo's registry, as a callable that makes the environment."""

    spec: Any

    @property
    def id(self) -> str:
        """The id, with its version."""
        return str(self.spec.id)

    def __call__(self, **kwargs: Any) -> Any:
        try:
            return self.spec.make(**kwargs)
        except ImportError as error:
            raise EnvError(f"Cannot make {self.id}: {error}. Install the package that it needs.") from error
        except TypeError as error:
            if not kwargs:
                raise
            raise EnvError(f"Cannot make {self.id}: {error}. Check env_kwargs.") from error


def find_team(name: str) -> RegisteredTeam | None:
    """Returns the environment that PettingZoo knows by this id, if any. One without a version means the latest."""
    if not team_ids():
        return None
    import pettingzoo
    from pettingzoo.env_registry.exceptions import PettingZooRegistryError

    for kind in _KINDS:
        with contextlib.suppress(PettingZooRegistryError):
            return RegisteredTeam(pettingzoo.spec(kind, name))
    return None


def team_ids() -> list[str]:
    """Returns the ids in PettingZoo's registry. There are none if it is not installed, or is too old to have one."""
    try:
        pettingzoo = importlib.import_module("pettingzoo")
    except ImportError:
        return []
    return sorted({name for kind in _KINDS for name in getattr(pettingzoo, f"{kind}_registry", ())})
