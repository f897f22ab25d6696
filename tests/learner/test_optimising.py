"""The objective, the optimizers, clipping, the guard and precision."""

import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from pytest import approx

import rlkit

AGENTS = ("dqn", "ddpg", "a3c")
NORMED = [{"name": "d", "kind": "dense", "units": 3}, {"name": "n", "kind": "batch_norm", "momentum": 0.5}]


def spoil(batch, outputs):
    """Adds nothing, until a reward of 13 makes it NaN."""
    return outputs["q"][:, 0] * tf.where(batch.reward == 13, math.nan, 0.0)


@pytest.mark.parametrize(
    ("settings", "step", "clipped"),
    [
        ({}, [3, 6, 3], 0),
        ({"clip_norm": 8}, [3, 6, 3], 0),
        ({"clip_norm": 6**0.5}, [1, 2, 1], 1),
        ({"clip_value": 4}, [3, 4, 3], 1),
        ({"clip_value": 2, "clip_norm": 3**0.5}, [1, 1, 1], 1),
    ],
)
def test_clipping(bench, settings, step, clipped):
    agent = bench.linear(lr=1, **settings)
    metrics = bench.step(agent, reward=3)
    assert bench.head(agent) == approx(step)
    assert (metrics["gradients/norm"], metrics["gradients/clipped"]) == (approx(54**0.5), clipped)


@pytest.mark.parametrize("eager", [True, False])
def test_losses_and_penalties_are_logged_and_summed(bench, eager):
    agent = bench.linear(
        eager=eager,
        weight_decay=0.5,
        losses={"small": lambda batch, out: 0.25 * out["q"][:, 0]},
        metrics={"best": lambda batch, out: tf.reduce_max(out["q"], 1)},
    )
    rlkit.scope_var(agent, "q/online/head/kernel").assign([[2, 0], [0, 3]])
    rlkit.scope_var(agent, "q/online/head/bias").assign([2, 0])
    metrics = bench.step(agent, reward=1)  # Q is (4, 6), so the error is -3
    expected = {"td": 4.5, "small": 1, "losses": 5.5, "weight_decay": 3.25, "penalties": 3.25, "total": 8.75}
    assert {tag[5:]: x for tag, x in metrics.items() if tag.startswith("loss/")} == approx(expected)
    assert [metrics[f"train/{name}"] for name in ("best", "q", "td_error", "lr")] == approx([6, 4, 3, 0.1])
    assert bench.head(agent) == approx([2 - 0.1 * (3.25 + 1), -0.65, 2 - 0.325])
    assert bench.weights(agent)["q/online/head/kernel"][:, 1] == approx([0, 2.85])


@pytest.mark.parametrize("name", AGENTS)
def test_decay_goes_by_scope_and_leaves_out_the_frozen(bench, name):
    agent = bench.make(name, weight_decay={"**/kernel": 1.0, "**/head/kernel": 4.0}, freeze=["*/**/dense1/bias"])
    frozen = bench.make(name, weight_decay=4.0, freeze="**/torso")
    learning = rlkit.scope_vars(agent, "**/kernel", trainable_only=True)
    torso, head = (
        sum(np.square(v).sum() / 2 for path, v in learning.items() if part in path) for part in ("torso", "head")
    )
    for one, expected in ((agent, torso + 4 * head), (frozen, 4 * head)):
        assert sum(x for tag, x in bench.step(one).items() if tag.endswith("weight_decay")) == approx(expected, 1e-5)


def test_a_loss_goes_to_the_objective_that_it_names(bench):
    losses = {"actor/calm": lambda batch, out: tf.square(out["action"]), "low": lambda batch, out: out["q"]}
    metrics = bench.step(bench.make("ddpg", losses=losses))
    assert metrics["loss/actor/total"] == approx(metrics["loss/actor/policy"] + metrics["loss/actor/calm"])
    assert metrics["loss/critic/low"] == approx(metrics["train/q"])


