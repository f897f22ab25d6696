"""What each release stored opens whole: a policy acts as it did, and a run resumes with optimizer and replay.

Beside each sample run is a file with what the rlkit that wrote it knew about it.
"""

import json
import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import rlkit
from rlkit.checkpoints import Checkpoints
from rlkit.errors import SettingError
from rlkit.experience.sampling import NStep, Windows, read_transitions

HERE = Path(__file__).parent
RUNS = sorted(file.relative_to(HERE).with_suffix("").as_posix() for file in HERE.glob("format-*/*.safetensors"))
RUNS.remove("format-1/policy")
FIXED_PIXEL_SCALE = {"format-1-images/pixels", "format-1-images/floats", "format-2/revision-1"}
# These do not go on to the weights that the earlier rlkit reached. Today, an image's mean is measured on more of each
# rollout, a truncation is valued with the statistics that acted, replay stores the recurrent state that acted,
# absent team members enter no statistics, and a categorical support holds bootstrapped values.
GO_ON_DIFFERENTLY = FIXED_PIXEL_SCALE | {"format-1-agents/a3c", "format-1-agents/ppo", "format-2/memory"}
GO_ON_DIFFERENTLY |= {"format-2/team", "format-2/sac"}


@pytest.fixture(autouse=True)
def _what_the_runs_name(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    shutil.copy(HERE / "format-2/data.npz", ".")


def known(name, prefix):
    arrays = safetensors.numpy.load_file(HERE / f"{name}.safetensors")
    return {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}


def assert_acts_as_it_did(policy, name):
    observation = known(name, "observation").get("")
    outputs = policy.outputs(policy.make_env().reset(seed=0)[0] if observation is None else observation)
    assert known(name, "outputs/")
    for key, expected in known(name, "outputs/").items():
        np.testing.assert_allclose(outputs.get("steady", outputs)[key], expected, atol=1e-5)


def assert_has_weights(agent, expected):
    """Not to the bit, since processors round differently."""
    assert agent.variables.keys() == expected.keys()
    for path, variable in agent.variables.items():
        np.testing.assert_allclose(variable.numpy(), expected[path], atol=2e-5, err_msg=path)


def assert_has_its_optimizers(agent, name):
    (checkpoint,) = (HERE / name / "checkpoints").iterdir()
    arrays = safetensors.numpy.load_file(checkpoint / "state.safetensors")
    stored = json.loads((checkpoint / "state.json").read_text())["agent"]
    for role, learner in agent.trainer.learners.items():
        state = learner.get_state()
        if isinstance(stored[role], dict):
            np.testing.assert_equal(state, {key: arrays[x["$array"]] for key, x in stored[role].items()})
        else:  # format 1 has no names, so the known moments below show that each array is in its place
            of_checkpoint = [arrays[x["$array"]] for x in stored[role]]
            assert sorted(x.tobytes() for x in state.values()) == sorted(x.tobytes() for x in of_checkpoint)
    moments = {key.partition("/adam/")[2]: x for key, x in agent.trainer.learner.get_state().items()}
    for kind in ("momentum", "velocity"):
        for path, expected in known(name, f"{kind}/").items():
            np.testing.assert_array_equal(moments[f"{kind}/{path}"], expected)


def transitions(buffer):
    """All transitions in a replay buffer, with their raw rewards."""
    windows, first = Windows(buffer, np.array(buffer.live), 0, 0), np.zeros((len(buffer), 1), int)
    rows, _ = read_transitions(windows, buffer.keys, first, NStep(1, 1.0, lambda rewards: rewards))
    return {key.replace("obs/", ""): x for key, x in rows.items() if key != "state"}


def assert_has_its_replay(buffer, name):
    if expected := known(name, "replay/"):
        np.testing.assert_equal(transitions(buffer), expected)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_opens_whole_and_goes_on(name, capsys):
    rlkit.trust(shutil.copytree(HERE / name, "run"))
    assert_acts_as_it_did(rlkit.load_policy("run", last=True), name)
    agent = rlkit.resume("run").agent
    assert_acts_as_it_did(agent.policy, name)
    assert_has_its_optimizers(agent, name)
    assert_has_its_replay(agent.replay, name)
    if name.endswith(("dqn", "pixels", "team")):
        rlkit.resume("run", steps=128)  # through a checkpoint of today's format
    agent = rlkit.resume("run", steps=160).agent
    assert not re.search("afresh|cannot be rebuilt|no replay", capsys.readouterr().err)
    assert Checkpoints(Path("run"), 1).newest(print).format == 3
    with safetensors.safe_open(HERE / f"{name}.safetensors", "numpy") as file:
        assert json.loads(file.metadata()["counts"]) == {"steps": agent.steps, "updates": agent.updates}
    if name not in GO_ON_DIFFERENTLY:
        assert_has_weights(agent, known(name, "resumed/"))
    if name in FIXED_PIXEL_SCALE:  # the scale of its pixels stays what its weights have learnt with
        before = rlkit.load_policy(HERE / name).model.statistics
        after = rlkit.load_policy("run").model.statistics
        np.testing.assert_equal(
            [after[f"image/{x}"] for x in ("scale", "limit")], [before["image/scale"], before["image/limit"]]
        )


@pytest.mark.parametrize("name", ["format-1-agents/td3", "format-2/sac", "format-2/memory", "format-2/dataset"])
def test_a_run_goes_on_with_parallel_objectives(name, capsys):
    config = shutil.copytree(HERE / name, "run") / Path("config.toml")
    text = config.read_text().replace("parallel_objectives = false\n", "").replace("eager = false", "eager = true")
    config.write_text("parallel_objectives = true\n" + text)
    rlkit.trust("run")
    state = rlkit.resume("run").agent.trainer.learner.get_state()
    moments = {key.partition("/adam/")[2]: x for key, x in state.items()}
    for path, expected in known(name, "velocity/").items():
        np.testing.assert_array_equal(moments[f"velocity/{path}"], expected)
    assert rlkit.resume("run", steps=128).agent.trainer.get_state()["waiting"]
    assert not re.search("afresh|no effect", capsys.readouterr().err)


@pytest.mark.parametrize("agent", ["dqn", "ddpg", "td3", "sac", "a3c", "ppo"])
def test_a_stored_config_given_to_a_new_run_reaches_the_recorded_weights(agent):
    run = HERE / ("format-1-agents" if agent == "sac" else "format-2") / agent  # the later SAC has atoms
    env = json.loads((run / "run.json").read_text())["env"]["id"]
    trained = rlkit.train(agent, env, config=run / "config.toml").agent
    assert_has_weights(trained, safetensors.numpy.load_file(run / "checkpoints/step-96/weights.safetensors"))


def test_an_earlier_run_has_no_signature_and_opens_as_data(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))  # other tests trust what this run names
    shutil.copytree(HERE / "format-1-images/pixels", "run")
    policy = rlkit.load_policy("run")
    for use in (policy.make_env, lambda: rlkit.resume("run")):
        with pytest.raises(rlkit.Error, match=r"sample_envs:Spot-v0.*rlkit trust"):
            use()


