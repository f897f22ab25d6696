import itertools

import numpy as np
import pytest


def test_a3c_learns_from_every_rollout_however_seldom_it_is_updated(bench):
    often, seldom = bench.make("a3c"), bench.make("a3c")
    for reward in (1.0, -2.0, 3.0):
        bench.step(often, reward)
        obs = np.float32([1, 2])
        seldom.observe(obs, 0, reward, -obs, True, False)
    seldom.update()
    assert seldom.updates == 3
    np.testing.assert_equal(bench.weights(seldom), bench.weights(often))


def test_a3c_replays_a_rollout_under_the_normalisation_that_acted(bench):
    replayed, acted = [], []

    def note(batch, outputs):
        replayed.extend(np.asarray(outputs["log_prob"]))
        return outputs["log_prob"]

    agent = bench.make("a3c", rollout_length=3, normalize_obs=True, metrics={"noted": note})
    head = agent.variables_by_path()["policy/head/kernel"]
    head.assign(100 * head.numpy())
    observations = np.random.default_rng(0).normal(1, 2, (7, 2))
    for obs, next_obs in itertools.pairwise(observations):
        action = agent.act(obs)
        acted.append(np.log(agent.policy.outputs(obs)["probs"][action]))
        agent.observe(obs, action, 1.0, next_obs, False, False)
        agent.update()
    np.testing.assert_allclose(replayed, acted, atol=1e-5)


@pytest.mark.parametrize("jump", [False, True])
def test_an_exploring_action_starts_from_the_state_that_is_learnt_from(bench, jump):
    agent = bench.make("a3c", memory="gru", memory_size=4, rollout_length=9)
    loop, (first, second, other) = agent._loop(), np.float32([[1, 2], [3, -1], [-2, 2]])
    agent.observe(first, agent.act(first), 0.0, second, False, False)
    for deterministic in (True, False, True):
        agent.act(other, deterministic=deterministic)
    obs = other if jump else second
    action = agent.act(obs)
    after_acting = loop._actor.state.copy()
    agent.observe(obs, action, 0.0, first, False, False)
    assert after_acting.any()
    np.testing.assert_array_equal(after_acting, loop._state)
