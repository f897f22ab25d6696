"""Recording, reading and replaying datasets. Nothing here needs TensorFlow."""

import dataclasses
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.envs.source import EnvSource
from rlkit.envs.spaces import describe
from rlkit.envs.wrapping import Wrapping
from rlkit.errors import FileError, SettingError, SpaceError
from rlkit.experience.cloning import Cloning
from rlkit.experience.datasets.episodes import make_dataset
from rlkit.experience.datasets.files import read_table
from rlkit.experience.mixed_replay import MixedReplay
from rlkit.experience.replay import Replay
from rlkit.experience.source import Context
from rlkit.networks.description import Network
from rlkit.networks.layers import GRU, Dense
from rlkit.policy.heads import Deterministic, QValues
from rlkit.policy.spec import PolicySpec
from rlkit.spaces.actions import action_encoder_for
from rlkit.spaces.normalizer import Normalizer, ObservationNormalizer
from rlkit.spaces.observations import Encoder
from rlkit.spaces.reward_normalizer import RewardNormalizer
from rlkit.spaces.settings import ObservationSettings, Reading, RewardSettings
from rlkit.training.resolving import resolve
from rlkit.training.setup import idle_settings

COUNTING = "rlkit.envs.probes:Probe/Counting-v0"
OBSERVED, ACTED = describe(spaces.Box(-np.inf, np.inf, (2,))), describe(spaces.Discrete(2))
GAMMA = 0.5


class Board(gym.Env):
    """A Dict of an image and of offset discrete values, with offset actions and a mask. It rewrites its arrays."""

    observation_space = spaces.Dict(
        picture=spaces.Box(0, 255, (32, 32, 3), np.uint8), more=spaces.Tuple([spaces.Discrete(4, start=10)])
    )
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.picture = 0, np.zeros((32, 32, 3), np.uint8)
        return self._shown()

    def step(self, action):
        assert self.time % 3 != action + 1
        self.time += 1
        self.picture[self.time, ::2, 1] = 200 + self.time
        observation, info = self._shown()
        return observation, float(action), self.time == 3, False, info

    def _shown(self):
        mask = (np.arange(3) != self.time % 3).astype(np.int8)
        return {"picture": self.picture, "more": (10 + self.time,)}, {"action_mask": mask}


@pytest.fixture(autouse=True)
def _minari_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def policy_for(env, memory=False):
    """One whose weights are all 0, and which reads only the vector."""
    source = EnvSource(env, Wrapping(find_masks=True))
    batch = source.make_batch(1, 0)
    observed, acted = describe(batch.observation_space), describe(batch.action_space)
    batch.close()
    head = Deterministic() if acted["kind"] == "box" else QValues()
    first = GRU("first", 3, inputs=("vector",)) if memory else Dense("first", 3, inputs=("vector",))
    network = Network(
        Encoder(observed).shapes, [first, Dense("head", action_encoder_for(acted).width)], {head.needs[0]: "head"}
    )
    policy = rlkit.Policy(PolicySpec("test", observed, acted, Reading(), network, head))
    policy.model.spec = dataclasses.replace(policy.model.spec, env=source.describe())
    return policy


def context(policy):
    encoder = Encoder(OBSERVED)
    observations, rewards = (
        ObservationNormalizer(encoder, ObservationSettings()),
        RewardNormalizer(RewardSettings(GAMMA)),
    )
    return Context(encoder.inputs, policy.model, Normalizer(observations, rewards), GAMMA, 0, lambda text: None)


def counting(episodes, first=0):
    """As a naive list: (observation, action, reward, next observation, terminated, truncated)."""
    return [
        ((n, t), t % 2, t + 1, (n, t + 1), t == n % 6 and n % 2 == 0, t == n % 6 and n % 2 == 1)
        for n in range(first, first + episodes)
        for t in range(n % 6 + 1)
    ]


def table_of(steps):
    keys = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    return {key: np.array(column) for key, column in zip(keys, zip(*steps))}


def dataset_of(table):
    return make_dataset(read_table(table, ACTED), Encoder(OBSERVED), ACTED)


def read(source, env, agent="dqn", **settings):
    return resolve(agent, env, {"dataset": source} | settings, {}).dataset


