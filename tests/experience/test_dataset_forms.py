"""Datasets as people keep them: other spellings and formats, and data that is not what it seems."""

import os
import tracemalloc
import warnings
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.envs.source import EnvSource
from rlkit.envs.spaces import describe
from rlkit.envs.wrapping import Wrapping
from rlkit.errors import FileError, SpaceError
from rlkit.experience.mixed_replay import MixedReplay
from rlkit.experience.replay import Replay
from rlkit.experience.source import Context
from rlkit.networks.description import Network
from rlkit.networks.layers import Dense
from rlkit.policy.heads import Deterministic, QValues
from rlkit.policy.spec import PolicySpec
from rlkit.spaces.actions import action_encoder_for
from rlkit.spaces.normalizer import Normalizer, ObservationNormalizer
from rlkit.spaces.observations import Encoder
from rlkit.spaces.reward_normalizer import RewardNormalizer
from rlkit.spaces.settings import ObservationSettings, Reading, RewardSettings
from rlkit.training.resolving import resolve

PENDULUM, CARTPOLE, TEAM = "Pendulum-v1", "CartPole-v1", "rlkit.envs.team_probes:Shifts"
LIMIT = 15
KEYS = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")


@pytest.fixture(autouse=True)
def _minari_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def play(name, steps=150, next_step_reset=False, **options):
    """Random play, in episodes of at most `LIMIT` steps. A termination at the limit is no time-out."""
    env, rows = gym.make(name, max_episode_steps=LIMIT, **options), []
    env.action_space.seed(0)
    obs, _ = env.reset(seed=0)
    for step in range(steps):
        action = env.action_space.sample()
        after, reward, terminated, truncated, _ = env.step(action)
        rows.append((obs, action, reward, after, terminated, truncated and not terminated))
        obs = env.reset()[0] if terminated or truncated else after
        if next_step_reset and (terminated or truncated) and step + 1 < steps:
            rows.append((after, action, 0, obs, False, False))
    return dict(zip(KEYS, map(np.array, zip(*rows))))


def changed(table, **changes):
    """A text renames a key, None removes it, and an array replaces it."""
    renamed = {changes[key] if isinstance(changes.get(key), str) else key: x for key, x in table.items()}
    return {
        k: x
        for k, x in (renamed | {k: x for k, x in changes.items() if not isinstance(x, str)}).items()
        if x is not None
    }


def read(dataset, env=PENDULUM, agent="ppo", **settings):
    return resolve(agent, env, {"dataset": dataset, "max_episode_steps": LIMIT} | settings, {}).dataset


def policy_for(env, **wrapping):
    source = EnvSource(env, Wrapping(**wrapping), train_wrappers=())
    batch = source.make_batch(1, 0)
    observed, acted = describe(batch.observation_space), describe(batch.action_space)
    batch.close()
    head = Deterministic() if acted["kind"] == "box" else QValues()
    layers = [Dense("head", action_encoder_for(acted).width, inputs=("vector",))]
    network = Network(Encoder(observed).shapes, layers, {head.needs[0]: "head"})
    return rlkit.Policy(PolicySpec("test", observed, acted, Reading(), network, head, env=source.describe()))


def batches(dataset, env):
    model = policy_for(env).model
    normalizer = Normalizer(
        ObservationNormalizer(model.encoder, ObservationSettings()), RewardNormalizer(RewardSettings(0.9))
    )
    replay = Replay(100, 256, updates=4, n_step=3)
    replay.attach(Context(model.encoder.inputs, model, normalizer, 0.9, 0, lambda text: None))
    return MixedReplay(replay, dataset, 0.5, offline=True).offline_burst(4, 0).per_update


def write_minari(name, episodes, **options):
    """Each episode is its observations and its actions, and is truncated."""
    buffers = [
        minari.data_collector.EpisodeBuffer(
            observations=observations, actions=actions, rewards=np.ones(len(actions)), infos={},
            terminations=np.zeros(len(actions), bool), truncations=np.arange(len(actions)) == len(actions) - 1,
        )
        for observations, actions in episodes
    ]  # fmt: skip
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers(name, buffers, **options)
    return f"minari:{name}"


def dones(table):
    return table["terminals"] | table["timeouts"]


