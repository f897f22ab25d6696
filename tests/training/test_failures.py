"""What a run leaves behind when something raises."""

import pytest

import rlkit
from rlkit.system.backend import tf


@pytest.fixture
def train(small):
    return lambda env="CartPole-v1", out="run", **more: rlkit.train("dqn", env, out=out, **small | more)


def test_a_failed_update_leaves_tensorflow_usable(train):
    losses = {"checked": lambda batch, out: tf.debugging.check_numerics(out["q"] / 0.0, "my check")}
    with pytest.raises(tf.errors.InvalidArgumentError, match="my check"):
        train(losses=losses, eager=False, xla=False, overlap=True)
    assert tf.config.experimental.get_synchronous_execution()
    assert int(tf.constant(1) + 1) == 2
