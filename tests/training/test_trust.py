"""What a run or a policy file names is run only for the user who made it or trusts it."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

import rlkit
from rlkit.envs.trust import code_named
from rlkit.errors import FileError
from rlkit.system import signatures
from rlkit.tools.jobs import cluster
from rlkit.tools.jobs.job import Job, Needs
from rlkit.training import api
from rlkit.training.folder import RunFolder

MODULE = """
import gymnasium as gym
from rlkit.envs.probes import Constant
open("imported", "w").close()
class Same(gym.Wrapper): pass
"""


class Resolving(Exception):
    """A resume has got past the check."""


@pytest.fixture
def become(monkeypatch, tmp_path):
    """Switches to a user, in a process that has not imported `theirs`."""

    def switch(user):
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / user))
        sys.modules.pop("theirs", None)
        Path("imported").unlink(missing_ok=True)

    Path("theirs.py").write_text(MODULE)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    switch("author")
    yield switch
    sys.modules.pop("theirs", None)


@pytest.fixture
def train(become, small):
    return lambda env, **settings: rlkit.train("dqn", env, out="run", **small | {"steps": 4} | settings)


@pytest.fixture
def resumes(monkeypatch):
    """Says whether a resume gets past the check, and stops it there, before it reaches anything."""

    def stop(*_):
        raise Resolving

    def attempt(path, **named):
        with monkeypatch.context() as patch, pytest.raises((Resolving, FileError)) as raised:
            patch.setattr(api, "resolve_stored", stop)
            rlkit.resume(path, **named)
        assert raised.type is Resolving or "rlkit trust" in str(raised.value)
        return raised.type is Resolving

    return attempt


def edit(run, key, value):
    config = Path(run, "config.toml")
    lines = config.read_text().splitlines()
    assert any(line.startswith(f"{key} = ") for line in lines)
    config.write_text("\n".join(f"{key} = {value}" if line.startswith(f"{key} = ") else line for line in lines))


def test_a_foreign_policy_imports_nothing_until_it_is_trusted(train, become, cli):
    train("theirs:Constant", wrappers=["theirs:Same"])
    shutil.copy("run/last.safetensors", "download.safetensors")
    assert cli("eval", "download.safetensors").code == 0
    become("reader")
    rlkit.load_policy("download.safetensors").save("again.safetensors")  # which does not make it the reader's own
    for words in (["eval"], ["eval", "--env", "Probe/Constant-v0"], ["record", "data.npz"]):
        outcome = cli(words[0], "again.safetensors", *words[1:])
        assert outcome.code == 2 and "the wrapper theirs:Same" in outcome.err and "rlkit trust" in outcome.err
    with pytest.raises(FileError, match="the environment theirs:Constant"):
        rlkit.load_policy("run").make_env()
    with pytest.raises(FileError, match="the wrapper theirs:Same"):
        rlkit.train("dqn", "Probe/Constant-v0", config="run/config.toml")
    assert cli("resume", "run").code == 2 and not Path("imported").exists()
    assert cli("trust", "download.safetensors").code == cli("eval", "download.safetensors").code == 0
    assert Path("imported").exists()


def test_an_environment_that_is_named_again_runs(train, become, resumes):
    train("theirs:Constant")
    become("reader")
    assert rlkit.evaluate(rlkit.load_policy("run"), "theirs:Constant", episodes=1).returns
    assert not resumes("run")
    rlkit.resume("run", env="theirs:Constant", steps=200)
    assert resumes("run") and rlkit.evaluate(rlkit.load_policy("run"), episodes=1).returns


def test_edits_are_the_users_own_only_in_the_folder_that_they_made_or_trusted(train, become, resumes):
    train("Probe/Constant-v0")
    edits = {"ray": '"127.0.0.1:1"', "tracker": '"mlflow"', "dataset": '"data.npz"', "eval_env": '"theirs:Constant"'}
    edits |= {"wrappers": '"theirs:Same"', "train_wrappers": '["theirs:Same"]'}
    for key, value in edits.items():
        edit(shutil.copytree("run", key), key, value)
        assert not resumes(key), key
    assert resumes("ray", ray="none")
    rlkit.trust("tracker")
    assert resumes("tracker") and resumes(shutil.copytree("tracker", "copy"))
    RunFolder("copy").record(trackers={"mlflow": {"id": "1", "uri": "http://127.0.0.1:1"}})
    assert not resumes("copy")
    edit(shutil.copytree("run", "tuned"), "init_from", '"elsewhere"')
    assert resumes("tuned")  # its checkpoint replaces those weights
    with pytest.raises(FileError, match="the weights elsewhere"):
        rlkit.train("dqn", "Probe/Constant-v0", config="tuned/config.toml")
    os.rename("run", "moved")
    for key, value in edits.items():
        edit("moved", key, value)
    assert resumes("moved")
    become("reader")
    assert not resumes("moved") and resumes("tuned")


def test_a_run_that_comes_back_from_a_ray_task_is_the_users_own(train, become, resumes):
    train("Probe/Constant-v0", eval_env="theirs:Constant", eval_every=100)
    become("driver")
    with pytest.raises(FileError, match="the environment theirs:Constant"):
        rlkit.evaluate(rlkit.load_policy("run"))
    job = Job("job", "dqn", "theirs:Constant", {}, 1, 1, Path("suite/seed-1"), Needs(1, False))
    cluster._save_result(job, cluster._Result({}, b"", cluster._zip_run(Path("run"))))
    assert resumes(job.path) and rlkit.evaluate(rlkit.load_policy(job.path), episodes=1).returns


def test_a_home_that_cannot_be_written_stops_nothing(train, become, resumes, monkeypatch):
    Path("author").touch()  # no folder can be made in it, even by root
    assert rlkit.evaluate(train("theirs:Constant").policy, episodes=1).returns and resumes("run")
    (fallback,) = Path().glob("rlkit-trust-*")
    fallback.chmod(0o777)  # anyone could have signed here
    assert not resumes("run") and not signatures.sign("anything")
    assert rlkit.resume("run", env="theirs:Constant", steps=200).agent.steps == 200
    with pytest.raises(FileError, match="XDG_CONFIG_HOME"):
        rlkit.trust("run")


def test_only_known_code_and_plain_words_need_no_trust(become):
    ids = ["CartPole-v1", "Hopper", "ale_py:ALE/Pong-v5", "Probe/Cue-v0", "rlkit.envs.team_probes:Shifts", None]
    ids += ["sisl/pursuit", "pettingzoo.sisl.pursuit_v4:parallel_env"]
    kwargs = {"map_name": "8x8", "desc": ["SF", "FG"], "g": 9.8, "note": ""}
    assert not code_named(ids, kwargs, ["ClipReward(0, 0.5)", "gymnasium.wrappers:ClipAction"])
    for text in ("theirs:CartPole-v1", "gymnasium:make", "gymnasium.envs.registration:make", "GymV26Environment-v0"):
        assert code_named([text], {}, []), text
    for text in ("theirs", "subprocess", "a.b", "a:b", "/etc/hosts", "exit()"):
        assert code_named([], {"config": {"plugins": [text]}}, []), text
    assert len(code_named([], {}, ["RecordVideo('here')", "theirs:ClipReward"])) == 2
    assert not Path("imported").exists()
