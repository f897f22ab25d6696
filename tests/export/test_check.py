"""An export that does not act as the policy does never appears, and a right one is never refused."""

import copy
import importlib.util
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.agents import DQN, PPO
from rlkit.export import converters, formats
from rlkit.export.c.source import to_c
from rlkit.export.check import Exported, Mismatch, check_export
from rlkit.export.samples import as_batch
from rlkit.system.backend import keras, tf

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")


def stand_in(policy):
    """Returns an export that is `policy` itself."""

    def run(inputs):
        actions, state = policy.act_batch(as_batch(policy.model, inputs), inputs.get("state"), mask=inputs.get("mask"))
        named = {f"action_{key}": x for key, x in actions.items()} if isinstance(actions, dict) else {"action": actions}
        return named | {"next_state": state}

    return Exported(run)


@needs_compiler
@pytest.mark.parametrize(
    ("name", "right", "wrong", "message"),
    [
        ("mlp", "mask && mask[i] &&", "0 &&", "chooses another action"),
        ("mlp", "y[unit] = bias[unit]", "y[unit] = -bias[unit]", "chooses another action"),
        ("sac", "x * above / below", "x * above / below * 0.999f", "its action differs"),
        ("gru", "state[i] = gru_out[i]", "state[i] = 0", "its recurrent state differs"),
        ("gru", "float work", "floot work", "does not compile"),
    ],
)
def test_wrong_c_is_not_written(case, monkeypatch, name, right, wrong, message):
    written = to_c(case(name).policy.model, "policy")
    monkeypatch.setattr(formats, "to_c", lambda *_: written._replace(source=written.source.replace(right, wrong)))
    with pytest.raises(rlkit.Error, match=rf"policy\.c was not written, since .*{message}"):
        rlkit.export_policy(case(name).policy, "policy.c")
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("format", converters.WRITERS)
def test_a_wrong_conversion_is_not_written(case, monkeypatch, format):
    other, convert = copy.deepcopy(case("sac").policy), converters.convert
    other.model.parameters *= 1.01
    monkeypatch.setattr(converters, "convert", lambda _, *rest: convert(other, *rest))
    with pytest.raises(rlkit.Error, match="its action differs"):
        rlkit.export_policy(case("sac").policy, "model", format)
    assert list(Path().iterdir()) == []


def test_a_near_tie_may_go_either_way_and_takes_the_continuous_parts_with_it():
    acted = spaces.Dict(force=spaces.Box(-9, 9, (2,)), tool=spaces.Discrete(2))
    policy = PPO(spaces.Box(-1, 1, (3,)), acted, hidden=[4]).policy
    for weight in policy.weights.values():
        weight[...] = np.random.default_rng(0).normal(0, 0.3, weight.shape)
    logits = policy.model.network.outputs["logits"]
    policy.weights[f"{logits}/kernel"][...], policy.weights[f"{logits}/bias"][...] = 0, 500
    other = copy.deepcopy(policy)
    other.weights[f"{logits}/bias"][1] += 1e-4
    assert policy.act(np.zeros(3))["tool"] != other.act(np.zeros(3))["tool"]
    check_export(policy.model, stand_in(other), masked=True)
    policy.weights[f"{logits}/bias"][0] += 0.05
    with pytest.raises(Mismatch, match="chooses another action"):
        check_export(policy.model, stand_in(other), masked=True)


@pytest.mark.parametrize(("script", "reason"), [(None, "has no C compiler"), ("exit 1", "even an empty program")])
def test_without_a_compiler_c_is_written_and_the_user_is_told(case, cli, monkeypatch, tmp_path, script, reason):
    case("mlp").policy.save("policy.safetensors")
    if script:
        Path("cc").write_text(f"#!/bin/sh\n{script}\n")
        Path("cc").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    code, out, err = cli("export", "policy.safetensors", "policy.c")
    assert (code, out) == (0, "policy.c\n") and "could not be checked" in err and reason in err
    assert Path("policy.c").read_text() == to_c(case("mlp").policy.model, "policy").source


@pytest.mark.parametrize(("package", "file"), [("onnxruntime", "model.onnx"), ("tflite_micro", "model.tflite")])
def test_without_a_runtime_the_file_is_written_and_the_user_is_told(case, monkeypatch, package, file):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.warns(UserWarning, match="could not be checked .* is not installed"):
        assert rlkit.export_policy(case("mlp").policy, file).exists()


@pytest.mark.skipif(not importlib.util.find_spec("tflite_micro"), reason="tflite-micro is not installed")
def test_what_micro_cannot_run_is_refused_with_the_remedy():
    @keras.saving.register_keras_serializable("export_tests")
    class Power(keras.Layer):
        def call(self, x):
            return tf.pow(x, x)

    policy = DQN(spaces.Box(1, 2, (2,)), spaces.Discrete(2), torso=Power(), normalize_obs=False).policy
    with pytest.raises(rlkit.Error, match=r"cannot run it.* give the format litert"):
        rlkit.export_policy(policy, "model.tflite")
    assert list(Path().iterdir()) == []


def test_a_diverged_policy_is_refused(case):
    policy = copy.deepcopy(case("mlp").policy)
    policy.model.parameters[3] = np.nan
    with pytest.raises(rlkit.Error, match="not finite"):
        rlkit.export_policy(policy, "policy.c")