def naive_returns(steps, n_step):
    """By observation: the action, the n-step reward and discount, and the next observation where that counts."""
    found = {}
    for start, (obs, action, *_) in enumerate(steps):
        reward, discount = 0.0, 1.0
        for row in range(start, start + n_step):
            _, _, earned, following, terminated, truncated = steps[row]
            reward, discount = reward + discount * earned, discount * GAMMA * (not terminated)
            if terminated or truncated or row + 1 == len(steps) or steps[row + 1][0] != following:
                break
        found[obs] = (action, reward, discount, following if discount else None)
    return found


def replayed(fields, rows=slice(None)):
    columns = [fields["obs"]["vector"], fields["action"][..., 0], fields["reward"], fields["discount"]]
    columns = [x[:, rows].reshape(-1, *x.shape[2:]).tolist() for x in (*columns, fields["next_obs"]["vector"])]
    return {tuple(obs): (a, r, d, tuple(following) if d else None) for obs, a, r, d, following in zip(*columns)}


def mixed(dataset, fraction=0.25, memory=False, **options):
    replay = Replay(100, 64, updates=20, **options)
    replay.attach(context(policy_for(COUNTING, memory)))
    source = MixedReplay(replay, dataset, fraction, offline=True)
    source.start(1, 1, 1)
    return source


@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize("form", ["whole", "no next_observations", "no timeouts", "shuffled"])
def test_offline_batches_are_those_of_a_naive_list(form, n_step, monkeypatch):
    monkeypatch.setattr("rlkit.experience.datasets.dataset._ROWS_IN_A_ROLLOUT", 7)
    steps = counting(12)[:-1]  # the last episode is unfinished
    if form == "shuffled":
        steps = [steps[row] for row in np.random.default_rng(0).permutation(len(steps))]
    table = table_of(steps)
    table.pop(form.removeprefix("no "), None)
    if form == "no next_observations":
        steps = [step for step in steps[:-1] if not step[5]]
    burst = mixed(dataset_of(table), n_step=n_step).offline_burst(1000, 0)
    assert burst.count == 20 and replayed(burst.per_update) == naive_returns(steps, n_step)
    assert all(x.shape == (20, 64) and x.all() for x in burst.per_update["extras"].values())


def test_a_termination_wins_over_a_time_out():
    table = table_of(counting(3))
    both = table | {"timeouts": table["timeouts"] | table["terminals"]}
    assert dataset_of(both).fingerprint == dataset_of(table).fingerprint
    assert dataset_of(both | {"terminals": np.zeros(6)}).fingerprint != dataset_of(table).fingerprint


def test_a_dataset_fills_its_fraction_of_each_online_batch_and_has_priorities_of_its_own():
    recorded, fresh = counting(6), counting(6, first=6)
    source = mixed(dataset_of(table_of(recorded)), n_step=2, update_every=21, priority_alpha=1.0)
    masks = dict.fromkeys(("action_masks", "next_action_masks"), np.eye(2)[table_of(fresh)["actions"]])
    source.add(next(dataset_of(table_of(fresh) | masks).rollouts()), 21)
    (burst,) = source.bursts(21)
    fields = burst.per_update
    assert replayed(fields, slice(48)) == naive_returns(fresh, 2)
    assert replayed(fields, slice(48, 64)) == naive_returns(recorded, 2)
    assert (fields["extras"]["from_dataset"] == (np.arange(64) >= 48)).all() and not fields["extras"]["offline"].any()
    assert fields["next_mask"][:, 48:].all() and not fields["next_mask"][:, :48].all(2).any()

    source.feedback(burst.indices, 1e6 * (fields["obs"]["vector"] == (3, 1)).all(2))
    twin = mixed(dataset_of(table_of(recorded)), n_step=2, priority_alpha=1.0)
    twin.set_state(source.get_state())
    bursts = [each.offline_burst(3, 0) for each in (source, twin)]
    assert [set(replayed(burst.per_update)) for burst in bursts] == [{(3, 1)}] * 2


def test_with_memory_the_fraction_is_whole_sequences():
    source = mixed(dataset_of(table_of(counting(6))), 0.3, memory=True, sequence_length=8, update_every=21)
    rollout = next(dataset_of(table_of(counting(6, first=6))).rollouts())
    rollout.record["state"] = np.ones((21, 1, 3), "f")
    source.add(rollout, 21)
    fields = next(source.bursts(21)).per_update
    assert (fields["extras"]["from_dataset"] == (np.arange(64) >= 48)).all()
    assert ((fields["history"]["vector"][..., 0] < 6) == (np.arange(8) >= 6)[:, None]).all()
    assert (fields["positions"]["state"] == (np.arange(8) < 6)[:, None]).all()  # a dataset's start from zeros


