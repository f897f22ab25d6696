"""DQN's categorical head, Munchausen targets, torsos, schedules and resets."""

import math

import numpy as np
import pytest
from gymnasium import spaces
from pytest import approx

import rlkit
from rlkit.envs.probes import Constant
from rlkit.errors import ScopeError, SettingError
from rlkit.parts import tf


def test_the_categorical_loss(lab):
    """Atoms at -5, 0 and 5. The first reward is scaled to 5, so the targets are at 2.5, 5 and (clipped) 5."""
    agent = lab.make("dqn", atoms=3, eager=True)
    online, target = [[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]], [[0.1, 0.1, 0.8], [0.4, 0.4, 0.2]]
    lab.assign(agent, "q/online", np.zeros(6), np.log(online))
    lab.assign(agent, "q/target", np.zeros(6), np.log(target))
    outputs = agent.policy.outputs([1])
    assert outputs["q"] == approx([-1.25, 3.5]) and outputs["atom_logits"].shape == (2, 3)
    agent.observe([1], 0, 7, [1], False, False)
    metrics = agent.update()  # the online network picks the second action, and the target network values it
    assert metrics["loss/td"] == approx(-(0.2 * math.log(0.25) + 0.8 * math.log(0.25)))
    assert metrics["train/td_error"] == approx(5 + 0.5 * -1 + 1.25) and metrics["train/end_mass"] == approx(0.8)
    step = 0.1 * (np.array([0, 0.2, 0.8]) - online[0])
    assert lab.flat(agent, "q/online/head/kernel") == approx([*step, 0, 0, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("mask", "next_mask", "bonus", "next_value"),
    [
        (None, None, 0.9 * 0.5 * math.log(0.25), 0.5 * math.log(4)),
        ([1, 0], None, 0, 0.5 * math.log(4)),
        (None, [1, 0], 0.9 * 0.5 * math.log(0.25), 0),
    ],
)
def test_munchausen_targets(lab, mask, next_mask, bonus, next_value):
    """The target network's policy is (¼, ¾), and its soft value τ log Σ exp(q / τ) is τ log 4."""
    agent = lab.make("dqn", munchausen=0.9, munchausen_temperature=0.5, eager=True)
    lab.assign(agent, "q/online", [0, 0], [-2, 5])
    lab.assign(agent, "q/target", [0, 0], [0, 0.5 * math.log(3)])
    agent.act(obs := [1], mask)
    agent.observe(obs, 0, 1, [1], False, False, next_mask)
    assert agent.update()["train/td_error"] == approx(1 + bonus + 0.5 * next_value + 2)


def test_the_munchausen_bonus_is_clipped():
    q = np.float32([[0, 10]])
    assert rlkit.parts.losses.munchausen(q, np.array([0]), q, 0.9, 0.03)[0].numpy() == approx([-0.9])


def test_schedules_and_weights_start_again_at_each_reset(lab):
    seen = {"discount": lambda batch, _: batch.discount.numpy().min()}
    schedules = {"gamma_schedule": "linear:0.5,0.9,4", "n_step_schedule": "linear:3,1,4"}
    settings = {"reset_every": 8, "lr": 0, "batch_size": 200, "metrics": seen, "eager": True}
    agent, discounts, weights = lab.make("dqn", **schedules, **settings), [], []
    for _ in range(17):
        agent.observe([1], 0, 1, [1], False, False)
        discounts.append(agent.update()["train/discount"])
        weights.append(tuple(lab.flat(agent, "q/online")))
    assert discounts[7:15] == approx([0.5**3, 0.6**2, 0.7**2, 0.8**2, 0.9, 0.9, 0.9, 0.9])
    assert [step for step in range(2, 18) if weights[step - 1] != weights[step - 2]] == [8, 16]


def test_by_default_a_reset_keeps_half_of_each_convolution():
    pixels = spaces.Box(0, 255, (1, 12, 12), np.uint8)
    settings = {"cnn": "impala", "norm": "layer", "reset_every": 2, "warmup": 1, "update_every": 1, "updates": 1}
    agent = rlkit.agents.DQN(pixels, spaces.Discrete(2), lr=0, batch_size=2, eager=True, **settings)
    for variable in rlkit.scope_vars(agent, "q/online").values():
        variable.assign(np.full(variable.shape, 0.25, "f"))
    for _ in range(2):
        agent.observe(pixels.low, 0, 1, pixels.high, False, False)
    agent.update()
    kept = {path: variable.numpy().mean() for path, variable in rlkit.scope_vars(agent, "**/bias").items()}
    assert kept == {path: 0.125 if "conv" in path else 0 for path in kept}
    assert "q/target/torso/block3/conv2/bias" in kept and "q/online/torso/norm1/gamma" in agent.variables


def test_a_resumed_run_resets_when_an_unbroken_one_does(lab):
    settings = {"reset_every": 24, "reset_keep": {"q/online/head": 0.5}, "eager": True, "update_every": 8}
    whole = lab.train("dqn", "Cue", steps=64, **settings)
    lab.train("dqn", "Cue", steps=40, out="part", **settings)
    assert lab.flat(rlkit.resume("part", steps=64).agent).tobytes() == lab.flat(whole.agent).tobytes()


def test_mistakes(lab):
    with pytest.raises(SettingError, match="atoms and quantiles"):
        lab.make("dqn", Constant(), atoms=3, quantiles=3)
    with pytest.raises(ScopeError, match="q/online/head"):
        lab.make("dqn", reset_every=5, reset_keep={"q/online/haed": 0})


@pytest.mark.parametrize(("steps", "resets", "gamma"), [(8, 1, 0.5), (9, 1, 0.5), (10, 2, 0.25)])
def test_no_reset_comes_too_late_to_recover_from(lab, steps, resets, gamma):
    watch = {"gamma": lambda batch, _: tf.reduce_max(batch.discount)}
    agent = lab.make("dqn", steps=steps, reset_every=4, gamma_schedule="linear:0.25,0.5,4", metrics=watch, eager=True)
    for _ in range(8):
        agent.observe([1], 0, 1, [1], False, False)
        metrics = agent.update()
    assert (agent.trainer.periodic_resets, metrics["train/gamma"]) == (resets, gamma)
