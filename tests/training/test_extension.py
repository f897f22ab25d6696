"""Percentages stay percentages, and an extended run learns."""

import pytest
from pytest import approx

import rlkit
from rlkit.agents import DQN
from rlkit.envs.probes import Constant
from rlkit.errors import SettingError
from rlkit.training.resolving import resolve

SHORT = {"steps": 20, "update_every": 10, "warmup": 99, "epsilon": "linear:1,0.1,50%", "progress": False}


def train(small, **settings):
    return rlkit.train("dqn", "CartPole-v1", out="run", **small | SHORT | settings)


def test_a_stored_percentage_fits_a_new_run_and_keeps_its_length_in_an_extension(small):
    train(small)
    assert rlkit.train("dqn", "CartPole-v1", config="run/config.toml", steps=60).agent.settings.epsilon.steps == (30,)
    for steps in (40, None, 80):
        assert rlkit.resume("run", steps=steps).agent.settings.epsilon.steps == (10,)


@pytest.mark.parametrize("length", ["100%", "20"])
def test_a_rate_that_falls_to_zero_stretches_with_the_run(small, length):
    train(small, lr=f"linear:1,0,{length}")
    for steps, total in ((40, 40), (None, 40), (80, 80)):
        assert rlkit.resume("run", steps=steps).agent.settings.lr(20) == approx(1 - 20 / total)


def test_an_extension_does_not_stay_at_the_end_of_the_default_rate(small):
    first = train({key: value for key, value in small.items() if key != "lr"}).agent.settings.lr
    assert first(20) == approx(1e-5)
    assert rlkit.resume("run", steps=40).agent.settings.lr(20) == approx(first(10))


def test_an_extension_that_cannot_learn_is_refused(small):
    before = (train(small, lr="piecewise:0=1,10=0").path / "config.toml").read_text()
    with pytest.raises(SettingError, match="would learn nothing"):
        rlkit.resume("run", steps=40)
    assert (rlkit.resume("run").path / "config.toml").read_text() == before


def test_your_own_loop_says_how_long_it_is_or_uses_no_percentage():
    def settings(**given):
        return DQN(Constant().observation_space, Constant().action_space, hidden=[], **given).settings

    assert settings(steps=50, lr="linear:1,0,100%").lr(10) == approx(0.8)
    assert (settings().lr.plain(), settings().epsilon.plain()) == (1e-3, "linear:1.0,0.02,15000")
    with pytest.raises(SettingError, match="Give it steps="):
        settings(lr="linear:1,0,100%")


@pytest.mark.parametrize("agent", ["dqn", "a3c"])
def test_the_default_rate_falls_over_the_run(agent):
    rate = resolve(agent, "CartPole-v1", {"recipe": "none"}, {}).agent.lr.within(100)
    assert rate(0) > rate(99) > rate(100) == approx(1e-5)
