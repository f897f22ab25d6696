"""Hindsight replay against a naive list of episodes."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from rlkit.envs.probes import BitFlip
from rlkit.envs.spaces import describe
from rlkit.errors import EnvError, SettingError, SpaceError
from rlkit.experience.collector import Recorder, moment
from rlkit.experience.replay import Replay
from rlkit.experience.source import Context
from rlkit.spaces.actions import action_encoder_for
from rlkit.spaces.normalizer import Normalizer, ObservationNormalizer
from rlkit.spaces.observations import Encoder
from rlkit.spaces.reward_normalizer import RewardNormalizer
from rlkit.spaces.settings import ObservationSettings, RewardSettings
from rlkit.training.resolving import resolve

GAMMA, CAPACITY = 0.5, 17
SPACES = {
    "box": spaces.Box(0, 99, (1,)),
    "one-hot": spaces.Discrete(5, start=1),
    "embedded": spaces.MultiDiscrete([100], start=[1]),
}


class Line:
    """Goals are numbers, of which the distance is the cost. Its methods take one goal at a time."""

    def compute_reward(self, achieved, desired, info):
        return -abs(achieved.item() - desired.item())


class EndingLine(Line):
    def compute_terminated(self, achieved, desired, info):
        return achieved == desired


def make(space, env, normalize=False, **settings):
    whole = spaces.Dict(achieved_goal=space, desired_goal=space, a_number=spaces.Box(0, 10**6, (1,)))
    encoder = Encoder(describe(whole))
    network = SimpleNamespace(state_size=1 if "sequence_length" in settings else 0)
    model = SimpleNamespace(
        encoder=encoder, action_encoder=action_encoder_for(describe(spaces.Discrete(2))), network=network
    )
    model.spec = SimpleNamespace(observation_space=describe(whole))
    observations = ObservationNormalizer(encoder, ObservationSettings(normalize_obs=normalize))
    normalizer = Normalizer(observations, RewardNormalizer(RewardSettings(GAMMA)))
    replay = Replay(CAPACITY, 1, **settings)
    replay.attach(Context(encoder.inputs, model, normalizer, GAMMA, 0, [].append, goal_env=env))
    replay.start(2, 1, 1)

    def encode(*rows):
        return encoder(
            [
                dict(zip(("a_number", "achieved_goal", "desired_goal"), ([n], *np.reshape([x, g], (2, *space.shape)))))
                for n, x, g in rows
            ]
        )

    return replay, encode


def play(replay, encode, env, rng, steps):
    """Two environments wander among the goals 1 to 5. A crash costs 10 and terminates."""
    naive, recorder = [], Recorder(2, 0)

    def start():
        return {"at": rng.integers(1, 6), "goal": rng.integers(1, 6), "rows": []}

    def seen(*rows):
        """The recurrent state, if there is one, is the step's number."""
        state = np.float32([row[:1] for row in rows]) if replay.sequence_length else None
        return moment(encode(*rows), None, state)

    games = [start(), start()]
    for step in range(steps):
        before = seen(*[(len(naive) + k, game["at"], game["goal"]) for k, game in enumerate(games)])
        rows = [
            {"number": len(naive) + k, "before": game["at"], "after": rng.integers(1, 6), "goal": game["goal"]}
            for k, game in enumerate(games)
        ]
        for row, game in zip(rows, games):
            row |= {"episode": game["rows"], "crash": rng.random() < 0.15 and row["after"] != row["goal"]}
            game["rows"].append(row)
            game["at"] = row["after"]
        naive += rows
        rewards = np.array([-abs(row["after"] - row["goal"]) - 10 * row["crash"] for row in rows])
        recorder.add(before, {"action": np.zeros((2, 1), np.int32), "reward": rewards})
        (is_last, is_terminal), finals = np.zeros((2, 2), bool), []
        for k, row in enumerate(rows):
            is_terminal[k] = row["crash"] or (isinstance(env, EndingLine) and row["after"] == row["goal"])
            if is_terminal[k] or rng.random() < 0.15:
                finals.append((row["number"] + 2, row["after"], row["goal"]))
                is_last[k], games[k] = True, start()
        if finals:
            recorder.end(is_last, is_terminal, np.ones(2, bool), seen(*finals))
        if step % 3 == 2 or step == steps - 1:
            rollout = recorder.take(seen(*[(len(naive) + k, g["at"], g["goal"]) for k, g in enumerate(games)]))
            replay.context.normalizer.merge(replay.context.normalizer.measure(rollout))
            replay.add(rollout, len(naive))
            replay.sample(np.array(replay.buffer.live))  # so that episodes are indexed bit by bit
    return naive


def naive_return(rows, goal, env):
    """The reward and the discount of these steps under a goal, and the last of them that counts."""
    reward, discount = 0, 1
    for row in rows:
        reward += discount * (env.compute_reward(row["after"], goal, {}) - 10 * row["crash"])
        discount *= GAMMA * (not row["crash"] and not (isinstance(env, EndingLine) and row["after"] == goal))
        if not discount:
            break
    return reward, discount, row


