"""A secret stays in the two files that a run resumes from."""

import json
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest

import rlkit
from rlkit.errors import EnvError
from rlkit.system.secrets import scrubbed, secrets_in, with_secrets, without_secrets
from rlkit.tools import plot
from rlkit.tools.jobs import job
from rlkit.training import assembly, trackers

MODULE = """
import gymnasium as gym
from rlkit.envs.probes import Constant

def make(api_token):
    assert api_token == "HUSH-1"
    return Constant()

class Login(gym.Wrapper):
    def __init__(self, env, password, url):
        assert (password, url) == ("HUSH'2", "db://me:HUSH-3@host/a")
        super().__init__(env)
"""
SETTINGS = {
    "env_kwargs": {"api_token": "HUSH-1"},
    "wrappers": ["""guarded:Login("HUSH'2", url='db://me:HUSH-3@host/a')"""],
}


@pytest.fixture(autouse=True)
def _module():
    Path("guarded.py").write_text(MODULE)
    yield
    sys.modules.pop("guarded", None)


def holders(folder):
    return sorted(file.name for file in Path(folder).rglob("*") if file.is_file() and b"HUSH" in file.read_bytes())


def test_a_run_shares_no_secret_and_still_resumes_and_evaluates(small, monkeypatch):
    client = mock.Mock(**{"open.return_value": {"id": "1"}})
    monkeypatch.setattr(sys, "argv", ["host.py", "--db", "of-the-host"])
    monkeypatch.setattr(assembly, "check_tracker", lambda name: None)
    monkeypatch.setitem(trackers.CLIENTS, "mlflow", lambda: client)
    settings = small | SETTINGS | {"steps": 4, "snapshot_every": 4, "tracker": "mlflow"}
    rlkit.train("dqn", "guarded:make", out="run", **settings)
    rlkit.resume(shutil.copytree("run", "copy"), steps=200)  # which is signed with the tracker's destination
    tracked = client.mock_calls
    assert holders("copy") == ["config.toml", "run.json"] and "of-the-host" not in Path("run/run.json").read_text()
    assert "RLKIT_SECRET_API_TOKEN" in str(tracked) and "HUSH" not in str(tracked)
    del sys.modules["guarded"]
    for path in ("run", next(Path("run/snapshots").iterdir())):
        assert rlkit.evaluate(rlkit.load_policy(path), episodes=1).returns
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("datasets").absolute()))
    rlkit.record("run", "minari:guarded/data-v0", episodes=1)
    assert Path("datasets/guarded").exists() and not holders("datasets")
    alone = rlkit.load_policy(shutil.copy("run/last.safetensors", "alone.safetensors"))
    with pytest.raises(EnvError, match="variable RLKIT_SECRET_API_TOKEN"):
        alone.make_env()
    for name, secret in json.loads(Path("run/run.json").read_text())["secrets"].items():
        monkeypatch.setenv(name, secret)
    assert alone.make_env().reset()


def test_a_suites_results_hold_no_secret_even_from_an_error(monkeypatch):
    monkeypatch.setattr(job, "PROGRAM", ("-c", "import sys; print(sys.argv); sys.exit('the server refused HUSH-1')"))
    monkeypatch.setattr(plot, "can_plot", lambda: False)
    grid = {"env_kwargs": [SETTINGS["env_kwargs"]]}
    row = {"agent": "dqn", "env": "guarded:make", "settings": {"wrappers": SETTINGS["wrappers"]}, "grid": grid}
    (run,) = rlkit.bench({"rows": {"a": row}, "seeds": [1]}, out="suite").runs
    assert run["error"] == "the server refused ${RLKIT_SECRET_API_TOKEN}"
    assert not holders("suite") and "HUSH" not in str(list(Path("suite").rglob("*")))
    command_line, error = next(Path("suite").rglob("seed-1.log")).read_text().splitlines()
    assert "api_token" not in command_line and error == run["error"]


def test_secrets_are_told_by_name_or_form_and_come_back():
    hidden = {
        "a": {"token": "HUSH-a"},
        "b": {"token": "HUSH-b", "headers": {"X-Api-Key": "HUSH-c"}},
        "credentials": {"user": ["HUSH-d"]},
        "url": "https://host/path?level=2&access_token=HUSH-e",
        "openai_key": "HUSH0123456789abcdef",
        "anything": "hf_HUSH0123456789abcdef",
        "repository": "https://ghp_HUSH0123456789abcdef@host/levels.git",
        "map": "https://host/map?X-Amz-Signature=HUSH-f",
        "arguments": ["--level", "2", "--api-key", "HUSH-g", "Authorization: Bearer HUSH-h", "--password HUSH-i -v"],
        "options": '{"level": 2, "token": "HUSH-j"}',
    }
    kept = {"tokenizer": "bert", "max_tokens": 5, "key": "observation", "token_file": "a.txt", "wrappers": ["A( 1 )"]}
    kept |= {"eos_token": "</s>", "cache": "/data/hf_models_of_the_lab", "flags": ["--no-auth", "--level", "2"]}
    assert without_secrets(kept) == kept
    shared = without_secrets(hidden)
    assert "HUSH" not in str(shared) and "level=2" in shared["url"] and without_secrets(shared) == shared
    assert with_secrets(shared, secrets_in(hidden)) == hidden
    assert "tail" not in scrubbed("refused HUSH-tail", {"token": "HUSH", "password": "HUSH-tail"})


def test_a_password_of_digits_is_hidden_and_comes_back_as_a_number():
    settings = {"env_kwargs": {"password": 97531, "token": 3}, "wrappers": ["mine:Login(api_key=86420)"]}
    shared = without_secrets(settings)
    assert "97531" not in str(shared) and "86420" not in str(shared) and shared["env_kwargs"]["token"] == 3
    assert with_secrets(shared, secrets_in(settings)) == settings and without_secrets(shared) == shared


@pytest.mark.parametrize("message", ["GET /?p=HUSH%2F%5C%20up", "p%3DHUSH%2F%5C+up", repr("HUSH/\\ up")])
def test_a_secret_is_scrubbed_as_a_url_or_a_traceback_spells_it(message):
    assert "HUSH" not in scrubbed(message, {"password": "HUSH/\\ up"})
