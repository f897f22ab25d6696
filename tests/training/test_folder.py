"""A run keeps to its folder, whatever the folder holds and whatever happens around it."""

import copy
import io
import json
import os
import pickle
import shutil
import sys
import zlib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from threadpoolctl import threadpool_info, threadpool_limits

import rlkit
from rlkit.agents import DQN
from rlkit.errors import FileError, SpaceError
from rlkit.system import limits


@pytest.fixture
def train(small):
    return lambda env="CartPole-v1", **more: rlkit.train("dqn", env, **small | {"out": "run", "steps": 100} | more)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_links_are_refused_or_replaced_and_never_written_through(train):
    train(out="base", snapshot_every=100)
    Path("outside/folder").mkdir(parents=True)
    Path("outside/folder/step-1").write_text("mine")
    Path("outside/file").write_text("mine\n" * 10_000)
    before, events = contents("outside"), next(Path("base").glob("events.*")).name
    refused = dict.fromkeys(["metrics.jsonl", "episodes.jsonl", events, ".lock"], "file")
    refused |= dict.fromkeys(["checkpoints", "checkpoints/.partial", "snapshots", "embeddings"], "folder")
    for name, target in [*refused.items(), ("metrics.jsonl", "absent")]:
        link = shutil.copytree("base", Path("run")) / name
        if link.exists():
            link.rename("run/moved")
        link.symlink_to(Path("outside", target).absolute())
        with pytest.raises(FileError, match=f"run/{name} is a link"):
            rlkit.resume("run", steps=200)
        shutil.rmtree("run")
    shutil.copytree("base", "run")
    for name in (".config.toml.partial", ".last.safetensors.partial", "last.safetensors", "notes"):
        Path("run", name).unlink(missing_ok=True)
        Path("run", name).symlink_to("../outside/file")
    os.link("outside/file", "run/snapshots/.step-200.safetensors.partial")
    Path("link").symlink_to("run")
    assert rlkit.resume("link", steps=200).agent.steps == 200
    assert contents("outside") == before


def test_a_copy_made_of_hard_links_resumes_and_leaves_the_original_alone(train, lines):
    train(out="base", steps=200, checkpoint_every=100)
    before = contents("base")
    shutil.copytree("base", "run", copy_function=os.link)
    shutil.rmtree("run/checkpoints/step-200")
    rlkit.resume("run", steps=300)
    assert contents("base") == before and lines("run/metrics.jsonl")[-1]["step"] == 300


def test_a_manifest_may_name_only_a_checkpoints_own_files(train):
    train()
    file = Path("run/checkpoints/step-100/manifest.json")
    manifest = json.loads(file.read_text())
    (chunk,) = manifest["chunks"]
    (file.parent / chunk["file"]).rename("outside")
    checksums = {"../../../outside" if name == chunk["file"] else name: x for name, x in manifest["checksums"].items()}
    body = {"checksums": checksums, "chunks": [chunk | {"file": "../../../outside", "full": True}]}
    file.write_text(json.dumps(manifest | body | {"checksum": zlib.crc32(json.dumps(body).encode())}))
    with pytest.raises(FileError, match=r"damaged.*manifest\.json"):
        rlkit.resume("run", steps=200)


@pytest.mark.parametrize("out", ["run", None])
def test_an_environment_that_changes_directory_does_not_move_the_run(out, train):
    (elsewhere := Path("elsewhere").absolute()).mkdir()
    home = Path.cwd()

    def make():
        os.chdir(elsewhere)
        return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: os.chdir(elsewhere) or reward)

    run = train(make, out=out, snapshot_every=100)
    assert (run.path / "checkpoints/step-100").is_dir() and run.policy.info["step"] == 100
    path = run.path.absolute().relative_to(home)
    os.chdir(home)
    assert rlkit.resume(path, env=make, steps=200).policy.info["step"] == 200
    assert not list(elsewhere.iterdir())


def test_a_tilde_that_names_no_user_names_a_folder(train):
    assert train(out="~run1").path == Path("~run1") and rlkit.load_policy("~run1")


def test_a_run_is_saved_though_standard_error_is_closed(train, monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    sys.stderr.close()
    assert train().policy.info["step"] == 100


def test_a_callback_has_the_hosts_blas_threads(train):
    seen = []
    with threadpool_limits(2, "blas"):
        train(callback=lambda _: seen.extend(x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"))
    assert set(seen) == {2}


def test_a_run_pickles_as_its_path(train, monkeypatch):
    run = train()
    data = pickle.dumps(run)
    monkeypatch.chdir("run")
    loaded = pickle.loads(data)
    assert (loaded.path, loaded.policy.info["step"]) == (Path("run"), 100) and "run" in repr(loaded)
    assert copy.copy(run).agent is run.agent
    with pytest.raises(AttributeError, match=r"rlkit\.resume"):
        _ = loaded.agent


def test_a_run_serves_as_its_path_from_any_directory(train, monkeypatch):
    run, folder = train(), Path("run").absolute()
    monkeypatch.chdir("run")
    assert os.fspath(run) == str(folder) and Path(run, "run.json").is_file()
    assert rlkit.load_policy(run).info["step"] == 100


def test_a_run_records_where_each_setting_came_from(train, monkeypatch):
    tuned = {"envs": ["CartPole-v1"], "gamma": 0.5, "lr": 0.5, "seed": 1}
    monkeypatch.setattr("rlkit.config.recipes.recipes", lambda agent: {"pole": tuned})
    monkeypatch.setattr(DQN, "defaults", classmethod(lambda *_: {"n_step": 2, "gamma": 0.25}))
    Path("mine.toml").write_text("lr = 0.25\nseed = 2")
    train(recipe="auto", config="mine.toml", seed=3)
    origins = json.loads(Path("run/run.json").read_text())["origins"]
    expected = {"n_step": "agent's defaults", "gamma": "recipe pole", "lr": "config file", "seed": "flags or keywords"}
    assert {key: origins[key] for key in expected} == expected
    assert "keep_checkpoints" not in origins


def test_a_running_tensorboard_shows_no_step_twice(train):
    train(steps=300, checkpoint_every=100, histogram_every=100)
    board = EventAccumulator("run")
    before = [event.step for event in board.Reload().Tensors("train/epsilon")]
    shutil.rmtree("run/checkpoints/step-300")
    rlkit.resume("run")
    assert [event.step for event in board.Reload().Tensors("train/epsilon")] == before == [100, 200, 300]


class Observing(gym.Env):
    action_space = gym.spaces.Discrete(2)

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        pytest.fail("It took a step.")


BOUNDS = np.arange(1, 50_001, dtype=np.float32)


@pytest.mark.parametrize(
    ("space", "hidden", "message"),
    [
        (gym.spaces.Box(-BOUNDS, BOUNDS), [1], "too large"),
        (gym.spaces.Dict({(0, 1): gym.spaces.Discrete(2)}), [1], "a key of its spaces would change"),
        (gym.spaces.Dict({b"a": gym.spaces.Discrete(2)}), [1], "bytes"),
        (gym.spaces.Discrete(2), [1] * 5, "5 layers"),
    ],
    ids=["bounds", "tuple key", "bytes key", "layers"],
)
def test_a_policy_that_could_not_be_loaded_is_refused_before_the_first_step(space, hidden, message, train, monkeypatch):
    monkeypatch.setattr(limits, "MOST_HEADER_BYTES", 2**19)
    monkeypatch.setattr(limits, "MOST_LAYERS", 5)
    with pytest.raises(SpaceError, match=f"could not be saved and loaded.*{message}"):
        train(lambda: Observing(space), hidden=hidden)
    assert not Path("run").exists()