@pytest.mark.parametrize(
    ("settings", "first", "second"),
    [
        ({"optimizer": "sgd", "optimizer_args": {}}, 0.1, 0.1 + 0.09 + 0.04),
        ({"optimizer": "adam", "optimizer_args": {}}, 0.1, 0.1 + 0.1 * (0.15 / 0.19) / (0.001359 / 0.001999) ** 0.5),
        ({"optimizer": "RMSprop", "optimizer_args": {}, "lr": 0.01}, 0.1, 0.1 + 0.006 / 0.0135**0.5),
        ({"lr": "piecewise:0=0.1,2=0.5"}, 0.1, 0.3),
        ({"lr": "linear:0.2,0,4"}, 0.15, 0.16),
        ({"lr": "exponential:0.4,0.25,2"}, 0.2, 0.18),
        ({"lr": "staircase:0.1,0.5,2"}, 0.1, 0.12),
        ({"switch_at": 2, "switch_optimizer": "adam"}, 0.1, 0.2),
        ({"switch_at": 2, "switch_optimizer": "adam", "eager": False}, 0.1, 0.2),
        ({"grad_scale": {"**/bias": 0.5}, "optimizer": "adam", "optimizer_args": {}, "eager": False}, 0.05, 0.09837),
    ],
)
def test_two_steps_of_each_optimizer_and_schedule(bench, settings, first, second):
    agent = bench.linear(replay_size=1, **settings)
    bench.step(agent)
    assert bench.head(agent)[2] == approx(first, 1e-3)
    bench.step(agent)
    assert bench.head(agent)[2] == approx(second, 1e-3)


def test_a_keras_optimizer_is_copied_and_keeps_its_own_schedule(bench):
    own = keras.optimizers.SGD(keras.optimizers.schedules.PiecewiseConstantDecay([0], [0.1, 0.5]))
    agent = bench.linear(optimizer=own, lr=7)
    bench.step(agent)
    assert "train/lr" not in bench.step(agent)
    assert bench.head(agent)[2] == approx(0.3)
    assert int(own.iterations) == 0


def test_the_entropy_weight_follows_its_schedule(bench):
    agent = bench.make("a3c", entropy="linear:1,0,4")
    weights = [-m["loss/entropy"] / m["train/entropy"] for m in (bench.step(agent) for _ in range(4))]
    assert weights == approx([0.75, 0.5, 0.25, 0])


def test_variables_without_a_gradient_are_skipped(bench):
    unused = {"name": "unused", "kind": "dense", "units": 2}
    layers = [unused, unused | {"name": "used", "inputs": ["vector"]}]
    agent = bench.make(layers=layers, optimizer="adamw", optimizer_args={"weight_decay": 0.5}, eager=False)
    moved = {path.split("/")[-2] for path in bench.moved(agent)}
    assert moved == {"used", "head", "dense1"}


@pytest.mark.parametrize("eager", [True, False])
def test_non_finite_gradients_are_skipped_and_a_run_of_them_stops_training(bench, eager):
    agent = bench.linear(losses={"spoil": spoil}, max_skipped=2, replay_size=1, optimizer_args={}, eager=eager)
    assert bench.step(agent, reward=13)["gradients/skipped"] == 1
    assert bench.head(agent) == [0, 0, 0]
    bench.step(agent)
    assert bench.step(agent, reward=13)["gradients/skipped"] == 2
    with pytest.raises(rlkit.Error, match=r"2 updates in a row.*q/online/head/kernel"):
        bench.step(agent, reward=13)
    assert bench.head(agent) == approx([0.1, 0.2, 0.1])


def test_the_guard_names_the_first_bad_variable(bench):
    agent = bench.make("a3c", losses={"root": lambda batch, out: out["value"] * math.inf}, max_skipped=1)
    with pytest.raises(rlkit.Error, match="value/torso/dense1/kernel"):
        bench.step(agent)


def test_an_overflow_does_not_spoil_batch_norm(bench):
    agent = bench.make(layers=NORMED, precision="float16", replay_size=1)
    assert bench.step(agent, obs=(1e6, 1e6))["gradients/skipped"] == 1
    assert all(np.isfinite(weight).all() for weight in bench.weights(agent).values())


def test_batch_norm_moves_once_an_update_and_never_in_acting(bench):
    agent = bench.make(layers=NORMED[1:], double=True)
    agent.act(np.array([5, 5], "f"), deterministic=True)
    bench.step(agent, obs=(2, 4))
    agent.act(np.array([5, 5], "f"), deterministic=True)
    assert bench.weights(agent)["q/online/torso/n/moving_mean"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("name", "more"), [("dqn", {"dueling": True, "hidden": (32, 32)}), ("a3c", {"memory": "gru", "memory_size": 3})]
)
@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_mixed_precision_takes_nearly_the_same_step(bench, name, more, precision):
    steps = []
    for agent in (bench.make(name, **more), bench.make(name, precision=precision, eager=name != "dqn", **more)):
        before = bench.weights(agent)
        bench.step(agent, reward=0.1)
        steps.append(np.concatenate([x - before[path] for path, x in bench.weights(agent).items()], None))
    assert steps[1].dtype == np.float32
    assert 0 < np.abs(steps[1] - steps[0]).max() < 0.05 * np.abs(steps[0]).max()


