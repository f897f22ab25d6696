import sys
import threading

import gymnasium as gym
import pytest

import rlkit
from rlkit.envs.probes import Constant, Counting
from rlkit.envs.source import EnvSource, Wrapping
from rlkit.errors import EnvError, FileError

SHARED = Counting()


class Spaceless(gym.Env):
    pass


class OldReset(Counting):
    def reset(self):
        return [0, 0]


class BareReset(Counting):
    def reset(self, *, seed=None, options=None):
        return [0, 0]


def length(env):
    env.reset(seed=0)
    return next(step for step in range(1, 1000) if any(env.step(0)[2:4]))


@pytest.mark.parametrize("env", ["rlkit.envs.probes:Probe/Constant-v0", "rlkit.envs.probes:Constant", Constant])
def test_wrapping_applies_to_ids_and_callables(env):
    wrapping = Wrapping({"length": 50}, ("ClipReward(max_reward=0.25)", "TimeAwareObservation"), 3, 20)
    made = EnvSource(env, wrapping).make_env()
    assert made.reset()[0].shape == (3, 2) and made.step(0)[1] == 0.25
    assert (length(made), made.unwrapped.length) == (20, 50)


def test_a_repeated_action_sums_rewards_and_stops_at_the_end_of_an_episode():
    env = EnvSource(Constant, Wrapping({"length": 50}, max_episode_steps=7, action_repeat=3)).make_env()
    env.reset()
    assert [env.step(0)[1:4] for _ in range(3)] == [(3, False, False), (3, False, False), (1, False, True)]


def test_a_policy_repeats_actions_as_its_run_did(train):
    run = train("rlkit.envs.probes:Probe/Constant-v0", action_repeat=2)
    policy = rlkit.load_policy(run.path)
    result = rlkit.evaluate(policy, episodes=2)
    assert (list(result.returns), list(result.lengths), length(policy.make_env())) == ([5, 5], [3, 3], 3)


def test_a_cap_counts_the_agents_steps_and_never_lengthens_an_episode():
    assert length(EnvSource("MountainCar-v0").capped(300).make_env()) == 200
    skipping = Wrapping({"length": 999}, ("MaxAndSkipObservation(4)",))
    assert length(EnvSource(Constant, skipping).capped(30).make_env()) == 30


@pytest.mark.parametrize(
    ("env", "wrapping", "message"),
    [
        ("cartpole-v1", {}, "Did you mean CartPole-v1"),
        ("Acrobot-v0", {}, "Did you mean Acrobot-v1"),
        ("FetchReach-v4", {}, r"'FetchReach-v4'\. If a package .* write module:Id"),
        ("rlkit.envs.probes:Countign", {}, "Did you mean Counting.* nor has a class or function"),
        ("rlkit.envs.probes:time", {}, "makes no environment"),
        ("os:getcwd", {}, "makes no environment"),
        ("rlkit.envs.probes:Counting", {"kwargs": {"size": 3}}, "Cannot make rlkit.envs.probes:Counting: .*'size'"),
        (Counting, {"kwargs": {"longest": threading.Lock()}}, "env_kwargs cannot be copied"),
        (lambda: gym.wrappers.TimeLimit(OldReset(), 5), {}, r"Declare it as reset\(self, \*, seed"),
        ("no_such_module:Grid-v0", {}, "Cannot import 'no_such_module'"),
        ("CartPole-v1", {"kwargs": {"size": 3}}, "'size'. Check env_kwargs"),
        ("FrozenLake-v1", {"kwargs": {"map_name": "9x9"}}, "'9x9'. Check env_kwargs"),
        (Counting, {"kwargs": {"size": 3}}, "Cannot make Counting: .*'size'"),
        ("CartPole-v1", {"wrappers": ("ClipRewards",)}, "Did you mean ClipReward"),
        ("CartPole-v1", {"wrappers": ("TimeLimit(n=x)",)}, "plain values"),
        ("CartPole-v1", {"wrappers": ("TimeLimit",)}, "Cannot apply the wrapper"),
        (SHARED, {}, "lambda: MyEnv"),
        (lambda: SHARED, {}, "Counting: the factory must make a new environment .* same object twice"),
        (lambda: 3, {}, "must return a gymnasium.Env, but returned 3"),
        (Spaceless, {}, "Spaceless has no observation_space"),
        (OldReset, {}, r"OldReset: .* Declare it as reset\(self, \*, seed"),
        (BareReset, {}, r"BareReset: reset\(\) must return \(observation, info\), but returned \[0, 0\]"),
        ("ALE/Pong-v5", {"action_repeat": 2}, "already repeats each action for 4 frames"),
    ],
)
def test_mistakes_are_named(env, wrapping, message):
    with pytest.raises(EnvError, match=message):
        EnvSource(env, Wrapping(**wrapping)).make_batch(2, 0).reset()


