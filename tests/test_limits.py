"""What exceeds a limit of docs/reference.md is refused, under a cap on memory."""

import json
import os
import resource
import shutil
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import safetensors.numpy

import rlkit
from rlkit.config import fields
from rlkit.config.run_settings import RunSettings
from rlkit.errors import SettingError
from rlkit.policy import file as policy_file
from rlkit.system import limits
from rlkit.tools.bench.suite import read_suite
from rlkit.training.folder import RunFolder, to_toml

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "tests/samples"


@pytest.fixture(autouse=True)
def _capped_memory():
    before = resource.getrlimit(resource.RLIMIT_AS)
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**31, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


def refusal(cli, *words):
    outcome = cli(*words)
    assert outcome.code == 2 and len(outcome.err) < 1000, outcome.err
    return outcome.err


def test_the_reference_has_every_limit():
    script = ROOT / "docs/make_reference.py"
    assert [name for name in vars(limits) if name.startswith("MOST_") and name not in script.read_text()] == []


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


(circular := []).extend([circular, circular])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"steps": "1e18b"}, "at most 9,223,372,036,854,775,807"),
        ({"seed": 2**63}, "at most 9,223,372,036,854,775,807"),
        ({"seed": 10**5000}, "seed is enormous"),
        ({"info_keys": ["a"] * 10_001}, "10,000 items"),
        ({"env_kwargs": {"a": nested(500)}}, "32 deep"),
        ({"env_kwargs": {"a": circular}}, "32 deep"),
    ],
    ids=range(6),
)
def test_settings(values, message):
    with pytest.raises(SettingError, match=message) as raised:
        fields.build(RunSettings, values, "The run")
    assert len(str(raised.value)) < 400


@pytest.mark.parametrize(
    "text",
    ["a." * 400_000 + "a = 1", "'a' . " * 100_000 + "a = 1", f"[{'a.' * 400_000}a]", f"a = {nested(99)}"],
    ids=["key", "quoted key", "table", "lists"],
)
def test_a_deep_config(cli, text):
    Path("c.toml").write_text(text)
    assert "32 deep" in refusal(cli, "train", "dqn", "CartPole-v1", "--config", "c.toml")


def test_a_run_can_read_any_config_that_it_may_write():
    config = {"env_kwargs": {"maze": "x." * 2**20, "deep": nested(31)}}
    RunFolder(".").write_config(config)
    assert RunFolder(".").config() == config
    with pytest.raises(SettingError, match="8 MiB"):
        to_toml({"env_kwargs": {"maze": "x" * 2**23}})


def changed(**changes):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("name", "harm", "message"),
    [
        ("run.json", lambda path: os.truncate(path, 2**36), "64 MiB"),
        ("run.json", lambda path: path.write_text("[" * 10**6), "100 deep"),
        ("run.json", lambda path: path.unlink() or os.mkfifo(path), "not a regular file"),
        ("run.json", changed(objects=3), "damaged"),
        ("run.json", changed(agent=[]), "damaged"),
        ("run.json", changed(env={"id": 5}), "damaged"),
        ("config.toml", lambda path: os.truncate(path, 2**36), "8 MiB"),
        ("config.toml", lambda path: path.unlink() or os.mkfifo(path), "not a regular file"),
        ("checkpoints/step-100/manifest.json", lambda path: os.truncate(path, 2**36), "64 MiB"),
        ("checkpoints/step-100/manifest.json", lambda path: path.write_text("[" * 10**6), "damaged"),
        ("checkpoints/step-100/state.json", lambda path: os.truncate(path, 2**34), "64 MiB"),
        ("checkpoints/step-100/state.safetensors", lambda path: os.truncate(path, 2**36), "32 GiB"),
    ],
)
def test_the_files_of_a_run(cli, name, harm, message):
    harm(shutil.copytree(SAMPLES / "format-1/run", Path("run")) / name)
    try:
        assert message in refusal(cli, "resume", "run", "--steps", 200)
    finally:
        shutil.rmtree("run")


def leaves(tree):
    """The container and the key of each number."""
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        if isinstance(value, dict | list):
            yield from leaves(value)
        elif type(value) is int:
            yield tree, key


@pytest.mark.parametrize(
    "file", sorted(SAMPLES.glob("format-1-agents/*/last.safetensors")), ids=lambda file: file.parent.name
)
def test_a_policy_with_any_number_made_absurd_is_refused_or_acts(file):
    with safetensors.safe_open(file, "numpy") as opened:
        description = json.loads(opened.metadata()["rlkit"])
    arrays = safetensors.numpy.load_file(file)
    observation = np.zeros(description["observation_space"]["shape"], description["observation_space"]["dtype"])
    for tree, key in list(leaves(description)):
        for absurd in (10**9, 10**30, -(10**9)):
            kept, tree[key] = tree[key], absurd
            signed = description | {"checksum": policy_file._checksum(description, arrays)}
            safetensors.numpy.save_file(arrays, "crafted", {"rlkit": json.dumps(signed)})
            tree[key] = kept
            try:
                rlkit.load_policy("crafted").act(observation)
            except rlkit.Error as error:
                assert "checksum" not in str(error)


def suite(top, sizes):
    keys = ["batch_size", "n_step", "updates", "warmup", "update_every", "replay_size", "steps", "target_period"]
    grid = "".join(f"{key} = {list(range(1, size + 1))}\n" for key, size in zip(keys, sizes))
    Path("s.toml").write_text(f'{top}\n[rows.a]\nagent = "dqn"\nenv = "CartPole-v1"\n[rows.a.grid]\n{grid}')
    return "s.toml"


def test_suites(cli):
    assert len(read_suite(suite("", [10] * 4)).cases) == 10_000
    assert "10,000 cases" in refusal(cli, "bench", suite("", [100] * 8))
    assert "100,000 are allowed" in refusal(cli, "bench", suite(f"seeds = {list(range(10_000))}", [10] * 4))
    assert "100,000 are allowed" in refusal(cli, "bench", suite("", [10] * 4), "--seeds", *range(11))
    assert "at most 1,000,000" in refusal(cli, "bench", suite("episodes = 1e9", []))
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    "words",
    [
        "resume ~run1",
        "describe ~run1",
        "train dqn CartPole-v1 --init-from ~run1",
        "bench ~run1",
        "export ~run1 a.onnx",
        "plot ~run1 --out ~a.png",
    ],
)
def test_a_tilde_that_names_no_user_is_part_of_a_name(cli, words):
    assert "~run1" in refusal(cli, *words.split())
