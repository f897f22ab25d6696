"""Each private member of another library that rlkit relies on. A failure here means that an upgrade changed it."""

import functools
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

from rlkit.system import internals
from rlkit.system.backend import keras, tf

HAS_RUN = """
import sys
from rlkit.system.internals import tensorflow_has_run

print(tensorflow_has_run(), "tensorflow" in sys.modules or "keras" in sys.modules)
import tensorflow as tf
print(tensorflow_has_run())
tf.ones(2)
print(tensorflow_has_run())
"""


def test_tensorflow_has_run_reads_the_eager_contexts_initialized():
    printed = subprocess.check_output([sys.executable, "-c", HAS_RUN], text=True)
    assert printed.split() == ["False", "False", "False", "True"]


def test_call_flat_uses_a_concrete_functions_call_flat():
    weight = tf.Variable(2.0)
    function = tf.function(lambda x, y: weight * x + y, autograph=False)
    call = internals.call_flat(function.get_concrete_function(tf.constant(0.0), tf.constant(0.0)))
    weight.assign(3.0)
    assert call([tf.constant(5.0), tf.constant(1.0)]).numpy() == 16
    assert isinstance(call, functools.partial)


def test_slots_of_sees_each_call_of_add_variable_from_reference():
    variables = [keras.Variable([1.0, 2.0], name="a"), keras.Variable(3.0, name="b")]
    optimizer = keras.optimizers.Adam()
    slots = internals.slots_of(optimizer, variables)
    found = sorted((reference.name, name, tuple(slot.shape)) for slot, reference, name, _ in slots)
    assert found == [("a", "momentum", (2,)), ("a", "velocity", (2,)), ("b", "momentum", ()), ("b", "velocity", ())]
    assert {id(slot.slot) for slot in slots} < {id(variable) for variable in optimizer.variables}
    assert optimizer.built and "add_variable_from_reference" not in vars(optimizer)
    (accumulator,) = internals.slots_of(keras.optimizers.Adagrad(initial_accumulator_value=0.5), variables[1:])
    assert float(keras.initializers.get(accumulator.initializer)(())) == 0.5


def test_weight_decay_exclusions_reads_exclude_from_weight_decay_and_its_pattern():
    plain, by_variable, by_name = (keras.optimizers.AdamW() for _ in range(3))
    by_variable.exclude_from_weight_decay(var_list=[keras.Variable(1.0)])
    by_name.exclude_from_weight_decay(var_names=["bias", "gamma"])
    assert internals.weight_decay_exclusions(plain) == internals.weight_decay_exclusions("adam") == (False, None)
    assert internals.weight_decay_exclusions(by_variable) == (True, None)
    has_variables, pattern = internals.weight_decay_exclusions(by_name)
    assert not has_variables
    assert [bool(re.search(pattern, name)) for name in ("bias", "gamma", "kernel")] == [True, True, False]


def test_recording_scope_sees_each_call_of_add_update():
    replaced, total = keras.Variable(1.0), keras.Variable(0.0)
    with internals.recording_scope([(replaced, tf.constant(5.0))]) as assignments:
        total.assign_add(replaced.value)
        total.assign_add(replaced.value)
    ((variable, value),) = assignments()
    assert variable is total
    assert (float(value), float(total.numpy()), float(replaced.numpy())) == (10, 0, 1)


def test_frozen_variable_ids_finds_the_wrappers_among_the_collectors_objects():
    frozen, free = keras.Variable(1.0), keras.Variable(1.0)
    frozen.trainable = False
    ids = internals.frozen_variable_ids()
    assert id(frozen.value) in ids and id(free.value) not in ids


def test_ray_on_loopback_finds_the_constants_that_ray_goes_by():
    source = Path(importlib.util.find_spec("ray").origin).with_name("_private")  # read, since Ray is slow to import
    for user, name in [("services.py", "ENABLE_RAY_CLUSTER"), ("worker.py", "RAY_ENABLE_UV_RUN_RUNTIME_ENV")]:
        assert f"\n{name} = " in (source / "ray_constants.py").read_text()
        assert f"ray_constants.{name}:" in (source / user).read_text()


def test_import_minari_hdf5_imports_the_hdf5_storage(monkeypatch):
    storage = "minari.dataset._storages.hdf5_storage"
    assert internals.import_minari_hdf5().__name__ == "minari" and storage in sys.modules
    monkeypatch.delitem(sys.modules, storage)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match="h5py"):
        internals.import_minari_hdf5()
