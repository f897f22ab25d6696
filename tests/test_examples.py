"""Runs the programs in examples/."""

import json
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rlkit
from rlkit.agents import DQN

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_example(capsys, monkeypatch):
    def run(name, *words):
        monkeypatch.setattr(sys, "argv", [name, *words])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_custom_environment_is_solved(run_example):
    assert run_example("custom_env.py") == "Actions: [1, 1, 1, 1]\n"


def test_the_own_loop_learns_values(run_example):
    values = [float(value) for value in re.findall(r"mean Q (\S+)", run_example("own_loop.py"))]
    assert values[-1] > values[0] + 1


def test_the_own_torso_trains_and_loads(run_example):
    printed = run_example("own_torso.py")
    assert re.search(r"q/online/torso/mix/kernel +\(12, 64\) +768 +yes", printed) and "Mean return" in printed


def test_the_embedded_policy_balances_the_pole(run_example):
    from gymnasium import spaces

    policy = DQN(spaces.Box(-9, 9, (4,)), spaces.Discrete(2), hidden=[], dueling=False).policy
    policy.weights["q/online/head/kernel"][...] = [[0, 0.1], [0, 0.3], [0, 3], [0, 1]]  # a linear controller
    policy.save("policy.safetensors")
    assert "Balanced for 500 steps" in run_example("embedded_policy.py", "policy.safetensors")


def test_the_new_agent_installs_and_works_in_every_command(cli, monkeypatch, request):
    shutil.copytree(EXAMPLES / "new_agent", "source")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check", "--no-cache-dir"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "--target", "site", "./source"], check=True)
    assert "soft" not in cli("list").out
    monkeypatch.syspath_prepend(Path("site").absolute())
    request.addfinalizer(lambda: sys.modules.pop("soft_q", None))

    assert "soft_q: Q-learning that bootstraps" in cli("list").out
    assert "--temperature" in cli("train", "soft-q", "--help").out
    flags = "--steps 500 --warmup 100 --hidden 8 --gamma 0.5 --temperature 1 --lr 0.01 --tau 0.1 --eval-every 0"
    assert cli("train", "Soft-Q", "rlkit.envs.probes:Probe/Constant-v0", "--out", "run", *flags.split()).code == 0
    assert cli("resume", "run", "--steps", 1000).code == 0
    assert json.loads(cli("eval", "run", "--json").out)["mean"] == 5
    assert "q/target/head/bias" in cli("describe", "run").out
    policy = rlkit.load_policy("run")
    assert policy.info["step"] >= 1000
    # With two equal actions, q = 1 + γ (q + temperature · ln 2).
    assert policy.outputs([1])["q"] == pytest.approx([2 + np.log(2)] * 2, abs=0.1)


@pytest.mark.parametrize(
    ("name", "least"), [("pqn.py", 150), ("rnd.py", -170), ("auxiliary_loss.py", 100), ("resets.py", 100)]
)
def test_a_new_idea_fits_in_a_short_file_and_learns(run_example, name, least):
    """Random play scores about 22 on CartPole and -200 on MountainCar."""
    assert len((EXAMPLES / name).read_text("utf-8").splitlines()) < 60
    printed = run_example(name)
    assert float(re.search(r"Mean return (\S+)", printed)[1]) > least
    if name == "auxiliary_loss.py":
        assert float(re.search(r"Prediction error ([\d.]+)", printed)[1]) < 0.5
    if name == "resets.py":
        assert printed.count("Reset at step") == 3


def test_ppo_lagrangian_spends_its_cost_limit_and_no_more(run_example):
    """Without the limit of 0.1, the best speed is 1 and costs 1."""
    assert len((EXAMPLES / "ppo_lagrangian.py").read_text("utf-8").splitlines()) < 60
    speed, cost = map(float, re.search(r"Speed (\S+), mean cost (\S+)", run_example("ppo_lagrangian.py")).groups())
    assert cost == pytest.approx(0.1, abs=0.015) and speed == pytest.approx(0.1**0.5, abs=0.04)