SPELLINGS = {
    "short": lambda t: changed(t, observations="obs", next_observations="next_obs", actions="acts", rewards="rews"),
    "singular": lambda t: {key.removesuffix("s"): x for key, x in t.items()},
    "capitals": lambda t: {key.title().replace("_", ""): x for key, x in t.items()},
    "gymnasium": lambda t: changed(t, terminals="terminated", timeouts="truncated"),
    "minari": lambda t: changed(t, terminals="terminations", timeouts="truncations"),
    "states": lambda t: changed(t, observations="states", next_observations="next_states"),
    "the simulator's states too": lambda t: changed(t, states=t["rewards"]),
    "twice": lambda t: changed(t, obs=t["observations"]),
    "dones for terminals": lambda t: changed(t, terminals="dones"),
    "dones and timeouts": lambda t: changed(t, terminals=None, dones=dones(t).astype("f")),
    "dones and terminals": lambda t: changed(t, timeouts=None, done=dones(t)),
    "dones alone": lambda t: changed(t, terminals=None, timeouts=None, dones=dones(t)),
    "starts": lambda t: changed(t, timeouts=None, episode_starts=np.roll(dones(t), 1)),
    "flat actions": lambda t: changed(t, actions=t["actions"].ravel()),
    "columns": lambda t: {key: x[:, None] for key, x in t.items()},
    "time limits among terminals": lambda t: changed(t, terminals=dones(t)),
    "time limits as terminals": lambda t: changed(t, terminals=dones(t), timeouts=None),
    "done in both": lambda t: changed(t, terminals=dones(t), timeouts=dones(t)),
    "unfilled": lambda t: {key: np.concatenate([x, np.zeros_like(x[:40])]) for key, x in t.items()},
}


@pytest.fixture(scope="module", params=[PENDULUM, CARTPOLE])
def clean(request):
    table = play(request.param, 90)
    assert table["timeouts"].sum() > 1 and table["terminals"].any() == (request.param == CARTPOLE)
    return request.param, table


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_in_each_format_gives_the_batches_of_the_clean_file(clean, spelling):
    env, table = clean
    spelt = SPELLINGS[spelling](table)
    np.savez("clean.npz", **table)
    np.savez("spelt.npz", **spelt)
    with h5py.File("spelt.hdf5", "w") as file:
        file.update(spelt | {"infos/qpos": table["rewards"], "metadata/algorithm": "random"})
    expected = read("clean.npz", env)
    assert not expected.notes
    for found in (read(dataset, env) for dataset in ("spelt.npz", Path("spelt.hdf5"), spelt)):
        assert found.fingerprint == expected.fingerprint
    np.testing.assert_equal(batches(found, env), batches(expected, env))


def test_keys_in_doubt_are_refused_with_a_list_of_them_and_unused_ones_are_named():
    table = play(PENDULUM)
    for doubtful, message in [
        (changed(table, obs=table["next_observations"]), "could be observations or obs.* It has observations, actions"),
        (changed(table, actions="controls"), "actions is missing. It has observations, controls, rewards"),
        (changed(table, terminals=None, timeouts="dones"), "dones could mean .* in row 14. It has observations,"),
        (changed(table, terminals=dones(table), timeouts=None), "terminals could mean .* in row 14"),
    ]:
        with pytest.raises(SpaceError, match=message):
            read(doubtful, max_episode_steps=None)
    assert "not used: costs." in read(changed(table, costs=table["rewards"])).summary()


def test_the_steps_of_an_autoreset_are_not_learnt_from(clean):
    env, table = clean
    without_next = read(changed(table, next_observations=None), env)
    same_step = read(changed(table, next_observations=np.roll(table["observations"], -1, 0)), env)
    for name in ("actions", "ends", "terminals"):
        assert np.array_equal(getattr(same_step, name), getattr(without_next, name))
    truncated = ~same_step.terminals[same_step.lasts]
    assert np.array_equal(same_step.finals["vector"][truncated], without_next.finals["vector"][truncated])

    next_step = play(env, 90, next_step_reset=True)
    for form in (next_step, SPELLINGS["dones alone"](next_step)):
        assert read(form, env).fingerprint == read(table, env).fingerprint
    assert (
        read(changed(next_step, next_observations=None), env).rewards.tolist()
        == table["rewards"].astype("f")[:-1].tolist()
    )


