"""Whole trainings on tasks with known answers."""

import dataclasses
import gc
import random
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from pytest import approx

import rlkit
from rlkit.agents import DQN
from rlkit.envs.probes import Counting, Cue
from rlkit.parts import PeriodicCopy

AGENTS = ("dqn", "td3", "sac", "a3c", "ppo")  # TD3 runs all of DDPG's code
BURSTS = {"update_every": 8, "updates": 8}
ADAM = {"optimizer": "adam", "optimizer_args": {}, "lr": 0.01, "hidden": [16]}
DROPOUT = [{"name": "dense", "kind": "dense", "units": 4}, {"name": "drop", "kind": "dropout"}]


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.parametrize(("env", "expected"), [({"length": 5}, 10), ({"length": 1, "terminate": True}, 1)])
def test_truncation_bootstraps_and_termination_wins(lab, name, env, expected):
    settings = BURSTS | {"n_step": 3} if lab.replays(name) else {"num_envs": 2}
    settings |= {"temperature": 1e-9, "freeze": "temperature"} if name == "sac" else {}
    agent = lab.train(name, "Constant", env, gamma=0.9, lr=0.2, steps=1200, **settings).agent
    if lab.continuous(name):
        by_obs, by_action, bias = lab.flat(agent, "critic/online/0")
        value = by_obs + bias + by_action * np.array([-1, 1])
    else:
        value = agent.policy.outputs([1])["q" if name == "dqn" else "value"]
    assert value == approx(expected, abs=0.05)


@pytest.mark.parametrize(
    ("name", "env", "settings"),
    [
        ("dqn", {}, BURSTS | {"steps": 400, "dueling": True}),
        ("ddpg", {}, BURSTS | {"steps": 800, "warmup": 200}),
        ("dqn", {}, BURSTS | {"steps": 400, "dueling": True, "quantiles": 4, "prioritized": True}),
        ("td3", {}, BURSTS | {"steps": 1200, "warmup": 200, "prioritized": True}),
        ("sac", {}, BURSTS | {"steps": 1200, "warmup": 200, "target_entropy": -4}),
        ("ppo", {}, {"steps": 1000}),
        ("ppo", {"continuous": True}, {"steps": 3000, "entropy": 0}),
        ("ppo", {"wait": 2}, {"steps": 6000, "memory": "gru", "memory_size": 8, "gamma": 0.9, "batch_size": 12}),
        ("a3c", {}, {"steps": 1000}),
        ("a3c", {"continuous": True}, {"steps": 3000, "entropy": 0}),
        ("a3c", {"wait": 2}, {"steps": 6000, "memory": "gru", "memory_size": 8, "gamma": 0.9, "rollout_length": 4}),
    ],
)
def test_the_cue_is_learnt(lab, name, env, settings):
    policy = lab.train(name, "Cue", env, **ADAM | settings).policy
    assert rlkit.evaluate(policy, policy.make_env, episodes=20, seed=1).mean > 0.95


def test_targets_sync_every_period_to_the_nearest_update_also_across_a_resume(lab):
    synced = []

    class Watched(DQN):
        def build(self):
            return dataclasses.replace(super().build(), target_update=WatchedCopy(self.settings.target_period))

    class WatchedCopy(PeriodicCopy):
        def before_burst(self, step, last_copy):
            synced.extend([step] * (due := super().before_burst(step, last_copy)))
            return due

    settings = {"tau": None, "target_period": 501, "update_every": 10, "num_envs": 3, "lr": 0.001}
    run = lab.train("dqn", "Constant", cls=Watched, steps=1008, **settings)
    agent = rlkit.resume(run.path, steps=2520, agent=Watched).agent
    assert synced == [504, 1008, 1512, 2004, 2508]  # rollouts are of 3 × 4 steps
    assert agent.updates == approx(252, abs=2)


@pytest.mark.parametrize("name", AGENTS)
def test_the_same_seed_gives_the_same_weights_and_touches_nothing_else(lab, name):
    """Only DQN is compiled here, since training/test_exact_resume.py repeats every agent's compiled updates."""

    def generators():
        own = tf.random.get_global_generator().state.numpy().tolist()
        return random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2], own

    settings = {"layers": DROPOUT, "steps": 96, "normalize_obs": True, "eager": name != "dqn"}
    settings |= {"update_every": 24, "updates": 2} if lab.replays(name) else {"rollout_length": 6}
    settings |= {"batch_size": 12} if name == "ppo" else {}
    tf.random.set_seed(5)
    draw = float(tf.random.uniform(()))
    tf.random.set_seed(5)
    before = generators()
    first = lab.train(name, "Cue", out="a", seed=3, **settings).agent
    assert generators() == before
    assert float(tf.random.uniform(())) == draw
    assert first.updates > 1
    learnt = lab.weights(first)
    random.random(), np.random.random()
    np.testing.assert_equal(lab.weights(lab.train(name, "Cue", out="b", seed=3, **settings).agent), learnt)
    other = lab.make(name, layers=DROPOUT, seed=4, eager=True)
    assert lab.flat(other).tolist() != lab.flat(lab.make(name, layers=DROPOUT, seed=3)).tolist()
    lab.play(other, Cue(lab.continuous(name)), 3)
    np.testing.assert_equal(lab.weights(first), learnt)


