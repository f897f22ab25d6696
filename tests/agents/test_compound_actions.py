"""Dict and Tuple actions, for A3C and PPO."""

import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.agents import A3C, DQN, PPO
from rlkit.envs.probes import Tools
from rlkit.envs.spaces import describe
from rlkit.errors import SpaceError
from rlkit.losses import distributions
from rlkit.policy.heads import Joint
from rlkit.spaces.actions import action_encoder_for
from rlkit.system.backend import tf
from rlkit.training.resolving import resolve

QUIET = {"summaries": "none", "progress": False}
OBSERVED = spaces.Box(-1, 1, (2,))
NESTED = spaces.Dict(
    tool=spaces.Discrete(3, start=-1),
    arm=spaces.Tuple([spaces.Box(0, 10, (2,)), spaces.MultiBinary(2), spaces.MultiDiscrete([2, 2], start=[5, 0])]),
)
LEGAL = {"tool": np.int8([0, 0, 1]), "arm": (None, np.int8([1, 0]), (np.int8([0, 1]), np.int8([1, 0])))}
FLAT = np.int8([0, 1, 1, 0, 0, 1, 1, 0, 0, 0, 1])


def test_the_joint_log_probability_entropy_and_gradient_by_hand():
    """Three rows choose options 0, 1 and 1. The last row's mask leaves no other."""
    shift = tf.Variable([[1.0, -1.0]] * 3)
    outputs = {"logits": tf.math.log([[1.0, 3.0]] * 3), "mean": tf.fill([3, 1], 0.5), "shift": shift}
    outputs["log_std"] = tf.fill([3, 1], math.log(2))
    action, mask = tf.constant([[0, 1.5], [1, 1.5], [1, -4.5]]), tf.constant([[True, True]] * 2 + [[False, True]])
    with tf.GradientTape() as tape:
        log_prob, entropy = distributions.joint(outputs, action, [2], mask)
    peak = -math.log(2 * math.sqrt(2 * math.pi))
    np.testing.assert_allclose(log_prob, [math.log(0.25) + peak, math.log(0.75) + peak - 0.5, peak - 2], rtol=1e-5)
    np.testing.assert_allclose(entropy, np.array([0.562335, 0.562335, 0]) + 0.5 - peak, rtol=1e-5)
    np.testing.assert_allclose(tape.gradient(log_prob, shift), [[0, 0], [0, 0.5], [0, -1]], atol=1e-6)


def test_samples_follow_the_distribution_that_the_loss_assumes():
    encoder = action_encoder_for(
        describe(spaces.Tuple([spaces.Box(-1, 1, (1,)), spaces.Discrete(2), spaces.Discrete(1)]))
    )
    row = {"logits": np.log([1, 3, 1]), "mean": [0.5], "log_std": np.log([0.1]), "shift": [1, -1, 10]}
    outputs = {name: np.tile(np.float32(x), (4000, 1)) for name, x in row.items()}
    codes = Joint().sample(encoder, outputs, None, np.random.default_rng(0))
    assert codes[:, 0].mean() == pytest.approx(0.75, abs=0.02)
    for option, mean in enumerate([11.5, 9.5]):
        drawn = codes[codes[:, 0] == option, 2]
        assert (drawn.mean(), drawn.std()) == pytest.approx((mean, 0.1), abs=0.01)
    log_prob, entropy = distributions.joint({k: tf.constant(x) for k, x in outputs.items()}, tf.constant(codes), [2, 1])
    assert -np.mean(log_prob) == pytest.approx(float(entropy[0]), abs=0.04)


@pytest.mark.parametrize("name", ["a3c", "ppo"])
def test_the_parameter_is_learnt_for_each_choice(name):
    chosen = {"steps": 20_000, "lr": "linear:5e-3,0,100%", "hidden": [16], "entropy": 0, "env_seeding": "once"}
    chosen |= {"rollout_length": 32, "epochs": 4} if name == "ppo" else {"rollout_length": 8}
    run = rlkit.train(name, "rlkit.envs.probes:Probe/Tools-v0", seed=100, eval_every=0, **chosen, **QUIET)
    assert rlkit.evaluate(rlkit.load_policy(run.path, last=True), episodes=200).mean >= 0.95


