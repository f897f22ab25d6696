"""The one module that touches other libraries' private or undocumented members.

Each function names the member that it relies on, and has a test of its own, so that an upgrade which removes a member
fails there. Libraries are imported only when a function is called.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import keras
    import tensorflow as tf


class Slot(NamedTuple):
    """A part of an optimizer's state that belongs to one variable, such as Adam's first moment."""

    slot: keras.Variable
    reference: keras.Variable  # the variable that it belongs to
    name: str | None  # such as "momentum"
    initializer: str | keras.Initializer


def tensorflow_has_run() -> bool:
    """Returns whether TensorFlow has started its threads, which importing it does not do.

    It reads `_initialized` of the eager context, and never imports TensorFlow.
    """
    context = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
    return bool(getattr(context, "_initialized", False))


def op_determinism_is_enabled() -> bool:
    """Returns whether the program has called `enable_op_determinism`, for which TensorFlow exports no getter.

    It calls `is_op_determinism_enabled` in `tensorflow.python.framework.config`.
    """
    return bool(importlib.import_module("tensorflow.python.framework.config").is_op_determinism_enabled())


def call_flat(concrete_function: tf.types.experimental.ConcreteFunction) -> Callable[[list[tf.Tensor]], tf.Tensor]:
    """Returns a fast way to call a traced function, on the list of its input tensors.

    It uses `_call_flat`, since the public call checks the signature each time. The result adds no Python frame.

    Args:
        concrete_function: The result of `tf.function(...).get_concrete_function(...)`.
    """
    return functools.partial(concrete_function._call_flat, captured_inputs=concrete_function.captured_inputs)


def slots_of(optimizer: keras.Optimizer, variables: Iterable[keras.Variable]) -> list[Slot]:
    """Builds an optimizer, and returns the slots that it made for the variables, in the order of their making.

    Keras keeps no public record of which slot belongs to which variable, so `add_variable_from_reference` is replaced
    for the length of the build.

    Args:
        optimizer: A Keras optimizer that is not yet built.
        variables: The variables that it will update.
    """
    variables = list(variables)
    ids = {id(variable) for variable in variables}
    slots = []
    add_slot = optimizer.add_variable_from_reference

    def add_and_record(
        reference_variable: keras.Variable, name: str | None = None, initializer: str | keras.Initializer = "zeros"
    ) -> keras.Variable:
        slot = add_slot(reference_variable, name, initializer)
        if id(reference_variable) in ids:
            slots.append(Slot(slot, reference_variable, name, initializer))
        return slot

    optimizer.add_variable_from_reference = add_and_record
    try:
        optimizer.build(variables)
    finally:
        del optimizer.add_variable_from_reference
    return slots


def weight_decay_exclusions(optimizer: keras.Optimizer | str) -> tuple[bool, str | None]:
    """Returns what `exclude_from_weight_decay` was given, which an optimizer's config leaves out.

    It reads `_exclude_from_weight_decay` and `_exclude_from_weight_decay_pattern`.

    Args:
        optimizer: A Keras optimizer, or the name of one, which excludes nothing.

    Returns:
        Whether `var_list` named any variable, and the regular expression made of `var_names`, or None.
    """
    has_excluded_variables = bool(getattr(optimizer, "_exclude_from_weight_decay", None))
    pattern = getattr(optimizer, "_exclude_from_weight_decay_pattern", None)
    return has_excluded_variables, pattern.pattern if pattern else None


@contextlib.contextmanager
def recording_scope(
    mapping: Sequence[tuple[keras.Variable, tf.Tensor]],
) -> Iterator[Callable[[], list[tuple[keras.Variable, tf.Tensor]]]]:
    """Opens a `keras.StatelessScope`, which holds every assignment back, and records those assignments.

    It overrides the scope's `add_update`, since the scope itself keeps only the ids of the variables.

    Args:
        mapping: Pairs of a variable and the value that is read in its place inside the scope.

    Yields:
        A function that returns each assigned variable with its newest value. Call it after the scope has closed.
    """
    assigned: dict[int, keras.Variable] = {}
    stateless_scope: Any = importlib.import_module("keras").StatelessScope

    class RecordingScope(stateless_scope):
        def add_update(self, update: tuple[keras.Variable, tf.Tensor]) -> None:
            variable, _ = update
            assigned[id(variable)] = variable
            super().add_update(update)

    with RecordingScope(mapping, initialize_variables=False) as scope:
        yield lambda: [(variable, scope.get_current_value(variable)) for variable in assigned.values()]


def frozen_variable_ids() -> set[int]:
    """Returns the ids of the `tf.Variable`s whose Keras wrapper is not trainable.

    Keras freezes a variable without telling the `tf.Variable` inside, which has no reference back to its wrapper. So
    this walks `gc.get_objects()`, which is slow: call it only when there is a variable to look up.
    """
    wrapper_class = importlib.import_module("keras").Variable
    # `isinstance` would read `__class__`, which runs code in lazy proxies and fails on dead weak ones.
    wrappers = (candidate for candidate in gc.get_objects() if issubclass(type(candidate), wrapper_class))
    return {id(wrapper.value) for wrapper in wrappers if not wrapper.trainable}


def tracked_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Returns the layers directly inside a Keras layer, in the order in which it got them.

    Keras makes this list public only for models, so this reads `Layer._layers`.
    """
    return list(layer._layers)


@contextlib.contextmanager
def ray_on_loopback() -> Iterator[bool]:
    """Gives an imported Ray the two constants that it would have read from a local Ray's environment variables.

    They are `ENABLE_RAY_CLUSTER` and `RAY_ENABLE_UV_RUN_RUNTIME_ENV` in `ray._private.ray_constants`.

    Yields:
        Whether this version of Ray has them.
    """
    constants = getattr(sys.modules.get("ray._private.ray_constants"), "__dict__", {})
    names = ("ENABLE_RAY_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV")
    before = {name: constants[name] for name in names if name in constants}
    constants.update(dict.fromkeys(before, False))
    try:
        yield len(before) == len(names)
    finally:
        constants.update(before)


def import_minari_hdf5() -> ModuleType:
    """Imports Minari with its HDF5 storage, `minari.dataset._storages.hdf5_storage`, and returns `minari`.

    Minari itself would import the storage, and so find a package missing, only in the middle of reading or writing.

    Raises:
        ImportError: Minari, h5py or Pillow is missing.
    """
    importlib.import_module("minari.dataset._storages.hdf5_storage")
    return importlib.import_module("minari")
