"""Batched simulators: how they are made, and what the settings do to their rows."""

import contextlib
import functools
import itertools

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

from rlkit.envs.rewards import TASK_RETURN
from rlkit.envs.rows import as_batch
from rlkit.envs.source import EnvSource
from rlkit.envs.trust import code_named
from rlkit.envs.wrapping import Wrapping
from rlkit.errors import EnvError

MODES = [mode.value for mode in AutoresetMode]


class Clocks(VectorEnv):
    """Row i shows (episode, step), pays the step, and ends after `lengths[i]` steps. It reuses all its arrays.

    Its mask forbids the action `step % 3`. Unless its mode or `resets_rows` says so, it ignores `reset_mask`.
    """

    single_observation_space = spaces.Dict(episode=spaces.Box(0, 1e6, (1,)), step=spaces.Box(0, 1e6, (1,)))
    single_action_space = spaces.Discrete(3)

    def __init__(self, num_envs=5, lengths=(3,), mode="NextStep", resets_rows=False, render_mode=None):
        self.num_envs, self.lengths, self.mode = num_envs, np.resize(lengths, num_envs), mode
        self.resets_rows, self.render_mode = resets_rows or mode == "Disabled", render_mode
        self.metadata = {"autoreset_mode": AutoresetMode(mode), "reset_mask": resets_rows}
        self.metadata["render_modes"] = ["rgb_array"]
        self.episode, self.time = np.zeros((2, num_envs), np.float32)
        self.over, self.seeds = np.zeros(num_envs, bool), []
        self.mask = np.zeros((num_envs, 3), np.int8)

    def look(self):
        self.mask[:] = self.time[:, None] % 3 != np.arange(3)
        observations = {"episode": self.episode[:, None], "step": self.time[:, None]}
        return observations, {"time": self.time, "action_mask": self.mask}

    def restart(self, rows):
        self.episode[rows] += 1
        self.time[rows] = self.over[rows] = 0

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        self.restart(options["reset_mask"] if options and self.resets_rows else slice(None))
        return self.look()

    def step(self, actions):
        self.time += 1
        self.restart(self.over.copy())
        rewards, self.over = self.time.copy(), self.time == self.lengths
        terminated, truncated = self.over & (self.lengths % 2 == 0), self.over & (self.lengths % 2 == 1)
        last = {}
        if self.mode == "SameStep" and self.over.any():
            final, info = ({key: array.copy() for key, array in part.items()} for part in self.look())
            last = {"final_obs": final, "final_info": info}
            self.restart(self.over.copy())
        observations, info = self.look()
        return observations, rewards, terminated, truncated, info | last

    def render(self):
        return [np.full((8, 8, 3), time, np.uint8) for time in self.time]


def opened(env, num_envs, seed=0, **wrapping):
    return contextlib.closing(EnvSource(env, Wrapping(**wrapping)).make_batch(num_envs, seed))


def episodes_of(batch, steps, action=0):
    """Returns each finished episode's row, observations, rewards, whether it terminated, and a reader of its info."""

    def row_of(observations, row):
        return {key: np.array(array[row]) for key, array in observations.items()}

    step, finished = batch.reset(), []
    under_way = [([row_of(step.observations, row)], []) for row in range(batch.num_envs)]
    for _ in range(steps):
        step = batch.step([action] * batch.num_envs)
        ends = step.ends
        finals = itertools.count()
        for row, (seen, paid) in enumerate(under_way):
            paid.append(float(step.rewards[row]))
            if ends is None or not ends.is_last[row]:
                seen.append(row_of(step.observations, row))
                continue
            if ends.valid[row]:
                index = next(finals)
                seen.append(row_of(as_batch(batch.observation_space, ends.final_observations), index))
                info = step.infos.of_row(row) | {"final_mask": ends.final_masks[index]}
                assert list(step.infos.read("time", np.array([row]))[1]) == [info["time"]]
                finished.append((row, seen, paid, bool(ends.is_terminal[row]), info))
            under_way[row] = ([row_of(step.observations, row)], [])
    return finished


