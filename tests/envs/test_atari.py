import json
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import safetensors
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

from rlkit.agents import DQN
from rlkit.envs.atari import Atari, is_atari
from rlkit.envs.batch import derive_seed
from rlkit.envs.source import EnvSource
from rlkit.errors import EnvError, SettingError, SpaceError
from rlkit.migrations.policy import migrate as migrate_policy
from rlkit.migrations.run import migrate as migrate_run
from rlkit.training.folder import RunFolder
from rlkit.training.resolving import resolve, resolve_stored

pytest.importorskip("ale_py")

PONG = "PongNoFrameskip-v4"
FORMAT_1 = Path(__file__).parents[1] / "samples/format-1"


def python(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    return result


def random_actions(space, *shape):
    return np.random.default_rng(0).integers(space.n, size=shape)


def assert_same_to_rounding(actual, expected):
    assert actual.dtype == expected.dtype == np.uint8
    np.testing.assert_allclose(actual.astype(int), expected.astype(int), atol=1, rtol=0)


@pytest.mark.parametrize(
    "env_id",
    ["ALE/Pong-v5", "ale_py:ALE/Pong-v5", "ALE/Pong", PONG, "PongNoFrameskip-v0", "Pong-v0", "Pong-v4"],
)
def test_atari_ids(env_id):
    assert is_atari(env_id)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "ALE/Pnog-v5", "PongDeterministic-v4", "mine:Pong-v4", ""])
def test_other_ids(env_id):
    assert not is_atari(env_id)


def test_own_registrations_are_ordinary_environments(monkeypatch):
    for spec in (
        EnvSpec("MazeDeterministic-v4", "mine:Maze"),
        EnvSpec("PongRam-v0", "ale_py.env:AtariEnv", kwargs={"game": "pong", "obs_type": "ram"}),
    ):
        monkeypatch.setitem(gym.registry, spec.id, spec)
        assert not is_atari(spec.id)


def test_ale_is_imported_only_for_unknown_ids_and_starts_silently():
    result = python("""
import sys, gymnasium
from rlkit.agents import DQN
from rlkit.envs.atari import Atari, is_atari
assert not any(map(is_atari, ["CartPole-v1", "Ant-v5", "Pusher-v4"]))
game = Atari("ALE/Pong-v5")
assert "ale_py" not in sys.modules
assert not is_atari("Pnog-v4") and "Pong-v4" in gymnasium.registry
game.make_env().reset()
assert "tensorflow" not in sys.modules
""")
    assert result.stdout == result.stderr == ""


def test_batch_starts_silently_and_leaves_gymnasium_alone():
    result = python("""
import gymnasium
from rlkit.agents import DQN
from rlkit.envs.atari import Atari
before = dict(gymnasium.vector.VectorEnv.metadata)
batch = Atari("ALE/Pong-v5").make_batch(1, seed=0)
batch.reset()
batch.step([0])
assert gymnasium.vector.VectorEnv.metadata == before
""")
    assert result.stdout == result.stderr == ""


def test_without_ale_the_error_says_how_to_install_it():
    result = python("""
import sys
sys.modules["ale_py"] = None
from rlkit.agents import DQN
from rlkit.envs.atari import is_atari
from rlkit.errors import EnvError
assert not is_atari("Unknown-v0")
for name in ["ALE/Pong-v5", "ale_py:Pong-v4", "PongNoFrameskip-v4", "PongDeterministic-v4"]:
    try:
        is_atari(name)
    except EnvError as error:
        print(error)
""")
    assert result.stdout.count("pip install 'ale-py'") == 4


