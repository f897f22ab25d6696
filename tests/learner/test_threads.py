"""Objectives that run side by side, bfloat16, and acting beside learning."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from pytest import approx

import rlkit
from rlkit.agent import fitting
from rlkit.networks import bfloat16
from rlkit.system import backend
from rlkit.system.machine import affinity

NOISY = [
    {"name": "d", "kind": "dense", "units": 3},
    {"name": "n", "kind": "batch_norm"},
    {"name": "o", "kind": "dropout"},
]


@pytest.mark.parametrize("eager", [True, False])
def test_each_thread_learns_against_the_others_weights_from_the_start_of_the_burst(bench, eager):
    """So the critic's thread is a run with a frozen actor, and the actor's thread one with a frozen critic."""

    def after_a_burst(**settings):
        agent = bench.make("ddpg", updates=3, eager=eager, tau=0.005, target_period=100, **settings)
        bench.step(agent, terminated=False)
        return bench.weights(agent)

    both, in_turn = after_a_burst(parallel_objectives=True), after_a_burst()
    alone = {"critic": after_a_burst(freeze="actor"), "actor": after_a_burst(freeze="critic")}
    for path, weight in both.items():
        assert weight == approx(alone[path.split("/")[0]][path], abs=1e-6), path
    assert both["actor/online/head/kernel"] != approx(in_turn["actor/online/head/kernel"], abs=1e-5)


@pytest.mark.parametrize("objective", ["critic", "actor"])
def test_a_thread_keeps_what_a_loss_assigns_to_a_variable_of_its_own(bench, objective):
    seen = backend.keras.Variable(0.0, trainable=False)

    def counting(batch, outputs):
        seen.assign_add(1.0)
        return outputs["q"]

    metrics = {f"{objective}/counting": counting}
    bench.step(bench.make("ddpg", updates=3, eager=False, parallel_objectives=True, metrics=metrics))
    assert seen.numpy() == 3


def test_threads_keep_statistics_delays_and_priorities_and_resume_exactly_on_other_cores():
    settings = {"recipe": "none", "layers": NOISY, "hidden": [], "warmup": 8, "update_every": 8, "updates": 3}
    settings |= {"batch_size": 4, "prioritized": True, "priority_beta": 1, "eval_every": 0, "parallel_objectives": True}
    whole = rlkit.train("td3", "Pendulum-v1", steps=64, checkpoint_every=32, out="run", **settings).agent
    shutil.rmtree("run/checkpoints/step-64")
    many = {"TF_NUM_INTRAOP_THREADS": "4", "TF_NUM_INTEROP_THREADS": "4"}
    program = "import rlkit.learner.pipeline as p; p.cores = lambda: 4; import rlkit; rlkit.resume('run')"
    subprocess.run([sys.executable, "-c", program], env=os.environ | many, check=True)
    assert Path("run/checkpoints/step-64").is_dir()
    resumed = rlkit.resume("run").agent
    np.testing.assert_equal(whole.trainer.get_state(), resumed.trainer.get_state())
    assert all(variable.numpy().any() for variable in rlkit.scope_vars(whole, "**/moving_mean").values())
    state = whole.trainer.learner.get_state()
    assert (state["critic/0/adam/iteration"], state["actor/0/adam/iteration"]) == (18, 9)
    assert len(whole.trainer.learner.shares) == 3 and len(set(whole.replay.get_state()["priorities"])) > 10


def test_bfloat16_rounds_the_operands_of_a_matmul_and_its_gradients_and_nothing_else():
    rng = np.random.default_rng(0)
    x, kernel, upstream = (tf.constant(rng.normal(size=shape), "float32") for shape in [(5, 40), (40, 32), (5, 32)])
    with tf.GradientTape() as tape:
        tape.watch([x, kernel])
        y = bfloat16.matmul(x, kernel)
    found = [y, *tape.gradient(y, [x, kernel], upstream)]
    a, b, c = (tf.cast(tf.cast(each, "bfloat16"), "float32").numpy() for each in (x, kernel, upstream))
    for result, expected in zip(found, [a @ b, c @ b.T, a.T @ c]):
        np.testing.assert_allclose(result, expected, atol=1e-5)
    assert np.abs(y - x @ kernel).max() > 1e-3


def test_a_wide_network_learns_almost_the_same_in_bfloat16(bench):
    def moved(precision):
        agent = bench.make(hidden=(32, 32), precision=precision, eager=False)
        before = bench.weights(agent, "q/online/torso/dense2/kernel")
        bench.step(agent)
        return next(bench.weights(agent)[path] - weight for path, weight in before.items())

    exact, rounded = moved("float32"), moved("bfloat16")
    assert 1e-5 < np.abs(rounded - exact).max() / np.abs(exact).max() < 0.03


@pytest.mark.parametrize(("able", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_automatic_precision_is_bfloat16_only_where_the_cpu_has_it(bench, monkeypatch, able, expected):
    monkeypatch.setattr(fitting, "has_bfloat16", lambda: able)
    assert bench.make(precision="auto").settings.precision == expected


@pytest.mark.skipif(len(affinity()) < 2, reason="TensorFlow then has one thread for both calls")
def test_a_keras_torso_acts_while_an_earlier_call_is_still_running(bench):
    keras, release = backend.keras, threading.Event()
    policy = bench.make(torso=keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])).policy
    expected = policy.outputs([1, 2])["q"]
    burst = tf.function(
        lambda: tf.numpy_function(lambda: release.wait(60), [], tf.bool), autograph=False
    ).get_concrete_function()
    with backend.asynchronous():
        released = burst()
        found = policy.outputs([1, 2])["q"]
        release.set()
        assert released.numpy() and np.array_equal(found, expected)