@settings(max_examples=80)
@given(
    lengths=st.lists(st.sampled_from([1, 2, 3, 4, 5, 6, 9, 10**6]), min_size=1, max_size=4),
    mode=st.sampled_from(MODES),
    resets_rows=st.booleans(),
    repeat=st.integers(1, 4),
    stack=st.integers(1, 3),
    limit=st.sampled_from([1, 4, 7, 20]),
)
def test_no_transition_crosses_episodes(lengths, mode, resets_rows, repeat, stack, limit):
    kwargs = {"lengths": lengths, "mode": mode, "resets_rows": resets_rows}
    wrapping = {"kwargs": kwargs, "action_repeat": repeat, "frame_stack": stack, "max_episode_steps": limit}
    with opened(Clocks, len(lengths), **wrapping) as batch:
        episodes = episodes_of(batch, 45)
    assert {episode[0] for episode in episodes} == set(range(len(lengths)))
    begun = set()
    for row, seen, paid, terminated, info in episodes:
        start, length = int(seen[0]["step"].max()), min(lengths[row], limit)
        may_be_late = row in begun and not resets_rows and mode != "Disabled"
        assert start < (repeat if may_be_late else 1)
        begun.add(row)
        times = [*range(start, length, repeat), length]
        stacks = [([start] * stack + times[: count + 1])[-stack:] for count in range(len(times))]
        assert [observation["step"].ravel().tolist() for observation in seen] == stacks
        assert len({episode for observation in seen for episode in observation["episode"].ravel()}) == 1
        assert paid == [sum(range(before + 1, after + 1)) for before, after in itertools.pairwise(times)]
        assert info.get(TASK_RETURN, sum(paid)) == sum(range(length + 1))
        assert terminated == (lengths[row] <= limit and length % 2 == 0)
        assert info["time"] == length and list(info["final_mask"]) == [length % 3 != action for action in range(3)]


class Clock(gym.Env):
    """It is what one row of `Clocks` is, without the count of episodes."""

    observation_space = spaces.Dict(step=spaces.Box(0, 1e6, (1,)))
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, length):
        self.length = length

    def look(self):
        return {"step": np.float32([self.time])}, {"time": self.time, "action_mask": np.int8([1, self.time % 2, 1])}

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.look()

    def step(self, action):
        self.time += 1
        observation, info = self.look()
        return observation, float(self.time), self.time == self.length, False, info


@pytest.mark.parametrize("mode", MODES)
def test_the_settings_do_to_a_row_what_they_do_to_a_single_environment(mode):
    wrapping = {"action_repeat": 3, "frame_stack": 2, "max_episode_steps": 8, "previous_action_reward": True}
    makers = [functools.partial(Clock, length) for length in (1, 4, 6, 50)]
    with opened(lambda: SyncVectorEnv(makers, autoreset_mode=mode), 1, **wrapping) as batch:
        episodes = episodes_of(batch, 12, action=1)
    assert len(episodes) == 12 + 6 + 6 + 4
    for row, seen, paid, terminated, _ in episodes:
        env = EnvSource(makers[row], Wrapping(**wrapping)).make_env()
        first, steps = env.reset()[0], [env.step(1) for _ in paid]
        assert env.observation_space == batch.observation_space
        assert data_equivalence(seen, [first, *(step[0] for step in steps)])
        assert paid == [step[1] for step in steps] and steps[-1][2:4] == (terminated, not terminated)


def test_the_cap_counts_the_agents_steps_and_yields_to_a_declared_limit():
    source = EnvSource(Clocks, Wrapping({"lengths": [10**6]}, action_repeat=2)).capped(3)
    with contextlib.closing(source.make_batch(2, 0)) as batch:
        assert [len(episode[2]) for episode in episodes_of(batch, 6)] == [3] * 4
    assert source.cap == 3
    for env, cap in [(Clocks, 10_000), (lambda: gym.make_vec("CartPole-v1", 2), None)]:
        source = EnvSource(env).capped(None)
        source.make_batch(2, 0).close()
        assert source.cap == cap


