import copy

import numpy as np
import pytest
from pytest import approx

import rlkit
from rlkit.training.resolving import resolve

FILE = "source.safetensors"
NORMALIZED = {"normalize_obs": True, "normalize_reward": True}


def play(bench, agent, size=1.0, second=None):
    """The second input is constant unless `second` is given."""
    for x in (1.0, -2.0, 4.0):
        bench.step(agent, size * x, (size * x, 7.0 if second is None else second * x))
    return agent


@pytest.mark.parametrize("theirs", [NORMALIZED, {}])
@pytest.mark.parametrize("ours", [NORMALIZED, {}])
def test_loaded_weights_read_and_value_as_they_did_whatever_the_settings(bench, theirs, ours):
    source = play(bench, bench.make(warmup=99, **theirs))
    source.policy.save(FILE)
    agent = play(bench, bench.make(init_from=FILE, warmup=99, **ours), size=5)
    resumed = bench.make(warmup=99, **ours)
    resumed.trainer.set_state(copy.deepcopy(agent.trainer.get_state()))
    for each in (agent, play(bench, resumed, size=5)):
        assert each.policy.outputs([3, 7])["q"] == approx(source.policy.outputs([3, 7])["q"])
        assert each.normalizer.scale(np.ones(1)) == approx(source.normalizer.scale(np.ones(1)), rel=0.02)


@pytest.mark.parametrize("frozen", [(), ("**/kernel", "**/head")])
def test_what_adapts_is_frozen_with_the_weights(bench, frozen):
    source = play(bench, bench.make(warmup=99, **NORMALIZED))
    source.policy.save(FILE)
    agent = play(bench, bench.make(init_from=FILE, warmup=99, freeze=frozen, **NORMALIZED), size=5, second=1)
    before, after = (each.policy.model.statistics["vector/scale"] for each in (source, agent))
    assert after[0] == before[0] and (after[1] == 0) == bool(frozen)
    assert (agent.normalizer.rewards.factor == source.normalizer.rewards.factor) == bool(frozen)


def test_each_normalisation_comes_only_with_its_layer(bench):
    play(bench, bench.make(warmup=99, **NORMALIZED)).policy.save(FILE)
    rlkit.load_policy(FILE).save(FILE)

    def brought(**settings):
        normalizer = bench.make(init_from=FILE, **settings).normalizer
        return bool(normalizer.observations.statistics()), normalizer.rewards.factor != 1

    assert brought(init_include="**/torso") == (True, False)
    assert brought(init_include="**/head") == (False, True)
    assert brought(init_exclude="normalization") == (False, False)


def test_fine_tuning_lowers_the_rate_unless_it_is_given():
    def rate(**settings):
        return resolve("ppo", "CartPole-v1", {"init_from": FILE, "fine_tune": True} | settings, {}).config()["lr"]

    assert (rate(), rate(lr=1e-3), rate(lr=rate())) == (9e-5, 1e-3, 9e-5)


def test_what_a_worker_measures_moves_nothing_that_is_frozen(bench):
    source = play(bench, bench.make(warmup=99, **NORMALIZED))
    source.policy.save(FILE)
    agent = bench.make(init_from=FILE, freeze=("**/kernel", "**/head"), **NORMALIZED)
    worker = play(bench, bench.make(warmup=99, **NORMALIZED), size=5, second=1).normalizer
    agent.trainer.count(3, worker.observations.moments | {"return": worker.rewards.moments})
    np.testing.assert_equal(agent.policy.model.statistics, source.policy.model.statistics)
    assert agent.normalizer.rewards.factor == source.normalizer.rewards.factor
