"""Freezing, and starting from saved weights."""

import numpy as np
import pytest
import safetensors.numpy

import rlkit

NORMED = [{"name": "d", "kind": "dense", "units": 3}, {"name": "n", "kind": "batch_norm"}]
KERNEL, BIAS = np.arange(6.0).reshape(2, 3), np.array([7.0, 8, 9])


@pytest.mark.parametrize("name", ["dqn", "ddpg", "sac", "a3c", "ppo"])
@pytest.mark.parametrize("choice", [{"freeze": "**/torso"}, {"trainable": ["re:head|dense1|log"]}])
def test_frozen_variables_and_statistics_stay(bench, name, choice):
    agent = bench.make(name, layers=NORMED, weight_decay=0.1, **choice)
    outside = {path for path in rlkit.scope_vars(agent) if "torso" not in path}
    assert bench.moved(agent) == outside
    assert set(rlkit.scope_vars(agent, trainable_only=True)) == {path for path in outside if "target" not in path}


def test_freeze_wins_over_trainable(bench):
    agent = bench.make("a3c", trainable="value", freeze="**/bias")
    assert bench.moved(agent) == {"value/torso/dense1/kernel", "value/head/kernel"}


def test_a_frozen_actor_leaves_the_critic_and_its_target_learning(bench):
    agent = bench.make("ddpg", freeze="actor")
    assert bench.moved(agent) == set(rlkit.scope_vars(agent, "critic"))


def test_assigning_to_a_variable_changes_the_next_action(bench):
    agent, obs = bench.linear(), np.zeros(2, "f")
    bias = rlkit.scope_var(agent, "q/online/head/bias")
    for best in (1, 0):
        bias.assign(np.eye(2)[best])
        assert agent.act(obs, deterministic=True) == best


@pytest.mark.parametrize("file", ["w.npz", "w.safetensors"])
def test_named_arrays_are_loaded_reported_and_synced(bench, file):
    arrays = {"enc/kernel": KERNEL, "enc/bias": BIAS, "other/x": BIAS}
    np.savez(file, **arrays) if file.endswith("npz") else safetensors.numpy.save_file(arrays, file)
    agent = bench.make(init_from=file, init_rename="enc=q/online/torso/dense1", init_exclude="enc/bias")
    expected = bench.weights(bench.make()) | {f"q/{x}/torso/dense1/kernel": KERNEL for x in ("online", "target")}
    np.testing.assert_equal(bench.weights(agent), expected)
    np.testing.assert_equal(agent.policy.weights["q/online/torso/dense1/kernel"], KERNEL)
    assert agent.notices == [
        f"Loaded 1 variables from {file}: q/online/torso/dense1.",
        "Left in the file: enc, other.",
        "Left as initialised: q/online/torso/dense1, q/online/head.",
    ]


def test_a_runs_torso_and_normalisation_move_into_both_networks_of_another_agent(bench):
    common = {"hidden": [3], "normalize_obs": True, "progress": False, "eval_every": 0, "eager": True, "steps": 24}
    env = "rlkit.envs.probes:Probe/Counting-v0"
    source = rlkit.train("dqn", env, out="a", warmup=0, update_every=8, updates=1, replay_size=99, num_envs=1, **common)
    agent = bench.make(
        "a3c", init_from="a", init_include="**/torso", init_rename={"q/online/torso": "*/torso"}, normalize_obs=True
    )
    for path, weight in bench.weights(source.agent, "q/online/torso").items():
        for root in ("policy", "value"):
            np.testing.assert_equal(bench.weights(agent)[path.replace("q/online", root)], weight)
    for name, statistic in source.agent.normalizer.observations.statistics().items():
        np.testing.assert_allclose(agent.normalizer.observations.statistics()[name], statistic, rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, r"It offers a, b, nan, and the agent has q/online/torso/dense1"),
        ({"init_rename": "a=q/online/head"}, r"shape \(2, 3\), but q/online/head/kernel has \(3, 2\)"),
        ({"init_rename": "a=q/onlin"}, "nearest paths are q/online"),
        ({"init_rename": "c=q/online"}, "No variable is in the scope 'c'"),
        ({"init_include": "c"}, "No variable is in the scope 'c'"),
        ({"init_rename": ["a=**/dense1", "b=**/dense1"]}, "Both a/kernel and b/kernel"),
        ({"init_rename": "nan=**/dense1"}, "not finite"),
        ({"init_from": "missing"}, "does not exist"),
        ({"init_from": "cut.npz"}, "Cannot read weights"),
        ({"init_from": "pickled.npz"}, "Cannot read weights"),
        ({"init_from": None, "init_include": "a"}, "Give init_from"),
    ],
)
def test_what_cannot_be_loaded_is_explained(bench, settings, message, tmp_path):
    np.savez("w.npz", **{"a/kernel": KERNEL, "b/kernel": KERNEL, "nan/kernel": KERNEL * np.nan})
    np.savez("pickled.npz", x=np.array([{}]))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "w.npz").read_bytes()[:100])
    with pytest.raises(rlkit.Error, match=message):
        bench.make(**{"init_from": "w.npz"} | settings)