def test_a_config_of_format_1_keeps_how_it_handled_the_environment():
    run = rlkit.train("a3c", "CartPole-v1", config=HERE / "format-1-agents/a3c/config.toml", steps=1, eager=True)
    stored = tomllib.loads((run.path / "config.toml").read_text())
    assert [stored[key] for key in ("atari_start", "find_masks", "env_seeding")] == ["fire_first", False, "episode"]


def test_unnamed_optimizer_state_is_never_loaded_into_other_variables():
    config = shutil.copytree(HERE / "format-1-agents/td3", "run") / Path("config.toml")
    config.write_text(config.read_text().replace("freeze = []", 'freeze = ["critic/online/0"]'))
    with pytest.raises(SettingError, match=r"format 1.*freeze"):
        rlkit.resume("run", steps=128)


def test_a_policy_file_and_a_run_with_a_best_policy_of_format_1_open():
    expected = json.loads((HERE / "format-1/expected.json").read_text())
    shutil.copytree(HERE / "format-1/run", "run")
    agent = rlkit.resume("run").agent
    for policy in (rlkit.load_policy(HERE / "format-1/policy.safetensors"), rlkit.load_policy("run"), agent.policy):
        q = policy.outputs(np.array(expected["observation"], np.float32))["q"]
        np.testing.assert_allclose(q, expected["q"], atol=1e-5)
    assert agent.replay.rows(agent.replay.live)["action"].ravel().tolist() == expected["replay_actions"]
    agent = rlkit.resume("run", steps=150).agent
    assert (agent.steps, agent.updates, agent.replay.total) == (150, expected["updates"] + 5, 150)


def test_the_samples_are_small_and_name_no_folder():
    data = b"".join(path.read_bytes() for path in HERE.glob("format-*/**/*") if path.is_file())
    assert len(RUNS) == 31 and len(data) < 900_000
    assert not re.search(rb"""["' ]/\w+/\w+/""", data)