def test_an_autoreset_is_seen_among_many_discrete_states():
    table = play("Taxi-v4")
    same_step = changed(table, next_observations=np.roll(table["observations"], -1, 0))
    assert read(same_step, "Taxi-v4").fingerprint == read(changed(table, next_observations=None), "Taxi-v4").fingerprint


def test_rounding_leaves_episodes_whole():
    table = play(PENDULUM)
    dataset = read(changed(table, observations=table["observations"].astype(np.float16)))
    assert dataset.lengths.tolist() == [LIMIT] * 10 and "rounding" in dataset.summary()


def test_data_that_cannot_be_read_rightly_is_refused_with_the_key_and_the_row():
    table = play(PENDULUM)
    for wrong, message in [
        ({key: table[key] * 57 for key in KEYS[::3]}, "observations has .* in row 0, which is not near the bounds"),
        ({"next_observations": table["observations"]}, "next_observations equals observations in every row"),
        ({key: np.insert(x, [30] * 4, 0, 0) for key, x in table.items()}, "observations has only zeros in row 30"),
        ({"terminals": dones(table), "timeouts": table["terminals"]}, "terminals is set at the time limit.* row 14"),
    ]:
        with pytest.raises(SpaceError, match=message):
            read(table | wrong)


def test_data_that_only_looks_faulty_is_taken_at_its_word():
    lake = play("FrozenLake-v1", 60, is_slippery=False)
    stuck = {
        key: np.concatenate([x[: np.flatnonzero(dones(lake))[-1] + 1], np.zeros_like(x[:2])]) for key, x in lake.items()
    }
    walk = np.random.default_rng(0).uniform(-1, 1, (151, 3))
    never_reset = changed(play(PENDULUM), observations=walk[:-1], next_observations=walk[1:])
    outlier = play(PENDULUM)
    outlier["observations"][0] = 50
    for env, table in [("FrozenLake-v1", stuck), (PENDULUM, never_reset), (PENDULUM, outlier)]:
        dataset = read(table, env)
        assert not dataset.notes and dataset.terminals.tolist() == table["terminals"].tolist()


def test_raw_atari_screens_become_the_stacks_of_the_game():
    game = EnvSource("ALE/Pong-v5").make_env("rgb_array")
    stacks, colour, grey = [game.reset(seed=0)[0]], [game.render()], [game.ale.getScreenGrayscale()]
    for _ in range(5):
        game.ale.act(0), game.ale.getScreenGrayscale(game._screens[1]), game._screens[0].fill(0)
        stacks.append(game._observe()), colour.append(game.render()), grey.append(game.ale.getScreenGrayscale())
    steps = {
        "actions": np.zeros(10, int),
        "rewards": np.ones(10),
        "terminals": np.zeros(10),
        "timeouts": np.arange(10) % 5 == 4,
    }
    forms = [steps | {"obs": x[:-1] * 2, "next_obs": x[1:] * 2} for x in (stacks, colour, grey)]
    declared = {"observation_space": spaces.Box(0, 255, (210, 160, 3), np.uint8), "action_space": game.action_space}
    forms.append(write_minari("pong-v0", [(np.array(colour), np.zeros(5, int))] * 2, jpeg_encoding=False, **declared))
    assert len({read(form, "ALE/Pong-v5").fingerprint for form in forms}) == 1


class Camera(gym.Env):
    observation_space, action_space = spaces.Box(0, 255, (64, 64, 3), np.uint8), spaces.Discrete(2)


