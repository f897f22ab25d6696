"""Installs rlkit into fresh virtual environments, with no index."""

import json
import os
import shutil
import subprocess
import sysconfig
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

import rlkit

ROOT = Path(__file__).parents[1]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check", "--no-cache-dir"]
BRIEF = ["--steps", "96", "--warmup", "32", "--hidden", "4", "--update-every", "32", "--updates", "1"]


def run(*words, code=0):
    environment = {k: x for k, x in os.environ.items() if not k.startswith(("PYTHONPATH", "GIT_", "XLA_FLAGS"))}
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, env=environment)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout if code == 0 else done.stderr


class Venv:
    """It borrows the running environment's packages, pip among them. That runs no .pth file, so no editable hook."""

    def __init__(self, path):
        venv.create(path, symlinks=True)
        self.python, self.rlkit = path / "bin/python", path / "bin/rlkit"
        (self.site,) = path.glob("lib/python*/site-packages")
        self.borrowed = self.site / "borrowed.pth"
        self.borrowed.write_text(sysconfig.get_path("purelib"))

    def pip(self, verb, *words):
        run(self.python, "-m", "pip", verb, *OFFLINE, *words)

    def install(self, source):
        self.pip("install", "--ignore-installed", source)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    path = tmp_path_factory.mktemp("repository")
    for name in ("agents", "benchmarks", "envs", "examples", "rlkit", "tests"):
        shutil.copytree(ROOT / name, path / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__", "runs"))
    for name in ("README.md", "pyproject.toml", "setup.cfg", ".gitignore"):
        shutil.copy(ROOT / name, path)
    git = ["git", "-C", path, "-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Copy the working tree"]):
        run(*git, *words)
    return path


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    Venv(folder / "venv").pip("wheel", "--wheel-dir", folder, repository)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_module_and_recipe_under_rlkit_alone(wheel, repository):
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    expected = {
        f"rlkit/{path.relative_to(repository).as_posix().removeprefix('rlkit/')}"
        for folder in ("rlkit", "agents", "envs")
        for path in (repository / folder).rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }
    assert shipped == expected and "rlkit/agents/recipes/dqn.toml" in shipped


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_trains_beside_the_users_own_agents_and_envs(source, request, repository, tmp_path):
    fresh = Venv(tmp_path / "venv")
    fresh.install(request.getfixturevalue("wheel") if source == "wheel" else f"git+{repository.as_uri()}")
    assert {path.name for path in fresh.site.iterdir() if not path.suffix} == {"rlkit"}
    for name in ("agents", "envs"):
        Path(name).mkdir()
        Path(name, "__init__.py").write_text("")
    Path("envs/mine.py").write_text(
        "import gymnasium\ngymnasium.register('Mine-v0', 'gymnasium.envs.classic_control:CartPoleEnv')"
    )
    script = "import agents, rlkit.agents, rlkit.envs; print(agents.__file__, rlkit.agents.__file__, sep='\\n')"
    homes = [Path(line).parent for line in run(fresh.python, "-c", script).splitlines()]
    assert homes == [tmp_path / "agents", fresh.site / "rlkit/agents"]
    assert "CartPole-v1" in run(fresh.rlkit, "list")
    if source == "wheel":  # pip builds the same wheel from git
        run(fresh.rlkit, "train", "dqn", "envs.mine:Mine-v0", "--out", "run", "--eval-every", "0", *BRIEF)
        assert rlkit.load_policy("run").info["step"] >= 96


def test_the_light_install_acts_with_numpy_and_safetensors_alone(wheel, tmp_path):
    light = Venv(tmp_path / "venv")
    light.install(wheel)
    light.borrowed.unlink()
    for package in map(metadata.distribution, ("numpy", "safetensors")):
        for name in {file.parts[0] for file in package.files} - {".."}:
            (light.site / name).symlink_to(package.locate_file(name))
    settings = {"steps": 10, "num_envs": 1, "hidden": [4], "memory": "gru", "memory_size": 4, "eager": True}
    policy = rlkit.train("a3c", "Pendulum-v1", out="run", eval_every=0, **settings).policy
    script = """
import importlib.metadata, json, rlkit
policy = rlkit.load_policy("run")
actions = [policy.act([1, 0, 0.5]).item() for _ in range(3)]
try:
    policy.make_env()
except rlkit.Error as error:
    print(json.dumps([sorted(package.name for package in importlib.metadata.distributions()), actions, str(error)]))
"""
    packages, actions, refusal = json.loads(run(light.python, "-c", script))
    assert packages == ["numpy", "rlkit-tf", "safetensors"]
    assert actions == pytest.approx([policy.act([1, 0, 0.5]).item() for _ in range(3)])
    assert "needs Gymnasium" in refusal
    assert "policy/torso/gru/kernel" in run(light.rlkit, "describe", "run")
    assert "pip install ." in run(light.rlkit, "train", "dqn", "CartPole-v1", code=2)
