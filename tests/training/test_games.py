"""Turn-based and competitive games, and self-play."""

import contextlib
import functools
import importlib
import io
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest

import rlkit
from rlkit.envs.games import MOST_MOVES
from rlkit.envs.source import EnvSource
from rlkit.envs.wrapping import Wrapping
from rlkit.errors import EnvError, SettingError, SpaceError
from rlkit.evaluation.evaluator import Evaluator
from rlkit.evaluation.ratings import performance_rating
from rlkit.evaluation.results import Evaluation
from rlkit.parts import categorical_kl, tf
from rlkit.training.resolving import resolve

NIM = "openspiel:nim(pile_sizes=2;3,is_misere=false)"
QUICK = {"hidden": [32], "num_envs": 16, "rollout_length": 16, "epochs": 2, "summaries": ["none"], "progress": False}
FIXED = {"log_barrier": 0.05}  # its default is a share of the budget, which an extension changes


@pytest.fixture
def games():
    return importlib.import_module("games")


def transitions(make, steps, **wrapping):
    """Returns each transition as (seat, moves before, reward, ending), and the scores of the episodes."""
    found, scores = set(), set()
    with contextlib.closing(EnvSource(make, Wrapping(agent_id=True, **wrapping)).make_batch(3, 0)) as batch:
        step = batch.reset()
        for _ in range(steps):
            before, step = step.observations, batch.step([0, 0, 0])
            for row, (seat, count) in enumerate(sorted(seen.items()) for seen in before):
                ended = step.ends and step.ends.is_last[row]
                ending = ("terminal" if step.ends.is_terminal[row] else "cut") if ended else None
                found.add((seat[1], count[1][0], step.rewards[row], ending))
            scores |= {episode.score for episode in step.ends.team_episodes} if step.ends else set()
    return found, scores


@pytest.mark.parametrize(("flag", "ending"), [("terminations", "terminal"), ("truncations", "cut")])
def test_each_reward_reaches_the_transition_of_its_own_player(games, flag, ending):
    found, scores = transitions(functools.partial(games.Scripted, "abba", flag), 12)
    # b moves twice in a row, and its first reward comes before its first move. c never moves.
    assert found == {(0, 0, 111, None), (0, 3, 1000, ending), (1, 1, 20, None), (1, 2, 2200, ending)}
    assert scores == {1111, 2222, 3333}


def test_a_player_who_is_put_out_has_lost_and_the_others_play_on(games):
    result = rlkit.evaluate("random", games.Knockout, episodes=3)
    assert sorted(result.returns) == [0, 0, 1] and result.info == pytest.approx(
        {"win": 1 / 3, "draw": 0, "loss": 2 / 3}
    )


def test_a_game_that_never_ends_is_cut(games):
    endless = functools.partial(games.Scripted, "abc", None)
    assert (0, 3, 1001, "cut") in transitions(endless, 8, max_episode_steps=5)[0]
    assert sum(rlkit.evaluate("random", endless, episodes=1).lengths) == pytest.approx(MOST_MOVES / 3, abs=1)


def test_players_whose_spaces_differ_are_refused(games):
    with pytest.raises(EnvError, match="all agents share one policy"):
        resolve("ppo", functools.partial(games.Scripted, widths=(1, 2, 1)), {}, {})


def test_the_kind_of_game_is_recognised(games):
    def kind(env, agent="auto"):
        setup = resolve(agent, env, {}, {})
        return setup.run.competitive, setup.run.eval_stochastic, bool(getattr(setup.agent, "magnet", None))

    assert kind("classic/tictactoe-v3") == kind("classic/tictactoe-v3", "ppo") == (True, False, False)
    assert kind("openspiel:kuhn_poker") == kind(games.Pennies) == (True, True, True)
    assert kind(functools.partial(games.Scripted, same_pay=True)) == (False, False, False)
    assert kind(games.Pennies, "ppo") == (None, False, False)  # a named agent takes it for a team unless it is told
    assert resolve("auto", "openspiel:connect_four", {}, {}).agent.cnn == "board"
    with pytest.raises(SettingError, match="against is for a competitive game"):
        resolve("ppo", "CartPole-v1", {"against": "random"}, {})
    with pytest.raises(EnvError, match="Did you mean"):
        resolve("ppo", "openspiel:kuhn_pokr", {}, {})


def test_a_board_with_continuous_moves_gets_no_log_barrier(games):
    def on_a_board(moves):
        class Board(games.Scripted):
            def observation_space(self, agent):
                return gym.spaces.Box(0, 1, (6, 7, 2))

            def action_space(self, agent):
                return moves

            def observe(self, agent):
                return np.full((6, 7, 2), self.count / 4, np.float32)

        return resolve("auto", Board, {}, {}).agent

    assert on_a_board(gym.spaces.Discrete(2)).log_barrier and on_a_board(gym.spaces.Box(-1, 1)).log_barrier is None


