import copy
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.agents import A3C, DDPG, DQN
from rlkit.system.backend import keras

VECTOR, OBS = spaces.Box(-9, 9, (2,)), np.float32([1, -2])
RANGES = spaces.Box(np.float32([0, -0.01]), np.float32([500, 0.01]))


def fixed(agent, actions, scores, **settings):
    """A policy whose head gives `scores` for every observation."""
    policy = agent(VECTOR, actions, hidden=[2], **settings).policy
    next(iter(rlkit.scope_vars(policy.weights, "**/head/kernel").values()))[...] = 0
    next(iter(rlkit.scope_vars(policy.weights, "**/head/bias").values()))[...] = scores
    policy.reset(seed=0)
    return policy


@pytest.fixture
def dqn():
    return fixed(DQN, spaces.Discrete(3, start=-1, dtype=np.int32), [1, 3, 2], dueling=False, epsilon=0.3)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    settings = {"num_envs": 4, "memory": "gru", "memory_size": 3, "hidden": [4], "frame_stack": 2, "eager": True}
    out = tmp_path_factory.mktemp("gru") / "run"
    return rlkit.train("a3c", "CartPole-v1", out=out, steps=40, max_episode_steps=3, eval_every=0, **settings).path


@pytest.fixture
def recurrent(trained):
    return rlkit.load_policy(trained)


def observations(*shape):
    return np.random.default_rng(0).normal(0, 0.05, (*shape, 2, 4))


def test_q_values_masks_and_top_k(dqn):
    assert dqn.act(OBS) == 0 and dqn.act(OBS).dtype == np.int32
    assert dqn.act([1, -2], mask=np.int8([1, 0, 1])) == 1
    with pytest.raises(rlkit.Error, match="allows no action"):
        dqn.act(OBS, mask=[0, 0, 0])
    assert dqn.act_batch([OBS], mask=[[0, 0, 0]])[0] == 0  # as for a vector environment's final observation
    assert {name: array.tolist() for name, array in dqn.outputs(OBS).items()} == {"q": [1, 3, 2]}
    assert dqn.top_k(OBS, 2) == [(0, 3), (1, 2)]
    assert dqn.top_k(OBS, 9, mask=[True, False, True]) == [(1, 2), (-1, 1)]
    actions, state = dqn.act_batch(np.zeros((3, 2)), mask=np.eye(3))
    assert actions.tolist() == [-1, 0, 1] and state is None


def test_dqn_samples_among_legal_actions_at_its_final_epsilon(dqn):
    actions, _ = dqn.act_batch(np.zeros((4000, 2)), mask=[[1, 1, 0]] * 4000, deterministic=False)
    assert set(actions) == {-1, 0} and np.mean(actions == -1) == pytest.approx(0.15, abs=0.02)


def test_samples_follow_the_probabilities_and_the_seed():
    policy = fixed(A3C, spaces.Discrete(3), np.log([0.2, 0.5, 0.3]))
    outputs = policy.outputs(OBS)
    assert outputs["probs"] == pytest.approx([0.2, 0.5, 0.3]) and outputs["value"].shape == ()
    assert policy.outputs(OBS, mask=[1, 0, 1])["probs"] == pytest.approx([0.4, 0, 0.6])
    assert policy.top_k(OBS, 1) == [(1, pytest.approx(0.5))]
    actions, _ = policy.act_batch(np.zeros((4000, 2)), deterministic=False)
    assert np.bincount(actions) / 4000 == pytest.approx([0.2, 0.5, 0.3], abs=0.03)

    def draws(seed):
        policy.reset(seed)
        return [policy.act(OBS, mask=[1, 0, 1], deterministic=False) for _ in range(40)]

    assert draws(1) == draws(1) != draws(2) and set(draws(1)) == {0, 2}


def test_each_part_of_a_multi_discrete_action_has_its_own_probabilities_and_mask():
    policy = fixed(A3C, spaces.MultiDiscrete([2, 3], start=[5, 0]), np.log([1, 3, 5, 3, 2]))
    assert policy.outputs(OBS)["probs"] == pytest.approx([0.25, 0.75, 0.5, 0.3, 0.2])
    assert policy.act(OBS).tolist() == [6, 0]
    assert policy.act(OBS, mask=(np.int8([1, 0]), np.int8([0, 1, 1]))).tolist() == [5, 1]


def test_continuous_outputs_are_in_the_environments_units():
    gaussian = fixed(A3C, RANGES, [0.5, -3], log_std=np.log(0.1))
    assert gaussian.outputs(OBS)["mean"] == pytest.approx([375, -0.03])
    assert gaussian.outputs(OBS)["std"] == pytest.approx([25, 0.001])
    assert gaussian.act(OBS) == pytest.approx([375, -0.01])
    squashed = fixed(DDPG, RANGES, np.arctanh([0.5, -0.5]), noise=0.1)
    assert squashed.outputs(OBS)["action"] == pytest.approx([375, -0.005])
    for policy in (gaussian, squashed):
        actions, _ = policy.act_batch(np.zeros((2000, 2)), deterministic=False)
        assert all(action in RANGES for action in actions) and actions[:, 0].std() == pytest.approx(25, rel=0.1)
        with pytest.raises(rlkit.Error, match="Discrete"):
            policy.top_k(OBS, 1)


