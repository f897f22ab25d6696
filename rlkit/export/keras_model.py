"""Turns a policy into a differentiable Keras model. Importing this module imports TensorFlow."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rlkit.export.formats import check_policy
from rlkit.export.graph import Graph
from rlkit.networks.keras_backend import Tensors
from rlkit.policy.policy import Policy
from rlkit.system.backend import Tensor, kept_random_state, keras


def to_keras(policy: Policy) -> Any:
    """Returns a Keras model from a batch of raw observations to a dict of `action` and the policy's outputs.

    The model takes the observations alone, or a dict that may also hold `state` and `mask`.

    Args:
        policy: The policy, whose weights are copied.
    """
    check_policy(policy)
    with kept_random_state():
        return PolicyModel(Graph(policy))


class PolicyModel(keras.Model):
    """A policy model is the Keras model that `to_keras` returns.

    Args:
        graph: The policy in TensorFlow operations.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__(name="policy", dtype="float32", autocast=False)  # an origin is subtracted in float64
        self.policy_graph = graph
        self.parts = list(graph.network.layers.values())
        self.built = True

    def call(self, inputs: Tensor, training: bool = False) -> Tensors:
        named = inputs if isinstance(inputs, Mapping) else {"observation": inputs}
        return self.policy_graph(named, bool(training))

    def variables_by_path(self) -> dict[str, Any]:
        """Returns the variables under the policy's own paths, for `scope_vars`."""
        return self.policy_graph.network.variables
