import os
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import optuna
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

import rlkit
from rlkit.agents import DQN
from rlkit.config import registry
from rlkit.tools import plot
from rlkit.tools.bench import resolved
from rlkit.tools.tune.space import Space, default_space
from rlkit.training.resolving import resolve

GAMMA = {"gamma": {"low": 0.1, "high": 0.9}}
COMMON = {"steps": 100, "out": "study", "seeds": [1], "top": 1, "jobs": 1}


@pytest.fixture(autouse=True)
def _no_pictures(monkeypatch):
    monkeypatch.setattr(plot, "can_plot", lambda: False)


def started():
    return [line.split()[0] for line in Path("started").read_text().splitlines()]


def test_bad_trials_are_pruned_at_shared_steps_and_the_winner_is_written(formula, cli):
    Path("bad.toml").write_text("gamma = 0.05")
    Path("space.toml").write_text("gamma = { low = 0.1, high = 0.9 }\nhidden = [[4], [4, 4]]")
    words = "--trials 8 --steps 100 --out study --jobs 1 --seeds 1 --top 1 --no-dueling --batch-size 16"
    outcome = cli("tune", "dqn", "CartPole-v1", "--config", "bad.toml", "--space", "space.toml", *words.split())
    assert outcome.code == 0 and "| untuned | 5 | 5 |" in outcome.out
    trials = optuna.load_study(study_name=None, storage=JournalStorage(JournalFileBackend("study/study.log"))).trials
    pruned, complete = ([x for x in trials if x.state.name == name] for name in ("PRUNED", "COMPLETE"))
    assert len(pruned) >= 3 and {x.last_step for x in pruned} <= {20, 40, 80}
    assert all(list(x.intermediate_values) == list(range(10, 101, 10)) for x in complete)  # each evaluated later
    assert all(x.intermediate_values[50] == pytest.approx(x.value - 2) for x in complete)  # the first was 10 lower
    best = tomllib.loads(Path("study/best.toml").read_text())
    assert best.pop("hidden") in ([4], [4, 4])
    assert best == {"gamma": max(x.params["gamma"] for x in trials), "steps": 100, "dueling": False, "batch_size": 16}
    saved = sum(100 - x.last_step for x in pruned) / 800
    assert f"Pruning saved {saved:.0%}" in Path("study/report.md").read_text()


def test_a_failure_stops_no_other_trial_and_fresh_seeds_choose_the_winner(formula):
    options = COMMON | {"trials": 6, "prune": False, "gamma": 0.6}
    result = rlkit.tune("dqn", "CartPole-v1", space={"n_step": [2, 7], "gamma": [0.9]}, **options)
    states = {(x["n_step"], x["state"], x["score"], x["error"]) for x in result.trials}
    assert states == {(2, "complete", 90, None), (7, "failed", None, "the <gearbox> jammed")}
    assert [run["last"] for run in result.finals] == [60, 40] and result.best == {"gamma": 0.6, "steps": 100}
    assert r"the \<gearbox\> jammed" in Path("study/report.md").read_text()
    with pytest.raises(rlkit.Error, match=r"No trial finished\. the <gearbox> jammed"):
        rlkit.tune("dqn", "CartPole-v1", space={"n_step": [7]}, **options | {"out": "other", "trials": 1})


def test_a_killed_study_goes_on_and_repeats_no_finished_trial(formula):
    options = COMMON | {"trials": 4, "space": GAMMA, "prune": False}
    script = (
        f"import rlkit, rlkit.tools.jobs.job as j; j.PROGRAM = {formula}; rlkit.tune('dqn', 'CartPole-v1', **{options})"
    )
    Path("hold-trial-2").touch()
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        while process.poll() is None and not (Path("started").exists() and "trial-2" in Path("started").read_text()):
            time.sleep(0.02)
        with pytest.raises(rlkit.Error, match="Another process is tuning"):
            rlkit.tune("dqn", "CartPole-v1", **options)
        process.kill()
    Path("hold-trial-2").unlink()
    result = rlkit.tune("dqn", "CartPole-v1", **options)
    assert started()[:5] == ["trial-0", "trial-1", "trial-2", "trial-2", "trial-3"]
    assert [x["state"] for x in result.trials] == ["complete"] * 4 and len({x["gamma"] for x in result.trials}) == 4
    with pytest.raises(rlkit.Error, match="another study: steps was 100 and is 200"):
        rlkit.tune("dqn", "CartPole-v1", **options | {"steps": 200, "eval_every": 10})


