"""Puts a CartPole policy in charge of a simulation that knows nothing of Gymnasium or TensorFlow.

rlkit train dqn CartPole-v1 --out runs/cartpole
python examples/embedded_policy.py runs/cartpole
"""

import sys

import numpy as np

import rlkit


def advance(state, force):
    """20 ms of a 1 m pole of 0.1 kg on a cart of 1 kg."""
    _, speed, angle, spin = state
    sin, cos = np.sin(angle), np.cos(angle)
    push = (force + 0.05 * spin**2 * sin) / 1.1
    turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
    return state + 0.02 * np.array([speed, push - 0.05 * turn * cos / 1.1, spin, turn])


if len(sys.argv) != 2:
    sys.exit(__doc__)
policy = rlkit.load_policy(sys.argv[1])
policy.reset()
state, steps = np.array([0, 0, 0.03, 0]), 0
print("First choices:", policy.top_k(state, 2))
while steps < 500 and abs(state[0]) < 2.4 and abs(state[2]) < 0.21:
    state, steps = advance(state, 10 if policy.act(state) == 1 else -10), steps + 1
print(f"Balanced for {steps} steps")