@pytest.mark.parametrize("size", [1, 3])
def test_a_gru_trained_on_four_environments_acts_on_any_batch(recurrent, size):
    steps, state = observations(5, size), None
    starts = np.zeros((5, size), bool)
    starts[2, 0] = True
    singles = [copy.deepcopy(recurrent) for _ in range(size)]
    for batch, start in zip(steps, starts):
        given, kept = state, copy.copy(state)
        actions, state = recurrent.act_batch(batch, state, episode_start=start)
        assert np.array_equal(given, kept) and state.shape == (size, 6)
        for row, single in enumerate(singles):
            if start[row]:
                single.reset()
            assert single.act(batch[row]) == actions[row]
            np.testing.assert_allclose(single._state[0], state[row], atol=1e-5)


def test_only_act_advances_the_state_and_reset_clears_it(recurrent):
    obs = observations()
    first = recurrent.outputs(obs)["value"]
    recurrent.top_k(obs, 1)
    recurrent.act_batch([obs])
    assert recurrent.outputs(obs)["value"] == first
    recurrent.act(obs)
    assert recurrent.outputs(obs)["value"] != first
    recurrent.reset()
    assert recurrent.outputs(obs)["value"] == first


def test_a_vector_environments_dict_batch_is_the_same_as_a_list():
    space = spaces.Dict({"a": VECTOR, "b": spaces.Tuple([spaces.Discrete(3), VECTOR])}, seed=0)
    policy = DDPG(space, RANGES, hidden=[8]).policy
    items = [space.sample() for _ in range(3)]
    batch = gym.vector.utils.concatenate(space, items, gym.vector.utils.create_empty_array(space, 3))
    np.testing.assert_allclose(policy.act_batch(batch)[0], [policy.act(item) for item in items], rtol=1e-4)
    assert np.array_equal(policy.act_batch(batch)[0], policy.act_batch(items)[0])


def test_a_pickle_carries_on_mid_episode_in_a_process_without_tensorflow(recurrent):
    recurrent.reset(seed=3)
    recurrent.act(observations())
    script = """
import pickle, sys
policy, steps = pickle.load(sys.stdin.buffer)
actions = [policy.act(obs, deterministic=False) for obs in steps]
heavy = {"tensorflow", "gymnasium"} & set(sys.modules)
pickle.dump((actions, policy.outputs(steps[0])["value"], policy.info, heavy), sys.stdout.buffer)
"""
    steps = observations(30)
    answer = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps((recurrent, steps)))
    actions = [recurrent.act(obs, deterministic=False) for obs in steps]
    assert pickle.loads(answer) == (actions, recurrent.outputs(steps[0])["value"], recurrent.info, set())


def test_a_policy_with_a_keras_torso_pickles_and_follows_its_weights():
    policy = DQN(VECTOR, spaces.Discrete(3), torso=keras.layers.Dense(4)).policy
    twin = pickle.loads(pickle.dumps(policy))
    assert np.array_equal(twin.outputs(OBS)["q"], policy.outputs(OBS)["q"])
    twin.weights["q/online/torso/bias"][...] = 1
    assert not np.array_equal(twin.outputs(OBS)["q"], policy.outputs(OBS)["q"])
    with pytest.raises(TypeError):  # a replaced entry would silently change nothing
        twin.weights["q/online/torso/bias"] = np.zeros(4)


def test_make_env_wraps_as_in_training(recurrent, dqn):
    for env in (recurrent.make_env(), recurrent.make_env(lambda: gym.make("CartPole-v1"))):
        obs, _ = env.reset(seed=0)
        assert obs.shape == (2, 4)
        assert [env.step(recurrent.act(obs))[3] for _ in range(3)] == [False, False, True]
    with pytest.raises(rlkit.Error, match="not trained on an environment id"):
        dqn.make_env()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.act(np.zeros(4)), r"shape \(2, 4\), but has shape \(4,\)"),
        (lambda p: p.act((observations(), {})), "make_env"),
        (lambda p: p.act(observations() * np.nan), "finite"),
        (lambda p: p.act(observations(), mask=[1, 1, 1]), "2 entries"),
        (lambda p: p.act_batch(observations()), r"shape \(2, 4\)"),
        (lambda p: p.act_batch([]), "shape"),
        (lambda p: p.act_batch(observations(3), np.zeros((4, 6))), r"state must have shape \(3, 6\)"),
        (lambda p: p.act_batch(observations(3), np.zeros((3, 6)), [True]), "episode_start"),
        (lambda p: p.act_batch(observations(3), mask=[[1, 0]]), "one mask for each"),
        (lambda p: p.top_k(observations(), 0), "at least 1"),
        (lambda p: p.top_k(observations(), 1.5), "whole number"),
        (lambda p: p.reset(seed=-1), "at least 0"),
    ],
)
def test_mistakes_are_named(recurrent, call, message):
    with pytest.raises(rlkit.Error, match=message):
        call(recurrent)
