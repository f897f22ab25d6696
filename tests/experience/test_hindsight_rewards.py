"""Relabelled rewards against what the wrapped task pays for the same step, and the checks against real rewards."""

import functools
import json
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import ClipReward, TransformObservation, TransformReward
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

import rlkit
from rlkit.envs.source import EnvSource
from rlkit.envs.spaces import describe
from rlkit.errors import EnvError
from rlkit.experience.collector import Collector
from rlkit.experience.replay import Replay
from rlkit.experience.source import Context
from rlkit.spaces.actions import action_encoder_for
from rlkit.spaces.normalizer import Normalizer, ObservationNormalizer
from rlkit.spaces.observations import Encoder
from rlkit.spaces.reward_normalizer import RewardNormalizer
from rlkit.spaces.settings import ObservationSettings, RewardSettings
from rlkit.training.resolving import resolve

GOAL_KEYS = ("achieved_goal", "desired_goal")
WALL, LIMIT = 5, 12


class Track(gym.Env):
    """Walk among the places 0 to 5. A step into the wall beyond them is a crash, which compute_reward leaves out."""

    action_space = spaces.Discrete(3)

    def __init__(self, dense=False, miss=-1, crash=0, fuel=0, ends=False, moves=None, form="either"):
        self.dense, self.miss, self.crash, self.fuel, self.ends = dense, miss, crash, fuel, ends
        self.moves, self.form = moves, form
        self.observation_space = spaces.Dict({key: spaces.Box(0, WALL, (1,)) for key in GOAL_KEYS})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = options or self.np_random.choice(WALL + 1, 2, replace=False)
        self.time = 0
        return self.seen(), {}

    def seen(self):
        return {"achieved_goal": np.float32([self.place]), "desired_goal": np.float32([self.goal])}

    def step(self, action):
        crashed = bool(self.crash and self.place + action - 1 > WALL)
        self.place, self.time = np.clip(self.place + action - 1, 0, WALL), self.time + 1
        if self.moves == "before paying" and self.time == 4:
            self.goal = self.np_random.integers(WALL + 1)
        reached, info = self.place == self.goal, {"burnt": self.fuel * abs(action - 1), "name": "track"}
        reward = self.worth(abs(self.place - self.goal), info["burnt"]) - self.crash * crashed
        if self.moves == "after paying" and reached:
            self.goal = self.np_random.integers(WALL + 1)
        return self.seen(), float(reward), bool(crashed or (self.ends and reached)), self.time == LIMIT, info

    def worth(self, distance, burnt):
        return (-distance if self.dense else self.miss + (distance < 0.5)) * (1 + burnt)

    def compute_reward(self, achieved, desired, info):
        distance = np.abs(achieved - desired).sum(1 if self.form == "batches" else -1)
        if not self.fuel:
            return self.worth(float(distance) if self.form == "one" else distance, 0)
        return self.worth(distance, np.array([x["burnt"] for x in info]) if self.form == "batches" else info["burnt"])

    def compute_terminated(self, achieved, desired, info):
        return self.ends & (achieved == desired).all(-1)


class Repaid(gym.Wrapper):
    """It changes rewards without being a RewardWrapper, and drops the info."""

    def __init__(self, env, function):
        super().__init__(env)
        self.function = function

    def step(self, action):
        observation, reward, terminated, truncated, _ = self.env.step(action)
        return observation, self.function(reward, action), terminated, truncated, {}


def shrunk(env, keys=GOAL_KEYS):
    space = spaces.Dict({key: spaces.Box(0, WALL / 16 if key in keys else WALL, (1,)) for key in GOAL_KEYS})
    return TransformObservation(env, lambda seen: seen | {key: seen[key] / 16 for key in keys}, space)


REWARD_WRAPPERS = {
    "none": lambda env: env,
    "transform": lambda env: TransformReward(env, lambda reward: 3 * reward + 1),
    "clip": lambda env: ClipReward(env, -2, 0.5),
    "tenth": lambda env: Repaid(env, lambda reward, _: reward / 10),
    "shift": lambda env: Repaid(env, lambda reward, _: reward - 2),
    "action cost": lambda env: Repaid(env, lambda reward, action: reward - 0.25 * abs(action - 1)),
}