def test_a_match_takes_every_seat(games):
    result = rlkit.evaluate(games.first_legal, "openspiel:tic_tac_toe", against="games:first_legal", episodes=10)
    assert result.info == {"win": 0.5, "draw": 0, "loss": 0.5}  # with these moves, the first player wins
    with pytest.raises(SpaceError, match="made the illegal move 0"):
        rlkit.evaluate("random", "openspiel:tic_tac_toe", against=lambda observation: 0)


def test_a_rule_can_ask_the_game_itself():
    def rule(observation, env):
        return int(np.argmax(env.observe(env.agent_selection)["action_mask"]))

    assert rlkit.evaluate(rule, "classic/tictactoe-v3", against=rule, episodes=2).info["win"] == 0.5


def test_a_match_goes_by_the_lead_and_not_by_the_sign_of_the_returns():
    def loses(own, theirs):
        results = [Evaluation([score, score + 0.1], [1, 1]) for score in (own, theirs)]
        return Evaluator.loses(mock.Mock(match=mock.Mock(side_effect=results)), None, None, 4, 0)

    assert not loses(-1, -9) and loses(1, 9)


@pytest.fixture(scope="module")
def nim(tmp_path_factory):
    out = tmp_path_factory.mktemp("nim") / "run"
    return rlkit.train("ppo", NIM, steps=6000, lr=0.01, eval_every=2000, eval_episodes=20, out=out, **QUICK)


def test_self_play_solves_nim(nim, cli):
    env = nim.policy.make_env()
    env.reset()
    nim.policy.reset()
    for player in env.agent_iter():
        observation, reward, terminated, _, _ = env.last()
        assert not terminated or reward == (1 if player == "player_0" else -1)
        env.step(None if terminated else nim.policy.act({player: observation})[player])
    assert nim.metrics[-1]["eval/rating"] > 0 and nim.metrics[-1]["eval/info/win"] > 0.7
    assert "against random: return" in cli("eval", nim.path, "--against", "random", nim.path).out
    assert rlkit.export_policy(nim.policy, "nim.c").exists()


def test_a_person_plays_in_the_terminal(nim, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("nonsense\n" + "0\n1\n" * 9))
    assert len(rlkit.play(nim, episodes=2).returns) == 2
    out = capsys.readouterr().out
    assert "Type the number" in out and "Moves: 0: pile:1, take:1;" in out and "Game 1: The policy wins." in out


@pytest.mark.parametrize(
    ("agent", "env", "more"),
    [
        ("ppo", "openspiel:kuhn_poker", {"memory": "gru", "memory_size": 3, "epochs": 1, "rollout_length": 4} | FIXED),
        ("dqn", "classic/tictactoe-v3", {"warmup": 16, "updates": 1, "frame_stack": 2, "epsilon": 0.3}),
    ],
)
def test_self_play_resumes_exactly_with_its_pool(agent, env, more, monkeypatch):
    monkeypatch.setattr("rlkit.policy.opponents._FIRST_PERIOD", 16)
    given = {"hidden": [4], "num_envs": 4, "lr": 0.01, "eval_every": 0, "eager": True, "summaries": ["none"]} | more
    whole = rlkit.train(agent, env, steps=128, pool_share=0.5, out="whole", **given)
    rlkit.train(agent, env, steps=64, pool_share=0.5, out="parts", **given)
    parts = rlkit.resume("parts", steps=128)
    assert np.array_equal(whole.policy.model.parameters, parts.policy.model.parameters)
    assert whole.episodes == parts.episodes


def test_workers_play_a_simultaneous_game(games):
    given = {"workers": 2, "competitive": True, "steps": 64, "eager": True, "eval_episodes": 4} | QUICK
    run = rlkit.train("ppo", "games:Pennies", **given | {"rollout_length": 2, "epochs": 1})
    assert {episode["return"] for episode in run.episodes} == {-1, 1} and "eval/rating" in run.metrics[-1]


def test_the_magnets_divergence_and_the_rating_by_hand():
    logits, other = tf.math.log([[0.5, 0.5, 9.0]]), tf.math.log([[0.25, 0.75, 0.1]])
    found = categorical_kl(logits, other, [3], tf.constant([[True, True, False]]))
    assert found.numpy() == pytest.approx([0.5 * np.log(2) + 0.5 * np.log(2 / 3)])
    assert performance_rating([100], [10 / 11], games=10**9) == pytest.approx(500, abs=0.01)


def test_the_log_barrier_holds_a_bad_action_at_the_probability_that_theory_gives():
    """With rewards of 0 and 1, π(bad) = p minimises p + λ · KL(uniform ‖ π) where p · (1 − p) = λ · (1/2 − p)."""

    class Bandit(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            return 0, {"action_mask": [1, 1, 0]}

        def step(self, action):
            return 0, float(action), True, False, {"action_mask": [1, 1, 0]}

    raw = {"normalize_advantage": False, "normalize_reward": False, "entropy": 0, "lr": "linear:0.02,0.001,100%"}
    run = rlkit.train("ppo", Bandit, steps=12_000, eval_every=0, log_barrier=0.3, **QUICK | raw)
    assert run.agent.policy.outputs(0, mask=[1, 1, 0])["probs"] == pytest.approx([0.128, 0.872, 0], abs=0.02)
