"""Masks that are not in `info`. The environments here fail on an illegal action."""

import functools
import sys
import tomllib

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import tomli_w
from gymnasium import spaces

import rlkit
from rlkit.agents import DQN
from rlkit.envs.masks import find_entry
from rlkit.envs.spaces import describe
from rlkit.errors import EnvError, SpaceError


class Slots(gym.Env):
    """Fill four of five slots, each once, and the episode is truncated."""

    metadata = {"render_modes": ["human"]}  # noqa: RUF012
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(5)

    def __init__(self, strict=True, render_mode=None):
        self.strict = strict

    def observe(self):
        return np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.free, self.moves = np.ones(5, np.int8), 0
        return self.observe(), {}

    def step(self, action):
        assert self.free[action] or not self.strict
        reward, self.free[action], self.moves = float(self.free[action]), 0, self.moves + 1
        return self.observe(), reward, False, self.moves == 4, {}


class ByMethod(Slots):
    def action_masks(self):
        return [bool(free) for free in self.free]


class ByEntry(Slots):
    observation_space = spaces.Dict(seen=Slots.observation_space, action_mask=spaces.MultiBinary(5))

    def observe(self):
        return {"seen": super().observe(), "action_mask": self.free.copy()}


@pytest.mark.parametrize("settings", [{}, {"frame_stack": 3}, {"wrappers": ["FrameStackObservation(2)"]}], ids=str)
@pytest.mark.parametrize("env", [ByMethod, ByEntry])
def test_training_evaluation_and_play_take_only_legal_actions(env, settings, train, monkeypatch):
    monkeypatch.setitem(gym.registry, "Slots-v0", gym.envs.registration.EnvSpec("Slots-v0", env))
    monkeypatch.setenv("DISPLAY", ":99")
    policy = rlkit.load_policy(train("Slots-v0", **settings).path)
    assert policy.info["return"] == rlkit.evaluate(policy).mean == 4
    assert rlkit.play(policy).returns == [4]
    made = policy.make_env()
    obs, info = made.reset()
    for _ in range(4):
        obs, *_, info = made.step(policy.act(obs, None if env is ByEntry else info["action_mask"]))
        np.testing.assert_array_equal(info["action_mask"], made.unwrapped.free)


def test_a_saved_policy_finds_the_entry_in_every_call(train):
    policy = train(ByEntry).policy
    assert rlkit.evaluate(policy, ByEntry).mean == 4
    batch = {"seen": np.zeros((5, 1)), "action_mask": np.eye(5)}
    each = [{key: value[index] for key, value in batch.items()} for index in range(5)]
    assert policy.act_batch(batch)[0].tolist() == policy.act_batch(each)[0].tolist() == [0, 1, 2, 3, 4]
    assert [[action for action, _ in policy.top_k(obs, 3)] for obs in each] == [[0], [1], [2], [3], [4]]
    assert policy.act(each[0], mask=[0, 0, 1, 0, 0]) == 2


@pytest.mark.parametrize(
    ("kind", "mode"), [*(("Sync", mode) for mode in ("NextStep", "SameStep", "Disabled")), ("Async", "NextStep")]
)
@pytest.mark.parametrize("env", [ByMethod, ByEntry])
def test_vector_environments_take_only_legal_actions(env, kind, mode, make_batch, ends_of):
    cloudpickle.register_pickle_by_value(sys.modules[__name__])  # another process cannot import this file
    arguments = {"context": "spawn"} if kind == "Async" else {}
    envs = getattr(gym.vector, f"{kind}VectorEnv")([env] * 2, autoreset_mode=mode, **arguments)
    batch = make_batch(envs)
    step, finals = batch.reset(), []
    for _ in range(12):
        step = batch.step([np.argmax(mask) for mask in step.masks])
        finals += [end.mask for end in ends_of(step) if end.kind == "truncated"]
    envs.close()
    if (env, mode) != (ByMethod, "SameStep"):  # there, the method is out of reach before the reset
        assert {tuple(mask) for mask in finals} == {(0, 0, 0, 0, 1)}


def test_a_tuple_entry_holds_a_mask_for_each_choice():
    observed = describe(spaces.Dict(action_mask=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiBinary(3)])))
    entry = find_entry(observed, describe(spaces.MultiDiscrete([2, 3])), stacked=False)
    (mask,) = entry.read_batch({"action_mask": (np.int8([[0, 1]]), np.int8([[1, 0, 1]]))})
    assert mask.tolist() == [0, 1, 1, 0, 1]
    assert find_entry(observed, describe(spaces.MultiBinary(5)), stacked=False) is None


def with_method(method):
    return type("Other", (Slots,), {"action_masks": method})


