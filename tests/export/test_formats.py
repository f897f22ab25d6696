import copy
import importlib.util
import logging
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.agents import DQN
from rlkit.export.converters import WRITERS
from rlkit.export.runtimes import RUNTIMES, open_litert, open_onnx
from rlkit.system.backend import keras, tf

needs_micro = pytest.mark.skipif(not importlib.util.find_spec("tflite_micro"), reason="tflite-micro is not installed")


@pytest.mark.parametrize("name", ["mlp", "conv", "gru", "dict", "torso", "quantiles", "sac", "ppo"])
@pytest.mark.parametrize("format", ["onnx", "litert", "saved-model", pytest.param("litert-micro", marks=needs_micro)])
def test_the_runtime_matches_numpy(case, name, format):
    path = rlkit.export_policy(case(name).policy, "new/model", format, mask=bool(case(name).mask_size))
    assert list(Path("new").iterdir()) == [path]
    case(name).check(RUNTIMES[format](path), np.int32 if format == "litert-micro" else np.int64)


@needs_micro
def test_the_command_goes_by_the_suffix_and_takes_the_best_or_the_last(case, cli, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    best, last = case("mlp").policy, copy.deepcopy(case("mlp").policy)
    last.weights["q/online/head/bias"][0] += 5
    Path("run").mkdir()
    best.save("run/best.safetensors")
    last.save("run/last.safetensors")
    assert cli("export", "run", "last.ONNX", "--last")[:2] == (0, "last.ONNX\n")
    done = subprocess.run([sys.executable, "-m", "rlkit", "export", "run", "best.tflite"], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"best.tflite\n", b"")
    obs = np.float32([1001, 999, 1002])
    for policy, run in ((best, open_litert(Path("best.tflite"))), (last, open_onnx("last.ONNX"))):
        np.testing.assert_allclose(run({"observation": obs[None]})["q"][0], policy.outputs(obs)["q"], atol=1e-4)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["taken.onnx"], "never overwritten"),
        ([".", "--format", "Saved_Model"], "never overwritten"),
        (["model"], "does not show a format"),
        (["model", "--format", "onx"], "Did you mean onnx"),
        (["model.onnx", "--format", "litert"], "says onnx"),
        (["model.onnx", "--mask"], "take no mask"),
        (["taken.onnx/model.onnx"], "Cannot write"),
    ],
)
def test_mistakes_are_refused_and_write_nothing(case, cli, words, message):
    case("gru").policy.save("policy.safetensors")
    Path("taken.onnx").write_text("mine")
    outcome = cli("export", "policy.safetensors", *words)
    assert outcome.code == 2 and message in outcome.err
    assert sorted(path.name for path in Path().iterdir()) == ["policy.safetensors", "taken.onnx"]
    assert Path("taken.onnx").read_text() == "mine"


def test_a_missing_extra_is_named(case, monkeypatch):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(rlkit.Error, match="pip install 'tf2onnx'"):
        rlkit.export_policy(case("mlp").policy, "model.onnx")


@pytest.mark.parametrize("file", ["model.onnx", "model.tflite"])
def test_an_operation_that_the_format_lacks_is_named(file):
    @keras.saving.register_keras_serializable("export_tests")
    class Special(keras.Layer):
        def call(self, x):
            return tf.math.digamma(x)

    policy = DQN(spaces.Box(1, 2, (2,)), spaces.Discrete(2), torso=Special()).policy
    with pytest.raises(rlkit.Error, match="lacks the operation Digamma"):
        rlkit.export_policy(policy, file)
    assert list(Path().iterdir()) == []


def test_a_host_program_keeps_its_streams_and_its_logging_during_an_export(case, monkeypatch, capfd, caplog):
    def write(module, path):
        os.write(2, b"to stderr")
        print("to stdout")
        logging.getLogger("host").warning("to the log")
        convert(module, path)

    convert = WRITERS["litert"]
    monkeypatch.setitem(WRITERS, "litert", write)
    rlkit.export_policy(case("mlp").policy, "model.litert")
    out, err = capfd.readouterr()
    assert "to stdout" in out and "to stderr" in err and "to the log" in caplog.text