def test_a_torn_journal_loses_no_trial_and_needs_no_symbolic_links(formula, monkeypatch):
    monkeypatch.delattr(os, "symlink")
    options = COMMON | {"space": GAMMA, "prune": False}
    before = rlkit.tune("dqn", "CartPole-v1", trials=2, **options).trials
    journal = Path("study/study.log")
    journal.write_bytes(journal.read_bytes()[:-20])  # within the line that has the second trial's score
    Path("study/study.log.lock").touch()
    for trials in (3, 3):
        after = rlkit.tune("dqn", "CartPole-v1", trials=trials, **options).trials
        assert after[:2] == before and [trial["state"] for trial in after] == ["complete"] * 3


def test_a_study_of_another_version_is_refused_for_that_and_stays_whole(formula, monkeypatch):
    options = COMMON | {"space": GAMMA, "trials": 1}
    with monkeypatch.context() as earlier:
        earlier.setattr(resolved, "__version__", "0.1.0")
        before = rlkit.tune("dqn", "CartPole-v1", **options).trials
    with pytest.raises(rlkit.Error, match=r"a study from rlkit 0\.1\.0, whose scores"):
        rlkit.tune("dqn", "CartPole-v1", **options | {"space": {"n_step": [1]}})
    monkeypatch.setattr(resolved, "__version__", "0.1.0")
    assert rlkit.tune("dqn", "CartPole-v1", **options).trials == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("lrr = [1]", "Did you mean lr"),
        ("lr = 0.1", "neither a list"),
        ("lr = { low = 0.1 }", "needs a value for high"),
        ("lr = { low = 0.1, high = 0.01 }", "must be below high"),
        ("gamma = { low = 0, high = 1, log = true }", "low above 0"),
        ("gamma = { low = 0.5, high = 2 }", "at most 1"),
        ("n_step = [1, 0]", "at least 1"),
        ('loss = { low = "huber", high = "squared" }', "List the choices"),
        ("steps = [10, 20]", "must share"),
        ("max_episode_steps = { low = 10, high = 20 }", "changes the task"),
        ("env_kwargs = [{}, { sutton_barto_reward = true }]", "changes the task"),
        ('wrappers = [[], ["ClipReward(max_reward=0.5)"]]', "changes the task"),
        ("", "is empty"),
    ],
)
def test_a_wrong_space_is_refused_before_any_trial(cli, line, message):
    Path("space.toml").write_text(line)
    outcome = cli("tune", "dqn", "CartPole-v1", "--space", "space.toml")
    assert outcome.code == 2 and message in outcome.err and not Path("runs").exists()


def test_other_mistakes(cli):
    Path("notes.txt").touch()
    assert "something other than a study" in cli("tune", "dqn", "CartPole-v1", "--out", ".").err
    assert "Did you mean gamma" in cli("tune", "dqn", "CartPole-v1", "--gama", "0.9").err
    with pytest.raises(rlkit.Error, match="must be names"):
        rlkit.tune("dqn", lambda: None)


@pytest.mark.parametrize("agent", [*registry.agent_names(), "auto"])
def test_each_default_space_fits_its_agent(agent):
    env = "CartPole-v1" if agent == "dqn" else "Pendulum-v1"
    written = default_space(resolve(agent, env, {}, {}).agent_class)
    space = Space(written, lambda values: resolve(agent, env, values, {}))
    values = space.suggest(optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).ask())
    assert len(values) >= 4 and resolve(agent, env, values, {}).agent.gamma == values["gamma"]


def test_a_subclass_takes_the_space_of_its_base():
    assert default_space(type("Mine", (DQN,), {})) == default_space(DQN)
