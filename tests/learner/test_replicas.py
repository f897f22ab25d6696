"""Batches split over two logical devices, which need a process where TensorFlow has not yet run."""

import json
import subprocess
import sys

import pytest

import rlkit
from rlkit.errors import SettingError

SCRIPT = """
import json, numpy as np, rlkit
from rlkit.system.backend import tf

COMMON = {"recipe": "none", "eval_every": 0, "hidden": [4], "num_envs": 4, "steps": 48, "progress": False}
COMMON |= {"optimizer": "sgd", "lr": 0.1, "clip_norm": 0.05, "weight_decay": 0.01, "summaries": "none"}
REPLAY = {"warmup": 16, "update_every": 16, "updates": 2, "batch_size": 8, "prioritized": True, "replay_size": 99}
GRU = {"memory": "gru", "memory_size": 3, "rollout_length": 4}
CASES = {
    "dqn": REPLAY | {"clip_norm": None, "lr": 0.01},
    "sac": REPLAY | {"policy_delay": 2, "env_kwargs": {"continuous": True}},
    "a3c": GRU,
    "ppo": {"rollout_length": 4, "epochs": 2, "batch_size": 8, "eager": True},
}

def train(name, **more):
    seen, lines = set(), []

    def place(batch, outputs):
        seen.add((tf.identity(batch.action).device[-5:], batch.action.shape[0]))
        return 0.0

    more |= {"metrics": {"place": place}, "callback": lines.append}
    agent = rlkit.train(name, "rlkit.envs.probes:Probe/Counting-v0", **COMMON | CASES[name] | more).agent
    updates = np.diff([0] + [line["updates"] for line in lines])  # lines come by the clock, each with its own means
    tags = sorted({tag for line in lines for tag in line if tag.endswith("norm")})
    norms = [np.average([line.get(tag, 0) for line in lines], weights=updates) for tag in tags]
    return np.concatenate([v.numpy() for v in agent.variables.values()], None), sorted(seen), norms

results = {}
for name in CASES:
    (two, seen, split), (one, _, alone) = train(name, devices="cpu:0,cpu:1"), train(name, xla=False)
    results[name] = {"gap": float(np.abs(two - one).max()), "seen": seen, "norms": [split, alone]}
try:
    train("dqn", devices=["cpu:0", "cpu:1"], batch_size=7)
except rlkit.Error as error:
    results["refusal"] = str(error)
print(json.dumps(results))
"""


def test_updates_on_two_devices_equal_those_on_one():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    results = json.loads(done.stdout)
    assert "multiple of 2" in results.pop("refusal")
    for name, result in results.items():
        assert result["gap"] < 1e-5, name
        assert result["seen"] == [[device, 8 if name == "a3c" else 4] for device in ("CPU:0", "CPU:1")], name
        assert result["norms"][0] == pytest.approx(result["norms"][1], rel=1e-4) and min(result["norms"][0]) > 0.05


@pytest.mark.parametrize(
    ("agent", "settings", "message"),
    [
        ("dqn", {"devices": ["cpu", "gpu:7"]}, "no device 'gpu:7'"),
        ("dqn", {"devices": ["cpu", "auto"]}, "one device twice"),
        ("dqn", {"devices": "cpu", "xla": True}, "neither device nor xla"),
        ("a3c", {"devices": "cpu", "workers": 2}, "workers compute the gradients"),
    ],
)
def test_mistakes(agent, settings, message):
    with pytest.raises(SettingError, match=message):
        rlkit.train(agent, "CartPole-v1", **settings)