def test_protocol_is_plain_data_and_follows_the_arguments():
    kwargs = {"noop_max": np.int64(5), "repeat_action_probability": 0, "use_fire_reset": False}
    assert json.loads(json.dumps(Atari("ALE/Pong-v5", 84, 2, kwargs=kwargs, start="fire_first").protocol())) == {
        "sticky_actions": 0.0,
        "frame_skip": 4,
        "noop_max": 5,
        "fire_on_reset": False,
        "start": "fire_first",
        "fire_steps": 0,
        "fire_on_life_loss": False,
        "max_episode_frames": 108_000,
        "full_action_space": False,
        "size": 84,
        "frames": 2,
    }


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: Atari(PONG, kwargs={"frameskip": 1}), EnvError, "'frameskip'.*noop_max"),
        (lambda: Atari(PONG, kwargs={"repeat_action_probability": 25}), EnvError, "from 0 to 1"),
        (lambda: Atari(PONG, kwargs={"noop_max": 2.5}), EnvError, "whole number"),
        (lambda: Atari(PONG, kwargs={"use_fire_reset": "no"}), EnvError, "true or false"),
        (lambda: Atari(PONG, size=0), SettingError, "size"),
        (lambda: Atari(PONG, frames=0), SettingError, "1 frame"),
        (lambda: Atari(PONG).make_batch(0, seed=0), SettingError, "num_envs"),
        (lambda: Atari(PONG).make_env("ansi"), EnvError, "rgb_array"),
        (lambda: Atari(PONG).make_env().step(-1), SpaceError, "Discrete"),
        (lambda: Atari("ALE/Pnog-v5").protocol(), EnvError, "Did you mean ALE/Pong-v5"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_wrong_actions_raise_and_the_batch_goes_on():
    with closing(Atari(PONG).make_batch(2, seed=0)) as batch:
        batch.reset()
        for actions in ([0, 6], [-1, 0], [0], [[0], [0]]):
            with pytest.raises(SpaceError, match="2 actions in Discrete"):
                batch.step(actions)
        assert batch.step([0, 5]).observations.shape == (2, 4, 42, 42)


@pytest.mark.parametrize(("env_id", "sticky"), [("ALE/Pong-v5", 0.25), (PONG, 0), ("Pong-v0", 0.25), ("Pong-v4", 0)])
def test_four_frames_a_step_and_sticky_actions_follow_the_id(env_id, sticky, ends_of):
    game = Atari(env_id, kwargs={"noop_max": 0, "max_num_frames_per_episode": 400})
    assert game.protocol()["sticky_actions"] == sticky
    with closing(game.make_batch(2, seed=0)) as batch:
        batch.reset()
        steps = [batch.step([action, action]) for action in random_actions(batch.action_space, 100)]
    assert not any(ends_of(step) for step in steps[:-1])
    assert [(end.env, end.kind) for end in ends_of(steps[-1])] == [(0, "truncated"), (1, "truncated")]
    # With no random start, only sticky actions can set the two games apart.
    assert any(not np.array_equal(*step.observations) for step in steps) == bool(sticky)


def test_the_seed_decides_the_play_whatever_the_threads():
    def play(seed, threads):
        game = Atari("ALE/Pong-v5", kwargs={"max_num_frames_per_episode": 160})
        with closing(game.make_batch(2, seed, threads)) as batch:
            batch.reset()
            actions = random_actions(batch.action_space, 100)
            return np.array([batch.step([action, action]).observations.copy() for action in actions])

    first, other = play(0, threads=1), play(1, threads=1)
    np.testing.assert_array_equal(first, play(0, threads=2))
    assert len({games[:, env].tobytes() for games in (first, other) for env in range(2)}) == 4


@pytest.mark.parametrize("life_loss", [False, True])
def test_a_game_of_three_lives_is_one_episode_with_its_raw_score(life_loss, ends_of):
    env_id = "SpaceInvadersNoFrameskip-v4"
    game = Atari(env_id, life_loss=life_loss, kwargs={"noop_max": 0, "use_fire_reset": False})
    plain = gym.make(env_id, frameskip=4, obs_type="ram")
    lives = plain.reset(seed=0)[1]["lives"]
    actions = random_actions(plain.action_space, 3000)
    rewards, expected = [], []
    for t, action in enumerate(actions):
        _, reward, over, _, info = plain.step(action)
        rewards.append(reward)
        if over:
            expected.append((t, "terminated"))
            break
        if life_loss and 0 < info["lives"] < lives:
            expected.append((t, "life"))
        lives = info["lives"]
    assert max(rewards) > 1
    assert [kind for _, kind in expected] == ["life", "life"] * life_loss + ["terminated"]

    with closing(game.make_batch(1, seed=0)) as batch:
        batch.reset()
        steps = [batch.step([action]) for action in actions[: len(rewards)]]
    assert [step.rewards[0] for step in steps] == rewards
    assert [(t, end.kind) for t, step in enumerate(steps) for end in ends_of(step)] == expected


@pytest.mark.parametrize(("start", "frames"), [("fire_first", 700), ("noops_first", 560)])
def test_observations_move_on_by_one_frame_throughout_a_game(start, frames, ends_of):
    game = Atari("ALE/Breakout-v5", life_loss=True, kwargs={"max_num_frames_per_episode": frames}, start=start)
    kinds = set()
    with closing(game.make_batch(2, seed=0, threads=2)) as batch:
        assert batch.observation_space == gym.spaces.Box(0, 255, (4, 42, 42), np.uint8)
        before = batch.reset().observations.copy()
        for actions in random_actions(batch.action_space, 700, 2):
            step = batch.step(actions)
            after = step.observations.copy()
            assert len({end.env for end in ends_of(step)}) == len(ends_of(step))
            for end in ends_of(step):
                kinds.add(end.kind)
                if end.kind != "life":
                    assert not after[end.env, :-1].any()  # the next game's stack is padded with black
                    after[end.env] = end.observation
            np.testing.assert_array_equal(after[:, :-1], before[:, 1:])
            assert after[:, -1].any(axis=(1, 2)).all()
            before = step.observations.copy()
    assert kinds == {"life", "terminated", "truncated"}


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_threads_sleep_when_idle_and_end_on_close():
    before = set(os.listdir("/proc/self/task"))
    batch = Atari(PONG).make_batch(2, seed=0, threads=2)
    threads = set(os.listdir("/proc/self/task")) - before
    batch.reset()
    batch.step([0, 0])
    start = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - start < 0.1
    batch.close()
    batch.close()
    time.sleep(0.05)
    assert threads
    assert threads.isdisjoint(os.listdir("/proc/self/task"))


@pytest.mark.parametrize(
    ("env_id", "size", "frames", "kwargs"),
    [
        (PONG, 42, 4, {"max_num_frames_per_episode": 400}),
        ("ALE/Pong-v5", 84, 2, {"max_num_frames_per_episode": 402, "use_fire_reset": False}),
        ("ALE/Breakout-v5", 42, 1, {"full_action_space": True}),
        ("BreakoutNoFrameskip-v4", 84, 4, {}),
    ],
)
@pytest.mark.parametrize("start", ["fire_first", "noops_first"])
def test_twin_plays_as_the_batch_does(env_id, size, frames, kwargs, start, ends_of):
    game = Atari(env_id, size, frames, life_loss=True, kwargs={"noop_max": 0, **kwargs}, start=start)
    twin = game.make_env()
    games = 0
    with closing(game.make_batch(1, seed=3)) as batch:
        assert (twin.observation_space, twin.action_space) == (batch.observation_space, batch.action_space)
        assert_same_to_rounding(twin.reset(seed=derive_seed(3, 0))[0], batch.reset().observations[0])
        for action in random_actions(twin.action_space, 350):
            step = batch.step([action])
            observation, reward, terminated, truncated, _ = twin.step(action)
            assert reward == step.rewards[0]
            kinds = [end.kind for end in ends_of(step) if end.kind != "life"]
            assert kinds == ["terminated"] * terminated + ["truncated"] * truncated
            if kinds:
                games += 1
                assert_same_to_rounding(observation, ends_of(step)[0].observation)
                observation, _ = twin.reset()
            assert_same_to_rounding(observation, step.observations[0])
    assert games > 0


def test_twin_has_the_same_random_starts_as_the_batch(ends_of):
    # Pong's ball is in flight by the end of these short games, and its place tells the wait.
    game = Atari(PONG, size=84, kwargs={"noop_max": 4, "max_num_frames_per_episode": 88}, start="fire_first")
    with closing(game.make_batch(1, seed=0)) as batch:
        batch.reset()
        finals = [end.observation for _ in range(16 * 22) for end in ends_of(batch.step([0]))]
    twin, by_wait = game.make_env(), {}
    for episode in range(16):
        _, info = twin.reset(seed=None if episode else 0)
        by_wait[info["episode_frame_number"]] = [twin.step(0)[0] for _ in range(22)][-1].astype(int)
    assert sorted(by_wait) == [1, 2, 3]
    matches = {tuple(wait for wait, seen in by_wait.items() if abs(seen - last).max() <= 1) for last in finals}
    assert matches == {(1,), (2,), (3,)}


def test_twin_keeps_the_contract_and_renders_in_colour():
    twin = Atari("ALE/Breakout-v5").make_env("rgb_array")
    check_env(twin, skip_render_check=True)
    screen = twin.render()
    assert (screen.shape, screen.dtype) == ((210, 160, 3), np.uint8)
    assert (screen[..., 0] != screen[..., 2]).any()


def new_source(env, **settings):
    return resolve("dqn", env, {"recipe": "none"} | settings, {}).source


def test_every_life_is_served_whatever_sticks(ends_of):
    source = new_source("ALE/Breakout-v5", life_loss=True, env_kwargs={"repeat_action_probability": 0.6})
    protocol = source.describe()["atari"]
    assert (protocol["start"], protocol["fire_on_life_loss"]) == ("noops_first", True)
    # A player who never moves or fires loses each ball that is served, and waits for ever for one that is not.
    ends = [[], [], [], []]
    with closing(source.make_batch(4, seed=0)) as batch:
        batch.reset()
        for _ in range(300):
            for end in ends_of(batch.step([0] * 4)):
                ends[end.env].append(end.kind)
    assert [kinds[:10] for kinds in ends] == [(["life"] * 4 + ["terminated"]) * 2] * 4
    twin = source.make_env()
    twin.reset(seed=0)
    assert any(twin.step(0)[2] for _ in range(250))


def test_the_noops_come_before_the_serve_and_only_life_loss_serves_again():
    source = new_source("BreakoutNoFrameskip-v4")
    twin, lives = source.make_env(), []
    for episode in range(4):  # the ball is lost a fixed time after the serve, so the wait must not count
        twin.reset(seed=None if episode else 0)
        lives.append([twin.step(0)[4]["lives"] for _ in range(60)])
    assert {(life.index(4), life[-1]) for life in lives} == {(24, 4)}
    with closing(source.make_batch(8, seed=0)) as batch:
        batch.reset()
        openings = [batch.step([0] * 8).observations.copy() for _ in range(11)][-1]
    assert len({opening.tobytes() for opening in openings}) > 1


def test_old_runs_and_policies_keep_their_start():
    game = "ALE/Breakout-v5"
    run = json.loads((FORMAT_1 / "run/run.json").read_text())
    with safetensors.safe_open(FORMAT_1 / "policy.safetensors", "numpy") as file:
        policy = json.loads(file.metadata()["rlkit"])
    config = RunFolder(FORMAT_1 / "run").config(DQN.Settings) | {"life_loss": True}
    for stored in (run, policy):
        assert stored["format"] == 1 and "atari_start" not in json.dumps(stored)
        stored["env"] = {"id": game, "wrapping": stored["env"]["wrapping"] | {"life_loss": True}}
    for source in (
        resolve_stored("dqn", DQN, game, config, {}).source,
        EnvSource.from_description(migrate_run(run, has_saved_a_policy=True)["env"]),
        EnvSource.from_description(migrate_policy(policy, {})[0]["env"]),
    ):
        assert source.describe()["atari"]["start"] == "fire_first"
        twin = source.make_env()
        twin.reset(seed=0)
        assert [twin.step(0)[4]["lives"] for _ in range(150)][-1] >= 4


def test_a_callables_rom_is_loaded_for_its_first_episode_only(monkeypatch, ends_of):
    from ale_py import AtariEnv

    source = new_source(lambda: gym.make(PONG, obs_type="ram"), max_episode_steps=2)
    loads, load = [], AtariEnv.load_game
    with closing(source.make_batch(1, seed=0)) as batch:
        monkeypatch.setattr(AtariEnv, "load_game", lambda env: loads.append(load(env)))
        batch.reset()
        assert sum(len(ends_of(batch.step([0]))) for _ in range(8)) == 4
    assert len(loads) == 1