def test_each_reset_of_a_simulator_has_a_seed_that_follows_from_the_batchs():
    def seeds(seed):
        env = Clocks(lengths=[10**6])
        with opened(env, 5, seed, max_episode_steps=2) as batch:
            episodes_of(batch, 4)
        return env.seeds

    assert seeds(7) == seeds(7) and seeds(7)[0] == 7
    assert len({*seeds(7), *seeds(8)} - {None}) == 6


@pytest.mark.parametrize(
    "env, kwargs, default, asked",
    [
        (Clocks, {}, 5, 3),
        (Clocks, {"num_envs": 4}, 4, 3),
        (lambda num_envs=6: Clocks(num_envs), {}, 6, 3),
        (lambda num_envs: Clocks(num_envs), {}, 32, 3),
        (lambda: Clocks(7), {}, 7, 7),
    ],
)
def test_a_factory_gets_the_number_of_copies_if_it_takes_one(env, kwargs, default, asked):
    source = EnvSource(env, Wrapping(kwargs))
    with contextlib.closing(source.make_batch(3, 0)) as batch:
        assert batch.num_envs == asked
    assert source.is_batched and source.is_callable and source.vector is None
    assert (source.count_copies(None), source.count_copies(3)) == (default, asked)


def test_every_simulator_that_is_made_is_closed():
    made = []
    with opened(lambda: made.append(Clocks()) or made[-1], 1):
        assert [env.closed for env in made] == [True, False]
    with pytest.raises(EnvError, match="agent_id"):
        opened(lambda: made.append(Clocks()) or made[-1], 1, agent_id=True)
    assert all(env.closed for env in made)


@pytest.mark.parametrize("mode", MODES)
def test_a_simulator_of_one_row_is_an_ordinary_environment(mode):
    env = EnvSource(Clocks, Wrapping({"mode": mode}, frame_stack=2, action_repeat=2)).make_env("rgb_array")
    for _ in range(2):
        observation, info = env.reset()
        assert observation in env.observation_space and info["action_mask"].tolist() == [0, 1, 1]
        assert env.step(1)[1:4] == (3, False, False) and env.render().max() == 2
        observation, *outcome, info = env.step(1)
        assert observation["step"].ravel().tolist() == [2, 3] and outcome == [3, False, True] and info["time"] == 3


def test_nested_actions_arrive_as_arrays():
    class Tools(Clocks):
        single_action_space = spaces.Dict(tool=spaces.Discrete(2), force=spaces.Box(-1, 1, (2,)))

        def step(self, actions):
            assert actions["tool"].tolist() == [1, 0] and actions["force"].shape == (2, 2)
            return super().step(actions)

    rows = [{"tool": tool, "force": np.float32([0.5, -0.5])} for tool in (1, 0)]
    with opened(Tools, 2, previous_action_reward=True) as batch:
        batch.reset()
        for actions in (rows, as_batch(batch.action_space, rows)):
            seen = batch.step(actions).observations["previous_action"]
            assert seen.tolist() == [spaces.flatten(batch.action_space, row).tolist() for row in rows]


SHARED = Clocks()


@pytest.mark.parametrize(
    "env, wrapping, message",
    [
        (Clocks, {"wrappers": ("FlattenObservation",)}, "gymnasium.wrappers.vector"),
        (Clocks, {"kwargs": {"size": 3}}, "must take env_kwargs"),
        (lambda num_envs: Clocks(2 * num_envs), {}, "made 6 copies for num_envs=3"),
        (lambda num_envs: Clock(3), {}, "must return a gymnasium.vector.VectorEnv"),
        (lambda: SHARED, {}, "same object twice"),
        (SHARED, {"kwargs": {"mode": "SameStep"}}, "already made"),
        ("envpool:CartPol-v1", {}, "Did you mean CartPole-v1"),
        ("envpool:CartPole-v1", {"kwargs": {"length": 3}}, "length.*Check env_kwargs"),
        ("envpool:CartPole-v1", {"kwargs": {"batch_size": 2}}, "takes no batch_size"),
        ("envpool:CartPole-v1", {"kwargs": {"seed": 2}}, "takes no seed"),
        ("envpool:TicTacToe-v1", {}, "several players"),
        ("envpool:Pong-v5", {"kwargs": {"reward_clip": True}}, "clip_reward"),
        ("envpool:Pong-v5", {"kwargs": {"episodic_life": True}}, "life_loss"),
    ],
)
def test_what_cannot_work_is_refused(env, wrapping, message):
    with pytest.raises(EnvError, match=message):
        source = EnvSource(env, Wrapping(**wrapping))
        for _ in range(2):
            source.make_batch(3, 0).close()