def test_cloning_draws_windows_of_a_naive_list_with_the_state_that_the_policy_would_have():
    steps, policy, states = counting(6), policy_for(COUNTING, memory=True), {}
    policy.model.parameters[:] = np.random.default_rng(0).normal(size=len(policy.model.parameters))
    for obs, *_ in steps:
        policy.reset() if obs[1] == 0 else None
        states[obs] = policy._state[0]
        policy.act(obs)
    fields = Cloning(dataset_of(table_of(steps)), context(policy)).offline_burst(1, 0).per_update
    length, count = fields["reward"].shape[1:]
    observations = fields["obs"]["vector"].reshape(length, count, 2)
    for column in range(count):
        start = [step[0] for step in steps].index(tuple(observations[0, column]))
        *window, after = (steps[(start + time) % len(steps)] for time in range(length + 1))
        found = [observations, fields["action"].reshape(length, count)]
        found += [fields[name][0] for name in ("reward", "discount", "reset")]
        expected = [(list(o), a, r, GAMMA * (not ended), ended or cut) for o, a, r, _, ended, cut in window]
        assert list(zip(*(x[:, column].tolist() for x in found))) == expected
        assert tuple(fields["last_obs"]["vector"][0, column]) == after[0]
        assert fields["state"][0, column] == pytest.approx(states[window[0][0]], abs=1e-5)


@pytest.mark.parametrize("source", ["data.npz", "minari:tests/data-v0"])
def test_what_is_recorded_is_read_back_and_never_overwritten(source, cli):
    policy_for(COUNTING).save("policy.safetensors")
    assert "Wrote 20 steps in 6 episodes" in cli("record", "policy.safetensors", source, "--steps", 20).out
    table = table_of(counting(6)[:-1]) | {"actions": np.zeros(20, int)}
    table["timeouts"][-1] = True
    assert read(source, COUNTING).fingerprint == dataset_of(table).fingerprint
    if source.endswith(".npz"):
        assert {key: x.tolist() for key, x in np.load(source).items()} == {key: x.tolist() for key, x in table.items()}
    again = cli("record", "policy.safetensors", source)
    assert again.code == 2 and "never overwritten" in again.err


@pytest.mark.parametrize("source", ["data.npz", "minari:data-v0"])
def test_dicts_images_offsets_and_masks_survive(source):
    result = rlkit.record(policy_for(Board), source, env=Board, episodes=8, noise=1)
    dataset, env = read(source, Board), Board()
    assert result.lengths == [3] * 8 and dataset.terminals.tolist() == [False, False, True] * 8
    assert (dataset.actions[:, 0] - 1 == dataset.rewards).all() and len(set(result.returns)) > 1
    encoder, shown = Encoder(describe(env.observation_space)), env.reset()
    for row in range(4):
        inputs, masks = (dataset.observations, dataset.masks) if row < 3 else (dataset.finals, dataset.final_masks)
        assert all((x[0] == inputs[name][row]).all() for name, x in encoder([shown[0]]).items())
        assert (masks[row] == shown[1]["action_mask"]).all()
        shown = env.step(dataset.rewards[row])[::4] if row < 3 else None


def test_noise_is_in_units_of_the_bounds_and_never_leaves_them():
    for noise, spread in ((0.1, 0.2), (100, 2)):
        rlkit.record(policy_for("Pendulum-v1"), f"{noise}.npz", episodes=2, noise=noise)
        actions = np.load(f"{noise}.npz")["actions"]
        assert actions.std() == pytest.approx(spread, rel=0.1) and np.abs(actions).max() <= 2
        assert read(f"{noise}.npz", "Pendulum-v1", "sac").actions == pytest.approx(actions / 2)


