import json
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import rlkit
from rlkit.checks import survey
from rlkit.errors import FileError, SettingError

PLANTED = Path(__file__).with_name("planted.py")
Corridor, Tank = (runpy.run_path(PLANTED)[name] for name in ("Corridor", "Tank"))
CODES = {
    "unclipped": "observation_out_of_bounds",
    "no_goal": "constant_observation",
    "stale_observation": "constant_observation",
    "unseeded": "not_repeatable",
    "stale_counter": "not_repeatable",
    "no_effect": "action_has_no_effect",
    "no_reward": "no_reward",
    "endless": "never_ends",
    "terminates_at_limit": "time_limit_as_termination",
    "swapped_flags": "termination_as_truncation",
    "huge": "huge_values",
    "nan": "not_finite",
    "raises": "raises_error",
    "fixed_seed": "same_episodes",
    "shared": "copies_share_state",
    "half_action": "action_partly_ignored",
    "random_reward": "reward_ignores_action",
    "ends_at_once": "one_step_episodes",
    "idle_pays": "failure_pays_more",
}


@pytest.fixture(autouse=True)
def _bounded_by_steps_alone(monkeypatch):
    """What a check finds must not depend on how busy the machine is."""
    for name in ("survey.RANDOM_SECONDS", "survey.HELD_SECONDS", "survey.OPENING_SECONDS", "experiments.SECONDS"):
        monkeypatch.setattr(f"rlkit.checks.{name}", np.inf)
    monkeypatch.setattr(survey, "MOST_STEPS", 1500)


def codes(env, **settings):
    return [finding.code for finding in rlkit.check(env, **settings).findings]


@pytest.mark.parametrize("task", [Corridor, Tank])
@pytest.mark.parametrize(("fault", "code"), CODES.items())
def test_a_planted_mistake_is_found(task, fault, code, monkeypatch):
    if fault == "endless":
        monkeypatch.setattr(survey, "MOST_STEPS", 10_001)
    assert code in codes(task, env_kwargs={"fault": fault})


@pytest.mark.parametrize("env", [Corridor, Tank, "CartPole-v1", "Pendulum-v1", "Blackjack"])
def test_a_healthy_environment_has_no_finding(env):
    assert codes(env) == []


def test_a_horizon_that_the_observation_shows_is_part_of_the_task():
    def timed():
        return gym.wrappers.TimeAwareObservation(gym.wrappers.TimeLimit(Tank("terminates_at_limit"), 99))

    assert codes(timed) == []


def test_the_report_describes_the_environment():
    facts = rlkit.check("CartPole-v1").facts
    assert facts["Actions"] == "Discrete(2)" and facts["Rewards"] == "from 1 to 1"
    assert "steps a second" in facts["A step"] and " ± " in facts["Random play"] and "from -" in facts["Inputs"]


def test_the_command_takes_the_flags_of_train_and_needs_no_tensorflow():
    Path("mine.py").write_text(PLANTED.read_text())
    program = (
        "import sys, rlkit.cli; code = rlkit.cli.main(); assert 'tensorflow' not in sys.modules; sys.exit(10 + code)"
    )
    words = ["check", "mine:Corridor", "--env-kwargs", "fault=raises", "--json"]
    done = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True, check=False)
    (finding,) = json.loads(done.stdout)["findings"]
    assert done.returncode == 11 and finding["code"] == "raises_error" and "no such cell (mine.py" in finding["message"]


def test_a_config_gives_the_environments_settings_and_keywords_win():
    Path("task.toml").write_text('lr = 0.1\nenv_kwargs = {fault = "no_goal"}\n')
    assert codes(Corridor, config="task.toml") == ["constant_observation"]
    assert codes(Corridor, config="task.toml", env_kwargs={}) == []


def test_mistakes_are_named(cli):
    Path("runs").mkdir()
    with pytest.raises(FileError, match="runs/absent"):
        rlkit.check("runs/absent")
    with pytest.raises(SettingError, match="leave out wrappers"):
        rlkit.check("runs/absent", wrappers=["ClipAction"])
    with pytest.raises(SettingError, match="env_kwargs"):
        rlkit.check("CartPole-v1", env_kwarg={})
    assert cli("check", "CartPool-v1").code == 2


@pytest.mark.parametrize("fault", ["no_goal", "no_reward", "huge", "terminates_at_limit"])
def test_a_run_says_once_what_its_own_steps_show_and_keeps_it(fault, capsys):
    run = rlkit.train("dqn", Corridor, env_kwargs={"fault": fault}, steps=9000, warmup=10**6, eval_every=0)
    during, _, at_the_end = capsys.readouterr().err.partition("Last training episodes")
    assert during.count(f"{CODES[fault]}: ") == at_the_end.count(f"{CODES[fault]}: ") == 1
    assert codes(run) == [CODES[fault], "no_updates"]


def test_a_run_on_a_healthy_task_says_nothing_of_it():
    run = rlkit.train("dqn", Corridor, steps=9000, warmup=10**6, eval_every=0, progress=False)
    assert not (run.path / "findings.jsonl").exists()