@pytest.mark.parametrize("form", ["nested", "flat", "entry", "nested entry"])
def test_masks_apply_to_each_discrete_part(form):
    observed, obs, mask = OBSERVED, [0, 0], {"nested": LEGAL, "flat": FLAT}.get(form)
    if form == "entry":
        observed, obs = spaces.Dict(action_mask=spaces.MultiBinary(11)), {"action_mask": FLAT}
    elif form == "nested entry":
        arm = spaces.Dict({1: spaces.MultiBinary(4), 2: spaces.MultiBinary(4)})
        observed = spaces.Dict(action_mask=spaces.Dict(tool=spaces.MultiBinary(3), arm=arm))
        obs = {"action_mask": {"tool": FLAT[8:], "arm": {1: FLAT[:4], 2: FLAT[4:8]}}}
    policy = PPO(observed, NESTED, hidden=[4]).policy
    policy.reset(0)
    for _ in range(10):
        action = policy.act(obs, mask, deterministic=False)
        assert (action["tool"], *map(list, action["arm"][1:])) == (1, [1, 0], [6, 0]) and action in NESTED
    assert policy.outputs(obs, mask)["probs/tool"].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("mask", "message"),
    [({"tol": [1, 1, 1]}, "nested as the action is"), ({"tool": [1, 1]}, "3 entries.*part tool"), ([1], "11 entries")],
)
def test_a_mask_that_does_not_fit_is_named(mask, message):
    with pytest.raises(SpaceError, match=message):
        PPO(OBSERVED, NESTED, hidden=[4]).policy.act([0, 0], mask)


def test_auto_picks_ppo():
    assert resolve("auto", Tools, {}, {}).agent_name == "ppo"


def test_what_cannot_be_taken_is_refused_with_the_remedy():
    with pytest.raises(SpaceError, match="Use a3c or ppo"):
        DQN(OBSERVED, NESTED)
    for space in (spaces.Tuple([spaces.Discrete(2), spaces.Text(3)]), spaces.Dict()):
        with pytest.raises(SpaceError, match="each part of its actions"):
            PPO(OBSERVED, space)


@pytest.mark.parametrize("space", [NESTED, spaces.Tuple([spaces.Discrete(2)] * 2), spaces.Dict(a=OBSERVED)], ids=len)
def test_a_recurrent_rollout_of_the_users_own_loop_replays_as_it_acted(space):
    """With a wide Gaussian, most parameters are clipped, and must still be learnt from as they were drawn."""
    terms = {"gap": lambda batch, out: tf.abs(out["log_ratio"]), "far": lambda batch, _: tf.reduce_max(batch.action)}
    chosen = {"hidden": [4], "memory": "gru", "memory_size": 4, "rollout_length": 8, "epochs": 1, "log_std": 2}
    agent = PPO(OBSERVED, space, lr=0.0, eager=True, metrics=terms, normalize_obs=False, **chosen)
    rng = np.random.default_rng(0)
    for variable in rlkit.scope_vars(agent, "policy/head").values():
        variable.assign(rng.normal(size=variable.shape))
    seen = rng.uniform(-1, 1, (9, 2))
    for step in range(8):
        agent.observe(seen[step], agent.act(seen[step]), 1.0, seen[step + 1], step == 3, False)
    metrics = agent.update()
    assert metrics["train/gap"] < 1e-5 and (metrics["train/far"] > 2) == (agent.action_encoder.dimensions > 0)


def test_vector_environments_take_batches_of_them():
    envs = gym.vector.SyncVectorEnv([Tools] * 3)
    run = rlkit.train("a3c", envs, steps=30, hidden=[4], eager=True, **QUIET)
    actions, _ = run.policy.act_batch(envs.reset(seed=0)[0])
    assert run.agent.updates > 0 and actions in envs.action_space
    assert "policy/head/shift" in repr(rlkit.describe_model(run.path))


def test_a_resumed_run_takes_the_recorded_actions_again():
    class Drift(gym.Env):
        observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), NESTED

        def reset(self, *, seed=None, options=None):
            self.place = np.zeros(2, np.float32)
            return self.place, {}

        def step(self, action):
            self.place += action["arm"][0] * action["tool"] + action["arm"][1]
            return self.place, float(self.place[0]), False, False, {}

    chosen = {"hidden": [4], "num_envs": 2, "max_episode_steps": 7, "eval_every": 0, "eager": True} | QUIET
    chosen["lr"] = 7e-4  # the default falls over each run's own length
    whole = rlkit.train(A3C, Drift, steps=60, **chosen).policy.weights
    half = rlkit.train(A3C, Drift, steps=30, **chosen)
    for path, weight in rlkit.resume(half.path, env=Drift, steps=60).policy.weights.items():
        np.testing.assert_array_equal(weight, whole[path])