def test_a_dueling_head_stays_in_float32(bench):
    agent = bench.linear(dueling=True, precision="bfloat16")
    rlkit.scope_var(agent, "q/online/head/bias").assign([1001, 0, 0])
    assert bench.step(agent)["train/q"] == 1001


def test_the_loss_scale_halves_until_float16_holds_the_gradient(bench):
    agent = bench.make(precision="float16", lr=0)
    lines = [bench.step(agent, reward=100) for _ in range(12)]
    skipped = int(lines[-1]["gradients/skipped"])
    assert 0 < skipped < 11
    assert [line["gradients/loss_scale"] for line in lines] == [2 ** (15 - min(n, skipped)) for n in range(12)]


def test_the_loss_scale_doubles_after_a_run_of_good_updates(bench):
    agent = bench.make(precision="float16", lr=0, updates=2000, eager=False, hidden=())
    assert [bench.step(agent)["gradients/loss_scale"] for _ in range(2)] == [2**15, 2**16]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": "adma"}, "Did you mean adam"),
        ({"optimizer_args": {"momentun": 1}}, "Did you mean momentum"),
        ({"optimizer_args": {"momentum": 7}}, "refuses its arguments"),
        ({"optimizer": 3}, "name or a Keras optimizer"),
        ({"switch_at": 3}, "go together"),
        ({"weight_decay": {"q/onlin": 1}}, "nearest paths are q/online"),
        ({"grad_scale": {"torso": 1}}, "q/online/torso"),
        ({"freeze": "q"}, "nothing to learn"),
        ({"losses": [spoil]}, "dict of functions"),
        ({"losses": {"total": spoil}}, "'total' is taken"),
        ({"metrics": {"return": spoil}}, "'return' is taken"),
        ({"device": "gpu:7"}, "no device"),
        ({"layers": [{"name": "g", "kind": "gru", "units": 2}]}, "Set memory to gru"),
        ({"layers": [{"name": "vector", "kind": "flatten"}]}, "cannot be named"),
    ],
)
def test_mistakes_are_refused_when_the_agent_is_made(bench, settings, message):
    with pytest.raises(rlkit.Error, match=message):
        bench.make(**settings)


@pytest.mark.parametrize("settings", [{"losses": {"td": spoil}}, {"metrics": {"q": spoil}}])
def test_the_agents_own_names_cannot_be_replaced(bench, settings):
    with pytest.raises(rlkit.Error, match="is taken"):
        bench.step(bench.make(**settings))


def test_options_of_a_keras_optimizer_work_or_are_refused_by_name(bench):
    scaled = bench.linear(optimizer=keras.optimizers.SGD(0.1, loss_scale_factor=1000.0))
    bench.step(scaled)
    assert bench.head(scaled) == pytest.approx([0.1, 0.2, 0.1])
    (decaying := keras.optimizers.SGD(0.1, weight_decay=5.0)).exclude_from_weight_decay(var_names=["bias"])
    agent = bench.linear(optimizer=decaying, replay_size=1)
    bench.step(agent)
    bench.step(agent, reward=0.6)  # which is what it predicts, so only the decay acts
    assert bench.head(agent) == pytest.approx([0.05, 0.1, 0.1], abs=1e-6)
    averaged = bench.linear(
        replay_size=1,
        optimizer_args={"use_ema": True, "ema_momentum": 0.5, "ema_overwrite_frequency": 2, "momentum": 0.0},
    )
    bench.step(averaged)
    bench.step(averaged, reward=1.6)
    assert bench.head(averaged) == pytest.approx([0.15, 0.3, 0.15], abs=1e-6)
    (listed := keras.optimizers.AdamW()).exclude_from_weight_decay(var_list=[keras.Variable(0.0)])
    refused = {
        "use_ema": keras.optimizers.Adam(use_ema=True),
        "exclude_from_weight_decay": listed,
        "MultiOptimizer": "MultiOptimizer",
    }
    for name, optimizer in refused.items():
        with pytest.raises(rlkit.Error, match=name):
            bench.make(optimizer=optimizer)


@pytest.mark.parametrize("name", ["adadelta", "adafactor", "adagrad", "adamax", "ftrl", "lamb", "lion", "nadam"])
def test_every_optimizers_state_has_names_and_comes_back(bench, name):
    first, second = (bench.make(optimizer=name, optimizer_args={}) for _ in range(2))
    bench.play(first, 2)
    state = first.trainer.learner.get_state()
    assert len(state) == 1 + len(first.trainer.learner.steps[0].optimizers[0].optimizer.variables)
    assert second.trainer.learner.set_state(state) == []
    np.testing.assert_equal(second.trainer.learner.get_state(), state)
