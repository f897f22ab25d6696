"""The open record: its flags and views, and the keys that an agent adds to it."""

import dataclasses

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rlkit
from rlkit import parts
from rlkit.agents import DQN, PPO
from rlkit.envs.probes import Constant, Counting
from rlkit.envs.source import EnvSource
from rlkit.errors import EnvError, SpaceError
from rlkit.experience.collector import Collector

PLAIN = {"hidden": [], "lr": 0, "eager": True, "normalize_obs": False, "normalize_reward": False}
QUIET = {"recipe": "none", "progress": False, "eval_every": 0, "summaries": "none"}


class Reporting(Counting):
    """A step's info has the observation that it led to, and a cost. A reset's has other numbers under those keys."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"place": np.full(2, -1.0), "cost": -1.0}

    def step(self, action):
        obs, *outcome, _ = super().step(action)
        return obs, *outcome, {"place": obs.astype(float), "cost": 10.0 * self.episode + self.time}


class Informed:
    def build(self):
        return dataclasses.replace(super().build(), info_keys=("place", "cost"))


class InformedDQN(Informed, DQN):
    pass


class InformedPPO(Informed, PPO):
    pass


PACE = {
    InformedDQN: {"warmup": 0, "update_every": 12, "updates": 1, "batch_size": 200, "n_step": 2},
    InformedPPO: {"rollout_length": 6, "epochs": 1, "batch_size": 6},
}


def watching(batches):
    return {"look": lambda batch, _: batches.append(batch) or 0.0}


def vector(mode, make=Reporting):
    return SyncVectorEnv([make, lambda: make(longest=2)], autoreset_mode=mode)


def play(agent, env, steps):
    obs, _ = env.reset()
    for _ in range(steps):
        after, reward, terminated, truncated, info = env.step(action := agent.act(obs))
        agent.observe(obs, action, reward, after, terminated, truncated, info=info)
        agent.update()
        obs = env.reset()[0] if terminated or truncated else after


def collector(env):
    envs, space = EnvSource(env).make_batch(1, 0), Counting().observation_space
    agent = DQN(space, envs.action_space, **PLAIN)
    return Collector(envs, agent.policy.model, agent.plan.exploration, 0)


def test_a_rollouts_views_and_flags():
    collecting = collector(Counting)
    first, second = collecting.collect(4, 0)[0], collecting.collect(2, 4)[0]
    assert first.observations["vector"][:, 0].tolist() == [[0, 0], [1, 0], [1, 1], [2, 0], [2, 1]]
    inputs, masks = first.successors()
    assert inputs["vector"][:, 0].tolist() == [[0, 1], [1, 1], [1, 2], [2, 1]] and masks is None
    assert first.actions.shape == (4, 1, 1) and first.actions is first.record["action"]
    assert first.rewards.T.tolist() == [[1, 1, 2, 1]] and first.discounts.T.tolist() == [[0, 1, 1, 1]]
    assert first.resets.T.tolist() == [[True, False, True, False]]
    assert first.valid.T.tolist() == [[True] * 4] and first.steps == 4
    assert first.record["is_first"].T.tolist() == [[True, True, False, True]]
    assert second.record["is_first"].T.tolist() == [[False, False]]
    assert collecting.collect(2, 6)[0].record["is_first"].T.tolist() == [[True, False]]
    first.rewards = first.rewards + 1
    assert first.record["reward"].T.tolist() == [[2, 2, 3, 2]]


def test_a_step_that_is_spent_on_a_reset_is_not_valid():
    rollout, _ = collector(SyncVectorEnv([Counting], autoreset_mode=AutoresetMode.NEXT_STEP)).collect(6, 0)
    valid = rollout.valid[:, 0]
    assert valid.tolist() == [True, False, True, True, False, True] and rollout.steps == 4
    assert rollout.observations["vector"][:-1][valid, 0].tolist() == [[0, 0], [1, 0], [1, 1], [2, 0]]
    assert rollout.successors()[0]["vector"][valid, 0].tolist() == [[0, 1], [1, 1], [1, 2], [2, 1]]
    assert rollout.record["is_first"][valid, 0].tolist() == [True, True, False, True]


@pytest.mark.parametrize("cls", PACE)
@pytest.mark.parametrize("way", ["plain", "observe", *AutoresetMode])
def test_info_reaches_the_rows_of_its_steps(cls, way):
    batches = []
    settings = PLAIN | PACE[cls] | {"metrics": watching(batches)}
    if way == "observe":
        env = Reporting()
        play(cls(env.observation_space, env.action_space, **settings), env, 36)
    elif way == "plain":
        rlkit.train(cls, Reporting, steps=36, num_envs=2, **settings | QUIET)
    else:
        rlkit.train(cls, vector(way), steps=36, **settings | QUIET)
    seen, spent = set(), 0
    for batch in batches:
        valid = np.ones(len(batch.action), bool) if batch.valid is None else batch.valid.numpy()
        place = (batch.obs["vector"].numpy() + np.array([0, 1])) * valid[:, None]
        assert np.array_equal(batch.extras["info/place"], place)
        assert np.array_equal(batch.extras["info/cost"], place @ [10, 1])
        assert batch.valid is None or np.array_equal(batch.weight > 0, valid)
        seen, spent = seen | set(map(tuple, place.tolist())), spent + np.sum(~valid)
    assert seen >= {(0, 1), (1, 1), (1, 2), (2, 1), (3, 2)}  # with the last steps of both kinds of end
    assert (spent > 0) == (cls is InformedPPO and way is AutoresetMode.NEXT_STEP)


@pytest.mark.parametrize(
    ("cost", "message"),
    [({}, "info must have the key 'cost'")]
    + [({"cost": x}, r"info\['cost'\] must be finite numbers") for x in (np.nan, np.inf, "high")],
    ids=["missing", "nan", "inf", "text"],
)
@pytest.mark.parametrize("way", ["plain", "observe", *AutoresetMode])
def test_an_entry_that_is_missing_or_no_finite_number_is_named(cost, message, way):
    class Faulty(Counting):
        def step(self, action):
            *step, _ = super().step(action)
            return *step, {"place": 0.0} | cost

    if way == "observe":
        env = Faulty()
        with pytest.raises(SpaceError, match=message):
            play(InformedDQN(env.observation_space, env.action_space, **PLAIN), env, 1)
    else:
        with pytest.raises(EnvError, match=rf"in step\(\) at step \d+, the {message}"):
            rlkit.train(InformedDQN, Faulty if way == "plain" else vector(way, Faulty), steps=8, **PLAIN | QUIET)


class Unique(Constant):
    def observe(self):
        return [self.np_random.random()]


@pytest.mark.parametrize("stop", [12, 24], ids=["resumed before the late key", "resumed after it"])
def test_a_key_that_a_replay_adds_comes_back_with_its_transition_also_late_and_after_a_resume(stop):
    batches, observations = [], []

    class Tagging(parts.Replay):
        def add(self, rollout, step):
            observations.extend(rollout.record["obs/vector"].ravel())
            rollout.record["extras/tag"] = rollout.record["obs/vector"] + 1
            if step > 12:
                rollout.record["extras/late"] = np.arange(step - 6, step)[:, None]
            super().add(rollout, step)

    class Tagged(DQN):
        def build(self):
            return dataclasses.replace(super().build(), experience=Tagging(30, 400, update_every=6, n_step=2))

    given = {"metrics": watching(batches)}
    run = rlkit.train(Tagged, Unique, steps=stop, num_envs=1, overlap=False, **PLAIN | QUIET | given)
    rlkit.resume(run.path, agent=Tagged, env=Unique, steps=36, **given)
    for step, batch in zip(range(6, 37, 6), batches, strict=True):
        obs = batch.obs["vector"].numpy()
        numbers = np.array([observations.index(x) for x in obs[:, 0]])
        assert set(numbers) == set(range(max(step - 30, 0), step))
        assert np.array_equal(batch.extras["tag"], obs + 1) and ("late" in batch.extras) == (step > 12)
        if step > 12:
            assert np.array_equal(batch.extras["late"], numbers * (numbers >= 12))
