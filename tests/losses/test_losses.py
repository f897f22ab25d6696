import math

import numpy as np
import pytest
import tensorflow as tf
from pytest import approx

from rlkit import losses
from rlkit.losses import distributions


def differentiate(function, *arguments):
    """The result, and the gradient of its sum by each argument: None where none arrives."""
    tensors = [tf.constant(argument, "float32") for argument in arguments]
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        result = function(*tensors)
    return result.numpy().tolist(), [None if g is None else g.numpy().tolist() for g in tape.gradient(result, tensors)]


def test_td_error():
    error, gradients = differentiate(losses.td_error, [1, 2, 3], [1, 0, -1], [0.5, 0, 1], [4, 9, 7])
    assert (error, gradients) == ([2, -2, 3], [[-1, -1, -1], None, None, None])


def test_squared_and_huber():
    assert differentiate(losses.squared, [0.5, -2, 3]) == ([0.125, 2, 4.5], [[0.5, -2, 3]])
    assert differentiate(losses.huber, [0.5, -2, 3]) == ([0.125, 1.5, 2.5], [[0.5, -1, 1]])


def test_quantile():
    loss, gradients = differentiate(losses.quantile, [[1, 2], [0, 0]], [[1.5, 3.5], [-2, -2]])
    assert (loss, gradients) == ([0.65625, 1.5], [[[-0.1875, -0.3125], [0.75, 0.25]], None])


def test_clipped_surrogate():
    log_ratios = np.log([0.5, 1.1, 1.5, 0.5, 1.5])
    loss, gradients = differentiate(lambda *x: losses.clipped_surrogate(*x, 0.2), log_ratios, [2, 2, 2, -1, -1])
    assert loss == approx([-1, -2.2, -2.4, 0.8, 1.5])
    assert gradients[0] == approx([-1, -2.2, 0, 0, 1.5]) and gradients[1] is None


def test_standardised_leaves_out_what_has_no_weight():
    x = tf.constant([1.0, 3, 99])
    assert losses.standardised(x, tf.constant([1.5, 1.5, 0])).numpy()[:2] == approx([-1, 1])
    assert losses.standardised(x[:1]).numpy().tolist() == [0]


def test_a_squashed_sample_stays_finite_where_tanh_saturates():
    mean, log_std, noise = (
        tf.constant(x, "float32") for x in ([[0, 1], [50, 0]], [[0, 0], [9, -99]], [[1, 0], [0, 0]])
    )
    action, log_prob = distributions.squashed_sample(mean, log_std, noise)
    assert action.numpy() == approx(np.tanh([[1, 1], [50, 0]]))
    expected = np.array([-0.5 - 2 * math.log(1 - math.tanh(1) ** 2), 18 + 100 - math.log(4)]) - math.log(2 * math.pi)
    assert log_prob.numpy() == approx(expected)


def test_policy_gradient():
    assert differentiate(losses.policy_gradient, [-1, -2, -3], [2, -1, 4]) == ([2, -2, 12], [[-2, 1, -4], None])


def test_greedy_value_follows_the_chooser_among_legal_actions():
    values, chooser = tf.constant([[1.0, 2, 3], [4, 5, 6]]), tf.constant([[9.0, 8, 0], [-3, -1, -2]])
    assert losses.greedy_value(values, chooser).numpy().tolist() == [1, 5]
    mask = tf.constant([[False, True, True], [True, False, True]])
    assert losses.greedy_value(values, chooser, mask).numpy().tolist() == [2, 6]


@pytest.mark.parametrize(
    ("lam", "discount", "reset", "expected"),
    [
        (1.0, [0.5, 0.5, 0.5], [0, 0, 0], [2.75, 3.5, 4]),
        (0.5, [0.5, 0.5, 0.5], [0, 0, 0], [1.625, 2.5, 4]),
        (1.0, [0.5, 0.5, 0.5], [0, 1, 0], [1.75, 1.5, 4]),
        (1.0, [0.5, 0, 0.5], [0, 1, 0], [1, 0, 4]),
    ],
)
def test_advantages_stop_at_either_end(lam, discount, reset, expected):
    columns = (np.c_[x] for x in ([1, 2, 3], [2, 3, 8], [1, 2, 3], discount))
    found, gradients = differentiate(lambda *x: losses.advantages(*x, np.c_[reset] > 0, lam), *columns)
    assert (np.ravel(found).tolist(), gradients) == (expected, [None] * 4)


def test_advantages_of_a_long_rollout():
    zeros = tf.zeros((40, 1))
    found = losses.advantages(zeros, zeros, zeros + 1, zeros + 0.9, zeros > 0, 1.0)
    assert found.numpy().ravel() == approx(10 * (1 - 0.9 ** np.arange(40, 0, -1)), rel=1e-5)


def test_explained_variance():
    assert float(losses.explained_variance(tf.constant([0.0, 1, 2]), tf.constant([0.0, 2, 4]))) == approx(0.75)


def test_nothing_broadcasts():
    row, column = tf.ones(3), tf.ones((3, 1))
    for call in (
        lambda: losses.td_error(column, row, row, row),
        lambda: losses.policy_gradient(row, column),
        lambda: losses.select(tf.ones((3, 2)), tf.zeros((3, 1), "int32")),
    ):
        with pytest.raises(ValueError, match="same shape"):
            call()


def test_categorical_with_a_mask_and_two_choices():
    logits, mask = [[0, math.log(3), 5, 1, 1]], tf.constant([[True, True, False, True, True]])

    def part(index):
        return differentiate(lambda x: distributions.categorical(x, tf.constant([[1, 0]]), (3, 2), mask)[index], logits)

    (log_prob,), [[gradient]] = part(0)
    assert (log_prob, gradient) == (approx(math.log(0.375)), approx([-0.25, 0.25, 0, 0.5, -0.5]))
    (entropy,), [[gradient]] = part(1)
    assert entropy == approx(0.562335 + math.log(2))
    assert gradient == approx([0.20599, -0.20599, 0, 0, 0], abs=1e-5)


def test_gaussian():
    arguments = [[1, 0]], [[math.log(2), 0]], [[5, 0]]
    (log_prob,), (by_mean, by_log_std, _) = differentiate(lambda *x: distributions.gaussian(*x)[0], *arguments)
    assert log_prob == approx(-2 - math.log(2) - math.log(2 * math.pi))
    assert (by_mean[0], by_log_std[0]) == (approx([1, 0]), approx([3, -1]))
    (entropy,), _ = differentiate(lambda *x: distributions.gaussian(*x)[1], *arguments)
    assert entropy == approx(math.log(2) + 1 + math.log(2 * math.pi))


def test_lambda_returns_mix_bootstraps_and_stop_at_an_episodes_end():
    reward, next_value = tf.constant([[1.0], [2], [3], [4]]), tf.constant([[10.0], [20], [30], [40]])
    discount, reset = tf.fill([4, 1], 0.5), tf.constant([[False], [True], [False], [False]])
    found = losses.lambda_returns(reward, discount, next_value, reset, 0.25)
    second, last = 2 + 0.5 * 20, 4 + 0.5 * 40
    expected = [1 + 0.5 * (0.75 * 10 + 0.25 * second), second, 3 + 0.5 * (0.75 * 30 + 0.25 * last), last]
    assert found.numpy().ravel().tolist() == expected