def with_entry(space, value):
    members = {"observation_space": spaces.Dict(action_mask=space), "observe": lambda _: {"action_mask": value}}
    return type("Other", (Slots,), members)


@pytest.mark.parametrize(
    "env",
    [
        with_method(lambda self: [1, 0]),
        with_method(lambda self: [0, 1, 2, 3, 4]),
        with_method(lambda self, player: [1, 0, 0, 0, 0]),
        with_method(lambda self: {"move": [1]}),
        with_entry(spaces.MultiBinary(3), [1, 0, 0]),
        with_entry(spaces.MultiBinary([2, 5]), [[1, 0, 0, 0, 0]] * 2),
        with_entry(spaces.Box(-9, 9, (5,)), [0, -9, 0.5, 0, 0]),
    ],
)
def test_what_does_not_fit_the_actions_is_an_error(env, make_batch):
    for given in (env, gym.vector.SyncVectorEnv([env] * 2)):
        with pytest.raises(EnvError, match=r"needs 5 flags.*find_masks=false"):
            make_batch(given).reset()
        assert make_batch(given, find_masks=False).reset().masks is None


def test_a_method_may_fail_only_where_no_episode_goes_on(make_batch):
    env = with_method(lambda self: [1 // (4 - self.moves) >= 0] * 5)
    batch = make_batch(env)
    batch.reset()
    assert [batch.step([move, move]).ends is None for move in range(4)] == [True, True, True, False]
    batch = make_batch(gym.vector.SyncVectorEnv([env, ByMethod, lambda: gym.wrappers.TimeLimit(env(strict=False), 2)]))
    batch.reset()
    with pytest.raises(EnvError, match="raised ZeroDivisionError"):
        for move in range(4):
            batch.step([move] * 3)


def closing_after(moves):
    return with_method(lambda self: self.free * (self.moves < moves))


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep", "Disabled"])
def test_only_a_final_observation_may_have_no_legal_action(mode, train):
    def made(moves):
        env = closing_after(moves)
        return gym.vector.SyncVectorEnv([env] * 2, autoreset_mode=mode) if mode else env

    assert train(made(4), eval_every=0, warmup=100).episodes[0]["return"] == 4
    with pytest.raises(EnvError, match="at step 4, the action mask allows no action"):
        train(made(2), eval_every=0, out="other")


def test_the_own_loop_refuses_a_bad_mask():
    env = with_entry(spaces.MultiBinary(3), [1, 0, 0])()
    agent, (obs, _) = DQN(env.observation_space, env.action_space, hidden=[4], eager=True), env.reset()
    assert agent.act(obs, mask=[0, 0, 1, 0, 0]) == 2
    for mask, message in [(None, "must have 5 flags"), ([0] * 5, "allows no action")]:
        with pytest.raises(SpaceError, match=message):
            agent.act(obs, mask=mask)


def test_the_mask_in_info_wins(make_batch):
    class Both(ByMethod):
        def reset(self, **arguments):
            return super().reset(**arguments)[0], {"action_mask": [0, 0, 0, 1, 0]}

    assert make_batch(Both).reset().masks == [[0, 0, 0, 1, 0]] * 2


def test_a_run_from_before_the_setting_and_its_policy_go_on_without_masks(train):
    env = functools.partial(ByEntry, strict=False)
    file = train(env).path / "config.toml"
    config = tomllib.loads(file.read_text())
    assert config.pop("find_masks") is True
    del config["env_seeding"], config["atari_start"]  # format 1 has none of the three
    file.write_text(tomli_w.dumps(config))
    policy = rlkit.load_policy(rlkit.resume(file.parent, env=env, steps=80).path, last=True)
    assert len(policy.top_k({"seen": [0], "action_mask": [1, 0, 0, 0, 0]}, 5)) == 5
    assert "action_mask" not in policy.make_env(env).reset()[1]


def test_the_own_loop_and_its_saved_policy_find_the_entry():
    env = ByEntry()
    settings = {"hidden": [4], "warmup": 8, "batch_size": 4, "update_every": 8, "replay_size": 50, "eager": True}
    agent = DQN(env.observation_space, env.action_space, **settings)
    obs, _ = env.reset()
    for _ in range(24):
        action = agent.act(obs)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        agent.observe(obs, action, reward, next_obs, terminated, truncated)
        agent.update()
        obs = env.reset()[0] if truncated else next_obs
    agent.policy.save("policy.safetensors")
    policy = rlkit.load_policy("policy.safetensors")
    assert [policy.act({"seen": [0], "action_mask": mask}) for mask in np.eye(5)] == [0, 1, 2, 3, 4]