def test_minari_s_images_are_read_in_little_more_than_their_size_and_codes_are_not_read_from_jpeg(monkeypatch):
    monkeypatch.setattr("rlkit.experience.datasets.table._BLOCK", 2**16)
    pictures = np.random.default_rng(0).integers(0, 256, (30, 21, 64, 64, 3), np.uint8)
    declared = {"observation_space": Camera.observation_space, "action_space": Camera.action_space}
    name = write_minari("pictures-v0", [(x, np.zeros(20, int)) for x in pictures], jpeg_encoding=False, **declared)
    read(name, Camera)  # so that nothing is imported while memory is traced
    tracemalloc.start()
    dataset = read(name, Camera)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.4 * pictures.nbytes
    assert np.array_equal(dataset.observations["image"], pictures[:, :-1].reshape(-1, 64, 64, 3).transpose(0, 3, 1, 2))
    assert np.array_equal(dataset.finals["image"], pictures[:, -1].transpose(0, 3, 1, 2))

    kept = pictures[0].copy()
    read({"obs": kept, "actions": np.zeros(21)}, Camera)
    assert np.array_equal(kept, pictures[0]) and kept.flags.writeable

    assert len(read(write_minari("jpeg-v0", [(pictures[0], np.zeros(20, int))], **declared), Camera)) == 20
    with pytest.raises(SpaceError, match=r"observations holds codes .* jpeg_encoding=False"):
        read(write_minari("codes-v0", [(pictures[0] % 10, np.zeros(20, int))], **declared), Camera)


@pytest.mark.parametrize("name", ["data.npz", "minari:data-v0", "by minari"])
def test_a_dataset_from_another_task_with_the_same_spaces_is_refused(name, monkeypatch):
    monkeypatch.setitem(
        gym.registry, "Swing-v0", gym.envs.registration.EnvSpec("Swing-v0", gym.spec(PENDULUM).entry_point)
    )
    clip = "ClipReward(min_reward=-1)"
    if name == "by minari":
        env = gym.wrappers.RecordEpisodeStatistics(gym.wrappers.ClipReward(gym.make(PENDULUM, g=5.0), -1))
        name = write_minari("data-v0", [(np.zeros((3, 3), "f"), np.zeros((2, 1), "f"))], env=env)
    else:
        rlkit.record(policy_for(PENDULUM, kwargs={"g": 5.0}, wrappers=(clip,)), name, steps=2)
    same = {"env_kwargs": {"g": 5}, "wrappers": [clip]}
    assert len(read(name, **same)) == len(read(name, lambda: gym.make(PENDULUM))) == 2
    for other, message in [
        ({"env": "Swing-v0"}, "on Pendulum, and this is Swing"),
        ({"env_kwargs": {}}, "with g=5.0, and this run has g=10.0"),
        ({"wrappers": []}, "with ClipReward, and this run has no wrappers"),
        ({"action_repeat": 2}, "this run has action_repeat=2"),
    ]:
        with pytest.raises(SpaceError, match=message):
            read(name, **same | other)


@pytest.mark.parametrize("rewards", [None, np.zeros(150)])
def test_demonstrations_without_rewards_are_cloned(rewards):
    table = changed(play(PENDULUM), rewards=rewards)
    for steps in (0, 1000):
        setup = resolve("auto", PENDULUM, {"dataset": table, "steps": steps}, {})
        assert (setup.agent_name, setup.run.offline_updates) == (
            "ppo",
            5000,
        ) and "no rewards" in setup.dataset.summary()
    assert resolve("td3", PENDULUM, {"dataset": table, "steps": 0}, {}).config()["bc_weight"] == 1000
    assert resolve("td3", PENDULUM, {"dataset": play(PENDULUM), "steps": 0}, {}).agent.bc_weight is None
    if rewards is None:
        with pytest.raises(SpaceError, match=r"rewards is missing.* use auto or ppo"):
            read(table, agent="sac")


@pytest.mark.parametrize("name", ["team.npz", "minari:team-v0"])
@pytest.mark.parametrize(
    "settings", [{"agent_id": True}, {"global_state": True}, {"agent_id": True, "global_state": True}]
)
def test_a_team_s_recording_is_read_back(name, settings):
    rlkit.record(policy_for(TEAM, **settings), name, episodes=2)
    dataset, plain = read(name, TEAM, **settings), read(name, TEAM)
    seen = plain.observations["vector"]  # the episode, the agent and the time
    assert sorted(dataset.lengths) == sorted([2, 2, 3, 6] * 2)
    if "global_state" in settings:
        assert np.array_equal(dataset.observations["global_state"], seen[:, ::2])
    if "agent_id" in settings:
        assert np.array_equal(dataset.observations["vector"][:, :3].argmax(1), seen[:, 1])


