import contextlib
import json

import gymnasium as gym
import numpy as np
import pytest

import rlkit
from rlkit.envs.probes import Cue
from rlkit.envs.source import EnvSource
from rlkit.envs.spaces import describe
from rlkit.evaluation.evaluator import Evaluator
from rlkit.evaluation.final import Effort, score_finally
from rlkit.evaluation.protocol import Rules
from rlkit.networks.description import Network
from rlkit.networks.layers import Dense
from rlkit.policy.heads import Categorical
from rlkit.policy.policy import Policy
from rlkit.policy.spec import PolicySpec
from rlkit.spaces.settings import Reading
from rlkit.training import run_evaluator

QUICK = {"steps": 600, "warmup": 10**6, "eval_every": 200, "progress": False}


class Coin(Cue):
    """Whatever the policy does, its true score is 0. An action wins on the episodes on which the other loses."""

    def observe(self):
        return [0.0]


def always(action, step):
    env, network = Coin(), Network({"vector": (1,)}, [Dense("head", 2)], {"logits": "head"})
    spaces = describe(env.observation_space), describe(env.action_space)
    policy = Policy(PolicySpec("a3c", *spaces, Reading(), network, Categorical(), EnvSource(Coin).describe()))
    policy.weights["head/bias"][action] = 1
    policy.info = {"step": step}
    return policy


def final_scores(env, seeds):
    with contextlib.closing(Evaluator(EnvSource(env), Rules(), 10)) as evaluator:
        effort = Effort(least_episodes=10, run_steps=0, episode_length=1)
        return [score_finally(evaluator, always(0, 50), always(1, 100), effort, seed, None) for seed in seeds]


def test_the_reported_score_owes_nothing_to_the_choice_between_the_policies():
    finals = final_scores(Coin, range(200))
    chosen_by = [max(final.best.mean, final.last.mean) for final in finals]
    assert np.mean(chosen_by) > 0.2  # the luck of the better of two is 0.25, and either mean's standard error 0.02
    assert abs(np.mean([final.score.mean for final in finals])) < 0.1


@pytest.mark.parametrize(("sign", "step"), [(-1, 50), (1, 100)])
def test_the_better_of_the_best_and_the_last_is_chosen(sign, step):
    class Fixed(Coin):
        def judge(self, choice):
            return choice * sign, True, False

    (final,) = final_scores(Fixed, [0])
    assert (final.policy_step, final.score.mean) == (step, 1)


def test_a_long_run_affords_more_episodes_within_a_small_share_of_its_steps():
    assert [Effort(10, steps, 100).episodes() for steps in (1000, 330_000, 10**8)] == [10, 60, 200]


def test_a_policy_that_never_changes_has_one_score_and_the_run_reports_fresh_episodes():
    run = rlkit.train("sac", "Pendulum-v1", **QUICK, normalize_obs=False, max_episode_steps=10)
    periodic = [line["eval/return"] for line in run.metrics if "eval/return" in line]
    assert len(periodic) == 3 and len(set(periodic)) == 1
    final = json.loads((run.path / "final.json").read_text())
    again = rlkit.evaluate(run, episodes=len(final["score"]["returns"]), seed=final["seed"])
    assert run.score == again.mean != periodic[0]


def test_the_score_is_that_of_the_policy_handed_over_when_the_last_is_worse():
    class Fixed(Coin):
        def judge(self, choice):
            return choice, True, False

    def prefer_the_reward_only_in_the_middle(agent):
        agent.variables_by_path()["q/online/head/bias"].assign([0, 9] if agent.steps < 400 else [9, 0])

    hooks = [rlkit.Every(200, prefer_the_reward_only_in_the_middle)]
    run = rlkit.train("dqn", Fixed, hooks=hooks, dueling=False, **QUICK)
    assert run.score == rlkit.evaluate(run.policy, Fixed).mean == 1
    assert rlkit.evaluate(rlkit.load_policy(run.path, last=True), Fixed).mean == -1


def test_a_resume_makes_up_for_a_final_score_that_a_stop_prevented():
    run = rlkit.train("dqn", "CartPole-v1", **QUICK)
    stored = (run.path / "final.json").read_text()
    (run.path / "final.json").unlink()
    rlkit.resume(run.path)
    assert (run.path / "final.json").read_text() == stored


@pytest.mark.parametrize(("settings", "steps"), [({}, [3000]), ({"eval_every": 1000}, [1000, 2000, 3000])])
def test_only_default_evaluations_give_way_when_they_take_too_long(monkeypatch, settings, steps):
    monkeypatch.setattr(run_evaluator.RunEvaluator, "has_had_its_share", True)
    run = rlkit.train("dqn", lambda: gym.make("CartPole-v1"), steps=3000, warmup=10**6, progress=False, **settings)
    assert [line["step"] // 1000 * 1000 for line in run.metrics if "eval/return" in line] == steps
