"""One update of each agent, against numbers worked out by hand."""

import functools
import math

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from pytest import approx

import rlkit
from rlkit.envs.probes import Constant, Counting
from rlkit.experience.source import Burst
from rlkit.learner.remote import RemoteGradients

X = np.array([1.0, 2, 3])
# How much of a sampled batch each of the three transitions makes up.
SHARES = {f"share{x}": lambda batch, _, x=x: tf.cast(batch.obs["vector"] == x, "float32") for x in (1, 2, 3)}
NOISY = [
    {"name": "dense", "kind": "dense", "units": 4},
    {"name": "norm", "kind": "batch_norm", "momentum": 0.5},
    {"name": "drop", "kind": "dropout", "rate": 0.5},
]


def three_steps(agent, actions):
    """From 1 to 2 for a reward of 1; from 2 to 1 for 2, truncated; from 3 for 3.5, with both flags set."""
    steps = [(1, 1, 2, False, False), (2, 2, 1, False, True), (3, 3.5, 1, True, True)]
    for (obs, reward, after, *flags), action in zip(steps, actions):
        agent.observe([obs], action, reward, [after], *flags)
    metrics = agent.update()
    shares = np.array([metrics[f"train/{name}"] for name in SHARES])
    assert shares.min() > 0
    return metrics, shares


@pytest.mark.parametrize(
    ("settings", "losses", "slopes"),
    [
        ({"double": False, "loss": "squared", "eager": True}, [4.5, 0.125, 0.125], [3, -0.5, 0.5]),
        ({"double": True, "loss": "huber"}, [0.5, 1, 0.125], [1, -1, 0.5]),
    ],
)
def test_dqn(lab, settings, losses, slopes):
    agent = lab.make("dqn", warmup=2, tau=None, target_period=100, metrics=SHARES, **settings)
    lab.assign(agent, "q/online", [1, 2], [0, 0])
    lab.assign(agent, "q/target", [3, 1], [0, 0])
    metrics, shares = three_steps(agent, [0, 1, 0])
    assert metrics["loss/td"] == approx(shares @ losses)
    assert metrics["train/q"] == approx(shares @ [1, 4, 3])
    steps = 0.1 * (shares * slopes)[:, None] * np.eye(2)[[0, 1, 0]]
    assert lab.flat(agent, "q/online") == approx(np.r_[np.array([1, 2]) + X @ steps, steps.sum(0)], abs=1e-6)
    assert lab.flat(agent, "q/target").tolist() == [3, 1, 0, 0]


def test_dqn_bootstraps_from_legal_actions_only(lab):
    agent = lab.make("dqn", eager=True)
    lab.assign(agent, "q/online", [0, 0], [0, 1])
    lab.assign(agent, "q/target", [0, 0], [4, 100])
    agent.observe([1], 0, 1, [1], False, False, next_mask=[1, 0])
    assert agent.update()["train/td_error"] == 3


def test_dueling_adds_centred_advantages_to_the_value(lab):
    agent = lab.make("dqn", dueling=True)
    lab.assign(agent, "q/online", [10, 1, 5], [0, 0, 0])
    assert agent.policy.outputs([1])["q"].tolist() == [8, 12]


@pytest.mark.parametrize("eager", [True, False])
def test_ddpg(lab, eager):
    agent = lab.make("ddpg", warmup=2, tau=0.25, actor_lr=0.2, metrics=SHARES, eager=eager)
    lab.assign(agent, "actor", 0.5, 0, 0, math.atanh(0.5))
    lab.assign(agent, "critic", [1, 2], 0, [2, 4], 0)
    targets = lab.flat(agent, "*/target")
    actions = np.array([0.5, -0.5, 1], "f")
    metrics, shares = three_steps(agent, actions[:, None])
    errors = np.array([4 - 2, 4 - 1, 3.5 - 5])
    assert metrics["loss/critic/td"] == approx(shares @ errors**2 / 2)
    critic = np.array([1, 2, 0]) + 0.1 * np.array([X, actions, X**0]) @ (shares * errors)
    assert lab.flat(agent, "critic/online") == approx(critic, abs=1e-5)
    chosen = np.tanh(0.5 * X)  # the actor climbs the critic as it has just become
    assert metrics["loss/actor/policy"] == approx(-shares @ (critic @ [X, chosen, X**0]), abs=1e-5)
    actor = np.array([0.5, 0]) + 0.2 * critic[1] * np.array([X, X**0]) @ (shares * (1 - chosen**2))
    assert lab.flat(agent, "actor/online") == approx(actor, abs=1e-5)
    assert lab.flat(agent, "*/target") == approx(0.75 * targets + 0.25 * np.r_[actor, critic], abs=1e-5)


def a3c_rollout(agent, actions):
    """With the value x, the returns are 3, 4 (truncated at 4) and 2, so the advantages are 2, 2 and -1."""
    for (obs, reward, after, truncated), action in zip([(1, 1, 2, False), (2, 2, 4, True), (3, 1, 2, False)], actions):
        agent.observe([obs], action, reward, [after], False, truncated)
    return agent.update()