@pytest.mark.parametrize("wrapping", [{}, {"frame_stack": 2, "action_repeat": 2}])
def test_minari_recovers_the_environment_also_from_a_relative_folder(wrapping, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "relative")
    policy = policy_for(PENDULUM, kwargs={"g": 5.0}, max_episode_steps=4, **wrapping)
    (length,) = rlkit.record(policy, "minari:mine/swing-v0", episodes=1).lengths
    assert list(minari.list_local_datasets()) == ["mine/swing-v0"] and minari.namespace.list_local_namespaces() == [
        "mine"
    ]
    dataset = minari.load_dataset("mine/swing-v0")
    env = dataset.recover_environment()
    assert (env.spec.id, env.unwrapped.g, env.observation_space) == (PENDULUM, 5, dataset.observation_space)
    env.reset(seed=0)
    assert [env.step(np.zeros(1, "f"))[3] for _ in range(length)] == [False] * (length - 1) + [True]


@pytest.mark.parametrize(("name", "path"), [("data.npz", "data.npz"), ("minari:data-v0", "minari/data-v0")])
def test_a_recording_has_its_name_only_once_it_is_whole(name, path, monkeypatch):
    path, seen = Path(path), []

    def fail(descriptor):
        seen.append(path.exists())
        raise OSError("no space")

    with monkeypatch.context() as patch, pytest.raises(FileError, match="no space"):
        patch.setattr(os, "fsync", fail)
        rlkit.record(policy_for(PENDULUM), name, steps=3)
    assert seen == [False] and not list(path.parent.glob("*data*"))
    rlkit.record(policy_for(PENDULUM), name, steps=3)
    assert len(read(name)) == 3


def test_record_reports_the_task_s_own_returns_and_stores_the_wrapped_rewards():
    plain = rlkit.record(policy_for(PENDULUM, max_episode_steps=3), "plain.npz", episodes=2)
    wrapped = policy_for(PENDULUM, max_episode_steps=3, wrappers=("ClipReward(min_reward=1)",))
    assert rlkit.record(wrapped, "wrapped.npz", episodes=2).returns == pytest.approx(plain.returns)
    assert np.load("wrapped.npz")["rewards"].tolist() == [1] * 6


def test_demonstrations_need_no_flag_but_terminals():
    table = changed(play(CARTPOLE), rewards=None, timeouts=None, next_observations=None)
    assert read(table, CARTPOLE).terminals.sum() == table["terminals"].sum() > 0


def test_dones_that_pile_up_at_another_time_limit_are_not_read_as_terminations():
    lengths = [4, 7, 9, 9, 6, 9, 9, 9, 9]
    table = changed(play(PENDULUM, sum(lengths)), terminals=None, timeouts=None, next_observations=None)
    table["dones"] = np.isin(np.arange(sum(lengths)) + 1, np.cumsum(lengths))
    with pytest.raises(SpaceError, match="dones could mean a termination or a time limit, as in row 19"):
        read(table)
    assert read(table, max_episode_steps=9).terminals.sum() == 3


def test_dones_that_are_all_timeouts_are_no_terminations_whatever_their_lengths():
    table = changed(play(PENDULUM, 12), terminals=None, next_observations=None)
    table["dones"] = table["timeouts"] = np.isin(np.arange(12), [2, 6, 11])
    assert not read(table).terminals.any()


def test_only_a_final_observation_may_have_no_legal_action():
    table = play(CARTPOLE, 90, next_step_reset=True)
    resets = np.roll(dones(table), 1) & (table["rewards"] == 0)
    table["action_masks"] = masks = np.eye(2)[table["actions"]] * ~resets[:, None]
    assert len(read(table, CARTPOLE)) == 90
    without_next = read(changed(table, next_observations=None), CARTPOLE)
    assert without_next.final_masks.any(1).all() and (without_next.masks.sum(1) == 1).all()
    order = np.random.default_rng(0).permutation(len(masks))
    with pytest.raises(SpaceError, match="next_action_masks is missing"):
        read({key: x[order] for key, x in table.items()}, CARTPOLE)
    masks[3] = 0
    with pytest.raises(SpaceError, match="in row 3, which is not an action that its mask allows"):
        read(table, CARTPOLE)
