import numpy as np
import pytest
from pytest import approx

from rlkit.agents import SAC
from rlkit.envs.probes import Constant
from rlkit.learner.valid_rows import metric_mean, term_mean
from rlkit.parts import Loss, Sequences, losses, tf


@pytest.mark.parametrize("shape", [(6,), (6, 1), (3, 2)])
def test_every_layout_of_rows_is_averaged_over_the_valid_ones(shape):
    valid = np.array([1, 1, 0, 1, 0, 0], bool)
    fields = dict.fromkeys(Sequences._fields) | {"reward": tf.zeros((3, 2)), "valid": tf.constant(valid)}
    batch, x = Sequences(**fields), tf.reshape([1, 2, np.nan, 6, 99, 99], shape)
    assert float(metric_mean(batch, x)) == float(term_mean(batch, x, is_weighted=False)) == 3
    nothing = batch._replace(valid=tf.zeros(6, bool))
    assert np.isnan(metric_mean(nothing, x)) and float(term_mean(nothing, x, is_weighted=False)) == 0


def test_explained_variance_leaves_out_invalid_rows():
    value, target = tf.constant([0.0, 1, 2, 50]), tf.constant([0.0, 2, 4, -50])
    assert float(losses.explained_variance(value, target, tf.constant([True] * 3 + [False]))) == approx(0.75)


def test_padding_enters_no_loss_and_no_metric_of_an_actor(bench):
    def spoilt(batch, outputs):
        return tf.where(batch.valid, 1.0, 1e6)

    class Unweighted(SAC):
        def actor_loss(self, batch):
            loss = super().actor_loss(batch)
            return Loss(loss.terms, loss.metrics, loss.outputs)

    plain = bench.make("sac", memory="gru", memory_size=2, sequence_length=4, burn_in=0)
    spaces = Constant(True)
    own = {"losses": {"actor/spoilt": spoilt}, "metrics": {"actor/spoilt": spoilt}}
    agent = Unweighted(spaces.observation_space, spaces.action_space, **vars(plain.settings) | own)
    agent.observe([1], [0.5], 1, [1], True, False)  # so three rows of four are padding
    metrics = agent.update()
    assert metrics["loss/actor/spoilt"] == metrics["train/spoilt"] == 1
    assert agent.trainer.inspect().losses["actor/spoilt"].tolist() == [1]