def filled(make, steps=600, seed=0, **options):
    """A hindsight replay of random play, and the notices that it gave."""
    envs, notices, rng = EnvSource(make).make_batch(2, seed), [], np.random.default_rng(seed)
    space = describe(envs.observation_space)
    model = SimpleNamespace(encoder=Encoder(space), action_encoder=action_encoder_for(describe(envs.action_space)))
    model.picking = None
    model.spec, model.network = SimpleNamespace(observation_space=space), SimpleNamespace(state_size=0)
    model.head, model.run, model.initial_state = None, None, lambda count: None
    observations = ObservationNormalizer(model.encoder, ObservationSettings(normalize_obs=False))
    normalizer = Normalizer(observations, RewardNormalizer(RewardSettings(0.5)))
    replay = Replay(steps, 1, her_goals="future", her_fraction=1, **options)
    spare = EnvSource(make).make_batch(1, 0).envs[0]
    replay.attach(Context(model.encoder.inputs, model, normalizer, 0.5, 0, notices.append, goal_env=spare))
    replay.start(envs.num_envs, 1, 1)
    random = SimpleNamespace(recorded=False, choose=lambda *_: rng.integers(0, 3, (envs.num_envs, 1), np.int32))
    collector = Collector(envs, model, random, seed, tapped_info=replay.tapped_info)
    replay.add(collector.collect(steps // envs.num_envs, 0)[0], steps)
    return replay, notices


def sample(replay):
    return replay.sample(np.array(replay.buffer.live))


def assert_paid_as_by(env, batch, unit=1):
    """Puts the environment where each row starts, with that row's goal, and takes its action."""
    rows = np.c_[batch["obs"]["vector"] * unit, batch["action"], batch["reward"], batch["discount"]]
    for place, goal, action, reward, discount in np.unique(rows, axis=0):
        env.reset(options=(int(place), int(goal)))
        _, paid, terminated, _, _ = env.step(int(action))
        assert reward == pytest.approx(paid, abs=1e-5)
        assert discount == (0 if terminated else 0.5) or (place, action) == (WALL, 2)  # a crash on the real goal
    assert (batch["next_obs"]["vector"][:, 0] == batch["next_obs"]["vector"][:, 1]).mean() > 0.25


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    task=st.fixed_dictionaries(
        {
            "dense": st.booleans(),
            "miss": st.sampled_from([-1, 0]),
            "crash": st.sampled_from([0, 5]),
            "fuel": st.sampled_from([0, 0.5]),
            "ends": st.booleans(),
            "moves": st.sampled_from([None, "before paying", "after paying"]),
            "form": st.sampled_from(["one", "batches", "either"]),
        }
    ),
    shrinks=st.booleans(),
    wrapper=st.sampled_from(list(REWARD_WRAPPERS)),
    seed=st.integers(0, 999),
)
def test_every_relabelled_reward_is_what_the_wrapped_task_would_have_paid(task, shrinks, wrapper, seed):
    def make():
        return REWARD_WRAPPERS[wrapper](shrunk(Track(**task)) if shrinks else Track(**task))

    assert_paid_as_by(make(), sample(filled(make, 400, seed)[0]), 16 if shrinks else 1)


def test_a_crash_keeps_its_penalty_and_terminates_whatever_the_new_goal():
    batch = sample(filled(lambda: REWARD_WRAPPERS["tenth"](Track(dense=True, crash=5)))[0])
    crashed = (batch["obs"]["vector"][:, 0] == WALL) & (batch["action"][:, 0] == 2)
    assert crashed.any() and not batch["discount"][crashed].any() and batch["discount"][~crashed].all()
    assert batch["reward"][crashed] == pytest.approx(-0.5)


def test_a_cost_that_goes_with_the_distance_is_not_taken_for_the_goals():
    class Hill(Track):
        def step(self, action):
            seen, reward, *rest = super().step(action)
            return seen, reward - 0.3 * self.place, *rest

    assert_paid_as_by(Hill(dense=True), sample(filled(lambda: Hill(dense=True))[0]))


class Bonus(Track):
    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, reward + 10 * (self.place == self.goal), *rest


class OwnGoal(Track):
    """Its space has no bounds, so that sampled goals prove nothing."""

    goal = 0

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict({key: spaces.Box(-np.inf, np.inf, (1,)) for key in GOAL_KEYS})

    def compute_reward(self, achieved, desired, info):
        return (achieved[0] == self.goal) - 1.0


class ToldDistance(Track):
    def step(self, action):
        return *super().step(action)[:4], {"distance": abs(self.place - self.goal)}

    def compute_reward(self, achieved, desired, info):
        return (info["distance"] == 0) - 1.0


class ToldOfBonus(Bonus):
    def step(self, action):
        return *super().step(action)[:4], {"arrived": self.place == self.goal}

    def compute_reward(self, achieved, desired, info):
        return -abs(achieved - desired).sum() + 10 * info["arrived"]


class Twice(gym.Wrapper):
    def step(self, action):
        self.env.step(1)
        return self.env.step(action)


CANNOT_BE_RIGHT = {
    "into compute_reward": lambda: Bonus(dense=True),
    "compute_reward gives the same": OwnGoal,
    "gives the same .* or by info": ToldDistance,
    "reads info..arrived": lambda: ToldOfBonus(dense=True),
    "Repaid changes them": lambda: Repaid(Track(dense=True), lambda reward, _: -(reward**2)),
    "in different ways": lambda: shrunk(Track(), ["desired_goal"]),
    "several steps at once": lambda: Twice(Track()),
}


@pytest.mark.parametrize("cause", CANNOT_BE_RIGHT)
def test_real_steps_show_where_relabelling_cannot_be_right(cause):
    with pytest.raises(EnvError, match=f"her cannot relabel.*{cause}"):
        sample(filled(CANNOT_BE_RIGHT[cause])[0])
    replay, _ = filled(CANNOT_BE_RIGHT[cause], her_optional=True)
    with pytest.warns(UserWarning, match=f"left out.*{cause}"):
        batch = sample(replay)
    resumed, _ = filled(CANNOT_BE_RIGHT[cause], her_optional=True)
    resumed.set_state(json.loads(json.dumps(replay.get_state())))
    for each in (batch, sample(resumed)):
        assert np.array_equal(each["obs"]["vector"], replay.buffer.read("obs/vector", np.array(replay.buffer.live)))


def test_relabelling_waits_for_a_scale_that_no_real_step_has_shown():
    class Unreachable(Track):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed, options=(0, 2.5))

    replay, notices = filled(lambda: REWARD_WRAPPERS["tenth"](Unreachable()))
    assert sample(replay)["reward"] == pytest.approx(-0.1) and "waits" in notices[-1]
    assert set(sample(filled(lambda: REWARD_WRAPPERS["transform"](Unreachable()))[0])["reward"]) == {-2, 1}


