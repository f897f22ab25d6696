import math

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from pytest import approx

import rlkit
from rlkit.envs.probes import Counting
from rlkit.envs.source import EnvSource
from rlkit.experience.collector import Collector

GRU = {"memory": "gru", "memory_size": 4}


def record(agent):
    """With the value x, the returns are 3, 4 (truncated at 4) and 2, so the advantages are 2, 2 and -1."""
    for obs, action, reward, after, truncated in [(1, 0, 1, 2, False), (2, 1, 2, 4, True), (3, 1, 1, 2, False)]:
        agent.observe([obs], action, reward, [after], False, truncated)


@pytest.mark.parametrize("eager", [True, False])
def test_one_update_under_other_weights_than_acted(lab, eager):
    """The ratios are 0.5, 1.5 and 1.5, and only the second is clipped."""
    agent = lab.make("ppo", epochs=1, entropy=0.1, eager=eager)
    lab.assign(agent, "policy/head", [0, 0], [0, 0])
    lab.assign(agent, "value", 1, 0)
    agent.act([1])
    record(agent)
    lab.assign(agent, "policy/head", [0, 0], [0, math.log(3)])
    metrics = agent.update()
    expected = {"loss/policy": -(1 + 2.4 - 1.5) / 3, "loss/value": 1.5, "train/clipped_share": 1}
    expected["train/kl"] = (0.5 - math.log(0.5 * 1.5**2)) / 3
    expected["loss/entropy"] = 0.1 * (0.25 * math.log(0.25) + 0.75 * math.log(0.75))
    assert {tag: metrics[tag] for tag in expected} == approx(expected, abs=1e-5)
    assert lab.flat(agent, "value") == approx([1.1, 0.1])
    bonus = 0.1 * 0.25 * 0.75 * math.log(3)  # the entropy's slope, weighted
    steps = 0.1 / 3 * (np.array([2 * 0.5 * 0.75, 0, 1.5 * 0.25]) + bonus)  # of the first logit
    kernel, bias = steps @ [1, 2, 3], steps.sum()
    assert lab.flat(agent, "policy/head") == approx([kernel, -kernel, bias, math.log(3) - bias], abs=1e-5)


def test_advantages_are_standardised_and_stay_fixed_through_the_epochs(lab):
    seen = []
    watch = {"watch": lambda batch, out: seen.append(np.c_[batch.obs["vector"], out["advantage"]]) or 0.0}
    agent = lab.make("ppo", epochs=4, batch_size=1, normalize_advantage=True, eager=True, metrics=watch)
    lab.assign(agent, "value", 1, 0)
    record(agent)
    agent.update()
    epochs = np.reshape(seen, (4, 3, 2))
    for epoch in epochs:
        assert epoch[epoch[:, 0].argsort()] == approx(np.c_[[1, 2, 3], np.array([1, 1, -2]) / 2**0.5], abs=1e-5)
    assert agent.updates == 12 and len({tuple(epoch[:, 0]) for epoch in epochs}) > 1


@pytest.mark.parametrize("eager", [True, False])
def test_a_large_kl_ends_the_epochs(lab, eager):
    stopped, short = (lab.make("ppo", eager=eager, **x) for x in ({"epochs": 50, "max_kl": 1e-6}, {"epochs": 2}))
    for agent in (stopped, short):
        record(agent)
        agent.update()
    assert stopped.updates == 2  # the first starts from the policy that acted
    assert lab.flat(stopped) == approx(lab.flat(short), abs=1e-6)


@pytest.mark.parametrize("settings", [{}, GRU, GRU | {"shared": True}], ids=["plain", "gru", "shared-gru"])
@pytest.mark.parametrize("continuous", [False, True])
def test_minibatches_of_two_workers_rollouts_replay_as_they_acted(lab, settings, continuous):
    seen = []
    watch = {"watch": lambda batch, out: seen.append(np.c_[out["log_ratio"], out["advantage"], out["value"]]) or 0.0}
    settings = settings | {"rollout_length": 4, "batch_size": 8, "epochs": 1, "lr": 0, "eager": True, "metrics": watch}
    sources = [EnvSource(lambda longest=longest: Counting(continuous, longest)) for longest in (6, 3)]

    def learn(joined):
        agent = lab.make("ppo", Counting(continuous), **settings)
        agent.plan.experience.start(2, 2 if joined else 1, 1)
        workers = [
            Collector(x.make_batch(2, n), agent.trainer.policy.model, agent.plan.exploration, n, worker=n)
            for n, x in enumerate(sources)
        ]
        for worker in workers * 3:
            agent.trainer.store(worker.collect(4, 0)[0])
            agent.update()
        rows = np.concatenate(seen)
        seen.clear()
        return rows

    together, apart = learn(True), learn(False)
    assert together[:, 0] == approx(np.zeros(48), abs=1e-5)
    assert np.sort(together, 0) == approx(np.sort(apart, 0), abs=1e-5)


@pytest.mark.parametrize("length", [8, 20])
def test_a_gru_on_images_leaves_no_long_sum_to_tensorflows_executor(length, monkeypatch):
    """Its AddN starts from whichever input's buffer is free, so a sum of the steps' gradients would not repeat."""
    graphs = []

    class Watching:
        def __getattr__(self, name):
            return getattr(tf, name)

        def function(self, *arguments, **options):
            graphs.append(tf.function(*arguments, **options))
            return graphs[-1]

    monkeypatch.setattr("rlkit.learner.compiled.tf", Watching())
    pixels, settings = gym.spaces.Box(0, 255, (16, 16), np.uint8), {"memory": "gru", "memory_size": 2, "hidden": [2]}
    agent = rlkit.agents.PPO(pixels, gym.spaces.Discrete(2), rollout_length=length, epochs=1, **settings)
    for _ in range(length):
        agent.observe(pixels.low, 0, 0, pixels.low, False, False)
    assert agent.update()
    (concrete,) = graphs[0]._list_all_concrete_functions()
    sums = [op for op in concrete.graph.get_operations() if op.type == "AddN" and op.outputs[0].shape.rank]
    assert [op.name for op in sums if len(op.inputs) > 3] == [] and sums  # the log-probabilities have three