def as_tuple(inputs, next_inputs, reward, discount, row=0):
    return (*(tuple(x[name][row].tolist()) for x in (inputs, next_inputs) for name in sorted(x)), reward, discount)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    space=st.sampled_from(list(SPACES)),
    env=st.sampled_from([Line(), EndingLine()]),
    strategy=st.sampled_from(["future", "final", "episode"]),
    fraction=st.sampled_from([0.5, 1.0]),
    n_step=st.integers(1, 3),
    steps=st.integers(1, 20),
)
def test_the_same_transitions_as_a_naive_list(seed, space, env, strategy, fraction, n_step, steps):
    replay, encode = make(SPACES[space], env, her_goals=strategy, her_fraction=fraction, n_step=n_step)
    naive, expected = play(replay, encode, env, np.random.default_rng(seed), steps), set()
    for first in naive[-CAPACITY:]:
        held = [row for row in first["episode"] if row["number"] in replay.buffer.live]
        future = [row for row in held if row["number"] >= first["number"]]
        sources = {"future": future, "final": held[-1:], "episode": held}[strategy]
        for goal in {row["after"] for row in sources} | ({first["goal"]} if fraction < 1 else set()):
            reward, discount, row = naive_return(future[:n_step], goal, env)
            before, after = (
                encode((first["number"], first["before"], goal)),
                encode((row["number"] + 2, row["after"], goal)),
            )
            expected.add(as_tuple(before, after, reward, discount))
    batch = replay.sample(np.repeat(replay.buffer.live, 300))
    found = zip(batch["reward"].tolist(), batch["discount"].tolist())
    assert {as_tuple(batch["obs"], batch["next_obs"], *x, row) for row, x in enumerate(found)} == expected


@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    env=st.sampled_from([Line(), EndingLine()]),
    strategy=st.sampled_from(["future", "final", "episode"]),
    length=st.integers(1, 4),
    burn_in=st.integers(0, 2),
    n_step=st.integers(1, 3),
    steps=st.integers(1, 20),
)
def test_a_sequence_and_its_history_have_one_new_goal(seed, env, strategy, length, burn_in, n_step, steps):
    memory = {"sequence_length": length, "burn_in": burn_in, "n_step": n_step}
    replay, encode = make(SPACES["box"], env, her_goals=strategy, her_fraction=1, **memory)
    naive = play(replay, encode, env, np.random.default_rng(seed), steps)
    drawn = np.repeat(replay.buffer.live, 5)
    batch = replay.sample(drawn)
    for index, number in enumerate(drawn):
        history = batch["history"]["vector"][index]  # of the step's number, the achieved goal and the desired one
        (goal,) = set(history[:, 2])
        held = [row for row in naive[number]["episode"] if row["number"] in replay.buffer.live]
        future = [row for row in held if row["number"] >= number]
        assert goal in {row["after"] for row in {"future": future, "final": held[-1:], "episode": held}[strategy]}
        rows = index * length + np.flatnonzero(batch["valid"].reshape(-1, length)[index])
        assert number in batch["indices"][rows] and batch["positions"]["state"][index] == history[0, 0]
        for row in rows:
            summed = [step for step in held if step["number"] >= batch["indices"][row]][:n_step]
            reward, discount, last = naive_return(summed, goal, env)
            assert (batch["reward"][row], batch["discount"][row]) == (reward, discount)
            at, next_at = (burn_in + batch["positions"][name].ravel()[row] for name in ("at", "next_at"))
            assert history[at, :2].tolist() == [summed[0]["number"], summed[0]["before"]]
            assert history[next_at, :2].tolist() == [last["number"] + 2, last["after"]]


def test_both_goals_are_normalised_alike():
    replay, encode = make(SPACES["box"], Line(), normalize=True, her_goals="future")
    naive = play(replay, encode, Line(), np.random.default_rng(0), 12)
    goals, statistics = (
        [row[key] for row in naive for key in ("before", "goal")],
        replay.context.normalizer.observations.statistics(),
    )
    assert statistics["vector/shift"].tolist() == pytest.approx([11.5, np.mean(goals), np.mean(goals)])
    assert statistics["vector/scale"][1:].tolist() == pytest.approx([1 / np.std(goals)] * 2)


def test_a_function_that_takes_a_batch_for_one_goal_is_called_goal_by_goal():
    class Summing:
        def compute_reward(self, achieved, desired, info):
            return np.cumsum(-np.abs(achieved - desired))

    batches = []
    for env in (Line(), Summing()):
        replay, encode = make(SPACES["box"], env, her_goals="future")
        play(replay, encode, env, np.random.default_rng(0), 12)
        batches.append(replay.sample(np.array(replay.buffer.live))["reward"].tolist())
    assert batches[0] == batches[1]


def bits(**changes):
    env = BitFlip(3)
    vars(env).update(changes)
    return env


@pytest.mark.parametrize(
    ("env", "more", "error", "message"),
    [
        ("CartPole-v1", {}, SpaceError, "lacks .*achieved_goal and .*desired_goal"),
        (lambda: bits(compute_reward=None), {}, SpaceError, r"lacks compute_reward\."),
        (bits, {"obs_keys": ["achieved_goal"]}, SpaceError, r"lacks the observation's entry desired_goal\."),
        (lambda: bits(compute_reward=lambda a, b, info: a.cost), {}, EnvError, "compute_reward.*failed.*cost"),
        (lambda: bits(compute_reward=lambda a, b, info: 0), {}, EnvError, "compute_reward gives the same"),
        (lambda: bits(compute_reward=lambda a, b, info: info.get("success")), {}, EnvError, r"info\['success'\]"),
        (lambda: gym.wrappers.NormalizeReward(bits()), {}, EnvError, "NormalizeReward keeps running statistics"),
        (bits, {"action_repeat": 2}, SettingError, "cannot go with action_repeat"),
        (lambda: None, {}, SettingError, "vector environment"),
    ],
)
def test_what_does_not_fit_is_refused_before_any_work(env, more, error, message):
    env = gym.vector.SyncVectorEnv([bits]) if message == "vector environment" else env
    with pytest.raises(error, match=message):
        resolve("dqn", env, {"her": True} | more, {})
