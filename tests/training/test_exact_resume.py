"""With one worker, nothing that happens around learning changes a bit of what is learnt."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rlkit

COMMON = {
    "recipe": "none",
    "seed": 3,
    "steps": 600,
    "num_envs": 2,
    "eval_every": 100,
    "eval_episodes": 1,
    "lr": "linear:0.01,0.001,500",
    "normalize_obs": True,
    "normalize_reward": True,
    "optimizer": "adam",
    "summaries": ["scalars"],
    "checkpoint_every": 230,
    "overlap": True,
}
REPLAY = {"replay_size": 150, "warmup": 50, "batch_size": 8, "update_every": 10, "updates": 2, "n_step": 3}
DROPOUT = [
    {"kind": "conv", "name": "conv", "filters": 2, "stride": 2, "activation": "relu"},
    {"kind": "dense", "name": "dense", "units": 8, "activation": "relu"},
    {"kind": "dropout", "name": "dropout", "rate": 0.3},
]
CASES = {
    "dqn": (
        "troubled:Pictures-v0",
        REPLAY | {"layers": DROPOUT, "frame_stack": 4, "target_period": 70, "epsilon": "linear:1,0.1,500"},
    ),
    "ddpg": ("Hopper-v5", REPLAY | {"hidden": [8], "noise_kind": "ou", "noise": "linear:0.3,0.1,500"}),
    "a3c": ("CartPole-v1", {"hidden": [8], "memory": "gru", "memory_size": 4, "rollout_length": 5, "shared": True}),
    "td3": ("Pendulum-v1", REPLAY | {"hidden": [8], "updates": 3, "prioritized": True}),
    "sac": ("Pendulum-v1", REPLAY | {"hidden": [8]}),
    "ppo": ("CartPole-v1", {"hidden": [8], "rollout_length": 5, "batch_size": 4, "epochs": 3, "max_kl": 0.002}),
}
KILLER = """
import json, os, signal, sys, rlkit
from rlkit.system import backend

def callback(line):
    if line["step"] >= 400:
        os.kill(os.getpid(), signal.SIGKILL)

backend.load()
for request in sys.stdin:
    if not os.fork():
        os.dup2(2, 1)
        agent, env, settings = json.loads(request)
        rlkit.train(agent, env, callback=callback, **settings)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.fixture(scope="module")
def train_until_killed():
    """Gives the run's exit code. Each is a fork of one process, which has imported TensorFlow and never runs it."""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).with_name("support"))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", KILLER], env=environment, **pipes) as process:

        def train(agent, env, **settings):
            print(json.dumps([agent, env, settings]), file=process.stdin, flush=True)
            return int(process.stdout.readline())

        yield train


def assert_same(ours, theirs):
    assert (ours.agent.steps, ours.agent.updates) == (theirs.agent.steps, theirs.agent.updates)
    assert ours.agent.updates > 0
    for path, variable in ours.agent.variables.items():
        assert variable.numpy().tobytes() == theirs.agent.variables[path].numpy().tobytes(), path
    assert (ours.path / "episodes.jsonl").read_text() == (theirs.path / "episodes.jsonl").read_text()


@pytest.mark.parametrize("agent", CASES)
def test_a_killed_run_resumes_to_the_same_bits_and_logs_each_step_once(
    agent, train_until_killed, lines, events, capsys
):
    env, settings = CASES[agent]
    settings = COMMON | settings
    assert train_until_killed(agent, env, out=os.path.abspath("killed"), **settings) == -signal.SIGKILL
    assert [path.name for path in Path("killed/checkpoints").iterdir()] == ["step-230"]
    assert lines("killed/metrics.jsonl")[-1]["step"] > 230

    resumed = rlkit.resume("killed")
    said = capsys.readouterr().err
    assert "at step 230" in said and "cannot be rebuilt" not in said
    assert_same(resumed, rlkit.train(agent, env, out="whole", **settings | {"checkpoint_every": 10_000}))

    logged = lines("killed/metrics.jsonl")
    assert np.all(np.diff([line["step"] for line in logged]) > 0)
    assert np.all(np.diff([line["seconds"] for line in logged]) >= 0)
    assert [line["step"] for line in logged if "eval/return" in line] == list(range(100, 601, 100))
    scores = [[x["eval/return"] for x in run if "eval/return" in x] for run in (logged, lines("whole/metrics.jsonl"))]
    assert scores[0] == scores[1]
    shown = events("killed")
    assert sorted(step for step, _ in shown["speed/steps_per_second"]) == [line["step"] for line in logged]


def test_extending_a_finished_run_equals_a_longer_one(small):
    settings = small | {"lr": "linear:0.01,0.001,50%", "epsilon": 0.5}
    rlkit.train("dqn", "CartPole-v1", out="short", **settings)
    longer = settings | {"steps": 800, "lr": "linear:0.01,0.001,200"}
    assert_same(rlkit.resume("short", steps=800), rlkit.train("dqn", "CartPole-v1", out="long", **longer))


def test_evaluating_logging_and_saving_change_nothing_learnt():
    env, settings = CASES["dqn"]
    settings = COMMON | settings | {"steps": 300}
    quiet = {"eval_every": 0, "summaries": ["none"], "checkpoint_every": 10_000}
    busy = {"eval_every": 30, "summaries": ["all"], "histogram_every": 90, "checkpoint_every": 70, "snapshot_every": 50}
    assert_same(*(rlkit.train("dqn", env, **settings | more) for more in (quiet, busy)))
