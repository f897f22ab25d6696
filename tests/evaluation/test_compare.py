import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import rlkit
from rlkit.envs.probes import Cue
from rlkit.errors import SettingError, SpaceError


def lean(observation):
    return int(observation[2] > 0)


def own_loop(act, seeds):
    env, returns = gym.make("CartPole-v1"), []
    for seed in seeds:
        observation, total, done = env.reset(seed=seed)[0], 0.0, False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, done = total + reward, terminated or truncated
        returns.append(total)
    return returns


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("compared") / "run"
    return rlkit.train("a3c", "CartPole-v1", steps=1500, out=out, eval_every=0, progress=False)


class Gamble(Cue):
    """Luck adds up to ±100 to every return, and `cost` is 2 for a wrong answer."""

    def step(self, action):
        observation, reward, *ends, _ = super().step(action)
        return observation, reward + self.np_random.uniform(-100, 100), *ends, {"cost": 1 - reward}


def test_a_rule_plays_the_episodes_of_a_users_own_loop():
    assert rlkit.evaluate(lean, "CartPole-v1", episodes=12, seed=7).returns == own_loop(lean, range(7, 19))


@pytest.mark.parametrize("num_envs", [1, 5, 64])
def test_a_policy_plays_them_on_any_number_of_environments(run, num_envs):
    result = rlkit.evaluate(run, episodes=12, seed=7, num_envs=num_envs)
    assert result.returns == own_loop(run.policy.act, range(7, 19))


def test_the_interval_is_students():
    result = rlkit.evaluate("random", "CartPole-v1", episodes=9)
    expected = stats.t.interval(0.95, 8, result.mean, stats.sem(result.returns))
    assert result.interval == pytest.approx(expected)
    assert rlkit.evaluate("random", "CartPole-v1", episodes=1).interval is None


def test_pairing_takes_out_the_luck_that_both_players_had():
    players = {"right": lambda seen: int(seen[0] > 0), "wrong": lambda seen: int(seen[0] < 0)}
    comparison = rlkit.compare(players, Gamble, episodes=20, info_keys=["cost"])
    difference = comparison.differences["wrong"]
    assert (difference.low, difference.high) == pytest.approx((2, 2), abs=1e-4)
    assert difference.info["cost"].mean == -2 and comparison["right"].estimate.margin > 10
    assert "right has the higher return" in str(comparison)


class OnlyTheCue(Cue):
    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"action_mask": [self.sign < 0, self.sign > 0]}


@pytest.mark.parametrize("player", ["random", lambda observation, mask: int(np.argmax(mask))])
def test_random_play_and_rules_get_the_mask(player):
    assert rlkit.evaluate(player, OnlyTheCue, episodes=20).mean == 1


def test_the_command_compares_with_random_play_and_a_rule(run, cli):
    Path("compared_rules.py").write_text("def lean(observation):\n    return int(observation[2] > 0)\n")
    outcome = cli("eval", run.path, "--against", "random", "compared_rules:lean", "--episodes", 6, "--json")
    data = json.loads(outcome.out)
    rule = data["against"]["compared_rules:lean"]
    assert rule["returns"] == own_loop(lean, range(6)) and "random" in data["against"]
    assert rule["difference"]["mean"] == pytest.approx(data["mean"] - rule["mean"])
    assert "minus random: return" in cli("eval", run.path, "--against", "random").out


def test_mistakes_are_named():
    with pytest.raises(SpaceError, match=r"returned 7, and CartPole-v1 takes actions in Discrete\(2\)"):
        rlkit.evaluate(lambda observation: 7, "CartPole-v1")
    with pytest.raises(SettingError, match="no environment of its own"):
        rlkit.evaluate("random")
    with pytest.raises(SettingError, match="two or more players"):
        rlkit.compare({"alone": lean}, "CartPole-v1")
    with pytest.raises(SettingError, match="Cannot find the rule json:absent"):
        rlkit.evaluate("json:absent", "CartPole-v1")
