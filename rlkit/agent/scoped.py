"""An agent's networks, target networks and variables, each under its scope."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from rlkit.envs.batch import derive_seed
from rlkit.errors import ScopeError, SettingError
from rlkit.learner.freezing import freeze
from rlkit.networks.keras_backend import BuiltNetwork
from rlkit.scopes import Scope, scope_vars, sync_vars
from rlkit.system.backend import keras

N = TypeVar("N", bound=BuiltNetwork)


class Scoped:
    """This holds an agent's parameters.

    Attributes:
        networks: Every network, by scope.
        targets: The scope that each target network follows.
        variables: Every variable, by path.
        frozen: The paths of the variables that are frozen or in a target network.
    """

    def __init__(self, seed: int) -> None:
        self.networks: dict[str, BuiltNetwork] = {}
        self.targets: dict[str, str] = {}
        self.variables: dict[str, Any] = {}
        self.resets = 0  # how often weights were drawn anew; each time has a seed of its own
        self._seed = seed
        self._initial: dict[str, np.ndarray] = {}  # of the plain variables
        self.frozen: set[str] = set()

    def seed_for(self, scope: str) -> int:
        """Returns the seed of a network's initial weights, which changes with each reset."""
        keys = [self._seed, zlib.crc32(scope.encode())]
        return derive_seed(*keys, self.resets) if self.resets else derive_seed(*keys)

    def add_network(self, scope: str, network: N) -> N:
        self.networks[scope] = network
        self.variables |= {f"{scope}/{path}": variable for path, variable in network.variables.items()}
        return network

    def add_target(self, scope: str, follows: str) -> Any:
        if follows not in self.networks:
            raise ScopeError(f"No network has the scope {follows!r}. Follow one of {', '.join(self.networks)}.")
        self.targets[scope] = follows
        return self.add_network(scope, self.networks[follows].rebuilt(self.seed_for(scope)))

    def add_variable(self, path: str, initial: Any) -> Any:
        self._initial[path] = value = np.array(initial, np.float32)
        self.variables[path] = keras.Variable(value, dtype="float32", name=path.replace("/", "."))
        return self.variables[path]

    def online(self) -> dict[str, Any]:
        """Returns the variables outside the target networks."""
        following = {f"{scope}/{path}" for scope in self.targets for path in self.networks[scope].variables}
        return {path: variable for path, variable in self.variables.items() if path not in following}

    def sync_targets(self, tau: float = 1.0, only: Sequence[str] | None = None) -> None:
        for target in self.targets if only is None else only:
            sync_vars(self.variables, self.targets[target], target, tau)

    def freeze(self, frozen: Sequence[str], only: Sequence[str]) -> None:
        """Freezes the targets and the scopes in `frozen`; and if `only` names any, all outside those."""
        layers = [layer for network in self.networks.values() for layer in network.all_layers()]
        self.frozen = freeze(self.variables, layers, [*frozen, *self.targets], only)

    def reset(self, scope: Scope, keep: float) -> list[str]:
        """Carries out `reset_vars` on the weights and the targets. Returns the paths that were reset."""
        if not 0 <= keep <= 1:
            raise SettingError(f"keep is {keep}, but must be a fraction from 0 to 1.")
        paths = [path for path in scope_vars(self.variables, scope) if path not in self.frozen]
        if not paths:
            raise ScopeError(f"All in the scope {scope!r} is frozen or a target. Name a scope that learns.")
        self.resets += 1
        fresh = dict(self._initial)
        for name, network in self.networks.items():
            if any(f"{name}/{path}" in paths for path in network.variables):
                new = network.rebuilt(self.seed_for(name)).variables
                fresh |= {f"{name}/{path}": variable.numpy() for path, variable in new.items()}
        for path in paths:
            variable = self.variables[path]
            variable.assign(keep * variable.numpy() + (1 - keep) * fresh[path] if keep else fresh[path])
        for target, source in self.targets.items():
            for path, variable in self.networks[target].variables.items():
                if f"{source}/{path}" in paths:
                    variable.assign(self.variables[f"{source}/{path}"])
        return paths
