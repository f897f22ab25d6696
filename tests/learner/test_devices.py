"""Updates that XLA could not run as they are. Two logical CPUs need a process where TensorFlow has not yet run."""

import subprocess
import sys

import numpy as np
from gymnasium import spaces

from rlkit.system import internals
from rlkit.system.backend import tf

SCRIPT = """
import numpy as np
from gymnasium.spaces import Box
from rlkit.agents import DDPG
from rlkit.system.backend import find_devices, tf

find_devices(["cpu:0", "cpu:1"])
with tf.device("CPU:1"):
    teacher = tf.Variable(2.0, trainable=False)
losses = {"distil": lambda batch, outputs: teacher * batch.reward}

def updates(**settings):
    space, x = Box(-1, 1, (1,)), np.zeros(1, "f")
    agent = DDPG(space, space, hidden=(), warmup=0, update_every=1, updates=1, batch_size=2, n_step=1, **settings)
    agent.observe(x, x, 1.0, x, True, False)
    agent.update()
    return agent.updates

with tf.device("CPU:1"):
    print(updates())
print(updates(losses=losses), updates(losses=losses, parallel_objectives=True))
"""


def test_an_update_runs_in_the_callers_device_scope_and_may_read_another_device():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.stdout.split() == ["1", "1", "1"], done.stderr[-4000:]


def test_max_pooling_learns_under_op_determinism(bench):
    layers = [{"kind": "conv", "name": "c", "filters": 1, "kernel": 1, "stride": 1}]
    layers.append({"kind": "max_pool", "name": "p", "size": 2, "stride": 2})
    agent = bench.make(space=spaces.Box(0, 255, (16, 16, 1), np.uint8), layers=layers, eager=False, xla=True, updates=2)
    image = np.full((16, 16, 1), 200, np.uint8)
    before = bench.weights(agent, "q/online")
    assert not internals.op_determinism_is_enabled()
    tf.config.experimental.enable_op_determinism()
    try:
        assert internals.op_determinism_is_enabled()
        agent.observe(image, 0, 1.0, image, True, False)
        agent.update()
    finally:
        sys.modules["tensorflow.python.framework.config"].disable_op_determinism()
    assert any((after != before[path]).any() for path, after in bench.weights(agent, "q/online").items())
