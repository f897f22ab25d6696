import math

import keras
import numpy as np
import pytest
import tensorflow as tf

from rlkit.errors import SettingError
from rlkit.summary import MovingAverage, RunningMean

NAN, INF = math.nan, math.inf


def test_moving_average_has_no_start_up_bias_and_skips_non_finite_values():
    average = MovingAverage(0.5)
    seen = [average.update(x) for x in (NAN, 3, INF, 6, 0)]
    assert seen == pytest.approx([NAN, 3, 3, (1.5 + 6) / 1.5, (0.75 + 3) / 1.75], nan_ok=True)


@pytest.mark.parametrize("decay", [1, -0.1, NAN])
def test_moving_average_refuses_a_decay_out_of_range(decay):
    with pytest.raises(SettingError, match="decay"):
        MovingAverage(decay)


def test_running_mean_counts_each_finite_element_once_and_resets():
    mean = RunningMean()
    mean.add(1)
    mean.add([[2.0, NAN], [INF, 6.0]])
    mean.add(keras.Variable(7.0))
    mean.add(np.zeros(0))
    result = mean.pop()
    assert type(result) is float
    assert result == 4
    assert math.isnan(mean.pop())
    mean.add(0.1)
    assert mean.pop() == 0.1
    mean.add([True, False])
    assert mean.pop() == 0.5


@pytest.mark.parametrize("jit", [False, True])
def test_running_mean_accumulates_in_a_compiled_loop_with_one_variable(jit):
    mean = RunningMean((3,))

    @tf.function(jit_compile=jit)
    def run(count):
        for i in tf.range(count):
            x = tf.cast(i, tf.float32)
            mean.add([x, 2 / x, NAN])

    run(tf.constant(3))
    run(tf.constant(2))
    np.testing.assert_allclose(mean.pop(), [4 / 5, 5 / 3, NAN])
    run(tf.constant(1))
    np.testing.assert_allclose(mean.pop(), [0, NAN, NAN])
    assert len(run.get_concrete_function(tf.constant(1)).captured_inputs) == 1


@pytest.mark.parametrize("shape", [(None, 2), None])
def test_running_mean_takes_batches_of_unknown_shape(shape):
    mean = RunningMean((2,))
    add = tf.function(mean.add, input_signature=[tf.TensorSpec(shape)])
    add([[1.0, 2.0], [3.0, INF]])
    add([[5.0, 4.0]])
    assert mean.pop().tolist() == [3, 3]


@pytest.mark.parametrize("shape", [(), (4,), (2, 3)])
def test_running_mean_refuses_another_shape(shape):
    with pytest.raises(SettingError, match=r"ends in \(2,\)"):
        RunningMean((2,)).add(np.ones(shape))
