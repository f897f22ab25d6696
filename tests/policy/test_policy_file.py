import json
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import safetensors.numpy
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import rlkit
from rlkit.agents import DQN
from rlkit.errors import FileError
from rlkit.system.backend import keras

BIAS = "actor/online/head/bias"


def far_from_zero():
    space = spaces.Box(990, 1010, (3,))
    return gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda obs: obs + 1000, space)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = {"hidden": [8], "normalize_obs": True, "warmup": 64, "updates": 1, "replay_size": 200, "eager": True}
    return rlkit.train("ddpg", far_from_zero, out=tmp_path_factory.mktemp("far"), steps=160, eval_every=0, **settings)


@pytest.fixture
def file(run):
    return Path(shutil.copy(run.path / "last.safetensors", "policy.safetensors"))


def rewrite(file, change):
    with safetensors.safe_open(file, "numpy") as opened:
        description = json.loads(opened.metadata()["rlkit"])
    arrays = {name: array.copy() for name, array in safetensors.numpy.load_file(file).items()}
    change(description, arrays)
    safetensors.numpy.save_file(arrays, file, {"rlkit": json.dumps(description)})


def test_normalised_observations_give_the_same_actions_in_a_new_process(run):
    batch = 1000 + np.random.default_rng(0).uniform(-1, 1, (8, 3))
    script = "import sys, rlkit; print(rlkit.load_policy(sys.argv[1]).act_batch({})[0].tolist())"
    printed = subprocess.check_output([sys.executable, "-c", script.format(batch.tolist()), run.path])
    expected = [run.agent.act(obs, deterministic=True) for obs in batch]
    np.testing.assert_allclose(json.loads(printed), expected, atol=1e-5)
    assert np.std(expected) > 0.01  # unnormalised, all would saturate at one bound
    assert safetensors.numpy.load_file(run.path / "last.safetensors")["normalization/vector/shift"].min() > 990


def test_a_folder_means_its_best_policy_unless_the_last_is_asked_for(run):
    run.policy.info = {"step": 2}
    run.policy.save("last.safetensors")
    assert rlkit.load_policy(".").info == {"step": 2}
    run.policy.info = {"step": 1}
    run.policy.save("best.safetensors")
    assert (rlkit.load_policy(".").info, rlkit.load_policy(".", last=True).info) == ({"step": 1}, {"step": 2})


def test_paths_without_a_policy_say_which_kind_they_are(run):
    assert rlkit.load_policy(run).info == rlkit.load_policy(run.path).info
    for path, message in ((".", "holds no run"), ("absent", "does not exist"), ("x" * 999, "xxx"), (run.agent, "path")):
        with pytest.raises(rlkit.Error, match=message):
            rlkit.load_policy(path)
    Path("run.json").write_text("{}")
    with pytest.raises(FileError, match="no such policy yet"):
        rlkit.load_policy(".")
    safetensors.numpy.save_file({"x": np.zeros(1)}, "other.safetensors")
    with pytest.raises(FileError, match="not a policy"):
        rlkit.load_policy("other.safetensors")


@given(fraction=st.floats(0, 0.9999))
def test_a_cut_file_is_refused(run, fraction):
    data = (run.path / "last.safetensors").read_bytes()
    Path("cut").write_bytes(data[: int(fraction * len(data))])
    with pytest.raises(FileError, match="cut short"):
        rlkit.load_policy("cut")