@pytest.mark.parametrize("name", ["dqn", "td3", "sac", "ppo"])  # PPO has A3C's networks and returns
def test_compiled_and_eager_updates_agree(lab, name):
    settings = ADAM | {"clip_norm": 0.5, "weight_decay": 0.01, "lr": "linear:0.01,0,20", "normalize_obs": True}
    settings |= {"update_every": 4, "updates": 3} if lab.replays(name) else {"memory": "gru", "memory_size": 3}
    learnt = []
    for mode in ({"eager": True}, {"xla": True}, {"xla": False}):
        env = Counting(lab.continuous(name))
        lab.play(agent := lab.make(name, env, **settings | mode), env, 9)
        learnt.append(lab.flat(agent))
    assert learnt[1] == approx(learnt[0], abs=1e-4)
    assert learnt[2] == approx(learnt[0], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "schedule"),
    [("dqn", "epsilon"), ("td3", "noise"), ("sac", "actor_lr"), ("a3c", "entropy"), ("ppo", "clip_ratio")],
)
def test_changing_schedules_neither_retrace_nor_leak(lab, name, schedule):
    traces, env = [], Cue(lab.continuous(name))
    settings = {"lr": "linear:0.01,0,5000", schedule: "exponential:0.5,0.5,1000"}
    settings |= {"replay_size": 50} if lab.replays(name) else {"rollout_length": 1}
    settings |= {"epochs": 1} if name == "ppo" else {}
    agent = lab.make(name, env, metrics={"traced": lambda *_: traces.append(1) or 0.0}, **settings)
    lab.play(agent, env, 1)
    first, blocks = len(traces), []
    for _ in range(4):
        lab.play(agent, env, 400)
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    assert (agent.updates, len(traces)) == (1601, first)
    # Caches fill at first, but one object kept for each update would add 400 every time.
    assert min(np.diff(blocks)) < 200


@pytest.mark.parametrize("name", ["dqn", "a3c"])
def test_your_own_loop_refuses_a_reward_that_is_not_finite(lab, name):
    agent, obs = lab.make(name, env := Cue()), env.reset(seed=0)[0]
    with pytest.raises(rlkit.Error, match="reward must be finite"):
        agent.observe(obs, agent.act(obs), np.nan, obs, False, False)
    assert agent.steps == 0


# A runtime knows no agent. On Ray, A3C's workers send gradients here, and DQN's send rollouts in workers/test_ray.py.
ON_RAY = [pytest.param("a3c", "ray", marks=pytest.mark.ray)]


@pytest.mark.parametrize(("name", "runtime"), [*((name, "processes") for name in AGENTS), *ON_RAY])
def test_the_cue_is_learnt_from_remote_workers(lab, name, runtime, request):
    settings = ADAM | {"workers": 2, "steps": 1600, "xla": False, "max_restarts": 0}
    settings |= {"update_every": 16, "updates": 8, "warmup": 200} if lab.replays(name) else {}
    settings |= {"ray": request.getfixturevalue("cluster").address} if runtime == "ray" else {}
    lines = []
    policy = lab.train(name, "Cue", callback=lines.append, **settings).policy
    assert rlkit.evaluate(policy, episodes=20, seed=1).mean > 0.8
    assert any("train/staleness" in line for line in lines)


ON_A_SECOND_DEVICE = """
import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import rlkit
agent = rlkit.train(
    "dqn", "rlkit.envs.probes:Probe/Cue-v0", device="cpu:1", steps=200, warmup=0, update_every=32, updates=2,
    hidden=[4], tau=None, target_period=50, replay_size=200, eval_every=0,
).agent
print(agent.updates > 0, *{variable.value.device[-5:] for variable in rlkit.scope_vars(agent).values()})
"""


def test_learning_on_a_chosen_device():
    result = subprocess.run([sys.executable, "-c", ON_A_SECOND_DEVICE], capture_output=True, text=True)
    assert result.stdout.split() == ["True", "CPU:1"], result.stderr[-3000:]