@pytest.mark.parametrize("shared", [False, True])
def test_a3c(lab, shared):
    agent = lab.make("a3c", shared=shared, eager=shared)
    value = "policy/value_head" if shared else "value"
    lab.assign(agent, "policy/head", [0, 0], [0, math.log(3)])
    lab.assign(agent, value, 1, 0)
    metrics = a3c_rollout(agent, [0, 1, 1])
    expected = {
        "loss/policy": -(2 * math.log(0.25) + math.log(0.75)) / 3,
        "loss/value": 1.5,
        "loss/entropy": -0.0562335,
        "train/entropy": 0.562335,
        "train/explained_variance": -2,
    }
    assert {tag: metrics[tag] for tag in expected} == approx(expected, abs=1e-5)
    assert lab.flat(agent, value) == approx([1.1, 0.1])
    steps = 0.1 / 3 * (np.array([1.5, -0.5, 0.25]) + 0.020599)  # of the first logit
    kernel, bias = X @ steps, steps.sum()
    assert lab.flat(agent, "policy/head") == approx([kernel, -kernel, bias, math.log(3) - bias], abs=1e-5)


def test_gaussian_a3c(lab):
    agent = lab.make("a3c", Constant(continuous=True), eager=True)
    lab.assign(agent, "policy/head", 0, 0)
    lab.assign(agent, "value", 1, 0)
    metrics = a3c_rollout(agent, np.array([[1], [0.5], [-1]], "f"))
    assert metrics["loss/policy"] == approx(0.25 + math.log(2 * math.pi) / 2)
    assert lab.flat(agent, "policy") == approx(0.1 * np.array([7 / 3, 4 / 3, -0.5 + 0.1]), abs=1e-6)


@pytest.mark.parametrize("name", ["dqn", "ddpg", "sac"])
def test_n_step_returns_stop_at_either_end(lab, name):
    batches, env = [], Counting(lab.continuous(name))
    watch = {"watch": lambda batch, _: batches.append(batch) or 0.0}
    lab.play(lab.make(name, env, n_step=3, warmup=14, batch_size=400, eager=True, metrics=watch), env, 15)
    (batch,) = batches
    rows = np.c_[batch.obs["vector"], batch.reward, batch.discount, batch.next_obs["vector"][:, 1]]
    found = {(episode, step): rest for episode, step, *rest in rows.tolist()}
    assert [found[2, step][:2] for step in range(3)] == [[2.75, 0], [3.5, 0], [3, 0]]  # terminated
    assert [found[3, step] for step in range(4)] == [[2.75, 0.125, 3], [4.5, 0.125, 4], [5, 0.25, 4], [4, 0.5, 4]]


@pytest.mark.parametrize("shared", [False, True])
def test_a_recurrent_rollout_replays_as_it_acted(lab, shared):
    seen = []
    watch = {"watch": lambda batch, out: seen.append((batch, out)) or 0.0}
    settings = {"memory": "gru", "memory_size": 4, "rollout_length": 4, "gae_lambda": 0, "shared": shared}
    policy = lab.train("a3c", "Counting", lr=0, steps=48, num_envs=3, eager=True, metrics=watch, **settings).policy
    steps = [
        np.c_[b.obs["vector"], b.action, np.ravel(b.reset), out["log_prob"], out["value"], out["advantage"]]
        for b, out in seen
    ]
    assert len(steps) >= 3
    for stream in np.concatenate(steps).reshape(-1, 3, 7).swapaxes(0, 1):
        policy.reset()
        for episode, step, action, reset, log_prob, value, advantage in stream:
            outputs = policy.outputs([episode, step])
            policy.act([episode, step])
            later = 0 if reset and episode % 2 == 0 else policy.outputs([episode, step + 1])["value"]
            assert [log_prob, value] == approx([math.log(outputs["probs"][int(action)]), outputs["value"]], abs=2e-6)
            assert advantage == approx(step + 1 + 0.5 * later - value, abs=1e-5)
            if reset:
                policy.reset()
    assert [policy.act_batch(np.ones((size, 2)))[0].shape for size in (1, 3)] == [(1,), (3,)]


@pytest.mark.parametrize("name", ["dqn", "ddpg", "sac"])
def test_a_hard_sync_carries_batch_norm_and_dropout_is_off(lab, name):
    env = Counting(lab.continuous(name))
    hard = {
        "dqn": {"target_period": 5, "tau": None},
        "ddpg": {"target_period": 5},
        "sac": {"policy_delay": 5, "tau": 1},
    }[name]
    agent = lab.make(name, env, layers=NOISY, lr=0.01, eager=True, **hard)
    inputs = {"vector": tf.constant([[1.0, 2], [3, 1]]), "action": tf.constant([[0.5], [-1]])}

    def outputs(scopes):
        return np.concatenate([x for scope in scopes for x in agent.networks[scope](inputs).values()], None).tolist()

    lab.play(agent, env, 4)
    online = outputs(agent.targets.values())
    assert outputs(agent.targets) != online
    lab.play(agent, env, 1)
    if name == "sac":  # a move by tau comes after the update
        online = outputs(agent.targets.values())
    assert outputs(agent.targets) == online
    assert lab.flat(agent, "**/target/**/moving_mean").any()