@pytest.mark.parametrize(("entry", "message"), [(lambda: SHARED, "same object"), (Spaceless, "no observation_space")])
def test_registered_factories_are_checked_too(entry, message, monkeypatch):
    monkeypatch.setitem(gym.registry, "Mine-v0", gym.envs.registration.EnvSpec("Mine-v0", entry))
    with pytest.raises(EnvError, match=message):
        EnvSource("Mine-v0").make_batch(2, 0)


@pytest.mark.parametrize(
    ("env", "module", "extra"), [("Hopper-v5", "mujoco", "mujoco"), ("LunarLander-v3", "Box2D", "box2d")]
)
def test_a_missing_extra_is_named(env, module, extra, monkeypatch):
    for name in [name for name in sys.modules if name.startswith(f"gymnasium.envs.{extra}")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(EnvError, match=rf"pip install 'gymnasium\[{extra}\]'"):
        EnvSource(env).make_env()


def test_a_four_value_step_is_named_beneath_a_time_limit():
    class OldStep(Counting):
        def step(self, action):
            return super().step(action)[:4]

    batch = EnvSource(OldStep, Wrapping(max_episode_steps=5)).make_batch(1, 0)
    batch.reset()
    with pytest.raises(EnvError, match=r"OldStep: step\(\) must return \(observation, reward, terminated"):
        batch.step([0])


@pytest.mark.parametrize("words", ["a bad argument", "no gymnasium.Env", "render_mode", "cannot unpack"])
def test_an_environments_own_error_is_passed_on_whatever_its_words(words, monkeypatch):
    def fail():
        raise ValueError(words)

    monkeypatch.setitem(gym.registry, "Mine-v0", gym.envs.registration.EnvSpec("Mine-v0", fail))
    with pytest.raises(ValueError, match=words):
        EnvSource("Mine-v0").make_env()


def test_a_registered_factory_that_makes_no_environment_is_named(monkeypatch):
    monkeypatch.setitem(gym.registry, "Mine-v0", gym.envs.registration.EnvSpec("Mine-v0", lambda: 3))
    with pytest.raises(EnvError, match=r"Cannot make Mine-v0: .*gymnasium\.Env"):
        EnvSource("Mine-v0").make_env()


@pytest.mark.parametrize("change", [{"frame_stack": 10**9}, {"wrappers": ["Autoreset"] * 10**4}, {"novelty": 1}])
def test_a_policys_record_has_limits(change):
    with pytest.raises(FileError, match="record of its environment"):
        EnvSource.from_description({"id": "CartPole-v1", "wrapping": change})


def test_mujoco_makes_no_noise_and_no_log_file(capfd, recwarn, tmp_path):
    pytest.importorskip("mujoco")
    EnvSource("HalfCheetah-v5").make_env().close()
    assert tuple(capfd.readouterr()) == ("", "") and not list(tmp_path.iterdir())
    assert not [warning for warning in recwarn if "compiler" in str(warning.message)]


def test_a_capped_atari_game_ends_at_the_cap():
    pytest.importorskip("ale_py")
    batch = EnvSource("ALE/Pong-v5").capped(50).make_batch(1, 0)
    batch.reset()
    assert next(step for step in range(1, 1000) if batch.step([0]).ends) == 50
    batch.close()