@pytest.mark.parametrize(
    ("key", "row", "value", "message"),
    [
        ("observations", 7, np.nan, "observations has nan in row 7"),
        ("next_observations", 8, 1e300, r"next_observations has 1e\+300 in row 8"),
        ("rewards", 3, -np.inf, "rewards has -inf in row 3"),
        ("actions", 5, 2.5, "actions has 2.5 in row 5, which is not within the bounds -2 and 2"),
        ("terminals", 4, 0.5, "terminals has 0.5 in row 4"),
        ("actions", None, np.zeros((9, 1)), "actions has 9 rows and rewards has 10, so row 9"),
        ("observations", None, np.zeros((10, 4)), r"observations has the shape \(4,\) from row 0 on.*\(3,\)"),
        ("actions", None, np.array(["a"] * 10), "actions has the dtype <U1"),
        ("actions", None, np.array([{}] * 10), "Cannot read actions in .* never unpickled"),
        ("rewards", None, np.zeros(0), "rewards has no rows"),
        ("terminals", None, None, "terminals is missing"),
    ],
)
def test_bad_data_is_refused_before_any_work_with_the_key_and_the_row(key, row, value, message):
    table = {name: np.zeros((10, 3)) for name in ("observations", "next_observations")}
    table |= {"actions": np.zeros((10, 1)), "rewards": np.zeros(10), "terminals": np.zeros(10)}
    if row is None:
        table[key] = value
    else:
        table[key][row] = value
    np.savez("data.npz", **{name: x for name, x in table.items() if x is not None})
    with pytest.raises((SpaceError, FileError), match=message):
        rlkit.train("td3", "Pendulum-v1", dataset="data.npz", out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("actions", 2, "actions has 2 in row 1, which is not a whole number from -1 to 1"),
        ("actions", 0, "actions has 0 in row 1, which is not an action that its mask allows"),
        ("observations/more/0", 3, "observations/more/0 has 3 in row 1, which is not a whole number from 10 to 13"),
        ("observations/picture", 256, "observations/picture has 256 in row 1"),
    ],
)
def test_discrete_values_outside_their_spaces_are_refused(key, value, message):
    rlkit.record(policy_for(Board), "data.npz", env=Board, episodes=1)
    table = {name: x.astype(int) for name, x in np.load("data.npz").items()}
    table[key][1] = value
    np.savez("data.npz", **table)
    with pytest.raises(SpaceError, match=message):
        read("data.npz", Board)


def test_other_mistakes_are_explained():
    rlkit.record(policy_for("Pendulum-v1"), "minari:data-v0", steps=5)
    np.savez("data.npz", **table_of(counting(3)))
    np.savez("endless.npz", **{k: x for k, x in table_of(counting(3)).items() if k[:4] not in ("next", "time")})
    Path("text.npz").write_text("text")
    for settings, message in [
        ({"dataset": "minari:data-v0"}, r"actions are in Box\(-2"),
        ({"dataset": "minari:date-v0"}, "downloads none.*Did you mean data-v0"),
        ({"dataset": "minari:../data"}, "is no Minari id"),
        ({"dataset": "data.pkl"}, "names no dataset"),
        ({"dataset": "absent.npz"}, "There is no dataset"),
        ({"dataset": "text.npz"}, "Cannot read"),
        ({"dataset": "endless.npz"}, "timeouts is missing"),
        ({"steps": 0}, "must be at least 1 unless"),
        ({"offline_updates": 5}, "Give dataset too"),
        ({"dataset": "data.npz", "dataset_fraction": 1}, "set steps to 0"),
        ({"dataset": "data.npz", "dataset_fraction": 0}, "Nothing would learn"),
    ]:
        with pytest.raises(rlkit.Error, match=message):
            resolve("dqn", COUNTING, settings, {})
    warnings = idle_settings(resolve("dqn", COUNTING, {"cql_weight": 1}, {}))
    assert warnings == ["cql_weight has no effect, since there is no dataset."]
    for options in ({"noise": 2}, {"episodes": 1, "steps": 1}):
        with pytest.raises(SettingError, match=next(iter(options))):
            rlkit.record(policy_for(COUNTING), "new.npz", **options)


def test_auto_takes_a_dataset():
    rlkit.record(policy_for("Pendulum-v1"), "box.npz", steps=5)
    rlkit.record(policy_for(COUNTING), "discrete.npz", steps=5)
    for env, dataset, steps, expected in [
        ("Pendulum-v1", "box.npz", 0, ("td3", 100_000)),
        (COUNTING, "discrete.npz", 0, ("dqn", 100_000)),
        (COUNTING, "discrete.npz", 1000, ("dqn", 0)),
    ]:
        setup = resolve("auto", env, {"dataset": dataset, "steps": steps}, {})
        assert (setup.agent_name, setup.run.offline_updates) == expected and len(setup.dataset) == 5
