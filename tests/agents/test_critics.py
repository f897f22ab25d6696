"""Categorical critics, ensembles, normalised networks, the shared encoder and held noise."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from pytest import approx

import rlkit
from rlkit import losses, parts
from rlkit.envs.probes import Constant
from rlkit.policy.exploration import Actor

ADAM = {"optimizer": "adam", "optimizer_args": {}}


def test_the_projection_splits_each_atom_between_its_neighbours():
    atoms, probs = tf.constant([[-0.25, 1.0, 9.0], [-7, -1, 0]]), tf.constant([[0.4, 0.1, 0.5], [0.2, 0.3, 0.5]])
    found = losses.categorical_projection(atoms, probs, tf.constant([-1.0, 0, 1, 2]))
    assert found.numpy() == approx(np.array([[0.1, 0.3, 0.1, 0.5], [0.5, 0.5, 0, 0]]))
    logits = tf.math.log(tf.constant([[1.0, 3], [1, 1]]))
    expected = [0.5 * np.log(4) + 0.5 * np.log(4 / 3), np.log(2)]
    assert losses.cross_entropy(logits, tf.constant([[0.5, 0.5], [1, 0]])).numpy() == approx(expected)


@pytest.mark.parametrize("xla", [False, True])
def test_the_projection_is_linear_interpolation_and_keeps_a_nan_in_its_row(xla):
    rng, support = np.random.default_rng(0), np.linspace(-5, 5, 51, dtype="f")
    atoms, probs = rng.normal(0, 4, (20, 7)).astype("f"), rng.dirichlet(np.ones(7), 20).astype("f")
    atoms[1], atoms[2, :2] = support[::8], (np.inf, -np.inf)
    expected = np.array([[p @ np.interp(x, support, unit) for unit in np.eye(51)] for x, p in zip(atoms, probs)])
    atoms[-1, 0] = np.nan
    project = tf.function(losses.categorical_projection, jit_compile=xla, autograph=False)
    found = project(*map(tf.constant, (atoms, probs, support))).numpy()
    assert found[:-1] == approx(expected[:-1], abs=1e-4) and found[:-1].min() >= 0 and np.isnan(found[-1]).any()


@pytest.mark.parametrize(("pessimism", "expected"), [(1, [0.5, 0.3, 0.2]), (0, [0.3, 0.2, 0.5])])
def test_the_categorical_loss_bootstraps_from_the_lower_distribution(lab, pessimism, expected):
    agent = lab.make("sac", atoms=3, pessimism=pessimism)  # the atoms are -5, 0 and 5
    for side, number, probs in [
        ("target", 0, [0.1, 0.1, 0.8]),
        ("target", 1, [0.5, 0.3, 0.2]),
        *(("online", n, [0.2, 0.3, 0.5]) for n in (0, 1)),
    ]:
        lab.assign(agent, f"critic/{side}/{number}", np.zeros(6), np.log(probs))
    obs, action = {"vector": tf.ones((1, 1))}, tf.zeros((1, 1))
    later = agent.critics.target_value(obs, action)
    assert later.probs.numpy()[0] == approx(expected)
    batch = parts.Transitions(obs, action, tf.constant([3.0]), tf.constant([0.5]), obs, None, None, None, {})
    loss = agent.critics.loss(batch, later - tf.constant([1.0]))  # which takes the atoms to 0, 2.5 and 5
    target = [0, expected[0] + expected[1] / 2, expected[1] / 2 + expected[2]]
    assert float(loss.terms["td"][0]) == approx(-2 * np.dot(target, np.log([0.2, 0.3, 0.5])))
    assert float(loss.metrics["q"][0]) == approx(1.5)
    assert float(loss.metrics["end_mass"][0]) == approx(target[2])


@pytest.mark.parametrize("unit", [1e-6, 1e4])
def test_a_categorical_critic_values_a_truncated_task_in_any_unit_of_reward(lab, unit):
    env = gym.wrappers.TransformReward(Constant(True), lambda reward: unit * reward)
    agent = lab.make("td3", atoms=51, lr=0.1, update_every=10, updates=10, num_critics=3, **ADAM)
    lab.play(agent, env, 400)
    values = agent.critics.values({"vector": tf.ones((1, 1))}, tf.constant([agent.act([1.0], deterministic=True)]))
    # The value 1 / (1 − γ) = 2, which no episode of five steps reaches, is scaled to the support's end.
    assert agent.normalizer.rewards.factor * unit == approx(5 / 2, rel=1e-4)
    assert len(values) == 3 and all(4.7 < float(q[0]) <= 5 for q in values)


def test_the_atoms_hold_the_entropy_bonus_of_a_frozen_temperature(lab):
    agent = lab.make("sac", atoms=3, temperature=10, freeze="temperature")
    later = agent.critics.target_value({"vector": tf.ones((1, 1))}, tf.zeros((1, 1)))
    # A uniform action in [−1, 1] has the entropy log 2, and γ is a half.
    assert later.atoms.numpy()[0, [0, 2]] == approx([-5, 5 + 10 * np.log(2) * 2])
    lab.play(agent, Constant(True), 1)
    assert agent.updates == 1


def test_unit_norm_projects_the_kernels_in_its_scopes_and_blocks_keep_the_features_length(lab):
    agent = lab.make("sac", hidden=[4], blocks=1, critic_blocks=2, unit_norm="critic/**/torso", eager=True, lr=1)
    features = agent.actor.features({"vector": tf.constant([[0.0], [1], [1000]])}).numpy()
    assert np.square(features).mean(1) == approx(1, abs=1e-3) and features[1] != approx(features[2], abs=0.01)
    lab.play(agent, Constant(True), 2)
    norms = {path: np.linalg.norm(x, axis=0) for path, x in lab.weights(agent, "*/online/**/kernel").items()}
    projected = {path for path, norm in norms.items() if norm == approx(1, abs=1e-5)}
    assert len(projected) == 10 and projected == {p for p in norms if p.startswith("critic") and "/torso/" in p}


class Lamp(gym.Env):
    """The left or the right half of the image is lit, and the action should point there."""

    observation_space = spaces.Dict(camera=spaces.Box(0, 255, (1, 8, 8), np.uint8), other=spaces.Box(0, 1, (1,)))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.choice([-1, 1])
        camera = np.broadcast_to(255 * (self.side * (np.arange(8) - 3.5) > 0), (1, 8, 8)).astype(np.uint8)
        self.obs = {"camera": camera, "other": np.zeros(1, "f")}
        return self.obs, {}

    def step(self, action):
        return self.obs, float(self.side * action[0]), True, False, {}


@pytest.mark.parametrize("name", ["sac", "td3"])
def test_a_shared_encoder_learns_from_the_critics_alone_and_is_part_of_the_policy(name):
    settings = {
        "shared_encoder": True,
        "random_shift": 1,
        "hidden": [16],
        "batch_size": 16,
        "actor_lr": 3e-4,
        "warmup": 64,
    }
    settings |= {"temperature": 0.01} if name == "sac" else {}
    run = rlkit.train(name, Lamp, steps=1000, updates=16, eval_every=0, **settings)
    assert [path for path in run.agent.variables if path.endswith("conv1/kernel")] == ["encoder/torso/conv1/kernel"]
    assert rlkit.evaluate(run.policy, Lamp, episodes=20).mean > 0.9
    assert {"encoder" in "".join(step.variables) for step in run.agent.trainer.learner.steps} == {True, False}
    obs = Lamp().reset(seed=0)[0]
    exported = rlkit.to_keras(run.policy)({f"observation_{key}": x[None] for key, x in obs.items()})
    assert exported["action"].numpy()[0] == approx(run.policy.act(obs), abs=1e-4)


def test_random_shifts_move_each_replayed_image_apart_and_repeat_its_edge():
    seen, ramp = [], (10 * np.arange(6)[:, None] + np.arange(6)).astype(np.uint8)[None]

    def look(batch, outputs):
        seen.extend(np.rint(255 * obs["image"].numpy()[..., 0]) for obs in (batch.obs, batch.next_obs))
        return 0.0

    settings = {"warmup": 0, "update_every": 1, "updates": 1, "batch_size": 200, "normalize_obs": False, "eager": True}
    agent = rlkit.agents.DQN(
        spaces.Box(0, 255, ramp.shape, np.uint8), spaces.Discrete(2), random_shift=1, metrics={"x": look}, **settings
    )
    agent.observe(ramp, 0, 0, ramp, False, False)
    agent.update()
    padded = np.pad(ramp[0], 1, "edge")
    expected = {padded[y : y + 6, x : x + 6].astype("f").tobytes() for y in range(3) for x in range(3)}
    assert all({image.tobytes() for image in images} == expected for images in seen) and (seen[0] != seen[1]).any()


def test_held_noise_lasts_for_heavy_tailed_durations(lab):
    actor, exploration = Actor(lab.make("sac").policy.model, 1, 0), parts.HeldNoise(0, 8)
    actions = [exploration.choose(actor, {"vector": np.ones((1, 1), "f")}, None, 0).item() for _ in range(4000)]
    durations = np.diff(np.flatnonzero(np.diff(actions)))
    assert durations.max() == 8 and np.mean(durations == 1) == approx(6 / np.pi**2, abs=0.04)
