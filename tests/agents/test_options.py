"""Quantiles, priorities and TD3's three options, against numbers worked out by hand."""

import math
import re

import gymnasium as gym
import numpy as np
import pytest
from pytest import approx

import rlkit
from rlkit.envs.probes import Constant


def test_quantile_dqn(lab):
    """The online mean picks action 1, so the targets are 1 + (1, 5) / 2. Action 0's quantiles are 1 and 2."""
    agent = lab.make("dqn", quantiles=2, tau=None, target_period=100)
    lab.assign(agent, "q/online", [0, 0, 0, 0], [1, 2, 0, 4])
    lab.assign(agent, "q/target", [0, 0, 0, 0], [9, 9, 1, 5])
    outputs = agent.policy.outputs([1])
    assert (outputs["quantiles"].tolist(), outputs["q"].tolist()) == ([[1, 2], [0, 4]], [1.5, 2])
    agent.observe([1], 0, 1, [1], False, False)
    metrics = agent.update()
    assert metrics["loss/td"] == approx((0.25 * 0.125 + 0.25 * 2) / 2 + (0.25 * 0.125 + 0.75 * 1) / 2)
    assert metrics["train/td_error"] == 1
    steps = [0.1 * (0.25 * 0.5 + 0.25) / 2, 0.1 * (0.75 - 0.25 * 0.5) / 2]
    assert lab.flat(agent, "q/online/head/bias") == approx([1 + steps[0], 2 + steps[1], 0, 4])


def test_dueling_works_quantile_by_quantile(lab):
    agent = lab.make("dqn", dueling=True, quantiles=2)
    lab.assign(agent, "q/online", [10, 20, 1, 2, 5, 4], np.zeros(6))
    assert agent.policy.outputs([1])["quantiles"].tolist() == [[8, 19], [12, 21]]


def test_quantiles_learn_the_spread_of_a_return(lab):
    rng = np.random.default_rng(0)
    env = gym.wrappers.TransformReward(Constant(length=1, terminate=True), lambda _: rng.uniform(0, 40))
    agent = lab.make("dqn", env, quantiles=4, lr="linear:3,0.2,1000", update_every=50, updates=50, epsilon=1)
    lab.play(agent, env, 1000)
    assert agent.policy.outputs([1])["quantiles"] == approx(np.array([[5, 15, 25, 35]] * 2), abs=2.5)


@pytest.mark.parametrize(("name", "eager"), [("dqn", False), ("dqn", True), ("td3", False), ("sac", False)])
def test_priorities_follow_the_errors_and_weights_undo_them(lab, name, eager):
    """All values stay 0, so the errors are the rewards, 1 and 3."""
    watch = {"weighted": lambda batch, _: batch.weight * batch.reward, "reward": lambda batch, _: batch.reward}
    settings = {"priority_alpha": 1, "priority_beta": 1, "batch_size": 2000, "updates": 2, "warmup": 1, "lr": 0}
    agent = lab.make(name, prioritized=True, metrics=watch, eager=eager, **settings)
    for variable in rlkit.scope_vars(agent).values():
        variable.assign(np.zeros(variable.shape))
    action = np.zeros(1, "f") if lab.continuous(name) else 0
    for reward in (1, 3):
        agent.observe([1], action, reward, [1], True, False)
    assert agent.update()["train/reward"] == approx(2, abs=0.07)
    agent.observe([1], action, 3, [1], True, False)
    metrics = agent.update()
    often = (metrics["train/reward"] - 1) / 2
    assert often == approx(6 / 7, abs=0.03)
    assert metrics["train/weighted"] == approx(1, abs=1e-5)
    tag, critics = ("loss/td", 1) if name == "dqn" else ("loss/critic/td", 2)
    assert metrics[tag] == approx(critics * ((1 - often) * 0.5 + often * 4.5 / 3), abs=1e-4)


def test_td3_bootstraps_from_the_lower_critic_at_a_smoothed_action(lab):
    seen = []
    watch = {"watch": lambda batch, out: seen.append((batch.noise[:, 0, 0], out["td_error"])) or 0.0}
    agent = lab.make("td3", metrics=watch, eager=True, target_noise=0.4, batch_size=200)
    lab.assign(agent, "actor/target", 0, math.atanh(0.7))
    lab.assign(agent, "critic/online", [0, 0], 1, [0, 0], 2)
    lab.assign(agent, "critic/target", [0, 4], 0, [0, 0], 3.9)
    agent.observe([1], np.zeros(1, "f"), 1, [1], False, False)
    metrics = agent.update()
    ((noise, error),) = seen
    assert np.std(noise) == approx(1, abs=0.15)
    action = np.clip(0.7 + np.clip(0.4 * noise, -0.5, 0.5), -1, 1)
    target = 1 + 0.5 * np.minimum(4 * action, 3.9)
    assert (action.min(), action.max()) == approx((0.2, 1))
    assert error.numpy() == approx(target - 1, abs=1e-5)
    assert metrics["loss/critic/td"] == approx(np.mean((target - 1) ** 2 + (target - 2) ** 2) / 2, abs=1e-5)
    assert lab.flat(agent, "critic/online/*/head/bias") == approx([1, 2] + 0.1 * (target.mean() - np.array([1, 2])))


