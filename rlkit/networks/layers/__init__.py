"""This package defines each kind of layer: its arguments, its shapes and its forward pass in NumPy.

Shapes leave out the batch axis, and images are channels last. A forward pass keeps views of its weights,
so it follows changes made to them in place. It never writes to its input.
"""

# isort: off
# The manual and error messages list the kinds in this order.
from rlkit.networks.layers.activations import ACTIVATIONS, C_ACTIVATIONS, Activation
from rlkit.networks.layers.base import Forward, Initializer, Layer, Shape, Weights
from rlkit.networks.layers.dense import Dense, Embedding, Constant
from rlkit.networks.layers.images import MOST_WINDOW, Conv, MaxPool, AveragePool
from rlkit.networks.layers.joining import Flatten, Append, Add, Dropout
from rlkit.networks.layers.norms import NORM_EPSILON, LayerNorm, RMSNorm, BatchNorm
from rlkit.networks.layers.recurrent import GRU
from rlkit.networks.layers.sets import SetLayer, Pool, Attention, Slots
from rlkit.networks.layers.values import Dueling, Mean, Expectation
from rlkit.networks.layers.composite import Residual, KerasModel

__all__ = [
    "ACTIVATIONS",
    "C_ACTIVATIONS",
    "GRU",
    "MOST_WINDOW",
    "NORM_EPSILON",
    "Activation",
    "Add",
    "Append",
    "Attention",
    "AveragePool",
    "BatchNorm",
    "Constant",
    "Conv",
    "Dense",
    "Dropout",
    "Dueling",
    "Embedding",
    "Expectation",
    "Flatten",
    "Forward",
    "Initializer",
    "KerasModel",
    "Layer",
    "LayerNorm",
    "MaxPool",
    "Mean",
    "Pool",
    "RMSNorm",
    "Residual",
    "SetLayer",
    "Shape",
    "Slots",
    "Weights",
]