@pytest.mark.parametrize("xla", [None, False])
def test_a_workers_gradients_applied_by_the_owner_equal_a_local_update(lab, xla):
    env, rollouts = Counting(), []
    settings = {"layers": NOISY[:2], "clip_norm": 0.5, "freeze": "value/head/bias", "optimizer_args": {}}
    local, owner = lab.make("a3c", env, eager=True, **settings), lab.make("a3c", env, xla=xla, **settings)
    worker, player = lab.make("a3c", env, seed=1, xla=xla, **settings), lab.make("a3c", env)
    player.trainer.store = rollouts.append
    lab.play(player, env, 6)
    start = lab.flat(owner)
    computing, applying = RemoteGradients(worker.trainer.learner), RemoteGradients(owner.trainer.learner)
    for rollout in rollouts:
        worker.trainer.receive(owner.trainer.parameters)
        feed = worker.trainer.feed(Burst(shared=worker.trainer.source.fields(rollout)))
        vector = computing.compute(feed, worker.trainer.parameters)
        owner.trainer.apply(functools.partial(applying.start_applying, vector))
        local.trainer.store(rollout)
        assert local.update()["gradients/clipped"] == 1
    assert lab.flat(owner) == approx(lab.flat(local), abs=1e-5)
    assert lab.flat(owner, "**/moving_mean").all() and lab.flat(owner) != approx(start)


@pytest.mark.parametrize(("kind", "correlation"), [("gaussian", 0), ("ou", 0.75)])
def test_exploration_noise(lab, kind, correlation):
    agent = lab.make("ddpg", noise=0.1, noise_kind=kind, ou_theta=0.25)
    for weight in agent.trainer.policy.weights.values():
        weight[...] = 0
    noise = [agent.act([1])[0] for _ in range(3000)]
    assert np.corrcoef(noise[1:], noise[:-1])[0, 1] == approx(correlation, abs=0.05)
    assert np.std(noise) == approx(0.1 / (1 - correlation**2) ** 0.5, rel=0.1)


@pytest.mark.parametrize("norm", ["layer", "rms"])
def test_critic_norm_makes_the_critic_blind_to_scale(lab, norm):
    agent = lab.make("ddpg", hidden=[8], critic_norm=norm)
    q = agent.networks["critic/online/0"](
        {"vector": tf.constant([[2.0], [200]]), "action": tf.constant([[1.0], [100]])}
    )
    assert float(q["q"][0, 0]) == approx(float(q["q"][1, 0]), abs=1e-3)
    assert all(path.startswith("critic") for path in rlkit.scope_vars(agent, "**/norm1"))


@pytest.mark.parametrize(
    ("init", "variance"),
    [("fan_in", 1 / 300), ("glorot_uniform", 2 / 400), ("glorot_normal", 2 / 400), ("he_uniform", 0.02),
     ("he_normal", 0.02), ("orthogonal", 2 / 300), ("columns", 0.01), ("zeros", 0)],
)  # fmt: skip
def test_initialisers(lab, init, variance):
    weights = lab.weights(lab.make("a3c", hidden=[100, 300], init=init))
    kernel = weights["policy/torso/dense2/kernel"]
    assert kernel.var() == approx(variance, rel=0.03)
    if init == "orthogonal":
        assert kernel @ kernel.T == approx(2 * np.eye(100), abs=1e-5)
    assert np.linalg.norm(weights["policy/head/kernel"], axis=0) == approx([0.01, 0.01], rel=1e-5)
    assert np.linalg.norm(weights["value/head/kernel"]) == approx(1, rel=1e-5)


@pytest.mark.parametrize(("memory", "last", "shape"), [(None, "dense1", (288, 256)), ("gru", "gru", (288, 768))])
def test_the_four_convolutions(lab, memory, last, shape):
    env = Constant()
    env.observation_space = spaces.Box(0, 255, (1, 42, 42), np.uint8)
    settings = {"cnn": "four_conv", "hidden": None, "activation": None, "memory_size": 256}
    agent = lab.make("a3c", env, memory=memory, shared=True, **settings)
    expected = {f"conv{n}": (3, 3, 1 if n == 1 else 32, 32) for n in (1, 2, 3, 4)} | {last: shape}
    assert {p.split("/")[2]: x.shape for p, x in lab.weights(agent, "policy/torso/*/kernel").items()} == expected
    network = agent.networks["policy"].network
    assert [network.shapes[f"torso/conv{n}"][0] for n in (1, 2, 3, 4)] == [21, 11, 6, 3]
    assert {layer.activation for layer in network.layers if layer.name[6:-1] in ("conv", "dense")} == {"elu"}