@pytest.mark.parametrize("name", ["td3", "sac"])
def test_the_actor_and_the_targets_move_in_every_third_update_across_calls(lab, name):
    agent, moved = lab.make(name, policy_delay=3, updates=2), []
    for _ in range(4):
        scopes = ("critic/online", "actor/online", "critic/target")
        before = [lab.flat(agent, scope).tolist() for scope in scopes]
        agent.observe([1], np.ones(1, "f"), 1, [1], False, False)
        agent.update()
        moved.append([lab.flat(agent, scope).tolist() != old for scope, old in zip(scopes, before)])
    assert moved == [[True, due, due] for due in (False, True, True, False)]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("dqn", {"tau": 0.1, "target_period": 7}),
        ("ddpg", {"target_period": 7, "tau": 0.1}),
        ("td3", {"twin": True, "num_critics": 3}),
        ("dqn", {"n_step_schedule": "linear:5,2,100", "n_step": 4}),
        ("dqn", {"gamma_schedule": "linear:0.5,0.9,100", "gamma": 0.7}),
        ("sac", {"target_entropy": 1, "entropy_per_dimension": 2}),
    ],
)
def test_settings_that_replace_each_other_may_not_conflict(lab, name, settings):
    with pytest.raises(rlkit.Error, match="{} takes the place of {}".format(*settings)):
        lab.make(name, **settings)


def test_td3_is_ddpg_with_its_options(lab):
    agents = [lab.make("td3"), lab.make("ddpg", twin=True, policy_delay=2, target_noise=0.2)]
    for agent in agents:
        lab.play(agent, Constant(True), 4)
    np.testing.assert_equal(*map(lab.weights, agents))
    assert lab.flat(agents[0], "critic/online/0").tolist() != lab.flat(agents[0], "critic/online/1").tolist()


@pytest.mark.parametrize("name", ["dqn", "td3", "sac"])
def test_fine_tuning_takes_every_network_and_acts_with_the_loaded_policy_at_once(lab, name):
    def prefers_the_first_action(agent):
        bias = "q/online/head/bias" if name == "dqn" else "actor/online/head/bias"
        lab.assign(agent, bias, [50, 0] if name == "dqn" else -50)

    common = {"normalize_obs": True, "eager": True, "update_every": 20} | ({"noise": 0} if name == "td3" else {})
    common |= {"epsilon": "linear:1,0,100%"} if name == "dqn" else {}
    source = lab.train(name, "Cue", steps=60, hooks=[rlkit.Every(60, prefers_the_first_action)], **common)
    agent = lab.train(name, "Cue", steps=40, warmup=1000, seed=1, init_from=source.path, fine_tune=True, **common).agent
    online = [path for path in agent.variables if "target" not in path]
    assert all(np.array_equal(agent.variables[path], source.agent.variables[path]) for path in online)
    assert set(agent.replay.rows(agent.replay.live)["action"].ravel()) == {0 if name == "dqn" else -1}
    with pytest.raises(rlkit.Error, match="init_from"):
        lab.train(name, "Cue", fine_tune=True)


@pytest.mark.parametrize("edit", ['freeze = ["q/online/head/bias"]', 'optimizer = "lion"', 'precision = "float16"'])
def test_a_resume_takes_another_optimizer_freeze_or_precision(lab, edit, capsys):
    run = lab.train("dqn", "Constant", steps=8, eager=True, optimizer="adam", optimizer_args={}, progress=True)
    config, before = run.path / "config.toml", run.agent.trainer.learner.get_state()
    config.write_text(re.sub(rf"^{edit.split()[0]} = .*", edit, config.read_text(), flags=re.M))
    after = rlkit.resume(run.path).agent.trainer.learner.get_state()
    moment = "objective/0/adam/velocity/q/online/head/kernel"
    assert "lion" in edit or (before[moment].any() and np.array_equal(before[moment], after[moment]))
    assert ("start afresh" in capsys.readouterr().err) != ("freeze" in edit)
    assert rlkit.resume(run.path, steps=16).agent.updates > run.agent.updates