class Nested(Track):
    """A goal has a part that is read as a number, and one that goes through the embedding."""

    def __init__(self):
        super().__init__(dense=True)
        goal = spaces.Dict(at=spaces.Box(0, WALL, (1,)), codes=spaces.Tuple([spaces.Discrete(100, start=1)]))
        self.observation_space = spaces.Dict(dict.fromkeys(GOAL_KEYS, goal))

    def seen(self):
        return {key: {"at": at, "codes": (int(at[0]) + 1,)} for key, at in super().seen().items()}

    def compute_reward(self, achieved, desired, info):
        return -(abs(achieved["at"] - desired["at"]).sum(-1) + abs(achieved["codes"][0] - desired["codes"][0])) / 2

    compute_terminated = None


@pytest.mark.parametrize("wrapper", ["none", "tenth"])
def test_nested_goals(wrapper):
    batch = sample(filled(lambda: REWARD_WRAPPERS[wrapper](Nested()))[0])
    assert_paid_as_by(REWARD_WRAPPERS[wrapper](Nested()), batch)
    assert np.array_equal(batch["obs"]["index"] - [0, 100], batch["obs"]["vector"])


class Pair(ParallelEnv):
    """Two agents, each on a track of its own, which it leaves at its goal."""

    def __init__(self):
        self.metadata, self.possible_agents = {}, ["a", "b"]
        self.tracks = {agent: Track(ends=True) for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.tracks[agent].observation_space

    def action_space(self, agent):
        return Track.action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        seen = {agent: self.tracks[agent].reset(seed=seed + k)[0] for k, agent in enumerate(self.agents)}
        return seen, {agent: {} for agent in seen}

    def step(self, actions):
        results = {agent: self.tracks[agent].step(action) for agent, action in actions.items()}
        self.agents = [agent for agent, result in results.items() if not any(result[2:4])]
        return tuple(dict(zip(results, column)) for column in zip(*results.values()))

    def compute_reward(self, *arguments):
        return self.tracks["a"].compute_reward(*arguments)

    def compute_terminated(self, *arguments):
        return self.tracks["a"].compute_terminated(*arguments)


class TeamTenth(BaseParallelWrapper):
    def step(self, actions):
        seen, rewards, *rest = self.env.step(actions)
        return seen, {agent: reward / 10 for agent, reward in rewards.items()}, *rest


@pytest.mark.parametrize(("make", "wrapper"), [(Pair, "none"), (lambda: TeamTenth(Pair()), "tenth")])
def test_teams(make, wrapper):
    assert_paid_as_by(REWARD_WRAPPERS[wrapper](Track(ends=True)), sample(filled(make)[0]))
    assert resolve("auto", make, {"max_episode_steps": 100}, {}).agent.gamma == 0.99


@pytest.mark.parametrize(("limit", "gamma"), [(None, 0.95), (10, 0.95), (50, 0.98), (700, 0.9986)])
def test_autos_discount_follows_the_time_limit(limit, gamma):
    chosen = resolve("auto", Track, {"max_episode_steps": limit, "memory": "gru"}, {}).agent
    assert (chosen.her, chosen.her_optional, chosen.gamma) == (True, True, gamma)


def test_auto_says_why_it_leaves_hindsight_out_and_takes_no_step():
    class Told(Track):
        step = reset = None

        def compute_reward(self, achieved, desired, info):
            return info["is_success"]

    setup = resolve("auto", Told, {}, {})
    assert not setup.agent.her and "without hindsight" in setup.choice and "info['is_success']" in setup.choice
    assert not resolve("auto", Track, {"her": True}, {}).agent.her_optional


def wrapped_track():
    return REWARD_WRAPPERS["tenth"](shrunk(Track(fuel=0.5)))


TINY = {"her": True, "her_fraction": 1, "hidden": [4], "eager": True, "normalize_obs": False, "gamma": 0.5}
TINY |= {"n_step": 1}


def test_a_run_behind_wrappers_resumes_exactly():
    settings = TINY | {"warmup": 96, "updates": 1, "progress": False, "eval_every": 0, "summaries": "none"}
    train = functools.partial(rlkit.train, "dqn", wrapped_track, epsilon=1, lr=5e-4, **settings)
    whole = train(steps=256, out="whole").agent
    assert_paid_as_by(wrapped_track(), sample(whole.trainer.source), 16)
    train(steps=160, out="part")
    resumed = rlkit.resume("part", steps=256, env=wrapped_track).agent
    assert np.array_equal(resumed.trainer.parameters, whole.trainer.parameters)


def test_an_own_loop_behind_wrappers():
    env = wrapped_track()
    agent = rlkit.agents.DQN(env.observation_space, env.action_space, goal_env=env, warmup=1000, **TINY)
    for seed in range(20):
        obs, _ = env.reset(seed=seed)
        for _ in range(LIMIT):
            after, reward, *flags, _ = env.step(action := agent.act(obs))
            agent.observe(obs, action, reward, after, *flags)
            obs = after
    assert_paid_as_by(wrapped_track(), sample(agent.trainer.source), 16)