@given(fraction=st.floats(0, 0.9999), bit=st.integers(0, 7))
def test_a_flipped_bit_is_refused_or_changes_nothing(run, fraction, bit):
    data = bytearray((run.path / "last.safetensors").read_bytes())
    data[int(fraction * len(data))] ^= 1 << bit
    Path("flipped").write_bytes(data)
    try:
        policy = rlkit.load_policy("flipped")
    except FileError:
        return
    assert policy.act([1000] * 3) == run.policy.act([1000] * 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d, a: a.pop(BIAS), f"{BIAS} is missing"),
        (lambda d, a: a.pop("normalization/vector/shift"), "vector/shift is missing"),
        (lambda d, a: a.update({BIAS: np.zeros(2, np.float32)}), r"shape \(2,\), not \(1,\)"),
        (lambda d, a: a[BIAS].fill(7), "checksum"),
        (lambda d, a: d["action_space"].update(high=[3.0]), "checksum"),
        (lambda d, a: d.update(format=99, network=None), "format 99.*Upgrade rlkit"),
        (lambda d, a: d.pop("network"), "description is wrong"),
        (lambda d, a: d["network"]["layers"][0].update(kind="os.system"), "description is wrong"),
        (lambda d, a: d["network"].update(layers=d["network"]["layers"] * 501), "1000 layers"),
        (lambda d, a: d["network"]["layers"][0].update(units=10**12), "1,000,000,000"),
        (lambda d, a: d["action_space"].update(shape=[10**6, 10**6]), "100,000,000 values"),
        (lambda d, a: d["observation_space"].update(shape=[10**6, 10**6]), "100,000,000 values"),
        (lambda d, a: d["observation_space"].update(shape=[4]), "does not fit its spaces"),
        (lambda d, a: d["observation_space"].update(shape=[10**9] * 10**5), "32 axes"),
        (lambda d, a: d.update(info=json.loads("[" * 200 + "]" * 200)), "100 deep"),
        (lambda d, a: d.update(info="x" * 2**24), "16 MiB"),
    ],
)
def test_each_fault_is_named(file, change, message):
    rewrite(file, change)
    with pytest.raises(FileError, match=message):
        rlkit.load_policy(file)


def test_a_huge_file_is_refused_before_it_is_read(file, monkeypatch):
    with file.open("r+b") as opened:
        opened.truncate(4 * 2**30 + 1)  # sparse
    monkeypatch.delattr(safetensors, "safe_open")
    with pytest.raises(FileError, match="4 GiB"):
        rlkit.load_policy(file)
    file.unlink()


def test_loading_imports_nothing_that_the_file_names(monkeypatch):
    Path("named_in_file.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(Path.cwd())
    file = Path("policy.safetensors")
    torso = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    policy = DQN(spaces.Box(-1, 1, (2,)), spaces.Discrete(2), torso=torso).policy
    policy.model.spec.env.update(id="named_in_file:Env-v0", wrapping={"wrappers": ["named_in_file:Wrapper"]})
    policy.save(file)
    loaded = rlkit.load_policy(file)
    assert np.array_equal(loaded.outputs([1, 0])["q"], policy.outputs([1, 0])["q"])
    with pytest.raises(FileError, match="named_in_file:Env-v0"):
        loaded.make_env()
    rlkit.trust(file)
    with pytest.raises(SystemExit, match="imported"):
        rlkit.load_policy(file).make_env()

    dense = policy.model.spec.network.layers[0].model["config"]["layers"][-1]
    dense.update(module="named_in_file", class_name="Mine", registered_name="Mine")
    policy.save(file)
    with pytest.raises(FileError, match="Mine, which Keras does not know"):
        rlkit.load_policy(file)


def test_a_policy_saves_itself(run):
    policy, obs = run.agent.policy, [1000, 1001, 999]
    Path("mine.safetensors").write_text("older")
    policy.save("mine.safetensors")
    loaded = rlkit.load_policy("mine.safetensors")
    assert loaded.info == {"step": run.agent.steps} and np.array_equal(loaded.act(obs), policy.act(obs))
    for path in (".", "absent/mine.safetensors", None):
        with pytest.raises(rlkit.Error, match="a file"):
            policy.save(path)
    policy.info["score"] = np.float32(1)
    with pytest.raises(rlkit.Error, match="policy's info"):
        policy.save("mine.safetensors")