def test_a_simulator_of_fixed_size_gives_no_single_copy():
    with pytest.raises(EnvError, match="always makes 7 copies"):
        EnvSource(lambda: Clocks(7)).make_env()


def first_observations(source, num_envs, seed):
    with contextlib.closing(source.make_batch(num_envs, seed)) as batch:
        return batch.reset().observations.tolist()


@pytest.mark.filterwarnings("error")
def test_row_i_of_a_pool_has_the_seed_plus_i():
    source = cloudpickle.loads(cloudpickle.dumps(EnvSource("envpool:CartPole-v1")))
    assert source.is_batched and source.time_limited and source.batched_time_limit == 500
    rows = first_observations(source, 3, 5)
    assert rows[0] != rows[1] and rows[1:] == first_observations(source, 2, 6)
    with source.make_env() as env:
        assert [env.reset(seed=seed)[0].tolist() for seed in (7, 5, 5)] == [rows[2], rows[0], rows[0]]


def test_a_factory_of_pools_must_take_their_seed():
    import envpool

    def make(num_envs=2, seed=1):
        return envpool.make_gymnasium("CartPole-v1", num_envs=num_envs, seed=seed, num_threads=1)

    assert first_observations(EnvSource(make), 3, 5) == first_observations(EnvSource("envpool:CartPole-v1"), 3, 5)
    with pytest.raises(EnvError, match="parameter seed"):
        EnvSource(lambda: make()).make_batch(2, 0)


def test_a_pool_resets_the_rows_that_end_within_a_repeat():
    with opened("envpool:CartPole-v1", 8, action_repeat=4) as batch:
        batch.reset()
        steps = [batch.step(np.arange(8) % 2 * (time % 3 > 0)) for time in range(30)]
    ended = [step for step in steps if step.ends]
    assert len(ended) > 10 and any(not step.ends.is_last.all() for step in ended)
    for step in ended:
        assert step.ends.valid.all() and np.abs(step.observations[step.ends.is_last]).max() <= 0.05
        assert np.abs(step.ends.final_observations[:, 2]).min() > 0.2


def test_a_pool_takes_a_longer_time_limit_than_its_own():
    with opened("envpool:Pendulum-v1", 2, max_episode_steps=205) as batch:
        batch.reset()
        assert [time for time in range(1, 206) if batch.step(np.zeros((2, 1))).ends] == [205]


def test_a_pools_dict_observations_are_in_their_space_when_stacked():
    with opened("envpool:CartpoleBalance-v1", 2, frame_stack=3, max_episode_steps=2) as batch:
        batch.reset()
        finals = [batch.step(-np.ones((2, 1))) for _ in range(2)][-1].ends.final_observations
    assert finals["velocity"].shape == (2, 3, 2) and finals["velocity"].min() < 0
    assert {key: array[0] for key, array in finals.items()} in batch.observation_space


def test_a_pools_legal_actions_are_its_masks():
    with opened("envpool:Play2048-v1", 16, max_episode_steps=3) as batch:
        step, masks = batch.reset(), []
        for _ in range(7):
            masks.append(np.array(step.masks))
            step = batch.step(masks[-1].argmax(1))
    assert np.shape(masks) == (7, 16, 4) and not np.all(masks) and np.any(masks, -1).all()


def test_a_pools_id_needs_no_trust_but_a_factory_and_a_path_do():
    assert code_named(["envpool:CartPole-v1"], {"max_episode_steps": 3}, ()) == []
    assert len(code_named(["envpool.mine:make", "poles:Poles"], {"base_path": "/some/where"}, ())) == 3
